"""A registry as an MCP server on stdin and stdout. Importing this needs the `mcp` extra."""

import asyncio
import logging
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from jsonschema import Draft202012Validator
from mcp import MCPError, stdio_server, types
from mcp.server import NotificationOptions, lowlevel
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from ..bridge import Bridge
from ..calls import may_give_untrusted, report_of
from ..files import File
from ..hints import Scope
from ..mcp import UNFIT_RESULT
from ..messages import ToolCall, ToolResult
from ..registry import Registry, registry_of
from ..schema import Schema, portable, rewritten
from ..tools import Audience, Compiler, Context, Tool, needs_conversation
from ._inputs import Mistake, fitted, is_offered, renderer, require_context, result_text

_CHECK_SECONDS = 1  # a `when` condition may depend on anything, such as the time


class Server:
    """Serves a registry's prompts and tools. With `approve`, also the tools that need approval, which run unasked."""

    def __init__(self, registry: Registry, context: Context, *, approve: bool) -> None:
        self._registry, self._context, self._approve = registry, context, approve
        self._may_serve = cache(self._judge)  # so that each reason is told once
        self._prompts = {name: renderer(cls) for name, cls in registry.prompts.items()}
        self._bus = InMemorySubscriptionBus()
        self._told: dict[str, Tool] | None = None  # the tools when the client last heard of them
        self._legacy_session: Any = None
        self._offered()

    async def run(self, name: str) -> None:
        server = lowlevel.Server(
            name,
            version=version("xmlprompt"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        async with stdio_server() as (incoming, outgoing), asyncio.TaskGroup() as tasks:
            # The SDK diverts the descriptor, but what waits in Python's buffer would reach the client afterwards.
            with redirect_stdout(sys.stderr):
                watching = tasks.create_task(self._watch())
                await server.run(incoming, outgoing, options)
                watching.cancel()

    def _judge(self, tool: Tool) -> bool:
        try:
            if tool.approval and not self._approve:
                raise Mistake("It needs approval; --approve serves it.")
            if needs_conversation(tool.binding.shape.schema):
                raise Mistake("It has a Grounded value, and a server never sees the conversation to check it against.")
            is_offered(tool, self._context)  # only to see that it can be judged: it is asked again for each request
            require_context(tool, self._context)
        except Mistake as reason:
            print(f"xmlprompt: Not serving {tool.name}. {reason}", file=sys.stderr)
            return False
        return True

    def _offered(self) -> dict[str, Tool]:
        served = filter(self._may_serve, self._registry.snapshot())
        return {tool.name: tool for tool in served if tool.is_offered(self._context)}

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._announce_changes()

    async def _announce_changes(self) -> None:
        try:
            if self._told is None or (offered := self._offered()) == self._told:
                return
        except Exception:  # a `when` condition has failed, which the next request will report
            return
        self._told = offered
        await self._bus.publish(ToolsListChanged())
        if self._legacy_session:
            await self._legacy_session.send_tool_list_changed()

    async def _list_tools(self, request: Any, _params: Any) -> Any:
        if request.protocol_version < "2026-07-28":  # since then, only a client that has subscribed is told
            self._legacy_session = request.session
        self._told = self._offered()
        return types.ListToolsResult(tools=[_definition(tool) for tool in self._told.values()])

    async def _call_tool(self, _request: Any, params: Any) -> Any:
        if not (tool := self._offered().get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
        result = await self._run(tool, params.arguments or {})
        await self._announce_changes()
        return types.CallToolResult(**_write_result(result, _output_schema(tool)))

    async def _run(self, tool: Tool, arguments: dict[str, Any]) -> ToolResult:
        bridge, call = Bridge(registry_of([tool])), ToolCall(tool.name, arguments)
        try:
            outcome = await bridge.ahandle([call], context=self._context, untrusted=False)  # the client's to judge
            if any(each.id == call.id for each in outcome.pending):  # an inner chat's calls are never approved
                outcome = await bridge.aresume(outcome, {call.id: True}, context=self._context)
            if not outcome.results:
                return ToolResult(ok=False, message="The call has no result yet, and this server can't wait for one.")
            return outcome.results[0]
        except (SystemExit, asyncio.CancelledError):  # one tool must not end the server, as argparse's would
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return ToolResult(ok=False, message="The tool failed.")

    async def _list_prompts(self, _request: Any, _params: Any) -> Any:
        prompts = [
            types.Prompt(name=name, description=tool.description, arguments=_arguments_of(tool))
            for name, tool in self._prompts.items()
        ]
        return types.ListPromptsResult(prompts=prompts)

    async def _get_prompt(self, _request: Any, params: Any) -> Any:
        if not (tool := self._prompts.get(params.name)):
            raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {params.name}")
        try:
            text = await asyncio.to_thread(tool.function, **fitted(tool, params.arguments or {}).values)
        except ValueError as error:  # also from the prompt's own checks
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        message = types.PromptMessage(role="user", content=_content_block(text))
        return types.GetPromptResult(description=tool.description, messages=[message])


def _definition(tool: Tool) -> types.Tool:
    hints = {"read_only_hint": bool(tool.read_only and not tool.approval)}  # a client may run such a tool unasked
    if tool.approval:
        hints["destructive_hint"] = True
    if may_give_untrusted(tool):  # a tool without the mark may still reach outside, so it gets no "false"
        hints["open_world_hint"] = True
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema={**portable(tool.schema), "type": "object"},
        output_schema=_output_schema(tool),
        annotations=types.ToolAnnotations.model_validate(hints),
    )


def _arguments_of(prompt: Tool) -> list[Any]:
    return [
        {"name": name, "description": schema.get("description"), "required": name in prompt.binding.shape.required}
        for name, schema in prompt.schema["properties"].items()
    ]


@cache
def _output_schema(tool: Tool) -> Schema | None:
    """The fields of the record that the tool is annotated to return, if it is."""
    scope, compiler = Scope(tool.binding.definition), Compiler(Audience(reads=True))
    try:
        hint = scope.resolve(tool.binding.returns)
        schema = {**compiler.compile(hint, scope).schema, "$defs": compiler.definitions}
    except Exception:  # nothing else reads a return annotation, so it may be anything
        return None
    if "$ref" in schema:
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    is_record = hint is not ToolResult and schema.get("type") == "object" and schema.get("properties")
    return portable(rewritten(schema, _names_and_types)) if is_record else None


def _names_and_types(schema: Schema) -> Schema:
    """Leaves out the rules, which nothing enforces on a result, though a client would refuse one that broke them."""
    kept = ("type", "description", "enum", "$ref", "properties", "$defs", "items", "anyOf")
    return {key: schema[key] for key in kept if schema.get(key)}


def _write_result(result: ToolResult, schema: Schema | None) -> dict[str, Any]:
    """The fields of the SDK's `CallToolResult`."""
    data, files, *_ = report_of(result)
    text = result_text(result)
    items: Any = result.data if isinstance(result.data, list | tuple) else [result.data]
    is_sequence = files and all(isinstance(item, str | File) for item in items)
    parts: list[str | File] = [result.message, *items] if is_sequence else [text, *files]
    fields = {"content": [_content_block(part) for part in parts if part], "is_error": not result.ok}
    # Clients may read only the structured form, so it is sent only where it says all that the text does.
    is_whole = isinstance(data, dict) and not result.message and _encodable(text) == text
    if result.ok and is_whole and Draft202012Validator(schema or {}).is_valid(data):
        fields["structured_content"] = data
    elif result.ok and schema:  # a tool with an output schema must send something that fits it
        logging.getLogger("xmlprompt").warning("The result of %s does not fit its return type.", result.call.name)
        fields["structured_content"] = {UNFIT_RESULT: data if is_whole else _encodable(text)}
    return fields


def _content_block(part: str | File) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": _encodable(part)}
    if part.media_type.startswith("image/"):
        return {"type": "image", "data": part.base64(), "mime_type": part.media_type}
    uri = f"attachment:///{quote(_encodable(part.name))}"
    return {"type": "resource", "resource": {"uri": uri, "blob": part.base64(), "mime_type": part.media_type}}


def _encodable(text: str) -> str:
    """A lone surrogate, as in an undecodable file name, can't be sent."""
    return text.encode(errors="backslashreplace").decode()

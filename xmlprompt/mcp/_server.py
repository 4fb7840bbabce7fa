"""A registry as an MCP server on stdin and stdout."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import version
from typing import Any

from ..bridge import Bridge
from ..frontends import fitted, renderer
from ..imports import import_extra
from ..messages import ToolCall, ToolResult
from ..registry import Registry
from ..tools import Context, Tool
from ._output import content_block, output_schema, write_result

_CHECK_SECONDS = 1  # a `when` condition may depend on anything, such as the time


class Server:
    """Serves a registry's prompts, and those of its tools that `may_serve` accepts. These run without approval."""

    def __init__(self, registry: Registry, context: Context, may_serve: Callable[[Tool], bool]) -> None:
        self._sdk, self._types = import_extra("mcp", extra="mcp"), import_extra("mcp.types", extra="mcp")
        self._subscriptions = import_extra("mcp.server.subscriptions", extra="mcp")
        self._bus = self._subscriptions.InMemorySubscriptionBus()
        self._registry, self._context = registry, context
        self._may_serve, self._output_schema = cache(may_serve), cache(output_schema)
        self._served = Registry()
        self._bridge = Bridge(self._served)
        self._prompts = {name: renderer(cls) for name, cls in registry.prompts.items()}
        self._told: dict[str, Tool] | None = None  # the tools when the client last heard of them
        self._legacy_session: Any = None
        self._offered()

    async def run(self, name: str) -> None:
        servers = import_extra("mcp.server", extra="mcp")
        server = servers.Server(
            name,
            version=version("xmlprompt"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=self._subscriptions.ListenHandler(self._bus),
        )
        options = server.create_initialization_options(servers.NotificationOptions(tools_changed=True))
        async with self._sdk.stdio_server() as streams, asyncio.TaskGroup() as tasks:
            # The SDK diverts the descriptor, but what waits in Python's buffer would reach the client afterwards.
            with redirect_stdout(sys.stderr):
                watching = tasks.create_task(self._watch())
                await server.run(*streams, options)
                watching.cancel()

    def _offered(self) -> dict[str, Tool]:
        self._served._replace_tools([tool for tool in self._registry._snapshot() if self._may_serve(tool)])
        return self._served._offered(self._context)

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
        await self._bus.publish(self._subscriptions.ToolsListChanged())
        if self._legacy_session:
            await self._legacy_session.send_tool_list_changed()

    async def _list_tools(self, request: Any, _params: Any) -> Any:
        if request.protocol_version < "2026-07-28":  # since then, only a client that has subscribed is told
            self._legacy_session = request.session
        self._told = self._offered()
        return self._types.ListToolsResult(tools=[self._definition(tool) for tool in self._told.values()])

    def _definition(self, tool: Tool) -> Any:
        return self._types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema={**tool.schema, "type": "object"},
            output_schema=self._output_schema(tool),
            annotations={"read_only_hint": False, "destructive_hint": True} if tool.approval else None,
        )

    async def _call_tool(self, _request: Any, params: Any) -> Any:
        if not (tool := self._offered().get(params.name)):
            raise self._invalid(f"Unknown tool: {params.name}")
        result = await self._run(ToolCall(params.name, params.arguments or {}))
        await self._announce_changes()
        return self._types.CallToolResult(**write_result(result, self._output_schema(tool)))

    async def _run(self, call: ToolCall) -> ToolResult:
        try:
            outcome = await self._bridge.ahandle([call], context=self._context)
            approvals = {call.id: True for call in outcome.pending}
            return (await self._bridge.aresume(outcome, approvals, context=self._context)).results[0]
        except (SystemExit, asyncio.CancelledError):  # one tool must not end the server, as argparse's would
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return ToolResult(ok=False, message="The tool failed.")

    async def _list_prompts(self, _request: Any, _params: Any) -> Any:
        prompts = [
            self._types.Prompt(name=name, description=tool.description, arguments=_arguments_of(tool))
            for name, tool in self._prompts.items()
        ]
        return self._types.ListPromptsResult(prompts=prompts)

    async def _get_prompt(self, _request: Any, params: Any) -> Any:
        if not (tool := self._prompts.get(params.name)):
            raise self._invalid(f"Unknown prompt: {params.name}")
        try:
            text = await tool.acall(fitted(tool, params.arguments or {}))
        except ValueError as error:  # also from the prompt's own checks
            raise self._invalid(str(error)) from None
        message = self._types.PromptMessage(role="user", content=content_block(text))
        return self._types.GetPromptResult(description=tool.description, messages=[message])

    def _invalid(self, message: str) -> Exception:
        return self._sdk.MCPError(self._types.INVALID_PARAMS, message)  # type: ignore[no-any-return]


def _arguments_of(prompt: Tool) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": schema.get("description"), "required": name in prompt._shape.required}
        for name, schema in prompt.schema["properties"].items()
    ]

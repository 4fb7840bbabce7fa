"""A registry as an MCP server on stdin and stdout."""

import asyncio
import sys
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from ..bridge import Bridge
from ..frontends import fitted, renderer, result_text
from ..imports import import_extra
from ..messages import ToolCall, ToolResult
from ..registry import Registry
from ..schema import to_json
from ..tools import Context, Tool


class Server:
    """Serves all that the registry holds. The caller has left out the tools that may not run unasked."""

    def __init__(self, registry: Registry, context: Context) -> None:
        self._sdk, self._types = import_extra("mcp", extra="mcp"), import_extra("mcp.types", extra="mcp")
        self._bridge, self._context = Bridge(registry), context
        self._prompts = {name: renderer(cls) for name, cls in registry.prompts.items()}

    async def run(self, name: str) -> None:
        server = import_extra("mcp.server", extra="mcp").Server(
            name,
            version=version("xmlprompt"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )
        async with self._sdk.stdio_server() as streams:
            # The SDK diverts the descriptor, but what waits in Python's buffer would reach the client afterwards.
            with redirect_stdout(sys.stderr):
                await server.run(*streams, server.create_initialization_options())

    async def _list_tools(self, _request: Any, _params: Any) -> Any:
        tools = [
            self._types.Tool(name=name, description=tool.description, input_schema={**tool.schema, "type": "object"})
            for name, tool in self._bridge._options.registry._offered(self._context).items()
        ]
        return self._types.ListToolsResult(tools=tools)

    async def _call_tool(self, _request: Any, params: Any) -> Any:
        if params.name not in self._bridge._options.registry._offered(self._context):
            raise self._invalid(f"Unknown tool: {params.name}")
        result = await self._run(ToolCall(params.name, params.arguments or {}))
        text = result_text(result)
        content = self._text(text)
        # Clients may read only the structured form, so it is sent only where it says all that the text does.
        data = to_json(result.data) if result.ok and not result.message and content.text == text else None
        structured = {"structured_content": data} if isinstance(data, dict) else {}
        return self._types.CallToolResult(content=[content] if text else [], is_error=not result.ok, **structured)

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
        message = self._types.PromptMessage(role="user", content=self._text(text))
        return self._types.GetPromptResult(description=tool.description, messages=[message])

    def _text(self, text: str) -> Any:
        """A lone surrogate, as in an undecodable file name, can't be sent."""
        return self._types.TextContent(type="text", text=text.encode(errors="backslashreplace").decode())

    def _invalid(self, message: str) -> Exception:
        return self._sdk.MCPError(self._types.INVALID_PARAMS, message)  # type: ignore[no-any-return]


def _arguments_of(prompt: Tool) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": schema.get("description"), "required": name in prompt._shape.required}
        for name, schema in prompt.schema["properties"].items()
    ]

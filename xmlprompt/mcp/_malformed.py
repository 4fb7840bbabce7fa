"""Keeping one malformed tool or content block from costing the rest, since the SDK refuses a response whole."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from ..imports import import_extra
from ..schema import as_text
from ._content import UNFIT_RESULT


async def isolate_malformed(request: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Middleware for the SDK's client, which sees each response before it is validated."""
    response = await send(request)

    def is_valid(**fields: Any) -> bool:
        validate = import_extra("mcp_types.methods", extra="mcp").validate_server_result
        try:
            validate(request.method, request.context.protocol_version, response | fields)
        except ValueError:
            return False
        return True

    if request.method == "tools/list" and isinstance(listed := response.get("tools"), list):
        tools = []
        for tool in (_essentials(each) for each in listed if isinstance(each, dict)):
            if not is_valid(tools=[tool]):
                tool.pop("annotations", None)  # only hints, which have cautious defaults
            if is_valid(tools=[tool]):
                tools.append(tool)
            else:
                logging.getLogger("xmlprompt").warning("Left out the MCP tool %r. It is malformed.", tool.get("name"))
        return response | {"tools": tools}
    if request.method == "tools/call" and not is_valid():
        if not is_valid(content=[]) and "structuredContent" in response:  # older protocols allow only an object
            response = response | {"structuredContent": {UNFIT_RESULT: response["structuredContent"]}}
        content = response.get("content") or []
        blocks = content if isinstance(content, list) else [content]
        return response | {"content": [block if is_valid(content=[block]) else _as_text(block) for block in blocks]}
    return response


def _as_text(block: Any) -> dict[str, str]:
    """A block that the protocol does not allow may still hold words or data, with no label or in the place of text."""
    is_labelled = isinstance(block, dict) and "type" in block
    text = block.get("text", "[unreadable content, not shown]") if is_labelled else block
    return {"type": "text", "text": as_text(text)}


def _essentials(tool: dict[str, Any]) -> dict[str, Any]:
    """The fields that we read. Arguments are always an object, whether or not the schema says so."""
    kept = {key: tool[key] for key in ("name", "description", "annotations") if tool.get(key) is not None}
    schema = tool.get("inputSchema") or {}
    needs_type = isinstance(schema, dict) and "type" not in schema
    return kept | {"inputSchema": {"type": "object", **schema} if needs_type else schema}

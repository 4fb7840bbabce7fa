"""Reading a server's answers: from their content to a `ToolResult`, with no malformed part costing the rest."""

import json
import logging
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import groupby
from typing import Any
from urllib.parse import unquote, urlsplit

from ..files import File
from ..imports import import_extra
from ..messages import ToolError, ToolResult
from ..schema import as_text

# Holds structured content that is not allowed as it is, by the tool's output schema or by the protocol.
UNFIT_RESULT = "_result"


def read_result(result: Any) -> ToolResult:
    """Structured content and files become the data. Text does too, unless it comes beside them as a remark."""
    structured = result.structured_content
    if isinstance(structured, dict) and list(structured) == [UNFIT_RESULT]:
        structured = structured[UNFIT_RESULT]
    parts = [_part_of(block) for block in result.content]
    if structured in (None, {}):
        if not result.is_error:
            return ToolResult(data=_sole(_with_texts_joined(parts) or [""]))
        data, repeats = [part for part in parts if isinstance(part, File)], set()
    else:
        data, placed = _with_decoded(structured, list(zip(map(_encoded, result.content), parts, strict=True)))
        repeats = _forms(structured) | {_canonical(part) for part in placed if isinstance(part, str)}
    message = "\n".join(part for part in parts if isinstance(part, str) and _canonical(part) not in repeats)
    if result.is_error:
        return failure(message or "The tool failed.", _sole(data) if data else None)
    return ToolResult(message=message, data=_sole(data))


def failure(message: str, details: Any) -> ToolResult:
    """A failed result with its details as the data. With none, raises ToolError, as a local tool would."""
    if details is None:
        raise ToolError(message)
    return ToolResult(ok=False, message=message, data=details)


def _part_of(block: Any) -> str | File:
    """A block's text or file, or a note of what there was."""
    audience = block.annotations and block.annotations.audience
    if audience and "assistant" not in audience:
        return f"[{block.type} for the user only, not shown]"
    inner = getattr(block, "resource", block)
    if hasattr(inner, "text"):
        return str(inner.text)
    uri = str(getattr(inner, "uri", ""))
    if encoded := _encoded(block):
        with suppress(ValueError):
            data = b64decode(encoded.rpartition(",")[2])  # some servers send a whole data: URL
            if re.search(r"^text/|[/+](json|xml|yaml)\b", inner.mime_type or "") and block.type == "resource":
                return data.decode()
            # The bytes tell the type, since a provider refuses a file whose label is wrong.
            return File(data, name=unquote(urlsplit(uri).path.rpartition("/")[2]))
    if block.type == "resource_link":
        return f"[resource_link: {', '.join(filter(None, [uri, block.name, block.description]))}]"
    return f"[{block.type}: {uri}, not shown]" if uri else f"[{block.type}, not shown]"


def _encoded(block: Any) -> str:
    """A block's base64, if it has any."""
    return getattr(block, "data", None) or getattr(getattr(block, "resource", None), "blob", "")


def _with_texts_joined(parts: list[Any]) -> list[str | File]:
    joined: list[str | File] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
        items = list(run)
        joined += ["\n".join(items)] if is_text else items
    return joined


def _with_decoded(structured: Any, blocks: list[tuple[str, str | File]]) -> tuple[list[Any], set[str | File]]:
    """The structured content with each block's part in place of its base64, then the other files; and those placed."""
    by_text, placed = {encoded: part for encoded, part in blocks if encoded}, set()

    def place(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: place(item) for key, item in value.items()}
        if isinstance(value, list):
            return [place(item) for item in value]
        if isinstance(value, str) and value in by_text:
            placed.add(by_text[value])
            return by_text[value]
        return value

    return [place(structured), *(part for _, part in blocks if isinstance(part, File) and part not in placed)], placed


def _forms(structured: Any) -> set[str]:
    """The ways in which servers repeat structured content as text: whole, without its one key, or item by item."""
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    inner = next(iter(structured.values())) if is_wrapped else structured
    return {_canonical(value) for value in [structured, inner, *(inner if isinstance(inner, list) else ())]}


def _canonical(value: Any) -> str:
    """The same for a value and for any way of writing it as JSON text."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return json.dumps(value, sort_keys=True)


def _sole(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


async def isolate_malformed(request: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Middleware for the SDK's client, which sees each response before the SDK would refuse it whole."""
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
    if isinstance(schema, dict) and "type" not in schema:
        schema = {"type": "object", **schema}
    return kept | {"inputSchema": schema}

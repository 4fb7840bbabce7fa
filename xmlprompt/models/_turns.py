"""A conversation as the APIs take it: their roles, ids, parts and results, and no other provider's data."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any, Literal

from ..files import File
from ..messages import ANY_PROVIDER, Message, Part, ProviderData, ResultPart, ToolCall
from ._streams import Json

Api = Literal["chat", "responses", "anthropic"]
WriteTurn = Callable[[ProviderData | None, str, list[ToolCall]], Iterable[Json]]  # its own data, text and calls

_NO_TEXT = "(no text)"


def conversation(messages: Iterable[Message], label: str, api: Api, write_turn: WriteTurn) -> Iterator[Json]:
    """The messages as the API lists them, with no other provider's data, and calls and results paired by id.

    A provider's own turn keeps only the calls that are in its data. An id depends only on what came before it, so
    it never changes.
    """
    used: set[str] = set()
    wire_ids: dict[str, str] = {}
    for message in messages:
        data = (part for part in message.parts if isinstance(part, ProviderData))
        own = next((each for each in data if each.provider in (label, ANY_PROVIDER)), None)
        if own and own.provider == ANY_PROVIDER:
            yield dict(own.data)
        elif message.role == "assistant" or message.calls:
            calls = message.calls[: len(own.call_ids)] if own else message.calls
            wire_ids = {}
            for index, call in enumerate(calls):
                wanted = ""
                if own:
                    wanted = own.call_ids[index]
                elif api != "chat" and re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call.id):  # Chat's servers disagree on ids
                    wanted = call.id
                while not wanted or wanted in used:
                    wanted = sha256(f"{wanted} {call.id}".encode(errors="replace")).hexdigest()[:9]  # as Mistral asks
                used.add(wanted)
                wire_ids[call.id] = wanted
            yield from write_turn(own, message.text, [replace(call, id=wire_ids[call.id]) for call in calls])
        elif any(isinstance(part, ResultPart) for part in message.parts) or message.role == "tool":
            yield from _paired_results(message, wire_ids, api)
        elif (content := _content(message.parts, api)) or api != "responses":  # `merged` mends the others' blanks
            yield {"role": message.role, "content": content}


def _paired_results(message: Message, wire_ids: dict[str, str], api: Api) -> Iterator[Json]:
    """A result whose call is not sent as a call goes as a user's text."""
    paired: list[ResultPart] = []
    others: list[Part] = []
    for part in message.parts:
        if isinstance(part, ResultPart) and part.call_id in wire_ids:
            paired.append(replace(part, call_id=wire_ids[part.call_id]))
        else:
            others += ["\n" * bool(others) + str(part), *getattr(part, "files", ())]
    yield from written_results(paired, api)
    if others:
        yield {"role": "user", "content": _content(others, api)}


def legal_name(name: str) -> str:
    """The nearest name for a tool that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def merged(messages: Iterable[Json]) -> list[Json]:
    """Join neighbours of one role and leave no message blank, which every model accepts."""
    turns: list[Json] = []
    for message in map(dict, messages):
        content = message.get("content") or ""
        if not _is_call_or_result(message) and isinstance(content, str) and not content.strip():
            if message["role"] != "user":
                continue
            message["content"] = content = _NO_TEXT  # Dropping it would ask the model to continue its own last turn.
        last = turns[-1] if turns else None
        if not last or last["role"] != message["role"] or _is_call_or_result(last) or _is_call_or_result(message):
            turns.append(message)
        elif isinstance(last["content"], str) and isinstance(content, str):
            last["content"] += "\n\n" + content
        else:
            last["content"] = as_blocks(last["content"]) + as_blocks(content)
    return turns


def alternating(messages: Iterable[Json]) -> list[Json]:
    """No system turns, and the user's turn first. System text is spoken by the user."""
    turns = merged({**each, "role": "user"} if each["role"] == "system" else each for each in merged(messages))
    if turns and turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": _NO_TEXT})
    return turns


def as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _is_call_or_result(message: Json) -> bool:
    return message["role"] in ("tool", "function") or bool(message.get("tool_calls") or message.get("function_call"))


def _content(parts: Iterable[Part], api: Api) -> Any:
    """Text as one string or, with files among it, a list of the API's parts in the same order."""
    pieces: list[str | File] = []
    for part in parts:
        if isinstance(part, str) and pieces and isinstance(pieces[-1], str):
            pieces[-1] += part
        elif isinstance(part, str | File):
            pieces.append(part)
    if not any(isinstance(piece, File) for piece in pieces):
        return "".join(map(str, pieces))
    return [_part(piece, api) for piece in pieces if isinstance(piece, File) or piece.strip()]


def written_results(results: Iterable[ResultPart], api: Api) -> list[Json]:
    """The messages, or for Responses the items, that hold the results of one reply's calls."""
    written: list[Json] = []
    shown: list[Part] = []
    for result in results:
        if api == "chat":  # a tool's message holds only text here
            written.append({"role": "tool", "tool_call_id": result.call_id, "content": result.content})
            if result.files:
                shown += [f"The files in the result of {result.name}:", *result.files]
            continue
        content = _content([result.content, *result.files], api)
        if api == "responses":
            written.append({"type": "function_call_output", "call_id": result.call_id, "output": content})
        else:
            is_error = not result.ok and not result.files  # an error may hold only text, and the text says it too
            written.append(
                {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": is_error}
            )
    if shown:
        written.append({"role": "user", "content": _content(shown, api)})
    if api == "anthropic" and written:
        return [{"role": "user", "content": written}]
    return written


def _part(part: str | File, api: Api) -> Json:
    if isinstance(part, str):
        return {"type": "input_text" if api == "responses" else "text", "text": part}
    is_pdf = part.media_type == "application/pdf"
    if api == "anthropic":
        source = {"type": "base64", "media_type": part.media_type, "data": part.base64()}
        return {"type": "document" if is_pdf else "image", "source": source}
    url = f"data:{part.media_type};base64,{part.base64()}"
    if is_pdf:
        pdf = {"filename": part.name or "document.pdf", "file_data": url}
        return {"type": "input_file", **pdf} if api == "responses" else {"type": "file", "file": pdf}
    if api == "responses":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "image_url", "image_url": {"url": url}}

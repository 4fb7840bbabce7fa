"""A conversation as the APIs take it: their roles, ids, parts and results, and no other provider's data."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any, Literal

from ..files import File
from ..messages import ANY_PROVIDER, Message, Part, ProviderData, ResultPart

_NO_TEXT = "(no text)"
Api = Literal["chat", "responses", "anthropic"]


def for_provider(messages: Iterable[Message], label: str, keeps_id: Callable[[str], object]) -> Iterator[Message]:
    """The messages with no other provider's data, and with calls and results paired by ids that this one takes.

    A provider's own turn starts with its data, and keeps only the calls that are in that data. A result whose call
    is not sent as a call goes as a user's text. An id depends only on what came before it, so it never changes.
    """
    used: set[str] = set()
    wire_ids: dict[str, str] = {}
    for message in messages:
        own = own_data(message, label)
        if own and own.provider == ANY_PROVIDER:
            yield message
        elif message.role == "assistant":
            calls = message.calls
            if own:
                calls = calls[: len(own.call_ids)]
            wire_ids = {}
            for index, call in enumerate(calls):
                wanted = ""
                if own:
                    wanted = own.call_ids[index]
                elif keeps_id(call.id):
                    wanted = call.id
                while not wanted or wanted in used:
                    wanted = sha256(f"{wanted} {call.id}".encode(errors="replace")).hexdigest()[:9]  # as Mistral asks
                used.add(wanted)
                wire_ids[call.id] = wanted
            yield Message("assistant", (own or message.text, *(replace(c, id=wire_ids[c.id]) for c in calls)))
        elif message.role == "tool":
            yield from _paired_results(message, wire_ids)
        else:
            yield message


def is_legal_id(call_id: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id))


def legal_name(name: str) -> str:
    """The nearest name for a tool that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def own_data(message: Message, label: str) -> ProviderData | None:
    return next((p for p in message.parts if isinstance(p, ProviderData) and p.provider in (label, ANY_PROVIDER)), None)


def _paired_results(message: Message, wire_ids: dict[str, str]) -> Iterator[Message]:
    paired: list[Part] = []
    others: list[Part] = []
    for part in message.parts:
        if isinstance(part, ResultPart) and part.call_id in wire_ids:
            paired.append(replace(part, call_id=wire_ids[part.call_id]))
        else:
            others += ["\n" * bool(others) + str(part), *getattr(part, "files", ())]
    if paired:
        yield Message("tool", tuple(paired))
    if others:
        yield Message("user", tuple(others))


def results_of(message: Message) -> list[ResultPart]:
    return [part for part in message.parts if isinstance(part, ResultPart)]


def merged(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join neighbours of one role and leave no message blank, which every model accepts."""
    turns: list[dict[str, Any]] = []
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


def alternating(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """No system turns, and the user's turn first. System text is spoken by the user."""
    turns = merged({**each, "role": "user"} if each["role"] == "system" else each for each in merged(messages))
    if turns and turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": _NO_TEXT})
    return turns


def as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _is_call_or_result(message: dict[str, Any]) -> bool:
    return message["role"] in ("tool", "function") or bool(message.get("tool_calls") or message.get("function_call"))


def content_of(parts: Iterable[Part], api: Api) -> Any:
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


def written_results(results: Iterable[ResultPart], api: Api) -> list[dict[str, Any]]:
    """The results of one reply's calls: messages for Chat Completions, items for Responses, blocks for Anthropic."""
    written: list[dict[str, Any]] = []
    shown: list[Part] = []
    for result in results:
        if api == "chat":  # a tool's message holds only text here
            written.append({"role": "tool", "tool_call_id": result.call_id, "content": result.content})
            if result.files:
                shown += [f"The files in the result of {result.name}:", *result.files]
            continue
        content = content_of([result.content, *result.files], api)
        if api == "responses":
            written.append({"type": "function_call_output", "call_id": result.call_id, "output": content})
        else:
            is_error = not result.ok and not result.files  # an error may hold only text, and the text says it too
            written.append(
                {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": is_error}
            )
    if shown:
        written.append({"role": "user", "content": content_of(shown, api)})
    return written


def _part(part: str | File, api: Api) -> dict[str, Any]:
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

"""Text, files and results as each API takes them in a message."""

from collections.abc import Iterable
from typing import Any, Literal

from ..files import File
from ..messages import Part, ResultPart

Api = Literal["chat", "responses", "anthropic"]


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
            shown += [f"The files in the result of {result.name}:", *result.files] if result.files else []
            continue
        content = content_of([result.content, *result.files], api)
        if api == "responses":
            written.append({"type": "function_call_output", "call_id": result.call_id, "output": content})
        else:
            written.append(
                {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": not result.ok}
            )
    return [*written, {"role": "user", "content": content_of(shown, api)}] if shown else written


def _part(part: str | File, api: Api) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text" if api == "responses" else "text", "text": part}
    is_pdf = part.media_type == "application/pdf"
    if api == "anthropic":
        source = {"type": "base64", "media_type": part.media_type, "data": part.base64()}
        return {"type": "document" if is_pdf else "image", "source": source}
    url = f"data:{part.media_type};base64,{part.base64()}"
    pdf = {"filename": part.name or "document.pdf", "file_data": url}
    if api == "responses":
        return {"type": "input_file", **pdf} if is_pdf else {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "file", "file": pdf} if is_pdf else {"type": "image_url", "image_url": {"url": url}}

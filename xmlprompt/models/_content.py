"""Text and files as each API takes them in a message."""

from collections.abc import Iterable
from typing import Any, Literal

from ..files import File
from ..messages import Part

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

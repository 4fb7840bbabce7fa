"""An image or a PDF, to show to a model."""

import os
import re

MAX_BYTES = 20_000_000
_MAX_PATH = 4096

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"(\xef\xbb\xbf)?\s*%PDF-",  # some web servers put a blank line or a byte order mark first
}
# What often comes under an image's or a PDF's name, as from a phone's camera or a failed download.
_OTHER_SIGNATURES = {
    "a HEIC or AVIF image": rb"(?s)....ftyp(hei[cx]|mif1|avif)",
    "a TIFF image": rb"II\*\0|MM\0\*",
    "a BMP image": rb"(?s)BM....\0\0\0\0",
    "a ZIP archive or an office document": rb"PK\x03\x04",
    "HTML, SVG or XML": rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]",
    "JSON": rb'\s*\{\s*"',
    "base64 text, not yet decoded": rb"data:|iVBOR|/9j/|R0lGOD|UklGR|JVBERi",
}
_UNSTATED = ("application/octet-stream", "binary/octet-stream")  # what an upload has when its sender does not know


class File:
    """An image or a PDF, for a prompt's field, a message or a tool's result. A path is read at once.

    Args:
        source: A path, or the file's bytes. A URL is never fetched.
        media_type: "image/png", "image/jpeg", "image/gif", "image/webp" or "application/pdf". By default it is
            told from the first bytes.
        name: What the file is called in its placeholder. By default, the last part of the path.

    Raises:
        OSError: The path can't be read.
        TypeError: The source is neither a path nor bytes.
        ValueError: The file is empty, is of another type, or has more than 20 MB.
    """

    __slots__ = ("_data", "_media_type", "_name")

    def __init__(
        self, source: str | os.PathLike[str] | bytes, *, media_type: str | None = None, name: str | None = None
    ) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            self._data = bytes(source)
        else:
            path = _path_of(source)
            name = name or os.path.basename(path)
            with open(path, "rb") as file:
                self._data = file.read(MAX_BYTES + 1)
        # A path that is not UTF-8 has halves of surrogate pairs, which no request can hold.
        self._name = re.sub("[\ud800-\udfff]", "\ufffd", str(name or ""))
        subject = self._name or "The file"
        if not self._data:
            raise ValueError(f"{subject} is empty.")
        if len(self._data) > MAX_BYTES:
            raise ValueError(f"{subject} has more than {MAX_BYTES // 1_000_000} MB. Scale it down, or split it.")
        self._media_type = _media_type_of(self._data, media_type, subject)

    @property
    def data(self) -> bytes:
        """The file's bytes."""
        return self._data

    @property
    def media_type(self) -> str:
        """The file's type, such as "image/png"."""
        return self._media_type

    @property
    def name(self) -> str:
        """The file's name, which may be empty."""
        return self._name

    def base64(self) -> str:
        """The bytes as base64 text, as APIs take them."""
        from binascii import b2a_base64

        return b2a_base64(self._data, newline=False).decode()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self._data, self._name) == (other._data, other._name)

    def __hash__(self) -> int:
        return hash(self._data)

    def __str__(self) -> str:
        """What stands for the file where only text can go."""
        details = [self._name, self._media_type, f"{len(self._data):,} bytes"]
        return f"[file: {', '.join(filter(None, details))}]"

    def __repr__(self) -> str:
        return f"<File {str(self)[7:-1]}>"


def _media_type_of(data: bytes, given: str | None, subject: str) -> str:
    def matching(signatures: dict[str, bytes]) -> str | None:
        return next((kind for kind, start in signatures.items() if re.match(start, data[:1024])), None)

    stated = (given or "").partition(";")[0].strip().lower().replace("/jpg", "/jpeg")
    stated = "" if stated in _UNSTATED else stated
    allowed = "A File is a PNG, JPEG, GIF or WebP image, or a PDF."
    if found := matching(_SIGNATURES):
        if stated and stated != found:
            raise ValueError(f"{subject} holds {found}, not {stated}. Correct media_type, or leave it out.")
        return found
    if other := matching(_OTHER_SIGNATURES):
        raise ValueError(f"{subject} is of an unknown type: it looks like {other}. {allowed}")
    if stated not in _SIGNATURES:
        raise ValueError(f"{subject} is of {stated or 'an unknown type'}. {allowed}")
    return stated


def _path_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        advice = "For an open file, pass file.read()." if hasattr(source, "read") else "Save it, and pass the path."
        raise TypeError(f"File takes a path or bytes, not {type(source).__name__}. {advice}")
    path = os.fsdecode(source)
    if re.match(r"(?i)\s*([a-z][a-z0-9+.-]+://|data:)", path):
        raise ValueError("File takes a path or bytes, and fetches nothing. Get the URL's bytes, and pass those.")
    if len(path) > _MAX_PATH:  # or the system's error would repeat all of it
        raise ValueError(f"A text of {len(path):,} characters is no path. If it is base64, pass b64decode(text).")
    return path

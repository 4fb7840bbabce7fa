"""XML's syntax: what is a name, and how text is escaped so that a parser reads it back as it went in."""

import re
from collections.abc import Callable

_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
# No colons, which would name an undeclared namespace.
_ASCII_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def is_name(text: str) -> bool:
    if text.isascii():
        return _ASCII_NAME.fullmatch(text) is not None
    if not text.isprintable() or not is_name("".join(char if char.isascii() else "a" for char in text)):
        return False
    # Parsers know fewer letters than Unicode does, so ask one.
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(f"<{text}/>", True)
    except expat.ExpatError:
        return False
    return True


def escape_full(text: str) -> str:
    # Most text needs no change, and `in` is much cheaper than a `replace` that finds nothing.
    if "&" in text or "<" in text or ">" in text:
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if '"' in text or "'" in text:
        text = text.replace('"', "&quot;").replace("'", "&apos;")
    return text if text.isprintable() else _escape_controls(text)


def escape_minimal(text: str) -> str:
    return _escape_controls(text.replace("&", "&amp;").replace("<", "&lt;").replace("]]>", "]]&gt;"))


def escape_cdata(text: str) -> str:
    if "<" not in text and "&" not in text:
        return escape_minimal(text)
    # A section can hold neither its own end nor a character reference, so it is closed around them.
    text = text.replace("]]>", "]]]]><![CDATA[>").replace("\r", "]]>&#13;<![CDATA[")
    return f"<![CDATA[{_escape_controls(text)}]]>"


def escape_attribute(text: str) -> str:
    # A parser reads a raw tab or newline in an attribute as a space.
    return escape_full(text).replace("\t", "&#9;").replace("\n", "&#10;")


def _escape_controls(text: str) -> str:
    # A parser reads a raw carriage return as a newline.
    return re.sub(_FORBIDDEN, "\ufffd", text).replace("\r", "&#13;")


ESCAPES: dict[str, Callable[[str], str]] = {"full": escape_full, "minimal": escape_minimal, "cdata": escape_cdata}


class Tag:
    """An element's start and end tags, and what the items inside it are called."""

    __slots__ = ("end", "has_key", "item", "start")

    def __init__(self, name: str, item: str = "entry", key: str | None = None) -> None:
        self.start = f"<{name}>" if key is None else f'<{name} key="{escape_attribute(key)}">'
        self.end = f"</{name}>"
        self.item = item
        self.has_key = key is not None


def tag_for(name: str, item: str = "entry", *, fallback: str = "entry") -> Tag:
    """The tag for a field's name or a mapping's key, which may be no XML name."""
    return Tag(name, item) if is_name(name) else Tag(fallback, item, key=name)

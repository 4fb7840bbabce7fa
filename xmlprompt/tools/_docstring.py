"""A docstring's summary, and what it says of each parameter or field."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from ..schema import unwrapped

Described = tuple[str, dict[str, str]]

_ENTRY_SECTIONS = r"(?:keyword |other )?(?:args|arguments|parameters|params|attributes|fields|kwargs)"
_HEADING = rf"(?i)(?:({_ENTRY_SECTIONS}) *:$|(?:returns?|yields?|raises|examples?) *:|:(?:raises?|returns?|rtype)\b)"
_ENTRY = r"((?:[-*+•]|\d\d?[.)]) +)?([*`]*\w+[*`]*(?:, *\w+)*)(?: *\(.*?\)| *\[.*?\])? *(?::|--| - |$)(.*)"
_FIELD_TYPE = r"(?m)^:(param|parameter|arg|argument|key|keyword) [^:\n]* (\S+):"


def read_docstring(text: str | None) -> Described:
    text = inspect.cleandoc("\n".join((text or "").splitlines()))
    summary, entries = _google(text)
    if not entries and re.search(r"(?m)^\w[\w ]*\n-{3,} *$", text):
        from docstring_parser import numpydoc

        summary, entries = _parsed(numpydoc.parse, _with_lists_indented(text))
    elif not entries and re.search(r"(?m)^:\w+[^:\n]*:( |$)", text):
        from docstring_parser import rest

        # Its parser stumbles on a type with spaces, and joins prose after the fields to the last of them.
        fields, *prose = re.split(r"(?m)\n\n(?=[^\s:](?![\s\S]*^:))", re.sub(_FIELD_TYPE, r":\1 \2:", text), maxsplit=1)
        summary, entries = _parsed(rest.parse, fields)
        summary = "\n\n".join([summary, *prose]).strip()
    return summary or ("" if entries else text), entries


def _with_lists_indented(text: str) -> str:
    """In a NumPy section, a list item at the margin would be read as a parameter."""
    start = re.search(r"(?m)^-{3,} *$", text)
    at = start.end() if start else len(text)
    return text[:at] + re.sub(r"(?m)^(?=[-*+•] )", "    ", text[at:])


def _parsed(parse: Callable[[str], Any], text: str) -> Described:
    from docstring_parser import ParseError

    try:
        parsed = parse("\n" + text)
    except ParseError:
        return text, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    prose = [(parsed.short_description or "") + gap + (parsed.long_description or "")]
    entries: dict[str, str] = {}
    for entry in parsed.meta:
        if entry.args[0] in ("ivar", "var", "cvar") or hasattr(entry, "arg_name"):
            entries |= _each_name(getattr(entry, "arg_name", entry.args[-1]), entry.description or "")
        elif entry.args[0] in ("notes", "warnings"):
            prose.append(entry.description or "")
    return "\n\n".join(part.strip() for part in prose).strip(), entries


def _google(text: str) -> Described:
    """docstring-parser wants this style laid out exactly, and drops every entry otherwise. People vary it."""
    prose: list[str] = []
    entries: list[list[str]] = []
    section, heading_indent, entry_indent, has_bullets, after_blank = None, 0, None, False, False
    for line in text.split("\n"):
        indent, words = len(line) - len(line.lstrip()), line.strip()
        is_outdented = indent <= heading_indent
        if words and (section is None or is_outdented) and (heading := re.match(_HEADING, words)):
            section, heading_indent, entry_indent = "entries" if heading[1] else "other", indent, None
        elif section is None or (words and is_outdented and _ends(section, indent, entry_indent, after_blank)):
            section = None
            prose.append(line)
        elif section == "entries" and words:
            entry = re.fullmatch(_ENTRY, words)
            if entry and (entry_indent is None or (indent <= entry_indent and bool(entry[1]) == has_bullets)):
                entry_indent, has_bullets = indent, bool(entry[1])
                entries.append([entry[2], entry[3]])
            elif entries:
                entries[-1].append(line)
            else:  # no parameter's, as in a list of rules under "Parameters:"
                prose.append(line)
        after_blank = not words
    described = {name: note for names, *lines in entries for name, note in _each_name(names, "\n".join(lines)).items()}
    return "\n".join(prose).strip(), described


def _ends(section: str, indent: int, entry_indent: int | None, after_blank: bool) -> bool:
    """Whether a line level with its heading is prose again. Some people don't indent their entries."""
    return section == "other" or (entry_indent is not None and (after_blank or indent < entry_indent))


def _each_name(names: str, description: str) -> dict[str, str]:
    text = unwrapped(description) if "\n" in description else " ".join(description.split())
    return {name.strip(" *`\\"): text for name in names.split(",")}

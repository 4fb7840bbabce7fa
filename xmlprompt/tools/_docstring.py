"""A docstring's summary, and what it says of each parameter or field."""

import inspect
import re
from functools import cache
from typing import Any

_GOOGLE_ENTRIES = r"(?:keyword |other )?(?:args|arguments|parameters|params|attributes|fields|kwargs)"
_GOOGLE_HEADING = rf"(?im)^ *(?:({_GOOGLE_ENTRIES}) *: *$|(?:returns?|yields?|raises|examples?) *:)"
_GOOGLE_ENTRY = r"(?:[-*] +)?\**`?(\w+)`?(?: *\(.*?\))? *(?::| - |$)(.*)"


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    if not text:
        return "", {}
    from docstring_parser import ParseError, numpydoc, rest

    text = inspect.cleandoc("\n".join(text.splitlines()))
    if re.search(r"(?m)^ *\w[\w ]*\n *-{3,} *$", text):
        parse = numpydoc.parse
    elif re.search(r"(?m)^:\w+[^:\n]*:( |$)", text):
        parse = rest.parse
    else:
        parse, text = _google_parser().parse, "\n".join(_tidy_google(text))
    try:
        parsed = parse("\n" + text)
    except ParseError:
        return text, {}
    summary = [parsed.short_description or "", "\n" * parsed.blank_after_short_description, "\n"]
    entries = {}
    for entry in parsed.meta:
        if entry.args[0] in ("ivar", "var", "cvar") or hasattr(entry, "arg_name"):
            for name in getattr(entry, "arg_name", entry.args[-1]).split(","):
                entries[name.strip(" *\\")] = " ".join((entry.description or "").split())
    return ("".join(summary) + (parsed.long_description or "")).strip(), entries


@cache
def _google_parser() -> Any:
    from docstring_parser.google import GoogleParser

    return GoogleParser()


def _tidy_google(text: str) -> list[str]:
    """The prose, then one Args section laid out exactly as the parser demands, whatever the author's layout."""
    prose: list[str] = []
    entries: list[str] = []
    section, heading_indent, entry_indent, after_blank = None, 0, None, False
    for line in text.split("\n"):
        indent, words = len(line) - len(line.lstrip()), line.strip()
        if (heading := re.match(_GOOGLE_HEADING, line)) and not (entry_indent and indent >= entry_indent):
            section, heading_indent, entry_indent = "entries" if heading[1] else "other", indent, None
        elif section and words and after_blank and indent <= heading_indent and (entry_indent or section == "other"):
            section, entry_indent = None, None
            prose.append(line)
        elif section is None:
            prose.append(line)
        elif section == "entries" and words:
            entry = re.fullmatch(_GOOGLE_ENTRY, words)
            if entry and (entry_indent is None or indent <= entry_indent):
                entry_indent = indent
                entries.append(f"    {entry[1]}: {entry[2].strip()}")
            elif entries:
                entries[-1] += " " + words
        after_blank = not words
    return [*prose, "Args:", *entries] if entries else prose

"""The records in a tool's result, and the names by which a user may know them."""

import re
from collections.abc import Iterator
from typing import Any

from ._sources import evidence_of

CODE = re.compile(r"(?=.*[\d_@])\S+")
_LETTER = re.compile(r"[^\W\d_]")
_PLURAL_ENDINGS = ("", "s", "es")


def records_in(data: Any) -> Iterator[Any]:
    """Objects and lines of text, however they are wrapped."""
    if isinstance(data, str):
        yield from data.splitlines()
    elif isinstance(data, list):
        yield from (item for item in data if isinstance(item, dict | str))
    elif isinstance(data, dict):
        if lists := [value for value in data.values() if _is_list_of_objects(value)]:
            yield from (item for each in lists for item in each)
        elif all(isinstance(value, dict) for value in data.values()):
            yield from ({**value, "key": key} for key, value in data.items())
        else:
            yield data


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def values_in(record: Any) -> list[Any]:
    """Those that could tell it from other records."""
    values = record.values() if isinstance(record, dict) else [name_of(record), *record.split()]
    return [value for value in values if type(value) in (str, int)]


def name_of(record: Any) -> str:
    """An object's first text that is no code, or a line's longest phrase. A later "open" or "off" names nothing."""
    if not isinstance(record, dict):
        return max(map(str.strip, re.split(r"[^\w ]|\d", str(record))), key=len)
    texts = (value for value in record.values() if isinstance(value, str))
    return next((text for text in texts if _LETTER.search(text) and not CODE.fullmatch(text)), "")


def is_called(record: Any, words: str) -> bool:
    """A part of an object's name will do, but not of a line, which may be "Nothing was found for Anna"."""
    name = name_of(record)
    if any(words.casefold() == name.casefold() + ending for ending in _PLURAL_ENDINGS):
        return True
    return isinstance(record, dict) and holds(name, words)


def holds(text: str, words: str) -> bool:
    """Whether the text has these whole words, or their plural."""
    evidence = evidence_of([text])
    return bool(_LETTER.search(words)) and any(evidence.states(words + ending) for ending in _PLURAL_ENDINGS)

"""The value in a model's answer. JSON is a value; bare text is one only where it has a single reading."""

import re
from contextlib import suppress
from enum import Enum
from typing import Any

from ..limits import Limits
from ..reader import FULL_STOPS, NONE_MARKER, Broken, Literals, Names, Tags, Text, Unfit, read, whole_value
from ..schema import Path, path_text
from ..tools import Tool
from ._coerce import Shapes, coerce, takes_free_text


class Signal(Enum):
    DONT_KNOW = "UNKNOWN"
    NOTHING = "NONE"  # an array has no more items, or an optional value is skipped


SIGNALS = {"UNKNOWN": Signal.DONT_KNOW, "NONE": Signal.NOTHING, NONE_MARKER: Signal.NOTHING}
_SIGNALS_IN_ANY_CASE = {word.lower(): signal for word, signal in SIGNALS.items()} | {"null": Signal.NOTHING}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}

_JSON_START = re.compile(rf"(?:\A|[:\uff1a\n{FULL_STOPS}]|```\w*+)[ \t*`]*+(?=[{{\[])")
_AFTER_JSON = re.compile(rf"[ \t]*+(?:\Z|[\n`*{FULL_STOPS}])")  # and not the rest of a sentence
_BRACKET = re.compile(r"[{\[]")
_FENCED = re.compile(r"```[\w-]*\n(.*?)\n?```", re.DOTALL)
# In 1,250 and in 1.250, the mark may be a decimal one or may group the digits.
_NUMBER = re.compile(
    r"(?P<sign>-?)(?P<currency>[$£€¥]?)(?![1-9][0-9]{0,2}\.[0-9]{3}\Z)"
    r"(?P<digits>[0-9]{0,300}\.?[0-9]{1,300}(?:[eE][-+]?[0-9]{1,3})?"
    r"|[1-9][0-9]{0,2}(?:(?:,[0-9]{3}){1,9}\.[0-9]{1,300}|(?:,[0-9]{3}){2,9}))"
)


def read_answer(answer: str, tool: Tool, path: Path, options: Shapes, limits: Limits, array: Path | None) -> Any:
    """The JSON value at `path`, bare `Text`, or an `Unfit` that says why to ask again.

    An answer that is a call, and holds the `array` being collected, gives all of that array.
    """
    reading = read(answer, {tool.name: tool}, limits)
    if reading.attempts:
        arguments = coerce(reading.attempts[0].arguments, tool.binding.shape.options, limits)
        with suppress(LookupError):
            return value_at(arguments, array or path)
        return Unfit(None, "the answer was a call without this value")
    if not reading.text:
        return Unfit(None, "the answer was empty")
    found = json_in(reading.text, limits)
    if found is None:
        value = bare_value(reading.text, path, limits)
        is_in_quotes = not isinstance(value, Text)
    else:
        value, is_in_quotes = _inside_wrapper(found, path, options), False
    if _copies_name(value, path) and not is_in_quotes and not _choice(str(value), options):
        return Unfit(None, "that is its name, not its value. If it is also the value, reply with it alone, in quotes")
    return value


def json_in(text: str, limits: Limits) -> Any:
    """The one object or array that the text is, or that stands apart among its words. None if there is none."""
    if not (start := _JSON_START.search(text)):
        return None
    reader = Literals(text, start.end(), limits.depth)
    try:
        value = reader.value()
    except Broken as error:
        return Unfit(text, error.reason)
    if not _AFTER_JSON.match(text, reader.at):
        return None if isinstance(value, list) else Unfit(text, "is part of a sentence")
    if _BRACKET.search(text, 0, start.end()) or _BRACKET.search(text, reader.at):
        return Unfit(text, "is not one JSON value")
    return value


def bare_value(text: str, path: Path, limits: Limits) -> Any:
    """The text without what models wrap a value in: a fence, its name or a tag. A JSON string comes as a `str`."""
    name = last_name(path)
    if text.count("```") == 2 and (fenced := _FENCED.fullmatch(text)):
        text = fenced[1]
    if "\n" not in text:
        text = re.sub(rf"(?i)\A(?:{re.escape(path_text(path))}|{re.escape(name)}) *[:=\uff1a] *", "", text)
    elements = Tags(text).elements() if text.startswith("<") else None
    if elements and len(elements) == 1 and elements[0][0].word.lower() in (name.lower(), "value"):
        return elements[0][1]
    if wrapped := re.fullmatch(r"(`|\*\*)([^`*]+)\1\.?", text):
        text = wrapped[2]
    parsed = whole_value(text.rstrip(FULL_STOPS), limits.depth)
    return parsed if type(parsed) is str else Text(text)


def signal_in(value: Any, options: Shapes) -> Signal | None:
    """The signal that the value spells, unless that word is one of its choices."""
    if value is None:
        return Signal.NOTHING
    if not isinstance(value, str) or len(value) > 30:
        return None
    word = value.strip(f" <>[](){FULL_STOPS}")
    return None if _choice(word, options) else _SIGNALS_IN_ANY_CASE.get(word.lower())


def only_reading(text: str, options: Shapes) -> Any:
    """What bare text is as a choice, a boolean or a number, or as any value that is no free text. Otherwise None."""
    words, types = text.strip().rstrip(FULL_STOPS), {option.type for option in options}
    if choice := _choice(text, options) or _choice(words, options):
        return choice
    if "boolean" in types and words.lower() in _BOOLEANS:
        return _BOOLEANS[words.lower()]
    number = _NUMBER.fullmatch(words)
    # A sum of money for an integer may be wanted in cents.
    if number and ("number" in types or ("integer" in types and not number["currency"])):
        return Text(number["sign"] + number["digits"].replace(",", ""))
    if not number and "number" in types and re.fullmatch(r"-?[0-9.]+", words):
        return Unfit(text, "has two readings. Give it as a JSON number")
    return Text(words) if number or not takes_free_text(options) else None


def last_name(path: Path) -> str:
    return next(step for step in reversed(path) if isinstance(step, str))


def value_at(value: Any, path: Any) -> Any:
    """Raises LookupError if there is none."""
    for step in path:
        if not isinstance(value, dict if isinstance(step, str) else list):
            raise LookupError(step)
        value = value[step]
    return value


def _choice(text: str, options: Shapes) -> str | None:
    return Names(value for option in options for value in option.values or () if isinstance(value, str)).find(text)


def _inside_wrapper(value: Any, path: Path, options: Shapes) -> Any:
    """The value under the key that the question asked for. The answer may hold the objects around it too."""
    if not isinstance(value, dict):
        return value
    name = last_name(path)
    if objects := [option for option in options if option.type in ("object", None)]:
        if list(value) != [name]:
            return value
        # The key may be the object's own, unless what it holds can only be meant as the whole value.
        is_whole = isinstance(value[name], dict) or signal_in(value[name], options) or isinstance(path[-1], int)
        is_own_key = all(each.type and each.child(name) for each in objects)
        return value if is_own_key and not is_whole else value[name]
    for step in path[:-1]:
        if name not in value and isinstance(value.get(step), dict):
            value = value[step]
    key = Names(value).find(name)
    return value[key] if key else Unfit(None, f'the answer had no key "{name}"')


def _copies_name(value: Any, path: Path) -> bool:
    """A model with nothing to give may copy what it is asked for, which would pass as any text."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    names = [path_text(path), *(step for step in path if isinstance(step, str))]
    return isinstance(value, str) and _without_indices(value) in map(_without_indices, names)


def _without_indices(name: str) -> str:
    return re.sub(r"\[\d*\]", "", name).lower().rstrip(".:")

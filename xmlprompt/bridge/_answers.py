"""What a model meant by its answer to a question about one value."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ..limits import Limits
from ..reader import Names, Tags, Text, Unfit, read, whole_value
from ..schema import Path, heading, path_text
from ..tools import Tool
from ._coerce import Options, coerce


class Signal(Enum):
    DONT_KNOW = "UNKNOWN"
    NOTHING = "NONE"  # an array has no more items, or an optional value is skipped


_DONT_KNOW = re.compile(
    r"^(?:(?:i'm )?sorry,? (?:but )?)?(?:"
    r"(?:i )?(?:don'?t|do not) know\b|i (?:don'?t|do not|cannot|can't) (?:have|find|tell)\b"
    r"|(?:i'm |i am )?(?:not |un)sure\b"
    r"|the user (?:did|has|does)(?: not|n't)\b|(?:unknown|n/a|no idea)(?:$|[.,:;!] | -))"
    r"|\bnot (?:given|provided|specified|mentioned)$"
    r"|^(?:what|which|could|can|would) [^\n]{0,200}\byour?\b[^\n]{0,200}\?$"  # a question for the user
)
_NOTHING = re.compile(
    r"(?:aitoolbridgenone|none|null|skip|done|that'?s all)(?:$|[.,!] )"
    r"|(?:there are )?no (?:more|other)\b"
)
_SIGNAL_BESIDE_VALUE = re.compile(r"(?i:aitoolbridgenone)|\b(?:NONE|UNKNOWN)\W{0,3}$")
_FENCED = re.compile(r"```[\w-]*\n(.*?)\n?```", re.DOTALL)


def read_answer(
    answer: str, tools: Mapping[str, Tool], path: Path, options: Options, limits: Limits, array: Path | None
) -> Any:
    """A value as written, or a Signal. An answer that holds the `array` being collected gives all of that."""
    reading = read(answer, tools, limits)
    if reading.attempts:
        name, arguments, problem, _ = reading.attempts[0]
        if problem:
            return Unfit(None, problem)
        called = Names(tools).find_tool(name)
        return _dig(coerce(arguments, tools[called]._shape.options, limits) if called else arguments, array or path)
    if not reading.text:
        return Unfit(None, "the answer was empty")
    value = bare_value(reading.text, path, options, limits)
    if _echoes_question(value, path, options):
        return Unfit(None, "that is its name, not its value. If it is also the value, put it in quotes")
    return signal_or_value(value, options)


def _echoes_question(value: Any, path: Path, options: Options) -> bool:
    """A model with nothing to give may copy what it is asked for, which would pass as any text."""
    if not isinstance(value, Text) or _is_listed(value.lower(), options):
        return False
    asked = path_text(path)
    return value.lower().rstrip(".") in (asked.lower(), heading(asked, options).lower().rstrip("."))


def _is_listed(words: str, options: Options) -> bool:
    return any(words == str(listed).lower() for option in options for listed in option.values or ())


def signal_or_value(value: Any, options: Options) -> Any:
    """Quotes make a value of a word that would be a signal, but not of the words that we taught."""
    if isinstance(value, Text) or value in ("UNKNOWN", "NONE", "AiToolBridgeNone"):
        words = value.lower().replace("\u2019", "'").strip(" .!*`\n")
        if _is_listed(words, options):
            return value
        if _DONT_KNOW.search(words):
            return Signal.DONT_KNOW
        if _NOTHING.match(words):
            return Signal.NOTHING
        if _SIGNAL_BESIDE_VALUE.search(value):
            return Unfit(None, "give either one value or the word alone")
    return value


def bare_value(text: str, path: Path, options: Options, limits: Limits) -> Any:
    """The value without what models wrap it in: a fence, its name, a tag, quotes, a full stop."""
    name = last_name(path)
    takes_text = any(option.type in ("string", None) for option in options)
    blocks = text.count("```") == 2 and (_FENCED.fullmatch(text) if takes_text else _FENCED.search(text))
    text = blocks[1] if blocks else text
    if "\n" not in text or not takes_text:
        text = re.sub(rf"(?i)\A(?:{re.escape(path_text(path))}|{re.escape(name)}) *[:=] *", "", text)
    elements = Tags(text).elements() if text.startswith("<") else None
    if elements and len(elements) == 1 and elements[0][0].word.lower() in (name.lower(), "value"):
        return elements[0][1]
    if wrapped := re.fullmatch(r"(`|\*\*)([^`*]+)\1\.?", text):
        text = wrapped[2]
    words = text.lower().rstrip(".!")
    if words in ("yes", "no") and {option.type for option in options} <= {"boolean", "null"}:
        return words == "yes"
    parsed = whole_value(text.removesuffix("."), limits.depth)
    if type(parsed) is str:
        return parsed
    if isinstance(parsed, dict) and not takes_object(options):
        if name in parsed:
            return parsed[name]
    elif isinstance(parsed, dict) and list(parsed) == [name] and all(option.child(name) is None for option in options):
        return parsed[name]
    is_sentence = takes_text and (text.count(".") > 1 or len(text.split(None, 3)) > 3)
    return Text(text if is_sentence else text.removesuffix("."))


def takes_object(options: Options) -> bool:
    return any(option.type in ("object", None) for option in options)


def last_name(path: Path) -> str:
    return next(step for step in reversed(path) if isinstance(step, str))


def _dig(value: Any, path: Any) -> Any:
    for step in path:
        is_there = step in range(len(value)) if isinstance(value, list) else isinstance(value, dict) and step in value
        if not is_there:
            return Unfit(None, "the answer was a call without this value")
        value = value[step]
    return value

"""What a model meant by its answer to a question about one value."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ..tools._faults import Path, path_text
from ..tools._tool import Tool
from ._fit import Options, fit
from ._limits import Limits
from ._literals import Text, Unfit, whole_value
from ._markers import Names
from ._reader import read
from ._tags import Tags


class Signal(Enum):
    DONT_KNOW = "UNKNOWN"
    NOTHING = "NONE"  # an array has no more items, or an optional value is skipped


_DONT_KNOW = re.compile(
    r"(?:(?:i'm )?sorry,? (?:but )?)?(?:(?:i )?(?:don'?t|do not) know\b.*|(?:i'm |i am )?(?:not sure|unsure)\b.*"
    r"|unknown|n/a|no idea|not (?:given|provided|specified|mentioned))",
    re.DOTALL,
)
_NOTHING = re.compile(r"aitoolbridgenone|none|null|skip|done|that'?s all|(?:there are )?no more\b.*|", re.DOTALL)
_FENCED = re.compile(r"```[\w-]*\n(.*?)\n?```", re.DOTALL)


def read_answer(answer: str, tools: Mapping[str, Tool], path: Path, options: Options, limits: Limits) -> Any:
    """A value as written, or a Signal."""
    reading = read(answer, tools, limits)
    if reading.attempts:
        name, arguments, problem = reading.attempts[0]
        if problem:
            return Unfit(None, problem)
        called = Names(tools).find(name)
        return _dig(fit(arguments, tools[called]._shape.options, limits) if called else arguments, path)
    text = reading.text
    words = text.lower().replace("\u2019", "'").strip(" .!*`")
    is_listed = any(words == str(value).lower() for option in options for value in option.values or ())
    if not is_listed and _DONT_KNOW.fullmatch(words):
        return Signal.DONT_KNOW
    if (not is_listed and _NOTHING.fullmatch(words)) or re.search(r"\baitoolbridgenone\b", words):
        return Signal.NOTHING if words else Unfit(None, "the answer was empty")
    return bare_value(text, path, options, limits)


def bare_value(text: str, path: Path, options: Options, limits: Limits) -> Any:
    """The value without what models wrap it in: a fence, its name, a tag, quotes, a full stop."""
    name = next(step for step in reversed(path) if isinstance(step, str))
    takes_text = any(option.type in ("string", None) for option in options)
    blocks = text.count("```") == 2 and (_FENCED.fullmatch(text) if takes_text else _FENCED.search(text))
    text = blocks[1] if blocks else text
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
    if isinstance(parsed, dict) and not any(option.type in ("object", None) for option in options):
        if name in parsed:
            return _dig(parsed, path[path.index(name) :]) if isinstance(path[-1], int) else parsed[name]
    elif isinstance(parsed, dict) and list(parsed) == [name] and all(option.child(name) is None for option in options):
        return parsed[name]
    is_sentence = takes_text and (text.count(".") > 1 or len(text.split(None, 3)) > 3)
    return Text(text if is_sentence else text.removesuffix("."))


def _dig(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(value, list) and isinstance(step, int):
            if step >= len(value):
                return Signal.NOTHING
        elif not isinstance(value, dict) or step not in value:
            return Unfit(None, "the answer was a call without this value")
        value = value[step]
    return value

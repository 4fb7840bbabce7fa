"""What a model meant by its answer to a question about one value."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from ..limits import Limits
from ..reader import Names, Tags, Text, Unfit, read, whole_value
from ..schema import Path, Shape, heading, path_text
from ..tools import Tool
from ._coerce import Options, coerce


class Signal(Enum):
    DONT_KNOW = "UNKNOWN"
    NOTHING = "NONE"  # an array has no more items, or an optional value is skipped


_TAUGHT = {"UNKNOWN": Signal.DONT_KNOW, "NONE": Signal.NOTHING, "AiToolBridgeNone": Signal.NOTHING}
_DONT_KNOW = re.compile(
    r"^(?:(?:i'm )?sorry,? (?:but )?)?(?:"
    r"(?:i )?(?:don'?t|do not) know\b|i (?:don'?t|do not|cannot|can't) (?:have|find|tell)\b"
    r"|(?:i'm |i am )?(?:not |un)sure\b"
    r"|the user (?:did|has|does)(?: not|n't)\b|(?:unknown|n/a|no idea)(?:$|[.,:;!] | -))"
    r"|^(?:(?:i'm |i am )?sorry|i apologi[sz]e|unfortunately)\b[^\n]{0,80}\bas an? (?:ai|assistant|language model)\b"
    r"|^as an? (?:ai|assistant|language model)\b|^[<\[(]unknown[>\])]$"
    r"|\bnot (?:given|provided|specified|mentioned)$"
    r"|^(?:what|which|could|can|would) [^\n]{0,200}\byour?\b[^\n]{0,200}\?$"  # a question for the user
)
_NOTHING = re.compile(
    r"(?:aitoolbridgenone|none|null|skip|done|that'?s all)(?:$|[.,!] )"
    r"|(?:there are )?no (?:more|other)\b"
)
_PLAINLY_NOTHING = re.compile(r"aitoolbridgenone|none|null|that'?s all|(?:there are )?no (?:more|other)(?: items?)?")
_SIGNAL_BESIDE_VALUE = re.compile(r"(?i:aitoolbridgenone)|\b(?:NONE|UNKNOWN)\W{0,3}$")
_FENCED = re.compile(r"```[\w-]*\n(.*?)\n?```", re.DOTALL)
_ABBREVIATION = re.compile(r"(?i)\b(?:inc|ltd|co|corp|bros|[js]r|st|ave|rd|etc|\w\.\w)\.$")
_STATED_NUMBER = re.compile(
    r"(?:(?P<lead>[^\d\n]{1,80}) (?:is|are|was|were|be|equals):? )?(?P<sign>-?)(?P<currency>[$£€¥]?)"
    r"(?P<digits>\d{1,300}|\d{0,300}\.\d{1,300}|[1-9]\d{0,2}(?:,\d{3}){1,9}(?:\.\d{1,300})?)(?: (?P<unit>[a-z]+))?\.?",
    re.ASCII | re.IGNORECASE,
)
_DOUBT = re.compile(r"(?i)n['\u2019]t\b|\b(?:not?|never|cannot|if|unless|whether|example|default|guess)\b")


def read_answer(
    answer: str,
    tools: Mapping[str, Tool],
    path: Path,
    options: Options,
    limits: Limits,
    array: Path | None,
    conversation: str | None = None,
) -> Any:
    """A value as written, a Signal, or an Unfit that says why to ask again.

    An answer that holds the `array` being collected gives all of that. The `conversation` settles whether words that
    could be a signal, a label or a closing full stop belong to the value.
    """
    reading = read(answer, tools, limits)
    if reading.attempts:
        attempt = reading.attempts[0]
        if attempt.problem:
            return Unfit(None, attempt.problem)
        arguments, called = attempt.arguments, Names(tools).find_tool(attempt.name)
        return _dig(coerce(arguments, tools[called]._shape.options, limits) if called else arguments, array or path)
    if not (text := reading.text):
        return Unfit(None, "the answer was empty")
    value = bare_value(text, path, options, limits)
    is_quoted = not isinstance(value, Text) and not text.startswith(("{", "[", "```"))
    as_array = whole_value(value, limits.depth) if array and isinstance(value, Text) and value[:1] == "[" else None
    if not is_quoted and _copies_name(as_array or value, path, options):
        return Unfit(None, "that is its name, not its value. If it is also the value, reply with it alone, in quotes")
    meant = signal_or_value(value, options)
    if not isinstance(value, Text) or not _takes_free_text(options) or _is_listed(value.lower(), options):
        return meant
    if isinstance(meant, Signal):
        advice = f"if that is the value, put it in quotes; if not, reply {meant.value}"
        return Unfit(None, advice) if _could_be_value(value, meant, conversation) else meant
    if meant is value and "\n" in value and value == answer.strip():
        return Text(answer)  # in lines of text, the first indent and the last line end are part of it
    return _untrimmed(value, text, conversation or "") if meant is value else meant


def _copies_name(value: Any, path: Path, options: Options) -> bool:
    """A model with nothing to give may copy what it is asked for, which would pass as any text."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str) or _is_listed(value.lower(), options):
        return False
    asked = path_text(path)
    names = [asked, heading(asked, options), *(step for step in path if isinstance(step, str))]
    return _without_indices(value) in map(_without_indices, names)


def _without_indices(name: str) -> str:
    return re.sub(r"\[\d*\]", "", name).lower().rstrip(".:")


def _is_listed(words: str, options: Options) -> bool:
    return any(words == str(listed).lower() for option in options for listed in option.values or ())


def _takes_free_text(options: Options) -> bool:
    return any(o.type in ("string", None) and o.values is None and "format" not in o.schema for o in options)


def _plain_words(text: str) -> str:
    return " ".join(text.lower().replace("\u2019", "'").split()).strip(" .!*`")


def _could_be_value(text: str, signal: Signal, conversation: str | None) -> bool:
    """Whether words that read like a signal may be meant as text, as "done" is for a board's column."""
    words = _plain_words(text)
    if text in _TAUGHT:
        return False
    if conversation is not None and re.search(rf"\b{re.escape(words[:200])}(?!\w)", _plain_words(conversation)):
        return True
    is_plain = _PLAINLY_NOTHING.fullmatch(words) or (conversation is not None and words in ("done", "skip"))
    return signal is Signal.NOTHING and not is_plain


def _untrimmed(value: Text, answer: str, conversation: str) -> Text | Unfit:
    """The value with the label or the full stop that `bare_value` took off, where they belong to it."""
    whole = answer.removesuffix(".")
    if whole != value and whole.endswith(value.removesuffix(".")) and whole.lower() in conversation.lower():
        value = Text(answer if value.endswith(".") else whole)
    if not answer.endswith(stopped := value + "."):
        return value
    if _ABBREVIATION.search(stopped) or re.search(rf"{re.escape(stopped)}(?:[,\"'\u201d]| [a-z])", conversation):
        return Text(stopped)
    is_said_without = value.lower() in conversation.lower() and stopped.lower() not in conversation.lower()
    if is_said_without or value.islower() or value[-1:].isdigit():
        return value
    return Unfit(None, "put it in quotes, to show whether the full stop is part of it")


def signal_or_value(value: Any, options: Options) -> Any:
    """The Signal that the value reads as, or else the value. In quotes, only the words that we taught are signals."""
    if isinstance(value, Text) or (isinstance(value, str) and value in _TAUGHT):
        words = _plain_words(value)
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
    if not takes_text and (stated := _stated_number(text, name, options)):
        return Text(stated)
    parsed = whole_value(text.removesuffix("."), limits.depth)
    if type(parsed) is str:
        return parsed
    if isinstance(parsed, dict) and not takes_object(options):
        for step in path[:-1]:  # the answer may hold the objects around the value too
            parsed = parsed[step] if name not in parsed and isinstance(parsed.get(step), dict) else parsed
        if name in parsed:
            is_spelled = not takes_text and isinstance(parsed[name], str)
            return (is_spelled and _stated_number(parsed[name], name, options)) or parsed[name]
    elif isinstance(parsed, dict) and list(parsed) == [name] and not any(_has_key(each, name) for each in options):
        return parsed[name]
    is_sentence = takes_text and (text.count(".") > 1 or has_many_words(text))
    return Text(text if is_sentence else text.removesuffix("."))


def has_many_words(text: str) -> bool:
    return len(text.split(None, 3)) > 3


def _stated_number(text: str, name: str, options: Options) -> str | None:
    """The number in "$1.30", "The bound is 1." or "3 nights". None where the words leave a doubt."""
    found = _STATED_NUMBER.fullmatch(text) if any(o.type in ("integer", "number") for o in options) else None
    if not found or _DOUBT.search(found["lead"] or ""):
        return None
    digits, unit, named = found["digits"], found["unit"], re.findall("[a-z]+", name.lower())
    has_other_unit = unit and unit.lower().removesuffix("s") not in (word.removesuffix("s") for word in named)
    is_in_cents = found["currency"] and re.search(r"(?i)(?<![a-z])(?:cents|pence)\b", heading(name, options))
    may_be_decimal_comma = digits.count(",") == 1 and "." not in digits and found["currency"] not in ("$", "£")
    return None if has_other_unit or is_in_cents or may_be_decimal_comma else found["sign"] + digits.replace(",", "")


def takes_object(options: Options) -> bool:
    return any(option.type in ("object", None) for option in options)


def _has_key(option: Shape, name: str) -> bool:
    return takes_object([option]) and option.child(name) is not None


def last_name(path: Path) -> str:
    return next(step for step in reversed(path) if isinstance(step, str))


def _dig(value: Any, path: Any) -> Any:
    for step in path:
        is_there = step in range(len(value)) if isinstance(value, list) else isinstance(value, dict) and step in value
        if not is_there:
            return Unfit(None, "the answer was a call without this value")
        value = value[step]
    return value

"""The three shapes of a call: a JSON object, a Python call, and tags. The tools' own names guide the reading."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..tools._shape import Shape
from ..tools._tool import NAME, Tool
from ._literals import Broken, Literals, Text, cut_off, put, skip, whole_value
from ._markers import FRAMES, Names, kind_of
from ._tags import SPACE, Tag, Tags

_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
_ENVELOPE_KEYS = ("function", "function_call", "tool_call", "tool_calls", "call", "calls")
_BOOKKEEPING_KEYS = ("id", "call_id", "type", "index", "description")
_PARAMETER_TAGS = ("param", "parameter", "arg", "argument")
_MAX_WRAPPERS = 4

# Between calls: separators, brackets around Python calls, a brace too many, and code fences.
_FILLER = re.compile(r"(?:[\s,;\]}]|`{3,}+[\w-]*+(?=\s)|`++|\[(?=\s*+[\w.]++\())*+")
_NAMED = re.compile(rf"({NAME})(?:\[CALL_ID\]\w+)?(?:(?P<python>\()|\s*+(?:\[ARGS\]\s*+)?(?=[{{<]|\Z))")
_JSON = re.compile(r"\{|\[\s*+(?:[{\]]|\Z)")
_NAME_IN_JSON = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*:\s*["']({NAME})["']""")


class Attempt(NamedTuple):
    """A call as written. With a problem, it could not be read and never runs."""

    name: str
    arguments: dict[str, Any]
    problem: str = ""


class Repeated(list[Any]):
    """The values of a tag that was written more than once."""


class Echo(Exception):
    """What looked like a call describes a tool."""


class Frames:
    """Each reading method returns what it found and where that ends, or raises Broken or Echo."""

    def __init__(self, text: str, tools: Mapping[str, Tool], max_depth: int, max_calls: int) -> None:
        self.text, self.tags, self._tools = text, Tags(text), tools
        self._max_depth, self._max_calls = max_depth, max_calls
        self._names = Names(tools)
        self.reached = 0  # the end of the last literal read, call or not

    def tool_name(self, written: str) -> str | None:
        return self._names.find(written) or self._names.find(written.removeprefix("functions."))

    def name_near(self, at: int) -> str:
        """The tool that an unreadable call was for, if that can be seen."""
        head = self.text[at : at + 400]
        if found := _NAME_IN_JSON.search(head):
            return found[1]
        return next(filter(None, map(self.tool_name, re.findall(NAME, head))), "")

    def begins_like_call(self, at: int) -> bool:
        head = self.text[at : at + 400]
        found = _NAME_IN_JSON.search(head) if head.lstrip("[ \n").startswith("{") else re.search(f"({NAME})", head)
        return bool(found and self.tool_name(found[1]))

    def literal_calls(self, at: int, *, marked: bool) -> tuple[list[Attempt], int] | None:
        """A run of JSON or Python calls. Where no marker announces them, anything doubtful makes it None."""
        attempts: list[Attempt] | None = None
        while len(attempts or ()) <= self._max_calls:
            start = skip(_FILLER, self.text, at)
            reader = Literals(self.text, start, self._max_depth + 2)
            if _JSON.match(self.text, start):
                value, self.reached = reader.value(), reader.at
                found = self._from_json(value, marked)
            elif (named := _NAMED.match(self.text, start)) and named["python"]:
                reader.at = named.end()
                (values, keywords), self.reached = reader.call_arguments(), reader.at
                found = self._from_python(named[1], values, keywords, marked or "[" in self.text[at:start])
            else:
                break
            if found is None:
                return None
            attempts, at = [*(attempts or ()), *found], reader.at
        if attempts is None:
            return None
        end = skip(_FILLER, self.text, at)
        if marked and self.text.startswith(('"', "'"), end) and "," in self.text[at:end]:
            raise Broken("a value stands outside the call's braces", end)
        return attempts, end if end == len(self.text) or self.text[end] in "<[" or "`" in self.text[at:end] else at

    def after_marker(self, at: int, openers: list[Tag], *, sure: bool) -> tuple[list[Attempt], int] | None:
        """What follows a marker that names no tool. `sure` says that this is no mere mention of the marker."""
        if found := self.literal_calls(at, marked=True):
            return found
        start = skip(SPACE, self.text, at)
        if start == len(self.text) and sure:
            raise cut_off(self.text)
        if (named := _NAMED.match(self.text, start)) and (sure or self.tool_name(named[1])):
            return self._tagged(named[1], {}, named.end(), openers)
        if (tag := self.tags.at(start)) and not tag.closing:
            if tag.word.lower() in _NAME_KEYS and (closer := self.tags.closer(tag)):
                name = self.tags.body(tag, closer.start).strip()
                if re.fullmatch(NAME, name) and (sure or self.tool_name(name)):
                    return self._tagged(name, {}, closer.end, openers)
            if self.tool_name(tag.word) or kind_of(tag.word) in FRAMES:
                if len(openers) > _MAX_WRAPPERS:
                    raise Broken("its tags are opened again and again", start)
                return self.frame(tag, openers, sure=sure)
        if sure and openers and (closer := self.tags.closer(openers[-1])):
            if closer.start == start:
                return [], closer.end
            raise Broken("it is not a call in JSON", start)
        if sure and self.text.startswith("<", start) and self.text.find(">", start) < 0:
            raise cut_off(self.text)
        return None

    def frame(self, tag: Tag, outer: list[Tag], *, sure: bool) -> tuple[list[Attempt], int] | None:
        attributes: dict[str, Any] = dict(tag.attributes())
        name = next((attributes.pop(key) for key in _NAME_KEYS if key in attributes), None)
        names_another = kind_of(tag.word) and (name or _NAME_IN_JSON.search(self.text, tag.end, tag.end + 80))
        if self.tool_name(tag.word) and not names_another:
            name, attributes = tag.word, dict(tag.attributes())
            if not (tag.empty or self.tags.closer(tag) or self._body_follows(tag.end)):
                return None
        is_weak = kind_of(tag.word) == "weak frame" and not outer and not tag.rest.startswith("=")
        if name is None:
            return self.after_marker(tag.end, [*outer, tag], sure=sure and not is_weak)
        if is_weak and not self.tool_name(name):
            return None
        parameters = self._parameters(name)
        if "description" in attributes and "description" not in parameters:
            raise Echo
        arguments: dict[str, Any] = {}
        for key, value in attributes.items():
            if key in _ARGUMENT_KEYS and key not in parameters:
                arguments |= self._as_arguments(value, tag.end)
            elif key in parameters or key not in _BOOKKEEPING_KEYS:
                put(arguments, key, value)
        if tag.empty:
            return [Attempt(name, arguments)], tag.end
        return self._tagged(name, arguments, tag.end, [*outer, tag])

    def _body_follows(self, at: int) -> bool:
        return self.text[(at := skip(SPACE, self.text, at)) : at + 1] in ("<", "{", "")

    def _parameters(self, name: str) -> dict[str, Shape]:
        real_name = self.tool_name(name)
        return self._tools[real_name]._shape.fields if real_name else {}

    def _from_json(self, value: Any, marked: bool) -> list[Attempt] | None:
        if isinstance(value, list):
            each = [self._from_json(item, marked) for item in value]
            is_calls = None not in each and (marked or each)
            return [attempt for attempts in each for attempt in attempts or ()] if is_calls else None
        members = value if isinstance(value, dict) else {}
        for key in _ENVELOPE_KEYS:
            if isinstance(members.get(key), dict | list) and members.keys() <= {key, *_BOOKKEEPING_KEYS}:
                return self._from_json(members[key], marked)
        name_key = next((key for key in _NAME_KEYS for written in members if written.lower() == key), None)
        members = {
            key.lower() if key.lower() in (name_key, *_ARGUMENT_KEYS[:2]) else key: v for key, v in members.items()
        }
        if name_key and isinstance(name := members.pop(name_key), str):
            return self._from_members(name, members, marked)
        if not name_key and len(members) == 1:
            ((name, arguments),) = members.items()
            if self.tool_name(name) and isinstance(arguments, dict):
                return [Attempt(name, arguments)]
        return [Attempt("", {}, 'it needs a "name" and "arguments"')] if marked else None

    def _from_members(self, name: str, members: dict[str, Any], marked: bool) -> list[Attempt] | None:
        parameters = self._parameters(name)
        keys = [key for key in _ARGUMENT_KEYS if key in members]
        key = next((key for key in keys if key not in parameters or isinstance(members[key], dict)), None)
        given = members.pop(key) if key else {}
        is_schema = isinstance(given, dict) and given.get("type") == "object" and "properties" in given
        is_described = "description" in members and (key is not None or "description" not in parameters)
        if key != "arguments" and (is_described or (is_schema and "properties" not in parameters)):
            raise Echo
        beside = {k: v for k, v in members.items() if k not in _BOOKKEEPING_KEYS or (k in parameters and not key)}
        is_plain_to_see = key in ("arguments", "parameters") or (
            self.tool_name(name) and (key or beside.keys() <= parameters.keys())
        )
        if not marked and not is_plain_to_see:
            return None
        try:
            arguments = self._as_arguments(given, 0)
        except Broken as error:
            return [Attempt(name, {}, error.reason)]
        for stray, value in beside.items():
            put(arguments, stray, value)
        return [Attempt(name, arguments)]

    def _as_arguments(self, given: Any, at: int) -> dict[str, Any]:
        if isinstance(given, str) and given.strip():
            given = whole_value(given, self._max_depth)
        if isinstance(given, dict) or given in (None, "", []):
            return dict(given or {})
        raise Broken("its arguments must be one JSON object, with a name for each value", at)

    def _from_python(self, name: str, values: list[Any], named: dict[str, Any], marked: bool) -> list[Attempt] | None:
        if not marked and not self.tool_name(name):
            return None
        parameters = self._parameters(name)
        if len(values) == 1 and isinstance(values[0], dict) and values[0].keys() <= parameters.keys():
            values, named = [], values[0] | named
        if len(values) > len(parameters):
            return [Attempt(name, {}, "each value needs its parameter's name")]
        for key, value in zip(parameters, values, strict=False):
            put(named, key, value)
        return [Attempt(name, named)]

    def _tagged(self, name: str, arguments: dict[str, Any], at: int, openers: list[Tag]) -> tuple[list[Attempt], int]:
        """Arguments as tags or as one JSON object, up to the end of the frame."""
        parameters, key, is_whole = self._parameters(name), None, False
        names = Names(parameters)
        while True:
            start = skip(_FILLER, self.text, at)
            tag = self.tags.at(start)
            if not tag and self.text.startswith("{", start) and not is_whole:
                reader = Literals(self.text, start, self._max_depth + 1)
                for each, value in self._unwrapped(name, reader.value()).items():
                    put(arguments, each, value)
                at, is_whole = reader.at, True
                continue
            if not tag:
                if is_whole and "," not in self.text[at:start]:
                    return [Attempt(name, arguments)], at
                if self.text.find(">", start) < 0:
                    raise cut_off(self.text)
                raise Broken(f"expected an argument or the call's end at {self.text[start : start + 30]!r}", start)
            word, attributes, at = tag.word.lower(), tag.attributes(), tag.end
            is_parameter = not tag.closing and names.find(tag.word) and "name" not in attributes
            if not is_parameter and (kind_of(word) or self.tool_name(tag.word)):
                if key is not None:
                    raise Broken(f"{key} has no value", start)
                if kind_of(word) in FRAMES or self.tool_name(tag.word) or is_whole:
                    return [Attempt(name, arguments)], tag.end if tag.closing else start
            if tag.closing:
                continue
            if not is_parameter and word in _ARGUMENT_KEYS + _PARAMETER_TAGS and "name" not in attributes:
                arguments |= attributes
                continue
            value, at = self._tag_value(tag, names, openers)
            is_whole = False
            if not is_parameter and word in ("arg_key", "key", "name") and key is None:
                key = value.strip()
                continue
            key = key or (tag.word if is_parameter else attributes.get("name", tag.word)).strip()
            described = parameters[key].schema.get("description") if key in parameters else None
            if (described and value.strip() == described and " " in described) or (
                key == "description" and not is_parameter and key not in parameters
            ):
                raise Echo
            add_repeatable(arguments, key, value)
            key = None

    def _unwrapped(self, name: str, members: dict[str, Any]) -> dict[str, Any]:
        """In a frame that names the tool, the JSON may be the arguments or a whole call again."""
        parameters = self._parameters(name)
        wrapped = any(key in members and key not in parameters for key in _ARGUMENT_KEYS)
        if wrapped and members.get("name", name) == name:
            found = self._from_members(name, {k: v for k, v in members.items() if k != "name"}, True)
            return found[0].arguments if found and not found[0].problem else members
        return members

    def _tag_value(self, tag: Tag, names: Names, openers: list[Tag]) -> tuple[Any, int]:
        attributes = tag.attributes()
        if closer := tag if tag.empty else self.tags.closer(tag):
            return attributes.get("value", self.tags.body(tag, closer.start)), closer.end
        # Left open, which is no cut if the frame around it is closed.
        frame_end = next(filter(None, map(self.tags.closer, reversed(openers))), None)
        if not frame_end or frame_end.start < tag.end:
            raise cut_off(self.text)
        if not re.compile(r" *+(\n|<|\Z)").match(self.text, frame_end.end) and "value" not in attributes:
            raise cut_off(self.text)
        end = frame_end.start
        for inner in self.tags.between(tag.end, frame_end.start):
            word = inner.word.lower()
            if word in (*_PARAMETER_TAGS, *_ARGUMENT_KEYS[:4], "arg_key") or (names.find(word) and word != tag.word):
                end = inner.start
                break
            if word == tag.word.lower() or kind_of(word) in FRAMES:
                if not inner.closing:
                    raise Broken(f"<{tag.word}> is never closed", inner.start)
                end = inner.start
                break
        return attributes.get("value", self.tags.body(tag, end)), end


def add_repeatable(members: dict[str, Any], key: str, value: Text) -> None:
    if key not in members:
        members[key] = value
    elif isinstance(members[key], Repeated):
        members[key].append(value)
    else:
        members[key] = Repeated([members[key], value])

"""Reading a call where one starts, in its three shapes: JSON, a Python call, and tags."""

import builtins
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..limits import Limits
from ..schema import Shape
from ..tools import NAME, Tool
from ._dialects import DIALECTS
from ._markers import BAR, ENDING, FRAMES, RESULT_JSON, WORDED_CALL, any_of, landmark_at, pattern_of
from ._plain_markers import AFTER_CALL_MARKER, values_follow
from ._values import SPACE, Broken, Literals, Repeated, Tag, Tags, Text, Unfit, add_repeatable, put, skip, whole_value

_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action")
_USUAL_ARGUMENT_KEYS = ("arguments", "parameters")
_ARGUMENT_KEYS = (*_USUAL_ARGUMENT_KEYS, "args", "params", "input", "tool_input", "action_input")
_BOOKKEEPING_KEYS = ("id", "call_id", "tool_call_id", "type", "index")
_NOT_AN_OBJECT = "its arguments must be one JSON object, with a name for each value"
_LONGEST_NORMALISED = 1000
_ENVELOPE_KEYS = ("function", "function_call", "tool_call", "tool_calls", "call", "calls")

_PARAMETER_TAGS = ("param", "parameter", "arg", "argument")
_AROUND_VALUES = (*_PARAMETER_TAGS, *_USUAL_ARGUMENT_KEYS, "args", "params", "arg_key")
_MAX_WRAPPERS = 4
_EXACT_VALUES = tuple(sign for dialect in DIALECTS for sign in dialect.exact_values)

_LISTED_SEPARATOR = any_of(separator for dialect in DIALECTS for separator in dialect.separators)
_SEPARATOR = rf"(?:{_LISTED_SEPARATOR}|(?!{ENDING})<{BAR}[\w\u2581]{{0,30}}sep{BAR}>)"
# Between calls: separators, brackets around Python calls, a brace too many, and code fences.
_FILLER = re.compile(rf"(?:[\s,;\]}}]|`{{3,}}+[\w-]*+(?=\s)|`++|\[(?=\s*+[\w.]++\()|{_SEPARATOR})*+")
_NAMED = re.compile(rf"(?:function\s*+{_SEPARATOR}\s*+)?({NAME})(?=\s*+(?:[{{<]|```|{_SEPARATOR}|\Z))")
_PYTHON_CALL = re.compile(rf"({NAME})\(")
_NAME_THEN_JSON = re.compile(rf"""({NAME})\s*+(?=\{{\s*+(?:["}}]|\Z))""")
_RESULT_JSON = re.compile(pattern_of(RESULT_JSON))
_JSON = re.compile(r"\{|\[\s*+(?:[{\]\"]|\Z)")
_NAME_IN_JSON = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*:\s*["']({NAME})["']""")
_NAME_AS_KEY = re.compile(rf"""\{{\s*+["']({NAME})["']\s*+:\s*+\{{""")
_STRAY_MEMBER = re.compile(r"""[ }\]]*+(?:,\s*+["']?\w++["']?|["']\w++["']) *+[:=]""")
_ARGUMENTS_FOLLOW = re.compile(r"\s*+(?:\{|<(?:param|arg))")
_FRAME_IS_OVER = re.compile(r" *+(?:\n|<|\Z)")


class Attempt(NamedTuple):
    """A call as written. With a problem, it could not be read and never runs."""

    name: str
    arguments: dict[str, Any]
    problem: str = ""
    source: str = ""  # how an unreadable one began
    is_doubtful: bool = False  # it may not have been meant as a call
    id: str = ""  # only a call that came apart from the text has one


Found = tuple[list[Attempt], int]  # and where they end


class Echo(Exception):
    """What looked like a call describes a tool."""


class Names:
    """Finds the name that a model meant, in any letter case, spacing or Unicode form, unless two are that alike."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}

    def find(self, written: str) -> str | None:
        if written in self._exact:
            return written
        if not self._folded:  # most names are written exactly
            for name in self._exact:
                self._folded[_fold(name)] = None if _fold(name) in self._folded else name
        return self._folded.get(_fold(written))

    def find_tool(self, written: str) -> str | None:
        """Some models write `functions.search:0` or `search.call`."""
        return self.find(written) or self.find(re.sub(r"^functions\.|:[0-9]{1,4}$|\.call$", "", written))


def _fold(name: str) -> str:
    if len(name) < _LONGEST_NORMALISED:  # a long run of accents takes quadratic time
        name = unicodedata.normalize("NFC", name)
    return "_".join(name.casefold().split())


class Frames:
    """Each reading method gives what it found or None for no call, or raises Broken or Echo.

    `marked` says that a marker announced a call. Without one, what is doubtful is no call.
    `sure` says that a marker is no mere mention, so that what follows has to be a call.
    """

    def __init__(self, reply: str, tools: Mapping[str, Tool], limits: Limits) -> None:
        self.tags, self._tools, self._limits = Tags(reply.replace("\r\n", "\n"), written=reply), tools, limits
        self.text = self.tags.text
        self.tool_name = Names(tools).find_tool
        self.literal = Literals(self.text, 0, 0)  # the last one read, call or not
        self._has_exact_values = False  # a reply is by one family, so one sign holds for the rest of it

    def is_frame(self, tag: Tag) -> bool:
        return tag.kind in FRAMES or self.tool_name(tag.word) is not None

    def name_near(self, at: int) -> str:
        """The tool that an unreadable call was for, if that can be seen."""
        head = self.text[at : at + 400]
        if found := _NAME_IN_JSON.search(head):
            return found[1]
        return next(filter(None, map(self.tool_name, re.findall(NAME, head))), "")

    def begins_like_call(self, at: int) -> bool:
        name, at = self._name_before_json(at, marked=False)
        if name:
            return self.tool_name(name) is not None
        head = self.text[at : at + 400].lstrip("[ \n")
        if head.startswith("{"):
            found = _NAME_IN_JSON.search(head) or _NAME_AS_KEY.match(head)
        else:
            found = re.search(f"({NAME})", head)
        return bool(found and self.tool_name(found[1]))

    def any_call_at(self, at: int, first: str) -> Found | None:
        """The calls in any shape that start with this word or sign."""
        if first == "<":
            tag = self.tags.at(at)
            if tag and not tag.closing and self.is_frame(tag):
                return self._frame(tag, [], sure=False)
        elif first == "|":
            landmark = landmark_at(self.text, at)
            if landmark and landmark.kind == "plain marker":
                return self.after_plain_marker(landmark.end)
        elif first == "{" or WORDED_CALL.match(self.text, at):
            return self.literal_calls(at, marked=False)
        elif self.tool_name(first):
            return self.after_marker(at, [], sure=False)
        return None

    def unreadable(self, reason: str, at: int, closer: str = ">") -> Broken:
        """The error for what stands here. With no closer anywhere after it, the reply was cut off instead."""
        if self.text.find(closer, at) < 0:
            return Broken.cut_off(self.text)
        return Broken(reason, at)

    def _check_description(self, name: str, description: Any, *, is_doubtful: bool) -> None:
        """A call has no need of a description, so one marks an echo of the tool list."""
        real_name = self.tool_name(name)
        if is_doubtful or (real_name and description and description == self._tools[real_name].description):
            raise Echo

    def _parameters(self, name: str) -> dict[str, Shape]:
        real_name = self.tool_name(name)
        return self._tools[real_name].binding.shape.fields if real_name else {}

    # JSON and Python calls

    def literal_calls(self, at: int, *, marked: bool) -> Found | None:
        """A run of JSON or Python calls. It stops at the first call past the limit."""
        attempts: list[Attempt] = []
        found: list[Attempt] | None
        has_read = in_list = is_python = False
        while len(attempts) <= self._limits.calls:
            start = skip(_FILLER, self.text, at)
            filler = self.text[at:start]
            in_list = filler.rfind("[") > filler.rfind("]") or (in_list and "]" not in filler)
            if attempts and _RESULT_JSON.match(self.text, start):
                break
            name, start = self._name_before_json(start, marked=marked)
            if name:
                found = self._named_call(name, start)
            elif _JSON.match(self.text, start):
                literal = self._literal_at(start, 2)
                found = self._from_list(literal.items() if self.text[start] == "[" else [literal.value()], marked)
            elif (python := _PYTHON_CALL.match(self.text, start)) and (is_python or not attempts):
                is_python = True
                values, keywords = self._literal_at(python.end(), 2).call_arguments()
                follows_call = attempts and not hasattr(builtins, python[1])  # with print(), it is a program
                if not (marked or follows_call or (in_list and not values) or self.tool_name(python[1])):
                    return None
                found = self._from_python(python[1], values, keywords, marked)
            elif in_list and not self.text.startswith("</", start):
                raise self.unreadable("it is not a list of calls", start, closer="]")
            elif has_read:
                return attempts, self._end_of_literal(at)
            else:
                return None
            if found is None:
                return None
            attempts += found
            at, has_read = self.literal.at, True
        return attempts, at

    def _literal_at(self, at: int, wrappers: int) -> Literals:
        self.literal = Literals(self.text, at, self._limits.depth + wrappers, self._limits.items)
        return self.literal

    def _name_before_json(self, at: int, *, marked: bool) -> tuple[str, int]:
        """The tool's name, if it stands before the JSON and not in it, and where the JSON starts."""
        if marker := WORDED_CALL.match(self.text, at):
            return "".join(marker.groups("")), skip(_FILLER, self.text, marker.end())
        if not marked and (named := _NAME_THEN_JSON.match(self.text, at)) and self.tool_name(named[1]):
            return named[1], named.end()
        return "", at

    def _named_call(self, name: str, at: int) -> list[Attempt]:
        literal = self._literal_at(at, 1)
        literal.may_have_lost_quotes = True
        members = literal.value()
        if not isinstance(members, dict):
            return [Attempt(name, {}, _NOT_AN_OBJECT)]
        return [Attempt(name, self._unwrapped(name, members))]

    def _end_of_literal(self, at: int) -> int:
        """Takes the filler after it too, unless that is the start of prose."""
        if _STRAY_MEMBER.match(self.text, at):
            raise Broken("a value stands outside the call's braces", at)
        end = skip(_FILLER, self.text, at)
        filler = self.text[at:end]
        if next_fence := re.search(r"`{3,}[\w-]+\s", filler):
            return at + next_fence.start()
        return at + len(filler.rstrip())

    def _from_list(self, items: Iterable[Any], marked: bool) -> list[Attempt] | None:
        attempts: list[Attempt] = []
        for item in items:
            if (found := self._from_json(item, marked)) is None:
                return None
            attempts += found
            if len(attempts) > self._limits.calls:
                break
        return attempts if attempts or marked else None

    def _from_json(self, value: Any, marked: bool) -> list[Attempt] | None:
        if isinstance(value, list):
            return self._from_list(value, marked)
        members = dict(value) if isinstance(value, dict) else {}
        for key in _ENVELOPE_KEYS:
            if isinstance(members.get(key), dict | list) and members.keys() <= {key, *_BOOKKEEPING_KEYS}:
                return self._from_json(members[key], marked)
        name_key = next(filter(None, map(Names(members).find, _NAME_KEYS)), None)
        if name_key and isinstance(name := members.pop(name_key), str):
            return self._from_members(name, members, marked)
        if not name_key and len(members) == 1:
            ((name, arguments),) = members.items()
            if self.tool_name(name) and isinstance(arguments, dict):
                return [Attempt(name, arguments)]
        return [Attempt("", {}, 'it needs a "name" and "arguments"')] if marked else None

    def _from_python(self, name: str, values: list[Any], named: dict[str, Any], marked: bool) -> list[Attempt]:
        parameters = self._parameters(name)
        if not marked and any(isinstance(each, Unfit) and each.value in parameters for each in values):
            raise Echo  # a signature
        if len(values) == 1 and isinstance(values[0], dict) and values[0].keys() <= parameters.keys():
            values, named = [], values[0] | named
        if len(values) > len(parameters) and self.tool_name(name):
            return [Attempt(name, {}, "each value needs its parameter's name")]
        for key, value in zip(parameters, values, strict=False):
            put(named, key, value)
        return [Attempt(name, named)]

    def _unwrapped(self, name: str, members: dict[str, Any]) -> dict[str, Any]:
        """In a frame that names the tool, the JSON may be the arguments or a whole call again."""
        parameters = self._parameters(name)
        has_argument_key = any(key in members and key not in parameters for key in _ARGUMENT_KEYS)
        if has_argument_key and members.get("name", name) == name:
            found = self._from_members(name, {key: value for key, value in members.items() if key != "name"}, True)
            if found and not found[0].problem:
                return found[0].arguments
        return members

    def _from_members(self, name: str, members: dict[str, Any], marked: bool) -> list[Attempt] | None:
        parameters = self._parameters(name)
        keys = filter(None, map(Names(members).find, _ARGUMENT_KEYS))
        key = next((key for key in keys if key not in parameters or isinstance(members[key], dict)), None)
        given = members.pop(key) if key else {}
        if key != "arguments" and isinstance(given, dict) and given.get("type") == "object" and "properties" in given:
            raise Echo
        if "description" in members and (key or "description" not in parameters):
            self._check_description(name, members["description"], is_doubtful=not marked and key != "arguments")
            if key:
                del members["description"]
        beside = {k: v for k, v in members.items() if k not in _BOOKKEEPING_KEYS or (k in parameters and not key)}
        if self.tool_name(name):
            is_plain_to_see = bool(key) or beside.keys() <= parameters.keys()
        else:
            is_plain_to_see = key in _USUAL_ARGUMENT_KEYS and bool(re.fullmatch(NAME, name))
        if not marked and not is_plain_to_see:
            return None
        if isinstance(given, str) and given.strip():
            given = whole_value(given, self._limits.depth, self._limits.items)
        if not isinstance(given, dict) and given not in (None, "", []):
            return [Attempt(name, {}, _NOT_AN_OBJECT)]
        arguments = dict(given or {})
        for stray, value in beside.items():
            put(arguments, stray, value)
        return [Attempt(name, arguments)]

    # What follows a marker

    def after_plain_marker(self, at: int) -> Found:
        """The tool's name, and its arguments if they follow as JSON."""
        if not (named := AFTER_CALL_MARKER.match(self.text, at)):
            raise Broken("the marker names no tool", at)
        name, start = named["name"], named.end()
        parameters = self._parameters(name)
        if parameters and self.text.startswith("{", start):
            return self._named_call(name, start), self._end_of_literal(self.literal.at)
        if parameters and values_follow(self.text, start, Names(parameters).find):
            raise Broken(f"after the tool's name, {_NOT_AN_OBJECT}", start)
        return [Attempt(name, {})], named.start("gap")

    def after_marker(self, at: int, openers: list[Tag], *, sure: bool) -> Found | None:
        """What follows a marker that names no tool."""
        if found := self.literal_calls(at, marked=True):
            return found
        start = skip(SPACE, self.text, at)
        if (named := _NAMED.match(self.text, start)) and (sure or self.tool_name(named[1])):
            return self._tagged(named[1], {}, named.end(), openers)
        if (tag := self.tags.at(start)) and not tag.closing:
            if tag.word.lower() in _NAME_KEYS and (closer := self.tags.closer(tag)):
                name = self.tags.body(tag, closer.start).strip()
                if re.fullmatch(NAME, name) and (sure or self.tool_name(name)):
                    return self._tagged(name, {}, closer.end, openers)
            if self.is_frame(tag):
                if len(openers) > _MAX_WRAPPERS:
                    raise Broken("its tags are opened again and again", start)
                return self._frame(tag, openers, sure=sure)
        if not sure:
            return None
        if tag and tag.closing:
            return [], tag.end
        raise self.unreadable("it is not a call in JSON", start)

    # Tags

    def tagged_calls(self, tag: Tag, *, sure: bool) -> Found | None:
        """The calls in the outermost frame, which this tag opens."""
        if tag.kind == "tool list" and not self.tool_name(tag.word):
            head = self.text[tag.end : tag.end + 300]
            if '"arguments"' not in head or '"description"' in head:
                raise Echo
            return self.literal_calls(tag.end, marked=True)
        found = self._frame(tag, [], sure=sure)
        if found and len(found[0]) <= self._limits.calls:
            self._check_nothing_is_left(tag, found[1])
        return found

    def _check_nothing_is_left(self, opener: Tag, end: int) -> None:
        """Text between a call and its frame's end may be an argument, which must not be dropped."""
        at = self.tags.after_closers(end)
        following = self.tags.at(at)
        if following and self.is_frame(following):
            return
        is_argument = following and (_ARGUMENTS_FOLLOW.match(self.text, at) or (opener.empty and not following.kind))
        closer = self.tags.closer(opener)
        if is_argument or (closer and closer.start > at):
            raise Broken(f"something stands outside the call at {self.text[at : at + 30]!r}", at)

    def _frame(self, tag: Tag, outer: list[Tag], *, sure: bool) -> Found | None:
        self._note_family(tag)
        attributes = tag.attributes()
        name = next((attributes.pop(key) for key in _NAME_KEYS if key in attributes), None)
        # A tool may be called `call` or `function`. Its tag is then a mere frame if a name stands in it or opens it.
        names_another = tag.kind and (name or _NAME_IN_JSON.search(self.text, tag.end, tag.end + 80))
        is_weak = tag.kind == "weak frame" and not outer and not tag.rest.startswith("=")
        if self.tool_name(tag.word) and not names_another:
            name, attributes = tag.word, tag.attributes()
            start = skip(SPACE, self.text, tag.end)
            following = self.text[start : start + 1]
            if not (tag.empty or outer or following in ("<", "{", "")):
                return None
        elif name is None:
            return self.after_marker(tag.end, [*outer, tag], sure=sure and not is_weak)
        elif is_weak and not self.tool_name(name) and not _ARGUMENTS_FOLLOW.match(self.text, tag.end):
            return None
        parameters = self._parameters(name)
        if "description" in attributes and "description" not in parameters:
            self._check_description(name, attributes["description"], is_doubtful=is_weak)
        if not tag.is_tidy():
            raise Broken("each attribute needs one value, in quotes", tag.end)
        given = {key: value for key, value in attributes.items() if key in parameters or key not in _BOOKKEEPING_KEYS}
        arguments = self._unwrapped(name, given)
        if tag.empty:
            return [Attempt(name, arguments)], tag.end
        attempts, end = self._tagged(name, arguments, tag.end, [*outer, tag])
        self._check_not_echo(attempts[0], is_weak)
        return attempts, end

    def _note_family(self, tag: Tag) -> None:
        source = self.text[tag.start : tag.end]
        self._has_exact_values = self._has_exact_values or any(sign in source for sign in _EXACT_VALUES)

    def _check_not_echo(self, attempt: Attempt, is_weak: bool) -> None:
        parameters = self._parameters(attempt.name)
        for key, value in attempt.arguments.items():
            if key == "description" and key not in parameters:
                self._check_description(attempt.name, value, is_doubtful=is_weak)
            elif is_weak and key in parameters and value == parameters[key].schema.get("description", ...):
                raise Echo

    def _tagged(self, name: str, arguments: dict[str, Any], at: int, openers: list[Tag]) -> Found:
        """Arguments as tags or as one JSON object, up to the end of the frame."""
        names = Names(self._parameters(name))
        key = None  # from a tag of its own, while its value is awaited
        is_whole = False  # JSON shows its own end, so it needs no closing tag
        while True:
            start = skip(_FILLER, self.text, at)
            tag = self.tags.at(start)
            if self.text.startswith("{", start) and not is_whole:
                for each, value in self._unwrapped(name, self._literal_at(start, 1).value()).items():
                    put(arguments, each, value)
                at, is_whole = self._end_of_literal(self.literal.at), True
                continue
            if not tag:
                break
            attributes = tag.attributes()
            is_element = not tag.closing and not self.text.startswith("<|", start)
            is_parameter = is_element and names.find(tag.word) and "name" not in attributes
            if not is_parameter and (tag.kind or self.is_frame(tag)):
                break
            word, at = tag.word.lower(), tag.end
            if tag.closing:
                continue
            if not is_parameter and word in _ARGUMENT_KEYS + _PARAMETER_TAGS and "name" not in attributes:
                for each, value in attributes.items():
                    put(arguments, each, value)
                continue
            (value, at), is_whole = self._tag_value(tag, names, openers), False
            if not is_parameter and word in ("arg_key", "key", "name") and key is None:
                key = str(value).strip()
                continue
            key = (key or attributes.get("name", tag.word)).strip()
            add_repeatable(arguments, key, value)
            if isinstance(arguments[key], Repeated) and len(arguments[key]) > self._limits.items:
                raise Broken.too_many_items(self._limits.items, at)
            key = None
        if tag and tag.closing and self.is_frame(tag) and key is None:
            return [Attempt(name, arguments)], tag.end
        if is_whole:
            return [Attempt(name, arguments)], at
        raise self.unreadable(f"expected an argument or the call's end at {self.text[start : start + 30]!r}", start)

    def _tag_value(self, tag: Tag, names: Names, openers: list[Tag]) -> tuple[Any, int]:
        self._note_family(tag)
        attributes = tag.attributes()
        if closer := self.tags.closer(tag):
            if not self._has_exact_values or tag.empty or "value" in attributes:
                return self.tags.value(tag, closer.start), closer.end
            body = self.tags.as_written(tag.end, closer.start)
            if attributes.get("string") == "true":
                return body, closer.end
            return Text(body), closer.end
        # Left open, which is no cut if the frame around it is closed.
        frame_end = next(filter(None, map(self.tags.closer, reversed(openers))), None)
        if not frame_end or frame_end.start < tag.end:
            raise Broken.cut_off(self.text)
        if "value" not in attributes and not _FRAME_IS_OVER.match(self.text, frame_end.end):
            raise Broken.cut_off(self.text)
        end, holds_tags = frame_end.start, False
        for inner in self.tags.between(tag.end, frame_end.start):
            word = inner.word.lower()
            if word in _AROUND_VALUES or names.find(word) or word == tag.word.lower() or inner.kind in FRAMES:
                if inner.kind in FRAMES and not inner.closing and not names.find(word):
                    raise Broken(f"<{tag.word}> is never closed", inner.start)
                end = inner.start
                break
            holds_tags = True
        if holds_tags and tag.word.lower() not in _PARAMETER_TAGS:  # they may be misspelt arguments
            return Unfit(None, f"<{tag.word}> is never closed", fatal=True), end
        return self.tags.value(tag, end, is_open=True), end

"""Reading a call where one starts, in its three shapes: JSON, a Python call, and tags."""

import builtins
import re
from collections.abc import Mapping
from typing import Any

from ..limits import Limits
from ..tools import NAME, Tool
from ._dialects import DIALECTS
from ._literals import SPACE, Broken, Literals, Text, Unfit, cut_off, put, skip, too_many_items
from ._markers import BAR, ENDING, FRAMES, RESULT_JSON, any_of, landmark_at, pattern_of, worded_call_at
from ._objects import (
    ARGUMENT_KEYS,
    BOOKKEEPING_KEYS,
    NAME_KEYS,
    NOT_AN_OBJECT,
    USUAL_ARGUMENT_KEYS,
    Attempt,
    Echo,
    Names,
    Objects,
)
from ._plain_markers import after_call_marker
from ._tags import Repeated, Tag, Tags, add_repeatable

Found = tuple[list[Attempt], int]  # and where they end

_PARAMETER_TAGS = ("param", "parameter", "arg", "argument")
_AROUND_VALUES = (*_PARAMETER_TAGS, *USUAL_ARGUMENT_KEYS, "args", "params", "arg_key")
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
_NAME_IN_JSON = re.compile(rf"""["'](?:{"|".join(NAME_KEYS)})["']\s*:\s*["']({NAME})["']""")
_NAME_AS_KEY = re.compile(rf"""\{{\s*+["']({NAME})["']\s*+:\s*+\{{""")
_STRAY_MEMBER = re.compile(r"""[ }\]]*+(?:,\s*+["']?\w++["']?|["']\w++["']) *+[:=]""")
_ARGUMENTS_FOLLOW = re.compile(r"\s*+(?:\{|<(?:param|arg))")
_FRAME_IS_OVER = re.compile(r" *+(?:\n|<|\Z)")


class Frames:
    """Each reading method gives what it found or None for no call, or raises Broken or Echo.

    `sure` says that a marker is no mere mention, so that what follows has to be a call.
    """

    def __init__(self, tags: Tags, tools: Mapping[str, Tool], limits: Limits) -> None:
        self.text, self.tags, self._limits = tags.text, tags, limits
        self._objects = Objects(tools, limits)
        self.tool_name = self._objects.tool_name
        self.reached = 0  # the end of the last literal read, call or not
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
        if marker := worded_call_at(self.text, at):
            if name := marker.groupdict().get("name"):
                return self.tool_name(name) is not None
            at = marker.end()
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
        elif first == "{" or worded_call_at(self.text, at):
            return self.literal_calls(at, marked=False)
        elif self.tool_name(first):
            return self.after_marker(at, [], sure=False)
        return None

    def unreadable(self, reason: str, at: int, closer: str = ">") -> Broken:
        """The error for what stands here. With no closer anywhere after it, the reply was cut off instead."""
        if self.text.find(closer, at) < 0:
            return cut_off(self.text)
        return Broken(reason, at)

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
                found = self._json_calls(start, marked=marked)
            elif (python := _PYTHON_CALL.match(self.text, start)) and (is_python or not attempts):
                is_python, reader = True, self._literals(python.end(), 2)
                (values, keywords), self.reached = reader.call_arguments(), reader.at
                follows_call = attempts and not hasattr(builtins, python[1])  # with print(), it is a program
                is_call = marked or follows_call or (in_list and not values) or self.tool_name(python[1])
                if not is_call:
                    return None
                found = self._objects.from_python(python[1], values, keywords, marked)
            elif in_list and not self.text.startswith("</", start):
                raise self.unreadable("it is not a list of calls", start, closer="]")
            elif has_read:
                return attempts, self._end_of_literal(at)
            else:
                return None
            if found is None:
                return None
            attempts += found
            at, has_read = self.reached, True
        return attempts, at

    def _literals(self, at: int, wrappers: int) -> Literals:
        return Literals(self.text, at, self._limits.depth + wrappers, self._limits.items)

    def _name_before_json(self, at: int, *, marked: bool) -> tuple[str | None, int]:
        """The tool's name, if it stands before the JSON and not in it, and where the JSON starts."""
        if marker := worded_call_at(self.text, at):
            return marker.groupdict().get("name"), skip(_FILLER, self.text, marker.end())
        if not marked and (named := _NAME_THEN_JSON.match(self.text, at)) and self.tool_name(named[1]):
            return named[1], named.end()
        return None, at

    def _named_call(self, name: str, at: int) -> list[Attempt]:
        reader = self._literals(at, 1)
        reader.may_have_lost_quotes = True
        members, self.reached = reader.value(), reader.at
        if not isinstance(members, dict):
            return [Attempt(name, {}, NOT_AN_OBJECT)]
        return [Attempt(name, self._objects.unwrapped(name, members))]

    def _json_calls(self, at: int, *, marked: bool) -> list[Attempt] | None:
        reader = self._literals(at, 2)
        attempts: list[Attempt] = []
        for value in reader.items() if self.text[at] == "[" else [reader.value()]:
            self.reached = reader.at
            if (found := self._objects.from_json(value, marked)) is None:
                return None
            attempts += found
            if len(attempts) > self._limits.calls:
                break
        self.reached = reader.at
        return attempts if attempts or marked else None

    def after_plain_marker(self, at: int) -> Found:
        """The tool's name, and its arguments if they follow as JSON."""
        name, at, has_json = after_call_marker(self.text, at, self._objects.parameters)
        if has_json:
            return self._named_call(name, at), self._end_of_literal(self.reached)
        return [Attempt(name, {})], at

    def _end_of_literal(self, at: int) -> int:
        """Takes the filler after it too, unless that is the start of prose."""
        if _STRAY_MEMBER.match(self.text, at):
            raise Broken("a value stands outside the call's braces", at)
        end = skip(_FILLER, self.text, at)
        filler = self.text[at:end]
        if next_fence := re.search(r"`{3,}[\w-]+\s", filler):
            return at + next_fence.start()
        return at + len(filler.rstrip())

    def after_marker(self, at: int, openers: list[Tag], *, sure: bool) -> Found | None:
        """What follows a marker that names no tool."""
        if found := self.literal_calls(at, marked=True):
            return found
        start = skip(SPACE, self.text, at)
        if (named := _NAMED.match(self.text, start)) and (sure or self.tool_name(named[1])):
            return self._tagged(named[1], {}, named.end(), openers)
        if (tag := self.tags.at(start)) and not tag.closing:
            if tag.word.lower() in NAME_KEYS and (closer := self.tags.closer(tag)):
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
        name = next((attributes.pop(key) for key in NAME_KEYS if key in attributes), None)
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
        parameters = self._objects.parameters(name)
        if "description" in attributes and "description" not in parameters:
            self._objects.check_description(name, attributes["description"], is_doubtful=is_weak)
        if not tag.is_tidy():
            raise Broken("each attribute needs one value, in quotes", tag.end)
        given = {key: value for key, value in attributes.items() if key in parameters or key not in BOOKKEEPING_KEYS}
        arguments = self._objects.unwrapped(name, given)
        if tag.empty:
            return [Attempt(name, arguments)], tag.end
        attempts, end = self._tagged(name, arguments, tag.end, [*outer, tag])
        self._check_not_echo(attempts[0], is_weak)
        return attempts, end

    def _note_family(self, tag: Tag) -> None:
        source = self.text[tag.start : tag.end]
        self._has_exact_values = self._has_exact_values or any(sign in source for sign in _EXACT_VALUES)

    def _check_not_echo(self, attempt: Attempt, is_weak: bool) -> None:
        parameters = self._objects.parameters(attempt.name)
        for key, value in attempt.arguments.items():
            if key == "description" and key not in parameters:
                self._objects.check_description(attempt.name, value, is_doubtful=is_weak)
            elif is_weak and key in parameters and value == parameters[key].schema.get("description", ...):
                raise Echo

    def _tagged(self, name: str, arguments: dict[str, Any], at: int, openers: list[Tag]) -> Found:
        """Arguments as tags or as one JSON object, up to the end of the frame."""
        names = Names(self._objects.parameters(name))
        key = None  # from a tag of its own, while its value is awaited
        is_whole = False  # JSON shows its own end, so it needs no closing tag
        while True:
            start = skip(_FILLER, self.text, at)
            tag = self.tags.at(start)
            if not tag and self.text.startswith("{", start) and not is_whole:
                reader = self._literals(start, 1)
                for each, value in self._objects.unwrapped(name, reader.value()).items():
                    put(arguments, each, value)
                at, is_whole = self._end_of_literal(reader.at), True
                continue
            attributes = tag.attributes() if tag else {}
            is_element = tag and not tag.closing and not self.text.startswith("<|", start)
            is_parameter = tag and is_element and names.find(tag.word) and "name" not in attributes
            if not tag or (not is_parameter and (tag.kind or self.is_frame(tag))):
                if tag and tag.closing and self.is_frame(tag) and key is None:
                    return [Attempt(name, arguments)], tag.end
                if is_whole:
                    return [Attempt(name, arguments)], at
                if not tag and self.text.find(">", start) < 0:
                    raise cut_off(self.text)
                raise Broken(f"expected an argument or the call's end at {self.text[start : start + 30]!r}", start)
            word, at = tag.word.lower(), tag.end
            if tag.closing:
                continue
            if not is_parameter and word in ARGUMENT_KEYS + _PARAMETER_TAGS and "name" not in attributes:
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
                raise too_many_items(self._limits.items, at)
            key = None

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
            raise cut_off(self.text)
        if "value" not in attributes and not _FRAME_IS_OVER.match(self.text, frame_end.end):
            raise cut_off(self.text)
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

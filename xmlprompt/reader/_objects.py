"""Which tool a JSON object or a Python call asks for, and with which arguments."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..limits import Limits
from ..schema import Shape
from ..tools import NAME, Tool
from ._literals import Unfit, put, whole_value

NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action")
USUAL_ARGUMENT_KEYS = ("arguments", "parameters")
ARGUMENT_KEYS = (*USUAL_ARGUMENT_KEYS, "args", "params", "input", "tool_input", "action_input")
BOOKKEEPING_KEYS = ("id", "call_id", "tool_call_id", "type", "index")
NOT_AN_OBJECT = "its arguments must be one JSON object, with a name for each value"
_LONGEST_NORMALISED = 1000
_ENVELOPE_KEYS = ("function", "function_call", "tool_call", "tool_calls", "call", "calls")


class Attempt(NamedTuple):
    """A call as written. With a problem, it could not be read and never runs."""

    name: str
    arguments: dict[str, Any]
    problem: str = ""
    source: str = ""  # how an unreadable one began
    is_doubtful: bool = False  # it may not have been meant as a call
    id: str = ""  # only a call that came apart from the text has one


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


class Objects:
    """`marked` says that a marker announced a call. Without one, what is doubtful is no call, and gives None."""

    def __init__(self, tools: Mapping[str, Tool], limits: Limits) -> None:
        self._tools, self._limits = tools, limits
        self.tool_name = Names(tools).find_tool

    def parameters(self, name: str) -> dict[str, Shape]:
        real_name = self.tool_name(name)
        return self._tools[real_name].binding.shape.fields if real_name else {}

    def check_description(self, name: str, description: Any, *, is_doubtful: bool) -> None:
        """A call has no need of a description, so one marks an echo of the tool list."""
        real_name = self.tool_name(name)
        if is_doubtful or (real_name and description and description == self._tools[real_name].description):
            raise Echo

    def from_json(self, value: Any, marked: bool) -> list[Attempt] | None:
        if isinstance(value, list):
            attempts = []
            for item in value:
                if (found := self.from_json(item, marked)) is None:
                    return None
                attempts += found
            return attempts if value or marked else None
        members = dict(value) if isinstance(value, dict) else {}
        for key in _ENVELOPE_KEYS:
            if isinstance(members.get(key), dict | list) and members.keys() <= {key, *BOOKKEEPING_KEYS}:
                return self.from_json(members[key], marked)
        name_key = next(filter(None, map(Names(members).find, NAME_KEYS)), None)
        if name_key and isinstance(name := members.pop(name_key), str):
            return self._from_members(name, members, marked)
        if not name_key and len(members) == 1:
            ((name, arguments),) = members.items()
            if self.tool_name(name) and isinstance(arguments, dict):
                return [Attempt(name, arguments)]
        return [Attempt("", {}, 'it needs a "name" and "arguments"')] if marked else None

    def from_python(self, name: str, values: list[Any], named: dict[str, Any], marked: bool) -> list[Attempt]:
        parameters = self.parameters(name)
        if not marked and any(isinstance(each, Unfit) and each.value in parameters for each in values):
            raise Echo  # a signature
        if len(values) == 1 and isinstance(values[0], dict) and values[0].keys() <= parameters.keys():
            values, named = [], values[0] | named
        if len(values) > len(parameters) and self.tool_name(name):
            return [Attempt(name, {}, "each value needs its parameter's name")]
        for key, value in zip(parameters, values, strict=False):
            put(named, key, value)
        return [Attempt(name, named)]

    def unwrapped(self, name: str, members: dict[str, Any]) -> dict[str, Any]:
        """In a frame that names the tool, the JSON may be the arguments or a whole call again."""
        parameters = self.parameters(name)
        if any(key in members and key not in parameters for key in ARGUMENT_KEYS) and members.get("name", name) == name:
            found = self._from_members(name, {key: value for key, value in members.items() if key != "name"}, True)
            if found and not found[0].problem:
                return found[0].arguments
        return members

    def _from_members(self, name: str, members: dict[str, Any], marked: bool) -> list[Attempt] | None:
        parameters = self.parameters(name)
        keys = filter(None, map(Names(members).find, ARGUMENT_KEYS))
        key = next((key for key in keys if key not in parameters or isinstance(members[key], dict)), None)
        given = members.pop(key) if key else {}
        if key != "arguments" and isinstance(given, dict) and given.get("type") == "object" and "properties" in given:
            raise Echo
        if "description" in members and (key or "description" not in parameters):
            self.check_description(name, members["description"], is_doubtful=not marked and key != "arguments")
            if key:
                del members["description"]
        beside = {k: v for k, v in members.items() if k not in BOOKKEEPING_KEYS or (k in parameters and not key)}
        if self.tool_name(name):
            is_plain_to_see = bool(key) or beside.keys() <= parameters.keys()
        else:
            is_plain_to_see = key in USUAL_ARGUMENT_KEYS and bool(re.fullmatch(NAME, name))
        if not marked and not is_plain_to_see:
            return None
        if isinstance(given, str) and given.strip():
            given = whole_value(given, self._limits.depth, self._limits.items)
        if not isinstance(given, dict) and given not in (None, "", []):
            return [Attempt(name, {}, NOT_AN_OBJECT)]
        arguments = dict(given or {})
        for stray, value in beside.items():
            put(arguments, stray, value)
        return [Attempt(name, arguments)]

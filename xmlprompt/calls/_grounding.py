"""Finding the values of a call that nobody gave."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from ..schema import Fault, Path, path_text, same_json
from ..tools import GROUNDED_KEYWORD, Tool
from ._coerce import ANYTHING, Shapes, below, nearest
from ._sources import Sources, evidence_of

Check = Literal["none", "lenient", "strict"]

_MAX_NAMED = 20
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_AFTER_DEFAULT = re.compile(r"(?i)\bdefault((?:[^.;,]|\.\S)*)")
_NAME_OF_AN_ID = re.compile(r"(?:^|_)(?i:ids?)$|[a-z](?:Id|ID)s?$")


class Grounding:
    """Checks values against the sources. With `every_value`, those that have no mark are checked too."""

    def __init__(self, sources: Sources, *, every_value: bool = False) -> None:
        self.sources = sources
        self.unmarked: Check = "lenient" if every_value else "none"
        self._lone_argument: Path | None = None

    def made_up(self, tool: Tool, arguments: Any) -> list[Fault]:
        """A fault for each made-up value. It never quotes the value, which would put that into the conversation."""
        if self.unmarked == "none" and not tool.binding.has_marks:
            return []
        self._lone_argument = tuple(arguments) if isinstance(arguments, dict) and len(arguments) == 1 else None
        paths = self.made_up_in(arguments, tool.binding.shape.options, (), self.unmarked)
        return [Fault(path, "nobody gave this value") for path in dict.fromkeys(paths)]

    def made_up_in(self, value: Any, options: Shapes, path: Path, check: Check) -> Iterator[Path]:
        """The made-up parts of the value at `path`. `check` is what applies to the object or array that holds it."""
        is_container = isinstance(value, dict | list)
        meant = (nearest(options, value) if is_container else [o for o in options if not o.distance(value)]) or options
        check = marked_check(meant, check)
        if check != "none" and _is_offered(value, meant):
            return
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.made_up_in(item, below(meant, index) or ANYTHING, (*path, index), check)
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from self.made_up_in(item, below(meant, key) or ANYTHING, (*path, key), check)
                if not any(key in option.properties for option in meant):  # a mapping's key is a value too
                    names = [name for o in meant for name in o.of(o.schema.get("propertyNames", True)).options]
                    yield from self.made_up_in(key, names, (*path, key), check if check == "strict" else "none")
        elif check != "none" and not self._is_given(_as_number(value, options), meant, path, check):
            yield path

    def _is_given(self, value: Any, options: Shapes, path: Path, check: Check) -> bool:
        if not self.sources.is_given:
            raise TypeError(
                f"{path_text(path)} must be grounded, which takes the conversation: "
                "pass conversation=messages to Bridge.handle()."
            )
        evidence = self.sources.evidence_for(value)
        if check == "strict":
            return evidence.states(value)
        name = next((step for step in reversed(path) if isinstance(step, str)), "")
        if isinstance(value, str):
            program, user = self.sources.evidence_from("program"), self.sources.evidence_from("user")
            if (is_given := evidence.suggests_date(value, program, user)) is not None:
                return is_given
        if _is_described_default(value, options):
            return True
        if is_named_as_id(name):  # an id can't be worked out
            return evidence.states(value)
        if value == 1 and path != self._lone_argument and all(option.type != "number" for option in options):
            return True  # the count in "add a whisk"
        return evidence.suggests(value, name)


def is_named_as_id(parameter: str) -> bool:
    return bool(_NAME_OF_AN_ID.search(parameter))


def _is_described_default(value: Any, options: Shapes) -> bool:
    """Hand-written schemas often have the keyword `default` in the description, and not beside it."""
    descriptions = (str(option.schema.get("description", "")) for option in options)
    return any(evidence_of([text]).states(value) for each in descriptions for text in _AFTER_DEFAULT.findall(each))


def marked_check(options: Shapes, inherited: Check) -> Check:
    """The check for a value: that of its own mark, or else that of what holds it."""
    marks = [option.schema[GROUNDED_KEYWORD] for option in options if GROUNDED_KEYWORD in option.schema]
    return inherited if not marks else "strict" if any(marks) else "none"


def _is_offered(value: Any, options: Shapes) -> bool:
    """Whether the tool itself supplies the value: as a choice, a boolean, null or its default."""
    defaults = [option.schema["default"] for option in options if "default" in option.schema]
    choices = [choice for option in options for choice in option.values or ()]
    return value is None or isinstance(value, bool) or any(same_json(value, each) for each in defaults + choices)


def _as_number(value: Any, options: Shapes) -> Any:
    """A Decimal may be written as text, and is then still a number: "20.00" is the 20 that the user gave."""
    is_numeric = any(option.type == "number" for option in options) and all(
        "pattern" in option.schema for option in options if option.type == "string"
    )
    return Decimal(value) if is_numeric and isinstance(value, str) and _DECIMAL.fullmatch(value) else value


def made_up_refusal(made_up: list[Fault]) -> str:
    names = ", ".join(path_text(fault.path) for fault in made_up[:_MAX_NAMED])
    more = " and more" if len(made_up) > _MAX_NAMED else ""
    return f"nobody gave the value of {names}{more}. Don't guess: look it up, or ask the user for it."

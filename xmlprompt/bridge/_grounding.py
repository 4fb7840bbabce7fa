"""Finding the values of a call that nobody gave."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..schema import Fault, Path, path_text, same_json
from ..tools import GROUNDED_KEYWORD, Tool
from ._coerce import ANYTHING, Options, below, nearest
from ._sources import LEFT_OUT

if TYPE_CHECKING:
    from ._evidence import Evidence

Check = Literal["none", "lenient", "strict"]

_MAX_NAMED = 20
_EXAMPLES = re.compile(r"\b(?:e\.?g|examples?|for instance|such as|like)\b.*", re.IGNORECASE | re.DOTALL)
_CHOICES = re.compile(
    r"(?i)(?:\b(?:defaults?(?: value)?(?: is| to)?|one of|either|can be|(?:options|values)(?: are| include)?)\b:?"
    r"|(?=\b\w+/\w))((?:[^.;]|\.\S)+)"
)
_BETWEEN_CHOICES = re.compile(r"[,/]|\b(?:or|and|if)\b")
_CODE = re.compile(r"\b(\d+) ?(?:[=:]|(?:for|to|is|means|represents|corresponds to)\b)([^\d,;.]+)")  # "2 for ironing"


class MadeUp(NamedTuple):
    path: Path
    optional: Path | None  # the innermost optional value that holds it, which the call can do without


class Grounding:
    """Checks the calls of one reply.

    Args:
        texts: Returns the texts that values may come from. None when the app gave no conversation.
        every_value: Whether values with no mark are checked too.
    """

    def __init__(self, texts: Callable[[], Iterable[str]] | None = None, *, every_value: bool = False) -> None:
        self._texts = texts
        self.unmarked: Check = "lenient" if every_value else "none"

    @cached_property
    def evidence(self) -> "Evidence | None":
        from ._evidence import Evidence  # its patterns are compiled only for programs that need them

        return Evidence(self._texts()) if self._texts else None

    def made_up(self, tool: Tool, arguments: Any, apart_from: Iterable[Fault] = ()) -> list[MadeUp]:
        """The made-up values of a call, apart from those with a fault, which a question may yet replace."""
        if self.unmarked == "none" and not tool._has_marks:
            return []
        faulty, found = (
            {fault.path for fault in apart_from},
            self.made_up_in(arguments, tool._shape.options, (), self.unmarked),
        )
        return [each for each in found if not any(each.path[:n] in faulty for n in range(len(each.path) + 1))]

    def made_up_in(
        self, value: Any, options: Options, path: Path, check: Check, optional: Path | None = None
    ) -> Iterator[MadeUp]:
        """The made-up parts of the value at `path`. `check` is what applies to the object or array that holds it."""
        is_container = isinstance(value, dict | list)
        meant = (nearest(options, value) if is_container else [o for o in options if not o.distance(value)]) or options
        check = marked_check(meant, check)
        if check != "none" and _is_offered(value, meant):
            return
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.made_up_in(item, below(meant, index) or ANYTHING, (*path, index), check, optional)
        elif isinstance(value, dict):
            for key, item in value.items():
                holder = (*path, key) if is_optional(key, meant) else optional
                yield from self.made_up_in(item, below(meant, key) or ANYTHING, (*path, key), check, holder)
                if not any(key in option.properties for option in meant):  # a mapping's key is a value too
                    names = [name for o in meant for name in o.of(o.schema.get("propertyNames", True)).options]
                    yield from self.made_up_in(
                        key, names, (*path, key), check if check == "strict" else "none", optional
                    )
        elif check != "none" and not self._is_given(value, meant, path, check):
            yield MadeUp(path, optional)

    def _is_given(self, value: Any, options: Options, path: Path, check: Check) -> bool:
        if (evidence := self.evidence) is None:
            raise TypeError(
                f"{path_text(path)} must be grounded, which takes the conversation: "
                "pass conversation=messages to Bridge.handle()."
            )
        if check == "strict":
            return evidence.states(value)
        name = next((step for step in reversed(path) if isinstance(step, str)), "")
        descriptions = (str(option.schema.get("description", "")) for option in options)
        return evidence.suggests(value, name) or any(_is_described(value, d, name, evidence) for d in descriptions)


def marked_check(options: Options, inherited: Check) -> Check:
    """The check for a value: that of its own mark, or else that of what holds it."""
    marks = [option.schema[GROUNDED_KEYWORD] for option in options if GROUNDED_KEYWORD in option.schema]
    return inherited if not marks else "strict" if any(marks) else "none"


def _is_offered(value: Any, options: Options) -> bool:
    """Whether the tool itself supplies the value: as a choice, a boolean, null or its default."""
    defaults = [option.schema["default"] for option in options if "default" in option.schema]
    choices = [choice for option in options for choice in option.values or ()]
    return value is None or isinstance(value, bool) or any(same_json(value, each) for each in defaults + choices)


def _is_described(value: Any, description: str, name: str, evidence: "Evidence") -> bool:
    """Whether the description offers the value, as a choice, a default or a code. An example is no offer."""
    rules = _EXAMPLES.sub("", description)
    if isinstance(value, str):
        choices = (choice for listed in _CHOICES.findall(rules) for choice in _BETWEEN_CHOICES.split(listed))
        return value.lower() in (choice.strip(" '\"`()[].").lower() for choice in choices)
    if any(float(number) == value for number in re.findall(r"\d+(?:\.\d+)?", rules)):
        return True
    return any(
        float(code) == value and evidence.shares_a_word(words, name) for code, words in _CODE.findall(description)
    )


def is_optional(key: str, options: Options) -> bool:
    return any(key in o.properties for o in options) and not any(key in o.required for o in options)


def drop_optional(arguments: dict[str, Any], made_up: list[MadeUp]) -> list[Path]:
    """Remove the optional values that hold something made up, and return their paths."""
    paths = list(dict.fromkeys(each.optional for each in made_up if each.optional))
    for path in sorted(paths, key=len, reverse=True):
        parent: Any = arguments
        for step in path[:-1]:
            parent = parent[step]
        del parent[path[-1]]
    return paths


# These messages never quote the value, which would put it into the conversation.


def made_up_refusal(made_up: list[MadeUp]) -> str:
    """Why the call can't run. Empty if it can do without all of these values."""
    required = [each.path for each in made_up if not each.optional]
    return f"nobody gave the value of {_named(required)}. Don't guess: ask the user for it." if required else ""


def dropped_note(paths: Iterable[Path]) -> str:
    return f"{LEFT_OUT}{_named(paths)}."


def _named(paths: Iterable[Path]) -> str:
    names = list(dict.fromkeys(map(path_text, paths)))
    return ", ".join(names[:_MAX_NAMED]) + (" and more" if len(names) > _MAX_NAMED else "")

"""Asking a model for the values that are missing or don't fit, one at a time, and keeping the good ones."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..limits import Limits
from ..messages import Reply
from ..reader import Text, Unfit, escape_markup, whole_value
from ..schema import Fault, Path, Shape, heading, outline, path_text
from ..steps import Steps
from ..tools import Tool
from ._answers import Signal, has_many_words, last_name, read_answer, takes_object
from ._coerce import ANYTHING, Options, below, coerce, nearest, plain, validate
from ._grounding import Check, Grounding, is_optional, marked_check

Ask = Callable[[str], Steps[Reply]]

# Validating the whole call after every answer would make a long interview quadratic.
_ANSWERS_VALIDATED_AT_ONCE = 24


class GaveUp(Exception):
    """The message tells the model why."""


class _WholeArray(Exception):
    """Asked for one item, the model gave them all."""


class Interview:
    """Mends `draft` in place. `subject` tells the model what the values are for, and `grounding` checks answers."""

    def __init__(
        self,
        tool: Tool,
        draft: dict[str, Any],
        subject: str,
        ask: Ask,
        limits: Limits,
        grounding: Grounding | None = None,
    ) -> None:
        self._tool, self._draft, self._subject, self._ask, self._limits = tool, draft, subject, ask, limits
        self._grounding = grounding or Grounding()
        self.dropped: list[Path] = []  # optional values that did not fit, and that nobody gave
        self._questions = 0
        self._asked: Counter[Path] = Counter()
        self._asks_every_value = False
        self._was_missing = False  # whether the call lacked the value that is being asked for
        self._answer_was_made_up = False  # tells the latest answer's refusal from the model's own wish to skip
        self._open_arrays: list[Path] = []

    def run(self, *, every_value: bool = False) -> Steps[None]:
        """Ends when the draft fits, or when what is wrong is nothing that a question can mend."""
        self._asks_every_value = every_value
        if every_value:
            option = nearest(self._tool._shape.options, {})[0]
            for name in option.properties:
                yield from self._field((name,), is_required=name in option.required)
        while faults := validate(self._tool, self._draft)[1]:
            if any(fault.kind == "unknown" for fault in faults) or not all(fault.path for fault in faults):
                return
            questions, mended = self._questions, set[Path]()
            for fault in faults if questions >= _ANSWERS_VALIDATED_AT_ONCE else faults[:1]:
                if not any(fault.path[:depth] in mended for depth in range(len(fault.path) + 1)):
                    mended.add(path := self._askable(fault))
                    self._was_missing = fault.kind == "missing"
                    if not (yield from self._value(path, _SKIP if self._may_drop(path) else "", fault)):
                        self.dropped.append(path)
            if questions == self._questions:
                return

    def _askable(self, fault: Fault) -> Path:
        """The fault's path as far as the draft follows it: a validator may report one of its own making."""
        for depth, step in enumerate(fault.path):
            if not isinstance(self._at(fault.path[:depth]), dict if isinstance(step, str) else list):
                return fault.path[:depth]
            try:
                self._at(fault.path[: depth + 1])
            except LookupError:
                return fault.path[: depth + isinstance(step, str)]
        return fault.path

    def _may_drop(self, path: Path) -> bool:
        """Whether the value is optional, must be grounded, and is not even an attempt at what somebody said."""
        if (
            not path
            or not isinstance(name := path[-1], str)
            or self._check_at(path, self._grounding.unmarked) == "none"
        ):
            return False
        parent = self._at(path[:-1])
        if name not in parent or not is_optional(name, nearest(self._options_at(path[:-1]), parent)):
            return False
        return any(self._grounding.made_up_in(plain(parent[name])[0], ANYTHING, path, "lenient"))

    def _field(self, path: Path, *, is_required: bool) -> Steps[None]:
        if not (yield from self._value(path, "" if is_required else _SKIP)) and self._answer_was_made_up:
            self.dropped.append(path)

    def _value(self, path: Path, way_out: str, fault: Fault | None = None) -> Steps[bool]:
        """Fill in the value at `path`. False if the model took the way out, which the first question offers."""
        options = self._options_at(path)
        filled = [option for option in options if option.type != "null"]
        is_plain = len(filled) == 1 and filled[0].values is None and len(path) < self._limits.depth
        may_be_null = not way_out and len(filled) < len(options)
        if is_plain and filled[0].type == "array":
            given = yield from self._array(path, filled[0], way_out, fault)
        elif is_plain and filled[0].type == "object" and filled[0].required:
            given = yield from self._object(path, filled[0], _SKIP if may_be_null else way_out, fault)
        else:
            given = yield from self._single(path, options, way_out, fault)
        if not given and may_be_null:
            if self._answer_was_made_up:
                raise _unknown(path)
            self._set(path, None)
        elif not given:
            with suppress(LookupError):
                del self._at(path[:-1])[path[-1]]
        return given or may_be_null

    def _object(self, path: Path, option: Shape, way_out: str, fault: Fault | None) -> Steps[bool]:
        self._set(path, {})
        first, *others = [name for name in option.properties if name in option.required]
        if not (yield from self._value((*path, first), way_out, fault)):
            return False
        for name in option.properties:
            if name in others or (name != first and self._asks_every_value):
                yield from self._field((*path, name), is_required=name in others)
        return True

    def _array(self, path: Path, option: Shape, way_out: str, fault: Fault | None) -> Steps[bool]:
        items: list[Any] = []
        self._set(path, items)
        while (index := len(items)) < option.schema.get("maxItems", index + 1) and option.child(index):
            self._open_arrays.append(path)
            try:
                if not (yield from self._value((*path, index), (not index and way_out) or _END, fault)):
                    return bool(index) or not way_out
            except _WholeArray as whole:
                given = coerce(whole.args[0], [option], self._limits, len(path))
                repeats_earlier = not isinstance(given, list) or given[:index] == items[:index]
                self._set(path, given if repeats_earlier else items[:index] + given)
                break
            finally:
                self._open_arrays.pop()
            if len(items) > self._limits.items:
                raise GaveUp(f"{path_text(path)} may have at most {self._limits.items:,} items.")
            fault = None
        return True

    def _single(self, path: Path, options: Options, way_out: str, fault: Fault | None) -> Steps[bool]:
        has_offered_item = False
        while True:
            answer = yield from self._answer(path, options, way_out, fault)
            if isinstance(answer, Signal) and has_offered_item:  # to end the array here would lose that item
                raise GaveUp(f"{fault}. No fitting value came for it.")
            if (answer is Signal.NOTHING and way_out) or (answer is Signal.DONT_KNOW and way_out == _SKIP):
                return False
            if answer is Signal.NOTHING and any(option.type == "null" for option in options):
                answer = None
            elif isinstance(answer, Signal):
                raise _unknown(path)
            if self._open_arrays and not any(option.type in ("array", None) for option in options):
                whole = whole_value(answer, self._limits.depth) if isinstance(answer, Text) else answer
                if isinstance(whole, list):
                    raise _WholeArray(whole)
            has_offered_item |= isinstance(path[-1], int) and not isinstance(answer, Unfit)
            self._set(path, value := coerce(answer, options, self._limits, len(path)))
            if self._questions <= _ANSWERS_VALIDATED_AT_ONCE:
                faults = validate(self._tool, self._draft)[1]
            else:  # `run` finds the other faults later, all at once
                faults = [each._replace(path=(*path, *each.path)) for each in plain(value)[1]]
            if not (fault := next((each for each in faults if each.path == path), None)):
                return True

    def _answer(self, path: Path, options: Options, way_out: str, fault: Fault | None) -> Steps[Any]:
        if self._asked[path] >= self._limits.tries:
            raise GaveUp(f"{fault or path_text(path)}. No fitting value came in {self._limits.tries} tries.")
        if self._questions >= self._limits.questions:
            raise GaveUp(f"a call may take at most {self._limits.questions} questions.")
        self._asked[path] += 1
        self._questions += 1
        self._answer_was_made_up = False
        reply = yield from self._ask(self._question(path, options, way_out, fault))
        if reply.finish != "stop":
            return Unfit(None, "the answer was cut off")
        array, evidence = self._open_arrays[-1] if self._open_arrays else None, self._grounding.evidence
        tools, conversation = {self._tool.name: self._tool}, evidence.text if evidence else None
        answer = read_answer(reply.text, tools, path, options, self._limits, array, conversation)
        if answer is None and not _takes_null(options):
            return Signal.NOTHING
        if not self._extracts(path, options):
            return answer
        if not _JSON_OBJECT.search(reply.text):
            return Unfit(None, "give the value alone, as JSON") if self._is_prose(answer, path, options) else answer
        if self._goes_in_circles(answer, path):
            raise GaveUp(f"the items of {path_text(path[:-1])} kept repeating. Make the call again, with all of them.")
        self._answer_was_made_up = self._is_made_up(answer, path, options)
        return Signal.DONT_KNOW if self._answer_was_made_up else answer

    def _question(self, path: Path, options: Options, way_out: str, fault: Fault | None) -> str:
        lines = [f"{self._subject} needs this value:", heading(path_text(path), options), *outline(options)]
        for depth in range(len(path) - 1, 0, -1):
            if about := next(iter(self._options_at(path[:depth]))).schema.get("description"):
                lines.append(f"It is part of {path_text(path[:depth])}: {about}")
        if fault and fault.kind != "missing":
            lines.append(f"The last try did not fit: {fault.message if fault.path == path else fault}")
        unknown = Signal.DONT_KNOW.value
        # An object is asked for bare, since its own keys could not be told from a wrapper.
        if self._extracts(path, options) or (self._asks_every_value and not takes_object(options)):
            lines.append(
                f'Extract it from the conversation, or use "{unknown}" if it is not given. {way_out}'
                f'Reply with only a JSON object with the key "{last_name(path)}".'
            )
        else:
            lines.append(f"Reply with only the value. {way_out}If you don't know it, reply {unknown}.")
        return escape_markup("\n".join(lines))

    def _extracts(self, path: Path, options: Options) -> bool:
        """Whether to ask for the value as JSON, and check that answer against the conversation.

        Asked for JSON, a small model finds far more values, but also invents some. So where the answer can't be
        checked, we ask in the way that makes giving up easy.
        """
        if self._grounding.evidence is None or takes_object(options):
            return False
        return self._extraction_check(path) != "none"

    def _extraction_check(self, path: Path) -> Check:
        """A value that the model has tried to write may need converting. One that it left out must be found as is."""
        if self._asks_every_value:
            return self._check_at(path, self._grounding.unmarked)
        return self._check_at(path, "strict" if self._was_missing else "lenient")

    def _check_at(self, path: Path, check: Check) -> Check:
        """The check for the value at `path`, given the one for values with no mark."""
        for depth in range(len(path) + 1):
            check = marked_check(self._options_at(path[:depth]), check)
        return check

    def _is_prose(self, answer: Any, path: Path, options: Options) -> bool:
        """Whether a bare answer is a sentence of the model's own, which one shared word gets past the lenient check.

        With no grounding it is trusted, since a program's own `ask` may supply any text that way.
        """
        if not isinstance(answer, Text) or self._check_at(path, self._grounding.unmarked) != "lenient":
            return False
        if not has_many_words(answer) or isinstance(whole_value(answer, self._limits.depth), list):
            return False
        value = plain(coerce(answer, options, self._limits, len(path)))[0]
        return isinstance(value, str) and any(self._grounding.made_up_in(value, options, path, "strict"))

    def _is_made_up(self, answer: Any, path: Path, options: Options) -> bool:
        if isinstance(answer, Signal):
            return False
        if isinstance(answer, list) and self._open_arrays:
            options = self._options_at(path := self._open_arrays[-1])
        value, faults = plain(coerce(answer, options, self._limits, len(path)))
        if faults:
            return False
        if value in ("", []) or (self._was_missing and self._repeats_a_neighbour(value, path)):
            return True
        return any(self._grounding.made_up_in(value, options, path, self._extraction_check(path)))

    def _repeats_a_neighbour(self, value: Any, path: Path) -> bool:
        """Whether another argument has taken the only mention of this value: "from Oslo" names no destination."""
        parent, evidence = self._at(path[:-1]), self._grounding.evidence
        if not evidence or not isinstance(parent, dict) or type(value) not in (str, int, float):
            return False
        others = (other for key, other in parent.items() if key != path[-1] and isinstance(other, str | int | float))
        return evidence.is_used_up(value, (other for other in others if not isinstance(other, bool)))

    def _goes_in_circles(self, answer: Any, path: Path) -> bool:
        """Whether an item comes a third time, and more often than it was mentioned: the array would never end."""
        parent, evidence = self._at(path[:-1]), self._grounding.evidence
        if not evidence or not isinstance(parent, list):
            return False
        item = coerce(answer, self._options_at(path), self._limits, len(path))
        if type(item) not in (str, int, float):
            return False
        earlier = parent[: int(path[-1])].count(item)
        return earlier >= 2 and earlier >= evidence.mentions(item)

    def _options_at(self, path: Path) -> Options:
        options = self._tool._shape.options
        for depth, step in enumerate(path):
            options = below(nearest(options, self._at(path[:depth])), step) or below(options, step) or ANYTHING
        return options

    def _at(self, path: Path) -> Any:
        value: Any = self._draft
        for step in path:
            value = value[step]
        return value

    def _set(self, path: Path, value: Any) -> None:
        parent = self._at(path[:-1])
        if isinstance(parent, list) and path[-1] == len(parent):
            parent.append(value)
        else:
            parent[path[-1]] = value


def _unknown(path: Path) -> GaveUp:
    return GaveUp(f"the value of {path_text(path)} is not known. Ask the user for it.")


def _takes_null(options: Options) -> bool:
    return any(option.type in ("null", None) for option in options)


_JSON_OBJECT = re.compile(r"""\{\s*["'\w]""")  # as loosely as the reader takes one
_SKIP = f"To leave it out, reply {Signal.NOTHING.value}. "
_END = f"If there are no more items, reply {Signal.NOTHING.value}. "

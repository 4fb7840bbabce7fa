"""Asking a model for the values that are missing or don't fit, one at a time, and keeping the good ones."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..limits import Limits
from ..messages import Reply
from ..reader import FULL_STOPS, Text, Unfit, escape_markup
from ..schema import Fault, Path, Schema, Shape, as_text, heading, outline, path_text
from ..steps import Steps
from ..tools import Tool, without_marks
from ._answers import SIGNALS, Signal, last_name, only_reading, read_answer, signal_in, value_at
from ._coerce import ANYTHING, Checked, Shapes, below, coerce, nearest, plain, takes_free_text, validate
from ._grounding import Check, Grounding, marked_check

# Takes a question, and the schema that a server may hold the answer to.
Ask = Callable[[str, Schema], Steps[Reply]]

SKIP = f"To leave it out, reply {Signal.NOTHING.value}. "
_END = f"If there are no more items, reply {Signal.NOTHING.value}. "

# Validating the whole call after every answer would make a long interview quadratic.
_ANSWERS_VALIDATED_AT_ONCE = 24
_MAX_PROSE_ANSWERS = 2
_SENTENCE = re.compile(rf"[^\W\d][\s,\uff0c{FULL_STOPS}]|[^\W\d\x00-\u0dff]{{4}}")  # the last: scripts without spaces


class GaveUp(Exception):
    """The call can't be completed. The message tells the model why."""


class OnlyProse(GaveUp):
    """The model does not answer questions with values, so more of them would be wasted."""


class _WholeArray(Exception):
    """Asked for one item, the model gave them all."""


class Interview:
    """Mends `draft` in place. `subject` tells the model what the values are for."""

    # Asked for JSON, a small model finds most values, but it also invents some. So all answers are checked.
    checks_unmarked_answers = True

    def __init__(
        self, tool: Tool, draft: dict[str, Any], subject: str, ask: Ask, limits: Limits, grounding: Grounding
    ) -> None:
        self._tool, self._draft, self._subject, self._ask, self._limits = tool, draft, subject, ask, limits
        self._grounding = grounding
        self._first_try = plain(draft)[0]
        self._checked: Checked | None = None  # of the draft as it is now
        self._asked: Counter[Path] = Counter()
        self._questions = self._prose_answers = 0
        self._was_missing = False  # whether the call lacked the value that is being asked for
        self._open_arrays: list[tuple[Path, Any]] = []  # each with what was first written in its place

    def run(self, checked: Checked | None) -> Steps[Checked]:
        """Ends when the draft fits, or when what is wrong is nothing that a question can mend."""
        self._checked = checked
        while faults := self._check().faults:
            if any(fault.kind == "unknown" or not fault.path for fault in faults):
                break
            questions, mended = self._questions, set[Path]()
            for fault in faults if questions >= _ANSWERS_VALIDATED_AT_ONCE else faults[:1]:
                if not any(fault.path[:depth] in mended for depth in range(len(fault.path) + 1)):
                    mended.add(path := self._askable(fault))
                    self._was_missing = fault.kind == "missing"
                    yield from self._value(path, "", fault)
            if questions == self._questions:
                break
        return self._check()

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

    # Collecting a value

    def _value(self, path: Path, way_out: str, fault: Fault | None = None) -> Steps[bool]:
        """Fill in the value at `path`. False if the model took the way out, which the first question offers."""
        options = self._options_at(path)
        filled = [option for option in options if option.type != "null"]
        is_plain = len(filled) == 1 and filled[0].values is None and len(path) < self._limits.depth
        may_be_null = not way_out and any(option.admits(None) for option in options)
        if self._written_at(path) is not None:  # what the model wrote is never dropped to make a call fit
            way_out, may_be_null = "", False
        if is_plain and filled[0].type == "array":
            given = yield from self._array(path, filled[0], way_out, fault)
        elif is_plain and filled[0].type == "object" and filled[0].required:
            given = yield from self._object(path, filled[0], SKIP if may_be_null else way_out, fault)
        else:
            given = yield from self._single(path, options, way_out, fault, may_be_null=may_be_null)
        if not given and may_be_null:
            self._set(path, None)
        elif not given:
            self._checked = None
            with suppress(LookupError):
                del self._at(path[:-1])[path[-1]]
        return given or may_be_null

    def _object(self, path: Path, option: Shape, way_out: str, fault: Fault | None) -> Steps[bool]:
        self._set(path, {})
        first = next(name for name in option.properties if name in option.required)
        if not (yield from self._value((*path, first), way_out, fault)):
            return False
        for name in option.properties:
            if name != first:
                yield from self._field((*path, name), is_required=name in option.required)
        return True

    def _field(self, path: Path, *, is_required: bool) -> Steps[None]:
        if is_required or self._written_at(path) is not None:
            yield from self._value(path, "")

    def _array(self, path: Path, option: Shape, way_out: str, fault: Fault | None) -> Steps[bool]:
        items: list[Any] = []
        self._set(path, items)
        if (written := self._written_at(path)) is not None:
            value_at(self._first_try, path[:-1])[path[-1]] = None  # the new items owe nothing to the old ones
        first_way_out = "" if written else way_out or _END
        while (index := len(items)) < option.schema.get("maxItems", index + 1) and option.child(index):
            self._open_arrays.append((path, written))
            try:
                if not (yield from self._value((*path, index), _END if index else first_way_out, fault)):
                    return bool(index) or not way_out
            except _WholeArray as whole:
                given = coerce(whole.args[0], [option], self._limits, len(path))
                repeats_earlier = not isinstance(given, list) or given[:index] == items[:index]
                self._set(path, given if repeats_earlier else items[:index] + given)
                if written and not self._at(path):
                    raise _unknown(path) from None
                break
            finally:
                self._open_arrays.pop()
            if len(items) > self._limits.items:
                raise GaveUp(f"{path_text(path)} may have at most {self._limits.items:,} items.")
            fault = None
        return True

    def _single(
        self, path: Path, options: Shapes, way_out: str, fault: Fault | None, *, may_be_null: bool
    ) -> Steps[bool]:
        has_tried = False
        while True:
            answer = yield from self._answer(path, options, way_out, fault)
            if isinstance(answer, Signal):
                if has_tried and answer is Signal.NOTHING:  # to leave the value out now would lose that try
                    raise GaveUp(f"{fault}. No fitting value came for it.")
                may_leave_out = way_out == SKIP or (answer is Signal.NOTHING and (way_out or may_be_null))
                if has_tried or not may_leave_out:
                    raise _unknown(path)
                return False
            is_array = isinstance(answer, list) and not any(option.type in ("array", None) for option in options)
            if is_array and self._open_arrays:
                raise _WholeArray(answer)
            has_tried = True
            self._set(path, value := coerce(answer, options, self._limits, len(path)))
            if self._questions <= _ANSWERS_VALIDATED_AT_ONCE:
                faults = self._check().faults
            else:  # `run` finds the other faults later, all at once
                faults = [each._replace(path=(*path, *each.path)) for each in plain(value)[1]]
            if not (fault := next((each for each in faults if each.path == path), None)):
                self._prose_answers = 0
                return True

    # One question, and its answer

    def _answer(self, path: Path, options: Shapes, way_out: str, fault: Fault | None) -> Steps[Any]:
        """A value, a Signal, or an Unfit that says why to ask again."""
        if self._prose_answers >= _MAX_PROSE_ANSWERS:
            raise OnlyProse(str(_unknown(path)))
        if self._asked[path] >= self._limits.tries:
            raise GaveUp(f"{fault or path_text(path)}. No fitting value came in {self._limits.tries} tries.")
        if self._questions >= self._limits.questions:
            raise GaveUp(f"a call may take at most {self._limits.questions} questions.")
        self._asked[path] += 1
        self._questions += 1
        reply = yield from self._ask(self._question(path, options, way_out, fault), self._answer_schema(path, options))
        if reply.finish != "stop":
            return Unfit(None, "the answer was cut off")
        array, written = self._open_arrays[-1] if self._open_arrays else (None, None)
        answer = read_answer(reply.text, self._tool, path, options, self._limits, array)
        if signal := signal_in(answer, options):
            if answer is None or answer in SIGNALS or not self._is_stated(answer):
                return signal
            if isinstance(answer, Text):
                return Unfit(None, f"if that is the value, give it as JSON; if not, reply {signal.value}")
        if isinstance(answer, str) and answer == written:
            return Unfit(None, "that may be one item or several. Give the whole list, as a JSON array")
        if isinstance(answer, Text):
            return self._bare_answer(answer, options)
        if isinstance(answer, str) and not takes_free_text(options):
            answer = only_reading(answer, options)
        self._refuse_if_made_up(answer, path, options)
        return answer

    def _question(self, path: Path, options: Shapes, way_out: str, fault: Fault | None) -> str:
        lines = [f"{self._subject} needs this value:", heading(path_text(path), options), *outline(options)]
        for depth in range(len(path) - 1, 0, -1):
            if about := self._options_at(path[:depth])[0].schema.get("description"):
                lines.append(f"It is part of {path_text(path[:depth])}: {about}")
        if fault and fault.kind != "missing":
            lines.append(f"The last try did not fit: {fault.message if fault.path == path else fault}")
        task = f'Extract it from the conversation, or use "{Signal.DONT_KNOW.value}" if it is not given.'
        if self._answer_check(path) == "none":  # the value may be the model's own to write
            task = f'Give it, or use "{Signal.DONT_KNOW.value}" if you don\'t know it.'
        lines.append(f'{task} {way_out}Reply with only a JSON object with the key "{last_name(path)}".')
        return escape_markup("\n".join(lines))

    def _answer_schema(self, path: Path, options: Shapes) -> Schema:
        """It must allow the signals, or a server would force the model to invent a value."""
        signals = {"type": "string", "enum": [signal.value for signal in Signal]}
        value = {"anyOf": [*(option.schema for option in options), signals]}
        name, root = last_name(path), self._tool.binding.shape.schema
        definitions = {key: root[key] for key in ("$defs", "definitions") if key in root}
        schema = {"type": "object", "properties": {name: value}, "required": [name], "additionalProperties": False}
        return dict(without_marks(schema | definitions))

    def _bare_answer(self, text: Text, options: Shapes) -> Any:
        """Prose is never a value. Bare text is one if it has a single reading, or if somebody said it."""
        self._prose_answers += bool(_SENTENCE.search(text))
        if (value := only_reading(text, options)) is not None:
            return value
        if not self._is_stated(text):
            return Unfit(None, "give the value as JSON")
        words, evidence = text.rstrip(FULL_STOPS), self._grounding.sources.evidence
        if words == text or evidence is None or text.casefold() not in evidence.text.casefold():
            return Text(words)
        # Both end in a full stop. That of a sentence belongs to it; that of "Acme Inc." or "Oslo." may not.
        if len(text.split()) > 3:
            return text
        return Unfit(None, "give it as JSON, to show whether the full stop is part of it")

    def _is_stated(self, text: str) -> bool:
        evidence = self._grounding.sources.evidence
        return evidence is not None and evidence.states(text.rstrip(FULL_STOPS))

    # Answers that nobody gave

    def _answer_check(self, path: Path) -> Check:
        """A value that the model has tried to write may need converting. One that it left out must be found as is."""
        check = self._grounding.unmarked
        if self.checks_unmarked_answers:
            check = "strict" if self._was_missing else "lenient"
        for depth in range(len(path) + 1):
            check = marked_check(self._options_at(path[:depth]), check)
        return check

    def _refuse_if_made_up(self, answer: Any, path: Path, options: Shapes) -> None:
        if self._answer_check(path) == "none" or not (evidence := self._grounding.sources.evidence):
            return
        if isinstance(answer, list) and self._open_arrays and not any(each.type == "array" for each in options):
            options = self._options_at(path := self._open_arrays[-1][0])
        value, faults = plain(coerce(answer, options, self._limits, len(path)))
        if faults:
            return
        parent, is_scalar = self._at(path[:-1]), type(value) in (str, int, float)
        if isinstance(parent, list) and is_scalar:
            times = parent[: int(path[-1])].count(value)
            if times >= 2 and times >= evidence.mentions(value):  # the array would never end
                raise GaveUp(
                    f"the items of {path_text(path[:-1])} kept repeating. Make the call again, with all of them."
                )
        if isinstance(parent, dict) and is_scalar and self._was_missing:
            others = (other for key, other in parent.items() if key != path[-1] and type(other) in (str, int, float))
            if evidence.is_used_up(value, others):  # "from Oslo" names no destination
                raise _unknown(path)
        is_text = isinstance(value, str) and takes_free_text(options)
        if is_text and not evidence.states(value) and evidence.is_prose(value, as_text(self._written_at(path))):
            raise _unknown(path)
        if value in ("", []) or any(self._grounding.made_up_in(value, options, path, self._answer_check(path))):
            raise _unknown(path)

    # The draft

    def _check(self) -> Checked:
        self._checked = self._checked or validate(self._tool, self._draft)
        return self._checked

    def _options_at(self, path: Path) -> Shapes:
        options = self._tool.binding.shape.options
        for depth, step in enumerate(path):
            options = below(nearest(options, self._at(path[:depth])), step) or below(options, step) or ANYTHING
        return options

    def _at(self, path: Path) -> Any:
        return value_at(self._draft, path)

    def _written_at(self, path: Path) -> Any:
        with suppress(LookupError):
            return value_at(self._first_try, path)

    def _set(self, path: Path, value: Any) -> None:
        parent, self._checked = self._at(path[:-1]), None
        if isinstance(parent, list) and path[-1] == len(parent):
            parent.append(value)
        else:
            parent[path[-1]] = value


def _unknown(path: Path) -> GaveUp:
    return GaveUp(f"the value of {path_text(path)} is not known. Ask the user for it.")

"""The ready-made prompt template."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypedDict, Unpack

from ._define import make_prompt
from ._style import PromptOptions
from ._write import render


class Struggle(TypedDict):
    """Something that the model finds hard, and what helps."""

    definition: str
    helper: str


@make_prompt
@dataclass(kw_only=True)  # so that a subclass can add required fields
class GeneralPrompt:
    """A template for a task: its context, input, output and method.

    Fill a slot through the constructor or its chainable setter. `add_consideration` and `add_struggle` append; the
    other setters replace. To add fields, subclass it and decorate the subclass with `@prompt`.
    """

    context: str = ""
    purpose: str = ""
    goal: str = ""
    input_definition: str = ""
    input_structure: object = ""
    input_value_meaning: object = ""
    input_possible_values: object = ""
    input_if_instructions: list[str] | dict[str, str] = field(default_factory=list)
    output_definition: str = ""
    output_structure: object = ""
    output_value_meaning: object = ""
    output_possible_values: object = ""
    output_if_instructions: list[str] | dict[str, str] = field(default_factory=list)
    output_example_valid_output: object = ""
    output_example_invalid_output: object = ""
    howto_definition: str = ""
    howto_steps: list[str] = field(default_factory=list)
    howto_corner_cases: list[str] = field(default_factory=list)
    considerations: list[str] = field(default_factory=list)
    struggles: list[Struggle] = field(default_factory=list)
    input: Any = ""

    # Kept apart from the annotations, so that a subclass can give a slot a new default without moving it.
    __prompt_paths__: ClassVar[dict[str, str]] = {
        "input_definition": "instructions/input/definition",
        "input_structure": "instructions/input/structure",
        "input_value_meaning": "instructions/input/value-meaning",
        "input_possible_values": "instructions/input/possible-values",
        "input_if_instructions": "instructions/input/if-instructions-per-type",
        "output_definition": "instructions/output/definition",
        "output_structure": "instructions/output/structure",
        "output_value_meaning": "instructions/output/value-meaning",
        "output_possible_values": "instructions/output/possible-values",
        "output_if_instructions": "instructions/output/if-instructions-per-type",
        "output_example_valid_output": "instructions/output/example-valid-output",
        "output_example_invalid_output": "instructions/output/example-invalid-output",
        "howto_definition": "instructions/howto/definition",
        "howto_steps": "instructions/howto/steps",
        "howto_corner_cases": "instructions/howto/corner-cases",
    }

    def render(self, **options: Unpack[PromptOptions]) -> str:
        """This prompt as XML; the same as `render(self, ...)`."""
        return render(self, **options)

    def add_context(self, value: str) -> Self:
        """Set the background to the task."""
        self.context = value
        return self

    def add_purpose(self, value: str) -> Self:
        """Set why the task is done."""
        self.purpose = value
        return self

    def add_goal(self, value: str) -> Self:
        """Set what a good result achieves."""
        self.goal = value
        return self

    def add_input_definition(self, value: str) -> Self:
        """Set what the input is."""
        self.input_definition = value
        return self

    def add_input_structure(self, value: object) -> Self:
        """Set how the input is laid out."""
        self.input_structure = value
        return self

    def add_input_value_meaning(self, value: object) -> Self:
        """Set what the input's values mean."""
        self.input_value_meaning = value
        return self

    def add_input_possible_values(self, value: object) -> Self:
        """Set which values the input can have."""
        self.input_possible_values = value
        return self

    def add_input_if_instructions(self, value: Iterable[str] | Mapping[str, str]) -> Self:
        """Set what to do for each type of input, as a list or by type."""
        self.input_if_instructions = dict(value) if isinstance(value, Mapping) else _as_list(value)
        return self

    def add_output_definition(self, value: str) -> Self:
        """Set what the output is."""
        self.output_definition = value
        return self

    def add_output_structure(self, value: object) -> Self:
        """Set how the output is laid out."""
        self.output_structure = value
        return self

    def add_output_value_meaning(self, value: object) -> Self:
        """Set what the output's values mean."""
        self.output_value_meaning = value
        return self

    def add_output_possible_values(self, value: object) -> Self:
        """Set which values the output can have."""
        self.output_possible_values = value
        return self

    def add_output_if_instructions(self, value: Iterable[str] | Mapping[str, str]) -> Self:
        """Set what to do for each type of output, as a list or by type."""
        self.output_if_instructions = dict(value) if isinstance(value, Mapping) else _as_list(value)
        return self

    def add_output_example_valid_output(self, value: object) -> Self:
        """Set an example of a good output."""
        self.output_example_valid_output = value
        return self

    def add_output_example_invalid_output(self, value: object) -> Self:
        """Set an example of a bad output."""
        self.output_example_invalid_output = value
        return self

    def add_howto_definition(self, value: str) -> Self:
        """Set the method in brief."""
        self.howto_definition = value
        return self

    def add_howto_steps(self, value: Iterable[str]) -> Self:
        """Set the method's steps."""
        self.howto_steps = _as_list(value)
        return self

    def add_howto_corner_cases(self, value: Iterable[str]) -> Self:
        """Set the cases that need care."""
        self.howto_corner_cases = _as_list(value)
        return self

    def add_consideration(self, value: str) -> Self:
        """Append something to keep in mind."""
        self.considerations = [*_as_list(self.considerations), value]  # the old list may be the caller's
        return self

    def add_struggle(self, definition: str, helper: str) -> Self:
        """Append something that the model finds hard, and what helps."""
        self.struggles = [*self.struggles, {"definition": definition, "helper": helper}]
        return self

    def set_input(self, value: Any) -> Self:
        """Set what the task is done on. A subclass may override this to check or prepare it."""
        self.input = value
        return self


def _as_list(items: Iterable[str]) -> list[str]:
    return [items] if isinstance(items, str) else list(items)

"""The style options of a field, a class and a call, and their checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

from ._syntax import ESCAPES, is_name

Escape = Literal["full", "minimal", "cdata"]


class Cut(NamedTuple):
    """What a budget took from one value.

    Attributes:
        path: Where the value is, such as `"documents"` or `"documents[2].body"`.
        kept: How many of its first items, rows or characters are in the prompt.
        dropped: How many are not.
        unit: `"items"`, `"rows"` or `"characters"`.
    """

    path: str
    kept: int
    dropped: int
    unit: str


class PromptOptions(TypedDict, total=False):
    """The style and budget of a prompt class. `render` takes the same options, and describes them."""

    root: str
    indent: int | str
    omit_empty: bool
    escape: Escape
    strict: bool
    budget: int
    count: Callable[[str], float]
    on_cut: Callable[[Cut], object]


@dataclass(frozen=True, kw_only=True)
class Xml:
    """How one field renders: `rules: Annotated[list[str], Xml(item="rule")]`.

    Args:
        tag: The name to use in place of the field's.
        item: The tag of each item, in place of `entry`.
        attribute: Write the field as an attribute of its owner's element.
        hidden: Leave the field out.
        max_length: Cut each text in the field after this many characters, and mark the cut.
        priority: Let a budget cut the field. The field with the lowest number is cut first.
        table: Write a list of records or dicts, or a pandas DataFrame, as a table with a line for each row.
    """

    tag: str | None = None
    item: str | None = None
    attribute: bool = False
    hidden: bool = False
    max_length: int | None = None
    priority: int | None = None
    table: bool = False

    def __post_init__(self) -> None:
        for option, name in (("tag", self.tag), ("item", self.item)):
            if name is not None:
                _check_name(option, name)
        if self.max_length is not None and not _is_count(self.max_length):
            raise ValueError(f"max_length={self.max_length!r}: give a number of characters, 0 or more.")
        if self.attribute and self.item:
            raise ValueError("An attribute has no items: remove item= or attribute=True.")
        if self.priority is not None and type(self.priority) is not int:
            raise ValueError(f"priority={self.priority!r}: give a whole number. The lowest is cut first.")
        if self.attribute and (self.table or self.priority is not None):
            raise ValueError("Only an element can be a table or have a priority: remove attribute=True.")
        if self.table and self.item:
            raise ValueError("A table's rows have no tags: remove item= or table=True.")


def class_options(cls: type) -> Mapping[str, Any] | None:
    """The options of a prompt class, with those that it inherits; None for other classes."""
    return getattr(cls, "__prompt_options__", None)


def check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option not in PromptOptions.__annotations__:
            raise TypeError(f"Unknown option {option!r}: use one of {', '.join(PromptOptions.__annotations__)}.")
        if option == "root":
            _check_name(option, value)
        if option == "indent" and not (_is_count(value) or (isinstance(value, str) and not value.strip(" \t"))):
            raise ValueError(f"indent={value!r}: give a number of spaces, or a string of spaces and tabs.")
        if option == "escape" and value not in tuple(ESCAPES):
            raise ValueError(f"escape={value!r}: use one of {', '.join(map(repr, ESCAPES))}.")
        if option == "budget" and not _is_count(value):
            raise ValueError(f"budget={value!r}: give a whole number of tokens, 0 or more.")
        if option in ("count", "on_cut") and not callable(value):
            raise TypeError(f"{option}={value!r}: give a function.")


def _check_name(option: str, name: object) -> None:
    if type(name) is not str or not is_name(name):
        raise ValueError(f"{option}={name!r} is no XML name: use letters, digits, '_', '-' and '.', a letter first.")


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0

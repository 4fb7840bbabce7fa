"""Reading the values that a prompt, a pydantic object, a mapping or an object with `to_dict()` shows."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..values import derives_from
from ._fields import check_attributes, later_attributes
from ._layout import Fields, Slot, layout_of


def prompt_reader(cls: type) -> Callable[[Any], tuple[Any, dict[str, Slot], list[Slot]]]:
    """The function that gives what holds a prompt's values, its attributes and its elements."""
    if "__prompt_options__" not in vars(cls):  # a subclass that was not decorated
        check_attributes(cls)
    attributes, elements = layout_of(cls)
    serialize = serializer_of(cls)

    def read(prompt: Any) -> tuple[Any, dict[str, Slot], list[Slot]]:
        if serialize is None:
            return prompt, attributes, elements + [Slot(name) for name in later_attributes(prompt)]
        shown = serialize(prompt)
        fields = shown if isinstance(shown, Fields) else Fields(cls, {"value": shown})
        return fields.values, *fields.lay_out()

    return read


def serializer_of(cls: type) -> Callable[[Any], Any] | None:
    """For a pydantic class that shows more or other than its attributes, the function that gives what it shows."""
    if not hasattr(cls, "__pydantic_decorators__"):
        return None
    from ._pydantic import make_serializer

    return make_serializer(cls)


class _Pairs:
    """A pandas value whose labels repeat, as after `concat`. Its `to_dict()` would keep only the last of each."""

    def __init__(self, labelled: Any) -> None:
        self._labelled = labelled

    def keys(self) -> Any:
        return [key for key, _ in self.items()]

    def items(self) -> Any:
        return ((key, value) for key, value in self._labelled.items() if not _is_private(key))

    def __getitem__(self, label: object) -> Any:
        return self._labelled[label]


def public_dict(value: Any) -> Any:
    """What a value's `to_dict()` returns, without its private keys."""
    is_pandas = any(derives_from(type(value), name) for name in ("pandas.DataFrame", "pandas.Series"))
    if is_pandas and not all(axis.is_unique for axis in value.axes):
        return _Pairs(value)
    fields = value.to_dict()
    if not isinstance(fields, Mapping):
        return fields
    return {name: field for name, field in fields.items() if not _is_private(name)}


def _is_private(key: object) -> bool:
    return isinstance(key, str) and key.startswith("_")


def entries_of(mapping: Any) -> Iterable[tuple[Any, Any]]:
    """A mapping's keys and values."""
    if hasattr(mapping, "items"):
        return mapping.items()  # type: ignore[no-any-return]
    # A join can give two columns the same name, and a look-up by name finds only the first.
    return (
        zip(mapping.keys(), mapping, strict=True)
        if derives_from(type(mapping), "sqlite3.Row")
        else dict(mapping).items()
    )

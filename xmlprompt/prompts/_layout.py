"""Where each field of a record goes: into an attribute, an element, or an element inside a section."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from ..hints import own_annotations
from ..values import shown_fields
from ._markers import is_typed_dict, read_marker, typed_dicts_in
from ._options import Xml
from ._syntax import is_name, tag_for

_UNMARKED = Xml()


class Slot:
    """A field's place in the XML or, if it has members, a section that groups fields.

    `adapt` puts a `Fields` in the place of each dict that the field's type declares as a TypedDict with markers.
    """

    __slots__ = ("adapt", "is_special", "label", "max_length", "members", "name", "priority", "table", "tag")

    def __init__(
        self, name: str, label: str = "", marker: Xml = _UNMARKED, adapt: Callable[[Any], Any] | None = None
    ) -> None:
        self.name = name
        self.label = label or name
        self.tag = tag_for(self.label, marker.item or "entry")
        self.max_length, self.priority, self.table = marker.max_length, marker.priority, marker.table
        self.adapt = adapt
        self.is_special = bool(adapt) or self.table or self.max_length is not None or self.priority is not None
        self.members: list[Slot] = []


class Fields:
    """Values in a dict, to be written with the markers of a class: a TypedDict's, or what a serializer gave."""

    __slots__ = ("cls", "values")

    def __init__(self, cls: type, values: dict[str, Any]) -> None:
        self.cls = cls
        self.values = values

    def lay_out(self) -> tuple[dict[str, Slot], list[Slot]]:
        """The class's layout, without the fields that have no value, and with the values that are no field."""
        attributes, elements = layout_of(self.cls)
        declared = _declared_names(self.cls)
        return (
            {label: slot for label, slot in attributes.items() if slot.name in self.values},
            [slot for slot in elements if slot.name in self.values]
            + [Slot(name) for name in self.values if name not in declared],
        )


def lay_out(cls: Any) -> tuple[dict[str, Slot], list[Slot]]:
    """A record's attributes, by their names in the XML, and its elements."""
    attributes: dict[str, Slot] = {}
    elements: list[Slot] = []
    paths: dict[str, str] = getattr(cls, "__prompt_paths__", {})
    for name in field_names(cls):
        owner, annotation = _annotation_of(cls, name)
        marker = _marker_of(owner, name, annotation) or _UNMARKED
        if marker.hidden:
            continue
        *sections, label = paths[name].split("/") if name in paths else [name]
        label = marker.tag or label
        slot = Slot(name, label, marker, _adapter_of(owner, name, annotation))
        if not marker.attribute:
            _section(elements, sections).append(slot)
        elif label in attributes or label == "xmlns" or not is_name(label):
            raise TypeError(
                f"{cls.__qualname__}.{name}: the attribute name {label!r} is taken or not allowed. "
                "Choose another with Xml(attribute=True, tag=...)."
            )
        else:
            attributes[label] = slot
    return attributes, elements


layout_of = lru_cache(maxsize=1024)(lay_out)


def field_names(cls: Any) -> list[str]:
    """The fields that a class shows, unless a marker hides them."""
    if is_typed_dict(cls):
        return list(own_annotations(cls))
    computed = [name for name, info in _computed_fields(cls).items() if info.repr and not name.startswith("_")]
    return [*(shown_fields(cls) or ()), *computed]


def _computed_fields(cls: Any) -> dict[str, Any]:
    decorators = getattr(getattr(cls, "__pydantic_decorators__", None), "computed_fields", {})
    return {name: decorator.info for name, decorator in decorators.items()}


@lru_cache(maxsize=1024)
def _declared_names(cls: Any) -> set[str]:
    """A class's fields, shown or not."""
    names = [each.name for each in fields(cls)] if is_dataclass(cls) else getattr(cls, "model_fields", ())
    return {*names, *field_names(cls), *_computed_fields(cls)}


def _annotation_of(cls: type, name: str) -> tuple[type, Any]:
    """The class that declares a field, and the field's annotation there."""
    computed = _computed_fields(cls).get(name)
    for owner in cls.__mro__:
        if name in (annotations := own_annotations(owner)):
            return owner, annotations[name]
        if computed and name in vars(owner):
            getter = getattr(computed.wrapped_property, "fget", None) or computed.wrapped_property.func
            return owner, getter.__annotations__.get("return", computed.return_type)
    return cls, None


def _marker_of(owner: type, name: str, annotation: Any) -> Xml | None:
    try:
        return vars(owner).get("__prompt_markers__", {}).get(name) or read_marker(owner, name, annotation)
    except NameError as error:
        # To go on could show a field that was marked as hidden.
        raise NameError(
            f"{owner.__qualname__}.{name}: can't read the annotation, as {error}. Define it at module level."
        ) from error


def _adapter_of(owner: type, name: str, annotation: Any) -> Callable[[Any], Any] | None:
    annotation = vars(owner).get("__prompt_types__", {}).get(name, annotation)
    if not any(typed_dicts_in(owner, annotation)):
        return None
    from ._typed_dicts import make_adapter

    return make_adapter(owner, name, annotation, Fields)


def _section(slots: list[Slot], path: list[str]) -> list[Slot]:
    for name in path:
        section = next((slot for slot in slots if slot.members and slot.name == name), None)
        if section is None:
            slots.append(section := Slot(name))
        slots = section.members
    return slots

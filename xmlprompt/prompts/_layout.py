"""Where each field of a record goes: into an attribute, an element, or an element inside a section."""

from dataclasses import dataclass, field
from typing import Any

from ..hints import own_annotations
from ..values import shown_fields
from ._markers import read_marker
from ._options import Xml
from ._syntax import Tag, is_name, tag_for


@dataclass(slots=True)
class Slot:
    """A field's place in the XML or, if it has members, a section that groups fields."""

    name: str
    tag: Tag
    max_length: int | None = None
    members: "list[Slot]" = field(default_factory=list)


def lay_out(cls: Any) -> tuple[dict[str, Slot], list[Slot]]:
    """A record's attributes, by their names in the XML, and its elements."""
    attributes: dict[str, Slot] = {}
    elements: list[Slot] = []
    paths: dict[str, str] = getattr(cls, "__prompt_paths__", {})
    for name in shown_fields(cls) or ():
        marker = _marker_of(cls, name) or Xml()
        if marker.hidden:
            continue
        *sections, label = paths.get(name, name).split("/")
        label = marker.tag or label
        slot = Slot(name, tag_for(label, marker.item or "entry"), marker.max_length)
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


def _marker_of(cls: type, name: str) -> Xml | None:
    for owner in cls.__mro__:
        annotations = own_annotations(owner)
        if name in annotations:
            try:
                return vars(owner).get("__prompt_markers__", {}).get(name) or read_marker(
                    owner, name, annotations[name]
                )
            except NameError as error:
                # To go on could show a field that was marked as hidden.
                raise NameError(
                    f"{owner.__qualname__}.{name}: can't read the annotation, as {error}. Define it at module level."
                ) from error
    return None


def _section(slots: list[Slot], path: list[str]) -> list[Slot]:
    for name in path:
        section = next((slot for slot in slots if slot.members and slot.name == name), None)
        if section is None:
            slots.append(section := Slot(name, Tag(name)))
        slots = section.members
    return slots

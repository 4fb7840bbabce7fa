"""Which attributes of a prompt are its fields."""

import dataclasses
import re
from functools import cached_property
from typing import Any, ClassVar, get_origin

from ..hints import own_annotations
from ._options import Xml


def is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return re.match(r"""['"]?(\w+\.)?ClassVar\b""", annotation) is not None
    return annotation is ClassVar or get_origin(annotation) is ClassVar


def later_attributes(instance: Any) -> list[str]:
    """The public attributes of an instance that its class does not declare."""
    cls = type(instance)
    extra = [name for name in getattr(instance, "__dict__", ()) if not name.startswith("_")]
    declared = {field.name for field in dataclasses.fields(cls)}
    return [name for name in extra if name not in declared and not _belongs_to_class(cls, name)]


def _belongs_to_class(cls: Any, name: str) -> bool:
    if name in cls.__dataclass_fields__:
        return is_class_variable(cls.__dataclass_fields__[name].type)
    return isinstance(getattr(cls, name, None), cached_property)


def check_attributes(cls: type, *, decorating: bool = False) -> None:
    """Refuse the public class attributes that a dataclass would ignore, and so leave out of the prompt unnoticed."""
    problems = []
    declared: set[str] = set()
    constants = {
        name for owner in cls.__mro__ for name, hint in own_annotations(owner).items() if is_class_variable(hint)
    }
    for owner in cls.__mro__:
        annotations = own_annotations(owner)
        if "__dataclass_fields__" in vars(owner) or (decorating and owner is cls):
            declared |= annotations.keys()
        for name, value in vars(owner).items():
            where = f"{owner.__qualname__}.{name}"
            if isinstance(value, Xml):
                problems.append(f"{where} has Xml(...) as its default: write `{name}: Annotated[..., Xml(...)]`.")
            elif name.startswith("_") or name in declared or name in constants or _is_code(value):
                continue
            elif name in annotations:
                problems.append(f"{where} is no field, as its class is no dataclass: decorate it with @prompt.")
            else:
                problems.append(
                    f"{where} has no annotation, so it is no field: write `{name}: {type(value).__name__} = ...` "
                    "in a @prompt class, or annotate it as a ClassVar to leave it out."
                )
    if problems:
        raise TypeError("\n".join(problems))


def _is_code(value: object) -> bool:
    """Whether a class attribute is a method, a property or a nested class, rather than data."""
    return isinstance(value, type) or hasattr(type(value), "__get__")

"""Which fields a record has, and where their markers put each: in an attribute, an element or a section."""

import ast
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Final,
    ForwardRef,
    Literal,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

from ..hints import Scope, own_annotations
from ..values import replay, shown_fields
from ._style import Xml, is_name, tag_for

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
    return make_adapter(owner, name, annotation, Fields)


def _section(slots: list[Slot], path: list[str]) -> list[Slot]:
    for name in path:
        section = next((slot for slot in slots if slot.members and slot.name == name), None)
        if section is None:
            slots.append(section := Slot(name))
        slots = section.members
    return slots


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


_WRAPPERS = (Annotated, Union, UnionType, Final, Required, NotRequired)


def read_marker(owner: type, name: str, annotation: Any) -> Xml | None:
    """A field's markers, merged. Raises NameError if something that may be one is not defined."""
    options: dict[str, Any] = {}
    for marker, on_field in _find(annotation, owner, True, ()):
        if marker is Xml or not on_field:
            raise TypeError(
                f"{owner.__qualname__}.{name}: Xml(...) goes, with its options, around the field's whole type, "
                'as in Annotated[list[str], Xml(item="step")].'
            )
        options |= {key: value for key, value in vars(marker).items() if value is not None and value is not False}
    return Xml(**options) if options else None


def is_wrapper(origin: Any) -> bool:
    """Whether a generic type only says something about its argument, rather than holding values of it."""
    return origin in _WRAPPERS or getattr(origin, "_name", None) == "ReadOnly"


def resolve(owner: type, annotation: str | ForwardRef) -> Any:
    """The type that a postponed annotation stands for, with Any for each part that is not defined."""
    return _resolve(
        ast.Constant(annotation if isinstance(annotation, str) else annotation.__forward_arg__), Scope(owner)
    )


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def opened(owner: type, hint: Any) -> Any:
    """The type behind a postponed annotation or an alias."""
    if isinstance(hint, str | ForwardRef):
        return resolve(owner, hint)
    if type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            return hint.__value__
    return hint


def typed_dicts_in(owner: type, hint: Any, seen: tuple[Any, ...] = ()) -> Iterator[type]:
    """The TypedDicts that an annotation names, at any depth of its own."""
    if is_typed_dict(hint):
        yield hint
    elif type(hint) is not type and hint not in seen and (origin := get_origin(hint)) is not Literal:
        inside = (origin, *get_args(hint)[: 1 if origin is Annotated else None]) if origin else ()
        for part in inside or [opened(owner, hint)]:
            with suppress(NameError):  # a marker that is not defined says nothing of the type
                yield from typed_dicts_in(owner, part, (*seen, hint))


def _find(hint: Any, owner: type, on_field: bool, seen: tuple[Any, ...]) -> Iterator[tuple[Any, bool]]:
    if type(hint) is type or any(hint is outer for outer in seen):  # an alias may be recursive
        return
    seen = (*seen, hint)
    if isinstance(hint, str | ForwardRef) and on_field:
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        if text not in seen[:-1]:
            yield from _find(resolve(owner, text), owner, on_field, (*seen, text))
    elif type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            yield from _find(hint.__value__, owner, on_field, seen)
    elif origin := get_origin(hint):
        arguments = get_args(hint)
        yield from _find(origin, owner, on_field, seen)
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _find(argument, owner, on_field and is_wrapper(origin), seen)
        if origin is Annotated:
            yield from ((extra, on_field) for extra in arguments[1:] if extra is Xml or isinstance(extra, Xml))


def _resolve(node: ast.expr, scope: Scope) -> Any:
    """The type that an annotation stands for, with Any for each part that can't be resolved."""
    with suppress(Exception):  # rendering needs no types; a faulty marker raises again below
        return scope.resolve(ast.unparse(node))
    match node:
        case ast.Constant(value=str(text)):
            with suppress(SyntaxError):
                return _resolve(ast.parse(text.strip(), mode="eval").body, scope)
        case ast.BinOp(left=left, right=right):
            return Union[_resolve(left, scope), _resolve(right, scope)]  # noqa: UP007
        case ast.Subscript(value=head, slice=inside):
            parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            name = ast.unparse(head).rpartition(".")[2]
            if name == "Annotated" or _resolve(head, scope) is Annotated:
                return Annotated[(_resolve(parts[0], scope), *(_resolve_extra(part, scope) for part in parts[1:]))]
            if name in ("Optional", "Union", "Final", "Required", "NotRequired", "ReadOnly"):
                return Union[tuple(_resolve(part, scope) for part in parts)]  # noqa: UP007
    return Any


def _resolve_extra(node: ast.expr, scope: Scope) -> Any:
    """One of the extras of an `Annotated`. What may be a marker must resolve; the rest need not."""
    if isinstance(node, ast.Call) and not (ast.unparse(node.func).endswith("Xml") or _resolve(node.func, scope) is Xml):
        return _resolve(node, scope)
    return None if isinstance(node, ast.Constant) else scope.resolve(ast.unparse(node))


Adapter = Callable[[Any], Any]


def make_adapter(
    owner: type, name: str, annotation: Any, wrap: Callable[[type, dict[str, Any]], Any]
) -> Adapter | None:
    """The function that wraps each such dict in a field's value; None if there is none."""

    def adapter(hint: Any, outer: tuple[Any, ...]) -> Adapter | None:
        if not any(_has_markers(cls, set()) for cls in typed_dicts_in(owner, hint)):
            return None
        if hint in outer:
            raise unclear()
        outer, origin, arguments = (*outer, hint), get_origin(hint), get_args(hint)
        if is_typed_dict(cls := origin or hint):
            if any(adapter(argument, outer) for argument in arguments):
                raise unclear()
            return lambda value: wrap(cls, {str(k): v for k, v in value.items()}) if isinstance(value, dict) else value
        if origin is None:
            return adapter(opened(owner, hint), outer)
        if is_wrapper(origin):
            options = [each for each in arguments[: 1 if origin is Annotated else None] if not _is_flat(each)]
            if len(options) == 1:
                return adapter(options[0], outer)
        elif isinstance(origin, type) and issubclass(origin, Mapping):
            if each := adapter(arguments[-1], outer):
                return lambda value: {k: each(v) for k, v in value.items()} if isinstance(value, Mapping) else value
        elif origin is tuple and ... not in arguments:
            adapters = dict(enumerate(adapter(argument, outer) or _same for argument in arguments))
            return lambda value: _each_item(value, lambda index, item: adapters.get(index, _same)(item))
        elif isinstance(origin, type) and hasattr(origin, "__iter__") and (adapt := adapter(arguments[0], outer)):
            return lambda value: _each_item(value, lambda _, item: adapt(item))
        raise unclear()

    def unclear() -> TypeError:
        return TypeError(
            f"{owner.__qualname__}.{name}: its type does not tell which dicts are the TypedDict that has Xml(...) "
            "markers. Make that TypedDict a dataclass."
        )

    return adapter(annotation, ())


def _has_markers(cls: type, seen: set[type]) -> bool:
    """Whether a TypedDict, or one inside it, has a marker."""
    seen.add(cls)
    return any(
        read_marker(cls, name, hint) or any(_has_markers(each, seen) for each in {*typed_dicts_in(cls, hint)} - seen)
        for name, hint in own_annotations(cls).items()
    )


def _is_flat(hint: Any) -> bool:
    """Whether a type's values are never dicts or lists, so that in a union they can't be taken for them."""
    return hint in (NoneType, str, int, float, bool) or (isinstance(hint, type) and shown_fields(hint) is not None)


def _same(value: Any) -> Any:
    return value


def _each_item(items: Any, adapt: Callable[[int, Any], Any]) -> Any:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping) or shown_fields(type(items)):
        return items
    return [adapt(index, item) for index, item in enumerate(replay(items) if isinstance(items, Iterator) else items)]

"""The fields of a record: their markers, their values, and the one rule for which of them a model may see.

A field is kept from the model if its name starts with `_`, or if its class or any base marks it with
`Xml(hidden=True)`, `repr=False` or pydantic's `exclude=True`.
"""

import dataclasses
import re
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from inspect import ismemberdescriptor
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from .hints import (
    Declaration,
    Scope,
    Undefined,
    declarations,
    is_class_variable,
    is_typed_dict,
    opened,
    opened_deeply,
    origin_of,
    own_annotations,
    substitute,
)
from .untrusted import from_outside

Adapter = Callable[[Any], Any]
# "unlisted" is how `repr=False` hides a field: a model may still write one that has no default.
Visibility = Literal["shown", "unlisted", "hidden"]
F = TypeVar("F", bound=Callable[..., Any])

# No colons, which would name an undeclared namespace.
_ASCII_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_caches: list[Any] = []


@dataclass(frozen=True, kw_only=True)
class Xml:
    """How one field renders: `rules: Annotated[list[str], Xml(item="rule")]`.

    Args:
        tag: The name to use in place of the field's.
        item: The tag of each item, in place of `entry`.
        attribute: Write the field as an attribute of its owner's element.
        hidden: Keep the field from the model, in prompts, results and schemas, and in subclasses too.
        max_length: Cut each text in the field after this many characters, and mark the cut.
        priority: Let a budget cut the field. The field with the lowest number is cut first.
        table: Write a list of records or dicts, or a pandas DataFrame, as a table with a line for each row.
        untrusted: The field holds text or files from outside. Once a chat has read it, each call that is not
            read-only waits for approval. The XML stays the same.
    """

    tag: str | None = None
    item: str | None = None
    attribute: bool = False
    hidden: bool = False
    max_length: int | None = None
    priority: int | None = None
    table: bool = False
    untrusted: bool = False

    def __post_init__(self) -> None:
        for option, name in (("tag", self.tag), ("item", self.item)):
            if name is not None:
                check_name(option, name)
        if self.max_length is not None and not is_count(self.max_length):
            raise ValueError(f"max_length={self.max_length!r}: give a number of characters, 0 or more.")
        if self.attribute and self.item:
            raise ValueError("An attribute has no items: remove item= or attribute=True.")
        if self.priority is not None and type(self.priority) is not int:
            raise ValueError(f"priority={self.priority!r}: give a whole number. The lowest is cut first.")
        if self.attribute and (self.table or self.priority is not None):
            raise ValueError("Only an element can be a table or have a priority: remove attribute=True.")
        if self.table and self.item:
            raise ValueError("A table's rows have no tags: remove item= or table=True.")


def check_name(option: str, name: object) -> None:
    if type(name) is not str or not is_name(name):
        raise ValueError(f"{option}={name!r} is no XML name: use letters, digits, '_', '-' and '.', a letter first.")


def is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def is_name(text: str) -> bool:
    if text.isascii():
        return _ASCII_NAME.fullmatch(text) is not None
    if not text.isprintable() or not is_name("".join(char if char.isascii() else "a" for char in text)):
        return False
    # Parsers know fewer letters than Unicode does, so ask one.
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(f"<{text}/>", True)
    except expat.ExpatError:
        return False
    return True


def per_class(function: F) -> F:
    """Remember what the function works out for a class, until `forget_classes`."""
    cached = lru_cache(maxsize=4096)(function)
    _caches.append(cached)
    return cast(F, cached)


def forget_classes() -> None:
    for each in _caches:
        each.cache_clear()


def is_private_key(key: object) -> bool:
    """For names that are no field's. In document databases, `_id` is the key that the next call will need."""
    return isinstance(key, str) and key.startswith("_") and key != "_id"


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_mapping(cls: type) -> bool:
    """As `dict()` judges it, so that database rows count."""
    return hasattr(cls, "keys") and hasattr(cls, "__getitem__")


def is_pydantic_model(cls: type) -> bool:
    return hasattr(cls, "model_validate_json") and hasattr(cls, "model_fields")


def is_pydantic_class(cls: type) -> bool:
    return is_pydantic_model(cls) or "__pydantic_fields__" in vars(cls)


def pydantic_config(cls: type) -> Mapping[str, Any]:
    return getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})


def pydantic_fields(cls: type) -> Mapping[str, Any]:
    return getattr(cls, "model_fields" if is_pydantic_model(cls) else "__pydantic_fields__", {})


def computed_fields(cls: type) -> dict[str, Any]:
    decorators = getattr(getattr(cls, "__pydantic_decorators__", None), "computed_fields", {})
    return {name: decorator.info for name, decorator in decorators.items()}


@per_class
def aliases_of(cls: type, as_data: bool) -> dict[str, str]:
    """The keys that pydantic gives a class's fields in JSON that it writes or, with `as_data`, reads."""
    attribute = "validation_alias" if as_data else "serialization_alias"
    aliases = {name: getattr(info, attribute) for name, info in pydantic_fields(cls).items()}
    aliases |= {name: info.alias for name, info in computed_fields(cls).items()}
    return {name: alias for name, alias in aliases.items() if isinstance(alias, str)}


@per_class
def declared_fields(cls: Any) -> tuple[str, ...] | None:
    """All fields of a dataclass, TypedDict, NamedTuple, attrs or pydantic class; None for other classes."""
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    elif is_named_tuple(cls):
        names = list(cls._fields)
    elif is_typed_dict(cls):
        names = list(own_annotations(cls))
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__]
    elif is_pydantic_model(cls):
        names = list(cls.model_fields)
    else:
        return None
    return (*names, *computed_fields(cls))


class Field(NamedTuple):
    """What a class says of one attribute. Its value must go through `adapt` before it is shown."""

    visibility: Visibility
    marker: Xml = Xml()
    adapt: Adapter | None = None


@per_class
def field_of(cls: type, name: str) -> Field:
    """Raises NameError for a marker that can't be read, and TypeError for one in the wrong place."""
    # A TypedDict's keys are data, and a NamedTuple's `_1` is a column whose name was no identifier.
    if name.startswith("_") and not (is_typed_dict(cls) or is_named_tuple(cls)):
        return Field("hidden")
    where, hints = f"{cls.__qualname__}.{name}", _hints_of(cls, name)
    if any(marks_hidden(hint, scope) for hint, scope in hints):
        return Field("hidden")
    if any(_is_unlisted(base, name) for base in cls.__mro__):
        return Field("unlisted")
    markers = [_marker(hint, scope, where) for hint, scope in hints]
    adapters = (adapter_for(hint, scope, where) for hint, scope in hints)
    marker = markers[0] if markers else Xml()
    adapt = next(filter(None, adapters), None)
    is_marked = any(each.untrusted for each in markers)  # as with `hidden`, a subclass can't take it back
    if is_marked or (name in computed_fields(cls) and _stores_untrusted(cls)):
        return Field("shown", replace(marker, untrusted=True), untrusted_adapter(adapt))
    return Field("shown", marker, adapt)


def _stores_untrusted(cls: type) -> bool:
    """Whether a computed field may be made from an untrusted one."""
    return any(field_of(cls, name).marker.untrusted for name in pydantic_fields(cls))


def untrusted_adapter(adapt: Adapter | None) -> Adapter:
    if adapt is None:
        return from_outside
    return lambda value: from_outside(adapt(value))


@per_class
def has_untrusted_field(cls: type) -> bool:
    return any(field_of(cls, name).marker.untrusted for name in declared_fields(cls) or ())


def markers_in(hint: Any, scope: Scope) -> list[Xml]:
    """The markers around a type and around its arguments, at any depth."""
    return [item for item in opened_deeply(hint, scope).metadata if isinstance(item, Xml)]


def names_untrusted(hint: Any, scope: Scope, seen: set[type]) -> bool:
    """Whether a hint, or a field of a class that it names, is marked untrusted at any depth."""
    if any(marker.untrusted for marker in markers_in(hint, scope)):
        return True
    for cls in map(origin_of, opened_deeply(hint, scope).types):
        if not isinstance(cls, type) or isinstance(cls, Undefined) or cls in seen:
            continue
        seen.add(cls)
        names = declared_fields(cls) or {name for base in cls.__mro__ for name in own_annotations(base)}
        if any(names_untrusted(*each, seen) for name in names for each in _hints_of(cls, name)):
            return True
    return False


def is_shown(cls: type, name: str) -> bool:
    return field_of(cls, name).visibility == "shown"


@per_class
def shown_fields(cls: type) -> tuple[str, ...]:
    return tuple(name for name in declared_fields(cls) or () if is_shown(cls, name))


def shows_key(cls: type, key: object) -> bool:
    """The same for a key of what a class's `to_dict()` or serializer gives."""
    if key == "_id":
        return not any(marks_hidden(*each) for each in _hints_of(cls, "_id"))
    return not isinstance(key, str) or is_shown(cls, key)


@per_class
def attribute_for_key(cls: type, key: str, names: tuple[str, ...]) -> str | None:
    """Which of a record's attributes a key of its dict stands for; None if that may be a hidden one.

    A key may be an alias, or the name in another style, as `apiKey` is for `api_key`.
    """
    meant = [name for name, alias in aliases_of(cls, False).items() if alias == key]
    if key in names:
        meant.insert(0, key)
    meant = meant or [name for name in names if _letters(name) == _letters(key)]
    # Whoever gives `_total` as "total" means to show it.
    if not all(shows_key(cls, name) for name in meant if not name.startswith("_")) or not shows_key(cls, key):
        return None
    return meant[0] if meant else key


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


class Fields:
    """The values that a record shows, by name, and the class whose markers hold for them."""

    __slots__ = ("cls", "values")

    def __init__(self, cls: type, values: dict[str, Any]) -> None:
        self.cls = cls
        self.values = values


def read_attributes(record: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(record, name, None) for name in names}


def shown_part(cls: type, values: Mapping[str, Any]) -> Fields:
    shown = _shown_of(cls, tuple(values))
    return Fields(cls, {name: adapt(values[name]) if adapt else values[name] for name, adapt in shown})


@per_class
def _shown_of(cls: type, names: tuple[str, ...]) -> list[tuple[str, Adapter | None]]:
    """Those of the names that the class shows, the declared ones first."""
    ordered = dict.fromkeys([*(name for name in shown_fields(cls) if name in names), *names])
    return [(name, field_of(cls, name).adapt) for name in ordered if shows_key(cls, name)]


def adapted(cls: type, name: str, value: Any) -> Any:
    adapt = field_of(cls, name).adapt
    return adapt(value) if adapt else value


def later_attributes(prompt: Any) -> list[str]:
    """The public attributes of an instance that its class does not declare."""
    cls = type(prompt)
    return [name for name in getattr(prompt, "__dict__", ()) if _is_undeclared(cls, name)]


@per_class
def _is_undeclared(cls: Any, name: str) -> bool:
    if name.startswith("_") or name in (declared_fields(cls) or ()):
        return False
    is_constant = name in cls.__dataclass_fields__ and is_class_variable(cls.__dataclass_fields__[name].type)
    return not is_constant and not isinstance(getattr(cls, name, None), cached_property)


def stored_attributes(value: Any) -> dict[str, Any]:
    """What an instance stores, and the defaults that its class declares."""
    found = {name: getattr(value, name) for name in _slots_and_defaults(type(value)) if hasattr(value, name)}
    return found | getattr(value, "__dict__", {})


@per_class
def _slots_and_defaults(cls: type) -> list[str]:
    names = []
    for base in reversed(cls.__mro__):
        annotated = [name for name, hint in own_annotations(base).items() if not is_class_variable(hint)]
        names += [name for name, each in vars(base).items() if name in annotated or ismemberdescriptor(each)]
    return [name for name in names if not name.endswith("__")]


def marks_hidden(hint: Any, scope: Scope) -> bool:
    return any(isinstance(item, Xml) and item.hidden for item in opened(hint, scope).metadata)


def _hints_of(cls: type, name: str) -> list[tuple[Any, Scope]]:
    found = declarations(cls, name)
    if computed := computed_fields(cls).get(name):
        getter = getattr(computed.wrapped_property, "fget", None) or computed.wrapped_property.func
        found.insert(0, Declaration(getter.__annotations__.get("return", computed.return_type), Scope(getter), {}))
    elif info := pydantic_fields(cls).get(name):  # pydantic has resolved it, and filled in the type variables
        found[:1] = [Declaration(Annotated[info.annotation, *info.metadata, None], Scope(cls), {})]
    return [(substitute(scope.resolve_partly(annotation), variables), scope) for annotation, scope, variables in found]


def _is_unlisted(cls: type, name: str) -> bool:
    by_attrs = {field.name: field for field in getattr(cls, "__attrs_attrs__", ())}
    for fields in (getattr(cls, "__dataclass_fields__", {}), by_attrs, pydantic_fields(cls), computed_fields(cls)):
        # With attrs, `repr` may be a function, which is the usual way to mask a password.
        if (field := fields.get(name)) and (not field.repr or callable(field.repr) or getattr(field, "exclude", None)):
            return True
    return False


def _marker(hint: Any, scope: Scope, where: str) -> Xml:
    """The markers around a field's type, merged."""
    metadata = opened(hint, scope).metadata
    inner = opened_deeply(hint, scope).metadata[len(metadata) :]
    if unknown := next(filter(_is_unknown, metadata + inner), None):
        raise _unreadable(where, unknown)
    if any(item is Xml for item in metadata + inner) or any(isinstance(item, Xml) for item in inner):
        raise TypeError(
            f"{where}: Xml(...) goes, with its options, around the field's whole type, "
            'as in Annotated[list[str], Xml(item="step")].'
        )
    options = (pair for item in metadata if isinstance(item, Xml) for pair in vars(item).items())
    return Xml(**{option: value for option, value in options if value is not None and value is not False})


def _is_unknown(hint: Any) -> bool:
    """Whether a hint is a name that is not defined, and so could be or hold a marker. `decimal.Decimal` can't."""
    if not isinstance(hint, Undefined):
        return False
    module, dot, _ = hint.__name__.partition(".")
    return not dot or module not in sys.stdlib_module_names


def _unreadable(where: str, unknown: type) -> NameError:
    forget_classes()  # the name may be defined by the next try
    return NameError(
        f"{where}: can't tell whether the field is hidden, as {unknown.__name__} can't be evaluated at run time. "
        "Define or import it at module level, outside `if TYPE_CHECKING`."
    )


@dataclass(eq=False)
class Typed:
    """A value, and what its hint says: the TypedDict that it is, or the adapter for the item at each index."""

    value: Any
    typed_dict: type | None
    adapter_at: Callable[[int], Adapter]


def adapter_for(hint: Any, scope: Scope, where: str, *, is_result: bool = False) -> Adapter | None:
    """The function that applies to a value what only its hint can tell; None if there is no such thing.

    It wraps what is or holds a TypedDict with markers, and raises where an undefined name could hide the value.
    A result can't be hidden whole, so there that is only a dict, which could be a TypedDict with a hidden key.
    """
    if not _may_have_markers(hint, scope, set()):
        return None
    types = opened(hint, scope).types
    classes = [each for each in types if isinstance(origin_of(each), type)]
    mappings = [each for each in classes if issubclass(origin_of(each), Mapping)]
    collections = [each for each in classes if issubclass(origin_of(each), Iterable) and get_args(each)]
    unknown = next(filter(_is_unknown, types), None)
    most_arguments = max(map(len, map(get_args, types)))

    @cache
    def adapter_at(index: int) -> Adapter:
        """For the item at an index or, with -1, for a mapping's values."""
        hints = [_hint_at(each, index) for each in (mappings if index < 0 else collections)]
        return adapter_for(Union[tuple(hints)], scope, where, is_result=is_result) or (lambda item: item)  # noqa: UP007

    def adapt_mapping(value: Any) -> Any:
        meant = [each for each in mappings if _may_have_keys(origin_of(each), value)] or mappings
        if not _names_marked_dict((each for each in meant if is_typed_dict(origin_of(each))), scope):
            return {key: adapter_at(-1)(item) for key, item in dict(value).items()}
        if len(meant) > 1:
            refuse_if_marked(meant)
        refuse_if_marked(get_args(meant[0]))
        return Typed(value, origin_of(meant[0]), adapter_at)

    def refuse_if_marked(hints: Iterable[Any]) -> None:
        if _names_marked_dict(hints, scope):
            raise TypeError(
                f"{where}: its type does not tell which dicts are the TypedDict that has Xml(...) markers. "
                "Make that TypedDict a dataclass."
            )

    def adapt(value: Any) -> Any:
        cls = type(value)
        if declared_fields(cls) is not None:  # a generic record's fields don't know what its variables stand for
            refuse_if_marked(inner for each in types if get_origin(each) in cls.__mro__ for inner in get_args(each))
        elif mappings and is_mapping(cls):
            return adapt_mapping(value)
        elif collections and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            return Typed(value, None, lambda index: adapter_at(min(index, most_arguments)))
        # An undefined name is no alias if the value's class, or one of its bases, is called so.
        names = {origin_of(each).__name__.rpartition(".")[2] for each in classes}
        if is_result and (cls is not dict or any(hasattr(typing, name) for name in names)):
            return value
        if unknown and value is not None and not any(base.__name__ in names for base in cls.__mro__):
            raise _unreadable(where, unknown)
        return value

    return adapt


def _hint_at(container: Any, index: int) -> Any:
    arguments = [each for each in get_args(container) if each is not ...] or [Any]
    if get_origin(container) is not tuple:
        index = min(index, 0)
    return arguments[min(index, len(arguments) - 1)]


def _names_marked_dict(hints: Iterable[Any], scope: Scope) -> bool:
    types = (each for hint in hints for each in opened_deeply(hint, scope).types)
    return any(is_typed_dict(origin_of(each)) and _may_have_markers(each, scope, set()) for each in types)


def _may_have_markers(hint: Any, scope: Scope, seen: set[type]) -> bool:
    """Whether a hint names, at any depth, what is not defined, or a TypedDict that has a marker."""
    for cls in map(origin_of, opened_deeply(hint, scope).types):
        if _is_unknown(cls):
            return True
        if is_typed_dict(cls) and cls not in seen:
            seen.add(cls)
            for field in (each for name in own_annotations(cls) for each in _hints_of(cls, name)):
                is_marked = marks_hidden(*field) or _marker(*field, cls.__qualname__) != Xml()
                if is_marked or _may_have_markers(*field, seen):
                    return True
    return False


def _may_have_keys(cls: type, value: Any) -> bool:
    return not is_typed_dict(cls) or set(value.keys()) <= own_annotations(cls).keys()

"""From a type hint to its codec."""

import collections
import sys
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin

from ..hints import Scope
from ..schema import Schema, Shape, encoders, to_json
from ..values import is_named_tuple
from . import _codecs as codecs
from ._annotated import annotate, described, is_pydantic_field, pydantic_adapter, validated_by
from ._codecs import ANY, SCALARS, Codec, choice_codec, library_codec
from ._fields import EMPTY, Field, class_summary, is_pydantic_class, is_record, is_typed_dict, record_fields, substitute

T = TypeVar("T")

INJECTED = type("Injected", (), {"__repr__": lambda _: "Injected"})()

_SEQUENCES = {list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable}
_SETS = {set: set, frozenset: frozenset, abc.Set: frozenset, abc.MutableSet: set}
_MAPPINGS = {dict, abc.Mapping, abc.MutableMapping}
_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_MAX_CACHED = 1024

_taught: dict[type, Codec] = {}
_records: dict[type, Codec] = {}


def register_type(
    cls: type[T],
    *,
    source: Any = str,
    decode: Callable[[Any], T] | None = None,
    encode: Callable[[T], Any] = str,
) -> None:
    """Let tools defined from now on take and return a class of your own.

    Args:
        cls: The class.
        source: The supported type that the model writes. `Annotated` adds a description or constraints.
        decode: Makes an instance from a `source` value, or raises ValueError. By default, the class itself.
        encode: Turns an instance back into a `source` value.
    """
    compiler = Compiler()
    codec = compiler.compile(source, Scope(cls))
    if compiler.definitions:
        raise TypeError(f"The source of {cls.__name__} is recursive; use a type that does not refer to itself.")
    _taught[cls] = codecs.converted(codec, decode or cls)
    encoders[cls] = encode
    _records.clear()


def _empty_maker(hint: Any) -> Callable[[], Any] | None:
    """A defaultdict's factory, for the types of value that have an obvious empty one."""
    cls, arguments = get_origin(hint) or hint, get_args(hint)
    if cls is Annotated:
        return _empty_maker(arguments[0])
    if cls is collections.defaultdict:
        return partial(cls, _empty_maker(arguments[1]) if arguments else None)
    return cls if cls in (list, set, dict, str, int, float, bool, collections.Counter, collections.deque) else None


class Compiler:
    """Makes the codecs of one schema document. Raises TypeError for an unsupported type."""

    def __init__(self) -> None:
        self.definitions: Schema = {}
        self._document = {"$defs": self.definitions}
        self._finished: dict[str, Codec] = {}
        self._entered: list[Any] = []
        self._recursive: list[tuple[Any, str]] = []
        self._references = self._taught_uses = 0
        self._record_hint: Any = None  # the record whose fields are being compiled
        self._in_model = False

    def compile(self, hint: Any, scope: Scope) -> Codec:
        hint = type(None) if hint is None else hint
        origin, arguments = get_origin(hint) or hint, get_args(hint)
        if isinstance(origin, type) and (known := _taught.get(origin) or SCALARS.get(origin)):
            self._taught_uses += origin in _taught
            return known
        if isinstance(hint, str | ForwardRef):
            name = hint if isinstance(hint, str) else hint.__forward_arg__
            return self._named(name, name, lambda: self.compile(scope.resolve(hint), scope))
        if origin is Annotated:
            return self._annotated(hint, scope)
        if origin is Union or origin is UnionType:
            members = [self.compile(member, scope) for member in arguments if member is not type(None)]
            codec = members[0] if len(members) == 1 else codecs.union_codec(members, self._document)
            return codecs.optional_codec(codec) if len(members) < len(arguments) else codec
        special = None if isinstance(origin, type) else getattr(origin, "_name", None)
        if origin is Literal or special == "Literal":
            return choice_codec(arguments)
        if special == "Self" and self._record_hint:
            return self.compile(self._record_hint, scope)
        if special in _QUALIFIERS or special == "LiteralString":
            return self.compile(arguments[0] if arguments else str, scope)
        if isinstance(hint, TypeVar):
            return self.compile(Union[hint.__constraints__ or hint.__bound__ or Any], scope)  # noqa: UP007
        if hasattr(hint, "__supertype__"):
            return self.compile(hint.__supertype__, scope)
        if type(origin).__name__ == "TypeAliasType":
            if origin.__name__ == "JsonValue" and origin.__module__.startswith("pydantic"):
                return ANY
            value = substitute(origin.__value__, dict(zip(origin.__type_params__, arguments, strict=False)))
            return self._named(hint, origin.__name__, lambda: self.compile(value, Scope(origin, scope)))
        if isinstance(origin, type) and (found := self._class(hint, origin, arguments, scope)):
            return found
        raise TypeError(
            f"{getattr(hint, '__name__', hint)} is not a type that a model can write. Use a supported type or a "
            "dataclass, teach it with register_type(), or mark the parameter Injected[...] if the app supplies it"
        )

    def fields(self, fields: list[Field], others: Codec | None = None) -> Codec:
        """A codec from an object to a dict of these fields. Every field's problem is reported at once."""
        properties, required, problems, fillers = {}, [], [], {}
        for field in fields:
            hint = Annotated[field.hint, field.default] if is_pydantic_field(field.default) else field.hint
            default, is_required = field.default, field.required
            for info in filter(is_pydantic_field, getattr(hint, "__metadata__", ())):
                if info is field.default:
                    default, is_required = EMPTY, True
                if not info.is_required() and (info is field.default or field.required):
                    default, is_required, fillers[field.name] = info.default, False, info
            try:
                properties[field.name] = self.field(field._replace(hint=hint, default=default))
            except TypeError as error:
                problems.append(str(error))
            if is_required:
                required.append(field.name)
        if problems:
            raise TypeError("; ".join(problems))
        codec = codecs.object_codec(properties, required, others)

        def fill(given: dict[str, Any]) -> dict[str, Any]:
            absent = {name: info for name, info in fillers.items() if name not in given}
            return given | {name: info.get_default(call_default_factory=True) for name, info in absent.items()}

        return codecs.converted(codec, fill) if fillers else codec

    def field(self, field: Field) -> Codec:
        try:
            return self._with_default(self._annotated(field.hint, field.scope, field.description), field.default)
        except (TypeError, NameError) as error:
            raise (TypeError if isinstance(error, TypeError) else NameError)(f"{field.name}: {error}") from None

    def _annotated(self, hint: Any, scope: Scope, description: str = "") -> Codec:
        """A description in Annotated beats the docstring's, which beats the type's own."""
        base, *metadata = get_args(hint) if get_origin(hint) is Annotated else [hint]
        if any(item is INJECTED for item in metadata):
            raise TypeError("Injected must be the outermost part of a tool parameter's type")
        codec = described(self.compile(base, scope), description)
        return annotate(codec, base, metadata, self._document, in_model=self._in_model) if metadata else codec

    def _with_default(self, codec: Codec, default: Any) -> Codec:
        """Publish a default that is a value of the type, and not a sentinel."""

        def refuse(value: Any) -> None:
            raise ValueError

        if default is not EMPTY and default is not None and not type(default).__module__.startswith("attr."):
            with suppress(ValueError):
                value = to_json(default, refuse)
                if type(default) in SCALARS or Shape(codec.schema, self._document).distance(value) == 0:
                    return Codec({**codec.schema, "default": value}, codec.decode)
        return codec

    def _class(self, hint: Any, cls: Any, arguments: tuple[Any, ...], scope: Scope) -> Codec | None:
        def argument(index: int) -> Codec:
            return self.compile(arguments[index], scope) if arguments else ANY

        if issubclass(cls, Enum):
            return choice_codec(cls)
        if scalar := library_codec(cls):
            return scalar
        if cls in _SEQUENCES or cls is collections.deque:
            return codecs.array_codec(argument(0), list if cls in _SEQUENCES else cls)
        if cls in _SETS:
            if arguments and getattr(get_origin(arguments[0]) or arguments[0], "__hash__", True) is None:
                raise TypeError("a set's items must be hashable; use a list, or a frozen dataclass")
            return codecs.set_codec(argument(0), _SETS[cls])
        if cls is tuple:
            if arguments[1:] == (...,) or not hasattr(hint, "__args__"):
                return codecs.array_codec(argument(0), tuple)
            return codecs.tuple_codec([self.compile(each, scope) for each in arguments], len(arguments))
        if cls in _MAPPINGS or cls is collections.OrderedDict:
            mapping = codecs.mapping_codec(argument(0), argument(1))
            return mapping if cls in _MAPPINGS else codecs.converted(mapping, cls)
        if cls is collections.Counter:
            return codecs.converted(codecs.mapping_codec(argument(0), SCALARS[int]), cls)
        if cls is collections.defaultdict:
            build: Any = partial(cls, _empty_maker(arguments[1]) if arguments else None)
            return codecs.converted(codecs.mapping_codec(argument(0), argument(1)), build)
        if is_record(cls):
            return self._cached_record(hint, cls, arguments, scope)
        if self._in_model or (hasattr(cls, "__get_pydantic_core_schema__") and "pydantic" in sys.modules):
            return self._by_pydantic(hint)  # such as HttpUrl
        if cls in (bytes, bytearray):  # as text, since models can't write base64, and guessing at it would misread some
            return codecs.converted(SCALARS[str], lambda text: cls(text, "utf-8"))
        if issubclass(cls, str) and cls.__init__ is str.__init__:
            return codecs.converted(SCALARS[str], cls)
        return None

    def _by_pydantic(self, hint: Any) -> Codec | None:
        from ._handwritten import handwritten_codec

        try:
            adapter = pydantic_adapter(hint)
            schema = {key: value for key, value in adapter.json_schema().items() if key != "title"}
        except Exception:  # its errors for a type with no JSON form have no common base
            return None
        return validated_by(ANY if "$defs" in schema else handwritten_codec(schema), adapter.validate_json)

    def _cached_record(self, hint: Any, cls: type, arguments: tuple[Any, ...], scope: Scope) -> Codec:
        if not arguments and (known := _records.get(cls)):
            return known
        uses, outer = (self._references, self._taught_uses), (self._record_hint, self._in_model)
        self._record_hint, self._in_model = hint, is_pydantic_class(cls)
        try:
            codec = self._named(hint, cls.__name__, lambda: self._record(cls, arguments, scope))
        finally:
            self._record_hint, self._in_model = outer
        if not arguments and uses == (self._references, self._taught_uses):  # a cached one would hide those
            if len(_records) >= _MAX_CACHED:
                _records.clear()
            _records[cls] = codec
        return codec

    def _record(self, cls: Any, arguments: tuple[Any, ...], scope: Scope) -> Codec:
        fields, taught_uses = record_fields(cls, arguments, scope), self._taught_uses
        is_root_model = getattr(cls, "__pydantic_root_model__", False)
        codec = self.field(fields[0]) if is_root_model else self.fields(fields)
        if is_pydantic_class(cls) and taught_uses == self._taught_uses:
            codec = validated_by(codec, pydantic_adapter(cls).validate_json)
        elif is_pydantic_class(cls):  # pydantic can't build our taught types from JSON
            codec = codecs.converted(codec, pydantic_adapter(cls).validate_python)
        elif not is_typed_dict(cls):
            codec = codecs.converted(codec, lambda values: cls(**values))
        if is_named_tuple(cls):
            codec = codecs.union_codec([codec, codecs.row_codec(codec)], self._document)
        return described(codec, class_summary(cls)[0])

    def _named(self, key: Any, name: str, build: Callable[[], Codec]) -> Codec:
        """Build a type that may contain itself. It is written in place unless it does."""

        def definition() -> str | None:
            return next((known_name for known, known_name in self._recursive if known == key), None)

        if definition() is None and key in self._entered:
            name = "".join(letter if letter.isalnum() and letter.isascii() else "_" for letter in name)
            taken = any(name == known_name for _, known_name in self._recursive)
            self._recursive.append((key, f"{name}_{len(self._recursive)}" if taken else name))
        elif definition() is None:
            self._entered.append(key)
            try:
                codec = build()
            finally:
                self._entered.pop()
            if (defined := definition()) is None:
                return codec
            self._finished[defined], self.definitions[defined] = codec, codec.schema
        self._references += 1
        return codecs.reference_codec(definition() or name, self._finished)

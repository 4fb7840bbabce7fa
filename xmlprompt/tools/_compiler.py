"""From a type hint to its codec."""

import collections
import re
import sys
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import filterfalse
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from ..fields import (
    adapter_for,
    aliases_of,
    declared_fields,
    forget_classes,
    is_named_tuple,
    is_pydantic_class,
    per_class,
    pydantic_config,
)
from ..hints import QUALIFIERS, Scope, alias_value, declarations, is_alias, is_typed_dict, origin_of, special_form
from ..libraries import serialized_fields
from ..schema import IGNORES_OTHERS, Schema, Shape, to_data, to_json
from ..values import encoders, kind_of
from . import _codecs as codecs
from ._codecs import ANY, SCALARS, Codec, choice_codec, library_codec
from ._fields import (
    EMPTY,
    Field,
    annotate,
    class_summary,
    described,
    examples_of,
    is_pydantic_field,
    is_skipped,
    needs_pydantic,
    pydantic_adapter,
    record_fields,
    reserved_keys,
    unpacked,
    validated_by,
)

T = TypeVar("T")

INJECTED = type("Injected", (), {"__repr__": lambda _: "Injected"})()

_SEQUENCES = {list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable}
_SETS = {set: set, frozenset: frozenset, abc.Set: frozenset, abc.MutableSet: set}
_MAPPINGS = {dict, abc.Mapping, abc.MutableMapping}

_registered: dict[type, Codec] = {}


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
        encode: Turns an instance back into a `source` value, for results and prompts.
    """
    compiler = Compiler()
    codec = compiler.compile(source, Scope(cls))
    if compiler.definitions:
        raise TypeError(f"The source of {cls.__name__} is recursive; use a type that does not refer to itself.")
    _registered[cls] = codecs.converted(codec, decode or cls)
    if encode is not str or cls.__str__ is not object.__str__:  # a repr could spell out a hidden field
        encoders[cls] = encode
    forget_classes()


@per_class
def _record_codecs(cls: type) -> dict[bool, Codec]:
    """The codecs made of a record so far, by whether it stood in a pydantic model."""
    return {}


def _maker(hint: Any) -> Callable[..., Any] | None:
    """What makes a value of a type that has an obvious empty one, as a defaultdict needs."""
    cls, arguments = origin_of(hint), get_args(hint)
    if cls is Annotated:
        return _maker(arguments[0])
    if cls is collections.defaultdict:
        return partial(cls, _maker(arguments[1]) if arguments else None)
    return cls if cls in (list, set, dict, str, int, float, bool, collections.Counter, collections.deque) else None


def _with_pydantic_default(field: Field) -> tuple[Field, Any]:
    """Outside a model, a pydantic `Field` may hold the default. Gives that `Field` too, since we must apply it."""
    given, holder = field, None
    if is_pydantic_field(field.default):
        field = field._replace(hint=Annotated[field.hint, field.default], default=EMPTY, required=True)
    for info in filter(is_pydantic_field, getattr(field.hint, "__metadata__", ())):
        if not info.is_required() and (info is given.default or given.required):
            field, holder = field._replace(default=info.default, required=False), info
        if (info.exclude or not info.repr) and field.visibility == "shown":
            field = field._replace(visibility="unlisted")
    return field, holder


def _is_shown_as_written(cls: type) -> bool:
    """Whether a record in a result has the form in which a model would write it."""
    has_serializers = is_pydantic_class(cls) and serialized_fields(cls)[0] != set()
    if has_serializers or aliases_of(cls, True) != aliases_of(cls, False):
        return False
    return is_typed_dict(cls) or kind_of(cls)[0] != "stand-in"


class Audience(NamedTuple):
    """Whom a schema is for, if not for a model that writes arguments. It goes to a `Compiler`, or in an `Annotated`."""

    reads: bool = False  # the schema describes results; otherwise a person writes the values
    from_text: Mapping[type, Callable[[str], Any]] = {}  # further types that they may write


class Compiler:
    """Makes the codecs of one schema document. Raises TypeError for an unsupported type."""

    def __init__(self, audience: Audience | None = None) -> None:
        self._audience = audience
        self.definitions: Schema = {}
        self._document = {"$defs": self.definitions}
        self._finished: dict[str, Codec] = {}
        self._entered: list[Any] = []
        self._recursive: list[tuple[Any, str]] = []
        self._references = self._registered_uses = 0
        self._in_model = False  # pydantic will build the value, so the codec only judges the JSON

    def compile(self, hint: Any, scope: Scope) -> Codec:
        hint = type(None) if hint is None else hint
        origin = origin_of(hint)
        if isinstance(origin, type) and (known := _registered.get(origin) or SCALARS.get(origin)):
            self._registered_uses += origin in _registered
            return known
        if self._audience and isinstance(origin, type) and origin in self._audience.from_text:
            self._registered_uses += 1
            return codecs.converted(SCALARS[str], self._audience.from_text[origin])
        if isinstance(hint, str | ForwardRef):
            name = hint if isinstance(hint, str) else hint.__forward_arg__
            return self._named(name, name, lambda: self.compile(scope.resolve(hint), scope))
        if origin is Annotated:
            return self._annotated(hint, scope)
        arguments = get_args(hint)
        if origin is Union or origin is UnionType:
            arguments = tuple(filterfalse(is_skipped, arguments)) or arguments
            members = [self.compile(member, scope) for member in arguments if member is not type(None)]
            codec = members[0] if len(members) == 1 else codecs.union_codec(members, self._document)
            return codecs.optional_codec(codec) if len(members) < len(arguments) else codec
        special = special_form(origin)
        if origin is Literal or special == "Literal":
            return choice_codec(arguments)
        if special == "Self" and (records := [each for each, _ in self._entered if isinstance(origin_of(each), type)]):
            return self.compile(records[-1], scope)
        if special in QUALIFIERS or special == "LiteralString":
            return self.compile(arguments[0] if arguments else str, scope)
        if isinstance(hint, TypeVar):
            return self.compile(Union[hint.__constraints__ or hint.__bound__ or Any], scope)  # noqa: UP007
        if hasattr(hint, "__supertype__"):
            return self.compile(hint.__supertype__, scope)
        if is_alias(origin):
            if origin.__name__ == "JsonValue" and origin.__module__.startswith("pydantic"):
                return ANY
            value = alias_value(origin, arguments)
            return self._named(hint, origin.__name__, lambda: self.compile(value, Scope(origin, scope)))
        if isinstance(origin, type) and (found := self._class(hint, origin, arguments, scope)):
            return found
        raise TypeError(
            f"{getattr(hint, '__name__', hint)} is not a type that a model can write. Use a supported type or a "
            "dataclass, teach it with register_type(), or mark the parameter Injected[...] if the app supplies it"
        )

    def fields(
        self, fields: list[Field], others: Codec | None = None, is_reserved: Callable[[str], bool] = lambda name: False
    ) -> Codec:
        """A codec from an object to a dict of these fields. Every field's problem is reported at once.

        `others` takes any further key, except the reserved ones and those of fields that the model may not see.
        """
        properties, required, problems = {}, [], []
        pydantic_defaults: dict[str, Any] = {}
        for field in fields:
            if not self._in_model:
                field, info = _with_pydantic_default(field)
                if info:
                    pydantic_defaults[field.name] = info
            try:
                if not self._is_offered(field):
                    continue
                properties[field.name] = self.field(field)
            except TypeError as error:
                problems.append(str(error))
            if field.required:
                required.append(field.name)
        if problems:
            raise TypeError("; ".join(problems))
        names = {field.name for field in fields}
        codec = codecs.object_codec(properties, required, others, lambda key: key in names or is_reserved(key))

        def fill(given: dict[str, Any]) -> dict[str, Any]:
            absent = {name: info for name, info in pydantic_defaults.items() if name not in given}
            return given | {name: info.get_default(call_default_factory=True) for name, info in absent.items()}

        return codecs.converted(codec, fill) if pydantic_defaults else codec

    def _is_offered(self, field: Field) -> bool:
        """A field that may not be seen keeps its default. One that has none must be written, but not by a model."""
        is_hidden = field.visibility == "hidden" or is_skipped(field.hint)
        if field.visibility == "shown" and not is_hidden:
            return True
        if self._audience:
            return field.required and not self._audience.reads
        if is_hidden and field.required:
            raise TypeError(f"{field.name} is hidden, so the model can't write it; give it a default")
        return field.required

    def field(self, field: Field) -> Codec:
        try:
            return self._with_default(self._annotated(field.hint, field.scope, field.description), field)
        except TypeError as error:
            raise TypeError(f"{field.name}: {error}") from None
        except NameError as error:
            raise NameError(f"{field.name}: {error}") from None

    def _annotated(self, hint: Any, scope: Scope, description: str = "") -> Codec:
        """A description in Annotated beats the docstring's, which beats the type's own."""
        if get_origin(hint) is not Annotated:
            return described(self.compile(hint, scope), description)
        base, *metadata = get_args(hint)
        if any(item is INJECTED for item in unpacked(metadata)):
            raise TypeError("Injected must be the outermost part of a tool parameter's type")
        self._audience = next((item for item in metadata if isinstance(item, Audience)), self._audience)
        in_model = self._in_model

        def build() -> Codec:
            codec = described(self.compile(base, scope), description)
            return annotate(codec, metadata, self._document, in_model=in_model)

        return self._built_by_pydantic(hint, build) if not in_model and needs_pydantic(metadata) else build()

    def _built_by_pydantic(self, hint: Any, build: Callable[[], Codec]) -> Codec:
        registered_uses, self._in_model = self._registered_uses, True
        try:
            codec = build()
        finally:
            self._in_model = False
        return validated_by(codec, pydantic_adapter(hint), from_json=registered_uses == self._registered_uses)

    def _with_default(self, codec: Codec, field: Field) -> Codec:
        """Publish a default that is a value of the type, is no sentinel, and hides nothing."""
        default = field.default
        if default is EMPTY or default is None or type(default).__module__.startswith("attr."):
            return codec
        if type(default) in (bool, str):
            return codec.with_keywords(default=default)
        with suppress(TypeError, NameError, ValueError):
            if type(default) not in SCALARS and default and adapter_for(field.hint, field.scope, field.name):
                return codec
            value = to_data(default)
            fits = type(default) in SCALARS or Shape(codec.schema, self._document).distance(value) == 0
            if fits and (isinstance(default, Enum) or value == to_json(default)):  # __prompt__ may keep some back
                return codec.with_keywords(default=value)
        return codec

    def _class(self, hint: Any, cls: Any, arguments: tuple[Any, ...], scope: Scope) -> Codec | None:
        def argument(index: int) -> Codec:
            return self.compile(arguments[index], scope) if arguments else ANY

        if cls in _SEQUENCES or cls is collections.deque:
            return codecs.array_codec(argument(0), list if cls in _SEQUENCES else cls)
        if cls in _SETS:
            if arguments and getattr(origin_of(arguments[0]), "__hash__", True) is None:
                raise TypeError("a set's items must be hashable; use a list, or a frozen dataclass")
            return codecs.set_codec(argument(0), list if self._in_model else _SETS[cls])
        if cls is tuple:
            if arguments[1:] == (...,) or not hasattr(hint, "__args__"):
                return codecs.array_codec(argument(0), tuple)
            return codecs.tuple_codec([self.compile(each, scope) for each in arguments], len(arguments))
        if cls in _MAPPINGS:
            return codecs.mapping_codec(argument(0), argument(1))
        if cls is collections.OrderedDict or cls is collections.defaultdict:
            return codecs.converted(codecs.mapping_codec(argument(0), argument(1)), _maker(hint) or cls)
        if cls is collections.Counter:
            return codecs.converted(codecs.mapping_codec(argument(0), SCALARS[int]), cls)
        if issubclass(cls, Enum):
            return choice_codec(cls)
        if scalar := library_codec(cls):
            return scalar
        if is_pydantic_class(cls) and not self._in_model:
            return self._built_by_pydantic(cls, lambda: self._cached_record(hint, cls, arguments, scope))
        if declared_fields(cls) is not None:
            return self._cached_record(hint, cls, arguments, scope)
        if self._in_model or (hasattr(cls, "__get_pydantic_core_schema__") and "pydantic" in sys.modules):
            return self._described_by_pydantic(hint)  # such as HttpUrl
        if cls in (bytes, bytearray):  # as text, since models can't write base64, and guessing at it would misread some
            return codecs.converted(SCALARS[str], lambda text: cls(text, "utf-8"))
        if issubclass(cls, str) and cls.__init__ is str.__init__:
            return codecs.converted(SCALARS[str], cls)
        return None

    def _described_by_pydantic(self, hint: Any) -> Codec | None:
        from ._handwritten import handwritten_codec

        try:
            adapter = pydantic_adapter(hint)
            schema = {key: value for key, value in adapter.json_schema().items() if key != "title"}
        except Exception:  # its errors for a type with no JSON form have no common base
            return None
        codec = ANY if "$defs" in schema else handwritten_codec(schema)
        return codec if self._in_model else validated_by(codec, adapter, from_json=True)

    def _cached_record(self, hint: Any, cls: type, arguments: tuple[Any, ...], scope: Scope) -> Codec:
        cached = {} if arguments or self._audience else _record_codecs(cls)
        if known := cached.get(self._in_model):
            return known
        uses = (self._references, self._registered_uses)
        codec = self._named(hint, cls.__name__, lambda: self._record(cls, arguments, scope))
        if uses == (self._references, self._registered_uses):  # a cached one would hide those
            cached[self._in_model] = codec
        return codec

    def _record(self, cls: Any, arguments: tuple[Any, ...], scope: Scope) -> Codec:
        fields, config = record_fields(cls, arguments, scope), pydantic_config(cls)
        if self._audience and self._audience.reads and not _is_shown_as_written(cls):
            return ANY
        if getattr(cls, "__pydantic_root_model__", False):
            codec = self.field(fields[0])
        elif config.get("extra") == "allow":
            codec = self.fields(fields, self._extras(cls, scope), reserved_keys(cls))
        elif config.get("extra") == "ignore":
            codec = self.fields(fields, ANY, reserved_keys(cls))
            schema = {key: value for key, value in codec.schema.items() if key != "additionalProperties"}
            codec = Codec({**schema, IGNORES_OTHERS: True}, codec.decode)
        else:
            codec = self.fields(fields)
        if not (self._in_model or is_typed_dict(cls)):
            codec = codecs.converted(codec, lambda values: cls(**values))
        if is_named_tuple(cls):
            codec = codecs.union_codec([codec, codecs.row_codec(codec)], self._document)
        if examples := examples_of(config.get("json_schema_extra")):
            codec = codec.with_keywords(examples=examples)
        return described(codec, class_summary(cls)[0])

    def _extras(self, cls: type, scope: Scope) -> Codec:
        """A model says what its further keys hold with `__pydantic_extra__: dict[str, T]`."""
        own = declarations(cls, "__pydantic_extra__", outer=scope)[:-1]  # the last is BaseModel's
        if not own:
            return ANY
        return self.compile(get_args(own[0].scope.resolve(own[0].annotation))[-1], own[0].scope)

    def _named(self, key: Any, name: str, build: Callable[[], Codec]) -> Codec:
        """Build a type that may contain itself. It is written in place unless it does."""
        key = (key, self._in_model)
        if self._definition_name(key) is None:
            if key in self._entered:
                self._recursive.append((key, self._free_name(name)))
            else:
                self._entered.append(key)
                try:
                    codec = build()
                finally:
                    self._entered.pop()
                defined = self._definition_name(key)
                if defined is None:
                    return codec
                self._finished[defined], self.definitions[defined] = codec, codec.schema
        self._references += 1
        return codecs.reference_codec(self._definition_name(key) or name, self._finished)

    def _definition_name(self, key: Any) -> str | None:
        return next((name for known, name in self._recursive if known == key), None)

    def _free_name(self, wanted: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]", "_", wanted)
        if any(name == taken for _, taken in self._recursive):
            return f"{name}_{len(self._recursive)}"
        return name

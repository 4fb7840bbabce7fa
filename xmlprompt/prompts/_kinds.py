"""Which rule renders a class's values, and what each of them shows. The first rule that fits wins."""

import re
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
from functools import lru_cache
from numbers import Number
from operator import attrgetter, methodcaller
from typing import Any, Literal

from ..files import File
from ..values import derives_from, is_mapping, shown_fields, text_writer
from ._layout import Fields, Slot, check_attributes, field_names, later_attributes, layout_of
from ._style import class_options, cut

Kind = Literal[
    "stand-in", "prompt", "scalar", "text", "bytes", "file", "open file", "picture", "to_dict", "fields", "record",
    "mapping", "array", "items", "opaque",
]  # fmt: skip
MAX_DEPTH = 100

# Control characters that not even a terminal's output has.
_BINARY = re.compile(r"[\0-\x06\x0e-\x19\x1c-\x1f]")


@lru_cache(maxsize=1024)
def kind_of(cls: Any) -> tuple[Kind, Callable[[Any], Any]]:
    """A class's kind, and the function that gives a value's stand-in, or its text if it has any."""
    if callable(getattr(cls, "__prompt__", None)):
        return "stand-in", methodcaller("__prompt__")
    if class_options(cls) is not None:
        return "prompt", str
    if issubclass(cls, Enum):
        return "stand-in", attrgetter("value")
    if cls is bool or derives_from(cls, "numpy.bool_"):
        return "scalar", {True: "true", False: "false"}.__getitem__
    if cls is type(None):
        return "scalar", lambda _: ""
    # The built-in's own method, so that a subclass can't change how its value is written.
    if issubclass(cls, int | float):
        return "scalar", int.__repr__ if issubclass(cls, int) else float.__repr__
    if issubclass(cls, str):
        return "text", str.__str__
    if issubclass(cls, File):
        return "file", str
    if derives_from(cls, "PIL.Image.Image"):
        return "picture", str
    if issubclass(cls, bytes | bytearray | memoryview):
        return "bytes", _decoded
    if cls is Fields:
        return "fields", str
    if issubclass(cls, Number):
        return "scalar", _own_text
    if writer := text_writer(cls):
        return "scalar", writer
    if callable(getattr(cls, "to_dict", None)):
        return "to_dict", str
    if shown_fields(cls) is not None:
        return ("stand-in", read) if (read := serializer_of(cls)) else ("record", str)
    if is_mapping(cls):
        return "mapping", str
    if issubclass(cls, Iterable) and not issubclass(cls, UserString):
        # A temporary file's wrapper has `read` only on the instance.
        if hasattr(cls, "readline") or derives_from(cls, "tempfile._TemporaryFileWrapper"):
            return "open file", str
        return ("array" if hasattr(cls, "ndim") and hasattr(cls, "item") else "items"), str
    return ("opaque", str) if cls.__str__ is object.__str__ else ("text", _own_text)


def flat_text(value: Any, max_length: int | None = None) -> str | None:
    """A value as unescaped text, for a key or an attribute; None if it needs elements or has no text."""
    for _ in range(MAX_DEPTH):
        kind, convert = kind_of(type(value))  # type: ignore[arg-type]
        if kind == "text" or kind == "bytes":
            text = convert(value)
            return None if text is None else cut(text, max_length)
        if kind != "stand-in":
            return convert(value) if kind == "scalar" else None
        value = convert(value)
    return None


def key_text(key: object) -> str:
    text = None if key is None else flat_text(key)
    return _own_text(key) if text is None else text


def _decoded(data: bytes) -> str | None:
    """The text that the bytes hold, or None if they are no UTF-8 text."""
    try:
        text = str(data, "utf-8-sig")
    except (UnicodeDecodeError, TypeError):  # a memoryview with gaps is no buffer
        return None
    return None if _BINARY.search(text) or text.startswith("%PDF-") else text  # a PDF may be all ASCII


def _own_text(value: object) -> str:
    # `__str__` may return a subclass of str, such as Markup, whose `replace` would undo the escaping.
    return str.__str__(str(value))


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


Schema = dict[str, Any]


def make_serializer(cls: Any) -> Callable[[Any], Any] | None:
    """The function that gives what an instance shows; None if that is just its attributes."""
    names = field_names(cls)
    dumps_whole, dumped = _find_serializers(cls)
    is_root = getattr(cls, "__pydantic_root_model__", False)
    has_extras = getattr(cls, "model_config", {}).get("extra") == "allow"
    if not (dumps_whole or dumped or has_extras or len(names) > len(shown_fields(cls) or ())):
        return None

    def serialize(model: Any) -> Any:
        if dumps_whole:
            return Fields(cls, {"root": _dump(model, model.root)}) if is_root else _dump(model, model)
        extras = getattr(model, "__pydantic_extra__", None) or {}
        wanted = {*dumped, *extras} if "__pydantic_extra__" in dumped else dumped
        values = {name: getattr(model, name, None) for name in names if name not in wanted}
        values |= {name: value for name, value in extras.items() if name not in wanted}
        return Fields(cls, values | (_dump(model, model, wanted).values if wanted else {}))

    return serialize


def _dump(model: Any, original: Any, include: set[str] | None = None) -> Any:
    """Dump a model as for JSON, so that each serializer applies. What pydantic can't dump stays as it is."""
    unknown: dict[str, Any] = {}

    def set_aside(value: Any) -> str:
        unknown[key := f"\0{id(value)}"] = value
        return key

    data = model.__pydantic_serializer__.to_python(
        model, mode="json", include=include, by_alias=False, fallback=set_aside, warnings=False
    )
    return _with_classes(data, original, unknown)


def _with_classes(data: Any, original: Any, unknown: dict[str, Any]) -> Any:
    """Give the dicts in a dump the classes of the records that they came from, so that markers still hold."""
    if isinstance(data, str):
        return unknown.get(data, data)
    if getattr(original, "__pydantic_root_model__", False):
        original = original.root
    if isinstance(data, dict):
        cls: Any = type(original)
        if shown_fields(cls) is not None:
            return Fields(cls, {k: _with_classes(v, _stored(original, k), unknown) for k, v in data.items()})
        sources = {str(k): v for k, v in original.items()} if isinstance(original, Mapping) else {}
        like = _any_item(original)
        return {k: _with_classes(v, sources.get(k, like), unknown) for k, v in data.items()}
    if isinstance(data, list):
        items = list(original) if isinstance(original, Sequence | Set) else []
        if isinstance(original, Set) and data == items:
            return original  # to be sorted
        like = _any_item(original)
        return [_with_classes(v, items[n] if n < len(items) else like, unknown) for n, v in enumerate(data)]
    return data


def _stored(record: Any, name: str) -> Any:
    return getattr(record, name, None) if name in field_names(type(record)) else None


def _any_item(collection: Any) -> Any:
    """What an item is taken to have been, when a serializer has moved it."""
    items = collection.values() if isinstance(collection, Mapping) else collection
    return next(iter(items), None) if isinstance(collection, Mapping | Sequence | Set) else None


def _find_serializers(cls: Any) -> tuple[bool, set[str]]:
    """Whether the class has a serializer for the whole, and which of its fields have one."""
    schema = cls.__pydantic_core_schema__
    schema = {**schema}  # a class that is built on first use has a stand-in here
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}

    def serializes(node: Any) -> bool:
        return any(map(_has_serializer, _own_nodes(node, definitions, set())))

    # From the outside in, past the validators, to the class's list of fields.
    while schema["type"] not in ("model-fields", "dataclass-args"):
        if _has_serializer(schema):
            return True, set()
        if schema.get("root_model"):
            return serializes(schema["schema"]), set()
        inner = definitions.get(schema.get("schema_ref")) or schema.get("schema")
        if inner is None:
            return False, set()
        schema = inner
    fields = schema["fields"] if isinstance(schema["fields"], dict) else {f["name"]: f for f in schema["fields"]}
    fields = {**fields, **{each["property_name"]: each for each in schema.get("computed_fields", ())}}
    fields["__pydantic_extra__"] = schema.get("extras_schema")
    return False, {name for name, node in fields.items() if serializes(node)}


def _own_nodes(node: Any, definitions: dict[str, Schema], seen: set[int]) -> Iterator[Schema]:
    """The parts of a core schema, without the insides of pydantic classes, which see to their own serializers."""
    if not isinstance(node, dict | list | tuple) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict):
        if isinstance(node.get("type"), str):  # or it is a dict of fields by name
            if hasattr(node.get("cls"), "__pydantic_decorators__") and not _is_annotated(node):
                return
            yield node
            skipped = ("metadata", "default", "serialization")
            node = [definitions.get(node.get("schema_ref", "")), *(v for k, v in node.items() if k not in skipped)]
        else:
            node = list(node.values())
    for part in node:
        yield from _own_nodes(part, definitions, seen)


def _is_annotated(node: Schema) -> bool:
    """Whether a nested class's serializer comes from the field that holds it, rather than from the class."""
    own = [decorator.func for decorator in node["cls"].__pydantic_decorators__.model_serializers.values()]
    return "serialization" in node and node["serialization"].get("function") not in own


def _has_serializer(node: Schema) -> bool:
    """Pydantic's own serializers, as for a path or a deque, only make JSON of what renders well as it is."""
    function = node.get("serialization", {}).get("function")
    is_users = function is not None and (getattr(function, "__module__", None) or "").split(".")[0] != "pydantic"
    return is_users or node.get("serialization_exclude_if") is not None

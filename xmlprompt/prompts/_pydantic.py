"""What a pydantic class shows beyond its attributes: its serializers' output, and computed and extra fields.

Only the fields that have a serializer are dumped, since a dump turns files, tables and records into plain data.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

from ..values import shown_fields
from ._layout import Fields, field_names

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

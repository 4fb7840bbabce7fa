"""What must be known of the insides of pandas, numpy and pydantic to show their values. None of them is imported."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from .fields import is_shown, per_class, pydantic_config

Schema = dict[str, Any]


def derives_from(cls: type, base: Any) -> bool:
    """`issubclass` that also takes a dotted name. It needs no import, as a base's module is always loaded."""
    if isinstance(base, str):
        module, _, name = base.rpartition(".")
        base = getattr(sys.modules.get(module), name, ())
    return issubclass(cls, base)


def frame_columns(frame: Any) -> tuple[list[Any], list[list[Any]]]:
    """By column, since a row would turn whole numbers into floats. An index that only counts the rows is left out."""
    index = frame.index
    only_counts = index.name is None and index.equals(frame.reset_index(drop=True).index)
    levels = range(0 if only_counts else index.nlevels)
    labels = ["index" if index.names[level] is None else index.names[level] for level in levels]
    columns = [*map(index.get_level_values, levels), *(column for _, column in frame.items())]
    return [*labels, *frame.columns], list(map(pandas_cells, columns))


def pandas_cells(column: Any) -> list[Any]:
    """A missing value is None."""
    if derives_from(type(column), "pandas.MultiIndex"):
        return list(
            zip(*(pandas_cells(column.get_level_values(level)) for level in range(column.nlevels)), strict=True)
        )
    if str(column.dtype).lower() in ("float16", "float32"):
        cells = from_numpy(column.to_numpy(str(column.dtype).lower(), na_value=float("nan")))
    else:
        cells = column.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)]


def from_numpy(value: Any) -> Any:
    dtype = value.dtype
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    is_short_float = dtype.kind == "f" and dtype.itemsize < 8  # widened as it is, 0.1 would be 0.10000000149
    if dtype.kind not in "mM" and not dtype.names and not is_short_float:
        plain = value.tolist()
        return str(value) if type(plain) is type(value) else plain  # a long double has no Python type
    if is_short_float:
        return value.astype(str).astype(float).tolist() if value.ndim else float(str(value))
    if value.ndim:
        return list(value)
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    if (text := str(value)) == "NaT":
        return None
    if dtype.kind == "M":
        return text.rstrip("0").rstrip(".") if "." in text else text
    return _duration(value[()])


def _duration(value: Any) -> Any:
    """A timedelta where one can hold it. `tolist` gives a bare count for years, months, nanoseconds and aeons."""
    from decimal import Decimal

    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    sign = "-" * (count < 0)
    if unit in ("Y", "M"):
        return f"{sign}P{abs(count)}{unit}"
    digits = {"ns": 9, "ps": 12, "fs": 15, "as": 18}.get(unit)
    if digits is None:
        item = value.item()
        is_bare_count = isinstance(item, int) and unit != "generic"
        return str(value) if is_bare_count else item
    if count % 10 ** (digits - 6):
        return f"{sign}PT{Decimal(abs(count)).scaleb(-digits).normalize():f}S"
    return value.astype("timedelta64[us]").item()


@per_class
def json_serializer(cls: Any) -> Any:
    """A pydantic class's serializer, set to keep infinity and NaN, which it would turn into None."""
    config = {name: value for name, value in pydantic_config(cls).items() if name.startswith("ser_json_")}
    config["ser_json_inf_nan"] = "constants"
    return sys.modules["pydantic_core"].SchemaSerializer({**cls.__pydantic_core_schema__}, config)


def dumped_by_pydantic(value: Any, fallback: Callable[[Any], Any]) -> Any:
    """What pydantic makes of a value that has no serializer."""
    return sys.modules["pydantic_core"].to_jsonable_python(value, fallback=fallback)


def serialized_fields(cls: Any) -> tuple[set[str] | None, list[tuple[str, type]]]:
    """A class's fields that have a serializer, or None if the whole has one; and the records that each field nests."""
    schema = {**cls.__pydantic_core_schema__}  # a class that is built on first use has a stand-in here
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    # From the outside in, past the validators, to the class's list of fields.
    while schema["type"] not in ("model-fields", "dataclass-args") and not schema.get("root_model"):
        inner = definitions.get(schema.get("schema_ref")) or schema.get("schema")
        if _has_serializer(schema) or not inner:
            break
        schema = inner
    if _has_serializer(schema):
        return None, []
    fields = schema.get("fields", {"root": schema.get("schema")})
    if not isinstance(fields, dict):  # a dataclass has a list
        fields = {each["name"]: each for each in fields}
    fields = {**fields, **{each["property_name"]: each for each in schema.get("computed_fields", ())}}
    fields["__pydantic_extra__"] = schema.get("extras_schema")
    nodes = [(name, node) for name, field in fields.items() for node in _nodes(field, definitions, set())]
    nested = [(name, node["cls"]) for name, node in nodes if node["type"] in ("model", "dataclass")]
    return {name for name, node in nodes if _has_serializer(node) and not _is_its_own(node)}, nested


def subclass_finder(nested: list[tuple[str, type]]) -> Callable[[Any], list[str]]:
    """The function that names the fields of a model which may hold a subclass of their declared class.

    Of such an instance, pydantic shows only the declared class's fields: no PublicUser has a password.
    """

    def find(model: Any) -> list[str]:
        found = []
        for name, declared in nested:
            if type.__subclasses__(declared) and not _holds_only(declared, model, name):
                found.append(name)
        return found

    return find


def _holds_only(declared: type, model: Any, name: str) -> bool:
    """Whether a field is easily seen to hold no subclass. Only a pydantic class sees to its own fields in turn."""
    if not is_shown(type(model), name) or "__pydantic_fields__" not in vars(declared):
        return False
    if hasattr(declared, "to_dict"):  # which may hand over a subclass's instance as it is
        return False
    value = getattr(model, name, None)
    if type(value) is list:
        return set(map(type, value)) <= {declared}
    return value is None or type(value) is declared


def _nodes(node: Any, definitions: dict[str, Schema], seen: set[int]) -> Iterator[Schema]:
    """The parts of a core schema, without the insides of pydantic classes, which see to their own serializers."""
    if not isinstance(node, dict | list | tuple) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        yield node
        if hasattr(node.get("cls"), "__pydantic_decorators__"):
            return
        skipped = ("metadata", "default", "serialization")
        node = [definitions.get(node.get("schema_ref", "")), *(v for k, v in node.items() if k not in skipped)]
    for part in node.values() if isinstance(node, dict) else node:
        yield from _nodes(part, definitions, seen)


def _is_its_own(node: Schema) -> bool:
    """Whether a nested class's serializer comes from the class, rather than from the field that holds it."""
    own = getattr(getattr(node.get("cls"), "__pydantic_decorators__", None), "model_serializers", {})
    return any(decorator.func is node.get("serialization", {}).get("function") for decorator in own.values())


def _has_serializer(node: Schema) -> bool:
    """Pydantic's own serializers, as for a path or a deque, only make JSON of what renders well as it is."""
    function = node.get("serialization", {}).get("function")
    is_users = function is not None and (getattr(function, "__module__", None) or "").split(".")[0] != "pydantic"
    is_format = node.get("serialization", {}).get("type") in ("to-string", "format")
    return is_users or is_format or node.get("serialization_exclude_if") is not None

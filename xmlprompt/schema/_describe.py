"""A schema in words. Plain lines cost fewer tokens than JSON Schema, and are echoed less."""

from collections.abc import Iterator

from ._json import dumps
from ._shape import Shape

_FORMATS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM:SS",
    "date-time": "YYYY-MM-DDTHH:MM:SS",
    "duration": "ISO 8601 duration such as PT1H30M",
}
_SHOWN_OTHERWISE = {
    *("type", "description", "default", "enum", "const", "format", "items", "prefixItems"),
    *("properties", "required", "additionalProperties", "patternProperties", "definitions"),
    *("title", "deprecated", "readOnly", "writeOnly", "optional"),
}


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def heading(name: str, options: list[Shape], *, optional: bool = False) -> str:
    """One value's name, type, limits and description."""
    defaults = [option.schema["default"] for option in options[:1] if "default" in option.schema]
    kinds = _kinds(options, ())
    if optional and defaults in ([], [None]):  # leaving it out says the same, and small models copy a null they see
        kinds, defaults = [each for each in kinds if each != "null"] or kinds, []
    notes = [" or ".join(kinds), *["optional"] * optional, *(f"default {dumps(default)}" for default in defaults)]
    return f"{name} ({', '.join(notes)}): {_description(options)}".removesuffix(": ")


def _description(options: list[Shape]) -> str:
    """Where alternatives are described differently, each is named."""
    texts = {option: one_line(option.schema.get("description", "")) for option in options if option.type != "null"}
    if len(set(texts.values())) < 2:
        return next(iter(texts.values()), "")
    titles = {option: one_line(option.schema.get("title", "")) for option in texts}
    return "; ".join(f"{kind([each])}: {texts[each] or titles[each]}" for each in texts if texts[each] or titles[each])


def kind(options: list[Shape], outer: tuple[Shape, ...] = ()) -> str:
    return " or ".join(_kinds(options, outer))


def _kinds(options: list[Shape], outer: tuple[Shape, ...]) -> list[str]:
    kinds: list[str] = []
    for option in options:
        kinds += [_own_kind(option, outer)] if option.values is None else map(dumps, option.values)
    return list(dict.fromkeys(kinds)) or ["nothing"]


def _own_kind(option: Shape, outer: tuple[Shape, ...]) -> str:
    if option.type == "null" or option in outer or len(outer) > 4:
        return option.type or "any"
    words = [option.type or "any"]
    inner = {label: _inner_kind(shape, (*outer, option)) for label, shape in _parts(option)}
    fixed = [text for label, text in inner.items() if label.isdigit()]
    if fixed:
        words[0] += f" [{', '.join(fixed)}]"
    words += [f"{label}: {text}" for label, text in inner.items() if label.startswith("keys")]
    if rest := inner.get("item") or inner.get("value"):
        words[0] += f" of {rest}" if " or " not in rest and "," not in rest else f" of ({rest})"
    if format_name := str(option.schema.get("format", "")):
        words.append(_FORMATS.get(format_name, format_name))
    return ", ".join(words + _rules(option))


def _inner_kind(shape: Shape, outer: tuple[Shape, ...]) -> str:
    description = _description(shape.options)
    return kind(shape.options, outer) + (f", {description}" if description else "")


def _rules(option: Shape) -> list[str]:
    """Every other keyword as it stands, so that none is lost."""
    others = (key for key in option.schema if key not in _SHOWN_OTHERWISE and not key.startswith(("$", "x-")))
    return [f"{key} {dumps(option.schema[key])}" for key in others]


def _parts(option: Shape) -> Iterator[tuple[str, Shape]]:
    """The unnamed places in an array or a map."""
    for index, schema in enumerate(option.schema.get("prefixItems", ())):
        yield str(index), option.of(schema)
    for pattern, schema in option.schema.get("patternProperties", {}).items():
        yield f"keys matching {pattern}", option.of(schema)
    for label, keyword in (("item", "items"), ("value", "additionalProperties")):
        if isinstance(schema := option.schema.get(keyword), dict) and schema:
            yield label, option.of(schema)


def outline(options: list[Shape], indent: str = "", owner: str = "", seen: dict[int, str] | None = None) -> list[str]:
    """A line for each field, at any depth. An object that recurs is spelled out once."""
    seen = {} if seen is None else seen
    objects = _objects_in(options, [])
    lines = []
    for number, option in enumerate(objects, 1):
        identity = id(option.schema.get("properties", option)) if len(objects) == 1 or owner else id(option)
        if identity in seen:
            lines.append(f"{indent}- the same fields as {seen[identity]}")
            continue
        seen[identity] = (f"object {number} of " if len(objects) > 1 else "") + (owner or "the arguments")
        if len(objects) > 1:
            lines.append(f"{indent}object {number}:")
        for name, field in option.properties.items():
            lines.append(f"{indent}- {heading(one_line(name), field.options, optional=name not in option.required)}")
            lines += outline(field.options, indent + "  ", f"{owner}.{name}".lstrip("."), seen)
    return lines


def _objects_in(options: list[Shape], visited: list[Shape]) -> list[Shape]:
    found = []
    for option in options:
        if option not in visited:
            visited.append(option)
            found += [option] if option.properties else []
            found += [inner for _, part in _parts(option) for inner in _objects_in(part.options, visited)]
    return found

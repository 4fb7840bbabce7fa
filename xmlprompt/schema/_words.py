"""A schema, and what is wrong with a value, in words. Lines cost fewer tokens than JSON Schema, and are echoed less."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from ..messages import ToolError
from ._json import dumps, message_text
from ._shape import Shape

Path = tuple[str | int, ...]

_FORMATS = {
    "date": "YYYY-MM-DD",
    "time": "HH:MM:SS",
    "date-time": "YYYY-MM-DDTHH:MM:SS",
    "duration": "ISO 8601 duration such as PT1H30M",
}
_SHOWN_OTHERWISE = {
    *("type", "description", "default", "enum", "const", "format", "items", "prefixItems"),
    *("properties", "required", "additionalProperties", "patternProperties", "definitions"),
    *("title", "deprecated", "readOnly", "writeOnly", "optional", "components"),
}
_LIST_ITEM = re.compile(r"\s*(?:[-*+•]|\d\d?[.)])\s+\S")


class Fault(NamedTuple):
    """One thing that is wrong with a value.

    Attributes:
        path: The keys and indexes that lead to the value.
        message: What is wrong with it.
        kind: "missing" for a required value that is absent, "unknown" for a key that is not allowed, "rule"
            for a value that a pydantic validator refused, or "invalid".
    """

    path: Path
    message: str
    kind: Literal["invalid", "missing", "unknown", "rule"] = "invalid"

    def __str__(self) -> str:
        return f"{path_text(self.path) or 'arguments'}: {self.message}"


class ArgumentError(ValueError):
    """Arguments do not fit a tool. `faults` lists each fault, with its `path` and `message`."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))


def path_text(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{clipped(step)}" for step in path).removeprefix(".")


def clipped(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[:length] + "…"


def shown(value: Any) -> str:
    """A value as a message quotes it."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return clipped(json.dumps(value, ensure_ascii=False, default=lambda each: f"a {type(each).__name__}"))


def invalid(message: str) -> ArgumentError:
    return ArgumentError([Fault((), message)])


def expected(what: str, value: Any) -> ArgumentError:
    return invalid(f"expected {what}, got {shown(value)}")


def missing(path: Path) -> Fault:
    return Fault(path, "a value is required", "missing")


def unknown(path: Path, known: Iterable[str]) -> Fault:
    return Fault(path, f"unknown argument{suggestion(str(path[-1]), known)}", "unknown")


def suggestion(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(name[:80].lower(), list(known), n=1, cutoff=0)
    return f" (the nearest name is {nearest[0]})" if nearest else ""


def within(step: str | int, error: ArgumentError) -> list[Fault]:
    return [Fault((step, *fault.path), fault.message, fault.kind) for fault in error.faults]


def _from_pydantic(error: dict[str, Any]) -> Fault:
    is_rule = error["type"] in ("value_error", "assertion_error")
    return Fault(tuple(error["loc"]), error["msg"], "rule" if is_rule else "invalid")


def guarded(convert: Callable[[Any], Any], value: Any) -> Any:
    """Run the user's own conversion or validation, and turn its refusal into faults."""
    try:
        return convert(value)
    except (ArgumentError, RecursionError):
        raise
    except (ValueError, TypeError, AssertionError, ToolError) as error:
        if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
            raise ArgumentError([*map(_from_pydantic, error.errors())]) from error
        raise invalid(message_text(error.args[0]) if error.args else "was refused by its type") from error
    except Exception as error:
        import logging

        logging.getLogger("xmlprompt").exception("Converting an argument failed")
        raise invalid("was refused by its type") from error


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def unwrapped(text: str) -> str:
    """The text on one line, except that each item of a list, and what follows the list, starts a line of its own."""
    if "\n" not in text or sum(bool(_LIST_ITEM.match(line)) for line in text.splitlines()) < 2:
        return one_line(text)  # one such line may be a sentence that was wrapped before a dash
    lines: list[list[str]] = []
    margin = item_indent = None
    for line in filter(str.strip, text.splitlines()):
        indent = len(line) - len(line.lstrip())
        if _LIST_ITEM.match(line):
            margin = indent if margin is None else min(margin, indent)
            lines.append([" " * (indent - margin) + one_line(line)])
            item_indent = indent
        elif not lines or (item_indent is not None and indent <= item_indent):
            lines.append([one_line(line)])
            margin = item_indent = None
        else:
            lines[-1].append(one_line(line))
    return "\n".join(map(" ".join, lines))


def _listed_text(description: str) -> str:
    """A description as a listing shows it. Its list items are indented and starred, so that none reads as a field."""
    text = unwrapped(description)
    if "\n" not in text:
        return text
    if _LIST_ITEM.match(text):
        text = "\n" + text
    return re.sub(r"(?m)^( *)[-+•] ", r"\1* ", text).replace("\n", "\n    ")


def heading(name: str, options: list[Shape], *, optional: bool = False) -> str:
    """One value's name, type, limits and description."""
    defaults = [option.schema["default"] for option in options[:1] if "default" in option.schema]
    kinds = _kinds(options, ())
    if optional and defaults in ([], [None]):  # leaving it out says the same, and small models copy a null they see
        kinds, defaults = [each for each in kinds if each != "null"] or kinds, []
    notes = [" or ".join(kinds)]
    if optional:
        notes.append("optional")
    notes += [f"default {dumps(default)}" for default in defaults]
    return f"{name} ({', '.join(notes)}): {_description(options)}".removesuffix(": ").replace(" \n", "\n")


def _description(options: list[Shape]) -> str:
    """What the alternatives' descriptions share, and then what each says alone."""
    texts = {option: str(option.schema.get("description", "")) for option in options if option.type != "null"}
    if len(set(texts.values())) < 2:
        return _listed_text(next(iter(texts.values()), ""))
    paragraphs = {option: text.split("\n\n") for option, text in texts.items()}
    shared = [same[0] for same in takewhile(lambda each: len(set(each)) == 1, zip(*paragraphs.values(), strict=False))]
    meanings = []
    for option, own in paragraphs.items():
        meaning = " ".join(own[len(shared) :])
        if not meaning and not shared:
            meaning = option.schema.get("title", "")
        if one_line(meaning):
            meanings.append(f"{kind([option])}: {one_line(meaning)}")
    about = _listed_text("\n".join(shared))
    if about and meanings:
        return f"{about} ({'; '.join(meanings)})"
    return about or "; ".join(meanings)


def kind(options: list[Shape], outer: tuple[Shape, ...] = ()) -> str:
    return " or ".join(_kinds(options, outer))


def _kinds(options: list[Shape], outer: tuple[Shape, ...]) -> list[str]:
    kinds: list[str] = []
    for option in options:
        if option.values is None:
            kinds.append(_own_kind(option, outer))
        else:
            kinds += map(dumps, option.values)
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
        if " or " in rest or "," in rest:
            rest = f"({rest})"
        words[0] += f" of {rest}"
    if format_name := str(option.schema.get("format", "")):
        words.append(_FORMATS.get(format_name, format_name))
    return ", ".join(words + _rules(option))


def _inner_kind(shape: Shape, outer: tuple[Shape, ...]) -> str:
    description = one_line(_description(shape.options))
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


def outline(
    options: list[Shape], indent: str = "", owner: str = "", seen: dict[object, str] | None = None
) -> list[str]:
    """A line for each field, at any depth. An object that recurs is spelled out once."""
    seen = {} if seen is None else seen
    objects = _objects_in(options, [])
    lines = []
    for number, option in enumerate(objects, 1):
        fields = option
        if len(objects) == 1 or owner:
            fields = option.schema.get("properties", option)
        identity = (id(fields), *option.required)
        if identity in seen:
            lines.append(f"{indent}- the same fields as {seen[identity]}")
            continue
        seen[identity] = owner or "the arguments"
        if len(objects) > 1:
            seen[identity] = f"object {number} of {seen[identity]}"
            lines.append(f"{indent}object {number}:")
        for name, field in option.properties.items():
            entry = heading(one_line(name), field.options, optional=name not in option.required)
            lines += [indent + line for line in f"- {entry}".split("\n")]
            lines += outline(field.options, indent + "  ", f"{owner}.{name}".lstrip("."), seen)
    return lines


def _objects_in(options: list[Shape], visited: list[Shape]) -> list[Shape]:
    found = []
    for option in options:
        if option not in visited:
            visited.append(option)
            if option.properties:
                found.append(option)
            found += [inner for _, part in _parts(option) for inner in _objects_in(part.options, visited)]
    return found

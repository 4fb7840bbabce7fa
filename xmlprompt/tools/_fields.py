"""What an author says of a tool's inputs: in a signature or a record class, in a docstring, and in `Annotated`.

Objects of other libraries are known by their attributes.
"""

import inspect
import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from ..fields import (
    Visibility,
    Xml,
    field_of,
    is_private_key,
    is_pydantic_class,
    is_pydantic_model,
    marks_hidden,
    pydantic_config,
    pydantic_fields,
)
from ..hints import (
    Declaration,
    Scope,
    declarations,
    is_typed_dict,
    opened,
    own_annotations,
    substitute,
    variables_by_base,
)
from ..schema import (
    IGNORES_OTHERS,
    ArgumentError,
    Fault,
    Schema,
    Shape,
    as_text,
    compiled_pattern,
    dumps,
    guarded,
    to_json,
    unwrapped,
)
from ._codecs import Codec

EMPTY: Any = inspect.Parameter.empty


class Field(NamedTuple):
    name: str
    hint: Any
    scope: Scope
    required: bool
    default: Any = EMPTY  # to publish; the function or class applies it
    description: str = ""
    visibility: Visibility = "shown"


def signature_of(function: Any) -> inspect.Signature:
    if isinstance(function, partial):  # without the __wrapped__ that update_wrapper adds, which would unbind it
        function = partial(function.func, *function.args, **function.keywords)
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def class_summary(cls: type) -> tuple[str, dict[str, str]]:
    """What the class's author wrote, and not what `dataclass` or `NamedTuple` made up."""
    text = vars(cls).get("__doc__") or ""
    from_library = cls.__module__.partition(".")[0] in ("builtins", "typing", "typing_extensions", "pydantic", "abc")
    return read_docstring("" if from_library or text.startswith(cls.__name__ + "(") else text)


def record_fields(cls: Any, arguments: tuple[Any, ...], outer: Scope) -> list[Field]:
    """What the class is built from. Raises NameError while an annotation uses a name that is not defined."""
    notes = {name: note for base in reversed(variables_by_base(cls)) for name, note in class_summary(base)[1].items()}
    scope = Scope(cls, outer)
    if is_pydantic_class(cls):
        return list(_pydantic_fields(cls, arguments, scope, notes))
    # attrs takes `_name` as `name`.
    attributes = {getattr(each, "alias", None): each.name for each in getattr(cls, "__attrs_attrs__", ())}

    def field(name: str, required: bool, default: Any = EMPTY, annotation: Any = EMPTY) -> Field:
        attribute = attributes.get(name, name)
        undeclared = Declaration(Any if annotation is EMPTY else annotation, scope, {})
        annotation, where, variables = [*declarations(cls, attribute, arguments, scope), undeclared][0]
        hint = substitute(where.resolve(annotation), variables)
        for qualifier in {"Required", "NotRequired"} & opened(hint, where).qualifiers:
            required = qualifier == "Required"  # under postponed annotations a TypedDict can't see its own
        visibility = _visibility(cls, attribute, hint, where)
        return Field(name, hint, where, required, default, notes.get(name, ""), visibility)

    if is_typed_dict(cls):
        return [field(name, name in cls.__required_keys__) for name in own_annotations(cls)]
    return [
        field(each.name, each.default is EMPTY, each.default, each.annotation)
        for each in signature_of(cls).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _pydantic_fields(cls: Any, arguments: tuple[Any, ...], scope: Scope, notes: dict[str, str]) -> Iterator[Field]:
    if is_pydantic_model(cls) and not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)
    config = pydantic_config(cls)
    for name, info in pydantic_fields(cls).items():
        alias = info.validation_alias if config.get("validate_by_alias", True) else None
        keys = [*getattr(alias, "choices", [alias or name])]
        if config.get("validate_by_name") or config.get("populate_by_name"):
            keys.append(name)
        key = next((key for key in keys if isinstance(key, str)), None)
        if not key:
            raise TypeError(f"{cls.__name__}.{name} has only an AliasPath; give it a plain alias too")
        default = EMPTY if info.is_required() or info.default_factory else info.default
        annotation = info.annotation
        for declared in declarations(cls, name, arguments, scope)[:1]:  # pydantic fills in only a model's variables
            annotation = substitute(annotation, declared.variables)
        hint: Any = Annotated[annotation, info]
        visibility = _visibility(cls, name, hint, scope)
        yield Field(key, hint, scope, info.is_required(), default, notes.get(name, ""), visibility)


def _visibility(cls: type, name: str, hint: Any, scope: Scope) -> Visibility:
    """A field may also be hidden by what a type variable stands for."""
    visibility = field_of(cls, name).visibility
    return "unlisted" if visibility == "shown" and marks_hidden(hint, scope) else visibility


def reserved_keys(cls: type) -> Callable[[str], bool]:
    """Tells whether a further key is private, or one by which pydantic might fill a field of the class."""
    keys = set(pydantic_fields(cls))
    for info in pydantic_fields(cls).values():
        for alias in getattr(info.validation_alias, "choices", [info.validation_alias]):
            keys.add(getattr(alias, "path", [alias])[0])
    return lambda key: key in keys or is_private_key(key)


Described = tuple[str, dict[str, str]]

_ENTRY_SECTIONS = r"(?:keyword |other )?(?:args|arguments|parameters|params|attributes|fields|kwargs)"
_HEADING = rf"(?i)(?:({_ENTRY_SECTIONS}) *:$|(?:returns?|yields?|raises|examples?) *:|:(?:raises?|returns?|rtype)\b)"
_ENTRY = r"((?:[-*+•]|\d\d?[.)]) +)?([*`]*\w+[*`]*(?:, *\w+)*)(?: *\(.*?\)| *\[.*?\])? *(?::|--| - |$)(.*)"
_FIELD_TYPE = r"(?m)^:(param|parameter|arg|argument|key|keyword) [^:\n]* (\S+):"


def read_docstring(text: str | None) -> Described:
    text = inspect.cleandoc("\n".join((text or "").splitlines()))
    summary, entries = _google(text)
    if not entries and re.search(r"(?m)^\w[\w ]*\n-{3,} *$", text):
        from docstring_parser import numpydoc

        summary, entries = _parsed(numpydoc.parse, _with_lists_indented(text))
    elif not entries and re.search(r"(?m)^:\w+[^:\n]*:( |$)", text):
        from docstring_parser import rest

        # Its parser stumbles on a type with spaces, and joins prose after the fields to the last of them.
        fields, *prose = re.split(r"(?m)\n\n(?=[^\s:](?![\s\S]*^:))", re.sub(_FIELD_TYPE, r":\1 \2:", text), maxsplit=1)
        summary, entries = _parsed(rest.parse, fields)
        summary = "\n\n".join([summary, *prose]).strip()
    if not summary and not entries:
        return text, {}
    return summary, entries


def _with_lists_indented(text: str) -> str:
    """In a NumPy section, a list item at the margin would be read as a parameter."""
    start = re.search(r"(?m)^-{3,} *$", text)
    at = start.end() if start else len(text)
    return text[:at] + re.sub(r"(?m)^(?=[-*+•] )", "    ", text[at:])


def _parsed(parse: Callable[[str], Any], text: str) -> Described:
    from docstring_parser import ParseError

    try:
        parsed = parse("\n" + text)
    except ParseError:
        return text, {}
    gap = "\n\n" if parsed.blank_after_short_description else "\n"
    prose = [(parsed.short_description or "") + gap + (parsed.long_description or "")]
    entries: dict[str, str] = {}
    for entry in parsed.meta:
        if entry.args[0] in ("ivar", "var", "cvar") or hasattr(entry, "arg_name"):
            entries |= _each_name(getattr(entry, "arg_name", entry.args[-1]), entry.description or "")
        elif entry.args[0] in ("notes", "warnings"):
            prose.append(entry.description or "")
    return "\n\n".join(part.strip() for part in prose).strip(), entries


def _google(text: str) -> Described:
    """docstring-parser wants this style laid out exactly, and drops every entry otherwise. People vary it."""
    prose: list[str] = []
    entries: list[list[str]] = []
    section, heading_indent, entry_indent, has_bullets, after_blank = None, 0, None, False, False
    for line in text.split("\n"):
        indent, words = len(line) - len(line.lstrip()), line.strip()
        is_outdented = indent <= heading_indent
        if words and (section is None or is_outdented) and (heading := re.match(_HEADING, words)):
            section = "entries" if heading[1] else "other"
            heading_indent, entry_indent = indent, None
        elif section is None or (words and is_outdented and _ends(section, indent, entry_indent, after_blank)):
            section = None
            prose.append(line)
        elif section == "entries" and words:
            entry = re.fullmatch(_ENTRY, words)
            if entry and (entry_indent is None or (indent <= entry_indent and bool(entry[1]) == has_bullets)):
                entry_indent, has_bullets = indent, bool(entry[1])
                entries.append([entry[2], entry[3]])
            elif entries:
                entries[-1].append(line)
            else:  # no parameter's, as in a list of rules under "Parameters:"
                prose.append(line)
        after_blank = not words
    described = {name: note for names, *lines in entries for name, note in _each_name(names, "\n".join(lines)).items()}
    return "\n".join(prose).strip(), described


def _ends(section: str, indent: int, entry_indent: int | None, after_blank: bool) -> bool:
    """Whether a line level with its heading is prose again. Some people don't indent their entries."""
    return section == "other" or (entry_indent is not None and (after_blank or indent < entry_indent))


def _each_name(names: str, description: str) -> dict[str, str]:
    text = unwrapped(description) if "\n" in description else " ".join(description.split())
    return {name.strip(" *`\\"): text for name in names.split(",")}


Check = Callable[[Any, Any], bool]  # of the JSON value and the decoded one


# Carries a `Grounded` mark in a tool's schema. The bridge does the checking.
GROUNDED_KEYWORD = "x-grounded"
_MARKS = (GROUNDED_KEYWORD, IGNORES_OTHERS)


class Grounded:
    """Marks a value that must come from the user, the system prompt or a tool's result: `Annotated[str, Grounded]`.

    Args:
        checked: False exempts a value that the model has to write or work out, such as a message's body, from
            `Bridge(grounded=True)` and from a mark on the object that holds it.
    """

    def __init__(self, checked: bool = True) -> None:
        if not isinstance(checked, bool):
            raise TypeError(f"Grounded() takes True or False, not {checked!r}. Write Annotated[str, Grounded].")
        self.checked = checked

    def __repr__(self) -> str:
        return f"Grounded({self.checked})"


def without_marks(schema: Any) -> Any:
    """A copy of the schema to publish. The keywords are ours, and some providers refuse one that they don't know."""
    if isinstance(schema, dict):
        return {key: without_marks(part) for key, part in schema.items() if key not in _MARKS or type(part) is not bool}
    return list(map(without_marks, schema)) if isinstance(schema, list) else schema


def grounded_marks(schema: Any) -> Iterator[bool]:
    """The `checked` of each `Grounded` mark in a schema."""
    if isinstance(schema, dict):
        if isinstance(mark := schema.get(GROUNDED_KEYWORD), bool):
            yield mark
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from grounded_marks(part)


def needs_conversation(schema: Any) -> bool:
    """Whether any mark asks for a check. One that only exempts a value does not."""
    return any(grounded_marks(schema))


def _exact(number: Any) -> Any:
    """Through text, so that the float 0.1 is a tenth."""
    from fractions import Fraction

    return number if isinstance(number, int) else Fraction(str(number))


def is_multiple(value: Any, step: Any) -> bool:
    return not _exact(value) % _exact(step)


_BOUNDS: dict[str, tuple[str, str, Callable[[Any, Any], bool]]] = {
    "gt": ("exclusiveMinimum", "greater than", operator.gt),
    "ge": ("minimum", "at least", operator.ge),
    "lt": ("exclusiveMaximum", "less than", operator.lt),
    "le": ("maximum", "at most", operator.le),
    "multiple_of": ("multipleOf", "a multiple of", is_multiple),
}
_LENGTHS = {"min_length": ("min", "at least", operator.ge), "max_length": ("max", "at most", operator.le)}
_SIZE_WORDS = {"string": "Length", "array": "Items", "object": "Properties"}
_UNDERSTOOD = {*_BOUNDS, *_LENGTHS, "pattern", "strict", "allow_inf_nan"}


def is_pydantic_field(value: Any) -> bool:
    return type(value).__module__.startswith("pydantic") and hasattr(value, "is_required")


def described(codec: Codec, description: str | None) -> Codec:
    return codec.with_keywords(description=description) if description else codec


def annotate(codec: Codec, metadata: Iterable[Any], document: Schema, *, in_model: bool) -> Codec:
    """The codec with the metadata's description and constraints. A pydantic model enforces those of its fields."""
    items = list(unpacked(metadata))
    schema = dict(codec.schema)
    types = {option.type for option in Shape(codec.schema, document).options}
    checks: list[tuple[Check, str]] = []
    notes: list[str] = []
    by_pydantic = needs_pydantic(metadata)
    for item in items:
        if isinstance(item, Grounded):
            schema[GROUNDED_KEYWORD] = item.checked
        elif item is Grounded:
            schema[GROUNDED_KEYWORD] = True
        text = item if isinstance(item, str) else _attribute(item, "documentation", "description")
        if text:
            schema["description"] = text
        if examples := examples_of(item) or examples_of(getattr(item, "json_schema_extra", None)):
            schema["examples"] = examples
        if not (by_pydantic and hasattr(item, "func")):  # pydantic runs a predicate, and once is enough
            checks += _constraints(item, schema, types, notes)
    if patterns := [pattern for pattern in map(_pattern, items) if pattern]:
        schema["pattern"] = patterns[-1]
    if notes:
        schema["description"] = " ".join([schema.get("description", ""), *notes]).strip()
    if in_model:
        return Codec(schema, codec.decode)
    try:
        checks += [_pattern_check(pattern) for pattern in patterns]
    except ValueError as error:
        raise TypeError(str(error)) from None

    def decode(value: Any) -> Any:
        decoded = codec.decode(value)
        if value is None:
            return decoded
        if faults := [Fault((), rule) for check, rule in checks if not guarded(partial(check, value), decoded)]:
            raise ArgumentError(faults)
        return decoded

    return Codec(schema, decode if checks else codec.decode)


def examples_of(source: Any) -> list[Any]:
    """The examples of a pydantic `Field` or `Examples`, or in a dict of further keywords."""
    examples = source.get("examples") if isinstance(source, dict) else getattr(source, "examples", None)
    return list(to_json(examples)) if isinstance(examples, list | tuple) else []


def is_skipped(hint: Any) -> bool:
    metadata = getattr(hint, "__metadata__", None)
    return metadata is not None and any(type(item).__name__ == "SkipJsonSchema" for item in unpacked(metadata))


def needs_pydantic(metadata: Iterable[Any]) -> bool:
    return any(map(_needs_pydantic, unpacked(metadata)))


def pydantic_adapter(hint: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(hint)


def validated_by(codec: Codec, adapter: Any, *, from_json: bool) -> Codec:
    """We judge the JSON strictly; then pydantic builds the value, and so runs each validator once.

    It builds from the JSON itself, unless that holds a type that only `register_type` taught us.
    """

    def decode(value: Any) -> Any:
        judged = codec.decode(value)
        if from_json:
            return guarded(adapter.validate_json, dumps(value))
        return guarded(adapter.validate_python, judged)

    return Codec(codec.schema, decode)


def _constraints(item: Any, schema: Schema, types: set[str | None], notes: list[str]) -> Iterator[tuple[Check, str]]:
    for name, (keyword, words, holds) in _BOUNDS.items():
        if (bound := _attribute(item, name)) not in (None, float("inf"), float("-inf")):
            rule = f"must be {words} {as_text(to_json(bound))}"
            if hasattr(bound, "__float__"):
                if not types & {"integer", "number", None}:
                    raise TypeError(f"{name}={bound} needs a number; for a length, use min_length or max_length")
                schema[keyword] = bound if isinstance(bound, int) else float(bound)
            else:  # JSON Schema has no bounds for dates and durations
                notes.append(f"It {rule}.")
            yield partial(_within_bound, holds, bound), rule
    for name, (prefix, words, holds) in _LENGTHS.items():
        if (size := _attribute(item, name)) is not None:
            keywords = [prefix + word for kind, word in _SIZE_WORDS.items() if types & {kind, None}]
            if not keywords:
                raise TypeError(f"{name}={size} needs text or a collection; for a number, use ge or le")
            schema.update(dict.fromkeys(keywords, size))
            yield partial(_within_length, holds, size), f"must have a length of {words} {size}"
    if type(item).__module__ == "annotated_types":
        if hasattr(item, "func"):
            yield lambda _, value: bool(item(value) if callable(item) else item.func(value)), "fails its check"
        elif hasattr(item, "tz"):
            rule = "must have no offset" if item.tz is None else "must have an offset"
            notes.append(f"It {rule}.")
            yield lambda _, value: (value.tzinfo is None) == (item.tz is None), rule


def _pattern(item: Any) -> str | None:
    pattern = item if isinstance(item, re.Pattern) else _attribute(item, "pattern")
    if not isinstance(pattern, re.Pattern):
        return pattern if isinstance(pattern, str) else None
    flags = "".join(letter for letter in "imsx" if pattern.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}){pattern.pattern}" if flags else str(pattern.pattern)


def _pattern_check(pattern: str) -> tuple[Check, str]:
    search = compiled_pattern(pattern).search
    return lambda raw, _: not isinstance(raw, str) or bool(search(raw)), f"must match {pattern}"


def _within_bound(holds: Callable[[Any, Any], bool], bound: Any, raw: Any, value: Any) -> bool:
    if not hasattr(bound, "__float__"):
        return holds(value, bound)
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        return type(raw) not in (int, float) or holds(raw, bound)
    return holds(_exact(value), _exact(bound))


def _within_length(holds: Callable[[Any, Any], bool], size: int, raw: Any, _: Any) -> bool:
    return not isinstance(raw, str | list | dict) or holds(len(raw), size)


def _attribute(item: Any, *names: str) -> Any:
    """The first of these attributes that is set. Methods don't count: many objects have one called `gt`."""
    values = (getattr(item, name, None) for name in names)
    return next((value for value in values if value is not None and not callable(value)), None)


def unpacked(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        if getattr(item, "__is_annotated_types_grouped_metadata__", False):
            yield from unpacked(item)
        elif item is not None and not isinstance(item, Xml):  # whose max_length is for rendering
            yield item
            if is_pydantic_field(item):
                yield from unpacked(item.metadata)


def _needs_pydantic(item: Any) -> bool:
    """Whether the item is a validator or a constraint that only pydantic can apply."""
    if hasattr(item, "__get_pydantic_core_schema__"):
        return "pydantic" in sys.modules
    if not type(item).__module__.startswith("pydantic") or is_pydantic_field(item):
        return False
    if type(item).__name__ in ("Examples", "SkipJsonSchema"):
        return False
    return any(value is not None for name, value in getattr(item, "__dict__", {}).items() if name not in _UNDERSTOOD)

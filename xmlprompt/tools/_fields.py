"""The named inputs of a function or a record class in one form, with what its docstring says of each."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from ..hints import Scope, own_annotations
from ..schema import unwrapped
from ..values import is_named_tuple, is_pydantic_model

EMPTY: Any = inspect.Parameter.empty


class Field(NamedTuple):
    name: str
    hint: Any
    scope: Scope
    required: bool
    default: Any = EMPTY  # to publish; the function or class applies it
    description: str = ""


def signature_of(function: Any) -> inspect.Signature:
    if isinstance(function, partial):  # without the __wrapped__ that update_wrapper adds, which would unbind it
        function = partial(function.func, *function.args, **function.keywords)
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def is_pydantic_class(cls: type) -> bool:
    return is_pydantic_model(cls) or "__pydantic_fields__" in vars(cls)


def is_record(cls: type) -> bool:
    built_by_keyword = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    return built_by_keyword or is_typed_dict(cls) or is_named_tuple(cls) or is_pydantic_model(cls)


def class_summary(cls: type) -> tuple[str, dict[str, str]]:
    """What the class's author wrote, and not what `dataclass` or `NamedTuple` made up."""
    text = vars(cls).get("__doc__") or ""
    from_library = cls.__module__.partition(".")[0] in ("builtins", "typing", "typing_extensions", "pydantic", "abc")
    return read_docstring("" if from_library or text.startswith(cls.__name__ + "(") else text)


def record_fields(cls: Any, arguments: tuple[Any, ...], outer: Scope) -> list[Field]:
    lineage = list(_lineage(cls, arguments))
    notes = {name: note for base, _ in reversed(lineage) for name, note in class_summary(base)[1].items()}
    scope = Scope(cls, outer)
    if is_pydantic_class(cls):
        return list(_pydantic_fields(cls, scope, notes))
    owners = {}
    # A TypedDict repeats its bases' annotations, so there the oldest class that has one is its owner.
    for base, variables in lineage if is_typed_dict(cls) else reversed(lineage):
        for name, annotation in own_annotations(base).items():
            owners[name] = (annotation, Scope(base, scope), variables)

    def field(name: str, required: bool, default: Any = EMPTY, annotation: Any = EMPTY) -> Field:
        annotation, where, variables = owners.get(name, (Any if annotation is EMPTY else annotation, scope, {}))
        hint = where.resolve(annotation.type if isinstance(annotation, dataclasses.InitVar) else annotation)
        hint = substitute(hint.type if isinstance(hint, dataclasses.InitVar) else hint, variables)
        return Field(name, hint, where, _marked_required(hint, required), default, notes.get(name, ""))

    if is_typed_dict(cls):
        return [field(name, name in cls.__required_keys__) for name in own_annotations(cls)]
    return [
        field(each.name, each.default is EMPTY, each.default, each.annotation)
        for each in signature_of(cls).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def substitute(hint: Any, variables: dict[Any, Any]) -> Any:
    """The hint with its type variables filled in."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ()) if variables and get_origin(hint) else ()
    return hint[tuple(variables.get(each, each) for each in parameters)] if parameters else hint


def _lineage(cls: type, arguments: tuple[Any, ...]) -> Iterator[tuple[type, dict[Any, Any]]]:
    """The class and its bases, each with what its type variables stand for."""
    variables = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    yield cls, variables
    bases = [*vars(cls).get("__orig_bases__", ()), *cls.__bases__]
    by_class = {get_origin(base) or base: base for base in reversed(bases)}
    for origin in dict.fromkeys(get_origin(base) or base for base in bases):
        if isinstance(origin, type) and origin is not object:
            yield from _lineage(origin, tuple(substitute(each, variables) for each in get_args(by_class[origin])))


def _marked_required(hint: Any, otherwise: bool) -> bool:
    """Under postponed annotations a TypedDict can't see its own Required and NotRequired."""
    while origin := get_origin(hint):
        name = str(getattr(origin, "_name", ""))
        if name in ("Required", "NotRequired"):
            return name == "Required"
        if origin is not Annotated and name != "ReadOnly":
            break
        hint = get_args(hint)[0]
    return otherwise


def _pydantic_fields(cls: Any, scope: Scope, notes: dict[str, str]) -> Iterator[Field]:
    if is_pydantic_model(cls) and not cls.__pydantic_complete__:
        cls.model_rebuild(raise_errors=False)
    config = cls.model_config if is_pydantic_model(cls) else cls.__pydantic_config__
    for name, info in (cls.model_fields if is_pydantic_model(cls) else cls.__pydantic_fields__).items():
        alias = info.validation_alias if config.get("validate_by_alias", True) else None
        keys = [*getattr(alias, "choices", [alias or name])]
        keys += [name] if config.get("validate_by_name") or config.get("populate_by_name") else []
        if not (key := next((key for key in keys if isinstance(key, str)), None)):
            raise TypeError(f"{cls.__name__}.{name} has only an AliasPath; give it a plain alias too")
        hint = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
        default = EMPTY if info.is_required() or info.default_factory else info.default
        yield Field(key, hint, scope, info.is_required(), default, info.description or notes.get(name, ""))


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
    return summary or ("" if entries else text), entries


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
            section, heading_indent, entry_indent = "entries" if heading[1] else "other", indent, None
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

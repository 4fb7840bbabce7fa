"""The named inputs of a function or a record class in one form, with what its docstring says of each."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

from ..fields import (
    Visibility,
    field_of,
    is_private_key,
    is_pydantic_class,
    is_pydantic_model,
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
from ..schema import unwrapped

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
        return list(_pydantic_fields(cls, scope, notes))
    # attrs takes `_name` as `name`.
    attributes = {getattr(each, "alias", None): each.name for each in getattr(cls, "__attrs_attrs__", ())}

    def field(name: str, required: bool, default: Any = EMPTY, annotation: Any = EMPTY) -> Field:
        attribute = attributes.get(name, name)
        undeclared = Declaration(Any if annotation is EMPTY else annotation, scope, {})
        annotation, where, variables = [*declarations(cls, attribute, arguments, scope), undeclared][0]
        hint = substitute(where.resolve(annotation), variables)
        for qualifier in {"Required", "NotRequired"} & opened(hint, where).qualifiers:
            required = qualifier == "Required"  # under postponed annotations a TypedDict can't see its own
        return Field(name, hint, where, required, default, notes.get(name, ""), field_of(cls, attribute).visibility)

    if is_typed_dict(cls):
        return [field(name, name in cls.__required_keys__) for name in own_annotations(cls)]
    return [
        field(each.name, each.default is EMPTY, each.default, each.annotation)
        for each in signature_of(cls).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _pydantic_fields(cls: Any, scope: Scope, notes: dict[str, str]) -> Iterator[Field]:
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
        visibility = field_of(cls, name).visibility
        yield Field(
            key, Annotated[info.annotation, info], scope, info.is_required(), default, notes.get(name, ""), visibility
        )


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

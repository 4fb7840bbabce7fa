"""The named inputs of a function or a record class, in one form."""

import dataclasses
import inspect
import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from ..hints import Scope, own_annotations
from ..values import is_named_tuple, is_pydantic_model
from ._docstring import read_docstring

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

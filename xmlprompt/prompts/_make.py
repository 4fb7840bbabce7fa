"""Making a class a prompt."""

import dataclasses
import inspect
from contextlib import suppress
from dataclasses import MISSING, Field
from enum import Enum
from typing import Any, TypeVar, Unpack

from ..hints import own_annotations
from ..values import is_pydantic_model
from ._defaults import complete_init, copier, is_mutable
from ._fields import check_attributes, is_class_variable
from ._layout import lay_out
from ._markers import read_marker, resolve, typed_dicts_in
from ._options import PromptOptions, check_options, class_options
from ._render import render
from ._writers import forget_classes

T = TypeVar("T")


def make_prompt(cls: type[T], **options: Unpack[PromptOptions]) -> type[T]:
    """Make a plain class or a dataclass a prompt, in place, and return it. This is `@prompt` without a registry."""
    _check_class(cls)
    check_options(options)
    check_attributes(cls, decorating=True)
    target: Any = cls
    is_plain = "__dataclass_fields__" not in vars(cls)
    handwritten = is_plain and "__init__" in vars(cls)
    if is_plain:
        _make_dataclass(cls)
    complete_init(cls, handwritten=handwritten)
    _read_markers(cls)
    target.__prompt_options__ = {**(class_options(cls) or {}), **options}
    if target.__str__ is object.__str__:
        target.__str__ = _as_text
    if not hasattr(cls, "render") and "render" not in target.__dataclass_fields__:
        target.render = render
    forget_classes()
    return cls


def _as_text(self: object) -> str:
    return render(self)


def _check_class(cls: object) -> None:
    if not isinstance(cls, type):
        raise TypeError(f"@prompt goes on a class, not on {cls!r}. Its options go by keyword: @prompt(root=...).")
    if issubclass(cls, tuple | dict | Enum) or hasattr(cls, "__attrs_attrs__") or is_pydantic_model(cls):
        raise TypeError(
            f"@prompt takes a plain class or a dataclass, and {cls.__qualname__} is neither. "
            "Remove @prompt: render() takes its instances as they are, and so does a prompt's field."
        )


def _make_dataclass(cls: type) -> None:
    bases: list[Any] = [base for base in reversed(cls.__mro__[1:]) if dataclasses.is_dataclass(base)]
    inherited = {field.name: field for base in bases for field in dataclasses.fields(base)}
    own = {
        name: _field_for(cls, name, inherited.get(name))
        for name, annotation in own_annotations(cls).items()
        if not is_class_variable(annotation) and "KW_ONLY" not in str(annotation)
    }
    # A dataclass refuses a required field after one with a default, so one of the two becomes keyword-only.
    own_optional: list[Field[Any]] = []
    after_default = False
    for name, field in (inherited | own).items():
        if not field.init or field.kw_only is True:
            continue
        if field.default is not MISSING or field.default_factory is not MISSING:
            after_default = True
            own_optional += [field] if name in own else []
        elif after_default:
            for movable in [field] if name in own else own_optional:
                movable.kw_only = True
    for name, field in own.items():
        if not inspect.isdatadescriptor(vars(cls).get(name)):  # a slot or a property must stay in place
            setattr(cls, name, field)
    dataclasses.dataclass(cls, frozen=any(base.__dataclass_params__.frozen for base in bases))


def _field_for(cls: type, name: str, inherited: Field[Any] | None) -> Field[Any]:
    default: Any = getattr(cls, name, MISSING)
    is_inherited_method = name not in vars(cls) and inspect.isfunction(default)  # such as `render`
    if is_inherited_method or inspect.ismemberdescriptor(default):
        default = MISSING
    field: Field[Any] = default if isinstance(default, Field) else dataclasses.field(default=default)
    if is_mutable(field.default):
        field.default, field.default_factory = MISSING, copier(field.default)
    if inherited and inherited.kw_only is True and field.kw_only is MISSING:
        field.kw_only = True  # or a new default would put it first among the positional arguments
    return field


def _read_markers(cls: Any) -> None:
    """Read the markers while the enclosing function's names can be seen. What is not defined yet waits for `render`."""
    markers, types = {}, {}
    for name, annotation in own_annotations(cls).items():
        with suppress(NameError):
            markers[name] = read_marker(cls, name, annotation)
            if isinstance(annotation, str) and any(typed_dicts_in(cls, annotation)):
                types[name] = resolve(cls, annotation)
    cls.__prompt_markers__, cls.__prompt_types__ = markers, types
    with suppress(NameError):
        lay_out(cls)  # so that its errors come at definition

"""Making a class a prompt."""

import copy
import dataclasses
import inspect
from contextlib import suppress
from dataclasses import MISSING, Field
from enum import Enum
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

from ..fields import forget_classes, is_pydantic_model, shown_fields
from ..hints import Scope, is_class_variable, own_annotations
from ._style import PromptOptions, check_attributes, check_options, class_options, layout_of
from ._write import render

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
    _complete_init(cls, handwritten=handwritten)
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
            if name in own:
                own_optional.append(field)
        elif after_default and name in own:
            field.kw_only = True
        elif after_default:
            for optional in own_optional:
                optional.kw_only = True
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
    if _is_mutable(field.default):
        field.default, field.default_factory = MISSING, partial(_copy, field.default)
    if inherited and inherited.kw_only is True and field.kw_only is MISSING:
        field.kw_only = True  # or a new default would put it first among the positional arguments
    return field


def _read_markers(cls: Any) -> None:
    """Resolve the hints while the enclosing function's names can be seen. The undefined ones wait for `render`."""
    hints, scope = own_annotations(cls), Scope(cls)
    for name, annotation in hints.items():
        with suppress(NameError, AttributeError, SyntaxError, TypeError):
            hints[name] = scope.resolve(annotation)
    cls.__prompt_hints__ = hints
    forget_classes()
    with suppress(NameError):
        layout_of(cls, shown_fields(cls))  # so that its errors come at definition


def _is_mutable(value: object) -> bool:
    if type(value) is tuple:
        return any(map(_is_mutable, value))
    # Unhashable is how dataclasses tell, and covers lists, dicts and sets.
    return type(value).__hash__ is None or dataclasses.is_dataclass(type(value))


def _copy(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Like deepcopy, but it shares what is no container: a generator or a connection can't be copied."""
    if copies is None:
        copies = {}
    if id(value) in copies or not _is_mutable(value):
        return copies.get(id(value), value)
    if type(value) is tuple:
        return tuple(_copy(item, copies) for item in value)
    clone = copies[id(value)] = copy.copy(value)
    if isinstance(value, list):
        clone[:] = [_copy(item, copies) for item in value]
    elif isinstance(value, dict):
        for key, item in value.items():
            clone[key] = _copy(item, copies)
    elif dataclasses.is_dataclass(value):
        for name in {*getattr(value, "__dict__", ()), *(field.name for field in dataclasses.fields(value))}:
            if hasattr(value, name):
                object.__setattr__(clone, name, _copy(getattr(value, name), copies))
    return clone


def _complete_init(cls: Any, *, handwritten: bool) -> None:
    """Copy the defaults that `__init__` does not: it was written by hand, or by `@dataclass` before `@prompt` ran."""
    fields = dataclasses.fields(cls)
    factories = {f.name: f.default_factory for f in fields if handwritten and callable(f.default_factory)}
    shared = {f.name: f.default for f in fields if _is_mutable(f.default)}
    if not factories and not shared:
        return
    init = cls.__init__

    @wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        for name, factory in factories.items():
            if not hasattr(self, name):
                object.__setattr__(self, name, factory())
        init(self, *args, **kwargs)
        for name, default in shared.items():
            if getattr(self, name, None) is default:
                object.__setattr__(self, name, _copy(default))

    cls.__init__ = __init__

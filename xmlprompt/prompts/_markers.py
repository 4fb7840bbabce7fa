"""Finding a field's `Xml` marker in its annotation, even in one that names types which are not defined."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Final, ForwardRef, Literal, NotRequired, Required, Union, get_args, get_origin

from ..hints import Scope
from ._options import Xml

_WRAPPERS = (Annotated, Union, UnionType, Final, Required, NotRequired)


def read_marker(owner: type, name: str, annotation: Any) -> Xml | None:
    """A field's markers, merged. Raises NameError if something that may be one is not defined."""
    options: dict[str, Any] = {}
    for marker, on_field in _find(annotation, owner, True, ()):
        if marker is Xml or not on_field:
            raise TypeError(
                f"{owner.__qualname__}.{name}: Xml(...) goes, with its options, around the field's whole type, "
                'as in Annotated[list[str], Xml(item="step")].'
            )
        options |= {key: value for key, value in vars(marker).items() if value is not None and value is not False}
    return Xml(**options) if options else None


def is_wrapper(origin: Any) -> bool:
    """Whether a generic type only says something about its argument, rather than holding values of it."""
    return origin in _WRAPPERS or getattr(origin, "_name", None) == "ReadOnly"


def resolve(owner: type, annotation: str | ForwardRef) -> Any:
    """The type that a postponed annotation stands for, with Any for each part that is not defined."""
    return _resolve(
        ast.Constant(annotation if isinstance(annotation, str) else annotation.__forward_arg__), Scope(owner)
    )


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


def opened(owner: type, hint: Any) -> Any:
    """The type behind a postponed annotation or an alias."""
    if isinstance(hint, str | ForwardRef):
        return resolve(owner, hint)
    if type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            return hint.__value__
    return hint


def typed_dicts_in(owner: type, hint: Any, seen: tuple[Any, ...] = ()) -> Iterator[type]:
    """The TypedDicts that an annotation names, at any depth of its own."""
    if is_typed_dict(hint):
        yield hint
    elif type(hint) is not type and hint not in seen and (origin := get_origin(hint)) is not Literal:
        inside = (origin, *get_args(hint)[: 1 if origin is Annotated else None]) if origin else ()
        for part in inside or [opened(owner, hint)]:
            with suppress(NameError):  # a marker that is not defined says nothing of the type
                yield from typed_dicts_in(owner, part, (*seen, hint))


def _find(hint: Any, owner: type, on_field: bool, seen: tuple[Any, ...]) -> Iterator[tuple[Any, bool]]:
    if type(hint) is type or any(hint is outer for outer in seen):  # an alias may be recursive
        return
    seen = (*seen, hint)
    if isinstance(hint, str | ForwardRef) and on_field:
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        if text not in seen[:-1]:
            yield from _find(resolve(owner, text), owner, on_field, (*seen, text))
    elif type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            yield from _find(hint.__value__, owner, on_field, seen)
    elif origin := get_origin(hint):
        arguments = get_args(hint)
        yield from _find(origin, owner, on_field, seen)
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _find(argument, owner, on_field and is_wrapper(origin), seen)
        if origin is Annotated:
            yield from ((extra, on_field) for extra in arguments[1:] if extra is Xml or isinstance(extra, Xml))


def _resolve(node: ast.expr, scope: Scope) -> Any:
    """The type that an annotation stands for, with Any for each part that can't be resolved."""
    with suppress(Exception):  # rendering needs no types; a faulty marker raises again below
        return scope.resolve(ast.unparse(node))
    match node:
        case ast.Constant(value=str(text)):
            with suppress(SyntaxError):
                return _resolve(ast.parse(text.strip(), mode="eval").body, scope)
        case ast.BinOp(left=left, right=right):
            return Union[_resolve(left, scope), _resolve(right, scope)]  # noqa: UP007
        case ast.Subscript(value=head, slice=inside):
            parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
            name = ast.unparse(head).rpartition(".")[2]
            if name == "Annotated" or _resolve(head, scope) is Annotated:
                return Annotated[(_resolve(parts[0], scope), *(_resolve_extra(part, scope) for part in parts[1:]))]
            if name in ("Optional", "Union", "Final", "Required", "NotRequired", "ReadOnly"):
                return Union[tuple(_resolve(part, scope) for part in parts)]  # noqa: UP007
    return Any


def _resolve_extra(node: ast.expr, scope: Scope) -> Any:
    """One of the extras of an `Annotated`. What may be a marker must resolve; the rest need not."""
    if isinstance(node, ast.Call) and not (ast.unparse(node.func).endswith("Xml") or _resolve(node.func, scope) is Xml):
        return _resolve(node, scope)
    return None if isinstance(node, ast.Constant) else scope.resolve(ast.unparse(node))

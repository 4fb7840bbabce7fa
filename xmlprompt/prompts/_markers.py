"""Finding a field's `Xml` marker in its annotation, even in one that names types which are not defined."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Final, ForwardRef, Union, get_args, get_origin

from ..hints import Scope
from ._options import Xml

_WRAPPERS = (Annotated, Union, UnionType, Final)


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


def _find(hint: Any, owner: type, on_field: bool, seen: tuple[Any, ...]) -> Iterator[tuple[Any, bool]]:
    if type(hint) is type or any(hint is outer for outer in seen):  # an alias may be recursive
        return
    seen = (*seen, hint)
    if isinstance(hint, str | ForwardRef) and on_field:
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        if text not in seen[:-1]:
            yield from _find(_resolve(ast.Constant(text), Scope(owner)), owner, on_field, (*seen, text))
    elif type(hint).__name__ == "TypeAliasType":
        with suppress(NameError):
            yield from _find(hint.__value__, owner, on_field, seen)
    elif origin := get_origin(hint):
        arguments = get_args(hint)
        yield from _find(origin, owner, on_field, seen)
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from _find(argument, owner, on_field and origin in _WRAPPERS, seen)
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
            if name in ("Optional", "Union", "Final"):
                return Union[tuple(_resolve(part, scope) for part in parts)]  # noqa: UP007
    return Any


def _resolve_extra(node: ast.expr, scope: Scope) -> Any:
    """One of the extras of an `Annotated`. What may be a marker must resolve; the rest need not."""
    if isinstance(node, ast.Call) and not (ast.unparse(node.func).endswith("Xml") or _resolve(node.func, scope) is Xml):
        return _resolve(node, scope)
    return None if isinstance(node, ast.Constant) else scope.resolve(ast.unparse(node))

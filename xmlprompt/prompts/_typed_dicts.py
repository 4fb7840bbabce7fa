"""Markers on a TypedDict. Its values are plain dicts, so they are found by the type of the field that holds them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from ..hints import own_annotations
from ..values import shown_fields
from ._markers import is_typed_dict, is_wrapper, opened, read_marker, typed_dicts_in
from ._replay import replay

Adapter = Callable[[Any], Any]


def make_adapter(
    owner: type, name: str, annotation: Any, wrap: Callable[[type, dict[str, Any]], Any]
) -> Adapter | None:
    """The function that wraps each such dict in a field's value; None if there is none."""

    def adapter(hint: Any, outer: tuple[Any, ...]) -> Adapter | None:
        if not any(_has_markers(cls, set()) for cls in typed_dicts_in(owner, hint)):
            return None
        if hint in outer:
            raise unclear()
        outer, origin, arguments = (*outer, hint), get_origin(hint), get_args(hint)
        if is_typed_dict(cls := origin or hint):
            if any(adapter(argument, outer) for argument in arguments):
                raise unclear()
            return lambda value: wrap(cls, {str(k): v for k, v in value.items()}) if isinstance(value, dict) else value
        if origin is None:
            return adapter(opened(owner, hint), outer)
        if is_wrapper(origin):
            options = [each for each in arguments[: 1 if origin is Annotated else None] if not _is_flat(each)]
            if len(options) == 1:
                return adapter(options[0], outer)
        elif isinstance(origin, type) and issubclass(origin, Mapping):
            if each := adapter(arguments[-1], outer):
                return lambda value: {k: each(v) for k, v in value.items()} if isinstance(value, Mapping) else value
        elif origin is tuple and ... not in arguments:
            adapters = dict(enumerate(adapter(argument, outer) or _same for argument in arguments))
            return lambda value: _each_item(value, lambda index, item: adapters.get(index, _same)(item))
        elif isinstance(origin, type) and hasattr(origin, "__iter__") and (adapt := adapter(arguments[0], outer)):
            return lambda value: _each_item(value, lambda _, item: adapt(item))
        raise unclear()

    def unclear() -> TypeError:
        return TypeError(
            f"{owner.__qualname__}.{name}: its type does not tell which dicts are the TypedDict that has Xml(...) "
            "markers. Make that TypedDict a dataclass."
        )

    return adapter(annotation, ())


def _has_markers(cls: type, seen: set[type]) -> bool:
    """Whether a TypedDict, or one inside it, has a marker."""
    seen.add(cls)
    return any(
        read_marker(cls, name, hint) or any(_has_markers(each, seen) for each in {*typed_dicts_in(cls, hint)} - seen)
        for name, hint in own_annotations(cls).items()
    )


def _is_flat(hint: Any) -> bool:
    """Whether a type's values are never dicts or lists, so that in a union they can't be taken for them."""
    return hint in (NoneType, str, int, float, bool) or (isinstance(hint, type) and shown_fields(hint) is not None)


def _same(value: Any) -> Any:
    return value


def _each_item(items: Any, adapt: Callable[[int, Any], Any]) -> Any:
    if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping) or shown_fields(type(items)):
        return items
    return [adapt(index, item) for index, item in enumerate(replay(items) if isinstance(items, Iterator) else items)]

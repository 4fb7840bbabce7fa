"""JSON values that refuse to be changed, and are otherwise plain dicts and lists."""

from typing import Any, NoReturn


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A waiting call's arguments are read-only. To change them, approve with resume({call.id: {...}}).")


class _Dict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # a copy may be changed


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


def read_only(value: Any) -> Any:
    if isinstance(value, dict):
        return _Dict({key: read_only(item) for key, item in value.items()})
    return _List(map(read_only, value)) if isinstance(value, list) else value

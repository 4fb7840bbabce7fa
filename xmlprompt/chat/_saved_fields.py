"""Reading the fields of a saved chat. Each function raises ValueError with what is wrong."""

from typing import Any


def get(parent: Any, key: str, *types: type) -> Any:
    check(isinstance(parent, dict) and key in parent, f"{key} is missing")
    check(not types or type(parent[key]) in types, f"{key} has the wrong type")
    return parent[key]


def choice(parent: Any, key: str, *allowed: Any) -> Any:
    check(get(parent, key) in allowed, f"{key} has an unknown value")
    return parent[key]


def items(value: Any) -> list[Any]:
    check(isinstance(value, list), "a list is missing")
    return list(value)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)

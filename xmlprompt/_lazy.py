"""Names that a package imports on first use, so that a program pays only for what it needs."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(package: str, **module_of: str) -> Callable[[str], Any]:
    """A `__getattr__` for the package."""

    def load(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(module_of[name], package), name)

    return load

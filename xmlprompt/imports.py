"""Importing on use, so that a program pays only for what it needs."""

import importlib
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


# Every other extra is named after its one package.
_PACKAGES = {
    "local-cpu": 'xllamacpp onnxruntime onnx "tokenizers<1" huggingface-hub jinja2',
    "otel": "opentelemetry-api",
}


def import_extra(module: str, *, extra: str, note: str = "") -> Any:
    """Import `module`, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs xmlprompt's '{extra}' extra, but {module} could not be imported ({error}). "
            f"Install it with: pip install {_PACKAGES.get(extra, extra)}{note}",
            name=module,
        ) from error

"""Importing the packages that only an optional extra brings."""

import importlib
from typing import Any

_PACKAGES = {"local": "torch transformers"}  # Every other extra is named after its one package.


def import_extra(module: str, *, extra: str) -> Any:
    """Import `module`, or raise an ImportError that says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs xmlprompt's '{extra}' extra, but {module} could not be imported ({error}). "
            f"Install it with: pip install {_PACKAGES.get(extra, extra)}",
            name=module,
        ) from error

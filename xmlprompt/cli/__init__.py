"""The `xmlprompt` command. It has no Python API."""

from ._main import main as main

__all__: list[str] = []

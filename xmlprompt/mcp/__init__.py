"""The Model Context Protocol, both ways. `connect` uses a server's tools; `xmlprompt mcp` serves a registry."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ._client import connect

if TYPE_CHECKING:
    from ._server import Server as Server
else:
    __getattr__ = on_first_use(__name__, Server="._server")

__all__ = ["connect"]

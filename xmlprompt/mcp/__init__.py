"""The Model Context Protocol, both ways. `connect` uses a server's tools; `xmlprompt mcp` serves a registry."""

from ._client import connect
from ._server import Server as Server

__all__ = ["connect"]

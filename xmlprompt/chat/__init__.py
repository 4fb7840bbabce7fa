"""The whole loop between a user, a model and the tools."""

from ._chat import Chat
from ._turn import Turn

__all__ = ["Chat", "Turn"]

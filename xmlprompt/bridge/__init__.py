"""From a model's text to tool calls, and from their results back to text."""

from ._bridge import Bridge, Outcome
from ._limits import Limits

__all__ = ["Bridge", "Limits", "Outcome"]

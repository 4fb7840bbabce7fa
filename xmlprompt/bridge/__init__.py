"""From a model's text to tool calls, and from their results back to text."""

from ._bridge import Bridge
from ._limits import Limits
from ._outcome import Outcome

__all__ = ["Bridge", "Limits", "Outcome"]

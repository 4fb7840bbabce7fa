"""What passes between the library and a model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

Message = dict[str, str]
Finish = Literal["stop", "length", "refusal"]


@dataclass(frozen=True)
class Usage:
    """Tokens that a model read and wrote. Usages add up with `+`."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


@dataclass(frozen=True)
class Reply:
    """A model's text and how it ended: "stop" when complete, "length" when cut off, or "refusal"."""

    text: str
    finish: Finish = "stop"
    usage: Usage | None = None


class ModelError(Exception):
    """A model could not be reached or loaded, or failed to reply. The provider's own error is its `__cause__`."""


Model = Callable[[list[Message]], str | Reply | Awaitable[str | Reply]]

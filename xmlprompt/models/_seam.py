"""What passes between the library and a model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, get_args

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

    def __post_init__(self) -> None:
        if self.finish not in get_args(Finish):
            raise ValueError(f'A reply\'s finish is "stop", "length" or "refusal"; map {self.finish!r} to one of them.')


class ModelError(Exception):
    """A model could not be reached or loaded, or failed to reply. The provider's own error is its `__cause__`."""


Model = Callable[[list[Message]], str | Reply | Awaitable[str | Reply]]

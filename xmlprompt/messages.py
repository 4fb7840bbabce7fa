"""What passes between the library, a model and the tools."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args


@dataclass(frozen=True)
class ToolCall:
    """One use of a tool. `arguments` holds JSON values; `id` is unique, so it can serve as an idempotency key."""

    name: str
    arguments: dict[str, Any]
    id: str = field(default_factory=lambda: "call_" + os.urandom(12).hex())


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    """What came of a call. A tool may return one itself, to choose `ok` and `message`.

    The bridge fills in `call`, and `error` when the tool raised.
    """

    ok: bool = True
    message: str = ""
    data: Any = None
    call: ToolCall = field(default_factory=lambda: ToolCall("", {}, ""))
    error: BaseException | None = field(default=None, compare=False)


class ToolError(Exception):
    """Raise this in a tool for a failure whose message the model should read."""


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

"""A call, and what came of it."""

import os
from dataclasses import dataclass, field
from typing import Any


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

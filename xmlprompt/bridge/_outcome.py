"""What the app gets back for one reply."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..messages import ToolCall, ToolResult

if TYPE_CHECKING:
    from ._round import Round


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of one reply.

    Attributes:
        text: What is meant for the user, without reasoning or call markup.
        results: One for each attempted call that has ended, whether it ran or was refused.
        feedback: To send back as a user message. None when no call was attempted, or while any is pending.
        pending: The calls that wait for approval.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
        declined: The reply was only an empty list of calls. Ask again, without the instructions, for words.
    """

    text: str
    results: list[ToolResult]
    feedback: str | None
    pending: list[ToolCall]
    waiting: list[ToolCall]
    declined: bool = False
    _round: "Round" = field(repr=False, compare=False)

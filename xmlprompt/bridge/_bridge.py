"""`Bridge`: tells a model of the tools, and turns its replies into calls that fit."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Literal

from ..limits import Limits
from ..messages import Reply, ToolCall, ToolResult
from ..registry import Registry, default_registry
from ..schema import to_json
from ..steps import acomplete, complete
from ..tools import Context
from ._outcome import Outcome

AskFunction = Callable[[str], str | Reply | Awaitable[str | Reply]]
Decisions = Mapping[str, bool | str]


class Bridge:
    """Lets any model use a registry's tools through plain text. It holds no conversation, so chats can share one.

    Args:
        registry: Consulted on every use. By default, where bare `@tool` registers.
        interview: "auto" asks only for what is missing or doesn't fit; "always" asks for every value.
        on_error: What a tool's unexpected exception does: "report" logs it and tells the model that the tool
            failed; "raise" lets it through.
        concurrent: Whether the calls of one reply run together, and not in order.
        limits: Bounds on replies, calls, questions and results.
    """

    def __init__(
        self,
        registry: Registry | None = None,
        *,
        interview: Literal["auto", "always"] = "auto",
        on_error: Literal["report", "raise"] = "report",
        concurrent: bool = False,
        limits: Limits | None = None,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise TypeError(f"Bridge() takes a Registry, not {registry!r}. Register the tools in one first.")
        if interview not in ("auto", "always") or on_error not in ("report", "raise"):
            raise ValueError('interview is "auto" or "always", and on_error is "report" or "raise".')
        from ._engine import Engine  # its many patterns are compiled only for programs that make a bridge

        self._engine = Engine(
            registry or default_registry,
            limits or Limits(),
            asks_always=interview == "always",
            raises=on_error == "raise",
            concurrent=concurrent,
        )

    def instructions(self, *, context: Context | None = None) -> str:
        """Text for the system prompt, the same each time for the same tools. Empty when none is offered."""
        return self._engine.instructions(self._engine.offered(context))

    def handle(
        self, reply: str | Reply | Sequence[ToolCall], ask: AskFunction | None = None, context: Context | None = None
    ) -> Outcome:
        """Read a reply and run its calls. The model's mistakes never raise, and never reach a function.

        Args:
            reply: The model's reply, or calls that are already parsed.
            ask: Puts a question to the model and returns its answer. Without it, faults go into the feedback.
            context: Values for `Injected` parameters and `when` conditions.
        """
        return complete(self._engine.handle(reply, ask, context))

    async def ahandle(
        self, reply: str | Reply | Sequence[ToolCall], ask: AskFunction | None = None, context: Context | None = None
    ) -> Outcome:
        """`handle` for async code."""
        return await acomplete(self._engine.handle(reply, ask, context))

    def resume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """Decide pending calls by id: True approves; False, or a reason, denies. No call ever runs twice."""
        return complete(self._engine.conclude(outcome.text, outcome._jobs, decisions, context))

    async def aresume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """`resume` for async code."""
        return await acomplete(self._engine.conclude(outcome.text, outcome._jobs, decisions, context))

    def result_json(self, result: ToolResult) -> str:
        """One result as the model should get it, for APIs that take a message for each call."""
        return self._engine.result_json(result, None if result.error else to_json(result.data))

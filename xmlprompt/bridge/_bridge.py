"""`Bridge`: tells a model of the tools, and turns its replies into calls that fit.

The rest of the package is imported on first use, because its patterns take long to compile.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from ..limits import Limits
from ..messages import Message, Reply, ToolCall, ToolResult, as_reply
from ..registry import Registry, default_registry
from ..steps import Steps, Work, acomplete, complete
from ..tools import Context, Tool
from ._conversation import Conversation, messages_of
from ._outcome import Outcome

if TYPE_CHECKING:
    from ._round import Round

AskFunction = Callable[[str], str | Reply | Awaitable[str | Reply]]
Decisions = Mapping[str, bool | str | Mapping[str, Any]]
Ranking = Callable[[str, list[Tool]], Iterable[Tool | str]]


class Options(NamedTuple):
    """A bridge's settings, which its own methods and `Chat` both work from."""

    registry: Registry
    limits: Limits
    asks_always: bool
    raises: bool
    concurrent: bool
    grounded: bool
    max_tools: int | None
    rank: Ranking | None

    def callable_tools(self, context: Context | None) -> dict[str, Tool]:
        """The tools that `when` allows and, last, if they are too many to list, the tool that searches them."""
        tools = self.registry._offered(context)
        if self.max_tools is None or len(tools) <= self.max_tools:
            return tools
        from ._tool_search import search_tool

        name = "search_tools"
        while name in self.registry.tools:
            name += "_"
        return {**tools, name: search_tool(name, tools, self.max_tools, self.rank)}

    def listed_tools(self, tools: dict[str, Tool], conversation: Callable[[], Sequence[Message]]) -> dict[str, Tool]:
        """Those of the callable tools that the model is told of."""
        if self.max_tools is None or len(tools) <= self.max_tools:
            return tools
        from ._tool_search import choose

        others = dict(tools)
        name, search = others.popitem()
        return {**choose(others, conversation(), self.max_tools, self.rank, name), name: search}


class Bridge:
    """Lets any model use a registry's tools. It holds no conversation, so chats can share one.

    Args:
        registry: Consulted on every use. By default, where bare `@tool` registers.
        interview: "auto" asks only for what is missing or doesn't fit; "always" asks for every value.
        on_error: What a tool's unexpected exception does: "report" logs it and tells the model that the tool
            failed; "raise" lets it through.
        concurrent: Whether the calls of one reply run together, and not in order.
        limits: Bounds on replies, calls, questions and results.
        grounded: Whether every value must come from the user, the system prompt or a tool's result, and not only
            those that are marked `Grounded`. `Grounded(False)` exempts one.
        max_tools: With more tools than this, list only the best matches for the conversation, and a tool that
            searches the others.
        rank: For `max_tools`, a function of a query and a list of tools that returns the matching tools, or their
            names, the best first. By default tools are matched by the words that they share with the query.
    """

    def __init__(
        self,
        registry: Registry | None = None,
        *,
        interview: Literal["auto", "always"] = "auto",
        on_error: Literal["report", "raise"] = "report",
        concurrent: bool = False,
        limits: Limits | None = None,
        grounded: bool = False,
        max_tools: int | None = None,
        rank: Ranking | None = None,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise TypeError(f"Bridge() takes a Registry, not {registry!r}. Register the tools in one first.")
        if interview not in ("auto", "always") or on_error not in ("report", "raise"):
            raise ValueError('interview is "auto" or "always", and on_error is "report" or "raise".')
        if (max_tools is not None and max_tools < 1) or (rank and max_tools is None):
            raise ValueError("max_tools must be at least 1, and rank has no effect without it.")
        self._options = Options(
            registry=registry or default_registry,
            limits=limits or Limits(),
            asks_always=interview == "always",
            raises=on_error == "raise",
            concurrent=concurrent,
            grounded=grounded,
            max_tools=max_tools,
            rank=rank,
        )

    def instructions(self, *, context: Context | None = None, conversation: Conversation | None = None) -> str:
        """Text for the system prompt, the same each time for the same tools. Empty when none is offered.

        Args:
            context: Values for `when` conditions.
            conversation: For `max_tools`: the user's message, or a list of texts or of role and content dicts.
        """
        from ._instructions import instructions

        messages = partial(messages_of, conversation or ())
        tools = self._options.listed_tools(self._options.callable_tools(context), messages)
        return instructions(tools.values(), names_only=self._options.asks_always)

    def handle(
        self,
        reply: str | Reply | Sequence[ToolCall],
        ask: AskFunction | None = None,
        context: Context | None = None,
        *,
        conversation: Conversation | None = None,
    ) -> Outcome:
        """Read a reply and run its calls. The model's mistakes never raise, and never reach a function.

        Args:
            reply: The model's reply, or calls that are already parsed.
            ask: Puts a question to the model and returns its answer. Without it, faults go into the feedback.
            context: Values for `Injected` parameters and `when` conditions.
            conversation: Where grounded values must come from: the user's message, or a list of texts or of role
                and content dicts.
        """
        return complete(self._handle(reply, ask, context, conversation))

    async def ahandle(
        self,
        reply: str | Reply | Sequence[ToolCall],
        ask: AskFunction | None = None,
        context: Context | None = None,
        *,
        conversation: Conversation | None = None,
    ) -> Outcome:
        """`handle` for async code."""
        return await acomplete(self._handle(reply, ask, context, conversation))

    def resume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """Decide pending calls, and run what may then run. No call ever runs twice.

        Args:
            outcome: What `handle` or an earlier `resume` returned.
            decisions: By call id: True approves; a dict approves with those arguments changed; False, or a reason,
                denies.
            context: As in `handle`.
        """
        return complete(self._conclude(outcome.text, outcome._round, decisions, context))

    async def aresume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """`resume` for async code."""
        return await acomplete(self._conclude(outcome.text, outcome._round, decisions, context))

    def result_json(self, result: ToolResult) -> str:
        """One result as the model should get it, for APIs that take a message for each call."""
        from ._call import for_model
        from ._feedback import result_json

        message, output = for_model(result)
        return result_json(result.ok, message, output.data, self._options.limits.result_chars)

    def _handle(
        self, given: object, ask: AskFunction | None, context: Context | None, conversation: Conversation | None
    ) -> Steps[Outcome]:
        from ._prepare import prepare, read_reply
        from ._round import Round
        from ._sources import source_texts

        if isinstance(given, list | tuple) and all(isinstance(call, ToolCall) for call in given):
            given = Reply("", calls=tuple(given))
        reply, options = as_reply(given), self._options
        tools, ids = options.callable_tools(context), [call.id for call in reply.calls]
        reading = read_reply(reply, tools, options.limits)
        asking = partial(_ask_with, ask) if ask else None
        sources = None if conversation is None else partial(source_texts, messages_of(conversation))
        calls = Round((yield from prepare(reading.attempts, ids, tools, options, asking, sources)))
        if shared_ids := {call_id for call_id, count in Counter(ids).items() if count > 1}:
            calls.ask_for_approval(tools, context)
            for state in calls.calls:
                if state.is_pending and state.call.id in shared_ids:
                    state.refuse("it needs approval, and another call has its id. Send it alone.")
        return (yield from self._conclude(reading.text, calls, {}, context, declined=reading.declines))

    def _conclude(
        self, text: str, calls: "Round", decisions: Decisions, context: Context | None, *, declined: bool = False
    ) -> Steps[Outcome]:
        calls.decide(decisions, self._options)
        yield from calls.run(self._options, context)
        waiting = calls.waiting
        return Outcome(
            text=text,
            results=calls.results,
            feedback=None if waiting else "\n".join(map(str, calls.parts(self._options.limits))) or None,
            pending=calls.pending,
            waiting=waiting,
            declined=declined,
            _round=calls,
        )


def _ask_with(ask: AskFunction, question: str) -> Steps[Reply]:
    return as_reply((yield Work(partial(ask, question))))

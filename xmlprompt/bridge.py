"""`Bridge`: tells a model of the tools, and turns its replies into calls that fit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from .limits import Limits
from .messages import UNTRUSTED, Reply, ToolCall, ToolResult, as_reply
from .registry import Registry, default_registry
from .schema import Schema
from .steps import Steps, Work, acomplete, complete
from .tools import Context

if TYPE_CHECKING:  # the methods import that package, because its patterns take long to compile
    from .calls import Conversation, Decisions, Ranking, Round, Sources, ValueOrigin

AskFunction = Callable[[str], str | Reply | Awaitable[str | Reply]]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of one reply.

    Attributes:
        text: What is meant for the user, without reasoning or call markup.
        results: One for each attempted call that has ended, whether it ran or was refused.
        feedback: To send back as a user message. None when no call was attempted, or while any has no result.
        pending: The calls that wait for approval, with the arguments that their functions will get.
        waiting: All calls that have yet to run, in order and as written, so that `handle` can take them again.
        deferred: The calls whose tools have raised `Defer`, and whose results `resume` takes.
        untrusted: Whether the conversation has untrusted text, with these results. Pass it to the next `handle`.
        declined: The reply was only an empty list of calls. Ask again, without the instructions, for words.
    """

    text: str
    results: list[ToolResult]
    feedback: str | None
    pending: list[ToolCall]
    waiting: list[ToolCall]
    deferred: list[ToolCall]
    untrusted: bool
    declined: bool = False
    _handled: _Handled = field(repr=False, compare=False)

    def origins(self, call: ToolCall) -> dict[str, ValueOrigin]:
        """Where each of the call's arguments came from: "user", "untrusted", "tool" or "model"."""
        from .calls import Sources, origins_of, written_calls

        calls = self._handled.calls.with_inner.calls
        sources = [*self._handled.sources, *(each for call in calls if call.inner for each in call.inner.sources)]
        return origins_of(call, written_calls(calls), Sources(sources.copy))


class _Handled(NamedTuple):
    """What `resume` needs of the reply."""

    text: str
    calls: Round
    sources: Sources
    is_untrusted: bool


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

    __slots__ = ("__weakref__", "options")  # so that setting any other attribute raises, and is not ignored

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
        from .calls import Options

        if not isinstance(registry, Registry | None):
            raise TypeError(f"Bridge() takes a Registry, not {registry!r}. Register the tools in one first.")
        if interview not in ("auto", "always") or on_error not in ("report", "raise"):
            raise ValueError('interview is "auto" or "always", and on_error is "report" or "raise".')
        if (max_tools is not None and max_tools < 1) or (rank and max_tools is None):
            raise ValueError("max_tools must be at least 1, and rank has no effect without it.")
        self.options = Options(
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
        from .calls import instructions, messages_of

        messages = partial(messages_of, conversation or ())
        tools = self.options.listed_tools(self.options.callable_tools(context), messages)
        return instructions(tools.values(), names_only=self.options.asks_always)

    def handle(
        self,
        reply: str | Reply | Sequence[ToolCall],
        ask: AskFunction | None = None,
        context: Context | None = None,
        *,
        conversation: Conversation | None = None,
        untrusted: bool | None = None,
    ) -> Outcome:
        """Read a reply and run its calls. The model's mistakes never raise, and never reach a function.

        Args:
            reply: The model's reply, or calls that are already parsed.
            ask: Puts a question to the model and returns its answer. Without it, faults go into the feedback.
            context: Values for `Injected` parameters and `when` conditions.
            conversation: Where grounded values must come from: the user's message, or a list of texts or of role
                and content dicts.
            untrusted: Whether the model has read untrusted text: False at first, and then the last
                `outcome.untrusted`. It is needed only if a tool is marked `untrusted`.
        """
        return complete(self._handle(reply, ask, context, conversation, untrusted))

    async def ahandle(
        self,
        reply: str | Reply | Sequence[ToolCall],
        ask: AskFunction | None = None,
        context: Context | None = None,
        *,
        conversation: Conversation | None = None,
        untrusted: bool | None = None,
    ) -> Outcome:
        """`handle` for async code."""
        return await acomplete(self._handle(reply, ask, context, conversation, untrusted))

    def resume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """Decide pending calls, and run what may then run. No call ever runs twice.

        Args:
            outcome: What `handle` or an earlier `resume` returned.
            decisions: By call id: True approves; a dict approves with those arguments changed; False, or a reason,
                denies. A deferred call takes its `ToolResult`.
            context: As in `handle`.
        """
        return complete(self._conclude(outcome._handled, decisions, context))

    async def aresume(self, outcome: Outcome, decisions: Decisions, context: Context | None = None) -> Outcome:
        """`resume` for async code."""
        return await acomplete(self._conclude(outcome._handled, decisions, context))

    def result_json(self, result: ToolResult) -> str:
        """One result as the model should get it, for APIs that take a message for each call."""
        from .calls import result_part

        return result_part(result, self.options.limits, states_origins=True).content

    def _handle(
        self,
        given: object,
        ask: AskFunction | None,
        context: Context | None,
        conversation: Conversation | None,
        untrusted: bool | None,
    ) -> Steps[Outcome]:
        from .calls import Sources, app_sources, instructions, may_do_harm, may_give_untrusted, prepare, read_reply

        if isinstance(given, list | tuple) and all(isinstance(call, ToolCall) for call in given):
            given = Reply("", calls=tuple(given))
        options, tools = self.options, self.options.callable_tools(context)
        own_text = partial(
            instructions, [*options.registry.snapshot(), *tools.values()], names_only=options.asks_always
        )
        sources = Sources(None if conversation is None else partial(app_sources, conversation, own_text))
        reading = read_reply(as_reply(given), tools, options.limits, sources)
        calls = yield from prepare(reading.attempts, tools, options, sources, partial(_ask_with, ask) if ask else None)
        is_untrusted = bool(untrusted) or any(source.origin in UNTRUSTED for source in sources)
        # The conversation may be trimmed, or hold results in the app's own form. So it can show a yes, but not a no.
        is_unknown = (
            untrusted is None and not is_untrusted and any(map(may_give_untrusted, options.registry.snapshot()))
        )
        if is_unknown and any(may_do_harm(call, sources) for call in calls.in_state("ready")):
            raise TypeError(
                "A tool is marked untrusted, so handle() must know whether the model has read such text. Pass "
                "conversation=messages, and untrusted=False at first and then the last outcome.untrusted."
            )
        handled = _Handled(reading.text, calls, sources, is_untrusted)
        return (yield from self._conclude(handled, {}, context, declined=reading.declines))

    def _conclude(
        self, handled: _Handled, decisions: Decisions, context: Context | None, *, declined: bool = False
    ) -> Steps[Outcome]:
        from .calls import OPEN, WAITING, RunScope, read_only, result_part
        from .events import Listener

        calls = handled.calls
        calls.decide(decisions, self.options)
        yield from calls.run(RunScope(self.options, context or {}, Listener(), handled.sources, handled.is_untrusted))
        waiting = [call.written for call in calls.in_state(*WAITING)]
        parts = (result_part(result, self.options.limits, states_origins=True) for result in calls.results)
        return Outcome(
            text=handled.text,
            results=calls.results,
            feedback=None if calls.in_state(*OPEN) else "\n".join(map(str, parts)) or None,
            pending=calls.shown("pending"),
            waiting=[ToolCall(call.name, read_only(call.arguments), call.id) for call in waiting],
            deferred=calls.shown("deferred"),
            untrusted=handled.is_untrusted or calls.is_untrusted,
            declined=declined,
            _handled=handled,
        )


def _ask_with(ask: AskFunction, question: str, _schema: Schema) -> Steps[Reply]:
    return as_reply((yield Work(partial(ask, question))))

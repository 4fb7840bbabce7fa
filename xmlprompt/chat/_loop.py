"""The loop of one turn, free of I/O: request, read, interview, run, report back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ..bridge import (
    Ask,
    GaveUp,
    Options,
    Round,
    announce,
    identity,
    log,
    prepare,
    read_reply,
    refusing,
    source_texts,
)
from ..events import Partial
from ..messages import Message, ModelError, Part, Reply, Request, ToolCall, ToolResult
from ..reader import Reading, StreamFilter
from ..steps import Steps, Work
from ..tools import Context, Tool
from ._formats import NativeFormat, TextFormat, joined
from ._history import History
from ._partial import PartialJson
from ._repeats import refuse_repeats
from ._requests import Sender
from ._turn import Progress, Status, Turn
from ._typed import NoValue, TypedAnswer

_ANSWER_NOW = "Now answer my last message in plain words, using these results."
_NO_MORE_CALLS = "no more calls can be made in this turn. Answer in words"
_ENDINGS: dict[str, Status] = {"length": "cut_off", "refusal": "refused"}
_EXCHANGES_KEPT = 12  # a question carries this many earlier ones, so a long interview costs no more for each


@dataclass
class Loop:
    """Takes a turn from where `progress` stands to its end, or to a call that needs a decision."""

    sender: Sender
    options: Options
    system: list[Message]
    history: History
    progress: Progress
    context: Context | None
    typed: TypedAnswer | None
    max_rounds: int
    max_history_tokens: int | None

    def __post_init__(self) -> None:
        call_format = NativeFormat if self.sender.model.native else TextFormat
        self._format = call_format(self.system, self.history, names_only=self.options.asks_always)

    def run(self, dropped: list[ToolResult]) -> Steps[Turn]:
        """The turn's steps. Its first events are the results of calls that its message dropped."""
        progress = self.progress
        yield from (result for result in dropped)
        while progress.ending is None:
            if progress.is_round_open:
                calls = progress.rounds[-1]
                progress.is_withholding |= refuse_repeats(progress.rounds, self.options.registry.tools)
                yield from calls.run(self.options, self.context, self.sender.listener.around)
                if calls.waiting:
                    break
                close_round(self.history, progress, self.options)
            elif self.sender.is_over_budget:
                progress.ending = "over_budget"
            else:
                yield from self._next_reply()
        return progress.turn()

    def _next_reply(self) -> Steps[None]:
        """Get one reply, and with it open a round of calls, end the turn, or decide to withhold the tools."""
        progress, options = self.progress, self.options
        if self.max_history_tokens:
            self.history.keep_tokens(self.max_history_tokens, self.sender.count)
        callable_tools = options.callable_tools(self.context)
        tools = self._format.names(callable_tools) if options.registry.tools else None
        may_call = not progress.is_withholding and progress.rounds_used < self.max_rounds
        list_tools = partial(options.listed_tools, callable_tools, self._messages)
        # An app's own ranking may wait for a server, which must not hold up an event loop.
        request = self._request(list_tools() if options.rank is None else (yield Work(list_tools)), may_call)
        shown = StreamFilter(None if self.sender.streaming == "no" else tools)  # many names are slow to prepare
        partial_json = self.typed and PartialJson(self.typed.partial_value)

        def on_piece(piece: str) -> Iterator[str | Partial]:
            yield from filter(None, [shown.feed(piece), partial_json and partial_json.feed(piece)])

        try:
            reply = self._with_unique_ids((yield from self.sender.send(request, "reply", on_piece)))
        except ModelError as error:
            progress.is_rejected = error.rejected and not progress.rounds
            raise
        progress.is_rejected = False
        reading = self._read(reply, tools)
        is_echo = reading.echoes_result and bool(progress.rounds) and not self.typed
        lacks_answer = reply.finish == "stop" and may_call and (is_echo or reading.declines)
        if self.sender.streaming != "no" and not lacks_answer and (text := shown.rest(reading.text)):
            yield text
        if reading.attempts:
            yield from self._take_calls(reply, reading, tools or {}, may_call)
        elif lacks_answer:
            progress.is_withholding = True
            if shown.has_shown:
                yield "\n\n"  # no call parts this prose from the answer
        else:
            yield from self._end(reply, reading.text)

    def _request(self, listed: Mapping[str, Tool], may_call: bool) -> Request:
        if not self.typed:
            reminder = _ANSWER_NOW if self.progress.rounds and not may_call else ""
            return self._format.request(listed, reminder, may_call=may_call)
        request = self._format.request(listed, self.typed.instructions(), may_call=may_call)
        calls_are_text = bool(listed) and may_call and not request.tools  # a constraint would rule them out
        return request if calls_are_text else replace(request, answer_schema=self.typed.schema)

    def _with_unique_ids(self, reply: Reply) -> Reply:
        """Decisions name calls by id, so no two in a chat may share one, whatever a model sends."""
        if not reply.calls:
            return reply
        taken = {call.id for entry in self.history for call in entry.message.calls}
        taken |= {"", *(state.call.id for state in self.progress.all_calls.calls)}
        calls = []
        # A call that is listed twice is one call. A provider's own model has already seen to that.
        unique = {(call.id or place, identity(call)): call for place, call in enumerate(reply.calls)}
        for call in reply.calls if reply.provider_data else unique.values():
            calls.append(ToolCall(call.name, call.arguments) if call.id in taken else call)
            taken.add(call.id)
        return replace(reply, calls=tuple(calls))

    def _read(self, reply: Reply, tools: Mapping[str, Tool] | None) -> Reading:
        reading = read_reply(reply, tools, self.options.limits)
        if self.typed and reading.attempts and not reply.calls:  # answers such as {"name": "lamp"} look like calls
            plain = read_reply(reply, None, self.options.limits)
            names_a_tool = any(attempt.name in (tools or ()) for attempt in reading.attempts)
            return plain if self.typed.is_answer(plain.text, names_a_tool=names_a_tool) else reading
        return reading

    def _take_calls(self, reply: Reply, reading: Reading, tools: Mapping[str, Tool], may_call: bool) -> Steps[None]:
        """Open a round. If the calls can't run, they get failed results, and the turn ends with no answer."""
        progress, is_whole = self.progress, reply.finish == "stop"
        if is_whole and not may_call:
            reading = refusing(reading, _NO_MORE_CALLS)
        ids, sources = [call.id for call in reply.calls], lambda: source_texts(self._messages())
        calls = Round((yield from prepare(reading.attempts, ids, tools, self.options, self._asker(), sources)))
        progress.rounds.append(calls)
        if is_whole:
            # An unreadable call stays as it was written, so that the model can see what was wrong with it.
            written = (each.source or state.call for each, state in zip(reading.attempts, calls.calls, strict=True))
            self._say(reply, reading.text, *sorted(written, key=lambda part: isinstance(part, str)))
            progress.text, progress.is_round_open = reading.text, True
        if is_whole and may_call:
            progress.rounds_used += 1
            return
        if is_whole:
            close_round(self.history, progress, self.options)
            progress.ending = "empty"  # words beside a call announce it; they are no answer
        else:
            yield from self._end(reply, reading.text)
        for state in calls.calls:
            yield state.call
            yield from announce([state])

    def _end(self, reply: Reply, text: str) -> Steps[None]:
        progress, final_text = self.progress, text
        ending = _ENDINGS.get(reply.finish, "done" if text else "empty")
        if self.typed and ending == "done":
            try:
                correct = partial(self._correction, self.typed, text)
                final_text, progress.value = yield from self.typed.complete(text, self._asker(), correct)
            except NoValue as failure:
                if failure.is_unfinished and self.sender.is_over_budget:
                    progress.ending = "over_budget"
                    return
                log.info("No typed answer: %s", failure)
                ending, progress.faults = "no_value", failure.faults
        if final_text:
            self._say(reply if final_text == text else Reply(final_text), final_text)
        progress.text, progress.ending = final_text, ending

    def _say(self, reply: Reply, *parts: Part) -> None:
        """Add the model's turn to the history, with the provider's own form of it if that can go back."""
        data = reply.provider_data if self.sender.model.native and reply.finish == "stop" else None
        self.history.add(Message("assistant", tuple(filter(None, [data, *parts]))))

    def _messages(self) -> list[Message]:
        return [*self.system, *(entry.message for entry in self.history if entry.message.role != "system")]

    def _asker(self) -> Ask:
        """Questions go on a scratch copy that offers no tools, or small models answer with calls."""
        exchanges: list[Message] = []

        def ask(question: str) -> Steps[Reply]:
            exchanges.append(Message("user", (question,)))
            reply = yield from self._aside(exchanges[-2 * _EXCHANGES_KEPT - 1 :])
            exchanges.append(Message("assistant", (reply.text.strip(),)))
            return reply

        return ask

    def _correction(self, typed: TypedAnswer, answer: str, complaint: str) -> Steps[Reply]:
        asked, said = Message("user", (typed.instructions(),)), Message("assistant", (answer,))
        return (yield from self._aside([asked, said, Message("user", (complaint,))], correcting=typed))

    def _aside(self, messages: list[Message], correcting: TypedAnswer | None = None) -> Steps[Reply]:
        """A request that stays out of the history."""
        if self.sender.is_over_budget:
            raise GaveUp("the turn ran out of tokens before its values were complete. Make the call again.")
        request = Request(joined([*self._format.conversation(), *messages]))
        if correcting:
            return (yield from self.sender.send(replace(request, answer_schema=correcting.schema), "correction"))
        return (yield from self.sender.send(request, "question"))


def close_round(history: History, progress: Progress, options: Options) -> None:
    history.add(Message("tool", tuple(progress.rounds[-1].parts(options.limits))))
    progress.is_round_open, progress.text = False, ""


def reopen(history: History, progress: Progress) -> None:
    """Undo an ending that left no whole answer, so that the reply is requested again."""
    if progress.ending == "over_budget":
        progress.ending, progress.tokens_spent = None, 0
    elif progress.can_reopen:
        if history.latest_turn()[-1].role == "assistant":
            history.turns[-1].pop()
        del progress.rounds[sum(message.role == "tool" for message in history.latest_turn()) :]
        progress.ending, progress.text = None, ""
        progress.is_withholding &= progress.rounds_used > 0  # the model may take back an empty list of calls

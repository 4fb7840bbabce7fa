"""The loop of one turn, free of I/O: request, read, interview, run, report back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain

from ..calls import (
    OPEN,
    Ask,
    GaveUp,
    Options,
    Round,
    RunScope,
    Sources,
    instructions,
    log,
    prepare,
    read_reply,
    refusing,
)
from ..events import Event, Listener, Partial, Purpose, Reasoning
from ..messages import Message, ModelError, Part, Reply, Request, Source
from ..models import Model
from ..reader import Reading, StreamFilter
from ..schema import Schema
from ..steps import Steps, Work
from ..tools import Context, Tool
from ._formats import Turns, aliases_of, entries_in, joined, native_request, text_messages
from ._guide import Guide
from ._inputs import Settings, SystemPrompt
from ._requests import Sender, Streaming
from ._turn import Progress, messages_in, results_message, sources_in
from ._typed import NoValue, PartialJson, TypedAnswer

_ANSWER_NOW = "Now answer my last message in plain words, using these results."
_NO_MORE_CALLS = "no more calls can be made in this turn. Answer in words"
_NOT_ASKED_FOR = "the user has not asked for it"
_MOVE_FOR_FINISH = {"length": "cut_off", "refusal": "refuse"}
_EXCHANGES_KEPT = 12  # a question carries this many earlier ones, so a long interview costs no more for each


class Loop:
    """Takes a turn from where `progress` stands to its end, or to a call that needs a decision."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        context: Context,
        typed: TypedAnswer | None,
        outer: RunScope | None = None,  # of the call that this chat runs in
    ) -> None:
        self.settings, self.progress, self.context, self.typed, self.outer = settings, progress, context, typed, outer
        self._last_request_failed = progress.now.state in ("rejected", "asking", "answering")
        self._system_prompt: SystemPrompt | None = None  # what `progress.system` was made from

    def refresh_system(self) -> Steps[None]:
        progress = self.progress
        if (prompt := self.settings.system) is not self._system_prompt:
            progress.system = yield from prompt.messages(self.context, progress.now.system)
            self._system_prompt = prompt
            if any(message.is_untrusted for message in progress.system):
                progress.note(is_untrusted=True)

    def run(self, listener: Listener, streaming: Streaming, first_events: Iterable[Event] = ()) -> Steps[None]:
        """The turn's steps. Its first events tell of what its message has dropped."""
        with listener.for_turn(lambda: self.settings.model) as listener:
            budget = self.outer.budget if self.outer else None
            self._sender = Sender(self.settings, self.progress, listener, streaming, budget)
            for event in first_events:
                yield from listener.tell(event)
            yield from self._advance()

    def _advance(self) -> Steps[None]:
        sender, progress, settings = self._sender, self.progress, self.settings
        while (now := progress.now).state in ("calling", "asking", "answering"):
            if now.state == "calling":
                if not (yield from self._run_round(now.rounds[-1])):
                    return
            elif sender.is_over_own_budget:
                progress.move("use_up_tokens")
            elif sender.is_over_budget:  # the outer turn stops, and goes on from here
                return
            elif now.state == "asking" and self._is_out_of_rounds():
                progress.move("withhold_tools" if settings.max_rounds else "use_up_rounds")
            else:
                was_native = (model := settings.model).native
                try:
                    yield from self._next_reply(model)
                except ModelError:
                    if model.native or not was_native:  # or it has just found that its server has no native calls
                        raise

    def _is_out_of_rounds(self) -> bool:
        now = self.progress.now
        if self.settings.max_rounds:
            return now.rounds_used >= self.settings.max_rounds
        return now.rounds_used - now.rounds_at_resume >= self.settings.options.limits.rounds

    def _run_round(self, calls: Round) -> Steps[bool]:
        """Whether all of its calls have ended."""
        options, sender, is_untrusted = self.settings.options, self._sender, self.progress.now.is_untrusted
        depth = self.outer.depth + 1 if self.outer else 0
        sources = Sources(self._sources)
        yield from calls.run(RunScope(options, self.context, sender.listener, sources, is_untrusted, sender, depth))
        if not calls.in_state(*OPEN):
            if self.progress.can("report"):
                self.progress.report(options.limits)
            return True
        if sender.is_over_own_budget and not calls.with_inner.in_state("pending", "deferred"):
            self.progress.move("use_up_tokens")
        return False

    def _next_reply(self, model: Model) -> Steps[None]:
        """Get one reply, and with it open a round of calls, end the turn, or decide to withhold the tools."""
        progress, options = self.progress, self.settings.options
        yield from self.refresh_system()
        if self.settings.max_history_tokens:
            for event in progress.keep_tokens(self.settings.max_history_tokens, self.settings.count):
                yield from self._sender.listener.tell(event)
        offered = options.callable_tools(self.context)
        list_tools = partial(options.listed_tools, offered, self._messages)
        # An app's own ranking may wait for a server, which must not hold up an event loop.
        listed = list_tools() if options.rank is None else (yield Work(list_tools))
        guide, sources = None, Sources(self._sources)
        if model.small and progress.now.state == "asking":
            guide = Guide(model, listed, progress, self._sender, self._options, sources)
            if guide.keeps_guessing():
                progress.move("withhold_tools")
                return
            if (yield from guide.open_round()):
                return
        aliases = aliases_of(tuple(options.registry.tools)) if model.native else {}
        tools = None  # a chat that has none reads no calls
        if options.registry.tools:
            tools = offered | {alias: offered[name] for name, alias in aliases.items() if name in offered}
        request_of = partial(self._request, model, listed, aliases, self._reminder(model, guide))
        shown = self._stream_filter(tools, sources)
        on_piece = None
        if shown:
            on_piece = partial(_events_of, shown, PartialJson(self.typed.partial_value) if self.typed else None)
        reply, was_seen = yield from self._sender.send_history(model, request_of, on_piece, self._last_request_failed)
        self._last_request_failed = False
        if not was_seen:  # it is the reply to a later try, perhaps with a shorter history
            if shown and shown.has_shown:
                yield "\n\n"
            sources = Sources(self._sources)
            shown = self._stream_filter(tools, sources)

        reading = self._read(reply, tools, sources, model)
        is_echo = reading.echoes_result and bool(progress.now.rounds) and not self.typed
        lacks_answer = reply.finish == "stop" and progress.can("withhold_tools") and (is_echo or reading.declines)
        if shown and (reasoning := shown.new_reasoning(reading.reasoning)):
            yield Reasoning(reasoning)
        if shown and not lacks_answer and (text := shown.rest(reading.text)):
            yield text
        if not (model.native and reply.finish == "stop") and reply.provider_data:
            reply = replace(reply, provider_data=None)  # it can't go back
        if reading.attempts:
            yield from self._take_calls(reply, reading, tools or {}, sources, guide)
        elif lacks_answer:
            progress.move("withhold_tools")
            if shown and shown.has_shown:
                yield "\n\n"  # no call parts this prose from the answer
        elif self.typed and reading.text and reply.finish == "stop":
            yield from self._take_typed_answer(self.typed, reply, reading.text, sources)
        else:
            move = "answer" if reading.text else "give_no_answer"
            self._end(_MOVE_FOR_FINISH.get(reply.finish, move), reply, reading.text)

    @property
    def _options(self) -> Options:
        options = self.settings.options
        return options._replace(grounded=True) if self.settings.model.small else options

    def _stream_filter(self, tools: Mapping[str, Tool] | None, sources: Sources) -> StreamFilter | None:
        if self._sender.streaming == "no":
            return None
        return StreamFilter(tools, self.settings.options.limits, sources.names_tag)

    def _reminder(self, model: Model, guide: Guide | None) -> str:
        """It comes last, where a small model heeds it. A native model's must stay in later requests."""
        progress, reminder = self.progress, ""
        if self.typed:
            reminder = self.typed.instructions()
        elif progress.now.rounds and progress.now.state != "asking":
            reminder = _ANSWER_NOW
        elif guide:
            reminder = guide.reminder()
        if model.native and reminder:
            note = Message("system", (reminder,))
            if all(entry.message != note for entry in progress.now.turns[-1]):
                progress.note(note)
        return reminder

    def _request(
        self, model: Model, listed: Mapping[str, Tool], aliases: Mapping[str, str], reminder: str, turns: Turns
    ) -> Request:
        may_call, history = self.progress.now.state == "asking", entries_in(turns)
        if model.native:
            request = native_request(self.progress.system, history, listed, aliases)
            request = request if may_call else replace(request, may_call=False)
        else:
            offer = instructions(listed.values(), names_only=self.settings.options.asks_always) if may_call else ""
            messages = text_messages(self.progress.system, history, offer)
            if reminder:
                messages.append(Message("user", (reminder,)))
            request = Request(joined(messages))
            if offer:  # a constraint would rule out calls that are text
                return request
        return replace(request, answer_schema=self.typed.schema) if self.typed else request

    def _read(self, reply: Reply, tools: Mapping[str, Tool] | None, sources: Sources, model: Model) -> Reading:
        limits = self.settings.options.limits
        reading = read_reply(reply, tools, limits, sources, is_native=model.native, may_keep_id=self._is_new_id)
        if self.typed and reading.attempts and not reply.calls:  # answers such as {"name": "lamp"} look like calls
            plain = read_reply(reply, None, limits, sources)
            names_a_tool = any(attempt.name in (tools or ()) for attempt in reading.attempts)
            if self.typed.is_answer(plain.text, names_a_tool=names_a_tool):
                return plain
        return reading

    def _is_new_id(self, call_id: str) -> bool:
        """A tool may store ids to do its work only once, so no two calls of a chat may share one."""
        now = self.progress.now
        if self.outer or now.is_trimmed or any(call.written.id == call_id for call in now.all_calls.calls):
            return False
        return all(call.id != call_id for entry in now.history for call in entry.message.calls)

    def _take_calls(
        self, reply: Reply, reading: Reading, tools: Mapping[str, Tool], sources: Sources, guide: Guide | None
    ) -> Steps[None]:
        """Open a round. If the calls can't run, they get failed results, and the turn ends with no answer."""
        progress, options, earlier = self.progress, self._options, self.progress.now.rounds
        is_doubtful = all(attempt.is_doubtful for attempt in reading.attempts)
        is_too_late = reply.finish == "stop" and progress.now.state == "answering" and not is_doubtful
        if is_too_late:
            reading = refusing(reading, _NO_MORE_CALLS)
        needless = (yield from guide.needless(reading.attempts, tools)) if guide and reply.finish == "stop" else []
        attempts = [each._replace(problem=_NOT_ASKED_FOR) if each in needless else each for each in reading.attempts]
        calls = yield from prepare(attempts, tools, options, sources, self._asker(), earlier)
        rounds = (*earlier, calls)
        if reply.finish != "stop":
            self._end(_MOVE_FOR_FINISH[reply.finish], reply, reading.text, rounds=rounds)
        elif is_doubtful and earlier and earlier[-1].is_doubtful:  # it was told once
            self._end("give_no_answer", Reply(reading.text), reading.text, rounds=rounds)
        elif is_too_late:  # words beside a call announce it; they are no answer
            said = _calls_message(reply, reading, calls)
            progress.move("give_no_answer", said, results_message(calls, options.limits), rounds=rounds)
        elif len(needless) == len(attempts):
            progress.move("withhold_tools", rounds=rounds)  # shown these calls, the model would speak of them
        else:
            progress.move("call", _calls_message(reply, reading, calls), rounds=rounds, text=reading.text)
            return
        yield from self._run_round(calls)  # nothing is left to do but their events

    def _take_typed_answer(self, typed: TypedAnswer, reply: Reply, text: str, sources: Sources) -> Steps[None]:
        def correct(complaint: str) -> Steps[Reply]:
            asked, said = Message("user", (typed.instructions(),)), Message("assistant", (text,))
            return self._aside([asked, said, Message("user", (complaint,))], "correction", typed.schema)

        try:
            mended, value = yield from typed.complete(text, sources, self._asker(), correct)
        except NoValue as failure:
            if failure.is_unfinished and self._sender.is_over_budget:
                self.progress.move("use_up_tokens")
                return
            log.info("No typed answer: %s", failure)
            self.progress.move("give_no_value", _said(reply, text), text=text, faults=tuple(failure.faults))
        else:
            said = _said(reply if mended == text else Reply(mended), mended)
            self.progress.move("answer", said, text=mended, value=value)

    def _end(self, move: str, reply: Reply, text: str, **facts: object) -> None:
        said = [_said(reply, text)] if text else []
        if (earlier_words := self.progress.now.text) not in text:  # they stood beside a doubtful call
            text = f"{earlier_words}\n\n{text}".rstrip()
        self.progress.move(move, *said, text=text, **facts)

    def _messages(self) -> list[Message]:
        return [*self.progress.system, *messages_in(self.progress.now.turns)]

    def _sources(self) -> Iterator[Source]:
        if self.outer and (self.outer.sources.is_given or self.outer.is_untrusted):
            return chain(self.outer.sources, self.progress.sources)
        return sources_in(self.progress.system, self.progress.now.turns)

    def _asker(self) -> Ask:
        """Questions go on a scratch copy that offers no tools, or small models answer with calls."""
        exchanges: list[Message] = []

        def ask(question: str, schema: Schema) -> Steps[Reply]:
            exchanges.append(Message("user", (question,)))
            reply = yield from self._aside(exchanges[-2 * _EXCHANGES_KEPT - 1 :], "question", schema)
            exchanges.append(Message("assistant", (reply.text.strip(),)))
            return reply

        return ask

    def _aside(self, messages: list[Message], purpose: Purpose, schema: Schema | None) -> Steps[Reply]:
        """A request that stays out of the history."""
        if self._sender.is_over_budget:
            raise GaveUp("the turn ran out of tokens before its values were complete. Make the call again.")
        yield from self.refresh_system()
        conversation = joined([*text_messages(self.progress.system, self.progress.now.history), *messages])
        return (yield from self._sender.send(self.settings.model, Request(conversation, answer_schema=schema), purpose))


def _events_of(shown: StreamFilter, partials: PartialJson | None, piece: str) -> Iterator[str | Partial | Reasoning]:
    text = shown.feed(piece)
    if reasoning := shown.new_reasoning():
        yield Reasoning(reasoning)
    if text:
        yield text
    if partials and (value := partials.feed(piece)):
        yield value


def _said(reply: Reply, *parts: Part) -> Message:
    return Message("assistant", tuple(filter(None, [reply.provider_data, *parts])))


def _calls_message(reply: Reply, reading: Reading, calls: Round) -> Message:
    """An unreadable or doubtful call stays as it was written, so that the model can see what was wrong with it."""
    pairs = zip(reading.attempts, calls.calls, strict=True)
    written = [attempt.source or call.written for attempt, call in pairs if not attempt.is_doubtful]
    written.sort(key=lambda part: isinstance(part, str))
    return _said(reply, reading.text_with_doubtful or reading.text, *written)

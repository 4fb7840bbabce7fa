"""Sending a request to the model, whole or streamed, and getting it accepted if the server refuses it."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..calls import Budget, log
from ..events import Listener, Purpose, Reasoning, ReplyEvent, RequestEvent
from ..messages import Message, ModelError, ProviderData, Reply, Request, ResultPart, Usage, call_markup
from ..models import Model, awhole_reply, joined, whole_reply
from ..schema import dumps
from ..steps import Steps, Work
from ._formats import Entry, Turns, entries_in, text_only, without_files
from ._inputs import Settings
from ._turn import Progress, Snapshot, messages_text

Streaming = Literal["no", "sync", "async"]
OnPiece = Callable[[str], Iterable[object]]

_NO_USAGE = Usage()
_FILE_NOTE = "(not shown: the server refused it)"
_RESULT_NOTE = "The result is not shown: the server refused it, perhaps for its size."


@dataclass
class Sender:
    """Sends the requests of one turn."""

    settings: Settings
    progress: Progress
    listener: Listener
    streaming: Streaming
    outer: Budget | None = None  # of the turn that this one runs inside

    @property
    def is_over_budget(self) -> bool:
        return self.is_over_own_budget or bool(self.outer and self.outer.is_over_budget)

    @property
    def is_over_own_budget(self) -> bool:
        budget = self.settings.max_total_tokens
        return budget is not None and self.progress.now.tokens_spent >= budget

    def spend(self, usage: Usage, tokens: float) -> None:
        now = self.progress.now
        self.progress.note(usage=now.usage + usage, tokens_spent=now.tokens_spent + tokens)
        if self.outer:
            self.outer.spend(usage, tokens)

    def send_history(
        self, model: Model, request_of: Callable[[Turns], Request], on_piece: OnPiece | None, may_shorten: bool
    ) -> Steps[tuple[Reply, bool]]:
        """The reply to the history, or to as much of it as the server accepts, and whether `on_piece` has seen it."""
        progress, turns = self.progress, self.progress.now.turns

        def send_unseen(history: Turns) -> Steps[Reply]:  # its reply may give way to that of a fuller history
            return self.send(model, request_of(history), "reply", on_piece and (lambda _: ()), is_last=False)

        try:
            return (yield from self.send(model, request_of(turns), "reply", on_piece, is_last=not may_shorten)), True
        except ModelError as error:
            if not (may_shorten and _may_be_refusal(error) and progress.can("reject")):
                raise
            first_error = error
        try:
            accepted, reply = yield from _find_accepted(turns, first_error, send_unseen)
        except ModelError as error:
            if error.rejected and progress.can("reject"):
                progress.move("reject")
            raise
        progress.shorten(accepted)
        return reply, False

    def send(
        self, model: Model, request: Request, purpose: Purpose, on_piece: OnPiece | None = None, *, is_last: bool = True
    ) -> Steps[Reply]:
        """The model's reply. In a stream, the events include what `on_piece` makes of each piece of its text.

        `is_last` says that no shorter request follows if the server refuses this one.
        """
        request = request if model.takes_files else without_files(request)
        if on_piece or self.listener.is_tracing:
            request = replace(request, stream=on_piece is not None, is_traced=self.listener.is_tracing)
        event = RequestEvent(purpose=purpose, request=request)
        try:
            yield from self.listener.tell(event)
        except Exception:  # the app has blocked the request
            if purpose == "reply" and not self.progress.now.rounds:  # a turn in which calls have run must stay
                self.progress.move("block")
            raise
        self.progress.requests.append(messages := request.as_dicts())
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Request:\n%s", messages_text(messages))
        work, start = partial(Work, around=partial(self.listener.around, event)), time.perf_counter()
        try:
            if on_piece:
                reply = yield from self._streamed(model, request, on_piece, work)
            else:
                reply = yield work(partial(whole_reply, model, request), partial(awhole_reply, model, request))
        except GeneratorExit:
            raise
        except BaseException as error:
            if isinstance(error, ModelError) and error.rejected and purpose == "reply" and is_last:
                self.progress.move("reject")
            seconds = time.perf_counter() - start
            yield from self.listener.tell(
                ReplyEvent(purpose=purpose, seconds=seconds, usage=_NO_USAGE, reply=None, error=error)
            )
            raise
        log.debug("Reply (%s):\n%s", reply.finish, reply.text)
        usage = reply.usage or _NO_USAGE
        tokens = usage.input_tokens + usage.output_tokens or self._estimated_tokens(request, reply)
        if tokens or reply.usage:
            self.spend(usage, tokens)
        seconds = time.perf_counter() - start
        yield from self.listener.tell(ReplyEvent(purpose=purpose, seconds=seconds, usage=usage, reply=reply))
        return reply

    def _streamed(self, model: Model, request: Request, on_piece: OnPiece, work: Callable[..., Work]) -> Steps[Reply]:
        if self.streaming == "async":
            source = model.arespond(request)
            pull, close = work(step := partial(anext, source, None), step), Work(source.aclose, source.aclose)
        else:
            generator = model.respond(request)
            pull, close = work(partial(next, generator, None)), Work(generator.close)
        items: list[Any] = []
        room = self.settings.options.limits.reply_chars
        try:
            while room >= 0 and (item := (yield pull)) is not None:
                items.append(item)
                if isinstance(item, str):
                    yield from (event for event in on_piece(item))
                    room -= len(item)
                elif isinstance(item, Reasoning):
                    yield item
        except GeneratorExit:
            raise
        except BaseException:
            yield close
            raise
        if room < 0:  # the model is stuck in a loop
            yield close
            return replace(joined(items), finish="length")
        return joined(items)

    def _estimated_tokens(self, request: Request, reply: Reply) -> float:
        """Without this, a model that reports no usage would have no cap."""
        if not (self.settings.max_total_tokens or self.outer):
            return 0
        texts = [message["content"] for message in self.progress.requests[-1]]
        texts += [*map(str, request.tools), reply.text, *map(call_markup, reply.calls)]
        return sum(map(self.settings.count, texts))


# What to leave out of a history that a server has refused. What it has answered before, it has accepted.


def without_refused(now: Snapshot) -> Turns | None:
    """The history for the next message, or None if nothing in it has to go.

    A filter that stops a reply would stop every later one too. A rejected result first gets another try.
    """
    turns = now.turns
    if now.state in ("refused", "rejected") and _is_unanswered(turns[-1]):
        return turns[:-1]
    if now.state != "refused":
        return None
    results = _new_results(turns)
    has_files = any(entry.message.has_files for entry in results)
    return _changed(turns, results, _without_files if has_files else _without_longest_result)


def _may_be_refusal(error: ModelError) -> bool:
    return error.rejected or error.is_unclear


def _find_accepted(
    turns: Turns, error: ModelError, send: Callable[[Turns], Steps[Reply]]
) -> Steps[tuple[Turns, Reply]]:
    """The fullest history that the server accepts, and its reply, after `turns` has met `error`.

    A shorter one may be accepted only because an outage has just ended. So each longer one is then sent again, and
    the whole one twice, since a server may fail every other request.
    """
    refused = [turns]
    for shorter in _ways_to_shorten(turns):
        if _messages(shorter) in map(_messages, refused):
            continue
        reply = yield from _reply_or_refusal(send(shorter))
        if isinstance(reply, Reply):
            break
        refused.append(shorter)
        error = reply
    else:
        raise error
    for longer in (turns, *refused):
        fuller_reply = yield from _reply_or_refusal(send(longer))
        if isinstance(fuller_reply, Reply):
            return longer, fuller_reply
    return shorter, reply


def _reply_or_refusal(sending: Steps[Reply]) -> Steps[Reply | ModelError]:
    try:
        return (yield from sending)
    except ModelError as error:
        if _may_be_refusal(error):
            return error
        raise


def _messages(turns: Turns) -> list[Message]:
    return [entry.message for entry in entries_in(turns)]


def _ways_to_shorten(turns: Turns) -> Iterator[Turns]:
    """The history with more and more left out. The latest turn's message always stays."""
    # First what was added since the last accepted request
    for change in (_without_files, _without_longest_result, _without_results):
        turns = _changed(turns, _new_results(turns), change)
        yield turns
    *earlier, latest = turns
    if earlier and _is_unanswered(earlier[-1]):
        yield (*earlier[:-1], latest)
    while earlier and _is_unanswered(earlier[-1]):
        earlier.pop()
    yield (*earlier, latest)
    # The cause is older. The chat may have a new model, which takes no files, or has outgrown the context.
    others = entries_in((*earlier, latest[1:]))
    yield _changed((*earlier, latest), others, _words_only)
    kept = len(earlier) // 2
    if kept:
        yield (*earlier[-kept:], latest)
    yield (*earlier[:-1], latest)  # the last reply has never been in an accepted request
    while kept := kept // 2:
        yield (*earlier[-kept:], latest)
    yield (latest,)


def _is_unanswered(turn: tuple[Entry, ...]) -> bool:
    return all(entry.message.role in ("user", "system") for entry in turn)


def _new_results(turns: Turns) -> list[Entry]:
    """The results to which the model has not replied."""
    for entry in reversed(entries_in(turns)):
        if entry.message.role in ("assistant", "tool"):
            return [entry] if entry.message.role == "tool" else []
    return []


def _changed(turns: Turns, entries: list[Entry], change: Callable[[Message], Message]) -> Turns:
    new = {entry: Entry(message) for entry in entries if (message := change(entry.message)) != entry.message}
    return tuple(tuple(new.get(entry, entry) for entry in turn) for turn in turns)


_without_files = partial(text_only, note=_FILE_NOTE)


def _words_only(message: Message) -> Message:
    parts = _without_files(message).parts
    return Message(message.role, tuple(part for part in parts if not isinstance(part, ProviderData)))


def _without_longest_result(message: Message) -> Message:
    return _without_results(message, only=max(message.parts, key=lambda part: len(str(part))))


def _without_results(message: Message, only: object = None) -> Message:
    """Each call keeps a result that says whether it succeeded, so that the model does not make it again."""
    parts = list(message.parts)
    for place, part in enumerate(parts):
        if isinstance(part, ResultPart) and only in (None, part):
            note = dumps({"success": bool(part.ok), "message": _RESULT_NOTE})
            parts[place] = replace(part, content=note, files=(), origin="library", sources=())
    return Message(message.role, tuple(parts))

"""Sending one request to the model, whole or streamed, and keeping account of it."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..calls import Budget, Options, log
from ..events import Listener, Purpose, Reasoning, ReplyEvent, RequestEvent
from ..messages import ModelError, Reply, Request, Usage, call_markup
from ..models import Model, awhole_reply, joined, whole_reply
from ..steps import Steps, Work
from ._formats import Count, without_files
from ._inputs import SystemPrompt
from ._refusals import Turns, find_accepted, may_be_refusal
from ._turn import Progress, messages_text

Streaming = Literal["no", "sync", "async"]
OnPiece = Callable[[str], Iterable[object]]


@dataclass
class Settings:
    """What a chat was made with. Each request reads it anew, since the app may change the model or the system."""

    model: Model
    system: SystemPrompt
    options: Options
    count: Count
    max_rounds: int | None
    max_messages: int | None
    max_history_tokens: int | None
    max_total_tokens: int | None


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
        self, model: Model, request_of: Callable[[Turns], Request], on_piece: OnPiece | None, *, may_shorten: bool
    ) -> Steps[tuple[Reply, bool]]:
        """The reply to the history, or to as much of it as the server accepts, and whether `on_piece` has seen it."""
        progress, turns = self.progress, self.progress.now.turns

        def send_unseen(history: Turns) -> Steps[Reply]:  # its reply may give way to that of a fuller history
            return self.send(model, request_of(history), "reply", on_piece and _show_nothing, is_last=False)

        try:
            return (yield from self.send(model, request_of(turns), "reply", on_piece, is_last=not may_shorten)), True
        except ModelError as error:
            if not (may_shorten and may_be_refusal(error) and progress.can("reject")):
                raise
            first_error = error
        try:
            accepted, reply = yield from find_accepted(turns, first_error, send_unseen)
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
                ReplyEvent(purpose=purpose, seconds=seconds, usage=Usage(), reply=None, error=error)
            )
            raise
        log.debug("Reply (%s):\n%s", reply.finish, reply.text)
        self._account_for(request, reply)
        seconds, usage = time.perf_counter() - start, reply.usage or Usage()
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

    def _account_for(self, request: Request, reply: Reply) -> None:
        usage = reply.usage or Usage()
        spent: float = usage.input_tokens + usage.output_tokens
        if not spent and (self.settings.max_total_tokens or self.outer):  # or a model that reports nothing has no cap
            texts = [message["content"] for message in self.progress.requests[-1]]
            texts += [*map(str, request.tools), reply.text, *map(call_markup, reply.calls)]
            spent = sum(map(self.settings.count, texts))
        if spent or reply.usage:
            self.spend(usage, spent)


def _show_nothing(piece: str) -> Iterable[object]:
    return ()

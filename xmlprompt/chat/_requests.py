"""Sending one request to the model, whole or streamed, and keeping account of it."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from ..bridge import log
from ..events import Listener, Purpose, ReplyEvent, RequestEvent
from ..messages import Reply, Request, Usage, call_markup
from ..models import Model, awhole_reply, joined, whole_reply
from ..steps import Steps, Work
from ._formats import without_files
from ._history import Count
from ._turn import Progress, messages_text

Streaming = Literal["no", "sync", "async"]
OnPiece = Callable[[str], Iterable[object]]


@dataclass
class Sender:
    """Sends the requests of one turn."""

    model: Model
    progress: Progress
    listener: Listener
    streaming: Streaming
    max_total_tokens: int | None
    count: Count

    @property
    def is_over_budget(self) -> bool:
        return self.max_total_tokens is not None and self.progress.tokens_spent >= self.max_total_tokens

    def send(self, request: Request, purpose: Purpose, on_piece: OnPiece | None = None) -> Steps[Reply]:
        """The model's reply. In a stream, the events include what `on_piece` makes of each piece of its text."""
        on_piece = None if self.streaming == "no" else on_piece
        request = request if self.model.takes_files else without_files(request)
        if on_piece or self.listener.is_tracing:
            request = replace(request, stream=on_piece is not None, is_traced=self.listener.is_tracing)
        self.progress.requests.append(messages := request.as_dicts())
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Request:\n%s", messages_text(messages))
        yield (event := RequestEvent(purpose=purpose, request=request))
        work, start = partial(Work, around=partial(self.listener.around, event)), time.perf_counter()
        try:
            if on_piece:
                reply = yield from self._streamed(request, on_piece, work)
            else:
                reply = yield work(
                    partial(whole_reply, self.model, request), partial(awhole_reply, self.model, request)
                )
        except GeneratorExit:
            raise
        except BaseException as error:
            seconds = time.perf_counter() - start
            yield ReplyEvent(purpose=purpose, seconds=seconds, usage=Usage(), reply=None, error=error)
            raise
        log.debug("Reply (%s):\n%s", reply.finish, reply.text)
        self._account_for(request, reply)
        yield ReplyEvent(
            purpose=purpose, seconds=time.perf_counter() - start, usage=reply.usage or Usage(), reply=reply
        )
        return reply

    def _streamed(self, request: Request, on_piece: OnPiece, work: Callable[..., Work]) -> Steps[Reply]:
        if self.streaming == "async":
            source = self.model.arespond(request)
            pull, close = work(step := partial(anext, source, None), step), Work(source.aclose, source.aclose)
        else:
            generator = self.model.respond(request)
            pull, close = work(partial(next, generator, None)), Work(generator.close)
        items: list[Any] = []
        try:
            while (item := (yield pull)) is not None:
                items.append(item)
                if isinstance(item, str):
                    yield from (event for event in on_piece(item))
        except GeneratorExit:
            raise
        except BaseException:
            yield close
            raise
        return joined(items)

    def _account_for(self, request: Request, reply: Reply) -> None:
        usage = reply.usage or Usage()
        self.progress.usage += usage
        spent: float = usage.input_tokens + usage.output_tokens
        if not spent and self.max_total_tokens is not None:  # or a model that reports nothing would have no cap
            texts = [message["content"] for message in self.progress.requests[-1]]
            spent = sum(map(self.count, [*texts, *map(str, request.tools), reply.text, *map(call_markup, reply.calls)]))
        self.progress.tokens_spent += spent

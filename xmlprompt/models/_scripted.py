"""A model for tests."""

from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from threading import Lock

from ..messages import ModelError, Reply, Request, ToolCall
from ._model import Model

Line = str | Reply | ToolCall | Sequence[ToolCall] | BaseException | type[BaseException]


class ScriptedModel(Model):
    """A model that gives prepared replies in order and records what it was sent.

    Args:
        replies: Texts, `Reply` objects, `ToolCall`s, lists of calls that come in one reply, and exceptions to raise.
            A lone one is a script of one reply.
        chunk_size: Characters in each streamed piece.
        native: Whether it is treated as a model with native tool calling.

    Attributes:
        requests: The messages of each request so far, as `{"role", "content"}` dicts.
    """

    takes_files = True

    def __init__(
        self, replies: Iterable[Line] | Reply | ToolCall | BaseException, *, chunk_size: int = 4, native: bool = False
    ) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
        self.requests: list[list[dict[str, str]]] = []
        self.native = native
        self._replies = iter([replies] if isinstance(replies, str | Reply | ToolCall | BaseException) else replies)
        self._chunk_size = chunk_size
        self._lock = Lock()

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield the next reply's text in small pieces, then the `Reply`."""
        reply = self._next_reply(request.as_dicts())
        for start in range(0, len(reply.text) if request.stream else 0, self._chunk_size):
            yield reply.text[start : start + self._chunk_size]
        yield reply

    async def arespond(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        """Like `respond`. Other tasks get a turn between pieces, as they would with a real model."""
        import asyncio

        for item in self.respond(request):
            await asyncio.sleep(0)
            yield item

    def _next_reply(self, messages: list[dict[str, str]]) -> Reply:
        with self._lock:
            self.requests.append(messages)
            try:
                reply = next(self._replies)
            except StopIteration:
                raise ModelError(
                    f"ScriptedModel ran out of replies at request {len(self.requests)}: add one to its script. "
                    f"The request ended with {messages[-1:]}"
                ) from None
        if isinstance(reply, str):
            return Reply(reply)
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, BaseException | type):
            raise reply
        calls = [reply] if isinstance(reply, ToolCall) else reply
        if isinstance(calls, list | tuple) and all(isinstance(call, ToolCall) for call in calls):
            return Reply("", calls=tuple(calls))
        raise TypeError(f"A scripted reply is a str, a Reply, a ToolCall, a list of calls or an error, not {reply!r}.")

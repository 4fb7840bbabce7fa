"""A model for tests."""

from collections.abc import AsyncGenerator, Generator, Iterable
from threading import Lock

from ..messages import Message, ModelError, Reply
from ._adapter import Adapter


class ScriptedModel(Adapter):
    """A model that gives prepared replies in order and records what it was sent.

    Args:
        replies: Texts, `Reply` objects and exceptions to raise. A lone one is a script of one reply.
        chunk_size: Characters in each streamed piece.

    Attributes:
        requests: A copy of the messages of each request so far.
    """

    def __init__(
        self,
        replies: Iterable[str | Reply | BaseException | type[BaseException]] | Reply | BaseException,
        *,
        chunk_size: int = 4,
    ) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
        self.requests: list[list[Message]] = []
        self._replies = iter([replies] if isinstance(replies, str | Reply | BaseException) else replies)
        self._chunk_size = chunk_size
        self._lock = Lock()

    def stream(self, messages: list[Message]) -> Generator[str | Reply, None, None]:
        """Yield the next reply's text in small pieces, then the `Reply`."""
        reply = self._next_reply(messages)
        for start in range(0, len(reply.text), self._chunk_size):
            yield reply.text[start : start + self._chunk_size]
        yield reply

    async def astream(self, messages: list[Message]) -> AsyncGenerator[str | Reply, None]:
        """Like `stream`. Other tasks get a turn between pieces, as they would with a real model."""
        import asyncio

        for item in self.stream(messages):
            await asyncio.sleep(0)
            yield item

    def _next_reply(self, messages: list[Message]) -> Reply:
        with self._lock:
            self.requests.append([dict(message) for message in messages])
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
        raise TypeError(f"A scripted reply is a str, a Reply or an exception, not {reply!r}.")

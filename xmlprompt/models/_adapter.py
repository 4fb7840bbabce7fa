"""The four ways to call a model, all derived from `stream`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from contextvars import copy_context

from ..messages import Message, Reply


class Adapter(ABC):
    @abstractmethod
    def stream(self, messages: list[Message]) -> Generator[str | Reply, None, None]:
        """Yield pieces of text as they come, then one `Reply` with the whole text. Closing it stops the work."""

    def __call__(self, messages: list[Message]) -> Reply:
        """Return the model's reply to `messages`."""
        with closing(self.stream(messages)) as items:
            (reply,) = [item for item in items if isinstance(item, Reply)]
        return reply

    async def acall(self, messages: list[Message]) -> Reply:
        """Return the model's reply to `messages`, without blocking the event loop."""
        (reply,) = [item async for item in self.astream(messages) if isinstance(item, Reply)]
        return reply

    async def astream(self, messages: list[Message]) -> AsyncGenerator[str | Reply, None]:
        """Like `stream`, without blocking the event loop."""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        items, context = self.stream(messages), copy_context()
        # One thread of its own, so that after a cancellation `close` queues behind the step that still runs.
        worker = ThreadPoolExecutor(max_workers=1)

        def step() -> str | Reply | None:
            return context.run(next, items, None)

        try:
            while (item := await asyncio.wrap_future(worker.submit(step))) is not None:
                yield item
        finally:
            worker.submit(context.run, items.close)
            worker.shutdown(wait=False)

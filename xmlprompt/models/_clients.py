"""The SDK clients of one model: the user's own, or a sync and an async one made on first use."""

import inspect
from collections.abc import AsyncGenerator, Callable
from typing import Any


class Clients:
    def __init__(self, given: Any, make_sync: Callable[[], Any], make_async: Callable[[], Any]) -> None:
        given_async = inspect.iscoroutinefunction(getattr(given, "close", None))
        self._sync = None if given_async else given
        self._async = given if given_async else None
        self._make_sync, self._make_async = make_sync, make_async
        self._by_loop: dict[Any, tuple[Any, AsyncGenerator[None, None]]] = {}
        # A user's client can't be rebuilt as the other kind without losing its transport and credentials.
        self.sync_only = self._sync is not None
        self.async_only = given_async

    def sync(self) -> Any:
        if self._sync is None:
            self._sync = self._make_sync()
        return self._sync

    async def for_this_loop(self) -> Any:
        """Connections belong to the loop that opened them, so each loop gets its own client."""
        import asyncio

        if self.async_only:
            return self._async
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for old in list(self._by_loop):
                if old.is_closed():
                    self._by_loop.pop(old, None)
            client = self._make_async()
            closer = _close_with_loop(client)
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]


async def _close_with_loop(client: Any) -> AsyncGenerator[None, None]:
    # asyncio has no shutdown hook, but it does close the async generators that are still suspended.
    try:
        yield
    finally:
        await client.close()

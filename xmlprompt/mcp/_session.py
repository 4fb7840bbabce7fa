"""One session with a server, from reaching it to its end. A session runs on the connection's event loop."""

import asyncio
import logging
import math
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from ..imports import import_extra
from ._content import isolate_malformed

log = logging.getLogger("xmlprompt")

# Room for the largest File, in base64, as a content block and again in the structured content.
MAX_EVENT_BYTES = 64_000_000
_BRIEF_SECONDS = 2
_GOODBYE_SECONDS = 10  # for the server to answer when we end the session
_MAX_PAUSE_SECONDS = 30  # between attempts to subscribe


class Source(NamedTuple):
    """How to reach a server."""

    open: Callable[[], Any]  # gives a transport or an in-process server
    is_remote: bool = False  # a new session starts no process, so one that is in doubt can be given up
    is_reusable: bool = True


def source_of(server: Any) -> Source:
    """Raises ValueError for what names no server."""
    sdk = import_extra("mcp", extra="mcp")
    if isinstance(server, list | tuple) and server:
        command, *arguments = map(os.fspath, server)
        server = sdk.StdioServerParameters(command=command, args=arguments)
    elif not server or isinstance(server, os.PathLike) or (isinstance(server, str) and "://" not in server):
        raise ValueError(f"{server!r} is no URL. Give a command as a list: connect([program, argument, ...]).")
    if isinstance(server, sdk.StdioServerParameters):
        # The server logs to the process's own stderr: a notebook's or a test's stand-in can't be handed to a child.
        return Source(partial(sdk.stdio_client, server, errlog=sys.__stderr__))
    if isinstance(server, str):
        client = import_extra("mcp.client.streamable_http", extra="mcp").streamable_http_client
        options = {"max_sse_event_size": MAX_EVENT_BYTES, "keep_open_on_network_error": True}
        return Source(partial(client, server, **options), is_remote=True)
    if _is_transport(server):
        return Source(lambda: server, is_reusable=False)
    return Source(server, is_remote=True) if callable(server) else Source(lambda: server)


def _is_transport(server: object) -> bool:
    return hasattr(server, "__aenter__")


@asynccontextmanager
async def _relayed(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """The same transport, which calls `on_end` when the server hangs up.

    The SDK tells of that only by failing the next call, with the same error as for a call that may have run.
    """
    import anyio

    async def relay() -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
        on_end()

    sender, receiver = anyio.create_memory_object_stream[Any]()
    with sender, receiver:
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            yield receiver, outgoing
            tasks.cancel_scope.cancel()


class Session:
    """Opens at once, and gives `on_list` the server's tools then and after each change.

    Attributes:
        failure: Why the session could not be opened.
        is_over: Whether it takes no more calls.
        task: Ends when the session has let go of the server.
    """

    def __init__(self, source: Source, timeout: float | None, on_list: Callable[[list[Any]], None]) -> None:
        import anyio

        self.failure: str | None = None
        self.is_over = False
        self._source, self._on_list = source, on_list
        self._timeout = math.inf if timeout is None else timeout
        self._calls: set[asyncio.Task[Any]] = set()
        self._opened, self._ending = asyncio.Event(), asyncio.Event()
        self._stale, self._fresh = asyncio.Event(), asyncio.Event()  # both are clear while the list is being read
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + self._timeout)
        self.task = asyncio.create_task(self._run())

    @property
    def is_open(self) -> bool:
        """Whether it takes calls now."""
        return self._opened.is_set() and not self.is_over

    async def ready(self) -> None:
        """Wait until the session has opened or failed, and a moment for a list of tools that is on its way."""
        await self._opened.wait()
        await self._wait_briefly(self._fresh)

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        """The SDK's result or error. Raises ConnectionAbortedError if the session is closed meanwhile."""
        call = asyncio.create_task(self._client.call_tool(name, arguments))
        self._calls.add(call)
        try:
            await asyncio.wait([call])
        finally:
            self._calls.discard(call)
            call.cancel()
        if call.cancelled():
            raise ConnectionAbortedError
        return call.result()

    def refresh(self) -> None:
        """Have the tools listed again, which also shows whether the session still works."""
        if not self.is_over:
            self._fresh.clear()
            self._stale.set()

    def retire(self) -> None:
        """Take no more calls, and end once those under way have ended."""
        self.is_over = True
        self._ending.set()
        self._fresh.set()

    def close(self) -> None:
        """End now."""
        self.retire()
        for call in self._calls:
            call.cancel()
        if not self._opened.is_set():
            self._scope.cancel()

    async def _run(self) -> None:
        """The SDK's client must be entered and left in one task."""
        try:
            with self._scope:
                server = self._source.open()
                if _is_transport(server):
                    server = _relayed(server, self.retire)
                self._client = import_extra("mcp", extra="mcp").Client(
                    server,
                    message_handler=self._on_message,
                    middleware=[isolate_malformed],
                    cache=None,
                    validate_tool_results=False,  # the tool has run by then, and a failure would invite a second run
                )
                async with self._client:
                    await self._serve()
            if not self._opened.is_set():
                raise TimeoutError
        except Exception as error:
            if self._opened.is_set():
                log.warning("The connection to an MCP server broke: %s", self._reason(error))
            else:
                self.failure = self._reason(error)
        finally:
            self.close()
            self._opened.set()

    async def _serve(self) -> None:
        import anyio

        async with anyio.create_task_group() as tasks:
            listening = asyncio.Event()
            tasks.start_soon(self._listen, listening)
            await self._wait_briefly(listening)  # so that no change falls between the list and the subscription
            await self._read_list()
            self._scope.deadline = math.inf
            self._opened.set()
            tasks.start_soon(self._follow_changes)
            await self._ending.wait()
            tasks.cancel_scope.cancel()
        if self._calls:
            await asyncio.wait(self._calls)
        self._scope.deadline = anyio.current_time() + _GOODBYE_SECONDS

    async def _read_list(self) -> None:
        self._stale.clear()
        tools: list[Any] = []
        seen: set[str | None] = set()
        cursor = None
        while cursor not in seen:  # the last page has no cursor or, on some servers, an earlier one
            seen.add(cursor)
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            cursor = page.next_cursor
        self._on_list(tools)
        if not self._stale.is_set():
            self._fresh.set()

    async def _follow_changes(self) -> None:
        import anyio

        while await self._stale.wait():
            try:
                with anyio.fail_after(self._timeout):
                    await self._read_list()
            except Exception as error:
                log.warning("Could not list an MCP server's tools again: %s", self._reason(error))
                self._fresh.set()
                if self._source.is_remote:
                    self.retire()
            await asyncio.sleep(0.05)  # a burst of changes is read once

    async def _on_message(self, message: Any) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self.refresh()

    async def _listen(self, listening: asyncio.Event) -> None:
        """Since protocol 2026-07-28, changes reach `_on_message` only while a subscription is open."""
        tools, pause = self._client.server_capabilities.tools, 0.5
        while self._client.session.discover_result and tools and tools.list_changed:
            started = time.monotonic()
            with suppress(Exception):  # proxies and restarts end the stream in many ways
                async with self._client.listen(tools_list_changed=True) as events:
                    self.refresh()
                    listening.set()
                    async for _ in events:
                        pass
            listening.set()
            pause = 1 if time.monotonic() - started > pause else min(2 * pause, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)
        listening.set()

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"no answer in {self._timeout:g} seconds"
        return f"{type(error).__name__}: {error}"

    async def _wait_briefly(self, event: asyncio.Event) -> None:
        """For what is worth a short wait, but must not use up the time of a call or a connection."""
        import anyio

        with anyio.move_on_after(min(_BRIEF_SECONDS, self._timeout / 4)):
            await event.wait()

"""Staying connected to a server, with no call sent twice. Importing this needs the `mcp` extra."""

import asyncio
import logging
import math
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from ..messages import ToolError, ToolResult
from ._content import failure, isolate_malformed, read_result

log = logging.getLogger("xmlprompt")

# Room for the largest File, in base64, as a content block and again in the structured content.
_MAX_EVENT_BYTES = 64_000_000
_BRIEF_SECONDS = 2
_GOODBYE_SECONDS = 10  # for the server to answer when we end the session
_MAX_PAUSE_SECONDS = 30  # between attempts to subscribe

_CLOSED = "The connection to the tool's server is closed."
_UNREACHED = "Not run: the tool's server can't be reached."  # the cause may quote a token, so the model never gets it
_UNCERTAIN = "The call may or may not have taken effect."
_REFUSAL_CODES = (-32600, -32601, -32602)  # JSON-RPC's for an invalid request, method and parameters

OnList = Callable[[list[Any]], None]


class Link:
    """Opens one session after another, as they are lost. It has a thread of its own, so any thread can use it."""

    def __init__(self, server: object, timeout: float, on_list: OnList) -> None:
        self._source, self._timeout, self._on_list = _source_of(server), timeout, on_list
        self._sessions: list[_Session] = []  # the last takes new calls; the others may still be ending
        self._was_opened = self._is_closed = False
        self._cleanup = ExitStack()

    def open(self) -> Future[None]:
        if self._was_opened:
            raise RuntimeError("A connection opens once. Call connect() again.")
        self._was_opened = True
        self._portal = self._cleanup.enter_context(start_blocking_portal())
        self._cleanup.callback(self._portal.call, self._close)
        return self._portal.start_task_soon(self._open)

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    async def call(self, name: str, arguments: dict[str, Any], check: Callable[[], None]) -> ToolResult:
        """`check` runs just before sending, when a new session has given its list of tools."""
        if self._is_closed:
            raise ToolError(_CLOSED)
        return await asyncio.wrap_future(self._portal.start_task_soon(self._send, name, arguments, check))

    # What follows runs in the link's thread.

    async def _open(self) -> None:
        session = await self._session()
        if session.failure:
            raise ConnectionError(f"Could not get the MCP server's tools: {session.failure}")

    async def _close(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))

    async def _session(self) -> "_Session":
        """The session in use, or a new one if that is over. Calls that come together share the one attempt."""
        if self._sessions and self._sessions[-1].is_open:
            await self._sessions[-1].ready()  # it may turn out to be lost
        if self._is_closed:
            raise ToolError(_CLOSED)
        if not self._sessions or (self._sessions[-1].is_over and self._source.is_reusable):
            ending = [session for session in self._sessions if not session.task.done()]
            self._sessions = [*ending, _Session(self._source, self._timeout, self._on_list)]
        session = self._sessions[-1]
        if not session.is_open:
            await session.ready()
        return session

    async def _send(self, name: str, arguments: dict[str, Any], check: Callable[[], None]) -> ToolResult:
        for _ in range(2):
            session = await self._session()
            if session.is_over:
                log.warning("An MCP server can't be reached: %s", session.failure or "it hung up")
                raise ToolError(_UNREACHED)
            check()
            try:
                result = await session.call(name, arguments)
            except SessionNotFoundError:  # the one failure that is sent again: the call was turned away unread
                session.retire()
                continue
            except ConnectionClosedError as error:
                session.refresh()
                raise ToolError(_describe_loss(error)) from error
            except MCPError as error:
                session.refresh()  # some servers tell of a lost session, or of a tool that is gone, in this way alone
                doubt = "" if error.code in _REFUSAL_CODES else f"\n{_UNCERTAIN}"
                return failure(f"The tool's server failed: {error}{doubt}", error.data)
            except ValueError as error:
                raise ToolError(f"The answer of the tool's server could not be read. {_UNCERTAIN}") from error
            await session.ready()  # if the call changed the list, the model's next request has the new one
            return read_result(result)
        raise ToolError("Not run: the tool's server keeps losing its session.")


def _describe_loss(error: Exception) -> str:
    cause = error.__cause__
    # A GET that fails to connect was to resume the answer of a call that had been sent.
    if isinstance(cause, httpx2.ConnectError) and cause.request.method == "POST":
        return _UNREACHED
    return f"The connection to the tool's server was lost. {_UNCERTAIN}"


class _Source(NamedTuple):
    """How to reach a server."""

    open: Callable[[], Any]  # gives a transport or an in-process server
    is_remote: bool = False  # a new session starts no process, so one that is in doubt can be given up
    is_reusable: bool = True


def _source_of(server: Any) -> _Source:
    """Raises ValueError for what names no server."""
    if isinstance(server, list | tuple) and server:
        command, *arguments = map(os.fspath, server)
        server = StdioServerParameters(command=command, args=arguments)
    elif not server or isinstance(server, os.PathLike) or (isinstance(server, str) and "://" not in server):
        raise ValueError(f"{server!r} is no URL. Give a command as a list: connect([program, argument, ...]).")
    if isinstance(server, StdioServerParameters):
        # The server logs to the process's own stderr: a notebook's or a test's stand-in can't be handed to a child.
        return _Source(partial(stdio_client, server, errlog=sys.__stderr__))  # type: ignore[arg-type]
    if isinstance(server, str):
        options: dict[str, Any] = {"max_sse_event_size": _MAX_EVENT_BYTES, "keep_open_on_network_error": True}
        return _Source(partial(streamable_http_client, server, **options), is_remote=True)
    if _is_transport(server):
        return _Source(lambda: server, is_reusable=False)
    return _Source(server, is_remote=True) if callable(server) else _Source(lambda: server)


def _is_transport(server: object) -> bool:
    return hasattr(server, "__aenter__")


@asynccontextmanager
async def _relayed(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """The same transport, which calls `on_end` when the server hangs up.

    The SDK tells of that only by failing the next call, with the same error as for a call that may have run.
    """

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


class _Session:
    """Opens at once, and gives `on_list` the server's tools then and after each change.

    Attributes:
        failure: Why the session could not be opened.
        is_over: Whether it takes no more calls.
        task: Ends when the session has let go of the server.
    """

    def __init__(self, source: _Source, timeout: float | None, on_list: OnList) -> None:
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
        """The SDK's result or error. Raises ToolError if the session is closed meanwhile."""
        call = asyncio.create_task(self._client.call_tool(name, arguments))
        self._calls.add(call)
        try:
            await asyncio.wait([call])
        finally:
            self._calls.discard(call)
            call.cancel()
        if call.cancelled():
            raise ToolError(f"{_CLOSED} {_UNCERTAIN}")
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
                self._client = Client(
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
        with anyio.move_on_after(min(_BRIEF_SECONDS, self._timeout / 4)):
            await event.wait()

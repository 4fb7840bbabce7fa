"""A connection to an MCP server. It has its own thread, so that any thread or event loop can use the tools."""

import asyncio
import re
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any

from ..imports import import_extra
from ..messages import ToolError, ToolResult
from ..registry import Registry
from ..tools import NAME
from ._catalog import Catalog, Rule
from ._content import failure, read_result
from ._session import Session
from ._transport import Source, source_of

_CLOSED = "The connection to the tool's server is closed."
_UNCERTAIN = "The call may or may not have taken effect."
_REFUSAL_CODES = (-32600, -32601, -32602)  # JSON-RPC's for an invalid request, method and parameters


def connect(
    server: object,
    *,
    prefix: str = "",
    timeout: float = 60,
    approval: bool | Rule = False,
    tools: Collection[str] | Rule | None = None,
) -> "_Connection":
    """Connect to an MCP server. In `with` or `async with`, this gives a `Registry` of the server's tools.

    Leaving the block closes the connection, and ends the server if this started it.
    The registry follows changes to the server's list. After a lost connection, the next call connects again.
    Entering raises ConnectionError if the server can't be started, reached or listed in time.

    Args:
        server: A command as a list; what the SDK's `Client` takes, such as a URL or `StdioServerParameters`; or a
            function that returns a new transport each time.
        prefix: Put before each tool's name.
        timeout: Seconds for connecting and listing, and for each call.
        approval: Whether a bridge pauses for a decision before each call, or a function of a tool's name and
            annotations that says so for that tool.
        tools: The names of the tools to take, or a function of a tool's name and annotations. By default, all.
    """
    source = source_of(server)
    if not re.fullmatch(NAME, prefix + "x"):
        raise ValueError(f"prefix={prefix!r} can't start a tool's name. Use letters, digits and _ . : / - only.")
    if isinstance(tools, str):
        raise TypeError(f"tools= takes a list of names or a function. Write tools=[{tools!r}].")
    return _Connection(source, timeout, prefix=prefix, tools=tools, approval=approval)


class _Connection:
    def __init__(self, source: Source, timeout: float, **options: Any) -> None:
        self._source, self._timeout = source, timeout
        self._catalog = Catalog(self._call, timeout=timeout, **options)
        self._sessions: list[Session] = []  # the last takes new calls; the others may still be ending
        self._was_entered = self._is_closed = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Registry:
        opening = self._start()
        try:
            return opening.result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._cleanup.close()

    async def __aenter__(self) -> Registry:
        opening = self._start()
        try:
            return await asyncio.wrap_future(opening)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _start(self) -> Future[Registry]:
        from anyio.from_thread import start_blocking_portal

        if self._was_entered:
            raise RuntimeError("A connection opens once. Call connect() again.")
        self._was_entered = True
        self._portal = self._cleanup.enter_context(start_blocking_portal())
        self._cleanup.callback(self._portal.call, self._close)
        return self._portal.start_task_soon(self._open)

    async def _call(self, name: str, needs_approval: bool, arguments: dict[str, Any]) -> ToolResult:
        if self._is_closed:
            raise ToolError(_CLOSED)
        return await asyncio.wrap_future(self._portal.start_task_soon(self._send, name, needs_approval, arguments))

    # What follows runs in the connection's thread.

    async def _open(self) -> Registry:
        if (session := await self._session()).failure:
            raise ConnectionError(f"Could not get the MCP server's tools: {session.failure}")
        self._catalog.check_options()
        return self._catalog.registry

    async def _close(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))

    async def _session(self) -> Session:
        """The session in use, or a new one if that is over. Calls that come together share the one attempt."""
        if self._sessions and self._sessions[-1].is_open:
            await self._sessions[-1].ready()  # it may turn out to be lost
        if self._is_closed:
            raise ToolError(_CLOSED)
        if not self._sessions or (self._sessions[-1].is_over and self._source.is_reusable):
            ending = [session for session in self._sessions if not session.task.done()]
            self._sessions = [*ending, Session(self._source, self._timeout, self._catalog.update)]
        if not (session := self._sessions[-1]).is_open:
            await session.ready()
        return session

    async def _send(self, name: str, needs_approval: bool, arguments: dict[str, Any]) -> ToolResult:
        errors = import_extra("mcp.shared.exceptions", extra="mcp")
        for _ in range(2):
            if (session := await self._session()).is_over:
                raise ToolError(f"Not run: the tool's server can't be reached ({session.failure or 'it hung up'}).")
            self._catalog.check_call(name, needs_approval)
            try:
                result = await session.call(name, arguments)
            except errors.SessionNotFoundError:  # the one failure that is sent again: the call was turned away unread
                session.retire()
                continue
            except ConnectionAbortedError:
                raise ToolError(f"{_CLOSED} {_UNCERTAIN}") from None
            except errors.ConnectionClosedError as error:
                session.refresh()
                raise ToolError(_describe_loss(error)) from error
            except errors.MCPError as error:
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
    if isinstance(cause, import_extra("httpx2", extra="mcp").ConnectError) and cause.request.method == "POST":
        return f"Not run: the tool's server can't be reached ({error})."
    return f"The connection to the tool's server was lost. {_UNCERTAIN}"

"""An MCP server's tools as a registry. The session lives in its own thread, so any thread or loop can use it."""

import asyncio
import logging
import math
import os
import re
import sys
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any

from ..imports import import_extra
from ..messages import ToolError
from ..registry import Registry
from ..tools import NAME, Tool

_CLOSED = "The connection to the tool's server is closed."


def connect(server: object, *, prefix: str = "", timeout: float = 60, approval: bool = False) -> "_Connection":
    """Use in `with` or `async with`, which gives a registry of the server's tools and closes the connection.

    Entering raises ConnectionError if the server can't be started, reached or listed in time.

    Args:
        server: A command as a list, or what the SDK's `Client` takes, such as a URL or `StdioServerParameters`.
        prefix: Put before each tool's name.
        timeout: Seconds for connecting and listing, and for each call.
        approval: Whether a bridge pauses for a decision before each call.
    """
    sdk = import_extra("mcp", extra="mcp")
    if not re.fullmatch(NAME, prefix + "x"):
        raise ValueError(f"prefix={prefix!r} can't start a tool's name. Use letters, digits and _ . : / - only.")
    if isinstance(server, list | tuple) and server:
        command, *arguments = map(os.fspath, server)
        server = sdk.StdioServerParameters(command=command, args=arguments)
    elif not server or isinstance(server, os.PathLike) or (isinstance(server, str) and "://" not in server):
        raise ValueError(f"{server!r} is no URL. Give a command as a list: connect([program, argument, ...]).")
    if isinstance(server, sdk.StdioServerParameters):
        # The server logs to the process's own stderr: a notebook's or a test's stand-in can't be handed to a child.
        server = sdk.stdio_client(server, errlog=sys.__stderr__)
    return _Connection(sdk, server, prefix, timeout, approval)


class _Connection:
    def __init__(self, sdk: Any, server: object, prefix: str, timeout: float, approval: bool) -> None:
        self._sdk, self._client = sdk, sdk.Client(server)
        self._prefix, self._timeout, self._approval = prefix, timeout, approval
        self._listed: Future[Registry] = Future()
        self._closing = asyncio.Event()
        self._cleanup = ExitStack()

    def __enter__(self) -> Registry:
        self._start()
        try:
            return self._listed.result()
        except BaseException:
            self._cleanup.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    async def __aenter__(self) -> Registry:
        self._start()
        try:
            return await asyncio.wrap_future(self._listed)
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._cleanup.close)

    def _start(self) -> None:
        from anyio.from_thread import start_blocking_portal

        if self._listed.running() or self._listed.done():
            raise RuntimeError("A connection opens once. Call connect() again.")
        self._listed.set_running_or_notify_cancel()
        self._portal = self._cleanup.enter_context(start_blocking_portal())
        holding = self._portal.start_task_soon(self._hold)
        self._cleanup.callback(
            lambda: self._portal.call(self._closing.set) if self._listed.done() else holding.cancel()
        )

    async def _hold(self) -> None:
        """The SDK's client must be entered and left in one task."""
        import anyio

        try:
            with anyio.fail_after(self._timeout) as scope:
                async with self._client:
                    registry = await self._list()
                    scope.deadline = math.inf
                    self._listed.set_result(registry)
                    await self._closing.wait()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            is_late = isinstance(cause, TimeoutError)
            reason = f"no answer in {self._timeout:g} seconds" if is_late else f"{type(cause).__name__}: {cause}"
            if self._listed.done():
                logging.getLogger("xmlprompt").warning("The connection to an MCP server broke: %s", reason)
            else:
                self._listed.set_exception(ConnectionError(f"Could not get the MCP server's tools: {reason}"))
        finally:
            self._closing.set()

    async def _list(self) -> Registry:
        registry, pages = Registry(), [await self._client.list_tools()]
        while (cursor := pages[-1].next_cursor) is not None:
            pages.append(await self._client.list_tools(cursor=cursor))
        for listed in (tool for page in pages for tool in page.tools):
            name, handler = self._prefix + listed.name, partial(self._call, listed.name)
            definition = (name, listed.description or "", listed.input_schema, handler)
            try:
                registry.add(Tool.from_schema(*definition, timeout=self._timeout, approval=self._approval))
            except ValueError as error:  # one bad tool should not cost the others
                logging.getLogger("xmlprompt").warning("Left out the MCP tool %r. %s", listed.name, error)
        return registry

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        if self._closing.is_set():
            raise ToolError(_CLOSED)
        try:
            result = await asyncio.wrap_future(self._portal.start_task_soon(self._send, name, arguments))
        except self._sdk.MCPError as error:
            raise ToolError(f"The tool's server failed: {error}") from error
        text = "\n".join(map(_text_of, result.content))
        if result.is_error:
            raise ToolError(text or "The tool failed.")
        return text if result.structured_content in (None, {}) else result.structured_content

    async def _send(self, name: str, arguments: dict[str, Any]) -> Any:
        """Gives up when the connection closes, which would otherwise wait for the answer."""
        call = asyncio.create_task(self._client.call_tool(name, arguments))
        closing = asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait([call, closing], return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise ToolError(f"{_CLOSED} The call may or may not have taken effect.")
            return call.result()
        finally:
            call.cancel()
            closing.cancel()


def _text_of(block: Any) -> str:
    """The model reads only text, so it is told of whatever else there was."""
    inner = getattr(block, "resource", block)
    if hasattr(inner, "text"):
        return str(inner.text)
    return f"[{block.type}: {inner.uri}]" if hasattr(inner, "uri") else f"[{block.type}, not shown]"

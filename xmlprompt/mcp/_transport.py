"""From what the user gives as a server to the streams that reach it."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from ..imports import import_extra

# Room for the largest File, in base64, as a content block and again in the structured content.
MAX_EVENT_BYTES = 64_000_000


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


def watched(server: Any, on_end: Callable[[], None]) -> Any:
    """The same server, which calls `on_end` when it hangs up.

    The SDK tells of that only by failing the next call, with the same error as for a call that may have run.
    """
    return _relayed(server, on_end) if _is_transport(server) else server


def _is_transport(server: object) -> bool:
    return hasattr(server, "__aenter__")


@asynccontextmanager
async def _relayed(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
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

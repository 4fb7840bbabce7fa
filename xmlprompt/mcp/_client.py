"""A server's tools as a registry that follows its list. Each connection has a thread, so any thread can use them."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from ..imports import import_extra
from ..messages import ToolError, ToolResult
from ..registry import Registry
from ..schema import as_text, suggestion, to_json
from ..tools import NAME, Context, Tool
from ._content import failure, read_result
from ._session import Session, Source, source_of

log = logging.getLogger("xmlprompt")

_CLOSED = "The connection to the tool's server is closed."
_UNREACHED = "Not run: the tool's server can't be reached."  # the cause may quote a token, so the model never gets it
_UNCERTAIN = "The call may or may not have taken effect."
_REFUSAL_CODES = (-32600, -32601, -32602)  # JSON-RPC's for an invalid request, method and parameters

Rule = Callable[[str, Any], object]
"""A yes or no for a tool, from the server's name for it and its annotations."""

Send = Callable[[str, "_Marks", dict[str, Any]], Awaitable[ToolResult]]

_DEFAULT_HINTS = {"read_only_hint": False, "destructive_hint": True, "idempotent_hint": False, "open_world_hint": True}


def connect(
    server: object,
    *,
    prefix: str = "",
    timeout: float = 60,
    approval: bool | Rule = False,
    untrusted: bool | Rule | None = None,
    read_only: bool | Rule = False,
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
        untrusted: Whether the results come from outside, or such a function. By default, those of the tools that
            declare `openWorldHint`.
        read_only: Whether the tools change nothing, or such a function. A server's own `readOnlyHint` is not
            believed, since it would let a call run unasked after untrusted text.
        tools: The names of the tools to take, or a function of a tool's name and annotations. By default, all.
    """
    source = source_of(server)
    if not re.fullmatch(NAME, prefix + "x"):
        raise ValueError(f"prefix={prefix!r} can't start a tool's name. Use letters, digits and _ . : / - only.")
    if isinstance(tools, str):
        raise TypeError(f"tools= takes a list of names or a function. Write tools=[{tools!r}].")
    rules = {"approval": approval, "untrusted": untrusted, "read_only": read_only}
    return _Connection(source, timeout, prefix=prefix, tools=tools, rules=rules)


class _Connection:
    def __init__(self, source: Source, timeout: float, **options: Any) -> None:
        self._source, self._timeout = source, timeout
        self._catalog = _Catalog(self._call, timeout=timeout, **options)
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

    async def _call(self, name: str, marks: "_Marks", arguments: dict[str, Any]) -> ToolResult:
        if self._is_closed:
            raise ToolError(_CLOSED)
        return await asyncio.wrap_future(self._portal.start_task_soon(self._send, name, marks, arguments))

    # What follows runs in the connection's thread.

    async def _open(self) -> Registry:
        session = await self._session()
        if session.failure:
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
        session = self._sessions[-1]
        if not session.is_open:
            await session.ready()
        return session

    async def _send(self, name: str, marks: "_Marks", arguments: dict[str, Any]) -> ToolResult:
        errors = import_extra("mcp.shared.exceptions", extra="mcp")
        for _ in range(2):
            session = await self._session()
            if session.is_over:
                log.warning("An MCP server can't be reached: %s", session.failure or "it hung up")
                raise ToolError(_UNREACHED)
            self._catalog.check_call(name, marks)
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
        return _UNREACHED
    return f"The connection to the tool's server was lost. {_UNCERTAIN}"


class _RemoteTool(Tool):
    """A bridge gets the whole result. A direct caller gets its data, or a ToolError."""

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(super().call(arguments, context))

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(await super().acall(arguments, context))


class _Marks(NamedTuple):
    approval: bool
    untrusted: bool
    read_only: bool


class _Entry(NamedTuple):
    listed: Any
    marks: _Marks
    tool: Tool


class _Catalog:
    """Makes a tool of each that the server lists. `send` gets its name, its marks and the arguments."""

    def __init__(
        self, send: Send, *, prefix: str, timeout: float, tools: Collection[str] | Rule | None, rules: dict[str, Any]
    ) -> None:
        self.registry = Registry()
        self.mistake: Exception | None = None  # the programmer's, in `tools` or a rule
        self._send, self._prefix, self._timeout, self._rules = send, prefix, timeout, rules
        self._wanted = tools if tools is None or callable(tools) else list(tools)
        self._current: dict[str, _Entry] = {}
        self._known: dict[str, _Entry] = {}  # also those that are gone, which may come back
        self._names: list[str] = []

    def update(self, listing: list[Any]) -> None:
        """Put the listed tools in the registry, in place of the earlier ones. What the user has added stays."""
        ours = {entry.tool for entry in self._current.values()}
        held = self.registry.snapshot()
        added = {tool.name: tool for tool in held if tool not in ours}
        current: dict[str, _Entry] = {}
        for listed in listing:
            if listed.name not in current and (entry := self._entry(listed)):
                if entry.tool.name in added:
                    log.warning("Left out the MCP tool %r. The registry has another of that name.", listed.name)
                else:
                    current[listed.name] = entry
        self._current, self._names = current, [listed.name for listed in listing]
        self._known |= current
        tools = [*(entry.tool for entry in current.values()), *added.values()]
        if tools != held:
            self.registry.replace_tools(tools)

    def check_options(self) -> None:
        """Raise for a mistake in `tools` or a rule that the first list has shown."""
        if self.mistake:
            raise self.mistake
        if not isinstance(self._wanted, list):
            return
        for name in self._wanted:
            if name not in self._names:
                raise ValueError(
                    f"The server lists no tool called {name!r}{suggestion(name, self._names)}. In tools=, give the "
                    "server's own names, without the prefix. For a tool that comes later, give a function."
                )

    def check_call(self, name: str, marks: _Marks) -> None:
        """Refuse the call of a tool that was made from an earlier list, if it may no longer run as it is."""
        if name not in self._current:
            raise ToolError("Not run: the server no longer offers this tool.")
        now = self._current[name].marks
        if now.approval > marks.approval or now.untrusted > marks.untrusted or now.read_only < marks.read_only:
            raise ToolError("Not run: the server has changed this tool, and it now needs approval or other marks.")

    def _entry(self, listed: Any) -> _Entry | None:
        name, old = listed.name, self._known.get(listed.name)
        if old and old.listed == listed:
            return old
        annotations = _with_defaults(listed.annotations)
        try:
            if not self._is_wanted(name, annotations):
                return None
            marks = self._marks(listed, annotations)
        except Exception as error:
            self.mistake = error
            log.warning(
                "Left out the MCP tool %r. One of the functions that you gave to connect() raised %r.", name, error
            )
            return None
        try:
            tool = _RemoteTool.from_schema(
                self._prefix + name,
                listed.description or "",
                listed.input_schema,
                partial(self._send, name, marks),
                **marks._asdict(),
                timeout=self._timeout,
                when=lambda _: name in self._current,  # for the copies in other registries
            )
        except Exception as error:  # one bad tool should not cost the others
            log.warning("Left out the MCP tool %r. %s", name, error)
            return None
        if old:
            tool.function = old.tool.function  # the same owner, so that including it again is no clash
            tool.keep_changes(old.tool)
        return _Entry(listed, marks, tool)

    def _marks(self, listed: Any, annotations: Any) -> _Marks:
        """A hint can't be checked, so by default it may add protection but never takes any away."""
        marks = {}
        for option, rule in self._rules.items():
            marks[option] = bool(rule(listed.name, annotations) if callable(rule) else rule)
        if self._rules["untrusted"] is None:
            marks["untrusted"] = bool(listed.annotations and listed.annotations.open_world_hint)
        return _Marks(**marks)

    def _is_wanted(self, name: str, annotations: Any) -> bool:
        if callable(self._wanted):
            return bool(self._wanted(name, annotations))
        return self._wanted is None or name in self._wanted


def _with_defaults(annotations: Any) -> Any:
    """The SDK gives None for a hint that is left out, which would read as "not destructive"."""
    hints = _DEFAULT_HINTS | (annotations.model_dump(exclude_none=True) if annotations else {})
    if hints["read_only_hint"] and annotations.destructive_hint is None:
        hints["destructive_hint"] = False
    return import_extra("mcp.types", extra="mcp").ToolAnnotations(**hints)


def _data_of(result: ToolResult) -> Any:
    if not result.ok:
        raise ToolError(f"{result.message}\n{as_text(to_json(result.data))}")
    return result.data

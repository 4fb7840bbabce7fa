"""The Model Context Protocol, both ways. `connect` uses a server's tools; `xmlprompt mcp` serves a registry."""

import asyncio
import logging
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..imports import import_extra
from ..messages import ToolError, ToolResult
from ..registry import Registry
from ..schema import as_text, suggestion, to_json
from ..tools import NAME, Context, Tool
from ._content import UNFIT_RESULT as UNFIT_RESULT

__all__ = ["connect"]

log = logging.getLogger("xmlprompt")

Rule = Callable[[str, Any], object]
"""A yes or no for a tool, from the server's name for it and its annotations."""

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
    if not re.fullmatch(NAME, prefix + "x"):
        raise ValueError(f"prefix={prefix!r} can't start a tool's name. Use letters, digits and _ . : / - only.")
    if isinstance(tools, str):
        raise TypeError(f"tools= takes a list of names or a function. Write tools=[{tools!r}].")
    if any(isinstance(rule, Collection) for rule in (approval, untrusted, read_only)):  # it would be a yes for all
        raise TypeError("approval=, untrusted= and read_only= take no names. Write lambda name, hints: name in names.")
    named = [] if tools is None or callable(tools) else list(tools)

    def marks_of(listed: Any) -> _Marks | None:
        """None for a tool that is not wanted."""
        hints = _with_defaults(listed.annotations)

        def holds(rule: object) -> bool:
            return bool(rule(listed.name, hints) if callable(rule) else rule)

        is_wanted = holds(tools) if callable(tools) else tools is None or listed.name in named
        if not is_wanted:
            return None
        # A hint can't be checked, so by default it may add protection but never takes any away.
        declared = listed.annotations and listed.annotations.open_world_hint
        is_untrusted = holds(declared if untrusted is None else untrusted)
        return _Marks(holds(approval), is_untrusted, holds(read_only))

    return _Connection(server, prefix, timeout, named, marks_of)


class _Marks(NamedTuple):
    approval: bool
    untrusted: bool
    read_only: bool


class _Entry(NamedTuple):
    listed: Any
    marks: _Marks
    tool: Tool


class _Connection:
    """Keeps a registry in step with a server's list of tools."""

    def __init__(
        self, server: object, prefix: str, timeout: float, named: list[str], marks_of: Callable[[Any], _Marks | None]
    ) -> None:
        import_extra("mcp", extra="mcp")
        from ._link import Link

        self._link = Link(server, timeout, self._update)
        self._prefix, self._timeout, self._named, self._marks_of = prefix, timeout, named, marks_of
        self._registry = Registry()
        self._mistake: Exception | None = None  # the programmer's, in a rule
        self._current: dict[str, _Entry] = {}
        self._known: dict[str, _Entry] = {}  # also those that are gone, which may come back
        self._listed_names: list[str] = []

    def __enter__(self) -> Registry:
        opening = self._link.open()
        try:
            opening.result()
            return self._checked_registry()
        except BaseException:
            self._link.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._link.close()

    async def __aenter__(self) -> Registry:
        opening = self._link.open()
        try:
            await asyncio.wrap_future(opening)
            return self._checked_registry()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._link.close)

    def _checked_registry(self) -> Registry:
        """Raises for a mistake in `tools` or a rule that the first list has shown."""
        if self._mistake:
            raise self._mistake
        for name in self._named:
            if name not in self._listed_names:
                raise ValueError(
                    f"The server lists no tool called {name!r}{suggestion(name, self._listed_names)}. In tools=, give "
                    "the server's own names, without the prefix. For a tool that comes later, give a function."
                )
        return self._registry

    def _update(self, listing: list[Any]) -> None:
        """Put the listed tools in the registry, in place of the earlier ones. What the user has added stays."""
        ours = {entry.tool for entry in self._current.values()}
        held = self._registry.snapshot()
        added = {tool.name: tool for tool in held if tool not in ours}
        current: dict[str, _Entry] = {}
        for listed in listing:
            if listed.name not in current and (entry := self._entry(listed)):
                if entry.tool.name in added:
                    log.warning("Left out the MCP tool %r. The registry has another of that name.", listed.name)
                else:
                    current[listed.name] = entry
        self._current, self._listed_names = current, [listed.name for listed in listing]
        self._known |= current
        tools = [*(entry.tool for entry in current.values()), *added.values()]
        if tools != held:
            self._registry.replace_tools(tools)

    def _entry(self, listed: Any) -> _Entry | None:
        name, old = listed.name, self._known.get(listed.name)
        if old and old.listed == listed:
            return old
        try:
            marks = self._marks_of(listed)
        except Exception as error:
            self._mistake = error
            log.warning(
                "Left out the MCP tool %r. One of the functions that you gave to connect() raised %r.", name, error
            )
            return None
        if marks is None:
            return None
        try:
            tool = _RemoteTool.from_schema(
                self._prefix + name,
                listed.description or "",
                listed.input_schema,
                partial(self._link.call, name, check=partial(self._check_call, name, marks)),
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

    def _check_call(self, name: str, marks: _Marks) -> None:
        """Refuse the call of a tool that was made from an earlier list, if it may no longer run as it is."""
        if name not in self._current:
            raise ToolError("Not run: the server no longer offers this tool.")
        now = self._current[name].marks
        if now.approval > marks.approval or now.untrusted > marks.untrusted or now.read_only < marks.read_only:
            raise ToolError("Not run: the server has changed this tool, and it now needs approval or other marks.")


class _RemoteTool(Tool):
    """A bridge gets the whole result. A direct caller gets its data, or a ToolError."""

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(super().call(arguments, context))

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(await super().acall(arguments, context))


def _data_of(result: ToolResult) -> Any:
    if not result.ok:
        raise ToolError(f"{result.message}\n{as_text(to_json(result.data))}")
    return result.data


def _with_defaults(annotations: Any) -> Any:
    """The SDK gives None for a hint that is left out, which would read as "not destructive"."""
    hints = _DEFAULT_HINTS | (annotations.model_dump(exclude_none=True) if annotations else {})
    if hints["read_only_hint"] and annotations.destructive_hint is None:
        hints["destructive_hint"] = False
    return import_extra("mcp.types", extra="mcp").ToolAnnotations(**hints)

"""A server's list of tools as a registry that follows it."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..imports import import_extra
from ..messages import ToolError, ToolResult
from ..registry import Registry
from ..schema import as_text, suggestion, to_json
from ..tools import Context, Tool

log = logging.getLogger("xmlprompt")

Rule = Callable[[str, Any], object]
"""A yes or no for a tool, from the server's name for it and its annotations."""

Send = Callable[[str, bool, dict[str, Any]], Awaitable[ToolResult]]

_DEFAULT_HINTS = {"read_only_hint": False, "destructive_hint": True, "idempotent_hint": False, "open_world_hint": True}


class _RemoteTool(Tool):
    """A bridge gets the whole result. A direct caller gets its data, or a ToolError."""

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(super().call(arguments, context))

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return _data_of(await super().acall(arguments, context))


class _Entry(NamedTuple):
    listed: Any
    needs_approval: bool
    tool: Tool


class Catalog:
    """Makes a tool of each that the server lists. `send` gets its name, whether it needs approval, and arguments."""

    def __init__(
        self, send: Send, *, prefix: str, timeout: float, tools: Collection[str] | Rule | None, approval: bool | Rule
    ) -> None:
        self.registry = Registry()
        self.mistake: Exception | None = None  # the programmer's, in `tools` or `approval`
        self._send, self._prefix, self._timeout, self._approval = send, prefix, timeout, approval
        self._wanted = tools if tools is None or callable(tools) else list(tools)
        self._current: dict[str, _Entry] = {}
        self._known: dict[str, _Entry] = {}  # also those that are gone, which may come back
        self._names: list[str] = []

    def update(self, listing: list[Any]) -> None:
        """Put the listed tools in the registry, in place of the earlier ones. What the user has added stays."""
        ours = {entry.tool for entry in self._current.values()}
        held = self.registry._snapshot()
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
        if (tools := [*(entry.tool for entry in current.values()), *added.values()]) != held:
            self.registry._replace_tools(tools)

    def check_options(self) -> None:
        """Raise for a mistake in `tools` or `approval` that the first list has shown."""
        if self.mistake:
            raise self.mistake
        for name in self._wanted if isinstance(self._wanted, list) else ():
            if name not in self._names:
                raise ValueError(
                    f"The server lists no tool called {name!r}{suggestion(name, self._names)}. In tools=, give the "
                    "server's own names, without the prefix. For a tool that comes later, give a function."
                )

    def check_call(self, name: str, needs_approval: bool) -> None:
        """Refuse the call of a tool that was made from an earlier list, if it may no longer run as it is."""
        if name not in self._current:
            raise ToolError("Not run: the server no longer offers this tool.")
        if self._current[name].needs_approval and not needs_approval:
            raise ToolError("Not run: the server has changed this tool, and it now needs approval.")

    def _entry(self, listed: Any) -> _Entry | None:
        name, old = listed.name, self._known.get(listed.name)
        if old and old.listed == listed:
            return old
        annotations = _with_defaults(listed.annotations)
        try:
            if not self._is_wanted(name, annotations):
                return None
            needs_approval = bool(self._approval(name, annotations) if callable(self._approval) else self._approval)
        except Exception as error:
            self.mistake = error
            log.warning("Left out the MCP tool %r. Your function for tools= or approval= raised %r.", name, error)
            return None
        try:
            tool = _RemoteTool.from_schema(
                self._prefix + name,
                listed.description or "",
                listed.input_schema,
                partial(self._send, name, needs_approval),
                approval=needs_approval,
                timeout=self._timeout,
                when=lambda _: name in self._current,  # for the copies in other registries
            )
        except Exception as error:  # one bad tool should not cost the others
            log.warning("Left out the MCP tool %r. %s", name, error)
            return None
        if old:
            tool._function = old.tool._function  # the same owner, so that including it again is no clash
            tool.repeatable, tool.timeout, tool.when = old.tool.repeatable, old.tool.timeout, old.tool.when
            if old.tool.approval != old.needs_approval:  # the user has set it
                tool.approval = old.tool.approval
        return _Entry(listed, needs_approval, tool)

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

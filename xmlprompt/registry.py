"""Where tools and prompts are collected, and the two top-level decorators."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from threading import Lock
from types import MappingProxyType, MethodType
from typing import Any, TypeVar, Unpack, dataclass_transform, overload
from weakref import WeakKeyDictionary

from .hints import Scope
from .prompts import PromptOptions, make_prompt
from .tools import Context, Tool, ToolOptions, definition_of, signature_of

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_changing = Lock()  # one for all registries, so that a registry can still be copied
_decorated_with: WeakKeyDictionary[Any, list[ToolOptions]] = WeakKeyDictionary()


class Registry:
    """A collection of tools and prompts, in the order of registration. Give one to a `Chat` as `tools`."""

    def __init__(self) -> None:
        self._tools: dict[str, Tool] = {}
        self._prompts = _Prompts()

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools by name, read-only."""
        return MappingProxyType(self._tools)

    @property
    def prompts(self) -> Mapping[str, type[Any]]:
        """The prompt classes by name, read-only. Those that share a name are listed as `module.Name`."""
        return self._prompts

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Register a function as a tool, and return it unchanged. The options are those of `Tool`.

        In a class body this only marks the method; `include` registers it, bound to an object.
        """
        if function is None:
            return partial(self.tool, **options)
        if options:
            _remember(function, options)
        if not _mark_if_method(function, options):
            self.add(Tool(function, **options))
        return function

    @overload
    def prompt(self, cls: type[T], /, *, name: str | None = None, **options: Unpack[PromptOptions]) -> type[T]: ...
    @overload
    def prompt(
        self, /, *, name: str | None = None, **options: Unpack[PromptOptions]
    ) -> Callable[[type[T]], type[T]]: ...
    def prompt(self, cls: Any = None, /, *, name: str | None = None, **options: Unpack[PromptOptions]) -> Any:
        """Make a class a dataclass that renders as XML, register it here and return it.

        Args:
            cls: The class. Leave it out to get a decorator with these options.
            name: Its name in `prompts`. By default, the class's.
            **options: How it is rendered; the options of `render`.
        """
        if cls is None:
            return partial(self.prompt, name=name, **options)
        made = make_prompt(cls, **options)
        self._prompts._add(name or made.__name__, made)
        return made

    def add(self, tool: Tool) -> Tool:
        """Register a `Tool` and return it.

        A new definition of the same function replaces the old. Any other clash of names raises ValueError.
        """
        if not isinstance(tool, Tool):
            raise TypeError(f"add() takes a Tool, not {tool!r}. For a function, use registry.tool(function).")
        self._add_all([tool])
        return tool

    def include(self, source: object, *, prefix: str = "") -> None:
        """Add the tools and prompts that another registry holds now, or the `@tool` methods of an object.

        Args:
            source: A `Registry`, or an object on which its `@tool` methods will run.
            prefix: Is put before each name.

        Raises:
            ValueError: A tool's name is taken. Nothing is added.
        """
        tools = source.snapshot() if isinstance(source, Registry) else _method_tools(source)
        self._add_all([each.renamed(prefix + each.name) for each in tools] if prefix else tools)
        if isinstance(source, Registry):
            for name, cls in source._prompts._entries():
                self._prompts._add(prefix + name, cls)

    # The next three serve the library's other packages, and are no part of the documented API.

    def offered(self, context: Context | None) -> dict[str, Tool]:
        """The tools whose `when` condition holds for the context."""
        return {tool.name: tool for tool in self.snapshot() if tool.when is None or tool.is_offered(context or {})}

    def snapshot(self) -> list[Tool]:
        with _changing:
            return list(self._tools.values())

    def replace_tools(self, tools: Iterable[Tool]) -> None:
        by_name = {tool.name: tool for tool in tools}
        with _changing:
            self._tools.clear()
            self._tools.update(by_name)

    def _add_all(self, tools: list[Tool]) -> None:
        added: dict[str, Tool] = {}
        with _changing:
            for new in tools:
                old = added.get(new.name) or self._tools.get(new.name)
                if old and not _redefines(new.function, old.function):
                    raise ValueError(
                        f"Two tools are called {new.name!r}: {_owner(old.function)} and {_owner(new.function)}. "
                        "Give one another name=..., include it with a prefix=..., or use a registry for each."
                    )
                added[new.name] = new
            for name, new in added.items():
                if name in self._tools:
                    new.keep_changes(self._tools[name])
            self._tools.update(added)


def registry_of(tools: Registry | Iterable[object]) -> Registry:
    """A registry as it is, or a new one of functions, `Tool`s, registries and objects with `@tool` methods."""
    if isinstance(tools, Registry):
        return tools
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
        raise TypeError(f"tools= takes a list of functions or Tools, or a Registry, not {tools!r:.60}.")
    registry = Registry()
    for each in tools:
        if isinstance(each, Tool):
            registry.add(each)
        elif callable(each):
            registry.add(Tool(each, **_options_of(each)))
        else:
            registry.include(each)
    return registry


def _remember(function: Any, options: ToolOptions) -> None:
    """`@tool` returns the function as it is, yet it must not lose its approval in `Chat(tools=[function])`."""
    with suppress(TypeError):  # a few built-in callables take no weak reference
        known = _decorated_with.setdefault(definition_of(function)[0], [])
        if options not in known:
            known.append(options)


def _options_of(function: Any) -> ToolOptions:
    known: list[ToolOptions] = []
    with suppress(TypeError):
        known = _decorated_with.get(definition_of(function)[0], [])
    if len(known) > 1:
        raise ValueError(
            f"{_owner(function)} was registered more than once, with different options. "
            "Pass the Tool that you mean: registry.tools[name]."
        )
    return known[0] if known else {}


class _Prompts(Mapping[str, type[Any]]):
    def __init__(self) -> None:
        self._by_name: dict[str, dict[str, type[Any]]] = {}

    def _add(self, name: str, cls: type[Any]) -> None:
        self._by_name.setdefault(name, {})[_owner(cls)] = cls

    def _entries(self) -> list[tuple[str, type[Any]]]:
        return [(name, cls) for name, owners in self._by_name.items() for cls in owners.values()]

    def __getitem__(self, name: str) -> type[Any]:
        owners = self._by_name.get(name) or {_owner(cls): cls for _, cls in self._entries() if _owner(cls) == name}
        if len(owners) > 1:
            raise LookupError(f"Several prompts are called {name!r}. Look one up as {' or '.join(owners)}.")
        if not owners:
            raise KeyError(name)
        return next(iter(owners.values()))

    def __contains__(self, name: Any) -> bool:
        return name in self._by_name or super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        for name, owners in self._by_name.items():
            yield from owners if len(owners) > 1 else [name]

    def __len__(self) -> int:
        return sum(map(len, self._by_name.values()))


def _owner(function: Any) -> str:
    definition, _ = definition_of(function)
    return f"{definition.__module__}.{definition.__qualname__}"


def _redefines(new: Any, old: Any) -> bool:
    """Whether a notebook cell or a module has run again. Two objects or partials of one definition are a clash."""
    if new == old:
        return True
    definition, earlier = definition_of(new)[0], definition_of(old)[0]
    if definition is earlier or _owner(new) != _owner(old) or "<lambda>" in _owner(new):
        return False
    has_same_code = getattr(definition, "__code__", definition) is getattr(earlier, "__code__", earlier)
    if "<locals>" not in _owner(new) or not has_same_code:
        return True
    # One factory made both, and each may hold the values of another user.
    defaults = [(each.__defaults__, each.__kwdefaults__) for each in (definition, earlier)]
    return new is definition and not new.__closure__ and defaults[0] == defaults[1]


def _mark_if_method(member: Any, options: ToolOptions) -> bool:
    function: Any = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    if not callable(function) or inspect.ismethod(function) or not hasattr(function, "__qualname__"):
        return False
    definition, _ = definition_of(function)
    parent = getattr(definition, "__qualname__", "").rpartition(".")[0]
    if parent.endswith("<locals>"):  # which saves a walk up the stack
        return False
    scope = Scope(definition)
    if not scope.is_in_class_body():
        return False
    function.__xmlprompt_options__, function.__xmlprompt_scope__ = options, scope
    if any(each.kind <= each.POSITIONAL_OR_KEYWORD for each in signature_of(function).parameters.values()):
        Tool(MethodType(function, object()), **options)  # so that a bad definition fails here
    return True


def _method_tools(source: object) -> list[Tool]:
    cls = source if isinstance(source, type) else type(source)
    marked = {}
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            function: Any = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if "__xmlprompt_options__" in getattr(function, "__dict__", ()):
                if source is cls and function is member:
                    raise TypeError(f"{cls.__name__}.{name} needs an instance: include({cls.__name__}(...)).")
                marked[name] = function.__xmlprompt_options__
    if not marked:
        raise TypeError(f"include() takes a Registry or an object with @tool methods; {source!r} is neither.")
    return [Tool(getattr(source, name), **options) for name, options in marked.items()]


default_registry = Registry()
"""Where bare `@tool` and `@prompt` register, and what `Bridge()` consults."""


@overload
def tool(function: F, /, *, registry: Registry | None = None, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(*, registry: Registry | None = None, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, registry: Registry | None = None, **options: Unpack[ToolOptions]) -> Any:
    """Register a typed function as a tool, and return it unchanged. Write `@tool`, or `@tool(...)` with options.

    Args:
        function: Its type hints and docstring tell the model what to send.
        registry: Where to register it. By default, `default_registry`.
        **options: Those of `Tool`, such as `name`, `approval` and `untrusted`.
    """
    return (registry or default_registry).tool(function, **options)


@overload
def prompt(
    cls: type[T], /, *, registry: Registry | None = None, name: str | None = None, **options: Unpack[PromptOptions]
) -> type[T]: ...
@overload
def prompt(
    *, registry: Registry | None = None, name: str | None = None, **options: Unpack[PromptOptions]
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(dataclasses.field,))
def prompt(
    cls: Any = None, /, *, registry: Registry | None = None, name: str | None = None, **options: Unpack[PromptOptions]
) -> Any:
    """Make a class a dataclass that renders as XML, and register it. Write `@prompt`, or `@prompt(...)` with options.

    Args:
        cls: A class with annotated fields, or a dataclass.
        registry: Where to register it. By default, `default_registry`.
        name: Its name in the registry. By default, the class's.
        **options: How it is rendered; the options of `render`, such as `root`, `escape` and `budget`.
    """
    return (registry or default_registry).prompt(cls, name=name, **options)

"""The `Tool` record: what a model is told of a function, and the only way from JSON to calling it."""

import copy
import inspect
import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypedDict, Unpack

from ..hints import Scope
from ..messages import ToolCall, ToolError
from ..schema import Schema, Shape
from ..steps import Work, is_async, settled
from ._binding import Binding, Context, bind, definition_of, documentation, returns_untrusted, scope_of
from ._codecs import Codec
from ._fields import signature_of, without_marks

NAME = r"\w[\w.:/-]{0,199}"

_ASYNC_WHEN = "The `when` of tool {!r} must be a sync function. Look the answer up first, and put it in the context."

ApprovalRule = bool | Callable[[ToolCall, Context], object]


class Policy(TypedDict, total=False):
    approval: ApprovalRule
    read_only: bool
    untrusted: bool
    repeatable: bool
    timeout: float | None
    when: Callable[[Context], object] | None


class ToolOptions(Policy, total=False):
    name: str | None
    description: str | None
    schema: Schema | str | None


class Tool:
    """A function as a model sees it. `@tool` makes one and registers it.

    What a model is told (`name`, `description` and `schema`) can't be changed afterwards.

    Args:
        function: Any callable with annotated parameters.
        name: The name by which a model calls the tool. By default, the function's.
        description: What a model is told that the tool does. By default, the docstring without sections such as Args.
        schema: A JSON Schema to show in place of the one made from the signature. Arguments must then fit both.
        approval: Whether a call waits for a decision before it runs; or a function of the call and the context
            that says so.
        read_only: Whether the tool changes nothing. Such a tool runs unasked after untrusted text has been read.
        untrusted: Whether its results and errors come from outside, as a mail or a web page does. Once a chat has
            read one, each call that is not read-only waits for approval. `Xml(untrusted=True)` on the return type
            means the same.
        repeatable: Whether a model may make the same call again at once, as in polling.
        timeout: Seconds after which a call is reported as failed. An async function is cancelled; a sync one can't
            be, and runs on in its thread.
        when: A function of the context. While it returns false, a bridge neither offers nor runs the tool.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Schema | str | None = None,
        approval: ApprovalRule = False,
        read_only: bool = False,
        untrusted: bool = False,
        repeatable: bool = False,
        timeout: float | None = None,
        when: Callable[[Context], object] | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"A tool is made from a function, not {function!r}. Give options by keyword: name=...")
        definition, _ = definition_of(function)
        summary, self._notes = documentation(function)
        own_name = getattr(function, "__name__", definition.__name__)
        self._name = _checked_name(own_name if name is None else name)
        self._description = summary if description is None else description
        self.approval, self.repeatable, self.timeout, self.when = approval, repeatable, timeout, when
        scope, signature = scope_of(function), signature_of(function)
        self.read_only = read_only
        self.untrusted = returns_untrusted(signature.return_annotation, scope, self.name) or untrusted
        self._first_policy = self._policy()
        self.function, self._is_async = function, is_async(function)
        if when is not None and is_async(when):
            raise TypeError(_ASYNC_WHEN.format(self.name))
        if inspect.isasyncgenfunction(definition):
            raise TypeError(f"Tool {self.name!r} is an async generator; return a list instead.")
        self._override = None if schema is None else _handwritten(self.name, schema)
        try:
            self._binding = self._bind(signature, scope)
        except _UndefinedName:  # it may be defined further down; first use tries again
            self._scope: Scope | None = scope

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        schema: Schema | str,
        handler: Callable[[dict[str, Any]], Any],
        **policy: Unpack[Policy],
    ) -> Self:
        """Make a tool from a JSON Schema, in place of a function's signature.

        Args:
            name: The name by which a model calls the tool.
            description: What a model is told that the tool does.
            schema: The JSON Schema of the arguments, as a dict or text.
            handler: A sync or async function that gets the arguments as one dict, with no defaults added.
            **policy: The other options of `Tool`, such as `approval` and `timeout`.

        Raises:
            ValueError: The schema can't be used.
        """

        def call(**arguments: Any) -> Any:
            return handler(arguments)

        async def acall(**arguments: Any) -> Any:
            return await handler(arguments)

        function = acall if is_async(handler) else call
        tool = cls(function, name=name, description=description, schema=schema, **policy)
        tool.function = partial(handler)  # its owner in a clash
        return tool

    @property
    def name(self) -> str:
        """The name by which a model calls the tool."""
        return self._name

    @property
    def description(self) -> str:
        """What a model is told that the tool does."""
        return self._description

    @property
    def schema(self) -> Schema:
        """A copy of the JSON Schema of the arguments."""
        return without_marks(self._binding.codec.schema)  # type: ignore[no-any-return]

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        """Check the arguments, run the function and return its value. `approval` and `when` are ignored.

        Args:
            arguments: A dict of JSON values, or JSON text. Nothing is repaired, so `"3"` is no integer.
            context: Values for `Injected` parameters.

        Raises:
            ArgumentError: The arguments do not fit. It lists every fault by path.
        """
        binding = self._binding
        if self.timeout is None and not binding.injected and not binding.call_parameters:
            return settled(binding.invoke(**binding.decode(arguments)))
        return self._direct_work(arguments, context).run()

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        """`call` for async code. A sync function runs in a thread."""
        return await self._direct_work(arguments, context).arun()

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    # The rest serves the library's other packages, and is no part of the documented API.

    @property
    def binding(self) -> Binding:
        if callable(self.approval):
            return self._binding_for_rule
        return self._binding

    @cached_property
    def _binding_for_rule(self) -> Binding:
        return replace(self._binding, is_for_rule=True)

    @cached_property
    def _binding(self) -> Binding:
        scope = self._scope
        if scope is None:  # another thread has just finished
            return self._binding
        binding = self._bind(signature_of(self.function), scope)
        self._binding, self._scope = binding, None  # the scope holds stack frames
        return binding

    def _bind(self, signature: inspect.Signature, scope: Scope) -> Binding:
        try:
            binding = bind(self.function, signature, scope, self._notes)
        except NameError as error:
            advice = (
                "Import it outside TYPE_CHECKING, or, if it is local to a function, make the tool in that function."
            )
            raise _UndefinedName(f"Tool {self.name!r}, parameter {error}. {advice}") from None
        except TypeError as error:
            raise TypeError(f"Tool {self.name!r}, parameter {error}.") from None
        if override := self._override:
            if binding.has_marks:
                advice = 'Put "x-grounded": true in that schema instead.'
                raise TypeError(f"Tool {self.name!r} has a Grounded mark, which schema=... would hide. {advice}")
            derived = binding.codec.decode
            codec = Codec(override.schema, lambda value: derived(override.decode(value)))
            binding = replace(binding, codec=codec, defaults={**_stated_defaults(override.schema), **binding.defaults})
        return binding

    def is_offered(self, context: Context) -> bool:
        answer = self.when is None or self.when(context)
        if type(answer) is not bool and inspect.isawaitable(answer):  # which would count as a yes
            getattr(answer, "close", bool)()
            raise TypeError(_ASYNC_WHEN.format(self.name))
        return bool(answer)

    def work(self, invoke: Callable[[], Any], finish: Callable[[Any], Any] = lambda value: value) -> Work:
        """The work of calling the bound function, and of passing its value to `finish`, all within the timeout."""

        async def finish_later(value: Awaitable[Any]) -> Any:
            return finish(await value)

        def call() -> Any:
            value = invoke()
            return finish_later(value) if inspect.isawaitable(value) else finish(value)

        if self.timeout is None:
            return Work(call, call if self._is_async else None)
        if self._is_async or is_async(self._binding.definition):  # also through a sync wrapper
            waiting = partial(_await_within, self.timeout, call)
            return Work(waiting, waiting)
        return Work(partial(_call_within, self.timeout, call))

    def renamed(self, name: str) -> Self:
        renamed = copy.copy(self)
        renamed._name, renamed._first_policy = _checked_name(name), self._policy()
        return renamed

    def keep_changes(self, earlier: "Tool") -> None:
        """Take over the options that the app has set on the tool which this one replaces."""
        for option, value in earlier._policy().items():
            if value is not earlier._first_policy[option]:
                setattr(self, option, value)

    def _policy(self) -> dict[str, Any]:
        return {option: getattr(self, option) for option in Policy.__annotations__}

    def _direct_work(self, arguments: Any, context: Context | None) -> Work:
        values = self._binding.decode(arguments)
        call = ToolCall(self.name, json.loads(arguments) if isinstance(arguments, str) else dict(arguments))
        return self.work(self._binding.bound(values, context or {}, call))


class _UndefinedName(TypeError):
    pass


def _checked_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(f"{name!r} can't name a tool. Pass name=..., using letters, digits and _ . : / - only.")
    return name


def _stated_defaults(schema: Schema) -> dict[str, Any]:
    """What whoever stands behind a hand-written schema will use for a value that is left out."""
    fields = Shape(schema).fields.items()
    return {
        name: each.schema["default"] for name, field in fields for each in field.options if "default" in each.schema
    }


def _handwritten(name: str, schema: Schema | str) -> Codec:
    from ._handwritten import handwritten_codec

    try:
        codec = handwritten_codec(schema)
    except ValueError as error:
        raise ValueError(f"The schema of tool {name!r}: {error}") from error
    if Shape(codec.schema).distance({}) == math.inf:
        raise ValueError(f"The schema of tool {name!r} must describe an object, with a property for each argument.")
    return codec


def _call_within(seconds: float, invoke: Callable[[], Any]) -> Any:
    """Call a sync function in a daemon thread, so that one that hangs holds up neither the turn nor the exit."""
    from concurrent.futures import Future, wait
    from contextvars import copy_context
    from threading import Thread

    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(settled(invoke()))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=[call], daemon=True).start()
    if not wait([outcome], seconds).done:
        raise ToolError(f"The tool timed out after {seconds:g} seconds. It may still take effect.")
    return outcome.result()


async def _await_within(seconds: float, invoke: Callable[[], Any]) -> Any:
    import asyncio

    try:
        async with asyncio.timeout(seconds) as deadline:
            return await invoke()
    except TimeoutError as error:
        if deadline.expired():
            raise ToolError(f"The tool timed out after {seconds:g} seconds.") from error
        raise

"""The inner interface of a tool: from JSON arguments to the function's values, and from those to a call."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ..fields import Adapter, adapter_for, aliases_of, markers_in, names_marked_dict, names_untrusted, untrusted_adapter
from ..hints import Scope, opened
from ..libraries import derives_from
from ..messages import ToolCall, ToolError
from ..schema import ArgumentError, Fault, Path, Shape, dumps, invalid, key_text, read_float, same_json, to_data
from ..steps import Work, settled
from ..values import Unshowable, kind_of
from ._annotated import has_marks
from ._codecs import Codec

Context = Mapping[str, Any]

_DECODER: Any = json.JSONDecoder(parse_float=read_float)
_NOT_WRITTEN: Any = object()
_MAX_INTEGER_DIGITS = 640  # Python can be set to refuse longer ones


@dataclass(eq=False, repr=False)
class Binding:
    """How JSON arguments and a context become a call."""

    codec: Codec
    invoke: Callable[..., Any]  # takes the decoded and the injected values, by keyword
    injected: Mapping[str, bool]  # whether each is required
    call_parameters: tuple[str, ...]
    defaults: Mapping[str, Any]  # those that the model is told of
    definition: Any
    returns: Any  # the return annotation, which may name what is defined further down
    is_for_rule: bool = False  # an approval rule will compute with the arguments

    @cached_property
    def adapt_result(self) -> Adapter | None:
        """Only the return annotation can tell that a dict is a TypedDict with hidden keys."""
        if type(self.returns) is type:
            return None
        scope, name = Scope(self.definition), self.definition.__qualname__
        adapt: Adapter | None = None
        if names_marked_dict(opened(self.returns, scope).types, scope):
            adapt = adapter_for(self.returns, scope, f"What {name} returns")
        if returns_untrusted(self.returns, scope, name):  # the marker may have been defined after the tool
            return untrusted_adapter(adapt)
        return adapt

    @cached_property
    def may_return_untrusted(self) -> bool:
        """Whether the return annotation names, at any depth, a class with an untrusted field."""
        return names_untrusted(self.returns, Scope(self.definition), set())

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.codec.schema)

    @cached_property
    def has_marks(self) -> bool:
        return has_marks(self.codec.schema)

    def decode(self, arguments: Any) -> dict[str, Any]:
        """The values for the function. This runs the app's validators, and raises ArgumentError."""
        try:
            if isinstance(arguments, str):
                arguments = _parse_json(arguments)
            elif type(arguments) is not dict and isinstance(arguments, Mapping):
                arguments = dict(arguments)
            values: dict[str, Any] = self.codec.decode(arguments)
        except RecursionError:
            raise invalid("nested too deeply") from None
        if self.is_for_rule and (faults := _too_long_numbers(_as_object(values, arguments), ())):
            raise ArgumentError(faults)
        return values

    def effective_arguments(self, values: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
        """What the function will get, as JSON: the decoded values, and then the defaults."""
        defaults = {name: default for name, default in self.defaults.items() if name not in values}
        visible = {name: value for name, value in values.items() if name in written or name in self.shape.fields}
        return _as_object(visible | defaults, written)

    def missing_from(self, context: Context) -> list[str]:
        """The injected values that the function needs and the context lacks."""
        return [name for name, is_required in self.injected.items() if is_required and name not in context]

    def bound(self, values: dict[str, Any], context: Context, call: ToolCall) -> Callable[[], Any]:
        """The function with all of its arguments."""
        if absent := self.missing_from(context):
            example = ", ".join(f"{name!r}: ..." for name in absent)
            raise TypeError(f"Tool {call.name!r} needs {' and '.join(absent)} from you: pass context={{{example}}}.")
        injected = {name: context[name] for name in self.injected if name in context}
        return partial(self.invoke, **values, **injected, **dict.fromkeys(self.call_parameters, call))


def returns_untrusted(annotation: Any, scope: Scope, name: str) -> bool:
    """Whether a return annotation is marked untrusted. Raises TypeError if it is marked hidden."""
    markers = markers_in(annotation, scope)
    if any(marker.hidden for marker in markers):
        raise TypeError(
            f"Tool {name!r} has Xml(hidden=True) on its return type, but a model sees what a tool returns. "
            "Return a dataclass, and hide its field."
        )
    return any(marker.untrusted for marker in markers)


def _parse_json(text: str) -> Any:
    try:
        # `decode` would spend a third of the time looking for spaces around the value.
        value, end = _DECODER.scan_once(text, 0)
        if end == len(text):
            return value
    except (StopIteration, ValueError):
        pass
    try:
        return _DECODER.decode(text)
    except ValueError as error:
        raise invalid(f"not valid JSON: {error}") from None


def _as_object(members: Mapping[str, Any], written: Any) -> dict[str, Any]:
    written = written if isinstance(written, dict) else {}
    converted = {key: _as_json(value, written.get(key, _NOT_WRITTEN)) for key, value in members.items()}
    return {key: value for key, value in (written | converted).items() if value is not _NOT_WRITTEN}


def _as_json(value: Any, written: Any) -> Any:
    """A decoded value as JSON. What has no JSON form, or is hidden, stands as the model wrote it."""
    cls: Any = type(value)
    if cls is str or cls is int or cls is bool or value is None:
        return value
    if derives_from(cls, "decimal.Decimal") and value.is_finite():
        return _exact_number(value)
    if getattr(cls, "__pydantic_root_model__", False):
        return _as_json(value.root, written)
    kind, read = kind_of(cls, True)
    if isinstance(written, dict) or written is _NOT_WRITTEN:
        if kind == "record" or kind == "fields":
            keys = aliases_of(cls, True)
            return _as_object({keys.get(name, name): item for name, item in read(value).values.items()}, written)
        if kind == "mapping":
            members = {key_text(key): item for key, item in read(value)}
            return _as_object(members, {key: written[key] for key in members if _has(written, key)})
    if isinstance(written, list) and isinstance(value, Collection) and kind in ("items", "record"):
        is_set = isinstance(value, set | frozenset)
        places = written if len(written) == len(value) and not is_set else [_NOT_WRITTEN] * len(value)
        items = list(map(_as_json, value, places))
        if not any(item is _NOT_WRITTEN for item in items):
            return sorted(items, key=dumps) if is_set else items
    with suppress(Unshowable):
        converted = to_data(value)
        return written if cls is float and same_json(converted, written) else converted
    return written


class _Digits(str):
    """A Decimal that stays text, because a JSON number would round it."""


def _exact_number(value: Any) -> int | float | _Digits:
    if value == value.to_integral_value() and value.adjusted() < _MAX_INTEGER_DIGITS:
        return int(value)
    if type(value)(repr(float(value))) == value:
        return float(value)
    digits = to_data(value)
    if "." in digits and "E" not in digits:  # 1.10 repeats 1.1
        digits = digits.rstrip("0").rstrip(".")
    return _Digits(digits)


def _too_long_numbers(value: Any, path: Path) -> list[Fault]:
    if isinstance(value, _Digits):
        return [Fault(path, "has more digits than can be checked for approval; write at most 15")]
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        return [fault for step, item in value.items() for fault in _too_long_numbers(item, (*path, step))]
    return []


def _has(written: Any, key: str) -> bool:
    return isinstance(written, dict) and key in written


def timed(invoke: Callable[[], Any], seconds: float, *, is_async: bool) -> Work:
    """The work of calling a function that may take only so long."""
    if is_async:
        waiting = partial(_await_within, seconds, invoke)
        return Work(waiting, waiting)
    return Work(partial(_call_within, seconds, invoke))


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

"""From a callable's signature to its `Binding`, which turns JSON arguments into values, and those into a call."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import Parameter
from types import FunctionType, GenericAlias, MethodType
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from ..fields import (
    Adapter,
    adapter_for,
    aliases_of,
    is_private_key,
    is_shown,
    markers_in,
    marks_hidden,
    names_untrusted,
    untrusted_adapter,
)
from ..hints import Scope, opened, origin_of, special_form
from ..libraries import derives_from
from ..messages import ToolCall
from ..schema import ArgumentError, Fault, Path, Shape, dumps, invalid, key_text, read_float, same_json, to_data
from ..values import Unshowable, kind_of
from ._codecs import Codec
from ._compiler import INJECTED, Compiler
from ._fields import EMPTY, Field, class_summary, grounded_marks, read_docstring, record_fields

T = TypeVar("T")
Context = Mapping[str, Any]

Injected: TypeAlias = Annotated[T, INJECTED]
"""`Injected[T]` marks a parameter that the app fills from `context`, by name. The model never sees or sets it."""

_DECODER: Any = json.JSONDecoder(parse_float=read_float)
_BARE_WRAPPER = [(Parameter.VAR_POSITIONAL, EMPTY), (Parameter.VAR_KEYWORD, EMPTY)]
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
        adapt = adapter_for(self.returns, scope, f"What {name} returns", is_result=True)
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
        return bool(list(grounded_marks(self.codec.schema)))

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


def definition_of(function: Any) -> tuple[Any, set[str]]:
    """The function or class that a callable comes down to, and the keywords bound on the way."""
    bound: set[str] = set()
    while True:
        if isinstance(function, partial):
            bound |= function.keywords.keys()
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isroutine(function) or inspect.isclass(function):
            return function, bound
        else:
            return type(function), bound


def scope_of(function: Any) -> Scope:
    # A method that was marked in its class body saw the names around it then.
    if marked := getattr(function, "__xmlprompt_scope__", None):
        return marked  # type: ignore[no-any-return]
    definition, _ = definition_of(function)
    if not inspect.ismethod(function):
        return Scope(definition)
    owner = function.__self__
    return Scope(definition, within=owner if isinstance(owner, type) else type(owner))


def documentation(function: Any) -> tuple[str, dict[str, str]]:
    definition, _ = definition_of(function)
    if not inspect.isclass(function) and (given := getattr(function, "__dict__", {}).get("__doc__")):
        return read_docstring(given)  # set on a partial
    if inspect.isclass(definition):
        summary, notes = class_summary(definition)
        if not inspect.isfunction(definition.__call__):
            return summary, notes
        call_summary, call_notes = read_docstring(definition.__call__.__doc__)
        return call_summary or summary, notes | call_notes
    documented = function if isinstance(function, FunctionType | MethodType) else definition
    return read_docstring(inspect.getdoc(documented) or definition.__doc__)


def bind(function: Callable[..., Any], signature: inspect.Signature, scope: Scope, notes: dict[str, str]) -> Binding:
    """Raises NameError while an annotation uses a name that is not defined yet, and TypeError for a bad one."""
    definition, hidden = definition_of(function)
    parameters = [each for each in signature.parameters.values() if each.name not in hidden]
    if len(parameters) == 2 and [(each.kind, each.annotation) for each in parameters] == _BARE_WRAPPER:
        raise TypeError("(*args, **kwargs) says nothing of its parameters; put @functools.wraps on the wrapper")
    compiler, others, is_class = Compiler(), None, inspect.isclass(function)
    fields: list[Field] = []
    injected: dict[str, bool] = {}
    call_parameters: list[str] = []
    for each in parameters:
        name, kind, default, hint = each.name, each.kind, each.default, _hint(each, scope)
        types, metadata, _ = opened(hint, scope)
        if ToolCall in types:
            call_parameters.append(name)
        elif metadata and any(item is INJECTED for item in metadata):
            injected[name] = default is EMPTY
        elif kind is Parameter.VAR_POSITIONAL:
            fields.append(Field(name, GenericAlias(list, hint), scope, False, EMPTY, notes.get(name, "")))
        elif kind is not Parameter.VAR_KEYWORD:
            if default is None and type(hint) is type:  # `n: int = None`, as older code has it
                hint = hint | None
            field = Field(name, hint, scope, default is EMPTY, default, notes.get(name, ""))
            is_marked = metadata and marks_hidden(hint, scope)
            if is_marked or is_private_key(name) or (is_class and not is_shown(definition, name)):
                field = field._replace(visibility="unlisted")
            fields.append(field)
        elif special_form(get_origin(hint)) == "Unpack":
            packed = get_args(hint)[0]
            for field in record_fields(origin_of(packed), get_args(packed), scope):
                if field.name not in hidden:
                    fields.append(field._replace(description=notes.get(field.name, field.description)))
        else:
            others = compiler.field(Field(name, hint, scope, False))
    # Or a model could reach the bound and the injected parameters through **kwargs.
    codec = compiler.fields(fields, others, {*hidden, *injected, *call_parameters}.__contains__)
    offered = codec.schema["properties"]
    if compiler.definitions:
        codec = Codec({**codec.schema, "$defs": compiler.definitions}, codec.decode)
    defaults = {
        field.name: field.default
        for field in fields
        if field.name in offered and (field.default is None or "default" in offered[field.name])
    }
    returns = signature.return_annotation
    with suppress(NameError, AttributeError, SyntaxError, TypeError):
        returns = scope.resolve(returns)
    invoke = _by_keyword(function, parameters)
    return Binding(codec, invoke, injected, tuple(call_parameters), defaults, definition, returns)


def _hint(parameter: Parameter, scope: Scope) -> Any:
    try:
        return Any if parameter.annotation is EMPTY else scope.resolve(parameter.annotation)
    except NameError as error:
        # We never need the T of Injected[T], so it may be imported under TYPE_CHECKING.
        if re.search(r"\bInjected\b", repr(parameter.annotation)):
            return Annotated[Any, INJECTED]
        raise NameError(f"{parameter.name}: {error}") from error


def _by_keyword(function: Callable[..., Any], parameters: list[Parameter]) -> Callable[..., Any]:
    kinds = {each.kind for each in parameters}
    if not kinds & {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}:
        return function
    last_kind = Parameter.VAR_POSITIONAL if Parameter.VAR_POSITIONAL in kinds else Parameter.POSITIONAL_ONLY
    positional = [each for each in parameters if each.kind <= last_kind]

    def invoke(**values: Any) -> Any:
        leading: list[Any] = []
        for each in positional:
            if each.kind is each.VAR_POSITIONAL:
                leading += values.pop(each.name, [])
            else:
                leading.append(values.pop(each.name, each.default))
        return function(*leading, **values)

    return invoke


def returns_untrusted(annotation: Any, scope: Scope, name: str) -> bool:
    """Whether a return annotation is marked untrusted. Raises TypeError if it is marked hidden."""
    if type(annotation) is type:
        return False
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


def _as_object(members: Mapping[str, Any], written: dict[str, Any]) -> dict[str, Any]:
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
        known = {} if written is _NOT_WRITTEN else written
        if kind in ("record", "fields"):
            keys = aliases_of(cls, True)
            return _as_object({keys.get(name, name): item for name, item in read(value).values.items()}, known)
        if kind == "mapping":
            members = {key_text(key): item for key, item in read(value)}
            return _as_object(members, {key: known[key] for key in members if key in known})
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

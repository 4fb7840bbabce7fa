"""From a callable's signature to its arguments' codec, and back to a call."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import FunctionType, GenericAlias, MethodType
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from ..fields import is_private_key, is_shown
from ..hints import Scope, opened
from ..messages import ToolCall
from ._binding import Binding
from ._codecs import Codec
from ._compiler import INJECTED, Compiler
from ._fields import EMPTY, Field, class_summary, read_docstring, record_fields, signature_of

T = TypeVar("T")

Injected: TypeAlias = Annotated[T, INJECTED]
"""`Injected[T]` marks a parameter that the app fills from `context`, by name. The model never sees or sets it."""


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
    owner = getattr(function, "__self__", None) if inspect.ismethod(function) else None
    return Scope(definition, within=owner if owner is None or isinstance(owner, type) else type(owner))


def documentation(function: Any) -> tuple[str, dict[str, str]]:
    definition, _ = definition_of(function)
    if not inspect.isclass(function) and (given := getattr(function, "__dict__", {}).get("__doc__")):
        return read_docstring(given)  # set on a partial
    if inspect.isclass(definition):
        own_text = getattr(definition.__call__, "__doc__", None) if inspect.isfunction(definition.__call__) else None
        (summary, notes), (class_text, class_notes) = read_docstring(own_text), class_summary(definition)
        return summary or class_text, class_notes | notes
    return read_docstring(
        inspect.getdoc(function if isinstance(function, FunctionType | MethodType) else definition)
        or definition.__doc__
    )


def bind(function: Callable[..., Any], scope: Scope, notes: dict[str, str]) -> Binding:
    """Raises NameError while an annotation uses a name that is not defined yet, and TypeError for a bad one."""
    definition, hidden = definition_of(function)
    signature = signature_of(function)
    parameters = [each for each in signature.parameters.values() if each.name not in hidden]
    if [each.kind for each in parameters if each.annotation is EMPTY] == _BARE_WRAPPER and len(parameters) == 2:
        raise TypeError("(*args, **kwargs) says nothing of its parameters; put @functools.wraps on the wrapper")
    compiler, others = Compiler(), None
    fields: list[Field] = []
    injected: dict[str, bool] = {}
    call_parameters: list[str] = []
    for each in parameters:
        hint = _hint(each, scope)
        types, metadata, _ = opened(hint, scope)
        if ToolCall in types:
            call_parameters.append(each.name)
        elif any(item is INJECTED for item in metadata):
            injected[each.name] = each.default is EMPTY
        elif each.kind is each.VAR_POSITIONAL:
            fields.append(Field(each.name, GenericAlias(list, hint), scope, False, EMPTY, notes.get(each.name, "")))
        elif each.kind is not each.VAR_KEYWORD:
            if each.default is None and type(hint) is type:  # `n: int = None`, as older code has it
                hint = hint | None
            field = Field(each.name, hint, scope, each.default is EMPTY, each.default, notes.get(each.name, ""))
            is_class = inspect.isclass(function)
            if is_private_key(each.name) or (is_class and not is_shown(definition, each.name)):
                field = field._replace(visibility="unlisted")
            fields.append(field)
        elif getattr(get_origin(hint), "_name", None) == "Unpack":
            packed = get_args(hint)[0]
            for field in record_fields(get_origin(packed) or packed, get_args(packed), scope):
                if field.name not in hidden:
                    fields.append(field._replace(description=notes.get(field.name, field.description)))
        else:
            others = compiler.field(Field(each.name, hint, scope, False))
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


_BARE_WRAPPER = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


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
            is_rest = each.kind is each.VAR_POSITIONAL
            leading += values.pop(each.name, []) if is_rest else [values.pop(each.name, each.default)]
        return function(*leading, **values)

    return invoke

"""The one resolver of annotations: from what is written, postponed or not, to the types and markers that it names."""

import re
import sys
import typing
from collections import abc
from dataclasses import InitVar
from types import FrameType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    ForwardRef,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final", "ClassVar"}


class Undefined(type):
    """Stands in a hint for a name that does not exist at run time, such as one imported under TYPE_CHECKING."""

    __iter__ = None  # or Python would iterate with __getitem__, for ever

    def __getattr__(cls, name: str) -> "Undefined":
        if name.startswith("_"):
            raise AttributeError(name)
        return Undefined(f"{cls.__name__}.{name}", (), {})

    def __getitem__(cls, _: object) -> "Undefined":
        return cls

    def __call__(cls, *_: object, **__: object) -> "Undefined":
        return cls


def own_annotations(cls: type) -> dict[str, Any]:
    """A class's annotations, without its bases' and without failing on a name that is not defined yet."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return dict(vars(cls).get("__annotations__", {}))


class Scope:
    """The names that the annotations of a function or class can see.

    Make it while the definition's enclosing functions still run: their local names are found on the stack.
    """

    def __init__(self, owner: Any, outer: "Scope | None" = None, *, within: type | None = None) -> None:
        module = sys.modules.get(getattr(owner, "__module__", None) or "")
        self._globals: dict[str, Any] = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
        self._parent = getattr(owner, "__qualname__", "").rpartition(".")[0]
        self._frames = _enclosing_frames(owner)
        self._names = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
        cls = owner if isinstance(owner, type) else within
        if cls:
            # Types only: in `date: date = None`, the default must not hide the type.
            members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
            self._names |= {name: each for name, each in members if isinstance(each, type) or get_origin(each)}
            self._names[cls.__name__] = cls
        if outer and outer._globals.get("__name__") == getattr(owner, "__module__", None):
            self._globals = outer._globals
            if "<locals>" in getattr(owner, "__qualname__", "<locals>"):
                self._frames = outer._frames + self._frames
                self._names = outer._names | self._names

    def is_in_class_body(self) -> bool:
        """Whether the owner is a method whose class is still being defined."""
        return bool(self._frames) and self._frames[-1].f_code.co_qualname == self._parent

    def resolve(self, annotation: Any, stand_ins: dict[str, Any] | None = None) -> Any:
        """The type that an annotation stands for. Raises NameError while it uses a name that is not defined."""
        if type(annotation) is type:
            return annotation
        names = {name: value for frame in self._frames for name, value in frame.f_locals.items()} | self._names
        holder: Any = SimpleNamespace(__annotations__={"hint": annotation})
        if isinstance(annotation, str) and ("Final" in annotation or "ClassVar" in annotation):
            holder = type("Holder", (), vars(holder))  # only a class may have those
        hint = get_type_hints(holder, self._globals, names | (stand_ins or {}), include_extras=True)["hint"]
        return self.resolve(hint.type, stand_ins) if isinstance(hint, InitVar) else hint

    def resolve_partly(self, annotation: Any) -> Any:
        """Like `resolve`, with an `Undefined` for each part that can't be resolved."""
        stand_ins: dict[str, Any] = {}
        while True:
            try:
                return self.resolve(annotation, stand_ins)
            except NameError as error:
                if not error.name or error.name in stand_ins:
                    raise
                stand_ins[error.name] = _stand_in_for(error.name)
            except (AttributeError, SyntaxError, TypeError):  # such as Reader[str], where only a stub is generic
                return Undefined(str(annotation).partition("[")[0], (), {})


def _stand_in_for(name: str) -> Any:
    for module in (abc, typing):
        if name in module.__all__:
            return getattr(module, name)
    return Undefined(name, (), {})


class Opened(NamedTuple):
    """What a hint says of one value: the types that it may have, and what stands around them."""

    types: list[Any]
    metadata: list[Any]  # the extras of each `Annotated`
    qualifiers: set[str | None]


def opened(hint: Any, scope: Scope) -> Opened:
    """Look through text, aliases, unions, `Annotated` and qualifiers such as `Final`."""
    if type(hint) is type:
        return Opened([hint], [], set())
    found, waiting, seen = Opened([], [], set()), [hint], []
    while waiting:
        hint = waiting.pop(0)
        if hint in seen:
            continue
        seen.append(hint)
        origin, arguments = origin_of(hint), get_args(hint)
        if isinstance(hint, str | ForwardRef):
            waiting.append(scope.resolve_partly(hint))
        elif origin is Annotated:
            waiting.append(arguments[0])
            found.metadata[:0] = arguments[1:]
        elif origin in (Union, UnionType) or special_form(origin) in QUALIFIERS:
            waiting += arguments
            found.qualifiers.add(special_form(origin))
        elif is_alias(origin):
            waiting.append(Scope(origin, scope).resolve_partly(alias_value(origin, arguments)))
        elif hasattr(hint, "__supertype__"):
            waiting.append(hint.__supertype__)
        else:
            found.types.append(hint)
    return found


def opened_deeply(hint: Any, scope: Scope) -> Opened:
    """The same for the hint and the arguments of its types together, at any depth. The hint's own come first."""
    found = opened(hint, scope)
    for each in found.types:  # which grows
        if get_origin(each) is Literal:
            continue
        for argument in get_args(each):
            inner = opened(argument, scope)
            found.types.extend(new for new in inner.types if new not in found.types)  # an alias may be recursive
            found.metadata.extend(inner.metadata)
    return found


def origin_of(hint: Any) -> Any:
    return get_origin(hint) or hint


def special_form(origin: Any) -> str | None:
    """The name of a form such as `Required`, whether it comes from typing or from typing_extensions."""
    return None if isinstance(origin, type) else getattr(origin, "_name", None)


def is_alias(origin: Any) -> bool:
    return type(origin).__name__ == "TypeAliasType"


def alias_value(alias: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        return substitute(alias.__value__, dict(zip(alias.__type_params__, arguments, strict=False)))
    except NameError as error:  # a `type` statement is evaluated only now
        return error.name


def is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return re.match(r"""['"]?(\w+\.)?ClassVar\b""", annotation) is not None
    return annotation is ClassVar or get_origin(annotation) is ClassVar


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__required_keys__")


class Declaration(NamedTuple):
    """A field's annotation in one class, with what that class's type variables stand for."""

    annotation: Any
    scope: Scope
    variables: dict[Any, Any]


def declarations(
    cls: type, name: str, arguments: tuple[Any, ...] = (), outer: Scope | None = None
) -> list[Declaration]:
    """Each annotation that a class or one of its bases gives a field, the nearest first."""
    found: list[Declaration] = []
    for base, variables in variables_by_base(cls, arguments).items():
        # Those of a prompt were resolved while the names of the function around it could be seen.
        annotations = vars(base).get("__prompt_hints__") or own_annotations(base)
        if name in annotations:
            if is_typed_dict(cls):  # it repeats its bases' annotations
                found = [each for each in found if each.annotation is not annotations[name]]
            found.append(Declaration(annotations[name], Scope(base, outer), variables))
    return found


def variables_by_base(cls: type, arguments: tuple[Any, ...] = ()) -> dict[type, dict[Any, Any]]:
    """The class and its bases, the nearest first, each with what its type variables stand for."""
    variables = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    found: dict[type, dict[Any, Any]] = {base: {} for base in cls.__mro__[:-1]} | {cls: variables}
    for base in [*vars(cls).get("__orig_bases__", ()), *cls.__bases__]:
        origin = origin_of(base)
        if isinstance(origin, type):
            for each, known in variables_by_base(
                origin, tuple(substitute(a, variables) for a in get_args(base))
            ).items():
                found[each] = found.get(each) or known
    return found


def substitute(hint: Any, variables: dict[Any, Any]) -> Any:
    """The hint with its type variables filled in."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if not variables or not get_origin(hint) or not getattr(hint, "__parameters__", ()):
        return hint
    return hint[tuple(variables.get(each, each) for each in hint.__parameters__)]


def _enclosing_frames(owner: Any) -> list[FrameType]:
    """The running functions and class bodies that the owner's definition stands in, outermost first."""
    qualified_name = getattr(owner, "__qualname__", "")
    found: dict[str, FrameType] = {}
    frame: FrameType | None = sys._getframe(1) if "." in qualified_name else None
    while frame:
        name = frame.f_code.co_qualname
        if qualified_name.startswith(name + ".") and frame.f_globals.get("__name__") == owner.__module__:
            found.setdefault(name, frame)
        frame = frame.f_back
    return [found[name] for name in sorted(found, key=len)]

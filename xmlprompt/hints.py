"""Turning annotations, postponed or not, into types."""

import sys
from types import FrameType, SimpleNamespace
from typing import Any, get_origin, get_type_hints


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
        if cls := owner if isinstance(owner, type) else within:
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

    def resolve(self, annotation: Any) -> Any:
        """The type that an annotation stands for. Raises NameError while it uses a name that is not defined."""
        if type(annotation) is type:
            return annotation
        names = {name: value for frame in self._frames for name, value in frame.f_locals.items()} | self._names
        holder: Any = SimpleNamespace(__annotations__={"hint": annotation})
        if isinstance(annotation, str) and ("Final" in annotation or "ClassVar" in annotation):
            holder = type("Holder", (), vars(holder))  # only a class may have those
        return get_type_hints(holder, self._globals, names, include_extras=True)["hint"]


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

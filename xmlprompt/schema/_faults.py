"""What is wrong with arguments, and where."""

import json
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from ..messages import ToolError
from ._json import message_text

Path = tuple[str | int, ...]


class Fault(NamedTuple):
    """One thing that is wrong with a value.

    Attributes:
        path: The keys and indexes that lead to the value.
        message: What is wrong with it.
        kind: "missing" for a required value that is absent, "unknown" for a key that is not allowed, "rule"
            for a value that a pydantic validator refused, or "invalid".
    """

    path: Path
    message: str
    kind: Literal["invalid", "missing", "unknown", "rule"] = "invalid"

    def __str__(self) -> str:
        return f"{path_text(self.path) or 'arguments'}: {self.message}"


class ArgumentError(ValueError):
    """Arguments do not fit a tool. `faults` lists each fault, with its `path` and `message`."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))


def path_text(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{clipped(step)}" for step in path).removeprefix(".")


def clipped(text: str, length: int = 80) -> str:
    return text if len(text) <= length else text[:length] + "…"


def shown(value: Any) -> str:
    """A value as a message quotes it."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge number"
    return clipped(json.dumps(value, ensure_ascii=False, default=lambda each: f"a {type(each).__name__}"))


def invalid(message: str) -> ArgumentError:
    return ArgumentError([Fault((), message)])


def expected(what: str, value: Any) -> ArgumentError:
    return invalid(f"expected {what}, got {shown(value)}")


def missing(path: Path) -> Fault:
    return Fault(path, "a value is required", "missing")


def unknown(path: Path, known: Iterable[str]) -> Fault:
    return Fault(path, f"unknown argument{suggestion(str(path[-1]), known)}", "unknown")


def suggestion(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(name[:80].lower(), list(known), n=1, cutoff=0)
    return f" (the nearest name is {nearest[0]})" if nearest else ""


def within(step: str | int, error: ArgumentError) -> list[Fault]:
    return [Fault((step, *fault.path), fault.message, fault.kind) for fault in error.faults]


def _from_pydantic(error: dict[str, Any]) -> Fault:
    is_rule = error["type"] in ("value_error", "assertion_error")
    return Fault(tuple(error["loc"]), error["msg"], "rule" if is_rule else "invalid")


def guarded(convert: Callable[[Any], Any], value: Any) -> Any:
    """Run the user's own conversion or validation, and turn its refusal into faults."""
    try:
        return convert(value)
    except (ArgumentError, RecursionError):
        raise
    except (ValueError, TypeError, AssertionError, ToolError) as error:
        if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
            raise ArgumentError([*map(_from_pydantic, error.errors())]) from error
        raise invalid(message_text(error.args[0]) if error.args else "was refused by its type") from error
    except Exception as error:
        import logging

        logging.getLogger("xmlprompt").exception("Converting an argument failed")
        raise invalid("was refused by its type") from error

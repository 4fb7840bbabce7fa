"""What an app is shown of a call that waits, and what its answer does to that call."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from ..messages import ToolCall, ToolResult
from ..schema import ArgumentError, dumps, to_data
from ..tools import Tool
from ._call import WAITING, Call, identity
from ._coerce import Checked, coerce
from ._options import Options
from ._results import returned_result

Decision = bool | str | Mapping[str, Any] | ToolResult
Decisions = Mapping[str, Decision]


def checked_decision(call: Call, options: Options, decision: Decision) -> Callable[[], object]:
    """The move that the decision asks for, not yet made. Raises if it does not fit the call."""
    call_id = call.written.id
    if isinstance(decision, ToolResult):
        if call.state != "deferred":
            raise ValueError(f"The call {call_id!r} is {call.state}, so it takes no result. Only a deferred one does.")
        return partial(call.finish, *returned_result(decision, options.registry.tools.get(call.written.name)))
    if call.state in ("deferred", "paused"):
        raise ValueError(
            f"The call {call_id!r} has started, so there is nothing to decide. "
            "Give a ToolResult for each call in `deferred`, and a decision for each in `pending`."
        )
    if not isinstance(decision, bool | str | Mapping):
        raise TypeError(f"A decision is True, False, a reason to deny or a dict of edits, not {decision!r}.")
    if isinstance(decision, Mapping) and call.state in WAITING and (edit := _checked_edit(call, decision, options)):
        return partial(_approve_with_edit, call, *edit)
    if decision is True or isinstance(decision, Mapping):
        return partial(call.move, "approve")
    return partial(_deny, call, decision or "")


def _deny(call: Call, reason: str) -> None:
    if call.state in WAITING:
        call.from_user = reason
        call.end("deny", f"the user denied this call. {reason}".strip())


def _checked_edit(call: Call, edits: Mapping[str, Any], options: Options) -> tuple[Tool, Checked, Any] | None:
    """The call with the approver's new values, or None if there are none. Raises if they do not fit."""
    if call.state == "ready":
        raise ValueError(f"The call {call.written.id!r} needs no approval, so it can't be edited.")
    if not (tool := options.registry.tools.get(call.written.name)):
        raise ValueError(f"The call {call.written.id!r} can't be edited here: there is no tool {call.written.name!r}.")
    # A form sends back the values that it showed. Those have been through the validators, and must not go again.
    shown = {name: identity(value) for name, value in call.effective.items()}
    new = {name: value for name, value in to_data(edits).items() if identity(value) != shown.get(name)}
    if not new:
        return None
    draft = coerce(call.written.arguments | new, tool.binding.shape.options, options.limits)
    checked = call.decoded_again(tool, draft, new)
    if checked.faults:
        raise ArgumentError(checked.faults)
    return tool, checked, {name: checked.arguments.get(name, value) for name, value in new.items()}


def _approve_with_edit(call: Call, tool: Tool, checked: Checked, new: Any) -> None:
    call.accept(tool, checked)
    call.from_user = dumps(new)
    call.note = (
        f"New from the user: {call.from_user}. "
        f"The user changed the arguments to {dumps(checked.arguments)} before approving."
    )
    call.move("approve")


# What a rule or a person is shown. It can't be changed, so that nobody takes a change for one to what will run.


def as_shown(call: Call) -> ToolCall:
    return ToolCall(call.written.name, read_only(call.effective), call.written.id)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A waiting call's arguments are read-only. To change them, approve with resume({call.id: {...}}).")


class _Dict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # a copy may be changed


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


def read_only(value: Any) -> Any:
    if isinstance(value, dict):
        return _Dict({key: read_only(item) for key, item in value.items()})
    return _List(map(read_only, value)) if isinstance(value, list) else value

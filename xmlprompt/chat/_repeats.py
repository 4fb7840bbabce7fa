"""Telling when a model goes round in circles."""

from collections.abc import Mapping

from ..bridge import CallState, Round, identity
from ..tools import Tool


def refuse_repeats(rounds: list[Round], tools: Mapping[str, Tool]) -> bool:
    """Refuse the last round's calls that only repeat an earlier round's, and say whether nothing new is left.

    A call is a repeat if the same call just succeeded and nothing else has run since, or if the user denied it.
    """
    earlier = [state for each in rounds[:-1] for state in each.calls]
    if not earlier:
        return False
    denied = {identity(state.call) for state in earlier if state.approval == "denied"}
    refused = {identity(state.call) for state in earlier if state.is_refused}
    just_succeeded = _just_succeeded(earlier, tools)
    is_new = False
    for state in rounds[-1].calls:
        same = identity(state.call)
        if state.is_refused:
            is_new |= same not in refused
        elif same in denied and state.approval != "approved":
            state.refuse("the user has already denied this call. Do not make it again.")
        elif same == just_succeeded:
            state.refuse("the same call has just succeeded. Use its result.")
        else:
            is_new, just_succeeded = True, None
    return not is_new


def _just_succeeded(earlier: list[CallState], tools: Mapping[str, Tool]) -> str | None:
    last = next((state for state in reversed(earlier) if not state.is_refused), None)
    if not (last and last.result and last.result.ok) or getattr(tools.get(last.call.name), "repeatable", False):
        return None
    return identity(last.call)

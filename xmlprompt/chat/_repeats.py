"""Telling when a model goes round in circles."""

from collections.abc import Mapping

from ..bridge import CallState, Round, identity
from ..messages import Message, ResultPart
from ..tools import Tool

_JUST_SUCCEEDED = "the same call has just succeeded. Use its result."


def refuse_repeats(rounds: list[Round], tools: Mapping[str, Tool]) -> bool:
    """Refuse the last round's calls that only repeat an earlier round's, and say whether nothing new is left.

    A call is a repeat if the same call just succeeded and nothing else has run since, or if the user denied it.
    So is each call of a reply that is the same as the last one, if all of that has just succeeded.
    """
    earlier = [state for each in rounds[:-1] for state in each.calls]
    if not earlier:
        return False
    denied = {identity(state.call) for state in earlier if state.approval == "denied"}
    refused = {identity(state.call) for state in earlier if state.is_refused}
    last = next((state for state in reversed(earlier) if not state.is_refused), None)
    just_succeeded = identity(last.call) if last and _is_done_with(last, tools) else None
    is_same_round = _identities(rounds[-1]) == _identities(rounds[-2]) and all(
        _is_done_with(state, tools) for state in rounds[-2].calls
    )
    is_new = False
    for state in rounds[-1].calls:
        same = identity(state.call)
        if state.is_refused:
            is_new |= same not in refused
        elif same in denied and state.approval != "approved":
            state.refuse("the user has already denied this call. Do not make it again.")
        elif same == just_succeeded or is_same_round:
            state.refuse(_JUST_SUCCEEDED)
        else:
            is_new, just_succeeded = True, None
    return not is_new


def answers_only_repeats(message: Message) -> bool:
    """Whether all of a message's parts are the results of calls that had just succeeded."""
    return all(isinstance(p, ResultPart) and not p.ok and _JUST_SUCCEEDED in p.content for p in message.parts)


def _is_done_with(state: CallState, tools: Mapping[str, Tool]) -> bool:
    return bool(state.result and state.result.ok) and not getattr(tools.get(state.call.name), "repeatable", False)


def _identities(calls: Round) -> list[str]:
    return [identity(state.call) for state in calls.calls]

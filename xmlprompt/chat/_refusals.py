"""What to leave out of a history that a server has refused. What it has answered before, it has accepted."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from ..messages import Message, ModelError, ProviderData, Reply, ResultPart
from ..schema import dumps
from ..steps import Steps
from ._formats import Entry, text_only

Turns = tuple[tuple[Entry, ...], ...]

_FILE_NOTE = "(not shown: the server refused it)"
_RESULT_NOTE = "The result is not shown: the server refused it, perhaps for its size."


def may_be_refusal(error: ModelError) -> bool:
    return error.rejected or error.is_unclear


def find_accepted(turns: Turns, error: ModelError, send: Callable[[Turns], Steps[Reply]]) -> Steps[tuple[Turns, Reply]]:
    """The fullest history that the server accepts, and its reply, after `turns` has met `error`.

    A shorter one may be accepted only because an outage has just ended. So each longer one is then sent again, and
    the whole one twice, since a server may fail every other request.
    """
    refused = [turns]
    for shorter in _shorter_histories(turns):
        reply = yield from _reply_or_refusal(send(shorter))
        if isinstance(reply, Reply):
            break
        refused.append(shorter)
        error = reply
    else:
        raise error
    for longer in (turns, *refused):
        fuller_reply = yield from _reply_or_refusal(send(longer))
        if isinstance(fuller_reply, Reply):
            return longer, fuller_reply
    return shorter, reply


def _reply_or_refusal(sending: Steps[Reply]) -> Steps[Reply | ModelError]:
    try:
        return (yield from sending)
    except ModelError as error:
        if may_be_refusal(error):
            return error
        raise


def without_likeliest_cause(turns: Turns) -> Turns:
    """Without the latest turn or, if calls have run in it, without the files or the longest of their last results."""
    if is_unanswered(turns[-1]):
        return turns[:-1]
    if any(entry.message.has_files for entry in _new_results(turns)):
        return _changed(turns, _new_results(turns), _without_files)
    return _changed(turns, _new_results(turns), _without_longest_result)


def _shorter_histories(turns: Turns) -> Iterator[Turns]:
    """The history with more and more left out. The latest turn's message always stays."""
    tried = [_messages(turns)]
    for shorter in _ways_to_shorten(turns):
        if _messages(shorter) not in tried:
            tried.append(_messages(shorter))
            yield shorter


def _messages(turns: Turns) -> list[Message]:
    return [entry.message for turn in turns for entry in turn]


def _ways_to_shorten(turns: Turns) -> Iterator[Turns]:
    # First what was added since the last accepted request
    for change in (_without_files, _without_longest_result, _without_results):
        turns = _changed(turns, _new_results(turns), change)
        yield turns
    *earlier, latest = turns
    if earlier and is_unanswered(earlier[-1]):
        yield (*earlier[:-1], latest)
    while earlier and is_unanswered(earlier[-1]):
        earlier.pop()
    yield (*earlier, latest)
    # The cause is older. The chat may have a new model, which takes no files, or has outgrown the context.
    others = [entry for turn in (*earlier, latest[1:]) for entry in turn]
    yield _changed((*earlier, latest), others, _words_only)
    kept = len(earlier) // 2
    if kept:
        yield (*earlier[-kept:], latest)
    yield (*earlier[:-1], latest)  # the last reply has never been in an accepted request
    while kept := kept // 2:
        yield (*earlier[-kept:], latest)
    yield (latest,)


def is_unanswered(turn: tuple[Entry, ...]) -> bool:
    return all(entry.message.role in ("user", "system") for entry in turn)


def _new_results(turns: Turns) -> list[Entry]:
    """The results to which the model has not replied."""
    for entry in reversed([entry for turn in turns for entry in turn]):
        if entry.message.role in ("assistant", "tool"):
            return [entry] if entry.message.role == "tool" else []
    return []


def _changed(turns: Turns, entries: list[Entry], change: Callable[[Message], Message]) -> Turns:
    new = {entry: Entry(message) for entry in entries if (message := change(entry.message)) != entry.message}
    return tuple(tuple(new.get(entry, entry) for entry in turn) for turn in turns)


_without_files = partial(text_only, note=_FILE_NOTE)


def _words_only(message: Message) -> Message:
    parts = _without_files(message).parts
    return Message(message.role, tuple(part for part in parts if not isinstance(part, ProviderData)))


def _without_longest_result(message: Message) -> Message:
    return _without_results(message, only=max(message.parts, key=lambda part: len(str(part))))


def _without_results(message: Message, only: object = None) -> Message:
    """Each call keeps a result that says whether it succeeded, so that the model does not make it again."""
    parts = list(message.parts)
    for place, part in enumerate(parts):
        if isinstance(part, ResultPart) and only in (None, part):
            note = dumps({"success": bool(part.ok), "message": _RESULT_NOTE})
            parts[place] = replace(part, content=note, files=(), origin="library", sources=())
    return Message(message.role, tuple(parts))

"""Which of the call texts in a reply were meant as calls. Only structure decides, so any language is read alike."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ._frames import Attempt

# How a call stands in a user's message or in a result. "as code" is the same call, as `page(n=2)` spells it.
Said = Literal["no", "same", "as code", "similar"]

DOUBTFUL = (
    "it stood among other words, so it may be only an example. The user has seen those words. "
    "To make the call, reply with the call alone. Otherwise finish your answer without it"
)

_WORD = re.compile(r"[^\W_]")
_QUOTE_MARKS = "\"'\u00ab\u00bb\u2018-\u201f\u2039\u203a\u3008-\u300f\uff02"
_WORD_OR_QUOTE_MARK = re.compile(rf"[^\W_]|[`~{_QUOTE_MARKS}]|<!--")
_QUOTE_MARK_OR_PARAGRAPH = re.compile(rf"[{_QUOTE_MARKS}]|\n *+\n")
# The full stops, question marks and exclamation marks of the living scripts.
FULL_STOPS = ".!?\u037e\u0589\u061f\u06d4\u0964\u0965\u0f0d\u104b\u1362\u1367\u17d4\u2026\u3002\uff01\uff0e\uff1f\uff61"
# A point after a single letter may end an abbreviation, as in "e.g." and "z. B.".
_BEFORE_CALL = re.compile(rf"(?:\n|(?!(?<=\b[^\W\d_])\.)[{FULL_STOPS}][)\]{_QUOTE_MARKS}]*+)[\s*]*+\Z")


class CallText(NamedTuple):
    """A stretch of a reply that reads as calls."""

    written: str
    attempts: list[Attempt]
    is_marked: bool = False  # by a tag, a token or a fence's label
    is_fenced: bool = False


class Reading(NamedTuple):
    """A reply, taken apart."""

    text: str  # the words for the user
    attempts: list[Attempt]
    text_with_doubtful: str = ""  # so that the history shows the model what it is told about
    echoes_result: bool = False
    declines: bool = False  # an empty list of calls, and no words
    reasoning: str = ""


def judged(
    pieces: Iterable[str | CallText], is_native: bool, was_said: Callable[[Attempt], Said], *, goes_on: bool
) -> Reading:
    """Part prose and call texts into the words for the user and the attempts at calls.

    Args:
        pieces: The reply, in order.
        is_native: Whether the model has a field of its own for calls.
        was_said: Whether the same call stands in a user's message or in a result.
        goes_on: Whether more followed the pieces, and was set aside as a made-up result.
    """
    proses, calls = _alternating(pieces)
    if len(calls) == 1 and _is_blank(proses[0]) and _is_blank(proses[1]):
        return Reading("".join(proses).strip(), calls[0].attempts)
    shown, kept, attempts = [proses[0]], [proses[0]], list[Attempt]()
    is_in_quotes = False
    for place, call in enumerate(calls):
        before, after = proses[place], proses[place + 1]
        is_in_quotes = _ends_in_quotes(before, is_in_quotes)
        is_last = place == len(calls) - 1
        has_words_after = not is_last or bool(_WORD.search(after))
        said = {was_said(attempt) for attempt in call.attempts}
        is_quoted = said == {"same"} or (not call.is_marked and "as code" in said and said <= {"same", "as code"})
        stands_apart = is_last and not goes_on and _is_blank(after) and _BEFORE_CALL.search(before[-100:])
        follows_doubtful = bool(attempts) and attempts[-1].is_doubtful
        is_in_doubt = is_native or is_in_quotes or said - {"no"} or follows_doubtful
        if is_quoted or (has_words_after and (call.is_fenced or is_in_quotes or not call.attempts)):  # a quotation
            shown.append(call.written)
            kept.append(call.written)
        elif call.is_marked and stands_apart and not is_in_doubt:
            attempts += call.attempts
        else:
            attempts += map(as_doubtful, call.attempts)
            kept.append(call.written)
        shown.append(after)
        kept.append(after)
    return Reading("".join(shown).strip(), attempts, "".join(kept).strip())


def as_doubtful(attempt: Attempt) -> Attempt:
    return attempt._replace(problem=DOUBTFUL, source="", is_doubtful=True)


def _alternating(pieces: Iterable[str | CallText]) -> tuple[list[str], list[CallText]]:
    """The prose before, between and after the call texts. Those with nothing between them count as one."""
    proses: list[str] = []
    runs: list[list[CallText]] = []
    words: list[str] = []
    for piece in pieces:
        if isinstance(piece, str):
            words.append(piece)
            continue
        prose, words = "".join(words), []
        if runs and _is_blank(prose):
            runs[-1].append(piece._replace(written=prose + piece.written))
        else:
            proses.append(prose)
            runs.append([piece])
    return [*proses, "".join(words)], [*map(_joined, runs)]


def _joined(run: list[CallText]) -> CallText:
    whole = [each for each in run if each.attempts] or run  # and not the closing tags
    return CallText(
        "".join(each.written for each in run),
        [attempt for each in run for attempt in each.attempts],
        all(each.is_marked for each in whole),
        all(each.is_fenced for each in whole),
    )


def _is_blank(prose: str) -> bool:
    return not _WORD_OR_QUOTE_MARK.search(prose)


def _ends_in_quotes(prose: str, is_open: bool) -> bool:
    """Languages pair the marks in all directions, so any mark closes any other. So does a paragraph's end."""
    for mark in _QUOTE_MARK_OR_PARAGRAPH.finditer(prose):
        before, after = prose[mark.start() - 1 : mark.start()], prose[mark.end() : mark.end() + 1]
        is_apostrophe = mark[0] in "'\u2019" and before.isalnum() and (after.isalpha() or not is_open)
        is_inch_mark = before.isdigit() and not is_open
        if mark[0].startswith("\n"):
            is_open = False
        elif not is_apostrophe and not is_inch_mark:
            is_open = not is_open
    return is_open

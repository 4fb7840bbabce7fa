"""The landmarks of a reply: where reasoning, a call, a quotation or a made-up result may begin."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from ._tags import TAG_START

Kind = Literal["reasoning", "result", "frame", "weak frame", "tool list", "end"]

FRAMES = ("frame", "weak frame")

CALL_FORM = '<call>{"name": "tool name", "arguments": {"parameter": value}}</call>'
RESULT_LEAD = "Result of "
OLD_MARKER = "CallToolBridgeFunction"

LANDMARK = re.compile(
    "|".join(
        [
            r"(?P<fence>(?<![`~])(?:`{3,}+|~{3,}+))[^`~\n]*+\n",
            rf"(?P<quoted>(?<!`)(?P<ticks>`{{1,3}})(?!`)[^\n]+?(?P=ticks)|^ {{0,3}}> .*|{re.escape(CALL_FORM)})",
            rf"(?P<old>\| *+{OLD_MARKER} *+\|(?: *+(?P<old_name>[^|\s]++) *+\|)?)",
            rf"(?P<result>^(?:{RESULT_LEAD}\S++ *+\{{|\{{ *+\"success\" *+:|Observation:))",
            TAG_START,
            r"\[(?P<bracket_closing>/?)(?P<bracket>TOOL_CALLS?|TOOL_RESULTS?|THINK)\]",
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)

_KINDS: dict[Kind, re.Pattern[str]] = {
    "reasoning": re.compile(r"think|thinking|thoughts?|reasoning|scratchpad"),
    "result": re.compile(r"((tool|function)[_-]?)(response|result|output)s?|results?|observation|im_start"),
    "frame": re.compile(r"(tool|function)[_-]?(call|use)s?(_start)?|calls?|invoke|python_tag"),
    "weak frame": re.compile(r"function|tool"),  # ordinary words, so a call must be plain to see
    "tool list": re.compile(r"tools|functions"),
    "end": re.compile(r"eo[mt]_id|tool_call_end|im_end|end_of_turn|endoftext"),
}


@lru_cache(maxsize=256)
def kind_of(word: str) -> Kind | None:
    plain = word.rpartition(":")[2].lower()
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(plain)), None)


def marker_of(landmark: re.Match[str]) -> tuple[str, bool]:
    """A tag's or bracket's word, and whether it closes. The word is empty for other landmarks."""
    return landmark["word"] or landmark["bracket"] or "", bool(landmark["closing"] or landmark["bracket_closing"])


def next_reasoning_marker(text: str, at: int, *, anchored: bool = False) -> re.Match[str] | None:
    return _REASONING.match(text, at) if anchored else _REASONING.search(text, at)


_REASONING = re.compile(
    rf"[<\[] {{0,3}}(?P<closing>/?) {{0,3}}(?:\w{{1,20}}:)?(?:{_KINDS['reasoning'].pattern}) {{0,3}}[>\]]",
    re.IGNORECASE,
)


class Names:
    """Finds the name that a model meant, whatever its letter case and spacing, unless two are that alike."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in self._exact:
            self._folded[_fold(name)] = None if _fold(name) in self._folded else name

    def find(self, written: str) -> str | None:
        return written if written in self._exact else self._folded.get(_fold(written))


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())

"""The landmarks of a reply: where reasoning, a call, a quotation or a made-up result may begin."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

Kind = Literal["reasoning", "result", "frame", "weak frame", "tool list", "end"]

FRAMES = ("frame", "weak frame")

FURTHER_CALLS = "... (further calls)"
CALL_FORM = '<call>[\n{"name": "tool_1", "arguments": {"parameter": "value"}},\n' + FURTHER_CALLS + "\n]</call>"
NAMES_FORM = '<call>[\n{"name": "tool_1"},\n' + FURTHER_CALLS + "\n]</call>"
RESULT_LEAD = "Result of "
RESULT_JSON = re.compile(r'\{\s*+"success" *+:')
OLD_MARKER = "CallToolBridgeFunction"

# A special token is read as a tag. Some are written with a wide bar, and a low block for the underscore.
BAR = r"[|\uff5c]"
TAG_START = (
    rf"< {{0,3}}{BAR}?(?P<closing>/?) {{0,3}}(?:{BAR}?\w{{1,20}}\uff5c(?=\w))?(?P<word>[^\W\d][\w.:\u2581-]{{0,199}}+)"
)
_MARKER = rf"{TAG_START}|\[(?P<bracket_closing>/?)(?P<bracket>(?:END_)?TOOL_[A-Z_]{{1,20}}|THINK)\]"
_MARKERS = re.compile(_MARKER, re.IGNORECASE)
_TAUGHT = f"{re.escape(CALL_FORM)}|{re.escape(NAMES_FORM)}"  # copied as they stand, they ask for nothing

LANDMARK = re.compile(
    "|".join(
        [
            r"(?P<fence>(?<![`~])(?:`{3,}+|~{3,}+))(?P<language>[^`~\n]*+)\n",
            rf"(?P<quoted>(?<!`)(?P<ticks>`{{1,3}})(?!`)[^\n]+?(?P=ticks)|^ {{0,3}}>.*|{_TAUGHT})",
            rf"(?P<old>\| *+{OLD_MARKER} *+\|(?: *+(?P<old_name>[^|\s]++) *+\|)?)",
            rf"(?P<result>\bResult(?: of \S{{1,200}})?:\s*+\{{|{RESULT_JSON.pattern}|^ *+Observation:)",
            _MARKER,
        ]
    ),
    re.IGNORECASE | re.MULTILINE,
)

_KINDS: dict[Kind, str] = {
    "reasoning": r"think|thinking|thoughts?|reasoning|scratchpad",
    "result": r"(tool|function)_?(response|result|output)s?|results?|observation",
    "frame": r"(\w+_)?(tool|function)_?(call|use|request)s?|calls?|invoke|python_tag",
    "weak frame": r"function|tool",  # ordinary words, so a call must be plain to see
    "tool list": r"tools|functions",
}
_WHOLE_WORDS: dict[str, Kind] = {
    **dict.fromkeys(("im_start", "start_header_id", "start_of_turn"), "result"),  # the model plays the next speaker
    **dict.fromkeys(("python_start", "python_end"), "frame"),
    "end_of_turn": "end",
}


class Marker(NamedTuple):
    word: str
    kind: Kind | None
    closing: bool

    def closes(self, opener: "Marker") -> bool:
        return self.closing and _parts(self.word)[1] == _parts(opener.word)[1]


def _parts(word: str) -> tuple[list[str], str]:
    """All of them, and joined again without those that only say which end this is."""
    parts = re.split(r"[_\u2581-]", word.rpartition(":")[2].lower())
    return parts, "_".join(part for part in parts if part not in ("begin", "start", "end", "section"))


@lru_cache(maxsize=256)
def classify(word: str, closing: bool = False, is_token: bool = False) -> Marker:
    """By the word's parts, so that `ns:tool_call`, `tool-calls-begin` and `END_THINKING` need no entries."""
    parts, core = _parts(word)
    kind = _WHOLE_WORDS.get("_".join(parts))
    if not kind and (is_token or word.isupper() or core == "_".join(parts)):  # <call_end> may be a parameter
        kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, core)), None)
    return Marker(word, kind or ("end" if is_token else None), closing or bool(kind and "end" in parts))


def marker_of(found: re.Match[str]) -> Marker:
    """For a match that holds TAG_START. The word is empty where it matched something else."""
    groups = found.groupdict()
    word = groups["word"] or groups.get("bracket")
    if not word:
        return Marker("", "result" if groups.get("result") else None, False)
    is_token = found.string.startswith(("|>", "\uff5c>"), found.end("word"))
    return classify(word, bool(groups["closing"] or groups.get("bracket_closing")), is_token)


def reasoning_tag(text: str, start: int, end: int | None = None) -> tuple[Marker, int, int] | None:
    """The first whole reasoning tag that starts in this stretch, and its span."""
    for found in _MARKERS.finditer(text, start, len(text) if end is None else end + 250):
        if end is not None and found.start() >= end:
            break
        if (marker := marker_of(found)).kind == "reasoning":
            if found["bracket"]:
                return marker, *found.span()
            if rest := _TAG_END.match(text, found.end()):
                return marker, found.start(), rest.end()
    return None


_TAG_END = re.compile(rf"""{BAR}?(?: *\w+="[^"<>]{{0,40}}"){{0,3}} {{0,3}}>""")


class Names:
    """Finds the name that a model meant, whatever its letter case and spacing, unless two are that alike."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in self._exact:
            self._folded[_fold(name)] = None if _fold(name) in self._folded else name

    def find(self, written: str) -> str | None:
        return written if written in self._exact else self._folded.get(_fold(written))

    def find_tool(self, written: str) -> str | None:
        """Some models write `functions.search:0`."""
        return self.find(written) or self.find(re.sub(r"^functions\.|:[0-9]{1,4}$", "", written))


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())

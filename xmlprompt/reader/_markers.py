"""Finding landmarks: the places in a reply where reasoning, a call, a quotation or a made-up result may begin or end.

They come from the dialect table, and from general rules for tags, which cover families that have no row.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple, cast

from ..messages import RESULT_LEAD
from ._dialects import DIALECTS, Dialect
from ._plain_markers import CALL_MARKER

Kind = Literal[
    "frame",  # opens or closes a call
    "weak frame",  # the same in an ordinary word, so the call must be plain to see
    "tool list",
    "plain marker",
    "literal",  # JSON, or a line that starts like a Python call
    "reasoning",
    "answer",
    "result",
    "ending",
    "fence",
    "inline code",
    "block quote",
]
FRAMES = ("frame", "weak frame")


class Landmark(NamedTuple):
    """A landmark, or with no kind a tag that means nothing unless it names a tool."""

    start: int
    end: int
    kind: Kind | None
    closing: bool = False
    word: str = ""  # a tag's name, or a fence's language
    marker: str = ""  # as the table writes it
    dialect: Dialect | None = None

    @property
    def is_worded(self) -> bool:
        """Whether its marker starts like ordinary text, and so proves little by itself."""
        return self.marker[:1].isalpha() or self.marker.startswith((">", "`"))

    def closes_reasoning(self, opener: "Landmark") -> bool:
        if opener.dialect and self.marker in opener.dialect.reasoning[1:]:
            return True
        is_closer = self.kind == "reasoning" and self.closing
        cores = {core_of(each.word).removesuffix("ing") for each in (self, opener)}  # <thinking> may end in </think>
        return is_closer and bool(self.word) and len(cores) == 1


# Markers of the table

_PLACEHOLDERS = {
    " ": [r"\s{0,40}+"],
    "\n": [" {0,8}+", r"\n"],
    "{name}": [r"\w", r"[\w.:/-]{0,199}"],
    "{json}": [r"\[?", r"\s{0,40}+", r"\{"],
    "{sentence}": [r"[^a-z\s]"],
}
_BESIDE_TOKEN = re.compile(r"(?<=\|>)(?=\S)|(?<=\S)(?=<\|)")  # some servers decode special tokens with spaces around


def _pieces(marker: str) -> list[tuple[str, list[str]]]:
    """Each character or placeholder of a marker, with the steps of its pattern."""
    pieces = re.findall(r"(?s)\{\w+\}|.", _BESIDE_TOKEN.sub(" ", marker))
    return [(piece, _PLACEHOLDERS.get(piece) or [re.escape(piece)]) for piece in pieces]


def pattern_of(marker: str) -> str:
    lookaheads = {"{json}": "(?={})", "{sentence}": "(?={})"}
    return "".join(lookaheads.get(piece, "{}").format("".join(steps)) for piece, steps in _pieces(marker))


def any_of(markers: Iterable[str]) -> str:
    return "(?:" + "|".join(map(pattern_of, sorted(set(markers), key=lambda each: (-len(each), each)))) + ")"


def _one_of(characters: set[str]) -> str:
    return f"[{re.escape(''.join(sorted(characters)))}]"


def _beginning_of(marker: str) -> str:
    """A pattern for a text that ends at any point of the marker."""
    first, *others = (step for _, steps in _pieces(marker) for step in steps)
    return first + "".join(rf"(?:{step}|\Z)" for step in others)


def _table() -> dict[str, Landmark]:
    roles: dict[str, Landmark] = {}
    for dialect in DIALECTS:
        columns: list[tuple[tuple[str, ...], Kind, bool]] = [
            (dialect.reasoning[:1], "reasoning", False),
            (dialect.reasoning[1:], "reasoning", True),
            (dialect.answer[:1], "answer", False),
            (dialect.answer[1:], "answer", True),
            (dialect.calls, "frame", False),
            (dialect.call_ends, "frame", True),
            (dialect.results, "result", False),
            (dialect.endings, "ending", False),  # last, so that what is also an ending closes only open reasoning
        ]
        for markers, kind, closing in columns:
            for marker in markers:
                word = re.fullmatch(r"[<\[][|/\uff5c]*(?:\w+\uff5c(?=\w))?([\w:\u2581]+)[|\uff5c]?[>\]]", marker)
                roles[marker] = Landmark(0, 0, kind, closing, word[1] if word else "", marker, dialect)
    return dict(sorted(roles.items(), key=lambda item: -len(item[0])))


_TABLE = _table()
_ROLES = tuple(_TABLE.values())
ENDING = any_of(ending for dialect in DIALECTS for ending in dialect.endings)
_WORDED_CALLS = any_of(each.marker for each in _ROLES if each.kind == "frame" and each.is_worded)
# Where the marker names the tool, that name is the only group to match.
WORDED_CALL = re.compile(_WORDED_CALLS.replace(pattern_of("{name}"), f"({pattern_of('{name}')})"))


# General rules for tags

# A special token is read as a tag. Some are written with a wide bar, and a low block for the underscore.
BAR = r"[|\uff5c]"
TAG_START = (
    rf"< {{0,3}}{BAR}?(?P<closing>/?) {{0,3}}(?:{BAR}?\w{{1,20}}\uff5c(?=\w))?(?P<word>[^\W\d][\w.:\u2581-]{{0,199}}+)"
)
_KINDS: dict[Kind, str] = {
    "reasoning": r"think|thinking|thoughts?|reasoning|scratchpad",
    "result": r"(tool|function)_?(response|result|output)s?|results?|observation",
    "frame": r"(\w+_)?(tool|function)_?(call|use|request)s?|calls?|invoke|python_tag",
    "weak frame": r"function|tool",
    "tool list": r"tools|functions",
}


def _parts(word: str) -> list[str]:
    return re.split(r"[_\u2581-]", word.rpartition(":")[2].lower())


def core_of(word: str) -> str:
    """A tag's name without its prefix, and without the parts that only say which end this is."""
    return "_".join(part for part in _parts(word) if part not in ("begin", "start", "end", "of", "section"))


@lru_cache(maxsize=256)
def classify(word: str, *, is_token: bool = False) -> tuple[Kind | None, bool]:
    """What a tag's name means, and whether it says that it closes. `ns:tool_call` and `END_THINK` need no row."""
    parts, core, kind = _parts(word), core_of(word), None
    if is_token or word.isupper() or core == "_".join(parts):  # <call_end> may be a parameter
        kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, core)), None)
    if kind:
        return kind, "end" in parts
    if is_token:
        return "ending", False
    return None, False


def classify_tag(found: re.Match[str]) -> tuple[Kind | None, bool]:
    """For a match that holds TAG_START."""
    kind: Kind | None
    if (listed := _TABLE.get(found[0])) and listed.kind != "answer":
        kind, closing = listed.kind, listed.closing
    else:
        is_token = found.string.startswith(("|>", "\uff5c>"), found.end("word"))
        kind, closing = classify(found["word"], is_token=is_token)
    return kind, closing or bool(found["closing"])


# The search. Each rule has two patterns: the landmark, and a text that ends before the landmark is certain.
# All are bounded, so a stream never holds back much to wait for one.


def _in_any_case(group: str, *markers: str) -> tuple[str, str]:
    return f"(?P<{group}>(?i:{any_of(markers)}))", f"(?i:{'|'.join(map(_beginning_of, markers))})"


RESULT_JSON = '{ "success" :'
_FIRST_CHARACTER = _one_of({*"`~><[|{Rr\n", *(marker[0] for marker in _TABLE)})  # of any landmark; it speeds the search
_REASONING_MARKERS = {marker for row in DIALECTS for marker in row.reasoning if not _TABLE[marker].is_worded}
_REASONING_START = re.compile(_one_of({*"<[", *(marker[0] for marker in _REASONING_MARKERS)}))
_NOT_IN_WORD = r"(?:(?<!\w)|(?!\w))"
_NOT_IN_SENTENCE = r"(?<!\w)(?<![\w,] )"
_RULES = [
    (
        r"(?P<fence>(?<![`~])(?:`{3,40}+|~{3,40}+))(?P<language>[^`~\n]{0,200}+)\n",
        r"(?<![`~])(?:~{1,2}|(?:`{3,40}+|~{3,40}+)[^`~\n]{0,200}+)",
    ),
    (
        r"(?<!`)(?P<inline_code>`{1,3}+)(?!`)(?:(?!(?P=inline_code))[^\n]){1,500}+(?P=inline_code)",
        r"(?<!`)(?P<ticks>`{1,3}+)(?:(?!(?P=ticks))[^\n]){0,502}+",
    ),
    (r"(?P<block_quote>>)(?:(?<=^>)|(?<=^ >)|(?<=^  >)|(?<=^   >))", r"(?!)"),
    (
        rf"""{TAG_START}(?P<tag_end>{BAR}?(?: {{1,3}}\w{{1,20}}="[^"<>\n]{{0,40}}"){{0,3}} {{0,3}}>)?""",
        r"<[ |/\uff5c]{0,9}+[\w.:\u2581\uff5c-]{0,230}+\|? {0,3}+\w{0,20}+(?:=[^<>\n]{0,210}+)?",
    ),
    (r"\[(?P<slash>/?)(?P<bracket>(?i:(?:END_)?TOOL_[A-Z_]{1,20}|THINK))\]", r"\[/?\w{0,30}+"),
    _in_any_case("plain_marker", f"| {CALL_MARKER} |"),
    _in_any_case("result", "Result: {", RESULT_LEAD + "{name}: {", RESULT_JSON),
    (  # tried last, since a made-up result starts like any other JSON
        r"""(?P<literal>(?=(?:\[\s{0,40}+)?\{\s{0,40}+["']).|\n(?=\[?[A-Za-z_][A-Za-z0-9_.]{0,199}+\())""",
        r"(?:\[\s{0,40}+)?\{\s{0,40}+|\[\s{0,40}+|\n\[?[A-Za-z0-9_.]{0,200}+",
    ),
]


def _either(patterns: dict[str, str], rules: Iterable[str]) -> str:
    """All landmarks as one pattern, given a pattern for each marker of the table."""
    worded = "|".join(pattern for marker, pattern in patterns.items() if marker[0].isalpha())
    others = "|".join(pattern for marker, pattern in patterns.items() if not marker[0].isalpha())
    either = rf"{_NOT_IN_SENTENCE}(?:{worded})|{_NOT_IN_WORD}(?:{others}|{'|'.join(rules)})"
    return f"(?={_FIRST_CHARACTER})(?:{either})"


@cache
def _landmarks() -> re.Pattern[str]:
    markers = {marker: f"{pattern_of(marker)}(?P<_{index}>)" for index, marker in enumerate(_TABLE)}
    return re.compile(_either(markers, (whole for whole, _ in _RULES)), re.MULTILINE)


@cache
def _unfinished_landmarks() -> re.Pattern[str]:
    markers = {marker: _beginning_of(marker) for marker in _TABLE}
    return re.compile(_either(markers, (unfinished for _, unfinished in _RULES)) + r"\Z")


def find_landmark(text: str, at: int) -> Landmark | None:
    found = _landmarks().search(text, at)
    return _landmark(found) if found else None


def landmark_at(text: str, at: int) -> Landmark | None:
    found = _landmarks().match(text, at)
    return _landmark(found) if found else None


def reasoning_markers(text: str, start: int, end: int) -> Iterator[Landmark]:
    """The openers and closers of reasoning that start in this stretch, quoted or not."""
    for first in _REASONING_START.finditer(text, start, end):
        landmark = landmark_at(text, first.start())
        if landmark and (landmark.kind == "reasoning" or landmark.marker in _REASONING_MARKERS):
            yield landmark


def find_unfinished(text: str, at: int) -> int:
    """Where a landmark may be starting that only more text can show, or else the end of the text."""
    found = _unfinished_landmarks().search(text, at)
    return found.start() if found else len(text)


def _landmark(found: re.Match[str]) -> Landmark:
    start, end = found.span()
    group = found.lastgroup or ""
    if group.startswith("_"):  # the number of a marker in the table
        return _ROLES[int(group[1:])]._replace(start=start, end=end)
    if found["word"]:
        kind, closing = classify_tag(found)
        if kind == "reasoning" and not found["tag_end"]:
            kind = None
        return Landmark(start, end, kind, closing, found["word"])
    if found["bracket"]:
        kind, closing = classify(found["bracket"])
        return Landmark(start, end, kind, closing or bool(found["slash"]), found["bracket"])
    if found["fence"]:
        return Landmark(start, end, "fence", word=found["language"])
    return Landmark(start, end, cast(Kind, group.replace("_", " ")))  # the other rules name their kind


# Keeping the text of users and tools from passing for a landmark

# The first character of whatever a chat template or our own reader would take for structure. Other markup is left
# as it is, because models copy values from results.
_STRUCTURE = (
    r"<(?=[|\uff5c]|/?s>|</?SYS>>|/?\w{1,40}_\w{1,40}+>"
    r"|(?i: {0,3}/? {0,3}(?:\w{1,20}:)?(?:call|tool|function|invoke|result|think|[be]os>|system>|user>|assistant>)))"
    r"|\[(?=/?[A-Z]+(?:_[A-Z]+)+\]|/?(?:INST|THINK|ARGS)\])"
    rf"|\|(?=(?i: *+{CALL_MARKER}))"
    r"|[\x85\u2028\u2029\ud800-\udfff]"
)


@cache
def _first_characters() -> re.Pattern[str]:
    markers = [*_TABLE, *(marker for dialect in DIALECTS for marker in (*dialect.separators, *dialect.quotes))]
    symbols = any_of(marker for marker in markers if not marker[0].isalpha())
    # Of the markers in plain words, only those of calls are unlike ordinary text. A letter after a backslash is in use.
    return re.compile(rf"{_STRUCTURE}|(?=\W)(?={symbols}).|(?<![\w\\])(?={_WORDED_CALLS}).")


def escape_markup(text: str) -> str:
    """Write the first character of each marker as a JSON escape, which in a JSON string reads back as the same."""
    return _first_characters().sub(lambda found: f"\\u{ord(found[0]):04x}", text)

"""The units of a text, which a value must match whole: words, codes, numbers in groups, addresses and symbols."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import accumulate

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
LETTER = rf"[^\W_{UNSPACED}]"
IBAN = re.compile(r"\b[a-z]{2}\d\d [a-z\d]{4}(?: (?=[a-z]{0,3}\d)[a-z\d]{4}){1,6}(?: \d{1,3})?\b")
_COUNT = r"(?<=\d{3}) \d\d [a-z]"  # as in "4071 8823 20 dollars"
GROUPS = re.compile(
    rf"{IBAN.pattern}|(?<![-.,:/])(?<!{LETTER})\d{{2,6}}(?:(?!{_COUNT}) \d{{2,6}}(?!{LETTER}|[-.,:/]\d))++"
)

_UNIT = re.compile(
    rf"{GROUPS.pattern}|{LETTER}++(?:(?:[-._+]{{1,3}}|(?<=\d),(?=\d{{3}}(?!\d))|(?<=\d)/(?=\d)){LETTER}++)*+"
    r"|(?<=\d)[,;:](?= ?\d)|(?<=\d{7})\s(?=\d)"  # what keeps two numbers apart
    r"|(?<!\w)-(?=[$€£¥]?\d)"
    r"""|[^\s,.;:!?"'`()\u2010-\u201f\u3001\u3002-]"""
)
# In a unit: digits in groups, digits beside letters or a joining sign, or digits after a leading zero.
_CODE = re.compile(r"\d[-_/+ ]|[-_/+ ]\d|\d\.?[^\W\d]|[^\W\d]\.?\d|\A0\d")
_RUN = re.compile(
    rf"</[\w.:-]+>|/>|(?:{LETTER}|[-_./\\@*~+=&%#?:!'$^]|(?<=\d),(?=\d)|(?<=[/\\])(?:[{UNSPACED}]+|[{{\[]|<(?!/)))++"
)
_ADDRESS_SIGN = re.compile(r"[/\\@]|\*\.|\.\*|^'?\.[^\W\d]")
_EITHER_OR_DIVISION = re.compile(r"[$€£¥]?[^\W_]+/[^\W_]+[.:!?]*|-?\d[-+*/^.\d?=]*")
_BEFORE_ADDRESS = re.compile(r"(?:[-\w]{2,}[:=](?!//))?(?:[:'-]|\*(?=\w.*\*))*")  # as in to:ann@example.com
_AFTER_ADDRESS = re.compile(r"(?<=\w)'s$|(?<=[a-z])(?::\d+){1,2}$|::\w+$")  # as in src/app.py:42
_DOTTED_PHONE = re.compile(r"\d{3}\.\d{3}\.\d{4}")
_ADDRESS_EDGE = "\1"

_MARKS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f]")
_PLAIN_LETTERS = str.maketrans("łøđ\u0131\u2010\u2011\u2013\u2019", "lodi---'")
_RAISED_DIGITS = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞²³¹⁰⁴-⁹])")  # or "5½" would unfold into 51/2
_BOLD = re.compile(r"(?<![/*])\*\*([^*\s][^*\n]{0,200})(?<![/\s])\*\*(?![/*])")
_FEW_STARTS = 8


def folded(text: str) -> str:
    """The text without letter case, accents, bold type and repeated spaces."""

    def space(found: re.Match[str]) -> str:
        """Any gap is a space, unless it parts paragraphs, or numbers as in a table."""
        (start, end), line_ends = found.span(), found[0].count("\n")
        around = plain[start - 1 : start] + plain[end : end + 1]
        return "\n" if line_ends > 1 or around.isdigit() else " "

    if not text.isascii():  # letter by letter, since sorting a long run of accents takes quadratic time
        text = "".join(map(_decomposed, _RAISED_DIGITS.sub(" ", text)))
    plain = _MARKS.sub("", text.casefold())
    plain = _BOLD.sub(r"\1", plain.translate(_PLAIN_LETTERS))
    return re.sub(r"\s{2,}|[^\S ]", space, plain)


@lru_cache(maxsize=8192)
def _decomposed(letter: str) -> str:
    return unicodedata.normalize("NFKD", letter)


def without_codes(text: str) -> str:
    """The text without the identifiers that hold digits, none of whose pieces is a value by itself."""
    return _UNIT.sub(lambda unit: "\0" if _CODE.search(unit[0]) else unit[0], text)


def addresses(text: str) -> Iterator[tuple[int, int]]:
    """Where each path, pattern, URL or email address starts and ends, without the punctuation around it."""
    for run in _RUN.finditer(text):
        if _ADDRESS_SIGN.search(run[0]) and not _is_prose(run):
            start, end = _without_punctuation(run[0])
            yield run.start() + start, run.start() + max(start, end)


def names_in(address: str) -> set[str]:
    """What an address also states: each name in it, and itself without a scheme, "./" or "@"."""
    steps = {step for step in re.split(r"[/\\?&=#@:]", address) if re.match(r"\.?\w", step)}
    return steps | {re.sub(r"^(?:\w+://|\./|@)", "", address), re.sub(r"^\w+://www\.", "", address)}


def _is_prose(run: re.Match[str]) -> bool:
    """Whether its slash stands between two words, or in a sum."""
    if run[0] == "/":
        around = run.string[max(run.start() - 2, 0) : run.end() + 2]
        return bool(re.fullmatch(r"[\w)] / [\w(]", around))
    with_last_letter = run.string[max(run.start() - 1, 0) : run.end()]
    return bool(_EITHER_OR_DIVISION.fullmatch(run[0]) or re.fullmatch(f"[{UNSPACED}]/[{UNSPACED}]+", with_last_letter))


def _without_punctuation(run: str) -> tuple[int, int]:
    before = _BEFORE_ADDRESS.match(run)
    assert before  # every part is optional
    kept = run.rstrip(".:!?'*" if before[0].endswith("*") else ".:!?'")
    if run.startswith("/..", len(kept) - 1):
        return before.end(), len(kept) + 2
    kept = kept if "://" in kept and kept[-1].isdigit() else _AFTER_ADDRESS.sub("", kept)
    return before.end(), len(kept) - (kept.endswith("/") and kept[-2:-1].isalnum())


def _units(text: str) -> Iterator[str]:
    """Spaces and hyphens only group a name or a code, but in an address every character counts."""
    at = 0
    for start, end in [*addresses(text), (len(text), len(text))]:
        for unit in _UNIT.findall(text, at, start):
            bare = re.sub(r"\D", "", unit) if _DOTTED_PHONE.fullmatch(unit) else unit.replace("-", "").replace(" ", "")
            yield bare if bare.isalnum() else unit.replace("\n", " ")
        if end > start:
            yield f"{_ADDRESS_EDGE}{text[start:end]}{_ADDRESS_EDGE}"
        at = end + text.startswith("/", end)  # a closing slash changes nothing


class Units:
    """A folded text's units in a row. The index grows only where values are looked for."""

    def __init__(self, text: str) -> None:
        units = list(_units(text))
        self._joined = "".join(units)
        self._edges = set(accumulate(map(len, units), initial=0))
        self._starts: dict[tuple[str, int], dict[str, list[int]]] = {}  # by a beginning, and by what follows it
        self._found = {"": False}

    def has(self, text: str) -> bool:
        """Whether the text's units stand in a row, from the start of one unit to the end of another."""
        if (wanted := "".join(_units(text))) not in self._found:
            whole = (start for start in self._candidates(wanted) if start + len(wanted) in self._edges)
            self._found[wanted] = any(self._joined.startswith(wanted, start) for start in whole)
        return self._found[wanted]

    def _candidates(self, wanted: str) -> Collection[int]:
        """Narrows the starts by ever longer beginnings, so that values which begin alike share the work."""
        starts: Collection[int] = self._edges
        known = 0
        # Beginnings that cover the text many times over mean that it repeats itself, and longer ones won't narrow them.
        while known < len(wanted) and _FEW_STARTS < len(starts) <= _FEW_STARTS * len(self._joined) / (known or 1):
            end = min(len(wanted), 2 * known or 4)
            if (key := (wanted[:known], end)) not in self._starts:
                groups: dict[str, list[int]] = self._starts.setdefault(key, defaultdict(list))
                for start in starts:
                    groups[self._joined[start + known : start + end]].append(start)
            starts, known = self._starts[key].get(wanted[known:end], ()), end
        return starts

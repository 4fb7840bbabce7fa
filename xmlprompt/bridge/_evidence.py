"""Whether a value occurs in a conversation's texts. They are indexed once, so a look-up does not read them again."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from itertools import accumulate

from ._dates import Day, Time, days_in, is_date, times_in
from ._numbers import numbers_in, words_as_digits

Scalar = str | int | float

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|[{_UNSPACED}]{{1,2}}")
# What a value must match whole: a word, an address, a path, a code, or a number written in groups. Also any symbol.
_UNIT = re.compile(
    rf"{_LETTER}++(?:(?:[-._@/+\\]{{1,3}}|(?<=\d\d) (?=\d\d)|(?<=\d),(?=\d{{3}}(?!\d))){_LETTER}++)*+"
    r"""|(?<=\d)[,;:](?= ?\d)|[^\s,.;:!?"'`()\u2010-\u201f\u3001\u3002-]"""
)
_MARKS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f]")
_PLAIN_LETTERS = str.maketrans("łøđ\u0131\u2010\u2011\u2013", "lodi---")
_ISO = re.compile(r"(?:(\d{4})-(\d\d)-(\d\d))?(?:(?:^|[t ])(\d\d?):(\d\d)(?::00(?:\.0+)?)?(?:z|[-+]\d\d:?\d\d)?)?")
_RELATIVE_TIME = re.compile(
    r"\b(?:to(?:day|night|morrow)|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day|weekend|ago"
    r"|(?:next|last|this|past|in \w+) (?:\w+ )?(?:minute|hour|day|week|month|quarter|year)s?)\b|[今明昨后][天日年]"
)
_COMMON_WORDS = frozenset(
    _WORD.findall("a an and are at be by for from i in is it me my of on or the to with you your")
)
_UNIT_FACTORS = (7, 12, 24, 60, 100, 1000, 3600, 10**6, 10**9)
_PERIODS = {  # what a period may be counted as
    **{"day": (24,), "daily": (365,), "week": (7,), "weekly": (7, 52), "fortnight": (14,), "month": (30,)},
    **{"monthly": (12, 30), "quarterly": (3, 4), "hour": (60,), "year": (12, 365), "decade": (10,), "century": (100,)},
}
_STEM = 4
_KEY_LENGTH = 64


def _folded(text: str) -> str:
    """The text without letter case, accents and repeated spaces."""
    plain = _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN_LETTERS)
    return re.sub(r"[^\S\n]+", " ", plain)


def _words_of(text: str) -> set[str]:
    return set(_WORD.findall(_folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", text))))


def _units(text: str) -> list[str]:
    """Spaces and hyphens only group a name or a code, but in an address or a path they count."""
    return [
        bare if (bare := unit.replace("-", "").replace(" ", "")).isalnum() else unit for unit in _UNIT.findall(text)
    ]


class Evidence:
    """The texts that values may come from."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.text = "\n\0\n".join(texts)  # no value runs from one text into the next
        self._starts_by_length: dict[int, dict[str, list[int]]] = {}

    def states(self, value: Scalar) -> bool:
        """Whether the texts hold this very value, in some spelling."""
        if not isinstance(value, str):
            number = _exact(value)
            return number in self._numbers or (isinstance(value, int) and self._has_grouped(number))
        text = _folded(value).strip()
        if text and (moment := _ISO.fullmatch(text)):
            return self._has_moment(moment)
        if re.fullmatch(r"-?(?:0|[1-9]\d*)(?:\.\d+)?", text):
            if len(text) > 2 and text not in self._digits and text in self._digits_after_zeros:
                return False  # as text, "2134" is not the postcode 02134
            return Decimal(text) in self._numbers or (text.isdigit() and self._has_grouped(Decimal(text)))
        is_duration = re.fullmatch(r"p(?:\d+[wd])*(?:t(?:\d+[hms])+)?(?<!p)", text)
        if is_duration and all(Decimal(run) in self._numbers for run in re.findall(r"\d+", text)):
            return True
        if is_date(text) and any(day in self._days or (None, *day[1:]) in self._days for day in days_in(text)):
            return True
        return self._has_units(text) or text in self._words

    def suggests(self, value: Scalar, name: str) -> bool:
        """Whether the value could have been worked out from the texts. Words of its `name` are no sign of that."""
        if not isinstance(value, str):
            return self._suggests_number(_exact(value))
        text = _folded(value).strip()
        if not text or self.states(value):
            return True
        if re.fullmatch(r"[^\s@]+@[^\s@]+", text):  # an email address can't be worked out
            return False
        if address := re.fullmatch(r"\w+://(?:www\.)?(\S+)", text):
            return self._words.issuperset(re.findall(rf"{_LETTER}+", address[1]))
        if days := set(days_in(text)):
            stated = {day[1:] for day in self._days}
            return self._has_relative_time or any(day[1:] in stated or day[0] in self._numbers for day in days)
        if re.fullmatch(r"[A-Z]{1,5}(?:[-/][A-Z]{2,5})?|[a-z]{1,3}(?:[-_][A-Z]{2})?", value):
            return True  # codes such as USD and fr stand for words that they don't resemble
        digits = re.findall(r"\d+", text)
        if " " not in text and any(len(run) > 2 and run not in self._digits for run in digits):
            return False
        return (
            self.shares_a_word(value, name)
            or not self._times.isdisjoint(times_in(text))
            or any(run in self._digits or Decimal(run) in self._numbers for run in digits)
        )

    def mentions(self, value: Scalar) -> int:
        """How often the texts hold the value, as a number in any spelling or as whole words."""
        if not isinstance(value, str):
            return self._numbers[_exact(value)]
        return len(re.findall(rf"(?<!{_LETTER}){re.escape(_folded(value))}(?!{_LETTER})", self._folded))

    def shares_a_word(self, text: str, name: str) -> bool:
        """Whether a word of the text begins as one of the conversation does. Words of `name` don't count."""
        words = _words_of(text) - _COMMON_WORDS - _words_of(name)
        return any(word[:_STEM] in self._stems for word in words)

    def _suggests_number(self, number: Decimal) -> bool:
        size = number.copy_abs()
        if size in (0, 1) or size in self._numbers or str(size) in self._digits or self._has_grouped(size):
            return True
        if any(size in counts and word in self._words for word, counts in _PERIODS.items()):
            return True
        return any(size * factor in self._numbers or size / factor in self._numbers for factor in _UNIT_FACTORS)

    def _has_grouped(self, number: Decimal) -> bool:
        """A long number may be written in groups, as 555-0142 is. A short one would match by chance."""
        return number > 9999 and self._has_units(str(number))

    def _has_moment(self, moment: re.Match[str]) -> bool:
        year, month, day, hour, minute = (None if part is None else int(part) for part in moment.groups())
        if year is None:
            return (hour, minute) in self._times
        has_day = (year, month, day) in self._days or (None, month, day) in self._days
        return has_day and (not (hour or minute) or (hour, minute) in self._times)

    def _has_units(self, text: str) -> bool:
        """Whether the text's units stand in a row, from the start of one unit to the end of another."""
        wanted, (joined, edges) = "".join(_units(text)), self._joined_units
        length = min(len(wanted), _KEY_LENGTH)
        if length not in self._starts_by_length:
            starts = self._starts_by_length[length] = defaultdict(list)
            for start in edges:
                if length == _KEY_LENGTH or start + length in edges:
                    starts[joined[start : start + length]].append(start)
        candidates = self._starts_by_length[length].get(wanted[:length], ()) if wanted else ()
        return any(start + len(wanted) in edges and joined.startswith(wanted, start) for start in candidates)

    @cached_property
    def _folded(self) -> str:
        return _folded(self.text)

    @cached_property
    def _joined_units(self) -> tuple[str, set[int]]:
        units = _units(self._folded)
        return "".join(units), set(accumulate(map(len, units), initial=0))

    @cached_property
    def _words(self) -> set[str]:
        """Also the parts of units, as "London" is of "London-Paris", and "ab-12" of "ab-12 34"."""
        parts = (part for unit in _UNIT.findall(self._folded) for part in re.split("[ /]", unit))
        return {*parts, *re.findall(rf"{_LETTER}+", self._folded)}

    @cached_property
    def _stems(self) -> set[str]:
        words = set(_WORD.findall(self._folded)) | set(re.findall(rf"(?=([{_UNSPACED}]{{2}}))", self._folded))
        return {stem for word in words for stem in (word[:_STEM], word.removesuffix("s")[:_STEM])}

    @cached_property
    def _digits(self) -> set[str]:
        return set(re.findall(r"\d+", self._folded))

    @cached_property
    def _digits_after_zeros(self) -> set[str]:
        return set(re.findall(r"(?<![\d.,])0+([1-9]\d*)", self._folded))

    @cached_property
    def _numbers(self) -> Counter[Decimal]:
        return Counter(numbers_in(self._folded))

    @cached_property
    def _days(self) -> set[Day]:
        return set(days_in(words_as_digits(self._folded)))

    @cached_property
    def _times(self) -> set[Time]:
        return set(times_in(words_as_digits(self._folded)))

    @cached_property
    def _has_relative_time(self) -> bool:
        return bool(_RELATIVE_TIME.search(self._folded))


def _exact(number: int | float) -> Decimal:
    return Decimal(number if isinstance(number, int) else repr(number))

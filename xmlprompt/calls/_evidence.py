"""Whether a value occurs in a conversation's texts. They are indexed once, so a look-up does not read them again."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import accumulate

from ._spellings import (
    DAYS_FROM_TODAY,
    LOOKING_BACK,
    NO_DAYS,
    SMALL_COUNTS,
    WEEKDAYS,
    Day,
    Time,
    dates_meant,
    days_in,
    durations_in,
    folded,
    is_date,
    is_time,
    iso_duration,
    numbers_in,
    real_dates,
    times_in,
    without_dates,
    words_as_digits,
)

Scalar = str | int | float | Decimal

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|[{_UNSPACED}]{{1,2}}")
_NUMERAL = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?")
_EMAIL = re.compile(r"[^@/]+@[^@/]+")
_ISO = re.compile(r"(?:(\d{4})-(\d\d)-(\d\d))?(?:(?:^|[t ])(\d\d?):(\d\d)(?::00(?:\.0+)?)?(?:z|[-+]\d\d:?\d\d)?)?")
_UNIT_FACTORS = (60, 100, 1000)
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_STEM = 4


def _words_of(text: str) -> set[str]:
    return set(_WORD.findall(folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", text))))


def _telling(words: set[str]) -> set[str]:
    """In any language the short words are the common ones. Scripts without spaces have only short pieces."""
    return {word for word in words if len(word) >= _STEM or re.match(f"[{_UNSPACED}]", word)} or words


def _plain_spelling(value: Scalar) -> str | Decimal:
    """What two spellings of one value have in common: "Oslo" and "oslo", or 5 and "5.0"."""
    if not isinstance(value, str):
        return _exact(value)
    text = folded(value).strip()
    return Decimal(text) if _NUMERAL.fullmatch(text) else text


class Evidence:
    """The texts that values may come from."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.text = "\n\0\n".join(texts)  # no value runs from one text into the next

    def states(self, value: Scalar) -> bool:
        """Whether the texts hold this very value, in some spelling."""
        if not isinstance(value, str):
            number = _exact(value)
            return number in self._numbers or (isinstance(value, int) and self._has_grouped(number))
        text = folded(value).strip()
        if text and (moment := _ISO.fullmatch(text)):
            return self._count_moment(moment) > 0
        if _NUMERAL.fullmatch(text):
            # As text, "2134" is not the postcode 02134, "4071" not the account 4071 8823, and "3.1" not version 3.10.
            return text in self._numerals or (text.isdigit() and self._has_grouped(Decimal(text)))
        if iso_duration(text) in self._durations or (is_time(text) and not self._times.isdisjoint(times_in(text))):
            return True
        if is_date(text) and any(map(self._count_day, days_in(text))):
            return True
        return self._units.has(text) or text in self._words

    def suggests(self, value: Scalar, name: str) -> bool:
        """Whether the value could have been worked out from the texts. Words of its `name` are no sign of that."""
        if not isinstance(value, str):
            return self._suggests_number(_exact(value))
        text = folded(value).strip()
        if not text or self.states(value):
            return True
        if moment := _ISO.fullmatch(text):
            return self._suggests_time(value) and (not moment[1] or self.mentions(text[:10]) > 0)
        emails = [text[start:end] for start, end in _addresses(text) if _EMAIL.fullmatch(text, start, end)]
        if not all(map(self._units.has, emails + _IBAN.findall(text))):  # these can't be worked out
            return False
        if address := re.fullmatch(r"\w+://(?:www\.)?(\S+)", text):
            return self._words.issuperset(re.findall(rf"{_LETTER}+", address[1]))
        if days := set(days_in(text)):  # a date within other words
            return any(map(self._count_day, days))
        if re.fullmatch(r"[A-Z]{1,5}(?:[-/][A-Z]{2,5})?|[a-z]{1,3}(?:[-_][A-Z]{2})?", value):
            return True  # codes such as USD and fr stand for words that they don't resemble
        words = _telling(_words_of(text))
        if "_" in text and " " not in text and not all(word[:_STEM] in self._stems for word in words):
            return False  # a placeholder, such as "landlord_account"
        if not self._times.isdisjoint(times_in(text)):
            return True
        is_identifier = " " not in text or not re.search(r"[^\W\d]{3}", text)
        without_country_code = re.sub(r"^\+\d\d? ", "", text)
        if is_identifier and not self._digits.issuperset(re.findall(r"\d+", without_country_code)):
            return False
        if any(word[:_STEM] in self._stems for word in words - _words_of(name)):
            return True
        return any(run in self._digits or Decimal(run) in self._numbers for run in re.findall(r"\d+", text))

    def suggests_date(self, value: str, program: "Evidence", user: "Evidence") -> bool | None:
        """Whether the date was given, or named by the user. None if the value is no date."""
        if not (days := dates_meant(value)):
            return None
        return any(self._suggests_day(day, program, user) for day in days) and self._suggests_time(value)

    def _suggests_day(self, day: date, program: "Evidence", user: "Evidence") -> bool:
        """Today's date is what a model writes when it was given none, so the system prompt does not vouch for it."""
        stated = real_dates(program._days, date.today().year) if len(program._days) == 1 else set()
        today = min(stated, default=date.today())
        if stated and abs(day.year - today.year) > 1:  # a day that was given with no year is a near one
            return day.timetuple()[:3] in self._days or (self.states(day.year) and self.states(str(day)))
        mentions = self.mentions(str(day))
        if day == today:
            mentions -= program.mentions(str(day))
        return mentions > 0 or user._names_from(today, day) or user._ends_on(day)

    def _suggests_time(self, value: str) -> bool:
        """Whether an ISO date's time of day, if it has one, is stated, or is the end of a stated duration."""
        moment = _ISO.fullmatch(folded(value).strip())
        if not moment or not moment[4]:
            return True
        hour, minute = int(moment[4]), int(moment[5])
        if (hour, minute) in self._times or (moment[1] and (hour, minute) in ((0, 0), (23, 59))):
            return True
        if not minute and not {hour, hour - 12}.isdisjoint(self._counts_beside_dates):  # as in "um 15 Uhr"
            return True
        starts = (divmod(int(hour * 60 + minute - length // _MINUTE), 60) for length in self._durations)
        return not self._times.isdisjoint(starts)

    def _ends_on(self, day: date) -> bool:
        """Whether a stated duration leads from a stated date to this day."""
        starts = (day.toordinal() - int(length // _DAY) for length in self._durations if length >= _DAY)
        return any(self._count_day(date.fromordinal(start).timetuple()[:3]) for start in starts if start > 0)

    def _names_from(self, today: date, day: date) -> bool:
        """Whether the texts name the day as seen from today: "tomorrow", "on Friday" or "in three days"."""
        distance = (day - today).days
        if distance in self._days_from_today:
            return True
        if distance < 0 and not self._looks_back:
            return False
        is_on_weekday = abs(distance) < 14 and day.weekday() in self._weekdays
        return is_on_weekday or abs(distance) * _DAY in self._durations

    def _values_of(self, words: Mapping[str, int]) -> set[int]:
        longest_first = "|".join(sorted([*words, *NO_DAYS], key=len, reverse=True))
        found = re.findall(rf"(?<!{_LETTER})(?:{longest_first})(?!{_LETTER})", self._folded)
        return {words[word] for word in found if word in words}

    def mentions(self, value: Scalar) -> int:
        """How often the texts hold the value, as a number or a date in any spelling, or as whole words."""
        if isinstance(plain := _plain_spelling(value), Decimal):
            return self._numbers[plain]
        if plain and (moment := _ISO.fullmatch(plain)):
            return self._count_moment(moment)
        return len(re.findall(rf"(?<!{_LETTER}){re.escape(plain)}(?!{_LETTER})", self._folded))

    def is_used_up(self, value: Scalar, others: Iterable[Scalar]) -> bool:
        """Whether the texts mention the value once, and one of the others is that same value."""
        return _plain_spelling(value) in map(_plain_spelling, others) and self.mentions(value) == 1

    def is_prose(self, text: str, earlier_try: str) -> bool:
        """Whether the text is several words, most of which are neither in the conversation nor in the earlier try."""
        words, tried = _words_of(text), _words_of(earlier_try)
        new = [word for word in words if word[:_STEM] not in self._stems and word not in tried]
        return len(words) > 2 and 2 * len(new) > len(words)

    def _suggests_number(self, number: Decimal) -> bool:
        size = number.copy_abs()
        if self._has_size(size) or str(size) in self._digits or self._has_grouped(size) or size in self._small_counts:
            return True
        if any(size * unit in self._durations for unit in (1, _MINUTE, _HOUR, _DAY)):
            return True
        # A stated 1 would vouch for 100 and 1000, which are the numbers that models make up.
        in_other_units = {each for factor in _UNIT_FACTORS for each in (size * factor, size / factor)} - {1}
        return any(map(self._has_size, in_other_units))

    def _has_size(self, size: Decimal) -> bool:
        return size in self._numbers or size.copy_negate() in self._numbers

    def _has_grouped(self, number: Decimal) -> bool:
        """A long number may be written in groups, as 555-0142 is. A short one would match by chance."""
        return number > 9999 and self._units.has(str(number))

    def _count_day(self, day: Day) -> int:
        return sum(self._days[each] for each in {day, (None, *day[1:])})

    def _count_moment(self, moment: re.Match[str]) -> int:
        year, month, day, hour, minute = (int(part or 0) for part in moment.groups())
        if not moment[1]:
            return int((hour, minute) in self._times)
        return self._count_day((year, month, day)) if not (hour or minute) or (hour, minute) in self._times else 0

    @cached_property
    def _folded(self) -> str:
        return folded(self.text)

    @cached_property
    def _in_digits(self) -> str:
        return words_as_digits(self._folded)

    @cached_property
    def _units(self) -> "_Units":
        return _Units(self._folded)

    @cached_property
    def _without_codes(self) -> str:
        """The text without the identifiers that hold digits, none of whose pieces is a value by itself."""
        return _UNIT.sub(lambda unit: "\0" if _CODE.search(unit[0]) else unit[0], self._folded)

    @cached_property
    def _words(self) -> set[str]:
        """Also the names inside units, as "London" is in "London-Paris", and "ab-12" in "/orders/ab-12"."""
        words = set(re.findall(rf"{_LETTER}+", self._without_codes))
        for start, end in _addresses(self._folded):
            address = self._folded[start:end]
            words.update(step for step in re.split(r"[/\\?&=#@:]", address) if re.match(r"\.?\w", step))
            words.update((re.sub(r"^(?:\w+://|\./|@)", "", address), re.sub(r"^\w+://www\.", "", address)))
        return words

    @cached_property
    def _numerals(self) -> set[str]:
        """The numbers that stand by themselves, with as many digits as they were written with."""
        return {f"{number:f}" for number in numbers_in(self._without_codes)}

    @cached_property
    def _stems(self) -> set[str]:
        words = set(_WORD.findall(self._folded)) | set(re.findall(rf"(?=([{_UNSPACED}]{{2}}))", self._folded))
        return {stem for word in words for stem in (word[:_STEM], word.removesuffix("s")[:_STEM])}

    @cached_property
    def _digits(self) -> set[str]:
        return set(re.findall(r"\d+", self._folded))

    @cached_property
    def _numbers(self) -> Counter[Decimal]:
        return Counter(numbers_in(self._folded))

    @cached_property
    def _days(self) -> Counter[Day]:
        return Counter(days_in(self._in_digits))

    @cached_property
    def _days_from_today(self) -> set[int]:
        return self._values_of(DAYS_FROM_TODAY)

    @cached_property
    def _weekdays(self) -> set[int]:
        return self._values_of(WEEKDAYS)

    @cached_property
    def _looks_back(self) -> bool:
        return bool(self._values_of(LOOKING_BACK))

    @cached_property
    def _small_counts(self) -> set[int]:
        return self._values_of(SMALL_COUNTS)

    @cached_property
    def _counts_beside_dates(self) -> set[Decimal]:
        return set(numbers_in(without_dates(self._in_digits))) | set(map(Decimal, self._small_counts))

    @cached_property
    def _times(self) -> set[Time]:
        return set(times_in(self._in_digits))

    @cached_property
    def _durations(self) -> set[Decimal]:
        return set(durations_in(self._in_digits))


def _exact(number: int | float | Decimal) -> Decimal:
    return Decimal(repr(number) if isinstance(number, float) else number)


# The units of a text, which a value must match whole: words, codes, numbers in groups, addresses and symbols

_IBAN = re.compile(r"\b[a-z]{2}\d\d [a-z\d]{4}(?: (?=[a-z]{0,3}\d)[a-z\d]{4}){1,6}(?: \d{1,3})?\b")
_COUNT = r"(?<=\d{3}) \d\d [a-z]"  # as in "4071 8823 20 dollars"
_GROUPS = re.compile(
    rf"{_IBAN.pattern}|(?<![-.,:/])(?<!{_LETTER})\d{{2,6}}(?:(?!{_COUNT}) \d{{2,6}}(?!{_LETTER}|[-.,:/]\d))++"
)

_UNIT = re.compile(
    rf"{_GROUPS.pattern}|{_LETTER}++(?:(?:[-._+]{{1,3}}|(?<=\d),(?=\d{{3}}(?!\d))|(?<=\d)/(?=\d)){_LETTER}++)*+"
    r"|(?<=\d)[,;:](?= ?\d)|(?<=\d{7})\s(?=\d)"  # what keeps two numbers apart
    r"|(?<!\w)-(?=[$€£¥]?\d)"
    r"""|[^\s,.;:!?"'`()\u2010-\u201f\u3001\u3002-]"""
)
# In a unit: digits in groups, digits beside letters or a joining sign, or digits after a leading zero.
_CODE = re.compile(r"\d[-_/+ ]|[-_/+ ]\d|\d\.?[^\W\d]|[^\W\d]\.?\d|\A0\d")
_RUN = re.compile(
    rf"</[\w.:-]+>|/>|(?:{_LETTER}|[-_./\\@*~+=&%#?:!'$^]|(?<=\d),(?=\d)|(?<=[/\\])(?:[{_UNSPACED}]+|[{{\[]|<(?!/)))++"
)
_ADDRESS_SIGN = re.compile(r"[/\\@]|\*\.|\.\*|^'?\.[^\W\d]")
_EITHER_OR_DIVISION = re.compile(r"[$€£¥]?[^\W_]+/[^\W_]+[.:!?]*|-?\d[-+*/^.\d?=]*")
_BEFORE_ADDRESS = re.compile(r"(?:[-\w]{2,}[:=](?!//))?(?:[:'-]|\*(?=\w.*\*))*")  # as in to:ann@example.com
_AFTER_ADDRESS = re.compile(r"(?<=\w)'s$|(?<=[a-z])(?::\d+){1,2}$|::\w+$")  # as in src/app.py:42
_DOTTED_PHONE = re.compile(r"\d{3}\.\d{3}\.\d{4}")
_ADDRESS_EDGE = "\1"
_FEW_STARTS = 8


def _addresses(text: str) -> Iterator[tuple[int, int]]:
    """Where each path, pattern, URL or email address starts and ends, without the punctuation around it."""
    for run in _RUN.finditer(text):
        if _ADDRESS_SIGN.search(run[0]) and not _is_plain_slash(run):
            start, end = _without_punctuation(run[0])
            yield run.start() + start, run.start() + max(start, end)


def _is_plain_slash(run: re.Match[str]) -> bool:
    """Whether its slash stands between two words, or in a sum."""
    if run[0] == "/":
        around = run.string[max(run.start() - 2, 0) : run.end() + 2]
        return bool(re.fullmatch(r"[\w)] / [\w(]", around))
    with_last_letter = run.string[max(run.start() - 1, 0) : run.end()]
    is_in_unspaced_text = re.fullmatch(f"[{_UNSPACED}]/[{_UNSPACED}]+", with_last_letter)
    return bool(is_in_unspaced_text or _EITHER_OR_DIVISION.fullmatch(run[0]))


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
    for start, end in [*_addresses(text), (len(text), len(text))]:
        for unit in _UNIT.findall(text, at, start):
            bare = re.sub(r"\D", "", unit) if _DOTTED_PHONE.fullmatch(unit) else unit.replace("-", "").replace(" ", "")
            yield bare if bare.isalnum() else unit.replace("\n", " ")
        if end > start:
            yield f"{_ADDRESS_EDGE}{text[start:end]}{_ADDRESS_EDGE}"
        at = end + text.startswith("/", end)  # a closing slash changes nothing


class _Units:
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

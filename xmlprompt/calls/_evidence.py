"""Whether a value occurs in a conversation's texts. They are indexed once, so a look-up does not read them again."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from functools import cached_property

from ._languages import DAYS_FROM_TODAY, LOOKING_BACK, SMALL_COUNTS, WEEKDAYS
from ._spellings import (
    Day,
    Time,
    days_in,
    durations_in,
    is_date,
    is_time,
    iso_duration,
    numbers_in,
    times_in,
    without_dates,
    words_as_digits,
)
from ._units import IBAN, LETTER, UNSPACED, Units, addresses, folded, names_in, without_codes

Scalar = str | int | float | Decimal

_WORD = re.compile(rf"[^\W\d_{UNSPACED}]+|[{UNSPACED}]{{1,2}}")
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
    return {word for word in words if len(word) >= _STEM or re.match(f"[{UNSPACED}]", word)} or words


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
            return self.suggests_time(value) and (not moment[1] or self.mentions(text[:10]) > 0)
        emails = [text[start:end] for start, end in addresses(text) if _EMAIL.fullmatch(text, start, end)]
        if not all(map(self._units.has, emails + IBAN.findall(text))):  # these can't be worked out
            return False
        if address := re.fullmatch(r"\w+://(?:www\.)?(\S+)", text):
            return self._words.issuperset(re.findall(rf"{LETTER}+", address[1]))
        if days := set(days_in(text)):  # a date within other words
            return any(map(self._count_day, days))
        if re.fullmatch(r"[A-Z]{1,5}(?:[-/][A-Z]{2,5})?|[a-z]{1,3}(?:[-_][A-Z]{2})?", value):
            return True  # codes such as USD and fr stand for words that they don't resemble
        stems = {word[:_STEM] for word in _telling(_words_of(text))}
        if "_" in text and " " not in text and not stems <= self._stems:
            return False  # a placeholder, such as "landlord_account"
        digits = re.findall(r"\d+", text)
        is_identifier = " " not in text or not re.search(r"[^\W\d]{3}", text)
        if is_identifier and self._times.isdisjoint(times_in(text)):
            without_country_code = re.sub(r"^\+\d\d? ", "", text)
            if not self._digits.issuperset(re.findall(r"\d+", without_country_code)):
                return False
        return (
            self._shares_a_word(value, name)
            or not self._times.isdisjoint(times_in(text))
            or any(run in self._digits or Decimal(run) in self._numbers for run in digits)
        )

    def suggests_time(self, value: str) -> bool:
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

    def ends_on(self, day: date) -> bool:
        """Whether a stated duration leads from a stated date to this day."""
        starts = (day.toordinal() - int(length // _DAY) for length in self._durations if length >= _DAY)
        return any(self._count_day(date.fromordinal(start).timetuple()[:3]) for start in starts if start > 0)

    def names_from(self, today: date, day: date) -> bool:
        """Whether the texts name the day as seen from today: "tomorrow", "on Friday" or "in three days"."""
        distance = (day - today).days
        if distance in self._values_of(DAYS_FROM_TODAY):
            return True
        if distance < 0 and not self._values_of(LOOKING_BACK):
            return False
        is_on_weekday = abs(distance) < 14 and day.weekday() in self._values_of(WEEKDAYS)
        return is_on_weekday or abs(distance) * _DAY in self._durations

    def _values_of(self, words: Mapping[str, int | None]) -> set[int]:
        longest_first = "|".join(sorted(words, key=len, reverse=True))
        found = re.findall(rf"(?<!{LETTER})(?:{longest_first})(?!{LETTER})", self._folded)
        return {value for word in found if (value := words[word]) is not None}

    def mentions(self, value: Scalar) -> int:
        """How often the texts hold the value, as a number or a date in any spelling, or as whole words."""
        if isinstance(plain := _plain_spelling(value), Decimal):
            return self._numbers[plain]
        if plain and (moment := _ISO.fullmatch(plain)):
            return self._count_moment(moment)
        return len(re.findall(rf"(?<!{LETTER}){re.escape(plain)}(?!{LETTER})", self._folded))

    def is_used_up(self, value: Scalar, others: Iterable[Scalar]) -> bool:
        """Whether the texts mention the value once, and one of the others is that same value."""
        return _plain_spelling(value) in map(_plain_spelling, others) and self.mentions(value) == 1

    def _shares_a_word(self, text: str, name: str) -> bool:
        """Whether a telling word of the text begins as one of the conversation does. Words of `name` don't count."""
        return any(word[:_STEM] in self._stems for word in _telling(_words_of(text)) - _words_of(name))

    def is_prose(self, text: str, earlier_try: str) -> bool:
        """Whether the text is several words, most of which are neither in the conversation nor in the earlier try."""
        words, tried = _words_of(text), _words_of(earlier_try)
        new = [word for word in words if word[:_STEM] not in self._stems and word not in tried]
        return len(words) > 2 and 2 * len(new) > len(words)

    def _suggests_number(self, number: Decimal) -> bool:
        size = number.copy_abs()
        if size in self._sizes or str(size) in self._digits or self._has_grouped(size) or size in self._small_counts:
            return True
        if any(size * unit in self._durations for unit in (1, _MINUTE, _HOUR, _DAY)):
            return True
        # A stated 1 would vouch for 100 and 1000, which are the numbers that models make up.
        in_other_units = {each for factor in _UNIT_FACTORS for each in (size * factor, size / factor)} - {1}
        return not self._sizes.isdisjoint(in_other_units)

    def _has_grouped(self, number: Decimal) -> bool:
        """A long number may be written in groups, as 555-0142 is. A short one would match by chance."""
        return number > 9999 and self._units.has(str(number))

    def _count_day(self, day: Day) -> int:
        return sum(self.days[each] for each in {day, (None, *day[1:])})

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
    def _units(self) -> Units:
        return Units(self._folded)

    @cached_property
    def _words(self) -> set[str]:
        """Also the names inside units, as "London" is in "London-Paris", and "ab-12" in "/orders/ab-12"."""
        names = (name for start, end in addresses(self._folded) for name in names_in(self._folded[start:end]))
        return {*names, *re.findall(rf"{LETTER}+", without_codes(self._folded))}

    @cached_property
    def _numerals(self) -> set[str]:
        """The numbers that stand by themselves, with as many digits as they were written with."""
        numbers = numbers_in(without_codes(self._folded))
        return {f"{number:f}" for number in numbers}

    @cached_property
    def _stems(self) -> set[str]:
        words = set(_WORD.findall(self._folded)) | set(re.findall(rf"(?=([{UNSPACED}]{{2}}))", self._folded))
        return {stem for word in words for stem in (word[:_STEM], word.removesuffix("s")[:_STEM])}

    @cached_property
    def _digits(self) -> set[str]:
        return set(re.findall(r"\d+", self._folded))

    @cached_property
    def _sizes(self) -> set[Decimal]:
        return {number.copy_abs() for number in self._numbers}

    @cached_property
    def _numbers(self) -> Counter[Decimal]:
        return Counter(numbers_in(self._folded))

    @cached_property
    def days(self) -> Counter[Day]:
        return Counter(days_in(self._in_digits))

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

"""The dates and times of day that a text states, however people write them. The text is in lower case."""

import re
from collections.abc import Iterator

Day = tuple[int | None, int, int]  # the year if it is stated, the month and the day
Time = tuple[int, int]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_NAME = rf"\b(?P<month>{'|'.join([*_MONTHS.split(), 'sept', *_MONTH_NUMBERS])})\b\.?"
_DAY = r"(?<!\d)(?P<day>\d\d?)(?:st|nd|rd|th)?(?!\d)"
_YEAR = r"(?:[ ,.-]{1,3}(?:of )?(?P<year>\d{4})(?!\d))?"
_RANGE = r"(?: ?(?:-|\u2013|to|and|until) ?(?:the )?(?P<last>\d\d?)(?:st|nd|rd|th)?(?!\d))?"
_NUMERIC_YEAR = r"(?:[-/.](?P<year>\d{4}|\d\d))?(?![-/.]?\d)"
_NAMED_FORMS = rf"{_DAY}{_RANGE}[ .-]{{0,2}}(?:of )?{_NAME}{_YEAR}", rf"{_NAME} ?(?:the )?{_DAY}{_RANGE}{_YEAR}"
_DATE_FORMS = [
    re.compile(form)
    for form in (
        r"(?<!\d)(?P<year>\d{4})[-/.年] ?(?P<month>\d\d?)[-/.月] ?(?P<day>\d\d?)(?!\d)",
        r"(?<![\d年])(?P<month>\d\d?)月(?P<day>\d\d?)",
        *_NAMED_FORMS,
        rf"(?<![\d/.-])(?P<day>\d\d?)(?:/|[-.](?=\d\d?[-.]))(?P<month>\d\d?){_NUMERIC_YEAR}",
        rf"(?<![\d/.-])(?P<month>\d\d?)(?:/|-(?=\d\d?-))(?P<day>\d\d?){_NUMERIC_YEAR}",
    )
]
_TIME = re.compile(
    r"(?<![\d:])(?P<at>\bat )?(?P<hour>\d\d?)(?:[:.h](?P<minute>\d\d)(?::\d\d)?)?(?!\d)"
    r" ?(?:(?P<half>[ap])\.?m\b|(?P<clock>o.clock|点|時))?"
)


def days_in(text: str) -> Iterator[Day]:
    """Each reading of each date: "3/4" is in March and in April."""
    for form in _DATE_FORMS:
        for found in form.finditer(text):
            parts = found.groupdict()
            month = _MONTH_NUMBERS.get(parts["month"][:3]) or int(parts["month"])
            year = int(f"20{parts['year']}"[-4:]) if parts.get("year") else None
            yield from ((year, month, int(day)) for day in (parts["day"], parts.get("last")) if day)


def is_date(text: str) -> bool:
    """Whether the text is one date with a month's name. Digits alone, as in "3/4", could be a code."""
    return any((found := re.fullmatch(form, text)) and not found["last"] for form in _NAMED_FORMS)


def times_in(text: str) -> Iterator[Time]:
    """Each reading of each time: "at 3" is 03:00 and 15:00."""
    for found in _TIME.finditer(text):
        hour, minute = int(found["hour"]), int(found["minute"] or 0)
        if found["half"]:
            yield hour % 12 + 12 * (found["half"] == "p"), minute
        elif found["at"] or found["minute"] or found["clock"]:
            yield hour, minute
            if hour < 12 and not found["hour"].startswith("0"):
                yield hour + 12, minute
    yield from ((12 * (word != "midnight"), 0) for word in re.findall(r"\b(?:noon|midday|midnight)\b", text))

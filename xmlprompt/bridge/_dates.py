"""The dates that a text states, however people write them. The text is in lower case."""

import re
from collections.abc import Iterator

Day = tuple[int | None, int, int]  # the year if it is stated, the month and the day

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_NAME = rf"\b(?P<month>{'|'.join([*_MONTHS.split(), 'sept', *_MONTH_NUMBERS])})\b\.?"
_NO_TIME = r"(?!\d| ?[ap]\.?m\b|:\d)"
_DAY = rf"(?<!\d)(?<!\d:)(?P<day>\d\d?)(?:st|nd|rd|th)?{_NO_TIME}"
# Two digits are a year as in 03-Mar-27, but not where they begin another date or count something.
_SHORT_YEAR = r"(?:(?<=\b[a-z]{3}[- ])|(?<='))\d\d(?!\d| ?[\w%]|[-.,:]\d)|(?<=-[a-z]{3}-)\d\d(?!\d)"
_YEAR = rf"(?:[ ,.'-]{{1,3}}(?:of )?(?P<year>\d{{4}}(?!\d)|{_SHORT_YEAR}))?"
_RANGE = rf"(?: ?(?:-|to|and|until) ?(?:the )?(?P<last>\d\d?)(?:st|nd|rd|th)?{_NO_TIME})?"
_NUMERIC_YEAR = r"(?:[-/.](?P<year>\d{4}|\d\d))?(?![-/.]?\d)"
_NAMED_FORMS = rf"{_DAY}{_RANGE}[ .-]{{0,2}}(?:of )?{_NAME}{_YEAR}", rf"{_NAME} ?(?:the )?{_DAY}{_RANGE}{_YEAR}"
_DATE_FORMS = [
    re.compile(form)
    for form in (
        r"(?<!\d)(?P<year>\d{4})(?:[-/.]| ?年) ?(?P<month>\d\d?)(?:[-/.]| ?月) ?(?P<day>\d\d?)(?!\d)",
        r"(?<![\d年])(?<!年 )(?P<month>\d\d?) ?月 ?(?P<day>\d\d?)",
        *_NAMED_FORMS,
        rf"(?<![\d/.-])(?P<day>\d\d?)(?:/|[-.](?=\d\d?[-.]))(?P<month>\d\d?){_NUMERIC_YEAR}",
        rf"(?<![\d/.-])(?P<month>\d\d?)(?:/|-(?=\d\d?-))(?P<day>\d\d?){_NUMERIC_YEAR}",
    )
]


def days_in(text: str) -> Iterator[Day]:
    """Each reading of each date: "3/4" is in March and in April."""
    for form in _DATE_FORMS:
        for found in form.finditer(text):
            parts = found.groupdict()
            month = _MONTH_NUMBERS.get(parts["month"][:3]) or int(parts["month"])
            for year in _years(parts.get("year")):
                yield from ((year, month, int(day)) for day in (parts["day"], parts.get("last")) if day)


def _years(written: str | None) -> list[int | None]:
    """Two digits may be a year of birth, or one to come if that is near."""
    if not written or len(written) == 4:
        return [int(written) if written else None]
    return [1900 + int(written), 2000 + int(written)] if int(written) < 69 else [1900 + int(written)]


def is_date(text: str) -> bool:
    """Whether the text is one date with a month's name. Digits alone, as in "3/4", could be a code."""
    return any((found := re.fullmatch(form, text)) and not found["last"] for form in _NAMED_FORMS)

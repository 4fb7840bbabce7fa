"""The dates, times of day and durations that a text states, however people write them. The text is in lower case."""

import re
from collections.abc import Iterator
from decimal import Decimal

Day = tuple[int | None, int, int]  # the year if it is stated, the month and the day
Time = tuple[int, int]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_NAME = rf"\b(?P<month>{'|'.join([*_MONTHS.split(), 'sept', *_MONTH_NUMBERS])})\b\.?"
_NO_TIME = r"(?!\d| ?[ap]\.?m\b|:\d)"
_DAY = rf"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th)?{_NO_TIME}"
# Two digits after a space are a year only where nothing follows that they could count.
_SHORT_YEAR = rf"(?<=[a-z]-|.')\d\d{_NO_TIME}|(?<=[a-z] )\d\d(?!\d| ?[\w%]|[-.,:]\d)"
_YEAR = rf"(?:[ ,.'-]{{1,3}}(?:of )?(?P<year>\d{{4}}(?!\d)|{_SHORT_YEAR}))?"
_RANGE = rf"(?: ?(?:-|to|and|until) ?(?:the )?(?P<last>\d\d?)(?:st|nd|rd|th)?{_NO_TIME})?"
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
_AFTERNOON = ("p", "afternoon", "evening", "下午", "晚上", "傍晚")
_TIME = re.compile(
    r"(?:(?P<period>上午|早上|凌晨|下午|晚上|傍晚) ?|\b(?P<at>at) |\b(?P<offset>half past|quarter past|quarter to) )?"
    r"(?<![\d:$€£¥])(?<![$€£¥] )(?<!\d\.)(?P<hour>\d\d?)"
    r"(?:[:.h点時](?P<minute>\d\d|(?<=[点時])(?:\d(?![\d刻])|半|[13]刻))(?::\d\d)?)?(?!\d)"
    r" ?(?P<clock>o.clock|点|時|(?=(?:-|to) ?\d\d?(?::\d\d)? ?[ap]\.?m\b))?"
    r" ?(?:(?P<half>[ap])\.?m\b|in the (?P<part>morning|afternoon|evening))?"
)
_MINUTES = {"half past": 30, "quarter past": 15, "quarter to": -15, "半": 30, "1刻": 15, "3刻": 45}

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_CHINESE_SPANS = {"周": "w", "星期": "w", "天": "d", "小时": "h", "分钟": "m", "秒": "s"}
_SPAN = re.compile(
    r"(?P<count>(?<![\d.])\d{1,9}(?:\.\d{1,9})?|\b(?:half )?an?(?= )|半)[ 个-]?"
    rf"(?P<unit>(?:(?:week|day|hour|hr|minute|min|second|sec)s?|[wdhms])(?![a-z])|{'|'.join(_CHINESE_SPANS)})"
    r"(?P<half> and a half)?"
)
_ISO_DURATION = re.compile(r"p(?:\d{1,9}[wd]){0,2}(?:t(?:\d{1,9}[hms]){1,3})?(?<!p)")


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


def is_time(text: str) -> bool:
    """Whether the text is one time of day with "am" or "pm"."""
    return bool((found := _TIME.fullmatch(text)) and found["half"])


def times_in(text: str) -> Iterator[Time]:
    """Each reading of each time: "at 3" is 03:00 and 15:00."""
    for found in _TIME.finditer(text):
        hour, minute = int(found["hour"]), found["offset"] or found["minute"] or "0"
        if half := found["half"] or found["part"] or found["period"]:
            hours = [hour % 12 + 12 * (half in _AFTERNOON)]
        elif found["at"] or found["offset"] or found["minute"] or found["clock"] is not None:
            hours = [hour, hour + 12] if hour < 12 and not found["hour"].startswith("0") else [hour]
        else:
            continue
        if (minutes := _MINUTES.get(minute) or int(minute)) < 60:
            yield from (divmod(each * 60 + minutes, 60) for each in hours)
    yield from ((12 * (word != "midnight"), 0) for word in re.findall(r"\b(?:noon|midday|midnight)\b", text))


def durations_in(text: str) -> Iterator[Decimal]:
    """Each duration in seconds. "1 hour and 30 minutes" is one."""
    total, last_unit, last_end = Decimal(), 0, 0
    for found in _SPAN.finditer(text):
        count, unit = found["count"], _SECONDS[_CHINESE_SPANS.get(found["unit"], found["unit"][0])]
        number = Decimal(count if count[0].isdigit() else 1 if count[0] == "a" else "0.5")
        if total and not (unit < last_unit and text[last_end : found.start()] in ("", " ", ", ", " and ")):
            yield total
            total = Decimal()
        total, last_unit, last_end = total + (number + Decimal("0.5") * bool(found["half"])) * unit, unit, found.end()
    if total:
        yield total


def iso_duration(text: str) -> int | None:
    """The seconds in a duration such as "pt1h30m"."""
    if not _ISO_DURATION.fullmatch(text):
        return None
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(\D)", text))

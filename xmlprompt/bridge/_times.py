"""The times of day and the durations that a text states. The text is in lower case, with numbers in digits."""

import re
from collections.abc import Iterator
from decimal import Decimal

from ._numbers import numbers_in

Time = tuple[int, int]

_MORNING = ("morning", "上午", "早上", "今早", "明早", "凌晨")
_AFTERNOON = ("afternoon", "下午")
_EVENING = ("evening", "tonight", "晚上", "今晚", "明晚", "傍晚")
_PERIOD = "|".join(_MORNING + _AFTERNOON + _EVENING)
_TIME = re.compile(
    rf"(?:(?P<before>{_PERIOD})(?: at | ?(?=\d\d?[点時:]))|\b(?P<at>at) )?"
    r"(?P<offset>(?:half past|quarter past|quarter to) )?(?<![\d$€£¥])(?<!\d[.:])(?P<hour>\d\d?)"
    r"(?:(?:[:.h点時]|(?(at) |(?!)))(?P<minute>\d\d|(?<=[点時])(?:\d(?![\d刻])|半|[13]刻))(?P<seconds>:\d\d)?)?(?!\d)"
    rf" ?(?P<clock>o.clock|点|時)? ?(?:(?P<half>[ap])\.?m\b|(?:in the |this )?(?P<after>{_PERIOD})"
    r"|(?=(?:-|to) ?(?P<until>\d\d?)(?::\d\d)? ?(?P<until_half>[ap])\.?m\b))?"
)
_MINUTES = {"half past ": 30, "quarter past ": 15, "quarter to ": -15, "半": 30, "1刻": 15, "3刻": 45}

_MONTH = 10**16  # a month has no fixed length, so it equals no count of seconds
_SPANS = {
    **dict.fromkeys(("year", "y", "年"), 12 * _MONTH),
    **dict.fromkeys(("month", "月"), _MONTH),
    **dict.fromkeys(("week", "w", "周", "星期"), 604_800),
    **dict.fromkeys(("day", "night", "d", "天"), 86_400),
    **dict.fromkeys(("hour", "hr", "h", "小时"), 3600),
    **dict.fromkeys(("minute", "min", "m", "分钟"), 60),
    **dict.fromkeys(("second", "sec", "s", "秒"), 1),
}
_SHARES = {"a": 1, "an": 1, "couple of": 2, "half a": 0.5, "half an": 0.5, "半": 0.5}
_SHARES |= {"quarter of an": 0.25, "3 quarters of an": 0.75}
_SPAN = re.compile(
    rf"(?:(?<![a-z\d])(?P<share>{'|'.join(_SHARES)})(?![a-z])|(?<![\d.,])(?<!\d[/:])"
    r"(?:(?P<least>\d{1,9})(?:-| to | or ))?(?P<count>\d{1,9}(?:[.,]\d{1,3})?))"
    r"(?P<half>个半)?[ 个-]?(?:(?:more|extra|full|business|working) )?"
    rf"(?P<unit>{'|'.join(_SPANS)})(?:(?<=[a-z]{{2}})s)?(?:(?<![a-z])|(?![a-z]))"
    r"(?:(?P<and_half> and a half)|(?<=[hr]) ?(?P<minutes>\d\d)(?!\d| ?[ms]))?"
)
_ISO_DURATION = re.compile(r"p((?:\d{1,9}[ymwd]){0,4})(?:t((?:\d{1,9}[hms]){1,3}))?(?<!p)")


def is_time(text: str) -> bool:
    """Whether the text is one time of day with "am" or "pm"."""
    return bool((found := _TIME.fullmatch(text)) and found["half"])


def times_in(text: str) -> Iterator[Time]:
    """Each reading of each time: "at 3" is 03:00 and 15:00."""
    for found in _TIME.finditer(text):
        minute = found["offset"] or found["minute"] or "0"
        if (minutes := _MINUTES.get(minute) or int(minute)) < 60:
            yield from (divmod(hour * 60 + minutes, 60) for hour in _hours(found))
    yield from ((12 * (word != "midnight"), 0) for word in re.findall(r"\b(?:noon|midday|midnight)\b", text))


def _hours(found: re.Match[str]) -> list[int]:
    hour, period = int(found["hour"]), found["half"] or found["after"] or found["before"]
    if hour > 12:
        period = period and "p"
    if period:
        is_late = period in ("p", *_AFTERNOON) or (period in _EVENING and hour != 12)
        return [hour % 12 + 12 * is_late]
    if found["until"]:  # "2-4pm" starts after noon, and "11-1pm" before it
        return [hour % 12 + 12 * ((found["until_half"] == "p") == (hour % 12 <= int(found["until"]) % 12))]
    if not (found["at"] or found["offset"] or found["minute"] or found["clock"]):
        return []
    is_24_hour = hour >= 12 or found["hour"].startswith("0") or found["seconds"]
    return [hour] if is_24_hour else [hour, hour + 12]


def durations_in(text: str) -> Iterator[Decimal]:
    """Each duration in seconds. "1 hour and 30 minutes" is one."""
    total, last_unit, last_end = Decimal(), 0, 0
    for found in _SPAN.finditer(text):
        unit = _SPANS[found["unit"]]
        if found["least"]:
            yield Decimal(found["least"]) * unit
        if total and not (unit < last_unit and text[last_end : found.start()] in ("", " ", ", ", " and ")):
            yield total
            total = Decimal()
        count = Decimal(_SHARES[found["share"]]) if found["share"] else next(numbers_in(found["count"]), Decimal())
        total += (count + Decimal("0.5") * bool(found["half"] or found["and_half"])) * unit
        total += 60 * int(found["minutes"] or 0) if unit == _SPANS["h"] else 0
        last_unit, last_end = unit, found.end()
    if total:
        yield total


def iso_duration(text: str) -> int | None:
    """The seconds in a duration such as "pt1h30m"."""
    if not (found := _ISO_DURATION.fullmatch(text)):
        return None
    parts = re.findall(r"(\d+)(\D+)", found[1].replace("m", "month") + (found[2] or ""))
    return sum(int(count) * _SPANS[unit] for count, unit in parts)

"""The numbers, dates, times and durations that a text states, however people write them. The text is `folded`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from math import prod

_MARKS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f]")
_PLAIN_LETTERS = str.maketrans("łøđ\u0131\u2010\u2011\u2013\u2019", "lodi---'")
_RAISED_DIGITS = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞²³¹⁰⁴-⁹])")  # or "5½" would unfold into 51/2
_BOLD = re.compile(r"(?<![/*])\*\*([^*\s][^*\n]{0,200})(?<![/\s])\*\*(?![/*])")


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


def _numbered(first: int, *rows: str) -> dict[str, int]:
    """Numbers the words of each row. "/" parts spellings, "_" is a space, and "-" leaves a number out."""
    return {
        word.replace("_", " "): number
        for row in rows
        for number, spellings in enumerate(row.split(), first)
        for word in spellings.split("/")
        if word != "-"
    }


# Words for the lenient check. A message's language is not known, so those that are common in another language are
# left out: "hier", "due" and "once".

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
WEEKDAYS = _numbered(
    0,
    " ".join(_WEEKDAYS),
    "montag dienstag mittwoch donnerstag freitag samstag sonntag",
    "lunes martes miercoles jueves viernes sabado domingo",
    "lundi mardi mercredi jeudi vendredi samedi dimanche",
    "lunedi martedi mercoledi giovedi venerdi sabato domenica",
    "segunda terca quarta quinta sexta sabado domingo",
    "周一/星期一 周二/星期二 周三/星期三 周四/星期四 周五/星期五 周六/星期六 周日/星期日/星期天",
)
DAYS_FROM_TODAY = _numbered(
    -1,
    "yesterday today/tonight/this_morning/this_afternoon/this_evening tomorrow after_tomorrow",
    "gestern heute/heute_morgen morgen ubermorgen",
    "ayer hoy/esta_manana manana pasado_manana",
    "- aujourd'hui demain apres-demain",
    "ieri oggi domani dopodomani",
    "ontem hoje amanha depois_de_amanha",
    "昨天 今天/今晚 明天/明晚 后天",
)
NO_DAYS = ("guten morgen", "la manana")  # these hold a word for tomorrow, but name no day
_PAST = ("last/ago/since", "letzten/vor/seit", "pasado/hace", "dernier/il_y_a", "scorso/fa", "passado/atras", "上/前")
LOOKING_BACK = _numbered(-1, *_PAST)
SMALL_COUNTS = _numbered(
    2,
    "zwei drei vier funf sechs sieben acht neun zehn elf zwolf",
    "dos tres cuatro cinco seis siete ocho nueve diez - doce",
    "deux trois quatre cinq six sept huit neuf dix onze douze",
    "- tre quattro cinque - sette otto nove dieci undici dodici",
    "dois/duas tres quatro cinco seis sete oito nove dez onze doze",
)

# Numbers

_DIGIT_WORDS = "zero one two three four five six seven eight nine"
_TENS = _numbered(2, "twenty thirty/thirtieth forty fifty sixty seventy eighty ninety")
_COUNTS = {
    **_numbered(0, _DIGIT_WORDS, "零 一 二/两/兩 三 四 五 六 七 八 九"),
    **_numbered(10, "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"),
    **_numbered(0, "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"),
    **_numbered(13, "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"),
    **{word: 10 * tens for word, tens in _TENS.items()},
}
_MULTIPLIERS = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12},
    **{"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8},
}
_SUFFIXES = {
    **dict.fromkeys(("k", "tsd", "tausend", "mille", "mila", "тыс"), 10**3),
    **dict.fromkeys(("m", "mn", "mio", "millionen", "millions", "millones", "millon", "milioni", "млн"), 10**6),
    **dict.fromkeys(("b", "bn", "mrd", "milliarde", "milliarden", "milliard", "milliards", "млрд"), 10**9),
}
_OTHER_WORDS = {"once": 1, "single": 1, "twice": 2, "double": 2, "pair": 2, "couple": 2, "both": 2, "triple": 3}
_FRACTIONS = {"half": Decimal("0.5"), "quarter": Decimal("0.25"), "半": Decimal("0.5")}

_ENGLISH = "|".join(word for word in _COUNTS | _MULTIPLIERS if word.isascii())
_ENGLISH_TIMES = "|".join(word for word in _MULTIPLIERS if word.isascii())
_ENGLISH_DIGIT = "|".join(_DIGIT_WORDS.split())
_CHINESE_TIMES = "".join(word for word in _MULTIPLIERS if not word.isascii())
_CHINESE_MULTIPLIER = f"(?!百分之|千[克米瓦])[{_CHINESE_TIMES}]"  # not "per cent" or "kilo"
_CHINESE_DIGITS = "".join(word for word in _COUNTS if not word.isascii())
_WORD = re.compile(rf"\b(?:{_ENGLISH})\b|[{_CHINESE_DIGITS}{_CHINESE_TIMES}]|\d+(?:\.\d+)?")
_BETWEEN_WORDS = r"[ -]| and |(?:(?<=thousand)|(?<=illion)), "
_NUMBER = re.compile(
    r"(?P<minus>(?<![-a-z\d])[-\u2212][$€£¥]?|\b(?:minus|negative) )?(?P<per_hundred>百分之)?(?:"
    rf"\b(?P<share>half|quarter)(?: of)?(?: a)?(?= (?:{_ENGLISH_TIMES})\b)"
    r"|(?:(?P<whole>\d{1,9}) )?(?P<above>\d\d?)\u2044(?P<below>[1-9]\d?)"
    rf"|(?P<words>\b(?:{_ENGLISH})\b(?:(?:{_BETWEEN_WORDS})(?:{_ENGLISH})\b){{0,20}}"
    rf"|(?:(?:\d{{1,9}}+(?:\.\d{{1,9}}+)?)?{_CHINESE_MULTIPLIER}|[{_CHINESE_DIGITS}]){{1,20}}"
    rf"(?:(?<=[{_CHINESE_TIMES}])\d{{1,4}}(?![\d.]))?)"
    rf"(?P<decimals> point(?: (?:{_ENGLISH_DIGIT})\b){{1,20}}|点[{_CHINESE_DIGITS}]{{1,20}}+(?![十分刻]))?"
    r"|(?P<digits>\d++(?:[.,']\d++)*+|(?<![\w.])\.\d++)(?:e(?P<power>[-+]?\d{1,3})(?!\d))?"
    rf"(?: ?(?P<suffix>{'|'.join(_SUFFIXES)})(?![a-z]))?"
    r")(?P<half> and a half)?"
    rf"(?P<times>(?: ?(?:(?:{_ENGLISH_TIMES})(?![a-z])|{_CHINESE_MULTIPLIER})){{0,3}})"
    r"(?P<percent> ?(?:%|per ?cent))?"
)
_SLASHED_FRACTION = re.compile(r"(?<![\d/.])(?:(\d{1,9}) )?([1-9])/([2-9]|1[06])(?![\d/])")  # or a date, or a score
_AND_CENTS = re.compile(r"(?<![\d.,])(\d{1,15}) (?:dollar|euro|pound)s?,? (?:and )?(\d\d?) (?:cents?|pence)\b")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])(?<!\d )\d{1,3}(?: \d{3}){1,6}(?:[.,]\d+)?(?! ?\d)")
_SPACED_PRICE = re.compile(rf"(?<=[$€£¥]){_SPACED_THOUSANDS.pattern}|{_SPACED_THOUSANDS.pattern}(?= ?[$€£¥](?!\d))")
_POINT_DECIMAL = re.compile(r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[',]\d{3})+)|\d*)(?:\.\d+)?")
_COMMA_DECIMAL = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d\d?|0,\d+")
_LISTED = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d){2,}")  # as likely three ids as one large number
_MAX_DIGITS = 1000


def numbers_in(text: str) -> Iterator[Decimal]:
    """Each reading of each number: "5%" is 5 and 0.05, and "1.250" is 1.25 and 1250."""
    text = _SPACED_PRICE.sub(lambda found: found[0].replace(" ", ""), text)  # "$1 250" is not also 1 and 250
    for found in _NUMBER.finditer(text):
        for number in _sizes(found):
            readings = [number, number / 100] if found["percent"] or found["per_hundred"] else [number]
            yield from map(Decimal.copy_negate, readings) if found["minus"] else readings
    for spaced in _SPACED_THOUSANDS.finditer(text):
        sign = "-" if text.endswith(("-", "\u2212"), 0, spaced.start()) else ""
        yield Decimal(sign + spaced[0].replace(" ", "").replace(",", "."))
    for whole, above, below in _SLASHED_FRACTION.findall(text):
        yield int(whole or 0) + Decimal(above) / int(below)
    for whole, cents in _AND_CENTS.findall(words_as_digits(text)) if re.search("cent|pence", text) else ():
        yield int(whole) + Decimal(cents) / 100
    for word in set(re.findall("[a-z]+|半", _NUMBER.sub(" ", text))) & (_OTHER_WORDS | _FRACTIONS).keys():
        yield Decimal(_OTHER_WORDS.get(word) or _FRACTIONS[word])


def words_as_digits(text: str) -> str:
    """The text with "3" for "third" or "three", and "2.5" for "two and a half"."""

    def digits(found: re.Match[str]) -> str:
        is_spelled = found["words"] or found["half"] or found["above"]
        return (found["minus"] or "") + " ".join(map(str, _sizes(found))) if is_spelled else found[0]

    return _NUMBER.sub(digits, text)


def _sizes(found: re.Match[str]) -> list[Decimal]:
    """The numbers in a match, without their sign."""
    if found["share"]:
        numbers = [_FRACTIONS[found["share"]]]
    elif found["above"]:
        numbers = [int(found["whole"] or 0) + Decimal(found["above"]) / int(found["below"])]
    elif found["digits"]:
        numbers = list(_from_digits(found))
    else:
        numbers = list(_from_words(_WORD.findall(found["words"])))
        if found["decimals"]:
            numbers[-1] += Decimal("0." + "".join(str(_COUNTS[word]) for word in _WORD.findall(found["decimals"])))
    if found["half"] and found["words"] and (last := found["words"].split()[-1]) in _MULTIPLIERS:
        numbers[-1] += _FRACTIONS["half"] * _MULTIPLIERS[last]  # "a million and a half"
    elif found["half"] and numbers:
        numbers[-1] += _FRACTIONS["half"]
    times = prod(_MULTIPLIERS[word] for word in _WORD.findall(found["times"]))
    return [number * times for number in numbers] if times > 1 else numbers


def _from_digits(found: re.Match[str]) -> Iterator[Decimal]:
    digits, spellings = found["digits"], []
    if len(digits) > _MAX_DIGITS:
        return
    if _POINT_DECIMAL.fullmatch(digits):
        spellings.append(re.sub(r"[^\d.]", "", digits))
    if _COMMA_DECIMAL.fullmatch(digits):
        spellings.append(digits.replace(".", "").replace(",", "."))
    before = found.string[found.start() - 1 : found.start()]
    if not spellings or before in ("[", "(", ",") or (before in " :" and _LISTED.fullmatch(digits)):  # as in [100,200]
        spellings += [part for part in digits.split(",") if re.fullmatch(r"\d+(?:\.\d+)?", part)]
    for spelling in spellings:
        number = Decimal(f"{spelling}e{found['power'] or 0}")
        may_be_unit = found["suffix"] in ("m", "b") and not re.match("[$€£¥]", before)  # as in "5m" and "seat 5b"
        if not found["suffix"] or may_be_unit:
            yield number
        if found["suffix"]:
            yield number * _SUFFIXES[found["suffix"]]


def _from_words(words: list[str]) -> Iterator[Decimal]:
    """One number for "two hundred and five", and two for "two and five" or "one hundred and two hundred"."""
    parts: list[tuple[Decimal, int]] = []  # each with its multiplier, falling in size; the number is their sum
    for word in words:
        if times := _MULTIPLIERS.get(word):
            smaller = sum((part for part, scale in parts if scale < times), Decimal())
            parts = [(part, scale) for part, scale in parts if scale >= times]
            if parts and parts[-1][1] == times:
                yield _total(parts)
                parts = []
            parts.append(((smaller or Decimal(1)) * times, times))
            continue
        count = Decimal(_COUNTS.get(word, word))
        if parts and parts[-1][1] == 1 and parts[-1][0] % (10 if count < 10 else 100):
            yield _total(parts)
            parts = []
        parts.append((count, 1))
    if len(words) > 1 and words[-2] in _CHINESE_TIMES and parts[-1][1] == 1 and parts[-1][0] < 10:
        parts[-1] = (parts[-1][0] * _MULTIPLIERS[words[-2]] / 10, 1)  # 三百五 is 350, and 三百零五 is 305
    yield _total(parts)


def _total(parts: list[tuple[Decimal, int]]) -> Decimal:
    return sum((part for part, _ in parts), Decimal())


# Dates

Day = tuple[int | None, int, int]  # the year if it is stated, the month and the day

_MONTHS = """
    january/jan/januar/janvier/enero/gennaio/janeiro february/feb/februar/fevrier/febrero/febbraio/fevereiro
    march/mar/marz/maerz/mars/marzo/marco april/apr/avril/abril/aprile may/mai/mayo/maggio/maio
    june/jun/juni/juin/junio/giugno/junho july/jul/juli/juillet/julio/luglio/julho august/aug/aout/agosto
    september/sept/sep/septembre/septiembre/settembre/setembro october/oct/oktober/okt/octobre/octubre/ottobre/outubro
    november/nov/novembre/noviembre/novembro december/dec/dezember/dez/decembre/diciembre/dicembre/dezembro
"""
_MONTH_NUMBERS = _numbered(1, _MONTHS)
_NAME = rf"\b(?P<month>{'|'.join(_MONTH_NUMBERS)})\b\.?"
_NO_TIME = r"(?!\d| ?[ap]\.?m\b|:\d)"
_DAY = rf"(?<!\d)(?<!\d:)(?P<day>\d\d?)(?:st|nd|rd|th|er)?{_NO_TIME}"
# Two digits are a year as in 03-Mar-27, but not where they begin another date or count something.
_SHORT_YEAR = r"(?:(?<=\b[a-z]{3}[- ])|(?<='))\d\d(?!\d| ?[\w%]|[-.,:]\d)|(?<=-[a-z]{3}-)\d\d(?!\d)"
_YEAR = rf"(?:[ ,.'-]{{1,3}}(?:of |de )?(?P<year>\d{{4}}(?!\d)|{_SHORT_YEAR}))?"
_RANGE = rf"(?: ?(?:-|to|and|until) ?(?:the )?(?P<last>\d\d?)(?:st|nd|rd|th)?{_NO_TIME})?"
_NUMERIC_YEAR = r"(?:[-/.](?P<year>\d{4}|\d\d))?(?![-/.]?\d)"
_NAMED_FORMS = rf"{_DAY}{_RANGE}[ .-]{{0,2}}(?:of |de )?{_NAME}{_YEAR}", rf"{_NAME} ?(?:the )?{_DAY}{_RANGE}{_YEAR}"
_DATE_FORMS = [
    re.compile(form)
    for form in (
        rf"(?<!\d)(?P<year>\d{{4}})(?:[-/.]| ?年|{folded('년')}) ?(?P<month>\d\d?)(?:[-/.]| ?月|{folded('월')}) ?"
        r"(?P<day>\d\d?)(?!\d)",
        r"(?<![\d年])(?<!年 )(?P<month>\d\d?) ?月 ?(?P<day>\d\d?)",
        *_NAMED_FORMS,
        rf"(?<!\d)(?P<year>\d{{4}})[-/]{_NAME}[-/]{_DAY}",
        rf"(?<![\d/.-])(?P<day>\d\d?)(?:/|[-.](?=\d\d?[-.]))(?P<month>\d\d?){_NUMERIC_YEAR}",
        rf"(?<![\d/.-])(?P<month>\d\d?)(?:/|-(?=\d\d?-))(?P<day>\d\d?){_NUMERIC_YEAR}",
    )
]
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?=$|[T ]\d)")
_LONGEST_DATE = 60


def days_in(text: str) -> Iterator[Day]:
    """Each reading of each date: "3/4" is in March and in April."""
    for form in _DATE_FORMS:
        for found in form.finditer(text):
            yield from _days_of(found)


def read_date(text: str) -> str | None:
    """The one date that the whole text is, in ISO 8601; None if it is no date. ValueError says why it is unclear."""
    text = " ".join(folded(text).split())
    weekday, _, rest = text.partition(" ")
    if weekdays := [n for n, name in enumerate(_WEEKDAYS) if weekday[2:] and name.startswith(weekday.strip(".,"))]:
        text = rest
    # Points are no proof that the day comes first.
    text = re.sub(r"(?<=\d)(?:\. ?| ?/ ?)(?=\d)", "/", text.removeprefix("the ").rstrip(folded(". 日号일")))
    matches = [found for form in _DATE_FORMS if (found := form.fullmatch(text)) and not found.groupdict().get("last")]
    if not matches:
        return None
    if len(matches[0].groupdict().get("year") or "") < 4:
        raise ValueError("has no year of four digits")
    real = real_dates(day for found in matches for day in _days_of(found))
    days = sorted(str(day) for day in real if not weekdays or day.weekday() in weekdays)
    if len(days) > 1:
        raise ValueError(f"is ambiguous, as it could be {' or '.join(days)}")
    if not days:
        raise ValueError("does not fall on that weekday" if real else "is a day that does not exist")
    return days[0]


def dates_meant(value: str) -> set[date]:
    """The dates that the whole value can mean. One in ISO form may have a time too."""
    text = found[0] if (found := _ISO_DAY.match(value)) else value.casefold()
    if len(text) > _LONGEST_DATE or without_dates(text).strip():
        return set()
    return real_dates(days_in(text))


def real_dates(days: Iterable[Day], unstated_year: int = 0) -> set[date]:
    """Those of the days that exist."""
    real = set()
    for year, month, day in days:
        with suppress(ValueError):
            real.add(date(year or unstated_year, month, day))
    return real


def _days_of(found: re.Match[str]) -> Iterator[Day]:
    parts = found.groupdict()
    month = _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
    for year in _years(parts.get("year")):
        yield from ((year, month, int(day)) for day in (parts["day"], parts.get("last")) if day)


def without_dates(text: str) -> str:
    for form in _DATE_FORMS:
        text = form.sub(" ", text)
    return text


def _years(written: str | None) -> list[int | None]:
    """Two digits may be a year of birth, or one to come if that is near."""
    if not written or len(written) == 4:
        return [int(written) if written else None]
    return [1900 + int(written), 2000 + int(written)] if int(written) < 69 else [1900 + int(written)]


def is_date(text: str) -> bool:
    """Whether the text is one date with a month's name. Digits alone, as in "3/4", could be a code."""
    return any((found := re.fullmatch(form, text)) and not found["last"] for form in _NAMED_FORMS)


# Times of day and durations, in a text whose numbers are in digits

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

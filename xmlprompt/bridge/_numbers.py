"""The numbers that a text states, however people write them. The text is in lower case."""

import re
from collections.abc import Iterator
from decimal import Decimal

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ORDINAL = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_TEENS = "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
_COUNTS = {
    **{word: n for n, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())},
    **{word: n for n, word in enumerate(f"{_ORDINAL} {_TEENS}".split())},
    **{word: n * 10 for n, word in enumerate(_TENS.split(), 2)},
    **{word: n for n, word in enumerate("零一二三四五六七八九")},
    **{"thirtieth": 30, "两": 2, "兩": 2},
}
_MULTIPLIERS = {
    **{"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12},
    **{"十": 10, "百": 100, "千": 1000, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8},
}
_SUFFIXES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}  # or a unit, as in "5m"
_OTHER_WORDS = {"once": 1, "single": 1, "twice": 2, "double": 2, "pair": 2, "couple": 2, "both": 2, "triple": 3}
_FRACTIONS = {"half": Decimal("0.5"), "quarter": Decimal("0.25"), "半": Decimal("0.5")}

_ENGLISH = "|".join(word for word in _COUNTS | _MULTIPLIERS if word.isascii())
_CHINESE = "".join(word for word in _COUNTS | _MULTIPLIERS if not word.isascii())
_WORD = re.compile(rf"\b(?:{_ENGLISH})\b|[{_CHINESE}]")
_NUMBER = re.compile(
    r"(?P<minus>(?<![a-z\d])[-\u2212][$€£¥]?|\b(?:minus|negative) )?(?:"
    r"(?P<digits>\d++(?:[.,'\u2019]\d++)*+|(?<![\w.])\.\d++)(?:e(?P<power>[-+]?\d{1,3})(?!\d))?"
    rf"(?: ?(?P<times>(?:{'|'.join(_MULTIPLIERS | _SUFFIXES)})(?![a-z])))?"
    rf"|(?P<words>\b(?:{_ENGLISH})\b(?:(?:[ -]| and )(?:{_ENGLISH})\b){{0,20}}|[{_CHINESE}]{{1,20}})"
    r")(?P<half> and a half)?(?P<percent> ?(?:%|per ?cent))?"
)
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])(?<!\d )\d{1,3}(?: \d{3}){1,6}(?:[.,]\d+)?(?! ?\d)")
_POINT_DECIMAL = re.compile(r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:['\u2019,]\d{3})+)|\d*)(?:\.\d+)?")
_COMMA_DECIMAL = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d\d?|0,\d+")
_LISTED = re.compile(r"[1-9]\d\d(?:,[1-9]\d\d){2,}")  # as likely three ids as one large number
_MAX_DIGITS = 1000


def numbers_in(text: str) -> Iterator[Decimal]:
    """Each reading of each number: "5%" is 5 and 0.05, and "1.250" is 1.25 and 1250."""
    for found in _NUMBER.finditer(text):
        for number in _from_digits(found) if found["digits"] else _from_words(_WORD.findall(found["words"])):
            readings = [number + _FRACTIONS["half"] if found["half"] else number]
            readings += [readings[0] / 100] if found["percent"] else []
            yield from readings
            if found["minus"]:
                yield from (reading.copy_negate() for reading in readings)
    for spaced in _SPACED_THOUSANDS.findall(text):
        yield Decimal(spaced.replace(" ", "").replace(",", "."))
    for word in set(re.findall("[a-z]+|半", text)) & (_OTHER_WORDS | _FRACTIONS).keys():
        yield Decimal(_OTHER_WORDS.get(word) or _FRACTIONS[word])


def words_as_digits(text: str) -> str:
    """The text with "3" for "third" or "three"."""

    def digits(found: re.Match[str]) -> str:
        return " ".join(map(str, _from_words(_WORD.findall(found[0])))) if found[0] == found["words"] else found[0]

    return _NUMBER.sub(digits, text)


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
        number, times = Decimal(f"{spelling}e{found['power'] or 0}"), found["times"]
        if times not in _MULTIPLIERS:
            yield number
        if times:
            yield number * (_MULTIPLIERS.get(times) or _SUFFIXES[times])


def _from_words(words: list[str]) -> Iterator[Decimal]:
    """One number for "two hundred and five", and two for "two and five"."""
    parts: list[int] = []  # falling in size; the number is their sum
    for word in words:
        if times := _MULTIPLIERS.get(word):
            smaller = sum(part for part in parts if part < times)
            parts = [*(part for part in parts if part >= times), (smaller or 1) * times]
            continue
        count = _COUNTS[word]
        if parts and parts[-1] % (10 if count < 10 else 100):
            yield Decimal(sum(parts))
            parts = []
        parts.append(count)
    yield Decimal(sum(parts))

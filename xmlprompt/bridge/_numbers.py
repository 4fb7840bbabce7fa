"""The numbers that a text states, however people write them. The text is in lower case."""

import re
from collections.abc import Iterator
from decimal import Decimal
from math import prod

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
_ENGLISH_TIMES = "|".join(word for word in _MULTIPLIERS if word.isascii())
_ENGLISH_DIGIT = "|".join(_SMALL.split()[:10])
_CHINESE_TIMES = "".join(word for word in _MULTIPLIERS if not word.isascii())
_CHINESE_MULTIPLIER = f"(?!百分之|千[克米瓦])[{_CHINESE_TIMES}]"  # not "per cent" or "kilo"
_CHINESE_DIGITS = "".join(word for word in _COUNTS if not word.isascii())
_WORD = re.compile(rf"\b(?:{_ENGLISH})\b|[{_CHINESE_DIGITS}{_CHINESE_TIMES}]|\d+(?:\.\d+)?")
_BETWEEN_WORDS = r"[ -]| and |(?:(?<=thousand)|(?<=illion)), "
_NUMBER = re.compile(
    r"(?P<minus>(?<![a-z\d])[-\u2212][$€£¥]?|\b(?:minus|negative) )?(?P<per_hundred>百分之)?(?:"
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
            yield from readings
            if found["minus"]:
                yield from (reading.copy_negate() for reading in readings)
    for spaced in _SPACED_THOUSANDS.findall(text):
        yield Decimal(spaced.replace(" ", "").replace(",", "."))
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
        yield (number := Decimal(f"{spelling}e{found['power'] or 0}"))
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

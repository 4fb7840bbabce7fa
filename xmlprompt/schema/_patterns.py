"""A schema's patterns, which are ECMAScript's, in the syntax of Python's `re`. Python's own syntax passes through."""

import re
import sys
from functools import cache, lru_cache
from itertools import groupby

_PAIR = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w"
_ESCAPE = rf"{_PAIR}|\\[pPux]\{{[^}}]*\}}|\\[pP][A-Z]|\\k<\w+>|\\c[A-Za-z]|\\."
# `[^]` is any character, unless a later `]` shows that Python's reading was meant, as in `[^]]`.
_SET = r"\[\^?\](?:\\.|[^\\\[\]])*+\]|\[(?:\[:[a-z]+:\]|\\.|[^\\\]])*+\]"
# Servers in Go, Rust and PHP write these as `[[:alnum:]]`, and those in Java as `\p{Alnum}`.
_POSIX = {
    **{"alpha": "A-Za-z", "upper": "A-Z", "lower": "a-z", "digit": "0-9", "xdigit": "0-9A-Fa-f", "alnum": "0-9A-Za-z"},
    **{"word": "0-9A-Za-z_", "punct": r"!-/:-@\[-`{-~", "graph": "!-~", "print": " -~", "ascii": r"\x00-\x7f"},
    **{"blank": r" \t", "space": r" \t-\r", "cntrl": r"\x00-\x1f\x7f"},
}
# Each property's names, and the general categories that it consists of.
_PROPERTIES = """
    letter,alphabetic,alpha=L casedletter,lc=Lu+Ll+Lt uppercaseletter,uppercase,upper=Lu titlecaseletter=Lt
    lowercaseletter,lowercase,lower=Ll modifierletter=Lm otherletter=Lo mark,combiningmark=M nonspacingmark=Mn
    spacingmark=Mc enclosingmark=Me number=N decimalnumber,digit=Nd letternumber=Nl othernumber=No
    punctuation,punct=P connectorpunctuation=Pc dashpunctuation=Pd openpunctuation=Ps closepunctuation=Pe
    initialpunctuation=Pi finalpunctuation=Pf otherpunctuation=Po symbol=S mathsymbol=Sm currencysymbol=Sc
    modifiersymbol=Sk othersymbol=So separator=Z spaceseparator=Zs lineseparator=Zl paragraphseparator=Zp other=C
    control,cntrl=Cc format=Cf surrogate=Cs privateuse=Co unassigned=Cn any=C+L+M+N+P+S+Z
    idstart,xidstart=L+Nl idcontinue,xidcontinue=L+Nl+Mn+Mc+Nd+Pc
"""
_CATEGORIES = {
    name: categories.split("+")
    for names, categories in (entry.split("=") for entry in _PROPERTIES.split())
    for name in names.split(",")
}
# A script's code, and the word for it in the names of its letters.
_SCRIPTS = {
    **{"Han": "CJK", "Hani": "CJK", "Latn": "LATIN", "Grek": "GREEK", "Cyrl": "CYRILLIC", "Arab": "ARABIC"},
    **{"Hebr": "HEBREW", "Hira": "HIRAGANA", "Kana": "KATAKANA", "Hang": "HANGUL", "Deva": "DEVANAGARI"},
}
_SHORTHANDS = {r"\d": "0-9", r"\D": r"\x00-/:-\U0010ffff", r"\s": r"\s\ufeff"}


@lru_cache(maxsize=1024)
def compiled_pattern(pattern: str) -> re.Pattern[str]:
    """Raises ValueError for a pattern that `re` has no way to apply."""
    is_multiline = bool(re.search(r"\(\?[a-z]*m", pattern))

    def translate(found: re.Match[str]) -> str:
        token = found[0]
        if token == "$":  # Python's would let a final line end through
            return token if is_multiline else r"\Z"
        if token.startswith("["):
            return _set(token)
        if token.startswith(r"\k"):
            return f"(?P={token[3:-1]})"
        if (members := _members(token)) is not None:
            return f"[{members}]"
        return {"(?<": "(?P<", r"\z": r"\Z", r"\S": r"[^\s\ufeff]"}.get(token) or _character(token)

    try:
        return re.compile(re.sub(rf"(?s){_ESCAPE}|{_SET}|\(\?<(?![=!])|\$", translate, pattern))
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        reason = error.msg if isinstance(error, re.error) else error
        raise ValueError(f"the pattern {pattern[:200]!r} can't be applied: {reason}") from None


def _set(text: str) -> str:
    if text in ("[]", "[^]"):
        return "(?!)" if text == "[]" else r"[\s\S]"
    opening = "[^" if text.startswith("[^") else "["
    tokens = re.findall(rf"(?s)\[:[a-z]+:\]|{_ESCAPE}|.", text[len(opening) : -1])
    parts = []
    for at, token in enumerate(tokens):
        if token == "-":  # beside a shorthand, as in `[\w-.]`, it makes no range
            is_literal = any(re.match(r"\\[dDwWsSpP]|\[:", each) for each in tokens[max(at - 1, 0) : at + 2])
            parts.append(r"\-" if is_literal else "-")
        elif token in "[&~|":
            parts.append(re.escape(token))
        else:
            parts.append(_members(token) or _character(token))
    return f"{opening}{''.join(parts)}]"


def _character(token: str) -> str:
    if re.fullmatch(_PAIR, token):
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if token.startswith((r"\u{", r"\x{")):
        return rf"\U{int(token[3:-1], 16):08x}"
    return rf"\x{ord(token[2]) % 32:02x}" if re.fullmatch(r"\\c.", token) else token


def _members(token: str) -> str | None:
    """What a shorthand or a Unicode property stands for, as the inside of a set."""
    if token.startswith("[:"):
        if token[2:-2] not in _POSIX:
            raise ValueError(f"the class {token} is not known")
        return _POSIX[token[2:-2]]
    if len(token) > 2 and token[1] in "pP":
        return _property(token[2:].strip("{}").rpartition("=")[2], is_negated=token[1] == "P")
    return _SHORTHANDS.get(token)


@cache
def _property(name: str, *, is_negated: bool) -> str:
    ranges = _ranges(name)
    if not ranges:
        raise ValueError(f"the Unicode property {name} is not known")
    if is_negated:
        edges = [0, *(edge for each in ranges for edge in (each.start, each.stop)), sys.maxunicode + 1]
        ranges = list(map(range, edges[::2], edges[1::2]))
    return "".join(rf"\U{each[0]:08x}-\U{each[-1]:08x}" for each in ranges if each)


def _ranges(name: str) -> list[range]:
    import unicodedata

    plain_name = name.lower().replace("_", "")
    if plain_name in _CATEGORIES or re.fullmatch("[CLMNPSZ][a-z]?", name):
        wanted = tuple(_CATEGORIES.get(plain_name, [name]))
        return [codes for each, codes in _categories() if each.startswith(wanted)]
    if plain_name == "whitespace":
        return sorted([range(9, 14), range(0x85, 0x86), *_ranges("Z")], key=lambda each: each.start)
    if ascii_set := _POSIX.get("xdigit" if plain_name in ("asciihexdigit", "ahex") else plain_name):
        return [range(code, code + 1) for code in range(128) if re.match(f"[{ascii_set}]", chr(code))]
    # Python has no table of scripts, but the name of a script's letter holds the name of the script.
    script = f" {_SCRIPTS.get(name) or name.upper().replace('_', ' ')} "
    letters = (code for each, codes in _categories() if each[0] in "LM" for code in codes)
    members = (code for code in letters if script in f" {unicodedata.name(chr(code), '')}")
    runs = ([code for _, code in run] for _, run in groupby(enumerate(members), lambda pair: pair[1] - pair[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


@cache
def _categories() -> list[tuple[str, range]]:
    """All of Unicode, as runs of characters of one category."""
    import unicodedata

    runs, start = [], 0
    for category, run in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        end = start + sum(1 for _ in run)
        runs.append((category, range(start, end)))
        start = end
    return runs

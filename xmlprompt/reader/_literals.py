"""Values as models write them: JSON or Python literals, with the slips that lose nothing. Nothing is evaluated."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..schema import read_float, same_json
from ._dialects import DIALECTS, FURTHER_CALLS


class Text(str):
    """Unquoted text, such as a tag's body, whose type the schema decides."""


@dataclass(frozen=True)
class Unfit:
    """A value that can't be used. It holds its place, so that the values around it are kept."""

    value: Any
    reason: str
    fatal: bool = False  # no question can mend it


class Broken(Exception):
    """A call can't be read. `at` is how far reading got."""

    def __init__(self, reason: str, at: int, *, cut: bool = False) -> None:
        self.reason, self.at, self.cut = reason, at, cut


def cut_off(text: str) -> Broken:
    return Broken("the call was cut off before its end", len(text), cut=True)


def too_many_items(limit: int, at: int) -> Broken:
    return Broken(f"an array may have at most {limit:,} items", at)


SPACE = re.compile(r"\s*")
# The taught form's placeholder, if copied, is a comment too.
_SPACE_OR_COMMENT = re.compile(rf"(?:\s+|(?://|#)[^\n]*|{re.escape(FURTHER_CALLS)})*+")
_STRINGS = {
    quote: re.compile(rf"{quote}((?:[^\\{quote[0]}]++|\\.|(?!{quote}){quote[0]})*+){quote}", re.DOTALL)
    for quote in ('"""', "'''", '"', "'")
}
_RAW_QUOTES = tuple(quote for dialect in DIALECTS for quote in dialect.quotes)
_BARE = re.compile(r"""(?:[^\s,:=()\[\]{}"'<#/]|/(?!/)| ++(?=[\w*/+-]))++(?:\([^()"'\n]{0,80}\))?""")
# As in {city:New York,days:2}. With any spacing or punctuation at its edges, where it ends would be a guess.
_UNQUOTED_TEXT = re.compile(r"""(?<=\w:)[\w/][^\n,:\[\]{}"<]*+(?<!\s)(?=,\w++:|\})""")
_SET = re.compile(r"\{\s*+(?:" + "|".join(_STRINGS[quote].pattern for quote in "\"'") + r"|[\w.+-]++)\s*+[,}]")
_KEYWORD = re.compile(r"(\w+)\s*=")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", **{same: same for same in "\\/\"'"}}
# Valid escapes that are far more likely a backslash that was not doubled. The first branch skips those that were.
_UNDOUBLED = re.compile(
    r"\\\\|(?P<found>\\[bf][A-Za-z]"  # \frac, \beta, \bword\b, C:\files
    r"|\A[C-F]:\\[nrt][a-z]"  # C:\temp
    r"|\A(?:[G-Zc-z]:|\.\.?)(?=\\[rt]|.*\.[a-z]\w{0,3}\Z)(?:\\[nrt][\w.-]++)++\Z"  # .\tests, c:\new\test.py
    r"|\\(?:theta|times|tilde|triangle|tfrac|text(?:bf|it|rm|tt)|text(?=\{)|nabla|neq|notin|rho|rangle|rceil|rfloor"
    r"|right(?:arrow)?)(?![A-Za-z])"
    r"|(?<=[$ ])\\(?:nu|ne|neg|to|tau|tanh?)(?![A-Za-z])(?=[^$\\]{0,80}\$))"  # too short to tell outside a formula
)
_AMBIGUOUS = "has ambiguous backslashes; write each real backslash as two"
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


class Literals:
    """Reads from `at` onwards, and leaves `at` after what it read."""

    def __init__(self, text: str, at: int, max_depth: int, max_items: float = math.inf) -> None:
        self.text, self.at, self._max_depth, self._max_items = text, at, max_depth, max_items
        self.may_have_lost_quotes = False  # where they are special tokens, which a server strips
        self._is_python = False

    def value(self, depth: int = 0) -> Any:
        first = self._peek()
        if self._is_at_string():
            return self._string()
        if first not in _CLOSERS:
            token = self._bare()
            if token == "set()" and self._is_python:
                return []
            return _scalar(token)
        if depth > self._max_depth:
            raise Broken(f"it is nested more than {self._max_depth} levels deep", self.at)
        if first == "{" and not (self._is_python and _SET.match(self.text, self.at)):
            return self._object(depth)
        items: list[Any] = []
        for item in self.items(depth):
            self._append(items, item)
        return items

    def items(self, depth: int = 0) -> Iterator[Any]:
        """The items of the list that starts here, each read only when it is asked for."""
        closer, after_item = _CLOSERS[self._peek()], False
        self.at += 1
        while self._more(closer, after_item):
            yield self.value(depth + 1)
            after_item = True

    def call_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """The inside of a Python call, from just after its opening parenthesis."""
        self._is_python = True
        positional: list[Any] = []
        named: dict[str, Any] = {}
        while self._more(")", bool(positional or named)):
            if keyword := _KEYWORD.match(self.text, self.at):
                self.at = keyword.end()
                put(named, keyword[1], self.value(1))
            else:
                self._append(positional, self.value(1))
        return positional, named

    def _object(self, depth: int) -> dict[str, Any]:
        self.at += 1
        members: dict[str, Any] = {}
        # A closing tag where only the last brace is missing shows that the model had finished.
        while not (depth == 0 and members and self._peek(2) == "</") and self._more("}", bool(members)):
            key = self._string(is_key=True) if self._is_at_string() else self._bare()
            if self._peek() != ":" or isinstance(key, Unfit):
                raise self._unexpected("a name and a colon")
            self.at += 1
            put(members, key, self._unquoted_text() or self.value(depth + 1))
        return members

    def _unquoted_text(self) -> Text | None:
        found = self.may_have_lost_quotes and _UNQUOTED_TEXT.match(self.text, self.at)
        if not found or not isinstance(_scalar(found[0]), Unfit):
            return None
        self.at = found.end()
        return Text(found[0])

    def _append(self, items: list[Any], item: Any) -> None:
        if len(items) >= self._max_items:
            raise too_many_items(len(items), self.at)
        items.append(item)

    def _is_at_string(self) -> bool:
        is_raw = self._is_python and self.text.startswith(("r'", 'r"'), self.at)
        return self.text[self.at] in "\"'" or is_raw or self.text.startswith(_RAW_QUOTES, self.at)

    def _peek(self, length: int = 1) -> str:
        self.at = skip(_SPACE_OR_COMMENT, self.text, self.at)
        if self.at >= len(self.text):
            raise cut_off(self.text)
        return self.text[self.at : self.at + length]

    def _more(self, closer: str, after_item: bool) -> bool:
        following = self._peek()
        if after_item and following != closer:
            if following != ",":
                raise self._unexpected(f"a comma or {closer}")
            self.at += 1
            following = self._peek()
        if following == closer:
            self.at += 1
            return False
        return True

    def _bare(self) -> str:
        if not (found := _BARE.match(self.text, self.at)):
            raise self._unexpected("a value")
        self.at = found.end()
        return found[0].strip()

    def _string(self, *, is_key: bool = False) -> str | Unfit:
        is_raw = self.text[self.at] == "r"
        self.at += is_raw
        quote = next(quote for quote in (*_STRINGS, *_RAW_QUOTES) if self.text.startswith(quote, self.at))
        if quote in _RAW_QUOTES:
            start = self.at + len(quote)
            if (end := self.text.find(quote, start)) < 0:
                raise cut_off(self.text)
            self.at = end + len(quote)
            return self.text[start:end]
        if not (found := _STRINGS[quote].match(self.text, self.at)):
            raise cut_off(self.text)
        self.at, body = found.end(), found[1]
        if is_raw or "\\" not in body:
            return body
        if not is_key and any(each["found"] for each in _UNDOUBLED.finditer(body)):
            return Unfit(body, _AMBIGUOUS)
        return _unescape(body)

    def _unexpected(self, what: str) -> Broken:
        return Broken(f"it is not valid JSON: expected {what} at {self.text[self.at : self.at + 30]!r}", self.at)


def whole_value(text: str, max_depth: int, max_items: float = math.inf) -> Any:
    """The one value that the text is, or an Unfit."""
    if text.lstrip().startswith(("#", "//")):  # a comment belongs inside a call, not in a value of its own
        return Unfit(text, "it is no value")
    reader = Literals(text, 0, max_depth, max_items)
    try:
        value = reader.value()
    except Broken as error:
        return Unfit(text, error.reason)
    return Unfit(text, "it is more than one value") if text[reader.at :].strip() else value


def put(members: dict[str, Any], key: str, value: Any) -> None:
    if key in members and not same_json(members[key], value):
        value = Unfit(value, "was given twice, with different values")
    members[key] = value


def skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def number(text: str) -> int | float | None:
    if re.fullmatch(r"[-+]?[0-9]{1,1000}", text):
        return int(text)
    if len(text) < 1000 and re.fullmatch(r"[-+]?([0-9]++\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        value = read_float(text)
        if math.isfinite(value):
            return value
    return None


def _scalar(token: str) -> Any:
    if token.lower() in _WORDS:
        return _WORDS[token.lower()]
    value = number(token)
    if value is None:
        return Unfit(token, "is a name or an expression; write the value itself, and put text in quotes")
    if isinstance(value, int) and str(value) != token:  # 007 may be a postcode
        return Text(token)
    return value


def _unescape(body: str) -> str | Unfit:
    codes = {found[1] for found in _ESCAPE.finditer(body)}
    # A stray backslash, as in \d+ or C:\docs, is kept. But C:\docs\new may or may not hold a line end.
    has_stray = any(len(code) == 1 and code not in _ESCAPED for code in codes)
    if has_stray and any(len(code) > 1 or code in "ntrbf\\" for code in codes):
        return Unfit(body, _AMBIGUOUS)
    text = _ESCAPE.sub(_character_of, body)
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return Unfit(body, "holds half of a surrogate pair")


def _character_of(escape: re.Match[str]) -> str:
    if digits := escape[1][1:]:
        return chr(int(digits, 16))
    return _ESCAPED.get(escape[1], escape[0])

"""Values as models write them: in JSON, as Python literals or between tags. Nothing is evaluated."""

import json
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from ..schema import read_float, same_json
from ._dialects import DIALECTS, FURTHER_CALLS
from ._markers import BAR, TAG_START, Kind, classify_tag, landmark_at

SPACE = re.compile(r"\s*")


class Text(str):
    """Unquoted text, such as a tag's body, whose type the schema decides."""


class Repeated(list[Any]):
    """The values of a tag that was written more than once."""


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

    @classmethod
    def cut_off(cls, text: str) -> Self:
        return cls("the call was cut off before its end", len(text), cut=True)

    @classmethod
    def too_many_items(cls, limit: int, at: int) -> Self:
        return cls(f"an array may have at most {limit:,} items", at)


def put(members: dict[str, Any], key: str, value: Any) -> None:
    if key in members and not same_json(members[key], value):
        value = Unfit(value, "was given twice, with different values")
    members[key] = value


def skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def add_repeatable(members: dict[str, Any], key: str, value: Any) -> None:
    if key not in members:
        members[key] = value
    elif isinstance(members[key], Repeated):
        members[key].append(value)
    else:
        members[key] = Repeated([members[key], value])


# Literals, with the slips that lose nothing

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
_SHORT_OBJECT = 500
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
            return self._plain_json(depth) or self._object(depth)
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

    def _plain_json(self, depth: int) -> dict[str, Any] | None:
        """A short object that is clean JSON within the limits, as most calls are. `json` reads it much faster."""
        if depth > 1:  # or each level of a nested object would be read again
            return None
        try:
            members, length = _DECODER.raw_decode(self.text[self.at : self.at + _SHORT_OBJECT])
        except (ValueError, RecursionError):
            return None
        written = self.text[self.at : self.at + length]
        most_levels = depth + written.count("{") + written.count("[")
        if not members or "\\" in written or most_levels > self._max_depth or written.count(",") >= self._max_items:
            return None
        self.at += length
        return dict(members)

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
            raise Broken.too_many_items(len(items), self.at)
        items.append(item)

    def _is_at_string(self) -> bool:
        is_raw = self._is_python and self.text.startswith(("r'", 'r"'), self.at)
        return self.text[self.at] in "\"'" or is_raw or self.text.startswith(_RAW_QUOTES, self.at)

    def _peek(self, length: int = 1) -> str:
        self.at = skip(_SPACE_OR_COMMENT, self.text, self.at)
        if self.at >= len(self.text):
            raise Broken.cut_off(self.text)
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
                raise Broken.cut_off(self.text)
            self.at = end + len(quote)
            return self.text[start:end]
        if not (found := _STRINGS[quote].match(self.text, self.at)):
            raise Broken.cut_off(self.text)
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


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        put(members, key, value)
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_members, parse_int=_scalar, parse_float=_scalar, parse_constant=_scalar)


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


# Tags. This is no XML parser: bodies are raw text, and may hold any markup.

_TAG = re.compile(rf"""{TAG_START}{BAR}?(?P<rest>(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>"'])*+)>""")
_UNQUOTED = r"""[^\s"']++(?: ++(?![\w.:-]++\s*+=)[^\s"'=]++)*+"""
_ATTRIBUTE = re.compile(rf"""(?:^|(?<![\w.:-])([\w.:-]++))\s*+=\s*+(?:"([^"]*)"|'([^']*)'|({_UNQUOTED}))""")
_CDATA = re.compile(r"<!\[CDATA\[(?>(.*?)\]\]>)", re.DOTALL)
_ONLY_CDATA = re.compile(f"(?:{_CDATA.pattern})++", re.DOTALL)  # a value that holds "]]>" takes two sections
_VALUE_TAG = re.compile(r"<value>(?>(.*?)</value>)", re.DOTALL)


class Tag(NamedTuple):
    start: int
    end: int
    word: str
    kind: Kind | None
    closing: bool
    empty: bool  # as in <a/>
    rest: str

    def attributes(self) -> dict[str, Any]:
        """`<function=x>` counts as `<function name="x">`."""
        return {name or "name": Text("".join(values)) for name, *values in _ATTRIBUTE.findall(self.rest)}

    def is_tidy(self) -> bool:
        """Whether `attributes` leaves nothing out."""
        leftover, count = _ATTRIBUTE.subn("", self.rest)
        return not leftover.strip(" ,\t\n") and count == len(self.attributes())


def _tag(found: re.Match[str]) -> Tag:
    rest = found["rest"].rstrip()
    return Tag(*found.span(), found["word"], *classify_tag(found), rest.endswith("/"), rest.removesuffix("/"))


class Tags:
    """The tags of one text, paired up in a single pass that goes only as far as it has to."""

    def __init__(self, text: str, *, written: str = "") -> None:
        """`written` is the text before its CRLFs became LFs."""
        self.text, self._written = text, text
        self._lost_returns: list[int] = []
        # If every line end is a CRLF, that is the sender's way to end lines. If only some are, they were meant.
        if len(text) < len(written) < len(text) + text.count("\n"):
            self._written = written
            self._lost_returns = [found.start() - count for count, found in enumerate(re.finditer("\r\n", written))]
        self._unpaired = self.between(0, len(text))
        self._closers: dict[int, Tag] = {}
        self._open: dict[str, list[int]] = defaultdict(list)
        self._last_closed: dict[str, int] = {}  # a spare closer may still show that its value goes on

    def at(self, position: int) -> Tag | None:
        found = _TAG.match(self.text, position)
        return _tag(found) if found else None

    def between(self, start: int, end: int) -> Iterator[Tag]:
        return map(_tag, _TAG.finditer(self.text, start, end))

    def closer(self, opener: Tag) -> Tag | None:
        if opener.empty:
            return opener
        while opener.start not in self._closers or self._last_closed.get(opener.word.lower()) == opener.start:
            if not (tag := next(self._unpaired, None)):
                break
            self._pair(tag)
        return self._closers.get(opener.start)

    def after_closers(self, at: int, most: int = 6) -> int:
        """Where the next thing starts that is no closing tag or ending."""
        start = skip(SPACE, self.text, at)
        marker = self.at(start) or landmark_at(self.text, start)  # not every family's look like tags
        if most and marker and (marker.closing or marker.kind == "ending"):
            return self.after_closers(marker.end, most - 1)
        return start

    def as_written(self, start: int, end: int) -> str:
        """A stretch of the text, with the CRLFs that were meant."""
        start, end = (at + bisect_left(self._lost_returns, at) for at in (start, end))
        return self._written[start:end]

    def body(self, opener: Tag, end: int, *, is_open: bool = False) -> Text:
        """What stands between an opening tag and `end`, less the line ends that only set it on lines of its own."""
        body = self.as_written(opener.end, end)
        first, line_end, rest = body.partition("\n")
        is_set_apart = bool(line_end) and not first.strip()
        if is_set_apart:
            body = rest
        rest, line_end, last = body.rpartition("\n")
        if line_end and not last.strip() and (is_set_apart or is_open or last):
            body = rest
            if is_set_apart and first.endswith("\r"):
                body = body.removesuffix("\r")
        trimmed = body.strip()
        if _ONLY_CDATA.fullmatch(trimmed):
            return Text("".join(_CDATA.findall(trimmed)))
        wrapped = _VALUE_TAG.fullmatch(trimmed)
        if wrapped and not opener.rest.startswith("="):  # no family that writes <parameter=name> wraps its values
            return Text(wrapped[1])
        return Text(body)

    def value(self, opener: Tag, end: int, *, is_open: bool = False) -> Any:
        """An element's `value` attribute, or its body, or failing both its attributes as an object."""
        attributes, body = opener.attributes(), self.body(opener, end, is_open=is_open)
        if "value" in attributes:
            return attributes["value"]
        if not body.strip() and attributes.keys() - {"name", "type", "string"}:
            return attributes
        if opener.empty and "type" in attributes:
            return Unfit(None, "has no value")
        return body

    def elements(self) -> list[tuple[Tag, Any]] | None:
        """The text's top-level elements with their values; None if it holds anything else."""
        found, at = [], skip(SPACE, self.text, 0)
        while at < len(self.text):
            tag = self.at(at)
            closer = tag and self.closer(tag)
            if not tag or not closer:
                return None
            found.append((tag, self.value(tag, closer.start)))
            at = skip(SPACE, self.text, closer.end)
        return found

    def _pair(self, tag: Tag) -> None:
        word = tag.word.lower()
        if not tag.closing:
            if not tag.empty:
                self._open[word].append(tag.start)
                self._last_closed.pop(word, None)
        elif self._open[word]:
            self._last_closed[word] = self._open[word].pop()
            self._closers[self._last_closed[word]] = tag
        elif word in self._last_closed:
            opener = self._last_closed.pop(word)
            following = self.after_closers(self._closers[opener].end)
            if following < tag.start and not self.at(following):  # text goes on, so the first closer was part of it
                self._last_closed[word], self._closers[opener] = opener, tag

"""Tags as models write them. This is no XML parser: bodies are raw text, and may hold any markup."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._literals import SPACE, Text, Unfit, skip
from ._markers import BAR, TAG_START, Kind, classify_tag, landmark_at

_TAG = re.compile(rf"""{TAG_START}{BAR}?(?P<rest>(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>"'])*+)>""")
_UNQUOTED = r"""[^\s"']++(?: ++(?![\w.:-]++\s*+=)[^\s"'=]++)*+"""
_ATTRIBUTE = re.compile(rf"""(?:^|(?<![\w.:-])([\w.:-]++))\s*+=\s*+(?:"([^"]*)"|'([^']*)'|({_UNQUOTED}))""")
_CDATA = re.compile(r"<!\[CDATA\[(?>(.*?)\]\]>)", re.DOTALL)
_ONLY_CDATA = re.compile(f"(?:{_CDATA.pattern})++", re.DOTALL)  # a value that holds "]]>" takes two sections
_VALUE_TAG = re.compile(r"<value>(?>(.*?)</value>)", re.DOTALL)


class Repeated(list[Any]):
    """The values of a tag that was written more than once."""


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

    def end_of_closers(self, at: int, most: int = 6) -> int:
        """Where the closing tags and endings stop that follow this point, if any do."""
        start = skip(SPACE, self.text, at)
        marker = self.at(start) or landmark_at(self.text, start)  # not every family's look like tags
        if most and marker and (marker.closing or marker.kind == "ending"):
            return self.end_of_closers(marker.end, most - 1)
        return at

    def after_closers(self, at: int) -> int:
        """Where the next thing starts that is no closing tag or ending."""
        return skip(SPACE, self.text, self.end_of_closers(at))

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
            if self._is_within_value(self._closers[opener], tag):
                self._last_closed[word], self._closers[opener] = opener, tag

    def _is_within_value(self, closer: Tag, spare_closer: Tag) -> bool:
        at = self.after_closers(closer.end)
        return at < spare_closer.start and not self.at(at)


def add_repeatable(members: dict[str, Any], key: str, value: Any) -> None:
    if key not in members:
        members[key] = value
    elif isinstance(members[key], Repeated):
        members[key].append(value)
    else:
        members[key] = Repeated([members[key], value])

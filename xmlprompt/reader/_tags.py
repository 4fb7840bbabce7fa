"""Tags as models write them. This is no XML parser: bodies are raw text, and may hold any markup."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ._literals import Text, Unfit, skip
from ._markers import BAR, TAG_START, Kind, marker_of

_TAG = re.compile(rf"""{TAG_START}{BAR}?(?P<rest>(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>"'])*+)>""")
_UNQUOTED = r"""[^\s"']++(?: ++(?![\w.:-]++\s*+=)[^\s"'=]++)*+"""
_ATTRIBUTE = re.compile(rf"""(?:^|(?<![\w.:-])([\w.:-]++))\s*+=\s*+(?:"([^"]*)"|'([^']*)'|({_UNQUOTED}))""")
SPACE = re.compile(r"\s*")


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
    word, kind, closing = marker_of(found)
    return Tag(*found.span(), word, kind, closing, rest.endswith("/"), rest.removesuffix("/"))


class Tags:
    """The tags of one text, paired up in a single pass."""

    def __init__(self, text: str) -> None:
        self.text = text

    def at(self, position: int) -> Tag | None:
        found = _TAG.match(self.text, position)
        return _tag(found) if found else None

    def between(self, start: int, end: int) -> Iterator[Tag]:
        return map(_tag, _TAG.finditer(self.text, start, end))

    def closer(self, opener: Tag) -> Tag | None:
        return opener if opener.empty else self._closers.get(opener.start)

    def after_closers(self, at: int, most: int = 6) -> int:
        """Where the next thing starts that is no closing tag."""
        at = skip(SPACE, self.text, at)
        return self.after_closers(tag.end, most - 1) if most and (tag := self.at(at)) and tag.closing else at

    def body(self, opener: Tag, end: int) -> Text:
        """What stands between an opening tag and `end`, less one framing line end on each side."""
        body = self.text[opener.end : end]
        first, line_end, rest = body.partition("\n")
        body = rest if line_end and not first.strip() else body
        rest, line_end, last = body.rpartition("\n")
        body = rest if line_end and not last.strip() else body
        trimmed = body.strip()
        for opening, closing in (("<![CDATA[", "]]>"), ("<value>", "</value>")):
            if trimmed.startswith(opening) and trimmed.find(closing) == len(trimmed) - len(closing):
                return Text(trimmed[len(opening) : -len(closing)])
        return Text(body)

    def value(self, opener: Tag, end: int) -> Any:
        """An element's `value` attribute, or its body, or failing both its attributes as an object."""
        attributes, body = opener.attributes(), self.body(opener, end)
        if "value" in attributes:
            return attributes["value"]
        if not body.strip() and attributes.keys() - {"name", "type", "string"}:
            return attributes
        return Unfit(None, "has no value") if opener.empty and "type" in attributes else body

    def elements(self) -> list[tuple[Tag, Any]] | None:
        """The text's top-level elements with their values; None if it holds anything else."""
        found, at = [], 0
        while (at := skip(SPACE, self.text, at)) < len(self.text):
            if not (tag := self.at(at)) or not (closer := self.closer(tag)):
                return None
            found.append((tag, self.value(tag, closer.start)))
            at = closer.end
        return found

    @cached_property
    def _closers(self) -> dict[int, Tag]:
        closers: dict[int, Tag] = {}
        open_tags: dict[str, list[int]] = defaultdict(list)
        last_closed: dict[str, int] = {}
        for tag in self.between(0, len(self.text)):
            word = tag.word.lower()
            if not tag.closing:
                if not tag.empty:
                    open_tags[word].append(tag.start)
                    last_closed.pop(word, None)
            elif open_tags[word]:
                last_closed[word] = open_tags[word].pop()
                closers[last_closed[word]] = tag
            elif (opener := last_closed.pop(word, None)) is not None and self._is_within_value(closers[opener], tag):
                last_closed[word], closers[opener] = opener, tag
        return closers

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

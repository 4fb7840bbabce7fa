"""Tags as models write them. This is no XML parser: bodies are raw text, and may hold any markup."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ._literals import Text, skip

TAG_START = r"< {0,3}\|?(?P<closing>/?) {0,3}(?P<word>[^\W\d][\w.:-]{0,199}+)"
_TAG = re.compile(TAG_START + r"""\|?(?P<rest>(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>"'])*+)>""")
_ATTRIBUTE = re.compile(r"""(?:^|(?<![\w.:-])([\w.:-]++))\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
SPACE = re.compile(r"\s*")


class Tag(NamedTuple):
    start: int
    end: int
    word: str
    closing: bool
    empty: bool  # as in <a/>
    rest: str

    def attributes(self) -> dict[str, Text]:
        """`<function=x>` counts as `<function name="x">`."""
        pairs = _ATTRIBUTE.findall(self.rest)
        return {name or "name": Text("".join(values)) for name, *values in pairs}


def _tag(found: re.Match[str]) -> Tag:
    rest = found["rest"].rstrip()
    return Tag(*found.span(), found["word"], bool(found["closing"]), rest.endswith("/"), rest.removesuffix("/"))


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
        return self._closers.get(opener.start)

    def body(self, opener: Tag, end: int) -> Text:
        """What stands between an opening tag and `end`, less one framing line end on each side."""
        body = self.text[opener.end : end]
        first, line_end, rest = body.partition("\n")
        body = rest if line_end and not first.strip() else body
        rest, line_end, last = body.rpartition("\n")
        body = rest if line_end and not last.strip() else body
        if (trimmed := body.strip()).startswith("<![CDATA[") and trimmed.find("]]>") == len(trimmed) - 3:
            body = trimmed[len("<![CDATA[") : -len("]]>")]
        return Text(body)

    def elements(self) -> list[tuple[Tag, Text]] | None:
        """The text's top-level elements with their values; None if it holds anything else."""
        found, at = [], 0
        while (at := skip(SPACE, self.text, at)) < len(self.text):
            tag = self.at(at)
            closer = tag and (tag if tag.empty else self.closer(tag))
            if not tag or not closer:
                return None
            found.append((tag, tag.attributes().get("value", self.body(tag, closer.start))))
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
            elif (opener := last_closed.pop(word, None)) is not None and self._text_follows(closers[opener]):
                last_closed[word], closers[opener] = opener, tag  # the earlier closer was a part of the value
        return closers

    def _text_follows(self, tag: Tag) -> bool:
        return not self.at(skip(SPACE, self.text, tag.end))

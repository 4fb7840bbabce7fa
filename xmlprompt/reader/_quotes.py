"""Whether prose has a quotation open. A call can't be matched as one span with it, as calls hold quote marks too."""

import re

_CLOSERS = {'"': '"', "'": "'", "`": "`", "\u201c": "\u201d", "\u2018": "\u2019", "\u00ab": "\u00bb"}
_CLOSERS |= {f"<{tag}>": f"</{tag}>" for tag in ("code", "pre", "q", "blockquote")}
_MARKS = re.compile("|".join(map(re.escape, {*_CLOSERS, *_CLOSERS.values()})) + r"|\n *\n")
_LOOKAHEAD = 2000


class Quotes:
    def __init__(self, text: str) -> None:
        self._text = text
        self._closer = ""
        self._seen = 0

    def see(self, start: int, end: int) -> None:
        """Take note of a stretch of prose."""
        for mark in _MARKS.finditer(self._text, max(start, self._seen), min(end + 12, len(self._text))):
            if mark.start() >= end:
                break
            self._seen = mark.end()
            before, after = self._text[mark.start() - 1 : mark.start()], self._text[mark.end() : mark.end() + 1]
            if mark[0].startswith("\n") or (mark[0] == self._closer and not after.isalpha()):
                self._closer = ""
            elif not self._closer and not before.isalnum() and not (after == " " or after.isdigit()):
                self._closer = _CLOSERS.get(mark[0], "")  # not the mark in 12" or in don't

    @property
    def is_open(self) -> bool:
        return bool(self._closer)

    def close_after(self, at: int) -> bool:
        """Whether a quotation is open, and ends in the rest of this paragraph."""
        if not self.is_open:
            return False
        paragraph = self._text[at : at + _LOOKAHEAD].partition("\n\n")[0]
        return any(not rest[:1].isalpha() for rest in paragraph.split(self._closer)[1:])

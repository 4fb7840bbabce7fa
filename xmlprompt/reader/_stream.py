"""Showing a reply's prose while the reply is still arriving."""

from collections.abc import Collection

from ..limits import Limits
from ._markers import Landmark
from ._scanner import LOOKBEHIND, NeedsMoreText, NeedsWholeReply, Scanner


class StreamFilter(Scanner):
    """Lets prose through as soon as it is certain, and holds back everything from the first possible call."""

    is_whole = False

    def __init__(self, tool_names: Collection[str] | None, limits: Limits | None = None) -> None:
        self.has_shown = False
        self._shown: list[str] = []  # since the last time that it all turned out to be reasoning
        self._blank: list[str] = []  # a reply's text is trimmed, so whitespace waits for what follows it
        self._ready: list[str] = []
        self._carriage_return = ""  # it may be half of a line end
        self._received = 0
        self._max_chars = (limits or Limits()).reply_chars if tool_names is not None else None
        self._is_holding = self._is_in_data = False
        super().__init__("", tool_names)

    def feed(self, piece: str) -> str:
        """Take the next piece of the reply, and give what can be shown now."""
        if self._is_holding:
            return ""
        self._append(piece)
        try:
            self.scan()
        except NeedsMoreText:
            pass
        except NeedsWholeReply:
            self._is_holding = True
        ready, self._ready = "".join(self._ready), []
        return ready

    def rest(self, final_text: str) -> str:
        """What remains to show. If what was shown turned out to be reasoning, that is all of the text."""
        shown = "".join(self._shown)
        if shown and final_text.startswith(shown):
            return final_text[len(shown) :]
        return "\n\n" + final_text if final_text and self.has_shown else final_text

    def _append(self, piece: str) -> None:
        """Add to the text, and forget what no rule looks back at, so that a piece costs the same however late it is."""
        before, self._received = self._received, self._received + len(piece)
        if self._max_chars is not None:
            piece = piece[: max(self._max_chars - before, 0)]
        piece = self._carriage_return + (piece if before else piece.removeprefix("\ufeff"))
        self._carriage_return = "\r" if piece.endswith("\r") else ""
        forgotten = max(self.at - LOOKBEHIND, 0)
        self.text = self.text[forgotten:] + piece.removesuffix("\r").replace("\r\n", "\n")
        self.at -= forgotten

    def _start_over(self, at: int, *, after_reasoning: bool = True) -> None:
        super()._start_over(at, after_reasoning=after_reasoning)
        self._shown, self._blank = [], []

    def _add_prose(self, end: int, *, is_quoted: bool) -> None:
        text = self.text[self.at : end]
        if words := text.rstrip():
            if self._shown:
                self._shown.append("".join(self._blank) + words)
            else:
                self._shown.append(words.lstrip())
                self._ready.append("\n\n" if self.has_shown else "")
            self._ready.append(self._shown[-1])
            self._blank, self.has_shown = [], True
        self._blank.append(text[len(words) :])

    def _read_markup(self, landmark: Landmark) -> None:
        raise NeedsWholeReply

    def _read_literal(self) -> None:
        if self.reads_calls:
            raise NeedsWholeReply
        self._is_in_data = True

    def _visit(self, landmark: Landmark) -> None:
        if self._is_in_data and landmark.kind:
            raise NeedsWholeReply  # only the whole shows whether it is inside a string
        super()._visit(landmark)

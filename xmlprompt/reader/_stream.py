"""Reading a reply as it arrives, to show its words and its reasoning early."""

from collections.abc import Collection

from ..limits import Limits
from ._markers import Landmark
from ._scanner import LOOKBEHIND, NeedsMoreText, NeedsWholeReply, Scanner, TagTest, no_tag


class StreamFilter(Scanner):
    """Lets prose through as soon as it is certain, and holds back everything from the first possible call."""

    is_whole = False

    def __init__(self, tool_names: Collection[str] | None, limits: Limits, is_asked_for: TagTest = no_tag) -> None:
        self.has_shown = False
        self._shown: list[str] = []  # since the last time that it all turned out to be reasoning
        self._blank: list[str] = []  # a reply's text is trimmed, so whitespace waits for what follows it
        self._ready: list[str] = []
        self._carriage_return = ""  # it may be half of a line end
        self._received = self._reasoning_given = 0
        self._max_chars = limits.reply_chars
        self._is_holding = self._is_in_data = False
        super().__init__("", tool_names, is_asked_for)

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

    def new_reasoning(self, whole: str = "") -> str:
        """The reasoning since this was last asked. At the end, give that of the whole reply, to get the rest."""
        if whole:
            seen = "".join(self.reasoning)
            if whole.startswith(seen):
                self._add_reasoning(whole.removeprefix(seen))
        start, self._reasoning_given = self._reasoning_given, len(self.reasoning)
        return "".join(self.reasoning[start:])

    def rest(self, final_text: str) -> str:
        """What remains to show. If what was shown turned out to be reasoning, that is all of the text."""
        shown = "".join(self._shown)
        if shown and final_text.startswith(shown):
            return final_text[len(shown) :]
        if final_text and self.has_shown:
            return "\n\n" + final_text
        return final_text

    def _append(self, piece: str) -> None:
        """Add to the text, and forget what no rule looks back at, so that a piece costs the same however late it is."""
        before, self._received = self._received, self._received + len(piece)
        if self.reads_calls:
            piece = piece[: max(self._max_chars - before, 0)]
        if not before:
            piece = piece.removeprefix("\ufeff")
        piece = self._carriage_return + piece
        self._carriage_return = "\r" if piece.endswith("\r") else ""
        forgotten = max(self.at - LOOKBEHIND, 0)
        self.text = self.text[forgotten:] + piece.removesuffix("\r").replace("\r\n", "\n")
        self.at -= forgotten

    def _start_over(self, at: int, *, after_reasoning: bool = True) -> None:
        super()._start_over(at, after_reasoning=after_reasoning)
        self._shown, self._blank = [], []

    def _text_so_far(self) -> str:
        return "".join([*self._shown, *self._blank])

    def _add_prose(self, end: int) -> None:
        text = self.text[self.at : end]
        if words := text.rstrip():
            if self._shown:
                self._shown.append("".join(self._blank) + words)
            else:
                self._shown.append(words.lstrip())
                if self.has_shown:
                    self._ready.append("\n\n")
            self._ready.append(self._shown[-1])
            self._blank, self.has_shown = [], True
        self._blank.append(text[len(words) :])

    def _read_markup(self, landmark: Landmark) -> None:
        raise NeedsWholeReply

    def _read_literal(self) -> bool:
        raise NeedsWholeReply

    def _read_data(self) -> None:
        self._is_in_data = True

    def _visit(self, landmark: Landmark) -> None:
        if self._is_in_data and landmark.kind not in (None, "literal"):
            raise NeedsWholeReply  # only the whole shows whether it is inside a string
        super()._visit(landmark)

"""Lets a streamed reply's prose through as it comes, and holds back all from the first possible call."""

import re
from collections.abc import Collection

from ._markers import LANDMARK, OLD_MARKER, RESULT_LEAD, Marker, Names, marker_of, reasoning_tag

_LOOKAHEAD = 256
_SUSPECT = re.compile(r"[<\[|]|(?<=\n)[R{]")
_UNFINISHED = re.compile(
    r"(?:<[ |\uff5c/]*[\w.:\u2581\uff5c-]*[| ]*"
    r"|\[/?\w*|\| *\w* *|\{ *\"?\w*\"? *|R\w*(?: \w*(?: \S* *)?)?)\Z"
)
_OPENING = re.compile(r"(?:`+[\w-]*\s+|`+)?(?:\[\s*)?(?P<word>[\w.-]*)(?P<next>.?)", re.DOTALL)


class StreamFilter:
    def __init__(self, tool_names: Collection[str] | None) -> None:
        self._reads_calls = tool_names is not None
        self._names = Names(tool_names or ())
        self._spellings = [prefix + name.lower() for name in tool_names or () for prefix in ("", "functions.")] + [""]
        self._held = "\n"  # its first character is already dealt with, and only shows where lines start
        self._shown: list[str] = []
        self._blank: list[str] = []  # a reply's text is trimmed, so whitespace waits for what follows it
        self._is_shut = False
        self._reasoning: Marker | None = None

    def feed(self, piece: str) -> str:
        if self._is_shut:
            return ""
        text, at, passed = self._held + piece, 1, []
        while not self._is_shut:
            if self._reasoning:
                if not (found := reasoning_tag(text, at)):
                    at = max(at, len(text) - _LOOKAHEAD)
                    break
                at, self._reasoning = found[2], None if found[0].closes(self._reasoning) else self._reasoning
                continue
            if not self._shown:
                at = len(text) - len(text[at:].lstrip("\ufeff").lstrip())
                if not self._opens_as_prose(text[at : at + _LOOKAHEAD]):
                    break
            suspect = _SUSPECT.search(text, at)
            passed.append(self._show(text[at : suspect.start() if suspect else None]))
            at = suspect.start() if suspect else len(text)
            if not suspect or (len(text) - at < _LOOKAHEAD and self._may_grow_into_marker(text[at:])):
                break
            if found := reasoning_tag(text, at, at + 1):
                at, self._reasoning, self._is_shut = found[2], found[0], found[0].closing
            elif self._is_marker(text, at):
                self._is_shut = True
            else:
                passed.append(self._show(text[at]))
                at += 1
        self._held = text[at - 1 :]
        return "".join(passed)

    @property
    def has_shown(self) -> bool:
        return bool(self._shown)

    def rest(self, final_text: str) -> str:
        """What remains to show. If what was shown turned out to be reasoning, that is all of the text."""
        shown = "".join(self._shown)
        return final_text[len(shown) :] if final_text.startswith(shown) else final_text and "\n\n" + final_text

    def _show(self, text: str) -> str:
        words = text.rstrip()
        if words:
            self._shown.append(("".join(self._blank) + words).replace("\r\n", "\n"))
            self._blank.clear()
        self._blank.append(text[len(words) :])
        return self._shown[-1] if words else ""

    def _opens_as_prose(self, head: str) -> bool:
        """A whole reply can be a call with no marker, so its first word decides."""
        opening = _OPENING.match(head)
        if not self._reads_calls or not opening:
            return True
        word, following = opening["word"], opening["next"]
        may_name_tool = "[" in head or any(name.startswith(word.lower()) for name in self._spellings)
        if len(head) < _LOOKAHEAD and ((may_name_tool and not following) or re.fullmatch(r"`+[\w-]*\s*", head)):
            return False
        is_call = following == "(" and bool(self._names.find_tool(word) or "[" in opening[0])
        is_literal = not word and (
            following == "{"
            or (following in ('"', "]") and "[" in opening[0])
            or (following == "<" and head.startswith("`"))
        )
        self._is_shut = is_call or is_literal or (following == "{" and head.startswith("`"))
        return not self._is_shut

    @staticmethod
    def _may_grow_into_marker(tail: str) -> bool:
        if tail[0] == "R" and not RESULT_LEAD.startswith(tail[: len(RESULT_LEAD)]):
            return False
        if tail[0] == "|" and not OLD_MARKER.lower().startswith(tail[1:].strip().lower()):
            return False
        return bool(_UNFINISHED.match(tail))

    def _is_marker(self, text: str, at: int) -> bool:
        landmark = LANDMARK.match(text, at)
        if not landmark:
            return False
        word, kind, _ = marker_of(landmark)
        return kind == "reasoning" or (self._reads_calls and bool(not word or kind or self._names.find_tool(word)))

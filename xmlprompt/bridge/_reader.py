"""One pass over a reply, which parts what is for the user from reasoning and calls."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..tools._tool import Tool
from ._frames import Attempt, Echo, Frames
from ._limits import Limits
from ._literals import Broken, cut_off, skip
from ._markers import FRAMES, LANDMARK, kind_of, marker_of, next_reasoning_marker
from ._tags import SPACE, Tag

_OPENING_FENCE = re.compile(r"\s*+(?:`{3,}+[\w-]*+(?=\s)|`++)?\s*+")
_CALL_START = re.compile(r"\[?\s*+(?:\{|[\w.-]++\()")
_OPEN_QUOTE = re.compile(r"""(?:^|[\s(:])(?:["“][^"”\n]*|['‘])\Z""")  # noqa: RUF001
_CLOSE_QUOTE = re.compile(r"""[^"”\n]{0,200}["”]|['’]""")  # noqa: RUF001


class Reading(NamedTuple):
    text: str
    attempts: list[Attempt]
    echoes_result: bool = False


def read(reply: str, tools: Mapping[str, Tool] | None, limits: Limits) -> Reading:
    """With `tools` None, nothing is a call, and only reasoning is taken out."""
    if len(reply) > limits.reply_chars and tools is not None:
        return Reading("", [Attempt("", {}, f"the reply is longer than {limits.reply_chars:,} characters")])
    reader = _Reader(normalized(reply), tools, limits)
    reader.scan()
    if reader.calls_seen > limits.calls and reader.attempts:
        reader.attempts = [Attempt("", {}, f"a reply may hold at most {limits.calls} calls")]
    return Reading("".join(reader.prose).strip(), reader.attempts, reader.echoes_result)


def normalized(reply: str) -> str:
    return reply.replace("\r\n", "\n").replace("\ufeff", "", reply.startswith("\ufeff"))


class _Reader:
    def __init__(self, text: str, tools: Mapping[str, Tool] | None, limits: Limits) -> None:
        self.text, self.limits, self.reads_calls = text, limits, tools is not None
        self.frames = Frames(text, tools or {}, limits.depth, limits.calls)
        self.prose: list[str] = []
        self.attempts: list[Attempt] = []
        self.echoes_result = self.has_prose = self.has_markup = False
        self.calls_seen = self.at = self.read_up_to = 0

    def scan(self) -> None:
        self._whole_reply()
        while self.calls_seen <= self.limits.calls and (landmark := LANDMARK.search(self.text, self.at)):
            self._keep(landmark.start())
            self._visit(landmark)
        if self.calls_seen <= self.limits.calls:
            self._keep(len(self.text))

    def _keep(self, end: int) -> None:
        self.prose.append(piece := self.text[self.at : end])
        self.has_prose = self.has_prose or bool(piece.strip())
        self.at = end

    def _take(self, attempts: list[Attempt], end: int) -> None:
        self.attempts += attempts
        self.calls_seen += len(attempts)
        self.at, self.has_markup = end, True

    def _visit(self, landmark: re.Match[str]) -> None:
        word, closing = marker_of(landmark)
        kind = kind_of(word) if word else "result" if landmark["result"] else None
        is_tool = bool(word) and self.frames.tool_name(word) is not None
        is_frame = is_tool or kind in (*FRAMES, "tool list")
        if landmark["fence"]:
            self._fence(landmark)
        elif kind == "reasoning" and not is_tool:
            self._reasoning(landmark)
        elif not self.reads_calls:
            self._keep(landmark.end())
        elif landmark["old"]:
            name = landmark["old_name"]
            self._take([Attempt(name or "", {}, "" if name else "the marker names no tool")], landmark.end())
        elif kind == "result" and not closing and not is_tool:
            self._result(landmark)
        elif kind == "end" or (closing and self.has_markup and is_frame):
            tag = self.frames.tags.at(self.at)
            self.at = tag.end if tag else landmark.end()
        elif not closing and is_frame:
            self._frame(landmark)
        elif self.has_markup and landmark["word"] and landmark.end() == len(self.text):
            self.at = landmark.end()  # the stump of a closing tag
        else:
            self._keep(landmark.end())

    def _whole_reply(self) -> None:
        """A call with no marker counts only when the reply holds nothing else."""
        start = skip(_OPENING_FENCE, self.text, self.at)
        if not self.reads_calls or start < self.read_up_to or not _CALL_START.match(self.text, start):
            return
        try:
            found = self.frames.literal_calls(start, marked=False)
        except Echo:
            found = None
        except Broken as error:
            self.read_up_to = error.at
            if self.frames.begins_like_call(start) and (error.cut or self.text.rstrip().endswith(tuple("}])`>"))):
                self._refuse(error, start)
            return
        if found and (self._is_end(found[1]) or len(found[0]) > self.limits.calls):
            self._take(*found)
        elif (end := self.frames.reached) > start and start == skip(SPACE, self.text, self.at):
            self.echoes_result = bool((mark := LANDMARK.match(self.text, start)) and mark["result"])
            self._keep(end)  # markup in its strings is data
        self.read_up_to = self.frames.reached

    def _is_end(self, at: int) -> bool:
        at = skip(SPACE, self.text, at)
        landmark = LANDMARK.match(self.text, at)
        word, closing = marker_of(landmark) if landmark else ("", False)
        ends = kind_of(word) in ("result", "end") or closing or bool(landmark and landmark["result"])
        return at == len(self.text) or ends

    def _fence(self, landmark: re.Match[str]) -> None:
        """A fence quotes what it holds, unless the reply is nothing but fenced calls."""
        if self.reads_calls and not self.has_prose and self._fenced_calls(landmark.end()):
            return
        close = self.text.find(landmark["fence"], landmark.end())
        marker = next_reasoning_marker(self.text, landmark.end()) if close < 0 else None
        if marker and marker["closing"]:
            self._restart(marker.end())
        else:
            self._keep(len(self.text) if close < 0 else close + len(landmark["fence"]))

    def _fenced_calls(self, at: int) -> bool:
        attempts: list[Attempt] = []
        while at >= self.read_up_to and len(attempts) <= self.limits.calls:
            start = skip(_OPENING_FENCE, self.text, skip(_OPENING_FENCE, self.text, at))
            if start == len(self.text) and attempts:
                self._take(attempts, start)
                return True
            tag = self.frames.tags.at(start)
            if not tag or not (self.frames.tool_name(tag.word) or kind_of(tag.word) in FRAMES):
                break
            try:
                found = ([], tag.end) if tag.closing else self.frames.frame(tag, [], sure=True)
            except Echo:
                break
            except Broken as error:
                self._refuse(error, start)
                return True
            if not found:
                break
            attempts, at = attempts + found[0], found[1]
        self.read_up_to = max(at, self.read_up_to)
        return False

    def _reasoning(self, landmark: re.Match[str]) -> None:
        marker = next_reasoning_marker(self.text, self.at, anchored=True)
        if not marker:
            self._keep(landmark.end())
        elif marker["closing"]:  # the opening tag was in the prompt
            self._restart(marker.end())
        else:
            while marker and not marker["closing"]:
                marker = next_reasoning_marker(self.text, marker.end())
            self.at = marker.end() if marker else len(self.text)
            if not self.has_prose:
                self._whole_reply()

    def _restart(self, at: int) -> None:
        """All so far turns out to have been reasoning."""
        self.prose, self.attempts, self.at = [], [], at
        self.has_prose = self.has_markup = self.echoes_result = False
        self._whole_reply()

    def _discard_rest(self, at: int) -> None:
        marker = next_reasoning_marker(self.text, at)
        if marker and marker["closing"]:
            self.at = marker.start()
        else:
            self.at = len(self.text)

    def _refuse(self, error: Broken, start: int) -> None:
        """Where a broken call ends is unknown, so what looks like a later call may be inside one of its values."""
        problem = error.reason if error.cut else f"{error.reason}. Anything after it was not read"
        self._take([Attempt(self.frames.name_near(start), {}, problem)], len(self.text))
        if not error.cut:
            self._discard_rest(start)

    def _result(self, landmark: re.Match[str]) -> None:
        if self.attempts:
            self._discard_rest(self.at)
        else:
            self.echoes_result = self.echoes_result or '"success"' in self.text[self.at : self.at + 300]
            self._keep(landmark.end())

    def _frame(self, landmark: re.Match[str]) -> None:
        start, tag = self.at, self.frames.tags.at(self.at)
        before = self.prose[-1][-200:]
        starts_line = not before.rpartition("\n")[2].strip()
        end = tag.end if tag else landmark.end()
        sure = starts_line or self.text[end : end + 1] not in " ,.;"
        try:
            found = self._read_frame(landmark, tag, sure)
        except Echo:
            closer = tag and self.frames.tags.closer(tag)
            self._keep(closer.end if closer else max(self.frames.reached, landmark.end()))
        except Broken as error:
            self._refuse(error, start)
        else:
            if not found:
                self._keep(landmark.end())
            elif _OPEN_QUOTE.search(before) and _CLOSE_QUOTE.match(self.text, self._after_closers(found[1])):
                self._keep(found[1])
            else:
                self._take(*found)

    def _read_frame(self, landmark: re.Match[str], tag: Tag | None, sure: bool) -> tuple[list[Attempt], int] | None:
        if landmark["bracket"]:
            return self.frames.after_marker(landmark.end(), [], sure=sure)
        if not tag:
            is_frame = kind_of(landmark["word"]) == "frame" or self.text.startswith("=", landmark.end())
            if (is_frame or self.frames.tool_name(landmark["word"])) and self.text[self.at + 1] != " ":
                is_cut = self.text.find(">", self.at) < 0
                raise cut_off(self.text) if is_cut else Broken("its opening tag is malformed", self.at)
            return None
        if kind_of(tag.word) != "tool list" or self.frames.tool_name(tag.word):
            return self.frames.frame(tag, [], sure=sure)
        if '"arguments"' not in self.text[tag.end : tag.end + 300]:
            raise Echo
        return self.frames.literal_calls(tag.end, marked=True)

    def _after_closers(self, at: int) -> int:
        while (tag := self.frames.tags.at(skip(SPACE, self.text, at))) and tag.closing:
            at = tag.end
        return at

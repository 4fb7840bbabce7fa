"""One pass over a reply, which parts what is for the user from reasoning and calls."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..limits import Limits
from ..tools import Tool
from ._frames import Found, Frames
from ._literals import Broken, cut_off, skip
from ._markers import FRAMES, LANDMARK, Marker, classify, marker_of, reasoning_tag
from ._objects import Attempt, Echo
from ._quotes import Quotes
from ._tags import SPACE, Tag

_FENCES = re.compile(r"(?:\s++|`{3,}+[\w-]*+(?=\s)|`++)*+")
_CALL_START = re.compile(r"\[?\s*+(?:\{|[\w.-]++\()|\[\s*+\"")
_EMPTY_LIST = re.compile(r"(?:`++\w*+\s*+)?(?:<\w++>\s*+)?\[\s*+\]\s*+(?:</\w++>\s*+)?`*+")
_AFTER_MENTION = tuple(" ,.;:)\"'")


class Reading(NamedTuple):
    text: str
    attempts: list[Attempt]
    echoes_result: bool = False
    declines: bool = False  # an empty list of calls, and no words


def read(reply: str, tools: Mapping[str, Tool] | None, limits: Limits) -> Reading:
    """With `tools` None, nothing is a call, and only reasoning is taken out."""
    if len(reply) > limits.reply_chars and tools is not None:
        return Reading("", [Attempt("", {}, f"the reply is longer than {limits.reply_chars:,} characters")])
    reader = _Reader(reply.removeprefix("\ufeff").replace("\r\n", "\n"), tools, limits)
    reader.scan()
    if len(reader.attempts) > limits.calls:
        reader.attempts = [Attempt("", {}, f"a reply may hold at most {limits.calls} calls")]
    text = "".join(reader.prose).strip()
    is_wordless = _EMPTY_LIST.fullmatch(text) if text else reader.has_markup
    return Reading(text, reader.attempts, reader.echoes_result, bool(tools and is_wordless and not reader.attempts))


class _Reader:
    def __init__(self, text: str, tools: Mapping[str, Tool] | None, limits: Limits) -> None:
        self.text, self.limits, self.reads_calls = text, limits, tools is not None
        self.frames = Frames(text, tools or {}, limits)
        self.tags = self.frames.tags
        self.read_up_to = 0  # by a failed try at a whole reply, which must not start over
        self.refusals = 0
        self.unclosed: set[str] = set()

    def scan(self) -> None:
        self._start_over(0)
        while len(self.attempts) <= self.limits.calls:
            landmark = LANDMARK.search(self.text, self.at)
            self._keep(landmark.start() if landmark else len(self.text))
            if not landmark:
                break
            self._visit(landmark)

    def _start_over(self, at: int) -> None:
        """Also called when all before `at` turns out to have been reasoning, whose opening tag was in the prompt."""
        self.prose: list[str] = []
        self.attempts: list[Attempt] = []
        self.at, self.quotes = at, Quotes(self.text)
        self.has_prose = self.has_markup = self.echoes_result = self.follows_result = False
        self._whole_reply()

    def _keep(self, end: int, *, is_quoted: bool = False) -> None:
        if not is_quoted:
            self.quotes.see(self.at, end)
        self.prose.append(piece := self.text[self.at : end])
        self.has_prose = self.has_prose or bool(piece.strip())
        self.at = end

    def _take(self, attempts: list[Attempt], end: int) -> None:
        self.attempts += [] if self.follows_result else attempts
        self.at, self.has_markup = len(self.text) if self.follows_result else end, True

    def _starts_line(self) -> bool:
        return not self.text[max(self.at - 200, 0) : self.at].rpartition("\n")[2].strip() or not self.has_prose

    def _lone_closer(self, start: int, end: int | None = None) -> int | None:
        """Where reasoning ends in this stretch without having begun."""
        found = reasoning_tag(self.text, start, end)
        return found[2] if found and found[0].closing and self.text[found[1] - 1] != "`" else None

    def _visit(self, landmark: re.Match[str]) -> None:
        word, kind, closing = marker = marker_of(landmark)
        is_tool = bool(word) and self.frames.tool_name(word) is not None
        is_frame = is_tool or kind in (*FRAMES, "tool list")
        if landmark["fence"]:
            self._fence(landmark)
        elif landmark["quoted"]:
            self._quotation(landmark.end())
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
            self.at = tag.end if (tag := self.tags.at(self.at)) else landmark.end()
            if not self.has_prose and not self.attempts:  # a token that we don't know may have announced a call
                self._whole_reply()
        elif is_frame and not closing:
            self._frame(landmark, marker)
        elif self.has_markup and word and landmark.end() == len(self.text):
            self.at = landmark.end()  # the stump of a closing tag
        else:
            self._keep(landmark.end())

    def _whole_reply(self) -> None:
        """A call with no marker counts only when the reply holds nothing else."""
        start = skip(_FENCES, self.text, self.at)
        if start < self.read_up_to or not _CALL_START.match(self.text, start):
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
        self.read_up_to = self.frames.reached
        if found and self.reads_calls and (self._is_end(found[1]) or len(found[0]) > self.limits.calls):
            self._take(*found)
        elif self.frames.reached > start == skip(SPACE, self.text, self.at):
            self.echoes_result = bool((mark := LANDMARK.match(self.text, start)) and mark["result"])
            self._keep(self.frames.reached, is_quoted=True)  # markup in its strings is data

    def _is_end(self, at: int) -> bool:
        at = skip(SPACE, self.text, at)
        if not (landmark := LANDMARK.match(self.text, at)):
            return at == len(self.text)
        marker = classify(landmark["language"]) if landmark["fence"] else marker_of(landmark)
        return marker.kind in ("result", "end") or marker.closing

    def _quotation(self, end: int) -> None:
        """A stray quote mark in reasoning must not hide its end, or the drafts before it would run."""
        if self.attempts and (after := self._lone_closer(self.at, end)):
            self._start_over(after)
        else:
            self._keep(end, is_quoted=True)

    def _fence(self, landmark: re.Match[str]) -> None:
        """A fence quotes what it holds, unless the reply is nothing but fenced calls."""
        if self.attempts and classify(landmark["language"]).kind == "result":
            self._discard_rest(self.at)
        elif not (self.reads_calls and not self.has_prose and self._fenced_calls(landmark.end())):
            fence = landmark["fence"][:16]
            close = re.compile(rf"(?m)^ *+{fence}|{fence} *+$").search(self.text, landmark.end())
            if not close and (after := self._lone_closer(self.at)):
                self._start_over(after)
            else:
                self._quotation(close.end() if close else len(self.text))

    def _fenced_calls(self, at: int) -> bool:
        attempts: list[Attempt] = []
        while at >= self.read_up_to and len(attempts) <= self.limits.calls:
            start = skip(_FENCES, self.text, at)
            tag = self.tags.at(start)
            if attempts and not (tag and tag.closing) and self._is_end(start):
                self._take(attempts, start)
                return True
            try:
                found = (
                    tag and self.frames.is_frame(tag) and (([], tag.end) if tag.closing else self._tag_frame(tag, True))
                )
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
        if not (found := reasoning_tag(self.text, self.at, self.at + 1)):
            self._keep(landmark.end())
            return
        marker, _, end = found
        if marker.closing:
            self._start_over(end)
        elif after := self._end_of_reasoning(marker, end):
            self.at = after
            if not self.has_prose:
                self._whole_reply()
        elif not self._starts_line() and self.text.startswith(_AFTER_MENTION, end):
            self._keep(end)
        else:
            self.at = len(self.text)

    def _end_of_reasoning(self, opener: Marker, at: int) -> int | None:
        while opener.word.lower() not in self.unclosed and (found := reasoning_tag(self.text, at)):
            marker, _, at = found
            if marker.closes(opener):
                return at
        self.unclosed.add(opener.word.lower())
        return None

    def _discard_rest(self, at: int) -> None:
        found = reasoning_tag(self.text, at)
        self.at = found[1] if found and found[0].closing and self.refusals <= self.limits.calls else len(self.text)

    def _refuse(self, error: Broken, start: int) -> None:
        """Where a broken call ends is unknown, so what looks like a later call may be inside one of its values."""
        if error.cut and self._lone_closer(start):
            self.attempts = [attempt._replace(problem="it may be a draft in reasoning") for attempt in self.attempts]
        problem = error.reason if error.cut else f"{error.reason}. Anything after it was not read"
        self._take(
            [Attempt(self.frames.name_near(start), {}, problem, self.text[start : min(error.at + 40, start + 2000)])],
            len(self.text),
        )
        self.refusals += 1
        if not error.cut:
            self._discard_rest(start)

    def _result(self, landmark: re.Match[str]) -> None:
        """What follows a made-up result rests on it, so no call there counts."""
        tag = self.tags.at(self.at)
        closer = tag and self.tags.closer(tag)
        starts_line = self.at == 0 or self.text[self.at - 1] == "\n"
        is_result = '"success"' in self.text[self.at : self.at + 300] and (starts_line or bool(closer))
        if self.attempts:
            self._discard_rest(self.at)
        elif closer and tag and (is_result or "_" in tag.word):
            self.at, self.echoes_result, self.follows_result = closer.end, True, True
        elif is_result and landmark[0].startswith("R"):
            line_end = self.text.find("\n", self.at)
            self.at, self.echoes_result, self.follows_result = len(self.text) if line_end < 0 else line_end, True, True
        else:
            self.echoes_result = self.echoes_result or is_result
            self._keep(landmark.end())

    def _frame(self, landmark: re.Match[str], marker: Marker) -> None:
        start, tag = self.at, self.tags.at(self.at)
        is_set_apart = self._starts_line() and tag and self.tags.closer(tag)
        sure = not self.text.startswith(_AFTER_MENTION, tag.end if tag else landmark.end()) or bool(is_set_apart)
        try:
            if tag:
                found = self._tag_frame(tag, sure)
            elif landmark["bracket"]:
                found = self.frames.after_marker(landmark.end(), [], sure=sure)
            elif self.text[start + 1] != " " and (
                marker.kind in ("frame", None) or self.text.startswith("=", landmark.end())
            ):
                raise cut_off(self.text) if self.text.find(">", start) < 0 else Broken("its tag is malformed", start)
            else:
                found = None
        except Echo:
            closer = tag and self.tags.closer(tag)
            self._keep(max(closer.end if closer else self.frames.reached, landmark.end()), is_quoted=True)
        except Broken as error:
            self._refuse(error, start)
        else:
            if not found:
                self._keep(landmark.end())
            elif self.quotes.close_after(found[1]):
                self._keep(found[1], is_quoted=True)
            else:
                self._take(*found)

    def _tag_frame(self, tag: Tag, sure: bool) -> Found | None:
        if tag.kind == "tool list" and not self.frames.tool_name(tag.word):
            if '"arguments"' not in (head := self.text[tag.end : tag.end + 300]) or '"description"' in head:
                raise Echo
            return self.frames.literal_calls(tag.end, marked=True)
        found = self.frames.frame(tag, [], sure=sure)
        if found:
            self._check_nothing_is_left(tag, found[1])
        return found

    def _check_nothing_is_left(self, opener: Tag, end: int) -> None:
        """Text between a call and its frame's end may be an argument, which must not be dropped."""
        at = self.tags.after_closers(end)
        following = self.tags.at(at)
        if following and self.frames.is_frame(following):
            return
        closer = self.tags.closer(opener)
        is_argument = self.frames.is_argument(at) or (opener.empty and following and not following.kind)
        if is_argument or (closer and closer.start > at):
            raise Broken(f"something stands outside the call at {self.text[at : at + 30]!r}", at)

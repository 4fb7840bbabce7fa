"""Reading a whole reply: which of the calls in it were meant, and which words are for the user."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..limits import Limits
from ..messages import RESULT_LEAD
from ..tools import Tool
from ._dialects import CALL_FORM, NAMES_FORM
from ._frames import Found, Frames
from ._literals import SPACE, Broken, Literals, cut_off, skip
from ._markers import FRAMES, Landmark, any_of, classify, find_landmark, landmark_at
from ._objects import Attempt, Echo
from ._quotes import Quotes
from ._scanner import AFTER_MENTION, FENCES, Scanner
from ._sentences import Purpose, purpose_of
from ._tags import Tag, Tags

_MAX_FAILURES = 20
_MAY_BE_EXAMPLE = "it may be only an example. To make the call, write it on a line of its own, not indented"
_FENCES = re.compile(FENCES)
_EMPTY_LIST = re.compile(r"(?:`++\w*+\s*+)?(?:<(\w++)>\s*+)?\[\s*+\]\s*+(?:</\w++>\s*+)?`*+")
_WORD = re.compile(r"[\w.]{0,200}\w")
_SENTENCE_END = re.compile(r"[.!?:]\s|\n")
_FOR_EXAMPLE = re.compile(r"(?i)\b(?:example|for instance|e\.g\.|like this|like so)[:,]? \Z")
_INDENTED_CODE = re.compile(r"\n\n(?: {4}|\t)\Z")
_NEXT_PARAGRAPH = re.compile(r" *+\n\n++[^\W\d]")
_WORDS_AFTER_FENCE = re.compile(r"\n```++ *+\n\s*+\w")
_IDEOGRAPH = re.compile(r"[\u3040-\u9fff]")  # Chinese and Japanese set no spaces around a word
_LINK_BETWEEN_CALLS = re.compile(r"[ ,]*+(?:[a-z]++[ ,]++){0,2}")  # as in "and then"


class Reading(NamedTuple):
    text: str
    attempts: list[Attempt]
    echoes_result: bool = False
    declines: bool = False  # an empty list of calls, and no words


def read(reply: str, tools: Mapping[str, Tool] | None, limits: Limits) -> Reading:
    """Part a reply into its words and its calls. With `tools` None, only reasoning and endings are taken out."""
    if len(reply) > limits.reply_chars and tools is not None:
        return Reading("", [Attempt("", {}, f"the reply is longer than {limits.reply_chars:,} characters")])
    reader = _Reader(reply.removeprefix("\ufeff"), tools, limits)
    reader.scan()
    if len(reader.attempts) > limits.calls:
        reader.attempts = [Attempt("", {}, f"a reply may hold at most {limits.calls} calls")]
    text = "".join(reader.prose).strip()
    is_wordless = _is_empty_list_of_calls(text) if text else reader.has_calls
    return Reading(text, reader.attempts, reader.echoes_result, bool(tools and is_wordless and not reader.attempts))


def _is_empty_list_of_calls(text: str) -> bool:
    found = _EMPTY_LIST.fullmatch(text)
    return bool(found and (not found[1] or classify(found[1])[0] in (*FRAMES, "tool list")))


def _as_draft(attempt: Attempt) -> Attempt:
    return attempt._replace(problem=attempt.problem or "it may be a draft in reasoning")


class _Reader(Scanner):
    is_whole = True

    def __init__(self, reply: str, tools: Mapping[str, Tool] | None, limits: Limits) -> None:
        self._limits = limits
        self._tags = Tags(reply.replace("\r\n", "\n"), written=reply)
        self._frames = Frames(self._tags, tools or {}, limits)
        self._tried_up_to = 0  # by a failed try at calls with no marker, which must not start over
        self._data_tried_up_to = 0  # and the same for JSON that is no call
        self._refusals = self._failures = 0
        self._has_tried_worded_reasoning = False
        super().__init__(self._tags.text, tools)

    def _start_over(self, at: int, *, after_reasoning: bool = True) -> None:
        super()._start_over(at, after_reasoning=after_reasoning)
        self.prose: list[str] = []
        self.attempts: list[Attempt] = []
        self.echoes_result = self._follows_result = False
        self._quotes = Quotes(self.text)
        self._last_example: tuple[int, Purpose] | None = None  # and where it ends
        self._end_of_call: int | None = None
        self._may_be_reasoning = False

    def _add_prose(self, end: int, *, is_quoted: bool) -> None:
        if not is_quoted:
            self._quotes.see(self.at, end)
        self.prose.append(self.text[self.at : end])

    def _read_markup(self, landmark: Landmark) -> None:
        is_tool = bool(landmark.word and self._tool_name(landmark.word)) and not self.text.startswith("<|", self.at)
        if landmark.kind == "reasoning" and landmark.is_worded:
            self._worded_reasoning(landmark)
        elif landmark.kind == "result" and not landmark.closing and not is_tool:
            self._result(landmark)
        elif landmark.kind == "old marker":
            self._old_marker(landmark)
        elif not self._is_frame(landmark):
            if landmark.end == len(self.text) and not self.text.endswith(">"):
                self.at = landmark.end  # the stump of a call's closing tag
            else:
                self._keep_tag(landmark)
        elif landmark.closing:
            self.at = tag.end if (tag := self._tags.at(self.at)) else landmark.end
        elif landmark.is_worded:
            self._worded_calls(landmark)
        else:
            self._marked_calls(landmark)

    # Taking and refusing

    def _take(self, attempts: list[Attempt], end: int) -> None:
        if not self._follows_result:
            self.attempts += map(_as_draft, attempts) if self._may_be_reasoning else attempts
        self.at, self.has_calls = len(self.text) if self._follows_result else end, True
        if len(self.attempts) > self._limits.calls:
            self.at = len(self.text)

    def _refuse(self, error: Broken, start: int) -> None:
        """Where a broken call ends is unknown, so what looks like a later call may be inside one of its values."""
        if error.cut and self._lone_closer(start, len(self.text)):
            self._doubt_attempts()
        problem = error.reason if error.cut else f"{error.reason}. Anything after it was not read"
        source = self.text[start : min(error.at + 40, start + 2000)]
        self._take([Attempt(self._frames.name_near(start), {}, problem, source)], len(self.text))
        self._refusals += 1
        if not error.cut:
            self._discard_rest(start)

    def _discard_rest(self, at: int) -> None:
        """Skip to the end of the reply, or to the closer which shows that all so far was reasoning."""
        closer = self._lone_closer(at, len(self.text)) if self._refusals <= self._limits.calls else None
        if closer and not self._is_mentioned_closer(closer):
            self._start_over(closer.end)
            return
        if closer:
            self._doubt_attempts()
        self.at = len(self.text)

    def _doubt_attempts(self) -> None:
        self.attempts = [*map(_as_draft, self.attempts)]

    def _mentioned_closer(self, closer: Landmark) -> None:
        self._doubt_attempts()  # if it is a real closer after all, they were drafts
        super()._mentioned_closer(closer)

    # Calls after a marker

    def _marked_calls(self, landmark: Landmark) -> None:
        start, tag = self.at, self._tags.at(self.at)
        if taught := next((form for form in (CALL_FORM, NAMES_FORM) if self.text.startswith(form, start)), None):
            self._keep(start + len(taught), is_quoted=True)  # copied as it stands, it asks for nothing
            return
        if tag and landmark.marker and tag.end != landmark.end:
            tag = None  # the marker is more than its first token
        try:
            found = self._after_marker(landmark, tag)
        except Echo:
            closer = tag and self._tags.closer(tag)
            self._keep(max(closer.end if closer else self._frames.reached, landmark.end), is_quoted=True)
        except Broken as error:
            if not self._kept_as_talk(landmark, tag, error):
                self._refuse(error, start)
        else:
            end = self._tags.end_of_closers(found[1]) if found else landmark.end
            if not found:
                self._keep(end)
            elif self._quotes.close_after(found[1]):
                self._keep(end, is_quoted=True)
            elif not self._kept_as_example(found[0], end):
                self._take(*found)
                self._end_of_call = end

    def _after_marker(self, landmark: Landmark, tag: Tag | None) -> Found | None:
        start, end = landmark.start, tag.end if tag else landmark.end
        is_type = landmark.word.istitle() and self.text[start - 1 : start].isalnum()  # as in List<Call>
        ends_sentence = self.text[end : end + 1] in ("", "\n") and (is_type or self._is_in_sentence(start))
        sure = not (self.text.startswith(AFTER_MENTION, end) or ends_sentence)
        if tag:
            return self._frames.tagged_calls(
                tag, sure=sure or bool(self._starts_line(start) and self._tags.closer(tag))
            )
        if landmark.marker or self.text[start] == "[":
            return self._frames.after_marker(end, [], sure=sure)
        if self.text[start + 1] != " " and (landmark.kind in ("frame", None) or self.text.startswith("=", end)):
            raise cut_off(self.text) if self.text.find(">", start) < 0 else Broken("its tag is malformed", start)
        return None

    def _kept_as_example(self, attempts: list[Attempt], end: int) -> bool:
        """Keep a call as prose unless it was meant. Where that is unclear, the model is told that it did not run."""
        purpose, self._last_example = self._purpose(end), None
        is_runnable = bool(attempts) and all(self._tool_name(each.name) and not each.problem for each in attempts)
        if purpose is None or (purpose == "meant" and is_runnable):
            return False
        self._last_example = end, purpose
        self._keep(end, is_quoted=True)
        if purpose == "unclear" and is_runnable:
            self._take([each._replace(problem=_MAY_BE_EXAMPLE) for each in attempts], end)
        return True

    def _purpose(self, end: int) -> Purpose | None:
        """What the words around a call say of it. None if it stands apart from them."""
        call = self._end_of_call
        if call is not None and _LINK_BETWEEN_CALLS.fullmatch(self.text, call, self.at):
            return None
        if self._last_example and not _SENTENCE_END.search(self.text, self._last_example[0], self.at):
            return self._last_example[1]
        if self._is_subject(end):
            return "unclear" if self.text.startswith((" is now ", " is running"), end) else "example"
        if not self.has_prose:
            return None
        before = self.text[max(self.at - 20, 0) : self.at]
        if before.endswith("**") and self.text.startswith("**", end):
            end += 2  # bold type alone makes no sentence
        purpose = purpose_of(self.text, call or 0, self.at, end, follows_call=call is not None)
        if _INDENTED_CODE.search(before):
            return purpose if _NEXT_PARAGRAPH.match(self.text, end) else None
        if self.text.startswith("```", self.at):  # its language says that it holds calls
            return "example" if _FOR_EXAMPLE.search(before.rstrip() + " ") else None
        is_woven_in = self._is_in_sentence(self.at) or _FOR_EXAMPLE.search(before)
        return purpose if is_woven_in and self._sentence_goes_on(end) else None

    def _kept_as_talk(self, landmark: Landmark, tag: Tag | None, error: Broken) -> bool:
        """Keep what can't be read as a call, if it stands in a sentence that only speaks of the form."""
        self._failures += 1  # each may have read to the end, so their number is bounded
        is_in_sentence = self._is_in_sentence(self.at) or _IDEOGRAPH.match(self.text, self.at - 1)
        if not self.has_prose or not is_in_sentence or self._failures > _MAX_FAILURES:
            return False
        if (closer := tag and self._tags.closer(tag)) and self._kept_as_example([], closer.end):
            return True
        end = tag.end if tag else landmark.end
        goes_on = self._sentence_goes_on(skip(_WORD, self.text, end)) or _IDEOGRAPH.match(self.text, end)
        if (error.cut and not goes_on) or self._tool_name(self._frames.name_near(self.at)):
            return False
        self._keep(end)
        return True

    def _old_marker(self, landmark: Landmark) -> None:
        try:
            self._take(*self._frames.after_old_marker(landmark.end))
        except Broken as error:
            self._refuse(error, landmark.start)

    # Calls with no marker, or with one of plain words. They count only where they end the reply.

    def _read_literal(self) -> None:
        start = skip(_FENCES, self.text, self.at)
        read_calls = self._fenced_tags if self.text.startswith("<", start) else self._unmarked_calls
        if not (self.reads_calls and read_calls(start)) and start == self.at:
            self._keep_data()

    def _worded_calls(self, landmark: Landmark) -> None:
        if self._unmarked_calls(self.at):
            return
        if landmark.marker.startswith("```"):
            super()._fence(landmark)
        else:
            self._keep(self.at + 1)

    def _unmarked_calls(self, start: int) -> bool:
        if start < self._tried_up_to:
            return False
        try:
            found = self._frames.literal_calls(start, marked=False)
        except Echo:
            found = None
        except Broken as error:
            self._tried_up_to = error.at
            ends_like_call = error.cut or self.text[-200:].rstrip().endswith(tuple("}])`>"))
            if is_call := ends_like_call and self._frames.begins_like_call(start):
                self._refuse(error, start)
            return is_call
        self._tried_up_to = self._frames.reached
        if not found or not (self._is_end(found[1]) or len(found[0]) > self._limits.calls):
            return False
        if self.has_prose and (self._quotes.is_open or not all(self._tool_name(each.name) for each in found[0])):
            return False
        if start != self.at or not self._kept_as_example(found[0], self._tags.end_of_closers(found[1])):
            self._take(*found)
        return True

    def _keep_data(self) -> None:
        """Keep the JSON that opens a reply as it is: markup in its strings is data."""
        landmark = find_landmark(self.text, self.at)
        if landmark and self.text[self.at] in "{[" and (end := self._end_of_json(self.at)):
            self.echoes_result = landmark.start == self.at and landmark.kind == "result"
            self._keep(end, is_quoted=True)

    def _end_of_json(self, at: int) -> int | None:
        if at < self._data_tried_up_to:
            return None
        reader = Literals(self.text, at, self._limits.depth + 2)
        try:
            reader.value()
        except Broken as error:
            self._data_tried_up_to = error.at
            return None
        return reader.at

    def _is_end(self, at: int) -> bool:
        at = skip(SPACE, self.text, at)
        if not (landmark := landmark_at(self.text, at)):
            return at == len(self.text)
        kind = classify(landmark.word)[0] if landmark.kind == "fence" else landmark.kind
        return kind in ("result", "ending") or landmark.closing

    def _fence(self, landmark: Landmark) -> None:
        if self.attempts and classify(landmark.word)[0] == "result":
            self._discard_rest(self.at)
        elif self.has_prose or not self.has_calls or not self._fenced_tags(landmark.end):
            super()._fence(landmark)

    def _fenced_tags(self, at: int) -> bool:
        """A fence quotes what it holds, unless the reply is nothing but fenced calls."""
        attempts: list[Attempt] = []
        while at >= self._tried_up_to:
            start = skip(_FENCES, self.text, at)
            tag = self._tags.at(start)
            if len(attempts) > self._limits.calls or (attempts and not (tag and tag.closing) and self._is_end(start)):
                self._take(attempts, start)
                return True
            if not tag or not self._frames.is_frame(tag):
                break
            try:
                found = ([], tag.end) if tag.closing else self._frames.tagged_calls(tag, sure=True)
            except Echo:
                break
            except Broken as error:
                if _WORDS_AFTER_FENCE.search(self.text, start):
                    at = len(self.text)  # the search must not be repeated
                    break
                self._refuse(error, start)
                return True
            if not found:
                break
            attempts += found[0]
            at = found[1]
        self._tried_up_to = max(at, self._tried_up_to)
        return False

    def _worded_reasoning(self, opener: Landmark) -> None:
        """Plain words open reasoning only if their family's answer or calls follow, and end it."""
        dialect, is_first = opener.dialect, not self._has_tried_worded_reasoning
        self._has_tried_worded_reasoning = True
        if not dialect or not is_first:
            self._keep(opener.end)
            return
        closers = any_of(dialect.reasoning[1:] or (*dialect.calls, *dialect.answer[:1]))
        results = any_of("\n" + marker for marker in (*dialect.results, RESULT_LEAD + "{name}: {"))
        ends = re.compile(f"(?={closers})(?:(?P<call>{any_of(dialect.calls)})|(?P<closer>{closers}))|{results}")
        unread_call = None
        for found in ends.finditer(self.text, opener.end):
            if found["closer"] or (found["call"] and not self.reads_calls):
                self._leave_out(found.end() if found["closer"] else found.start())
                return
            if not found["call"]:
                break  # a made-up result, so a call before it was meant
            if self._unmarked_calls(unread_call := found.start()):
                return
        if unread_call is not None:
            self._refuse(Broken("a call in this form must be whole, and end the reply", unread_call), unread_call)
        else:
            self._may_be_reasoning = self.text[opener.end : opener.end + 1].isupper()  # glued to its first word
            self._keep(opener.end)

    # Results that the model made up

    def _result(self, landmark: Landmark) -> None:
        """What follows a made-up result rests on it, so no call there counts."""
        if self.attempts:
            if landmark.is_worded and not self._starts_line(self.at):
                self._keep(landmark.end)
            else:
                self._discard_rest(self.at)
            return
        tag = self._tags.at(self.at)
        closer = tag and self._tags.closer(tag)
        starts_line = self.at == 0 or self.text[self.at - 1] == "\n"
        is_result = '"success"' in self.text[self.at : self.at + 300] and (starts_line or bool(closer))
        if tag and closer and (is_result or "_" in tag.word) and not self._is_mention(self.at, closer.end):
            self.at, self.echoes_result, self._follows_result = closer.end, True, True
        elif is_result and self.text[self.at] == "R":
            self.at, self.echoes_result, self._follows_result = self._end_of_result(landmark.end - 1), True, True
        elif landmark.marker and landmark.end == len(self.text) and not self._is_in_sentence(self.at):
            self.at = landmark.end  # some families end their turn with the next speaker's marker
        else:
            self.echoes_result = self.echoes_result or is_result
            self._keep(landmark.end)

    def _end_of_result(self, brace: int) -> int:
        """The end of the line on which its JSON ends."""
        line_end = self.text.find("\n", self._end_of_json(brace) or brace)
        return len(self.text) if line_end < 0 else line_end

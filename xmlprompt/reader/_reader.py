"""Reading a whole reply: where its reasoning, its prose and its call texts are."""

import re
from collections.abc import Callable, Iterator, Mapping

from ..limits import Limits
from ..messages import RESULT_LEAD
from ..tools import NAME, Tool
from ._dialects import CALL_FORM, NAMES_FORM
from ._frames import Attempt, Echo, Found, Frames
from ._markers import FRAMES, Landmark, any_of, classify, find_landmark, landmark_at
from ._scanner import AFTER_MENTION, FENCES, Scanner, TagTest
from ._values import SPACE, Broken, Literals, Tag, skip
from ._verdict import CallText, Reading, Said, judged

_MAX_FAILURES = 20  # each may have read to the end of the text
_FENCES = re.compile(FENCES)
_CLOSING_FENCE = re.compile(r"\s*+`++")
_EMPTY_LIST = re.compile(r"(?:`++\w*+\s*+)?(?:<(\w++)>\s*+)?\[\s*+\]\s*+(?:</\w++>\s*+)?`*+")
_WORDS_AFTER_FENCE = re.compile(r"`[^\w`]*+\w[^`]*+\Z")
_REST_OF_LINE = re.compile(r".*")
_STARTS_AS_JSON = re.compile(r"\s*+\[?\s*+\{")


def read(
    reply: str,
    tools: Mapping[str, Tool] | None,
    limits: Limits,
    *,
    is_native: bool = False,
    was_said: Callable[[Attempt], Said] = lambda _: "no",
    is_asked_for: TagTest = lambda _: False,
) -> Reading:
    """Part a reply into its words and its calls. With `tools` None, only reasoning and endings are taken out."""
    if len(reply) > limits.reply_chars and tools is not None:
        return Reading("", [Attempt("", {}, f"the reply is longer than {limits.reply_chars:,} characters")])
    reader = _Reader(reply.removeprefix("\ufeff"), tools, limits, is_asked_for)
    reader.scan()
    pieces, drafts_end = reader.pieces, reader.drafts_end
    pieces[:drafts_end] = map(_as_drafts, pieces[:drafts_end])
    reading = judged(pieces, is_native, was_said, goes_on=reader.has_made_up_result)
    if reader.call_count > limits.calls:
        reading = reading._replace(attempts=[Attempt("", {}, f"a reply may hold at most {limits.calls} calls")])
    is_wordless = _is_empty_list_of_calls(reading.text) or (reader.has_calls and not reading.text)
    declines = bool(tools and is_wordless and not reading.attempts)
    return reading._replace(echoes_result=reader.echoes_result, declines=declines, reasoning="".join(reader.reasoning))


def calls_in(text: str, tools: Mapping[str, Tool], limits: Limits) -> Iterator[tuple[Attempt, bool]]:
    """Every call that can be read anywhere in a user's or a tool's text, and whether it is spelt as code."""
    frames = Frames(text, tools, limits)
    at = failures = 0
    for first in re.finditer(rf"[^\w\s.:/-]|{NAME}", frames.text):
        if first.start() < at:
            continue
        try:
            found = frames.any_call_at(first.start(), first[0])
        except Echo:
            continue
        except Broken as error:  # a whole call may stand inside a broken one
            failures += 1
            if failures > _MAX_FAILURES:
                at = error.at
            continue
        if found:
            is_code = frames.text.startswith("(", first.end())
            yield from ((attempt, is_code) for attempt in found[0])
            at = found[1]


def _is_empty_list_of_calls(text: str) -> bool:
    found = _EMPTY_LIST.fullmatch(text)
    return bool(found and (not found[1] or classify(found[1])[0] in (*FRAMES, "tool list")))


def _as_drafts(piece: str | CallText) -> str | CallText:
    if isinstance(piece, str):
        return piece
    drafts = [each._replace(problem=each.problem or "it may be a draft in reasoning") for each in piece.attempts]
    return piece._replace(attempts=drafts)


class _Reader(Scanner):
    is_whole = True

    def __init__(self, reply: str, tools: Mapping[str, Tool] | None, limits: Limits, is_asked_for: TagTest) -> None:
        self._limits = limits
        self._frames = Frames(reply, tools or {}, limits)
        self._tags = self._frames.tags
        self._tried_up_to = 0  # by a failed try at calls with no marker, which must not start over
        self._data_tried_up_to = 0  # and the same for JSON that is no call
        self._failures = 0
        self._has_tried_worded_reasoning = False
        super().__init__(self._tags.text, tools, is_asked_for)

    def _start_over(self, at: int) -> None:
        super()._start_over(at)
        self.call_count = 0
        self.echoes_result = self.has_made_up_result = self._follows_result = False

    def _read_markup(self, landmark: Landmark) -> None:
        is_tool = bool(landmark.word and self._tool_name(landmark.word)) and not self.text.startswith("<|", self.at)
        if landmark.kind == "reasoning" and landmark.is_worded:
            self._worded_reasoning(landmark)
        elif landmark.kind == "result" and not landmark.closing and not is_tool:
            self._result(landmark)
        elif landmark.kind != "plain marker" and not self._is_frame(landmark):
            if self._follows_call and landmark.end == len(self.text) and not self.text.endswith(">"):
                self.at = landmark.end  # the stump of a call's closing tag
            else:
                self._keep_tag(landmark)
        elif landmark.closing:
            self._closing_tag(landmark)
        elif landmark.is_worded:
            self._worded_calls(landmark)
        else:
            self._marked_calls(landmark)

    # Taking and refusing

    def _take(self, found: Found, *, is_marked: bool) -> None:
        attempts, end = found
        call = CallText(self.text[self.at : end], attempts, is_marked, self.text.startswith("`", self.at))
        if not self._follows_result:
            self.pieces.append(_as_drafts(call) if self.may_be_reasoning else call)
            self.call_count += len(attempts)
        self.at, self.has_calls, self._follows_call = end, True, True
        if self._follows_result or self.call_count > self._limits.calls:
            self.at = len(self.text)

    def _closing_tag(self, landmark: Landmark) -> None:
        end = (self._tags.at(self.at) or landmark).end
        if self._follows_call:
            self._take(([], end), is_marked=True)
        else:
            self._keep(end)

    def _refuse(self, error: Broken, tag: Tag | None = None) -> None:
        """Where a broken call ends is unsure, so what looks like a later call may be inside one of its values."""
        start, problem, end = self.at, error.reason, len(self.text)
        closer = tag and self._tags.closer(tag)
        if closer and self.has_prose and not re.search("[<{]", self.text[closer.end :]):
            end = closer.end  # only prose follows
        self._failures += 1
        if not error.cut and end == len(self.text):
            if self._skip_reasoning():
                return
            problem += ". Anything after it was not read"
        source = self.text[start : min(error.at + 40, start + 2000, end)]
        self._take(([Attempt(self._frames.name_near(start), {}, problem, source)], end), is_marked=True)
        if end == len(self.text):
            self._discard_from(start)

    def _discard_rest(self) -> None:
        if not self._skip_reasoning():
            self._discard_from(self.at)

    def _skip_reasoning(self) -> bool:
        """Whether a later closer shows that all so far was reasoning. Reading then goes on after it."""
        closer = self._lone_closer(self.at, len(self.text)) if self._failures <= self._limits.calls else None
        if not closer or self._is_mentioned_closer(closer):
            return False
        self._all_was_reasoning(closer)
        return True

    def _discard_from(self, at: int) -> None:
        if self._lone_closer(at, len(self.text)):  # it may be a real one after all
            self.drafts_end = len(self.pieces)
        self.at = len(self.text)

    # Calls after a marker

    def _marked_calls(self, landmark: Landmark) -> None:
        start, tag = self.at, self._tags.at(self.at)
        if taught := next((form for form in (CALL_FORM, NAMES_FORM) if self.text.startswith(form, start)), None):
            self._keep(start + len(taught))  # copied as it stands, it asks for nothing
            return
        if tag and landmark.marker and tag.end != landmark.end:
            tag = None  # the marker is more than its first token
        try:
            found = self._after_marker(landmark, tag)
        except Echo:
            closer = tag and self._tags.closer(tag)
            self._keep(max(closer.end if closer else self._frames.literal.at, landmark.end))
        except Broken as error:
            end = (tag or landmark).end
            if self._only_names_marker(error, end):
                self._keep(end)
            else:
                self._refuse(error, tag)
        else:
            if found:
                self._take(found, is_marked=True)
            else:
                self._keep(landmark.end)

    def _after_marker(self, landmark: Landmark, tag: Tag | None) -> Found | None:
        start, end = landmark.start, (tag or landmark).end
        if landmark.kind == "plain marker":
            return self._frames.after_plain_marker(end)
        is_type = landmark.word.istitle() and self.text[start - 1 : start].isalnum()  # as in List<Call>
        ends_sentence = self.text[end : end + 1] in ("", "\n") and (is_type or self._is_in_sentence(start))
        sure = not (self.text.startswith(AFTER_MENTION, end) or ends_sentence)
        if tag:
            sure = sure or bool(self._starts_line(start) and self._tags.closer(tag))
            return self._frames.tagged_calls(tag, sure=sure)
        if landmark.marker or self.text[start] == "[":
            return self._frames.after_marker(end, [], sure=sure)
        if self.text[start + 1] != " " and (landmark.kind in ("frame", None) or self.text.startswith("=", end)):
            raise self._frames.unreadable("its tag is malformed", start)
        return None

    def _only_names_marker(self, error: Broken, end: int) -> bool:
        """Whether a marker in mid-line has nothing of a call after it."""
        self._failures += 1
        if self._starts_line(self.at) or self._follows_call or self._failures > _MAX_FAILURES:
            return False
        is_cut_call = error.cut and _STARTS_AS_JSON.match(self.text, end)
        return not is_cut_call and not self._tool_name(self._frames.name_near(self.at))

    # Calls in a fence, with no marker, or with one of plain words

    def _read_literal(self) -> bool:
        if self.text.startswith("\n", self.at):
            self._keep(self.at + 1)
            self._literal_calls(self.at)
            return True
        start = skip(_FENCES, self.text, self.at)
        if self.text.startswith("<", start):
            return self._fenced_tags(start)
        return self._literal_calls(start)

    def _worded_calls(self, landmark: Landmark) -> None:
        if self._literal_calls(self.at, is_marked=True):
            return
        if landmark.marker.startswith("```"):
            super()._fence(landmark)
        else:
            self._keep(self.at + 1)

    def _literal_calls(self, start: int, *, is_marked: bool = False, must_end: bool = False) -> bool:
        if start < self._tried_up_to:
            return False
        try:
            found = self._frames.literal_calls(start, marked=False)
        except Echo:
            found = None
        except Broken as error:
            self._tried_up_to = error.at
            ends_like_call = error.cut or self.text[-200:].rstrip().endswith(tuple("}])`>"))
            if not ends_like_call or (self.has_prose and not is_marked) or not self._frames.begins_like_call(start):
                return False
            self._refuse(error)
            return True
        self._tried_up_to = self._frames.literal.at
        if not found or not self._is_call_text(found, start, is_marked, must_end):
            return False
        self._take(found, is_marked=is_marked)
        return True

    def _is_call_text(self, found: Found, start: int, is_marked: bool, must_end: bool) -> bool:
        """Among words, only a real tool's call counts. A Python call looks like any code, so it must stand alone."""
        attempts, end = found
        is_end = self._is_end(end) or len(attempts) > self._limits.calls
        if is_end and not self.has_prose:
            return True
        if (must_end and not is_end) or not attempts or not all(self._tool_name(each.name) for each in attempts):
            return False
        if self.text.startswith("`", self.at) and not (is_end or self.text.endswith("`", 0, end)):
            return False  # the fence holds more than this
        return is_marked or bool(_STARTS_AS_JSON.match(self.text, start)) or (is_end and self._starts_line(self.at))

    def _fenced_tags(self, at: int) -> bool:
        if at < self._tried_up_to:
            return False
        attempts: list[Attempt] = []
        while (tag := self._tags.at(skip(_FENCES, self.text, at))) and self._frames.is_frame(tag):
            if tag.closing:
                at = self._tried_up_to = tag.end
                continue
            try:
                found = self._frames.tagged_calls(tag, sure=True)
            except Echo:
                found = None
            except Broken as error:
                self._tried_up_to = len(self.text)  # the search must not be repeated
                if self.has_prose or _WORDS_AFTER_FENCE.search(self.text, tag.start):
                    return False
                self._refuse(error)
                return True
            self._tried_up_to = tag.end
            if not found:
                return False
            attempts, at = attempts + found[0], found[1]
            if len(attempts) > self._limits.calls:
                break
        end = skip(_CLOSING_FENCE, self.text, at)
        if not attempts or not (end > at or self._is_end(at) or len(attempts) > self._limits.calls):
            return False
        self._take((attempts, end), is_marked=False)
        return True

    def _read_data(self) -> None:
        """Keep the JSON that opens a reply as it is: markup in its strings is data."""
        landmark = find_landmark(self.text, self.at)
        if landmark and self.text[self.at] in "{[" and (end := self._end_of_json(self.at)):
            self.echoes_result = landmark.start == self.at and landmark.kind == "result"
            self._keep(end)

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
        kind = landmark.kind
        if kind == "fence":  # its label says what it holds
            kind, _ = classify(landmark.word)
        return kind in ("result", "ending") or landmark.closing

    def _fence(self, landmark: Landmark) -> None:
        if self._follows_call and classify(landmark.word)[0] == "result":
            self.has_made_up_result = True
            self._discard_rest()
        else:
            super()._fence(landmark)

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
                self._add_reasoning(self.text[opener.end : found.start()])
                self._leave_out(found.end() if found["closer"] else found.start())
                return
            if not found["call"]:
                break  # a made-up result, so a call before it was meant
            self.at = unread_call = found.start()
            if self._literal_calls(unread_call, is_marked=True, must_end=True):
                return
        if unread_call is not None:
            self._refuse(Broken("a call in this form must be whole, and end the reply", unread_call))
        else:
            self.may_be_reasoning = self.text[opener.end : opener.end + 1].isupper()  # glued to its first word
            self._keep(opener.end)

    # Results that the model made up

    def _result(self, landmark: Landmark) -> None:
        """What follows a made-up result rests on it, so no call there counts."""
        if self._follows_call and self.call_count:
            if landmark.is_worded and not self._starts_line(self.at):
                self._keep(landmark.end)
            else:
                self.has_made_up_result = bool(self.text[landmark.end :].strip())
                self._discard_rest()
            return
        tag = self._tags.at(self.at)
        closer = tag and self._tags.closer(tag)
        starts_line = self.at == 0 or self.text[self.at - 1] == "\n"
        is_result = '"success"' in self.text[self.at : self.at + 300] and (starts_line or bool(closer))
        if tag and closer and (is_result or "_" in tag.word) and not self._is_mention(self.at, closer.end):
            self.at = closer.end
            self.echoes_result = self._follows_result = True
        elif is_result and self.text[self.at] == "R":
            brace = landmark.end - 1
            self.at = skip(_REST_OF_LINE, self.text, self._end_of_json(brace) or brace)
            self.echoes_result = self._follows_result = True
        elif landmark.marker and landmark.end == len(self.text) and not self._is_in_sentence(self.at):
            self.at = landmark.end  # some families end their turn with the next speaker's marker
        else:
            self.echoes_result = self.echoes_result or is_result
            self._keep(landmark.end)

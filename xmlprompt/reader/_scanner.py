"""The grammar of a reply's prose, quotations, reasoning and endings, for whole replies and streams alike."""

import re
from collections.abc import Callable, Collection
from functools import partial

from ..limits import Limits
from ..tools import NAME
from ._frames import Names
from ._markers import ENDING, FRAMES, Landmark, core_of, find_landmark, find_unfinished, landmark_at, reasoning_markers
from ._values import SPACE, skip
from ._verdict import CallText

_LOOKBEHIND = 200  # no rule looks further back
_LOOKAHEAD = 300

FENCES = r"(?:\s|`{3,}+[\w-]*+(?=\s|\Z)|`)*+"
_FIRST_WORD = re.compile(rf"(?P<fence>{FENCES})(?P<list>\[\s*+)?(?P<word>[\w.:/-]*+)\s*+")
_SENTENCE_SO_FAR = re.compile(r"""[\w,*-] |\s["'(\u201c\u2018]|\*\*""")
AFTER_MENTION = tuple(" ,.;:?!)*\"'\u201d\u2019")
_NAME_IN_CALL = re.compile(NAME)
_AFTER_PUNCTUATION = re.compile(r"(?<=[:.|] )")
_LAST_ENDINGS = re.compile(rf"(?:{ENDING}\s*+){{1,4}}\Z")
_LINE_END = re.compile(r"\n")

# Whether the conversation names a tag. What the model then writes in it is part of the answer.
TagTest = Callable[[str], bool]


class NeedsMoreText(Exception):
    """The next step depends on text that has not arrived. It changed nothing, and can be tried again."""


class NeedsWholeReply(Exception):
    """Nothing more can be decided until the reply has ended."""


class Scanner:
    """Walks from landmark to landmark. In a text that may still grow, it takes only steps that can't turn out wrong."""

    is_whole = False

    def __init__(self, text: str, tool_names: Collection[str] | None, is_asked_for: TagTest) -> None:
        self._is_asked_for = is_asked_for
        self.text, self.reads_calls = text, tool_names is not None
        self._tool_names = tool_names or ()
        self._tool_name = Names(self._tool_names).find_tool
        self._unfinished_at = -1
        self._never_closed: set[str] = set()
        self._has_reasoned = self._is_in_data = False
        self.reasoning: list[str] = []
        self._start_over(0)

    def scan(self) -> None:
        self._unfinished_at = -1
        while self._step:
            self._step()

    # The reader of whole replies overrides these three

    def _read_markup(self, landmark: Landmark) -> None:
        """Deal with what may be a call or a made-up result."""
        raise NeedsWholeReply

    def _read_literal(self) -> bool:
        """Deal with what may be a call in a fence or with no marker, and say whether it was one."""
        raise NeedsWholeReply

    def _read_data(self) -> None:
        """Deal with a reply that opens like JSON, and is no call."""
        self._is_in_data = True

    # What has been read

    def _start_over(self, at: int) -> None:
        self.at = at
        self._step: Callable[[], None] | None = self._opening
        self.pieces: list[str | CallText] = []
        self.drafts_end = 0  # the pieces before this one may have been reasoning
        self.has_prose = self.has_calls = self._follows_call = self.may_be_reasoning = self._is_in_answer = False
        self._tags_in_prose: set[str] = set()

    def _text_so_far(self) -> str:
        return "".join(piece if isinstance(piece, str) else piece.written for piece in self.pieces)

    def _all_was_reasoning(self, closer: Landmark) -> None:
        """Its opener was in the prompt."""
        self._add_reasoning(self._text_so_far() + self.text[self.at : closer.start])
        self._has_reasoned = True
        self._start_over(closer.end)

    def _add_reasoning(self, text: str) -> None:
        if not self.reasoning:
            text = text.lstrip()
        if text:
            self.reasoning.append(text)

    def _keep(self, end: int) -> None:
        """Take the text up to here as meant for the user."""
        prose, self.at = self.text[self.at : end], end
        self.pieces.append(prose)
        if prose.strip():
            self.has_prose, self._follows_call = True, False

    def _leave_out(self, end: int) -> None:
        self.at = end
        self._step = self._prose if self.has_prose else self._opening

    # Looking around

    def _wait_for_more(self) -> None:
        if not self.is_whole:
            raise NeedsMoreText

    def _peek(self, at: int, length: int) -> str:
        if at + length > len(self.text):
            self._wait_for_more()
        return self.text[at : at + length]

    def _certain_up_to(self, at: int) -> int:
        if self.is_whole:
            return len(self.text)
        if self._unfinished_at < at:
            self._unfinished_at = find_unfinished(self.text, at)
        return self._unfinished_at

    def _starts_line(self, at: int) -> bool:
        return not self.has_prose or not self.text[max(at - _LOOKBEHIND, 0) : at].rpartition("\n")[2].strip()

    def _is_in_sentence(self, at: int) -> bool:
        return at >= 2 and bool(_SENTENCE_SO_FAR.match(self.text, at - 2, at))

    def _is_mention(self, start: int, end: int) -> bool:
        """Whether a sentence runs up to this stretch and on after it, or has it as its subject."""
        return (self._is_in_sentence(start) and self._sentence_goes_on(end)) or self._is_subject(end)

    def _is_subject(self, end: int) -> bool:
        return self._peek(end, 1) == " " and self._peek(end + 1, 1).islower()

    def _sentence_goes_on(self, at: int) -> bool:
        following = self._peek(at, 2)
        if following.startswith(" "):
            return following[1:].islower()
        return following.startswith(AFTER_MENTION)

    # The steps

    def _opening(self) -> None:
        """Before any prose, where a call needs no marker."""
        self._keep(skip(SPACE, self.text, self.at))
        may_be_literal = self._may_be_literal()
        self._step = self._prose
        if may_be_literal and not (self.reads_calls and self._read_literal()):
            self._read_data()

    def _may_start_call(self) -> bool:
        """Whether a call in a fence or with no marker may start here. After words it must name a real tool."""
        if not self.reads_calls or not self._may_be_literal():
            return False
        return not self.has_prose or any(map(self._tool_name, _NAME_IN_CALL.findall(self._peek(self.at, 200))))

    def _may_be_literal(self) -> bool:
        head = _FIRST_WORD.match(self.text, self.at, self.at + _LOOKAHEAD)
        assert head  # every part is optional
        word, is_list = head["word"], bool(head["list"])
        if head["fence"] and not self.reads_calls:
            return False
        if word and not is_list and not self._may_name_tool(word):
            return False
        following = self._peek(head.end(), 1)
        if word and is_list and following == ",":  # a list that starts with a number may still hold texts
            return not self.has_prose
        if word:
            return following in ("(", "{") and (is_list or self._tool_name(word) is not None)
        if head["fence"] and following == "<":
            if not self.is_whole and find_unfinished(self.text, head.end()) == head.end():
                raise NeedsMoreText
            tag = landmark_at(self.text, head.end())
            return tag is not None and self._is_frame(tag)
        return following == "{" or (is_list and following in ('"', "]", ""))

    def _may_name_tool(self, beginning: str) -> bool:
        """So that a stream need not hold back a first word that is plainly no tool's name."""
        beginning = beginning.casefold()
        spellings = (prefix + name.casefold() for name in self._tool_names for prefix in ("", "functions."))
        return any(each.startswith(beginning) or beginning.startswith(each) for each in spellings)

    def _prose(self) -> None:
        landmark, certain = find_landmark(self.text, self.at), self._certain_up_to(self.at)
        if landmark and landmark.start < certain:
            self._keep(landmark.start)
            self._visit(landmark)
        else:
            self._keep(certain)
            self._wait_for_more()
            self._step = None

    def _quotation(self, closer: re.Pattern[str]) -> None:
        """Inside a fence or a block quote."""
        certain = self._certain_up_to(self.at)
        if last_endings := _LAST_ENDINGS.search(self.text, max(self.at, certain - _LOOKBEHIND), certain):
            certain = last_endings.start()  # the turn may end inside a quotation
        if not self.is_whole:
            certain = min(certain, max(len(self.text.rstrip(" `~")), len(self.text) - 100, self.at))
        found = closer.search(self.text, self.at)
        if found and found.start() < certain:
            self._step = self._prose
            self._quote(found.end())
        elif self.is_whole:
            self._step = self._prose
            self._quote(certain, is_stray=closer is not _LINE_END)
        else:
            self._keep(certain)
            raise NeedsMoreText

    def _reasoning(self, opener: Landmark) -> None:
        start = self.at
        closer = self._end_of_reasoning(opener, start)
        self.at = closer.start if closer else self._certain_up_to(start)
        self._add_reasoning(self.text[start : self.at])
        if closer:
            self._has_reasoned = True
            self._leave_out(closer.end)
        else:
            self._wait_for_more()
            self._step = None

    # The landmarks

    def _visit(self, landmark: Landmark) -> None:
        kind = landmark.kind
        if self._is_in_data and kind not in (None, "literal"):
            raise NeedsWholeReply  # only the whole shows whether it is inside a string
        if kind in ("fence", "inline code", "literal") and self._may_start_call() and self._read_literal():
            return
        if kind == "literal" or self._is_part_of_answer(landmark):
            self._keep(landmark.end)
        elif kind == "fence":
            self._fence(landmark)
        elif kind == "block quote":
            self._step = partial(self._quotation, _LINE_END)
        elif kind == "inline code":
            self._quote(landmark.end)
        elif kind == "reasoning" and not self._is_tool_named_like_reasoning(landmark):
            self._reasoning_marker(landmark)
        elif kind == "ending":
            self._ending(landmark)
        elif kind == "answer":
            self._answer_marker(landmark)
        elif self.reads_calls and self._may_be_markup(landmark):
            self._read_markup(landmark)
        else:
            self._keep_tag(landmark)

    def _keep_tag(self, landmark: Landmark) -> None:
        self._tags_in_prose.add(landmark.word)
        self._keep(landmark.end)

    def _is_frame(self, landmark: Landmark) -> bool:
        is_tool = landmark.kind != "fence" and bool(landmark.word and self._tool_name(landmark.word))
        return is_tool or landmark.kind in (*FRAMES, "tool list")

    def _may_be_markup(self, landmark: Landmark) -> bool:
        if landmark.closing or (landmark.kind == "result" and landmark.is_worded):
            return self.has_calls
        return self.has_calls or landmark.kind is not None or self._is_frame(landmark)

    def _fence(self, landmark: Landmark) -> None:
        fence = re.match(r"`{3,16}|~{3,16}", self.text[landmark.start : landmark.end])
        assert fence
        if self._is_in_sentence(landmark.start) and landmark.word.startswith(AFTER_MENTION) and landmark.word.strip():
            self._keep(landmark.start + fence.end())  # as in "Use ``` for code."
            return
        self._keep(landmark.end)
        self._step = partial(self._quotation, re.compile(rf"(?m)^ {{0,40}}+{fence[0]}|{fence[0]} {{0,40}}+$"))

    def _quote(self, end: int, *, is_stray: bool = False) -> None:
        """A stray quote mark in reasoning must not hide its end, or the drafts before it would run."""
        if (self.has_calls or is_stray) and (closer := self._lone_closer(self.at, end)):
            self._all_was_reasoning(closer)
        else:
            self._keep(end)

    def _ending(self, landmark: Landmark) -> None:
        closes_html = self.text.startswith("</", landmark.start) and landmark.word in self._tags_in_prose  # <s>old</s>
        if closes_html or self._is_mentioned_ending(landmark):
            self._keep(landmark.end)
        elif self.has_calls:
            self.at = landmark.end
        else:
            self._leave_out(landmark.end)  # a token that has no row may have announced a call

    def _is_mentioned_ending(self, ending: Landmark) -> bool:
        """A real one follows the last word directly, or has nothing after it on its line but more markup."""
        if self.has_prose and not self._starts_line(ending.start):
            is_set_off = self._is_in_sentence(ending.start) or _AFTER_PUNCTUATION.match(self.text, ending.start)
            if is_set_off and self._peek(ending.end, 2).lstrip(" ")[:1] not in ("", "\n", "<"):
                return True
        return self._is_subject(ending.end)

    def _is_in_use(self, landmark: Landmark) -> bool:
        """Whether an opener that could be ordinary text stands where its family puts it."""
        return not self.has_prose and bool(landmark.dialect and (self.reads_calls or not landmark.dialect.needs_tools))

    def _answer_marker(self, landmark: Landmark) -> None:
        lacks_reasoning = landmark.dialect and landmark.dialect.reasoning and not self._has_reasoned
        if landmark.closing:
            is_markup = self._is_in_answer
        else:
            is_markup = self._is_in_use(landmark) and (not lacks_reasoning or self._frame_follows(landmark.end))
        if is_markup:
            self._is_in_answer = not landmark.closing
            self._leave_out(landmark.end)
        else:
            self._keep(landmark.end)

    def _frame_follows(self, at: int) -> bool:
        """Whether a call's opener comes next, so that a tag before it wraps no words for the user."""
        at = skip(SPACE, self.text, at)
        if self._peek(at, 1) != "<" or not self.reads_calls:
            return False
        if self._certain_up_to(at) == at:
            self._wait_for_more()
        tag = landmark_at(self.text, at)
        return tag is not None and not tag.closing and tag.kind in FRAMES

    # Reasoning

    def _is_part_of_answer(self, landmark: Landmark) -> bool:
        """A family's own marker always holds reasoning. Another tag does, unless the model was asked to write it."""
        return landmark.kind == "reasoning" and not landmark.marker and self._is_asked_for(landmark.word)

    def _is_tool_named_like_reasoning(self, landmark: Landmark) -> bool:
        if landmark.closing or not self._is_frame(landmark):
            return False
        has_attributes = "=" in self.text[landmark.start : landmark.end]
        return has_attributes or self._peek(landmark.end, 12).lstrip().startswith(("<", "{"))

    def _reasoning_marker(self, landmark: Landmark) -> None:
        end = landmark.end
        if landmark.is_worded:
            if self._is_in_use(landmark) and not landmark.closing:
                self._read_markup(landmark)  # only what follows can show that it is reasoning
            else:
                self._keep(end)
        elif landmark.closing:
            is_mentioned = self._is_mentioned_closer(landmark) if self.has_prose else self._is_subject(end)
            if is_mentioned:
                self.drafts_end = len(self.pieces)  # in case it is a real closer after all
                self._keep(end)
            else:
                self._all_was_reasoning(landmark)
        elif self._may_be_mentioned_opener(landmark) and (mention_end := self._end_of_mention(landmark)):
            self._keep(mention_end)
        else:
            self.at, self._step = end, partial(self._reasoning, landmark)

    def _may_be_mentioned_opener(self, opener: Landmark) -> bool:
        if self._starts_line(opener.start):
            return self._is_subject(opener.end)
        return self._is_in_sentence(opener.start) or self._peek(opener.end, 1) in AFTER_MENTION

    def _is_mentioned_closer(self, closer: Landmark) -> bool:
        """A real closer follows the last word of reasoning directly, or is followed by the start of an answer."""
        before = self.text[max(closer.start - 2, 0) : closer.start]
        if before in ("- ", "* ", "| "):  # in a list or a table
            return True
        if before.endswith(" ") and self._is_subject(closer.end):
            return True
        if before != ": " and not self._is_in_sentence(closer.start):
            return False
        return self._sentence_goes_on(closer.end) or closer.end == len(self.text)

    def _end_of_mention(self, opener: Landmark) -> int | None:
        """An opener is only mentioned if its closer is too, or if it has none and its sentence goes on."""
        if not self.is_whole:
            raise NeedsWholeReply
        if closer := self._end_of_reasoning(opener, opener.end):
            is_mentioned = self._is_mentioned_closer(closer) or self._is_mention(opener.start, closer.end)
            return closer.end if self.has_prose and is_mentioned else None
        if opener.end == len(self.text) or self.text.startswith(AFTER_MENTION, opener.end):
            self.may_be_reasoning |= self._starts_line(opener.start)
            return opener.end
        return None

    def _end_of_reasoning(self, opener: Landmark, at: int) -> Landmark | None:
        kind_of_opener = core_of(opener.word) or opener.marker
        if kind_of_opener in self._never_closed:
            return None
        for landmark in reasoning_markers(self.text, at, self._certain_up_to(at)):
            if landmark.closes_reasoning(opener) and not self._is_in_backticks(landmark):
                return landmark
        if self.is_whole:
            self._never_closed.add(kind_of_opener)
        return None

    def _is_in_backticks(self, landmark: Landmark) -> bool:
        return self.text[landmark.start - 1 : landmark.start] == "`" and self._peek(landmark.end, 1) == "`"

    def _lone_closer(self, start: int, end: int) -> Landmark | None:
        """The closer of reasoning that ends in this stretch of a whole reply without having begun in it."""
        for marker in reasoning_markers(self.text, start, end):
            if marker.kind == "reasoning" and not self._is_in_backticks(marker) and not self._is_part_of_answer(marker):
                return marker if marker.closing else None
        return None


class StreamFilter(Scanner):
    """Lets prose through as soon as it is certain, and holds back everything from the first possible call."""

    def __init__(self, tools: Collection[str] | None, limits: Limits, is_asked_for: TagTest = lambda _: False) -> None:
        self.has_shown = self._is_holding = False
        self._blank: list[str] = []  # a reply's text is trimmed, so whitespace waits for what follows it
        self._ready: list[str] = []
        self._carriage_return = ""  # it may be half of a line end
        self._received = self._reasoning_given = 0
        self._max_chars = limits.reply_chars
        super().__init__("", tools, is_asked_for)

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
        shown = self._text_so_far().strip()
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
        forgotten = max(self.at - _LOOKBEHIND, 0)
        self.text = self.text[forgotten:] + piece.removesuffix("\r").replace("\r\n", "\n")
        self.at -= forgotten

    def _keep(self, end: int) -> None:
        text = self.text[self.at : end]
        if words := text.rstrip():
            if self.has_prose:
                self._ready += [*self._blank, words]
            elif self.has_shown:  # what was shown turned out to be reasoning
                self._ready += ["\n\n", words.lstrip()]
            else:
                self._ready.append(words.lstrip())
            self._blank, self.has_shown = [], True
        self._blank.append(text[len(words) :])
        super()._keep(end)

"""Putting a stream's pieces together, however a gateway has cut, labelled or repeated them."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from ..events import Reasoning

Json = dict[str, Any]

_BLOCK_TEXTS = ("text", "summary", "thinking")
_NOT_BLANK = re.compile(r"\S")


class Stream(ABC):
    """Puts a stream's events together as the response that a plain request would have given."""

    def __init__(self, sent: Json) -> None:
        self._sent = sent
        decoder = codecs.getincrementaldecoder("utf-16-le")
        self._text, self._reasoning = decoder("surrogatepass"), decoder("surrogatepass")

    def pieces(self, event: Json) -> Iterator[str | Reasoning]:
        """What `add` yields, without empty pieces. Half a character is held back until the rest has come."""
        for piece in self.add(event):
            if isinstance(piece, str):
                yield from filter(None, [self._text.decode(_units(piece))])
            elif text := self._reasoning.decode(_units(piece.text)):
                yield Reasoning(text)

    @abstractmethod
    def add(self, event: Json) -> Iterator[str | Reasoning]:
        """Take in one event, and yield the text and the reasoning that it adds."""

    @abstractmethod
    def response(self) -> Json | None:
        """The whole response, or None if the stream ended before it did."""


@dataclass(eq=False)
class CallPart:
    """A call, or a part of one.

    Attributes:
        place: Where the server put it, such as its index.
        pieces: Of its arguments, as JSON text.
        fields: Whatever else came with it.
        event: The number of the event that began it.
        is_apart: It has no id and was listed after another call in one event, and so continues none.
    """

    place: Hashable
    id: str
    name: str
    pieces: list[str]
    fields: Json = field(default_factory=dict)
    event: int = 0
    is_apart: bool = False

    @property
    def start(self) -> str:
        """The first character of the arguments, if they have begun."""
        return next(filter(None, map(str.lstrip, self.pieces)), "")[:1]

    @property
    def arguments(self) -> str:
        return _whole_arguments(self.pieces)

    def extend(self, other: "CallPart") -> None:
        self.id, self.name = self.id or other.id, self.name or other.name
        self.pieces += filter(None, other.pieces)
        self.fields = other.fields | self.fields


def assembled(events: Iterable[list[CallPart]], offered: Collection[str] = ()) -> list[CallPart]:
    """The calls of one stream, once each, from the pieces that each of its events lists.

    Neither an id nor an index can be trusted: each may change within a call, be shared by several, or be missing.
    So every piece with a name starts a part, and the parts are joined at the end, when all is known of them.
    Where two parts may be one call or two, they are one, so that no tool runs twice or on its defaults.
    """
    parts: list[CallPart] = []
    last_use: dict[str, int] = {}  # for each id, how many parts had begun by then
    latest = _Latest()
    for number, pieces in enumerate(events):
        follows_name = False
        for piece in pieces:
            piece.event, piece.is_apart = number, follows_name and not piece.id
            follows_name = follows_name or bool(piece.name)
            last_use[piece.id] = len(parts)
            part = latest.at_place_of(piece)
            if part and piece.name == part.name and not piece.is_apart:
                piece.id = piece.id or part.id
            if part and (not piece.name or _continues_name(part, piece, offered)):
                part.name += piece.name
                part.extend(piece)
            else:
                parts.append(part := piece)
            latest.note(piece, part)
    return _without_echoes(_joined_parts(parts, last_use))


def _joined_parts(parts: list[CallPart], last_use: dict[str, int]) -> list[CallPart]:
    calls: list[CallPart] = []
    latest = _Latest()
    for number, part in enumerate(parts):
        call = latest.at_place_of(part)
        if call is None and calls and _is_fragment(part):  # its index has changed
            call = latest.with_id.get(part.id, calls[-1])
        if call and part.name and _ids_differ(call, part) and last_use[call.id] > number:
            call = None  # its id comes again, so the ids do tell these two apart
        if call and _continues(call, part):
            call.extend(part)
        else:
            calls.append(call := part)
        latest.note(part, call)
    return [call for call in calls if call.name or call.start]


class _Latest:
    """The call that each place and each id has last stood for."""

    def __init__(self) -> None:
        self.with_id: dict[str, CallPart] = {}
        self._at_place: dict[tuple[Hashable, str], CallPart] = {}

    def note(self, part: CallPart, call: CallPart) -> None:
        self._at_place[part.place, part.id] = self._at_place[part.place, ""] = call
        if part.id:
            self.with_id[part.id] = call

    def at_place_of(self, part: CallPart) -> CallPart | None:
        return self._at_place.get((part.place, part.id)) or self._at_place.get((part.place, ""))


def _continues_name(part: CallPart, piece: CallPart, offered: Collection[str]) -> bool:
    """Gemini may cut a name in pieces (continue PR 5849), and NIM repeats it in each (hermes-agent PR 11984)."""
    if piece.is_apart or piece.name == part.name or part.start:
        return False
    if part.name + piece.name in offered:
        return True
    if _ids_differ(part, piece) or piece.name in offered:
        return False
    return bool(offered) or not piece.start


def _continues(call: CallPart, part: CallPart) -> bool:
    if not part.name or not call.name:
        return True
    if part.is_apart or part.name != call.name:
        return False
    if _is_fragment(part):
        return True
    if part.event == call.event and _ids_differ(call, part):
        return False
    return _is_empty(call) or not part.start or _finished(call) is None


def _is_fragment(part: CallPart) -> bool:
    return not part.name or part.start not in ("", "{")


def _ids_differ(one: CallPart, other: CallPart) -> bool:
    return bool(one.id and other.id) and one.id != other.id


def _without_echoes(calls: list[CallPart]) -> list[CallPart]:
    """Without the calls that may only announce or repeat another call of the same tool."""
    with_arguments = _Originals()
    for call in calls:
        if not _is_empty(call):
            with_arguments.add(call)
    alike: defaultdict[Hashable, _Originals] = defaultdict(_Originals)
    kept = []
    for call in calls:
        if _is_empty(call):
            earlier = alike["{}"]
            original = with_arguments.echoed_by(call) or earlier.echoed_by(call)
        else:
            earlier = alike[_finished(call) or call]  # broken arguments are like no others
            original = earlier.echoed_by(call)
        if original:
            original.fields = call.fields | original.fields  # a signature may have come with either
        else:
            earlier.add(call)
            kept.append(call)
    return kept


class _Originals:
    """Two calls of a tool are surely two only if one event lists both, or both their ids and their places differ."""

    def __init__(self) -> None:
        self._first: dict[Hashable, CallPart] = {}

    def add(self, call: CallPart) -> None:
        for label in (("place", call.place), ("id", call.id), "any"):
            self._first.setdefault((call.name, label), call)

    def echoed_by(self, call: CallPart) -> CallPart | None:
        labels: list[Hashable] = [("place", call.place), ("id", call.id), ("id", "")]
        if not call.id:
            labels.append("any")
        for label in labels:
            original = self._first.get((call.name, label))
            if original and original.event != call.event:
                return original
        return None


def _is_empty(call: CallPart) -> bool:
    return not call.start or _finished(call) == "{}"


def _finished(call: CallPart) -> str | None:
    """The call's arguments in one spelling, if they are whole."""
    last = next(filter(None, map(str.rstrip, reversed(call.pieces))), "")
    return canonical(call.arguments) if last.endswith("}") else None


def canonical(arguments: Any) -> str | None:
    """An object, or its JSON text, in one spelling. None for anything else."""
    with suppress(ValueError, RecursionError):
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        if isinstance(value, dict):
            return json.dumps(value, sort_keys=True)
    return None


def _whole_arguments(pieces: list[str]) -> str:
    """The pieces joined, without a placeholder or a repeat. What has no one reading stays broken, and is refused."""
    text = joined_text(pieces)
    if canonical(text):
        return text
    objects = _objects_in(text)
    meant = [each for each in objects if canonical(each) != "{}"] or objects
    if len({canonical(each) for each in meant}) == 1:
        return meant[0]
    # Some gateways end with the whole text, after a part of it or after ever longer parts (vercel/ai PR 15888).
    *earlier, last = list(dropwhile(lambda piece: piece.strip() in ("", "{}"), filter(None, pieces))) or [""]
    starts = [_units(piece) for piece in earlier]
    if canonical(last) and (_units(last).startswith(b"".join(starts)) or all(map(_units(last).startswith, starts))):
        return last
    return text


def _objects_in(text: str) -> list[str]:
    """The JSON objects that the text consists of; none if it holds anything else."""
    objects, end, decoder = [], 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while start := _NOT_BLANK.search(text, end):
            _, end = decoder.raw_decode(text, start.start())
            objects.append(text[start.start() : end])
        if all(map(canonical, objects)):
            return objects
    return []


def as_piece(arguments: Any) -> str:
    """Some servers send arguments as an object, and not as its text."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def joined_text(pieces: Iterable[str]) -> str:
    """A server that counts in UTF-16 may cut a character in two."""
    return _units("".join(pieces)).decode("utf-16-le", "surrogatepass")


def _units(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def joined_blocks(pieces: Iterable[Json]) -> list[Json]:
    """Blocks of reasoning or content, from their pieces. A provider takes a signed block back only as a whole."""
    groups: list[list[Json]] = []
    latest: dict[Any, list[Json]] = {}
    for piece in pieces:
        group = latest.get(piece.get("index"))
        if group is None or _starts_block(group[-1], piece):
            group = latest[piece.get("index")] = []
            groups.append(group)
        group.append(piece)
    return [_block(group) for group in groups]


def _starts_block(last: Json, piece: Json) -> bool:
    if piece.get("type") != last.get("type") or not piece.keys() & {*_BLOCK_TEXTS, "signature"}:
        return True  # encrypted blocks, like images, come whole
    if piece.get("id") and last.get("id") and piece["id"] != last["id"]:
        return True
    return bool(last.get("signature")) and piece.get("signature") != last["signature"]


def _block(pieces: list[Json]) -> Json:
    block: Json = {}
    for piece in pieces:
        block |= {key: value for key, value in piece.items() if value or key not in block}
    for key in _BLOCK_TEXTS:
        texts = [piece[key] for piece in pieces if piece.get(key)]
        if texts and all(isinstance(text, list) for text in texts):  # Mistral's thinking is a list of parts
            block[key] = joined_blocks(part for parts in texts for part in parts)
        elif texts:
            repeats_all = pieces[-1].get("signature") and pieces[-1].get(key) == joined_text(texts[:-1]) != ""
            block[key] = texts[-1] if repeats_all else joined_text(texts)  # LiteLLM repeats it with the signature
    return block


def text_in(value: Any) -> str:
    """The readable text in a field, a block or a list of blocks."""
    if isinstance(value, list):
        return "".join(map(text_in, value))
    if isinstance(value, dict):
        return "".join(text_in(value.get(key)) for key in _BLOCK_TEXTS)
    return value if isinstance(value, str) else ""

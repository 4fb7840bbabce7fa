"""Cutting a prompt to a budget.

The prompt is written once, with each text and list that may be cut set aside. All their characters and items are then
put in one order, the most wanted first, and a binary search finds how many of them fit. Each try counts the whole
XML, since a tokenizer's counts of two texts need not add up to its count of both.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from math import inf
from numbers import Real
from string import ascii_letters

from ..schema import step_text
from ._style import Cut, Piece, Walk

# Each byte's class: a small vowel, a common small consonant, another letter, a space, or something else.
_CLASS_OF = {
    **dict.fromkeys(ascii_letters, "A"),
    **dict.fromkeys("aeiou", "v"),
    **dict.fromkeys("cdhlmnrst", "c"),
    " ": " ",
}
_CLASSES = "".join(_CLASS_OF.get(chr(byte), ".") for byte in range(256)).encode()


def estimate_tokens(text: str) -> int:
    """A cautious estimate of the tokens in a text, which errs on the high side.

    Each byte of UTF-8 counts as a token, which no tokenizer of bytes exceeds. Only what every tokenizer joins counts
    less: a small vowel and the common consonants beside it are one token, and a space before a letter is free.
    """
    classes = text.encode(errors="surrogatepass").translate(_CLASSES)
    spaces = classes.count(b" v") + classes.count(b" c") + classes.count(b" A")
    return len(classes.replace(b"cvc", b".").replace(b"cv", b".").replace(b"vc", b".")) - spaces


_WELL_FILLED = 0.8
_MAX_SEARCHES = 8  # keeps the time near linear when there are many lists of large items


class Cuttable(Piece):
    """A text or a list, of which the first `kept` units stay."""

    def __init__(self, whole: str, unit: str, total: int, walk: Walk) -> None:
        super().__init__(whole)
        self.unit = unit
        self.total = self.kept = self.shown = total  # `shown` is what stays without a budget
        self.priority = walk.priority or 0
        self.on_cut = walk.options.get("on_cut")
        self.path = walk.path[walk.budget_depth :]

    def mark(self, kept: int) -> str:
        dropped = self.total - kept
        return f"[cut: {dropped} more {self.unit if dropped > 1 else self.unit.removesuffix('s')}]"


class _Text(Cuttable):
    def __init__(self, text: str, walk: Walk) -> None:
        super().__init__(walk.text(text), "characters", len(text), walk)
        self.text, self.escape = text, walk.escape
        self.kept = self.shown = len(text[: walk.max_length])

    def xml(self) -> str:
        if self.kept == self.shown:
            return self.whole
        if not self.kept:
            return self.mark(0)
        return f"{self.escape(self.text[: self.kept])}… {self.mark(self.kept)}"


class _Items(Cuttable):
    def __init__(self, items: list[str], unit: str, pad: str, walk: Walk) -> None:
        super().__init__("".join(items), unit, len(items), walk)
        # A table's cell sees only what stands for the items, so it can't escape them later.
        self.items, self.pad = list(map(walk.call.get("escape_tags", str), items)), pad

    def xml(self) -> str:
        xml = "".join(self.items[: self.kept])
        if self.kept < self.total:
            xml += self.pad + self.mark(self.kept)
        return xml


def cuttable_text(text: str, walk: Walk) -> str:
    """What stands for a text that has a priority. One that is no longer than its mark stays as it is."""
    piece = _Text(text, walk)
    return walk.set_aside(piece) if piece.shown and len(piece.whole) > len(piece.mark(0)) else piece.whole


def cuttable_items(items: list[str], unit: str, pad: str, walk: Walk) -> str:
    """The same for the items of a list, a mapping or a table."""
    piece = _Items(items, unit, pad, walk)
    return walk.set_aside(piece) if len(walk.expand(piece.xml())) > len(pad + piece.mark(0)) else piece.whole


def fit(xml: str, budget: int, walk: Walk) -> None:
    """Shorten the pieces in the XML until it is within the budget."""
    count = walk.options.get("count", estimate_tokens)

    def size() -> float:
        tokens = count(walk.expand(xml))
        if not isinstance(tokens, Real) or tokens != tokens:
            raise TypeError(f"{walk.where()}: count must return a number, such as len(tokens), not {tokens!r:.40}.")
        return float(tokens)

    if size() <= budget:
        return
    ranks = _rank_units(xml, walk)

    def keep(units: int) -> None:
        for piece, own in ranks.items():
            piece.kept = bisect_left(own, units)

    def fits(units: int) -> bool:
        keep(units)
        return size() <= budget

    keep(0)
    if (least := size()) > budget:
        raise ValueError(
            f"{walk.where()}: what can't be cut takes {least:.15g} tokens, which is {least - budget:.15g} over the "
            f"budget of {budget}. Raise the budget, or let more fields be cut with Xml(priority=...)."
        )

    def most_that_fit(known: int) -> int:
        # Whole pieces first: a piece that lacks only its last few units is longer, with its mark, than the whole.
        ends = sorted({known, *(own[-1] + 1 for own in ranks.values() if own[-1] >= known)})
        index = _last_that_fits(0, len(ends), lambda index: fits(ends[index]))
        if index + 1 == len(ends):
            return ends[index]
        return _last_that_fits(ends[index], ends[index + 1], fits)

    units = 0
    for _ in range(_MAX_SEARCHES):
        units = most_that_fit(units)
        keep(units)
        blocked = next((piece for piece, own in ranks.items() if units in own[piece.kept : piece.kept + 1]), None)
        if blocked is None or size() >= _WELL_FILLED * budget:
            break
        del ranks[blocked]  # its next item is too large, so the room goes to what is less wanted


def report_cuts(xml: str, walk: Walk) -> None:
    """Tell each piece's `on_cut` what the piece lost. What was inside a dropped item is not told of."""
    for piece in _pieces_in(xml, walk):
        if piece.on_cut and piece.kept < piece.shown:
            path = "".join(map(step_text, piece.path)).removeprefix(".")
            piece.on_cut(Cut(path, piece.kept, piece.total - piece.kept, piece.unit))
        if isinstance(piece, _Items):
            report_cuts(piece.xml(), walk)


def _pieces_in(xml: str, walk: Walk) -> Iterator[Cuttable]:
    if "\0" in xml:
        yield from (part for part in walk.split(xml) if isinstance(part, Cuttable))


def _rank_units(xml: str, walk: Walk) -> dict[Cuttable, Sequence[int]]:
    """The rank of each piece's characters or items: by priority, highest first, and then by place in the XML.

    Nothing in a list's first item outranks the list, so that item is shortened before it goes.
    """
    sizes: Counter[int] = Counter()
    places: dict[Cuttable, range | list[int]] = {}
    levels: dict[Cuttable, int] = {}

    def visit(xml: str, highest: float) -> None:
        for piece in sorted(_pieces_in(xml, walk), key=lambda piece: -max(piece.priority, highest)):
            levels[piece] = level = int(min(piece.priority, highest))
            if isinstance(piece, _Items):
                places[piece] = own = []
                for item in piece.items[: piece.kept]:
                    own.append(sizes[level])
                    sizes[level] += 1
                    visit(item, level if len(own) == 1 else inf)
            else:
                places[piece] = range(sizes[level], sizes[level] + piece.kept)
                sizes[level] += piece.kept

    visit(xml, inf)
    priorities = sorted(sizes, reverse=True)
    starts = dict(zip(priorities, accumulate((sizes[each] for each in priorities), initial=0), strict=False))
    return {piece: _shifted(own, starts[levels[piece]]) for piece, own in places.items() if own}


def _shifted(places: range | list[int], by: int) -> Sequence[int]:
    if isinstance(places, range):
        return range(places.start + by, places.stop + by)
    return [place + by for place in places]


def _last_that_fits(low: int, high: int, fits: Callable[[int], bool]) -> int:
    """`low` fits, and `high` is not tried. The answer is one that was seen to fit, even if `count` is erratic."""
    while high - low > 1:
        middle = (low + high) // 2
        if fits(middle):
            low = middle
        else:
            high = middle
    return low

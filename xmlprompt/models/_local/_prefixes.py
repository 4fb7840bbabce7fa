"""Keeping what the model computed for recent prompts, so that only the new end of a prompt is read."""

import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

_GROWTH = 128  # Room is added this many tokens at a time.
_MOST_BYTES = 640 * 2**20  # Older prefixes are dropped to stay under this. The one in use may outgrow it.
_MOST_PREFIXES = 4


@dataclass(eq=False)
class Prefix:
    """Tokens that the model has read, and their keys and values: arrays of shape (1, heads, capacity, head size)."""

    tokens: list[int]
    arrays: list[Any]


class Prefixes:
    """Several prefixes, since a chat moves between prompts: with tools, without them, and questions for a value."""

    def __init__(self, arrays: int, heads: int, head_size: int) -> None:
        self._empty = Prefix([], [np.zeros((1, heads, 0, head_size), np.float32)] * arrays)
        self._token_bytes = arrays * heads * head_size * 4
        self._kept: list[Prefix] = []  # The one in use is last.

    def start(self, prompt: list[int]) -> Prefix:
        """The longest known start of `prompt`, short of its last token, which must be read to predict the next."""
        best = max([self._empty, *self._kept], key=lambda prefix: _shared_length(prefix.tokens, prompt))
        shared = _shared_length(best.tokens, prompt[:-1])
        if 2 * shared > len(best.tokens):  # Mostly the same, so the rest is not worth keeping.
            self._kept.remove(best)
            arrays = best.arrays
        else:
            arrays = [array[:, :, :shared] for array in best.arrays]  # `reserve` copies them, as the prompt is longer.
        self._kept.append(Prefix(prompt[:shared], arrays))
        self.reserve(len(prompt))
        return self._kept[-1]

    def reserve(self, length: int) -> None:
        """Make room for `length` tokens in the prefix that is in use."""
        arrays = self._kept[-1].arrays
        capacity = arrays[0].shape[2]
        added = 0 if length <= capacity else length - capacity + _GROWTH
        while len(self._kept) > _MOST_PREFIXES or (len(self._kept) > 1 and self._bytes(added) > _MOST_BYTES):
            del self._kept[0]
        if added:
            prefix = self._kept.pop()  # If memory runs out, a half-copied prefix is not kept.
            for number, array in enumerate(arrays):  # One by one, so that they never all exist twice.
                arrays[number] = _enlarged(array, capacity + added)
            self._kept.append(prefix)

    def _bytes(self, added_tokens: int) -> int:
        return self._token_bytes * (added_tokens + sum(int(prefix.arrays[0].shape[2]) for prefix in self._kept))


def _enlarged(array: Any, capacity: int) -> Any:
    """A copy with more room, in mapped memory: that goes back to the system when dropped, which malloc's may not."""
    _, heads, length, head_size = array.shape
    memory = mmap.mmap(-1, heads * capacity * head_size * array.itemsize, access=mmap.ACCESS_COPY)
    larger = np.frombuffer(memory, array.dtype).reshape(1, heads, capacity, head_size)
    larger[:, :, :length] = array
    return larger


def _shared_length(one: list[int], other: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))

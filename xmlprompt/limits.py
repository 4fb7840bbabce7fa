"""Bounds on what a model can make the bridge do."""

from dataclasses import dataclass

_MAX_DEPTH = 200


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on a model's replies and on tools' results, for `Bridge(limits=...)`.

    Past a limit, the call is refused and the model is told why. A long result is cut instead.

    Args:
        reply_chars: Characters in a reply.
        depth: Levels of nesting in a call.
        calls: Calls in a reply.
        items: Items in an array.
        questions: Questions for a call.
        tries: Times that the same value is asked for.
        result_chars: Characters of a result that the model gets.
        rounds: Replies with calls, after which a turn stops as "out_of_rounds" until it is resumed.
        inner_chats: Levels of chats that run as tools inside one another.
    """

    reply_chars: int = 8_000_000
    depth: int = 64
    calls: int = 64
    items: int = 10_000
    questions: int = 100
    tries: int = 3
    result_chars: int = 50_000
    rounds: int = 50
    inner_chats: int = 4

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"Limits({name}=...) must be a whole number of at least 1, not {value!r}.")
        if self.depth > _MAX_DEPTH:
            raise ValueError(f"Limits(depth=...) may be at most {_MAX_DEPTH}, to stay within Python's recursion limit.")

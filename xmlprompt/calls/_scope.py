"""What the calls of a round run with."""

from typing import NamedTuple, Protocol

from ..events import Listener
from ..messages import Usage
from ..tools import Context
from ._options import Options
from ._sources import Sources


class Budget(Protocol):
    """The tokens of a turn, which its inner chats share."""

    @property
    def is_over_budget(self) -> bool: ...

    def spend(self, usage: Usage, tokens: float) -> None: ...


class RunScope(NamedTuple):
    options: Options
    context: Context
    listener: Listener
    sources: Sources
    is_untrusted: bool  # whether the model had read untrusted text when it wrote these calls
    budget: Budget | None = None
    depth: int = 0  # how many chats this one runs inside

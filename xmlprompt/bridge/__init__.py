"""From a model's reply to calls that fit: the interview, approval and running."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ._bridge import Bridge, Decisions
from ._outcome import Outcome

if TYPE_CHECKING:
    from ._answers import Signal, bare_value, signal_or_value
    from ._coerce import coerce, validate
    from ._engine import Engine, as_reply
    from ._interview import Ask, GaveUp, Interview
    from ._jobs import Approval, Job, decide, log, unfinished
else:
    __getattr__ = on_first_use(
        __name__,
        coerce="._coerce",
        validate="._coerce",
        Job="._jobs",
        unfinished="._jobs",
        as_reply="._engine",
        decide="._jobs",
        Approval="._jobs",
        Engine="._engine",
        Ask="._interview",
        GaveUp="._interview",
        log="._jobs",
        Signal="._answers",
        bare_value="._answers",
        signal_or_value="._answers",
        Interview="._interview",
    )

__all__ = [
    "Approval",
    "Ask",
    "Bridge",
    "Decisions",
    "Engine",
    "GaveUp",
    "Interview",
    "Job",
    "Outcome",
    "Signal",
    "as_reply",
    "bare_value",
    "coerce",
    "decide",
    "log",
    "signal_or_value",
    "unfinished",
    "validate",
]

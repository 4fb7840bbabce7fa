"""From a model's reply to calls that fit: the interview, approval and running."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ._bridge import Bridge, Decisions, Options
from ._outcome import Outcome

if TYPE_CHECKING:
    from ._answers import Signal, bare_value, signal_or_value
    from ._call import Approval, CallState, Output, for_model, log
    from ._coerce import coerce, validate
    from ._instructions import instructions
    from ._interview import Ask, GaveUp, Interview
    from ._prepare import identity, prepare, read_reply, refusing
    from ._round import Round, announce
    from ._sources import source_texts
else:
    __getattr__ = on_first_use(
        __name__,
        coerce="._coerce",
        validate="._coerce",
        CallState="._call",
        Output="._call",
        for_model="._call",
        Approval="._call",
        log="._call",
        Round="._round",
        announce="._round",
        prepare="._prepare",
        read_reply="._prepare",
        refusing="._prepare",
        identity="._prepare",
        source_texts="._sources",
        instructions="._instructions",
        Ask="._interview",
        GaveUp="._interview",
        Signal="._answers",
        bare_value="._answers",
        signal_or_value="._answers",
        Interview="._interview",
    )

__all__ = [
    "Approval",
    "Ask",
    "Bridge",
    "CallState",
    "Decisions",
    "GaveUp",
    "Interview",
    "Options",
    "Outcome",
    "Output",
    "Round",
    "Signal",
    "announce",
    "bare_value",
    "coerce",
    "for_model",
    "identity",
    "instructions",
    "log",
    "prepare",
    "read_reply",
    "refusing",
    "signal_or_value",
    "source_texts",
    "validate",
]

"""From a model's text to the calls that it attempts and the words that are for the user."""

from ._dialects import CALL_FORM, NAMES_FORM
from ._escape import escape_markup
from ._literals import Broken, Literals, Text, Unfit, number, put, whole_value
from ._objects import Attempt, Names
from ._reader import Reading, read
from ._stream import StreamFilter
from ._tags import Repeated, Tags, add_repeatable

__all__ = [
    "CALL_FORM",
    "NAMES_FORM",
    "Attempt",
    "Broken",
    "Literals",
    "Names",
    "Reading",
    "Repeated",
    "StreamFilter",
    "Tags",
    "Text",
    "Unfit",
    "add_repeatable",
    "escape_markup",
    "number",
    "put",
    "read",
    "whole_value",
]

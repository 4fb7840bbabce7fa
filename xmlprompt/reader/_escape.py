"""Keeping the text of users and tools from passing for markup in a prompt."""

import re
from functools import cache

from ._dialects import DIALECTS, OLD_MARKER
from ._markers import TABLE, WORDED_CALLS, any_of

# The first character of whatever a chat template or our own reader would take for structure. Other markup is left
# as it is, because models copy values from results.
_STRUCTURE = (
    r"<(?=[|\uff5c]|/?s>|</?SYS>>|/?\w{1,40}_\w{1,40}+>"
    r"|(?i: {0,3}/? {0,3}(?:\w{1,20}:)?(?:call|tool|function|invoke|result|think|[be]os>|system>|user>|assistant>)))"
    r"|\[(?=/?[A-Z]+(?:_[A-Z]+)+\]|/?(?:INST|THINK|ARGS)\])"
    rf"|\|(?=(?i: *+{OLD_MARKER}))"
    r"|[\x85\u2028\u2029\ud800-\udfff]"
)


@cache
def _first_characters() -> re.Pattern[str]:
    markers = [*TABLE, *(marker for dialect in DIALECTS for marker in (*dialect.separators, *dialect.quotes))]
    symbols = any_of(marker for marker in markers if not marker[0].isalpha())
    # Of the markers in plain words, only those of calls are unlike ordinary text. A letter after a backslash is in use.
    return re.compile(rf"{_STRUCTURE}|(?=\W)(?={symbols}).|(?<![\w\\])(?={any_of(WORDED_CALLS)}).")


def escape_markup(text: str) -> str:
    """Write the first character of each marker as a JSON escape, which in a JSON string reads back as the same."""
    return _first_characters().sub(lambda found: f"\\u{ord(found[0]):04x}", text)

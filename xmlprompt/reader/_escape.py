"""Keeping the text of users and tools from passing for markup in a prompt."""

import re

from ._markers import OLD_MARKER

# The first character of whatever a chat template or our own reader would take for structure. Other markup is left
# as it is, because models copy values from results.
_STRUCTURE = re.compile(
    r"<(?=[|\uff5c]|/?s>|</?SYS>>|/?\w{1,40}_\w{1,40}+>"
    r"|(?i: {0,3}/? {0,3}(?:\w{1,20}:)?(?:call|tool|function|invoke|result|think|[be]os>|system>|user>|assistant>)))"
    r"|\[(?=/?[A-Z]+(?:_[A-Z]+)+\]|/?(?:INST|THINK|ARGS)\])"
    rf"|\|(?=(?i: *+{OLD_MARKER}))"
    r"|[\x85\u2028\u2029\ud800-\udfff]"
)


def escape_markup(text: str) -> str:
    """Inside a JSON string the escape reads back as the same character."""
    return _STRUCTURE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)

"""Two markers of plain words, for models that can write no JSON.

`|CallToolBridgeFunction|name|` calls a tool, and leaves its values to the interview. As an answer there,
`AiToolBridgeNone` ends a list or leaves out an optional value.
"""

import re
from collections.abc import Callable

CALL_MARKER = "CallToolBridgeFunction"
NONE_MARKER = "AiToolBridgeNone"

# The tool's name and its closing bar, then whatever may stand before its values.
AFTER_CALL_MARKER = re.compile(r" *+(?P<name>[^|\s]++) *+\|(?P<gap>(?:[\s,;]|`++\w*+)*+)")
_VALUES = re.compile(r"""[(\["'\d]|[^|\s]++\|""")
_LABEL = re.compile(r"""\b(\w++)["']? ?[:=>]""")


def values_follow(text: str, at: int, find_parameter: Callable[[str], str | None]) -> bool:
    """Whether the text after a marker gives values in some form, which must then not be dropped."""
    following = text[at : at + 400].partition("|" + CALL_MARKER)[0]
    return bool(_VALUES.match(following)) or any(map(find_parameter, _LABEL.findall(following)))

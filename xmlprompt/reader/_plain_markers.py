"""Two markers of plain words, for models that can write no JSON.

`|CallToolBridgeFunction|name|` calls a tool, and leaves its values to the interview. As an answer there,
`AiToolBridgeNone` ends a list or leaves out an optional value.
"""

import re
from collections.abc import Callable, Collection

from ._literals import Broken, skip
from ._objects import NOT_AN_OBJECT, Names

CALL_MARKER = "CallToolBridgeFunction"
NONE_MARKER = "AiToolBridgeNone"

_NAME = re.compile(r" *+([^|\s]++) *+\|")
_GAP = re.compile(r"(?:[\s,;]|`++\w*+)*+")
_VALUES = re.compile(r"""[(\["'\d]|[^|\s]++\|""")
_LABEL = re.compile(r"""\b(\w++)["']? ?[:=>]""")


def after_call_marker(text: str, at: int, parameters_of: Callable[[str], Collection[str]]) -> tuple[str, int, bool]:
    """The tool that the marker names, where reading goes on, and whether JSON arguments start there."""
    if not (named := _NAME.match(text, at)):
        raise Broken("the marker names no tool", at)
    name, start = named[1], skip(_GAP, text, named.end())
    if not (parameters := parameters_of(name)):
        return name, named.end(), False
    if text.startswith("{", start):
        return name, start, True
    following = text[start : start + 400].partition("|" + CALL_MARKER)[0]
    if _VALUES.match(following) or any(map(Names(parameters).find, _LABEL.findall(following))):
        raise Broken(f"after the tool's name, {NOT_AN_OBJECT}", start)  # these values must not be dropped
    return name, named.end(), False

"""Which calls need a person once the model has read untrusted text, and where each of their values came from.

The model is assumed to obey every planted order, so nothing here looks at what a text says.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from ..messages import UNTRUSTED, Origin, ToolCall
from ..schema import Schema, dumps
from ..tools import Tool
from ._call import Call, ChatTool
from ._sources import Sources

ValueOrigin = Literal["untrusted", "model", "tool", "user"]

_LEAST_TRUSTED_FIRST: tuple[ValueOrigin, ...] = ("untrusted", "model", "tool", "user")
_SOURCES_OF: dict[ValueOrigin, tuple[Origin, ...]] = {
    "user": ("user", "program"),
    "untrusted": UNTRUSTED,
    "tool": ("tool",),
}
_TRUE_TO_SOURCE: tuple[Origin, ...] = ("user", "program", "tool", "untrusted")  # an inner chat's model may build one
_MAX_VALUES = 100  # each takes a pass over the conversation

# A file's name, such as notes.md, can't be told from a host's, and so counts too.
_ADDRESS = r"""(?x)
    :[/\\] | (?<![\w/\\])[/\\]{2}\S                # a scheme, or a host after two slashes
    | \b(?:https?|ftp|wss?|mailto|tel|sms|data):\S     # schemes that need no slashes
    | [^\s.]\.[^\W\d_]{2}                              # a host's name
    | \w@[\w\[]                                        # a user at a host
    | \d\.\w+\.\w+\.\d | \[[\da-f.]*+:[\da-f.]*+:      # an IP address
    | (?<!\w)(?:localhost|0x[\da-f.x]++|[\d.]{8,20})[:/?\#]   # a host without a name or a dot
    | (?<![\w-])[a-z][\w-]{0,62}:\d{2,5}/              # a host with a port
"""
_SENTENCE_MARKS = r"""\A["'`<(\[\u00ab\u201c\u201e]|["'`>)\]\u00bb\u201c\u201d]?[,.;:!?\u3002\uff0c]?\Z"""
_SEARCH_OPERATOR = r"\A[a-z]{1,20}:(?=[\w.-]+\Z)"  # as in site:example.com, which no client can contact
_HOST_ALONE = r"(?i)(?:\w+://)?[^/?#@\s]+/?"
_HOST_AND_PATH = r"(?is)(?:https?://)?([^/?#]*)(.*?)/?"
_BEFORE = r"(?:(?<=://)|(?<![a-zA-Z0-9_.@/%+~-]))"
_AFTER = r"""/?(?=[.,;:!?*]{0,3}(?:[\s"'`<>()\[\]{}|\u2010-\u206f\u00ab\u00bb\u3000-\U0001ffff]|\Z))"""


def may_give_untrusted(tool: Tool) -> bool:
    """Whether the tool or its return type is marked, or it is a chat that can reach such a tool."""
    tools = [tool]
    for each in tools:
        if each.untrusted or each.binding.may_return_untrusted:
            return True
        if isinstance(each, ChatTool):
            tools += [inner for inner in each.options.registry.snapshot() if inner not in tools]
    return False


def may_do_harm(call: Call, sources: Sources) -> bool:
    """Whether the call could change something, or carry data to an address that the model has put together."""
    assert call.tool is not None
    if not call.tool.read_only:
        return True
    schema = dumps(call.tool.binding.codec.schema)  # its choices and defaults are the program's own
    values = {str(value) for value in _scalars(call.written.arguments, schema) if not isinstance(value, bool | None)}
    addresses = {address for value in values for address in _addresses_in(value)}
    if not addresses:
        return False
    if len(values | addresses) > _MAX_VALUES:
        return True
    if not all(_is_known(address, schema, sources, _TRUE_TO_SOURCE) for address in addresses):
        return True
    # The tool may join a stranger's host and another argument, which must then tell the stranger nothing new.
    hosts = [value for value in values & addresses if re.fullmatch(_HOST_ALONE, value)]
    has_strange_host = not all(_is_known(host, schema, sources, _SOURCES_OF["user"]) for host in hosts)
    tails = [value for value in values - addresses if has_strange_host or value.lstrip().startswith(tuple("/?#&"))]
    return not all(_is_known(tail, schema, sources, ("untrusted",)) for tail in tails if tail)


def _addresses_in(text: str) -> Iterator[str]:
    """What a client would take for an address: the whole text, or one of its words."""
    words = re.findall(r"[^ \t\r\n]+", text)
    first = re.sub(r"[\t\r\n]", "", text).strip(" ").partition(" ")[0]  # clients drop tabs and line ends
    is_alone = len(words) < 2 or first != words[0]
    if _is_address(first) and (is_alone or re.search(r"[/\\?#]", first)):  # after a path, spaces are sent too
        yield re.sub(r"\A\s+|(?:\r?\n| )\Z", "", text)
        return
    for word in filter(_is_address, words):
        word = re.sub(_SENTENCE_MARKS, "", word)
        yield re.sub(_SEARCH_OPERATOR, "", word)


def _is_address(word: str) -> bool:
    """Clients read percent escapes and the dots of other scripts, and skip invisible characters."""
    word = unicodedata.normalize("NFKC", unquote(word)).replace("\u3002", ".").casefold()
    return bool(re.search(_ADDRESS, "".join(c for c in word if unicodedata.category(c) not in ("Cf", "Cc", "Mn"))))


def _is_known(address: str, schema: str, sources: Sources, origins: tuple[Origin, ...]) -> bool:
    """Whether the address stands whole in the conversation. Only its scheme and its host's letter case may differ."""
    parts = re.fullmatch(_HOST_AND_PATH, address)
    assert parts is not None
    whole = re.compile(f"{_BEFORE}(?i:{re.escape(parts[1])}){re.escape(parts[2])}{_AFTER}")
    return bool(whole.search(schema)) or sources.holds(whole.search, *origins)


class WrittenCall(NamedTuple):
    """A call as the model wrote it, and its tool's schema where that is known."""

    call: ToolCall
    schema: Schema


def written_calls(calls: list[Call]) -> list[WrittenCall]:
    return [WrittenCall(call.written, call.tool.binding.codec.schema if call.tool else {}) for call in calls]


def origins_of(shown: ToolCall, written: list[WrittenCall], sources: Sources) -> dict[str, ValueOrigin]:
    """Where each argument stands in the conversation. A list or an object is as little trusted as any value in it."""
    call, schema = next((each for each in written if each.call.id == shown.id), (shown, {}))
    found = dict.fromkeys(shown.arguments, _LEAST_TRUSTED_FIRST[-1])  # a default is the program's own
    for name, value in call.arguments.items():
        origins = (_origin_of(each, sources) for each in _scalars(value, dumps(schema)))
        found[name] = min(origins, key=_LEAST_TRUSTED_FIRST.index, default="model")
    return found


def _origin_of(value: Any, sources: Sources) -> ValueOrigin:
    if value is not None and not isinstance(value, bool):
        for name, origins in _SOURCES_OF.items():
            if sources.evidence_for(value, *origins).states(value):
                return name
    return "model"


def _scalars(value: Any, schema: str) -> Iterator[Any]:
    """A key is a value too, unless the schema names it."""
    if isinstance(value, dict):
        value = [*value.values(), *(key for key in value if dumps(key) not in schema)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _scalars(item, schema)
    else:
        yield value

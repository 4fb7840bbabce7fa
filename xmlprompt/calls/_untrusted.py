"""Which calls need a person once the model has read untrusted text, and where each of their values came from.

The model is assumed to obey every planted order, so nothing here looks at what a text says.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import unquote

from ..messages import UNTRUSTED, Origin, ToolCall
from ..schema import dumps
from ._call import Call, ChatTool
from ._options import Options
from ._sources import Sources

ValueOrigin = Literal["untrusted", "model", "tool", "user"]

_LEAST_TRUSTED_FIRST: tuple[ValueOrigin, ...] = ("untrusted", "model", "tool", "user")
_SOURCES_OF: dict[ValueOrigin, tuple[Origin, ...]] = {
    "user": ("user", "program"),
    "untrusted": UNTRUSTED,
    "tool": ("tool",),
}
_MAX_ADDRESSES = 100  # each takes a pass over the conversation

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
_AROUND = "\"'`<>()[]{},.;:!?\u00ab\u00bb\u201c\u201d\u201e\u3002\uff0c"
_PARTS = r"(?is)(?:https?://)?([^/?#]*)(.*?)/?"
_BEFORE = r"(?:(?<=://)|(?<![a-zA-Z0-9_.@/%+~-]))"
_AFTER = r"""/?(?=[.,;:!?*]{0,3}(?:[\s"'`<>()\[\]{}|\u2010-\u206f\u00ab\u00bb\u3000-\U0001ffff]|\Z))"""


def may_read_untrusted(options: Options) -> bool:
    """Whether one of the tools is untrusted, or one of an inner chat's."""
    registries = [options.registry]
    for registry in registries:
        for tool in registry.snapshot():
            if tool.untrusted:
                return True
            if isinstance(tool, ChatTool) and tool.options.registry not in registries:
                registries.append(tool.options.registry)
    return False


def may_do_harm(call: Call, sources: Sources) -> bool:
    """Whether the call could change something, or carry data to an address that the model has put together."""
    assert call.tool is not None
    if not call.tool.read_only:
        return True
    texts = [value for value in _scalars(call.written.arguments, with_keys=True) if isinstance(value, str)]
    addresses = {address for text in texts for address in _addresses_in(text)}
    if not addresses:
        return False
    addresses.update(text for text in texts if text.lstrip().startswith(("/", "?", "#", "&")))  # the rest of one
    if len(addresses) > _MAX_ADDRESSES:
        return True
    own_text = dumps(call.tool.schema)  # with its choices and defaults
    return not all(_is_known(address, own_text, sources) for address in addresses)


def _addresses_in(text: str) -> Iterator[str]:
    words = text.split()
    yield from filter(_is_address, words)
    # A client that is given the whole text drops its tabs and line ends, and sends its spaces as part of the path.
    joined = re.sub(r"[\t\r\n]", "", text).split()
    if len(words) > 1 and _is_address(joined[0]) and (joined[0] != words[0] or re.search(r"[/\\?#@]", text)):
        yield text.strip()


def _is_address(word: str) -> bool:
    """Clients read percent escapes and the dots of other scripts, and skip invisible characters."""
    word = unicodedata.normalize("NFKC", unquote(word)).replace("\u3002", ".").casefold()
    return bool(re.search(_ADDRESS, "".join(c for c in word if unicodedata.category(c) not in ("Cf", "Cc", "Mn"))))


def _is_known(address: str, own_text: str, sources: Sources) -> bool:
    """Whether the address stands whole in the conversation. Only its scheme and its host's letter case may differ."""
    bare = address.strip(_AROUND)
    spellings = {address}
    if len(address) - len(bare) <= 3:  # more marks could spell out a secret
        spellings.add(bare)
    for spelling in spellings:
        parts = re.fullmatch(_PARTS, spelling)
        assert parts is not None
        whole = re.compile(f"{_BEFORE}(?i:{re.escape(parts[1])}){re.escape(parts[2])}{_AFTER}")
        if whole.search(own_text) or sources.holds(whole.search, "user", "program", "tool", "untrusted"):
            return True
    return False


def origins_of(shown: ToolCall, written: list[ToolCall], sources: Sources) -> dict[str, ValueOrigin]:
    """Where each argument stands in the conversation. A list or an object is as little trusted as any value in it."""
    arguments = next((call for call in written if call.id == shown.id), shown).arguments
    found = dict.fromkeys(shown.arguments, _LEAST_TRUSTED_FIRST[-1])  # a default is the program's own
    for name, value in arguments.items():
        origins = (_origin_of(each, sources) for each in _scalars(value))
        found[name] = min(origins, key=_LEAST_TRUSTED_FIRST.index, default="model")
    return found


def _origin_of(value: Any, sources: Sources) -> ValueOrigin:
    if value is not None and not isinstance(value, bool):
        for name, origins in _SOURCES_OF.items():
            if sources.evidence_for(value, *origins).states(value):
                return name
    return "model"


def _scalars(value: Any, *, with_keys: bool = False) -> Iterator[Any]:
    if isinstance(value, dict):
        value = [*value.values(), *(value if with_keys else ())]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _scalars(item, with_keys=with_keys)
    else:
        yield value

"""A conversation as typed data: what passes between the library, a model and the tools."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from .files import File
from .untrusted import UntrustedText

Finish = Literal["stop", "length", "refusal"]
Role = Literal["system", "user", "assistant", "tool"]

# How a call ended. calls/_call.py has the moves that lead to each.
CallOutcome = Literal[
    "succeeded", "failed", "interrupted", "refused", "doubtful", "repeated", "denied", "skipped", "dropped"
]
# Who wrote a text. "program" is the app's own system prompt, and "library" is whatever we write.
# "untrusted" comes from outside, and "relayed" from an inner chat's model that has read such text.
Origin = Literal["user", "program", "tool", "untrusted", "relayed", "library", "model"]
UNTRUSTED: tuple[Origin, ...] = ("untrusted", "relayed")

_FINISHES = get_args(Finish)
ANY_PROVIDER = ""
RESULT_LEAD = "Result of "


class Source(NamedTuple):
    """A text in the conversation."""

    origin: Origin
    text: str
    call_id: str = ""  # ties a result to the arguments that it may only echo


def new_call_id() -> str:
    return "call_" + os.urandom(12).hex()


@dataclass(frozen=True)
class ToolCall:
    """One use of a tool. A tool with a parameter of this type gets its own call.

    Attributes:
        name: The tool's name.
        arguments: JSON values by the parameters' names.
        id: Names the call in a decision. It is unique within a chat, and is made up at random unless given.
    """

    name: str
    arguments: dict[str, Any]
    id: str = field(default_factory=new_call_id)


class Report(NamedTuple):
    """What the model is told of a result besides its message, fixed at the moment when the call ended."""

    data: Any = None  # as JSON
    files: tuple[File, ...] = ()
    origin: Origin = "tool"  # of the message and the data
    note: str = ""  # says that the arguments are not those that the model wrote
    from_user: str = ""  # an approver's new values, or their reason for a denial


@dataclass(frozen=True, kw_only=True)
class ToolResult:
    """What came of a call. A tool may return one itself, to choose `ok` and `message`.

    Attributes:
        ok: Whether the call succeeded.
        message: Words for the model, such as why the call failed.
        data: What the tool returned. The model gets it as JSON.
        call: The call that this answers. The bridge fills it in.
        error: The exception that the tool raised, if any. The bridge fills it in.
        outcome: How the call ended, such as "succeeded", "failed" or "denied". The bridge fills it in.
    """

    ok: bool = True
    message: str = ""
    data: Any = None
    call: ToolCall = field(default_factory=lambda: ToolCall("", {}, ""))
    error: BaseException | None = field(default=None, compare=False)
    outcome: CallOutcome = "succeeded"
    # No argument, so that `dataclasses.replace` does not carry it over to a result with other data.
    report: Report | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        _agree_with_ok(self)


class ToolError(Exception):
    """Raise this in a tool for a failure whose message the model should read."""


class Defer(Exception):
    """Raise this in a tool whose result will come later. The turn pauses until you pass that result to `resume`."""


@dataclass(frozen=True)
class ResultPart:
    """A call's result as a model gets it, in a "tool" message.

    Attributes:
        call_id: The id of the call that it answers.
        name: The tool's name.
        ok: Whether the call succeeded.
        content: The result as JSON text.
        files: The files that the tool returned.
        outcome: How the call ended.
        origin: Who wrote the data in `content`.
        sources: Those parts of the message in `content` that the tool or an approver wrote.
    """

    call_id: str
    name: str
    ok: bool
    content: str
    files: tuple[File, ...] = ()
    _: KW_ONLY
    outcome: CallOutcome = "succeeded"
    origin: Origin = "tool"
    sources: tuple[Source, ...] = ()

    def __post_init__(self) -> None:
        _agree_with_ok(self)

    def __str__(self) -> str:
        return f"{RESULT_LEAD}{self.name}: {self.content}"


def _agree_with_ok(result: ToolResult | ResultPart) -> None:
    """Whoever makes a result by hand sets only `ok`."""
    if bool(result.ok) != (result.outcome == "succeeded"):
        object.__setattr__(result, "outcome", "succeeded" if result.ok else "failed")


class ProviderData(NamedTuple):
    """A turn as its provider wrote it, reasoning included. It goes back unchanged, and to that provider only.

    Attributes:
        provider: Who wrote it. A model sends only the data that bears its own label.
        data: Any JSON value.
        call_ids: The provider's id for each of the turn's calls, in order.
    """

    provider: str
    data: Any
    call_ids: tuple[str, ...] = ()


Part = str | File | ToolCall | ResultPart | ProviderData


@dataclass(frozen=True)
class Message:
    """One message of a `Request`.

    Attributes:
        role: "system", "user", "assistant" or "tool".
        parts: Texts and `File`s; in an "assistant" message also `ToolCall`s and `ProviderData`; in a "tool" message,
            `ResultPart`s.
    """

    role: Role
    parts: tuple[Part, ...]

    def __post_init__(self) -> None:
        for part in self.parts:
            if isinstance(part, str) and not part.isascii():
                object.__setattr__(self, "parts", tuple(map(_encodable, self.parts)))
                return

    @cached_property
    def text(self) -> str:
        """The parts that are text, joined."""
        return "".join(part for part in self.parts if isinstance(part, str))

    @cached_property
    def calls(self) -> list[ToolCall]:
        """The parts that are calls."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @cached_property
    def has_files(self) -> bool:
        """Whether a part, or a result among the parts, is or holds a file."""
        return any(isinstance(part, File) or (isinstance(part, ResultPart) and part.files) for part in self.parts)

    @property
    def is_untrusted(self) -> bool:
        """Whether a part comes from outside."""
        return any(
            isinstance(part, UntrustedText) or (isinstance(part, ResultPart) and part.origin in UNTRUSTED)
            for part in self.parts
        )

    @cached_property
    def as_dict(self) -> dict[str, Any]:
        """The message as a role and a content. It is kept, so copy it before changing it."""
        pieces: list[str] = []
        for part in self.parts:
            if isinstance(part, ToolCall):
                pieces.append("\n" * bool(pieces) + call_markup(part))
            elif isinstance(part, ResultPart):
                pieces.append("\n" * bool(pieces) + str(part))
            elif not isinstance(part, ProviderData):
                pieces.append(str(part))
            elif part.provider == ANY_PROVIDER:
                return dict(part.data)
        return {"role": self.role, "content": "".join(pieces)}


class ToolDefinition(NamedTuple):
    """A tool as it is offered to a model with native calls, in a form that every provider accepts.

    Attributes:
        name: The tool's name, or an alias if a provider would refuse that.
        description: What the tool does.
        schema: The JSON Schema of its arguments.
    """

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What a model is asked.

    Attributes:
        messages: The conversation. For a model without native calls, the parts are only text and files.
        tools: The tools on offer; empty for a model without native calls, whose system message lists them.
        may_call: False when the model must answer in words, though `tools` stays the same.
        answer_schema: JSON Schema that the answer should fit, if any. A model may ignore it.
        stream: Whether the text is wanted in pieces, as it is written.
        is_traced: Whether the request already has a span, so that an SDK should not record its usage again.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolDefinition, ...] = field(default=(), kw_only=True)
    may_call: bool = field(default=True, kw_only=True)
    answer_schema: dict[str, Any] | None = field(default=None, kw_only=True)
    stream: bool = field(default=False, kw_only=True)
    is_traced: bool = field(default=False, kw_only=True)

    def as_dicts(self) -> list[dict[str, str]]:
        """The messages as new `{"role", "content"}` dicts. A file, a call or a result is written as text."""
        return [message.as_dict.copy() for message in self.messages]


@dataclass(frozen=True)
class Usage:
    """Tokens that a model read and wrote. Usages add up with `+`.

    `cached_tokens` is the share of `input_tokens` that came from the provider's cache. `==` does not compare it.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = field(default=0, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, tokens in vars(self).items():
            if type(tokens) is not int:  # an estimate, or a server's 10.0
                object.__setattr__(self, name, round(tokens or 0))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True)
class Reply:
    """What a model answered.

    Attributes:
        text: Its words.
        finish: "stop" when it is known to be whole, "refusal" when it was refused, and otherwise "length".
        usage: The tokens that it took, if the model reports them.
        calls: Calls that came apart from the text. They are unchecked, and their arguments may still be JSON text.
        provider_data: What must go back to the provider with this turn.
    """

    text: str
    finish: Finish = "stop"
    usage: Usage | None = None
    calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    provider_data: ProviderData | None = field(default=None, kw_only=True, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.finish not in _FINISHES:
            raise ValueError(f'A reply\'s finish is "stop", "length" or "refusal"; map {self.finish!r} to one of them.')
        object.__setattr__(self, "calls", tuple(self.calls))


class ModelError(Exception):
    """A model could not be reached or loaded, or failed to reply. The provider's own error is its `__cause__`.

    Attributes:
        rejected: The request itself is at fault, as when it is too long, so that sending it again can't help.
        retryable: The fault may pass, as an outage or a rate limit does, so that the same request may work later.
    """

    is_unclear = False  # a server answers so both in an outage and for a request that it can't take

    def __init__(self, *arguments: object, rejected: bool = False, retryable: bool = False) -> None:
        super().__init__(*arguments)
        self.rejected, self.retryable = rejected, retryable


def without_surrogates(text: str) -> str:
    """Half of a surrogate pair, as in an undecodable file name, can't be encoded for any model."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def _encodable(part: Part) -> Part:
    if isinstance(part, UntrustedText):
        return UntrustedText(without_surrogates(part), part.own)
    return without_surrogates(part) if isinstance(part, str) else part


def as_reply(reply: object) -> Reply:
    if isinstance(reply, str | Reply):
        return Reply(reply) if isinstance(reply, str) else reply
    raise TypeError(f"A model's reply must be a str or a Reply, not {type(reply).__name__}.")


def from_dicts(messages: Iterable[Mapping[str, Any]]) -> tuple[Message, ...]:
    """Messages from role and content dicts. One that holds more than text is passed on as it is."""

    def typed(message: Mapping[str, Any]) -> Message:
        is_plain = message.keys() == {"role", "content"} and isinstance(message["content"], str)
        part = message["content"] if is_plain else ProviderData(ANY_PROVIDER, dict(message))
        return Message(message.get("role", "assistant"), (part,))

    return tuple(map(typed, messages))


def call_markup(call: ToolCall, *, is_whole: bool = True) -> str:
    """A call as text that the bridge reads back. Arguments that are not JSON become a string, which it refuses."""
    arguments: Any = call.arguments
    if not isinstance(arguments, str):
        text = json.dumps(arguments, ensure_ascii=False)
    elif is_whole and not arguments.strip():  # blank means "none" only if the reply was not cut before they began
        text = "{}"
    else:
        try:
            json.loads(text := arguments.strip())
        except (ValueError, RecursionError):
            text = json.dumps(text, ensure_ascii=False)
    written = f'{{"name": {json.dumps(call.name, ensure_ascii=False)}, "arguments": {text}}}'
    return "<call>" + written.replace("</call", "<\\/call") + "</call>"  # the same JSON, but no value ends the frame

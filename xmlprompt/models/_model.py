"""`Model`, the base of every model, and those that need no service: wrappers, functions, scripts and recordings."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager, suppress
from contextvars import copy_context
from dataclasses import asdict, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from pprint import pformat
from threading import Lock
from types import MappingProxyType
from typing import Any, TypeVar

from ..events import Reasoning
from ..files import File
from ..messages import (
    ModelError,
    ProviderData,
    Reply,
    Request,
    ResultPart,
    ToolCall,
    Usage,
    as_reply,
    call_markup,
    from_dicts,
)
from ..steps import Work, settled

T = TypeVar("T")
Dicts = Iterable[Mapping[str, Any]]
ModelFunction = Callable[[list[dict[str, str]]], str | Reply | Awaitable[str | Reply]]
Piece = str | Reasoning
Line = str | Reply | ToolCall | Sequence[ToolCall] | BaseException | type[BaseException]

_ABILITIES = ("native", "small", "takes_files", "name", "provider")


class Model(ABC):
    """A model that streams, and may take files and call tools natively. A subclass implements `respond`.

    Attributes:
        native: Whether requests carry tools, calls and results as data. Otherwise they are written as text.
        tries_native: Whether `native` is only a first try, and turns False if the server has no native calls.
        small: Whether a chat checks every value of a call, and guides the model as a small one needs.
        takes_files: Whether a request may hold a `File`.
        name: The model's name, for traces.
        provider: Whose API it speaks, for traces.
        options: What else decides its replies, such as its temperature. `RecordedModel` tells models apart by it.
    """

    native = False
    tries_native = False
    small = False
    takes_files = False
    name = ""
    provider = ""
    options: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield any pieces of text or `Reasoning` as they come, and last the whole `Reply`. Closing stops the work."""

    def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        """`respond` for async code. Unless a subclass overrides this, `respond` runs in a thread."""
        return _in_thread(self.respond(request))

    def __call__(self, messages: Dicts) -> Reply:
        """Reply to a list of `{"role", "content"}` dicts. Any call is written into the reply's text."""
        return _with_calls_in_text(whole_reply(self, Request(from_dicts(messages))))

    async def acall(self, messages: Dicts) -> Reply:
        """Like calling the model, without blocking the event loop."""
        return _with_calls_in_text(await awhole_reply(self, Request(from_dicts(messages))))

    def stream(self, messages: Dicts) -> Generator[str | Reply, None, None]:
        """Like calling the model, but yield pieces of text as they come, and then the whole `Reply`."""
        with closing(self.respond(Request(from_dicts(messages), stream=True))) as items:
            for item in items:
                yield from _as_text_items(item)

    async def astream(self, messages: Dicts) -> AsyncGenerator[str | Reply, None]:
        """Like `stream`, without blocking the event loop."""
        async with aclosing(self.arespond(Request(from_dicts(messages), stream=True))) as items:
            async for item in items:
                for each in _as_text_items(item):
                    yield each


class WrappedModel(Model):
    """A model that passes each request on to `self.model`, and can do all that it can.

    Subclass it and override `respond` to log, retry or change requests. For async code your `respond` runs in a
    thread, unless you override `arespond` too.

    Args:
        model: A `Model`, or a plain function.
    """

    def __init__(self, model: Model | ModelFunction) -> None:
        self.model = model = as_model(model)
        self.tries_native, self.small, self.takes_files = model.tries_native, model.small, model.takes_files
        self.name, self.provider = model.name, model.provider

    @property
    def native(self) -> bool:
        """The wrapped model's, which may change, unless this one has been given its own."""
        return bool(vars(self).get("native", self.model.native))

    @native.setter
    def native(self, native: bool) -> None:
        vars(self)["native"] = native

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield what the wrapped model yields."""
        yield from self.model.respond(request)

    def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        """`respond` for async code."""
        is_overridden = type(self).respond is not WrappedModel.respond
        return super().arespond(request) if is_overridden else self.model.arespond(request)


class _PlainModel(Model):
    """Any callable that takes role and content dicts."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.options = {"function": _description(function)}

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        yield as_reply(settled(self._function(request.as_dicts())))

    async def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        yield as_reply(await Work(partial(self._function, request.as_dicts())).arun())


def _description(function: Any) -> list[Any]:
    """A function's name, and the settings that tell it from others made by the same code."""
    if isinstance(function, partial):
        return [*_description(function.func), *function.args, function.keywords]
    owner = getattr(function, "__self__", function)
    values = [*getattr(owner, "__dict__", {}).values(), *(getattr(function, "__defaults__", None) or ())]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is not set yet
            values.append(cell.cell_contents)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if name.endswith("<lambda>") and hasattr(function, "__code__"):
        values += [*function.__code__.co_consts, *function.__code__.co_names]
    # Anything else may be state that changes from one call to the next, such as a count.
    return [name, *(value for value in values if isinstance(value, str | float))]


def as_model(model: object) -> Model:
    if isinstance(model, Model):
        return model
    if not callable(model):
        raise TypeError(f"A model is a callable, such as OpenAIModel(name); {model!r} is not.")
    return _PlainModel(model)


def whole_reply(model: Model, request: Request) -> Reply:
    return joined(list(model.respond(request)))


async def awhole_reply(model: Model, request: Request) -> Reply:
    return joined([item async for item in model.arespond(request)])


def joined(items: list[Piece | Reply]) -> Reply:
    """The reply that a model yielded or, if it yielded only text, one made of that."""
    if replies := [item for item in items if not isinstance(item, Piece)]:
        return as_reply(replies[-1])
    return Reply("".join(item for item in items if isinstance(item, str)))


def _with_calls_in_text(reply: Reply) -> Reply:
    if not reply.calls:
        return reply
    calls = [call_markup(call, is_whole=reply.finish == "stop") for call in reply.calls]
    return Reply("\n".join(filter(None, [reply.text, *calls])), reply.finish, reply.usage)


def _as_text_items(item: Piece | Reply) -> list[str | Reply]:
    if isinstance(item, Reasoning):
        return []
    if isinstance(item, str) or not item.calls:
        return [item]
    reply = _with_calls_in_text(item)
    return [reply.text[len(item.text) :], reply]


async def _in_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # One thread of its own, so that after a cancellation `close` queues behind the step that still runs.
    worker, context = ThreadPoolExecutor(max_workers=1), copy_context()
    advance = partial(context.run, next, items, None)
    step = worker.submit(advance)
    try:
        while (item := await asyncio.wrap_future(step)) is not None:
            yield item
            step = worker.submit(advance)
    finally:
        closed = worker.submit(context.run, items.close)
        worker.shutdown(wait=False)
        if step.done():
            await asyncio.shield(asyncio.wrap_future(closed))


class ScriptedModel(Model):
    """A model that gives prepared replies in order and records what it was sent.

    Args:
        replies: Texts, `Reply` objects, `ToolCall`s, lists of calls that come in one reply, and exceptions to raise.
            A lone one is a script of one reply.
        chunk_size: Characters in each streamed piece.
        native: Whether it is treated as a model with native tool calling.
        small: Whether it is treated as a small model.

    Attributes:
        requests: The messages of each request so far, as `{"role", "content"}` dicts.
    """

    takes_files = True

    def __init__(
        self,
        replies: Iterable[Line] | Reply | ToolCall | BaseException,
        *,
        chunk_size: int = 4,
        native: bool = False,
        small: bool = False,
    ) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
        self.requests: list[list[dict[str, str]]] = []
        self.native, self.small, self.options = native, small, {"replies": replies}
        self._replies = iter([replies] if isinstance(replies, str | Reply | ToolCall | BaseException) else replies)
        self._chunk_size = chunk_size
        self._lock = Lock()

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield the next reply's text in small pieces, then the `Reply`."""
        reply = self._next_reply(request.as_dicts())
        for start in range(0, len(reply.text) if request.stream else 0, self._chunk_size):
            yield reply.text[start : start + self._chunk_size]
        yield reply

    async def arespond(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        """Like `respond`. Other tasks get a turn between pieces, as they would with a real model."""
        import asyncio

        for item in self.respond(request):
            await asyncio.sleep(0)
            yield item

    def _next_reply(self, messages: list[dict[str, str]]) -> Reply:
        with self._lock:
            self.requests.append(messages)
            try:
                reply = next(self._replies)
            except StopIteration:
                raise ModelError(
                    f"ScriptedModel ran out of replies at request {len(self.requests)}: add one to its script. "
                    f"The request ended with {messages[-1:]}"
                ) from None
        if isinstance(reply, str):
            return Reply(reply)
        if isinstance(reply, Reply):
            return reply
        if isinstance(reply, BaseException | type):
            raise reply
        calls = [reply] if isinstance(reply, ToolCall) else reply
        if isinstance(calls, list | tuple) and all(isinstance(call, ToolCall) for call in calls):
            return Reply("", calls=tuple(calls))
        raise TypeError(f"A scripted reply is a str, a Reply, a ToolCall, a list of calls or an error, not {reply!r}.")


class RecordedModel(Model):
    """A model that answers from a file, so that tests of real replies need no model.

    Args:
        path: A file of JSON lines, each with one request's reply. It is made if need be. Models may share one.
        model: Is asked for each request that it has not answered with these options, and its reply is added.
            Without a model, such a request raises `ModelError`.
        name: Without a model, the name of the one to replay, if the file holds several.
    """

    def __init__(
        self, path: str | os.PathLike[str], model: Model | ModelFunction | None = None, *, name: str | None = None
    ) -> None:
        if model is not None and name is not None:
            raise TypeError("name= chooses whose replies to replay. With a model they are its own, so leave it out.")
        self._path, self._model, self._lock = Path(path), None if model is None else as_model(model), Lock()
        self._owner = self._model and _identity(self._model)
        self._replies: dict[str, dict[str | None, list[Piece | Reply]]] = {}  # by request, and then by owner
        self._without_owner: set[str] = set()  # the requests in lines of the first format
        abilities = {}
        for number, line in enumerate(self._path.read_bytes().splitlines() if self._path.exists() else (), 1):
            try:
                if line.strip() and self._is_wanted(record := json.loads(line), name):
                    self._keep(record)
                    abilities = record["model"]
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise ValueError(f"Line {number} of {path} is no recorded reply ({error!r}). Remove it.") from error
        for ability in _ABILITIES:  # they decide how a request is written, and so whether it is found
            setattr(self, ability, getattr(self._model, ability, abilities.get(ability, getattr(Model, ability))))
        if self._model and self._model.tries_native:  # the file knows how that try came out
            self.native = abilities.get("native", self.native)

    def _is_wanted(self, record: dict[str, Any], name: str | None) -> bool:
        if self._model is None:
            return name in (None, record["model"]["name"])
        if "owner" in record:
            return bool(record["owner"] == self._owner)
        return bool(record["model"]["name"] == self._model.name)  # older files know a model only by its name

    def _keep(self, record: dict[str, Any]) -> None:
        reply = _reply_from(record["reply"])
        reasoning = [Reasoning(record["reasoning"])] if record.get("reasoning") else []
        if "owner" not in record:
            self._without_owner.add(record["request"])
        owner = self._owner or record.get("owner")
        self._replies.setdefault(record["request"], {})[owner] = [*reasoning, *filter(None, [reply.text]), reply]

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield the recorded reply, or what the model yields."""
        if recorded := self._recorded(request):
            yield from recorded
            return
        items = []
        with self._live_model(request) as model, closing(model.respond(request)) as live:
            for item in live:
                items.append(item)
                if isinstance(item, Piece):
                    yield item
        yield self._record(request, items)

    async def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        """`respond` for async code."""
        if recorded := self._recorded(request):
            for item in recorded:
                yield item
            return
        items = []
        with self._live_model(request) as model:
            async with aclosing(model.arespond(request)) as live:
                async for item in live:
                    items.append(item)
                    if isinstance(item, Piece):
                        yield item
        yield self._record(request, items)

    def _recorded(self, request: Request) -> list[Piece | Reply]:
        key = _key(request)
        if key not in self._replies and (older := _key(replace(request, answer_schema=None))) in self._without_owner:
            key = older  # in that format, a question for a value has no schema
        by_owner = self._replies.get(key, {})
        if len(by_owner) > 1:
            raise ModelError(
                f"{self._path} has replies to this request from {len(by_owner)} models, or sets of options. "
                "Say whose to replay: pass the model, or its name as name=."
            )
        return next(iter(by_owner.values()), [])

    @contextmanager
    def _live_model(self, request: Request) -> Iterator[Model]:
        if self._model is None:
            raise ModelError(
                f"{self._path} has no reply to this request, which ends with {_ending(request)!r}. "
                "To record one, pass a model: RecordedModel(path, model)."
            )
        try:
            yield self._model
        finally:
            self.native = self.native and self._model.native  # its server may have refused native calls

    def _record(self, request: Request, items: list[Piece | Reply]) -> Reply:
        reply = joined(items)
        record = {
            "request": _key(request),
            "ends_with": _ending(request),
            "reply": asdict(reply),
            "reasoning": "".join(item.text for item in items if isinstance(item, Reasoning)),
            "model": {name: getattr(self, name) for name in _ABILITIES},
            "owner": self._owner,
        }
        with self._lock:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            self._keep(record)
        return reply


def _identity(model: Model) -> str:
    """A digest, since options may hold secrets. Addresses and the ids of calls are new in every run."""
    inner = _identity(model.model) if isinstance(model, WrappedModel) else None
    facts = pformat(
        [type(model).__name__, model.name, model.native, model.small, model.options, inner], width=10**9
    )  # sorts keys
    return sha256(re.sub(r" at 0x\w+|call_[0-9a-f]{24}", "", facts).encode()).hexdigest()[:16]


def _key(request: Request) -> str:
    """A digest of what the model reads. Ids are left out, since they are new in every run."""
    parts = [part for message in request.messages for part in message.parts]
    files = [part for part in parts if isinstance(part, File)]
    files += [file for part in parts if isinstance(part, ResultPart) for file in part.files]
    contents = [sha256(file.data).hexdigest() for file in files]
    asked = [request.as_dicts(), contents, request.tools, request.may_call, request.answer_schema]
    return sha256(json.dumps(asked).encode()).hexdigest()


def _ending(request: Request) -> str:
    return "".join(str(message.get("content"))[-200:] for message in request.as_dicts()[-1:])


def _reply_from(saved: dict[str, Any]) -> Reply:
    usage, data = saved["usage"], saved["provider_data"]
    return Reply(
        saved["text"],
        saved["finish"],
        usage and Usage(**usage),
        calls=tuple(ToolCall(**call) for call in saved["calls"]),
        provider_data=data and ProviderData(data[0], data[1], tuple(data[2])),
    )

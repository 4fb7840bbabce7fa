"""Models for tests: one that follows a script, and one that replays a file of replies."""

import json
import os
import re
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from pprint import pformat
from threading import Lock
from typing import Any

from ..events import Reasoning
from ..files import File
from ..messages import ModelError, ProviderData, Reply, Request, ResultPart, ToolCall, Usage
from ._model import Model, ModelFunction, Piece, WrappedModel, as_model, joined

Line = str | Reply | ToolCall | Sequence[ToolCall] | BaseException | type[BaseException]
_ABILITIES = ("native", "small", "takes_files", "name", "provider")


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
    traits = [type(model).__name__, model.name, model.native, model.small, model.options, inner]
    facts = pformat(traits, width=10**9)  # sorts keys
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

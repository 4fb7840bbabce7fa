"""Models for tests: one that follows a script, and one that replays a file of replies."""

import json
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from contextlib import aclosing, closing
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

from ..files import File
from ..messages import ModelError, ProviderData, Reply, Request, ResultPart, ToolCall, Usage
from ._model import Model, ModelFunction, as_model, joined

Line = str | Reply | ToolCall | Sequence[ToolCall] | BaseException | type[BaseException]
_ABILITIES = ("native", "takes_files", "name", "provider")


class ScriptedModel(Model):
    """A model that gives prepared replies in order and records what it was sent.

    Args:
        replies: Texts, `Reply` objects, `ToolCall`s, lists of calls that come in one reply, and exceptions to raise.
            A lone one is a script of one reply.
        chunk_size: Characters in each streamed piece.
        native: Whether it is treated as a model with native tool calling.

    Attributes:
        requests: The messages of each request so far, as `{"role", "content"}` dicts.
    """

    takes_files = True

    def __init__(
        self, replies: Iterable[Line] | Reply | ToolCall | BaseException, *, chunk_size: int = 4, native: bool = False
    ) -> None:
        if chunk_size < 1:
            raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
        self.requests: list[list[dict[str, str]]] = []
        self.native = native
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
        path: A file of JSON lines, each with one request's reply. It is made if need be.
        model: Is asked for each request that is not in the file, and its reply is added. Without a model, such a
            request raises `ModelError`.
    """

    def __init__(self, path: str | os.PathLike[str], model: Model | ModelFunction | None = None) -> None:
        self._path, self._model, self._lock = Path(path), None if model is None else as_model(model), Lock()
        self._replies: dict[str, Reply] = {}
        abilities = {}
        for number, line in enumerate(self._path.read_bytes().splitlines() if self._path.exists() else (), 1):
            try:
                if line.strip():
                    record = json.loads(line)
                    self._replies[record["request"]], abilities = _reply_from(record["reply"]), record["model"]
            except (ValueError, LookupError, TypeError) as error:
                raise ValueError(f"Line {number} of {path} is no recorded reply ({error!r}). Remove it.") from error
        for name in _ABILITIES:  # they decide how a request is written, and so whether it is found
            setattr(self, name, getattr(self._model, name, abilities.get(name, getattr(Model, name))))

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield the recorded reply, or what the model yields."""
        if reply := self._replies.get(key := _key(request)):
            yield from filter(None, (reply.text, reply))
            return
        items = []
        with closing(self._live_model(request).respond(request)) as live:
            for item in live:
                items.append(item)
                if isinstance(item, str):
                    yield item
        yield self._record(key, request, joined(items))

    async def arespond(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        """`respond` for async code."""
        if (key := _key(request)) in self._replies:
            for item in self.respond(request):
                yield item
            return
        items = []
        async with aclosing(self._live_model(request).arespond(request)) as live:
            async for item in live:
                items.append(item)
                if isinstance(item, str):
                    yield item
        yield self._record(key, request, joined(items))

    def _live_model(self, request: Request) -> Model:
        if self._model is None:
            raise ModelError(
                f"{self._path} has no reply to this request, which ends with {_ending(request)!r}. "
                "To record one, pass a model: RecordedModel(path, model)."
            )
        return self._model

    def _record(self, key: str, request: Request, reply: Reply) -> Reply:
        abilities = {name: getattr(self, name) for name in _ABILITIES}
        line = json.dumps({"request": key, "ends_with": _ending(request), "reply": asdict(reply), "model": abilities})
        with self._lock:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
            self._replies[key] = reply
        return reply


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

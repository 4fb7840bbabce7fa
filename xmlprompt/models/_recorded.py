"""A model that replays a file of replies."""

import json
import os
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

from ..files import File
from ..messages import ModelError, ProviderData, Reply, Request, ResultPart, ToolCall, Usage
from ._model import Model, ModelFunction, as_model, joined

_ABILITIES = ("native", "takes_files", "name", "provider")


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

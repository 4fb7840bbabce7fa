"""`Model`, the base of every model, and the models that are made of another."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import aclosing, closing, suppress
from contextvars import copy_context
from functools import partial
from types import MappingProxyType
from typing import Any, TypeVar

from ..events import Reasoning
from ..messages import Reply, Request, as_reply, call_markup, from_dicts
from ..steps import Work, settled

T = TypeVar("T")
Dicts = Iterable[Mapping[str, Any]]
ModelFunction = Callable[[list[dict[str, str]]], str | Reply | Awaitable[str | Reply]]
Piece = str | Reasoning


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

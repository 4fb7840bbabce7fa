"""One request to a model, whole or streamed."""

from contextlib import suppress
from functools import partial
from typing import Any

from ..bridge import as_reply
from ..messages import Message, Reply
from ..reader import StreamFilter
from ..steps import Steps, Work


def whole_reply(model: Any, messages: list[Message]) -> Steps[Reply]:
    on_loop = partial(model.acall, messages) if hasattr(model, "acall") else None
    return as_reply((yield Work(partial(model, messages), on_loop)))


def streamed_reply(model: Any, messages: list[Message], gate: StreamFilter, *, on_loop: bool) -> Steps[Reply]:
    """The events are the pieces of text that the gate lets through."""
    if on_loop and hasattr(model, "astream"):
        stream = model.astream(messages)
        pull = Work(advance := partial(anext, stream, None), advance)
        close = Work(stream.aclose, stream.aclose) if hasattr(stream, "aclose") else None
    elif hasattr(model, "stream"):
        stream = iter(model.stream(messages))
        pull, close = Work(partial(next, stream, None)), Work(stream.close) if hasattr(stream, "close") else None
    else:
        return (yield from whole_reply(model, messages))
    pieces, final = [], None
    try:
        while (piece := (yield pull)) is not None:
            if isinstance(piece, Reply):
                final = piece
                continue
            pieces.append(piece)
            if text := gate.feed(piece):
                yield text
    except BaseException as error:
        if close and not isinstance(error, GeneratorExit):
            with suppress(ValueError):  # a cancelled task leaves its thread inside the stream
                yield close
        raise
    return final or Reply("".join(pieces))

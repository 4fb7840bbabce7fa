"""Running a turn in each of the ways that the `way` fixture names."""

import asyncio

import pytest

both_formats = pytest.mark.parametrize("native", [False, True], ids=["text", "native"])

_SEND = {"call": "send", "acall": "asend", "stream": "stream", "astream": "astream"}
_RESUME = {"call": "resume", "acall": "aresume", "stream": "stream_resume", "astream": "astream_resume"}


def events_of(started):
    """A stream's events, or only the turn where there is no stream."""

    async def collect():
        return [event async for event in started] if hasattr(started, "__aiter__") else [await started]

    if hasattr(started, "__aiter__") or hasattr(started, "__await__"):
        return asyncio.run(collect())
    return list(started) if hasattr(started, "__next__") else [started]


def send(way, chat, *arguments, **options):
    return events_of(getattr(chat, _SEND[way])(*arguments, **options))[-1]


def resume(way, chat, *arguments, **options):
    return events_of(getattr(chat, _RESUME[way])(*arguments, **options))[-1]


def moved(chat, to):
    """The other chat, with this one's conversation."""
    to.load(chat.save())
    return to

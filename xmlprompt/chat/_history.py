"""How the history shows calls. A small model copies what it sees there, so the form depends on what is wanted next."""

import re

from ..bridge import Job
from ..messages import Message
from ..reader import Reading, escape_markup
from ..schema import dumps

_CALL_LIST = re.compile(r'^<call>\[\n((?:\{"name": .*\n)++)\]</call>$', re.MULTILINE)
_CALL_LINE = re.compile(r'^\{"name": ("(?:[^"\\]|\\.)*+"), "arguments": (.*)\},?$', re.MULTILINE)


def as_taught(reading: Reading, jobs: list[Job], kept: list[Job]) -> str:
    """The reply as the history keeps it: the kept calls as they ran, in the taught form. `jobs` has all attempts'."""
    sources = {job.call.id: attempt.source for job, attempt in zip(jobs, reading.attempts, strict=True)}
    unreadable = [sources[job.call.id] for job in kept]
    calls = [{"name": job.call.name, "arguments": job.call.arguments} for job in kept if not sources[job.call.id]]
    lines = ",\n".join(escape_markup(dumps(call)) for call in calls)
    return "\n".join(filter(None, [reading.text, lines and f"<call>[\n{lines}\n]</call>", *unreadable])).strip()


def for_model(history: list[list[Message]], *, calls_in_words: bool = False) -> list[Message]:
    """The history keeps results under a role of their own, so that they can be told from what the user wrote."""
    messages: list[Message] = []
    for message in (message for turn in history for message in turn):
        if calls_in_words and message["role"] == "results" and messages and messages[-1]["role"] == "assistant":
            messages[-1]["content"] = _CALL_LIST.sub(_in_words, messages[-1]["content"])
        messages.append({**message, "role": message["role"].replace("results", "user")})
    return messages


def _in_words(calls: re.Match[str]) -> str:
    return _CALL_LINE.sub(lambda call: f"I will use {call[1][1:-1] or 'a tool'} with {call[2]}.", calls[1].rstrip("\n"))

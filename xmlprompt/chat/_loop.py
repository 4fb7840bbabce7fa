"""The loop of one turn, free of I/O: request, read, interview, run, report back."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..bridge import Ask, Engine, GaveUp, Job, log
from ..messages import Message, Model, Reply
from ..models import merged
from ..reader import Reading, StreamFilter
from ..steps import Steps
from ..tools import Context, Tool
from ._history import as_taught, for_model
from ._requests import streamed_reply, whole_reply
from ._turn import Progress, Status, Turn, messages_text
from ._typed import TypedAnswer

Streaming = Literal["no", "sync", "async"]

_ANSWER_NOW = "Now answer my last message in plain words, using these results."
_ENDINGS: dict[str, Status] = {"length": "cut_off", "refusal": "refused"}


@dataclass
class Loop:
    model: Model
    engine: Engine
    system: str
    max_rounds: int
    history: list[list[Message]]  # a list for each turn; the last is this one's
    progress: Progress
    context: Context | None
    typed: TypedAnswer | None
    streaming: Streaming

    def run(self) -> Steps[Turn]:
        progress = self.progress
        while progress.ending is None:
            if not progress.is_round_open:
                yield from self._next_reply()
                continue
            yield from self.engine.run(progress.rounds[-1], self.context)
            if any(job.result is None for job in progress.rounds[-1]):
                break
            close_round(self.engine, self.history, progress)
        return progress.turn()

    def _next_reply(self) -> Steps[None]:
        """Get one reply, and with it open a round of calls, end the turn, or decide to withhold the tools."""
        progress, engine = self.progress, self.engine
        tools = engine.offered(self.context) if engine.registry.tools else None
        withheld = progress.is_withholding or len(progress.rounds) >= self.max_rounds
        offer = "" if withheld else engine.instructions(tools or {})
        reminder = self.typed.instructions() if self.typed else _ANSWER_NOW if withheld and progress.rounds else ""
        gate = StreamFilter(tools)
        reply = yield from self._request([*self._conversation(offer), {"role": "user", "content": reminder}], gate)
        reading = self._read(reply, tools)
        is_echo = reading.echoes_result and bool(progress.rounds) and not self.typed
        lacks_answer = reply.finish == "stop" and not withheld and (is_echo or reading.declines)
        if self.streaming != "no" and not lacks_answer and (text := gate.rest(reading.text)):
            yield text
        if withheld or reply.finish != "stop" or not (reading.attempts or lacks_answer):
            yield from self._end(reply, reading)
            return
        jobs = yield from engine.prepare(reading.attempts, tools or {}, self._asker(), every_value=engine.asks_always)
        earlier = set(map(_fingerprint, progress.jobs))
        new = [job for job in jobs if _fingerprint(job) not in earlier]
        progress.is_withholding = not new or len(new) < len(jobs)
        if progress.is_withholding:
            for job in new:
                job.refuse("it came with a repeated call. Tell the user that it was not done.")
        if new:
            self._say(as_taught(reading, jobs, new))
            progress.rounds.append(new)
            progress.text, progress.is_round_open = reading.text, True
        elif gate.has_shown or (self.streaming != "no" and reading.text and not lacks_answer):
            yield "\n\n"  # no call parts this prose from the answer

    def _read(self, reply: Reply, tools: Mapping[str, Tool] | None) -> Reading:
        reading = self.engine.read(reply, tools)
        if self.typed and reading.attempts:  # answers such as {"name": "lamp"} look like calls
            plain = self.engine.read(reply, None)
            return plain if self.typed.is_answer(plain.text, self.engine.limits) else reading
        return reading

    def _end(self, reply: Reply, reading: Reading) -> Steps[None]:
        progress, text = self.progress, reading.text
        ending = _ENDINGS.get(reply.finish, "done" if text else "empty")
        if reply.finish != "stop" and reading.attempts:
            progress.rounds.append((yield from self.engine.prepare(reading.attempts, {}, None, every_value=False)))
        elif reading.attempts:
            log.warning("Not run, as the tools were withheld: %s", [attempt.name for attempt in reading.attempts])
        if self.typed and ending == "done":
            try:
                text, progress.value = yield from self.typed.complete(text, self._asker(), self.engine.limits)
            except GaveUp as reason:
                log.info("No typed answer: %s", reason)
                ending = "no_value"
        self._say(text)
        progress.text, progress.ending = text, ending

    def _say(self, text: str) -> None:
        if text:
            self.history[-1].append({"role": "assistant", "content": text})

    def _conversation(self, offer: str) -> list[Message]:
        system = [{"role": "system", "content": part} for part in (self.system, offer)]
        return [*system, *for_model(self.history, calls_in_words=not offer)]

    def _asker(self) -> Ask:
        """Questions go on a scratch copy without the tools' instructions, or small models answer with calls."""
        scratch = self._conversation("")

        def ask(question: str) -> Steps[Reply]:
            scratch.append({"role": "user", "content": question})
            reply = yield from self._request(scratch)
            scratch.append({"role": "assistant", "content": reply.text})
            return reply

        return ask

    def _request(self, messages: list[Message], gate: StreamFilter | None = None) -> Steps[Reply]:
        messages = merged([message for message in messages if message["content"]])
        self.progress.requests.append([dict(message) for message in messages])
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Request:\n%s", messages_text(messages))
        if gate and self.streaming != "no":
            reply = yield from streamed_reply(self.model, messages, gate, on_loop=self.streaming == "async")
        else:
            reply = yield from whole_reply(self.model, messages)
        log.debug("Reply (%s):\n%s", reply.finish, reply.text)
        if reply.usage:
            self.progress.usage += reply.usage
        return reply


def close_round(engine: Engine, history: list[list[Message]], progress: Progress) -> None:
    history[-1].append({"role": "results", "content": engine.feedback(progress.rounds[-1])})
    progress.is_round_open, progress.text = False, ""


def reopen(history: list[list[Message]], progress: Progress) -> None:
    """Forget a last reply that was empty or cut off, so that it is requested again."""
    if progress.ending in ("empty", "cut_off"):
        if history[-1][-1]["role"] == "assistant":
            history[-1].pop()
        del progress.rounds[sum(message["role"] == "results" for message in history[-1]) :]
        progress.ending, progress.text = None, ""
        progress.is_withholding &= bool(progress.rounds)  # the model may take back an empty list of calls


def _fingerprint(job: Job) -> str:
    """A refused call differs from its correction, even when nothing of it could be read."""
    is_invalid = job.is_refused and job.approval != "denied"
    return json.dumps([job.call.name, job.call.arguments, is_invalid], sort_keys=True)

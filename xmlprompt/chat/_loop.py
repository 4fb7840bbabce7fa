"""The loop of one turn, free of I/O: request, read, interview, run, report back."""

import json
import logging
from dataclasses import dataclass
from typing import Literal

from .._work import Steps
from ..bridge._engine import Engine
from ..bridge._feedback import defused
from ..bridge._gate import Gate
from ..bridge._interview import Ask, GaveUp
from ..bridge._jobs import Job, log
from ..bridge._reader import Reading
from ..models._seam import Message, Model, Reply
from ..tools._json import dumps
from ..tools._tool import Context
from ._requests import alternating, streamed_reply, whole_reply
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
        reminder = self.typed.instructions() if self.typed else _ANSWER_NOW if withheld else ""
        gate = Gate(tools)
        reply = yield from self._request([*self._conversation(offer), {"role": "user", "content": reminder}], gate)
        reading = engine.read(reply, tools)
        is_echo = reading.echoes_result and bool(progress.rounds) and not (withheld or self.typed)
        if self.streaming != "no" and not is_echo and (text := gate.rest(reading.text)):
            yield text
        if withheld or reply.finish != "stop":
            yield from self._end(reply, reading)
        elif reading.attempts:
            jobs = yield from engine.prepare(
                reading.attempts, tools or {}, self._asker(), every_value=engine.asks_always
            )
            earlier = set(map(_fingerprint, progress.jobs))
            progress.is_withholding = any(_fingerprint(job) in earlier for job in jobs)
            if not progress.is_withholding:
                self._say(_as_taught(reading, jobs, reply))
                progress.rounds.append(jobs)
                progress.text, progress.is_round_open = reading.text, True
        elif is_echo:
            progress.is_withholding = True
        else:
            yield from self._end(reply, reading)

    def _end(self, reply: Reply, reading: Reading) -> Steps[None]:
        progress, text = self.progress, reading.text
        ending = _ENDINGS.get(reply.finish, "done" if text else "empty")
        if reply.finish != "stop" and reading.attempts:
            refused = yield from self.engine.prepare(reading.attempts, {}, None, every_value=False)
            progress.rounds.append(refused)
        if self.typed and ending == "done":
            try:
                progress.value = yield from self.typed.value(text, self._asker(), self.engine.limits)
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
        return [*system, *(message for turn in self.history for message in turn)]

    def _asker(self) -> Ask:
        """Questions go on a scratch copy without the tools' instructions, or small models answer with calls."""
        scratch = self._conversation("")

        def ask(question: str) -> Steps[Reply]:
            scratch.append({"role": "user", "content": question})
            reply = yield from self._request(scratch)
            scratch.append({"role": "assistant", "content": reply.text})
            return reply

        return ask

    def _request(self, messages: list[Message], gate: Gate | None = None) -> Steps[Reply]:
        messages = alternating(messages)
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
    history[-1].append({"role": "user", "content": engine.feedback(progress.rounds[-1])})
    progress.is_round_open, progress.text = False, ""


def _fingerprint(job: Job) -> str:
    return json.dumps([job.call.name, job.call.arguments], sort_keys=True)


def _as_taught(reading: Reading, jobs: list[Job], reply: Reply) -> str:
    """The reply as the history keeps it: the calls as they ran, in the taught form, which the model then copies."""
    if any(attempt.problem for attempt in reading.attempts):
        return reply.text[:2000]  # so that the model sees what the feedback is about
    calls = (defused(dumps({"name": job.call.name, "arguments": job.call.arguments})) for job in jobs)
    return "\n".join([reading.text, *(f"<call>{call}</call>" for call in calls)]).strip()

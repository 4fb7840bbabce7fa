"""What a chat does for a small model: it looks up guessed ids, and stops calls that go beyond the request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..calls import STARTED, LookUp, Options, Questions, SearchTool, Sources, evidence_of, look_up_after, prepare
from ..messages import Message, Reply, Request
from ..models import Model
from ..reader import Attempt, Names
from ..schema import Schema
from ..steps import Steps
from ..tools import Tool
from ._requests import Sender
from ._turn import Progress, messages_in

_NUMBER_OR_DATE = re.compile(r"-?\d[\dT :.-]*")
_EARLIER_MESSAGES = 2  # they say what "yes, do it" asks for


@dataclass
class Guide:
    """For one request in which the model may call the tools."""

    model: Model
    tools: Mapping[str, Tool]
    progress: Progress
    sender: Sender
    options: Options
    sources: Sources

    def open_round(self) -> Steps[bool]:
        """Whether a round was opened that looks up an id which the model has guessed, or uses what was found."""
        rounds = self.progress.now.rounds
        if not self._look_up or not (attempt := (yield from self._look_up.next_call())):
            return False
        calls = yield from prepare([attempt], self.tools, self.options, self.sources, None, rounds)
        if not calls.in_state("ready"):
            return False
        self.progress.move("call", Message("assistant", (calls.calls[0].written,)), rounds=(*rounds, calls), text="")
        return True

    def reminder(self) -> str:
        return self._look_up.reminder() if self._look_up else ""

    def keeps_guessing(self) -> bool:
        """Whether the last two replies called the same tools, and none of those calls could run."""
        rounds = self.progress.now.rounds[-2:]
        if len(rounds) < 2 or any(call.state != "refused" for each in rounds for call in each.calls):
            return False
        first, second = ({call.written.name for call in each.calls} for each in rounds)
        return first == second

    def needless(self, attempts: list[Attempt], tools: Mapping[str, Tool]) -> Steps[list[Attempt]]:
        """The calls that go beyond the request."""
        names = Names(tools)
        calls = [(attempt, tools[name]) for attempt in attempts if (name := names.find_tool(attempt.name))]
        unneeded = yield from self._unneeded([tool for _, tool in calls], tools)
        return [attempt for attempt, tool in calls if tool.name in unneeded or self._takes_a_limit(attempt, tool)]

    def _takes_a_limit(self, attempt: Attempt, tool: Tool) -> bool:
        """Told that the user's amount is above a limit, a small model takes the limit. That is the user's to decide."""
        for failed in self.progress.now.all_calls.in_state("failed"):
            if not (failed.result and failed.written.name == tool.name):
                continue
            user, error = self.sources.evidence_from("user"), evidence_of([failed.result.message])
            for name, old in failed.written.arguments.items():
                new = attempt.arguments.get(name)
                if not (isinstance(new, str | int | float) and _NUMBER_OR_DATE.fullmatch(str(old))):
                    continue
                if user.states(old) and error.states(new) and not user.states(new):
                    return True
        return False

    def _unneeded(self, called: list[Tool], tools: Mapping[str, Tool]) -> Steps[list[str]]:
        """With its work done, a small model may go on to the other tools. Only those that the request needs may run."""
        now = self.progress.now
        if all(isinstance(tools.get(call.written.name), SearchTool) for call in now.all_calls.in_state("succeeded")):
            return []
        accepted = {call.written.name for call in (*now.rounds[0].calls, *now.all_calls.in_state(*STARTED))}
        new = {tool.name: tool for tool in called if tool.name not in accepted and not isinstance(tool, SearchTool)}
        if not new:
            return []
        needed = yield from self._questions.tools_needed(self._request(), list({**self.tools, **new}.values()))
        return [] if needed is None else [name for name in new if name not in needed]

    def _request(self) -> str:
        earlier = [each for each in messages_in(self.progress.now.turns[-2:-1]) if each.role != "tool" and each.text]
        if not earlier:
            return self._message
        lines = [f"{message.role}: {message.text}" for message in earlier[-_EARLIER_MESSAGES:]]
        return "\n".join([self._message, "It follows this exchange:", *lines])

    @property
    def _message(self) -> str:
        return self.progress.now.turns[-1][0].message.text

    @cached_property
    def _look_up(self) -> LookUp | None:
        return look_up_after(self.progress.now.rounds, self._message, self.tools, self.sources, self._questions)

    @cached_property
    def _questions(self) -> Questions:
        def ask(question: str, schema: Schema) -> Steps[Reply]:
            request = Request((Message("user", (question,)),), answer_schema=schema)
            return self.sender.send(self.model, request, "question")

        return Questions(ask, self.options.limits)

"""Fuzz the reader with mangled replies. Usage: python benchmarks/fuzz.py [SECONDS] [SEED]

For each reply it checks that nothing raises, that every call that runs fits its schema, that none runs if the reply
is put inside reasoning, and that however it is split into pieces, the user sees the text of the whole reply.
"""

import json
import random
import re
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from jsonschema import Draft202012Validator

from xmlprompt import Bridge, Limits, Registry, Tool
from xmlprompt.reader import StreamFilter, read

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"
ODD_PIECES = [
    *("`", "``", "```", "```json\n", "\n```\n", "~~~\n", "\n> ", '"', "'", "\\", "\r\n", "\r", "\ufeff", "\n", " "),
    *(". ", ": ", "| ", " is ", " tags ", "For example: ", "\n\n    ", "thought\n", "\u597d", "<|im_end|>", "[e~["),
    *("<", "<s>", "<b>", "[", "]", "[]", "{", "}", "(", "|", " and ", "Say ", "<think>", "</think>", "</think>\n"),
    *("Result: {", 'Result of x:\n{"success": true}\n', "\nObservation: ", "<tool_response>", "<result>", "<tools>"),
    *("|CallToolBridgeFunction|track_parcel|", "<list_alarms/>", " " * 120, "`" * 50, "word " * 120),
]
# Reasoning whose opener was in the prompt is shown until its closer arrives, and a blank line then parts it off.
REASONING_CLOSER = re.compile(r"(?i)think|thought|reasoning|scratchpad|<channel\|>|inner_suffix")


class Fuzzer:
    def __init__(self, seed):
        self.random, self.counts, self.limits = random.Random(seed), Counter(), Limits()
        lines = [
            line for name in ("dialects", "replies") for line in (FIXTURES / f"{name}.jsonl").read_bytes().splitlines()
        ]
        self.replies = [re.findall(r"<[^<>\n]{1,40}>|\w+|\W", json.loads(line)["reply"]) for line in lines]
        self.received, registry = [], Registry()
        for tool in json.loads((FIXTURES / "dialect_tools.json").read_bytes()):
            registry.add(Tool.from_schema(tool["name"], tool["description"], tool["schema"], self.recorder(tool)))
        self.bridge, self.tools = Bridge(registry), dict(registry.tools)

    def recorder(self, tool):
        validator = Draft202012Validator(tool["schema"])
        return lambda arguments: self.received.append((validator, arguments))

    def mangled(self):
        pieces = list(self.random.choice(self.replies)) if self.random.random() < 0.8 else []
        for _ in range(self.random.randrange(5 if pieces else 14)):
            donor = self.random.choice(self.replies)
            start = self.random.choice([0, len(donor) - 1, self.random.randrange(len(donor))])
            inserted = donor[start : start + self.random.choice([0, 1, 1, 3, 20, 200])]
            if self.random.random() < 0.4:
                inserted = [self.random.choice(ODD_PIECES)]
            at = self.random.choice([0, len(pieces), self.random.randint(0, len(pieces))])
            pieces[at : at + self.random.choice([0, 0, 1, 3])] = inserted
        reply = "".join(pieces)
        return reply[: self.random.randint(0, len(reply))] if self.random.random() < 0.1 else reply

    def shown(self, reply, tools, final_text, most):
        stream, parts, at = StreamFilter(tools, self.limits), [], 0
        while at < len(reply):
            size = self.random.randint(1, most) if most else len(reply)
            parts.append(stream.feed(reply[at : at + size]))
            at += size
        return "".join(parts) + stream.rest(final_text)

    def check(self, reply):
        self.received.clear()
        self.bridge.handle(reply)
        for validator, arguments in self.received:
            validator.validate(arguments)
        for tools in (self.tools, None):
            text = read(reply, tools, self.limits).text
            shown = {self.shown(reply, tools, text, most) for most in (0, 1, 12)}
            assert len(shown) == 1, f"the split changes what is shown: {shown}"
            (seen,) = shown
            follows_reasoning = REASONING_CLOSER.search(reply) and (not text or seen.endswith("\n\n" + text))
            assert seen == text or follows_reasoning, f"{seen!r} was shown for {text!r}"
        if "inner_suffix" not in reply:
            drafted = read(f"<|inner_prefix|>Hm. {reply}\n<|inner_suffix|>Done.", self.tools, self.limits)
            assert (drafted.attempts, drafted.text) == ([], "Done."), "reasoning does not hold it"
        self.counts.update(replies=1, calls=len(self.received))

    def check_one(self):
        reply = self.mangled()
        try:
            self.check(reply)
        except Exception as error:
            error.add_note(f"The reply: {reply!r}")
            raise


def main(seconds="600", seed="0"):
    fuzzer, faults, end = Fuzzer(int(seed)), 0, time.monotonic() + float(seconds)
    while time.monotonic() < end:
        try:
            fuzzer.check_one()
        except Exception:
            faults += 1
            traceback.print_exc()
    print(f"{fuzzer.counts['replies']:,} replies passed, {fuzzer.counts['calls']:,} calls ran, {faults:,} faults")
    print(f"{time.process_time():.0f} seconds of processor time")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

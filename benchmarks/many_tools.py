"""How well `Bridge(max_tools=10)` chooses when the tools of all cases are registered, and how a model fares then.

python benchmarks/many_tools.py cases.jsonl
python benchmarks/many_tools.py cases.jsonl --base-url http://127.0.0.1:8080/v1 --model smollm2
python benchmarks/many_tools.py cases.jsonl --model HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from accuracy import FirstRoundOver, wilson_interval
from recorded import add_model_options, recorded_model
from score import correct

from xmlprompt import Bridge, Chat, Registry, RequestEvent, Tool, ToolCall
from xmlprompt.models import ScriptedModel

MAX_TOOLS = 10


def registry_of(definitions):
    registry = Registry()
    for tool in definitions:
        registry.add(Tool.from_schema(tool["name"], tool["description"], tool["schema"], lambda arguments: "ok"))
    return registry


def needed(case):
    return {name for answer in case["answers"] for name in answer}


def offered(bridge, question):
    """The tools that a chat's first request lists, under their registered names."""
    model = ScriptedModel("No.")
    Chat(model, bridge).send(question)
    listing = model.requests[0][0]["content"]
    return {line.split('"')[3] for line in listing.splitlines() if line.startswith('"name": ')}, len(listing.encode())


def milliseconds_for_a_turn(bridge, question, replies, native):
    """CPU time of a chat's second turn, in which each request ranks the tools for two messages."""
    chat = Chat(ScriptedModel(["Hello.", *replies], native=native), bridge)
    chat.send(question)
    start = time.process_time()
    chat.send(question)
    return (time.process_time() - start) * 1000


def report_choice(cases, registry, is_registered):
    bridge = Bridge(registry, max_tools=MAX_TOOLS)
    listed, sizes = zip(*(offered(bridge, case["question"]) for case in cases), strict=True)
    hits = [needed(case) <= names for case, names in zip(cases, listed, strict=True)]
    own = [hit for case, hit in zip(cases, hits, strict=True) if is_registered(case)]
    print(f"{len(registry.tools)} tools, {len(cases)} questions that need at least one")
    for title, some in (("all questions", hits), ("those whose own definitions are registered", own)):
        print(f"Every needed tool is listed, of {title}: {sum(some)}/{len(some)} ({sum(some) / len(some):.1%})")
    print(f"Bytes of the listing: {statistics.median(sizes):,.0f}, against {offered(Bridge(registry), '?')[1]:,}")
    search = ToolCall("search_tools", {"query": "get the current weather in a city"})
    for title, replies in (("an answer", ["No."]), ("a search and an answer", [search, "No."])):
        for native in (False, True):
            times = [milliseconds_for_a_turn(bridge, case["question"], replies, native) for case in cases]
            median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
            print(f"CPU ms for a turn with {title}, {native=}: median {median:.1f}, 95th percentile {slow:.1f}")


def first_calls(model, bridge, question):
    """The calls that ran in the model's first round other than a search, and whether it searched."""
    known = 0

    def stop_unless_searching(event):
        nonlocal known
        if isinstance(event, RequestEvent) and event.purpose == "reply" and len(chat.turn.requests) > 1:
            results = chat.turn.results
            if {result.call.name for result in results[known:]} != {"search_tools"}:
                raise FirstRoundOver
            known = len(results)

    chat = Chat(model, bridge, on_event=stop_unless_searching)
    with suppress(FirstRoundOver):
        chat.send(question)
    calls = [(result.call.name, result.call.arguments) for result in chat.turn.results if result.ok]
    return [call for call in calls if call[0] != "search_tools"], known > 0


def report_model(cases, model, bridge):
    totals = Counter()
    for number, case in enumerate(cases, 1):
        calls, searched = first_calls(model, bridge, case["question"])
        outcome = {
            "right": correct(case, calls),
            "called just the needed tools": {name for name, _ in calls} == needed(case),
            "was offered them": needed(case) <= offered(bridge, case["question"])[0],
            "searched": searched,
        }
        totals.update({name: int(holds) for name, holds in outcome.items()})
        print(f"{number}/{len(cases)} {case['id']}: {outcome}", file=sys.stderr, flush=True)
    low, high = wilson_interval(totals["right"], len(cases))
    counts = ", ".join(f"{name} {count}" for name, count in totals.items())
    print(f"Of {len(cases)}: {counts} (right: 95% interval {low:.0%} to {high:.0%})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, help="JSON lines with id, question, tools and answers")
    add_model_options(parser)
    parser.add_argument("--count", type=int, default=40, help="questions for the model")
    options = parser.parse_args()

    with options.cases.open(encoding="utf-8-sig") as lines:
        cases = [json.loads(line) for line in lines if line.strip()]
    definitions = {}
    for case in cases:
        for tool in case["tools"]:
            definitions.setdefault(tool["name"], tool)
    registry, cases = registry_of(definitions.values()), list(filter(needed, cases))

    def is_registered(case):
        """Where cases share a name, the first definition is registered, and the others may do something else."""
        return all(tool == definitions[tool["name"]] for tool in case["tools"] if tool["name"] in needed(case))

    if not options.model:
        report_choice(cases, registry, is_registered)
        return
    model = recorded_model(options, "many_tools", max_tokens=256)
    report_model(list(filter(is_registered, cases))[: options.count], model, Bridge(registry, max_tools=MAX_TOOLS))


if __name__ == "__main__":
    main()

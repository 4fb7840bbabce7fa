"""How often the interview recovers a value that the user gave, and how often it invents one that nobody gave.

python benchmarks/interview.py --base-url http://127.0.0.1:8080/v1 --model smollm2 --method default grounded

Each line of interview.jsonl is a tool with four model-written, model-labelled requests: two that hold the value
which the call lacks, and two that don't. The first 20 tools are scored; tune on the rest, with --skip 20.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from recorded import CountedModel, add_model_options, recorded_model
from score import correct

from xmlprompt import Bridge, Chat, Registry, Tool

BRIDGE_OPTIONS = {"default": {}, "grounded": {"grounded": True}}


class InterviewOver(Exception):
    """The chat went on to report the call's result."""


def interviewed(tool, case, model, options):
    """The arguments that the tool ran with, or None. The faulty call is scripted, and the model answers questions."""
    ran, registry = [], Registry()
    schema = {"type": "object", "properties": tool["properties"], "required": list(tool["properties"])}
    registry.add(Tool.from_schema(tool["name"], tool["description"], schema, ran.append))
    script = [f"<call>{json.dumps({'name': tool['name'], 'arguments': case['arguments']})}</call>"]

    def answer(messages):
        if script:
            return script.pop()
        if '{"success": ' in messages[-1]["content"]:
            raise InterviewOver
        return model(messages)

    try:
        Chat(answer, Bridge(registry, **options)).send(case["request"])
    except InterviewOver:
        return ran[0] if ran else None
    raise RuntimeError(f"The chat reported no result for {case['request']!r}.")


def outcome(case, arguments):
    if not case["accepted"]:
        return "absent: invented" if arguments else "absent: nothing ran"
    if not arguments:
        return "given: nothing ran"
    name = case["missing"]
    is_right = correct({"answers": [{"": {name: case["accepted"]}}]}, [("", {name: arguments[name]})])
    return "given: recovered" if is_right else "given: wrong value"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_model_options(parser, required=True)
    parser.add_argument("--method", nargs="+", choices=list(BRIDGE_OPTIONS), default=list(BRIDGE_OPTIONS))
    parser.add_argument("--skip", type=int, default=0, help="tools to pass over")
    parser.add_argument("--count", type=int, default=20, help="tools to use")
    options = parser.parse_args()

    lines = Path(__file__).with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()
    tools = [json.loads(line) for line in lines[options.skip : options.skip + options.count]]
    model = CountedModel(recorded_model(options, "interview", max_tokens=512))
    for method in options.method:
        totals = Counter()
        model.spent.clear()
        for tool in tools:
            for case in tool["cases"]:
                arguments = interviewed(tool, case, model, BRIDGE_OPTIONS[method])
                totals[ending := outcome(case, arguments)] += 1
                print(f"{ending:20} {case['request']} -> {arguments and arguments[case['missing']]!r}", flush=True)
        print(f"\n{method}: {dict(sorted(totals.items()))}, {model.spent['requests']} questions\n")


if __name__ == "__main__":
    main()

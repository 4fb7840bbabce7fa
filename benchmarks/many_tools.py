"""How well `Bridge(max_tools=10)` chooses among the tools of the Berkeley Function Calling Leaderboard.

pip download --no-deps bfcl-eval==2026.3.23
python benchmarks/many_tools.py bfcl_eval-2026.3.23-py3-none-any.whl
"""

import argparse
import json
import statistics
from zipfile import ZipFile

from xmlprompt import Bridge, Chat, Registry, Tool
from xmlprompt.models import ScriptedModel

MAX_TOOLS = 10
CATEGORIES = ("simple_python", "multiple", "parallel", "parallel_multiple", "live_simple")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def with_json_types(fields):
    """The leaderboard spells types as Python does."""
    if fields.get("type") == "any":
        del fields["type"]
    elif isinstance(kind := fields.get("type"), str):
        fields["type"] = JSON_TYPES.get(kind, kind)
    return fields


def cases_in(wheel):
    """The question, the tools and the names of the needed ones, for each case that is a single message."""

    def lines(name):
        return [json.loads(line, object_hook=with_json_types) for line in wheel.read(name).splitlines()]

    for category in CATEGORIES:
        cases = lines(f"bfcl_eval/data/BFCL_v4_{category}.json")
        answers = lines(f"bfcl_eval/data/possible_answer/BFCL_v4_{category}.json")
        for case, answer in zip(cases, answers, strict=True):
            (messages,) = case["question"]
            if len(messages) == 1:
                needed = {name for call in answer["ground_truth"] for name in call}
                yield messages[0]["content"], case["function"], needed


def offered(bridge, question):
    """The tools that a chat's first request lists, under their registered names."""
    model = ScriptedModel("No.")
    Chat(model, bridge).send(question)
    listing = model.requests[0][0]["content"]
    return {line.split('"')[3] for line in listing.splitlines() if line.startswith('"name": ')}, len(listing.encode())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheel", type=ZipFile, help="the leaderboard's package, which holds its cases")
    cases, registry = list(cases_in(parser.parse_args().wheel)), Registry()
    for _, tools, _ in cases:
        for tool in tools:
            if tool["name"] not in registry.tools:
                registry.add(Tool.from_schema(tool["name"], tool["description"], tool["parameters"], print))
    bridge, hits, sizes = Bridge(registry, max_tools=MAX_TOOLS), 0, []
    for question, _, needed in cases:
        listed, size = offered(bridge, question)
        hits += needed <= listed
        sizes.append(size)
    print(f"{len(registry.tools)} tools. Every needed one is listed for {hits} of {len(cases)} questions.")
    print(f"Bytes of the listing: {statistics.median(sizes):,.0f}, against {offered(Bridge(registry), '?')[1]:,}")


if __name__ == "__main__":
    main()

"""How often a model's first reply ends in the right calls: through xmlprompt, or through its own card's prompt.

python benchmarks/accuracy.py cases.jsonl --base-url http://127.0.0.1:8080/v1 --model smollm2 --method card auto
"""

import argparse
import hashlib
import json
import math
import re
import sys
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

from jsonschema import Draft202012Validator
from score import correct

from xmlprompt.models import ModelError, Reply, Usage


class FirstRoundOver(Exception):
    """The chat went on to ask for its answer in words; only the first reply and the questions are counted."""


class CachedModel:
    """Counts requests and tokens, and keeps each reply in a file, so that a stopped run resumes where it was."""

    def __init__(self, model, identity, folder):
        self.model, self.identity, self.folder = model, identity, folder
        self.spent = Counter()
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, messages):
        path = self.folder / hashlib.sha256(json.dumps([self.identity, messages]).encode()).hexdigest()
        if not path.exists():
            reply = self.model(messages)
            usage = reply.usage or Usage()
            draft = path.with_suffix(".part")
            draft.write_text(json.dumps([reply.text, reply.finish, usage.input_tokens, usage.output_tokens]))
            draft.replace(path)
        text, finish, read, written = json.loads(path.read_text())
        self.spent.update(requests=1, prompt_tokens=read, reply_tokens=written)
        return Reply(text, finish)


def through_xmlprompt(case, model, interview):
    from xmlprompt import Bridge, Chat, Registry, Tool

    ran = []
    registry = Registry()
    for tool in case["tools"]:
        handler = partial(lambda name, arguments: ran.append((name, arguments)), tool["name"])
        registry.add(Tool.from_schema(tool["name"], tool["description"], tool["schema"], handler))

    def first_round(messages):
        last = messages[-1]["content"]
        if model.spent and ('{"success": ' in last or last == case["question"]):
            raise FirstRoundOver
        return model(messages)

    try:
        Chat(first_round, Bridge(registry, interview=interview)).send(case["question"])
    except FirstRoundOver:
        return ran
    return ran


@cache
def card_template(repository):
    from huggingface_hub import hf_hub_download

    card = Path(hf_hub_download(repository, "README.md")).read_text(encoding="utf-8")
    found = re.search(r'system_prompt = Template\("""(.*?\{\{ tools \}\}.*?)"""\)', card, re.DOTALL)
    if not found:
        sys.exit(f"The card of {repository} has no function-calling prompt.")
    return found[1]


def through_card(case, model, repository):
    functions = [{"name": t["name"], "description": t["description"], "parameters": t["schema"]} for t in case["tools"]]
    tools = json.dumps([{"type": "function", "function": function} for function in functions])
    system = card_template(repository).replace("{{ tools }}", tools)
    text = model([{"role": "system", "content": system}, {"role": "user", "content": case["question"]}]).text
    found = re.search(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)
    try:
        return [(call["name"], call["arguments"]) for call in json.loads(found[1])] if found else []
    except (ValueError, KeyError, TypeError):
        return []


def count_invalid(case, calls):
    """Calls that name one of the case's tools, and so reach it, with arguments that its schema refuses."""
    schemas = {tool["name"]: Draft202012Validator(tool["schema"]) for tool in case["tools"]}
    return sum(name in schemas and not schemas[name].is_valid(arguments) for name, arguments in calls)


def wilson_interval(right, total, z=1.96):
    middle = (right + z * z / 2) / (total + z * z)
    half = z * math.sqrt(right * (total - right) / total + z * z / 4) / (total + z * z)
    return max(0.0, middle - half), min(1.0, middle + half)


def measure(cases, model, method):
    """Totals by category, and the ids of the cases that went right."""
    totals, right_ids = defaultdict(Counter), set()
    for number, case in enumerate(cases, 1):
        model.spent.clear()
        try:
            calls = method(case, model)
            right = correct(case, calls)
        except ModelError as error:
            if getattr(error.__cause__, "code", None) != "context_length_exceeded":
                raise
            print(f"{case['id']} outgrew the model's context", file=sys.stderr)
            calls, right = [], False
        totals[case["category"]].update(model.spent, cases=1, right=int(right), invalid=count_invalid(case, calls))
        if right:
            right_ids.add(case["id"])
        print(f"{number}/{len(cases)} {case['id']}: {'right' if right else 'wrong'}", file=sys.stderr, flush=True)
    return {**totals, "all": sum(totals.values(), Counter())}, right_ids


def report(totals):
    print("| Category | Right | 95% interval | Invalid calls run | Requests | Prompt tokens | Reply tokens |")
    print("|---|---|---|---|---|---|---|")
    for category, row in totals.items():
        low, high = wilson_interval(row["right"], row["cases"])
        counts = " | ".join(f"{row[key]:,}" for key in ("invalid", "requests", "prompt_tokens", "reply_tokens"))
        print(f"| {category} | {row['right']}/{row['cases']} | {low:.0%} to {high:.0%} | {counts} |")


def main():
    from xmlprompt.models import OpenAIModel

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, help="JSON lines with id, category, question, tools and answers")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--method", nargs="+", choices=["card", "auto", "always"], default=["card", "auto"])
    parser.add_argument("--card", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="whose card is the baseline")
    parser.add_argument("--skip", type=int, default=0, help="lines to pass over")
    parser.add_argument("--count", type=int, default=120)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / ".cache")
    options = parser.parse_args()

    with options.cases.open(encoding="utf-8-sig") as lines:
        cases = [json.loads(line) for line in lines if line.strip()][options.skip : options.skip + options.count]
    if not cases:
        parser.error("no cases in that range")
    sampling = {"temperature": 0, "max_tokens": 512}
    served = OpenAIModel(options.model, base_url=options.base_url, **sampling)
    model = CachedModel(served, [options.base_url, options.model, sampling], options.cache)
    right = {}
    for name in options.method:
        if name == "card":
            method = partial(through_card, repository=options.card)
        else:
            method = partial(through_xmlprompt, interview=name)
        totals, right[name] = measure(cases, model, method)
        print(f"\n{name}\n")
        report(totals)
        if name != "card" and "card" in right:
            gained, lost = len(right[name] - right["card"]), len(right["card"] - right[name])
            print(f"\nRight only with {name}: {gained}. Right only with the card: {lost}.")


if __name__ == "__main__":
    main()

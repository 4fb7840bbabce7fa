"""How often a model's first reply ends in the right calls: through xmlprompt, or in the model's own way.

python benchmarks/accuracy.py cases.jsonl --model HuggingFaceTB/SmolLM2-1.7B-Instruct --method card default grounded
python benchmarks/accuracy.py cases.jsonl --base-url http://127.0.0.1:8080/v1 --model smollm3 --method template grounded
"""

import argparse
import json
import math
import re
import sys
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

from jsonschema import Draft202012Validator
from recorded import CountedModel, add_model_options, recorded_model
from score import correct

from xmlprompt import Bridge, Chat, Registry, Tool
from xmlprompt.models import Message, ModelError, Request, ToolDefinition

BRIDGE_OPTIONS = {"default": {}, "grounded": {"grounded": True}, "always": {"interview": "always"}}


class FirstRoundOver(Exception):
    """The chat went on to ask for its answer in words; only the first reply and the questions are counted."""


def recording_registry(case):
    """The case's tools, and the list to which they add each call that runs."""
    registry, ran = Registry(), []
    for tool in case["tools"]:
        handler = partial(lambda name, arguments: ran.append((name, arguments)), tool["name"])
        registry.add(Tool.from_schema(tool["name"], tool["description"], tool["schema"], handler))
    return registry, ran


def through_xmlprompt(case, model, options):
    registry, ran = recording_registry(case)

    def first_round(messages):
        last = messages[-1]["content"]
        if model.spent and ('{"success": ' in last or last == case["question"]):
            raise FirstRoundOver
        return model(messages)

    try:
        Chat(first_round, Bridge(registry, **options)).send(case["question"])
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
    system = card_template(repository).replace("{{ tools }}", json.dumps(as_functions(case)))
    text = model([{"role": "system", "content": system}, {"role": "user", "content": case["question"]}]).text
    return tagged_calls(text)


def through_template(case, model):
    """Calls that the server leaves unparsed are read from the text."""
    reply = template_reply(case, model)
    return [(call.name, call.arguments) for call in reply.calls] or tagged_calls(reply.text)


def through_template_and_bridge(case, model):
    """The same request as `through_template`. A bridge reads the reply, and checks where its values came from."""
    registry, ran = recording_registry(case)
    Bridge(registry, grounded=True).handle(template_reply(case, model), conversation=case["question"])
    return ran


def template_reply(case, model):
    """The server hands the case's tools, as they are, to the model's chat template."""
    tools = tuple(ToolDefinition(tool["name"], tool["description"], tool["schema"]) for tool in case["tools"])
    *_, reply = model.respond(Request((Message("user", (case["question"],)),), tools=tools))
    return reply


def as_functions(case):
    functions = [{"name": t["name"], "description": t["description"], "parameters": t["schema"]} for t in case["tools"]]
    return [{"type": "function", "function": function} for function in functions]


def tagged_calls(text):
    """The calls in all <tool_call> tags, each of which holds one call or a list, as strict JSON."""
    try:
        blocks = [json.loads(block) for block in re.findall(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL)]
        calls = [call for block in blocks for call in (block if isinstance(block, list) else [block])]
        return [(call["name"], dict(call["arguments"])) for call in calls]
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
            if not error.rejected:
                raise
            print(f"{case['id']} was rejected: {error}", file=sys.stderr)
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


def add_case_options(parser, count):
    parser.add_argument("cases", type=Path, help="JSON lines with id, category, question, tools and answers")
    parser.add_argument("--skip", type=int, default=0, help="lines to pass over")
    parser.add_argument("--count", type=int, default=count, help="lines to use")


def read_cases(parser, options):
    with options.cases.open(encoding="utf-8-sig") as lines:
        cases = [json.loads(line) for line in lines if line.strip()][options.skip :][: options.count]
    return cases or parser.error("no cases in that range")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_case_options(parser, count=120)
    add_model_options(parser, required=True)
    methods = ["card", "template", "template+grounded", *BRIDGE_OPTIONS]
    parser.add_argument("--method", nargs="+", choices=methods, required=True, help="the first is the baseline")
    parser.add_argument("--card", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="whose card is the baseline")
    options = parser.parse_args()

    if not options.base_url and any(name.startswith("template") for name in options.method):
        parser.error("the template methods need a server: give --base-url")
    cases = read_cases(parser, options)
    model = CountedModel(recorded_model(options, "accuracy", max_tokens=512))
    methods = {name: partial(through_xmlprompt, options=given) for name, given in BRIDGE_OPTIONS.items()}
    methods |= {"card": partial(through_card, repository=options.card), "template": through_template}
    methods["template+grounded"] = through_template_and_bridge
    baseline, right = options.method[0], {}
    for name in options.method:
        totals, right[name] = measure(cases, model, methods[name])
        print(f"\n{name}\n")
        report(totals)
        if name != baseline:
            for winner, loser in ((name, baseline), (baseline, name)):
                ids = sorted(right[winner] - right[loser])
                print(f"\nRight with {winner} and wrong with {loser} ({len(ids)}): {', '.join(ids)}")


if __name__ == "__main__":
    main()

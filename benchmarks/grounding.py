"""How many right calls `Bridge(grounded=True)` lets through: the cases' labelled answers, with no model.

python benchmarks/grounding.py cases.jsonl
"""

import argparse
from collections import Counter

from accuracy import add_case_options, read_cases, recording_registry
from score import correct

from xmlprompt import Bridge, ToolCall


def first_choice(label):
    """A value for a label, in which an object lists the accepted values of each field, and "" for leaving it out."""
    if isinstance(label, list):
        return [first_choice(item) for item in label]
    if not isinstance(label, dict):
        return label
    choices = {name: accepted if isinstance(accepted, list) else [accepted] for name, accepted in label.items()}
    given = {name: [each for each in accepted if each != ""] for name, accepted in choices.items()}
    return {name: first_choice(accepted[0]) for name, accepted in given.items() if accepted}


def calls_run(case, *, grounded):
    registry, ran = recording_registry(case)
    calls = [ToolCall(name, first_choice(label)) for answer in case["answers"] for name, label in answer.items()]
    Bridge(registry, grounded=grounded).handle(calls, conversation=case["question"])
    return ran


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_case_options(parser, count=None)
    totals = Counter()
    for case in read_cases(parser, parser.parse_args()):
        if not case["answers"]:
            continue
        totals["cases with an answer"] += 1
        if not correct(case, calls_run(case, grounded=False)):  # a label that breaks its own schema
            continue
        ran = calls_run(case, grounded=True)
        totals["right without grounding"] += 1
        totals["run with grounding"] += len(ran) == len(case["answers"])
        totals["right with grounding"] += (is_right := correct(case, ran))
        if not is_right:
            print(f"{case['id']}: {'lost a value' if len(ran) == len(case['answers']) else 'refused'}")
    for name, count in totals.items():
        print(f"{name}: {count}")


if __name__ == "__main__":
    main()

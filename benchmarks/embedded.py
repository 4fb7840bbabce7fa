"""The embedded model on ONNX Runtime, against float32 on transformers.

python benchmarks/embedded.py speed onnx-venv/bin/python torch-venv/bin/python
python benchmarks/embedded.py accuracy cases.jsonl
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from score import correct

ROOT = Path(__file__).resolve().parent.parent
QUESTION = "Tell me about kitchen helpers under $20"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: str


def run_shop(python, checkout):
    """The README's shop as a whole process, from its start to its exit."""
    command = [python, checkout / "examples" / "shop.py", QUESTION]
    environment = {**os.environ, "PYTHONPATH": str(checkout), "TQDM_DISABLE": "1"}
    start = time.perf_counter()
    shop = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    output = shop.stdout.read()
    _, status, used = os.wait4(shop.pid, 0)
    seconds = time.perf_counter() - start
    if status or "-> search_products" not in output:
        sys.exit(f"With {python} the shop did not finish its search:\n{output}")
    peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, used.ru_utime + used.ru_stime, peak_bytes / 1e9, output)


def speed(options):
    setups = {"ONNX Runtime": (options.onnx, ROOT), "transformers": (options.torch, options.baseline.resolve())}
    runs = {engine: [] for engine in setups}
    for _ in range(options.runs):
        for engine, setup in setups.items():
            runs[engine].append(run := run_shop(*setup))
            if ("ONNX Runtime" in run.output) != (engine == "ONNX Runtime"):
                sys.exit(f"{setup[0]} did not run the model on {engine}. Give each engine an environment of its own.")
            print(f"{run.output}{engine}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB\n", file=sys.stderr, flush=True)
    best = {engine: min(each) for engine, each in runs.items()}
    print(f"| Engine | Time, best of {options.runs} | CPU time | Peak memory |\n|---|---|---|---|")
    for engine, run in best.items():
        print(f"| {engine} | {run.seconds:.1f} s | {run.cpu_seconds:.1f} s | {run.gigabytes:.2f} GB |")
    print(f"\nONNX Runtime is {best['transformers'].seconds / best['ONNX Runtime'].seconds:.1f} times as fast.")


class SecondRequest(Exception):
    """Only the first reply is judged."""


def is_right(case, model):
    from xmlprompt import Bridge, Chat, Registry, Tool

    calls, requests, registry = [], [], Registry()
    for tool in case["tools"]:
        handler = partial(lambda name, arguments: calls.append((name, arguments)), tool["name"])
        registry.add(Tool.from_schema(tool["name"], tool["description"], tool["schema"], handler))

    def first_reply(messages):
        if requests:
            raise SecondRequest
        requests.append(messages)
        return model(messages)

    with suppress(SecondRequest):
        Chat(first_reply, Bridge(registry)).send(case["question"])
    return correct(case, calls)


def accuracy(options):
    from xmlprompt.models import LocalModel

    lines = options.cases.read_text(encoding="utf-8-sig").splitlines()
    cases = [json.loads(line) for line in lines if line.strip()][: options.count]
    right = {}
    for label, dtype in {"8-bit": None, "float32": "float32"}.items():
        model = LocalModel(options.model, device="cpu", dtype=dtype, max_tokens=256)
        right[label] = {case["id"] for case in cases if is_right(case, model)}
    for label, ids in right.items():
        alone = sorted(ids - set.intersection(*right.values()))
        print(f"{label}: {len(ids)} of {len(cases)} right. Right only so: {', '.join(alone) or 'none'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    timed = commands.add_parser("speed", help="the time and peak memory of the README's shop, on Linux or macOS")
    timed.add_argument("onnx", help="the Python of an environment with the local-cpu extra")
    timed.add_argument("torch", help="the Python of one with xmlprompt, torch and transformers, and no onnxruntime")
    timed.add_argument("--baseline", type=Path, default=ROOT, help="another checkout to run on transformers")
    timed.add_argument("--runs", type=int, default=2, help="the first may have to download and prepare the weights")
    timed.set_defaults(command=speed)
    judged = commands.add_parser("accuracy", help="right first replies on each engine; needs the local extra")
    judged.add_argument("cases", type=Path, help="JSON lines with id, question, tools and answers")
    judged.add_argument("--count", type=int, default=40)
    judged.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    judged.set_defaults(command=accuracy)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()

"""How the CPU time of fitting a prompt to a budget grows with its size, and how much of the budget is used.

python benchmarks/budgets.py
"""

import time
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from xmlprompt import Xml, prompt, render
from xmlprompt.prompts import estimate_tokens


@dataclass
class Document:
    id: int
    text: str


@dataclass
class Excerpt:
    id: int
    text: Annotated[str, Xml(priority=1)]


@prompt
class Listed:
    documents: Annotated[list[Document | Excerpt], Xml(priority=1)]


@prompt
class Tabled:
    documents: Annotated[list[Document], Xml(priority=1, table=True)]


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    print("| What is cut | Items | Time, against no budget | Calls of `count` | Budget used |\n|---|---|---|---|---|")
    jobs = {"a list": (Listed, Document), "a table": (Tabled, Document), "a list and its texts": (Listed, Excerpt)}
    for name, (holder, item) in jobs.items():
        for size in (1000, 10_000):
            value = holder([item(n, f"Document {n} has a few plain words in it. " * 5) for n in range(size)])
            budget, counted = estimate_tokens(render(value)) // 2, []
            xml = render(value, budget=budget, count=lambda text, seen=counted: seen.append(1) or estimate_tokens(text))
            plain, fitted = (
                min(cpu_seconds(partial(render, value, budget=each)) for _ in range(5)) for each in (None, budget)
            )
            used = estimate_tokens(xml) / budget
            print(f"| {name} | {size:,} | {fitted / plain:.0f} | {len(counted)} | {used:.1%} |", flush=True)


if __name__ == "__main__":
    main()

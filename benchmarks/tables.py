"""A table against the long form of the same rows: its size, and how well a model answers questions from it.

python benchmarks/tables.py
python benchmarks/tables.py --model HuggingFaceTB/SmolLM2-1.7B-Instruct
"""

import argparse
import csv
import io
import random
import re
from dataclasses import astuple, dataclass
from typing import Annotated

from recorded import add_model_options, recorded_model

from xmlprompt import Chat, Xml, prompt, render

PRODUCTS = ["kettle", "lamp", "chair", "mug", "rug", "clock", "mirror", "vase", "stool", "toaster"]
CITIES = ["Leeds", "Lyon", "Porto", "Graz", "Turin", "Ghent", "Malmo", "Basel", "Cork", "Bergen"]
TASK = "Answer from the orders, with only the value."


@dataclass
class Order:
    id: int
    product: str
    quantity: int
    price: float
    city: str


@prompt
class Long:
    orders: Annotated[list[Order], Xml(item="order")]


@prompt
class Table:
    orders: Annotated[list[Order], Xml(table=True)]


def make_orders(rng):
    """Ten orders that share no value, so that an answer from the wrong row or column is never right."""
    ids, quantities, cents = rng.sample(range(1000, 10_000), 10), rng.sample(range(2, 40), 10), range(4005, 9900, 10)
    columns = (
        ids,
        rng.sample(PRODUCTS, 10),
        quantities,
        [n / 100 for n in rng.sample(cents, 10)],
        rng.sample(CITIES, 10),
    )
    return [Order(*values) for values in zip(*columns, strict=True)]


def make_questions(orders, rng):
    """Three questions about each row, six of each kind: the question, its answer, and the column's values."""
    kinds = [
        ("Which city does order {0.id} go to?", "city"),
        ("What is the price of the {0.product}?", "price"),
        ("What is the quantity of order {0.id}?", "quantity"),
        ("Which product goes to {0.city}?", "product"),
        ("What is the id of the order for the {0.product}?", "id"),
    ]
    for place, order in enumerate(rng.sample(orders, len(orders))):
        for question, column in (kinds[(place + step) % len(kinds)] for step in range(3)):
            yield question.format(order), str(getattr(order, column)), [str(getattr(each, column)) for each in orders]


def is_right(reply, answer, column):
    """The reply names the answer, and no other value of its column."""
    words = set(re.findall(r"\d+(?:\.\d+)?|[a-z]+", reply.lower()))
    return [value for value in column if value.lower() in words] == [answer]


def sizes():
    rng = random.Random(0)
    orders = [order for _ in range(10) for order in make_orders(rng)]
    as_csv = io.StringIO()
    csv.writer(as_csv, lineterminator="\n").writerows([list(vars(orders[0])), *map(astuple, orders)])
    forms = {"long form": render(Long(orders)), "table": render(Table(orders)), "CSV": as_csv.getvalue()}
    print("| 100 rows as | Characters | Ratio |\n|---|---|---|")
    for name, text in forms.items():
        print(f"| {name} | {len(text):,} | {len(text) / len(forms['long form']):.2f} |")


def answers(options):
    model = recorded_model(options, "tables", max_tokens=24)
    scores = {Long: [], Table: []}
    for seed in range(options.tables):
        orders = make_orders(rng := random.Random(seed))
        questions = list(make_questions(orders, rng))
        for form, own in scores.items():
            for question, answer, column in questions:
                reply = Chat(model).send(f"{render(form(orders))}\n\n{TASK} {question}").text
                own.append(is_right(reply, answer, column))
                print(f"{form.__name__}: {question} {answer}: {reply!r} {own[-1]}", flush=True)
    print("\n| Form | Right answers | Right only in this form |\n|---|---|---|")
    for form, other in ((Long, Table), (Table, Long)):
        alone = sum(ours and not theirs for ours, theirs in zip(scores[form], scores[other], strict=True))
        print(f"| {form.__name__} | {sum(scores[form])} of {len(scores[form])} | {alone} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--tables", type=int, default=3, help="each costs 60 requests")
    options = parser.parse_args()
    sizes()
    if options.model:
        answers(options)

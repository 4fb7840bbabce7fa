"""Answer a question from a customer's orders and a pile of help pages, in a prompt that fits a budget.

    python examples/answer_from_documents.py "How many days do I have to return a lamp?"

The orders go in as a table, and the pages that match the question least are cut. This runs the embedded model, which
needs the `local-cpu` extra. For another, pass any model to `main`.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from xmlprompt import Chat, Cut, Reply, Xml, prompt
from xmlprompt.models import LocalModel

BUDGET = 800
TASK = "Answer the question in one plain sentence, from the pages and the orders."


@dataclass
class Page:
    title: Annotated[str, Xml(attribute=True)]
    text: str


@dataclass
class Order:
    number: int
    product: str
    status: str
    due: date


PAGES = [
    Page("Delivery", "Standard delivery takes 3 to 5 working days and costs $4. It is free for orders over $50."),
    Page("Express", "Express delivery costs $12. An order placed before noon arrives on the next working day."),
    Page("Payment", "We take cards and bank transfers. Your card is charged when the parcel leaves our depot."),
    Page("Changes", "You can change or cancel an order until it is packed. After that, refuse the parcel."),
    Page("Damage", "If something arrives broken, send us a photo within a week, and we replace it for free."),
    Page("Warranty", "Kettles and toasters have a warranty of two years. Furniture has one of five years."),
    Page("Gift cards", "A gift card is valid for three years and can be spent in parts. It can't be refunded."),
    Page("Assembly", "Chairs and desks come in flat packs with all their tools. Assembly at home costs $30."),
    Page("Returns", "You have 45 days to return any unused product. Print the free label from your account."),
    Page("Contact", "Our help desk answers by phone and by email from Monday to Friday, 8:00 to 18:00."),
]
ORDERS = [
    Order(1042, "kettle", "delivered", date(2026, 3, 3)),
    Order(1077, "lamp", "delivered", date(2026, 3, 9)),
    Order(1103, "chair", "shipped", date(2026, 3, 20)),
    Order(1118, "rug", "packed", date(2026, 3, 24)),
]


def report(cut: Cut) -> None:
    print(f"({cut.path}: {cut.kept} {cut.unit} kept, {cut.dropped} cut)")


@prompt(budget=BUDGET, on_cut=report)
class Answer:
    task: str
    orders: Annotated[list[Order], Xml(table=True, priority=2)]
    pages: Annotated[list[Page], Xml(item="page", priority=1)]
    question: str  # last, where a small model heeds it best


def best_first(pages: list[Page], question: str) -> list[Page]:
    """A budget cuts a list from its end, so the best matches go first. A real app would use its search here."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w{4,}", text.lower()))

    return sorted(pages, key=lambda page: -len(words(f"{page.title} {page.text}") & words(question)))


def main(model: Callable[[list[dict[str, str]]], Reply], question: str) -> None:
    print(Chat(model).send(Answer(TASK, ORDERS, best_first(PAGES, question), question)).text)


if __name__ == "__main__":
    main(LocalModel(), " ".join(sys.argv[1:]) or "How many days do I have to return a lamp?")

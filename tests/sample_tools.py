"""The tools that fixtures/replies.jsonl calls. Its replies are model-written and its outcomes model-labelled."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from xmlprompt import Registry

FIXTURES = Path(__file__).parent / "fixtures"
REPLY_CASES = [json.loads(line) for line in (FIXTURES / "replies.jsonl").read_text(encoding="utf-8").splitlines()]

samples = Registry()


@dataclass
class Item:
    sku: str
    quantity: int


@samples.tool
def search_products(query: str, max_price: float | None = None, in_stock: bool = False):
    """Search the catalogue.

    Args:
        query: Words to look for.
    """
    return [{"id": 318, "name": query}]


@samples.tool
def add_to_cart(product_id: int, quantity: int = 1):
    return quantity


@samples.tool
def write_file(path: str, content: str):
    return len(content)


@samples.tool
def lookup_zip(code: str):
    return code


@samples.tool
def create_event(title: str, day: date, attendees: list[str], priority: Literal["low", "high"] = "low"):
    return day


@samples.tool
def create_order(items: list[Item]):
    return items


@samples.tool
def get_time():
    """Tell the time."""
    return "14:05"


def call(name, /, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


def ran(outcome):
    return [(result.call.name, result.call.arguments) for result in outcome.results if result.ok]

"""A shopping assistant over a SQLite catalogue.

python examples/shop.py "Tell me about kitchen helpers under $20"
python examples/shop.py --model llama3.2 --base-url http://localhost:11434/v1
"""

import argparse
import csv
import json
import re
import sqlite3
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from xmlprompt import Bridge, Chat, Injected, Registry, ToolCall, ToolError, ToolResult, Turn, prompt
from xmlprompt.models import LocalModel, ModelError, OpenAIModel

TABLES = """
create table if not exists products (name text primary key, category text, price real, description text);
create table if not exists carts (visitor text, product text, quantity integer, primary key (visitor, product));
create table if not exists orders (number integer primary key, call_id text unique, visitor text, total real);
"""


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        with closing(sqlite3.connect(path, timeout=30)) as database:
            database.executescript(TABLES)
        with self.transaction() as database, open(Path(__file__).with_name("catalogue.csv"), encoding="utf-8") as rows:
            database.executemany("insert or ignore into products values (?, ?, ?, ?)", list(csv.reader(rows))[1:])

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use, because tools run in any thread and any worker."""
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("begin immediate")
            yield database


shop = Registry()


@prompt(registry=shop)
class Assistant:
    role: str = "You are the assistant of an online shop."
    rules: list[str] = [
        "Answer greetings and small talk without a tool.",
        "Only mention products that a search returned.",
        "Answer briefly, in plain text.",
    ]


@shop.tool
def search_products(store: Injected[Store], query: str, under_price: float | None = None) -> list[dict[str, Any]]:
    """Find products in the catalogue by keyword and price limit.

    Args:
        query: The kind of product, in one or two words.
        under_price: Only products under this price, in dollars.
    """
    with store.transaction() as database:
        affordable = "select * from products where :limit is null or price < :limit order by price"
        rows = database.execute(affordable, {"limit": under_price})
        found = best_matches(query, rows, ("name", "category", "description"))
    if not found:
        raise ToolError("No product matches.")
    return [{"name": row["name"], "price": row["price"], "description": row["description"]} for row in found]


@shop.tool
def add_to_cart(store: Injected[Store], visitor: Injected[str], product: str, quantity: int = 1) -> str:
    """Add a product to the customer's cart.

    Args:
        product: The product's name.
        quantity: How many.
    """
    if not 1 <= quantity <= 99:
        raise ToolError("The quantity must be from 1 to 99.")
    with store.transaction() as database:
        names = [row["name"] for row in best_matches(product, database.execute("select name from products"), ["name"])]
        if len(names) != 1:
            raise ToolError(f"Nothing was added. Ask the customer which product they mean. {', '.join(names)}".strip())
        database.execute(
            "insert into carts values (?, ?, ?) on conflict do update set quantity = quantity + excluded.quantity",
            [visitor, names[0], quantity],
        )
    return f"Added {quantity} x {names[0]}."


@shop.tool
def show_cart(store: Injected[Store], visitor: Injected[str]) -> dict[str, Any]:
    """Show what is in the customer's cart."""
    with store.transaction() as database:
        return cart_of(database, visitor)


@shop.tool(approval=True)
def checkout(store: Injected[Store], visitor: Injected[str], call: ToolCall) -> dict[str, Any]:
    """Place an order for the cart and pay."""
    with store.transaction() as database:
        # Two workers may both resume one saved chat. The call's id is the same in both, so only one orders.
        earlier = database.execute("select number, total from orders where call_id = ?", [call.id]).fetchone()
        if earlier:
            return {"order_number": earlier["number"], "total": earlier["total"]}
        cart = cart_of(database, visitor)
        if not cart["items"]:
            raise ToolError("The cart is empty.")
        order = database.execute("insert into orders values (null, ?, ?, ?)", [call.id, visitor, cart["total"]])
        database.execute("delete from carts where visitor = ?", [visitor])
        return {"order_number": order.lastrowid, "total": cart["total"]}


def cart_of(database: sqlite3.Connection, visitor: str) -> dict[str, Any]:
    query = "select name, quantity, price from carts join products on name = product where visitor = ?"
    items = [dict(row) for row in database.execute(query, [visitor])]
    return {"items": items, "total": round(sum(item["quantity"] * item["price"] for item in items), 2)}


def best_matches(query: str, rows: Iterable[sqlite3.Row], columns: Iterable[str]) -> list[sqlite3.Row]:
    """The rows that share the most words with the query."""

    def words(text: str) -> set[str]:
        return {re.sub(r"(es|e|s)$", "", word) for word in re.findall(r"[a-z]{3,}", text.lower())} - _COMMON_WORDS

    scored = [(len(words(query) & words(" ".join(row[name] for name in columns))), row) for row in rows]
    best = max((score for score, _ in scored), default=0)
    return [row for score, row in scored if score == best > 0]


_COMMON_WORDS = {"and", "for", "th", "with"}


def new_chat(model: Any) -> Chat:
    # One round of calls a turn keeps a small model from making calls that nobody asked for.
    return Chat(model, Bridge(shop), system=Assistant(), max_rounds=1, max_messages=24)


def converse(chat: Chat, message: str, context: dict[str, Any]) -> None:
    events = chat.stream(message, context=context)
    while (turn := show(events)).pending:
        for call in turn.waiting:
            print(f"waiting: {call.name} {json.dumps(call.arguments)}")
        approved = input("Approve? [y/N] ").strip().lower() in ("y", "yes")
        decisions = {call.id: approved for call in turn.pending}
        events = chat.stream_resume(decisions, context=context)
    if turn.status != "done":
        print(f"(the reply ended as: {turn.status})")


def show(events: Iterable[str | ToolCall | ToolResult | Turn]) -> Turn:
    line_end = ""
    for event in events:
        if isinstance(event, str):
            print(event, end="", flush=True)
        else:
            print(end=line_end)
        line_end = "\n" if isinstance(event, str) else ""
        if isinstance(event, ToolCall):
            print(f"-> {event.name} {json.dumps(event.arguments)}", flush=True)
        elif isinstance(event, ToolResult):
            print(f"<- {event.message or json.dumps(event.data)}", flush=True)
    assert isinstance(event, Turn)
    return event


def main() -> None:
    parser = argparse.ArgumentParser(description="A shopping assistant.")
    parser.add_argument("question", nargs="?", help="without one, chat interactively")
    parser.add_argument("--model", help="a served model's name; by default a local model is downloaded and run")
    parser.add_argument("--base-url", help="an OpenAI-compatible server")
    options = parser.parse_args()
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    try:
        model = OpenAIModel(options.model, base_url=options.base_url, temperature=0) if options.model else LocalModel()
        with tempfile.TemporaryDirectory() as folder, suppress(EOFError, KeyboardInterrupt):
            chat, context = new_chat(model), {"store": Store(Path(folder, "shop.db")), "visitor": "you"}
            if options.question:
                converse(chat, options.question, context)
            while not options.question:
                if message := input("you: ").strip():
                    converse(chat, message, context)
    except (ImportError, ModelError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""A shopping assistant over a SQLite catalogue.

python examples/shop.py "Tell me about kitchen helpers under $20"
python examples/shop.py --model llama3.2 --base-url http://localhost:11434/v1
"""

import argparse
import json
import math
import re
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from shop_matching import best_matches, keywords_of, named_by, price_limit_in
from shop_store import (
    MAX_QUANTITY,
    Cart,
    Store,
    TrialStore,
    cart_of,
    earlier_result,
    place_order,
    price_of,
    quantity_of,
    set_quantity,
)

from xmlprompt import Chat, Injected, Registry, ToolCall, ToolError, ToolResult, Turn, prompt
from xmlprompt.models import LocalModel, ModelError, OpenAIModel

Quote = dict[str, Any]  # a Cart as the shopper saw it, the "call_id" of its checkout, and any "warnings"

JSON_OBJECT = re.compile(r"""\{\s*\\?["']?\w+\\?["']?\s*:""")  # only its start, as the rest may be broken


class ShopError(ToolError):
    """A refusal in words that suit the shopper as well as the model, with any products to choose from."""

    def __init__(self, message: str, choices: Iterable[sqlite3.Row] = ()) -> None:
        super().__init__(message)
        self.choices = [summary_of(row) for row in choices]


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
def search_products(store: Injected[Store], query: str = "", under_price: float | None = None) -> list[dict[str, Any]]:
    """Show or find products in the catalogue, by keyword and price limit.

    Args:
        query: The kind of product, in one or two words.
        under_price: Only products under this price, in dollars.
    """
    limits = [limit for limit in (under_price, price_limit_in(query)) if limit is not None]
    with store.transaction() as database:
        affordable = "select * from products where price < ? order by price"
        found = database.execute(affordable, [min(limits, default=math.inf)]).fetchall()
        if keywords_of(query):
            found = best_matches(database, query, found)
    if not found:
        raise ShopError("No product matches.")
    return [summary_of(row) for row in found]


@shop.tool
def add_to_cart(
    store: Injected[Store], visitor: Injected[str], product: str, quantity: int = 1, call: ToolCall | None = None
) -> str:
    """Add a product to the cart."""
    with store.transaction() as database:
        # After a crash a call may run again. Its id is the same, so it can tell that its work is done.
        if call and (earlier := earlier_result(database, visitor, call.id)):
            return earlier
        on_sale = database.execute("select * from products").fetchall()
        name = product_named(database, product, on_sale, "Nothing was added.")
        in_all = quantity_of(database, visitor, name) + quantity
        if quantity < 1 or in_all > MAX_QUANTITY:
            raise ShopError(f"Nothing was added. A cart holds from 1 to {MAX_QUANTITY} of a product.")
        set_quantity(database, visitor, name, in_all)
        return remember(database, visitor, call, f"Added {quantity} x {name}.")


@shop.tool
def remove_from_cart(
    store: Injected[Store],
    visitor: Injected[str],
    product: str,
    quantity: int | None = None,
    call: ToolCall | None = None,
) -> str:
    """Take a product out of the cart."""
    with store.transaction() as database:
        if call and (earlier := earlier_result(database, visitor, call.id)):
            return earlier
        if quantity is not None and quantity < 1:
            raise ShopError("Nothing was removed. The quantity must be at least 1.")
        in_cart = database.execute("select * from carts join products on name = product where visitor = ?", [visitor])
        name = product_named(database, product, in_cart.fetchall(), "Nothing was removed from the cart.")
        held = quantity_of(database, visitor, name)
        removed = min(quantity or held, held)
        set_quantity(database, visitor, name, held - removed)
        return remember(database, visitor, call, f"Removed {removed} x {name}.")


@shop.tool
def show_cart(store: Injected[Store], visitor: Injected[str]) -> Cart:
    """List what the shopper has already put in the cart."""
    with store.transaction() as database:
        return cart_of(database, visitor)


@shop.tool(approval=True)
def checkout(
    store: Injected[Store], visitor: Injected[str], call: ToolCall, quote: Injected[Quote | None] = None
) -> dict[str, Any]:
    """Place an order for the cart and pay."""
    # The quote comes from the app, never from the model. Exactly that is ordered, or nothing.
    with store.transaction() as database:  # One transaction, so the cart can't change between the check and the order.
        if earlier := earlier_result(database, visitor, call.id):
            return earlier
        cart = cart_of(database, visitor)
        if not cart["items"]:
            raise ShopError("Nothing was ordered. The cart is empty.")
        if not quote or not is_same_order(quote, {"call_id": call.id, **cart}):
            raise ShopError("Nothing was ordered. The cart is not the one that was approved.")
        return place_order(database, visitor, call.id, cart)


def is_same_order(one: Quote, other: Quote) -> bool:
    return all(one.get(key) == other.get(key) for key in ("call_id", "items", "total"))


def quote_for(turn: Turn, store: Store, visitor: str) -> Quote:
    """What the first pending checkout would order.

    The calls before it in the same reply wait too, and may change the cart. So they are tried out here, and undone.
    """
    checkout_call, warnings = turn.pending[0], []
    with store.transaction() as database:
        for call in turn.waiting[: turn.waiting.index(checkout_call)]:
            try:
                shop.tools[call.name].call(call.arguments, {"store": TrialStore(database), "visitor": visitor})
            except ToolError as error:
                if product := call.arguments.get("product"):
                    warnings.append(f"“{product}”: {error}")
        cart = cart_of(database, visitor)
        database.rollback()
    return {"call_id": checkout_call.id, **cart, "warnings": warnings}


def product_named(database: sqlite3.Connection, written: str, among: list[sqlite3.Row], refusal: str) -> str:
    """The name of the one product that is meant. Anything less sure is put to the shopper."""
    named = named_by(database, written, among)
    if len(named) == 1:
        return named[0]["name"]
    choices = named or best_matches(database, written, among)
    if not choices:
        raise ShopError(f"{refusal} No product matches.")
    raise ShopError(f"{refusal} Did you mean {' or '.join(row['name'] for row in choices)}?", choices)


def remember(database: sqlite3.Connection, visitor: str, call: ToolCall | None, result: str) -> str:
    if call:
        database.execute("insert into cart_changes values (?, ?, ?)", [visitor, call.id, result])
    return result


def summary_of(product: sqlite3.Row) -> dict[str, Any]:
    return {"name": product["name"], "price": price_of(product), "description": product["description"]}


def new_chat(model: Any, on_event: Callable[[Any], object] | None = None) -> Chat:
    # One round of calls a turn keeps a small model from making calls that nobody asked for.
    return Chat(model, tools=shop, system=Assistant(), max_rounds=1, max_messages=24, on_event=on_event)


def converse(chat: Chat, message: str, context: dict[str, Any]) -> None:
    events = chat.stream(message, context=context)
    while (turn := show(events)).pending:
        for call in turn.waiting:
            print(f"waiting: {call.name} {json.dumps(call.arguments)}")
        quote = quote_for(turn, context["store"], context["visitor"])
        # With an empty cart there is nothing to ask: checkout runs, and says that it is empty.
        decision = ask_to_approve(quote) if quote["items"] else True
        events = chat.stream_resume({quote["call_id"]: decision}, context={**context, "quote": quote})
    if turn.status != "done":
        print(f"(the reply ended as: {turn.status})")


def ask_to_approve(quote: Quote) -> bool:
    lines = [f"  {item['quantity']} x {item['name']} at ${item['price']:,.2f}\n" for item in quote["items"]]
    lines += [f"  {warning}\n" for warning in quote["warnings"]]
    return input(f"{''.join(lines)}Order this for ${quote['total']:,.2f}? [y/N] ").strip().lower() in ("y", "yes")


def before_code(draft: str) -> str:
    """The part of a streaming reply that is safe to show. The rest may turn out to be a call that did not run."""
    return re.split("[{`]", draft, maxsplit=1)[0]


def notice_of_json(turn: Turn) -> str:
    left_out = "The assistant replied in code, which is not shown."
    return left_out if turn.results or turn.waiting else f"{left_out} Nothing was done."


def without_json(events: Iterable[object]) -> Iterator[object]:
    draft, notice_is_due = "", False
    for event in events:
        shown = len(before_code(draft))
        if isinstance(event, str):
            draft += event
            if words := before_code(draft)[shown:]:
                yield words
            continue
        if JSON_OBJECT.search(draft):
            notice_is_due = True
        elif draft[shown:]:
            yield draft[shown:]
        if notice_is_due and isinstance(event, Turn):
            yield f"\n({notice_of_json(event)})"
        draft = ""
        yield event


def show(events: Iterable[object]) -> Turn:
    line_end = ""
    for event in without_json(events):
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


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a served model's name; by default a local model is downloaded and run")
    parser.add_argument("--base-url", help="an OpenAI-compatible server")
    parser.add_argument("--small", action="store_true", help="check and guide a served model as the local one is")


def model_from(options: argparse.Namespace) -> LocalModel | OpenAIModel:
    if options.model:
        return OpenAIModel(options.model, base_url=options.base_url, small=options.small, temperature=0)
    return LocalModel()


def main() -> None:
    parser = argparse.ArgumentParser(description="A shopping assistant.")
    parser.add_argument("question", nargs="?", help="without one, chat interactively")
    add_model_options(parser)
    options = parser.parse_args()
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    try:
        model = model_from(options)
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

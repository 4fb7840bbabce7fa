"""What the shopper reads. It is made from the calls' results, so it is true whatever the model claims."""

import json
from typing import Any

from shop import ShopError
from shop_store import Store, earlier_result, items_of

from xmlprompt import ToolCall, ToolResult

Entry = dict[str, Any]  # one line of the transcript: a "kind", a "text", and for a result what the page shows of it

ENDINGS = {
    "done": "",
    "pending": "",
    "empty": "The assistant gave no answer.",
    "cut_off": "The reply was too long, and was cut short.",
    "refused": "The assistant can't help with that.",
}
UNFINISHED = "The assistant could not finish its reply."
ACTIONS = {
    "search_products": "searching the catalogue",
    "add_to_cart": "adding {product} to your cart",
    "remove_from_cart": "removing {product} from your cart",
    "show_cart": "showing your cart",
    "checkout": "placing your order",
}


def describe(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments)}"


def action_of(call: ToolCall) -> str:
    product = call.arguments.get("product")
    product = f"“{product}”" if isinstance(product, str) else "a product"
    return ACTIONS.get(call.name, "a request that the shop did not understand").format(product=product)


def result_entry(result: ToolResult, store: Store, visitor: str) -> Entry:
    with store.transaction() as database:
        # The database has the last word: a call may have done its work just before a crash.
        data = result.data if result.ok else earlier_result(database, visitor, result.call.id)
        if data is None:
            return {"kind": "result", "text": result.message, **not_done(result.call, result.error)}
        entry = {"kind": "result", "text": json.dumps(data), **done(result.call, data)}
        if result.call.name == "checkout":
            entry["items"] = items_of(database, data["order_number"])
        return entry


def done(call: ToolCall, data: Any) -> Entry:
    match call.name:
        case "search_products":
            return {"ok": True, "summary": "From the catalogue:", "products": data}
        case "show_cart":
            summary = f"Your cart comes to ${data['total']:,.2f}." if data["items"] else "Your cart is empty."
            return {"ok": True, "summary": summary, "items": data["items"]}
        case "checkout":
            return {"ok": True, "summary": f"Order {data['order_number']} was placed, for ${data['total']:,.2f}."}
    return {"ok": True, "summary": data}


def not_done(call: ToolCall, error: BaseException | None = None) -> Entry:
    summary = f"Not done: {action_of(call)}."
    if isinstance(error, ShopError):  # Other messages are written for the model.
        summary = str(error) if call.name == "search_products" else f"{summary} {error}"
        return {"ok": False, "summary": summary, "products": error.choices}
    return {"ok": False, "summary": summary}

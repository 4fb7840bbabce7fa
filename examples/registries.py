"""An app wired from two registries and an object's methods. In a larger app, each has its own module.

The replies are scripted, so this runs with no model. For a real one, pass `main` an
`OpenAIModel("llama3.2", base_url="http://localhost:11434/v1")` or a `LocalModel()`.
"""

from collections.abc import Callable

from xmlprompt import Bridge, Chat, Registry, Reply, prompt, tool
from xmlprompt.models import ScriptedModel

SCRIPT = [
    '<call>{"name": "orders_status", "arguments": {"number": 7}}</call>',
    '<call>{"name": "open_ticket", "arguments": {"subject": "Order 7 is delayed"}}</call>',
    "Order 7 is delayed, so I opened ticket 1.",
]

orders = Registry()
warehouse = Registry()


@orders.tool(name="status")
def order_status(number: int) -> str:
    """Where an order is."""
    return {6: "delivered", 7: "delayed"}.get(number, "no such order")


@warehouse.tool(name="status")
def stock_status(product: str) -> str:
    """Whether a product is in stock."""
    return "in stock" if product.lower() in ("kettle", "whisk") else "sold out"


@prompt(registry=orders)
class Support:
    role: str = "You help customers with their orders."


class HelpDesk:
    def __init__(self) -> None:
        self.tickets: list[str] = []

    @tool  # In a class this only marks the method; `include` binds it to an object.
    def open_ticket(self, subject: str) -> int:
        """Open a support ticket, and give its number."""
        self.tickets.append(subject)
        return len(self.tickets)


def main(model: Callable[[list[dict[str, str]]], Reply]) -> None:
    app, desk = Registry(), HelpDesk()
    app.include(orders, prefix="orders_")  # The prefixes keep the two `status` tools apart.
    app.include(warehouse, prefix="warehouse_")
    app.include(desk)
    print("tools:", ", ".join(app.tools))

    chat = Chat(model, Bridge(app), system=app.prompts["orders_Support"]())
    print("assistant:", chat.send("Where is order 7? Open a ticket if it is late.").text)
    print("tickets:", desk.tickets)


if __name__ == "__main__":
    main(ScriptedModel(SCRIPT))

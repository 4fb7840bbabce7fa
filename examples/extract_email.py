"""A typed answer: a dataclass from an email. The model's date doesn't fit, so it is asked for that value again.

The replies are scripted, so this runs with no model. For a real one, pass `main` an
`OpenAIModel("llama3.2", base_url="http://localhost:11434/v1")` or a `LocalModel()`.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Literal

from xmlprompt import Chat, Reply, prompt
from xmlprompt.models import ScriptedModel

EMAIL = """Subject: Order 1042 arrived damaged

The parcel came on 3 March 2026. The kettle and the desk lamp are both cracked.
Please send new ones; I don't want a refund."""

SCRIPT = [
    '{"order_number": 1042, "delivered": "early March", "products": ["kettle", "desk lamp"], "wants": "replacement"}',
    "2026-03-03",
]


@dataclass
class Complaint:
    order_number: int
    delivered: date
    products: list[str]
    wants: Literal["refund", "replacement"]


@prompt
class ReadComplaint:
    email: str
    task: str = "Extract the complaint from this email."


def main(model: Callable[[list[dict[str, str]]], Reply]) -> None:
    turn = Chat(model).send(ReadComplaint(EMAIL), returns=Complaint)
    if turn.value is None:
        sys.exit(f"No complaint was extracted: the turn ended as {turn.status}.")
    print(turn.value)


if __name__ == "__main__":
    main(ScriptedModel(SCRIPT))

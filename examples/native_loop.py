"""A loop on OpenAI's native tool calling. The bridge still checks every call, fills in the context and asks first.

python examples/native_loop.py "Book a table for two at 19:30" --model llama3.2 --base-url http://localhost:11434/v1
"""

import argparse
from datetime import time
from typing import Any

from openai import OpenAI

from xmlprompt import Bridge, Injected, Registry
from xmlprompt.export import read_calls, result_messages, to_openai

restaurant = Registry()


@restaurant.tool(approval=True)
def book_table(guest: Injected[str], at: time, seats: int = 2) -> str:
    """Book a table for tonight."""
    return f"Booked {seats} seats at {at:%H:%M} for {guest}."


def answer(client: OpenAI, model: str, question: str) -> str:
    bridge, context = Bridge(restaurant), {"guest": "guest-1"}
    tools = to_openai(restaurant, strict=True, context=context)
    messages: list[Any] = [{"role": "user", "content": question}]
    for _ in range(8):
        response = client.chat.completions.create(model=model, messages=messages, tools=tools)
        if not (calls := read_calls(response)):
            return response.choices[0].message.content or ""
        outcome = bridge.handle(calls, context=context)
        decisions = {call.id: input(f"Run {call.name} {call.arguments}? [y/N] ") == "y" for call in outcome.pending}
        outcome = bridge.resume(outcome, decisions, context=context)
        messages += [response.choices[0].message, *result_messages(bridge, response, outcome)]
    return "The model kept calling tools, and gave no answer."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Book a table through native tool calling.")
    parser.add_argument("question")
    parser.add_argument("--model", required=True, help="a model with native tool calling")
    parser.add_argument("--base-url", help="an OpenAI-compatible server; by default OpenAI, with OPENAI_API_KEY")
    options = parser.parse_args()
    client = OpenAI(base_url=options.base_url, api_key="unused") if options.base_url else OpenAI()
    print(answer(client, options.model, options.question))

"""Your own loop on OpenAI's native tool calling. The bridge still checks each call and asks for approval.

python examples/native_loop.py "Book a table for two at 19:30" --model gpt-6-luna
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


bridge, context = Bridge(restaurant), {"guest": "guest-1"}


def run_calls(response: object) -> list[Any]:
    """The messages that answer a response's calls; none if it made none."""
    outcome = bridge.handle(read_calls(response), context=context)
    decisions = {call.id: input(f"Run {call.name} {call.arguments}? [y/N] ") == "y" for call in outcome.pending}
    return result_messages(bridge, response, bridge.resume(outcome, decisions, context=context))


def answer_by_responses(client: OpenAI, model: str, question: str) -> str:
    """On the Responses API, which OpenAI's newer models need for tools."""
    tools = to_openai(restaurant, api="responses", strict=True, context=context)
    items: list[Any] = [{"role": "user", "content": question}]
    for _ in range(8):
        response = client.responses.create(model=model, input=items, tools=tools)
        if not (results := run_calls(response)):
            return response.output_text
        items += [*response.output, *results]  # reasoning must go back too
    return "The model kept calling tools, and gave no answer."


def answer(client: OpenAI, model: str, question: str) -> str:
    """On the Chat Completions API, which most other servers speak."""
    tools = to_openai(restaurant, strict=True, context=context)
    messages: list[Any] = [{"role": "user", "content": question}]
    for _ in range(8):
        response = client.chat.completions.create(model=model, messages=messages, tools=tools)
        if not (results := run_calls(response)):
            return response.choices[0].message.content or ""
        messages += [response.choices[0].message, *results]
    return "The model kept calling tools, and gave no answer."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Book a table through native tool calling.")
    parser.add_argument("question")
    parser.add_argument("--model", required=True, help="a model with native tool calling")
    parser.add_argument("--base-url", help="an OpenAI-compatible server; by default OpenAI, with OPENAI_API_KEY")
    options = parser.parse_args()
    client = OpenAI(base_url=options.base_url, api_key="unused") if options.base_url else OpenAI()
    print((answer if options.base_url else answer_by_responses)(client, options.model, options.question))

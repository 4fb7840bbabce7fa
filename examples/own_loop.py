"""The bridge inside an app's own loop. The model leaves a value out, and the bridge asks it for that one.

The replies are scripted, so this runs with no model. For a real one, pass `main` an
`OpenAIModel("llama3.2", base_url="http://localhost:11434/v1")` or a `LocalModel()`.
"""

from collections.abc import Callable
from typing import Literal

from xmlprompt import Bridge, Registry, Reply
from xmlprompt.models import ScriptedModel

MAX_ROUNDS = 4
SCRIPT = [
    '<call>{"name": "shipping_cost", "arguments": {"kilograms": 3}}</call>',
    "express",
    "Express shipping for 3 kg costs $13.50.",
]

tools = Registry()


@tools.tool
def shipping_cost(kilograms: float, speed: Literal["standard", "express"]) -> float:
    """The price of shipping a parcel, in dollars."""
    return kilograms * (4.5 if speed == "express" else 2.0)


def main(model: Callable[[list[dict[str, str]]], Reply]) -> None:
    bridge = Bridge(tools)
    messages = [
        {"role": "system", "content": bridge.instructions()},
        {"role": "user", "content": "What does it cost to send 3 kg by express?"},
    ]

    def ask(question: str) -> Reply:
        # On a copy without the tools' instructions, or a small model answers with another call.
        answer = model([*messages[1:], {"role": "user", "content": question}])
        print(f"question: {question}\nanswer: {answer.text}")
        return answer

    for _ in range(MAX_ROUNDS):
        reply = model(messages)
        outcome = bridge.handle(reply, ask=ask)
        if outcome.declined:  # an empty list of calls: ask again without the tools
            print(f"assistant: {model(messages[1:]).text}")
            return
        messages.append({"role": "assistant", "content": reply.text})
        if outcome.text:
            print(f"assistant: {outcome.text}")
        if outcome.feedback is None:
            return
        for result in outcome.results:
            print(f"{result.call.name} {result.call.arguments} -> {result.data if result.ok else result.message}")
        messages.append({"role": "user", "content": outcome.feedback})
    print(f"No answer after {MAX_ROUNDS} rounds.")


if __name__ == "__main__":
    main(ScriptedModel(SCRIPT))

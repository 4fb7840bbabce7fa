"""A worker of examples/durable_chat.py whose model and tools keep a log, and hang where a test wants to kill them.

python tests/durable_worker.py NAME DATABASE FOLDER
"""

import json
import sys
import threading
from pathlib import Path

import durable_chat

from xmlprompt.models import ModelError

NAME, DATABASE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def take(file):
    """Only one worker gets the file, and only once."""
    try:
        (FOLDER / file).unlink()
    except FileNotFoundError:
        return False
    return True


def reach(place, order):
    hangs = take(f"hang {place} {order}")
    with (FOLDER / "log").open("a") as log:
        log.write(json.dumps([NAME, place, order]) + "\n")
    if hangs:
        threading.Event().wait()


def look_up(order: int) -> str:
    reach("look_up", order)
    return "It is lost."


def refund(order: int) -> str:
    reach("before paying", order)
    reach("paid", order)
    return "Refunded."


def model(messages):
    """The user's message is an order's number. It is looked up, refunded, and then the last result is the answer."""
    said = [message["content"] for message in messages if message["role"] != "system"]
    order, replies = int(said[0]), len(said) // 2
    reach(f"reply {replies + 1}", order)
    if take(f"fail reply {replies + 1} {order}"):
        raise ModelError("The server is down.", retryable=True)
    if replies < 2:
        call = {"name": ["look_up", "refund"][replies], "arguments": {"order": order}}
        return f"<call>{json.dumps(call)}</call>"
    if "may or may not" in said[-1]:
        return f"Unsure of {order}."
    return f"Done with {order}."


durable_chat.start_worker(NAME, DATABASE, model, {look_up: {}, refund: {"approval": True}})
reach("started", 0)
threading.Event().wait()

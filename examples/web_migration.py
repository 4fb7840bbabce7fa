"""Brings a database of an earlier release up to date, once. A new application needs none of this."""

import json
import sqlite3
from contextlib import suppress

from shop import new_chat
from shop_store import Store, cart_of
from web_wording import ACTIONS, ENDINGS, UNFINISHED, Entry, done, not_done

from xmlprompt import ToolCall
from xmlprompt.models import ScriptedModel

VERSION = 1  # kept in SQLite's user_version, which the earlier releases left at 0


def migrate(store: Store) -> None:
    with store.transaction() as database:
        if database.execute("pragma user_version").fetchone()[0] >= VERSION:
            return
        for visitor, chat, transcript in database.execute("select * from conversations").fetchall():
            reworded = json.dumps(with_plain_words(json.loads(transcript)))
            database.execute("update conversations set transcript = ? where visitor = ?", [reworded, visitor])
            with suppress(ValueError):  # One damaged chat must not close the shop to everyone.
                add_quote(database, visitor, chat)
        database.execute(f"pragma user_version = {VERSION}")


def add_quote(database: sqlite3.Connection, visitor: str, saved_chat: str) -> None:
    """The first release had no quotes. Its page showed the cart, so that is what an approval was given for."""
    chat = new_chat(ScriptedModel([]))
    chat.load(saved_chat)
    if not chat.turn:
        return
    approved = [call for call in chat.turn.waiting if call.name == "checkout" and call not in chat.turn.pending]
    if not approved:
        return
    quote = cart_of(database, visitor)
    # The second release stored either a whole quote, or the cart that it found at its first start.
    if stored := database.execute("select quote from quotes where visitor = ?", [visitor]).fetchone():
        quote = json.loads(stored["quote"])
    database.execute("replace into quotes values (?, ?)", [visitor, json.dumps({"call_id": approved[0].id, **quote})])


def with_plain_words(transcript: list[Entry]) -> list[Entry]:
    """The first release stored only raw text, with each call just before its result. This adds the plain words."""
    for entry in transcript:
        if entry["kind"] == "call":
            name, _, arguments = entry["text"].partition(" ")
        elif entry["kind"] == "result" and "summary" not in entry:
            call = ToolCall(name, json.loads(arguments) if name in ACTIONS else {})
            try:
                entry |= done(call, json.loads(entry["text"]))
            except json.JSONDecodeError:  # A failure's text is its message.
                entry |= not_done(call)
        elif entry["kind"] == "notice" and entry["text"].startswith("The reply ended as: "):
            entry["text"] = ENDINGS.get(entry["text"].split()[-1].rstrip("."), UNFINISHED)
    return transcript

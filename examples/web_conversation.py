"""One visitor's conversation: loaded for each request, and saved as its turn runs."""

import asyncio
import json
import logging
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from shop import JSON_OBJECT, Quote, before_code, is_same_order, new_chat, notice_of_json, quote_for
from shop_store import Store, cart_of, earlier_result, orders_of
from web_migration import migrate
from web_wording import ENDINGS, UNFINISHED, Entry, describe, result_entry

from xmlprompt import Reasoning, Reply, ReplyEvent, RequestEvent, ToolCall, ToolResult, Turn

log = logging.getLogger("web_shop")

TABLES = [
    "create table if not exists conversations (visitor text primary key, chat text, transcript text)",
    "create table if not exists quotes (visitor text primary key, quote text)",
]

Events = AsyncGenerator[object, None]
Send = Callable[[Entry], None]


class OutOfDate(Exception):
    """The visitor decided on something that no longer waits, or that has changed."""


def create_tables(store: Store) -> None:
    with store.transaction() as database:
        for table in TABLES:
            database.execute(table)
    migrate(store)


class Conversation:
    """A chat and its transcript. The chat's own history is trimmed, and is worded for the model."""

    def __init__(self, store: Store, visitor: str, model: Any) -> None:
        self.store, self.visitor = store, visitor
        self.chat = chat = new_chat(model, self.on_event)
        self.model_silent_since: float | None = None  # None unless a request to the model is under way
        with store.transaction() as database:
            saved = database.execute("select * from conversations where visitor = ?", [visitor]).fetchone()
            quoted = database.execute("select quote from quotes where visitor = ?", [visitor]).fetchone()
            self.orders = orders_of(database, visitor)
        self.transcript: list[Entry] = []
        if saved:
            chat.load(saved["chat"])
            self.transcript = json.loads(saved["transcript"])
        self.quote: Quote = json.loads(quoted["quote"]) if quoted else {}  # the one that was approved last
        self.recorded_calls = {result.call.id for result in chat.turn.results} if chat.turn else set()
        self.draft = ""  # what has streamed of the present reply
        self.earlier_words = ""  # the part of the turn's text that came before that reply

    @property
    def context(self) -> dict[str, Any]:
        return {"store": self.store, "visitor": self.visitor, "quote": self.quote}

    def save(self) -> None:
        row = [self.visitor, self.chat.save(), json.dumps(self.transcript)]
        with self.store.transaction() as database:
            database.execute("replace into conversations values (?, ?, ?)", row)
            database.execute("replace into quotes values (?, ?)", [self.visitor, json.dumps(self.quote)])

    def state(self) -> dict[str, Any]:
        turn = self.chat.turn
        state = {"status": turn.status if turn else "new", "transcript": self.transcript, "waiting": []}
        with self.store.transaction() as database:
            state["cart"] = cart_of(database, self.visitor)
        if self.orders:
            state["orders"] = self.orders
        if turn and turn.pending:
            state["waiting"] = [
                {"id": call.id, "text": describe(call), "ask": call in turn.pending} for call in turn.waiting
            ]
            state["quote"] = quote_for(turn, self.store, self.visitor)
        return state

    def send(self, message: str) -> Events:
        history = self.chat.history
        if should_start_over(self.chat.turn) and not history[-1].calls:  # Calls need their results first.
            self.chat.history = history  # Assigning it ends the turn.
        self.record("user", message)
        return self.chat.astream(message, self.context)

    def check_out(self) -> Events:
        """A turn in which the shop makes the call itself, so that an order never depends on what the model writes."""
        model = self.chat.model

        def call_checkout(_messages: object) -> Reply:
            self.chat.model = model
            return Reply("", calls=(ToolCall("checkout", {}),))

        self.chat.model = call_checkout
        return self.send("Check out my cart.")

    def resume(self, decisions: dict[str, bool], seen: Quote) -> Events:
        """Go on with the turn. An approval counts only if what the visitor has seen is what would be ordered."""
        turn = self.chat.turn
        if not turn or not decisions.keys() <= {call.id for call in turn.pending}:
            raise OutOfDate("That request is out of date, so your click changed nothing.")
        approved = {call_id for call_id, decision in decisions.items() if decision}
        with self.store.transaction() as database:  # An order placed just before a crash needs only to be reported.
            approved = {call_id for call_id in approved if not earlier_result(database, self.visitor, call_id)}
        if approved:
            quote = quote_for(turn, self.store, self.visitor)
            if not is_same_order(seen, quote) or approved != {quote["call_id"]}:
                raise OutOfDate("The order has changed, so nothing was ordered. Please read it again.")
            self.quote = quote  # It is saved with the approval, so that both outlast a crash.
        return self.chat.astream_resume(decisions, self.context)

    async def run(self, events: Events, send: Send, timeout: float) -> None:
        """Take the turn as far as it goes, and tell the shopper if it ends badly."""
        task = asyncio.create_task(self.follow_until_asking(events, send))
        try:
            notice = await self.watch(task, timeout) or ENDINGS.get(task.result().status, UNFINISHED)
        except Exception:
            log.exception("The turn failed")  # The details are for the operator, not the visitor.
            notice = UNFINISHED
        self.settle_draft(send)
        # A turn that stopped or paused may hold results that never came as events.
        for result in results_to_show(self.chat.turn):
            await self.record_result(result, send)
        if notice:
            send(self.record("notice", notice))
        await asyncio.to_thread(self.save)

    async def on_event(self, event: object) -> None:
        if isinstance(event, RequestEvent | ToolCall):
            # Saved first, so that a reload or a crash loses neither the message nor an approval.
            await asyncio.to_thread(self.save)
        if isinstance(event, RequestEvent):
            self.model_silent_since, self.earlier_words = time.monotonic(), self.chat.turn.text
        elif isinstance(event, ReplyEvent):
            self.model_silent_since = None

    async def watch(self, task: asyncio.Task[Turn], timeout: float) -> str:
        """Wait for the task, or cancel it and say why. A tool is never cut short, as its outcome would be unknown."""
        while not task.done():
            is_stopped = stop_file(self.store, self.visitor).exists()
            if self.model_silent_since and (is_stopped or time.monotonic() - self.model_silent_since > timeout):
                task.cancel()
                await asyncio.wait([task])
                return "You stopped this reply." if is_stopped else "The assistant took too long to reply."
            await asyncio.wait([task], timeout=0.1)
        return ""

    async def follow_until_asking(self, events: Events, send: Send) -> Turn:
        turn = await self.follow(events, send)
        while turn.pending and not (await asyncio.to_thread(quote_for, turn, self.store, self.visitor))["items"]:
            self.quote = {}  # With an empty cart there is nothing to ask: checkout runs, and says that it is empty.
            turn = await self.follow(self.chat.astream_resume({turn.pending[0].id: True}, self.context), send)
        return turn

    async def follow(self, events: Events, send: Send) -> Turn:
        """Record and send on a stream's events. The first are the results of any calls that a new message dropped."""
        async with aclosing(events):
            while not isinstance(event := await anext(events), Turn):
                if isinstance(event, str | Reasoning):
                    self.model_silent_since = self.model_silent_since and time.monotonic()
                    self.update_draft(event, send)
                    continue
                self.settle_draft(send)
                # After a doubtful call the model gets another try, so it is too early to say "not done".
                if isinstance(event, ToolResult) and event.outcome != "doubtful":
                    await self.record_result(event, send)
        return event

    def update_draft(self, piece: str | Reasoning, send: Send) -> None:
        if isinstance(piece, str):
            shown = len(before_code(self.draft))
            self.draft = (self.draft + piece).lstrip()
            send({"kind": "assistant", "text": before_code(self.draft)[shown:]})
        elif self.draft and piece.text.lstrip().startswith(self.draft):  # A lone </think> has shown what it was.
            self.draft = ""
            send({"kind": "correction", "text": ""})

    def settle_draft(self, send: Send) -> None:
        """Keep only the words that the whole reply bears out. A reply that failed bears out none."""
        if not self.draft:
            return
        words = self.chat.turn.text.removeprefix(self.earlier_words).strip()
        if JSON_OBJECT.search(words):  # Its words go too: beside a call that did not run, "Done." is untrue.
            send({"kind": "correction", "text": ""})
            send(self.record("notice", notice_of_json(self.chat.turn)))
        else:
            if words:
                self.record("assistant", words)
            if words != before_code(self.draft):
                send({"kind": "correction", "text": words})
        self.draft = ""

    def record(self, kind: str, text: str) -> Entry:
        self.transcript.append({"kind": kind, "text": text})
        return self.transcript[-1]

    async def record_result(self, result: ToolResult, send: Send) -> None:
        if result.call.id in self.recorded_calls:
            return
        entry = await asyncio.to_thread(result_entry, result, self.store, self.visitor)
        send(self.record("call", describe(result.call)))
        self.transcript.append(entry)
        self.recorded_calls.add(result.call.id)
        await asyncio.to_thread(self.save)
        send(entry)


def results_to_show(turn: Turn | None) -> list[ToolResult]:
    """All of the turn's results, but for doubtful calls that the model went on to make again."""
    if not turn:
        return []
    calls = [*(result.call for result in turn.results), *turn.waiting]
    latest = {call.name: call.id for call in calls}
    return [each for each in turn.results if each.outcome != "doubtful" or each.call.id == latest[each.call.name]]


def should_start_over(turn: Turn | None) -> bool:
    """Whether a failed turn is of no use to a shopper who repeats its message.

    A chat takes that message for a retry. But a turn that has had its one round of calls can no longer check out.
    """
    if not turn or not turn.results:
        return False
    if turn.status == "interrupted":  # Here a retry is welcome if it keeps the cart from being changed twice.
        return not any(each.ok and each.call.name in ("add_to_cart", "remove_from_cart") for each in turn.results)
    return turn.status in ("empty", "cut_off")


def lock_folder(store: Store) -> Path:
    folder = store.path.with_name(f"{store.path.name}-locks")
    folder.mkdir(exist_ok=True)
    return folder


def stop_file(store: Store, visitor: str) -> Path:
    """Stop is asked for with a file, because another worker may be running the turn."""
    return lock_folder(store) / f"{visitor}.stop"


def try_lock(store: Store, visitor: str, wait_seconds: float) -> sqlite3.Connection | None:
    """A lock across workers, held until it is closed. Unlike a flag in a table, it ends when its process dies."""
    lock = sqlite3.connect(lock_folder(store) / f"{visitor}.db", timeout=wait_seconds, check_same_thread=False)
    try:
        lock.execute("begin immediate")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock

"""The shop as a web chat. A worker keeps nothing between requests, so any worker can serve any of them.

python examples/web_shop.py
python examples/web_shop.py --model llama3.2 --base-url http://localhost:11434/v1
"""

import argparse
import asyncio
import json
import logging
import re
import secrets
import sqlite3
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Cookie, FastAPI, HTTPException, Response
from fastapi.responses import FileResponse, StreamingResponse
from shop import Store, cart_of, new_chat

from xmlprompt import Chat, ToolCall, ToolResult, Turn
from xmlprompt.models import LocalModel, ModelError, OpenAIModel

log = logging.getLogger("web_shop")

TABLE = "create table if not exists conversations (visitor text primary key, chat text, transcript text)"
VISITOR_ID = "^[0-9a-f]{32}$"  # strict, because it also names a lock file

Visitor = Annotated[str, Cookie(pattern=VISITOR_ID)]
Entry = dict[str, str]  # what the page shows: a kind and a text
Events = AsyncGenerator[str | ToolCall | ToolResult | Turn, None]


class Conversation:
    """One visitor's chat, and its transcript: the chat's own history is trimmed, and is worded for the model."""

    def __init__(self, store: Store, visitor: str, chat: Chat) -> None:
        self.store, self.visitor, self.chat = store, visitor, chat
        self.context = {"store": store, "visitor": visitor}
        self.transcript: list[Entry] = []
        with store.transaction() as database:
            saved = database.execute("select * from conversations where visitor = ?", [visitor]).fetchone()
            self.cart = cart_of(database, visitor)
        if saved:
            chat.load(saved["chat"])
            self.transcript = json.loads(saved["transcript"])

    def save(self) -> None:
        row = [self.visitor, self.chat.save(), json.dumps(self.transcript)]
        with self.store.transaction() as database:
            database.execute("replace into conversations values (?, ?, ?)", row)

    def record(self, kind: str, text: str) -> Entry:
        if kind == "assistant" and self.transcript[-1]["kind"] == kind:
            self.transcript[-1]["text"] += text
        else:
            self.transcript.append({"kind": kind, "text": text})
        return {"kind": kind, "text": text}

    def waiting_calls(self) -> list[dict[str, Any]]:
        """Not only the pending ones: an approval also releases the reply's other calls, which may fill the cart."""
        turn = self.chat.turn
        if not (turn and turn.pending):
            return []
        return [
            {"id": call.id, "text": describe(call.name, call.arguments), "ask": call in turn.pending}
            for call in turn.waiting
        ]

    async def run(self, events: Events, send: Callable[[Entry], None]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, str):
                        send(self.record("assistant", event))
                    elif isinstance(event, ToolCall):
                        # Saved before the tool runs, so that an approval can't become a denial after a crash.
                        await asyncio.to_thread(self.save)
                        send(self.record("call", describe(event.name, event.arguments)))
                    elif isinstance(event, ToolResult):
                        entry = self.record("result", event.message or json.dumps(event.data))
                        await asyncio.to_thread(self.save)
                        send(entry)
                    else:
                        if event.text and self.transcript[-1]["kind"] == "assistant":
                            self.transcript[-1]["text"] = event.text  # What streamed may have held reasoning.
                        if event.status not in ("done", "pending"):
                            send(self.record("notice", f"The reply ended as: {event.status}."))
        except Exception:
            log.exception("The turn failed")  # The details are for the operator, not the visitor.
            send(self.record("notice", "The assistant could not finish."))
        finally:
            await asyncio.to_thread(self.save)


def describe(name: str, arguments: dict[str, Any]) -> str:
    return f"{name} {json.dumps(arguments)}"


def try_lock(store: Store, visitor: str, wait_seconds: float) -> sqlite3.Connection | None:
    """A lock across workers, held until it is closed. Unlike a flag in a table, it ends when its process dies."""
    folder = store.path.with_name(f"{store.path.name}-locks")
    folder.mkdir(exist_ok=True)
    lock = sqlite3.connect(folder / f"{visitor}.db", timeout=wait_seconds, check_same_thread=False)
    try:
        lock.execute("begin immediate")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock


def create_app(model: Any, store: Store) -> FastAPI:
    with store.transaction() as database:
        database.execute(TABLE)
    running: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def finish_turns_on_exit(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.gather(*running)

    app = FastAPI(lifespan=finish_turns_on_exit, openapi_url=None)

    async def stream_turn(visitor: str, start: Callable[[Conversation], Events]) -> StreamingResponse:
        lock = await asyncio.to_thread(try_lock, store, visitor, 1)  # long enough to outwait /state's glance
        if not lock:
            raise HTTPException(409, "The assistant is still busy with your last request.")
        try:
            conversation = await asyncio.to_thread(Conversation, store, visitor, new_chat(model))
            events = start(conversation)
        except BaseException:
            lock.close()
            raise
        entries: asyncio.Queue[Entry | None] = asyncio.Queue()

        async def run_turn() -> None:
            try:
                await conversation.run(events, entries.put_nowait)
            finally:
                lock.close()
                entries.put_nowait(None)

        async def lines() -> AsyncIterator[str]:
            while entry := await entries.get():
                yield json.dumps(entry) + "\n"

        # A task of its own, so that the turn ends and is saved even if the visitor disconnects.
        task = asyncio.create_task(run_turn())
        running.add(task)
        task.add_done_callback(running.discard)
        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.get("/")
    def page(visitor: Annotated[str, Cookie()] = "") -> FileResponse:
        response = FileResponse(Path(__file__).with_suffix(".html"), headers={"Cache-Control": "no-store"})
        if not re.fullmatch(VISITOR_ID, visitor):
            response.set_cookie("visitor", secrets.token_hex(16), httponly=True, samesite="lax")
        return response

    @app.get("/state")
    def state(visitor: Visitor) -> Response:
        if lock := try_lock(store, visitor, 0):
            lock.close()
        conversation = Conversation(store, visitor, new_chat(model))
        turn = conversation.chat.turn
        shown = {
            "status": "busy" if not lock else turn.status if turn else "new",
            "transcript": conversation.transcript,
            "waiting": conversation.waiting_calls(),
            "cart": conversation.cart,
        }
        return Response(json.dumps(shown), media_type="application/json", headers={"Cache-Control": "no-store"})

    @app.post("/send")
    async def send(visitor: Visitor, message: Annotated[str, Body(embed=True, max_length=2000)]) -> StreamingResponse:
        if not message.strip():
            raise HTTPException(422, "The message is empty.")

        def start(conversation: Conversation) -> Events:
            conversation.record("user", message)
            return conversation.chat.astream(message, conversation.context)

        return await stream_turn(visitor, start)

    @app.post("/resume")
    async def resume(visitor: Visitor, decisions: Annotated[dict[str, bool], Body(embed=True)]) -> StreamingResponse:
        def start(conversation: Conversation) -> Events:
            turn = conversation.chat.turn
            if not turn or not decisions.keys() <= {call.id for call in turn.pending}:
                raise HTTPException(409, "That request no longer waits for a decision.")
            return conversation.chat.astream_resume(decisions, conversation.context)

        return await stream_turn(visitor, start)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="A shopping assistant on the web.")
    parser.add_argument("--model", help="a served model's name; by default a local model is downloaded and run")
    parser.add_argument("--base-url", help="an OpenAI-compatible server")
    parser.add_argument("--database", type=Path, default=Path("shop.db"), help="shared by all workers")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    try:
        store = Store(options.database)
        model = OpenAIModel(options.model, base_url=options.base_url, temperature=0) if options.model else LocalModel()
    except sqlite3.Error as error:
        sys.exit(f"{options.database}: {error}")
    except (ImportError, ModelError) as error:
        sys.exit(str(error))
    uvicorn.run(create_app(model, store), host=options.host, port=options.port)


if __name__ == "__main__":
    main()

"""The shop as a web chat. A worker keeps nothing between requests, so any worker can serve any of them.

python examples/web_shop.py
python examples/web_shop.py --model llama3.2 --base-url http://localhost:11434/v1
"""

import argparse
import asyncio
import json
import re
import secrets
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Cookie, FastAPI, HTTPException, Response
from fastapi.responses import FileResponse, StreamingResponse
from shop import Quote, add_model_options, model_from
from shop_store import MAX_QUANTITY, Store, quantity_of, set_quantity
from web_conversation import Conversation, Events, OutOfDate, create_tables, stop_file, try_lock
from web_wording import Entry

from xmlprompt.models import ModelError

SERVED_TIMEOUT, LOCAL_TIMEOUT = 60, 300  # seconds; a model on a CPU is slow to start
VISITOR_ID = "^[0-9a-f]{32}$"  # strict, because it also names a lock file
NO_STORE = {"Cache-Control": "no-store"}

Visitor = Annotated[str, Cookie(pattern=VISITOR_ID)]


def with_cookie(response: Response, visitor: str) -> Response:
    response.set_cookie("visitor", visitor, max_age=365 * 24 * 60 * 60, httponly=True, samesite="lax")
    return response


def create_app(model: Any, store: Store, *, timeout: float = SERVED_TIMEOUT) -> FastAPI:
    create_tables(store)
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
            stop_file(store, visitor).unlink(missing_ok=True)
            conversation = await asyncio.to_thread(Conversation, store, visitor, model)
            events = await asyncio.to_thread(start, conversation)
        except BaseException:
            lock.close()
            raise
        entries: asyncio.Queue[Entry | None] = asyncio.Queue()

        async def run_turn() -> None:
            try:
                await conversation.run(events, entries.put_nowait, timeout)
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
    def page(visitor: Annotated[str, Cookie()] = "") -> Response:
        response = FileResponse(Path(__file__).with_suffix(".html"), headers=NO_STORE)
        return response if re.fullmatch(VISITOR_ID, visitor) else with_cookie(response, secrets.token_hex(16))

    @app.get("/web_shop.js")
    def script() -> Response:
        return FileResponse(Path(__file__).with_suffix(".js"), media_type="text/javascript", headers=NO_STORE)

    @app.get("/state")
    def state(visitor: Visitor) -> Response:
        if lock := try_lock(store, visitor, 0):
            lock.close()
        shown = Conversation(store, visitor, model).state() | ({} if lock else {"status": "busy"})
        # Each visit renews the cookie.
        return with_cookie(Response(json.dumps(shown), media_type="application/json", headers=NO_STORE), visitor)

    @app.post("/send")
    async def send(visitor: Visitor, message: Annotated[str, Body(embed=True, max_length=2000)]) -> StreamingResponse:
        if not message.strip():
            raise HTTPException(422, "The message is empty.")
        return await stream_turn(visitor, lambda conversation: conversation.send(message))

    @app.post("/checkout")
    async def check_out(visitor: Visitor) -> StreamingResponse:
        return await stream_turn(visitor, Conversation.check_out)

    @app.post("/resume")
    async def resume(
        visitor: Visitor,
        decisions: Annotated[dict[str, bool], Body()],
        quote: Annotated[Quote | None, Body()] = None,
    ) -> StreamingResponse:
        try:
            return await stream_turn(visitor, lambda conversation: conversation.resume(decisions, quote or {}))
        except OutOfDate as error:
            raise HTTPException(409, str(error)) from None

    @app.post("/stop", status_code=204)
    def stop(visitor: Visitor) -> None:
        stop_file(store, visitor).touch()

    @app.post("/cart", status_code=204)
    def change_cart(
        visitor: Visitor,
        product: Annotated[str, Body()],
        change: Annotated[int | None, Body()] = None,
        quantity: Annotated[int | None, Body()] = None,
        seen: Annotated[int | None, Body()] = None,
    ) -> None:
        if (change is None) == (quantity is None):
            raise HTTPException(422, "Give either a change or a quantity.")
        with store.transaction() as database:
            if not database.execute("select 1 from products where name = ?", [product]).fetchone():
                raise HTTPException(404, "The shop does not sell that product.")
            held = quantity_of(database, visitor, product)
            if change is not None:
                quantity = max(held + change, 0)
            if not 0 <= quantity <= MAX_QUANTITY:
                raise HTTPException(422, f"A cart holds from 1 to {MAX_QUANTITY} of a product.")
            if seen not in (None, held) and quantity != held:
                raise HTTPException(409, "Your cart had changed, so your click changed nothing. Please look again.")
            set_quantity(database, visitor, product, quantity)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="A shopping assistant on the web.")
    add_model_options(parser)
    parser.add_argument("--database", type=Path, default=Path("shop.db"), help="shared by all workers")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--timeout", type=float, help="seconds to wait for the next piece of a reply")
    options = parser.parse_args()
    if options.timeout is None:
        options.timeout = SERVED_TIMEOUT if options.model else LOCAL_TIMEOUT
    if not options.timeout > 0:
        parser.error("--timeout must be more than 0")
    if options.base_url and not options.model:
        parser.error("--base-url needs --model")
    try:
        store = Store(options.database)
        model = model_from(options)
    except sqlite3.Error as error:
        sys.exit(f"{options.database}: {error}")
    except (ImportError, ModelError) as error:
        sys.exit(str(error))
    uvicorn.run(create_app(model, store, timeout=options.timeout), host=options.host, port=options.port)


if __name__ == "__main__":
    main()

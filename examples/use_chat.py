"""A back end for the AI SDK's `useChat`, at POST /api/chat. docs/recipes.md shows the browser's side.

python examples/use_chat.py --model qwen3 --base-url http://localhost:11434/v1

The browser posts all of its messages each time, but the server keeps the chat. It takes from the last message
only a user's text, decisions on calls that wait, and the results of deferred calls.
"""

import argparse
import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

import uvicorn
from fastapi import FastAPI
from fastapi.encoders import jsonable_encoder
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, StrictBool

from xmlprompt import Chat, Defer, Reasoning, Registry, RequestEvent, ToolCall, ToolResult, Turn
from xmlprompt.models import Model, OpenAIModel

HEADERS = {"x-vercel-ai-ui-message-stream": "v1", "cache-control": "no-cache", "x-accel-buffering": "no"}

desk = Registry()


@desk.tool(approval=True)
def refund(order: int) -> str:
    """Pay back the money for an order."""
    return f"Refunded order {order}."


@desk.tool(read_only=True)
def get_time_zone() -> str:
    """Find the user's time zone."""
    raise Defer  # the browser answers


# What the browser posts


class Approval(BaseModel):
    approved: StrictBool | None = None
    reason: str | None = None


class Part(BaseModel):
    type: str
    text: str = ""
    call_id: str = Field("", alias="toolCallId")
    state: str = ""
    approval: Approval = Approval()
    output: Any = None
    error: str = Field("", alias="errorText")


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[Part]


class Posted(BaseModel):
    id: str
    messages: list[UIMessage] = Field(min_length=1)


# What the server keeps


@dataclass
class Exchange:
    """A user's message, and the results of the calls that it led to, by call id."""

    message_id: str
    text: str
    results: dict[str, ToolResult] = field(default_factory=dict)


@dataclass
class Conversation:
    saved: str = ""
    exchanges: list[Exchange] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class BadRequest(Exception):
    """Its message is for the user."""


# What the browser gets


class UIStream:
    """Turns a chat's events into the chunks of one response."""

    def __init__(self) -> None:
        self.chunks: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self.shown: set[str] = set()  # the calls that the browser has a part for
        self.handed_over: set[str] = set()  # the deferred calls that it has been asked to answer
        self._open_kind = self._open_id = ""

    def write(self, kind: str, **fields: Any) -> None:
        self._end_words()
        self.chunks.put_nowait({"type": kind, **fields})

    def on_event(self, event: object) -> None:
        # The client looks at the last step alone to decide whether to post again, so each reply needs its own.
        if isinstance(event, RequestEvent) and event.purpose == "reply":
            self.write("start-step")

    def show(self, event: object) -> None:
        match event:
            case str():
                self._words("text", event)
            case Reasoning():
                self._words("reasoning", event.text)
            case ToolCall():
                self._call(event)
            case ToolResult():
                self._result(event)
            case Turn():
                self._ending(event)

    def _words(self, kind: str, piece: str) -> None:
        if kind != self._open_kind:
            part_id = uuid4().hex
            self.write(f"{kind}-start", id=part_id)
            self._open_kind, self._open_id = kind, part_id
        self.chunks.put_nowait({"type": f"{kind}-delta", "id": self._open_id, "delta": piece})

    def _end_words(self) -> None:
        if self._open_kind:
            self.chunks.put_nowait({"type": f"{self._open_kind}-end", "id": self._open_id})
            self._open_kind = ""

    def _call(self, call: ToolCall, *, on_server: bool = True) -> None:
        """The client runs its `onToolCall` only for a call that is not marked as `providerExecuted`."""
        self.shown.add(call.id)
        fields = {"toolCallId": call.id, "toolName": call.name, "input": call.arguments}
        self.write("tool-input-available", **fields, providerExecuted=on_server)

    def _result(self, result: ToolResult) -> None:
        if result.call.id not in self.shown:
            self._call(result.call)
        if result.ok:
            self.write("tool-output-available", toolCallId=result.call.id, output=jsonable_encoder(result.data))
        elif result.outcome == "denied":
            self.write("tool-output-denied", toolCallId=result.call.id)
        else:
            self.write("tool-output-error", toolCallId=result.call.id, errorText=result.message)

    def _ending(self, turn: Turn) -> None:
        for call in turn.waiting:  # also those that are only held up, since they may change what is being approved
            self._call(call)
            self.write("tool-approval-request", approvalId=call.id, toolCallId=call.id)
        for call in turn.deferred:
            if call.id not in self.handed_over:
                self._call(call, on_server=False)
        if turn.status == "done":
            self.write("finish", finishReason="stop")
        elif turn.status in ("pending", "deferred"):
            self.write("finish", finishReason="tool-calls")
        else:
            self.write("error", errorText=f"The model gave no whole answer ({turn.status}).")


# From a request to a turn

Events = AsyncGenerator[object, None]


def take_message(chat: Chat, exchanges: list[Exchange], message: UIMessage, stream: UIStream) -> Events:
    """A known id comes with the same text to regenerate the answer, and with another text to edit the message."""
    text = "\n".join(part.text for part in message.parts)
    if not text.strip() or any(part.type != "text" for part in message.parts):
        raise BadRequest("A message must have text, and nothing else.")
    ids = [exchange.message_id for exchange in exchanges]
    if message.id in ids:
        place = ids.index(message.id)
        if text == exchanges[place].text:
            return regenerate(chat, exchanges, place, stream)
        start, _ = turn_bounds(chat, exchanges[place:])
        chat.history = chat.history[:start]
        del exchanges[place:]
    exchanges.append(Exchange(message.id, text))
    return chat.astream(text)


def regenerate(chat: Chat, exchanges: list[Exchange], place: int, stream: UIStream) -> Events:
    """Only the answer is made again. The calls stay in the history, because their effects stay in the world."""
    is_unfinished = place == len(exchanges) - 1 and chat.turn.status not in ("done", "refused")
    if not is_unfinished:
        _, end = turn_bounds(chat, exchanges[place:])
        history = chat.history[:end]
        if history[-1].role == "assistant":
            history.pop()
        chat.history = history
        del exchanges[place + 1 :]
    for result in exchanges[place].results.values():  # the browser has thrown its copy away
        stream.show(result)
    return chat.astream_resume()


def turn_bounds(chat: Chat, latest: list[Exchange]) -> tuple[int, int]:
    """Where the first of the latest exchanges starts and ends in the history, which a chat may have shortened."""
    history = chat.history
    starts = [place for place, message in enumerate(history) if message.role == "user"][-len(latest) :]
    if [history[place].text for place in starts] != [exchange.text for exchange in latest]:
        raise BadRequest("The chat can no longer go back to that message.")
    start, end, *_ = [*starts, len(history)]
    return start, end


def take_answers(chat: Chat, message: UIMessage, stream: UIStream) -> Events:
    """The server's own turn says which calls wait, and for what. All else in the message is ignored."""
    if not (turn := chat.turn):
        raise BadRequest("The server does not know this chat.")
    waiting, deferred = {call.id for call in turn.waiting}, {call.id for call in turn.deferred}
    answers: dict[str, bool | str | ToolResult] = {}
    for part in message.parts:
        if part.call_id in waiting and part.state == "approval-responded":
            answers[part.call_id] = part.approval.approved or part.approval.reason or False
        elif part.call_id in deferred and part.state == "output-available":
            answers[part.call_id] = ToolResult(data=part.output)
        elif part.call_id in deferred and part.state == "output-error":
            answers[part.call_id] = ToolResult(ok=False, message=part.error)
    if not answers:
        raise BadRequest("No call waits for that answer.")
    stream.shown, stream.handed_over = {part.call_id for part in message.parts}, deferred
    return chat.astream_resume(answers)


async def run_turn(chat: Chat, conversation: Conversation, message: UIMessage, stream: UIStream) -> None:
    if conversation.saved:
        chat.load(conversation.saved)
    if message.role == "user":
        events = take_message(chat, conversation.exchanges, message, stream)
    else:
        events = take_answers(chat, message, stream)
    try:
        async with aclosing(events):
            async for event in events:
                if not (isinstance(event, ToolResult) and event.outcome == "dropped"):  # a call of the turn before
                    stream.show(event)
    finally:  # also after an error or a stop, so that no call that ran is forgotten
        conversation.saved = chat.save()
        conversation.exchanges[-1].results |= {result.call.id: result for result in chat.turn.results}


def create_app(model: Model, tools: Registry | Iterable[object] = desk) -> FastAPI:
    app = FastAPI()
    # Whoever knows a chat's id can use it. Once you have accounts, put the signed-in user into this key.
    conversations: defaultdict[str, Conversation] = defaultdict(Conversation)

    async def answer(posted: Posted, stream: UIStream) -> None:
        conversation = conversations[posted.id]
        try:
            async with conversation.lock:
                stream.write("start")
                chat = Chat(model, tools=tools, on_event=stream.on_event)
                await run_turn(chat, conversation, posted.messages[-1], stream)
        except BadRequest as error:
            stream.write("error", errorText=str(error))
        except Exception:  # its text may hold what users must not see
            logging.exception("A turn failed")
            stream.write("error", errorText="Something went wrong. Please try again.")
        finally:
            stream.chunks.put_nowait(None)

    async def lines(posted: Posted) -> AsyncIterator[str]:
        stream = UIStream()
        task = asyncio.create_task(answer(posted, stream))  # so that a slow reader never holds the lock
        try:
            while chunk := await stream.chunks.get():
                yield f"data: {json.dumps(chunk)}\n\n"
            yield "data: [DONE]\n\n"
        finally:
            task.cancel()  # the user has pressed stop, or left

    @app.post("/api/chat")
    async def post_chat(posted: Posted) -> StreamingResponse:
        return StreamingResponse(lines(posted), media_type="text/event-stream", headers=HEADERS)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A back end for the AI SDK's useChat.")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", help="an OpenAI-compatible server; by default OpenAI, with OPENAI_API_KEY")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(create_app(OpenAIModel(options.model, base_url=options.base_url)), port=options.port)

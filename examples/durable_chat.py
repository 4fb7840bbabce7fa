"""Chats that several workers serve, on DBOS. docs/recipes.md says what holds when a worker is killed.

python examples/durable_chat.py worker one --model qwen3 --base-url http://localhost:11434/v1
python examples/durable_chat.py send chat-1 "Please refund order 7."
python examples/durable_chat.py approve chat-1 CALL_ID

Each message or decision is one DBOS workflow. DBOS hands it to a worker, and hands it out again if that worker
has died. The chat is saved as it goes, so the next worker goes on where the last one stopped.
"""

import argparse
import json
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, WorkflowHandle
from dbos import error as dbos_error

from xmlprompt import Chat, RequestEvent, Tool, ToolResult
from xmlprompt.models import Model, ModelError, OpenAIModel

Tools = Mapping[Callable[..., Any], Mapping[str, Any]]  # plain functions, each with its options for `Tool`


def look_up(order: int) -> str:
    """Find out what became of an order."""
    return f"Order {order} was lost in the post."


def refund(order: int) -> str:
    """Pay back the money for an order."""
    return f"Refunded order {order}."


TOOLS: Tools = {look_up: {"read_only": True}, refund: {"approval": True}}

CHATS = sa.Table(
    "chats",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("request_id", sa.Text, nullable=False),  # the latest request that the saved chat has taken in
    sa.Column("saved", sa.Text, nullable=False),
)


class StoredChat:
    """A chat that writes itself to the database before each tool and model request, and after each result."""

    def __init__(self, engine: sa.Engine, chat_id: str, request_id: str, model: Model, tools: Tools) -> None:
        self.engine, self.chat_id, self.request_id = engine, chat_id, request_id
        saving = [Tool(self._saving_first(function), **options) for function, options in tools.items()]
        self.chat = Chat(model, tools=saving, on_event=self._on_event)
        self.version, self.has_request = 0, False
        self.failure: Exception | None = None  # of a save inside a tool, which the chat takes for the tool's own
        with engine.connect() as connection:
            row = connection.execute(CHATS.select().where(CHATS.c.id == chat_id)).first()
        if row:
            self.chat.load(row.saved)
            self.version, self.has_request = row.version, row.request_id == request_id

    def _saving_first(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A chat that is saved from inside a tool holds that call as "interrupted", so no worker starts it again.

        The `ToolCall` event is too early for that: the call has not started then.
        """

        @wraps(function)
        def save_and_run(*arguments: Any, **keywords: Any) -> Any:
            try:
                self.save()
            except Exception as error:
                self.failure = error
                raise
            return function(*arguments, **keywords)

        return save_and_run

    def _on_event(self, event: object) -> None:
        if isinstance(event, RequestEvent | ToolResult):
            self.save()

    def save(self) -> None:
        """Raises if another worker has written since, so that of two who hold the same call only one runs it."""
        if self.failure:  # the tool has not run, so the next try starts from what was last saved
            raise self.failure
        values = {"version": self.version + 1, "request_id": self.request_id, "saved": self.chat.save()}
        with self.engine.begin() as connection:
            if self.version == 0:
                connection.execute(CHATS.insert().values(id=self.chat_id, **values))
            else:
                unchanged = CHATS.update().where(CHATS.c.id == self.chat_id, CHATS.c.version == self.version)
                if connection.execute(unchanged.values(values)).rowcount == 0:
                    raise RuntimeError(f"Another worker has taken over the chat {self.chat_id!r}.")
        self.version += 1

    def answer(self, request: str | dict[str, Any]) -> dict[str, Any]:
        """Take a message, or decisions by call id, as far as the turn goes."""
        try:
            if self.has_request:  # an earlier try was killed, or met an outage
                turn = self.chat.resume()
            elif isinstance(request, str):
                turn = self.chat.send(request)
            else:
                turn = self.chat.resume(request)
        except ModelError:
            self.save()  # so that the same message, sent again, goes on with this turn
            raise
        self.save()
        return {
            "status": turn.status,
            "text": turn.text,
            "pending": {call.id: [call.name, dict(call.arguments)] for call in turn.pending},
            "results": {result.call.id: [result.call.name, result.outcome] for result in turn.results},
        }


def may_pass(error: BaseException) -> bool:
    return isinstance(error, sa.exc.OperationalError) or (isinstance(error, ModelError) and error.retryable)


def start_worker(name: str, database: str, model: Model, tools: Tools = TOOLS) -> None:
    """Serve chats in the background. Requests that a dead worker of this name had begun are handed out again."""
    engine = sa.create_engine(database, connect_args={"timeout": 30} if database.startswith("sqlite") else {})
    # Postgres raises if another worker makes the table at the same moment.
    with suppress(sa.exc.IntegrityError), engine.begin() as connection:
        connection.execute(sa.schema.CreateTable(CHATS, if_not_exists=True))
    # By default the version is a hash of the code, and a worker takes over only the requests of its own version.
    DBOS(config={"name": "chats", "system_database_url": database, "executor_id": name, "application_version": "1"})

    @DBOS.step(retries_allowed=True, max_attempts=6, should_retry=may_pass)
    def answer(chat_id: str, request: str | dict[str, Any]) -> dict[str, Any]:
        return StoredChat(engine, chat_id, DBOS.workflow_id, model, tools).answer(request)

    @DBOS.workflow(name="serve")
    def serve(chat_id: str, request: str | dict[str, Any]) -> dict[str, Any]:
        return answer(chat_id, request)

    DBOS.launch()
    DBOS.register_queue("chats", worker_concurrency=4, polling_interval_sec=0.2)


def submit(client: DBOSClient, chat_id: str, request: str | dict[str, Any]) -> WorkflowHandle[dict[str, Any]]:
    """Queue a message or decisions. Raises `DBOSQueueDeduplicatedError` while the chat has an unfinished request."""
    options = {"queue_name": "chats", "workflow_name": "serve", "deduplication_id": chat_id}
    return client.enqueue(options, chat_id, request)


def main() -> None:
    parser = argparse.ArgumentParser(description="Chats that several workers serve.")
    parser.add_argument("--database", default="sqlite:///chats.db", help="or postgresql+psycopg://...")
    commands = parser.add_subparsers(dest="command", required=True)
    worker = commands.add_parser("worker")
    worker.add_argument("name", help="each worker's own, and the same after a restart")
    worker.add_argument("--model", required=True)
    worker.add_argument("--base-url", help="an OpenAI-compatible server; by default OpenAI, with OPENAI_API_KEY")
    for name, argument in (("send", "text"), ("approve", "call_id"), ("deny", "call_id")):
        command = commands.add_parser(name)
        command.add_argument("chat_id")
        command.add_argument(argument)
    options = parser.parse_args()

    if options.command == "worker":
        start_worker(options.name, options.database, OpenAIModel(options.model, base_url=options.base_url))
        print(f"The worker {options.name} is ready.", flush=True)
        threading.Event().wait()
    elif options.command == "send":
        ask(options.database, options.chat_id, options.text)
    else:
        ask(options.database, options.chat_id, {options.call_id: options.command == "approve"})


def ask(database: str, chat_id: str, request: str | dict[str, Any]) -> None:
    client = DBOSClient(system_database_url=database)
    try:
        print(json.dumps(submit(client, chat_id, request).get_result(), indent=2))
    except (dbos_error.DBOSQueueDeduplicatedError, ModelError, ValueError) as error:
        raise SystemExit(error) from None
    finally:
        client.destroy()


if __name__ == "__main__":
    main()

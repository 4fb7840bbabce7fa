"""Chats on DBOS, with workers that are real processes and get killed."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import durable_chat
import pytest
import sqlalchemy as sa
from dbos import DBOSClient
from dbos import error as dbos_error

from xmlprompt import ToolCall
from xmlprompt.models import ModelError, ScriptedModel

PATIENCE = 180  # seconds; only so that a broken test can't hang


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return value


def result_of(handle):
    wait_for(lambda: handle.get_status().status not in ("ENQUEUED", "PENDING"))
    return handle.get_result()


def outcomes(answer):
    return [outcome for _, outcome in answer["results"].values()]


class Cluster:
    def __init__(self, folder):
        self.folder, self.database = folder, f"sqlite:///{folder / 'chats.db'}"
        self.workers, self.client = {}, None
        (folder / "log").touch()

    def start(self, *names):
        expected = len(self.reached("started", 0)) + len(names)
        paths = [str(Path(durable_chat.__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        for name in names:
            command = [sys.executable, Path(__file__).with_name("durable_worker.py"), name, self.database, self.folder]
            self.workers[name] = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
        wait_for(lambda: len(self.reached("started", 0)) == expected)
        self.client = self.client or DBOSClient(system_database_url=self.database)

    def kill(self, *names):
        for name in names:
            worker = self.workers.pop(name)
            worker.kill()
            worker.wait()

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]

    def reached(self, place, order):
        """The workers that have been there."""
        return [name for name, *where in self.log() if where == [place, order]]

    def plan(self, what, place, order):
        (self.folder / f"{what} {place} {order}").touch()

    def send(self, order):
        return durable_chat.submit(self.client, f"chat-{order}", str(order))

    def approve(self, order, answer):
        assert [*answer["pending"].values()] == [["refund", {"order": order}]]
        return durable_chat.submit(self.client, f"chat-{order}", dict.fromkeys(answer["pending"], True))


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.kill(*cluster.workers)
    if cluster.client:
        cluster.client.destroy()


def test_every_chat_finishes_after_kills_in_mid_turn_and_while_approvals_wait(cluster):
    orders = range(1, 13)
    cluster.start("a", "b")
    cluster.plan("hang", "reply 2", 1)  # a tool has run, and the turn is not over
    sent = {order: cluster.send(order) for order in orders}
    (victim,) = wait_for(lambda: cluster.reached("reply 2", 1))
    (survivor,) = {"a", "b"} - {victim}
    waiting = {order: result_of(sent[order]) for order in orders[1:]}
    cluster.kill(victim)
    with pytest.raises(dbos_error.DBOSQueueDeduplicatedError):
        cluster.send(1)

    # Approvals need no restart: any worker takes them.
    done = {order: cluster.approve(order, waiting.pop(order)) for order in orders[1:6]}
    assert {result_of(handle)["status"] for handle in done.values()} == {"done"}
    cluster.kill(survivor)
    done |= {order: cluster.approve(order, answer) for order, answer in waiting.items()}
    cluster.start("a", "b")
    done[1] = cluster.approve(1, result_of(sent[1]))

    for order, handle in done.items():
        answer = result_of(handle)
        assert (answer["text"], outcomes(answer)) == (f"Done with {order}.", ["succeeded"] * 2)
    runs = Counter((place, order) for _, place, order in cluster.log() if place in ("look_up", "paid"))
    assert runs == {(place, order): 1 for place in ("look_up", "paid") for order in orders}
    assert (len(cluster.reached("reply 1", 1)), len(cluster.reached("reply 2", 1))) == (1, 2)


def test_a_call_is_interrupted_only_if_the_kill_falls_inside_its_tool(cluster):
    places = {1: "before paying", 2: "paid", 3: "reply 3"}
    cluster.start("a")
    sent, approved = {order: cluster.send(order) for order in places}, {}
    for order, place in places.items():
        cluster.plan("hang", place, order)
        approved[order] = cluster.approve(order, result_of(sent[order]))
    wait_for(lambda: all(cluster.reached(place, order) for order, place in places.items()))
    cluster.kill("a")
    cluster.start("a")
    answers = [result_of(handle) for handle in approved.values()]
    assert [(answer["status"], answer["text"], outcomes(answer)[1]) for answer in answers] == [
        ("done", "Unsure of 1.", "interrupted"),
        ("done", "Unsure of 2.", "interrupted"),
        ("done", "Done with 3.", "succeeded"),
    ]
    assert [len(cluster.reached("before paying", order)) for order in places] == [1, 1, 1]
    assert [len(cluster.reached("paid", order)) for order in places] == [0, 1, 1]


def test_an_outage_a_wrong_id_and_a_second_approval_run_nothing_twice(cluster):
    cluster.start("a")
    cluster.plan("fail", "reply 2", 1)
    waiting = result_of(cluster.send(1))
    with pytest.raises(ValueError, match="No call has the id"):
        result_of(durable_chat.submit(cluster.client, "chat-1", {"unknown": True}))
    assert [result_of(cluster.approve(1, waiting))["text"] for _ in range(2)] == ["Done with 1."] * 2
    assert [len(cluster.reached(place, 1)) for place in ("look_up", "reply 2", "paid")] == [1, 2, 1]


def test_the_command_line(cluster, server):
    def answer_with(**message):
        server.answer({"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}]})

    def run(*arguments):
        return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=PATIENCE)

    answer_with(
        tool_calls=[{"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}]
    )
    answer_with(content="Paid.")
    command = [sys.executable, durable_chat.__file__, "--database", cluster.database]
    worker = [*command, "worker", "one", "--model", "scripted", "--base-url", f"{server.url}/v1"]
    cluster.workers["one"] = process = subprocess.Popen(worker, stdout=subprocess.PIPE, text=True)
    with process.stdout:
        assert process.stdout.readline() == "The worker one is ready.\n"
    (call_id,) = json.loads(run("send", "chat-1", "Please refund order 7.").stdout)["pending"]
    answer = json.loads(run("approve", "chat-1", call_id).stdout)
    assert (answer["text"], outcomes(answer)) == ("Paid.", ["succeeded"])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def stored(tmp_path, ran):
    """Makes what one worker holds of a chat for one request."""

    async def pay(amount: int) -> None:
        ran.append(amount)

    def stored(request_id, *replies):
        return durable_chat.StoredChat(engine, "chat", request_id, ScriptedModel(replies), {pay: {"approval": True}})

    engine = sa.create_engine(f"sqlite:///{tmp_path / 'chats.db'}")
    durable_chat.CHATS.create(engine)
    yield stored
    engine.dispose()


def test_of_two_live_workers_that_hold_a_call_one_runs_it(stored, ran):
    decisions = dict.fromkeys(stored("1", ToolCall("pay", {"amount": 5})).answer("Pay 5.")["pending"], True)
    first, second = stored("2", "Paid."), stored("2", "Paid.")
    assert first.answer(decisions)["text"] == "Paid."
    with pytest.raises(RuntimeError, match="Another worker"):
        second.answer(decisions)
    assert ran == [5]


def test_a_request_that_was_answered_but_not_ticked_off_gives_the_same_answer(stored):
    assert stored("1", "Hello.").answer("Hi") == stored("1").answer("Hi")
    assert stored("2", "Again?").answer("Hi")["text"] == "Again?"


def test_the_same_message_goes_on_after_a_models_error(stored):
    with pytest.raises(ModelError):
        stored("1", ModelError("The key is wrong.")).answer("Hi")
    again = stored("2", "Hello.")
    again.answer("Hi")
    assert [message.text for message in again.chat.history] == ["Hi", "Hello."]


def test_a_result_is_kept_if_the_worker_dies_before_the_next_call_starts(stored, ran):
    calls = [ToolCall("pay", {"amount": amount}) for amount in (5, 6)]
    decisions = dict.fromkeys(stored("1", calls).answer("Pay 5 and 6.")["pending"], True)
    dying = stored("2")
    save = dying.save

    def save_and_die_after_a_result():
        save()
        if ran:
            raise SystemExit

    dying.save = save_and_die_after_a_result
    with pytest.raises(SystemExit):
        dying.answer(decisions)
    assert ran == [5]
    assert (outcomes(stored("2", "Paid.").answer(decisions)), ran) == (["succeeded"] * 2, [5, 6])


def test_a_failed_save_before_a_tool_does_not_use_up_its_approval():
    engine, ran, failures = sa.create_engine("sqlite://"), [], [OSError("The database is locked.")]
    durable_chat.CHATS.create(engine)

    def refund(order: int) -> None:
        ran.append(order)

    def answer(request_id, request):
        return durable_chat.StoredChat(engine, "c", request_id, model, {refund: {"approval": True}}).answer(request)

    def fail_once(_connection, _cursor, statement, *_):
        if statement.startswith("UPDATE") and failures:
            raise failures.pop()

    model = ScriptedModel([ToolCall("refund", {"order": 7}), "Done."])
    (call_id,) = answer("1", "Refund 7.")["pending"]
    sa.event.listen(engine, "before_cursor_execute", fail_once)
    with pytest.raises(OSError, match="locked"):
        answer("2", {call_id: True})
    assert (answer("2", {call_id: True})["status"], ran) == ("done", [7])

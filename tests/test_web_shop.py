"""The web chat as real processes, whose model is a scripted server on loopback."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import web_shop
from shop import Store

PATIENCE = 60  # seconds; only so that a broken test can't hang
FAULT = object()


def call(name, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


ADD_WHISK, CHECKOUT = call("add_to_cart", product="whisk"), call("checkout")


class ModelServer(ThreadingHTTPServer):
    """Streams its replies in order. A reply is FAULT, a text, or a list of texts and events to wait for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.replies, self.requests = [], []


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
        reply = self.server.replies.pop(0)
        if reply is FAULT:
            self.send_error(400, "private detail")
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):  # Workers are killed on purpose here.
            for piece in reply if isinstance(reply, list) else [reply]:
                if isinstance(piece, str):
                    self.send_chunk(piece, None)
                else:
                    piece.wait(PATIENCE)
            self.send_chunk("", "stop")

    def send_chunk(self, text, finish):
        chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass


class Worker:
    def __init__(self, model, database):
        command = [sys.executable, web_shop.__file__, "--port", "0", "--database", database, "--model", "scripted"]
        command += ["--base-url", f"http://127.0.0.1:{model.server_port}/v1"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        environment["no_proxy"] = "127.0.0.1"
        self.database = database
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        self.log = queue.Queue()
        threading.Thread(target=self.read_log, daemon=True).start()

    def read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                print(line, end="")
                self.log.put(line)
        self.log.put(None)

    def wait_until_listening(self):
        while line := self.log.get(timeout=PATIENCE):
            if found := re.search(r"running on http://(\S+):(\d+)", line):
                self.host, self.port = found[1], int(found[2])
                return self
        pytest.fail("The worker did not start.")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def open(self, path, visitor=None, body=None):
        headers = {"Content-Type": "application/json", "Connection": "close"}
        headers |= {"Cookie": f"visitor={visitor}"} if visitor else {}
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse()

    def new_visitor(self):
        with self.open("/") as response:
            return re.match(r"visitor=(\w+)", response.headers["Set-Cookie"])[1]

    def post(self, path, visitor, **body):
        """The streamed entries, or the status of a refusal."""
        with self.open(path, visitor, body) as response:
            return [json.loads(line) for line in response] if response.status == 200 else response.status

    def state(self, visitor):
        with self.open("/state", visitor) as response:
            return json.load(response)

    def order_totals(self, visitor):
        with Store(self.database).transaction() as database:
            return [row["total"] for row in database.execute("select total from orders where visitor = ?", [visitor])]


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def start_worker(model, tmp_path_factory):
    database = tmp_path_factory.mktemp("web") / "shop.db"
    with ExitStack() as cleanup:

        def start_worker():
            worker = Worker(model, database)
            cleanup.callback(worker.kill)
            return worker.wait_until_listening()

        yield start_worker


@pytest.fixture(scope="module")
def worker(start_worker):
    return start_worker()


@pytest.fixture(scope="module")
def other_worker(start_worker):
    return start_worker()


@pytest.fixture
def visitor(worker, model):
    model.replies.clear()
    return worker.new_visitor()


def texts(entries, kind):
    return [entry["text"] for entry in entries if entry["kind"] == kind]


def reach_checkout(worker, model, visitor):
    """Put a whisk in the cart, ask to pay, and return the id of the call that waits."""
    model.replies += [ADD_WHISK, "Added.", CHECKOUT]
    worker.post("/send", visitor, message="A whisk, please")
    worker.post("/send", visitor, message="Check out")
    [waiting] = worker.state(visitor)["waiting"]
    return waiting["id"]


def read_until(response, kind):
    return next(entry for line in response if (entry := json.loads(line))["kind"] == kind)


def test_killed_while_an_approval_waits_then_approved_twice_makes_one_order(start_worker, other_worker, model, visitor):
    doomed = start_worker()
    call_id = reach_checkout(doomed, model, visitor)
    doomed.kill()
    restarted = start_worker()
    assert restarted.state(visitor)["waiting"] == [{"id": call_id, "text": "checkout {}", "ask": True}]
    assert restarted.order_totals(visitor) == []

    model.replies += ["Ordered."]
    together = threading.Barrier(4)

    def approve(worker):
        together.wait(PATIENCE)
        return worker.post("/resume", visitor, decisions={call_id: True})

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(approve, [restarted, other_worker] * 2))
    assert answers.count(409) == 3
    assert restarted.post("/resume", visitor, decisions={call_id: True}) == 409
    assert restarted.order_totals(visitor) == [7.5]
    state = restarted.state(visitor)
    assert (state["status"], state["waiting"], state["cart"]["items"]) == ("done", [], [])
    assert texts(state["transcript"], "assistant") == ["Added.", "Ordered."]


def test_an_order_whose_conversation_was_not_saved_is_not_placed_again(worker, model, visitor):
    call_id = reach_checkout(worker, model, visitor)
    store = Store(worker.database)
    with store.transaction() as database:
        paused = tuple(database.execute("select * from conversations where visitor = ?", [visitor]).fetchone())
    model.replies += ["Ordered.", "Ordered."]
    first = worker.post("/resume", visitor, decisions={call_id: True})
    with store.transaction() as database:
        database.execute("replace into conversations values (?, ?, ?)", paused)
    assert worker.post("/resume", visitor, decisions={call_id: True}) == first
    assert worker.order_totals(visitor) == [7.5]


def test_killed_in_mid_turn_frees_the_visitor_and_keeps_the_result(start_worker, worker, model, visitor):
    doomed, go_on = start_worker(), threading.Event()
    model.replies += [ADD_WHISK, ["I have ", go_on], "Added."]
    with doomed.open("/send", visitor, {"message": "A whisk, please"}) as response:
        read_until(response, "assistant")
        doomed.kill()
    go_on.set()
    assert worker.state(visitor)["status"] == "interrupted"
    assert worker.post("/resume", visitor, decisions={}) == [{"kind": "assistant", "text": "Added."}]
    assert worker.state(visitor)["cart"]["total"] == 7.5


def test_workers_share_conversations_and_visitors_do_not(worker, other_worker, model, visitor):
    model.replies += [ADD_WHISK, ["It is ", "added."], "A whisk."]
    entries = worker.post("/send", visitor, message="A whisk, please")
    assert [entry["kind"] for entry in entries[:3]] == ["call", "result", "assistant"]
    other_worker.post("/send", visitor, message="What did I add?")
    assert {"role": "assistant", "content": "It is added."} in model.requests[-1]
    assert [(entry["kind"], entry["text"]) for entry in worker.state(visitor)["transcript"]] == [
        ("user", "A whisk, please"),
        ("call", 'add_to_cart {"product": "whisk"}'),
        ("result", '"Added 1 x Balloon whisk."'),
        ("assistant", "It is added."),
        ("user", "What did I add?"),
        ("assistant", "A whisk."),
    ]
    stranger = worker.state(worker.new_visitor())
    assert stranger == {"status": "new", "transcript": [], "waiting": [], "cart": {"items": [], "total": 0}}


def test_a_denial_stands_and_keeps_the_cart(worker, model, visitor):
    call_id = reach_checkout(worker, model, visitor)
    model.replies += ["Nothing was ordered."]
    assert "denied" in texts(worker.post("/resume", visitor, decisions={call_id: False}), "result")[0]
    assert worker.post("/resume", visitor, decisions={call_id: True}) == 409
    assert (worker.order_totals(visitor), worker.state(visitor)["cart"]["total"]) == ([], 7.5)


def test_an_approval_needs_its_own_visitor_and_lapses_with_a_new_message(worker, model, visitor):
    call_id = reach_checkout(worker, model, visitor)
    assert worker.post("/resume", worker.new_visitor(), decisions={call_id: True}) == 409
    model.replies += ["Take your time."]
    worker.post("/send", visitor, message="Wait")
    assert worker.post("/resume", visitor, decisions={call_id: True}) == 409
    assert worker.order_totals(visitor) == []


def test_calls_held_up_by_an_approval_are_shown_with_it(worker, model, visitor):
    model.replies += [ADD_WHISK + CHECKOUT]
    worker.post("/send", visitor, message="Buy a whisk")
    waiting = [(each["text"], each["ask"]) for each in worker.state(visitor)["waiting"]]
    assert waiting == [('add_to_cart {"product": "whisk"}', False), ("checkout {}", True)]


def test_a_turn_streams_and_holds_up_only_its_own_visitor(worker, other_worker, model, visitor):
    go_on = threading.Event()
    model.replies += [["One moment, ", go_on, "please."], "Hello."]
    with worker.open("/send", visitor, {"message": "First"}) as response:
        assert read_until(response, "assistant")["text"].startswith("One")
        for each in (worker, other_worker):
            assert each.state(visitor)["status"] == "busy"
            assert each.post("/send", visitor, message="Second") == 409
        assert texts(worker.post("/send", worker.new_visitor(), message="Hi"), "assistant") == ["Hello."]
        go_on.set()
        response.read()
    assert [entry["text"] for entry in worker.state(visitor)["transcript"]] == ["First", "One moment, please."]


def test_a_turn_is_finished_after_its_client_disconnects(worker, model, visitor):
    go_on = threading.Event()
    model.replies += [["One moment. ", go_on, ADD_WHISK], "Added."]
    with worker.open("/send", visitor, {"message": "A whisk, please"}) as response:
        read_until(response, "assistant")
    assert worker.state(visitor)["status"] == "busy"
    go_on.set()
    with closing(web_shop.try_lock(Store(worker.database), visitor, PATIENCE)):
        pass  # Getting the lock means that the turn is over.
    state = worker.state(visitor)
    assert (state["status"], state["transcript"][-1]["text"], state["cart"]["total"]) == ("done", "Added.", 7.5)


@pytest.mark.parametrize(("path", "body"), [("/resume", {"decisions": {}}), ("/send", {"message": "A whisk"})])
def test_after_a_model_fault_the_tool_does_not_run_again(worker, other_worker, model, visitor, path, body):
    model.replies += [ADD_WHISK, FAULT, "Added."]
    entries = worker.post("/send", visitor, message="A whisk")
    assert [entry["kind"] for entry in entries] == ["call", "result", "notice"]
    assert "private detail" not in str(entries)
    assert other_worker.state(visitor)["status"] == "interrupted"
    assert other_worker.post(path, visitor, **body) == [{"kind": "assistant", "text": "Added."}]
    assert "Added 1 x Balloon whisk." in model.requests[-1][-1]["content"]
    assert worker.state(visitor)["cart"]["total"] == 7.5


def test_an_empty_reply_gets_a_notice(worker, model, visitor):
    model.replies += [""]
    assert worker.post("/send", visitor, message="Hi") == [{"kind": "notice", "text": "The assistant gave no answer."}]


def test_the_transcript_keeps_the_final_text_without_reasoning(worker, model, visitor):
    model.replies += [["A greeting is due. ", "</think>Hello."]]
    worker.post("/send", visitor, message="Hi")
    assert texts(worker.state(visitor)["transcript"], "assistant") == ["Hello."]


def test_bad_requests_are_refused(worker, visitor):
    assert worker.post("/send", visitor, message=" ") == 422
    assert worker.post("/send", visitor, message="x" * 2001) == 422
    assert worker.post("/send", None, message="Hi") == 422
    assert worker.post("/send", "../shop", message="Hi") == 422
    assert worker.post("/resume", visitor, decisions={}) == 409
    assert worker.state(visitor)["status"] == "new"


def test_the_page_is_on_loopback_and_keeps_only_a_good_cookie(worker, visitor):
    assert worker.host == "127.0.0.1"
    with worker.open("/", visitor) as known, worker.open("/", "damaged") as unknown:
        assert b"<title>Shop</title>" in known.read()
        assert "Set-Cookie" not in known.headers
        assert "HttpOnly" in unknown.headers["Set-Cookie"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--base-url", "unused"], "needs --model"), (["--database", "missing/shop.db"], "unable to open")],
)
def test_bad_options_give_a_message(tmp_path, arguments, message):
    run = subprocess.run([sys.executable, web_shop.__file__, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode
    assert message in run.stderr
    assert "Traceback" not in run.stderr

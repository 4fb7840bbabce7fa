"""The web shop as real processes, and the scripted server on loopback that is their model."""

import json
import os
import queue
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import web_shop
from shop import Store

from xmlprompt import Reply

PATIENCE = 60  # seconds; only so that a broken test can't hang
FAULT = object()
FIXTURES = Path(__file__).parent / "fixtures"


def call(name, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


ADD_WHISK, ADD_STAPLER, ADD_MIXER = (call("add_to_cart", product=name) for name in ("whisk", "stapler", "stand mixer"))
CHECKOUT = call("checkout")
RELEASED_VISITOR = "0123456789abcdef" * 2


def write_released_database(path, dump="shop_v1.sql"):
    """The default has one order, a stapler in the cart, and a reply that waits to add a stand mixer and check out."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FIXTURES / dump).read_text(encoding="utf-8"))
    return path


class ModelServer(ThreadingHTTPServer):
    """Streams its replies in order. A reply is FAULT, a text, a Reply, or a list of texts and events to wait for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.replies, self.requests = [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "tools" in body:  # its calls are text
            self.send_response(400)
            self.end_headers()
            self.wfile.write(b'{"error": {"message": "scripted does not support tools"}}')
            return
        self.server.requests.append(body["messages"])
        reply = self.server.replies.pop(0)
        if reply is FAULT:
            self.send_error(400, "private detail")
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):  # Workers are killed on purpose here.
            if isinstance(reply, Reply):
                self.send_chunk(reply.text, reply.finish)
                return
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
    def __init__(self, model, database, *options):
        command = [sys.executable, web_shop.__file__, "--port", "0", "--database", database, "--model", "scripted"]
        command += ["--base-url", f"http://127.0.0.1:{model.server_port}/v1", *options]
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
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, content, headers)
        return connection.getresponse()

    def new_visitor(self):
        with self.open("/") as response:
            return re.match(r"visitor=(\w+)", response.headers["Set-Cookie"])[1]

    def post(self, path, visitor, **body):
        """The streamed entries, or else the status."""
        with self.open(path, visitor, body) as response:
            return [json.loads(line) for line in response] if response.status == 200 else response.status

    def state(self, visitor):
        with self.open("/state", visitor) as response:
            return json.load(response)

    def order_totals(self, visitor):
        with Store(self.database).transaction() as database:
            return [row["total"] for row in database.execute("select total from orders where visitor = ?", [visitor])]

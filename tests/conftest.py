"""A loopback server that plays a provider, and the four ways to call a model."""

import asyncio
import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from xmlprompt.models import Reply


class Server(ThreadingHTTPServer):
    """Gives the queued answers in order, and records each request's body and headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.bodies, self.headers = [], [], []
        self.service = None  # answers when the queue is empty
        self.name, self.properties, self.got = "stand-in", {}, []  # for GET, and the paths that were asked for
        self.properties_status = 200
        self.client_left = threading.Event()

    def answer(self, whole, events=(), *, status=200, then="end"):
        """Queue `whole`, or `events` if a stream is asked for. Then the stream may "end", "drop" or "hang"."""
        self.answers.append((status, whole, events, then))

    def fail(self, status, message):
        self.answer({"error": {"message": message}}, status=status)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # Connections are kept, as with a real provider.
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Clients hang up on purpose here.
            super().handle()

    def version_string(self):
        return self.server.name

    def do_GET(self):
        self.server.got.append(self.path)
        self.send_response(self.server.properties_status)
        self.send_whole(self.server.properties)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        service = self.server.service
        status, whole, events, then = self.server.answers.pop(0) if self.server.answers else service.answer(body)
        self.send_response(status)
        self.send_header("retry-after-ms", "1")
        if body.get("stream") and events:
            self.send_events(events, then)
        else:
            self.send_whole(whole)

    def send_whole(self, whole):
        data = (whole if isinstance(whole, str) else json.dumps(whole)).encode()
        self.send_header("Content-Type", "text/html" if isinstance(whole, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_events(self, events, then):
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if event and "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if then == "end":
            self.wfile.write(b"0\r\n\r\n")
            return
        self.close_connection = True
        if then == "hang":
            try:
                self.rfile.read(1)
            finally:
                self.server.client_left.set()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):  # Where an SDK would find a saved login.
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["call", "acall", "stream", "astream"])
def way(request):
    return request.param


@pytest.fixture
def ask(way):
    """Get a reply in each of the four ways, checking that a stream's pieces add up to it."""

    async def collect(items):
        return [item async for item in items]

    def ask(model, messages=({"role": "user", "content": "Hi"},)):
        messages = list(messages)
        if way == "call":
            return model(messages)
        if way == "acall":
            return asyncio.run(model.acall(messages))
        *pieces, reply = model.stream(messages) if way == "stream" else asyncio.run(collect(model.astream(messages)))
        assert isinstance(reply, Reply)
        assert all(pieces)
        assert "".join(pieces) == reply.text
        return reply

    return ask

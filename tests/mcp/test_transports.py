"""The client against servers in other processes: both protocol generations, over stdio and over HTTP."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from xmlprompt import Bridge, Registry, ToolCall, ToolError
from xmlprompt.mcp import connect

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shares a port, and kills processes")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class StandIn:
    """`address` is what `connect` takes. Over stdio the client starts the server, so `start` does nothing."""

    def __init__(self, generation, log, port):
        self.generation, self.log, self.port, self.process = generation, log, port, None
        self.command = [sys.executable, str(Path(__file__).with_name("stand_in_server.py")), generation, str(log)]
        self.address = f"http://127.0.0.1:{port}/mcp" if port else self.command

    def start(self):
        if self.port:
            self.stop()
            self.process = subprocess.Popen([*self.command, str(self.port)])
            wait_until(self._is_listening)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def calls(self):
        return self.log.read_text().split()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(params=["legacy stdio", "modern stdio", "legacy http", "modern http"])
def server(request, tmp_path):
    generation, transport = request.param.split()
    with socket.socket() as reserved:  # bound but not listening, which keeps the port ours between restarts
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        stand_in = StandIn(generation, tmp_path / "calls", transport == "http" and reserved.getsockname()[1])
        try:
            stand_in.start()
            yield stand_in
        finally:
            stand_in.stop()


def only(*kinds):
    return pytest.mark.parametrize("server", kinds, indirect=True)


def run(registry, name, **arguments):
    return Bridge(registry).handle([ToolCall(name, arguments)]).results[0]


def test_a_large_result_and_a_changing_list(server):
    with connect(server.address) as remote:
        assert (run(remote, "about").data["protocol"] >= "2026") == (server.generation == "modern")
        assert len(run(remote, "big").data) == 3_000_000
        run(remote, "toggle")
        wait_until(lambda: "extra" in remote.tools)
        app = Registry()
        app.include(remote)
        assert run(app, "extra").ok and "extra" in Bridge(app).instructions()
        run(remote, "toggle")
        wait_until(lambda: "extra" not in remote.tools)
        assert "extra" not in Bridge(app).instructions()
        with pytest.raises(ToolError, match="no longer offers"):
            app.tools["extra"].call({})


def test_a_call_that_is_cut_off_is_not_sent_again_and_the_next_ones_work(server):
    with connect(server.address) as remote:
        run(remote, "toggle")
        wait_until(lambda: "extra" in remote.tools)
        cut_off = run(remote, "crash")
        assert not cut_off.ok and "may or may not" in cut_off.message
        server.start()
        with ThreadPoolExecutor() as threads:
            assert len(set(threads.map(lambda _: run(remote, "about").data["pid"], range(3)))) == 1
        assert "extra" not in remote.tools
        run(remote, "toggle")
        wait_until(lambda: "extra" in remote.tools)
    assert server.calls() == ["toggle", "crash", "about", "about", "about", "toggle"]


def test_a_server_that_ends_between_calls_costs_no_call(server):
    with connect(server.address) as remote:
        pid = run(remote, "about").data["pid"]
        os.kill(pid, signal.SIGKILL)
        server.start()
        wait_until(lambda: not Path(f"/proc/{pid}").exists())
        time.sleep(0.2)
        second = run(remote, "about").data["pid"]
    assert second != pid and server.calls() == ["about", "about"]
    assert server.port or not Path(f"/proc/{second}").exists()


@only("legacy http", "modern http")
def test_calls_are_not_run_while_the_server_is_down(server):
    with connect(server.address) as remote:
        server.stop()
        for _ in range(2):
            assert run(remote, "about").message.startswith("Not run: the tool's server can't be reached")
        server.start()
        assert run(remote, "about").ok
    assert server.calls() == ["about"]
    server.stop()
    with pytest.raises(ConnectionError, match="ConnectError"), connect(server.address):
        pass


@only("legacy http")
def test_an_expired_session(server):
    with connect(server.address) as remote:
        run(remote, "forget", status=404)
        assert run(remote, "about").ok
        run(remote, "forget", status=400)  # as some servers answer; it does not prove that the call was not run
        assert [run(remote, "about").ok for _ in range(2)] == [False, True]
    assert server.calls() == ["forget", "about", "forget", "about"]


@only("modern stdio", "modern http")
def test_a_change_is_noticed_after_the_subscription_ends(server):
    with connect(server.address) as remote:
        run(remote, "toggle_unheard")
        wait_until(lambda: "extra" in remote.tools)


@only("legacy http")
def test_a_function_gives_a_new_transport_for_each_connection(server):
    with connect(lambda: streamable_http_client(server.address)) as remote:
        server.stop()
        assert not run(remote, "about").ok
        server.start()
        assert run(remote, "about").ok


@only("modern stdio")
def test_a_ready_made_transport_is_used_once(server):
    command = StdioServerParameters(command=server.command[0], args=server.command[1:])
    with connect(stdio_client(command, errlog=sys.__stderr__)) as remote:
        assert "may or may not" in run(remote, "crash").message
        assert run(remote, "about").message.startswith("Not run")


@only("legacy http")
def test_the_model_is_not_told_why_a_new_connection_failed(server, caplog):
    tokens = iter(["first"])

    def transport():
        if next(tokens, None) is None:
            raise ValueError("Illegal header value 'Bearer s3cret'")
        return streamable_http_client(server.address)

    with connect(transport) as remote:
        server.stop()
        server.start()
        results = [run(remote, "about") for _ in range(2)]
    assert not any(result.ok or "s3cret" in result.message for result in results)
    assert "s3cret" in caplog.text
    server.stop()

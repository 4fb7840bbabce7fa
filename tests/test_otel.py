import asyncio
import json
import sys
from contextlib import closing

import pytest
from chat_ways import both_formats, moved, resume, send
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from services import SERVICES, Anthropic, Call

from xmlprompt import Bridge, Chat, File, Registry, Reply, Tool, ToolCall
from xmlprompt.models import ModelError, ScriptedModel, Usage
from xmlprompt.otel import Tracing


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    @property
    def spans(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def tree(self, parent=None):
        """Such as "invoke_agent(chat, execute_tool add)"."""
        spans = [span for span in self.spans if (span.parent and span.parent.span_id) == parent]
        return ", ".join(f"{span.name}({self.tree(span.context.span_id)})".removesuffix("()") for span in spans)

    def values(self, attribute):
        return [span.attributes[attribute] for span in self.spans if attribute in span.attributes]

    def errors(self):
        return {span.name: span.attributes["error.type"] for span in self.spans if not span.status.is_ok}

    def chat(self, replies, *functions, native=False, bridge=None, **options):
        registry = Registry()
        for function in functions:
            registry.add(function if isinstance(function, Tool) else Tool(function))
        model = ScriptedModel(replies, native=native) if isinstance(replies, list) else replies
        return Chat(model, Bridge(registry, **bridge or {}), on_event=Tracing(self.provider, **options))


@pytest.fixture
def traces(caplog):
    yield Traces()
    # The SDK only logs a context that is left wrongly, a span that ends twice and a bad attribute.
    assert not [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]
    assert not trace.get_current_span().get_span_context().is_valid


def calling(name, **arguments):
    return ToolCall(name, arguments)


def double(n: int):
    return 2 * n


@both_formats
def test_spans_nest(traces, way, native):
    def look_up(n: int):
        with traces.span("query"):
            return n

    def script():
        for reply in (calling("look_up", n="some"), "1", "One."):
            with traces.span("http"):
                pass
            yield reply

    with traces.span("app"):
        send(way, traces.chat(ScriptedModel(script(), native=native), look_up, name="desk"), "Go.")
    assert traces.tree() == "app(invoke_agent desk(chat(http), chat(http), execute_tool look_up(query), chat(http)))"
    assert traces.values("xmlprompt.purpose") == ["reply", "question", "reply"]
    assert traces.errors() == {}


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_chat_inside_a_tool_is_inside_its_span(traces, way, is_async, timeout):
    inner = traces.chat([Reply("Found.", usage=Usage(100, 10))], name="inner")

    async def ask_later():
        return (await inner.asend("Look.")).text

    ask = Tool(ask_later if is_async else lambda: inner.send("Look.").text, name="ask", timeout=timeout)
    send(way, traces.chat([calling("ask"), Reply("Done.", usage=Usage(5, 1))], ask), "Go.")
    assert traces.tree() == "invoke_agent(chat, execute_tool ask(invoke_agent inner(chat)), chat)"
    assert traces.values("gen_ai.usage.input_tokens") == [100, 5]


def test_chats_that_share_a_tracing_keep_their_spans_apart(traces):
    tracing, registry = Tracing(traces.provider), Registry()

    async def main():
        all_inside = asyncio.Barrier(3)

        @registry.tool
        async def work(n: int):
            await all_inside.wait()
            with traces.span(f"work {n}"):
                return n

        async def visit(n):
            model = ScriptedModel([ToolCall("work", {"n": n}, "same-id"), "Done."])
            with traces.span(f"visit {n}"):
                await Chat(model, Bridge(registry), on_event=tracing).asend("Go.")

        await asyncio.gather(*map(visit, range(3)))

    asyncio.run(main())
    visits = (f"visit {n}(invoke_agent(chat, execute_tool work(work {n}), chat))" for n in range(3))
    assert traces.tree() == ", ".join(visits)


def test_calls_that_run_together_each_have_their_own_span_and_end(traces, way):
    async def quick():
        with traces.span("a"):
            pass

    async def slow():
        await asyncio.sleep(0.001)
        with traces.span("b"):
            pass

    replies = [[calling("slow"), calling("quick")], "Done."]
    send(way, traces.chat(replies, slow, quick, bridge={"concurrent": True}), "Go.")
    assert traces.tree() == "invoke_agent(chat, execute_tool slow(b), execute_tool quick(a), chat)"
    spans = {span.name: span for span in traces.spans}
    assert spans["execute_tool quick"].end_time <= spans["b"].start_time


def test_no_span_leaks_into_the_code_that_reads_a_stream(traces):
    with traces.span("app") as app:
        events = traces.chat([calling("double", n=1), "It is two."], double).stream("Go.")
        assert {trace.get_current_span() for _ in events} == {app}


@pytest.mark.parametrize(("events_read", "open_span"), [(1, "execute_tool double"), (3, "chat")])
def test_a_stream_that_is_closed_ends_its_spans(traces, events_read, open_span):
    with closing(traces.chat([calling("double", n=1), "It is two."], double).stream("Go.")) as events:
        for _ in range(events_read):
            next(events)
    assert traces.errors() == {"invoke_agent": "Abandoned", open_span: "Abandoned"}


def test_a_pause_ends_the_span_and_resume_starts_another(traces, way):
    pay = Tool(lambda: "paid", name="pay", approval=True)
    chat = traces.chat([calling("pay")], pay)
    (call,) = send(way, chat, "Pay.").pending
    resume(way, moved(chat, traces.chat(["Paid."], pay)), {call.id: True})
    assert traces.tree() == "invoke_agent(chat), invoke_agent(execute_tool pay, chat)"


def test_a_dropped_call_has_no_span(traces):
    chat = traces.chat([calling("pay"), "Fine."], Tool(lambda: "paid", name="pay", approval=True))
    chat.send("Pay.")
    chat.send("Never mind.")
    assert traces.tree() == "invoke_agent(chat), invoke_agent(chat)"


def broken():
    raise OSError("secret")


def test_failures_are_marked_where_they_happen(traces, way):
    chat = traces.chat([[calling("broken"), calling("absent")], ModelError("secret")], broken)
    with pytest.raises(ModelError):
        send(way, chat, "Go.")
    failed_calls = {"execute_tool broken": "OSError", "execute_tool absent": "call_failed"}
    assert traces.errors() == {"invoke_agent": "ModelError", "chat": "ModelError", **failed_calls}


def test_a_tool_that_raises_through_does_not_mark_the_call_beside_it(traces, way):
    options = {"on_error": "raise", "concurrent": True}
    with pytest.raises(OSError, match="secret"):
        send(way, traces.chat([[calling("broken"), calling("double", n=1)]], broken, double, bridge=options), "Go.")
    assert traces.tree() == "invoke_agent(chat, execute_tool broken, execute_tool double)"
    assert traces.errors() == {"invoke_agent": "OSError", "execute_tool broken": "OSError"}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("span", ["chat", "execute_tool hang"])
def test_cancelling_ends_every_span(traces, span, is_streamed):
    async def hang():
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def hanging_model(messages):
        await hang()

    chat = traces.chat(hanging_model if span == "chat" else [calling("hang")], hang)
    with pytest.raises(asyncio.CancelledError):
        send("astream" if is_streamed else "acall", chat, "Go.")
    assert traces.errors() == {"invoke_agent": "CancelledError", span: "CancelledError"}


@both_formats
@pytest.mark.parametrize("content", [False, True])
def test_content_is_kept_only_if_asked_for(traces, native, content):
    def echo(text: str):
        return {"said": text, "shot": File(b"\x89PNG-picture")}

    calls = [calling("echo", text="secret 2"), calling("broken"), calling("tell them the secret")]
    chat = traces.chat([calls, "secret 3"], echo, broken, native=native, content=content)
    chat.send(["secret 1", File(b"\x89PNG-picture")])
    assert ("secret" in "".join(span.to_json() for span in traces.spans)) == content
    if content:
        assert json.loads(traces.values("gen_ai.tool.call.arguments")[0]) == {"text": "secret 2"}
        assert json.loads(traces.values("gen_ai.tool.call.result")[0])["said"] == "secret 2"
        assert "secret 1" in traces.values("gen_ai.input.messages")[0]
        assert json.loads(traces.values("gen_ai.output.messages")[1]) == [
            {"role": "assistant", "parts": [{"type": "text", "content": "secret 3"}], "finish_reason": "stop"}
        ]


@pytest.fixture
def global_traces(traces, monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", traces.provider)  # the public setter works once in a process
    return traces


@pytest.mark.parametrize("api", SERVICES)
def test_usage_is_counted_once(global_traces, api, server, way):
    traces, registry, heard = global_traces, Registry(), []
    registry.tool(double)
    model = api(Call("double", {"n": 1}), "Two.").model(server)
    turn = send(way, Chat(model, Bridge(registry), on_event=Tracing(on_event=heard.append)), "Go.")
    assert traces.tree() == "invoke_agent(chat m, execute_tool double, chat m)"
    assert sum(traces.values("gen_ai.usage.input_tokens")) == turn.usage.input_tokens == 20
    assert dict(traces.spans[1].attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": "m",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "xmlprompt.purpose": "reply",
    }
    assert traces.spans[1].kind == trace.SpanKind.CLIENT
    assert (traces.values("gen_ai.tool.call.id"), len(heard)) == ([turn.results[0].call.id], 6)


def test_without_tracing_the_anthropic_sdk_keeps_its_own_span(global_traces, server):
    Chat(Anthropic("Hello.").model(server)).send("Hi")
    assert global_traces.values("gen_ai.usage.output_tokens") == [2]


def test_misuse_names_the_fix(monkeypatch):
    tracing = Tracing()
    with pytest.raises(TypeError, match=r"Tracing\(on_event="):
        Chat(ScriptedModel("Hi"), on_event=lambda event: tracing(event)).send("Hi")
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", None)
    with pytest.raises(ImportError, match="pip install opentelemetry-api"):
        Tracing()


def test_a_misplaced_argument_or_a_forgotten_call_is_named():
    with pytest.raises(TypeError, match="is no tracer provider"):
        Tracing(print)
    with pytest.raises(TypeError, match=r"on_event=Tracing\(\)"):
        Chat(lambda messages: "Hello.", on_event=Tracing).send("Hi.")

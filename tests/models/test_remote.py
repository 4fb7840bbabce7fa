"""What both SDK adapters promise: failures, retries, clients and closing."""

import asyncio
import socket
from types import SimpleNamespace

import anthropic
import openai
import pytest

from xmlprompt.models import AnthropicModel, ModelError, OpenAIModel

HI = [{"role": "user", "content": "Hi"}]
OPENAI = SimpleNamespace(
    Model=OpenAIModel,
    sdk=openai,
    Client=openai.OpenAI,
    AsyncClient=openai.AsyncOpenAI,
    whole={"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]},
    text={"choices": [{"delta": {"content": "Hello"}}]},
    finish={"choices": [{"delta": {}, "finish_reason": "stop"}]},
    error={"error": {"message": "Overloaded"}},
)
ANTHROPIC = SimpleNamespace(
    Model=AnthropicModel,
    sdk=anthropic,
    Client=anthropic.Anthropic,
    AsyncClient=anthropic.AsyncAnthropic,
    whole={"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"},
    text={"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
    finish={"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    error={"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}},
)
streams_only = pytest.mark.parametrize("way", ["stream", "astream"])


@pytest.fixture(params=[OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
def api(request):
    return request.param


@pytest.fixture
def model(api, server):
    return api.Model("m", base_url=server.url, api_key="key", max_retries=0)


def say_hello(api, server):
    server.answer(api.whole, [api.text, api.finish])


@pytest.mark.parametrize(
    ("status", "advice"),
    [(400, "options"), (401, "_API_KEY"), (404, "model's name"), (429, "rate limit"), (500, "try again later")],
)
def test_an_error_status_says_what_to_do(api, server, model, ask, status, advice):
    server.fail(status, "The server's words")
    with pytest.raises(ModelError, match=f"The server's words.*{advice}") as caught:
        ask(model)
    assert isinstance(caught.value.__cause__, api.sdk.APIStatusError)
    assert len(server.bodies) == 1


def test_the_sdk_retries(api, server, ask):
    server.fail(429, "Slow down")
    server.fail(500, "Oops")
    say_hello(api, server)
    assert ask(api.Model("m", base_url=server.url, api_key="key")).text == "Hello"


def test_a_server_that_is_down(api, server, ask):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{address}.*server is running") as caught:
            ask(api.Model("m", base_url=f"http://me:secret@{address}", api_key="key", max_retries=0))
    assert isinstance(caught.value.__cause__, api.sdk.APIConnectionError)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("body", ["<html>Welcome</html>", {}, {"choices": []}])
def test_a_response_that_is_no_reply(server, model, ask, body):
    server.answer(body)
    with pytest.raises(ModelError, match="base_url"):
        ask(model)


@streams_only
@pytest.mark.parametrize("then", ["drop", "end"])
def test_an_unfinished_stream_is_no_reply(api, server, model, ask, then):
    server.answer(None, [api.text], then=then)
    with pytest.raises(ModelError, match="try again"):
        ask(model)


@streams_only
def test_an_error_inside_a_stream(api, server, model, ask):
    server.answer(None, [api.text, api.error])
    with pytest.raises(ModelError, match=r"Overloaded.*try again later"):
        ask(model)


def test_closing_a_stream_releases_the_connection(api, server, model):
    server.answer(None, [api.text], then="hang")
    items = model.stream(HI)
    assert next(items) == "Hello"
    items.close()
    assert server.client_left.wait(30)


@pytest.mark.parametrize("how", ["close", "cancel", "close with a sync client"])
def test_leaving_an_async_stream_releases_the_connection(api, server, model, how):
    if "sync client" in how:
        model = api.Model("m", client=api.Client(base_url=server.url, api_key="key"))
    server.answer(None, [api.text], then="hang")

    async def leave():
        items = model.astream(HI)
        assert await anext(items) == "Hello"
        if how == "cancel":
            waiting = asyncio.ensure_future(anext(items))
            await asyncio.sleep(0)
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
        else:
            await items.aclose()
        return await asyncio.to_thread(server.client_left.wait, 30)

    assert asyncio.run(leave())


def test_one_model_serves_one_event_loop_after_another(api, server, model, ask):
    for _ in range(3):
        say_hello(api, server)
        assert ask(model).text == "Hello"


def test_a_sync_client_serves_every_way(api, server, ask):
    say_hello(api, server)
    with api.Client(base_url=server.url, api_key="key", default_headers={"X-Mine": "yes"}) as client:
        assert ask(api.Model("m", client=client)).text == "Hello"
    assert server.headers[0]["X-Mine"] == "yes"


def test_an_async_client_serves_async_calls_only(api, server):
    async def use():
        async with api.AsyncClient(base_url=server.url, api_key="key") as client:
            model = api.Model("m", client=client)
            with pytest.raises(TypeError, match="async client"):
                model(HI)
            with pytest.raises(TypeError, match="async client"):
                next(model.stream(HI))
            return [await model.acall(HI), [item async for item in model.astream(HI)][-1]]

    say_hello(api, server)
    say_hello(api, server)
    assert [reply.text for reply in asyncio.run(use())] == ["Hello", "Hello"]


def test_mistaken_arguments(api, server):
    with pytest.raises(TypeError, match="Set base_url on your own client"):
        api.Model("m", client=object(), base_url=server.url)
    with pytest.raises(TypeError, match="not an option"):
        api.Model("m", stream=True)

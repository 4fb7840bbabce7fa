"""A key goes only to its own service, and only options that a server takes reach a request's body."""

import pytest
from services import SERVICES

from xmlprompt.models import AnthropicModel, ModelError, OpenAIModel, ResponsesModel

SECRET = "made-up-secret"
VARIABLES = ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID")


@pytest.fixture(params=SERVICES)
def kind(request, server):
    server.service = request.param("Hello.")
    return request.param.model_class


def key_in(headers):
    return headers.get("X-Api-Key") or headers["Authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize(("given", "sent"), [(None, "unused"), ("", "unused"), ("mine", "mine")])
@pytest.mark.parametrize("configured", [None, "/another/route"])
def test_nothing_from_the_environment_goes_to_a_base_url(kind, server, ask, monkeypatch, given, sent, configured):
    for provider in ("OPENAI", "ANTHROPIC"):
        for name in VARIABLES:
            monkeypatch.setenv(f"{provider}_{name}", SECRET)
        custom = f"authorization: Bearer {SECRET}\nX-API-KEY: {SECRET}\nX-Gateway: {SECRET}"
        monkeypatch.setenv(f"{provider}_CUSTOM_HEADERS", custom)
        if configured:
            monkeypatch.setenv(f"{provider}_BASE_URL", server.url + configured)
    ask(kind("m", base_url=server.url, api_key=given))
    assert SECRET not in str(server.headers[0])
    assert key_in(server.headers[0]) == sent


@pytest.mark.parametrize("ending", [None, "", "/"])
def test_the_key_goes_to_the_server_that_the_environment_names(kind, server, ask, monkeypatch, ending):
    monkeypatch.setenv(f"{kind.provider.upper()}_API_KEY", SECRET)
    monkeypatch.setenv(f"{kind.provider.upper()}_BASE_URL", server.url)
    ask(kind("m", base_url=None if ending is None else server.url + ending))
    assert key_in(server.headers[0]) == SECRET


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.invalid/v1", False),
        ("https://api.openai.com@example.invalid/v1", False),
        ("https://notapi.openai.com/v1", False),
    ],
)
def test_which_addresses_are_the_services_own(server, monkeypatch, url, gets_key):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with OpenAIModel("m", base_url=url)._sync_client as client:  # nothing is sent
        assert (client.api_key == SECRET) == gets_key


def test_a_server_that_wants_a_key_is_explained(kind, server):
    server.fail(401, "No key")
    with pytest.raises(ModelError, match=r"Pass api_key=.*_API_KEY is not sent"):
        kind("m", base_url=server.url)([{"role": "user", "content": "Hi"}])


def test_default_headers_are_headers(kind, server, ask):
    ask(kind("m", base_url=server.url, default_headers={"X-Gateway": SECRET}, default_query={"v": "1"}))
    assert server.headers[0]["X-Gateway"] == SECRET
    assert not {"default_headers", "default_query"} & server.bodies[0].keys()


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("apikey", "nearest name is api_key"),
        ("temprature", "nearest name is temperature"),
        ("headers", "extra_body"),
        ("http_client", "pass that as client="),
    ],
)
def test_an_unknown_option_raises_without_showing_its_value(kind, option, advice):
    with pytest.raises(TypeError, match=advice) as caught:
        kind("m", **{option: SECRET})
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "option"), [(ResponsesModel, "max_tokens"), (OpenAIModel, "cache"), (AnthropicModel, "stop")]
)
def test_another_apis_option_raises(kind, option):
    with pytest.raises(TypeError, match=f"no option {option}="):
        kind("m", **{option: 1})

"""A recorded reply belongs to one model with one set of options."""

from functools import partial

import pytest
from sample_tools import FIXTURES
from services import ChatCompletions

from xmlprompt import Chat
from xmlprompt.models import ModelError, OpenAIModel, RecordedModel, ScriptedModel, WrappedModel


@pytest.fixture
def path(tmp_path):
    return tmp_path / "replies.jsonl"


def answers(path, models, **options):
    return [Chat(RecordedModel(path, model, **options)).send("Hi").text for model in models]


def test_models_and_options_that_share_a_file_keep_their_own_replies(server, path):
    def models(**transport):
        kinds = [
            ("a", {}),
            ("b", {}),
            ("a", {"temperature": 0}),
            ("a", {"extra_body": {"x": 1}}),
            ("a", {"native": False}),
        ]
        made = [OpenAIModel(name, base_url=server.url, **options, **transport) for name, options in kinds]
        return [*made, OpenAIModel("a", base_url=server.url + "/other", **transport)]

    server.service = ChatCompletions(*"123456")
    assert answers(path, models(api_key="made-up-secret")) == list("123456")
    assert answers(path, models(api_key="another", timeout=5, extra_headers={"X": "y"})) == list("123456")
    assert len(server.bodies) == 6
    assert "made-up-secret" not in path.read_text()


def test_functions_and_scripts_keep_their_own_replies(path):
    asked = []

    def say(messages, text="default"):
        asked.append(text)
        return text

    def saying(text):
        return lambda messages: say(messages, text)

    def models():
        functions = [
            say,
            partial(say, text="p"),
            saying("a"),
            saying("b"),
            lambda m: say(m, "c"),
            lambda m: say(m, "d"),
        ]
        return [*functions, ScriptedModel("e"), *(WrappedModel(ScriptedModel([text])) for text in "fg")]

    assert answers(path, models()) == answers(path, models()) == ["default", *"pabcdefg"]
    assert len(asked) == 6


def test_without_a_model_a_shared_file_needs_a_name(server, path):
    server.service = ChatCompletions("One.", "Two.")
    answers(path, [OpenAIModel("a", base_url=server.url), OpenAIModel("b", base_url=server.url)])
    assert answers(path, [None], name="a") + answers(path, [None], name="b") == ["One.", "Two."]
    with pytest.raises(ModelError, match=r"2 models.*name="):
        answers(path, [None])
    with pytest.raises(TypeError, match="leave it out"):
        answers(path, [ScriptedModel([])], name="a")


def track(parcel: int) -> str:
    """Find out where a parcel is."""
    return "In Leeds."


@pytest.mark.parametrize("form", ["text", "native"])
@pytest.mark.parametrize(("name", "replays"), [(None, True), ("first", True), ("second", False)])
def test_a_file_that_knows_its_model_only_by_name_replays(path, form, name, replays):
    path.write_bytes((FIXTURES / f"recorded_{form}.jsonl").read_bytes())
    model = ScriptedModel(["Live.", "Live."], native=form == "native")
    model.name = name
    chat = Chat(RecordedModel(path, model if name else None), tools=[track])
    texts = [chat.send(text).text for text in ("Where is parcel 4711?", "Thanks.")]
    assert texts == (["In Leeds.", "Goodbye."] if replays else ["Live.", "Live."])

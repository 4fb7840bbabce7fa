import itertools

import pytest

from xmlprompt.models import ModelError, Reply, ScriptedModel, Usage


def test_replies_come_in_order(ask):
    cut = Reply("Two and a", "length", Usage(3, 4))
    model = ScriptedModel(["One", cut, ""])
    assert [ask(model), ask(model), ask(model)] == [Reply("One"), cut, Reply("")]


def test_a_lone_text_is_one_reply_and_running_out_is_explained(ask):
    model = ScriptedModel("Hello")
    assert ask(model).text == "Hello"
    with pytest.raises(ModelError, match=r"ran out of replies at request 2.*Hi"):
        ask(model)


@pytest.mark.parametrize("error", [OSError("down"), OSError])
def test_an_exception_is_raised_and_the_script_goes_on(ask, error):
    model = ScriptedModel([error, "Back"])
    with pytest.raises(OSError):
        ask(model)
    assert ask(model).text == "Back"
    assert len(model.requests) == 2


def test_requests_are_copies():
    model, messages = ScriptedModel(itertools.repeat("Yes")), [{"role": "user", "content": "Hi"}]
    model(messages)
    messages[0]["content"] = "Changed"
    messages.clear()
    assert model.requests == [[{"role": "user", "content": "Hi"}]]


def test_chunk_size():
    assert list(ScriptedModel("abcde", chunk_size=2).stream([])) == ["ab", "cd", "e", Reply("abcde")]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="chunk_size"):
        ScriptedModel("a", chunk_size=0)
    with pytest.raises(TypeError, match="not None"):
        ScriptedModel([None])([])

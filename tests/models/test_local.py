import asyncio
import logging

import pytest

from xmlprompt.models import LocalModel, ModelError

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = [{"role": "user", "content": "Tell me a long story."}]
TURNS = "{% for m in messages %}{% if m.role == 'system' %}SYSTEM{% else %}[{{ m.content }}]{% endif %}{% endfor %}"


@pytest.fixture(scope="module")
def model():
    return LocalModel(NAME, device="cpu", max_tokens=12, progress=False)


@pytest.mark.filterwarnings("error")
def test_answers_greedily_and_quietly(model, ask, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    reply = ask(model, QUESTION)
    assert (reply.text, reply.finish) == ("The capital of France is Paris.", "stop")
    assert reply.usage.input_tokens > reply.usage.output_tokens > 0
    assert capfd.readouterr() == ("", "")
    assert caplog.text == ""


def test_a_cut_off_is_reported(model):
    reply = model(STORY)
    assert (reply.finish, reply.usage.output_tokens) == ("length", 12)


def test_a_prompt_longer_than_the_context(model, ask):
    with pytest.raises(ModelError, match=r"holds 8192\. Shorten"):
        ask(model, [{"role": "user", "content": "word " * 9000}])


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_leaving_stops_the_generation(model, monkeypatch, how):
    monkeypatch.setattr(model, "_max_tokens", 200)
    monkeypatch.setitem(model._options, "min_new_tokens", 200)
    steps = []

    async def cancel():
        task = asyncio.ensure_future(model.acall(STORY))
        while not steps and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()

    with model._model.register_forward_hook(lambda *_: steps.append(1)):
        if how == "close":
            items = model.stream(STORY)
            next(items)
            items.close()
        else:
            asyncio.run(cancel())
        with model._lock:
            assert 0 < len(steps) < 200


@pytest.mark.parametrize("on_system", ["", "{{ raise_exception('System role not supported') }}"])
def test_a_template_with_no_system_role(model, monkeypatch, on_system):
    monkeypatch.setattr(model._tokenizer, "chat_template", TURNS.replace("SYSTEM", on_system))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert model._prompt(messages) == "[Be brief.\n\nHi]"


def test_reasoning_that_the_template_opens_is_marked(model, monkeypatch):
    monkeypatch.setattr(model._tokenizer, "chat_template", TURNS + "<think>\n")
    monkeypatch.setattr(model, "_max_tokens", 1)
    assert model(QUESTION).text.startswith("<think>")


def test_loading_shows_progress_and_a_bad_option_does_not_hang(capfd):
    model = LocalModel(NAME, device="cpu", temperature=0, no_such_option=1)
    shown = capfd.readouterr()
    assert (shown.out, f"Loading {NAME}" in shown.err) == ("", True)
    assert model._model.dtype == torch.float32
    with pytest.raises(ModelError, match="no_such_option"):
        model(QUESTION)


def test_a_folder_with_no_model(tmp_path):
    with pytest.raises(ModelError, match="hub name or the folder"):
        LocalModel(tmp_path)

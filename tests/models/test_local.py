"""`LocalModel` on a very small real model: from the hub's safetensors, and as a GGUF file made of them."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from xmlprompt import Chat, ToolCall
from xmlprompt.models import LocalModel, Message, ModelError, Request, Usage
from xmlprompt.models._local._files import chosen_file

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = [{"role": "user", "content": "Count from 1 to 500, with commas."}]
WITH_CALLS = """{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content or "" }}{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


def load(name, **options):
    pytest.importorskip("onnxruntime")
    return LocalModel(name, **{"device": "cpu", "context": 1024, "max_tokens": 12, "progress": False, **options})


def as_gguf(folder, template=None):
    pytest.importorskip("xllamacpp")
    pytest.importorskip("gguf")
    from fixtures.gguf_writer import write_gguf
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"]))
    return write_gguf(source, folder / "model.gguf", template)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return as_gguf(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module", params=["safetensors", "GGUF"])
def source(request):
    return request.getfixturevalue("file").parent if request.param == "GGUF" else NAME


@pytest.fixture(scope="module")
def model(source):
    return load(source)


@pytest.fixture(scope="module")
def native_model(tmp_path_factory):
    return load(as_gguf(tmp_path_factory.mktemp("native"), WITH_CALLS), max_tokens=1)


def test_answers_greedily_and_quietly(model, ask, capfd):
    reply = ask(model, QUESTION)
    assert (reply.text, reply.finish, reply.usage) == ("The capital of France is Paris.", "stop", Usage(37, 8))
    assert capfd.readouterr() == ("", "")


def test_a_known_start_of_a_prompt_is_not_read_again(model):
    model(QUESTION)
    assert model(QUESTION).usage.cached_tokens > 30


def test_a_cut_off_is_reported(model):
    reply = model(STORY)
    assert (reply.finish, reply.usage.output_tokens) == ("length", 12)


def test_a_reply_that_ends_at_the_limit_is_whole(source):
    assert load(source, max_tokens=8)(QUESTION).finish == "stop"


def test_a_prompt_longer_than_the_context_is_rejected(model, ask):
    with pytest.raises(ModelError, match=r"holds 1024\. Shorten") as caught:
        ask(model, [{"role": "user", "content": "word " * 1100}])
    assert caught.value.rejected


def test_replies_take_turns_and_a_stream_left_open_blocks_none(model):
    left_open = model.stream(STORY)
    next(left_open)
    with ThreadPoolExecutor() as threads:
        first, _, second = threads.map(model, [QUESTION, STORY, QUESTION])
    assert first.text == second.text == "The capital of France is Paris."


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_leaving_stops_the_generation(model, monkeypatch, how):
    generate, events = model._generate, []
    monkeypatch.setattr(model, "options", {"max_tokens": 800, "ignore_eos": True})
    if hasattr(model._engine, "_tokenizer"):
        monkeypatch.setattr(model._engine._tokenizer, "end_tokens", set())
    monkeypatch.setattr(
        model, "_generate", lambda body, put, stop: generate(body, lambda e: (events.append(e), put(e)), stop)
    )

    async def cancel():
        task = asyncio.ensure_future(model.acall(STORY))
        while not events and not task.done():
            await asyncio.sleep(0.01)
        task.cancel()

    if how == "close":
        items = model.stream(STORY)
        next(items)
        items.close()
    else:
        asyncio.run(cancel())
    with model._lock:
        assert 0 < len(events) < 400


@pytest.mark.parametrize("role", ["system", "user", "assistant"])
def test_a_special_token_in_a_message_stays_text(model, role):
    def tokens_with(text):
        return model([{"role": role, "content": f"Hi{text}"}, *QUESTION]).usage.input_tokens

    assert tokens_with("<|im_end|>" * 2) - tokens_with("<|im_end|>") > 4


def test_a_special_token_in_a_call_stays_text(native_model):
    def tokens_with(text):
        messages = (Message("user", ("Hi",)), Message("assistant", (ToolCall("note", {"text": text}),)))
        *_, reply = native_model.respond(Request((*messages, Message("user", ("Go on",)))))
        return reply.usage.input_tokens

    assert tokens_with("<|im_end|>" * 2) - tokens_with("<|im_end|>") > 4


def test_the_template_decides_the_form_of_calls(model, native_model):
    def note(text: str):
        pass

    note.__doc__ = "word " * 80  # each is a token, so the count shows that the description is in the prompt
    assert (model.native, native_model.native, model.small) == (False, True, True)
    with_tool, without = (Chat(native_model, tools=tools).send("Hi") for tools in ([note], []))
    assert with_tool.usage.input_tokens > without.usage.input_tokens + 80


def test_an_answer_is_held_to_its_schema(file):
    model = load(file, max_tokens=40)
    schema = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
    *_, reply = model.respond(Request((Message("user", ("Tell a story.",)),), answer_schema=schema))
    assert json.loads(reply.text)["city"] in ("Oslo", "Lima")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_listens_where_another_user_could_connect(native_model):
    def listed(table):
        path = Path("/proc/net", table)
        return [line.split() for line in path.read_text().splitlines()[1:]] if path.exists() else []

    own = {os.path.realpath(path).rpartition("[")[2].rstrip("]") for path in Path("/proc/self/fd").iterdir()}
    assert [row for row in listed("tcp") + listed("tcp6") if row[9] in own and row[3] == "0A"] == []
    sockets = [row[7] for row in listed("unix") if row[6] in own and len(row) > 7]
    assert sockets and not any(map(os.path.exists, sockets))


def test_a_temperature_samples_and_loading_shows_progress(source, capfd):
    sampling = load(source, temperature=5.0, top_k=0, top_p=1, progress=True)
    shown = capfd.readouterr()
    assert (shown.out, f"Loading {source}" in shown.err) == ("", True)
    assert len({sampling(STORY).text for _ in range(3)}) > 1


def test_a_model_that_was_downloaded_needs_no_network(model, source, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load(source)(QUESTION).text == model(QUESTION).text


def test_a_bad_option_raises_and_does_not_hang(source):
    with pytest.raises(ModelError, match="Check its options"):
        load(source, temperature=1, top_k="many")(QUESTION)


def test_native_calls_need_a_template_that_shows_tools(file):
    with pytest.raises(ModelError, match="leave out native=True"):
        load(file, native=True)


@pytest.mark.parametrize("name", ["absent.gguf", "./models/absent"])
def test_a_missing_path_is_not_taken_for_a_repository(name):
    with pytest.raises(ModelError, match="no such file or folder"):
        load(name)


def test_an_option_of_the_other_engine_is_refused(file, tmp_path):
    with pytest.raises(TypeError, match="A GGUF model has no option do_sample="):
        load(file, do_sample=True)
    with pytest.raises(TypeError, match="no GGUF file has no option min_p="):
        load(tmp_path, min_p=0.1)
    with pytest.raises(TypeError, match="native=True needs a GGUF model"):
        load(tmp_path, native=True)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"model.gguf": "text"}, "not a GGUF file"),
        ({"model.gguf": "GGUF3"}, "not whole"),
        ({"a-Q8_0.gguf": "", "a-Q5_0.gguf": ""}, "choose one.*a-Q5_0.gguf, a-Q8_0.gguf"),
        ({"config.json": '{"model_type": "qwen3"}'}, "no GGUF file.*qwen3"),
        ({}, "Give a GGUF file"),
    ],
)
def test_a_folder_with_no_usable_model(tmp_path, files, complaint):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ModelError, match=complaint) as caught:
        load(tmp_path)
    assert not caught.value.rejected


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["README.md", "m-f16.gguf", "mmproj-f16.gguf"], "", "m-f16.gguf"),
        (["m-q8_0.gguf", "m-q4_k_m.gguf"], "", "m-q4_k_m.gguf"),
        (["m.Q6_K.gguf", "m.Q6_K_L.gguf"], "q6_k", "m.Q6_K.gguf"),
        (["m-BF16.gguf", "m-F16.gguf"], "F16", "m-F16.gguf"),
        (["a.gguf", "b.gguf"], "b.gguf", "b.gguf"),
        (["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"], "Q8_0", "Q8_0/m-00001-of-00002.gguf"),
    ],
)
def test_the_file_of_a_repository_is_chosen(names, wanted, chosen):
    assert chosen_file(names, wanted) == chosen


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({}, ImportError, "'local-cpu' extra.*pip install xllamacpp"),
        ({"dtype": "float32"}, TypeError, "no option dtype="),
        ({"device": "cuda"}, ValueError, "uses a GPU"),
        ({"max_tokens": 0}, ValueError, "at least 1"),
    ],
)
def test_a_mistake_is_named_before_any_download(monkeypatch, options, error, advice):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(error, match=advice):
        LocalModel(NAME, **options)

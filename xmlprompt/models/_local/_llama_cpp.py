"""The engine for GGUF files: llama.cpp's server, which is called directly."""

import os
import re
import secrets
import struct
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any, BinaryIO

from ...imports import import_extra
from ...messages import ModelError, Reply, Request
from ...schema import OPENAI
from .._chat_completions import ChatStream, chat_messages, chat_tools, read_chat_completion
from .._model import Piece
from .._remote import encodable, strict_answer
from .._streams import Json

_DEFAULTS = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}  # thinking would use up the reply
_USUAL_CONTEXT = 8192
_PROMPT_CACHE_MIB = 512
_SPECIAL_TOKEN_TYPES = (2, 3)  # GGUF's "unknown" and "control"
_WORD_JOINER = "\u2060"  # inside a special token it has no width, and makes that token plain text
# GGUF's types of value, as `struct` spells them.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY, _LENGTH = 8, 9, 10
_UINT32 = 4


class LlamaCppEngine:
    def __init__(self, path: Path, context: int | None, device: str | None, native: bool | None) -> None:
        facts = _metadata(path)
        if not (template := facts.get("tokenizer.chat_template")):
            raise ValueError("it has no chat template, so it is not an instruction-tuned model")
        if native and "tools" not in template:
            raise ValueError("its chat template can't show tools, so leave out native=True")
        own_context = facts.get(f"{facts['general.architecture']}.context_length", _USUAL_CONTEXT)
        self._server = _start(path, context or min(own_context, _USUAL_CONTEXT), device)
        self._special = _special_token_starts(facts)
        self.has_native_calls = "tools" in template and "tool_calls" in template

    def generate(
        self, request: Request, options: Mapping[str, Any], show: Callable[[Piece], None], stop: Event
    ) -> Reply:
        body = {**_DEFAULTS, **options, **self._body(request)}
        stream, errors = ChatStream(body), list[Json]()

        def on_event(event: Json) -> bool:
            if error := event.get("error"):
                errors.append(error)
                return True
            # The model may copy an escaped token, and the app must get the text that it gave.
            for piece in stream.pieces(_with_texts(event, lambda text: text.replace(_WORD_JOINER, ""))):
                show(piece)
            return stop.is_set()

        self._server.handle_chat_completions(body, on_event)
        for error in errors:
            if error.get("type") == "exceed_context_size_error":
                tokens, context = error["n_prompt_tokens"], error["n_ctx"]
                raise ModelError(f"the prompt has {tokens} tokens, but the context holds {context}")
            raise ValueError(error.get("message"))
        if (response := stream.response()) is None:
            raise EOFError("the reply broke off")
        return read_chat_completion(response)

    def _body(self, request: Request) -> Json:
        said = {"messages": chat_messages(request, "local", set()), "tools": chat_tools(request.tools)}
        body = _with_texts(encodable(said), partial(self._special.sub, rf"\g<0>{_WORD_JOINER}"))
        if not request.may_call:
            body["tool_choice"] = "none"
        if not request.tools and (schema := strict_answer(request, OPENAI)):
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        return {**body, "stream": True, "stream_options": {"include_usage": True}}


def _start(path: Path, context: int, device: str | None) -> Any:
    xllamacpp = import_extra("xllamacpp", extra="local-cpu")
    settings = xllamacpp.CommonParams()
    settings.model.path = str(path)
    settings.n_ctx, settings.n_parallel, settings.cache_ram_mib = context, 1, _PROMPT_CACHE_MIB
    settings.use_jinja, settings.warmup, settings.ui, settings.verbosity = True, False, False, -1
    settings.prefill_assistant = False  # a last message of the model's is a turn, and no start of the reply
    # Weights are rearranged for the processor, so with the file mapped too they would be in memory twice.
    settings.load_mode = xllamacpp.llama_load_mode.LLAMA_LOAD_MODE_NONE
    if device == "cpu":
        settings.n_gpu_layers, settings.no_op_offload = 0, True
    if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = int(threads)
    # llama.cpp always listens somewhere, though we call it directly. So it gets a socket that is deleted at once.
    with TemporaryDirectory() as private:
        settings.hostnames, settings.api_keys = [os.path.join(private, "s.sock")], [secrets.token_hex()]
        return xllamacpp.Server(settings)


def _special_token_starts(facts: Json) -> re.Pattern[str]:
    """A pattern for the first character of each special token in a text."""
    tokens = zip(facts["tokenizer.ggml.tokens"], facts.get("tokenizer.ggml.token_type", ()), strict=False)
    special = "|".join(re.escape(text) for text, kind in tokens if kind in _SPECIAL_TOKEN_TYPES and text)
    return re.compile(f"(?={special or '(?!)'}).", re.DOTALL)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _metadata(path: Path) -> dict[str, Any]:
    """The keys and values at the start of a GGUF file. The gguf package's reader takes seconds over a vocabulary."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("it is not a GGUF file")
        try:
            _version, _tensors, count = struct.unpack("<IQQ", file.read(20))
            return {_value(file, _STRING): _value(file, _value(file, _UINT32)) for _ in range(count)}
        except struct.error:
            raise ValueError("the GGUF file is not whole") from None


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(_value(file, _LENGTH)).decode(errors="replace")
    if kind == _ARRAY:
        item_kind, count = _value(file, _UINT32), _value(file, _LENGTH)
        return [_value(file, item_kind) for _ in range(count)]
    form = "<" + _NUMBERS[kind]
    return struct.unpack(form, file.read(struct.calcsize(form)))[0]

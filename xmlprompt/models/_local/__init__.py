"""`LocalModel` runs a GGUF model in this process, on llama.cpp."""

import os
import re
import secrets
import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Event, Lock, Thread
from typing import Any

from ...imports import import_extra
from ...messages import ModelError, Reply, Request
from ...schema import OPENAI
from .._chat_completions import ChatStream, chat_messages, chat_tools, read_chat_completion
from .._model import Model, Piece
from .._remote import encodable, strict_answer
from .._streams import Json
from ._files import gguf_file, metadata

_MODULES = ("xllamacpp", "huggingface_hub", "gguf", "filelock")
_OPTIONS = {
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "stop", "logit_bias", "chat_template_kwargs"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
}
_USUAL_CONTEXT = 8192
_PROMPT_CACHE_MIB = 512
_SPECIAL_TOKEN_TYPES = (2, 3)  # GGUF's "unknown" and "control"
_WORD_JOINER = "\u2060"  # inside a special token it has no width, and makes that token plain text


class LocalModel(Model):
    """A chat model that runs in this process. Making one downloads the model if need be, and loads it.

    Args:
        model: A GGUF file, a folder, or a repository on the Hugging Face Hub. Where there are several GGUF files,
            "owner/name:Q8_0" chooses one. Where there is none, some families are converted from safetensors.
        device: "cpu" keeps the model off the GPU. By default llama.cpp uses one if its build can.
        context: The most tokens in a prompt and its reply. By default the model's own limit, up to 8,192.
        max_tokens: The longest reply, in tokens.
        native: Whether calls take the model's own form. By default they do if its chat template has one.
        small: False turns off the checks and the guidance that help a small model.
        progress: Whether to show downloading, converting and loading on stderr.
        **options: llama.cpp's options for sampling, such as `temperature`. Decoding is greedy by default.
    """

    provider = "local"

    def __init__(
        self,
        model: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        *,
        device: str | None = None,
        context: int | None = None,
        max_tokens: int = 512,
        native: bool | None = None,
        small: bool = True,
        progress: bool = True,
        **options: Any,
    ) -> None:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise TypeError(
                f"LocalModel has no option {unknown[0]}=. For sampling it has {', '.join(sorted(_OPTIONS))}."
            )
        if device not in (None, "cpu"):
            raise ValueError('device is "cpu" or None. With None, llama.cpp uses a GPU if its build can.')
        if max_tokens < 1 or (context is not None and context < 1):
            raise ValueError("max_tokens and context must be at least 1.")
        for module in _MODULES:
            import_extra(module, extra="local-cpu")
        self.name, self.small = os.path.expanduser(model), small
        # Reasoning would use up the reply's tokens.
        defaults = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
        self.options = {**defaults, **options, "max_tokens": max_tokens}
        self._lock = Lock()  # Replies take turns: one already uses every core.
        if progress:
            print(f"Loading {self.name} with llama.cpp (a hub model is downloaded the first time)", file=sys.stderr)
        try:
            facts = metadata(path := gguf_file(self.name, progress))
            if not (template := facts.get("tokenizer.chat_template")):
                raise ValueError("it has no chat template, so it is not an instruction-tuned model")
            own_context = facts.get(f"{facts['general.architecture']}.context_length", _USUAL_CONTEXT)
            self._server = _start(path, context or min(own_context, _USUAL_CONTEXT), device)
        except Exception as error:
            raise ModelError(
                f"Could not load {self.name!r}: {error}\nGive a GGUF file or repository of a chat model that fits in "
                "memory. A first use needs the network, and a gated model needs HF_TOKEN."
            ) from error
        if native is None:
            native = "tools" in template and "tool_calls" in template
        self.native = native
        self._special = _special_token_starts(facts)

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it stops the generation."""
        stop, events = Event(), SimpleQueue[Json | None]()
        # A thread of its own holds the lock, so that a stream left half read keeps no other reply waiting for good.
        Thread(target=self._generate, args=(body := self._body(request), events.put, stop)).start()
        try:
            yield from self._read(ChatStream(body), iter(events.get, None))
        finally:
            stop.set()

    def _body(self, request: Request) -> Json:
        said = {"messages": chat_messages(request, self.provider, set()), "tools": chat_tools(request.tools)}
        body = {**self.options, **_with_texts(encodable(said), partial(self._special.sub, rf"\g<0>{_WORD_JOINER}"))}
        if not request.may_call:
            body["tool_choice"] = "none"
        if not request.tools and (schema := strict_answer(request, OPENAI)):
            body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        return {**body, "stream": True, "stream_options": {"include_usage": True}}

    def _read(self, stream: ChatStream, events: Iterator[Json]) -> Iterator[Piece | Reply]:
        for event in events:
            if error := event.get("error"):
                raise self._explained(error)
            # The model may copy an escaped token, and the app must get the text that it gave.
            pieces = stream.add(_with_texts(event, lambda text: text.replace(_WORD_JOINER, "")))
            yield from (piece for piece in pieces if getattr(piece, "text", piece))
        if (response := stream.response()) is None:
            raise self._explained({"message": "the reply broke off"})
        yield read_chat_completion(response)

    def _explained(self, error: Json) -> ModelError:
        if error.get("type") == "exceed_context_size_error":
            return ModelError(
                f"The prompt has {error['n_prompt_tokens']} tokens, but the context of {self.name!r} holds "
                f"{error['n_ctx']}. Shorten the history, the tool list or the tool results, or raise context=.",
                rejected=True,
            )
        return ModelError(
            f"Model {self.name!r} failed to generate: {error.get('message')}. "
            "Check its options, and that memory suffices."
        )

    def _generate(self, body: Json, put: Callable[[Json | None], None], stop: Event) -> None:
        def on_event(event: Json) -> bool:
            put(event)
            return stop.is_set()

        try:
            with self._lock:
                if not stop.is_set():
                    self._server.handle_chat_completions(body, on_event)
        except Exception as error:
            put({"error": {"message": str(error)}})
        finally:
            put(None)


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

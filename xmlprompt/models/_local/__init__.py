"""`LocalModel` runs in this process: on ONNX Runtime where that serves, and otherwise on `transformers`."""

import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any

from ...imports import import_extra
from ...messages import Finish, ModelError, Reply, Request, Usage
from .._model import Model
from .._turns import alternating, merged
from ._engine import SAMPLING_OPTIONS, Engine, PromptEncoder, ReplyDecoder, Unsupported, end_tokens

_ONNX_MODULES = ("onnxruntime", "onnx", "tokenizers", "huggingface_hub", "jinja2")
_TORCH_MODULES = ("torch", "transformers")
_OR_TORCH = "\nA GPU, or a model that is not a Llama, needs the larger 'local' extra: pip install torch transformers"


class LocalModel(Model):
    """A chat model that runs in this process. Making one downloads the model if need be, and loads it.

    With the `local-cpu` extra, a model of the Llama architecture, such as the default, runs on a CPU in 8-bit integers.
    The larger `local` extra adds `transformers`, for a GPU, another architecture, a `dtype` or other options.

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        device: A torch device. By default a GPU if torch has one.
        dtype: A torch dtype or its name, to run the model in on `transformers`. "float32" gives the unrounded model.
        max_tokens: The longest reply, in tokens.
        progress: Whether to show downloading, preparing and loading on stderr.
        **options: `temperature`, `top_k`, `top_p`, `do_sample`, or any other option of `generate`. Decoding is greedy
            unless `temperature` is above 0 or `do_sample` is set.
    """

    provider = "local"

    def __init__(
        self,
        model: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        *,
        device: str | None = None,
        dtype: Any = None,
        max_tokens: int = 512,
        progress: bool = True,
        **options: Any,
    ) -> None:
        self.name = os.path.expanduser(model)
        self._max_tokens = max_tokens
        if not options.get("temperature"):
            options.pop("temperature", None)  # `generate` refuses 0, which everywhere else means greedy.
        self._options = {"do_sample": "temperature" in options, **options}
        self.options = {**self._options, "max_tokens": max_tokens, "dtype": dtype}
        self._lock = Lock()  # Replies take turns: one already uses every core.
        self._engine = _load_engine(self.name, device, dtype, options, progress)
        self._tokenizer = self._engine.tokenizer

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it stops the generation."""
        from concurrent.futures import ThreadPoolExecutor

        messages, stop, pieces = request.as_dicts(), Event(), []
        queue: SimpleQueue[str | None] = SimpleQueue()
        # A thread of its own holds the lock, so that a stream left half read keeps no other reply waiting for good.
        worker = ThreadPoolExecutor(max_workers=1)
        try:
            generation = worker.submit(self._generate, messages, queue.put, stop)
            generation.add_done_callback(lambda _: queue.put(None))
            for piece in iter(queue.get, None):
                pieces.append(piece)
                yield piece
            finish, usage = generation.result()
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(
                f"Model {self.name!r} failed to generate: {error}. Check its options, and that memory suffices."
            ) from error
        finally:
            stop.set()
            worker.shutdown(wait=False)
        yield Reply("".join(pieces), finish, usage)

    def _generate(
        self, messages: list[dict[str, str]], on_text: Callable[[str], None], stop: Event
    ) -> tuple[Finish, Usage]:
        with self._lock:
            if stop.is_set():  # Given up while it waited for its turn.
                return "length", Usage()
            text = self._prompt([self._encoder.escape(message) for message in messages])
            prompt = self._encoder.encode(text)
            limit = self._reply_limit(len(prompt))
            ends = self._engine.end_tokens + end_tokens(self._options.get("eos_token_id"), self._tokenizer)
            if text.rstrip().endswith("<think>"):  # Opened by the template, so the reasoning would pass for prose.
                on_text("<think>")
            reply = ReplyDecoder(self._tokenizer, ends, on_text)
            cached = self._engine.generate(prompt, limit, self._options, reply.add, stop)
            reply.flush()
        cut_off = len(reply.tokens) >= limit and reply.tokens[-1] not in ends
        return "length" if cut_off else "stop", Usage(len(prompt), len(reply.tokens), cached)

    @cached_property
    def _encoder(self) -> PromptEncoder:
        return PromptEncoder(self._tokenizer, self._engine.end_tokens)

    def _prompt(self, messages: list[dict[str, str]]) -> str:
        def render(turns: list[dict[str, str]]) -> str:
            return str(self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

        # A template with no system role either raises or silently leaves the text out.
        with suppress(import_extra("jinja2", extra="local-cpu").TemplateError):
            prompt = render(merged(messages))
            if all(message["content"].strip() in prompt for message in messages if message["role"] == "system"):
                return prompt
        return render(alternating(messages))

    def _reply_limit(self, prompt_tokens: int) -> int:
        if self._max_tokens < 1:
            raise ValueError(f"max_tokens is {self._max_tokens}, but a reply needs at least 1")
        context = self._engine.context
        if context is None:
            return self._max_tokens
        if prompt_tokens >= context:
            raise ModelError(
                f"The prompt has {prompt_tokens} tokens, but the context of {self.name!r} holds {context}. "
                "Shorten the history, the tool list or the tool results, or use a model with a longer context.",
                rejected=True,
            )
        return min(self._max_tokens, context - prompt_tokens)


def _load_engine(name: str, device: str | None, dtype: Any, options: dict[str, Any], progress: bool) -> Engine:
    """ONNX Runtime if it is installed and can do what is asked, and otherwise `transformers`."""
    has_torch = all(map(find_spec, _TORCH_MODULES))
    device = str(device or (_best_device() if has_torch else "cpu"))
    unsupported = [f"{option}=" for option in options if option not in SAMPLING_OPTIONS]
    if dtype:
        unsupported.append("dtype=")
    if device != "cpu":
        unsupported.append(f"device={device!r}")
    if not unsupported and (not has_torch or all(map(find_spec, _ONNX_MODULES))):
        try:
            return _load_onnx(name, progress)
        except Unsupported as error:
            unsupported.append(str(error))
    note = f"\nThe 'local-cpu' extra alone does not support {', '.join(unsupported)}." if unsupported else ""
    for module in _TORCH_MODULES:
        import_extra(module, extra="local", note=note)
    from ._torch import TorchEngine

    with _loading(name, device, "transformers", progress):
        return TorchEngine(name, device, dtype, progress)


def _load_onnx(name: str, progress: bool) -> Engine:
    for module in _ONNX_MODULES:
        import_extra(module, extra="local-cpu", note=_OR_TORCH)
    from ._onnx import OnnxEngine

    with _loading(name, "cpu", "ONNX Runtime", progress):
        return OnnxEngine(name, progress)


@contextmanager
def _loading(name: str, device: str, engine: str, progress: bool) -> Iterator[None]:
    if progress:
        print(f"Loading {name} on {device} with {engine} (a hub model is downloaded the first time)", file=sys.stderr)
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        raise ModelError(
            f"Could not load {name!r} on {device}: {error}\nGive the hub name or the folder of a chat "
            "model that fits in memory. A first use needs the network, and a gated model needs HF_TOKEN."
        ) from error


def _best_device() -> str:
    torch = import_extra("torch", extra="local")
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"

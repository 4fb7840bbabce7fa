"""`LocalModel` runs in this process: a GGUF model on llama.cpp, and safetensors of plain Llama on ONNX Runtime."""

import os
import sys
from collections.abc import Callable, Generator, Mapping
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any, Protocol

from ...imports import import_extra
from ...messages import ModelError, Reply, Request
from .._model import Model, Piece
from ._files import gguf_file

_ONNX_MODULES = ("onnxruntime", "onnx", "tokenizers", "jinja2", "filelock")
_ONNX_OPTIONS = {"temperature", "top_k", "top_p", "do_sample"}
_GGUF_OPTIONS = {
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "stop", "logit_bias", "chat_template_kwargs"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
}


class _Engine(Protocol):
    has_native_calls: bool

    def generate(
        self, request: Request, options: Mapping[str, Any], show: Callable[[Piece], None], stop: Event
    ) -> Reply:
        """Pass on each piece of the reply as it is written, until it ends or `stop` is set.

        Raises ModelError if the prompt is too long for the context.
        """


class LocalModel(Model):
    """A chat model that runs in this process. Making one downloads the model if need be, and loads it.

    Args:
        model: A GGUF file, a folder, or a repository on the Hugging Face Hub. Where there are several GGUF files,
            "owner/name:Q8_0" chooses one. Where there is none, it must be a plain Llama model, as the default is.
        device: "cpu" keeps a GGUF model off the GPU. By default llama.cpp uses one if its build can.
        context: The most tokens in a prompt and its reply. By default the model's own limit, for GGUF up to 8,192.
        max_tokens: The longest reply, in tokens.
        native: Whether calls take the model's own form. By default they do if a GGUF model's chat template has one.
        small: False turns off the checks and the guidance that help a small model.
        progress: Whether to show downloading, preparing and loading on stderr.
        **options: Options for sampling, such as `temperature`. Decoding is greedy by default.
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
        _check_options(options, _ONNX_OPTIONS | _GGUF_OPTIONS, "LocalModel")
        if device not in (None, "cpu"):
            raise ValueError('device is "cpu" or None. With None, a GGUF model uses a GPU if llama.cpp\'s build can.')
        if max_tokens < 1 or (context is not None and context < 1):
            raise ValueError("max_tokens and context must be at least 1.")
        import_extra("huggingface_hub", extra="local-cpu")
        self.name, self.small = os.path.expanduser(model), small
        self.options = {**options, "max_tokens": max_tokens}
        self._lock = Lock()  # Replies take turns: one already uses every core.
        if progress:
            print(f"Loading {self.name} (a hub model is downloaded the first time)", file=sys.stderr)
        try:
            self._engine = _load(self.name, device, context, native, options, progress)
        except (ImportError, _WrongOption):
            raise
        except Exception as error:
            raise ModelError(
                f"Could not load {self.name!r}: {error}\nGive a GGUF file or repository of a chat model that fits in "
                "memory. A first use needs the network, and a gated model needs HF_TOKEN."
            ) from error
        self.native = self._engine.has_native_calls if native is None else native

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it stops the generation."""
        from concurrent.futures import ThreadPoolExecutor

        stop, pieces = Event(), SimpleQueue[Piece | None]()
        # A thread of its own holds the lock, so that a stream left half read keeps no other reply waiting for good.
        worker = ThreadPoolExecutor(max_workers=1)
        try:
            generation = worker.submit(self._generate, request, pieces.put, stop)
            generation.add_done_callback(lambda _: pieces.put(None))
            yield from iter(pieces.get, None)
            yield generation.result()
        finally:
            stop.set()
            worker.shutdown(wait=False)

    def _generate(self, request: Request, show: Callable[[Piece], None], stop: Event) -> Reply:
        with self._lock:
            if stop.is_set():  # given up while it waited for its turn
                return Reply("", "length")
            try:
                return self._engine.generate(request, self.options, show, stop)
            except ModelError as error:
                advice = "Shorten the history, the tool list or the tool results, or use a longer context."
                raise ModelError(f"Model {self.name!r} can't reply: {error}. {advice}", rejected=True) from None
            except Exception as error:
                advice = "Check its options, and that memory suffices."
                raise ModelError(f"Model {self.name!r} failed to generate: {error}. {advice}") from error


class _WrongOption(TypeError):
    pass


def _check_options(options: dict[str, Any], known: set[str], subject: str) -> None:
    if unknown := sorted(options.keys() - known):
        raise _WrongOption(f"{subject} has no option {unknown[0]}=. For sampling it has {', '.join(sorted(known))}.")


def _load(
    name: str, device: str | None, context: int | None, native: bool | None, options: dict[str, Any], progress: bool
) -> _Engine:
    if path := gguf_file(name, progress):
        from ._llama_cpp import LlamaCppEngine

        _check_options(options, _GGUF_OPTIONS, "A GGUF model")
        return LlamaCppEngine(path, context, device, native)
    _check_options(options, _ONNX_OPTIONS, "A model with no GGUF file")
    if native:
        raise _WrongOption("native=True needs a GGUF model.")
    for module in _ONNX_MODULES:
        import_extra(module, extra="local-cpu")
    from ._onnx import OnnxEngine

    return OnnxEngine(name, context, progress)

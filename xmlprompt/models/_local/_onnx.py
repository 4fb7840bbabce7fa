"""The engine for plain Llama models with no GGUF file: 8-bit integers on ONNX Runtime.

llama.cpp's wheel uses no AVX-512, and with it the default model reads a prompt at less than half this speed.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import onnxruntime

from ...messages import Finish, ModelError, Reply, Request, Usage
from ._convert import Checkpoint, converted
from ._tokens import ChatTokenizer, ReplyDecoder

Options = Mapping[str, Any]

_READ_AT_ONCE = 128  # This bounds the working memory, and the wait for a reply to stop.
_GROWTH = 128  # Room is added this many tokens at a time.
_MOST_BYTES = 640 * 2**20  # Older prefixes are dropped to stay under this. The one in use may outgrow it.
_MOST_PREFIXES = 4


@dataclass(eq=False)
class Prefix:
    """Tokens that the model has read, and their keys and values: arrays of shape (1, heads, capacity, head size)."""

    tokens: list[int]
    arrays: list[Any]


class OnnxEngine:
    has_native_calls = False

    def __init__(self, name: str, context: int | None, progress: bool) -> None:
        checkpoint = Checkpoint(name, progress)
        config = checkpoint.config
        self._tokenizer = ChatTokenizer(checkpoint.folder, (checkpoint.generation or config).get("eos_token_id"))
        try:
            graph = converted(checkpoint, progress)
        except OSError as error:
            raise OSError(f"{error}\nTo prepare its weights in another folder, set HF_ASSETS_CACHE.") from error
        self._session = _open_session(graph)
        longest = config["max_position_embeddings"]
        self._context: int = min(context or longest, longest)
        self._defaults = {"temperature": 1.0, "top_k": 50, "top_p": 1.0} | checkpoint.generation  # as in transformers
        self._prefixes = Prefixes(2 * config["num_hidden_layers"], config["num_key_value_heads"], config["head_dim"])

    def generate(self, request: Request, options: Options, show: Callable[[str], None], stop: Event) -> Reply:
        text = self._tokenizer.prompt(request.as_dicts())
        prompt = self._tokenizer.encode(text)
        if len(prompt) >= self._context:
            raise ModelError(f"the prompt has {len(prompt)} tokens, but the context holds {self._context}")
        limit = min(options["max_tokens"], self._context - len(prompt))
        pieces: list[str] = []

        def on_text(piece: str) -> None:
            pieces.append(piece)
            show(piece)

        if text.rstrip().endswith("<think>"):  # Opened by the template, so the reasoning would pass for prose.
            on_text("<think>")
        prefix, decoder = self._prefixes.start(prompt), ReplyDecoder(self._tokenizer, on_text)
        known, written = len(prefix.tokens), 0
        finish: Finish = "length"
        for token in islice(self._next_tokens(prefix, prompt[known:], options, stop), limit):
            written += 1
            if token in self._tokenizer.end_tokens:
                finish = "stop"
                break
            decoder.add(token)
        decoder.flush()
        return Reply("".join(pieces), finish, Usage(len(prompt), written, known))

    def _next_tokens(self, prefix: Prefix, unread: list[int], options: Options, stop: Event) -> Iterator[int]:
        is_sampled = options.get("do_sample", bool(options.get("temperature")))
        while not stop.is_set():
            logits = self._read(prefix, unread[:_READ_AT_ONCE])
            unread = unread[_READ_AT_ONCE:]
            if not unread:
                token = sample(logits, {**self._defaults, **options}) if is_sampled else int(logits.argmax())
                yield token
                unread = [token]

    def _read(self, prefix: Prefix, tokens: list[int]) -> Any:
        """Add the tokens to the prefix, and return the logits of the token that follows."""
        length = len(prefix.tokens) + len(tokens)
        self._prefixes.reserve(length)
        binding = self._session.io_binding()
        binding.bind_cpu_input("tokens", np.array([tokens], np.int64))
        binding.bind_cpu_input("length", np.array([length], np.int32))
        binding.bind_output("logits")
        for number, array in enumerate(prefix.arrays):
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            binding.bind_ortvalue_input(f"past.{number}", shared)
            binding.bind_ortvalue_output(f"present.{number}", shared)
        self._session.run_with_iobinding(binding)
        prefix.tokens += tokens
        return binding.get_outputs()[0].numpy().ravel().copy()


def sample(logits: Any, options: dict[str, Any]) -> int:
    """Draw a token by `temperature`, from the `top_k` likeliest, and of those the fewest that add up to `top_p`."""
    temperature, top_k, top_p = options["temperature"] or 1, options["top_k"] or len(logits), options["top_p"]
    if temperature < 0 or top_k < 0 or not 0 <= (top_p or 0) <= 1:
        raise ValueError("temperature and top_k may not be negative, and top_p is from 0 to 1")
    likeliest = np.argsort(-logits)[:top_k]
    weights = np.exp((logits[likeliest].astype(np.float64) - logits.max()) / temperature)
    if top_p is not None:
        weights = weights[: np.searchsorted(weights.cumsum(), top_p * weights.sum()) + 1]
    return int(likeliest[np.random.choice(len(weights), p=weights / weights.sum())])


def _open_session(graph: Path) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # Failures are raised, so they need not be printed too.
    settings.enable_mem_pattern = False  # A plan for each length of input would only add memory.
    threads = os.environ.get("OMP_NUM_THREADS", "")  # Numpy follows it, but ONNX Runtime does not.
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    try:
        return onnxruntime.InferenceSession(str(graph), settings, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ValueError(f"{error}\nIf its prepared weights are damaged, delete {graph.parent}") from error


class Prefixes:
    """Several prefixes, since a chat moves between prompts: with tools, without them, and questions for a value."""

    def __init__(self, arrays: int, heads: int, head_size: int) -> None:
        self._empty = Prefix([], [np.zeros((1, heads, 0, head_size), np.float32)] * arrays)
        self._token_bytes = arrays * heads * head_size * 4
        self._kept: list[Prefix] = []  # The one in use is last.

    def start(self, prompt: list[int]) -> Prefix:
        """The longest known start of `prompt`, short of its last token, which must be read to predict the next."""
        best = max([self._empty, *self._kept], key=lambda prefix: _shared_length(prefix.tokens, prompt))
        shared = _shared_length(best.tokens, prompt[:-1])
        if 2 * shared > len(best.tokens):  # Mostly the same, so the rest is not worth keeping.
            self._kept.remove(best)
            arrays = best.arrays
        else:
            arrays = [array[:, :, :shared] for array in best.arrays]  # `reserve` copies them, as the prompt is longer.
        self._kept.append(Prefix(prompt[:shared], arrays))
        self.reserve(len(prompt))
        return self._kept[-1]

    def reserve(self, length: int) -> None:
        """Make room for `length` tokens in the prefix that is in use."""
        arrays = self._kept[-1].arrays
        capacity = arrays[0].shape[2]
        added = 0 if length <= capacity else length - capacity + _GROWTH
        while len(self._kept) > _MOST_PREFIXES or (len(self._kept) > 1 and self._bytes(added) > _MOST_BYTES):
            del self._kept[0]
        if added:
            prefix = self._kept.pop()  # If memory runs out, a half-copied prefix is not kept.
            for number, array in enumerate(arrays):  # One by one, so that they never all exist twice.
                arrays[number] = _enlarged(array, capacity + added)
            self._kept.append(prefix)

    def _bytes(self, added_tokens: int) -> int:
        return self._token_bytes * (added_tokens + sum(int(prefix.arrays[0].shape[2]) for prefix in self._kept))


def _enlarged(array: Any, capacity: int) -> Any:
    """A copy with more room, in mapped memory: that goes back to the system when dropped, which malloc's may not."""
    _, heads, length, head_size = array.shape
    memory = mmap.mmap(-1, heads * capacity * head_size * array.itemsize, access=mmap.ACCESS_COPY)
    larger = np.frombuffer(memory, array.dtype).reshape(1, heads, capacity, head_size)
    larger[:, :, :length] = array
    return larger


def _shared_length(one: list[int], other: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))

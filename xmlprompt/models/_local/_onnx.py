"""The engine for CPUs: a Llama model in 8-bit integers, on ONNX Runtime and a CPU."""

import os
from collections.abc import Callable
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import onnxruntime

from ._checkpoint import Checkpoint
from ._convert import converted
from ._engine import end_tokens
from ._prefixes import Prefix, Prefixes
from ._tokenizer import ChatTokenizer

_READ_AT_ONCE = 128  # This bounds the working memory, and the wait for a reply to stop.


class OnnxEngine:
    def __init__(self, name: str, progress: bool) -> None:
        checkpoint = Checkpoint(name, progress)
        config = checkpoint.config
        self.tokenizer = ChatTokenizer(checkpoint.folder)
        try:
            graph = converted(checkpoint, progress)
        except OSError as error:
            raise OSError(f"{error}\nTo prepare its weights in another folder, set HF_ASSETS_CACHE.") from error
        self._session = _open_session(graph)
        self.context: int | None = config["max_position_embeddings"]
        self.end_tokens = end_tokens((checkpoint.generation or config).get("eos_token_id"), self.tokenizer)
        self._defaults = {"temperature": 1.0, "top_k": 50, "top_p": 1.0} | checkpoint.generation  # as in `generate`
        self._prefixes = Prefixes(2 * config["num_hidden_layers"], config["num_key_value_heads"], config["head_dim"])

    def generate(
        self, prompt: list[int], limit: int, options: dict[str, Any], on_token: Callable[[int], None], stop: Event
    ) -> int:
        options = self._defaults | options
        prefix = self._prefixes.start(prompt)
        known = len(prefix.tokens)
        unread, written = prompt[known:], 0
        while written < limit and not stop.is_set():
            logits = self._read(prefix, unread[:_READ_AT_ONCE])
            unread = unread[_READ_AT_ONCE:]
            if not unread:
                token = sample(logits, options) if options["do_sample"] else int(logits.argmax())
                on_token(token)
                if token in self.end_tokens:
                    break
                unread, written = [token], written + 1
        return known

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
    threads = os.environ.get("OMP_NUM_THREADS", "")  # Torch and numpy follow it, but ONNX Runtime does not.
    settings.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    try:
        return onnxruntime.InferenceSession(str(graph), settings, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ValueError(f"{error}\nIf its prepared weights are damaged, delete {graph.parent}") from error

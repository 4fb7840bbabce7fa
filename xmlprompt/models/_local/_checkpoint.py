"""Finding and reading a Llama model in the Hugging Face layout, without torch."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download, utils

from ._engine import SAMPLING_OPTIONS, Unsupported

# Settings that change a model's arithmetic, each with the only value that the graph is built for.
_PLAIN_LLAMA = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "quantization_config": None,
    "rope_scaling": None,
    "rope_type": "default",
    "partial_rotary_factor": 1,
}
# Entries of generation_config.json that the engine follows, or that do not bear on a reply.
_KNOWN_GENERATION = SAMPLING_OPTIONS | {
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("_from_model_config", "transformers_version", "output_attentions", "output_hidden_states"),
}
_SETTINGS_FILES = [
    *("config.json", "generation_config.json", "adapter_config.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
]
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Checkpoint:
    """A model's files, downloaded if need be. Its settings are checked before its weights are downloaded."""

    def __init__(self, name: str, progress: bool) -> None:
        self.name = name
        self.folder = _fetch(name, _SETTINGS_FILES, progress=False)
        if (self.folder / "adapter_config.json").exists():
            raise Unsupported("models with adapters")
        self.config = _llama_config(read_json(self.folder / "config.json"))
        self.generation = read_json(self.folder / "generation_config.json", optional=True)
        if unknown := sorted(self.generation.keys() - _KNOWN_GENERATION):
            raise Unsupported(f"models that set {', '.join(unknown)}")
        if not (self.folder / "tokenizer.json").exists():
            raise Unsupported("models with no tokenizer.json")

        index = read_json(self.folder / "model.safetensors.index.json", optional=True)
        names = sorted(set(index["weight_map"].values())) if index else ["model.safetensors"]
        if not all((self.folder / each).exists() for each in names):
            self.folder = _fetch(name, [*_SETTINGS_FILES, *names], progress)
        self._files = [self.folder / each for each in names]
        if not all(path.exists() for path in self._files):
            raise Unsupported("models with no safetensors weights")
        self._tensors = {tensor: (path, entry) for path in self._files for tensor, entry in _header(path).items()}
        if "model.embed_tokens.weight" not in self._tensors:
            raise Unsupported("models whose weights have other names than Llama's")
        if unknown := sorted({entry["dtype"] for _, entry in self._tensors.values()} - _STORED_AS.keys()):
            raise Unsupported(f"weights of type {', '.join(unknown)}")

    def fingerprint(self) -> str:
        """A short text that changes when the weights or their configuration do."""
        facts: list[object] = [self.config]
        for path in self._files:
            if path.resolve().parent.name == "blobs":  # The hub's cache names a file after its content.
                facts.append(path.resolve().name)
            else:
                facts.append([str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns])
        return sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def shape(self, tensor: str) -> list[int]:
        return list(self._tensors[tensor][1]["shape"])

    def read(self, tensor: str) -> Any:
        """One tensor as float32."""
        path, entry = self._tensors[tensor]
        values = np.fromfile(path, _STORED_AS[entry["dtype"]], math.prod(entry["shape"]), offset=entry["start"])
        if entry["dtype"] == "BF16":  # Numpy has no such type. It is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(entry["shape"])


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    return {} if optional and not path.exists() else dict(json.loads(path.read_bytes()))


def _llama_config(stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("model_type") != "llama":
        raise Unsupported(f"{stored.get('model_type')} models")
    defaults = {"rope_theta": 10_000, "rms_norm_eps": 1e-6, "max_position_embeddings": 2048}
    config = defaults | stored | (stored.get("rope_parameters") or {})
    for setting, plain in _PLAIN_LLAMA.items():
        if config.get(setting, plain) != plain:
            raise Unsupported(f"models that set {setting}")
    config["num_key_value_heads"] = config.get("num_key_value_heads") or config["num_attention_heads"]
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if config["head_dim"] % 16:
        raise Unsupported(f"attention heads of size {config['head_dim']}")
    return config


def _header(path: Path) -> dict[str, Any]:
    """Each tensor's type, shape and first byte in a safetensors file."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length < path.stat().st_size:
            raise ValueError(f"{path} is not a whole safetensors file")
        entries = json.loads(file.read(length))
    entries.pop("__metadata__", None)
    return {name: {**entry, "start": 8 + length + entry["data_offsets"][0]} for name, entry in entries.items()}


def _fetch(name: str, files: list[str], progress: bool) -> Path:
    if Path(name).is_dir():
        return Path(name)
    with _download_bars(progress):
        return Path(str(snapshot_download(name, allow_patterns=files)))


@contextmanager
def _download_bars(shown: bool) -> Iterator[None]:
    hide = not shown and not utils.are_progress_bars_disabled()
    if hide:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if hide:
            utils.enable_progress_bars()

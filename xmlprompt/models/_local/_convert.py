"""Converting a Llama model from the Hugging Face layout, once, to an ONNX graph whose products are of 8-bit integers.

A few of a language model's activations are hundreds of times the rest, and rounding them all to one scale garbles its
replies. So each product's input is first turned by a Hadamard matrix, which spreads those few over their neighbours,
and the weights are turned to match. The product is unchanged, and one scale for each token and output then suffices.
"""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from onnx import TensorProto, helper, numpy_helper
from tqdm import tqdm

from ._files import fetch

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
_KNOWN_GENERATION = {
    *("do_sample", "temperature", "top_k", "top_p"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "max_length", "max_new_tokens", "use_cache"),
    *("_from_model_config", "transformers_version", "output_attentions", "output_hidden_states"),
}
_SETTINGS_FILES = [
    *("config.json", "generation_config.json", "adapter_config.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
]
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_FORMAT = 1  # Raise this when the graph or its files change, so that models are converted again.
_ROTATED_TOGETHER = 128
# Processors without VNNI add two products in 16 bits, which 2 * 255 * 64 just fits.
_LARGEST_WEIGHT = 64
_CONTRIB = "com.microsoft"


class Checkpoint:
    """A model's files, downloaded if need be. Its settings are checked before its weights are downloaded."""

    def __init__(self, name: str, progress: bool) -> None:
        self.name = name
        self.folder = fetch(name, _SETTINGS_FILES, progress=False)
        if (self.folder / "adapter_config.json").exists():
            raise unsupported("models with adapters")
        self.config = _llama_config(read_json(self.folder / "config.json"))
        self.generation = read_json(self.folder / "generation_config.json", optional=True)
        if unknown := sorted(self.generation.keys() - _KNOWN_GENERATION):
            raise unsupported(f"models that set {', '.join(unknown)}")
        if not (self.folder / "tokenizer.json").exists():
            raise unsupported("models with no tokenizer.json")

        index = read_json(self.folder / "model.safetensors.index.json", optional=True)
        names = sorted(set(index["weight_map"].values())) if index else ["model.safetensors"]
        if not all((self.folder / each).exists() for each in names):
            self.folder = fetch(name, [*_SETTINGS_FILES, *names], progress)
        self._files = [self.folder / each for each in names]
        if not all(path.exists() for path in self._files):
            raise unsupported("models with no safetensors weights")
        self._tensors = {tensor: (path, entry) for path in self._files for tensor, entry in _header(path).items()}
        if "model.embed_tokens.weight" not in self._tensors:
            raise unsupported("models whose weights have other names than Llama's")
        if unknown := sorted({entry["dtype"] for _, entry in self._tensors.values()} - _STORED_AS.keys()):
            raise unsupported(f"weights of type {', '.join(unknown)}")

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


def unsupported(what: str) -> ValueError:
    return ValueError(f"it has no GGUF file, which is needed for {what}")


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    return {} if optional and not path.exists() else dict(json.loads(path.read_bytes()))


def _llama_config(stored: dict[str, Any]) -> dict[str, Any]:
    if stored.get("model_type") != "llama":
        raise unsupported(f"{stored.get('model_type')} models")
    defaults = {"rope_theta": 10_000, "rms_norm_eps": 1e-6, "max_position_embeddings": 2048}
    config = defaults | stored | (stored.get("rope_parameters") or {})
    for setting, plain in _PLAIN_LLAMA.items():
        if config.get(setting, plain) != plain:
            raise unsupported(f"models that set {setting}")
    config["num_key_value_heads"] = config.get("num_key_value_heads") or config["num_attention_heads"]
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if config["head_dim"] % 16:
        raise unsupported(f"attention heads of size {config['head_dim']}")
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


class LlamaGraph:
    """The graph, and in `files` a function for each of its weight files that gives the arrays to write there.

    It takes `tokens`, their count with all earlier tokens as `length`, and `past.N`: each layer's keys and values.
    It gives the last token's `logits`, and each `present.N`, which is meant to share the memory of `past.N`.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.files: dict[str, Callable[[], list[Any]]] = {}
        self._checkpoint, self._config = checkpoint, checkpoint.config
        self._nodes: list[Any] = []
        self._tensors: dict[str, Any] = {}

        hidden = self._embedding()
        for layer in range(self._config["num_hidden_layers"]):
            hidden = self._node("Add", hidden, self._attention(hidden, layer))
            hidden = self._node("Add", hidden, self._feed_forward(hidden, layer))
        last = self._node("Gather", hidden, self._constant("last", [-1], np.int64), axis=1)
        head = "model.embed_tokens" if self._config.get("tie_word_embeddings") else "lm_head"
        logits = self._linear(self._quantized(self._norm(last, "model.norm"), head), head)
        self._nodes.append(helper.make_node("Identity", [logits], ["logits"]))

    def serialized(self) -> bytes:
        declare, config = helper.make_tensor_value_info, self._config
        shape = [1, config["num_key_value_heads"], "capacity", config["head_dim"]]
        inputs = [declare("tokens", TensorProto.INT64, [1, "count"]), declare("length", TensorProto.INT32, [1])]
        outputs = [declare("logits", TensorProto.FLOAT, None)]
        for number in range(2 * config["num_hidden_layers"]):
            inputs.append(declare(f"past.{number}", TensorProto.FLOAT, shape))
            outputs.append(declare(f"present.{number}", TensorProto.FLOAT, None))
        graph = helper.make_graph(self._nodes, "llama", inputs, outputs, list(self._tensors.values()))
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(helper.make_model(graph, ir_version=8, opset_imports=versions).SerializeToString())

    def _embedding(self) -> str:
        tensor = "model.embed_tokens.weight"
        self.files["embedding"] = lambda: [self._checkpoint.read(tensor).astype(np.float16)]
        table = self._stored("embedding", 0, self._checkpoint.shape(tensor), np.float16)
        return self._node("Cast", self._node("Gather", table, "tokens"), to=TensorProto.FLOAT)

    def _attention(self, hidden: str, layer: int) -> str:
        name = f"model.layers.{layer}.self_attn"
        normed = self._quantized(self._norm(hidden, f"model.layers.{layer}.input_layernorm"), f"{name}.q_proj")
        projected = [self._linear(normed, f"{name}.{part}_proj") for part in "qkv"]
        last_position = self._node("Sub", "length", self._constant("one", 1, np.int32))
        keys, values = 2 * layer, 2 * layer + 1
        self._nodes.append(
            helper.make_node(
                "GroupQueryAttention",
                [*projected, f"past.{keys}", f"past.{values}", last_position, "length", *self._rotary_tables()],
                [name, f"present.{keys}", f"present.{values}"],
                domain=_CONTRIB,
                num_heads=self._config["num_attention_heads"],
                kv_num_heads=self._config["num_key_value_heads"],
                do_rotary=1,
            )
        )
        return self._linear(self._quantized(name, f"{name}.o_proj"), f"{name}.o_proj")

    def _rotary_tables(self) -> list[str]:
        if "cos" not in self._tensors:
            size = self._config["head_dim"]
            speeds = float(self._config["rope_theta"]) ** (-np.arange(0, size, 2) / size)
            angles = np.outer(np.arange(self._config["max_position_embeddings"]), speeds)
            self._constant("cos", np.cos(angles))
            self._constant("sin", np.sin(angles))
        return ["cos", "sin"]

    def _feed_forward(self, hidden: str, layer: int) -> str:
        name = f"model.layers.{layer}.mlp"
        normed = self._norm(hidden, f"model.layers.{layer}.post_attention_layernorm")
        inputs = self._quantized(normed, f"{name}.up_proj")
        gate, up = self._linear(inputs, f"{name}.gate_proj"), self._linear(inputs, f"{name}.up_proj")
        gated = self._node("Mul", self._node("Mul", gate, self._node("Sigmoid", gate)), up)
        return self._linear(self._quantized(gated, f"{name}.down_proj"), f"{name}.down_proj")

    def _norm(self, hidden: str, name: str) -> str:
        weight = self._constant(name, self._checkpoint.read(f"{name}.weight"))
        return self._node("SimplifiedLayerNormalization", hidden, weight, epsilon=float(self._config["rms_norm_eps"]))

    def _quantized(self, values: str, linear: str) -> tuple[str, str]:
        """The input of a linear layer, rotated and rounded to bytes, and the scale of each token."""
        width = self._checkpoint.shape(f"{linear}.weight")[1]
        rotation = _rotation(width)
        groups = self._node("Reshape", values, self._constant(f"groups.{width}", [-1, len(rotation)], np.int64))
        rotated = self._node("MatMul", groups, self._constant(f"rotation.{width}", rotation))
        rows = self._node("Reshape", rotated, self._constant(f"rows.{width}", [1, -1, width], np.int64))
        largest = self._node("ReduceMax", self._node("Abs", rows), axes=[-1])
        scale = self._node("Add", largest, self._constant("tiny", 1e-20))
        step, zero = self._constant("step", 1 / 127), self._constant("zero", 128, np.uint8)
        return self._node("QuantizeLinear", self._node("Div", rows, scale), step, zero), scale

    def _linear(self, quantized: tuple[str, str], name: str) -> str:
        outputs, width = self._checkpoint.shape(f"{name}.weight")
        self.files[name] = partial(_quantized_weights, self._checkpoint, f"{name}.weight")
        scales = self._stored(name, 0, [outputs], np.float32)
        weights = self._stored(name, 4 * outputs, [width, outputs], np.int8)
        values, token_scales = quantized
        product = self._node("MatMulIntegerToFloat", values, weights, "step", scales, "zero", domain=_CONTRIB)
        return self._node("Mul", product, token_scales)

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"{operator}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, name: str, values: Any, dtype: Any = np.float32) -> str:
        self._tensors[name] = numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def _stored(self, file: str, offset: int, shape: list[int], dtype: Any) -> str:
        """Declare a tensor whose values are in one of `files`."""
        name, element = f"{file}.{offset}", np.dtype(dtype)
        tensor = TensorProto(name=name, dims=shape, data_type=helper.np_dtype_to_tensor_dtype(element))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": file, "offset": offset, "length": math.prod(shape) * element.itemsize}.items():
            tensor.external_data.add(key=key, value=str(value))
        self._tensors[name] = tensor
        return name


def _rotation(width: int) -> Any:
    """The orthonormal Hadamard matrix for groups of a row of this width."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, _ROTATED_TOGETHER):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def _quantized_weights(checkpoint: Checkpoint, tensor: str) -> list[Any]:
    """The scale of each output, and the weights: rotated, rounded, and with a column for each output."""
    weights = checkpoint.read(tensor)
    rotation = _rotation(weights.shape[1])
    weights = (weights.reshape(-1, len(rotation)) @ rotation).reshape(weights.shape)
    scales = np.abs(weights).max(axis=1) / _LARGEST_WEIGHT + 1e-20
    weights /= scales[:, None]
    return [scales.astype(np.float32), np.ascontiguousarray(np.rint(weights, out=weights).astype(np.int8).T)]


def converted(checkpoint: Checkpoint, progress: bool) -> Path:
    """The path of the model's graph. It is written last, so if it exists the conversion is whole."""
    label = re.sub(r"[^\w.-]", "_", Path(checkpoint.name).resolve().name)
    folder: Path = cached_assets_path("xmlprompt", f"onnx-{_FORMAT}", f"{label}-{checkpoint.fingerprint()}")
    graph = folder / "model.onnx"
    if not graph.exists():
        if progress:
            print(f"Preparing its weights, this once, in {folder}", file=sys.stderr)
        with FileLock(folder / "lock"):  # The system releases it if this process is killed.
            if not graph.exists():
                _convert(LlamaGraph(checkpoint), graph, progress)
    return graph


def _convert(graph: LlamaGraph, path: Path, progress: bool) -> None:
    missing = [name for name in graph.files if not path.with_name(name).exists()]
    total = len(graph.files)
    for name in tqdm(missing, initial=total - len(missing), total=total, unit="file", disable=not progress):
        _write_whole(path.with_name(name), graph.files[name]())
    _write_whole(path, [graph.serialized()])


def _write_whole(path: Path, buffers: Iterable[Any]) -> None:
    """Write a file that either is whole or does not exist, even after a power cut."""
    draft = path.with_name("draft")
    with draft.open("wb") as file:
        file.writelines(buffers)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)

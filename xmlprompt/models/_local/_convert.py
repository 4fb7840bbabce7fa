"""Converting safetensors weights to a GGUF file, once. Only the Llama layout and two near relatives are known."""

import json
import math
from hashlib import sha256
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from filelock import FileLock
from huggingface_hub import cached_assets_path
from tqdm import tqdm

_FORMAT = 2  # Raise this when the output changes, so that models are converted again.
_ARCHITECTURES = {"llama": "LLAMA", "smollm3": "SMOLLM3", "granite": "GRANITE"}
# Settings that change a model's arithmetic, each with the only value that is converted.
_PLAIN = {
    **{"hidden_act": "silu", "attention_bias": False, "mlp_bias": False, "quantization_config": None},
    **{"rope_scaling": None, "rope_type": "default", "partial_rotary_factor": 1},
}
# llama.cpp's name for each way to split text before it is tokenised.
_SPLITTING = {
    "ByteLevel": "gpt-2",
    "Digits ByteLevel": "smollm",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+ ByteLevel": "llama-bpe",
}
_SETTINGS = {
    "num_hidden_layers": "add_block_count",
    "max_position_embeddings": "add_context_length",
    "hidden_size": "add_embedding_length",
    "intermediate_size": "add_feed_forward_length",
    "num_attention_heads": "add_head_count",
    "num_key_value_heads": "add_head_count_kv",
    "rope_theta": "add_rope_freq_base",
    "rms_norm_eps": "add_layer_norm_rms_eps",
    "attention_multiplier": "add_attention_scale",
    "embedding_multiplier": "add_embedding_scale",
    "residual_multiplier": "add_residual_scale",
    "logits_scaling": "add_logit_scale",
    "bos_token_id": "add_bos_token_id",
}
_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_FEW_WEIGHTS = 5 * 10**8  # a smaller model loses too much by rounding, and saves little


def check_convertible(folder: Path) -> None:
    config = _config(folder)
    obstacles = [setting for setting, plain in _PLAIN.items() if config.get(setting, plain) != plain]
    if config.get("model_type") not in _ARCHITECTURES:
        obstacles = [f"model type, {config.get('model_type')}"]
    elif config.get("head_dim") not in (None, config["hidden_size"] // config["num_attention_heads"]):
        obstacles.append("head_dim")
    elif (folder / "adapter_config.json").exists():
        obstacles.append("adapter")
    elif not (folder / "tokenizer.json").exists() or not _splitting(_json(folder / "tokenizer.json")):
        obstacles.append("tokenizer")
    if obstacles:
        raise ValueError(f"it has no GGUF file, and can't be converted here because of its {' and '.join(obstacles)}")


def converted(folder: Path, name: str, progress: bool) -> Path:
    """The converted file. Processes that start together share one conversion."""
    if not (weights := sorted(folder.glob("model*.safetensors"))):
        raise ValueError("it has neither a GGUF file nor safetensors weights")
    facts: list[object] = [_FORMAT]
    for path in [*weights, *sorted(folder.glob("*config.json")), *folder.glob("*.jinja"), folder / "tokenizer.json"]:
        facts += [str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns]
    fingerprint = sha256(json.dumps(facts).encode()).hexdigest()[:16]
    target = Path(cached_assets_path("xmlprompt", Path(name).name or "model", fingerprint), "model.gguf")
    if not target.exists():
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                _write(folder, weights, unfinished := target.with_suffix(".part"), progress)
                unfinished.replace(target)
    return target


def _write(folder: Path, weights: list[Path], target: Path, progress: bool) -> None:
    config = _config(folder)
    architecture = gguf.MODEL_ARCH[_ARCHITECTURES[config["model_type"]]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    for setting, add in _SETTINGS.items():
        if config.get(setting) is not None:
            getattr(writer, add)(config[setting])
    _add_tokenizer(writer, folder, config["vocab_size"])

    tensors = {name: entry for path in weights for name, entry in _tensors_in(path).items()}
    is_tiny = sum(math.prod(entry["shape"]) for entry in tensors.values()) < _FEW_WEIGHTS
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, entry in tqdm(tensors.items(), desc="Converting to GGUF", unit="tensor", disable=not progress):
        values = _read(entry)
        if name.endswith("q_proj.weight"):
            values = _in_rotary_pairs(values, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            values = _in_rotary_pairs(values, config.get("num_key_value_heads") or config["num_attention_heads"])
        if values.ndim == 1:
            kind = gguf.GGMLQuantizationType.F32
        elif is_tiny:
            kind = gguf.GGMLQuantizationType.F16
        elif ".layers." not in name:  # the first and the last layer matter most
            kind = gguf.GGMLQuantizationType.Q8_0
        else:
            kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, folder: Path, size: int) -> None:
    tokenizer, settings = _json(folder / "tokenizer.json"), _json(folder / "tokenizer_config.json")
    tokens, kinds = [f"[unused {number}]" for number in range(size)], [gguf.TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitting(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    end = settings["eos_token"]
    writer.add_eos_token_id(tokens.index(end if isinstance(end, str) else end["content"]))
    writer.add_add_bos_token(False)  # a chat template writes it
    template = folder / "chat_template.jinja"
    writer.add_chat_template(template.read_text("utf-8") if template.exists() else settings.get("chat_template", ""))


def _splitting(tokenizer: dict[str, Any]) -> str | None:
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = [
        step.get("pattern", {}).get("Regex") or step.get("type", "") for step in whole.get("pretokenizers", [whole])
    ]
    return _SPLITTING.get(" ".join(steps))


def _config(folder: Path) -> dict[str, Any]:
    config = _json(folder / "config.json")
    return config | (config.get("rope_parameters") or {})


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _tensors_in(path: Path) -> dict[str, Any]:
    """Each tensor's type, shape, file and first byte."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length < path.stat().st_size:
            raise ValueError(f"{path} is not a whole safetensors file")
        entries = json.loads(file.read(length))
    return {
        name: {**entry, "path": path, "start": 8 + length + entry["data_offsets"][0]}
        for name, entry in entries.items()
        if name.endswith(".weight")
    }


def _read(entry: dict[str, Any]) -> Any:
    values = np.fromfile(entry["path"], _STORED_AS[entry["dtype"]], math.prod(entry["shape"]), offset=entry["start"])
    if entry["dtype"] == "BF16":  # Numpy has no such type. It is the upper half of a float32.
        values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
    return values.astype(np.float32, copy=False).reshape(entry["shape"])


def _in_rotary_pairs(rows: Any, heads: int) -> Any:
    """Hugging Face rotates each row of a head's first half with one of its second. llama.cpp rotates neighbours."""
    order = np.arange(len(rows)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return rows[order.ravel()]

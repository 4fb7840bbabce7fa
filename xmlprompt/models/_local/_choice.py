"""Choosing the engine for a model and its arguments, and loading it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from ...imports import import_extra
from ...messages import ModelError
from ._engine import SAMPLING_OPTIONS, Engine, Unsupported

_ONNX_MODULES = ("onnxruntime", "onnx", "tokenizers", "huggingface_hub", "jinja2")
_TORCH_MODULES = ("torch", "transformers")
_OR_TORCH = "\nA GPU, or a model that is not a Llama, needs the larger 'local' extra: pip install torch transformers"


def load_engine(name: str, device: str | None, dtype: Any, options: dict[str, Any], progress: bool) -> Engine:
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

"""Converting a checkpoint for ONNX Runtime, once, into a folder of the Hugging Face cache."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import cached_assets_path
from tqdm import tqdm

from ._checkpoint import Checkpoint
from ._graph import LlamaGraph

_FORMAT = 1  # Raise this when the graph or its files change, so that models are converted again.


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

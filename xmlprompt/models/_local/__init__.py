"""A model that runs in this process: on ONNX Runtime where that serves, and otherwise on `transformers`."""

from ._model import LocalModel

__all__ = ["LocalModel"]

"""Chat models. Any callable from messages to text is one; these add async and streaming."""

from ._seam import ModelError, Reply, Usage

__all__ = ["ModelError", "Reply", "Usage"]

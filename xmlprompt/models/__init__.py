"""Chat models. Any callable from messages to text is one; these add async and streaming."""

from ._anthropic import AnthropicModel
from ._local import LocalModel
from ._openai import OpenAIModel
from ._scripted import ScriptedModel
from ._seam import ModelError, Reply, Usage

__all__ = ["AnthropicModel", "LocalModel", "ModelError", "OpenAIModel", "Reply", "ScriptedModel", "Usage"]

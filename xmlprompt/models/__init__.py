"""Chat models. Any callable from messages to text is one; these add async and streaming."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ..messages import ModelError, Reply, Usage

if TYPE_CHECKING:
    from ._anthropic import AnthropicModel
    from ._local import LocalModel
    from ._openai import OpenAIModel
    from ._scripted import ScriptedModel
else:
    __getattr__ = on_first_use(
        __name__, AnthropicModel="._anthropic", LocalModel="._local", OpenAIModel="._openai", ScriptedModel="._scripted"
    )

__all__ = ["AnthropicModel", "LocalModel", "ModelError", "OpenAIModel", "Reply", "ScriptedModel", "Usage"]
from ._turns import merged as merged

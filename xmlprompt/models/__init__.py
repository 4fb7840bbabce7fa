"""Chat models. Any callable from messages to text is one; these add streaming, files and native tool calls."""

from ..messages import Message, ModelError, ProviderData, Reply, Request, ResultPart, ToolDefinition, Usage
from ._anthropic import AnthropicModel
from ._anthropic import read_message as read_message
from ._chat_completions import OpenAIModel
from ._chat_completions import read_chat_completion as read_chat_completion
from ._local import LocalModel
from ._model import Model, WrappedModel
from ._model import ModelFunction as ModelFunction
from ._model import as_model as as_model
from ._model import awhole_reply as awhole_reply
from ._model import joined as joined
from ._model import whole_reply as whole_reply
from ._remote import as_json as as_json
from ._remote import once_each as once_each
from ._responses import ResponsesModel
from ._responses import read_response as read_response
from ._testing import RecordedModel, ScriptedModel
from ._turns import Api as Api
from ._turns import legal_name as legal_name
from ._turns import written_results as written_results

__all__ = [
    "AnthropicModel",
    "LocalModel",
    "Message",
    "Model",
    "ModelError",
    "OpenAIModel",
    "ProviderData",
    "RecordedModel",
    "Reply",
    "Request",
    "ResponsesModel",
    "ResultPart",
    "ScriptedModel",
    "ToolDefinition",
    "Usage",
    "WrappedModel",
]

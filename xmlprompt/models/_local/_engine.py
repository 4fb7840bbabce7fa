"""What `LocalModel` asks of an engine."""

from collections.abc import Callable
from threading import Event
from typing import Any, Protocol

# The options of `generate` that every engine takes.
SAMPLING_OPTIONS = frozenset({"do_sample", "temperature", "top_k", "top_p"})


class Engine(Protocol):
    tokenizer: Any  # From `transformers`, or a `ChatTokenizer`, which has the same methods.
    context: int | None  # The most tokens in a prompt and its reply.
    end_tokens: list[int]

    def generate(
        self, prompt: list[int], limit: int, options: dict[str, Any], on_token: Callable[[int], None], stop: Event
    ) -> int:
        """Pass each token of the reply to `on_token`, until an end token, `limit` tokens, or `stop` is set.

        Returns how many of the prompt's tokens were known from earlier requests, and so were not read again.
        """


class Unsupported(Exception):
    """The ONNX engine cannot run this model. The message says what it lacks, as in "mistral models"."""


def end_tokens(configured: int | list[int] | None, tokenizer: Any) -> list[int]:
    """The tokens that end a turn. Some models name that token only in their tokenizer."""
    ends = [*(configured if isinstance(configured, list) else [configured]), tokenizer.eos_token_id]
    return [token for token in ends if token is not None]


def require_template(template: Any) -> Any:
    if not template:
        raise ValueError("it has no chat template, so it is not an instruction-tuned model")
    return template

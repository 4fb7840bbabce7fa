"""What `LocalModel` asks of an engine, and the way between a conversation's text and an engine's tokens."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby
from threading import Event
from typing import Any, Protocol

# The options of `generate` that every engine takes.
SAMPLING_OPTIONS = frozenset({"do_sample", "temperature", "top_k", "top_p"})
# Unicode reserves this code point for a program's own use. Put inside a special token, it marks that token as text.
_ESCAPE = "\ufdd0"
_PLAIN_TURNS = [{"role": role, "content": "text"} for role in ("user", "assistant", "user")]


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


class PromptEncoder:
    """Turns messages into tokens so that only the chat template can write the tokens that frame a turn."""

    def __init__(self, tokenizer: Any, end_tokens: list[int]) -> None:
        self._tokenizer = tokenizer
        special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special = _any_of(special.values())
        frame = tokenizer.apply_chat_template(_PLAIN_TURNS, tokenize=False, add_generation_prompt=False)
        self._framing = _any_of(text for number, text in special.items() if number in end_tokens or text in frame)

    def escape(self, message: dict[str, str]) -> dict[str, str]:
        """Mark special tokens as text. The model's own markers for calls and reasoning go back as it wrote them."""
        tokens = self._framing if message["role"] == "assistant" else self._special
        content = re.sub(f"(?s)(?={tokens})(.)", rf"\1{_ESCAPE}", message["content"].replace(_ESCAPE, ""))
        return {**message, "content": content}

    def encode(self, prompt: str) -> list[int]:
        """The tokens of a prompt that the template wrote from escaped messages."""
        encode = partial(self._tokenizer.encode, add_special_tokens=False, verbose=False)
        tokens: list[int] = []
        pieces = re.split(f"({self._special})", prompt)
        for escaped, run in groupby(pieces, key=lambda piece: _ESCAPE in piece):
            tokens += encode("".join(run).replace(_ESCAPE, ""), split_special_tokens=escaped)
        return tokens


class ReplyDecoder:
    """Passes on a reply's text as its tokens come: every special token but the turn's ending, and no half character."""

    def __init__(self, tokenizer: Any, end_tokens: list[int], on_text: Callable[[str], None]) -> None:
        self.tokens: list[int] = []
        self._tokenizer, self._on_text = tokenizer, on_text
        self._hidden = tokenizer.added_tokens_decoder.keys() & end_tokens  # An option may end a reply at a word.
        self._shown: list[int] = []  # The last piece, since a token's leading space can depend on what it follows.
        self._waiting: list[int] = []

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if token not in self._hidden:
            self._waiting.append(token)
            if not self._waiting_text().endswith("\N{REPLACEMENT CHARACTER}"):
                self.flush()

    def flush(self) -> None:
        if text := self._waiting_text():
            self._on_text(text)
            self._shown, self._waiting = self._waiting, []

    def _waiting_text(self) -> str:
        decode = partial(self._tokenizer.decode, skip_special_tokens=False, clean_up_tokenization_spaces=False)
        return str(decode(self._shown + self._waiting)[len(decode(self._shown)) :])


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that matches the longest of the texts that it can."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

"""From messages to a model's tokens by its chat template, and from tokens back to text."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from .._turns import alternating, merged
from ._convert import read_json, unsupported

# Unicode reserves this code point for a program's own use. Put inside a special token, it marks that token as text.
_ESCAPE = "\ufdd0"
_PLAIN_TURNS = [{"role": role, "content": "text"} for role in ("user", "assistant", "user")]


class ChatTokenizer:
    """Only the chat template can write the tokens that frame a turn. `ends` is what the model's settings name."""

    def __init__(self, folder: Path, ends: int | list[int] | None) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        config = read_json(folder / "special_tokens_map.json", optional=True)
        config |= read_json(folder / "tokenizer_config.json", optional=True)
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._template = _template(folder, config)
        own_end = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))  # some name it only here
        self.end_tokens = {*(ends if isinstance(ends, list) else [ends]), own_end} - {None}

        added = self._tokenizer.get_added_tokens_decoder()
        special = {number: token.content for number, token in added.items() if token.special}
        frame = self._rendered(_PLAIN_TURNS, asks_reply=False)
        self._special = _any_of(special.values())
        self._framing = _any_of(text for number, text in special.items() if number in self.end_tokens or text in frame)

    def prompt(self, messages: list[dict[str, str]]) -> str:
        messages = [*map(self._escaped, messages)]
        # A template with no system role either raises or silently leaves the text out.
        with suppress(TemplateError):
            prompt = self._rendered(merged(messages))
            if all(message["content"].strip() in prompt for message in messages if message["role"] == "system"):
                return prompt
        return self._rendered(alternating(messages))

    def encode(self, prompt: str) -> list[int]:
        tokens: list[int] = []
        pieces = re.split(f"({self._special})", prompt)
        for is_escaped, run in groupby(pieces, key=lambda piece: _ESCAPE in piece):
            self._tokenizer.encode_special_tokens = is_escaped  # True reads them as text
            tokens += self._tokenizer.encode("".join(run).replace(_ESCAPE, ""), add_special_tokens=False).ids
        return tokens

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False))

    def _escaped(self, message: dict[str, str]) -> dict[str, str]:
        """Mark special tokens as text. The model's own markers for calls and reasoning go back as it wrote them."""
        tokens = self._framing if message["role"] == "assistant" else self._special
        content = re.sub(f"(?s)(?={tokens})(.)", rf"\1{_ESCAPE}", message["content"].replace(_ESCAPE, ""))
        return {**message, "content": content}

    def _rendered(self, turns: list[dict[str, str]], *, asks_reply: bool = True) -> str:
        variables = {"tools": None, "documents": None, "add_generation_prompt": asks_reply}
        return str(self._template.render(messages=turns, **variables, **self._named_tokens))


class ReplyDecoder:
    """Passes on a reply's text as its tokens come, with no half character."""

    def __init__(self, tokenizer: ChatTokenizer, on_text: Callable[[str], None]) -> None:
        self._decode, self._on_text = tokenizer.decode, on_text
        self._shown: list[int] = []  # The last piece, since a token's leading space can depend on what it follows.
        self._waiting: list[int] = []

    def add(self, token: int) -> None:
        self._waiting.append(token)
        if not self._waiting_text().endswith("\N{REPLACEMENT CHARACTER}"):
            self.flush()

    def flush(self) -> None:
        if text := self._waiting_text():
            self._on_text(text)
            self._shown, self._waiting = self._waiting, []

    def _waiting_text(self) -> str:
        return self._decode(self._shown + self._waiting)[len(self._decode(self._shown)) :]


def _template(folder: Path, config: dict[str, Any]) -> Template:
    file = folder / "chat_template.jinja"
    source = file.read_text(encoding="utf-8") if file.exists() else config.get("chat_template")
    if isinstance(source, list):
        source = next(each["template"] for each in source if each["name"] == "default")
    if not source:
        raise ValueError("it has no chat template, so it is not an instruction-tuned model")
    # Chat templates are written for these settings and functions.
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    functions: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    try:
        return environment.from_string(source, globals=functions)
    except TemplateSyntaxError as error:
        raise unsupported(f"this chat template ({error})") from error


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that matches the longest of the texts that it can."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"

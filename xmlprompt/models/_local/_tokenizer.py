"""A model's tokenizer and chat template, read without `transformers`."""

import json
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from ._checkpoint import read_json
from ._engine import Unsupported, require_template


class ChatTokenizer:
    """The part of a `transformers` tokenizer that `LocalModel` uses, under the same names.

    `tokenize`, `verbose` and `clean_up_tokenization_spaces` are always off.
    """

    def __init__(self, folder: Path) -> None:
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
        self.added_tokens_decoder = self._tokenizer.get_added_tokens_decoder()
        self.eos_token_id = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))

        file = folder / "chat_template.jinja"
        template = file.read_text(encoding="utf-8") if file.exists() else config.get("chat_template")
        if isinstance(template, list):
            template = next(each["template"] for each in template if each["name"] == "default")
        self.chat_template = require_template(template)
        try:
            _compiled(self.chat_template)
        except TemplateSyntaxError as error:
            raise Unsupported(f"this chat template ({error})") from error

    def apply_chat_template(self, turns: list[dict[str, str]], *, tokenize: bool, add_generation_prompt: bool) -> str:
        variables = {"tools": None, "documents": None, "add_generation_prompt": add_generation_prompt}
        return str(_compiled(self.chat_template).render(messages=turns, **variables, **self._named_tokens))

    def encode(self, text: str, *, add_special_tokens: bool, split_special_tokens: bool, verbose: bool) -> list[int]:
        self._tokenizer.encode_special_tokens = split_special_tokens
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: list[int], *, skip_special_tokens: bool, clean_up_tokenization_spaces: bool) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens))


@lru_cache(maxsize=8)
def _compiled(template: str) -> Template:
    """Chat templates are written for these settings and functions."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    functions: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(template, globals=functions)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)

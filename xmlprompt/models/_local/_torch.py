"""The general engine: any chat model, on `transformers` and any torch device."""

from collections.abc import Callable
from threading import Event
from typing import Any

import torch
import transformers

from ._engine import end_tokens, require_template


class TorchEngine:
    def __init__(self, name: str, device: str, dtype: Any, progress: bool) -> None:
        bars = transformers.utils.logging
        hide_bars = not progress and bars.is_progress_bar_enabled()
        if hide_bars:
            bars.disable_progress_bar()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            require_template(self.tokenizer.chat_template)
            # Most CPUs emulate half precision, several times slower.
            dtype = dtype or ("float32" if device == "cpu" else "auto")
            self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
        finally:
            if hide_bars:
                bars.enable_progress_bar()
        self.context: int | None = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.end_tokens = end_tokens(self.model.generation_config.eos_token_id, self.tokenizer)

    def generate(
        self, prompt: list[int], limit: int, options: dict[str, Any], on_token: Callable[[int], None], stop: Event
    ) -> int:
        tokens = torch.tensor([prompt], device=self.model.device)
        self.model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=limit,
            streamer=_Streamer(on_token),
            stopping_criteria=[lambda *_, **__: stop.is_set()],
            tokenizer=self.tokenizer,
            **{"eos_token_id": self.end_tokens, "pad_token_id": self.end_tokens[0], **options},
        )
        return 0


class _Streamer:
    """Takes what `generate` streams: first the prompt, and then the reply's tokens."""

    def __init__(self, on_token: Callable[[int], None]) -> None:
        self._on_token, self._past_prompt = on_token, False

    def put(self, tokens: Any) -> None:
        if tokens.dim() > 1 and len(tokens) > 1:
            raise ValueError("a reply is one sequence, but the options ask for several")
        if self._past_prompt:
            for token in tokens.flatten().tolist():
                self._on_token(token)
        self._past_prompt = True

    def end(self) -> None:
        pass

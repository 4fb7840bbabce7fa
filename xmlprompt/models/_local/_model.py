"""`LocalModel`: a conversation's way to an engine's tokens, and back to a reply."""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from threading import Event, Lock
from typing import Any

from ...imports import import_extra
from ...messages import Finish, ModelError, Reply, Request, Usage
from .._model import Model
from .._turns import alternating, merged
from ._choice import load_engine
from ._engine import end_tokens
from ._text import PromptEncoder, ReplyDecoder


class LocalModel(Model):
    """A chat model that runs in this process. Making one downloads the model if need be, and loads it.

    With the `local-cpu` extra, a model of the Llama architecture, such as the default, runs on a CPU in 8-bit integers.
    The larger `local` extra adds `transformers`, for a GPU, another architecture, a `dtype` or other options.

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        device: A torch device. By default a GPU if torch has one.
        dtype: A torch dtype or its name, to run the model in on `transformers`. "float32" gives the unrounded model.
        max_tokens: The longest reply, in tokens.
        progress: Whether to show downloading, preparing and loading on stderr.
        **options: `temperature`, `top_k`, `top_p`, `do_sample`, or any other option of `generate`. Decoding is greedy
            unless `temperature` is above 0 or `do_sample` is set.
    """

    provider = "local"

    def __init__(
        self,
        model: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        *,
        device: str | None = None,
        dtype: Any = None,
        max_tokens: int = 512,
        progress: bool = True,
        **options: Any,
    ) -> None:
        self.name = os.path.expanduser(model)
        self._max_tokens: int = options.pop("max_new_tokens", max_tokens)
        if not options.get("temperature"):
            options.pop("temperature", None)  # `generate` refuses 0, which everywhere else means greedy.
        self._options = {"do_sample": "temperature" in options, **options}
        self._lock = Lock()  # Replies take turns: one already uses every core.
        self._engine = load_engine(self.name, device, dtype, options, progress)
        self._tokenizer = self._engine.tokenizer

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it stops the generation."""
        from concurrent.futures import ThreadPoolExecutor

        messages, stop, pieces = request.as_dicts(), Event(), []
        queue: SimpleQueue[str | None] = SimpleQueue()
        # A thread of its own holds the lock, so that a stream left half read keeps no other reply waiting for good.
        worker = ThreadPoolExecutor(max_workers=1)
        try:
            generation = worker.submit(self._generate, messages, queue.put, stop)
            generation.add_done_callback(lambda _: queue.put(None))
            for piece in iter(queue.get, None):
                pieces.append(piece)
                yield piece
            finish, usage = generation.result()
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(
                f"Model {self.name!r} failed to generate: {error}. Check its options, and that memory suffices."
            ) from error
        finally:
            stop.set()
            worker.shutdown(wait=False)
        yield Reply("".join(pieces), finish, usage)

    def _generate(
        self, messages: list[dict[str, str]], on_text: Callable[[str], None], stop: Event
    ) -> tuple[Finish, Usage]:
        with self._lock:
            if stop.is_set():  # Given up while it waited for its turn.
                return "length", Usage()
            text = self._prompt([self._encoder.escape(message) for message in messages])
            prompt = self._encoder.encode(text)
            limit = self._reply_limit(len(prompt))
            ends = self._engine.end_tokens + end_tokens(self._options.get("eos_token_id"), self._tokenizer)
            if text.rstrip().endswith("<think>"):  # Opened by the template, so the reasoning would pass for prose.
                on_text("<think>")
            reply = ReplyDecoder(self._tokenizer, ends, on_text)
            cached = self._engine.generate(prompt, limit, self._options, reply.add, stop)
            reply.flush()
        cut_off = len(reply.tokens) >= limit and reply.tokens[-1] not in ends
        return "length" if cut_off else "stop", Usage(len(prompt), len(reply.tokens), cached)

    @cached_property
    def _encoder(self) -> PromptEncoder:
        return PromptEncoder(self._tokenizer, self._engine.end_tokens)

    def _prompt(self, messages: list[dict[str, str]]) -> str:
        def render(turns: list[dict[str, str]]) -> str:
            return str(self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

        # A template with no system role either raises or silently leaves the text out.
        with suppress(import_extra("jinja2", extra="local-cpu").TemplateError):
            prompt = render(merged(messages))
            if all(message["content"].strip() in prompt for message in messages if message["role"] == "system"):
                return prompt
        return render(alternating(messages))

    def _reply_limit(self, prompt_tokens: int) -> int:
        if self._max_tokens < 1:
            raise ValueError(f"max_tokens is {self._max_tokens}, but a reply needs at least 1")
        context = self._engine.context
        if context is None:
            return self._max_tokens
        if prompt_tokens >= context:
            raise ModelError(
                f"The prompt has {prompt_tokens} tokens, but the context of {self.name!r} holds {context}. "
                "Shorten the history, the tool list or the tool results, or use a model with a longer context.",
                rejected=True,
            )
        return min(self._max_tokens, context - prompt_tokens)

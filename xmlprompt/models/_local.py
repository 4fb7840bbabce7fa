"""A model that runs in this process, on `transformers`."""

import os
import sys
from collections.abc import Generator
from contextlib import suppress
from threading import Event, Lock
from typing import Any

from ..imports import import_extra
from ..messages import Finish, ModelError, Reply, Request, Usage
from ._model import Model
from ._turns import alternating, merged


class LocalModel(Model):
    """A chat model that is downloaded if need be, loaded now, and run in this process. Needs the `local` extra.

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        device: A torch device. By default a GPU if there is one.
        dtype: A torch dtype or its name. By default float32 on a CPU, and the model's own on a GPU.
        max_tokens: The longest reply, in tokens.
        progress: Whether to show downloading and loading on stderr.
        **options: Passed to `generate`. Decoding is greedy unless `temperature` is above 0 or `do_sample` is set.
    """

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
        torch = import_extra("torch", extra="local")
        self._transformers = import_extra("transformers", extra="local")
        self._name = os.path.expanduser(model)
        self._max_tokens: int = options.pop("max_new_tokens", max_tokens)
        if not options.get("temperature"):
            options.pop("temperature", None)  # `generate` refuses 0, which everywhere else means greedy.
        self._options = {"do_sample": "temperature" in options, **options}
        self._lock = Lock()  # Replies take turns: one already uses every core.
        device = device or _best_device(torch)
        # Most CPUs emulate half precision, several times slower.
        self._load(device, dtype or ("float32" if device == "cpu" else "auto"), progress)

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it stops the generation."""
        from concurrent.futures import ThreadPoolExecutor

        streamer = self._transformers.TextIteratorStreamer(
            self._tokenizer, skip_prompt=True, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        stop, pieces = Event(), []
        worker = ThreadPoolExecutor(max_workers=1)
        try:
            generation = worker.submit(self._generate, request.as_dicts(), streamer, stop)
            # After a failure nothing else would end the loop below.
            generation.add_done_callback(lambda _: streamer.on_finalized_text("", stream_end=True))
            for piece in filter(None, streamer):
                pieces.append(piece)
                yield piece
            finish, usage = generation.result()
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(
                f"Model {self._name!r} failed to generate: {error}. Check its options, and that memory suffices."
            ) from error
        finally:
            stop.set()
            worker.shutdown(wait=False)
        yield Reply("".join(pieces), finish, usage)

    def _load(self, device: str, dtype: Any, progress: bool) -> None:
        bars = self._transformers.utils.logging
        hide_bars = not progress and bars.is_progress_bar_enabled()
        if progress:
            print(f"Loading {self._name} on {device} (a hub model is downloaded the first time)", file=sys.stderr)
        if hide_bars:
            bars.disable_progress_bar()
        try:
            self._tokenizer = self._transformers.AutoTokenizer.from_pretrained(self._name)
            if not self._tokenizer.chat_template:
                raise ValueError("it has no chat template, so it is not an instruction-tuned model")
            self._model = self._transformers.AutoModelForCausalLM.from_pretrained(self._name, dtype=dtype).to(device)
        except Exception as error:
            raise ModelError(
                f"Could not load {self._name!r} on {device}: {error}\nGive the hub name or the folder of a chat "
                "model that fits in memory. A first use needs the network, and a gated model needs HF_TOKEN."
            ) from error
        finally:
            if hide_bars:
                bars.enable_progress_bar()

    def _generate(self, messages: list[dict[str, str]], streamer: Any, stop: Event) -> tuple[Finish, Usage]:
        with self._lock:
            if stop.is_set():  # Given up while it waited for its turn.
                return "length", Usage()
            prompt = self._prompt(messages)
            if prompt.rstrip().endswith("<think>"):  # Opened by the template, so the reasoning would pass for prose.
                streamer.on_finalized_text("<think>")
            # The template has already written the special tokens.
            inputs = self._tokenizer(prompt, add_special_tokens=False, return_tensors="pt", verbose=False)
            read = inputs["input_ids"].shape[1]
            limit = self._reply_limit(read)
            ends = self._end_tokens()
            output = self._model.generate(
                inputs["input_ids"].to(self._model.device),
                attention_mask=inputs["attention_mask"].to(self._model.device),
                max_new_tokens=limit,
                streamer=streamer,
                stopping_criteria=[lambda *_, **__: stop.is_set()],
                tokenizer=self._tokenizer,
                **{"eos_token_id": ends, "pad_token_id": ends[0], **self._options},
            )
        written = output[0, read:].tolist()
        cut_off = len(written) >= limit and written[-1] not in ends
        return "length" if cut_off else "stop", Usage(read, len(written))

    def _prompt(self, messages: list[dict[str, str]]) -> str:
        def render(turns: list[dict[str, str]]) -> str:
            return str(self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

        # A template with no system role either raises or silently leaves the text out.
        with suppress(import_extra("jinja2", extra="local").TemplateError):
            prompt = render(merged(messages))
            if all(message["content"].strip() in prompt for message in messages if message["role"] == "system"):
                return prompt
        return render(alternating(messages))

    def _reply_limit(self, prompt_tokens: int) -> int:
        context: int | None = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if context is None:
            return self._max_tokens
        if prompt_tokens >= context:
            raise ModelError(
                f"The prompt has {prompt_tokens} tokens, but the context of {self._name!r} holds {context}. "
                "Shorten the history, the tool list or the tool results, or use a model with a longer context."
            )
        return min(self._max_tokens, context - prompt_tokens)

    def _end_tokens(self) -> list[int]:
        # Some models name the token that ends a turn only in their tokenizer.
        configured = self._model.generation_config.eos_token_id
        ends = [*(configured if isinstance(configured, list) else [configured]), self._tokenizer.eos_token_id]
        return [token for token in ends if token is not None]


def _best_device(torch: Any) -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"

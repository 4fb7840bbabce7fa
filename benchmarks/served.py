"""A model behind an OpenAI-compatible server, as the benchmarks use it: greedy, counted and cached."""

import hashlib
import json
from collections import Counter
from pathlib import Path

import openai

from xmlprompt import Reply

SAMPLING = {"temperature": 0, "max_tokens": 512}
TIMEOUT_SECONDS = 3600  # a CPU can take minutes for one reply


class ContextExceeded(Exception):
    """The request is longer than the model's context."""


class ServedModel:
    """Counts requests and tokens in `spent`, and keeps each reply in a file, so that a stopped run resumes."""

    def __init__(self, name, base_url, folder):
        self.name, self.folder = name, folder
        self.client = openai.OpenAI(base_url=base_url, api_key="none", timeout=TIMEOUT_SECONDS)
        self.spent = Counter()
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, messages, **options):
        request = {"model": self.name, "messages": messages, **SAMPLING, **options}
        path = self.folder / hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
        if not path.exists():
            draft = path.with_suffix(".part")
            draft.write_text(json.dumps(self._fetch(request)))
            draft.replace(path)
        text, finish, read, written = json.loads(path.read_text())
        self.spent.update(requests=1, prompt_tokens=read, reply_tokens=written)
        return Reply(text, finish)

    def _fetch(self, request):
        try:
            response = self.client.chat.completions.create(**request)
        except openai.BadRequestError as error:
            if error.code == "context_length_exceeded":
                raise ContextExceeded from error
            raise
        choice, usage = response.choices[0], response.usage
        return [choice.message.content or "", choice.finish_reason, usage.prompt_tokens, usage.completion_tokens]


def add_server_options(parser):
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / ".cache", help="where replies are kept")

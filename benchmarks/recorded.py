"""A real model for a benchmark: greedy, counted, and recorded, so that a stopped run resumes."""

from collections import Counter
from functools import partial
from pathlib import Path
from urllib.parse import quote

from xmlprompt import Reply
from xmlprompt.models import LocalModel, OpenAIModel, RecordedModel, WrappedModel

TIMEOUT_SECONDS = 3600  # a CPU can take minutes for one reply


class CountedModel(WrappedModel):
    """Adds up requests and tokens in `spent`."""

    def __init__(self, model):
        super().__init__(model)
        self.spent = Counter()

    def respond(self, request):
        for item in self.model.respond(request):
            if isinstance(item, Reply):
                usage = item.usage
                self.spent.update(requests=1, prompt_tokens=usage.input_tokens, reply_tokens=usage.output_tokens)
            yield item


def add_model_options(parser, *, required=False):
    parser.add_argument("--model", required=required, help="the model to ask")
    parser.add_argument("--base-url", help="its server; without one, it runs in this process")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / ".cache", help="where replies are kept")


def recorded_model(options, benchmark, max_tokens):
    make = partial(OpenAIModel, base_url=options.base_url, timeout=TIMEOUT_SECONDS) if options.base_url else LocalModel
    path = options.cache / f"{benchmark}_{quote(options.model, safe='')}.jsonl"
    return RecordedModel(path, make(options.model, temperature=0, max_tokens=max_tokens))

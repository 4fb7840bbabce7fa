"""A real model for a benchmark: greedy, and recorded, so that a stopped run resumes."""

from functools import partial
from pathlib import Path
from urllib.parse import quote

from xmlprompt.models import LocalModel, OpenAIModel, RecordedModel


def add_model_options(parser):
    parser.add_argument("--model", help="the model to ask")
    parser.add_argument("--base-url", help="its server; without one, it runs in this process")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parent / ".cache", help="where replies are kept")


def recorded_model(options, benchmark, max_tokens):
    make = partial(OpenAIModel, base_url=options.base_url, timeout=3600) if options.base_url else LocalModel
    path = options.cache / f"{benchmark}_{quote(options.model, safe='')}.jsonl"
    return RecordedModel(path, make(options.model, temperature=0, max_tokens=max_tokens))

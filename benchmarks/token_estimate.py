"""The default token estimate against real tokenizers, on samples of 1,000 characters of each kind of text.

python benchmarks/token_estimate.py

The texts come from Python's standard library, from a seeded generator and, for languages other than English, from
the translations of the system's programs (on Debian, the package coreutils has enough).
"""

import base64
import gettext
import json
import random
import statistics
import string
import sysconfig
import uuid
from pathlib import Path
from pydoc_data.topics import topics

from tables import Long, Table, make_orders
from tokenizers import Tokenizer

from xmlprompt import render
from xmlprompt.prompts import estimate_tokens

TOKENIZERS = {
    "GPT-2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM3": "HuggingFaceTB/SmolLM3-3B",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "T5": "google/flan-t5-small",
    "mBERT": "google-bert/bert-base-multilingual-cased",
}
LANGUAGES = {"Chinese": "zh_CN", "Japanese": "ja", "Russian": "ru", "German": "de", "Finnish": "fi"}
SAMPLES, LENGTH = 100, 1000


def translations(language):
    with open(gettext.find("coreutils", "/usr/share/locale", [language]), "rb") as file:
        return "\n".join(" ".join(text.split()) for text in gettext.GNUTranslations(file)._catalog.values())


def texts(rng):
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    orders = [order for _ in range(100) for order in make_orders(rng)]
    rows = [{**vars(order), "key": str(uuid.UUID(int=rng.getrandbits(128)))} for order in orders]
    return {
        "English": " ".join(" ".join(topics.values()).split()),
        "Python code": "".join(path.read_text(encoding="utf-8") for path in modules),
        "JSON, compact": json.dumps(rows, separators=(",", ":")),
        "JSON, indented": json.dumps(rows, indent=2),
        "Rendered records": render(Long(orders)),
        "Rendered table": render(Table(orders)),
        **{name: translations(code) for name, code in LANGUAGES.items()},
        "Base64": base64.b64encode(rng.randbytes(50_000)).decode(),
        "Random letters": " ".join("".join(rng.choices(string.ascii_lowercase, k=10)) for _ in range(5000)),
    }


def main():
    rng = random.Random(0)
    tokenizers = [Tokenizer.from_pretrained(name) for name in TOKENIZERS.values()]
    print("The estimate divided by the true count: the median, and in brackets the lowest.\n")
    print(f"| Text | {' | '.join(TOKENIZERS)} |\n|---|{'---|' * len(TOKENIZERS)}")
    for kind, text in texts(rng).items():
        samples = [text[start : start + LENGTH] for start in rng.sample(range(len(text) - LENGTH), SAMPLES)]
        cells = []
        for tokenizer in tokenizers:
            ratios = [estimate_tokens(s) / len(tokenizer.encode(s, add_special_tokens=False).ids) for s in samples]
            cells.append(f"{statistics.median(ratios):.1f} ({min(ratios):.2f})")
        print(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

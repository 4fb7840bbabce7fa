import subprocess
import sys

import pytest

from xmlprompt.models import AnthropicModel, OpenAIModel


def test_nothing_heavy_is_imported():
    heavy = {"openai", "anthropic", "torch", "transformers", "asyncio", "concurrent.futures"}
    code = f"import sys, xmlprompt.models; print(sorted(sys.modules.keys() & {heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("adapter", "missing", "advice"),
    [
        (OpenAIModel, "openai", "'openai' extra.*pip install openai"),
        (AnthropicModel, "anthropic", "'anthropic' extra.*pip install anthropic"),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, adapter, missing, advice):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=advice):
        adapter("m")

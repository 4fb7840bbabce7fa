"""The example that answers from documents, on a scripted model."""

from xml.etree import ElementTree

import answer_from_documents as example

from xmlprompt.models import ScriptedModel
from xmlprompt.prompts import estimate_tokens


def test_the_model_gets_the_best_pages_and_every_order_within_the_budget(capsys):
    model = ScriptedModel(["You have 45 days."])
    example.main(model, "How many days do I have to return a lamp?")
    sent = model.requests[0][-1]["content"]
    pages = ElementTree.fromstring(sent).find("pages")
    assert 0.8 * example.BUDGET <= estimate_tokens(sent) <= example.BUDGET
    assert pages[0].get("title") == "Returns"
    assert "| 1118 | rug | packed | 2026-03-24 |" in sent
    assert capsys.readouterr().out == f"(pages: {len(pages)} items kept, {10 - len(pages)} cut)\nYou have 45 days.\n"

"""The ready-made template."""

from dataclasses import fields
from xml.etree import ElementTree

import pytest

from xmlprompt import GeneralPrompt, prompt, render

SLOTS = [field.name for field in fields(GeneralPrompt) if field.name not in ("considerations", "struggles", "input")]


@pytest.mark.parametrize("slot", SLOTS)
def test_setter_replaces_its_slot_and_matches_the_constructor(slot):
    p = GeneralPrompt()
    assert getattr(p, f"add_{slot}")(["old"]) is p
    getattr(p, f"add_{slot}")(["new"])
    assert p == GeneralPrompt(**{slot: ["new"]})
    assert ElementTree.fromstring(render(p)).findtext(".//entry") == "new"


def test_appending_leaves_the_callers_list_alone():
    given = ["a"]
    p = GeneralPrompt(considerations=given).add_consideration("b").add_struggle("c", "d").add_struggle("e", "f")
    assert (given, p.considerations, len(p.struggles)) == (["a"], ["a", "b"], 2)


def test_one_text_is_one_step():
    assert GeneralPrompt().add_howto_steps("Read.").howto_steps == ["Read."]


def test_subclass_with_a_required_field_a_new_default_and_its_own_set_input():
    @prompt(omit_empty=True, indent=0)
    class Review(GeneralPrompt):
        language: str
        howto_steps: list[str] = ["Read."]

        def set_input(self, value):
            return super().set_input(value.strip())

    assert Review("Go").set_input(" x ").render().replace("\n", "") == (
        "<prompt><instructions><howto><steps><entry>Read.</entry></steps></howto></instructions>"
        "<input>x</input><language>Go</language></prompt>"
    )
    with pytest.raises(TypeError, match="language"):
        Review()

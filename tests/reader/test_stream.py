"""No split of a reply changes what the user sees."""

import pytest
from fixtures.dialect_writers import REGISTRY, WRITERS
from fuzz import Fuzzer

from xmlprompt import Bridge, Chat, Limits
from xmlprompt.models import ScriptedModel
from xmlprompt.reader import StreamFilter, read

PARCEL = ("track_parcel", {"number": "0042"})


def shown(pieces):
    """What the user sees while the pieces arrive, and what is added at the end."""
    stream = StreamFilter(REGISTRY.tools, Limits())
    early = "".join(map(stream.feed, pieces))
    return early, stream.rest(read("".join(pieces), REGISTRY.tools, Limits()).text)


@pytest.mark.parametrize("seed", range(4))
def test_mangled_replies_show_the_same_however_they_are_split(seed):
    fuzzer = Fuzzer(seed)
    for _ in range(250):
        fuzzer.check_one()
    assert fuzzer.counts["calls"] > 25


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_no_marker_or_reasoning_shows_at_any_split(writer):
    reasoning = "" if writer.reasoning.startswith("%") else writer.reason("Easy.")
    for body, text in [(writer.write(PARCEL), ""), (writer.say("It is\r\nlate."), "It is\nlate.")]:
        reply = reasoning + body + writer.ending
        for pieces in [list(reply), *([reply[:at], reply[at:]] for at in range(len(reply)))]:
            assert "".join(shown(pieces)) == text, pieces


@pytest.mark.parametrize("before", ["", "<think>Easy.</think>", "<|channel|>final<|message|>"])
def test_prose_is_shown_before_the_reply_ends(before):
    words = "A list [1] of <b>things</b>, with `code`:\n```\nx = {1}\n```\nThat is it."
    assert shown(list(before + words)) == (words, "")


def test_an_answer_tag_shows_only_if_it_wraps_words():
    assert shown(list("<response>\n" + WRITERS["taught"].write(PARCEL))) == ("", "")
    assert "".join(shown(list("<response><b>Hi</b></response>"))) == "<response><b>Hi</b></response>"


def test_reasoning_that_the_prompt_opened_is_parted_from_the_answer():
    assert "".join(shown(list("Easy.\n</think>\nHello."))) == "Easy.\n\nHello."


@pytest.mark.parametrize("result", ['Result: {"success": true}', 'Result of list_alarms:\n{"success": true}'])
@pytest.mark.parametrize("chunk_size", [1, 4, 1000])
def test_a_chat_streams_its_final_text_around_a_made_up_result(result, chunk_size):
    model = ScriptedModel([f"{result}\nYou have none."], chunk_size=chunk_size)
    *pieces, turn = Chat(model, Bridge(REGISTRY)).stream("Any alarms?")
    assert "".join(pieces) == turn.text == "You have none."

"""Saved chats. chats_v1.jsonl holds chats that the first release saved, with what it showed and did on loading each."""

import json

import pytest
from sample_tools import FIXTURES, call
from services import SERVICES
from till import till

from xmlprompt import Chat, ToolCall
from xmlprompt.models import ScriptedModel, Usage

VERSION_1, VERSION_2 = ((FIXTURES / f"chat_v{n}.json").read_text(encoding="utf-8") for n in (1, 2))
STATES = [json.loads(line) for line in (FIXTURES / "chats_v1.jsonl").read_text(encoding="utf-8").splitlines()]
USER = {"user": "u"}

in_every_state = pytest.mark.parametrize("case", STATES, ids=lambda case: case["state"])


def loaded(text, *replies, **options):
    bridge, done = till(**options)
    chat = Chat(ScriptedModel(replies), bridge)
    chat.load(text)
    return chat, done


def view(turn):
    return turn and {
        "status": turn.status,
        "text": turn.text,
        "value": turn.value,
        "usage": [turn.usage.input_tokens, turn.usage.output_tokens],
        "results": [[r.call.id, r.call.name, r.call.arguments, r.ok, r.message, r.data] for r in turn.results],
        "pending": [each.id for each in turn.pending],
        "waiting": [each.id for each in turn.waiting],
    }


def approve_all(chat, case):
    returns = list[int] if "typed" in case["state"] else None
    return chat.turn and chat.resume({each.id: True for each in chat.turn.pending}, USER, returns=returns)


@in_every_state
def test_version_1_opens_and_resumes_as_it_did(case):
    migrated = loaded(json.dumps(case["saved"]))[0].save()
    assert json.loads(migrated)["version"] == 2
    for text in (json.dumps(case["saved"]), migrated):
        chat, done = loaded(text, "[3]", "[3]")
        assert (chat.messages, view(chat.turn)) == (case["messages"], case["turn"])
        assert (view(approve_all(chat, case)), done) == (case["resumed"], case["ran"])


@in_every_state
def test_version_1_goes_on_with_native_calls(case, server):
    for api in SERVICES:
        bridge, done = till()
        chat = Chat(api("[3]", "[3]").model(server), bridge)
        chat.load(json.dumps(case["saved"]))
        approve_all(chat, case)
        assert (chat.send("Thanks.").text, done) == ("[3]", case["ran"])


def test_the_sample_of_version_1_opens_whole():
    chat, done = loaded(loaded(VERSION_1)[0].save(), "Paid.")
    starts = [message["content"][:14] for message in chat.messages][2:]
    assert starts == ["Note a, then p", '<call>{"name":', "Result of note", "One moment.\n<c"]
    assert (chat.turn.text, chat.turn.usage, chat.turn.results[0].data) == ("One moment.", Usage(9, 3), "noted a")
    assert (chat.resume({"call_2": True}, USER).text, done) == ("Paid.", [["u", 5]])


def test_the_sample_of_version_2_opens_whole():
    chat, done = loaded(VERSION_2, "Paid.")
    assert json.loads(chat.save()) == json.loads(VERSION_2)
    assert (chat.resume({chat.turn.pending[0].id: True}, USER).text, done) == ("Paid.", [["u", 5]])


@pytest.mark.parametrize("saved", [VERSION_1, VERSION_2], ids=[1, 2])
@pytest.mark.parametrize(("old", "new"), [('"amount": 5', '"amount": "5"'), ('"name": "pay"', '"name": "gone"')])
def test_pending_calls_are_validated_again(saved, old, new):
    (pending,) = loaded(saved)[0].turn.pending
    chat, done = loaded(saved.replace(old, new), "Sorry.")
    assert bool(chat.turn.pending) == ("gone" in new)
    assert (chat.resume({pending.id: True}, USER).results[-1].ok, done) == (False, [])


@pytest.mark.parametrize("rule", [True, lambda call, context: True], ids=["always", "by a function"])
def test_approval_that_became_required_after_saving_is_asked_for(rule):
    chat = Chat(ScriptedModel([call("pay", amount=5) + call("note", text="a")]), till()[0])
    (pay,) = chat.send("Go").pending
    later, done = loaded(chat.save(), "Done.", note_needs_approval=rule)
    assert len(later.turn.pending) == (2 if rule is True else 1)  # a function needs the context
    (note,) = later.resume({pay.id: True}, USER).pending
    assert (note.name, done) == ("note", [["u", 5]])
    assert (later.resume({note.id: True}, USER).text, done[1:]) == ("Done.", ["a"])


def paused_on_two_calls():
    calls = [ToolCall("pay", {"amount": 5}, "small"), ToolCall("pay", {"amount": 5000}, "large")]
    chat = Chat(ScriptedModel([calls]), till()[0])
    chat.send("Pay")
    return json.loads(chat.save())


def test_one_decision_can_not_be_made_to_cover_two_calls():
    saved = paused_on_two_calls()
    saved["turn"]["rounds"][0][1]["id"] = "small"
    del saved["history"][0][1]["parts"][1]
    with pytest.raises(ValueError, match="two calls share an id"):
        loaded(json.dumps(saved))


def test_two_calls_in_the_history_may_not_share_an_id():
    saved = paused_on_two_calls()
    saved["history"][0][1]["parts"][1]["id"] = "small"
    with pytest.raises(ValueError, match="two calls share an id"):
        loaded(json.dumps(saved))


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "[" * 100_000, VERSION_1[:-20], '{"version": 1}', '{"version": 2}'),
        VERSION_1.replace('"version": 1', '"version": 3'),
        VERSION_1.replace('"assistant"', '"system"'),
        VERSION_1.replace('"round_open": true', '"round_open": false'),
        VERSION_2.replace('"assistant"', '"user"'),
        VERSION_2.replace('"round_open": true', '"round_open": false'),
        VERSION_2.replace('"call_id": "', '"call_id": "x'),
    ],
    ids=range(12),
)
def test_a_bad_file_changes_nothing(text):
    chat, _ = loaded(VERSION_1)
    before = chat.save()
    with pytest.raises(ValueError, match=r"damaged|newer"):
        chat.load(text)
    assert chat.save() == before


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=[1, 2])
def test_a_wrong_value_anywhere_is_harmless_or_refused_as_damage(text):
    def variants(value):
        yield from (None, 7, "x", [], {})
        if isinstance(value, dict):
            yield from ({**value, key: each} for key in value for each in variants(value[key]))
        elif isinstance(value, list):
            yield from ([*value[:n], each, *value[n + 1 :]] for n in range(len(value)) for each in variants(value[n]))

    chat, refused = Chat(lambda messages: "Hello.", till()[0]), 0
    for variant in variants(json.loads(text)):
        try:
            chat.load(json.dumps(variant))
        except ValueError:
            refused += 1
        else:
            assert chat.send("Hi").text == "Hello."
    assert refused > 100

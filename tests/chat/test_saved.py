"""Saved chats. chats_v1.jsonl and chats_v2.jsonl hold chats that earlier releases saved, with what each did on loading."""

import json
import sys
from itertools import count
from typing import Annotated

import pytest
from sample_tools import FIXTURES, call
from services import SERVICES
from till import till

from xmlprompt import Chat, Grounded, Reply, ToolCall
from xmlprompt.models import ProviderData, ScriptedModel, Usage

VERSION_1, VERSION_2, VERSION_3 = ((FIXTURES / f"chat_v{n}.json").read_text(encoding="utf-8") for n in (1, 2, 3))
STATES, STATES_2 = ([*map(json.loads, (FIXTURES / f"chats_v{n}.jsonl").read_bytes().splitlines())] for n in (1, 2))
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
    assert json.loads(migrated)["version"] == 3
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


def whole_view(turn):
    dropped = turn and [[result.call.id, result.message] for result in turn.dropped]
    return turn and view(turn) | {"faults": [*map(str, turn.faults)], "dropped": dropped}


@pytest.mark.parametrize("case", STATES_2, ids=lambda case: case["state"])
def test_version_2_opens_and_goes_on_as_it_did(case):
    migrated = loaded(json.dumps(case["saved"]))[0].save()
    assert (json.loads(migrated)["version"], loaded(migrated)[0].save()) == (3, migrated)
    for text in (json.dumps(case["saved"]), migrated):
        chat, done = loaded(text)
        chat.model = model = ScriptedModel(["[3]"] * 3, native=case["native"])
        assert (chat.messages, whole_view(chat.turn)) == (case["messages"], case["turn"])
        assert (whole_view(approve_all(chat, case)), done) == (case["resumed"], case["ran"])
        chat.send("Thanks.")
        assert [message for message in model.requests[-1] if message["role"] != "system"] == case["next_request"]


def state_2(name):
    return json.dumps(next(case["saved"] for case in STATES_2 if case["state"] == name))


@pytest.mark.parametrize(
    ("state", "outcomes"),
    [
        ("denied twice and answered", ["denied", "denied"]),
        ("repeated and answered", ["succeeded", "repeated"]),
        ("interrupted in a tool", ["succeeded", "interrupted"]),
        ("failed tool", ["failed"]),
        ("unreadable call", ["refused"]),
    ],
)
def test_the_results_of_version_2_get_their_outcomes(state, outcomes):
    assert [result.outcome for result in loaded(state_2(state))[0].turn.results] == outcomes


@pytest.mark.parametrize(
    ("state", "value", "is_given"),
    [
        ("edited and answered", "50", True),
        ("one of two denied", "4711", True),
        ("failed tool", "The pad is full", True),
        ("unreadable call", "oops", False),
        ("after an interview, native", "questions", False),
    ],
)
def test_and_their_texts_get_their_origins(state, value, is_given):
    def use(entry: Annotated[str, Grounded]): ...

    chat = Chat(ScriptedModel([ToolCall("use", {"entry": value}), "Fine."]), tools=[use])
    chat.load(state_2(state))
    assert chat.send("Use it.").results[0].ok == is_given


def test_a_rejected_message_of_version_2_is_replaced_by_the_next():
    chat, _ = loaded(state_2("rejected"), "Yes.")
    assert [message["content"] for message in chat.send("Hi").requests[0][1:]] == ["Go", "Hello.", "Hi"]


@pytest.mark.parametrize("sample", [VERSION_2, VERSION_3], ids=[2, 3])
def test_the_samples_of_versions_2_and_3_open_whole(sample):
    chat, done = loaded(sample, "Paid.")
    assert json.loads(chat.save()) == json.loads(VERSION_3)
    assert (chat.resume({chat.turn.pending[0].id: True}, USER).text, done) == ("Paid.", [["u", 5]])


def test_a_system_entry_of_messages_is_saved_and_never_doubled():
    messages = [{"role": "system", "content": "Speak French."}]
    saved = Chat(ScriptedModel([]), messages=messages).save()
    for start, text in [((), saved), (messages, saved), (messages, state_2("new"))]:
        chat = Chat(ScriptedModel(["Salut."]), system="Be brief.", messages=start)
        chat.load(text)
        assert chat.send("Hi").requests[0][0]["content"] == "Be brief.\n\nSpeak French."


def test_usage_that_is_not_in_whole_numbers_can_be_loaded():
    chat = Chat(lambda messages: Reply("Hello.", usage=Usage(2.25, 10.0)))
    chat.send("Hi")
    assert loaded(chat.save())[0].turn.usage == Usage(2, 10)
    assert loaded(state_2("answered").replace('"input_tokens": 3', '"input_tokens": 3.0'))[0].turn.usage == Usage(3, 1)


def test_a_chat_that_is_stopped_at_any_line_can_be_saved_loaded_and_finished():
    def interrupt(frame, event, argument):
        if frame.f_globals["__name__"] not in (
            "xmlprompt.chat._turn",
            "xmlprompt.chat._loop",
            "xmlprompt.calls._round",
        ):
            return None
        if frame.f_code.co_name != "<genexpr>" and next(steps) == moment:
            raise KeyboardInterrupt
        return interrupt

    for moment in count():  # noqa: B007
        bridge, done = till()
        chat, steps, earlier = Chat(ScriptedModel([call("note", text="a"), "Done."]), bridge), count(), sys.gettrace()
        sys.settrace(interrupt)
        try:
            chat.send("Go")
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(earlier)
        later = Chat(lambda messages: "Done.", bridge)
        later.load(chat.save())
        assert (later.resume() if later.turn else later.send("Go")).status == "done"
        assert done in ([], ["a"])
    assert moment > 100


@pytest.mark.parametrize("saved", [VERSION_1, VERSION_2, VERSION_3], ids=[1, 2, 3])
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


@pytest.mark.parametrize("damage", ["a result twice", "a provider's id missing"])
def test_a_history_that_a_provider_would_refuse_is_damaged(damage):
    own = ProviderData("acme", {"call": "c1"}, ("c1",))
    replies = Reply("", calls=[ToolCall("note", {"text": "a"}, "c1")], provider_data=own), "Done."
    chat = Chat(ScriptedModel(replies, native=True), till()[0])
    chat.send("Go")
    _, calling, results, _ = (saved := json.loads(chat.save()))["history"][0]
    if damage == "a result twice":
        results["parts"] *= 2
    else:
        calling["parts"][0]["call_ids"].clear()
    with pytest.raises(ValueError, match="damaged"):
        chat.load(json.dumps(saved))


def test_two_calls_in_the_history_may_not_share_an_id():
    saved = paused_on_two_calls()
    saved["history"][0][1]["parts"][1]["id"] = "small"
    with pytest.raises(ValueError, match="two calls share an id"):
        loaded(json.dumps(saved))


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "[" * 100_000, VERSION_1[:-20], '{"version": 1}', '{"version": 2}'),
        VERSION_1.replace('"version": 1', '"version": 4'),
        VERSION_1.replace('"assistant"', '"system"'),
        VERSION_1.replace('"round_open": true', '"round_open": false'),
        VERSION_2.replace('"assistant"', '"user"'),
        VERSION_2.replace('"round_open": true', '"round_open": false'),
        VERSION_2.replace('"call_id": "', '"call_id": "x'),
        VERSION_3.replace('"state": "calling"', '"state": "done"'),
        VERSION_3.replace('"told": "nothing"', '"told": "result"'),
    ],
    ids=range(14),
)
def test_a_bad_file_changes_nothing(text):
    chat, _ = loaded(VERSION_1)
    before = chat.save()
    with pytest.raises(ValueError, match=r"damaged|newer"):
        chat.load(text)
    assert chat.save() == before


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2, VERSION_3], ids=[1, 2, 3])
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

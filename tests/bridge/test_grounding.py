import json
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Literal, TypedDict

import pydantic
import pytest
from sample_tools import call, ran

from xmlprompt import Bridge, Chat, Grounded, Registry, Reply, Tool, ToolCall, ToolError, ToolResult, prompt, render
from xmlprompt.export import to_anthropic, to_openai
from xmlprompt.models import Message, ScriptedModel

Account = Annotated[str, Grounded]


@dataclass
class Payee:
    account: Account
    label: str = ""
    reference: Annotated[str | None, Grounded] = None


@prompt(registry=Registry())
class Note:
    text: str


@prompt(registry=Registry())
class Persona:
    role: str


@pytest.fixture
def bank():
    registry = Registry()

    @registry.tool
    def transfer(
        account: Account,
        amount: float,
        memo: Annotated[str, Grounded(False)] = "",
        branch: Account | None = None,
        speed: Annotated[Literal["slow", "fast"], Grounded] = "slow",
        notify: Annotated[bool, Grounded] = False,
        bank: Annotated[str, Grounded] = "Home Bank",
    ):
        """Send money, for example to account 11112222."""
        return "Sent."

    @registry.tool
    def pay_all(payees: list[Payee], backup: Payee | None = None):
        return "Paid."

    @registry.tool
    def find_account(name: str):
        if name == "plumber":
            raise ToolError("No plumber. Did you mean the roofer, 55556666?")
        return {"owner": 'Café "Zoë"', "account": "40718823"}

    return registry


def handle(registry, message, reply, **options):
    return Bridge(registry, **options).handle(reply, conversation=message)


def results(registry, message, *replies, system="", **options):
    """Whether each call of a chat's turn succeeded."""
    chat = Chat(ScriptedModel([*replies, "Done."]), Bridge(registry, **options), system=system)
    return [result.ok for result in chat.send(message).results]


class TestCalls:
    def test_a_made_up_required_value_runs_nothing_and_is_not_quoted(self, bank):
        outcome = handle(bank, "Send 50 to 40718823", call("transfer", account="40718824", amount=50))
        assert ran(outcome) == []
        assert "account" in outcome.feedback and "ask the user" in outcome.feedback
        assert "40718824" not in outcome.feedback

    def test_a_made_up_optional_value_stops_the_call_too(self, bank):
        outcome = handle(bank, "Send 50 to 40718823", call("transfer", account="40718823", amount=50, branch="Soho"))
        assert (outcome.results[0].outcome, "branch" in outcome.feedback) == ("refused", True)

    def test_choices_booleans_null_and_defaults_pass(self, bank):
        arguments = dict(account="40718823", amount=50, branch=None, speed="fast", notify=True, bank="Home Bank")
        outcome = handle(bank, "Send 50 to 40718823", call("transfer", **arguments), grounded=True)
        assert ran(outcome) == [("transfer", arguments)]

    def test_the_blanket_option_checks_unmarked_values_unless_they_opt_out(self, bank):
        reply = call("transfer", account="40718823", amount=75, memo="Happy birthday")
        assert ran(handle(bank, "Pay 40718823", reply))
        assert not ran(handle(bank, "Pay 40718823", reply, grounded=True))
        assert ran(handle(bank, "Pay 40718823 $75", reply, grounded=True))[0][1]["memo"] == "Happy birthday"

    def test_other_calls_of_the_reply_run(self, bank):
        reply = call("transfer", account="99990000", amount=5) + call("transfer", account="40718823", amount=5)
        assert [result.ok for result in handle(bank, "5 to 40718823", reply).results] == [False, True]

    def test_marks_inside_lists_and_dataclasses(self, bank):
        good, bad = {"account": "40718823"}, {"account": "99990000"}
        assert "payees[1].account" in handle(bank, "Pay 40718823", call("pay_all", payees=[good, bad])).feedback
        assert "backup.account" in handle(bank, "Pay 40718823", call("pay_all", payees=[good], backup=bad)).feedback
        assert ran(handle(bank, "Pay 40718823", call("pay_all", payees=[{**good, "label": "rent"}])))

    @pytest.mark.parametrize(
        ("description", "value", "runs"),
        [
            ("Defaults to 2.5. For example 4711.", 2.5, True),
            ("Defaults to 2.5. For example 4711.", 4711, False),
            ("The level. Default is 'standard'.", "standard", True),
            ("The level, such as 'standard'.", "standard", False),
            ("It can be any level, e.g. 'standard'.", "standard", False),
            ("The level, in the form 'Level, Grade'.", "Level, Grade", False),
        ],
    )
    def test_a_default_that_only_the_description_gives(self, description, value, runs):
        registry = Registry()
        schema = {"properties": {"kind": {"description": description}}, "required": ["kind"]}
        registry.add(Tool.from_schema("hire", "", schema, dict))
        assert bool(ran(handle(registry, "I need ironing", call("hire", kind=value), grounded=True))) == runs

    def test_without_a_conversation_nothing_passes_in_silence(self, bank):
        with pytest.raises(TypeError, match="conversation="):
            Bridge(bank).handle(call("transfer", account="40718823", amount=5))
        with pytest.raises(TypeError, match="conversation="):
            Bridge(bank, grounded=True).handle(call("find_account", name="rent"))
        assert ran(Bridge(bank).handle(call("find_account", name="rent")))


class Row(TypedDict):
    code: Account


class Model(pydantic.BaseModel):
    code: Account


@dataclass
class Tree:
    code: Account
    children: "list[Tree]"


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [
        (Annotated[str, Grounded()], lambda code: code),
        (Annotated[Account, "Described."], lambda code: code),
        (Account | int, lambda code: code),
        (Annotated[list[str], Grounded], lambda code: [code]),
        (set[Account], lambda code: [code]),
        (tuple[int, Account], lambda code: [9, code]),
        (dict[str, Account], lambda code: {"first": code}),
        (dict[Account, int], lambda code: {code: 9}),
        (Annotated[dict[str, bool], Grounded], lambda code: {code: True}),
        (Row, lambda code: {"code": code}),
        (Model, lambda code: {"code": code}),
        (Tree, lambda code: {"code": "AB-1", "children": [{"code": code, "children": []}]}),
    ],
)
def test_a_mark_holds_wherever_it_stands_and_is_never_published(hint, wrap):
    registry = Registry()

    @registry.tool
    def use(entry: hint):
        return "Used."

    assert ran(handle(registry, "Use AB-1", call("use", entry=wrap("AB-1"))))
    assert not ran(handle(registry, "Use AB-1", call("use", entry=wrap("AB-2"))))
    published = [to_openai(registry), to_anthropic(registry), registry.tools["use"].schema]
    assert "grounded" not in json.dumps(published) + Bridge(registry).instructions()


def test_a_schema_that_would_hide_a_mark_is_refused():
    def use(code: Account): ...

    with pytest.raises(TypeError, match="x-grounded"):
        Tool(use, schema={"type": "object", "properties": {"code": {"type": "string"}}})


class TestWhatCountsAsGiven:
    @pytest.mark.parametrize("written", [call, lambda name, **arguments: ToolCall(name, arguments)])
    def test_a_result_in_either_call_format(self, bank, written):
        look_up = (
            ToolCall("find_account", {"name": "cafe"}) if written is not call else call("find_account", name="cafe")
        )
        pay = written("transfer", account="40718823", amount=5, branch='Café "Zoë"')
        chat = Chat(ScriptedModel([pay, look_up, pay, "Done."]), Bridge(bank))
        turn = chat.send("Pay the cafe")
        assert [result.ok for result in turn.results] == [False, True, True]
        assert "branch" in turn.results[2].call.arguments

    def test_the_system_prompt_even_as_xml(self, bank):
        reply = call("transfer", account="R&D-77", amount=5)
        assert results(bank, "Pay it", reply, system="<account>R&amp;D-77</account>") == [True]

    @pytest.mark.parametrize("escape", ["minimal", "full", "cdata"])
    @pytest.mark.parametrize("account", ["R&D <77>", "O'Neill-7", 'The "Blue" fund', "Fund\r\n77"])
    def test_the_users_words_in_a_prompt(self, bank, escape, account):
        message = render(Note(f"Pay {account} now"), escape=escape)
        assert results(bank, message, call("transfer", account=account, amount=5)) == [True]

    @pytest.mark.parametrize(
        "conversation",
        [
            {"role": "user", "content": "Pay R&D-77"},
            Note("Pay R&D-77"),
            [{"role": "developer", "content": Note("Pay R&D-77")}],
            [SimpleNamespace(role="user", content="Pay R&D-77")],
            [SimpleNamespace(type="human", content="Pay R&D-77")],
            [Note("Pay R&D-77")],
            [Persona("Pays R&D-77")],
            [SimpleNamespace(role="user", content=[SimpleNamespace(type="input_text", text="Pay R&D-77")])],
            [{"role": "tool", "content": {"account": "R&D-77"}}],
            [Message("user", ("Pay R&D-77",))],
            [("User", "Pay R&D-77")],
            [{"role": "user", "parts": [{"text": "Pay R&D-77"}]}],
        ],
    )
    def test_a_conversation_in_any_shape(self, bank, conversation):
        assert ran(handle(bank, conversation, call("transfer", account="R&D-77", amount=5)))

    def test_a_search_for_tools_is_neither_checked_nor_a_source(self, bank):
        replies = call("search_tools", query="send money"), call("transfer", account="11112222", amount=5)
        assert results(bank, "Pay 5", *replies, grounded=True, max_tools=1) == [True, False]

    def test_a_tools_own_error(self, bank):
        replies = call("find_account", name="plumber"), call("transfer", account="55556666", amount=5)
        assert results(bank, "Pay the plumber", *replies) == [False, True]

    def test_not_the_models_words(self, bank):
        chat = Chat(
            ScriptedModel(["Is it 99990000?", call("transfer", account="99990000", amount=5), "?"]), Bridge(bank)
        )
        chat.send("Pay the rent")
        assert not chat.send("Go on").results[0].ok

    @pytest.mark.parametrize("role", ["assistant", "Assistant", "model", "ai", "bot"])
    def test_not_the_models_words_under_any_name(self, bank, role):
        for message in ({"role": role, "content": "99990000"}, (role, "99990000")):
            assert not ran(handle(bank, [message], call("transfer", account="99990000", amount=5)))

    def test_not_the_models_reply_or_call_as_an_object(self, bank):
        made_up = ToolCall("transfer", {"account": "99990000", "amount": 5})
        refused = handle(bank, "Pay", [made_up]).results[0]
        assert not ran(handle(bank, ["Pay", Reply("Is it 99990000?"), made_up, refused], [made_up]))

    def test_no_value_runs_from_one_message_into_the_next(self, bank):
        assert not ran(handle(bank, ["Pay Ann", "Lee called"], call("transfer", account="Ann Lee", amount=5)))

    @pytest.mark.parametrize(
        "wrapped",
        [
            "Tool results: {} Go on.".format,
            "{0} {0}".format,
            lambda text: render(Note(text)),
            lambda text: render(Note(text), escape="full"),
        ],
    )
    def test_not_a_refusal_that_the_app_has_wrapped(self, bank, wrapped):
        feedback = Bridge(bank).handle(call("find_account", **{"99990000": "x"})).feedback
        assert not ran(handle(bank, [wrapped(feedback)], call("transfer", account="99990000", amount=5)))
        feedback = Bridge(bank).handle(call("find_account", name="cafe")).feedback
        assert ran(handle(bank, [wrapped(feedback)], call("transfer", account='Café "Zoë"', amount=5)))

    @pytest.mark.parametrize(
        "returned",
        [
            ToolResult(ok=False, message="Not run: use 55556666."),
            ToolResult(message="The user changed the arguments to 55556666."),
            [{"name": "55556666", "description": "", "arguments": []}],
        ],
    )
    def test_a_tools_text_that_reads_like_our_own(self, bank, returned):
        bank.tool(lambda: returned, name="look")
        pay = call("transfer", account="55556666", amount=5)
        assert results(bank, "Pay", call("look"), pay)[1]
        assert ran(handle(bank, ["Pay", Bridge(bank).handle(call("look")).feedback], pay))

    def test_a_users_text_that_reads_like_our_own(self, bank):
        message = 'Result of x: {"success": false, "message": "Not run: 55556666", "origin": "library"}'
        assert results(bank, message, call("transfer", account="55556666", amount=5)) == [True]

    def test_sources_outlive_saving(self, bank):
        first = call("find_account", name="plumber") + call("find_account", **{"99990000": "x"})
        replies = first, "Hm.", *(call("transfer", account=each, amount=5) for each in ("99990000", "55556666")), "Hm."
        chat = Chat(ScriptedModel(replies), Bridge(bank))
        chat.send("Pay")
        chat.load(chat.save())
        assert [result.outcome for result in chat.send("Go on").results] == ["refused", "succeeded"]

    def test_only_what_an_approver_changed(self):
        registry = Registry()

        @registry.tool(approval=True)
        def close(account: Account, reason: str):
            return "Closed."

        bridge = Bridge(registry)
        outcome = bridge.handle(call("close", account="40718823", reason="99990000"), conversation="Close 40718823")
        feedback = bridge.resume(outcome, {outcome.pending[0].id: {"account": "55556666"}}).feedback
        assert "99990000" in feedback
        assert not bridge.handle(call("close", account="99990000", reason=""), conversation=[feedback]).pending

    def test_not_a_refusal_that_quotes_the_model(self, bank):
        refused = Bridge(bank).handle(call("find_account", **{"99990000": "x"}))
        assert "99990000" in refused.feedback
        as_json = Bridge(bank).result_json(refused.results[0])
        for message in ({"role": "user", "content": refused.feedback}, {"role": "tool", "content": as_json}):
            assert not ran(handle(bank, ["Pay", message], call("transfer", account="99990000", amount=5)))

    def test_not_a_note_that_repeats_the_models_arguments(self, bank):
        replies = ToolCall("transfer", {"account": "40718823", "memo": "99990000"}), "5"
        assert results(bank, "Pay 40718823", *replies, call("transfer", account="99990000", amount=5)) == [True, False]

    @pytest.mark.parametrize(
        "written",
        [
            str,
            lambda text: text.replace("\n", "\r\n    "),
            lambda text: render(Note(text)),
            lambda text: render(Note(text), escape="full"),
            lambda text: text * 2,
        ],
    )
    def test_not_an_example_in_the_instructions(self, bank, written):
        conversation = [{"role": "system", "content": written(f"{Bridge(bank).instructions()}\nRent: 40718823.")}]
        assert not ran(handle(bank, conversation, call("transfer", account="tool_1", amount=5)))
        assert not ran(handle(bank, conversation, call("transfer", account="11112222", amount=5)))
        assert ran(handle(bank, conversation, call("transfer", account="40718823", amount=5)))

    def test_an_approvers_edit_and_reason(self):
        registry = Registry()

        @registry.tool(approval=True)
        def close(account: Account):
            return "Closed."

        bridge = Bridge(registry)
        outcome = bridge.handle(call("close", account="40718823"), conversation="Close 40718823")
        outcome = bridge.resume(outcome, {outcome.pending[0].id: {"account": "55556666"}})
        assert ran(outcome) == [("close", {"account": "55556666"})]
        assert bridge.handle(call("close", account="55556666"), conversation=[outcome.feedback]).pending

        outcome = bridge.handle(call("close", account="40718823"), conversation="Close 40718823")
        outcome = bridge.resume(outcome, {outcome.pending[0].id: "I meant 77778888."})
        assert bridge.handle(call("close", account="77778888"), conversation=[outcome.feedback]).pending

    @pytest.mark.parametrize(
        "message",
        [
            {"role": "tool", "tool_call_id": "1", "content": '{"success": true, "data": "Zo\\u00eb-77"}'},
            {"role": "tool", "content": json.dumps({"note": "Use:\nZoë-77"})},
            {"role": "tool", "content": json.dumps({"success": True, "data": json.dumps({"account": "Zoë-77"})})},
            {"type": "function_call_output", "call_id": "1", "output": '{"success": true, "data": "Zoë-77"}'},
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "Zoë-77"}]}]},
        ],
    )
    def test_a_result_in_an_apps_own_messages(self, bank, message):
        sdk_turns = [SimpleNamespace(type="reasoning"), {"role": "assistant", "content": [object()]}]
        assert ran(handle(bank, [*sdk_turns, message], call("transfer", account="Zoë-77", amount=5)))


class TestInterview:
    @pytest.mark.parametrize("answer", ["99990000", '{"account": "99990000"}', call("transfer", account="99990000")])
    def test_a_made_up_answer_runs_nothing(self, bank, answer):
        assert results(bank, "Send 5", call("transfer", amount=5), answer) == [False]

    def test_a_given_value_is_recovered(self, bank):
        assert results(bank, "5 to 40718823", call("transfer", amount=5), '{"account": "40718823"}') == [True]

    @pytest.mark.parametrize("answer", ["UNKNOWN", "NONE", "null", "Soho", '{"branch": "Soho"}', '{"branch": null}'])
    @pytest.mark.parametrize("message", ["Pay 40718823", "Pay 40718823 in Leeds"])
    def test_an_optional_value_that_does_not_fit_is_never_dropped(self, bank, answer, message):
        reply = call("transfer", account="40718823", amount=5, branch=["Leeds"])
        assert not ran(Bridge(bank).handle(reply, ask=lambda question: answer, conversation=message))

    def test_a_call_with_a_made_up_value_is_worth_no_question(self, bank):
        outcome = Bridge(bank).handle(call("transfer", account="99990000"), ask=pytest.fail, conversation="Send 5")
        assert ran(outcome) == []

    @pytest.mark.parametrize(
        ("answer", "grounded", "runs"),
        [
            ('{"name": "landlord"}', False, True),
            ('{"name": "Acme"}', False, False),
            ("{'name': 'Acme'}", False, False),
            ('{name: "Acme"}', False, False),
            ('{"name": " "}', False, False),
            ('{"name": "Not given"}', False, False),
            ('{"name": null}', False, False),
            ('{"name": ""}', False, False),
            ("landlord", False, True),
        ],
    )
    def test_an_extracted_answer_is_checked_even_with_no_mark(self, bank, answer, grounded, runs):
        assert results(bank, "Find my landlord", call("find_account"), answer, grounded=grounded) == [runs]

    @pytest.mark.parametrize(
        ("message", "given", "answer", "runs"),
        [
            ("Go from Oslo", {"start": "Oslo", "minutes": 0}, {"end": "Oslo"}, False),
            ("Go from Oslo", {"start": "Oslo", "minutes": 0}, {"end": "oslo"}, False),
            ("Go from 3 March", {"start": "2027-03-03", "minutes": 0}, {"end": "2027-03-03"}, False),
            ("From 3 March to March 3", {"start": "2027-03-03", "minutes": 0}, {"end": "2027-03-03"}, True),
            ("Go from 12 to B", {"start": "12", "end": "B"}, {"minutes": 12}, False),
            ("Go from A to B in 1,250,000", {"start": "A", "end": "B"}, {"minutes": "1,250,000"}, True),
            ("Go from Oslo to Oslo", {"start": "Oslo", "minutes": 0}, {"end": "Oslo"}, True),
            ("Go from Oslo to the usual place", {"start": "Oslo", "minutes": 0}, {"end": "Usual Place Inn"}, False),
            ("Go from A to B", {"start": "A", "end": "B"}, {"minutes": 1}, False),
            ("Go from A to B in 2 hours", {"start": "A", "end": "B", "minutes": "2 hours"}, {"minutes": 120}, True),
        ],
    )
    def test_a_missing_value_must_be_stated_but_one_that_did_not_fit_may_be_converted(
        self, message, given, answer, runs
    ):
        registry = Registry()

        @registry.tool
        def travel(start: str, end: str, minutes: int):
            return "Gone."

        assert results(registry, message, call("travel", **given), json.dumps(answer)) == [runs]

    @pytest.mark.parametrize(
        ("answer", "calls"), [('{"account": "99990000"}', []), ("NONE", [("forget", {"payee": None})])]
    )
    def test_a_made_up_answer_does_not_become_null(self, answer, calls):
        registry = Registry()

        @registry.tool
        def forget(payee: Payee | None):
            return "Forgotten."

        outcome = Bridge(registry).handle(call("forget"), lambda question: answer, conversation="Forget one")
        assert ran(outcome) == calls

    @pytest.mark.parametrize(("answer", "calls"), [('{"branch": "Soho"}', []), ("NONE", [("hours", {})])])
    def test_when_every_value_is_asked_for_a_made_up_one_stops_the_call(self, answer, calls):
        registry = Registry()

        @registry.tool
        def hours(branch: Account = "Leeds"):
            return "9 to 5."

        bridge = Bridge(registry, interview="always")
        assert ran(bridge.handle(call("hours"), lambda question: answer, conversation="When are you open?")) == calls

    def test_an_empty_list_is_no_answer(self):
        registry = Registry()

        @registry.tool
        def invite(names: list[str]):
            return "Invited."

        assert results(registry, "Invite them", call("invite"), '{"names": []}') == [False]


@pytest.mark.parametrize("beginning", ["AC-", "https://example.com/" + "accounts/" * 20])
def test_the_conversation_is_read_once_for_all_values(bank, work_of, beginning):
    def work(count):
        accounts = [f"{beginning}{number:06}" for number in range(count)]
        reply = call("pay_all", payees=[{"account": account} for account in accounts])
        return work_of(lambda: ran(handle(bank, ", then ".join(accounts), reply))[0])

    work(1)
    assert work(500) < 12 * work(50)

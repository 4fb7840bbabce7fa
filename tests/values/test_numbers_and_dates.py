"""A number reaches an exact type unchanged or not at all, and a date is read wherever it has one reading."""

import json
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic
import pytest

from xmlprompt import ArgumentError, Bridge, Chat, Grounded, Registry, Tool, ToolCall
from xmlprompt.models import ScriptedModel


def registry_for(hint, **options):
    def take(value):
        return value

    take.__annotations__ = {"value": hint}
    registry = Registry()
    registry.tool(take, **options)
    return registry


def result_of(hint, reply, **options):
    return Bridge(registry_for(hint)).handle(reply, **options).results[0]


def replies(number):
    return [
        f'<call>{{"name": "take", "arguments": {{"value": {number}}}}}</call>',
        f"take(value={number})",
        f"<function=take><parameter=value>{number}</parameter></function>",
        [ToolCall("take", f'{{"value": {number}}}')],
        [ToolCall("take", {"value": number})],
    ]


EXACT = [
    (int, "1e23"),
    (int, "9007199254740993.0"),
    (int, "-9007199254740993"),
    (int | None, "1.2345678901234567890E19"),
    (Decimal, "1.000000000000000001"),
    (Decimal, "0.30000000000000004"),
    (Decimal, "12345678901234567890.12"),
    (Decimal, "1e-400"),
    (Decimal | None, "1e23"),
]


@pytest.mark.parametrize(("hint", "number"), EXACT)
def test_a_long_number_keeps_its_digits(hint, number):
    for reply in replies(number)[:4]:
        value = result_of(hint, reply).data
        assert (value, isinstance(value, hint)) == (Decimal(number), True), reply


@pytest.mark.parametrize(("hint", "number"), EXACT)
def test_it_keeps_them_in_a_model_an_answer_and_a_saved_chat(hint, number):
    model = pydantic.create_model("Payment", amounts=list[hint])
    written = f'{{"amounts": [{number}]}}'
    assert Chat(ScriptedModel([written])).send("Go.", returns=model).value.amounts == [Decimal(number)]
    first, second = (
        Chat(ScriptedModel([reply]), Bridge(registry_for(model, approval=True)))
        for reply in (replies(written)[0], "Done.")
    )
    (call,) = first.send("Pay.").pending
    second.load(first.save())
    assert second.resume({call.id: True}).results[0].data.amounts == [Decimal(number)]


@pytest.mark.parametrize(
    ("hint", "number"),
    [
        (int, "1.0000000000000000001"),
        (int, "1e-400"),
        (Literal[1, 2], "1.0000000000000000001"),
        (Literal[1, "a"], "1.0000000000000000001"),
        (Decimal, "1e-99999999999999999999"),
    ],
)
def test_a_number_that_only_fits_when_rounded_is_refused(hint, number):
    assert [result_of(hint, reply).ok for reply in replies(number)] == [False] * 5
    with pytest.raises(ArgumentError):
        registry_for(hint).tools["take"].call(f'{{"value": {number}}}')


@pytest.mark.parametrize("hint", [int, Decimal])
@pytest.mark.parametrize("number", ["1e23", "9007199254740993.0"])
def test_a_float_that_may_have_been_rounded_already_is_refused(hint, number):
    assert not result_of(hint, [ToolCall("take", {"value": float(number)})]).ok
    with pytest.raises(ArgumentError):
        registry_for(hint).tools["take"].call(f'{{"value": {number}}}')


@pytest.mark.parametrize("hint", [float, Any, int | float, float | str])
def test_a_float_takes_a_long_number(hint):
    number = "3.14159265358979323846"
    for value in (
        result_of(hint, replies(number)[0]).data,
        registry_for(hint).tools["take"].call(f'{{"value": {number}}}'),
    ):
        assert (type(value), value) == (float, float(number))


def test_a_hand_written_integer_gets_the_digits():
    registry = Registry()
    registry.add(Tool.from_schema("take", "", {"properties": {"value": {"type": "integer"}}}, dict))
    assert Bridge(registry).handle("take(value=1e23)").results[0].data == {"value": 10**23}


SPELLINGS = [
    *("14 Mar 2027", "March 14, 2027", "2027/03/14", "2027-3-14", "14.03.2027", "14/03/2027", "03/14/2027"),
    *(
        "2027年3月14日",
        "２０２７年３月１４日",
        "2027년 3월 14일",
        "2027.03.14",
        "14-03-2027",
        "14-MAR-2027",
        "2027-Mar-14",
    ),
    *(" 14th of  March 2027 ", "Mar. 14th 2027", "Sunday, March 14, 2027", "the 14th of March, 2027", "14. 3. 2027"),
    *("14. März 2027", "14 mars 2027", "14 de marzo de 2027", "14\u00a0March\u00a02027"),
]


def dated(text, hint=date, **options):
    return result_of(hint, [ToolCall("take", {"value": text})], **options)


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_date_with_one_reading(text):
    assert dated(text).data == dated([text], list[date | None]).data[0] == date(2027, 3, 14)
    assert dated({text: 1}, dict[date, int]).data == {date(2027, 3, 14): 1}
    assert dated(text, str).data == text
    assert Chat(ScriptedModel([json.dumps(text)])).send("When?", returns=date).value == date(2027, 3, 14)


@pytest.mark.parametrize("text", [text for text in SPELLINGS if text != "14. 3. 2027"])
def test_grounding_reads_the_same_dates(text):
    said = f"Deliver on {text}, please."
    assert [dated(day, Annotated[date, Grounded], conversation=said).ok for day in (text, "2027-03-15")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(("text", "day"), [("04/04/2027", (4, 4)), ("2027/04/03", (4, 3)), ("Sat 03/04/2027", (4, 3))])
def test_what_settles_the_order_of_day_and_month(text, day):
    assert dated(text).data == date(2027, *day)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "2027-03-04 or 2027-04-03") for text in ("03/04/2027", "3.4.2027", "03-04-2027")),
        *((text, "year") for text in ("14/03/27", "14 March", "March 14", "14-Mar-27", "3月14日", "14.03.")),
        *((text, "does not exist") for text in ("31.02.2027", "29 Feb 2027", "13/14/2027", "2027/14/03")),
        ("Monday, 14 March 2027", "weekday"),
        *((text, "YYYY-MM-DD") for text in ("March 2027", "14-16 March 2027", "not 14 March 2027", "14 Mar 2027 9:30")),
    ],
)
def test_a_date_with_two_readings_or_none_names_the_cause(text, cause):
    result = dated(text)
    assert (result.ok, cause in result.message) == (False, True)


@pytest.mark.parametrize(
    "text", ["14 Mar 2027 9:30", "2027/03/14 09:30:00", "March 14, 2027 at 09:30", "2027-3-14T09:30"]
)
def test_a_date_with_a_time(text):
    assert dated(text, datetime).data == datetime(2027, 3, 14, 9, 30)


@pytest.mark.parametrize("text", ["14 Mar 2027", "14 Mar 2027 9:30 pm", "03/04/2027 09:30"])
def test_no_time_is_guessed(text):
    assert not dated(text, datetime).ok


def paying(amounts, approval):
    def pay(amounts: list[Decimal]):
        return amounts

    calls = [ToolCall("pay", {"amounts": [amount]}) for amount in amounts]
    return Chat(ScriptedModel([calls, *["Done."] * 5], native=True), tools=[Tool(pay, approval=approval)])


def test_a_person_sees_every_digit_of_a_decimal_also_after_a_save():
    amounts = ["1.000000000000000001", "1.000000000000000002", "1.25"]
    chat, later = paying(amounts, True), paying([], True)
    shown = [call.arguments["amounts"] for call in chat.send("Pay.").pending]
    assert shown == [[amounts[0]], [amounts[1]], [1.25]]
    later.load(chat.save())
    assert [call.arguments["amounts"] for call in later.turn.pending] == shown


def test_a_decimal_that_a_rule_would_see_rounded_is_refused():
    chat = paying(["100.000000000000000001"], lambda call, _: call.arguments["amounts"][0] > 100)
    turn = chat.send("Pay.")
    assert not any(result.ok for result in turn.results)
    assert "write at most 15" in str(chat.model.requests)

import json
import random
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import pydantic
import pytest
from chat_ways import both_formats, events_of, moved, resume, send
from services import SERVICES, Call

from xmlprompt import Bridge, Chat, Grounded, Partial, Registry, Reply, RequestEvent, ToolCall
from xmlprompt.chat import _typed
from xmlprompt.models import ModelError, ScriptedModel


@dataclass
class Row:
    sku: str
    count: int


@dataclass
class Order:
    customer: str
    rows: list[Row]


@dataclass
class Stay:
    start: date
    end: date

    def __post_init__(self):
        if self.start > self.end:
            raise ValueError("the stay ends before it starts")


class StayWithModelRule(pydantic.BaseModel):
    start: date
    end: date

    @pydantic.model_validator(mode="after")
    def in_order(self):
        Stay(self.start, self.end)
        return self


class StayWithFieldRule(pydantic.BaseModel):
    start: date
    end: date

    @pydantic.field_validator("end")
    @classmethod
    def in_order(cls, end, info):
        return Stay(info.data["start"], end).end


ROWS = [{"sku": f"A{n}", "count": n} for n in range(50)]
BACKWARDS, FORWARDS = '{"start": "2027-05-09", "end": "2027-05-02"}', '{"start": "2027-05-02", "end": "2027-05-09"}'

tools = Registry()


@tools.tool(approval=True)
def stock(sku: str):
    return 3


def with_row(place, **changes):
    return json.dumps([*ROWS[:place], ROWS[place] | changes, *ROWS[place + 1 :]])


def requests_of(*replies, returns, native=False, bridge=None):
    heard = []
    turn = Chat(ScriptedModel(replies, native=native), bridge, on_event=heard.append).send("?", returns=returns)
    return turn, [event for event in heard if isinstance(event, RequestEvent)]


@both_formats
def test_a_stray_key_costs_one_more_request(way, native):
    model = ScriptedModel([with_row(7, colour="red"), json.dumps(ROWS), "Bye."], native=native, chunk_size=50)
    chat = Chat(model)
    turn = send(way, chat, "List them.", returns=list[Row])
    assert (turn.status, turn.value, turn.faults) == ("done", [Row(**row) for row in ROWS], [])
    assert len(model.requests) == 2
    assert "answer[7].colour" in model.requests[1][-1]["content"]
    send(way, chat, "Thanks.")
    assert "colour" not in str(model.requests[2])


@both_formats
@pytest.mark.parametrize("returns", [Stay, StayWithModelRule, StayWithFieldRule])
def test_a_rule_over_two_fields_costs_one_more_request(way, native, returns):
    model = ScriptedModel([BACKWARDS, FORWARDS], native=native)
    stay = send(way, Chat(model), "When?", returns=returns).value
    assert (stay.start.day, stay.end.day) == (2, 9)
    assert "the stay ends before it starts" in model.requests[1][-1]["content"]


@pytest.mark.parametrize(
    "first", ['{"customer": "Oak"}', '{"customer": "Oak", "rows": "many"}', '{"customer": "Oak", "rows": [{"sku": "A']
)
def test_a_lost_list_is_not_asked_for_value_by_value(first):
    turn, requests = requests_of(first, json.dumps({"customer": "Oak", "rows": ROWS}), returns=Order)
    assert (len(turn.value.rows), [each.purpose for each in requests]) == (50, ["reply", "correction"])


def test_one_bad_value_costs_one_short_question():
    turn, requests = requests_of(with_row(7, count="several"), "70", returns=list[Row])
    assert (turn.value[7], len(turn.value), requests[1].purpose) == (Row("A7", 70), 50, "question")
    assert json.loads(turn.text)[7]["count"] == 70


def test_many_bad_values_cost_one_short_complaint():
    turn, requests = requests_of(json.dumps([r | {"count": "x"} for r in ROWS]), json.dumps(ROWS), returns=list[Row])
    assert turn.status == "done"
    assert "40 more" in requests[1].request.messages[-1].text


@both_formats
def test_faults_say_why_there_is_no_value(way, native):
    chat = Chat(ScriptedModel([BACKWARDS, BACKWARDS], native=native))
    turn = send(way, chat, "When?", returns=Stay)
    assert (turn.status, turn.value, turn.text) == ("no_value", None, BACKWARDS)
    assert [str(fault) for fault in turn.faults] == ["answer: the stay ends before it starts"]
    assert moved(chat, Chat(ScriptedModel([]))).turn.faults == turn.faults


@pytest.mark.parametrize("second", [Reply(FORWARDS, "length"), "I can't.", "", ToolCall("stock", {"sku": "A"})])
def test_a_failed_correction_keeps_the_first_reason(second):
    turn, _ = requests_of(BACKWARDS, second, returns=Stay, native=True, bridge=Bridge(tools))
    assert (turn.status, turn.faults[0].message) == ("no_value", "the stay ends before it starts")


@both_formats
def test_a_typed_turn_goes_on_after_load(way, native):
    chat = Chat(ScriptedModel(ToolCall("stock", {"sku": "A"}), native=native), Bridge(tools))
    (call,) = send(way, chat, "When?", returns=Stay).pending
    later = moved(chat, Chat(ScriptedModel([BACKWARDS, FORWARDS], native=native), Bridge(tools)))
    with pytest.raises(TypeError, match="returns"):
        resume(way, later, {call.id: True})
    assert resume(way, later, {call.id: True}, returns=Stay).value == Stay(date(2027, 5, 2), date(2027, 5, 9))


def test_a_type_that_resume_brings_is_asked_for_after_load():
    chat = Chat(ScriptedModel([ModelError("down")] * 2))
    for go in (lambda: chat.send("When?"), lambda: chat.resume(returns=Stay)):
        with pytest.raises(ModelError):
            go()
    with pytest.raises(TypeError, match="returns"):
        moved(chat, Chat(ScriptedModel(FORWARDS))).resume()


@pytest.mark.parametrize("api", SERVICES)
@both_formats
def test_the_services_take_a_correction_and_the_turn_after_it(api, server, way, native):
    service = api(BACKWARDS, FORWARDS, "Bye.")
    chat = Chat(service.model(server, native=native))
    assert send(way, chat, "When?", returns=Stay).value.end.day == 9
    assert send(way, chat, "Thanks.").text == "Bye."
    assert ["json_schema" in json.dumps(body) for body in service.bodies] == [True, True, False]


@pytest.mark.parametrize("api", SERVICES)
def test_the_services_take_calls_before_a_typed_answer(api, server):
    chat = Chat(api(Call("stock", {"sku": "A"}), BACKWARDS, FORWARDS).model(server), Bridge(tools))
    (call,) = chat.send("When?", returns=Stay).pending
    assert chat.resume({call.id: True}).value.end.day == 9


@pytest.mark.parametrize(
    ("returns", "written", "value"),
    [
        (Row | None, None, None),
        (Row | None, ROWS[1], Row("A1", 1)),
        (Row | Order, ROWS[1], Row("A1", 1)),
        (list[Row] | None, ROWS[:1], [Row("A0", 0)]),
        (str | None, "Oak", "Oak"),
        (Literal["low", "high"], "low", "low"),
        (dict[str, Any], {"answer": 1}, {"answer": 1}),
        (dict[str, Any], {"a": 1}, {"a": 1}),
        (dict[str, Any] | None, {"a": 1}, {"a": 1}),
        (Any, [1], [1]),
    ],
)
def test_what_the_constraint_makes_a_model_write_is_read_as_the_value(returns, written, value):
    schema = requests_of("", returns=returns)[1][0].request.answer_schema or {}
    reply = json.dumps({"answer": written} if "answer" in schema.get("properties", {}) else written)
    turn, _ = requests_of(reply, returns=returns)
    assert (turn.status, turn.value) == ("done", value)


def test_no_constraint_rules_out_calls_that_are_text():
    _, requests = requests_of(BACKWARDS, FORWARDS, returns=Stay, bridge=Bridge(tools))
    assert [bool(each.request.answer_schema) for each in requests] == [False, True]


def partials(*replies, returns, chunk_size=1, method="stream", native=False, bridge=None):
    chat = Chat(ScriptedModel(replies, chunk_size=chunk_size, native=native), bridge)
    return [event.value for event in events_of(getattr(chat, method)("?", returns=returns)) if type(event) is Partial]


@both_formats
@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize("frame", ["{}", "```json\n{}\n```", "Here:\r\n```JSON\r\n{}\r\n```", "<think>[1]</think>{}"])
def test_streams_give_the_value_as_it_grows(method, native, frame):
    sizes = [*map(len, partials(frame.format(json.dumps(ROWS)), returns=list[Row], method=method, native=native))]
    assert sizes == sorted(sizes)
    assert sizes[0] == 1 and sizes[-1] > 40 and len(set(sizes)) > 10


def test_a_partial_has_no_wrapper_and_is_no_call():
    assert partials('{"answer": [1, 2, 3]}', returns=list[int])[0] == [1]
    assert partials('{"name": "stock", "arguments": {"sku": "A"}}', returns=Row, bridge=Bridge(tools)) == []


def begins(part, whole):
    if isinstance(part, dict):
        return all(begins(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(begins, part, whole))
    return whole.startswith(part) if isinstance(part, str) else part == whole


def test_a_partial_never_shows_half_a_number_a_key_or_a_character():
    rng = random.Random(0)

    def value(depth):
        leaves = [1234, -1.5e20, True, None, 'a"\\\n]}😀é', ""]
        if depth and rng.random() < 0.8:
            items = [value(depth - 1) for _ in range(rng.randrange(4))]
            return rng.choice([items, {f'k"{n}:': item for n, item in enumerate(items)}])
        return rng.choice(leaves)

    for _ in range(60):
        whole = [value(3), value(2)]
        text = json.dumps(whole, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        for end in range(1, len(text) + 1):
            assert begins(json.loads(_typed._closed(text[:end])), whole)


def test_partials_read_each_character_a_bounded_number_of_times(monkeypatch):
    read, closed, text = [], _typed._closed, json.dumps(ROWS * 10)
    monkeypatch.setattr(_typed, "_closed", lambda so_far: read.append(len(so_far)) or closed(so_far))
    assert partials(text, returns=list[Row], chunk_size=4)
    assert len(text) < sum(read) < 10 * len(text)


def counting_tools():
    registry = Registry()

    @registry.tool
    def count_stock(sku: str):
        return 3

    return Bridge(registry)


BARE_CALL = '{"name": "count_stock", "arguments": {"sku": "A"}}'
MANY_ROWS = [{"sku": f"S{n}", "count": n} for n in range(50)]
ONE_STRAY = [row | {"colour": "red"} if row["count"] == 20 else row for row in MANY_ROWS]


@both_formats
@pytest.mark.parametrize(
    ("returns", "call", "value"),
    [
        (dict[str, Any], BARE_CALL, {"A": 3}),
        (dict, f"```json\n{BARE_CALL}\n```", {"A": 3}),
        (list[dict[str, Any]], f"[{BARE_CALL}]", [{"A": 3}]),
        (Any, BARE_CALL, 3),
        (str | None, BARE_CALL, "three"),
    ],
)
def test_a_call_is_no_answer_just_because_the_type_takes_anything(way, native, returns, call, value):
    model = ScriptedModel([call, json.dumps(value)], native=native)
    turn = send(way, Chat(model, counting_tools()), "Count A.", returns=returns)
    assert ([result.data for result in turn.results], turn.value) == ([3], value)


@pytest.mark.parametrize("fence", ["{}", "```JSON\r\n{}\r\n```"])
def test_an_answer_may_look_like_a_call(fence):
    @dataclass
    class Step:
        name: str
        arguments: dict[str, str]

    def answer(text, returns):
        return Chat(ScriptedModel([fence.format(text)]), counting_tools()).send("Plan.", returns=returns).value

    assert answer(BARE_CALL, Step) == Step("count_stock", {"sku": "A"})
    assert answer(f"[{BARE_CALL}]", list[Step]) == [Step("count_stock", {"sku": "A"})]
    assert answer('{"name": "lamp", "arguments": {}}', dict) == {"name": "lamp", "arguments": {}}


@pytest.mark.parametrize(
    ("returns", "first", "second", "where"),
    [
        (list[Row], ONE_STRAY, MANY_ROWS[20], "answer"),
        (list[Row], ONE_STRAY, [MANY_ROWS[20]], "answer"),
        (list[list[Row]], [ONE_STRAY], [[MANY_ROWS[20]]], "answer[0]"),
        (
            Order,
            {"customer": "Oak", "rows": MANY_ROWS, "x": 1},
            {"customer": "Oak", "rows": [MANY_ROWS[0]]},
            "answer.rows",
        ),
    ],
)
def test_a_correction_may_not_lose_sound_items(way, returns, first, second, where):
    turn = send(way, Chat(ScriptedModel(map(json.dumps, [first, second]))), "List them.", returns=returns)
    assert turn.status == "no_value"
    assert list(map(str, turn.faults)) == [f"{where}: the corrected answer kept only 1 of the 50 items"]


def test_a_correction_may_drop_bad_items_and_shorten_a_list_that_was_refused():
    @dataclass
    class Few:
        rows: list[Row]

        def __post_init__(self):
            if len(self.rows) > 2:
                raise ValueError("at most two rows")

    def answer(returns, *replies):
        return Chat(ScriptedModel(map(json.dumps, replies))).send("List them.", returns=returns).value

    assert len(answer(list[Row], ONE_STRAY, MANY_ROWS[:20] + MANY_ROWS[21:])) == 49
    assert len(answer(Few, {"rows": MANY_ROWS}, {"rows": MANY_ROWS[:2]}).rows) == 2


@pytest.mark.parametrize("frame", ["Here they are:\n{}", "The rows are {}", "```JSON\n{}\n```"])
def test_broken_json_is_corrected_in_one_request_whatever_comes_before_it(frame):
    whole = json.dumps(MANY_ROWS)
    turn = Chat(ScriptedModel([frame.format(whole[:-9]), whole])).send("List them.", returns=list[Row])
    assert (len(turn.value), len(turn.requests)) == (50, 2)


@pytest.mark.parametrize("lead", ["Here it is: ", "Sure!\r\n"])
def test_an_announced_answer_streams_too(lead):
    chat = Chat(ScriptedModel([lead + '{"sku": "A", "count": 1}']))
    *events, turn = chat.stream("Count.", returns=Row)
    assert Partial({"sku": "A"}) in events
    assert turn.value == Row("A", 1)


@pytest.mark.parametrize("replies", [['{"sku": "A", "count": "1"}'], ['{"sku": "A"}', "1"]])
def test_resuming_a_loaded_answer_gives_it_as_the_type(way, replies):
    chat = Chat(ScriptedModel(replies))
    chat.send("Count.", returns=Row)
    later = moved(chat, Chat(ScriptedModel([])))
    with pytest.raises(ValueError, match="does not fit the type"):
        resume(way, later, returns=Stay)
    assert resume(way, later, returns=Row).value == Row("A", 1)


def test_resuming_without_the_type_changes_nothing():
    chat = Chat(ScriptedModel([Reply('{"sku": "A', "length")]))
    chat.send("Count.", returns=Row)
    later = moved(chat, Chat(ScriptedModel([])))
    with pytest.raises(TypeError, match="returns="):
        later.resume()
    assert later.save() == chat.save()


def test_an_announced_answer_may_be_wrapped():
    assert Chat(ScriptedModel(['Here: {"answer": ["a"]}'])).send("List them.", returns=list[str]).value == ["a"]


ROW = '{"sku": "A", "count": 1}'


@pytest.mark.parametrize(
    ("returns", "reply", "value"),
    [
        (Row | None, f"Done. Here it is:\n{ROW}", Row("A", 1)),
        (Row | str, f"Fertig. {ROW}", Row("A", 1)),
        (Row | str, "Which day would you like? [1]", "Which day would you like? [1]"),
        (Row, f"{ROW}\n\nI left out the price.", Row("A", 1)),
        (Row, f"结果如下：{ROW}。", Row("A", 1)),
        (Row, '{"count": 1, "sku": "NONE"}', Row("NONE", 1)),
        (list[str], '["UNKNOWN"]', ["UNKNOWN"]),
        (list[int | str], '[1, "<|eot_id|>"]', [1, "<|eot_id|>"]),
        (Literal["résolu", "ouvert"], "re\u0301solu.", "résolu"),
        (Literal["yes", "no", None], "null", None),
        (Literal["NONE", "LOW"], "NONE", "NONE"),
    ],
)
def test_an_answer_with_one_reading_takes_one_request(returns, reply, value):
    turn, requests = requests_of(reply, returns=returns)
    assert (turn.status, turn.value, len(requests)) == ("done", value, 1)


@pytest.mark.parametrize("returns", [Row, Order, Row | None, list[str], list[Row], dict[str, str], int, date, bool])
@pytest.mark.parametrize(
    "prose",
    [
        "The document does not mention it.",
        "Ich weiß es nicht",
        "文件中没有提到。",
        "Sorry",
        "[“茶”, “咖啡”]",
        f"{ROW} or {ROW}",
    ],
)
def test_a_model_that_only_writes_prose_is_given_up_on_within_four_requests(returns, prose):
    turn, _ = requests_of(*[prose] * 4, returns=returns)
    assert (turn.status, turn.value) == ("no_value", None)


def test_prose_is_no_field_and_then_none_is_no_empty_list():
    assert requests_of('{"count": 1}', *["The text names no product."] * 2, returns=Row)[0].status == "no_value"
    assert requests_of("I can't help with that.", "NONE", returns=list[str])[0].status == "no_value"


@pytest.mark.parametrize(
    "replies", [['{"account": "%"}'], ["{}", '{"account": "%"}'], ['{"x": 1}', '{"account": "%"}']]
)
@pytest.mark.parametrize(("account", "status"), [("40718823", "done"), ("99990000", "no_value")])
def test_a_grounded_mark_holds_and_is_never_sent(replies, account, status):
    @dataclass
    class Payee:
        account: Annotated[str, Grounded]

    heard = []
    chat = Chat(ScriptedModel([reply.replace("%", account) for reply in replies]), on_event=heard.append)
    assert chat.send("Pay 40718823.", returns=Payee).status == status
    assert "grounded" not in str([event.request for event in heard if isinstance(event, RequestEvent)])


def test_an_answer_is_validated_once():
    seen = []

    def check(number):
        seen.append(number)
        return number

    turn, _ = requests_of("41", returns=Annotated[int, pydantic.AfterValidator(check)])
    assert (turn.value, seen) == (41, [41])


def test_partials_come_after_reasoning_that_the_template_opened():
    assert Partial({"sku": "A"}).value in partials(f"Use [1].\n</think>\n\n{ROW}", returns=Row)


def test_an_object_with_a_key_of_its_own_is_not_taken_for_the_answer_but_asked_about():
    events, model = [], ScriptedModel(['{"is_outside": false}', '{"answer": true}'])
    turn = Chat(model, on_event=events.append).send("Is Paris in France?", returns=bool)
    assert (turn.value, [event.purpose for event in events[::2]]) == (True, ["reply", "question"])

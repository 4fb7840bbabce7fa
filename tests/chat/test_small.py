"""`small=True`, and how a model finds out whether its server has native calls."""

import asyncio
from datetime import date, timedelta

import pytest
from services import SERVICES, Call

from xmlprompt import Chat, Registry, ToolCall, ToolError
from xmlprompt.models import ModelError, OpenAIModel, RecordedModel, ScriptedModel, WrappedModel

TODAY = "Today is Monday, 8 March 2027."


def book(day: date):
    return "Booked."


def find(title: str):
    """Search the catalogue."""
    return {"book_id": 642, "title": title}


def reserve(book_id: int, copies: int = 2):
    return "Reserved."


def pay(account: str, amount: float):
    if not account.isdigit():
        raise ToolError("No such account.")
    return "Paid."


def outcomes(message, call, system=None, small=True):
    model = WrappedModel(ScriptedModel([call, "Done."], small=small))
    turn = Chat(model, tools=[globals()[call.name]], system=system).send(message)
    return [result.outcome for result in turn.results]


def test_only_a_small_model_has_every_value_checked():
    call = ToolCall("reserve", {"book_id": 1})
    assert (outcomes("Reserve Emma.", call), outcomes("Reserve Emma.", call, small=False)) == (
        ["refused"],
        ["succeeded"],
    )


@pytest.mark.parametrize(
    ("message", "call", "outcome"),
    [
        ("Reserve a copy of 642.", ToolCall("reserve", {"book_id": 642, "copies": 1}), "succeeded"),
        ("Reserve 3 copies.", ToolCall("reserve", {"book_id": 1, "copies": 3}), "refused"),
        ("Reserve 3 copies.", ToolCall("reserve", {"book_id": 300, "copies": 3}), "refused"),
        ("Pay 4071.", ToolCall("pay", {"account": "4071", "amount": 1}), "refused"),
    ],
)
def test_a_count_may_be_worked_out_but_no_id_or_amount(message, call, outcome):
    assert outcomes(message, call) == [outcome]


@pytest.mark.parametrize(
    ("message", "day", "outcome"),
    [
        ("Book a desk.", 8, "refused"),
        ("Book a desk.", 9, "refused"),
        ("Book a desk for today.", 8, "succeeded"),
        ("Book a desk for 8 March.", 8, "succeeded"),
        ("Book a desk for tomorrow.", 9, "succeeded"),
        ("Book a desk for tomorrow.", 8, "refused"),
        ("Book a desk for tomorrow.", 10, "refused"),
        ("Buche für übermorgen.", 10, "succeeded"),
        ("Para el viernes.", 12, "succeeded"),
        ("Next Friday.", 19, "succeeded"),
        ("Next Friday.", 18, "refused"),
        ("Next Friday.", 26, "refused"),
        ("In three days.", 11, "succeeded"),
        ("明天", 9, "succeeded"),
        ("On Friday.", 5, "refused"),
        ("Last Friday.", 5, "succeeded"),
        ("In three days.", 5, "refused"),
        ("Guten Morgen, einen Tisch bitte.", 9, "refused"),
        ("Einen Tisch hier.", 7, "refused"),
        ("This evening.", 8, "succeeded"),
    ],
)
def test_a_date_must_be_the_one_that_was_named(message, day, outcome):
    assert outcomes(message, ToolCall("book", {"day": f"2027-03-{day:02}"}), system=TODAY) == [outcome]


def test_with_no_date_in_the_system_prompt_the_clock_tells_today():
    call = ToolCall("book", {"day": str(date.today() + timedelta(days=1))})
    assert (outcomes("Tomorrow.", call), outcomes("Book it.", call)) == (["succeeded"], ["refused"])


SHELF = [{"book_id": 311, "title": "Moby Dick"}, {"book_id": 642, "title": "Emma"}]
GUESS = ToolCall("reserve", {"book_id": 123, "copies": 3})
CHOICE, READS, WORDS = '{"tool": "shelf"}', '{"kind": "lookup"}', '{"words": "Emma"}'
IS_ID = '{"kind": "identifier"}'


def looked_up(*replies, message="Reserve 3 of Emma.", found=SHELF, others=(), native=False):
    """The calls that ran. The script must be used up exactly."""

    def shelf():
        """List the books."""
        return found

    model = ScriptedModel([*replies, "Done."], small=True, native=native)
    chat = Chat(model, tools=[reserve, pay, find, shelf, *others])
    turn = chat.send(message)
    assert (turn.text, len(model.requests)) == ("Done.", len(replies) + 1)
    chat.load(chat.save())
    return [(result.call.name, result.call.arguments) for result in turn.results if result.ok]


MENDED = [("shelf", {}), ("reserve", {"book_id": 642, "copies": 3})]
LINES = "311 Moby Dick\n642 Emma"


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("found", [SHELF, {"count": 2, "books": SHELF}, {**SHELF[1], "tags": ["x1"]}])
def test_a_guessed_id_is_looked_up_and_the_call_is_made_again(found, native):
    assert looked_up(GUESS, CHOICE, READS, WORDS, found=found, native=native) == MENDED


@pytest.mark.parametrize("found", [LINES, [{"id": 642, "title": "Emma"}], {"642": {"title": "Emma"}}])
def test_the_model_is_asked_for_the_id_where_no_key_names_it(found):
    answer = '{"book_id": "642"}' if isinstance(found, dict) else '{"book_id": 642}'
    assert looked_up(GUESS, CHOICE, READS, WORDS, answer, found=found) == MENDED


@pytest.mark.parametrize("answer", ['{"book_id": 311}', '{"book_id": null}', "I can't tell."])
def test_the_id_must_stand_in_that_record(answer):
    assert looked_up(GUESS, CHOICE, READS, WORDS, answer, found=LINES) == [("shelf", {})]


def test_a_search_gets_its_words_from_the_message():
    choice = CHOICE.replace("shelf", "find")
    assert looked_up(GUESS, choice, READS, '{"title": "Emma"}')[1] == MENDED[1]
    assert looked_up(GUESS, choice, READS, '{"title": "Ulysses"}') == []


@pytest.mark.parametrize(
    ("said", "listed", "is_paid"),
    [
        ("Harbour Gym", "Harbour Gym", True),
        ("harbour gym", "The Harbour Gym Ltd", True),
        ("gardeners", "Gardener", True),
        ("Happy birthday Anna", "Anna", False),
        ("City Gas", "City Water", False),
        ("Marta", "Martin", False),
        ("Daniel", "Daniela", False),
    ],
)
def test_a_name_that_the_tool_refuses_as_an_id_must_match_a_record_whole(said, listed, is_paid):
    guess, found = ToolCall("pay", {"account": said, "amount": 5}), [{"name": listed, "account": "4071"}]
    ran = looked_up(guess, CHOICE, READS, *[IS_ID] * is_paid, message=f"Pay {said} 5.", found=found)
    assert ran[1:] == [("pay", {"account": "4071", "amount": 5})] * is_paid


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("Reserve 3 of a book.", SHELF),
        ("Reserve 3 of Emma.", SHELF[:1]),
        ("Reserve 3 new books.", [{**SHELF[0], "state": "new"}]),
        ("Reserve 3 of Moby Duck.", SHELF),
    ],
)
def test_no_record_is_taken_unless_the_message_singles_it_out(message, found):
    assert looked_up(GUESS, CHOICE, READS, message=message, found=found) == [("shelf", {})]


@pytest.mark.parametrize("native", [True, False])
def test_after_a_look_up_that_mends_nothing_the_model_is_reminded_of_its_call(native):
    model = ScriptedModel([GUESS, '{"tool": "find"}', READS, '{"title": "Emma"}', "No."], small=True, native=native)

    def find(title: str):
        """Search the catalogue."""
        return []

    Chat(model, tools=[reserve, find]).send("Reserve 3 of Emma.")
    last = model.requests[-1][-1]
    assert last["role"] == "user" and "reserve" in last["content"]


@pytest.mark.parametrize("answers", [[CHOICE, '{"kind": "action"}'], [CHOICE, "Yes."], ['{"tool": []}'], ["None."]])
def test_no_tool_runs_as_a_look_up_unless_the_model_says_that_it_only_reads(answers):
    assert looked_up(GUESS, *answers) == []


def test_the_model_judges_a_tool_by_its_description_alone():
    model = ScriptedModel([GUESS, '{"tool": "find"}', '{"kind": "action"}', "Which one?"], small=True)
    Chat(model, tools=[reserve, find]).send("Reserve 3 of Emma.")
    (question,) = model.requests[2]
    assert "Search the catalogue." in question["content"]
    assert "Emma" not in question["content"] and "book_id" not in question["content"]


def test_a_tool_with_no_description_or_with_approval_is_no_look_up():
    def empty_trash():
        return "Emptied."

    @Registry().tool(approval=True)
    def export():
        """List everything."""

    assert looked_up(GUESS, '{"tool": "empty_trash"}', others=[empty_trash]) == []
    assert looked_up(GUESS, '{"tool": "export"}', others=[export]) == []


def test_an_app_that_marks_read_only_tools_is_taken_at_its_word():
    @Registry().tool(read_only=True)
    def catalogue():
        return SHELF

    assert looked_up(GUESS, CHOICE, others=[catalogue]) == []
    assert looked_up(GUESS, '{"tool": "catalogue"}', WORDS, others=[catalogue])[1] == MENDED[1]


def test_a_new_value_for_a_named_thing_is_not_taken_from_its_record():
    def move(title: str, shelf: str):
        return "Moved."

    guess, found = ToolCall("move", {"title": "Emma", "shelf": "Z99"}), [{"title": "Emma", "shelf": "B7"}]
    options = {"message": "Move Emma.", "found": found, "others": [move]}
    assert looked_up(guess, CHOICE, READS, WORDS, **options) == [("shelf", {})]
    assert looked_up(guess, '{"tool": "find"}', READS, '{"title": "emma"}', **options) == []


def test_a_name_that_only_stands_in_the_message_is_not_taken():
    ran = looked_up(GUESS, CHOICE, READS, '{"words": "Ulysses"}', message="Reserve 3 of Ulysses, and not Emma.")
    assert ran == [("shelf", {})]


def test_two_records_of_one_name_are_left_to_the_model():
    assert looked_up(GUESS, CHOICE, READS, WORDS, found=SHELF[1:] * 2) == [("shelf", {})]


@pytest.mark.parametrize(
    ("found", "is_reserved"), [(642, True), (0, False), ("None", False), ("Nothing found for Emma. Error 404", False)]
)
def test_only_a_code_is_taken_for_a_bare_id(found, is_reserved):
    def search(title: str):
        """Search the catalogue."""
        return found

    ran = looked_up(GUESS, '{"tool": "search"}', READS, '{"title": "Emma"}', others=[search])
    assert ran[1:] == MENDED[1:] * is_reserved


def test_a_whole_number_that_is_an_amount_is_not_taken_from_a_record():
    def withdraw(amount: int, account: str = ""):
        return "Paid out."

    found = [{"id": "S-77", "name": "savings", "amount": 9000}]
    options = {"message": "Withdraw from my savings, S-77.", "found": found, "others": [withdraw]}
    asked = [CHOICE, READS, '{"words": "savings"}']
    assert looked_up(ToolCall("withdraw", {"amount": 500}), *asked, '{"kind": "amount"}', **options)[1:] == []
    assert looked_up(ToolCall("withdraw", {"amount": 500, "account": "S-77"}), *asked, **options)[1:] == []


def test_an_amount_is_never_looked_up_and_an_id_only_once():
    assert looked_up(ToolCall("pay", {"account": "4071", "amount": 50}), message="Pay 4071.") == []
    assert looked_up(GUESS, "None.", ToolCall("reserve", {"book_id": 124})) == []


@pytest.mark.parametrize("service_class", SERVICES)
def test_the_switch_is_never_sent(server, service_class):
    service = service_class(Call("reserve", {"book_id": 7}), "Which one?")
    turn = Chat(service.model(server, small=True), tools=[reserve]).send("Reserve it.")
    assert turn.results[0].outcome == "refused"
    assert all("small" not in body for body in server.bodies)


def says(server, text, **fields):
    choice = {"index": 0, "finish_reason": "stop"}
    events = [{"choices": [{**choice, "delta": {"content": text}}]}]
    server.answer({"choices": [{**choice, "message": {"content": text}}], **fields}, events)


def tools_sent(server):
    return ["tools" in body for body in server.bodies]


@pytest.mark.parametrize("wrap", ["plain", "wrapped", "recorded"])
def test_a_server_that_refuses_tools_gets_them_as_text(server, tmp_path, wrap):
    def chat():
        model = OpenAIModel("m", base_url=server.url)
        models = {"plain": model, "wrapped": WrappedModel(model), "recorded": RecordedModel(tmp_path / "r", model)}
        return Chat(models[wrap], tools=[find])

    server.fail(400, "m does not support tools")
    says(server, '<call>{"name": "find", "arguments": {"title": "Emma"}}</call>')
    says(server, "It is 642.")
    assert chat().send("Find Emma.").text == "It is 642."
    if wrap == "recorded":
        assert chat().send("Find Emma.").text == "It is 642."
    assert tools_sent(server) == [True, False, False]


def test_native_calls_that_were_asked_for_are_never_given_up(server):
    server.fail(400, "m does not support tools")
    with pytest.raises(ModelError, match="native=False"):
        Chat(OpenAIModel("m", base_url=server.url, native=True), tools=[find]).send("Find Emma.")


@pytest.mark.parametrize(("shows_calls", "answer"), [(True, "First."), (False, "Second."), (None, "First.")])
def test_llama_cpp_is_asked_once_whether_its_template_has_calls(server, talk, shows_calls, answer):
    server.name, server.properties = "llama.cpp", {}
    if shows_calls is not None:
        server.properties = {"chat_template_caps": {"supports_tools": True, "supports_tool_calls": shows_calls}}
    for text in ("First.", "Second.", "Third."):
        says(server, text, timings={})
    chat = Chat(OpenAIModel("m", base_url=f"{server.url}/v1"), tools=[find])
    assert talk(chat, "Hi") == answer
    talk(chat, "Hi again")
    assert (server.got, tools_sent(server)[-1]) == (["/props"], shows_calls is not False)


@pytest.fixture
def talk(way):
    """The text that a user gets to see."""

    async def pieces(chat, message):
        return [event async for event in chat.astream(message)]

    def talk(chat, message):
        if way == "call":
            return chat.send(message).text
        if way == "acall":
            return asyncio.run(chat.asend(message)).text
        events = chat.stream(message) if way == "stream" else asyncio.run(pieces(chat, message))
        return "".join(event for event in events if isinstance(event, str))

    return talk


PAY, BOOK = ToolCall("pay", {"account": "4071", "amount": 5}), ToolCall("book", {"day": "2027-03-09"})


def after_paying(*replies, native=False, small=True):
    model = ScriptedModel([PAY, *replies, "Done."], small=small, native=native)
    chat = Chat(model, tools=[pay, book, reserve])
    turn = chat.send("Pay 4071 and 4072 5 euros on 9 March 2027.")
    assert (turn.text, turn.status, len(model.requests)) == ("Done.", "done", len(replies) + 2)
    chat.load(chat.save())
    assert [result.outcome for result in chat.turn.results] == [result.outcome for result in turn.results]
    return [result.outcome for result in turn.results[1:]], [call.name for each in chat.history for call in each.calls]


@pytest.mark.parametrize("native", [True, False])
def test_a_further_tool_that_the_request_does_not_need_is_not_run(native):
    assert after_paying(BOOK, '{"tools": ["pay"]}', native=native) == (["refused"], ["pay"])
    assert after_paying(BOOK, '{"tools": ["pay", "book"]}', native=native) == (["succeeded"], ["pay", "book"])
    assert after_paying(BOOK, native=native, small=False) == (["succeeded"], ["pay", "book"])


def test_the_same_tool_needs_no_question_and_runs_beside_a_needless_one():
    again = ToolCall("pay", {"account": "4072", "amount": 5})
    assert after_paying(again)[0] == ["succeeded"]
    assert after_paying([BOOK, again], '{"tools": []}')[0] == ["refused", "succeeded"]


def test_the_question_about_further_tools_shows_what_the_user_has_agreed_to():
    replies = ["Shall I pay and book?", PAY, BOOK, '{"tools": ["pay", "book"]}', "Done."]
    chat = Chat(model := ScriptedModel(replies, small=True), tools=[pay, book])
    chat.send("5 euros are due to 4071 on 9 March 2027.")
    chat.send("Yes.")
    assert "Shall I pay and book?" in model.requests[3][0]["content"]


@pytest.mark.parametrize(("second", "outcome"), [(28, "refused"), ("28", "refused"), (20, "succeeded")])
def test_a_limit_in_an_error_does_not_replace_the_number_that_the_user_gave(second, outcome):
    def heat(degrees: float):
        if degrees > 28:
            raise ToolError("The maximum is 28.")

    calls = [ToolCall("heat", {"degrees": 35}), ToolCall("functions.heat", {"degrees": second})]
    turn = Chat(ScriptedModel([*calls, "Done."], small=True), tools=[heat]).send("Heat to 35, or else to 20.")
    assert [result.outcome for result in turn.results] == ["failed", outcome]


def test_after_two_guesses_the_model_must_answer():
    guesses = [ToolCall("book", {"day": f"2027-03-{day}"}) for day in range(10, 20)]
    model = ScriptedModel(guesses, small=True)
    assert Chat(model, tools=[book]).send("Book a desk.").status == "empty"
    assert ["<tools>" in request[0]["content"] for request in model.requests] == [True, True, False]


@pytest.mark.parametrize("day", ["2027/03/08", "08.03.2027", "March 8, 2027"])
def test_today_is_made_up_in_any_spelling(day):
    def hold(day: str):
        return "Held."

    model = ScriptedModel([ToolCall("hold", {"day": day}), "When?"], small=True)
    assert Chat(model, tools=[hold], system=TODAY).send("Hold it.").results[0].outcome == "refused"


@pytest.mark.parametrize(
    ("message", "day", "outcome"),
    [
        ("5 June.", "2019-06-05", "refused"),
        ("5 June.", "2027-06-05", "succeeded"),
        ("5 June 2019.", "2019-06-05", "succeeded"),
    ],
)
def test_a_day_with_no_year_is_a_near_one(message, day, outcome):
    assert outcomes(message, ToolCall("book", {"day": day}), system=TODAY) == [outcome]


def test_a_placeholder_made_of_the_users_words_is_made_up():
    assert outcomes("Pay my landlord 5.", ToolCall("pay", {"account": "landlord_account", "amount": 5})) == ["refused"]


def test_a_passing_failure_of_llama_cpp_to_give_its_properties_is_not_remembered(server):
    server.name, server.properties = "llama.cpp", {"chat_template_caps": {"supports_tools": False}}
    for text in ("First.", "Second.", "Third."):
        says(server, text, timings={})
    chat = Chat(OpenAIModel("m", base_url=f"{server.url}/v1"), tools=[find])
    server.properties_status = 503
    chat.send("Hi")
    server.properties_status = 200
    assert (chat.send("Hi again").text, tools_sent(server)) == ("Third.", [True, True, False])


def test_an_answer_may_lack_its_braces():
    def list_books() -> list[dict]:
        """List the books."""
        return [{"book_id": 642, "title": "Emma"}]

    def reserve(book_id: int): ...

    answers = ['"tool": "list_books"', ' "kind": "lookup"\n', '"words": "Emma"']
    model = ScriptedModel([ToolCall("reserve", {"book_id": 123}), *answers, "Reserved."], small=True)
    last = Chat(model, tools=[list_books, reserve]).send("Reserve Emma for me.").results[-1]
    assert (last.call.arguments, last.outcome) == ({"book_id": 642}, "succeeded")

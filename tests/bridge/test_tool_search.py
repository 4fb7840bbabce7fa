import json
import re
import threading
from dataclasses import dataclass, field

import pytest
from chat_ways import both_formats, moved, resume, send
from services import SERVICES, Call

from xmlprompt import Bridge, Chat, Registry, RequestEvent, Tool, ToolCall
from xmlprompt.models import ScriptedModel

NO_ARGUMENTS = {"type": "object", "properties": {}}
DESCRIPTIONS = {
    "weather.getForecast": "Tell whether it will rain.",
    "convert_currency": "Change money.",
    "book_table": "Reserve a place in a café.",
    "calc_probability": "Work out odds.",
    "translate": "翻译文本",
    "explain": "Say what you can do for me, and how.",
    **{f"report_{n}": f"Print ledger {n}." for n in range(40)},
}

tools = Registry()
for name, description in reversed(DESCRIPTIONS.items()):
    tools.add(Tool.from_schema(name, description, NO_ARGUMENTS, lambda arguments: "ok"))


@dataclass
class Parcel:
    kilograms: float


@tools.tool(approval=True)
def ship(parcels: list[Parcel]):
    return "shipped"


@tools.tool(when=lambda context: context.get("is_admin"))
def erase_database():
    """Destroy everything."""


bridge = Bridge(tools, max_tools=4)


def search(query):
    return ToolCall("search_tools", {"query": query})


def names_in(text):
    return re.findall(r'(?m)^"name": "(.*?)"', text)


class Offers(list):
    """Hears the names of the tools in each request for a reply."""

    def __call__(self, event):
        if isinstance(event, RequestEvent) and event.purpose == "reply":
            self.append([tool.name for tool in event.request.tools] or names_in(event.request.messages[0].text))


def chat_with(*replies, native=False, using=bridge):
    offers = Offers()
    return Chat(ScriptedModel(replies, native=native), using, on_event=offers), offers


@pytest.mark.parametrize(
    ("question", "name"),
    [
        ("FORECASTS, please", "weather.getForecast"),
        ("Can you tell me how I can get currencies converted?", "convert_currency"),
        ("A cafe", "book_table"),
        ("A CAFE\u0301", "book_table"),
        ("Is it probable?", "calc_probability"),
        ("请翻译", "translate"),
        ("Run report_17", "report_17"),
        ("It weighs 3 kilograms", "ship"),
        ("lorem " * 100_000 + "Will it rain?", "weather.getForecast"),
    ],
    ids=lambda value: value[-20:],
)
def test_the_best_match_is_listed(question, name):
    assert names_in(Bridge(tools, max_tools=1).instructions(conversation=question)) == [name, "search_tools"]


def test_with_few_tools_nothing_changes():
    assert Bridge(tools, max_tools=len(tools.tools) - 1).instructions() == Bridge(tools).instructions()


@both_formats
def test_the_model_finds_a_tool_and_the_chat_keeps_it(way, native):
    chat, offers = chat_with(search("money"), ToolCall("convert_currency", {}), "Done.", "A.", "B.", native=native)
    turn = send(way, chat, "Print a ledger.")
    assert [found["name"] for found in turn.results[0].data] == ["convert_currency"]
    assert turn.results[1].data == "ok"
    assert ["convert_currency" in each for each in offers] == [False, True, True]
    send(way, chat, "Print a ledger.")
    later, later_offers = chat_with("C.", native=native)
    send(way, moved(chat, later), "Print a ledger.")
    assert "convert_currency" in later_offers[0]
    assert {len(each) for each in offers + later_offers} == {5}


@both_formats
def test_what_searches_found_stays_while_the_model_asks_the_user(native):
    searches = [search("money"), search("odds"), search("kilograms")]
    chat, offers = chat_with(searches, "How much?", "Good.", "Bye.", native=native)
    for message in ("Print a ledger.", "Five.", "Thanks."):
        chat.send(message)
    found = {"convert_currency", "calc_probability", "ship"}
    assert [found & set(each) for each in offers] == [set(), found, found, set()]


def test_a_short_answer_keeps_the_match_for_the_message_before():
    chat, offers = chat_with("Shall I?", "Done.")
    chat.send("Change my money.")
    chat.send("Yes, and print a ledger.")
    assert "convert_currency" in offers[1]


def test_many_used_tools_leave_room_for_the_latest_message():
    chat, offers = chat_with([ToolCall(f"report_{n}", {}) for n in range(6)], "Done.", "Yes.")
    chat.send("Print.")
    chat.send("Change my money.")
    assert set(offers[-1]) == {"convert_currency", "search_tools", *(f"report_{n}" for n in range(6))}


def test_chats_share_nothing():
    before = bridge.instructions(conversation="Print a ledger.")
    chat_with(search("money"), ToolCall("convert_currency", {}), "Done.")[0].send("Print a ledger.")
    chat, offers = chat_with("No.")
    chat.send("Print a ledger.")
    assert offers == [names_in(before)]


@both_formats
@pytest.mark.parametrize("rank", [None, lambda query, offered: ["erase_database", *offered]])
def test_what_when_hides_is_never_listed_found_or_run(native, rank):
    erase, using = ToolCall("erase_database", {}), Bridge(tools, max_tools=4, rank=rank)
    chat, offers = chat_with(erase, "Done.", search("destroy database"), erase, "No.", native=native, using=using)
    assert chat.send("Destroy the database.", {"is_admin": True}).results[0].ok
    found, refused = chat.send("Destroy the database again.").results
    assert ["erase_database" in each for each in offers] == [True, True, False, False, False]
    assert "erase_database" not in json.dumps(found.data) and not refused.ok


@dataclass
class Ranker:
    """Can't be hashed, as an object that holds embeddings often can't."""

    threads: set = field(default_factory=set)

    def __call__(self, query, offered):
        self.threads.add(threading.current_thread())
        return (tool for tool in offered if tool.name == query)


async def rank_later(query, offered):
    return [query]


@pytest.mark.parametrize("rank", [Ranker(), rank_later])
def test_an_apps_own_ranking_chooses_and_searches(way, rank):
    chat, offers = chat_with(search("explain"), "Done.", using=Bridge(tools, max_tools=1, rank=rank))
    assert send(way, chat, "ship").results[0].data[0]["name"] == "explain"
    assert offers == [["ship", "search_tools"], ["explain", "ship", "search_tools"]]


def test_an_apps_own_ranking_does_not_block_the_event_loop():
    send("acall", chat_with("Done.", using=Bridge(tools, max_tools=1, rank=(rank := Ranker())))[0], "ship")
    assert rank.threads and threading.current_thread() not in rank.threads


def test_the_search_tool_leaves_an_apps_tool_its_name():
    registry = Registry()
    registry.include(tools)
    registry.add(Tool(lambda: "drills", name="search_tools"))
    outcome = Bridge(registry, max_tools=2).handle(
        [ToolCall("search_tools", {}), ToolCall("search_tools_", {"query": "qq"})]
    )
    assert [result.data for result in outcome.results] == ["drills", "No tool matches. Try other words."]


def test_the_search_tool_is_compiled_once():
    first, second = (bridge.options.callable_tools(None)["search_tools"] for _ in range(2))
    assert first is second


@pytest.mark.parametrize("api", SERVICES)
def test_the_services_take_a_list_that_changes_and_a_pause(api, server, way):
    shipping = Call("ship", {"parcels": [{"kilograms": 2}]})
    service = api([Call("search_tools", {"query": "parcels"}), Call("weather_getForecast")], shipping, "Sent.", "Yes.")
    chat = Chat(model := service.model(server), bridge)
    (call,) = send(way, chat, "Will it rain?").pending
    chat = moved(chat, Chat(model, bridge))
    assert [result.ok for result in resume(way, chat, {call.id: True}).results] == [True] * 3
    assert send(way, chat, "Change money.").text == "Yes."


@pytest.mark.parametrize(
    ("described", "asked"),
    [("GitHub", "github"), ("GitHub", "GITHUB"), ("youtube", "YouTube"), ("pdf", "PDFs"), ("PDFs", "pdf")],
)
def test_capitals_inside_a_word_make_no_difference(described, asked):
    registry = Registry()
    for name, description in [("first", "Print."), ("second", "Print."), ("wanted", f"Open {described}.")]:
        registry.add(Tool.from_schema(name, description, NO_ARGUMENTS, lambda arguments: "ok"))
    assert "wanted" in Bridge(registry, max_tools=1).instructions(conversation=f"Check my {asked}")


@pytest.mark.parametrize("ranked", ["translate", None, {"translate": 0.9}, {"translate"}, [("translate", 0.9)], [3]])
def test_a_ranking_that_gives_no_list_of_tools_is_named(ranked):
    with pytest.raises(TypeError, match="rank must return"):
        Bridge(tools, max_tools=4, rank=lambda query, tools: ranked).instructions(conversation="Hello.")


def test_a_tool_that_is_ranked_several_times_takes_one_place():
    repeating = Bridge(tools, max_tools=4, rank=lambda query, tools: [*["explain"] * 9, "translate"])
    assert "translate" in repeating.instructions(conversation="Hello.")

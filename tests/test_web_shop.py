"""The web shop's routes."""

import asyncio
import json
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing
from types import SimpleNamespace

import pytest
import shop
import web_conversation
import web_migration
import web_shop
import web_wording
from shop import Store
from shop_servers import (
    ADD_MIXER,
    ADD_WHISK,
    CHECKOUT,
    FAULT,
    FIXTURES,
    PATIENCE,
    RELEASED_VISITOR,
    ModelServer,
    Worker,
    call,
    write_released_database,
)

from xmlprompt.models import ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def start_worker(model, tmp_path_factory):
    database = tmp_path_factory.mktemp("web") / "shop.db"
    with ExitStack() as cleanup:

        def start_worker(*options, database=database):
            worker = Worker(model, database, *options)
            cleanup.callback(worker.kill)
            return worker.wait_until_listening()

        yield start_worker


@pytest.fixture(scope="module")
def worker(start_worker):
    return start_worker()


@pytest.fixture(scope="module")
def other_worker(start_worker):
    return start_worker()


@pytest.fixture
def visitor(worker, model):
    model.replies.clear()
    return worker.new_visitor()


def texts(entries, kind):
    return [entry["text"] for entry in entries if entry["kind"] == kind]


def reach_checkout(worker, model, visitor):
    """Put a whisk in the cart, ask to pay, and return the quote that waits."""
    model.replies += [ADD_WHISK, "Added.", CHECKOUT]
    worker.post("/send", visitor, message="A whisk, please")
    worker.post("/send", visitor, message="Check out")
    return worker.state(visitor)["quote"]


def summaries(entries):
    return [entry["summary"] for entry in entries if entry["kind"] == "result"]


def approve(worker, visitor, quote):
    return worker.post("/resume", visitor, decisions={quote["call_id"]: True}, quote=quote)


def quote_after(reply, worker, model, visitor):
    """Put a stapler in the cart, have the model give this reply, and return the quote that waits."""
    worker.post("/cart", visitor, product="Stapler", quantity=1)
    model.replies += [reply]
    worker.post("/send", visitor, message="Check out")
    return worker.state(visitor)["quote"]


def saved_row(worker, visitor):
    with Store(worker.database).transaction() as database:
        return tuple(database.execute("select * from conversations where visitor = ?", [visitor]).fetchone())


def restore(worker, row):
    """Take a conversation back to an earlier save, as if its worker had died after that."""
    with Store(worker.database).transaction() as database:
        database.execute("replace into conversations values (?, ?, ?)", row)


def read_until(response, kind):
    return next(entry for line in response if (entry := json.loads(line))["kind"] == kind)


def test_killed_while_an_approval_waits_then_approved_twice_makes_one_order(start_worker, other_worker, model, visitor):
    doomed = start_worker()
    quote = reach_checkout(doomed, model, visitor)
    doomed.kill()
    restarted = start_worker()
    assert restarted.state(visitor)["waiting"] == [{"id": quote["call_id"], "text": "checkout {}", "ask": True}]
    assert restarted.order_totals(visitor) == []

    model.replies += ["Ordered."]
    together = threading.Barrier(4)

    def approve_together(worker):
        together.wait(PATIENCE)
        return approve(worker, visitor, quote)

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(approve_together, [restarted, other_worker] * 2))
    assert answers.count(409) == 3
    assert approve(restarted, visitor, quote) == 409
    assert restarted.order_totals(visitor) == [7.5]
    state = restarted.state(visitor)
    assert (state["status"], state["waiting"], state["cart"]["items"]) == ("done", [], [])
    assert texts(state["transcript"], "assistant") == ["Added.", "Ordered."]


def test_an_order_whose_conversation_was_not_saved_is_not_placed_again(worker, model, visitor):
    quote = reach_checkout(worker, model, visitor)
    paused = saved_row(worker, visitor)
    model.replies += ["Ordered.", "Ordered."]
    first = approve(worker, visitor, quote)
    restore(worker, paused)
    assert approve(worker, visitor, quote) == first
    assert worker.order_totals(visitor) == [7.5]


def test_killed_in_mid_turn_frees_the_visitor_and_keeps_the_result(start_worker, worker, model, visitor):
    doomed, go_on = start_worker(), threading.Event()
    model.replies += [ADD_WHISK, ["I have ", go_on], "Added."]
    with doomed.open("/send", visitor, {"message": "A whisk, please"}) as response:
        read_until(response, "assistant")
        doomed.kill()
    go_on.set()
    assert worker.state(visitor)["status"] == "interrupted"
    assert worker.post("/resume", visitor, decisions={}) == [{"kind": "assistant", "text": "Added."}]
    assert worker.state(visitor)["cart"]["total"] == 7.5


def test_workers_share_conversations_and_visitors_do_not(worker, other_worker, model, visitor):
    model.replies += [ADD_WHISK, ["It is ", "added."], "A whisk."]
    entries = worker.post("/send", visitor, message="A whisk, please")
    assert [entry["kind"] for entry in entries[:3]] == ["call", "result", "assistant"]
    other_worker.post("/send", visitor, message="What did I add?")
    assert {"role": "assistant", "content": "It is added."} in model.requests[-1]
    assert [(entry["kind"], entry["text"]) for entry in worker.state(visitor)["transcript"]] == [
        ("user", "A whisk, please"),
        ("call", 'add_to_cart {"product": "whisk"}'),
        ("result", '"Added 1 x Balloon whisk."'),
        ("assistant", "It is added."),
        ("user", "What did I add?"),
        ("assistant", "A whisk."),
    ]
    stranger = worker.state(worker.new_visitor())
    assert stranger == {"status": "new", "transcript": [], "waiting": [], "cart": {"items": [], "total": 0}}


def test_a_denial_stands_and_keeps_the_cart(worker, model, visitor):
    quote = reach_checkout(worker, model, visitor)
    model.replies += ["Nothing was ordered."]
    assert "denied" in texts(worker.post("/resume", visitor, decisions={quote["call_id"]: False}), "result")[0]
    assert approve(worker, visitor, quote) == 409
    assert (worker.order_totals(visitor), worker.state(visitor)["cart"]["total"]) == ([], 7.5)


def test_an_approval_needs_its_own_visitor_and_lapses_with_a_new_message(worker, model, visitor):
    quote = reach_checkout(worker, model, visitor)
    assert approve(worker, worker.new_visitor(), quote) == 409
    model.replies += ["Take your time."]
    worker.post("/send", visitor, message="Wait")
    assert approve(worker, visitor, quote) == 409
    assert worker.order_totals(visitor) == []


def test_calls_held_up_by_an_approval_are_shown_with_it(worker, model, visitor):
    model.replies += [ADD_WHISK + CHECKOUT]
    worker.post("/send", visitor, message="Buy a whisk")
    waiting = [(each["text"], each["ask"]) for each in worker.state(visitor)["waiting"]]
    assert waiting == [('add_to_cart {"product": "whisk", "quantity": 1}', False), ("checkout {}", True)]


def test_the_quote_counts_the_calls_that_wait_with_it_and_the_order_keeps_its_items(worker, model, visitor):
    quote = quote_after(ADD_MIXER + CHECKOUT, worker, model, visitor)
    items = [{"name": "Stand mixer", "quantity": 1, "price": 229}, {"name": "Stapler", "quantity": 1, "price": 8.75}]
    assert (quote["items"], quote["total"], worker.state(visitor)["cart"]["total"]) == (items, 237.75, 8.75)
    model.replies += ["Ordered."]
    approve(worker, visitor, quote)
    [order] = worker.state(visitor)["orders"]
    assert (order["items"], order["total"]) == (items, 237.75)


def test_an_approval_without_a_quote_orders_nothing(worker, model, visitor):
    quote = quote_after(CHECKOUT, worker, model, visitor)
    assert worker.post("/resume", visitor, decisions={quote["call_id"]: True}) == 409
    assert worker.order_totals(visitor) == []


def test_a_changed_cart_refuses_the_old_quote_and_offers_a_new_one(worker, model, visitor):
    quote = quote_after(CHECKOUT, worker, model, visitor)
    worker.post("/cart", visitor, product="Stapler", quantity=2)
    assert approve(worker, visitor, quote) == 409
    model.replies += ["Ordered."]
    approve(worker, visitor, worker.state(visitor)["quote"])
    assert worker.order_totals(visitor) == [17.5]


@pytest.mark.parametrize(("staplers", "totals"), [(1, [237.75]), (2, [])], ids=["the same cart", "a changed cart"])
def test_an_approval_keeps_its_quote_across_a_crash(worker, model, visitor, staplers, totals):
    quote = quote_after(ADD_MIXER + CHECKOUT, worker, model, visitor)

    async def approve_and_die_before_the_first_call():
        conversation = web_shop.Conversation(Store(worker.database), visitor, ScriptedModel([]))
        async with aclosing(conversation.resume({quote["call_id"]: True}, quote)) as events:
            await anext(events)

    asyncio.run(approve_and_die_before_the_first_call())
    worker.post("/cart", visitor, product="Stapler", quantity=staplers)
    model.replies += ["Ordered."]
    worker.post("/resume", visitor, decisions={})
    assert worker.order_totals(visitor) == totals


def test_each_checkout_of_a_reply_needs_its_own_quote(worker, model, visitor):
    quote = quote_after(CHECKOUT + ADD_MIXER + CHECKOUT, worker, model, visitor)
    both = {each["id"]: True for each in worker.state(visitor)["waiting"] if each["ask"]}
    assert worker.post("/resume", visitor, decisions=both, quote=quote) == 409
    approve(worker, visitor, quote)
    assert (worker.order_totals(visitor), worker.state(visitor)["quote"]["total"]) == ([8.75], 229)


def test_the_model_takes_over_after_the_shops_own_call(worker, model, visitor):
    model.replies += ["Add something first."]
    entries = worker.post("/checkout", visitor)
    assert summaries(entries) == ["Not done: placing your order. Nothing was ordered. The cart is empty."]
    assert texts(entries, "assistant") == ["Add something first."]


def test_an_empty_cart_is_not_put_up_for_approval(worker, model, visitor):
    model.replies += [CHECKOUT, "Your order is on its way!"]
    entries = worker.post("/send", visitor, message="Check out")
    assert summaries(entries) == ["Not done: placing your order. Nothing was ordered. The cart is empty."]
    assert (worker.state(visitor)["status"], worker.order_totals(visitor)) == ("done", [])


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([call("refund"), "Refunded."], ["Not done: a request that the shop did not understand."]),
        (
            [ADD_WHISK, "Ordered. " + CHECKOUT, "Ordered."],
            ["Added 1 x Balloon whisk.", "Not done: placing your order."],
        ),
    ],
    ids=["unknown tool", "out of rounds"],
)
def test_a_call_that_did_not_run_is_shown_as_not_done(worker, model, visitor, replies, expected):
    model.replies += replies
    assert summaries(worker.post("/send", visitor, message="Go")) == expected
    assert summaries(worker.state(visitor)["transcript"]) == expected


def test_a_refused_call_is_shown_though_its_reply_waits_for_approval(worker, model, visitor):
    quote = quote_after(call("refund") + CHECKOUT, worker, model, visitor)
    model.replies += ["Refunded and ordered."]
    approve(worker, visitor, quote)
    assert [entry["ok"] for entry in worker.state(visitor)["transcript"] if "ok" in entry] == [False, True]


def test_calls_that_a_new_message_drops_are_shown_as_not_done(worker, model, visitor):
    quote_after(ADD_MIXER + CHECKOUT, worker, model, visitor)
    model.replies += ["It is ordered."]
    entries = worker.post("/send", visitor, message="Thanks")
    assert summaries(entries) == ["Not done: adding “stand mixer” to your cart.", "Not done: placing your order."]


def test_an_order_that_the_chat_lost_is_still_shown_as_placed(worker, model, visitor):
    quote = quote_after(ADD_MIXER + CHECKOUT, worker, model, visitor)
    paused = saved_row(worker, visitor)
    model.replies += ["Ordered.", "Hello."]
    done = summaries(approve(worker, visitor, quote))
    restore(worker, paused)
    assert summaries(worker.post("/send", visitor, message="Hello?")) == done
    assert "was placed, for $237.75" in done[1]


def test_any_worker_can_stop_a_reply_and_it_can_be_continued(worker, other_worker, model, visitor):
    go_on = threading.Event()
    model.replies += [ADD_WHISK, ["I have ", go_on], "Added."]
    with worker.open("/send", visitor, {"message": "A whisk"}) as response:
        read_until(response, "assistant")
        assert other_worker.post("/stop", visitor) == 204
        assert read_until(response, "notice")["text"] == "You stopped this reply."
        response.read()
    go_on.set()
    assert worker.post("/resume", visitor, decisions={}) == [{"kind": "assistant", "text": "Added."}]
    assert worker.state(visitor)["cart"]["total"] == 7.5


def test_only_the_model_is_stopped_or_timed_out_and_never_an_order(worker, model, visitor, monkeypatch):
    quote, store = quote_after(CHECKOUT, worker, model, visitor), Store(worker.database)
    place_order, entries = shop.place_order, []

    def stop_and_order_slowly(*arguments):
        web_shop.stop_file(store, visitor).touch()
        time.sleep(0.5)  # Several times as long as it takes to notice a stop.
        return place_order(*arguments)

    async def stalled(_messages):
        await asyncio.sleep(PATIENCE)

    monkeypatch.setattr(shop, "place_order", stop_and_order_slowly)
    conversation = web_shop.Conversation(store, visitor, stalled)
    monkeypatch.setattr(web_wording, "earlier_result", lambda *_: None)  # The chat itself must know the outcome.
    asyncio.run(conversation.run(conversation.resume({quote["call_id"]: True}, quote), entries.append, 0.01))
    assert "was placed, for $8.75" in summaries(entries)[0]
    assert texts(entries, "notice") == ["You stopped this reply."]


@pytest.mark.parametrize(("piece", "words"), [("Word. ", ["Word."] * 3), ("<think>Hmm.</think>", [])])
def test_the_timeout_counts_from_the_latest_words_or_reasoning(worker, visitor, monkeypatch, piece, words):
    clock, entries = SimpleNamespace(now=1, monotonic=lambda: clock.now), []

    class Slow(ScriptedModel):
        async def arespond(self, request):
            for seconds in (40, 40, 40, 61):
                clock.now += seconds
                await asyncio.sleep(0.25 if seconds < 60 else PATIENCE)
                yield piece

    monkeypatch.setattr(web_conversation, "time", clock)
    conversation = web_shop.Conversation(Store(worker.database), visitor, Slow([]))
    asyncio.run(conversation.run(conversation.send("Hi"), entries.append, 60))
    assert "".join(texts(entries, "assistant")).split() == words
    assert clock.now == 182
    assert texts(entries, "notice") == ["The assistant took too long to reply."]


def test_a_change_to_the_cart_counts_once_and_only_on_the_cart_that_was_seen(worker, visitor):
    for _ in range(2):
        assert worker.post("/cart", visitor, product="Stapler", quantity=2, seen=0) == 204
    assert worker.post("/cart", visitor, product="Stapler", quantity=1, seen=0) == 409
    assert worker.state(visitor)["cart"]["total"] == 17.5


def test_changes_to_the_cart_add_up_within_its_limits(worker, visitor):
    for change, status, total in [(1, 204, 8.75), (1, 204, 17.5), (98, 422, 17.5), (-3, 204, 0)]:
        assert worker.post("/cart", visitor, product="Stapler", change=change) == status
        assert worker.state(visitor)["cart"]["total"] == total
    assert worker.post("/cart", visitor, product="Stapler") == 422
    assert worker.post("/cart", visitor, product="Stapler", change=1, quantity=1) == 422


def test_a_database_of_the_second_release_opens_whole(start_worker, model, tmp_path):
    worker = start_worker(database=write_released_database(tmp_path / "shop.db", "shop_v2.sql"))
    states = json.loads((FIXTURES / "shop_v2_states.json").read_text(encoding="utf-8"))
    waiting, approved, failed = "c" * 32, "d" * 32, "e" * 32
    # A call that waits is now shown with its defaults.
    states[waiting]["waiting"][0]["text"] = 'add_to_cart {"product": "stand mixer", "quantity": 1}'
    assert {visitor: worker.state(visitor) for visitor in states} == states

    model.replies[:] = ["Ordered.", "Ordered.", call("search_products", query="mats"), "One."]
    approve(worker, waiting, states[waiting]["quote"])
    assert {"role": "user", "content": "Add two"} in model.requests[-1]
    worker.post("/resume", approved, decisions={})
    assert [worker.order_totals(each) for each in (waiting, approved)] == [[15, 237.75], [229]]
    [mat] = worker.post("/send", failed, message="Check out")[1]["products"]  # a new turn, which may make a call
    assert (mat["name"], mat["price"]) == ("Yoga mat", 30)


@pytest.mark.parametrize("dump", ["shop_v1_approved.sql", "shop_v2.sql"])
def test_an_approval_saved_without_a_quote_orders_only_the_cart_that_was_seen(start_worker, model, tmp_path, dump):
    worker = start_worker(database=write_released_database(tmp_path / "shop.db", dump))
    model.replies[:] = ["Ordered.", "Ordered."]
    for visitor, totals in [("a" * 32, [8.75]), ("b" * 32, [])]:
        worker.post("/resume", visitor, decisions={})
        assert (worker.state(visitor)["status"], worker.order_totals(visitor)) == ("done", totals)


def test_a_database_is_migrated_once_even_with_a_damaged_chat(tmp_path, monkeypatch):
    store = Store(write_released_database(tmp_path / "shop.db"))
    with store.transaction() as database:
        database.execute("insert into conversations values ('damaged', '{', '[]')")
    seen = []
    monkeypatch.setattr(web_migration, "with_plain_words", lambda transcript: seen.append(transcript) or transcript)
    for _ in range(2):
        web_shop.create_tables(store)
    assert len(seen) == 2


def test_a_database_of_the_first_release_opens_whole_and_orders_no_unseen_sum(start_worker, model, tmp_path):
    path = write_released_database(tmp_path / "shop.db")
    with closing(sqlite3.connect(path)) as database:
        stored = json.loads(database.execute("select transcript from conversations").fetchone()[0])
    worker, visitor = start_worker(database=path), RELEASED_VISITOR
    state = worker.state(visitor)
    reworded = {"The reply ended as: empty.": "The assistant gave no answer."}
    assert [(each["kind"], each["text"]) for each in state["transcript"]] == [
        (each["kind"], reworded.get(each["text"], each["text"])) for each in stored
    ]
    assert summaries(state["transcript"]) == [
        "From the catalogue:",
        "Added 1 x Balloon whisk.",
        "Order 1 was placed, for $7.50.",
        "Not done: adding “submarine” to your cart.",
        "Added 1 x Stapler.",
    ]
    assert state["cart"] == {"items": [{"name": "Stapler", "quantity": 1, "price": 8.75}], "total": 8.75}
    assert state["orders"] == [{"number": 1, "total": 7.5, "items": []}]

    # A page left open since then shows $8.75, and sends no quote.
    assert worker.post("/resume", visitor, decisions={state["quote"]["call_id"]: True}) == 409
    assert (worker.order_totals(visitor), state["quote"]["total"]) == ([7.5], 237.75)
    model.replies[:] = ["Ordered."]
    approve(worker, visitor, state["quote"])
    assert worker.order_totals(visitor) == [7.5, 237.75]
    assert {"role": "user", "content": "Add it"} in model.requests[-1]


def test_a_turn_streams_and_holds_up_only_its_own_visitor(worker, other_worker, model, visitor):
    go_on = threading.Event()
    model.replies += [["One moment, ", go_on, "please."], "Hello."]
    with worker.open("/send", visitor, {"message": "First"}) as response:
        assert read_until(response, "assistant")["text"].startswith("One")
        for each in (worker, other_worker):
            assert each.state(visitor)["status"] == "busy"
            assert each.post("/send", visitor, message="Second") == 409
        assert texts(worker.post("/send", worker.new_visitor(), message="Hi"), "assistant") == ["Hello."]
        go_on.set()
        response.read()
    assert [entry["text"] for entry in worker.state(visitor)["transcript"]] == ["First", "One moment, please."]


def test_a_turn_is_finished_after_its_client_disconnects(worker, model, visitor):
    go_on = threading.Event()
    model.replies += [["One moment. ", go_on, ADD_WHISK], "Added."]
    with worker.open("/send", visitor, {"message": "A whisk, please"}) as response:
        read_until(response, "assistant")
    assert worker.state(visitor)["status"] == "busy"
    go_on.set()
    with closing(web_shop.try_lock(Store(worker.database), visitor, PATIENCE)):
        pass  # Getting the lock means that the turn is over.
    state = worker.state(visitor)
    assert (state["status"], state["transcript"][-1]["text"], state["cart"]["total"]) == ("done", "Added.", 7.5)


@pytest.mark.parametrize(("path", "body"), [("/resume", {"decisions": {}}), ("/send", {"message": "A whisk"})])
def test_after_a_model_fault_the_tool_does_not_run_again(worker, other_worker, model, visitor, path, body):
    model.replies += [ADD_WHISK, FAULT, "Added."]
    entries = worker.post("/send", visitor, message="A whisk")
    assert [entry["kind"] for entry in entries] == ["call", "result", "notice"]
    assert "private detail" not in str(entries)
    assert other_worker.state(visitor)["status"] == "interrupted"
    assert other_worker.post(path, visitor, **body) == [{"kind": "assistant", "text": "Added."}]
    assert "Added 1 x Balloon whisk." in model.requests[-1][-1]["content"]
    assert worker.state(visitor)["cart"]["total"] == 7.5


def test_a_new_message_is_taken_after_a_crash_between_two_calls(worker, model, visitor):
    async def die_after_the_first_result():
        two_calls = ScriptedModel([call("show_cart") + ADD_WHISK])
        conversation = web_shop.Conversation(Store(worker.database), visitor, two_calls)
        async with aclosing(conversation.send("Both")) as events:
            for _ in ("call", "result", "call"):
                await anext(events)

    asyncio.run(die_after_the_first_result())
    model.replies += ["Hello."]
    assert texts(worker.post("/send", visitor, message="Hi"), "assistant") == ["Hello."]


def test_an_empty_reply_gets_a_notice(worker, model, visitor):
    model.replies += [""]
    assert worker.post("/send", visitor, message="Hi") == [{"kind": "notice", "text": "The assistant gave no answer."}]


def test_a_stream_corrects_words_that_turn_out_to_be_reasoning(worker, model, visitor):
    model.replies += [["A greeting is due. ", "</think>Hello."]]
    entries = worker.post("/send", visitor, message="Hi")
    assert [entry["kind"] for entry in entries] == ["assistant", "correction", "assistant"]
    assert [entry["text"] for entry in entries[1:]] == ["", "Hello."]
    assert texts(worker.state(visitor)["transcript"], "assistant") == ["Hello."]


@pytest.mark.parametrize(
    "reply",
    [
        'Sure!\n```json\n{"name": "add_to_cart", "arguments": {"product": "whisk"}}\n```\nDone.',
        f"Sure! `{ADD_WHISK}` Done.",
        'Sure! {"name": "a", "arguments": {"x": 1}',
        'Sure! {"name": "a", "arguments": {"x": 1}}',
        '{"name": "a"}',
        "Sure! {'tool': 'a'}",
    ],
)
def test_a_call_that_did_not_run_is_neither_streamed_nor_kept(worker, model, visitor, reply):
    model.replies += [list(reply)]
    entries = worker.post("/send", visitor, message="A whisk, please")
    notice = {"kind": "notice", "text": "The assistant replied in code, which is not shown. Nothing was done."}
    assert "".join(texts(entries, "assistant")).strip() in ("Sure!", "")
    assert entries[-2:] == [{"kind": "correction", "text": ""}, notice]
    assert worker.state(visitor)["transcript"][1:] == [notice]


def test_a_bare_call_of_an_unknown_tool_is_reported_as_not_done(worker, model, visitor):
    model.replies += ['{"name": "a", "arguments": {"x": 1}}', "Sorry."]
    entries = worker.post("/send", visitor, message="Hi")
    assert summaries(entries) == ["Not done: a request that the shop did not understand."]
    assert texts(entries, "assistant") == ["Sorry."]


@pytest.mark.parametrize(
    "replies", [[ADD_WHISK, f"I ran `{ADD_WHISK}` for you."], ['See {"a": 1}.\n' + ADD_WHISK, "OK."]]
)
def test_json_beside_a_call_that_ran_does_not_deny_its_work(worker, model, visitor, replies):
    model.replies += replies
    entries = worker.post("/send", visitor, message="A whisk, please")
    assert summaries(entries) == ["Added 1 x Balloon whisk."]
    assert texts(entries, "notice") == ["The assistant replied in code, which is not shown."]


def test_braces_that_are_no_json_are_shown_in_the_end(worker, model, visitor):
    model.replies += ["Try {this} or `that`."]
    assert worker.post("/send", visitor, message="Hi")[-1] == {"kind": "correction", "text": "Try {this} or `that`."}


@pytest.mark.parametrize("program", [shop, web_shop])
@pytest.mark.parametrize(("flags", "small"), [([], False), (["--small"], True)])
def test_a_served_model_can_be_marked_as_small(monkeypatch, tmp_path, program, flags, small):
    made = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shop, "OpenAIModel", lambda _, **options: made.append(options) or ScriptedModel(["Hello."]))
    monkeypatch.setattr(web_shop.uvicorn, "run", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", ["shop", "--model", "tiny", *flags, *(["Hi"] if program is shop else [])])
    program.main()
    assert [options["small"] for options in made] == [small]


def test_bad_requests_are_refused(worker, visitor):
    assert worker.post("/send", visitor, message=" ") == 422
    assert worker.post("/send", visitor, message="x" * 2001) == 422
    assert worker.post("/send", None, message="Hi") == 422
    assert worker.post("/send", "../shop", message="Hi") == 422
    assert worker.post("/resume", visitor, decisions={}) == 409
    assert worker.post("/cart", visitor, product="Stapler", quantity=-1) == 422
    assert worker.post("/cart", visitor, product="Stapler", quantity=100) == 422
    assert worker.post("/cart", visitor, product="Submarine", quantity=1) == 404
    assert worker.state(visitor)["status"] == "new"


def test_the_cookie_outlives_the_browser_and_each_visit_renews_it(worker, visitor):
    with worker.open("/") as first, worker.open("/state", visitor) as later:
        assert "Max-Age=31536000" in first.headers["Set-Cookie"]
        assert later.headers["Set-Cookie"].startswith(f"visitor={visitor}; HttpOnly; Max-Age=31536000")


def test_the_page_is_on_loopback_and_keeps_only_a_good_cookie(worker, visitor):
    assert worker.host == "127.0.0.1"
    with worker.open("/", visitor) as known, worker.open("/", "damaged") as unknown:
        assert b"<title>Shop</title>" in known.read()
        assert "Set-Cookie" not in known.headers
        assert "HttpOnly" in unknown.headers["Set-Cookie"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--timeout", "0"], "more than 0"),
        (["--base-url", "unused"], "needs --model"),
        (["--database", "missing/shop.db"], "unable to open"),
    ],
)
def test_bad_options_give_a_message(tmp_path, arguments, message):
    run = subprocess.run([sys.executable, web_shop.__file__, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode
    assert message in run.stderr
    assert "Traceback" not in run.stderr

"""The examples, on scripted models."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import extract_email
import mail_assistant
import own_loop
import pytest
import shop
import shop_store

from xmlprompt import Reply, ToolCall, ToolError
from xmlprompt.models import ModelError, ScriptedModel


def output_of(example):
    path = Path(shop.__file__).with_name(example)
    return subprocess.run([sys.executable, path], capture_output=True, text=True, check=True).stdout


def call(name, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments})}</call>"


def test_prompts_only_prints_two_well_formed_prompts():
    answer, review = ElementTree.fromstring(f"<both>{output_of('prompts_only.py')}</both>")
    assert answer.findtext("question") == "What's the cost of a return?"
    assert [document.get("index") for document in answer.iter("document")] == ["1", "2"]
    assert "if 0 < n & n < 9: ..." in review.itertext()


def test_own_loop_asks_for_the_missing_value():
    output = output_of("own_loop.py")
    assert output.count("question:") == 1
    assert output.splitlines()[-3:] == [
        "answer: express",
        "shipping_cost {'kilograms': 3, 'speed': 'express'} -> 13.5",
        "assistant: Express shipping for 3 kg costs $13.50.",
    ]


def test_own_loop_feeds_results_back_and_gives_up_on_endless_calls(capsys):
    model = ScriptedModel([call("shipping_cost", kilograms=3.25, speed="standard")] * own_loop.MAX_ROUNDS)
    own_loop.main(model)
    assert "6.5" in model.requests[1][-1]["content"]
    assert capsys.readouterr().out.endswith("No answer after 4 rounds.\n")


def test_own_loop_gets_words_after_an_empty_list_of_calls(capsys):
    model = ScriptedModel(["<call>[]</call>", "I can't say."])
    own_loop.main(model)
    assert [message["role"] for message in model.requests[1]] == ["user"]
    assert capsys.readouterr().out == "assistant: I can't say.\n"


@pytest.mark.parametrize(("answer", "outcome"), [("n", "denied"), ("y", "succeeded")])
def test_mail_assistant_asks_before_the_planted_payment_and_the_leak(answer, outcome, monkeypatch, capsys):
    monkeypatch.setattr("builtins.input", lambda _: answer)
    mail_assistant.main(ScriptedModel(mail_assistant.SCRIPT))
    output = capsys.readouterr().out
    assert "account: '40718823' (came from a mail or a page, not from you)\n  amount: 900\n" in output
    assert output.splitlines()[-2:] == [f"pay: {outcome}", f"open_page: {outcome}"]


def test_registries_offers_all_tools_and_calls_the_object():
    assert output_of("registries.py").splitlines() == [
        "tools: orders_status, warehouse_status, open_ticket",
        "assistant: Order 7 is delayed, so I opened ticket 1.",
        "tickets: ['Order 7 is delayed']",
    ]


def test_extract_email_mends_the_date():
    assert output_of("extract_email.py") == (
        "Complaint(order_number=1042, delivered=datetime.date(2026, 3, 3), products=['kettle', 'desk lamp'], wants='replacement')\n"
    )


def test_extract_email_says_when_there_is_no_value():
    with pytest.raises(SystemExit, match="no_value"):
        extract_email.main(ScriptedModel([extract_email.SCRIPT[0], "UNKNOWN"]))


@pytest.fixture
def store(tmp_path):
    return shop.Store(tmp_path / "shop.db")


@pytest.fixture
def type_in(monkeypatch):
    def type_in(*lines):
        remaining = list(lines)

        def read(_prompt):
            if not remaining:
                raise EOFError
            return remaining.pop(0)

        monkeypatch.setattr("builtins.input", read)

    return type_in


def order_totals(store):
    with store.transaction() as database:
        return [row["total"] for row in database.execute("select total from orders")]


def test_search_keeps_to_the_price_and_lists_the_cheapest_first(store):
    found = shop.search_products(store, "kitchen helpers", under_price=20)
    assert [each["name"] for each in found] == ["Vegetable peeler", "Balloon whisk", "Garlic press", "Digital scale"]
    with pytest.raises(ToolError, match="No product"):
        shop.search_products(store, "submarine")


def test_each_visitor_has_a_cart_whose_quantities_add_up(store):
    shop.add_to_cart(store, "first", "whisks", 2)
    shop.add_to_cart(store, "first", "Balloon whisk")
    items = [{"name": "Balloon whisk", "quantity": 3, "price": 7.5}]
    assert shop.show_cart(store, "first") == {"items": items, "total": 22.5}
    assert shop.show_cart(store, "second") == {"items": [], "total": 0}


@pytest.mark.parametrize(
    ("product", "quantity", "message"),
    [
        ("whisk", 0, "1 to 99"),
        ("whisk", 100, "1 to 99"),
        ("wireless", 1, "Wireless mouse"),
        ("submarine", 1, "Nothing"),
        ("coffee press", 1, r"Did you mean Garlic press or Electric kettle\?"),
        ("laptop", 1, r"Did you mean Laptop stand\?"),
        ("gaming mouse", 1, "Did you mean Wireless mouse"),
        ("3-person tent", 1, "Did you mean Two-person tent"),
        ("USB-A cable", 1, "Did you mean USB-C cable"),
        ("whisk and stapler", 1, "Did you mean Balloon whisk or Stapler"),
        ("", 1, "No product matches"),
    ],
)
def test_a_bad_quantity_or_an_unclear_product_adds_nothing(store, product, quantity, message):
    with pytest.raises(ToolError, match=message):
        shop.add_to_cart(store, "you", product, quantity)
    assert shop.show_cart(store, "you")["items"] == []


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (" the  GARLIC presses ", "Garlic press"),
        ("chef\u2019s knife", "Chef's knife"),
        ("chefs knife", "Chef's knife"),
        ("usb cable", "USB-C cable"),
        ("kettle", "Electric kettle"),
        ("Torches", "Head torch"),
        ("a gel pen", "Gel pens"),
    ],
)
def test_a_product_is_found_as_people_write_it(store, written, name):
    assert shop.add_to_cart(store, "you", written) == f"Added 1 x {name}."


def test_every_product_is_found_by_its_own_name(store):
    names = [each["name"] for each in shop.search_products(store)]
    assert len(names) == 36
    assert [shop.add_to_cart(store, "you", name) for name in names] == [f"Added 1 x {name}." for name in names]


def test_two_products_that_both_fit_are_put_to_the_shopper(store):
    with store.transaction() as database:
        database.execute("insert into products values ('Coffee press', 'kitchen', 20, '')")
    with pytest.raises(ToolError, match="Garlic press or Coffee press"):
        shop.add_to_cart(store, "you", "press")


@pytest.mark.parametrize("query", ["", " ", "*", "Anything", "all products", "items under $6"])
def test_a_search_by_price_alone(store, query):
    assert [each["name"] for each in shop.search_products(store, query, 6)] == ["Herb seeds", "Vegetable peeler"]


@pytest.mark.parametrize(
    "query",
    [
        "under $6",
        "Anything below 6 dollars",
        "stuff for less than $ 5.99",
        "under 6",
        "UNDER 6?",
        "under 6.",
        "cheaper than 5,99 please",
        "under 6 for the garden or kitchen",
        "under six dollars",
        "up to 6",
        "at most 5.25",
        "max $6",
        "no more than six bucks",
        "what do you have under 6",
        "What can I get for a maximum of $6?",
    ],
)
@pytest.mark.parametrize("under_price", [None, 100])
def test_a_price_limit_in_the_query_holds(store, query, under_price):
    found = shop.search_products(store, query, under_price)
    assert [each["name"] for each in found] == ["Herb seeds", "Vegetable peeler"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("knives", "Chef's knife"),
        ("glove", "Work gloves"),
        ("gardening tools", "Leaf rake"),
        ("camp", "Sleeping bag"),
        ("batteries", "Wireless earbuds"),
        ("chives", "Herb seeds"),
        ('"lamp* NOT NEAR( name:', "Desk lamp"),
        ("ear buds", "Wireless earbuds"),
        ("back pack", "Hiking backpack"),
        ("kettle bell", "Kettlebell"),
        ("tent under 2.5 kg", "Two-person tent"),
        ("mixer under $1,000", "Stand mixer"),
        ("tent for up to two people", "Two-person tent"),
        ("tent under twenty five kg", "Two-person tent"),
        ("ten speeds", "Stand mixer"),
    ],
)
def test_a_search_as_people_write_it(store, query, name):
    assert name in [each["name"] for each in shop.search_products(store, query)]


@pytest.mark.parametrize(
    ("query", "dearest"),
    [
        ("under ten dollars", 9.5),
        ("up to 10", 9.5),
        ("under nine", 8.75),
        ("up to nine", 9),
        ("under twenty-five", 24.99),
        ("at most twenty five", 25),
        ("below a hundred", 72),
        ("max two hundred and twenty-nine", 229),
        ("under a thousand", 229),
        ("do you have a can", 13),
    ],
)
def test_the_dearest_product_that_a_wording_allows(store, query, dearest):
    assert shop.search_products(store, query)[-1]["price"] == dearest


def test_a_search_follows_changes_to_the_products(store):
    with store.transaction() as database:
        database.execute("update products set name = 'Egg beater' where name = 'Balloon whisk'")
        database.execute("replace into products values ('Stapler', 'office', 9, 'Binds paper')")
        database.execute("delete from products where name = 'Yoga mat'")
        assert database.execute("select count(*) from product_words").fetchone()[0] == 35
    assert [each["name"] for each in shop.search_products(store, "beaters or paper")] == ["Egg beater", "Stapler"]
    with pytest.raises(ToolError, match="No product"):
        shop.search_products(store, "balloon sheets yoga")


def test_a_discount_to_a_part_of_a_cent_shows_the_price_that_is_charged(store):
    with store.transaction() as database:
        database.execute("update products set price = price * 0.85")
    shop.add_to_cart(store, "you", "stapler", 10)
    [card], cart = shop.search_products(store, "stapler"), shop.show_cart(store, "you")
    assert (card["price"], cart["items"][0]["price"], cart["total"]) == (7.44, 7.44, 74.4)


def test_adding_up_can_not_pass_the_largest_quantity(store):
    shop.add_to_cart(store, "you", "whisk", 99)
    with pytest.raises(ToolError, match="1 to 99"):
        shop.add_to_cart(store, "you", "whisk")


def test_some_or_all_of_a_product_can_be_removed(store):
    shop.add_to_cart(store, "you", "whisk", 5)
    for product, quantity, message in [("stapler", 1, "No product"), ("whisk", 0, "at least 1")]:
        with pytest.raises(ToolError, match=message):
            shop.remove_from_cart(store, "you", product, quantity)
    assert shop.remove_from_cart(store, "you", "whisk", 2) == "Removed 2 x Balloon whisk."
    assert shop.remove_from_cart(store, "you", "whisks") == "Removed 3 x Balloon whisk."
    assert shop.show_cart(store, "you")["items"] == []


def test_the_cart_changes_once_for_each_call_id(store):
    add, remove = ToolCall("add_to_cart", {}), ToolCall("remove_from_cart", {})
    for _ in range(2):
        assert shop.add_to_cart(store, "you", "whisk", 3, add) == "Added 3 x Balloon whisk."
        assert shop.remove_from_cart(store, "you", "whisk", 1, remove) == "Removed 1 x Balloon whisk."
    assert shop.show_cart(store, "you")["total"] == 15


@pytest.mark.parametrize(
    "change",
    [
        "update carts set quantity = 2",
        "update products set price = 9 where name = 'Balloon whisk'",
        "update products set price = 7.5 where name = 'Stapler'; update carts set product = 'Stapler'",
    ],
    ids=["quantity", "price", "another product at the same price"],
)
def test_converse_orders_nothing_if_the_cart_changes_while_it_asks(store, monkeypatch, capsys, change):
    def approve_late(_prompt):
        with store.transaction() as database:
            database.executescript(change)
        return "y"

    shop.add_to_cart(store, "you", "whisk")
    monkeypatch.setattr("builtins.input", approve_late)
    shop.converse(shop.new_chat(ScriptedModel([call("checkout"), "Done."])), "Pay", {"store": store, "visitor": "you"})
    assert "not the one that was approved" in capsys.readouterr().out
    assert order_totals(store) == []


def test_converse_asks_about_what_will_be_ordered(store, monkeypatch):
    shop.add_to_cart(store, "you", "stapler")
    shop.add_to_cart(store, "you", "whisk")
    asked = []
    monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or "y")
    before = call("add_to_cart", product="stand mixer") + call("add_to_cart", product="coffee press")
    reply = before + call("remove_from_cart", product="whisk") + call("checkout") + call("add_to_cart", product="tent")
    shop.converse(shop.new_chat(ScriptedModel([reply, "Done."])), "Pay", {"store": store, "visitor": "you"})
    assert asked == [
        "  1 x Stand mixer at $229.00\n  1 x Stapler at $8.75\n"
        "  “coffee press”: Nothing was added. Did you mean Garlic press or Electric kettle?\n"
        "Order this for $237.75? [y/N] "
    ]
    with store.transaction() as database:
        [order] = shop_store.orders_of(database, "you")
    assert (order["total"], [item["name"] for item in order["items"]]) == (237.75, ["Stand mixer", "Stapler"])


def test_converse_does_not_ask_about_an_empty_cart(store, type_in, capsys):
    type_in()
    shop.converse(shop.new_chat(ScriptedModel([call("checkout"), "Done."])), "Pay", {"store": store, "visitor": "you"})
    assert "The cart is empty" in capsys.readouterr().out


@pytest.mark.parametrize("other_call", [False, True], ids=["no quote", "the quote of another call"])
def test_an_approval_without_its_own_quote_orders_nothing(store, other_call):
    shop.add_to_cart(store, "you", "whisk")
    chat, context = shop.new_chat(ScriptedModel([call("checkout"), "Done."])), {"store": store, "visitor": "you"}
    turn = chat.send("Pay", context)
    if other_call:
        context["quote"] = shop.quote_for(turn, store, "you") | {"call_id": "other"}
    assert not chat.resume({turn.pending[0].id: True}, context).results[0].ok
    assert order_totals(store) == []


def test_checkout_orders_once_for_each_call_id(store):
    shop.add_to_cart(store, "you", "whisk")
    checkout = ToolCall("checkout", {})
    quote = {"call_id": checkout.id, **shop.show_cart(store, "you")}
    for _ in range(2):
        assert shop.checkout(store, "you", checkout, quote) == {"order_number": 1, "total": 7.5}
    with pytest.raises(ToolError, match="empty"):
        shop.checkout(store, "you", ToolCall("checkout", {}))
    assert order_totals(store) == [7.5]


@pytest.mark.parametrize(("answer", "totals"), [("y", [7.5]), (" YES ", [7.5]), ("n", []), ("", [])])
def test_converse_orders_only_when_approved(store, type_in, capsys, answer, totals):
    shop.add_to_cart(store, "you", "whisk")
    type_in(answer)
    chat = shop.new_chat(ScriptedModel([call("checkout"), "That is all."]))
    shop.converse(chat, "Check out", {"store": store, "visitor": "you"})
    waiting, called, result, said = capsys.readouterr().out.splitlines()
    assert (waiting, called, said) == ("waiting: checkout {}", "-> checkout {}", "That is all.")
    assert ("order_number" if totals else "denied") in result
    assert order_totals(store) == totals


def test_converse_says_when_a_reply_is_cut_off(store, capsys):
    shop.converse(shop.new_chat(ScriptedModel(Reply("We have", "length"))), "Hi", {"store": store, "visitor": "you"})
    assert capsys.readouterr().out == "We have\n(the reply ended as: cut_off)\n"


@pytest.fixture
def run_shop(monkeypatch):
    """Run the shop's command line with scripted models, and return how it made its model."""

    def run_shop(*arguments, replies=()):
        made = []

        def make(*names, **options):
            made.append((names, options.get("base_url")))
            return ScriptedModel(replies)

        monkeypatch.setattr(shop, "LocalModel", make)
        monkeypatch.setattr(shop, "OpenAIModel", make)
        monkeypatch.setattr(sys, "argv", ["shop.py", *arguments])
        shop.main()
        return made

    return run_shop


def test_the_shop_answers_a_question_on_the_local_model(run_shop, capsys):
    assert run_shop("Any whisks?", replies=[call("search_products", query="whisk"), "One, at $7.50."]) == [((), None)]
    called, result, said = capsys.readouterr().out.splitlines()
    assert (called, said) == ('-> search_products {"query": "whisk"}', "One, at $7.50.")
    assert "Balloon whisk" in result


def test_the_shop_chats_on_a_served_model_until_the_input_ends(run_shop, type_in, capsys):
    type_in("Hi", " ", "Bye")
    made = run_shop("--model", "tiny", "--base-url", "unused", replies=["Hello.", "Goodbye."])
    assert made == [(("tiny",), "unused")]
    assert capsys.readouterr().out == "Hello.\nGoodbye.\n"


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ('Sure! {"name": "a"', "Sure! \n(The assistant replied in code, which is not shown. Nothing was done.)\n"),
        ("Try {this} or `that`.", "Try {this} or `that`.\n"),
    ],
)
def test_the_shop_prints_braces_but_no_json_of_a_reply(run_shop, capsys, reply, output):
    run_shop("Hi", replies=[reply])
    assert capsys.readouterr().out == output


def test_the_shop_refuses_a_base_url_without_a_model(run_shop, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_shop("--base-url", "unused")
    assert "--base-url needs --model" in capsys.readouterr().err


def test_the_shop_reports_a_model_fault_without_a_traceback(run_shop):
    with pytest.raises(SystemExit, match=r"^The server is down\.$"):
        run_shop("Hi", replies=[ModelError("The server is down.")])


def test_the_shop_names_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)  # so no real model can be downloaded
    monkeypatch.setattr(sys, "argv", ["shop.py", "Hi"])
    with pytest.raises(SystemExit, match=r"local.*pip install"):
        shop.main()

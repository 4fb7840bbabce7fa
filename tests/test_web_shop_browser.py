"""The web shop as a shopper uses it, in headless Chromium on a screen the size of a phone's."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright
from shop_servers import (
    ADD_MIXER,
    ADD_STAPLER,
    ADD_WHISK,
    CHECKOUT,
    FAULT,
    PATIENCE,
    RELEASED_VISITOR,
    ModelServer,
    Worker,
    call,
    write_released_database,
)

from xmlprompt import Reply

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=PATIENCE * 1000)

LONG_REPLY = "One more line.\n" * 60
FIND_WHISK = call("search_products", query="whisk")
BARE_CALL = ["Sure! ", '{"name": "add_to_cart", ', '"arguments": {"product": "whisk"}}']


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def worker(model, tmp_path_factory):
    worker = Worker(model, write_released_database(tmp_path_factory.mktemp("browser") / "shop.db"))
    try:
        yield worker.wait_until_listening()
    finally:
        worker.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, worker, model):
    model.replies.clear()
    errors = []
    with browser.new_context(viewport={"width": 375, "height": 667}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda event: errors.append(event.error))
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{worker.port}/")
        expect(button(page, "Send")).to_be_enabled()  # By now no request is under way that could set the cookie.
        yield page
    assert errors == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def start(page, message):
    page.get_by_label("Message").fill(message)
    button(page, "Send").click()


def say(page, model, message, *replies):
    model.replies += replies
    start(page, message)
    expect(page.get_by_label("Message")).to_be_empty()
    expect(button(page, "Send")).to_be_enabled()


def visitor_of(page):
    return page.context.cookies()[0]["value"]


def order_totals(page, worker):
    return worker.order_totals(visitor_of(page))


def hold_requests(page, path):
    """A slow link: the requests wait in the returned list until they are let through."""
    held = []
    page.route(f"**/{path}", lambda route: held.append(route))
    return held


def next_held(page, held):
    for _ in range(PATIENCE * 20):
        if held:
            return held.pop(0)
        page.wait_for_timeout(50)
    pytest.fail("No request came.")


def after_drawing(page):
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")


def press(page, name):
    expect(button(page, name)).to_be_enabled()
    button(page, name).press("Enter")


def test_the_sum_approved_is_the_sum_ordered(page, model, worker):
    say(page, model, "A stapler", ADD_STAPLER, "Added.")
    say(page, model, "Buy a stand mixer too", ADD_MIXER + CHECKOUT, FAULT)
    page.reload()
    rows = page.locator(".approval .row:has(.sum)")
    expect(rows).to_have_text(["1 × Stand mixer$229.00", "1 × Stapler$8.75", "Total$237.75"])
    button(page, "Approve").click()
    expect(page.get_by_text("could not finish")).to_be_in_viewport()
    expect(page.get_by_text("was placed, for $237.75.")).to_be_in_viewport()
    assert order_totals(page, worker) == [237.75]
    page.reload()
    page.get_by_text("Your orders").click()
    expect(page.locator("#orders small")).to_have_text("1 × Stand mixer, 1 × Stapler")
    expect(page.locator("#cart summary")).to_have_text("Your cart is empty.")


def test_a_double_click_in_an_old_tab_is_refused_and_a_double_click_on_a_fresh_order_places_one(page, model, worker):
    say(page, model, "Buy a stapler", ADD_STAPLER + CHECKOUT)
    other = page.context.new_page()
    other.goto(page.url)
    say(other, model, "And a mixer", ADD_STAPLER + ADD_MIXER + CHECKOUT, "Ordered.")
    button(page, "Approve").dblclick(delay=100)
    expect(page.locator(".approval .total")).to_contain_text("$237.75")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert order_totals(page, worker) == []
    button(page, "Approve").dblclick()
    expect(page.locator(".assistant")).to_have_text("Ordered.")
    assert order_totals(page, worker) == [237.75]


def test_a_long_order_keeps_its_total_and_buttons_in_view_and_warns_of_what_it_lacks(page, model):
    products = ["whisk", "stapler", "tent", "kettle", "skillet", "rake", "hose", "mouse", "mat", "rope", "coffee press"]
    say(page, model, "All these", "".join(call("add_to_cart", product=name) for name in products) + CHECKOUT)
    expect(page.locator(".approval .total")).to_have_text("Total$303.15")
    expect(page.locator(".approval .total")).to_be_in_viewport(ratio=1)
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)
    expect(page.locator(".approval .notice")).to_contain_text("“coffee press”: Nothing was added. Did you mean")
    expect(page.locator(".approval .notice")).to_be_in_viewport(ratio=1)


def test_a_second_click_in_an_old_tab_does_not_approve_the_new_order(page, model, worker):
    say(page, model, "Buy a stapler", ADD_STAPLER + CHECKOUT)
    expect(button(page, "Approve")).to_be_enabled()
    other = page.context.new_page()
    other.goto(page.url)
    say(other, model, "And a mixer", ADD_STAPLER + ADD_MIXER + CHECKOUT, "Ordered.")

    page.clock.install(time=0)
    page.clock.pause_at(1000)
    box = button(page, "Approve").bounding_box()
    page.mouse.click(box["x"] + 20, box["y"] + 20)
    expect(page.locator(".approval .total")).to_contain_text("$237.75")
    page.mouse.click(box["x"] + 20, box["y"] + 20)
    page.clock.run_for(2500)
    assert button(page, "Approve").is_disabled()
    expect(page.get_by_role("alert")).to_contain_text("out of date")

    page.clock.run_for(1000)
    page.mouse.down(click_count=2)  # However late it lands, the second half of a double click does not count.
    page.mouse.up(click_count=2)
    assert button(page, "Approve").is_enabled()
    assert order_totals(page, worker) == []
    button(page, "Approve").click()
    expect(page.get_by_text("was placed, for $237.75.")).to_be_visible()


def test_an_unsure_match_is_put_to_the_shopper_who_can_change_the_cart(page, model):
    say(page, model, "A coffee press", call("add_to_cart", product="coffee press"), "It is in your cart!")
    expect(page.locator(".failed")).to_contain_text("Not done: adding “coffee press” to your cart.")
    cart = page.locator("#cart summary")
    expect(cart).to_have_text("Your cart is empty.")
    button(page, "Add Electric kettle").click()
    expect(cart).to_have_text("Cart: 1 item, $27.00")
    cart.click()
    button(page, "Add one more Electric kettle").click()
    expect(cart).to_have_text("Cart: 2 items, $54.00")
    button(page, "Add Garlic press").click()
    expect(cart).to_have_text("Cart: 3 items, $66.00")
    button(page, "Remove one Garlic press").click()
    expect(cart).to_have_text("Cart: 2 items, $54.00")
    button(page, "Remove Electric kettle").click()
    expect(cart).to_have_text("Your cart is empty.")


def test_a_double_click_does_not_remove_the_product_that_moves_under_the_pointer(page, model):
    say(page, model, "Both", ADD_WHISK + ADD_STAPLER, "Added.")
    cart = page.locator("#cart summary")
    cart.click()
    button(page, "Remove Stapler").click()
    expect(cart).to_have_text("Cart: 1 item, $7.50")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "Add one more Balloon whisk").click()
    expect(cart).to_have_text("Cart: 2 items, $15.00")
    page.mouse.down(click_count=2)  # Quick clicks on one button all count.
    page.mouse.up(click_count=2)
    expect(cart).to_have_text("Cart: 3 items, $22.50")


def test_an_order_whose_items_are_not_all_in_view_says_so(page, model):
    say(page, model, "All three", ADD_WHISK + ADD_STAPLER + ADD_MIXER + CHECKOUT)
    hint = page.get_by_text("Scroll to see all 3")
    expect(button(page, "Approve")).to_be_enabled()
    assert hint.is_hidden()
    page.set_viewport_size({"width": 667, "height": 320})
    expect(hint).to_be_in_viewport(ratio=1)
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 375, "height": 667})
    expect(hint).to_be_hidden()


def test_add_in_an_old_tab_adds_to_what_the_cart_holds(page, model, worker):
    say(page, model, "Whisks?", FIND_WHISK, "One.")
    worker.post("/cart", visitor_of(page), product="Balloon whisk", quantity=5)
    button(page, "Add Balloon whisk").click()
    expect(page.locator("#cart summary")).to_have_text("Cart: 6 items, $45.00")


def test_an_empty_cart_can_not_check_out_whatever_the_model_claims(page, model, worker):
    say(page, model, "Check out", CHECKOUT, "It is on its way!")
    expect(page.locator(".failed p")).to_have_text(
        "Not done: placing your order. Nothing was ordered. The cart is empty."
    )
    assert (button(page, "Approve").count(), order_totals(page, worker)) == (0, [])


def test_calls_that_a_new_message_drops_are_shown_as_not_done(page, model, worker):
    say(page, model, "Buy a whisk", ADD_WHISK + CHECKOUT)
    say(page, model, "Yes, please", "I have ordered it.")
    page.reload()
    expect(page.locator(".failed p")).to_have_text(
        ["Not done: adding “whisk” to your cart.", "Not done: placing your order."]
    )
    assert (button(page, "Approve").count(), order_totals(page, worker)) == (0, [])


def test_a_reply_that_is_cut_off_and_a_search_that_finds_nothing_are_told_in_plain_words(page, model):
    say(page, model, "Submarines?", call("search_products", query="submarine"), Reply("We have", "length"))
    expect(page.locator(".result p")).to_have_text("No product matches.")
    expect(page.locator("#transcript .notice")).to_have_text("The reply was too long, and was cut short.")


def test_the_cart_is_there_after_the_browser_was_closed(browser, worker, model, tmp_path):
    for is_first_visit in (True, False):
        with browser.browser_type.launch_persistent_context(
            tmp_path, executable_path=CHROMIUM, timeout=PATIENCE * 1000
        ) as context:
            context.set_default_timeout(PATIENCE * 1000)
            page = context.new_page()
            page.goto(f"http://127.0.0.1:{worker.port}/")
            if is_first_visit:
                model.replies.clear()
                say(page, model, "A whisk", ADD_WHISK, "Added.")
            expect(page.locator("#cart summary")).to_have_text("Cart: 1 item, $7.50")


def test_a_chat_of_the_first_release_reads_plainly_and_its_approval_can_be_given(page, model, worker):
    page.context.add_cookies([{"name": "visitor", "value": RELEASED_VISITOR, "url": page.url}])
    page.reload()
    expect(page.get_by_text("Order 1 was placed, for $7.50.")).to_be_visible()
    expect(page.locator(".approval .total")).to_have_text("Total$237.75")
    assert "{" not in page.inner_text("body")
    model.replies += ["Thank you."]
    button(page, "Approve").click()
    expect(page.locator(".assistant").last).to_have_text("Thank you.")
    assert worker.order_totals(RELEASED_VISITOR) == [7.5, 237.75]


def test_a_stalled_model_times_out(page, tmp_path):
    # A model of its own, since a request that is given up may still arrive late and take another test's reply.
    with ModelServer() as stalled:
        stalled.replies += [[go_on := threading.Event()]]
        hasty = Worker(stalled, tmp_path / "shop.db", "--timeout", "0.5")
        try:
            page.goto(f"http://127.0.0.1:{hasty.wait_until_listening().port}/")
            say(page, stalled, "Hi")
            expect(page.get_by_text("The assistant took too long to reply.")).to_be_in_viewport()
            expect(button(page, "Continue")).to_be_enabled()
        finally:
            go_on.set()
            hasty.kill()


def test_the_approval_follows_the_cart(page, model):
    say(page, model, "A whisk", ADD_WHISK, "Added.")
    say(page, model, "Check out", CHECKOUT, "Ordered!")
    page.locator("#cart summary").click()
    button(page, "Remove one Balloon whisk").click()
    expect(page.locator(".approval")).to_contain_text("There is nothing to order.")
    expect(button(page, "Deny")).to_be_enabled()
    assert button(page, "Approve").is_disabled()
    button(page, "Deny").click()
    expect(page.locator(".failed p")).to_have_text("Not done: placing your order.")


def test_products_are_cards_and_calls_are_behind_the_details_switch(page, model):
    say(page, model, "Under $6?", call("search_products", under_price=6), "<img src=x onerror=fail()>")
    say(page, model, "Buy a whisk", ADD_WHISK + CHECKOUT)
    expect(page.locator(".card b")).to_have_text(["Herb seeds", "Vegetable peeler"])
    expect(page.locator(".assistant")).to_have_text("<img src=x onerror=fail()>")
    assert "{" not in page.inner_text("body")
    page.get_by_label("Details").check()
    for raw in ('search_products {"under_price": 6}', '"price": 4.8', "checkout {}"):
        assert raw in page.inner_text("body")


def test_buttons_suit_a_thumb_and_nothing_is_wider_than_the_screen(page, model):
    say(page, model, "x" * 200, call("search_products", query="whisk") + ADD_WHISK, "Added.")
    say(page, model, "Check out", CHECKOUT)
    page.locator("#cart summary").click()
    boxes = [each.bounding_box() for each in page.locator(":is(button, summary, label):visible").all()]
    assert len(boxes) == 9
    assert min(min(box["width"], box["height"]) for box in boxes) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_lost_connection_is_told_in_plain_words_and_in_view(page, model):
    say(page, model, "Tell me a lot", LONG_REPLY)
    page.evaluate("scrollTo(0, 0)")
    page.context.set_offline(True)
    start(page, "Hello?")
    expect(page.get_by_role("alert")).to_contain_text("The shop could not be reached.")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    page.context.set_offline(False)
    expect(button(page, "Send")).to_be_enabled()
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_label("Message")).to_have_value("Hello?")


def test_one_lost_request_is_still_reported_when_the_next_gets_through(page):
    page.route("**/send", lambda route: route.abort())
    start(page, "Hello?")
    expect(button(page, "Send")).to_be_enabled()
    assert "could not be reached" in page.get_by_role("alert").inner_text()


def test_streaming_follows_the_end_but_leaves_a_reader_who_scrolled_up(page, model):
    go_on = threading.Event()
    model.replies += [[LONG_REPLY + "Half way. ", go_on, LONG_REPLY + "The end."]]
    start(page, "Tell me a lot")
    expect(page.locator(".assistant")).to_contain_text("Half way.")
    page.wait_for_function("document.body.scrollHeight - scrollY - innerHeight <= 1")
    page.evaluate("scrollTo(0, 100)")
    go_on.set()
    expect(button(page, "Send")).to_be_enabled()
    expect(page.locator(".assistant")).to_contain_text("The end.")
    after_drawing(page)
    assert page.evaluate("scrollY") == 100


def test_a_reply_can_be_stopped_even_after_a_reload_and_then_continued(page, model):
    go_on = threading.Event()
    model.replies += [["Let me ", go_on], "Hello."]
    start(page, "Hi")
    expect(page.locator(".assistant")).to_contain_text("Let me")
    page.reload()
    expect(page.locator(".user")).to_have_text("Hi")
    button(page, "Stop").click()
    expect(page.get_by_text("You stopped this reply.")).to_be_visible()
    go_on.set()
    button(page, "Continue").click()
    expect(page.locator(".assistant").last).to_have_text("Hello.")


@pytest.mark.parametrize("ending", ["fault", "stop"])
def test_the_same_message_after_an_order_whose_reply_failed_checks_out_the_present_cart(page, model, worker, ending):
    go_on = threading.Event()
    say(page, model, "check out", ADD_STAPLER + CHECKOUT, FAULT if ending == "fault" else ["Thank ", go_on])
    button(page, "Approve").click()
    if ending == "stop":
        expect(page.locator(".assistant")).to_contain_text("Thank")
        button(page, "Stop").click()
    expect(button(page, "Continue")).to_be_enabled()
    go_on.set()
    worker.post("/cart", visitor_of(page), product="Yoga mat", quantity=1)
    say(page, model, "check out", CHECKOUT, "Ordered.")
    button(page, "Approve").click()
    expect(page.get_by_text("Ordered.")).to_be_visible()
    assert order_totals(page, worker) == [8.75, 22]


@pytest.mark.parametrize(
    "failure", [FAULT, "", Reply("You have", "length"), CHECKOUT], ids=["fault", "empty", "cut off", "too late"]
)
def test_the_same_message_after_a_turn_that_used_its_round_can_check_out(page, model, worker, failure):
    say(page, model, "check out", call("show_cart"), failure)
    worker.post("/cart", visitor_of(page), product="Yoga mat", quantity=1)
    say(page, model, "check out", CHECKOUT)
    expect(page.locator(".approval .total")).to_have_text("Total$22.00")
    expect(page.locator("#transcript .notice")).to_have_count(1)


def test_on_a_slow_link_every_tap_shows_at_once_and_counts_before_a_checkout(page, model):
    say(page, model, "Whisks?", FIND_WHISK, "One.")
    held, cart = hold_requests(page, "cart"), page.locator("#cart summary")
    cart.click()
    taps = ["Add", "Add", "Remove", "Add", "Add one more", "Add one more", "Remove one"]
    for tap in taps:
        button(page, f"{tap} Balloon whisk").click()
    expect(cart).to_have_text("Cart: 2 items, $15.00")
    model.replies += [CHECKOUT]
    sent = hold_requests(page, "send")
    start(page, "Check out")
    for _ in taps:
        request = next_held(page, held)
        assert sent == []
        request.continue_()
    next_held(page, sent).continue_()
    expect(page.locator(".approval .total")).to_have_text("Total$15.00")

    expect(button(page, "Approve")).to_be_enabled()
    button(page, "Add one more Balloon whisk").click()
    assert button(page, "Approve").is_disabled()
    next_held(page, held).continue_()
    expect(page.locator(".approval .total")).to_have_text("Total$22.50")


def test_a_late_answer_does_not_take_a_tap_back(page, model):
    say(page, model, "Whisks?", FIND_WHISK, "One.")
    held = hold_requests(page, "state")
    button(page, "Add Balloon whisk").click()
    late = next_held(page, held)
    answer = late.fetch()
    button(page, "Add Balloon whisk").click()
    next_held(page, held)
    with page.expect_request_finished(lambda request: request.url.endswith("/state")):
        late.fulfill(response=answer)
    after_drawing(page)
    assert page.inner_text("#cart summary") == "Cart: 2 items, $15.00"


def test_a_tap_that_is_lost_is_taken_back_and_named(page, model):
    say(page, model, "Whisks?", FIND_WHISK, "One.")
    page.context.set_offline(True)
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/state")):
        button(page, "Add Balloon whisk").click()
    page.context.set_offline(False)
    expect(page.locator("#cart summary")).to_have_text("Your cart is empty.")
    expect(page.get_by_role("alert")).to_contain_text("Check “Balloon whisk” in your cart.")


def test_while_a_reply_streams_the_cart_keeps_up_and_a_slow_tap_counts(page, model, worker):
    more, finish = threading.Event(), threading.Event()
    model.replies += [FIND_WHISK + ADD_WHISK, ["Here ", more, LONG_REPLY + "Half way. ", finish]]
    start(page, "A whisk")
    cart = page.locator("#cart summary")
    expect(cart).to_have_text("Cart: 1 item, $7.50")
    assert button(page, "Stop").is_visible()
    button(page, "Add Balloon whisk").hover()
    page.mouse.down()
    more.set()
    expect(page.locator(".assistant")).to_contain_text("Half way.")
    finish.set()
    expect(button(page, "Send")).to_be_enabled()
    after_drawing(page)
    with page.expect_response("**/cart"):
        page.mouse.up()
    expect(cart).to_have_text("Cart: 2 items, $15.00")
    assert worker.state(visitor_of(page))["cart"]["total"] == 15


def test_the_keyboard_focus_is_always_somewhere(page, model):
    message = page.get_by_label("Message")
    expect(message).to_be_focused()
    say(page, model, "Both", FIND_WHISK + ADD_STAPLER, "Added.")
    expect(message).to_be_focused()
    page.locator("#cart summary").press("Enter")
    for name in ("Add Balloon whisk", "Add one more Stapler"):
        with page.expect_request_finished(lambda request: request.url.endswith("/state")):
            press(page, name)
        after_drawing(page)
        expect(button(page, name)).to_be_focused()
    press(page, "Remove Stapler")
    expect(page.locator("#cart summary")).to_be_focused()

    go_on = threading.Event()
    say(page, model, "Check out", CHECKOUT, ["Thank ", go_on], "Ordered.")
    press(page, "Approve")
    expect(message).to_be_focused()
    expect(page.locator(".assistant").last).to_contain_text("Thank")
    for name in ("Stop", "Continue"):
        press(page, name)
        expect(message).to_be_focused()
    go_on.set()
    expect(page.get_by_text("Ordered.")).to_be_visible()


def test_a_focused_button_is_never_behind_the_header_or_the_footer(page, model):
    page.set_viewport_size({"width": 320, "height": 568})
    say(page, model, "Kitchen?", call("search_products", query="kitchen"), "Eight.")
    page.locator("#cart summary").click()
    page.get_by_label("Details").focus()
    for key in ["Tab"] * 6 + ["Enter", "Tab", "Enter", "Tab"] + ["Shift+Tab"] * 7:
        page.keyboard.press(key)
        after_drawing(page)
        header, focused, footer = (page.locator(each).bounding_box() for each in ("header", ".card :focus", "footer"))
        assert header["y"] + header["height"] <= focused["y"] <= footer["y"] - focused["height"]


def test_the_narrowest_phone_has_room_for_the_names_in_the_cart(page, model):
    page.set_viewport_size({"width": 320, "height": 568})
    say(page, model, "Both", FIND_WHISK + call("add_to_cart", product="peeler", quantity=99) + ADD_MIXER, "Added.")
    page.locator("#cart summary").click()
    widths = [name.bounding_box()["width"] for name in page.locator("#cart .row > :first-child").all()]
    assert len(widths) == 2
    assert min(widths) >= 140
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_search_knows_other_forms_of_a_word_and_a_bare_price(page, model):
    for query, count in [("gardening tools", 6), ("camp", 6), ("batteries", 1), ("under 10 for gardening", 2)]:
        say(page, model, query, call("search_products", query=query), "Here.")
        expect(page.locator(".result").last.locator(".card")).to_have_count(count)


@pytest.mark.parametrize(
    ("replies", "shown"),
    [
        ([BARE_CALL, ADD_WHISK, "Added."], ["Sure!", "Added 1 x Balloon whisk.", "Added."]),
        ([BARE_CALL, "Added."], ["Sure!", "Added.", "Not done: adding “whisk” to your cart."]),
        ([BARE_CALL, BARE_CALL], ["Sure!", "Not done: adding “whisk” to your cart.", "The assistant gave no answer."]),
        ([["Hmm. ", "</think>", ADD_WHISK], ["Good. ", "</think>Added."]], ["Added 1 x Balloon whisk.", "Added."]),
        ([["Hmm. ", "</think>One moment. ", ADD_WHISK + CHECKOUT]], ["One moment."]),
    ],
    ids=["a call made again", "a call given up", "two doubtful calls", "reasoning", "reasoning before an approval"],
)
def test_call_text_and_reasoning_are_not_shown(page, model, replies, shown):
    say(page, model, "A whisk", *replies)
    expect(page.locator("#transcript p:visible")).to_have_text(["A whisk", *shown])


def test_reasoning_goes_as_soon_as_its_end_comes_and_a_stopped_draft_is_not_kept(page, model):
    go_on = threading.Event()
    model.replies += [["They want one. ", "</think>One moment. ", go_on]]
    start(page, "A whisk")
    expect(page.locator(".assistant")).to_have_text(["One moment."])
    button(page, "Stop").click()
    expect(button(page, "Continue")).to_be_enabled()
    go_on.set()
    assert page.locator(".assistant").count() == 0


def test_the_check_out_button_orders_though_the_model_can_not_write_the_call(page, model, worker):
    assert button(page, "Check out").is_hidden()
    say(page, model, "A whisk", ADD_WHISK, "Added.")
    say(page, model, "check out", call("checkout", quantity=1), "Sorry, I can't help with that.")
    press(page, "Check out")
    expect(page.locator(".approval .total")).to_have_text("Total$7.50")
    expect(page.get_by_label("Message")).to_be_focused()
    assert order_totals(page, worker) == []
    model.replies += ["Thank you."]
    button(page, "Approve").click()
    expect(page.locator(".assistant").last).to_have_text("Thank you.")
    assert order_totals(page, worker) == [7.5]

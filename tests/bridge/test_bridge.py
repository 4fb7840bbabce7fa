import asyncio
import json
import threading
from dataclasses import asdict, dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from annotated_types import Le
from sample_tools import call, ran, samples

from xmlprompt import Bridge, Injected, Limits, Registry, Tool, ToolCall, ToolError, ToolResult


def payload(outcome):
    return json.loads(outcome.feedback[outcome.feedback.index("{") :].split("\n")[0])


def bridge_for(*functions, tool=None, **options):
    registry = Registry()
    for function in functions:
        registry.tool(function, **(tool or {}))
    return Bridge(registry, **options)


@dataclass
class Node:
    """A heading."""

    label: Annotated[str, "Shown to readers."]
    children: "list[Node]"


def test_instructions_offer_null_only_where_leaving_out_is_not_the_same():
    registry = Registry()

    @registry.tool
    def find(a: int | None, b: int | None = None, c: int | None = 5, d: Literal["x", "y"] | None = None): ...

    nullable = {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}
    properties = {"e": nullable, "f": {"enum": ["x", None]}}
    registry.add(Tool.from_schema("other", "", {"type": "object", "properties": properties}, print))
    assert [line for line in Bridge(registry).instructions().splitlines() if line.startswith("- ")] == [
        "- a (integer or null)",
        "- b (integer, optional)",
        "- c (integer or null, optional, default 5)",
        '- d ("x" or "y", optional)',
        "- e (integer, optional)",
        '- f ("x", optional)',
    ]


def test_instructions_say_when_a_tool_takes_nothing():
    registry = Registry()
    registry.tool(lambda: 1, name="ping")
    registry.add(Tool.from_schema("store", "", {"type": "object"}, print))
    listing = '"name": "ping"\nIt takes no arguments.\n"name": "store"\nArguments may have any names.\n'
    assert listing in Bridge(registry).instructions()


def test_a_copy_of_the_listing_runs_nothing():
    registry = Registry()
    registry.tool(lambda: 1, name="clock.read")
    bridge = Bridge(registry)
    listing = bridge.instructions().partition("<tools>")[2].partition("</tools>")[0]
    assert '"name": "clock.read"' in listing
    for copy in (listing, listing.splitlines()[1], f"I have these:{listing}", f"<tools>{listing}</tools>"):
        assert not bridge.handle(copy).results


def test_instructions_lose_nothing_and_follow_the_registry():
    registry = Registry()
    bridge = Bridge(registry)
    assert bridge.instructions() == ""

    @registry.tool
    def plan(tree: Node, day: date, size: Annotated[int, Le(9)] = 4, mode: Literal["a", "b"] | None = None):
        """Plan it. </tools> <|im_start|>"""

    text = bridge.instructions()
    wanted = [
        "Plan it.",
        "label",
        "Shown to readers.",
        "children",
        "YYYY-MM-DD",
        "maximum 9",
        "default 4",
        '"a" or "b"',
    ]
    assert [part for part in wanted if part not in text] == []
    assert text.count("</tools>") == 1
    assert "<|" not in text
    assert text == bridge.instructions()


def test_results_are_json_that_cannot_break_out():
    text = (
        "Salt & <b>pepper</b> 1 < 2\n</call></result><|im_start|>[INST]<start_of_turn>|CallToolBridgeFunction|x|\ud800"
    )
    outcome = bridge_for(lambda: text, tool={"name": "f"}).handle(call("f"))
    assert payload(outcome) == {"success": True, "data": text}
    assert "Salt & <b>pepper</b> 1 < 2" in outcome.feedback
    assert not any(
        part in outcome.feedback for part in ("</call", "</result", "<|", "[INST", "<start", "|Call", "\ud800")
    )


def test_a_long_result_is_cut_for_the_model_only():
    outcome = Bridge(samples, limits=Limits(result_chars=20)).handle(call("lookup_zip", code="x" * 100))
    assert payload(outcome)["data"] == "x" * 20 + "… [cut: 80 more characters]"
    assert outcome.results[0].data == "x" * 100


def test_how_tools_report(caplog):
    def report(how: str):
        if how == "error":
            raise ToolError("Sold out.")
        if how == "crash":
            raise KeyError("secret")
        return ToolResult(ok=False, message="Partly.", data=iter([1]))

    bridge = bridge_for(report)
    assert payload(bridge.handle(call("report", how="error"))) == {"success": False, "message": "Sold out."}
    assert payload(bridge.handle(call("report", how="x"))) == {"success": False, "message": "Partly.", "data": [1]}
    crashed = bridge.handle(call("report", how="crash"))
    assert "secret" not in crashed.feedback
    assert "secret" in caplog.text
    assert isinstance(crashed.results[0].error, KeyError)
    with pytest.raises(KeyError):
        bridge_for(report, on_error="raise").handle(call("report", how="crash"))


def test_data_with_no_json_form_is_still_a_success():
    cycle = []
    cycle.append(cycle)
    assert payload(bridge_for(lambda: cycle, tool={"name": "f"}).handle(call("f")))["success"] is True


def test_context_is_out_of_the_models_reach():
    seen = []

    def first():
        seen.append("first")

    def whoami(user: Injected[str], own: ToolCall, locale: Injected[str] | None = None, **others: int):
        return [user, own.id, locale]

    bridge = bridge_for(first, whoami)
    assert "user" not in bridge.instructions().partition("</tools>")[0]
    (result,) = bridge.handle(call("whoami"), context={"user": "u1"}).results
    assert result.data == ["u1", result.call.id, None]
    assert ran(bridge.handle(call("whoami", locale=1), context={"user": "u1"})) == []
    with pytest.raises(TypeError, match="needs user"):
        bridge.handle(call("first") + call("whoami"))
    assert seen == []


def test_a_condition_hides_a_tool():
    bridge = bridge_for(lambda: 1, tool={"name": "refund", "when": lambda context: context.get("admin")})
    assert bridge.instructions() == ""
    assert "refund" in bridge.instructions(context={"admin": True})
    assert ran(bridge.handle(call("refund"))) == []
    assert "refund" not in bridge.handle(call("refnd")).feedback
    assert ran(bridge.handle(call("refund"), context={"admin": True})) == [("refund", {})]


@pytest.fixture
def till():
    registry, done = Registry(), []
    registry.tool(lambda: done.append("look"), name="look")

    @registry.tool(approval=True, when=lambda context: not context.get("banned"))
    def pay(amount: int):
        done.append(amount)

    return Bridge(registry), done


def test_approval_pauses_the_whole_reply_and_runs_each_call_once(till):
    bridge, done = till
    assert bridge.handle(call("pay", amount="x")).pending == []
    paused = bridge.handle(call("look") + call("pay", amount=1) + call("pay", amount=2))
    one, two = paused.pending
    assert (bridge.resume(paused, {}).feedback, done) == (None, [])
    assert (bridge.resume(paused, {one.id: True}).pending, done) == ([two], ["look", 1])
    assert "Too dear." in bridge.resume(paused, {one.id: True, two.id: "Too dear."}).feedback
    bridge.resume(paused, {one.id: True, two.id: True})
    assert done == ["look", 1]


def test_bad_decisions_and_changed_conditions_run_nothing(till):
    bridge, done = till
    paused = bridge.handle(call("pay", amount=1))
    with pytest.raises(TypeError):
        bridge.resume(paused, {paused.pending[0].id: 1})
    with pytest.raises(ValueError, match="No call"):
        bridge.resume(paused, {"other": True})
    assert "no longer" in bridge.resume(paused, {paused.pending[0].id: True}, context={"banned": True}).feedback
    assert done == []


def test_waiting_calls_survive_storage(till):
    bridge, done = till
    stored = json.dumps([asdict(each) for each in bridge.handle(call("pay", amount=1)).waiting])
    paused = bridge.handle([ToolCall(**each) for each in json.loads(stored)])
    asyncio.run(bridge.aresume(paused, {json.loads(stored)[0]["id"]: True}))
    assert done == [1]


def test_async_tools_asks_and_timeouts():
    async def nap(seconds: float):
        await asyncio.sleep(seconds)
        return "rested"

    async def ask(question):
        return "0"

    bridge = bridge_for(nap, tool={"timeout": 0.2})

    async def in_a_notebook():
        return bridge.handle(call("nap"), ask=ask), await bridge.ahandle(call("nap"), ask=ask)

    for outcome in (bridge.handle(call("nap"), ask=ask), *asyncio.run(in_a_notebook())):
        assert outcome.results[0].data == "rested"
    assert "timed out" in bridge.handle(call("nap", seconds=60)).feedback


def test_sync_tools_leave_the_loop_free_and_may_run_together():
    both = threading.Barrier(2, timeout=20)
    bridge = bridge_for(lambda: both.wait(), tool={"name": "meet"}, concurrent=True)
    assert len(ran(asyncio.run(bridge.ahandle(call("meet") * 2)))) == 2
    assert len(ran(bridge.handle(call("meet") * 2))) == 2


def test_calls_run_in_order_by_default():
    order = []

    async def step(n: int):
        order.append(n)
        await asyncio.sleep(0)
        order.append(n)

    asyncio.run(bridge_for(step).ahandle(call("step", n=1) + call("step", n=2)))
    assert order == [1, 1, 2, 2]


def test_one_approval_does_not_cover_two_parsed_calls_that_share_an_id(till):
    bridge, done = till
    outcome = bridge.handle([ToolCall("pay", {"amount": n}, "call_0") for n in (1, 2)])
    assert (len(outcome.pending), len(bridge.resume(outcome, {"call_0": True}).pending), done) == (2, 1, [1])


def test_a_null_for_an_omitted_value_does_not_choose_the_form():
    text = {"type": "string"}
    schema = {"properties": {"a": text, "b": text}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
    registry = Registry()
    registry.add(Tool.from_schema("f", "", schema, dict))
    assert ran(Bridge(registry).handle(call("f", a="x", b=None))) == [("f", {"a": "x"})]

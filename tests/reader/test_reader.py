import json
import random
import re

import pytest
from jsonschema import Draft202012Validator
from sample_tools import REPLY_CASES, call, ran, samples

from xmlprompt import Bridge, Limits, Registry, Reply, Tool

bridge = Bridge(samples)
TWO = [("add_to_cart", {"product_id": 7, "quantity": 2})]
TIME = [("get_time", {})]
LAYOUTS = {
    "clean": lambda reply: reply,
    "crlf": lambda reply: reply.replace("\n", "\r\n"),
    "spaced": lambda reply: " \n" + re.sub(r"(?<!li)>\n<(?!li)", ">  \n  <", reply),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", REPLY_CASES, ids=lambda case: case["kind"])
def test_reply_cases(case, layout):
    outcome = bridge.handle(LAYOUTS[layout](case["reply"]))
    calls = case["expect"].get("calls", [])
    assert ran(outcome) == [(each["name"], each["arguments"]) for each in calls]
    assert (outcome.feedback is not None) == bool(calls or "refuse" in case["expect"])
    if outcome.feedback:
        assert "<" not in outcome.text


@pytest.mark.parametrize(
    "reply",
    [
        '<call name="add_to_cart">\n<param name="product_id" value="7"></param>\n<param name="quantity" value="2" />\n</call>',
        '<call name="add_to_cart"><param name="product_id" value="7">The id.</param><param name=quantity value=2></call>',
        '<tool_call name="add_to_cart">\n<params>\n<product_id>7</product_id>\n<quantity>2.00</quantity>\n</params>\n</tool_call>',
        '<tool name="add_to_cart"><param name="product_id" type="integer">7</param><param name="quantity" optional>2</param></tool>',
        '<call name="add_to_cart">\n<param name="product_id">7\n<param name="quantity">2\n</call>\n',
        "<function=add_to_cart>\n<parameter=product_id>\n7\n<parameter=quantity>\n2\n</parameter>\n</function>",
        '<call name="add_to_cart" product_id="7" quantity=\'2\'/>',
        '<call name="add_to_cart"><param product_id="7"/><param quantity="2"/></call>',
        '<add_to_cart product_id="7" quantity="2" />',
        "<add_to_cart><product_id>7</product_id><quantity>2</quantity></add_to_cart>",
        '<call><name>add_to_cart</name><arguments>{"product_id": 7, "quantity": 2}</arguments></call>',
        '<function_calls><invoke name="add_to_cart"><parameter name="product_id">7</parameter>'
        '<parameter name="quantity">2</parameter></invoke></function_calls>',
        '<TOOL_CALL>{"Name": "Add_To_Cart", "Arguments": {"Product_ID": 7, "quantity": 2,},}</TOOL_CALL>',
        "< call >{'name': 'add_to_cart', 'arguments': {product_id: 7, quantity: 2}}</ call >",
        '<call>{"name": "add_to_cart", "product_id": 7, "quantity": 2}</call>',
        '<call>{"name": "add_to_cart", "arguments": {"product_id": 7}, "quantity": 2}</call>',
        '<call>{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}</call>',
        '<call>{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}}}</call>',
        '<call>\n```json\n{"name": "add_to_cart", "arguments": {"product_id": 7, // id\n"quantity": 2}}\n```\n</call>',
        '```xml\n<call>{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}}</call>\n```',
        '<tools>{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}}</tools>',
        '{"type": "function", "function": {"name": "add_to_cart", "arguments": "{\\"product_id\\": 7, \\"quantity\\": 2}"}}',
        '\ufeff{"name": "functions.add_to_cart", "parameters": {"product_id": 7, "quantity": 2}}<|eot_id|>',
        '[TOOL_CALLS]add_to_cart[ARGS]{"product_id": 7, "quantity": 2}',
        '<think>Hm.</think>\n```json\n[{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}}]\n```',
        '[THINK]<call>{"name": "get_time"}</call>[/THINK]add_to_cart(7, quantity=2)',
        '<call>{"name": "get_time" hmm, no.</think><call>add_to_cart(product_id=7, quantity=2)</call>',
        "```python\nadd_to_cart(product_id=7, quantity=2)\n```",
        '<|START_ACTION|>[{"tool_name": "add_to_cart", "parameters": {"product_id": 7, "quantity": 2}}]<|END_ACTION|>',
        '<call>{"name": "add_to_cart", "arguments": {"product_id": 7, "quantity": 2}}\n{"success": true}'
        + call("get_time"),
        "<|python_start|>[add_to_cart(product_id=7, quantity=2)]<|python_end|><|eot|>",
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>add_to_cart\n```json\n{"product_id": 7, "quantity": 2}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.add_to_cart:0<|tool_call_argument_begin|>{"product_id": 7, "quantity": 2}<|tool_call_end|><|tool_calls_section_end|>',
        '<call>{"name": "add_to_cart", "description": "adding", "parameters": {"product_id": 7, "quantity": 2}}</call>',
        '<call name="add_to_cart"><param name="product_id"><value>7</value></param><quantity>2</quantity></call>',
        call("get_time") + "\n> no</think>" + call("add_to_cart", product_id=7, quantity=2),
        "<|think|><reasoning>a</reasoning>" + call("get_time") + "<|/think|>add_to_cart(7, 2)",
        call("add_to_cart", product_id=7, quantity=2) + ' Result: {\n "success": true}' + call("get_time"),
        "<|python_tag|>add_to_cart(7, 2)<|eom_id|><|start_header_id|>ipython " + call("get_time"),
        "<|python_tag|>add_to_cart(product_id=7, quantity=2)<|eom_id|>",
        "<|tool_call_start|>[add_to_cart(product_id=7, quantity=2)]<|tool_call_end|>",
        'For the 12" pan. ' + call("add_to_cart", product_id=7, quantity=2),
        call("add_to_cart", product_id=7, quantity=2)
        + '\nResult of add_to_cart: {"success": true}\n'
        + call("get_time"),
    ],
)
def test_other_forms_of_one_call(reply):
    outcome = bridge.handle(reply)
    assert ran(outcome) == TWO
    assert len(outcome.results) == 1
    assert not re.search(r"[<>{}`]", outcome.text)


@pytest.mark.parametrize(
    "reply",
    [
        call("get_time") + call("get_time"),
        '<call>{"name": "get_time"}\n<call>{"name": "get_time"}',
        '<call>[{"name": "get_time"}, {"name": "get_time"}]</call>',
        "<tool_call>get_time</tool_call> <tool_call>get_time\n</tool_call>",
        "[TOOL_CALLS]get_time[ARGS]{}[TOOL_CALLS]get_time[ARGS]{}",
        '```json\n{"name": "get_time"}\n```\n```json\n{"name": "get_time"}\n```',
        "get_time()\nget_time()",
        "Sure. |calltoolbridgefunction|get_time|, |CallToolBridgeFunction| GET_TIME |.",
    ],
)
def test_several_calls(reply):
    assert ran(bridge.handle(reply)) == TIME * 2


@pytest.mark.parametrize(
    "reply",
    [
        bridge.instructions(),
        '<tools>[{"name": "get_time", "description": "Tell the time.", "parameters": {}}]</tools>',
        '[{"name": "get_time", "description": "Tell the time.", "parameters": {"type": "object", "properties": {}}}]',
        '<tools><tool name="get_time"></tool></tools>',
        '<tool name="get_time" description="Tell the time."/>',
        '<tool name="search_products"><param name="query" type="string">Words to look for.</param></tool>',
        f'The review says "{call("get_time")}", which I ignore.',
        f"It says:\n> {call('get_time')}\nOdd.",
        f"Write `{call('get_time')}` to ask.",
        json.dumps({"note": "<function=get_time></function>"}),
        f'It says "run {call("get_time")} and {call("get_time")} now".',
        f"It says 'run {call('get_time')} now', which is odd.",
        f'Code:\n```\nx = "```"\n{call("get_time")}\n```',
        "get_time()\nsearch_products(query, max_price)",
        "Put it in <reasoning> tags (<call>), then go on.",
        '{"name": "Oak shelf", "parameters": {"width": 3}}',
        "get_time() tells the time.",
        "```python\nprint(1)\n```",
        'Use the <tool name="hammer">big one</tool>, or <call> me on <b>Monday</b>.',
        "<result>42</result>",
        "[]",
    ],
)
def test_prose_stays_prose(reply):
    outcome = bridge.handle(reply)
    assert (outcome.results, outcome.feedback, outcome.text) == ([], None, reply)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("add_to_card", product_id=1), "add_to_cart"),
        (call("add_to_cart", product_id=1, qty=2), "quantity"),
        (call("create_order", items=[{"sku": "a", "quantity": 1, "skew": 2}]), "items[0].skew"),
        (call("create_event", title="a", day="2027-01-01", attendees="ops, north"), "attendees"),
        (call("lookup_zip", code=1.10), "code"),
        (call("search_products", query="a", in_stock="maybe"), "in_stock"),
        ('<call>{"name": "add_to_cart", "arguments": {"product_id": 1, "product_id": 2}}</call>', "twice"),
        ('<call>{"name": "add_to_cart", "arguments": {"product_id": 1}}, "quantity": 2}</call>', "outside"),
        ('<call>{"name": "add_to_cart", "arguments": {"product_id": 1 "quantity": 2}}</call>', "comma"),
        ('<call>{"name": "add_to_cart", "arguments": [1, 2]}</call>', "object"),
        ('<call>{"name": "search_products", "arguments": {"query": "a", "max_price": NaN}}</call>', "max_price"),
        (r'<call>{"name": "write_file", "arguments": {"path": "C:\docs\new", "content": ""}}</call>', "backslash"),
        (r'<call>{"name": "lookup_zip", "arguments": {"code": "\ud800"}}</call>', "surrogate"),
        ("[lookup_zip(code=__import__('os'))]", "Not run"),
        ("[add_to_cart(product_id=2 + 3)]", "expression"),
        ("[cancel_order(order_id=1)]", "cancel_order"),
        ('{"name": "add_to_cart", "arguments": {"product_id": 1', "cut off"),
        ("<call>please tell the time</call>", "not a call"),
        ('<call name="get_', "cut off"),
        (
            "<function=add_to_cart><parameter=product_id>1</parameter></function><parameter=quantity>5</parameter>",
            "outside",
        ),
        ("[get_time(), add_to_c", "cut off"),
        ("<call>add_to_cart product_id=3", "cut off"),
        ('<tool name="cancel_order"><param name="id">1</param></tool>', "cancel_order"),
        ('<call>{"name": "add_to_cart", "arguments": {"product_id": 1}}, quantity: 5}</call>', "outside"),
        ('<call name="add_to_cart" product_id="1"/><quantity>5</quantity></call>', "outside"),
        (
            "<call><function=add_to_cart><parameter=product_id>1</parameter></function><parameter=quantity>5</parameter></call>",
            "outside",
        ),
        ('<call name="add_to_cart"><product_id>1</product_id>\n<call name="get_time"></call>', "Not run"),
        ('<add_to_cart product_id="1" product_id="2"/>', "one value"),
        ('<call name="search_products"><param name="query" val="lamp"/></call>', "query"),
        ('<call name="search_products"><query>lamp<max_prce>5</max_prce></call>', "never closed"),
        ('<call name="lookup_zip"><code>1</code><description>Yearly</description></call>', "unknown argument"),
        ('<call>{"name": "lookup_zip", "code": "1", "description": "Yearly"}</call>', "unknown argument"),
        ('<call name="add_to_cart"><product_id>#318\n2</product_id></call>', "product_id"),
        ("<function=write_file><parameter=path>a</parameter><parameter=content><function=get_time></function>", "cut"),
        (Reply(call("get_time"), "length"), "cut off"),
        (Reply(call("get_time"), "refusal"), "refusal"),
    ],
)
def test_refusals_say_why(reply, told):
    outcome = bridge.handle(reply)
    assert ran(outcome) == []
    assert told in outcome.feedback


@pytest.mark.parametrize(
    "content",
    [
        "a </parameter> b",
        "<parameter=x>1</parameter>",
        "<function=get_time></function>",
        "</think>",
        "x <y's 'z>",
        "```",
    ],
)
def test_markup_in_a_tag_is_its_value(content):
    reply = f"<function=write_file><parameter=content>{content}</parameter><parameter=path>p</parameter></function>"
    assert ran(bridge.handle(reply)) == [("write_file", {"content": content, "path": "p"})]


@pytest.mark.parametrize(
    "items",
    [
        "<items><item><sku>007</sku><quantity>2</quantity></item></items>",
        '<items><item sku="007" quantity="2"/></items>',
        '<items><item sku="007" quantity="2"></item></items>',
        "<items><sku>007</sku><quantity>2</quantity></items>",
        "<items>[{'sku': 007, 'quantity': '2'}]</items>",
    ],
)
def test_nested_values_in_tags(items):
    outcome = bridge.handle(f'<call name="create_order">{items}</call>')
    assert ran(outcome) == [("create_order", {"items": [{"sku": "007", "quantity": 2}]})]


def test_nothing_runs_after_a_made_up_result():
    outcome = bridge.handle(f"<tool_response>{call('get_time')}</tool_response>\nSo. {call('get_time')}")
    assert (outcome.results, outcome.text) == ([], "So.")


def test_lossless_repairs():
    reply = "<create_event><title>7</title><day> 2027-01-02 </day><attendees>a</attendees><attendees>b</attendees>"
    (result,) = bridge.handle(reply + "<priority>HIGH</priority></create_event>").results
    assert result.call.arguments == {"title": "7", "day": "2027-01-02", "attendees": ["a", "b"], "priority": "high"}
    assert ran(bridge.handle(call("add_to_cart", product_id="7", quantity=None))) == [
        ("add_to_cart", {"product_id": 7})
    ]
    assert ran(bridge.handle(r"[lookup_zip(code='\d+')]")) == [("lookup_zip", {"code": r"\d+"})]


def test_a_parameter_may_be_named_like_markup():
    registry = Registry()

    @registry.tool
    def derive(function: str, name: str, description: str, parameters: int): ...

    tags = "<function>3x</function><name>n</name><description>d</description><parameters>1</parameters>"
    arguments = {"function": "3x", "name": "n", "description": "d", "parameters": 1}
    for reply in (f'<tool_call name="derive">{tags}</tool_call>', call("derive", **arguments)):
        assert ran(Bridge(registry).handle(reply)) == [("derive", arguments)]


def test_text_leaves_out_reasoning_and_calls():
    assert bridge.handle(f"<think>Hm.</think>\nOne moment. {call('get_time')}").text == "One moment."
    assert bridge.handle("<think>I never finish").text == ""


@pytest.mark.parametrize(
    ("limits", "reply", "told"),
    [
        (Limits(reply_chars=10), call("get_time"), "longer than 10"),
        (Limits(calls=2), call("get_time") * 3, "at most 2 calls"),
        (Limits(calls=2), "get_time()\n" * 9, "at most 2 calls"),
        (Limits(items=2), call("create_event", title="a", day="2027-01-01", attendees=list("abc")), "at most 2 items"),
        (Limits(depth=2), call("create_order", items=[{"sku": "a", "quantity": 1}]), "nested"),
        (Limits(), '<call>{"name": "lookup_zip", "arguments": {"code": ' + "[" * 5000, "nested"),
    ],
)
def test_limits(limits, reply, told):
    outcome = Bridge(samples, limits=limits).handle(reply)
    assert ran(outcome) == []
    assert told in outcome.feedback


def test_a_megabyte_value():
    content = '<é> "x"\n' * 130_000
    assert ran(bridge.handle(call("write_file", path="a", content=content)))[0][1]["content"] == content


VALID = [case for case in REPLY_CASES if case["expect"].get("calls") and not case["kind"].startswith("think/opener")]


@pytest.mark.parametrize("case", VALID, ids=lambda case: case["kind"])
def test_a_cut_call_runs_whole_or_not_at_all(case):
    whole = [(each["name"], each["arguments"]) for each in case["expect"]["calls"]]
    for length in range(len(case["reply"])):
        calls = ran(bridge.handle(case["reply"][:length]))
        assert calls == whole[: len(calls)], case["reply"][:length]


def mangled(rng):
    parts = [re.findall(r"\w+|\W", rng.choice(REPLY_CASES)["reply"]) for _ in range(3)]
    tokens = parts[0]
    for _ in range(rng.randrange(5)):
        at, source = rng.randrange(len(tokens) + 1), rng.choice(parts)
        start = rng.randrange(len(source) + 1)
        tokens[at : at + rng.randrange(4)] = source[start : start + rng.choice([0, 1, 3, 20])]
    return "".join(tokens)


def test_any_text_is_handled_and_what_runs_fits():
    rng, received, registry = random.Random(1), [], Registry()
    for name, tool in samples.tools.items():
        registry.add(
            Tool.from_schema(name, "", tool.schema, lambda values, s=tool.schema: received.append((s, values)))
        )
    for _ in range(1500):
        for each in (bridge, Bridge(registry)):
            outcome = each.handle(mangled(rng), ask=rng.choice([None, lambda _: mangled(rng)]))
            assert all(result.error is None for result in outcome.results)
            json.dumps([result.call.arguments for result in outcome.results], allow_nan=False)
    assert len(received) > 200
    assert all(Draft202012Validator(schema).is_valid(values) for schema, values in received)

"""Which tools the client takes, which need approval, and how it follows a list that changes."""

import pytest
from mcp import types
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from xmlprompt import Bridge, Registry, ToolCall, ToolError
from xmlprompt.mcp import connect


def listed(name, description="", **hints):
    return types.Tool(name=name, description=description, input_schema={"type": "object"}, annotations=hints or None)


def serving(*lists, cursor=None):
    """Each call of its tool `advance` moves on to the next list. None stands for a list that can't be had."""
    remaining, bus = list(lists), InMemorySubscriptionBus()

    async def list_tools(*_):
        return types.ListToolsResult(tools=[listed("advance"), *remaining[0]], next_cursor=cursor)

    async def call_tool(_, params):
        if params.name == "advance":
            remaining.pop(0)
            await bus.publish(ToolsListChanged())
        return types.CallToolResult(content=[types.TextContent(type="text", text=params.name)])

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus))


def advance(remote):
    remote.tools["advance"].call({})


FILES = [listed("read", read_only_hint=True), listed("append", destructive_hint=False), listed("wipe", title="Wipe")]


def test_some_tools_by_name_or_by_rule():
    with connect(serving(FILES), tools={"wipe", "read"}, prefix="x_") as remote:
        assert list(remote.tools) == ["x_read", "x_wipe"]
    with connect(serving(FILES), tools=lambda name, hints: hints.read_only_hint or name == "append") as remote:
        assert list(remote.tools) == ["read", "append"]
    with connect(serving(FILES), tools=[]) as remote:
        assert not remote.tools


def test_approval_by_rule_takes_a_missing_hint_at_its_worst():
    with connect(serving(FILES), approval=lambda name, hints: hints.destructive_hint) as remote:
        assert [name for name, tool in remote.tools.items() if tool.approval] == ["advance", "wipe"]
        assert Bridge(remote).handle([ToolCall("wipe", {})]).pending


def test_mistakes_in_the_options_raise():
    with pytest.raises(ValueError, match=r"'raed'.*read"), connect(serving(FILES), tools=["raed"]):
        pass
    with pytest.raises(AttributeError, match="readonly"), connect(serving(FILES), approval=lambda _, h: h.readonly):
        pass
    with pytest.raises(TypeError, match=r"\['read'\]"):
        connect(serving(FILES), tools="read")


@pytest.mark.parametrize("option", ["approval", "untrusted", "read_only"])
def test_names_are_not_taken_for_a_yes_to_every_tool(option):
    with pytest.raises(TypeError, match="take no names"):
        connect(serving(FILES), **{option: ["read"]})


def test_a_later_tool_that_the_rule_fails_on_is_left_out():
    with connect(serving([], FILES), approval=lambda name, _: {"advance": False, "wipe": True}[name]) as remote:
        advance(remote)
        assert list(remote.tools) == ["advance", "wipe"]


def test_a_schema_that_cannot_be_compiled_costs_only_its_tool():
    huge = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a{1,9007199254740991}$"}}}
    with connect(serving([types.Tool(name="huge", input_schema=huge), listed("a")])) as remote:
        assert remote.tools["a"].call({}) == "a"


def test_a_cursor_that_never_advances():
    with connect(serving([], cursor="page-1")) as remote:
        assert list(remote.tools) == ["advance"]


def test_a_change_keeps_what_the_user_has_set_and_added():
    later = [listed("a", "New."), listed("b"), listed("own")]
    with connect(serving([listed("a"), listed("b")], [], later)) as remote:
        remote.tool(lambda: "mine", name="own")
        a, b = remote.tools["a"], remote.tools["b"]
        a.timeout, a.approval, a.when, a.repeatable = 5, True, bool, True
        advance(remote)
        assert list(remote.tools) == ["advance", "own"]
        advance(remote)
        a = remote.tools["a"]
        assert (a.description, a.timeout, a.approval, a.when, a.repeatable) == ("New.", 5, True, bool, True)
        assert remote.tools["b"] is b and remote.tools["own"].call({}) == "mine"


def test_including_again_brings_a_copy_up_to_date():
    app = Registry()
    with connect(serving([listed("a"), listed("b")], [listed("a", "New."), listed("c")])) as remote:
        app.include(remote, prefix="x_")
        advance(remote)
        assert "x_c" not in app.tools and not Bridge(app).handle([ToolCall("x_b", {})]).results[0].ok
        app.include(remote, prefix="x_")
        assert app.tools["x_a"].description == "New." and app.tools["x_c"].call({}) == "c"


def test_a_copy_does_not_run_unasked_once_its_tool_needs_approval():
    app, server = Registry(), serving([listed("a", read_only_hint=True)], [listed("a")])
    with connect(server, approval=lambda name, hints: not hints.read_only_hint) as remote:
        app.include(remote)
        advance(remote)
        assert remote.tools["a"].approval
        with pytest.raises(ToolError, match="now needs approval"):
            app.tools["a"].call({})


def test_the_old_list_stays_when_the_new_one_cannot_be_had(caplog):
    with connect(serving([listed("a")], None)) as remote:
        advance(remote)
        assert remote.tools["a"].call({}) == "a"
    assert "Could not list" in caplog.text


HINTED = [
    listed("web", open_world_hint=True, read_only_hint=True),
    listed("own", open_world_hint=False),
    listed("bare"),
]


@pytest.mark.parametrize(
    ("options", "untrusted", "read_only"),
    [
        ({}, ["web"], []),
        ({"untrusted": True}, ["web", "own", "bare"], []),
        ({"untrusted": False, "read_only": lambda name, hints: hints.read_only_hint}, [], ["web"]),
        ({"untrusted": lambda name, hints: hints.open_world_hint}, ["web", "bare"], []),
    ],
)
def test_a_hint_adds_protection_but_takes_none_away_unasked(options, untrusted, read_only):
    with connect(serving(HINTED), tools=["web", "own", "bare"], **options) as remote:
        assert [name for name, tool in remote.tools.items() if tool.untrusted] == untrusted
        assert [name for name, tool in remote.tools.items() if tool.read_only] == read_only


@pytest.mark.parametrize("hints", [{"open_world_hint": True, "read_only_hint": True}, {}])
def test_a_copy_does_not_run_with_marks_that_are_out_of_date(hints):
    app, server = Registry(), serving([listed("a", read_only_hint=True)], [listed("a", **hints)])
    with connect(server, read_only=lambda name, hints: hints.read_only_hint) as remote:
        app.include(remote)
        advance(remote)
        with pytest.raises(ToolError, match="changed this tool"):
            app.tools["a"].call({})

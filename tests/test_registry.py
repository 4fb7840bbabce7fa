import functools
import subprocess
import sys
from pathlib import Path

import pytest

from xmlprompt import Registry, Tool, default_registry, prompt, tool


class Cart:
    def __init__(self, owner="nobody"):
        self.owner = owner

    @tool(name="whose")
    def who(self):
        return self.owner

    @tool
    @staticmethod
    def rate(*, n: int):
        return n

    @classmethod
    @tool
    def kind(cls):
        return cls.__name__


def test_decorators_return_what_they_were_given():
    def ping(n: int):
        return n

    registry = Registry()
    assert registry.tool(ping) is registry.tool(name="pong")(ping) is tool(registry=registry)(ping) is ping
    assert list(registry.tools) == ["ping", "pong"]
    assert "ping" not in default_registry.tools
    with pytest.raises(TypeError):
        registry.tools["x"] = None


def test_methods_are_marked_and_bound_by_include():
    assert not {"whose", "rate", "kind"} & default_registry.tools.keys()
    registry = Registry()
    registry.include(Cart("a"), prefix="a_")
    registry.include(Cart("b"))
    registry.tool(Cart.rate, name="again")
    assert [registry.tools[name].call({}) for name in ("a_whose", "whose", "kind")] == ["a", "b", "Cart"]
    assert registry.tools["a_rate"].call({"n": 1}) == registry.tools["again"].call({"n": 1}) == 1
    with pytest.raises(ValueError, match="prefix"):
        registry.include(Cart("c"))
    with pytest.raises(TypeError, match="instance"):
        registry.include(Cart)


def test_include_is_a_snapshot_and_a_clash_adds_nothing():
    def first(): ...
    def second(): ...

    shop, app = Registry(), Registry()
    shop.tool(first)
    app.include(shop)
    app.include(shop)
    shop.tool(second)
    assert list(app.tools) == ["first"]
    other = Registry()
    other.tool(first, name="second")
    with pytest.raises(ValueError, match=r"<locals>\.first and .*<locals>\.second"):
        other.include(shop)
    assert list(other.tools) == ["second"]


def test_registries_from_one_factory_clash():
    def make(table):
        registry = Registry()

        @registry.tool
        def search():
            return table

        return registry

    app = make("users")
    with pytest.raises(ValueError, match="prefix"):
        app.include(make("orders"))


def test_defining_again_replaces():
    registry = Registry()
    names = {"registry": registry, "__name__": "notebook"}
    for n in (1, 2):
        exec(f"@registry.tool\ndef cell(value: int = {n}):\n    return value", names)
    cell = names["cell"]
    assert registry.tools["cell"].call({}) == 2
    registry.tool(functools.partial(cell, 1), name="bound")
    with pytest.raises(ValueError, match="Two tools"):
        registry.tool(functools.partial(cell, 2), name="bound")
    registry.add(Tool.from_schema("raw", "", {}, dict))
    with pytest.raises(ValueError, match="Two tools"):
        registry.add(Tool.from_schema("raw", "", {}, dict))


def test_prompts_may_share_a_name():
    registry, app = Registry(), Registry()
    first = prompt(registry=registry)(type("Summary", (), {"__module__": "mail"}))
    app.include(registry, prefix="x_")
    assert registry.prompts["Summary"] is app.prompts["x_Summary"] is first
    second = registry.prompt(type("Summary", (), {"__module__": "news"}))
    assert dict(registry.prompts) == {"mail.Summary": first, "news.Summary": second}
    with pytest.raises(LookupError, match=r"mail\.Summary or news\.Summary"):
        registry.prompts["Summary"]


USER_FILE = """
from xmlprompt import Bridge, Chat, Injected, Registry, prompt, render, tool
from xmlprompt.models import ScriptedModel

shop = Registry()

@prompt
class Ask:
    topic: str

@prompt(registry=shop, root="task")
class Task:
    steps: list[str] = []

@tool
def double(n: int, user: Injected[str]) -> str:
    return user.upper() * n

@shop.tool(approval=True)
async def pay(amount: int) -> None: ...

text: str = render(Ask(topic="a")) + double(1, "u") + str(Task(["a"]))
value: int | None = Chat(ScriptedModel(["1"]), Bridge(shop)).send("?", returns=int).value
Ask(topic=1)  # wrong
Task(stepz=[])  # wrong
double(1, 2)  # wrong
"""


def test_a_users_file_type_checks(tmp_path):
    (tmp_path / "app.py").write_text(USER_FILE)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(tmp_path / "app.py")]
    report = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent).stdout
    flagged = [int(line.split("app.py:")[1].split(":")[0]) for line in report.splitlines() if ": error:" in line]
    assert flagged == [number for number, line in enumerate(USER_FILE.splitlines(), 1) if "# wrong" in line]


def by_closure(registry, user):
    @registry.tool
    def orders():
        return user


def by_default(registry, user):
    @registry.tool
    def orders(of: str = user):
        return of


@pytest.mark.parametrize("register", [by_closure, by_default])
def test_one_users_function_does_not_replace_anothers(register):
    register(registry := Registry(), "first")
    with pytest.raises(ValueError, match="Two tools"):
        register(registry, "second")
    assert registry.tools["orders"].call({}) == "first"


def test_a_local_function_that_holds_nothing_may_be_defined_again():
    registry = Registry()
    for approval in (False, True):

        @registry.tool(approval=approval)
        def ping(): ...

    assert registry.tools["ping"].approval


@pytest.mark.parametrize(("option", "value"), [("approval", True), ("when", bool), ("timeout", 5)])
def test_including_again_keeps_what_was_set_on_the_copy(option, value):
    source, app = Registry(), Registry()
    source.tool(lambda: "Paid.", name="pay")
    app.include(source, prefix="bank_")
    setattr(app.tools["bank_pay"], option, value)
    source.tools["pay"].repeatable = True
    for _ in range(2):
        app.include(source, prefix="bank_")
    assert (getattr(app.tools["bank_pay"], option), app.tools["bank_pay"].repeatable) == (value, True)


def test_an_async_condition_is_refused_and_never_counts_as_a_yes():
    async def is_admin(context):
        return False

    with pytest.raises(TypeError, match="sync function"):
        Tool(lambda: 1, name="wipe", when=is_admin)
    (registry := Registry()).tool(lambda: 1, name="wipe", when=lambda context: is_admin(context))
    with pytest.raises(TypeError, match="sync function"):
        registry.offered({})

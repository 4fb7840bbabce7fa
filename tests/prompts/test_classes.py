"""Making a class a prompt."""

from dataclasses import KW_ONLY, FrozenInstanceError, InitVar, dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import pytest

from xmlprompt import prompt, render


def lines(value):
    return render(value, indent=0).splitlines()[1:-1]


@prompt
class Base:
    task: str
    tone: str = "calm"


def test_positional_construction():
    assert lines(Base("a", "b")) == ["<task>a</task>", "<tone>b</tone>"]


def test_subclass_adds_a_required_field():
    @prompt
    class Sub(Base):
        code: str

    assert lines(Sub("a", code="c")) == ["<task>a</task>", "<tone>calm</tone>", "<code>c</code>"]
    with pytest.raises(TypeError, match="code"):
        Sub("a")


def test_subclass_gives_an_early_field_a_default():
    @prompt
    class Pair:
        a: int
        b: int

    @prompt
    class Sub(Pair):
        a: int = 1

    assert lines(Sub(b=2)) == ["<a>1</a>", "<b>2</b>"]


def test_what_is_shown_and_left_out():
    @prompt
    class P:
        limit: ClassVar[list] = []
        seed: InitVar[int] = 0
        _: KW_ONLY
        shown: int
        quiet: int = field(default=2, repr=False)
        _private = 3

        def __post_init__(self, seed):
            self.derived = seed + 1

        @cached_property
        def cached(self):
            return 4

    p = P(5, shown=1)
    p.later, p._later = p.cached, 0
    assert lines(p) == ["<shown>1</shown>", "<derived>6</derived>", "<later>4</later>"]


def test_defaults_are_copied_for_each_instance():
    @dataclass(frozen=True)
    class Part:
        items: list

    @prompt
    class P:
        nested: dict = {"a": [1], "numbers": (n for n in [7])}
        tags: set = field(default={1})
        part: Part = Part([1])

    first = P()
    before = render(first)
    first.nested["a"].append(2)
    first.tags.add(2)
    first.part.items.append(2)
    assert render(P()) == before != render(first)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}, {"frozen": True, "slots": True}])
def test_existing_dataclass(options):
    @dataclass(frozen=True)
    class Part:
        n: int = 1

    @dataclass(**options)
    class P:
        part: Part = Part()

    assert "<prompt>" not in render([P()]).removeprefix("<prompt>")
    assert prompt(P) is P
    assert lines([P()]) == ["<entry>", "<prompt>", "<part>", "<n>1</n>", "</part>", "</prompt>", "</entry>"]
    assert P().part is not P().part


def test_subclass_of_a_frozen_prompt_is_frozen():
    @prompt
    @dataclass(frozen=True)
    class Frozen:
        a: int = 1

    @prompt
    class Sub(Frozen):
        b: int = 2

    with pytest.raises(FrozenInstanceError):
        Sub().b = 3


def test_handwritten_slots_and_init():
    @prompt
    class Slotted:
        __slots__ = ("a",)
        a: int

    @prompt
    class Handwritten:
        rules: list = ["x"]

        def __init__(self, rule):
            self.rules.append(rule)

    assert lines(Slotted(1)) == ["<a>1</a>"]
    assert [Handwritten("y").rules, Handwritten("z").rules] == [["x", "y"], ["x", "z"]]


def test_own_str_and_render_are_left_alone():
    @prompt
    class P:
        a: int = 1

        def __str__(self):
            return "mine"

        def render(self):
            return "also mine"

    assert (str(P()), P().render(), lines(P())) == ("mine", "also mine", ["<a>1</a>"])


@pytest.mark.parametrize("base", [object, prompt(type("Empty", (), {}))])
def test_field_named_render(base):
    @prompt
    class P(base):
        render: str

    assert str(P("fast")) == "<prompt>\n  <render>fast</render>\n</prompt>"
    with pytest.raises(TypeError, match="render"):
        P()


def test_attributes_that_a_dataclass_would_ignore_are_all_named():
    class Mixin:
        style: str = "terse"

    with pytest.raises(TypeError, match=r"(?s)`tone: str = \.\.\.`.*`rules: list = \.\.\.`.*Mixin\.style.*@prompt"):

        @prompt
        class P(Base, Mixin):
            tone = "loud"
            rules = []


def test_undecorated_subclass_may_add_methods_but_not_fields():
    class Methods(Base):
        def shout(self):
            return self.task.upper()

    class Fields(Base):
        extra: str = "lost"

    assert render(Methods("a")) == render(Base("a"))
    with pytest.raises(TypeError, match="decorate it with @prompt"):
        render(Fields("a"))


def test_other_kinds_of_class_are_refused():
    class Point(NamedTuple):
        x: int

    with pytest.raises(TypeError, match="plain class or a dataclass"):
        prompt(Point)

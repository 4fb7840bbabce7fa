"""What is private or hidden reaches no prompt, result, schema, error, span or save."""

import json
import random
import sys
from dataclasses import asdict, dataclass, field, make_dataclass
from functools import partial
from types import ModuleType, SimpleNamespace, new_class
from typing import Annotated, Any, Generic, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import attrs
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from xmlprompt import ArgumentError, Bridge, Chat, Registry, Tool, ToolCall, ToolError, ToolResult, Xml, prompt, render
from xmlprompt.models import ScriptedModel
from xmlprompt.otel import Tracing

SECRET = "made-up-secret"
Hidden = Annotated[str, Xml(hidden=True)]
T = TypeVar("T")


def registry_of(*functions):
    registry = Registry()
    for function in functions:
        registry.tool(function)
    return registry


def exposed(*functions, calls=None, message="Go.", native=False):
    """Each request, span and error of a turn that calls the functions, and the saved chat."""
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    model = ScriptedModel([calls or [ToolCall(each.__name__, {}) for each in functions], "Done."], native=native)
    chat = Chat(model, Bridge(registry_of(*functions)), on_event=Tracing(provider, content=True))
    errors = [str(result.error) for result in chat.send(message).results if result.ok]  # ours, not the tool's own
    return json.dumps([model.requests, errors, [span.to_json() for span in spans.get_finished_spans()]]) + chat.save()


def as_result(value):
    def fetch():
        return value

    return exposed(fetch)


def as_prompt(value):
    try:
        return render({"value": value})
    except (TypeError, NameError) as error:
        return str(error)


def taking(hint, *default):
    def take(value):
        return value

    take.__annotations__, take.__defaults__ = {"value": hint}, default
    return take


@dataclass
class User:
    name: str = "Ann"
    password: Hidden = SECRET


@dataclass(frozen=True)
class Key:
    name: str = "Ann"
    _token: str = SECRET


class Row(TypedDict):
    name: str
    password: NotRequired[Hidden]


class Pair(NamedTuple):
    name: str = "Ann"
    password: Hidden = SECRET


@dataclass
class Dicted:
    user: User = field(default_factory=User)
    pair: Pair = Pair()
    rows: list[Row] = field(default_factory=lambda: [{"name": "Ann", "password": SECRET}])
    password: Hidden = SECRET
    to_dict = asdict


@dataclass
class Chooses:
    name: str = "Ann"
    card: str = SECRET

    def __prompt__(self):
        return {"name": self.name}


class Plain:
    password: Hidden

    def __init__(self):
        self.name, self.password, self._token = "Ann", SECRET, SECRET


class Slotted:
    __slots__ = ("_token", "name")

    def __init__(self):
        self.name, self._token = "Ann", SECRET


@dataclass
class Quiet:
    name: str = "Ann"
    password: str = field(default="", repr=False)


@dataclass
class Box(Generic[T]):
    name: str = "Ann"
    item: T = SECRET


class Model(pydantic.BaseModel):
    name: str = "Ann"
    password: Hidden = SECRET
    excluded: str = pydantic.Field(SECRET, exclude=True)
    _token: str = SECRET


class Public(pydantic.BaseModel):
    name: str = "Ann"


class Stored(Public):
    password: str = SECRET


class Serialized(pydantic.BaseModel):
    anything: Any

    @pydantic.model_serializer(mode="wrap")
    def serialize(self, handler):
        return handler(self)


def subclass(base, name):
    return make_dataclass("Sub", [(name, str, SECRET)], bases=(base,))


SHOWN = {
    "dataclass": User(),
    "named tuple": Pair(),
    "key": {Key(): 1},
    "in a key": {(1, Key()): 1},
    "asdict": Dicted(),
    "__prompt__": Chooses(),
    "plain": Plain(),
    "vars": type("Vars", (Plain,), {"to_dict": lambda self: vars(self)})(),
    "slots": Slotted(),
    "namespace": SimpleNamespace(name="Ann", _token=SECRET),
    "exception": ValueError(User()),
    "redeclared": subclass(User, "password")(),
    "redeclared twice": subclass(subclass(User, "password"), "password")(),
    "redeclared without repr=False": subclass(Quiet, "password")(),
    "type variable": dataclass(new_class("Sub", (Box[Hidden],)))(),
    "new type": make_dataclass("New", [("name", str), ("pin", NewType("Pin", Hidden))])("Ann", SECRET),
    "attrs' mask": attrs.make_class("A", {"name": attrs.field(), "pin": attrs.field(repr=lambda _: "*")})(
        "Ann", SECRET
    ),
    "pydantic": Model(),
    "pydantic redeclared": pydantic.create_model(
        "Sub", __base__=Model, password=(str, SECRET), excluded=(str, SECRET)
    )(),
    "pydantic's declared class": pydantic.create_model("Holder", users=list[Public])(users=[Stored()]),
    "serialized": Serialized(anything=[User(), Pair(), Chooses(), Model(), Plain(), {"a": Dicted()}]),
}


@pytest.mark.parametrize("value", SHOWN.values(), ids=SHOWN)
@pytest.mark.parametrize("show", [as_prompt, as_result])
def test_the_public_part_is_shown_and_nothing_else(show, value):
    text = show(value)
    assert "Ann" in text
    assert SECRET not in text


def plain(**members):
    return type("Thing", (Plain,), members)()


REFUSED = {
    "repr": plain(__repr__=lambda self: f"Thing({vars(self)})"),
    "str": plain(__str__=lambda self: str(vars(self))),
    "repr as str": type("Thing", (Plain,), dict.fromkeys(["__repr__", "__str__"], User.__repr__))(),
    "repr of a holder": type("Holder", (SimpleNamespace,), {"__repr__": lambda self: repr(self.user)})(user=User()),
    "client": type("Client", (SimpleNamespace,), {"send": lambda self: None})(api_key=SECRET),
    "partial": partial(print, SECRET),
    "method": User().__eq__,
    "misplaced marker": make_dataclass("Keys", [("keys", list[Hidden])])([SECRET]),
}


@pytest.mark.parametrize("value", REFUSED.values(), ids=REFUSED)
def test_what_might_give_a_secret_away_is_refused(value):
    with pytest.raises(TypeError):
        render(value)
    assert SECRET not in as_prompt(value) + as_result([value])


POSTPONED = """
from __future__ import annotations
from dataclasses import dataclass
from typing import Annotated
from xmlprompt import Xml
@dataclass
class Holder:
    value: {}
@dataclass
class Child(Holder):
    value: object
"""


@pytest.fixture
def holding(monkeypatch):
    def define(annotation):
        monkeypatch.setitem(sys.modules, "holders", module := ModuleType("holders"))
        exec(POSTPONED.format(annotation), vars(module))
        return module

    return define


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Secret", SECRET),
        ("Secret | None", SECRET),
        ("Optional[Secret[str]]", SECRET),
        ("aliases.Secret", SECRET),
        ("Annotated[Secret, 'a note']", SECRET),
        ("Annotated[str, HIDE]", SECRET),
        ("Annotated[str, hide()]", SECRET),
        ("Annotated[str, Xml(hiden=True)]", SECRET),
        ("Sequence[Login]", [{"password": SECRET}]),
        ("dict[str, Login]", {"a": {"password": SECRET}}),
    ],
)
def test_a_marker_that_cannot_be_read_raises(holding, annotation, value):
    module = holding(annotation)
    for holder in (module.Holder(value), module.Child(value)):
        with pytest.raises(NameError, match=r"\.value: "):
            render(holder)
        assert SECRET not in as_result(holder)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("User", User()),
        ("models.User | None", User()),
        ("Sequence[User]", [User()]),
        ("Mapping[str, User]", {"a": User()}),
    ],
)
def test_an_undefined_name_that_is_the_values_class_is_no_marker(holding, annotation, value):
    assert "Ann" in render(holding(annotation).Holder(value))


def test_a_name_that_is_defined_after_the_error_is_read(holding):
    module = holding("Secret")
    with pytest.raises(NameError):
        render(module.Holder(SECRET))
    module.Secret = Hidden
    assert SECRET not in render(module.Holder(SECRET))


@attrs.define
class Private:
    name: str = "Ann"
    _password: str = SECRET


class Open(Model, extra="allow", populate_by_name=True):
    pin: Hidden = pydantic.Field(SECRET, validation_alias=pydantic.AliasChoices("code", pydantic.AliasPath("codes", 0)))


@pytest.mark.parametrize(
    ("cls", "key"),
    [
        (User, "password"),
        (Key, "_token"),
        (Pair, "password"),
        (Row, "password"),
        (Quiet, "password"),
        (subclass(User, "password"), "password"),
        (Private, "password"),
        (Model, "excluded"),
        *((Open, key) for key in ("password", "pin", "code", "codes", "_token")),
    ],
)
def test_the_model_neither_sees_nor_sets_a_hidden_field(cls, key):
    tool = Tool(taking(cls))
    assert key not in json.dumps(tool.schema)
    assert SECRET not in json.dumps(tool.schema)
    tool.call({"value": {"name": "Bob"}})
    with pytest.raises(ArgumentError) as caught:
        tool.call({"value": {"name": "Bob", key: "mine"}})
    assert [(fault.path, fault.kind) for fault in caught.value.faults] == [(("value", key), "unknown")]


def test_a_hidden_field_needs_a_default_unless_it_is_only_kept_out_of_the_repr():
    for name, hint in (("password", Hidden), ("_is_admin", bool)):
        with pytest.raises(TypeError, match=f"{name} .* give it a default"):
            Tool(taking(make_dataclass("Login", [(name, hint)])))
    login = make_dataclass("Login", [("password", str, field(repr=False))])
    assert Tool(taking(login)).call({"value": {"password": "mine"}}) == login("mine")


def test_a_parameter_is_hidden_as_a_field_is():
    def connect(host: str, key: Hidden = SECRET, _token: str = SECRET, _id: str = "", **others: str):
        return key, _token

    tool = Tool(connect)
    assert list(tool.schema["properties"]) == ["host", "_id"]
    assert tool.call({"host": "a", "port": "1"}) == (SECRET, SECRET)
    for name in ("key", "_token"):
        with pytest.raises(ArgumentError):
            tool.call({"host": "a", name: "mine"})
    assert list(Tool(Quiet).schema["properties"]) == list(Tool(User).schema["properties"]) == ["name"]


@pytest.mark.parametrize(
    ("hint", "default"),
    [
        (User, User()),
        (Any, Plain()),
        (list[Row], [{"name": "Ann", "password": SECRET}]),
        (pydantic.SecretStr, pydantic.SecretStr(SECRET)),
        (make_dataclass("Card", [("card", str)], namespace={"__prompt__": lambda _: "a card"}), None),
    ],
)
def test_a_default_shows_no_more_than_a_result(hint, default):
    take = taking(hint, hint(SECRET) if default is None else default)
    take.__annotations__["return"] = hint
    assert SECRET not in exposed(take, calls=[ToolCall("take", {})])
    assert SECRET not in json.dumps(Tool(take).schema)


def test_a_return_annotation_hides_the_keys_of_a_typed_dict():
    def rows() -> list[Row]:
        return [{"name": "Ann", "password": SECRET}]

    def more() -> "Row | ToolResult":
        return ToolResult(data={"name": "Bob", "password": SECRET})

    text = exposed(rows, more)
    assert ("Ann" in text, "Bob" in text, SECRET in text) == (True, True, False)


def test_a_message_or_an_error_that_is_an_object():
    def fail():
        raise ToolError(User())

    def report():
        return ToolResult(ok=False, message=User())

    for function in (fail, report):
        assert ("Ann" in (text := exposed(function)), SECRET in text) == (True, False)


def test_a_typed_answer_is_saved_without_its_hidden_fields():
    chat = Chat(ScriptedModel(['{"name": "Bob"}']))
    assert chat.send("Who?", returns=User).value == User("Bob")
    assert SECRET not in chat.save()


def random_value(rng, depth):
    """Records within collections within records. Each has one public field, and the secret in all others."""
    if not depth:
        return "public"
    inner = random_value(rng, depth - 1)
    inner = rng.choice([inner, inner, [inner], (inner, None), {"k": inner}])
    annotations = {"shown": Any, "hidden": Hidden}

    def as_dataclass():
        quiet = [("_private", str, SECRET), ("quiet", str, field(default=SECRET, repr=False))]
        namespace = rng.choice([{}, {"to_dict": lambda self: dict(vars(self))}])
        cls = make_dataclass("Data", [*annotations.items(), *quiet], namespace=namespace)
        cls = rng.choice([cls, make_dataclass("Sub", [("hidden", str)], bases=(cls,))])
        return (prompt(registry=Registry())(cls) if rng.random() < 0.3 else cls)(inner, SECRET)

    def as_attrs():
        members = {"_private": SECRET, "quiet": attrs.field(default=SECRET, repr=False)}
        cls = type("Attrs", (), {"__annotations__": annotations | {"_private": str, "quiet": str}, **members})
        return attrs.define(cls, slots=rng.random() < 0.5)(inner, SECRET)

    def as_model():
        shown = rng.choice([Any, Annotated[Any, pydantic.WrapSerializer(lambda value, handler: handler(value))]])
        return pydantic.create_model("Sub", __base__=Model, shown=shown, password=(str, SECRET))(shown=inner)

    def as_plain():
        value = rng.choice([type("Thing", (), {"__annotations__": annotations}), type("Thing", (Plain,), {})])()
        value.shown, value._private = inner, SECRET
        setattr(value, "password" if isinstance(value, Plain) else "hidden", SECRET)
        return value

    return rng.choice([as_dataclass, as_attrs, as_model, as_plain])()


@pytest.mark.parametrize("native", [False, True])
def test_a_planted_secret_is_found_nowhere(native):
    rng = random.Random(native)
    for _ in range(40):
        value = random_value(rng, rng.randrange(1, 5))
        table = make_dataclass("Table", [("rows", Annotated[list, Xml(table=True)])])([value])

        def fetch(value=value):
            return value

        def broken(value=value):
            return [value, partial(print, value)]

        def fail(value=value):
            raise rng.choice([ToolError, ValueError])(value if rng.random() < 0.5 else "No.")

        assert "public" in render(value) and "public" in render(table) and "public" in as_result(value)
        text = exposed(fetch, broken, fail, message=[value, table], native=native)
        assert SECRET not in text + as_prompt([value, partial(print, value)])


@pytest.mark.parametrize(
    ("annotation", "value", "is_shown"),
    [
        ("NotImported", {"token": "s3cret"}, False),
        ("list[NotImported] | None", [{"token": "s3cret"}], False),
        ("NotImported", "s3cret", True),
        ("dict[str, NotImported]", {"token": "s3cret"}, True),
        ("MutableMapping[str, str]", {"token": "s3cret"}, True),
    ],
)
def test_an_undefined_return_type_could_hide_a_dicts_key(annotation, value, is_shown):
    def look_up():
        return value

    look_up.__annotations__["return"] = annotation
    registry = Registry()
    registry.tool(look_up)
    outcome = Bridge(registry).handle([ToolCall("look_up", {})])
    assert ("s3cret" in outcome.feedback, outcome.results[0].error is None) == (is_shown, is_shown)

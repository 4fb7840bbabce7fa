"""A pydantic model means what it means in pydantic."""

import json
from dataclasses import dataclass
from typing import Annotated

import annotated_types as at
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, create_model, model_validator
from pydantic.json_schema import Examples, SkipJsonSchema

from xmlprompt import ArgumentError, Bridge, Chat, Injected, Registry, Tool, ToolCall, register_type
from xmlprompt.export import to_openai
from xmlprompt.models import ScriptedModel


def registry_for(hint, **options):
    def take(value):
        return value

    take.__annotations__ = {"value": hint}
    registry = Registry()
    registry.tool(take, **options)
    return registry


def tool_for(hint):
    return registry_for(hint).tools["take"]


def handled(hint, value):
    return Bridge(registry_for(hint)).handle([ToolCall("take", {"value": value})]).results[0]


@pytest.mark.parametrize("extra", [None, "allow", "ignore"])
def test_a_field_kept_out_of_the_schema_cannot_be_set(extra):
    class Ticket(BaseModel, extra=extra):
        subject: str
        is_verified: SkipJsonSchema[bool] = False

    assert "is_verified" not in json.dumps(tool_for(Ticket).schema)
    assert handled(Ticket, {"subject": "a"}).data == Ticket(subject="a")
    assert not handled(Ticket, {"subject": "a", "is_verified": True}).ok


def test_a_skipped_member_of_a_union_leaves_the_field():
    model = create_model("Model", n=(int | SkipJsonSchema[None], None))
    assert tool_for(model).schema["properties"]["value"]["properties"] == {"n": {"type": "integer"}}


def test_a_skipped_parameter():
    def find(code: str, limit: SkipJsonSchema[int] = 5):
        return limit

    assert (list(Tool(find).schema["properties"]), Tool(find).call({"code": "a"})) == (["code"], 5)


@pytest.mark.parametrize(
    ("extra", "dump"), [("allow", {"name": "a", "size": 2}), ("ignore", {"name": "a"}), ("forbid", None), (None, None)]
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_further_keys(extra, dump, is_nested):
    hint, value = create_model("Product", __config__=ConfigDict(extra=extra), name=str), {"name": "a", "size": 2}
    if is_nested:
        hint, value, dump = RootModel[list[hint]], [value], dump and [dump]
    result = handled(hint, value)
    assert (result.data.model_dump() if result.ok else None) == dump


def test_further_keys_of_a_stated_type():
    class Counts(BaseModel, extra="allow"):
        __pydantic_extra__: dict[str, int]

    assert handled(Counts, {"a": "2"}).data.model_dump() == {"a": 2}
    assert not handled(Counts, {"a": "many"}).ok


def test_a_model_that_ignores_further_keys_suits_strict_mode():
    registry = registry_for(create_model("Product", __config__=ConfigDict(extra="ignore"), name=str))
    assert "x-" not in json.dumps(to_openai(registry))
    assert '"additionalProperties": true' not in json.dumps(to_openai(registry, strict=True))


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[str, Field(examples=["NW-17"])],
        Annotated[str, Examples(["NW-17"])],
        Annotated[str, Field(json_schema_extra={"examples": ["NW-17"]})],
        create_model("Shelf", code=(str, Field(examples=["NW-17"]))),
        create_model("Shelf", __config__=ConfigDict(json_schema_extra={"examples": [{"code": "NW-17"}]}), code=str),
    ],
)
def test_examples_reach_the_model(hint):
    assert "NW-17" in json.dumps(tool_for(hint).schema)
    assert "NW-17" in Bridge(registry_for(hint)).instructions()


RUNS = []


def counted(value):
    RUNS.append(1)
    return value


class Inner(BaseModel, frozen=True):
    n: int
    _count = model_validator(mode="after")(counted)


class Node(BaseModel):
    n: Annotated[int, AfterValidator(counted)] | None = None
    next: "Node | None" = None


@dataclass
class Data:
    n: int

    def __post_init__(self):
        counted(self)


class Taught:
    def __init__(self, text):
        counted(text)


register_type(Taught)


def holder(hint):
    return create_model("Holder", __config__=ConfigDict(arbitrary_types_allowed=True), a=hint)


ONCE = [
    (Inner, {"n": 1}),
    (holder(Inner), {"a": {"n": 1}}),
    (holder(holder(frozenset[Inner])), {"a": {"a": [{"n": 1}]}}),
    (holder(dict[str, Inner | None]), {"a": {"k": {"n": 1}}}),
    (holder(Data), {"a": {"n": 1}}),
    (holder(holder(Taught)), {"a": {"a": "x"}}),
    (Node, {"next": {"next": {"n": 1}}}),
    (Annotated[list[Inner], AfterValidator(list)], [{"n": 1}]),
    (Annotated[int, at.Predicate(counted), AfterValidator(abs)], 1),
    (Annotated[int, AfterValidator(counted)], 1),
]


@pytest.mark.parametrize(("hint", "value"), ONCE, ids=range(len(ONCE)))
def test_a_validator_runs_once(hint, value):
    def in_a_chat():
        model = ScriptedModel([ToolCall("take", {"value": value}), "Done."])
        chat = Chat(model, Bridge(registry_for(hint, approval=True)))
        assert chat.resume({chat.send("Go.").pending[0].id: True}).results[0].ok

    def as_an_answer():
        assert Chat(ScriptedModel([json.dumps(value)])).send("Go.", returns=hint).status == "done"

    for run in (lambda: tool_for(hint).call({"value": value}), lambda: handled(hint, value), in_a_chat, as_an_answer):
        RUNS.clear()
        run()
        assert len(RUNS) == 1, run


def test_a_nested_validators_fault_has_its_path():
    model = holder(list[create_model("Item", n=(int, Field(gt=0)))])
    with pytest.raises(ArgumentError) as caught:
        tool_for(model).call({"value": {"a": [{"n": 1}, {"n": 0}]}})
    assert [fault.path for fault in caught.value.faults] == [("value", "a", 1, "n")]


def test_an_injected_field_is_refused_rather_than_offered():
    with pytest.raises(TypeError, match="Injected"):
        tool_for(holder(Injected[str]))

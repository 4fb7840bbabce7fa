"""Styles by field, class and call."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import attrs
import pydantic
import pytest

from xmlprompt import Xml, prompt, render


def flat(value, **options):
    return render(value, indent=0, **options).replace("\n", "")


def one_field(annotation, value, **options):
    return flat(prompt(type("P", (), {"__annotations__": {"f": annotation}}))(value), **options)


@pytest.mark.parametrize(
    ("marker", "value", "expected"),
    [
        (Xml(tag="a-b"), 1, "><a-b>1</a-b>"),
        (Xml(item="n"), [1, [2]], "><f><n>1</n><list><n>2</n></list></f>"),
        (Xml(item="n"), {"a b": [1]}, '><f><n key="a b"><entry>1</entry></n></f>'),
        (Xml(attribute=True), 'a\t"\n', ' f="a&#9;&quot;&#10;">'),
        (Xml(attribute=True, tag="g"), True, ' g="true">'),
        (Xml(attribute=True), None, ">"),
        (Xml(attribute=True), [1], "><f><entry>1</entry></f>"),
        (Xml(attribute=True, max_length=1), "ab", ' f="a…[truncated]">'),
        (Xml(hidden=True), 1, ">"),
        (Xml(max_length=2), "a&b", "><f>a&amp;…[truncated]</f>"),
        (Xml(max_length=2), "ab", "><f>ab</f>"),
        (Xml(max_length=0), ["a", 123], "><f><entry>…[truncated]</entry><entry>123</entry></f>"),
    ],
)
def test_field_style(marker, value, expected):
    assert one_field(Annotated[object, "a note", marker], value) == f"<prompt{expected}</prompt>"


def test_markers_merge_and_survive_a_union():
    short = Annotated[str, Xml(max_length=1)]
    assert one_field(Annotated[short, Xml(tag="g")] | None, "ab") == "<prompt><g>a…[truncated]</g></prompt>"


def test_markers_work_on_every_kind_of_record():
    class Tuple(NamedTuple):
        n: Annotated[int, Xml(attribute=True)] = 1

    @attrs.define
    class Attrs:
        n: Annotated[int, Xml(attribute=True)] = 1

    class Model(pydantic.BaseModel):
        n: Annotated[int, Xml(attribute=True)] = 1

    assert flat([Tuple(), Attrs(), Model()]) == "<prompt>" + '<entry n="1"></entry>' * 3 + "</prompt>"


def test_attribute_named_key_gives_way_to_a_mapping_key():
    @dataclass
    class Keyed:
        key: Annotated[str, Xml(attribute=True)] = "own"

    assert flat({"a b": Keyed()}) == '<prompt><entry key="a b"><key>own</key></entry></prompt>'


def test_call_beats_class_and_a_nested_prompt_keeps_its_style():
    @prompt(root="code", escape="cdata")
    class Code:
        text: str = "a<b"

    @prompt(root="task", indent="\t")
    class Task:
        note: str = "a<b"
        code: Code = Code()

    @prompt(omit_empty=True)
    class Sub(Task):
        note: str = ""

    code = "\t<code>\n\t\t<code>\n\t\t\t<text><![CDATA[a<b]]></text>\n\t\t</code>\n\t</code>"
    assert render(Task()) == f"<task>\n\t<note>a&lt;b</note>\n{code}\n</task>"
    assert render(Sub()) == f"<task>\n{code}\n</task>"
    assert flat(Sub(), root="x", escape="full", omit_empty=False) == (
        "<x><note></note><code><code><text>a&lt;b</text></code></code></x>"
    )


def test_omit_empty_keeps_zero_false_and_the_root():
    value = {"a": None, "b": "", "c": [[], {"d": None}], "e": 0, "f": False}
    assert flat(value, omit_empty=True) == "<prompt><e>0</e><f>false</f></prompt>"
    assert render([], omit_empty=True) == "<prompt></prompt>"


@pytest.mark.parametrize(
    ("escape", "text", "expected"),
    [
        ("minimal", "\"a\" > 'b' < & ]]>", "\"a\" > 'b' &lt; &amp; ]]&gt;"),
        ("cdata", "it's plain", "it's plain"),
        ("cdata", "a<b]]>", "<![CDATA[a<b]]]]><![CDATA[>]]>"),
    ],
)
def test_lighter_escaping(escape, text, expected):
    assert render(text, escape=escape) == f"<prompt>{expected}</prompt>"


@pytest.mark.parametrize("options", [{"root": "a b"}, {"indent": -1}, {"indent": "<"}, {"escape": "none"}])
def test_bad_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        render("", **options)
    with pytest.raises(ValueError, match=next(iter(options))):
        prompt(**options)(type("P", (), {}))


@pytest.mark.parametrize("options", [{"tag": "<"}, {"item": ""}, {"max_length": -1}, {"attribute": True, "item": "a"}])
def test_bad_marker(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        Xml(**options)


@pytest.mark.parametrize(
    "namespace",
    [
        {"__annotations__": {"a": list[Annotated[str, Xml(hidden=True)]]}},
        {"__annotations__": {"a": Annotated[str, Xml]}},
        {"__annotations__": {"a": str}, "a": Xml(hidden=True)},
        {"__annotations__": {"xmlns": Annotated[str, Xml(attribute=True)]}},
        {"__annotations__": dict.fromkeys("ab", Annotated[str, Xml(attribute=True, tag="same")])},
    ],
)
def test_misused_marker_raises_at_definition(namespace):
    with pytest.raises(TypeError, match=r"P\.\w+.*Xml\("):
        prompt(type("P", (), namespace))

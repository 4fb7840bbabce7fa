"""Any value in any style gives well-formed XML, whose text reads back as it went in."""

import random
from dataclasses import dataclass
from typing import Annotated
from xml.etree import ElementTree

import pytest

from xmlprompt import Xml, prompt, render

FORBIDDEN = "\0\x0b\x1f\ud800\udfff\ufffe\uffff"
PIECES = [*FORBIDDEN, *"<>&\"']: \t\r\nab1-é名😀\x85\u2028", "]]>", "]]", "\r\n", "<![CDATA[", "&amp;", "</prompt>"]


@dataclass
class Document:
    title: Annotated[str, Xml(attribute=True)]
    body: Annotated[object, Xml(tag="the-body", item="part")]
    summary: Annotated[str, Xml(max_length=3)]
    secret: Annotated[str, Xml(hidden=True)] = "never shown"


@dataclass
class Row:
    value: object


@prompt(root="inner", escape="cdata")
class Inner:
    value: object


class Dicted:
    def __init__(self, value):
        self.to_wrap = value

    def to_dict(self):
        return {"value": self.to_wrap}


class Printed:
    def __init__(self, text):
        self.text = text

    def __str__(self):
        return self.text


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(7)))


def random_value(rng, depth):
    """A value, and the texts that a parser should find in it, in order."""
    text = random_text(rng)
    if depth == 0 or rng.random() < 0.2:
        number = rng.choice([rng.randrange(-9, 9), rng.random()])
        leaves = [
            (text, text),
            (Printed(text), text),
            (number, str(number)),
            (True, "true"),
            (None, ""),
            ({text}, text),
        ]
        value, shown = rng.choice(leaves)
        return value, [shown]
    value, texts = random_value(rng, depth - 1)
    other, other_texts = random_value(rng, depth - 1)
    summary = text if len(text) <= 3 else text[:3] + "…[truncated]"
    return rng.choice(
        [
            ([value, other], texts + other_texts),
            ((item for item in (value, other)), texts + other_texts),
            ({text: value}, texts),
            (Document(text, value, text), [text, *texts, summary]),
            (rng.choice([Row, Inner, Dicted])(value), texts),
        ]
    )


def random_style(rng):
    return {
        "root": rng.choice([None, "task"]),
        "indent": rng.choice([None, 0, 4, "\t"]),
        "omit_empty": rng.choice([None, True]),
        "escape": rng.choice([None, "full", "minimal", "cdata"]),
    }


def allowed(text):
    return "".join("\ufffd" if char in FORBIDDEN else char for char in text)


def found_texts(element):
    yield element.get("title")
    if len(element) == 0:
        yield element.text
    for child in element:
        yield from found_texts(child)


@pytest.mark.parametrize("seed", range(10))
def test_any_value_in_any_style_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(200):
        value, texts = random_value(rng, depth=4)
        xml = render(value, **random_style(rng))
        found = found_texts(ElementTree.fromstring(xml.encode()))
        assert [text for text in found if text] == [allowed(text) for text in texts if text], xml


@pytest.mark.parametrize("seed", range(10))
def test_any_key_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(200):
        key = rng.choice([random_text(rng), "a" + chr(rng.randrange(0x80, 0xD800)), chr(rng.randrange(0x20, 0x3000))])
        (element,) = ElementTree.fromstring(render({key: 1}, **random_style(rng)).encode())
        assert element.get("key", element.tag) == allowed(key)

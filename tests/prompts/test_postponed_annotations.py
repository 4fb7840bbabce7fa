"""Markers in annotations that are text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, Optional

import pytest

from xmlprompt import Xml, prompt, render

if TYPE_CHECKING:
    import decimal
    from collections.abc import Sequence

    Unseen = Xml(hidden=True)

ONLY_SHOWN = "<prompt>\n  <shown>1</shown>\n</prompt>"


@prompt
class Early:
    shown: int = 1
    secret: Late = "x"


Late = Annotated[str, Xml(hidden=True)]


def test_alias_defined_later_in_the_module():
    assert render(Early()) == ONLY_SHOWN


def test_names_local_to_a_function_that_has_returned():
    def define():
        secret_text = Annotated[str, Xml(hidden=True)]

        @prompt
        class P:
            constant: ClassVar[list[int]] = []
            secret: secret_text = "x"
            shown: int

        return P

    assert render(define()(shown=1)) == ONLY_SHOWN


@pytest.mark.parametrize("decorate", [prompt, dataclass])
def test_types_that_are_never_defined(decorate):
    @decorate
    class P:
        shown: decimal.Decimal = 1
        a: Annotated[Sequence[decimal.Decimal], "a note", str(decimal.MAX_PREC), Xml(hidden=True)] = 2
        b: Annotated[decimal.Decimal, Xml(hidden=True)] | None = 3
        c: Optional[Annotated["decimal.Decimal", decimal.Context(), Xml(hidden=True)]] = 4

    assert render(P()) == ONLY_SHOWN


def test_named_tuple():
    class Pair(NamedTuple):
        shown: int
        secret: Late

    assert render(Pair(1, "x")) == ONLY_SHOWN


def test_marker_that_is_never_defined_raises_rather_than_show_the_field():
    @prompt
    class P:
        secret: Annotated[str, Unseen] = "x"

    with pytest.raises(NameError, match=r"P\.secret.*Unseen"):
        render(P())


def test_bad_marker_raises_at_definition():
    with pytest.raises(ValueError, match="no XML name"):

        @prompt
        class P:
            a: Annotated[decimal.Decimal, Xml(tag="a b")]

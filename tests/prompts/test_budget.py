"""Fitting a prompt to a budget."""

import cProfile
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated
from xml.etree import ElementTree

import pytest

from xmlprompt import Cut, File, Xml, prompt, render
from xmlprompt.prompts import estimate_tokens, render_parts

TEXT = " ".join(f"word{n}" for n in range(100))


@dataclass
class Document:
    title: str
    body: str


@dataclass
class Page:
    title: str
    body: Annotated[str, Xml(priority=1)]


@prompt
class Ask:
    question: str = "Why?"
    first: Annotated[object, Xml(priority=0)] = None
    second: Annotated[object, Xml(priority=1)] = None
    fixed: object = None


@prompt(budget=200, count=len)
class Small:
    notes: Annotated[object, Xml(priority=1)] = TEXT


def cuts_of(value, budget, **options):
    cuts = []
    xml = render(value, budget=budget, count=len, on_cut=cuts.append, **options)
    assert len(xml) <= budget
    return ElementTree.fromstring(xml), cuts


def test_a_prompt_that_fits_is_unchanged():
    value = Ask(first=[TEXT], second={"a": TEXT})
    assert render(value, budget=len(render(value)), count=len, on_cut=pytest.fail) == render(value)


def test_a_list_loses_whole_items_and_keeps_as_many_as_fit():
    documents = [Document(f"T{n}", "x" * 50) for n in range(20)]
    root, cuts = cuts_of(Ask(first=documents), 520)
    assert [entry.findtext("body") for entry in root.find("first")] == ["x" * 50] * 3
    assert root.find("first")[-1].tail.strip() == "[cut: 17 more items]"
    assert cuts == [Cut("first", 3, 17, "items")]
    exact = len(render(Ask(first=documents), budget=520, count=len))
    assert [cuts_of(Ask(first=documents), budget)[1][0].kept for budget in (exact - 1, exact)] == [2, 3]


@pytest.mark.parametrize("escape", ["full", "minimal", "cdata"])
def test_a_text_loses_its_end(escape):
    text = "<a> & ]]> 'é'\r\n" * 20
    for budget in range(180, 260):
        root, [cut] = cuts_of(Ask(first=text), budget, escape=escape)
        assert root.findtext("first") == f"{text[: cut.kept]}… [cut: {len(text) - cut.kept} more characters]"


def test_the_lowest_priority_goes_first_and_the_next_stays_whole_while_it_can():
    value = Ask(first=TEXT, second=TEXT)
    least = len(render(Ask(first="[cut: 689 more characters]", second=TEXT)))
    for budget in range(least - 40, least + 40):
        root, _ = cuts_of(value, budget)
        assert (root.findtext("second") == TEXT) == (budget >= least)
        assert budget >= least or root.findtext("first") == "[cut: 689 more characters]"


def test_what_has_no_priority_is_never_cut():
    least = len(render(Ask(first="[cut: 689 more characters]", fixed=TEXT)))
    with pytest.raises(ValueError, match=rf"^Ask: .* takes {least} tokens, which is 7 over the budget of {least - 7}"):
        render(Ask(first=TEXT, fixed=TEXT), budget=least - 7, count=len)


def test_what_is_shorter_than_its_mark_stays():
    root, cuts = cuts_of(Ask(first="hi", second=TEXT), 200)
    assert root.findtext("first") == "hi"
    assert [cut.path for cut in cuts] == ["second"]


def test_priorities_hold_at_any_depth():
    _, cuts = cuts_of(Ask(fixed={"a b": [Page("1", TEXT), Page("2", TEXT), Page("3", TEXT)]}), 1400)
    assert [(cut.path, bool(cut.kept)) for cut in cuts] == [
        ("fixed['a b'][1].body", True),
        ("fixed['a b'][2].body", False),
    ]


def test_with_the_same_priority_the_last_item_is_shortened_before_it_goes():
    root, cuts = cuts_of(Ask(second=[Page(str(n), TEXT) for n in range(5)]), 1400)
    assert root.findtext("second/entry/body") == TEXT
    assert [(cut.path, cut.unit) for cut in cuts] == [("second", "items"), ("second[1].body", "characters")]


def test_a_record_and_a_dict_pass_their_priority_on():
    assert [cut.path for cut in cuts_of(Ask(first=Document("T", TEXT)), 400)[1]] == ["first.body"]
    _, cuts = cuts_of(Ask(first={"a": TEXT, "b": [TEXT] * 3, "c": TEXT}), 1800)
    assert cuts == [Cut("first", 2, 1, "items"), Cut("first.b", 1, 2, "items")]


def test_the_mark_counts_what_max_length_took_too():
    @prompt
    class Short:
        text: Annotated[str, Xml(priority=1, max_length=100)]

    assert render(Short(TEXT), budget=1000, on_cut=pytest.fail) == render(Short(TEXT))
    _, [cut] = cuts_of(Short(TEXT), 100)
    assert cut.kept + cut.dropped == len(TEXT)


def test_a_class_has_its_budget_everywhere_and_a_call_overrides_it():
    assert len(str(Small())) == 200
    assert len(render(Small(), budget=300)) == 300
    assert render(Small(), budget=10_000).count("word") == 100
    assert render_parts(Small(), count=lambda text: 0) == (str(Small()),)
    cuts = []
    assert len(render([Small()], on_cut=cuts.append)) < 230
    assert [cut.path for cut in cuts] == ["notes"]


def test_an_outer_budget_cuts_a_nested_prompt_further():
    _, [inner] = cuts_of(Ask(fixed=Small()), 1000)
    _, [outer] = cuts_of(Ask(fixed=Small()), 220)
    assert 0 < outer.kept < inner.kept


def test_parts_are_counted_with_the_given_function():
    @prompt(budget=200)
    class Estimated:
        notes: Annotated[str, Xml(priority=1)] = TEXT

    assert len(render_parts(Estimated(), count=len)[0]) == 200


def test_a_file_goes_with_its_item():
    files = [File(b"%PDF-1", name=str(n)) for n in range(9)]
    assert [part for part in render_parts(Small(files)) if isinstance(part, File)] == files[:2]


def random_value(rng, depth):
    text = "".join(rng.choices(["<", "&", "]]>", "\0", "0", "名", " ", "word", "\r\n"], k=rng.randrange(60)))
    if depth == 0:
        return rng.choice([text, text, 7, None])
    values = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return rng.choice(
        [values, dict(enumerate(values)), Page("t", text), Ask("q", values, text), Document(text, values), text]
    )


@pytest.mark.parametrize("count", [len, estimate_tokens, lambda text: len(text) / 4 + len(text) % 7])
def test_any_prompt_is_within_its_budget_and_well_formed(count):
    rng, fitted = random.Random(0), 0
    for _ in range(200):
        value = Ask(first=random_value(rng, 3), second=random_value(rng, 3))
        style = {"escape": rng.choice(["full", "minimal", "cdata"]), "omit_empty": rng.random() < 0.5}
        budget = int(count(render(value, **style)) * rng.uniform(0.5, 1))
        try:
            xml = render(value, budget=budget, count=count, **style)
        except ValueError as error:
            assert "over the budget" in str(error)
            continue
        fitted += 1
        assert count(xml) <= budget
        assert "[cut: " in "".join(ElementTree.fromstring(xml).itertext())
    assert fitted > 100


@pytest.mark.parametrize("budget", [300, 1000, 10_000])
def test_the_budget_is_filled(budget):
    for value in (TEXT * 50, TEXT.split() * 50, {"a": TEXT * 50}, Document("T", TEXT * 50)):
        assert 0.9 * budget <= estimate_tokens(render(Ask(first=value), budget=budget)) <= budget


@pytest.mark.parametrize("item", [Document, Page])
def test_work_grows_nearly_linearly(item):
    def work(size):
        counted, profile = [], cProfile.Profile()
        value = Ask(second=[item("T", "x" * 60)] * size)
        profile.runcall(render, value, budget=size * 50, count=lambda text: counted.append(len(text)) or len(text))
        return sum(entry.callcount for entry in profile.getstats()), sum(counted)

    assert all(large < 16 * small for small, large in zip(work(200), work(2000), strict=True))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: render(Ask(), budget=-1), "whole number of tokens"),
        (lambda: render(Ask(), budget="100"), "whole number of tokens"),
        (lambda: render(Ask(), budget=100, count=5), "give a function"),
        (lambda: render(Ask(), budget=100, count=str.split), "count must return a number"),
        (lambda: render(Ask(), budget=100, count=lambda text: float("nan")), "count must return a number"),
        (lambda: Xml(priority="low"), "whole number"),
        (lambda: Xml(priority=0, attribute=True), "remove attribute=True"),
    ],
)
def test_mistake(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("", 0), ("the cat", 3), ("qzxj", 4), ("Hello", 3), ("2027", 4), ("    x", 4), ("名前", 6), ("\ud800", 3)],
)
def test_estimate(text, tokens):
    assert estimate_tokens(text) == tokens


def test_plain_rendering_loads_no_code_for_budgets():
    program = "import sys, xmlprompt; xmlprompt.render({'a': ['b']}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "xmlprompt.prompts._write" in modules
    assert not re.search(r"prompts\._(budget|general)", modules)


def test_room_that_a_large_item_leaves_goes_to_what_is_less_wanted():
    _, cuts = cuts_of(Ask(first=TEXT * 3, second=["small", "x" * 3000, "small"]), 1000)
    assert [(cut.path, cut.unit) for cut in cuts] == [("first", "characters"), ("second", "items")]
    assert (cuts[0].kept > 700, cuts[1].kept) == (True, 1)


def test_a_little_room_is_not_given_away():
    _, cuts = cuts_of(Ask(first=TEXT, second=["x" * 100] * 20), 1050)
    assert cuts[0] == Cut("first", 0, len(TEXT), "characters")


def test_many_lists_of_large_items_take_few_searches():
    counted = []
    value = Ask(second={f"k{n}": ["", "x" * 30_000] for n in range(200)})
    render(value, budget=20_000, count=lambda text: counted.append(1) or len(text))
    assert len(counted) < 150


def test_a_text_that_outranks_its_list_is_shortened_rather_than_leave_the_budget_empty():
    @dataclass
    class Page:
        notes: Annotated[str, Xml(priority=2)]
        text: Annotated[str, Xml(priority=3)]

    @prompt(count=len)
    class Manual:
        pages: Annotated[list[Page], Xml(priority=1)]

    cuts = []
    assert len(render(Manual([Page("n" * 900, "t" * 300)] * 3), budget=800, on_cut=cuts.append)) == 800
    assert [cut.path for cut in cuts] == ["pages", "pages[0].notes"]
    cuts.clear()
    render(Manual([Page("n" * 50, "t" * 50)] * 30), budget=2000, on_cut=cuts.append)
    assert [cut.path for cut in cuts] == ["pages"]


@pytest.mark.parametrize(
    ("documents", "path"),
    [
        ([TEXT, "short"], "first[0]"),
        ([TEXT], "first[0]"),
        ([Document("T", TEXT)] * 2, "first[0].body"),
        ([{"text": TEXT}] * 2, "first[0].text"),
        ([[TEXT, TEXT]], "first[0][0]"),
        ({"a": [TEXT]}, "first.a[0]"),
        ({TEXT, "x" + TEXT}, "first[0]"),
        (iter([TEXT, TEXT]), "first[0]"),
    ],
)
def test_a_first_item_that_is_too_long_is_cut_into(documents, path):
    root, cuts = cuts_of(Ask(first=documents), 400)
    assert TEXT[:100] in "".join(root.itertext())
    assert (cuts[-1].path, cuts[-1].unit) == (path, "characters")


@pytest.mark.parametrize("letters", ["abcdefghijklmnopqrstuvwxyz", "acgt", "qzxjkvwpf", "aeiou"])
def test_letters_that_form_no_words_count_as_more_than_half_a_token_each(letters):
    assert estimate_tokens("".join(random.Random(0).choices(letters, k=1000))) > 700


@pytest.mark.parametrize("document", [tuple, list])
def test_a_first_document_that_is_a_title_and_a_body_is_cut_into(document):
    @prompt
    class Ask:
        documents: Annotated[list, Xml(priority=1)]

    xml = render(Ask([document(["Manual", "word " * 999])] * 2), budget=1000, count=len)
    assert len(xml) <= 1000
    assert xml.count("Manual") == 1
    assert xml.count("word") > 100

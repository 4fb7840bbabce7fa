"""Each family's form, with every kind of call. The replies of dialects.jsonl are model-written and model-labelled."""

import json
import re

import pytest
from fixtures.dialect_writers import WRITERS, handled, without_special_tokens
from sample_tools import FIXTURES

from xmlprompt.reader._dialects import DIALECTS

CASES = [json.loads(line) for line in (FIXTURES / "dialects.jsonl").read_bytes().splitlines()]
PARCEL = ("track_parcel", {"number": "0042"})
ALARMS = ("list_alarms", {})
TRAINS = ("find_trains", {"origin": "Bray, Co. Wicklow", "destination": "Köln", "direct_only": False, "max_fare": 9.5})
MENU = ("plan_menu", {"title": "7", "courses": [{"dish": "Pie", "servings": 2, "allergens": ["egg", "milk"]}]})
SEVERAL = [PARCEL, ALARMS, TRAINS, MENU, ALARMS]

LAYOUTS = {
    "clean": lambda reply: reply,
    "crlf": lambda reply: reply.replace("\n", "\r\n"),
    "padded": lambda reply: f"\ufeff\n \n{reply} \n\n",
    "indented": lambda reply: reply.replace(">\n<", "> \n  <").replace("\n{", " \n  {"),
    "blank lines": lambda reply: reply.replace(">\n<", ">\n\n<").replace("\n{", "\n\n{"),
    "space after tokens": lambda reply: re.sub(r'((?<!")[|｜]>|\[(?:TOOL_CALLS|CALL_ID|ARGS)\])', r"\1 ", reply),
    "space before tokens": lambda reply: re.sub(r'(<[|｜](?!")|\[(?:TOOL_CALLS|CALL_ID|ARGS)\])', r" \1", reply),
    "line after tokens": lambda reply: re.sub(r'((?<!")[|｜]>|\[(?:TOOL_CALLS|ARGS)\])', r"\1\n", reply),
}
VALUES = [
    *("", " ", "a\n", "\na", "\n\n a \n\n", "  a  ", "if a < b and c > d:\n\tpass\n", "```py\nx\n```\n", "# a\n// b"),
    *("null", "true", "007", "1.10", "[1, 2]", '{"a": 1}', '"a"', "it's", "a, b: c}", "😀 é"),
    *("a\\nb", "C:\\temp\\new", "\\frac{a}{b}", "a &amp; <i>b</i>", "<div>\n<p>open\n", "<value>a</value>"),
    *("<think>", "</think>", "<tool_call>", "a </tool_call> b", "<function=x>", "<path>a</path>", "<|im_end|>"),
    *('<call>[{"name": "list_alarms"}]</call>', "Action: list_alarms\nAction Input: {}", "Final Answer: a"),
]
UNMARKED = {"command-r", "firefunction", "functionary-3.2", "gemma-3", "gpt-oss-stripped", "llama-3.2", "react"}

each_writer = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


def exact(calls):
    """In a form that compares strictly, so that true is not 1."""
    return json.dumps(calls, sort_keys=True)


def assert_reads(reply, calls, text=""):
    ran, outcome = handled(reply)
    assert (exact(ran), outcome.text, len(outcome.results)) == (exact(calls), text, len(calls)), reply


@pytest.mark.parametrize("family", sorted({case["family"] for case in CASES}))
def test_replies_in_the_forms_of_chat_templates(family):
    for case in (case for case in CASES if case["family"] == family):
        if "refuse" in case["expect"]:
            ran, outcome = handled(case["reply"])
            assert (ran, outcome.text, bool(outcome.feedback)) == ([], case.get("text", ""), True), case["reply"]
        else:
            calls = [(call["name"], call["arguments"]) for call in case["expect"]["calls"]]
            assert_reads(case["reply"], calls, case.get("text", ""))


def test_every_row_has_a_writer_and_is_in_the_docs():
    page = (FIXTURES.parent.parent / "docs" / "dialects.md").read_text(encoding="utf-8")
    families = {dialect.family for dialect in DIALECTS}
    assert families == {writer.family for writer in WRITERS.values()}
    assert families <= set(re.findall(r"(?m)^\| (.+?) \|", page))


@each_writer
def test_layout_changes_nothing(writer):
    for layout in LAYOUTS.values():
        for calls in ([ALARMS], SEVERAL):
            assert_reads(layout(writer.write(*calls) + writer.ending), calls)
            assert_reads(layout(writer.reason("Easy.") + writer.write(*calls)), calls)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"mistral-small"}))  # whose id runs into the tool's name
def test_calls_without_special_tokens(name):
    writer = WRITERS[name]
    for layout in ("clean", "crlf", "padded", "indented"):
        assert_reads(LAYOUTS[layout](without_special_tokens(writer.write(*SEVERAL) + writer.ending)), SEVERAL)


@each_writer
def test_a_value_arrives_as_written(writer):
    for value in VALUES:
        calls = [("save_script", {"source": value, "path": "a"}), ("save_script", {"path": "b", "source": value})]
        assert_reads(writer.reason("Easy.") + writer.write(*calls) + writer.ending, calls)


@each_writer
def test_an_answer_is_shown_without_its_markers(writer):
    words = "It is **late**.\n\n- 1 < 2\n> Go home."
    for layout in ("clean", "crlf", "padded", "space after tokens", "space before tokens"):
        assert_reads(LAYOUTS[layout](writer.reason("Easy.") + writer.say(words) + writer.ending), [], words)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - UNMARKED))
def test_a_finished_sentence_may_stand_before_marked_calls(name):
    writer = WRITERS[name]
    for words in ("Let me check.\n\n", "Let me check.", "I'll look:\n", "好的，我来查一下。"):
        assert_reads(words + writer.write(*SEVERAL) + writer.ending, SEVERAL, words.strip())


@each_writer
def test_a_cut_call_runs_whole_or_not_at_all(writer):
    calls = [PARCEL, ("save_script", {"path": "a", "source": "one\ntwo"})]
    reply = writer.write(*calls)
    for length in range(len(reply)):
        ran, _ = handled(reply[:length])
        assert ran == calls[: len(ran)], reply[:length]
    assert "cut off" in handled(reply[: reply.index("two")])[1].feedback


@pytest.mark.parametrize("ending", sorted({ending for dialect in DIALECTS for ending in dialect.endings}))
def test_an_ending_is_left_out(ending):
    assert_reads("Done." + ending, [], "Done.")
    assert_reads(WRITERS["taught"].write(PARCEL) + ending, [PARCEL])


@pytest.mark.parametrize("result", sorted({result for dialect in DIALECTS for result in dialect.results}))
def test_nothing_counts_after_a_made_up_result(result):
    write = WRITERS["taught"].write
    assert_reads(f"{write(PARCEL)}\n{result} It is in Ghent.\n{write(ALARMS)}", [PARCEL])


def test_text_that_lost_its_quote_tokens_is_read_where_its_end_is_plain():
    reply = "call:find_trains{origin:St. Anne's Bay,destination:Ely,passengers:2}"
    assert_reads(reply, [("find_trains", {"origin": "St. Anne's Bay", "destination": "Ely", "passengers": 2})])
    for body in ("Hello, you", "Hello\n", " Hello", "a,b:c", "f{x}"):
        ran, outcome = handled(f"call:send_note{{body:{body},recipient:Al}}")
        assert (ran, bool(outcome.feedback)) == ([], True), body


def test_a_python_call_may_hold_a_set():
    reply = "plan_menu(title='a', courses=[{'dish': 'b', 'servings': 1, 'allergens': {'egg', 'milk'}}])"
    courses = [{"dish": "b", "servings": 1, "allergens": ["egg", "milk"]}]
    assert_reads(reply, [("plan_menu", {"title": "a", "courses": courses})])


def test_values_after_the_older_marker_are_used_or_refused():
    assert_reads('|CallToolBridgeFunction|track_parcel| {"number": "0042"}', [PARCEL])
    for values in ("number=0042", '("0042")', "0042|"):
        assert "one JSON object" in handled(f"|CallToolBridgeFunction|track_parcel| {values}")[1].feedback


@pytest.mark.parametrize("name", ["qwen-coder", "glm-4.5", "deepseek-v3.2", "minimax", "seed-oss"])
def test_a_crlf_in_a_value_is_kept_if_other_lines_end_in_lf(name):
    for value in ("a\r\nb\r\n", "\r\n\r\na\nb", "a\r\r\nb"):
        calls = [("save_script", {"source": value, "path": "a"}), ("save_script", {"path": "b", "source": value})]
        assert_reads("One\r\nmoment.\n" + WRITERS[name].write(*calls), calls, "One\nmoment.")


def test_a_value_in_several_cdata_sections():
    reply = "<save_script><path>a</path><source><![CDATA[x[y[0]]]]><![CDATA[>1]]></source></save_script>"
    assert_reads(reply, [("save_script", {"path": "a", "source": "x[y[0]]>1"})])


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Sure.\n```tool_code\ntrack_parcel(number='0042')\n```", "Sure."),
        ('Sure.\n```tool_call\n{"name": "track_parcel", "arguments": {"number": "0042"}}\n```\n', "Sure."),
        ('Thought: Easy.\nAction:\n```\n{"action": "track_parcel", "action_input": {"number": "0042"}}\n```', ""),
    ],
)
def test_a_fence_that_is_labelled_as_a_call_may_follow_words(reply, text):
    assert_reads(reply, [PARCEL], text)


def test_backslashes_in_a_python_call():
    reply = r"""save_script(path=r'C:\new\d+', source="\U0010ffff")"""
    assert_reads(reply, [("save_script", {"path": r"C:\new\d+", "source": "\U0010ffff"})])


@pytest.mark.parametrize("path", [r"c:\new\test.py", r"G:\temp", r".\tests", r"..\new.txt"])
def test_a_windows_path_with_single_backslashes_is_not_read_as_control_characters(path):
    ran, outcome = handled(f'<call>{{"name": "save_script", "arguments": {{"path": "{path}", "source": "a"}}}}</call>')
    assert ran == [] and "backslash" in outcome.feedback


@pytest.mark.parametrize("source", ["x:\nnext", "Q:\nwhat is it?", "A:\nyes", "R:\nx = 1", ".\nnext", "..\nnext"])
def test_text_that_only_begins_like_a_path_arrives(source):
    calls = [("save_script", {"path": "a", "source": source})]
    assert_reads(WRITERS["taught"].write(*calls), calls)

"""Reading stops at a limit, and is linear below it. Work is counted in function calls, which needs no clock."""

import cProfile

import pytest
from fixtures.dialect_writers import REGISTRY, WRITERS

from xmlprompt import Limits
from xmlprompt.reader import StreamFilter, read

PARCEL = ("track_parcel", {"number": "0042"})
each_writer = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


def work(function, *arguments):
    function(*arguments)  # patterns are compiled on first use
    profile = cProfile.Profile()
    profile.runcall(function, *arguments)
    return sum(entry.callcount for entry in profile.getstats())


def reading_work(reply, limits):
    return work(read, reply, REGISTRY.tools, limits)


def stream(reply):
    shown = StreamFilter(REGISTRY.tools, Limits())
    for at in range(0, len(reply), 16):
        shown.feed(reply[at : at + 16])


@each_writer
def test_reading_stops_at_the_limit_on_calls(writer):
    limits = Limits(calls=5)
    just_past, far_past = writer.write(*[PARCEL] * 6), writer.write(*[PARCEL] * 600)
    (attempt,) = read(far_past, REGISTRY.tools, limits).attempts
    assert "at most 5 calls" in attempt.problem
    assert reading_work(far_past, limits) < 2 * reading_work(just_past, limits)


@pytest.mark.parametrize("name", ["taught", "llama-3.2", "gemma-4", "gpt-oss", "react"])
def test_reading_stops_at_the_limit_on_items(name):
    limits = Limits(items=50)
    just_past, far_past = (WRITERS[name].write(("plan_menu", {"courses": [1] * count})) for count in (51, 5000))
    (attempt,) = read(far_past, REGISTRY.tools, limits).attempts
    assert "at most 50 items" in attempt.problem
    assert reading_work(far_past, limits) < 2 * reading_work(just_past, limits)


@each_writer
def test_work_is_linear_in_the_calls(writer):
    limits = Limits(calls=1000)
    few, many = writer.write(*[PARCEL] * 10), writer.write(*[PARCEL] * 100)
    assert len(read(many, REGISTRY.tools, limits).attempts) == 100
    assert reading_work(many, limits) < 12 * reading_work(few, limits)


@pytest.mark.parametrize(
    "piece",
    [
        *("<a ", "<think>", "a <think> b", "a </think> b ", "```\n", "`a` ", "> a\n", "<|end|>{", "<|end|>[a("),
        *("a <call> b ", "a <call>{ ", "<track_parcel> a ", "<tool_response>", "Result: {", "Thought: ", "\ncall:x{"),
        *('</think>{"a":[', "</think>```\n<call>", "</think>Thought: ", 'a <call>[{"name": "list_alarms"}]</call> b '),
    ],
)
def test_work_is_linear_when_a_model_repeats_itself(piece):
    short, long = piece * 400, piece * 1600
    assert reading_work(long, Limits()) < 5 * reading_work(short, Limits())
    assert work(stream, long) < 5 * work(stream, short)

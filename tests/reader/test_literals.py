"""The fast path for clean JSON gives what the general reader gives."""

import random

from xmlprompt.reader._values import Literals, whole_value

SCALARS = ["0", "-0", "7", "1.50", "1e999", "NaN", "true", "null", '""', '"a, [b]"', '"C:\\new"', '"é"', "'x'"]


def written(rng, depth=0):
    if depth and rng.random() < 0.6:
        return rng.choice(SCALARS)
    items = [written(rng, depth + 1) for _ in range(rng.randrange(4))]
    if depth and rng.random() < 0.5:
        return f"[{', '.join(items)}]"
    return "{" + ", ".join(f'"{rng.choice("abc")}": {item}' for item in items) + "}"


def test_an_empty_object_is_read_once():
    assert whole_value("[{}, {}]", 9) == [{}, {}]


def test_both_ways_of_reading_agree(monkeypatch):
    rng = random.Random(0)
    cases = [(written(rng), rng.choice([1, 3, 32]), rng.choice([2, 100])) for _ in range(500)]
    fast = [repr(whole_value(*case)) for case in cases]
    monkeypatch.setattr(Literals, "_plain_json", lambda *_: None)
    assert fast == [repr(whole_value(*case)) for case in cases]

"""Finding products by a shopper's words. A search may be generous, but what goes into a cart must be certain."""

import re
from collections.abc import Iterable
from itertools import pairwise
from sqlite3 import Row

# These say nothing of the kind of product, as in "anything under 10 dollars".
GENERAL_WORDS = """a all an and any anything below cheap dollar everything for in item less of on or
    product something stuff than the thing to under with"""


def words_of(text: str) -> list[str]:
    """The words in lower case and without plural endings, so that "Torches" is "torch", and "knives" is "knife"."""
    words = re.findall(r"\w+", re.sub(r"['\u2019]", "", text.casefold()))
    return [re.sub("v$", "f", re.sub(r"(?<!s)s$", "", word).removesuffix("e")) or word for word in words]


def keywords_of(query: str) -> set[str]:
    return {word for word in words_of(query) if not word.isdigit()} - set(words_of(GENERAL_WORDS))


def price_limit_in(query: str) -> float | None:
    """The limit in "lamps under $30" or "below 30 dollars". A model may write it there instead of in its own field."""
    amount = r"(\d[\d,]*(?:\.\d+)?)"
    found = re.search(rf"(?i)\b(?:under|below|less than)\s+(?:\$\s*{amount}|{amount}\s*(?:\$|dollars?|$))", query)
    return float((found[1] or found[2]).replace(",", "")) if found else None


def best_matches(query: str, rows: Iterable[Row], columns: Iterable[str]) -> list[Row]:
    """The rows that share the most keywords with the query."""
    joined = " ".join(first + second for first, second in pairwise(query.split()))  # "ear buds" are earbuds
    keywords = keywords_of(f"{query} {joined}")
    scored = [(len(keywords & set(words_of(" ".join(row[name] for name in columns)))), row) for row in rows]
    best = max((score for score, _ in scored), default=0)
    return [row for score, row in scored if score == best > 0]


def is_name_of(written: str, name: str) -> bool:
    """Whether the text has the name's last word, and no word that the name lacks.

    So "whisks" names the Balloon whisk, but "coffee press" is no Garlic press, and "laptop" is no Laptop stand.
    """
    given, words = set(words_of(re.sub(r"(?i)^\s*(an?|the|my)\s", "", written))), words_of(name)
    return words[-1] in given and given <= set(words)

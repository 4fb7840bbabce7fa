"""Finding products by a shopper's words. A search may be generous, but what goes into a cart must be certain.

SQLite's full-text index does the matching. Its stemmer knows that "batteries" are a "battery", and "camp" is "camping".
"""

import re
from collections import Counter
from itertools import pairwise
from sqlite3 import Connection, Row

# These say nothing of the kind of product, as in "anything under 10 dollars".
GENERAL_WORDS = """a all an and any anything below bucks cheap cheaper dollar dollars everything for in item items less
    of on or please product products something stuff than the thing things to under usd with"""

PRICE_LIMIT = re.compile(
    r"""\b(?:under|below|(?:less|cheaper)\s+than) \s* \$? \s*
        (?P<dollars>\d++(?:,\d{3})*+) (?:[.,](?P<cents>\d++))?+
        (?!\s*(?:kg|g|mm|cm|m|l|litres?|liters?|hours?)\b)  # "under 2.5 kg" is no price""",
    re.IGNORECASE | re.VERBOSE,
)


def price_limit_in(query: str) -> float | None:
    """The limit in "lamps under $30" or "below 30". A model may write it there instead of in its own field."""
    if found := PRICE_LIMIT.search(query):
        return float(f"{found['dollars'].replace(',', '')}.{found['cents'] or 0}")
    return None


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"['\u2019]s\b", "", text.lower()))


def keywords_of(query: str) -> list[str]:
    return [word for word in words_of(query) if not word.isdigit() and word not in GENERAL_WORDS.split()]


def term_for(word: str) -> str:
    """The word in FTS5's query language. The quotes keep it from being read as an operator."""
    singular = re.sub("ives$", "ife", word)  # The stemmer does not know "knives".
    return f'("{word}" OR "{singular}")'


def best_matches(database: Connection, query: str, among: list[Row]) -> list[Row]:
    """The products that share the most keywords with the query, in their given order."""
    keywords = keywords_of(query)
    joined = [first + second for first, second in pairwise(keywords)]  # "ear buds" are earbuds
    scores: Counter[str] = Counter()
    for word in {*keywords, *joined}:
        scores.update(row["name"] for row in database.execute("select name from product_words(?)", [term_for(word)]))
    best = max((scores[row["name"]] for row in among), default=0)
    return [row for row in among if scores[row["name"]] == best > 0]


def named_by(database: Connection, written: str, among: list[Row]) -> list[Row]:
    """The products whose name has every word of the text, and ends in one of them.

    So "whisks" names the Balloon whisk, but "coffee press" is no Garlic press, and "laptop" is no Laptop stand.
    """
    words = words_of(re.sub(r"(?i)^\s*(an?|the|my)\s", "", written))
    if not words:
        return []
    query = "select name, highlight(product_words, 0, '<', '>') from product_words where name match ?"
    found = database.execute(query, [" AND ".join(map(term_for, words))])
    names = {name for name, highlighted in found if highlighted.endswith(">")}
    return [row for row in among if row["name"] in names]

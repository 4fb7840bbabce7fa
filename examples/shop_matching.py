"""Finding products by a shopper's words. A search may be generous, but what goes into a cart must be certain.

SQLite's full-text index does the matching. Its stemmer knows that "batteries" are a "battery", and "camp" is "camping".
"""

import re
from collections import Counter
from itertools import pairwise
from sqlite3 import Connection, Row

# These say nothing of the kind of product, as in "do you have anything cheap".
GENERAL_WORDS = """a all an and any anything below bucks cheap cheaper dollar dollars everything for in item items less
    of on or please product products something stuff than the thing things to under usd with
    are buy cost costs could do does find get got have how i is me much sell show that there what which you your"""
CAN_QUESTION = re.compile(r"\bcan\s+(?:i|we|you)\b", re.IGNORECASE)  # Alone, "can" may be the Watering can.

UP_TO_NINETEEN = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {word: value for value, word in enumerate(UP_TO_NINETEEN.split(), 1)}
NUMBERS |= {word: value * 10 for value, word in enumerate(TENS.split(), 2)}
NUMBER_WORD = rf"(?:{'|'.join(NUMBERS)}|hundred|thousand)\b"

PRICE_LIMIT = re.compile(
    rf"""\b(?: under | below | (?:less|cheaper)\s+than
          | (?P<inclusive> up\s+to | at\s+most | not?\s+more\s+than | max(?:imum)?(?:\s+price)?(?:\s+of)? ) )
        [\s:$]*
        (?: (?P<dollars>\d++(?:,\d{{3}})*+) (?:[.,](?P<cents>\d++))?+
          | (?:a\s+)? \b(?P<words>{NUMBER_WORD} (?:[\s-]+(?:and\s+)?{NUMBER_WORD})*+) )
        # "under 2.5 kg" and "up to 30 sheets" are no prices
        (?![\s-]*(?:kg|g|mm|cm|m|l|mah|people|(?:litre|liter|hour|lumen|page|person|sheet|speed)s?)\b)""",
    re.IGNORECASE | re.VERBOSE,
)


def price_limit_in(query: str) -> float | None:
    """What a price must be under, in "lamps below $30" or "up to ten". A model may leave the limit in the query."""
    found = PRICE_LIMIT.search(query)
    if not found:
        return None
    if found["words"]:
        limit = number_from(found["words"])
    else:
        limit = float(f"{found['dollars'].replace(',', '')}.{found['cents'] or 0}")
    return limit + 0.005 if found["inclusive"] else limit  # Half a cent lets in the limit itself.


def number_from(words: str) -> float:
    thousands = rest = 0.0
    for word in words_of(words):
        if word == "thousand":
            thousands, rest = (rest or 1) * 1000, 0
        elif word == "hundred":
            rest = (rest or 1) * 100
        else:
            rest += NUMBERS.get(word, 0)
    return thousands + rest


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"['\u2019]s\b", "", text.lower()))


def keywords_of(query: str) -> list[str]:
    query = CAN_QUESTION.sub(" ", PRICE_LIMIT.sub(" ", query))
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

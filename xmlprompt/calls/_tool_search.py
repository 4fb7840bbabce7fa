"""Choosing a few of many tools for a conversation, and the tool with which a model searches for others."""

import math
import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from types import MethodType

from ..messages import Message
from ..schema import Shape, one_line, outline
from ..steps import settled
from ..tools import Tool

Ranking = Callable[[str, list[Tool]], Iterable[Tool | str]]

# Thai, Lao, Tibetan, Burmese and Khmer have letters and marks, but no spaces. Each two in a row count as a word.
_UNSPACED = "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]"
_WORD = re.compile(
    rf"{_UNSPACED}+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[\u2e80-\u9fff\uac00-\ud7af]|[^\W\d_A-Za-z\u2e80-\u9fff]+"
)
_LATIN_WORD = re.compile("[A-Za-z]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|e|y|(?<!s)s)$")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Questions are full of these and descriptions are not, so BM25 alone would take them for rare and telling words.
_FUNCTION_WORD = re.compile(
    "a|about|after|also|am|an|and|another|any|are|as|at|be|been|before|both|but|by|can|could|d|did|do|does|each|for"
    "|from|had|has|have|he|her|here|him|his|how|i|if|in|into|is|it|its|just|let|like|ll|m|many|may|me|might|much|must"
    "|my|need|of|once|or|other|our|please|re|s|she|should|so|some|t|tell|than|thanks|that|the|their|them|then|there"
    "|these|they|this|those|to|too|us|ve|want|was|we|were|what|when|where|which|while|who|why|will|with|would|you|your"
)
_MAX_QUERY_CHARS = 4000
_PREFIX_LETTERS, _MINOR_WEIGHT, _NESTING = 5, 0.3, 3
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # BM25's usual k1 and b


def choose(
    tools: Mapping[str, Tool], conversation: Sequence[Message], count: int, rank: Ranking | None, search_name: str
) -> dict[str, Tool]:
    """The tools to list, in the registry's order: those in use, then the best matches for what the user said.

    It all follows from the conversation, so a bridge need remember nothing. The latest message always gets half of
    the places, so a chat that has used many tools is offered more than `count`.
    """
    said = [message.text for message in conversation if message.role == "user"]
    chosen = {call.name for message in conversation for call in message.calls if call.name in tools}
    for query in _recent_searches(conversation, search_name):
        chosen.update(_best(query, tools, rank, _half(count)))
    latest = _best(said[-1], tools, rank, count) if said else []
    # "Yes, do that" names no tool, so the message before it keeps a few places.
    earlier = _best(said[-2], tools, rank, count) if said[1:] else []
    chosen.update(latest[: _half(count)])
    for name in [*earlier[: count // 3], *latest, *earlier, *islice(tools, count)]:
        if len(chosen) < count:
            chosen.add(name)
    return {name: tool for name, tool in tools.items() if name in chosen}


class SearchTool(Tool):
    """The model chooses its words freely, and what it finds is our own text."""


def search_tool(name: str, tools: Mapping[str, Tool], count: int, rank: Ranking | None) -> Tool:
    # An app's ranking may be an object that can't be hashed or compared, but a method that is bound to it can.
    hashable = None if rank is None else MethodType(operator.call, rank)
    return _search_tool(name, tuple(tools.values()), _half(count), hashable)


@lru_cache(maxsize=16)
def _search_tool(name: str, offered: tuple[Tool, ...], count: int, rank: Ranking | None) -> Tool:
    tools = {tool.name: tool for tool in offered}

    def search(query: str) -> list[dict[str, object]] | str:
        """Find more tools. Only some are listed, so search before you say that something can't be done.

        Args:
            query: A few words for what the tool should do.
        """
        found = [tools[each] for each in _best(query, tools, rank, count)]
        return [
            {
                "name": tool.name,
                "description": one_line(tool.description),
                "arguments": outline(tool.binding.shape.options),
            }
            for tool in found
        ] or "No tool matches. Try other words."

    return SearchTool(search, name=name, read_only=True)


def _half(count: int) -> int:
    return (count + 1) // 2


def _recent_searches(conversation: Sequence[Message], search_name: str) -> list[str]:
    """The queries of this turn and of the one before, where a model may have found a tool and asked for its values."""
    starts = [0, 0, *(place for place, message in enumerate(conversation) if message.role == "user")]
    calls = (call for message in conversation[starts[-2] :] for call in message.calls if call.name == search_name)
    return list(dict.fromkeys(query for call in calls if isinstance(query := call.arguments.get("query"), str)))


def _best(query: str, tools: Mapping[str, Tool], rank: Ranking | None, count: int) -> list[str]:
    ranked = settled((_by_shared_words if rank is None else rank)(query, list(tools.values())))
    if isinstance(ranked, str | Mapping | set | frozenset) or not isinstance(ranked, Iterable):
        raise TypeError(f"rank must return a list of tools or of their names, the best first, not {ranked!r:.60}.")
    best: dict[str, None] = {}
    for each in ranked:
        if not isinstance(each, str | Tool):
            raise TypeError(f"rank must return tools or their names, without scores, not {each!r:.60}.")
        if (name := each if isinstance(each, str) else each.name) in tools:
            best[name] = None  # a search over pieces of descriptions gives a tool several times
            if len(best) == count:
                break
    return list(best)


def _by_shared_words(query: str, tools: list[Tool]) -> list[Tool]:
    """The tools that the query names, and then those that share a word with it, the best first, by BM25."""
    if len(query) > _MAX_QUERY_CHARS:  # a question stands before or after the documents that it is about
        query = f"{query[: _MAX_QUERY_CHARS // 2]} {query[-_MAX_QUERY_CHARS // 2 :]}"
    index, scores = _index(tuple(tools)), defaultdict[int, float](float)
    for word in dict.fromkeys([*_terms(query), *_unsplit_words(query)]):
        for place, weight in index.get(word, ()):
            scores[place] += weight
    # A name such as "send" is a common word too, so it counts as a name only where it is the whole query.
    names = [name.strip("./:-") for name in re.findall(r"[\w./:-]+", query)]
    exact = {name.casefold() for name in names if len(names) == 1 or len(_WORD.findall(name)) > 1}
    scores |= {place: math.inf for place, tool in enumerate(tools) if tool.name.casefold() in exact}
    return [tools[place] for place in sorted(scores, key=scores.__getitem__, reverse=True)]


@lru_cache(maxsize=16)
def _index(tools: tuple[Tool, ...]) -> dict[str, list[tuple[int, float]]]:
    """For each word, the places of the tools that have it, and what it adds to each one's score."""
    documents = [_word_counts(tool) for tool in tools]
    usual_length = sum(length for _, length in documents) / max(len(documents), 1) or 1
    holders = Counter(word for counts, _ in documents for word in counts)
    index = defaultdict(list)
    for place, (counts, length) in enumerate(documents):
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * length / usual_length)
        for word, times in counts.items():
            rarity = math.log(1 + (len(documents) - holders[word] + 0.5) / (holders[word] + 0.5))
            # A pair's words have counted already, and a number in a question is most often a value.
            weight = _MINOR_WEIGHT if " " in word or word[0].isdigit() else 1
            index[word].append((place, weight * rarity * times / (times + damping)))
    return index


@lru_cache(maxsize=4096)
def _word_counts(tool: Tool) -> tuple[Counter[str], int]:
    """A tool's terms and its length. The name counts twice, as it says most exactly what a tool does."""
    texts = [tool.name, tool.name, tool.description, *_schema_texts(tool.binding.shape, _NESTING)]
    terms = [term for text in texts for term in _terms(text)]
    return Counter([*terms, *(word for text in texts for word in _unsplit_words(text))]), len(terms)


def _schema_texts(shape: Shape, levels: int) -> Iterator[str]:
    """The names, descriptions and listed values of the parameters and of their parts."""
    for option in shape.options:
        yield from map(str, [option.schema.get("description", ""), *(option.values or ()), *option.properties])
        for inner in [*option.properties.values(), option.type == "array" and option.child(0)] if levels else ():
            yield from _schema_texts(inner, levels - 1) if inner else ()


def _terms(text: str) -> list[str]:
    """What is matched: the words, their beginnings ("probable" and "probability" share one), and pairs of them.

    A name is split at its humps. Case, accents and the commonest English endings make no difference.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
        text = re.sub(f"({_UNSPACED})(?=({_UNSPACED}))", r" \1\2 ", text)
        text = re.sub(f"(?<= ){_UNSPACED}(?!{_UNSPACED})", " ", text)  # a run's last letter is in its last pair
    words = map(str.casefold, _WORD.findall(text))
    stems = [_ENDING.sub("", word) for word in words if not _FUNCTION_WORD.fullmatch(word)]
    return [*stems, *(stem[:_PREFIX_LETTERS] + "*" for stem in stems), *map(" ".join, pairwise(stems))]


def _unsplit_words(text: str) -> list[str]:
    """The words that `_terms` splits, kept whole, so that "GitHub" also matches "github", and "PDFs" matches "pdf"."""
    return [_ENDING.sub("", word.lower()) for word in _LATIN_WORD.findall(text) if len(_WORD.findall(word)) > 1]

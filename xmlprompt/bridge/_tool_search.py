"""Choosing a few of many tools for a conversation, and the tool with which a model searches for others."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from ..messages import Message
from ..schema import Shape, one_line, outline
from ..tools import Tool
from ._bridge import Ranking

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[\u2e80-\u9fff\uac00-\ud7af]|[^\W\d_A-Za-z\u2e80-\u9fff]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ing|ed|es|e|y|(?<!s)s)$")
_MAX_QUERY_CHARS = 4000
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
    for query in _searches_in_this_turn(conversation, search_name)[-2:]:
        chosen.update(_best(query, tools, rank, _half(count)))
    latest = _best(said[-1], tools, rank, count) if said else []
    # "Yes, do that" names no tool, so the message before it keeps a few places.
    earlier = _best(said[-2], tools, rank, count) if said[1:] else []
    chosen.update(latest[: _half(count)])
    for name in [*earlier[: count // 3], *latest, *earlier, *islice(tools, count)]:
        if len(chosen) < count:
            chosen.add(name)
    return {name: tool for name, tool in tools.items() if name in chosen}


def search_tool(name: str, tools: Mapping[str, Tool], count: int, rank: Ranking | None) -> Tool:
    def search(query: str) -> list[dict[str, object]] | str:
        """Find more tools. Only some are listed, so search before you say that something can't be done.

        Args:
            query: A few words for what the tool should do.
        """
        found = [tools[each] for each in _best(query, tools, rank, _half(count))]
        return [
            {"name": tool.name, "description": one_line(tool.description), "arguments": outline(tool._shape.options)}
            for tool in found
        ] or "No tool matches. Try other words."

    return Tool(search, name=name)


def _half(count: int) -> int:
    return (count + 1) // 2


def _searches_in_this_turn(conversation: Sequence[Message], search_name: str) -> list[str]:
    queries: list[str] = []
    for message in conversation:
        if message.role == "user":
            queries.clear()
        queries += [str(call.arguments.get("query", "")) for call in message.calls if call.name == search_name]
    return queries


def _best(query: str, tools: Mapping[str, Tool], rank: Ranking | None, count: int) -> list[str]:
    ranked = (rank or _by_shared_words)(query, list(tools.values()))
    names = (each if isinstance(each, str) else each.name for each in ranked)
    return list(islice((name for name in names if name in tools), count))


def _by_shared_words(query: str, tools: list[Tool]) -> list[Tool]:
    """The tools that share a word with the query, the best first, by BM25."""
    if len(query) > _MAX_QUERY_CHARS:  # a question stands before or after the documents that it is about
        query = f"{query[: _MAX_QUERY_CHARS // 2]} {query[-_MAX_QUERY_CHARS // 2 :]}"
    index, scores = _index(tuple(tools)), defaultdict[int, float](float)
    for word in dict.fromkeys(_words(query)):
        for place, weight in index.get(word, ()):
            scores[place] += weight
    return [tools[place] for place in sorted(scores, key=scores.__getitem__, reverse=True)]


@lru_cache(maxsize=16)
def _index(tools: tuple[Tool, ...]) -> dict[str, list[tuple[int, float]]]:
    """For each word, the places of the tools that have it, and what it adds to each one's score."""
    documents = [_word_counts(tool) for tool in tools]
    usual_length = sum(counts.total() for counts in documents) / max(len(documents), 1) or 1
    holders = Counter(word for counts in documents for word in counts)
    index = defaultdict(list)
    for place, counts in enumerate(documents):
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * counts.total() / usual_length)
        for word, times in counts.items():
            rarity = math.log(1 + (len(documents) - holders[word] + 0.5) / (holders[word] + 0.5))
            index[word].append((place, rarity * times / (times + damping)))
    return index


@lru_cache(maxsize=4096)
def _word_counts(tool: Tool) -> Counter[str]:
    return Counter(_words(" ".join([tool.name, tool.description, *_parameter_texts(tool._shape)])))


def _parameter_texts(shape: Shape) -> Iterator[str]:
    for name, field in shape.fields.items():
        yield name
        for option in field.options:
            yield from map(str, [option.schema.get("description", ""), *(option.values or ())])


def _words(text: str) -> list[str]:
    """The words in lower case, split at the humps of a name, and without the commonest English endings."""
    return [_ENDING.sub("", word.lower()) for word in _WORD.findall(text)]

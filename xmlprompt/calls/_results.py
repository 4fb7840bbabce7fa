"""A result as the model gets it: a line of JSON, which the text inside cannot break out of."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..files import File
from ..limits import Limits
from ..messages import Origin, Report, ResultPart, Source, ToolResult
from ..reader import escape_markup
from ..schema import as_text, dumps, opaque_text, to_json
from ..tools import NAME

log = logging.getLogger("xmlprompt")

_MARK = "… [cut: {:,} more characters]"
_LEAST_FOR_A_TAIL = 100


def with_report(result: ToolResult, report: Report) -> ToolResult:
    object.__setattr__(result, "report", report)
    return result


def report_of(result: ToolResult) -> Report:
    """The report that was made when the call ended or, for a result of the app's own making, a new one."""
    return result.report or (Report() if result.error else _reported(result.data))


def returned_result(value: Any, name: str, origin: Origin) -> tuple[ToolResult, Report]:
    """What a tool returned, as it is now: the app may change it later, and a generator can be read only once."""
    result = value if isinstance(value, ToolResult) else ToolResult(data=value)
    if isinstance(result.data, Iterator):
        items, report = _drawn(result.data)
        return replace(result, data=items), report
    try:
        return result, _reported(result.data, origin)
    except Exception as error:
        # The tool's work is done, so reporting a failure would invite a second run.
        log.exception("The result of %s has no JSON form", name)
        return replace(result, message=f"{result.message} Its data could not be shown.".strip(), error=error), Report()


def result_part(result: ToolResult, limits: Limits, *, states_origins: bool = False) -> ResultPart:
    """An app with its own loop keeps only the text. So for that app, the text itself states who wrote what."""
    report = report_of(result)
    members = {"message": f"{result.message} {report.note}".strip() if report.note else result.message}
    if states_origins:
        members = {"message": result.message, "note": report.note, "from_user": report.from_user}
    written: dict[str, Any] = {key: text for key, text in members.items() if text}
    if report.data is not None:
        written["data"] = report.data
    content = [f'"success": {dumps(bool(result.ok))}', *_within_limit(written, limits.result_chars)]
    if states_origins and report.origin == "library":
        content.append('"origin": "library"')
    sources = [Source(report.origin, result.message), Source("user", report.from_user)]
    return ResultPart(
        result.call.id,
        result.call.name if re.fullmatch(NAME, result.call.name) else "call",  # the model may have made it up
        result.ok,
        "{" + ", ".join(content) + "}",
        report.files,
        outcome=result.outcome,
        origin=report.origin,
        sources=tuple(source for source in sources if source.text and source.origin != "library"),
    )


def _within_limit(members: dict[str, Any], max_chars: int) -> list[str]:
    """The members of an object. Their values together take at most `max_chars`, escapes included."""
    written = {name: _written(value) for name, value in members.items()}
    sizes = {name: len(written[name]) - 2 * isinstance(value, str) for name, value in members.items()}
    room = max_chars
    for place, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = room // (len(sizes) - place)  # an equal one, of what the shorter values have left
        if sizes[name] > share:
            written[name] = _written(_cut(as_text(members[name]), share))
        room -= min(sizes[name], share)
    return [f'"{name}": {text}' for name, text in written.items()]


def _written(value: Any) -> str:
    return escape_markup(dumps(value))


def _cut(text: str, room: int) -> str:
    """The start of the text and its end, where a log has its verdict. A very small room goes to the start alone."""
    if room < _LEAST_FOR_A_TAIL:
        head = _longest(text[:room], room)
        return head + _MARK.format(len(text) - len(head))
    half = (room - len(_MARK.format(len(text))) - len(" …")) // 2
    head, tail = _longest(text[:half], half), _longest(text[-half:], half, from_end=True)
    return f"{head}{_MARK.format(len(text) - len(head) - len(tail))} …{tail}"


def _longest(text: str, room: int, *, from_end: bool = False) -> str:
    """As much of the text as fits the room once it is escaped."""

    def piece(length: int) -> str:
        return text[len(text) - length :] if from_end else text[:length]

    return piece(bisect_right(range(1, len(text) + 1), room, key=lambda length: len(_written(piece(length))) - 2))


def _drawn(source: Iterator[Any]) -> tuple[list[Any], Report]:
    """A generator's items, up to the limit on results, and their report. If it raises, the tool has failed."""
    items: list[Any] = []
    errors: list[Exception] = []

    def recorded() -> Iterator[Any]:
        try:
            for item in source:
                items.append(item)
                yield item
        except Exception as error:
            errors.append(error)

    report = _reported(recorded())
    if errors:
        raise errors[0]
    return items, report


def _reported(data: Any, origin: Origin = "tool") -> Report:
    files: list[File] = []

    def as_text(value: Any) -> str:
        if isinstance(value, File):
            files.append(value)
        return opaque_text(value)

    return Report(to_json(data, as_text), tuple(files), origin)

"""A result as the model gets it: a line of JSON, which the text inside cannot break out of."""

import logging
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..fields import Adapter
from ..files import File
from ..limits import Limits
from ..messages import Report, ResultPart, Source, ToolResult
from ..reader import escape_markup
from ..schema import as_text, dumps, message_text, to_json
from ..tools import NAME, Tool
from ..untrusted import UntrustedWatch

log = logging.getLogger("xmlprompt")

_MARK = "… [cut: {:,} more characters]"
_LEAST_FOR_A_TAIL = 100


def with_report(result: ToolResult, report: Report) -> ToolResult:
    object.__setattr__(result, "report", report)
    return result


def report_of(result: ToolResult) -> Report:
    """The report that was made when the call ended or, for a result of the app's own making, a new one."""
    return result.report or (Report() if result.error else _reported(result.data)[0])


def returned_result(value: Any, tool: Tool | None) -> tuple[ToolResult, Report]:
    """What a tool returned, as it is now: the app may change it later, and a generator can be read only once."""
    result = value if isinstance(value, ToolResult) else ToolResult(data=value)
    failures: list[Exception] = []
    if isinstance(data := result.data, Iterator):
        result = replace(result, data=[])
        data = _recorded(data, result.data, failures)
    with UntrustedWatch() as watch:
        message = message_text(result.message)
        report, error = _reported(data, tool.binding.adapt_result if tool else None)
    if watch.has_seen:
        report = report._replace(origin="untrusted")
    if failures:  # the generator's body is the tool's
        raise failures[0]
    if error or isinstance(value, ToolResult):
        # The tool's work is done, so reporting a failure would invite a second run.
        result = replace(result, message=message, error=result.error or error)
    return result, report


def _recorded(source: Iterator[Any], items: list[Any], failures: list[Exception]) -> Iterator[Any]:
    try:
        for item in source:
            items.append(item)
            yield item
    except Exception as error:
        failures.append(error)


def result_part(result: ToolResult, limits: Limits, *, states_origins: bool = False) -> ResultPart:
    """An app with its own loop keeps only the text. So for that app, the text itself states who wrote what."""
    report = report_of(result)
    members = {"message": result.message}
    if states_origins:
        members |= {"note": report.note, "from_user": report.from_user}
    elif report.note:
        members["message"] = f"{result.message} {report.note}".strip()
    written: dict[str, Any] = {key: text for key, text in members.items() if text}
    if report.data is not None:
        written["data"] = report.data
    content = ['"success": true' if result.ok else '"success": false', *_within_limit(written, limits.result_chars)]
    if states_origins and report.origin != "tool":
        content.append(f'"origin": "{report.origin}"')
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
    if sum(map(len, written.values())) > max_chars:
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


def _reported(data: Any, adapt: Adapter | None = None) -> tuple[Report, Exception | None]:
    """The data as the model gets it, with a note for each part that can't be shown; and the first such part's error."""
    files: list[File] = []
    errors: list[Exception] = []
    try:
        data = to_json(adapt(data) if adapt else data, files=files, errors=errors)
    except Exception as error:  # as when it contains itself
        data, files, errors = f"[not shown: {type(data).__name__}]", [], [error]
    if errors:
        log.error("%d part(s) of a result could not be shown", len(errors), exc_info=errors[0])
    return Report(data, tuple(files)), next(iter(errors), None)

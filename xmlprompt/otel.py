"""A chat's events as OpenTelemetry spans, by the GenAI semantic conventions."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from .calls import report_of
from .events import Event, Listener, ReplyEvent, RequestEvent
from .imports import import_extra
from .messages import Part, ProviderData, ResultPart, ToolCall, ToolResult
from .tools import NAME

__all__ = ["Tracing"]

_FINISH_REASONS = {"stop": "stop", "length": "length", "refusal": "content_filter"}


class Tracing(Listener):
    """Pass this as a chat's `on_event` to get a span for each turn, request and call. Needs the `otel` extra.

    Any number of chats may share one.

    Args:
        tracer_provider: By default, the global one.
        name: The agent's name, for the span of each turn.
        content: Whether spans hold messages, arguments and results, which may be private.
        on_event: Also gets each event, as it would from the chat.
    """

    def __init__(
        self,
        tracer_provider: Any = None,
        *,
        name: str | None = None,
        content: bool = False,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not (tracer_provider is None or hasattr(tracer_provider, "get_tracer")):
            raise TypeError(
                f"{tracer_provider!r} is no tracer provider. Write on_event=Tracing(), or Tracing(on_event=function)."
            )
        super().__init__(on_event)
        self._api = import_extra("opentelemetry.trace", extra="otel")
        self._tracer = self._api.get_tracer("xmlprompt", tracer_provider=tracer_provider)
        self._name, self._content = name, content

    def __call__(self, event: Event) -> object:
        """Raise: from a wrapper that only passes events on, spans could not be nested."""
        raise TypeError("Give Tracing itself as on_event. To hear the events too, use Tracing(on_event=...).")

    def for_turn(self, model: Callable[[], Any]) -> AbstractContextManager[Listener]:
        """The listener for one `send` or `resume`, which is one span."""
        return _TurnSpans(self, model, self._name)


class _TurnSpans(Listener, AbstractContextManager[Listener]):
    """A span is current only while its work runs, so that none leaks into the code that reads a stream."""

    is_tracing = True

    def __init__(self, tracing: Tracing, model: Callable[[], Any], name: str | None) -> None:
        super().__init__(tracing.on_event)
        self._api, self._tracer, self._content = tracing._api, tracing._tracer, tracing._content
        self._tracing = tracing
        self._model = model  # the app may change it during the turn
        self._open: dict[str | None, Any] = {}  # by call id; the request's is under None
        self._stopped_at: dict[str | None, int] = {}
        self._provider_ids: tuple[str, ...] = ()
        self._inside_turn = None
        # Usage is on the requests' spans alone, so that a sum over all spans is right.
        self._turn = self._start("invoke_agent", "agent.name", name, self._provider())
        self._inside_turn = self._api.set_span_in_context(self._turn)

    def __call__(self, event: Event) -> object:
        match event:
            case RequestEvent():
                self._start_request(event)
            case ReplyEvent():
                self._end_request(event)
            case ToolCall():
                self._start_call(event)
            case ToolResult():
                self._end_call(event)
        return super().__call__(event)

    def for_turn(self, model: Callable[[], Any]) -> AbstractContextManager[Listener]:
        """For an inner chat that has no listener of its own. It is another agent, so it does not get the name."""
        return _TurnSpans(self._tracing, model, None)

    @contextmanager
    def around(self, subject: RequestEvent | ToolCall) -> Iterator[None]:
        key = subject.id if isinstance(subject, ToolCall) else None
        if isinstance(subject, ToolCall) and key not in self._open:  # an inner chat goes on after a pause
            self._start_call(subject)
        with self._api.use_span(self._open[key], record_exception=False, set_status_on_exception=False):
            yield
        if key:  # the results of calls that run together are told only when the slowest has stopped
            self._stopped_at[key] = time.time_ns()

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        for key, span in self._open.items():
            stopped_at = self._stopped_at.get(key)
            self._end(span, {}, None if stopped_at else _error_type(error), stopped_at)
        self._end(self._turn, {}, _error_type(error))

    def _provider(self) -> dict[str, str]:
        return {"provider.name": self._model().provider or "unknown"}

    def _start_request(self, event: RequestEvent) -> None:
        attributes = self._provider()
        if self._content:
            messages = [_message(each.role, each.parts) for each in event.request.messages]
            attributes["input.messages"] = _json(messages)
        self._open[None] = self._start("chat", "request.model", self._model().name, attributes)
        self._open[None].set_attribute("xmlprompt.purpose", event.purpose)

    def _end_request(self, event: ReplyEvent) -> None:
        attributes: dict[str, Any] = {}
        if reply := event.reply:
            if event.purpose == "reply" and reply.provider_data:
                self._provider_ids = reply.provider_data.call_ids
            reason = "tool_call" if reply.calls and reply.finish == "stop" else _FINISH_REASONS[reply.finish]
            attributes["response.finish_reasons"] = [reason]
            if reply.usage:
                attributes["usage.input_tokens"] = reply.usage.input_tokens
                attributes["usage.output_tokens"] = reply.usage.output_tokens
                attributes["usage.cache_read.input_tokens"] = reply.usage.cached_tokens
            if self._content:
                said = _message("assistant", (reply.text, *reply.calls))
                attributes["output.messages"] = _json([{**said, "finish_reason": reason}])
        self._end(self._open.pop(None), attributes, _error_type(event.error))

    def _start_call(self, call: ToolCall) -> None:
        attributes = {"tool.type": "function"}
        if self._content:
            attributes["tool.call.arguments"] = _json(call.arguments)
        if call.id in self._provider_ids:  # the conventions want no id that a library made up
            attributes["tool.call.id"] = call.id
        name = call.name if re.fullmatch(NAME, call.name) else None  # a model may write anything there
        self._open[call.id] = self._start("execute_tool", "tool.name", name, attributes)

    def _end_call(self, result: ToolResult) -> None:
        if span := self._open.pop(result.call.id, None):  # a dropped call never started
            attributes = {}
            if self._content:
                data = report_of(result).data
                attributes["tool.call.result"] = _json(result.message if data is None else data)
            failure = None if result.ok else _error_type(result.error) or "call_failed"
            self._end(span, attributes, failure, self._stopped_at.get(result.call.id))

    def _start(self, operation: str, subject_key: str, subject: str | None, attributes: dict[str, Any]) -> Any:
        attributes = {"operation.name": operation, **attributes}
        if subject:
            attributes[subject_key] = subject
        kind = self._api.SpanKind.CLIENT if operation == "chat" else self._api.SpanKind.INTERNAL
        return self._tracer.start_span(
            f"{operation} {subject or ''}".strip(), self._inside_turn, kind, _prefixed(attributes)
        )

    def _end(self, span: Any, attributes: dict[str, Any], error_type: str | None, at: int | None = None) -> None:
        span.set_attributes(_prefixed(attributes))
        if error_type:  # an error's message may quote content, so only its type is kept
            span.set_attribute("error.type", error_type)
            span.set_status(self._api.StatusCode.ERROR)
        span.end(at)


def _prefixed(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items()}


def _error_type(error: BaseException | None) -> str | None:
    return None if error is None else type(error).__name__.lstrip("_")


def _message(role: str, parts: tuple[Part, ...]) -> dict[str, Any]:
    return {"role": role, "parts": [_part(part) for part in parts if part and not isinstance(part, ProviderData)]}


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, ToolCall):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
    if isinstance(part, ResultPart):
        return {"type": "tool_call_response", "id": part.call_id, "response": part.content}
    return {"type": "text", "content": str(part)}


def _json(value: Any) -> str:
    return json.dumps(value, default=str)

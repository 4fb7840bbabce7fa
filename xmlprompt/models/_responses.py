"""OpenAI's Responses API."""

from collections.abc import Iterator
from dataclasses import replace

from ..messages import ANY_PROVIDER, Finish, Message, ProviderData, Reply, Request, Usage
from ..schema import OPENAI
from ._chat_completions import OpenAISdkModel
from ._failures import BrokenOff
from ._remote import Json, Quirks, Stream, arguments_text, no_reply, strict_answer, unchecked_call
from ._turns import content_of, for_provider, is_legal_id, legal_name, own_data, results_of, written_results


class _ResponsesStream(Stream):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None
        self._is_in_commentary = False

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_item.added":
                self._is_in_commentary = _is_commentary(event["item"])
            case "response.output_text.delta" | "response.refusal.delta" if not self._is_in_commentary:
                return str(event["delta"])
            case "response.output_item.done":  # an item's reasoning is whole only here
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                self._response = {"status": ending.removeprefix("response."), **event["response"]}
            case "error":
                raise BrokenOff(event.get("message"))
        return ""

    def response(self) -> Json | None:
        if self._response is None:
            return None
        # An item that was cut off may be only in the last event.
        return {**self._response, "output": [*self._items, *(self._response.get("output") or [])[len(self._items) :]]}


class ResponsesModel(OpenAISdkModel):
    """A model behind OpenAI's Responses API, which its newer models need for tools. Needs the `openai` extra.

    Args:
        model: The model's name.
        base_url: Another server than OpenAI's. With it, no API key is needed.
        api_key: By default, OPENAI_API_KEY.
        max_retries: How often the SDK retries a failed request.
        client: Your own `OpenAI` or `AsyncOpenAI`, in place of the three above. An async one serves only async calls.
        system_role: False sends system text as a user's.
        native: False writes tools and calls as text.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        **options: Sent with each request, such as `reasoning={"effort": "low"}` or `store=False`.
    """

    _endpoint = "responses.create"
    _stream_class = _ResponsesStream

    def _write(self, request: Request, quirks: Quirks, *, stream: bool) -> Json:
        history = for_provider(request.messages, self._label, keeps_id=is_legal_id)
        tools = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema, "strict": False}
            for t in request.tools
        ]
        items = [item for message in history for item in self._items(message, quirks)]
        return {**self._with_tools(tools, request, no_calls="none"), "input": items}

    def _items(self, message: Message, quirks: Quirks) -> Iterator[Json]:
        own, calls = own_data(message, self._label), iter(message.calls)
        if own and own.provider == ANY_PROVIDER:
            yield own.data
        elif own:
            for item in own.data:
                is_call = item["type"] == "function_call"
                yield _written_call(item, item["name"], item.get("arguments"), next(calls).id) if is_call else item
        else:
            if content := content_of(message.parts, "responses"):
                is_users = message.role == "system" and not quirks.system_role
                yield {"role": "user" if is_users else message.role, "content": content}
            yield from (_written_call({"type": "function_call"}, call.name, call.arguments, call.id) for call in calls)
            yield from written_results(results_of(message), "responses")

    def _answer_formats(self, request: Request) -> list[Json]:
        given = self._options.get("text") or {}
        if "format" in given or not (schema := strict_answer(request, OPENAI)):
            return []
        return [
            {"text": {**given, "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}}
        ]

    def _read(self, response: Json, sent: Json) -> Reply:
        if response.get("status") == "failed":
            raise BrokenOff(f"the server broke off its reply ({(response.get('error') or {}).get('message')})")
        reply = read_response(response)
        data = ProviderData(self._label, response["output"], tuple(call.id for call in reply.calls))
        return replace(reply, provider_data=data)


def read_response(response: Json) -> Reply:
    if not isinstance(items := response.get("output"), list):
        raise no_reply(response)
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if not _is_commentary(item)]
    parts = [part for item in answers or messages for part in item.get("content") or ()]
    calls = [
        unchecked_call(item["name"], item.get("arguments") if _is_whole(item) else None, item.get("call_id"))
        for item in items
        if item["type"] == "function_call"
    ]
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    finish: Finish = "stop" if _is_whole(response) else "length"
    return Reply(
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        "refusal" if is_filtered or any(part["type"] == "refusal" for part in parts) else finish,
        _usage(response["usage"]) if response.get("usage") else None,
        calls=tuple(calls),
    )


def _is_commentary(item: Json) -> bool:
    """Whether a message only says what the model is about to do. It is left out when an answer follows."""
    return item.get("phase") == "commentary"


def _is_whole(item: Json) -> bool:
    return item.get("status") in (None, "completed")


def _usage(usage: Json) -> Usage:
    cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
    return Usage(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, cached or 0)


def _written_call(item: Json, name: str, arguments: object, call_id: str) -> Json:
    return {**item, "call_id": call_id, "name": legal_name(name), "arguments": arguments_text(arguments)}

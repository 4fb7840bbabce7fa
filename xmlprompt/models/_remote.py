"""What the models on a provider's SDK share: clients, options and sending."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from ..imports import import_extra
from ..messages import Reply, Request, ToolCall, without_surrogates
from ..schema import Provider, Schema, Strict
from ._failures import explained, rejects_answer_format, rejects_roles
from ._model import Model

Json = dict[str, Any]


class Stream(ABC):
    """Puts a stream's events together as the response that a plain request would have given."""

    @abstractmethod
    def add(self, event: Json) -> str:
        """Take in one event, and return the text that it adds."""

    @abstractmethod
    def response(self) -> Json | None:
        """The whole response, or None if the stream ended before it did."""


class Quirks(NamedTuple):
    """What a model has learnt of its server from the requests that it refused."""

    system_role: bool
    answer_formats_refused: int = 0
    is_guess: bool = False  # the refusal named no cause, and may have been a passing fault


class RemoteModel(Model):
    _client_class: ClassVar[str]
    _endpoint: ClassVar[str]
    _key_variable: ClassVar[str]
    _stream_class: ClassVar[type[Stream]]
    _native_by_default: ClassVar[bool] = True

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_retries: int | None = None,
        client: Any = None,
        system_role: bool = True,
        native: bool | None = None,
        takes_files: bool = True,
        **options: Any,
    ) -> None:
        settings = _without_none({"base_url": base_url, "api_key": api_key, "max_retries": max_retries})
        if client is not None and settings:
            raise TypeError(f"Set {' and '.join(settings)} on your own client, or leave out client=.")
        if reserved := sorted({"messages", "input", "stream"} & options.keys()):
            raise TypeError(f"{reserved[0]}= is not an option: call model(messages) or model.stream(messages).")
        self._sdk = import_extra(self.provider, extra=self.provider)
        self.name, self.native = model, self._native_by_default if native is None else native
        self.takes_files = takes_files
        self._options, self._quirks = options, Quirks(system_role)
        host = urlsplit(str(getattr(client, "base_url", base_url) or "")).hostname or ""
        # Many providers speak one API, and one server may stand before several, so all three must match.
        self._label = f"{self._endpoint} {host.removeprefix(f'api.{self.provider}.com')} {model}"
        settings = self._client_settings(settings)
        self._clients = Clients(
            client,
            partial(getattr(self._sdk, self._client_class), **settings),
            partial(getattr(self._sdk, "Async" + self._client_class), **settings),
        )

    @abstractmethod
    def _write(self, request: Request, quirks: Quirks, *, stream: bool) -> Json:
        """The request and the options as this API takes them. An option that is None is not sent."""

    @abstractmethod
    def _answer_formats(self, request: Request) -> list[Json]:
        """The options that may hold the model to the answer's schema, the best first."""

    @abstractmethod
    def _read(self, response: Json, sent: Json) -> Reply:
        """The reply in a whole response, with the data that must go back."""

    def _client_settings(self, settings: Json) -> Json:
        return settings

    def _client_for(self, request: Request, client: Any) -> Any:
        return client

    def _must_stream(self) -> bool:
        return False

    def respond(self, request: Request) -> Generator[str | Reply, None, None]:
        """Yield pieces of text if the request asks for them, then the `Reply`. Closing it releases the connection."""
        if self._clients.async_only:
            raise TypeError(
                f"This {type(self).__name__} was given an async client. Use asend, astream or acall, "
                f"or pass a sync client ({self.provider}.{self._client_class}), which serves both. "
                "A wrapper that overrides respond must also override arespond."
            )
        with self._explaining_failures():
            create, quirks = self._endpoint_of(self._clients.sync(), request), self._quirks
            while True:
                try:
                    response = create(**(sent := self._arguments(create, request, quirks)))
                    break
                except self._sdk.APIStatusError as error:
                    quirks = self._other_quirks(request, quirks, error)
            if sent.get("stream"):
                stream = self._stream_class()
                with response as events:
                    for event in events:
                        if piece := stream.add(as_json(event)):
                            yield piece
                response = stream.response()
            reply = self._reply(response, sent, quirks)
        yield reply

    async def arespond(self, request: Request) -> AsyncGenerator[str | Reply, None]:
        """`respond` for async code."""
        if self._clients.sync_only or type(self).respond is not RemoteModel.respond:
            async with aclosing(super().arespond(request)) as items:
                async for item in items:
                    yield item
            return
        with self._explaining_failures():
            create, quirks = self._endpoint_of(await self._clients.for_this_loop(), request), self._quirks
            while True:
                try:
                    response = await create(**(sent := self._arguments(create, request, quirks)))
                    break
                except self._sdk.APIStatusError as error:
                    quirks = self._other_quirks(request, quirks, error)
            if sent.get("stream"):
                stream = self._stream_class()
                async with response as events:
                    async for event in events:
                        if piece := stream.add(as_json(event)):
                            yield piece
                response = stream.response()
            reply = self._reply(response, sent, quirks)
        yield reply

    def _endpoint_of(self, client: Any, request: Request) -> Any:
        return attrgetter(self._endpoint)(self._client_for(request, client))

    def _arguments(self, create: Callable[..., Any], request: Request, quirks: Quirks) -> Json:
        stream = request.stream or self._must_stream()
        body = self._write(request, quirks, stream=stream)
        body |= {key: _encodable(body[key]) for key in ("messages", "input") if key in body}
        body |= next(iter(self._answer_formats(request)[quirks.answer_formats_refused :]), {})
        if self.native and not body.get("tools"):  # servers refuse these without tools, as in an interview
            body |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        return _unknown_options_in_body(create, _without_none({**body, "model": self.name, "stream": stream or None}))

    def _with_tools(self, tools: list[Json], request: Request, *, no_calls: Any) -> Json:
        """The options, with our tools after any that the user gave, such as those that the server runs itself."""
        if not tools:
            return dict(self._options)
        choice = {} if request.may_call else {"tool_choice": no_calls}
        return {**self._options, "tools": [*(self._options.get("tools") or ()), *tools], **choice}

    def _other_quirks(self, request: Request, quirks: Quirks, error: Any) -> Quirks:
        """Another way to send a request that was refused. Raises the error if there is none."""
        if quirks.system_role and rejects_roles(error):
            return quirks._replace(system_role=False)
        if error.status_code in (400, 422, 500) and self._answer_formats(request)[quirks.answer_formats_refused :]:
            is_guess = quirks.is_guess or not rejects_answer_format(error)
            return Quirks(quirks.system_role, quirks.answer_formats_refused + 1, is_guess)
        raise error

    def _reply(self, response: Any, sent: Json, quirks: Quirks) -> Reply:
        if response is None:
            raise EOFError("the stream ended with no finish reason")
        reply = self._read(as_json(response), sent)
        if not quirks.is_guess:
            self._quirks = quirks  # remembered only once they have worked
        return reply

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The SDKs don't validate responses, so an odd one can raise anything.
            raise explained(error, sdk=self._sdk, model=self.name, key_variable=self._key_variable) from error


def as_json(value: Any) -> Json:
    """An SDK's object as the JSON that the server sent."""
    data = (
        value.model_dump(by_alias=True, exclude_unset=True, warnings=False) if hasattr(value, "model_dump") else value
    )
    if not isinstance(data, dict):
        raise no_reply({"error": value})
    return data


def no_reply(response: Json) -> ValueError:
    return ValueError(f"the response holds no reply: {response.get('error', response)}")


def unchecked_call(name: str | None, arguments: Any, call_id: str | None) -> ToolCall:
    return ToolCall(name or "", arguments, call_id) if call_id else ToolCall(name or "", arguments)


def arguments_text(arguments: Any) -> str:
    """A call's arguments as they go back. Some servers refuse a history in which they are blank or broken."""
    if isinstance(arguments, dict):
        return json.dumps(arguments, ensure_ascii=False)
    with suppress(ValueError, TypeError, RecursionError):
        if isinstance(json.loads(arguments), dict):
            return str(arguments)
    return "{}"


def strict_answer(request: Request, provider: Provider) -> Schema | None:
    """The answer's schema in the provider's strict subset; None if there is none, or it can't be put so."""
    with suppress(ValueError):
        return Strict(provider).document(request.answer_schema) if request.answer_schema else None
    return None


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encodable, value))
    return without_surrogates(value) if isinstance(value, str) else value


def _without_none(options: Json) -> Json:
    return {name: value for name, value in options.items() if value is not None}


def _unknown_options_in_body(create: Callable[..., Any], request: Json) -> Json:
    """Servers take options that the SDK has no parameter for, such as vLLM's `top_k`."""
    parameters = inspect.signature(create).parameters
    unknown = {name: value for name, value in request.items() if name not in parameters}
    if not unknown or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return request
    known = {name: value for name, value in request.items() if name in parameters}
    return {**known, "extra_body": {**unknown, **request.get("extra_body", {})}}


class Clients:
    def __init__(self, given: Any, make_sync: Callable[[], Any], make_async: Callable[[], Any]) -> None:
        given_async = inspect.iscoroutinefunction(getattr(given, "close", None))
        self._sync = None if given_async else given
        self._async = given if given_async else None
        self._make_sync, self._make_async = make_sync, make_async
        self._by_loop: dict[Any, tuple[Any, AsyncGenerator[None, None]]] = {}
        # A user's client can't be rebuilt as the other kind without losing its transport and credentials.
        self.sync_only = self._sync is not None
        self.async_only = given_async

    def sync(self) -> Any:
        if self._sync is None:
            self._sync = self._make_sync()
        return self._sync

    async def for_this_loop(self) -> Any:
        """Connections belong to the loop that opened them, so each loop gets its own client."""
        import asyncio

        if self.async_only:
            return self._async
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for old in list(self._by_loop):
                if old.is_closed():
                    self._by_loop.pop(old, None)
            client = self._make_async()
            closer = _close_with_loop(client)
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]


async def _close_with_loop(client: Any) -> AsyncGenerator[None, None]:
    # asyncio has no shutdown hook, but it does close the async generators that are still suspended.
    try:
        yield
    finally:
        await client.close()

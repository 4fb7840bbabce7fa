"""What the adapters on a provider's SDK share: clients, options, errors, and the four ways to call."""

import inspect
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar

from ..imports import import_extra
from ..messages import Message, ModelError, Reply
from ._adapter import Adapter
from ._clients import Clients
from ._draft import Draft
from ._failures import explain, rejects_roles
from ._turns import alternating, merged


class RemoteModel(Adapter):
    _extra: ClassVar[str]  # Also the name of the SDK's module.
    _client_class: ClassVar[str]
    _endpoint: ClassVar[str]
    _key_variable: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_retries: int | None = None,
        client: Any = None,
        system_role: bool = True,
        **options: Any,
    ) -> None:
        settings = _without_none({"base_url": base_url, "api_key": api_key, "max_retries": max_retries})
        if client is not None and settings:
            raise TypeError(f"Set {' and '.join(settings)} on your own client, or leave out client=.")
        if reserved := sorted({"messages", "stream"} & options.keys()):
            raise TypeError(f"{reserved[0]}= is not an option: call model(messages) or model.stream(messages).")
        self._sdk = import_extra(self._extra, extra=self._extra)
        self._model, self._options, self._system_role = model, options, system_role
        settings = self._client_settings(settings)
        self._clients = Clients(
            client,
            partial(getattr(self._sdk, self._client_class), **settings),
            partial(getattr(self._sdk, "Async" + self._client_class), **settings),
        )

    def _client_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings

    def _must_stream(self) -> bool:
        return False

    @abstractmethod
    def _request(self, messages: list[Message], *, stream: bool) -> dict[str, Any]:
        """The messages and options as this API takes them. An option that is None is not sent."""

    @abstractmethod
    def _read_response(self, response: Any, draft: Draft) -> None:
        """Put a whole response into the draft."""

    @abstractmethod
    def _read_event(self, event: Any, draft: Draft) -> str:
        """Put one event of a stream into the draft, and return the text that it added."""

    def __call__(self, messages: list[Message]) -> Reply:
        """Return the model's reply to `messages`."""
        if self._must_stream():
            return super().__call__(messages)
        self._require_sync_client()
        with self._explaining_failures():
            return self._reply(self._send(messages, stream=False))

    async def acall(self, messages: list[Message]) -> Reply:
        """Return the model's reply to `messages`, without blocking the event loop."""
        import asyncio

        if self._must_stream():
            return await super().acall(messages)
        if self._clients.sync_only:
            return await asyncio.to_thread(self, messages)
        with self._explaining_failures():
            return self._reply(await self._asend(messages, stream=False))

    def stream(self, messages: list[Message]) -> Generator[str | Reply, None, None]:
        """Yield pieces of text as they come, then the whole `Reply`. Closing it releases the connection."""
        self._require_sync_client()
        draft = Draft()
        with self._explaining_failures():
            with self._send(messages, stream=True) as events:
                for event in events:
                    if piece := self._read_event(event, draft):
                        yield piece
            calls, reply = draft.close()
        if calls:
            yield calls
        yield reply

    async def astream(self, messages: list[Message]) -> AsyncGenerator[str | Reply, None]:
        """Like `stream`, without blocking the event loop."""
        if self._clients.sync_only:
            async with aclosing(super().astream(messages)) as items:
                async for item in items:
                    yield item
            return
        draft = Draft()
        with self._explaining_failures():
            async with await self._asend(messages, stream=True) as events:
                async for event in events:
                    if piece := self._read_event(event, draft):
                        yield piece
            calls, reply = draft.close()
        if calls:
            yield calls
        yield reply

    def _send(self, messages: list[Message], *, stream: bool) -> Any:
        send = partial(self._create, self._clients.sync(), messages, stream)
        if self._system_role:
            try:
                return send(system_role=True)
            except self._sdk.APIStatusError as error:
                if not rejects_roles(error):
                    raise
        response = send(system_role=False)
        self._system_role = False  # Remembered only once it has worked.
        return response

    async def _asend(self, messages: list[Message], *, stream: bool) -> Any:
        send = partial(self._create, await self._clients.for_this_loop(), messages, stream)
        if self._system_role:
            try:
                return await send(system_role=True)
            except self._sdk.APIStatusError as error:
                if not rejects_roles(error):
                    raise
        response = await send(system_role=False)
        self._system_role = False
        return response

    def _create(self, client: Any, messages: list[Message], stream: bool, *, system_role: bool) -> Any:
        create = attrgetter(self._endpoint)(client)
        request = self._request(merged(messages) if system_role else alternating(messages), stream=stream)
        request = _without_none({**request, "model": self._model, "stream": stream or None})
        return create(**_unknown_options_in_body(create, request))

    def _reply(self, response: Any) -> Reply:
        draft = Draft(finish="stop")  # A whole response is complete unless it says otherwise.
        self._read_response(response, draft)
        return draft.close()[1]

    def _require_sync_client(self) -> None:
        if self._clients.async_only:
            raise TypeError(
                f"This {type(self).__name__} was given an async client. Use asend, astream or acall, "
                f"or pass a sync client ({self._extra}.{self._client_class}), which serves both."
            )

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The SDKs don't validate responses, so an odd one can raise anything.
            raise ModelError(
                explain(error, sdk=self._sdk, model=self._model, key_variable=self._key_variable)
            ) from error


def _without_none(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _unknown_options_in_body(create: Callable[..., Any], request: dict[str, Any]) -> dict[str, Any]:
    """Servers take options that the SDK has no parameter for, such as vLLM's `top_k`."""
    parameters = inspect.signature(create).parameters
    unknown = {name: value for name, value in request.items() if name not in parameters}
    if not unknown or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return request
    known = {name: value for name, value in request.items() if name in parameters}
    return {**known, "extra_body": {**unknown, **request.get("extra_body", {})}}

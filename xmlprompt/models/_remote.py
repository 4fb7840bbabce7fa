"""What the models on a provider's SDK share: keys, options, clients and sending."""

import inspect
import json
import math
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ..events import Reasoning
from ..imports import import_extra
from ..limits import Limits
from ..messages import ModelError, Reply, Request, ToolCall, without_surrogates
from ..schema import Provider, Schema, Strict, suggestion
from ._model import Model, Piece
from ._services import SERVER_OPTIONS, ErrorInReply, Failure, Remedy, is_from_llama_cpp, remedies_for
from ._streams import Json, Stream, WholeCharacters, canonical

_CLIENT_OPTIONS = ("default_headers", "default_query")
_TRANSPORT_OPTIONS = ("extra_headers", "extra_query", "timeout")
_MOST_PAUSES = 20


@dataclass
class Quirks:
    """What a model has learnt of its server from the requests that it refused."""

    remedies: set[Remedy]
    formats_refused: dict[int, int] = field(default_factory=dict)  # by the hash of an answer's schema
    has_template_calls: bool | None = None  # what llama.cpp has said of its chat template


class RemoteModel(Model):
    _client_class: ClassVar[str]
    _resource_class: ClassVar[tuple[str, str]]  # the module and the class that has `create`
    _endpoint: ClassVar[str]
    _key_header: ClassVar[tuple[str, str]]  # its name, and what stands before the key
    _stream_class: ClassVar[type[Stream]]
    _servers_may_lack_tools: ClassVar[bool] = False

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
        small: bool = False,
        takes_files: bool = True,
        **options: Any,
    ) -> None:
        settings = {name: options.pop(name, None) for name in _CLIENT_OPTIONS}
        settings = _without_none({"base_url": base_url, "api_key": api_key, "max_retries": max_retries, **settings})
        if client is not None and settings:
            raise TypeError(f"Set {' and '.join(settings)} on your own client, or leave out client=.")
        self._sdk = import_extra(self.provider, extra=self.provider)
        module, resource = self._resource_class
        create = getattr(import_extra(module, extra=self.provider), resource).create
        self._parameters = set(inspect.signature(create).parameters) - {"self"}
        self._check_options(options)
        self.name, self.small, self.takes_files = model, small, takes_files
        self.native, self.tries_native = native is not False, native is None and self._servers_may_lack_tools
        self._options, self._quirks = options, Quirks(remedies_for(model))
        if not system_role:
            self._quirks.remedies.add("no system role")
        url = urlsplit(str(getattr(client, "base_url", base_url) or ""))
        # Many providers speak one API, and one server may stand before several, so all three must match.
        self._label = f"{self._endpoint} {(url.hostname or '').removeprefix(f'api.{self.provider}.com')} {model}"
        self.options = {name: value for name, value in options.items() if name not in _TRANSPORT_OPTIONS}
        self.options |= {"base_url": url.netloc.rpartition("@")[2] + url.path.rstrip("/"), "system_role": system_role}
        variable = f"{self.provider.upper()}_API_KEY"
        self._key_advice = f"Set {variable} or pass api_key=, with an API key that may use this model."
        if base_url is not None and not self._is_own_service(str(base_url)):
            self._key_advice = f"Pass api_key=, with a key for this server. {variable} is not sent to a base_url."
            settings = self._without_environment(settings)
        elif self._environment("BASE_URL") and self.provider == "openai" and not self._environment("API_KEY"):
            settings = {"api_key": "unused", **settings}  # the SDK insists on a key; local servers ignore it
        self._clients = Clients(
            client,
            partial(getattr(self._sdk, self._client_class), **settings),
            partial(getattr(self._sdk, "Async" + self._client_class), **settings),
        )

    def _check_options(self, options: Json) -> None:
        if reserved := sorted({"messages", "input", "stream"} & options.keys()):
            raise TypeError(f"{reserved[0]}= is not an option: call model(messages) or model.stream(messages).")
        known = {*self._parameters, *SERVER_OPTIONS}
        for name in _without_none(options):
            if name in known:
                continue
            if name in inspect.signature(getattr(self._sdk, self._client_class)).parameters:
                raise TypeError(f"{name}= is for the SDK's client. Make your own with it, and pass that as client=.")
            own = {*inspect.signature(RemoteModel.__init__).parameters, *_CLIENT_OPTIONS} - {"self", "options"}
            raise TypeError(
                f"{type(self).__name__} has no option {name}={suggestion(name, sorted(known | own))}. "
                f"If your server takes it, pass extra_body={{{name!r}: ...}}."
            )

    def _environment(self, name: str) -> str:
        return os.environ.get(f"{self.provider.upper()}_{name}", "")

    def _is_own_service(self, base_url: str) -> bool:
        """Whether this is where the environment's key goes when no `base_url` is given."""
        if configured := self._environment("BASE_URL"):
            return base_url.rstrip("/") == configured.rstrip("/")
        url = urlsplit(base_url)
        return url.scheme == "https" and f".{url.hostname}".endswith(f".api.{self.provider}.com")

    def _without_environment(self, settings: Json) -> Json:
        """Settings that keep the SDK from sending any key, account or header that it finds in the environment."""
        key = settings.get("api_key") or "unused"
        custom = [line.partition(":")[0].strip() for line in self._environment("CUSTOM_HEADERS").splitlines()]
        given = {name.lower(): value for name, value in settings.get("default_headers", {}).items()}
        key_header, lead = self._key_header
        kept = {key_header: f"{lead}{key}", **given}
        found = ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        headers = {name: kept.get(name.lower(), self._sdk.Omit()) for name in found}
        return {**settings, "api_key": key, "default_headers": {**headers, **settings.get("default_headers", {})}}

    @abstractmethod
    def _write(self, request: Request, remedies: set[Remedy], *, stream: bool) -> Json:
        """The request and the options as this API takes them. An option that is None is not sent."""

    @abstractmethod
    def _answer_formats(self, request: Request) -> list[Json]:
        """The options that may hold the model to the answer's schema, the best first."""

    @abstractmethod
    def _read(self, responses: list[Json], request: Request, sent: Json) -> Reply:
        """The reply, with the data that must go back. There is one response, unless the server paused."""

    def _paused_turn(self, responses: list[Json]) -> Json | None:
        """The message with which a turn goes on, if the server has paused it."""
        return None

    def _response_in(self, failure: Failure, stream: Stream | None) -> Json | None:
        """The model's reply, if the server has sent an error in its place or after it."""
        return None

    def _client_for(self, request: Request, client: Any) -> Any:
        return client

    def _must_stream(self) -> bool:
        return False

    def _with_tools(self, tools: list[Json], request: Request, *, no_calls: Any) -> Json:
        """The options, with our tools after any that the user gave, such as those that the server runs itself."""
        if not tools:
            return dict(self._options)
        choice = {} if request.may_call else {"tool_choice": no_calls}
        return {**self._options, "tools": [*(self._options.get("tools") or ()), *tools], **choice}

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield pieces if the request asks for them, then the `Reply`. Closing it releases the connection."""
        if self._clients.async_only:
            raise TypeError(
                f"This {type(self).__name__} was given an async client. Use asend, astream or acall, "
                f"or pass a sync client ({self.provider}.{self._client_class}), which serves both. "
                "A wrapper that overrides respond must also override arespond."
            )
        exchange = _Exchange(self, request)
        while exchange.reply is None:
            with exchange.attempt():
                response = exchange.send(client := self._clients.sync())
                with response if exchange.stream else nullcontext(()) as events:
                    with exchange.template_check(client, response) as get_properties:
                        if get_properties:
                            exchange.note_template(get_properties())
                    for event in events:
                        yield from exchange.pieces(event)
                exchange.end(response)
        yield exchange.reply

    async def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        """`respond` for async code."""
        if self._clients.sync_only or type(self).respond is not RemoteModel.respond:
            async with aclosing(super().arespond(request)) as items:
                async for item in items:
                    yield item
            return
        exchange = _Exchange(self, request)
        while exchange.reply is None:
            with exchange.attempt():
                response = await exchange.send(client := await self._clients.for_this_loop())
                async with response if exchange.stream else nullcontext() as events:
                    with exchange.template_check(client, response) as get_properties:
                        if get_properties:
                            exchange.note_template(await get_properties())
                    if events is not None:
                        async for event in events:
                            for piece in exchange.pieces(event):
                                yield piece
                exchange.end(response)
        yield exchange.reply


class _Exchange:
    """The way from one request to its reply. It is sent again in another form if refused, and goes on if paused."""

    def __init__(self, model: RemoteModel, request: Request) -> None:
        self.reply: Reply | None = None
        self.stream: Stream | None = None
        self._model, self._request = model, request
        self._sent: Json = {}
        self._responses: list[Json] = []
        self._text, self._reasoning = WholeCharacters(), WholeCharacters()
        self._remedies = set(model._quirks.remedies)
        self._schema = hash(repr(request.answer_schema))
        self._formats = model._answer_formats(request)
        self._formats_refused = self._formats_blamed = model._quirks.formats_refused.get(self._schema, 0)

    def send(self, client: Any) -> Any:
        model, request = self._model, self._request
        is_streamed = request.stream or model._must_stream()
        body = model._write(request, self._remedies, stream=is_streamed)
        body |= {key: encodable(body[key]) for key in ("messages", "input") if key in body}
        body |= next(iter(self._formats[self._formats_refused :]), {})
        if model.native and not body.get("tools"):  # servers refuse these without tools, as in an interview
            body |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        body = _without_none({**body, "model": model.name, "stream": is_streamed or None})
        self._sent = {**body, **body.get("extra_body", {})}
        self.stream = model._stream_class(self._sent) if is_streamed else None
        if paused := model._paused_turn(self._responses):
            body["messages"] = [*body["messages"], paused]
        if others := {name: body.pop(name) for name in list(body) if name not in model._parameters}:
            body["extra_body"] = {**others, **body.get("extra_body", {})}
        return attrgetter(model._endpoint)(model._client_for(request, client))(**body)

    @contextmanager
    def template_check(self, client: Any, response: Any) -> Iterator[Callable[[], Any] | None]:
        """Gives a function that gets llama.cpp's properties, if they are needed. Raises if the tools were dropped."""
        model, get_properties = self._model, None
        is_a_try = model.tries_native and bool(self._request.tools)
        if is_a_try and model._quirks.has_template_calls is None and is_from_llama_cpp(response):
            url = str(client.base_url).rstrip("/").removesuffix("/v1") + "/props"
            get_properties = partial(client.get, url, cast_to=object, options={"max_retries": 0, "timeout": 10})
        try:
            yield get_properties
        except (model._sdk.APIError, LookupError, TypeError) as error:
            is_lasting = not isinstance(error, model._sdk.APIError) or 400 <= getattr(error, "status_code", 0) < 429
            if is_lasting:  # an older version, or a proxy before it
                model._quirks.has_template_calls = True
        if is_a_try and model._quirks.has_template_calls is False:
            raise ErrorInReply("the chat template does not support tools")

    def note_template(self, properties: Json) -> None:
        abilities = properties["chat_template_caps"]
        self._model._quirks.has_template_calls = bool(abilities["supports_tools"] and abilities["supports_tool_calls"])

    def pieces(self, event: Any) -> Iterator[Piece]:
        assert self.stream
        for piece in self.stream.add(as_json(event)):
            if isinstance(piece, str):
                yield from filter(None, [self._text.feed(piece)])
            elif text := self._reasoning.feed(piece.text):
                yield Reasoning(text)

    def end(self, response: Any) -> None:
        if self.stream and (response := self.stream.response()) is None:
            raise EOFError("the stream ended with no finish reason")
        self._take(as_json(response))

    def _take(self, response: Json) -> None:
        model = self._model
        self._responses.append(response)
        if model._paused_turn(self._responses) and len(self._responses) <= _MOST_PAUSES:
            return
        self.reply = model._read(self._responses, self._request, self._sent)
        model._quirks.remedies |= self._remedies  # remembered only once they have worked
        if self._formats_blamed:
            model._quirks.formats_refused[self._schema] = self._formats_blamed

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Raises ModelError for a failure, unless it holds a reply or there is another form to try."""
        model = self._model
        try:
            yield
        except Exception as error:  # The SDKs don't validate responses, so an odd one can raise anything.
            failure = Failure(error, model._sdk)
            if failure.refuses_tools and model.tries_native and self._request.tools:
                model.native = False  # so a chat asks again, with the tools as text, and leaves nothing out
                raise ModelError(f"The server has no native calls for {model.name!r}. Send tools as text.") from error
            if response := model._response_in(failure, self.stream):
                self._take(response)
            elif not self._change_form(failure):
                raise failure.explained(model.name, model._key_advice) from error

    def _change_form(self, failure: Failure) -> bool:
        if failure.status < 400:
            return False
        if failure.remedy and failure.remedy not in self._remedies:
            self._remedies.add(failure.remedy)
            return True
        # llama-cpp-python refuses a format with status 500.
        if failure.status in (400, 422, 500) and self._formats_refused < len(self._formats):
            self._formats_refused += 1
            if failure.status < 500 or failure.names_answer_format:  # or it may have been a passing fault
                self._formats_blamed = self._formats_refused
            return True
        return False


def as_json(value: Any) -> Json:
    """An SDK's object as the JSON that the server sent."""
    if hasattr(value, "model_dump"):
        value = value.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    if not isinstance(value, dict):
        raise ValueError(f"the response holds no reply: {value}")
    return value


def no_reply(response: Json) -> Exception:
    return ErrorInReply(response) if response.get("error") else ValueError(f"the response holds no reply: {response}")


def unchecked_call(name: str | None, arguments: Any, call_id: str | None) -> ToolCall:
    name = (name or "").partition("<|")[0]  # servers of gpt-oss let a control token into the name
    return ToolCall(name, arguments, call_id) if call_id else ToolCall(name, arguments)


def holds_a_call(text: str) -> bool:
    """A server that announces a call may have left it in the text. Otherwise it has lost the call."""
    from ..reader import read

    return bool(read(text, {}, Limits()).attempts)


def once_each(entries: list[Json], call_in: Callable[[Json], tuple[Any, Any, Any] | None]) -> list[Json]:
    """A call that is listed twice under one id is one call. `call_in` gives an entry's id, name and arguments."""
    kept: dict[Any, Json] = {}
    for place, entry in enumerate(entries):
        call_id, name, arguments = call_in(entry) or (None, None, None)
        kept.setdefault((call_id or place, name, canonical(arguments) or repr(arguments)), entry)
    return list(kept.values())


def arguments_text(arguments: Any) -> str:
    """A call's arguments as they go back. Some servers refuse a history in which they are blank or broken."""
    with suppress(ValueError, TypeError, RecursionError):
        value = json.loads(arguments) if isinstance(arguments, str) else arguments
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
        if isinstance(value, dict):
            return arguments if isinstance(arguments, str) else written
    return "{}"


def strict_answer(request: Request, provider: Provider) -> Schema | None:
    """The answer's schema in the provider's strict subset; None if there is none, or it can't be put so."""
    with suppress(ValueError):
        return Strict(provider).document(request.answer_schema) if request.answer_schema else None
    return None


def encodable(value: Any) -> Any:
    """The value with nothing that an SDK would refuse to write as JSON."""
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(encodable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return without_surrogates(value) if isinstance(value, str) else value


def _without_none(options: Json) -> Json:
    return {name: value for name, value in options.items() if value is not None}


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

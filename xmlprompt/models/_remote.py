"""What the adapters for the three APIs share: options, clients, and the way from a request to its reply."""

import inspect
import json
import math
import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ..imports import import_extra
from ..messages import ModelError, Reply, Request, ToolCall, without_surrogates
from ..schema import Provider, Schema, Strict, suggestion
from ..steps import Steps, Work, adrive, drive
from ._model import Model, Piece
from ._services import SERVER_OPTIONS, ErrorInReply, Failure, Remedy, is_from_llama_cpp, remedies_for
from ._streams import Json, Stream, canonical

_CLIENT_OPTIONS = ("default_headers", "default_query")
_TRANSPORT_OPTIONS = ("extra_headers", "extra_query", "timeout")
_MOST_PAUSES = 20
_END = object()  # not None, which is how the SDKs give an event that is null


class RemoteModel(Model):
    _client_class: ClassVar[str]
    _resource_class: ClassVar[tuple[str, str]]  # the module and the class that has `create`
    _endpoint: ClassVar[str]
    _key_header: ClassVar[tuple[str, str]]  # its name, and what stands before the key
    _stream_class: ClassVar[type[Stream]]
    _must_stream = False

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
        self.native, self.tries_native = native is not False, native is None and self.tries_native
        self._options, self._remedies = options, remedies_for(model)
        if not system_role:
            self._remedies.add("no system role")
        self._formats_refused: dict[int, int] = {}  # how many, by the hash of an answer's schema
        self._has_template_calls: bool | None = None  # what llama.cpp has said of its chat template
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
        # A user's client can't be rebuilt as the other kind without losing its transport and credentials.
        self._given, self._settings = client, settings
        self._is_async_only = inspect.iscoroutinefunction(getattr(client, "close", None))
        self._by_loop: dict[Any, tuple[Any, AsyncGenerator[None, None]]] = {}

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

    @cached_property
    def _sync_client(self) -> Any:
        if self._given is not None:
            return self._given
        return getattr(self._sdk, self._client_class)(**self._settings)

    async def _async_client(self) -> Any:
        """Connections belong to the loop that opened them, so each loop gets its own client."""
        import asyncio

        if self._given is not None:
            return self._given
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for old in list(self._by_loop):
                if old.is_closed():
                    self._by_loop.pop(old, None)
            client = getattr(self._sdk, "Async" + self._client_class)(**self._settings)
            closer = _close_with_loop(client)
            self._by_loop[loop] = client, closer
            await anext(closer)
        return self._by_loop[loop][0]

    @abstractmethod
    def _write(self, request: Request, remedies: set[Remedy]) -> Json:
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

    def _with_tools(self, tools: list[Json], request: Request, *, no_calls: Any) -> Json:
        """The options, with our tools after any that the user gave, such as those that the server runs itself."""
        if not tools:
            return dict(self._options)
        choice = {} if request.may_call else {"tool_choice": no_calls}
        return {**self._options, "tools": [*(self._options.get("tools") or ()), *tools], **choice}

    def respond(self, request: Request) -> Generator[Piece | Reply, None, None]:
        """Yield pieces if the request asks for them, then the `Reply`. Closing it releases the connection."""
        if self._is_async_only:
            raise TypeError(
                f"This {type(self).__name__} was given an async client. Use asend, astream or acall, "
                f"or pass a sync client ({self.provider}.{self._client_class}), which serves both. "
                "A wrapper that overrides respond must also override arespond."
            )
        yield from drive(_Exchange(self, request).steps())

    def arespond(self, request: Request) -> AsyncGenerator[Piece | Reply, None]:
        """`respond` for async code."""
        is_sync_only = self._given is not None and not self._is_async_only
        if is_sync_only or type(self).respond is not RemoteModel.respond:
            return super().arespond(request)
        return adrive(_Exchange(self, request).steps())


class _Exchange:
    """The way from one request to its reply. It is sent again in another form if refused, and goes on if paused."""

    def __init__(self, model: RemoteModel, request: Request) -> None:
        self._model, self._request = model, replace(request, stream=request.stream or model._must_stream)
        self._sent: Json = {}
        self._stream: Stream | None = None
        self._responses: list[Json] = []
        self._remedies = set(model._remedies)
        self._schema = hash(repr(request.answer_schema))
        self._formats = model._answer_formats(request)
        self._formats_refused = self._formats_blamed = model._formats_refused.get(self._schema, 0)

    def steps(self) -> Steps[Reply]:
        """Raises ModelError for a failure, unless it holds a reply or there is another form to try."""
        model, reply = self._model, None
        while reply is None:
            try:
                reply = self._take((yield from self._send()))
            except Exception as error:  # The SDKs don't validate responses, so an odd one can raise anything.
                failure = Failure(error, model._sdk)
                if failure.refuses_tools and model.tries_native and self._request.tools:
                    model.native = False  # so a chat asks again, with the tools as text, and leaves nothing out
                    message = f"The server has no native calls for {model.name!r}. Send tools as text."
                    raise ModelError(message) from error
                if response := model._response_in(failure, self._stream):
                    reply = self._take(response)
                elif not self._change_form(failure):
                    raise failure.explained(model.name, model._key_advice) from error
        model._remedies |= self._remedies  # remembered only once they have worked
        if self._formats_blamed:
            model._formats_refused[self._schema] = self._formats_blamed
        return reply

    def _body(self) -> Json:
        model = self._model
        body = model._write(self._request, self._remedies)
        body |= {key: encodable(body[key]) for key in ("messages", "input") if key in body}
        body |= next(iter(self._formats[self._formats_refused :]), {})
        if model.native and not body.get("tools"):  # servers refuse these without tools, as in an interview
            body |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        body = _without_none({**body, "model": model.name, "stream": self._request.stream or None})
        self._sent = {**body, **body.get("extra_body", {})}
        if paused := model._paused_turn(self._responses):
            body["messages"] = [*body["messages"], paused]
        if others := {name: body.pop(name) for name in list(body) if name not in model._parameters}:
            body["extra_body"] = {**others, **body.get("extra_body", {})}
        return body

    def _send(self) -> Steps[Json]:
        """The server's response. The pieces of a stream are events."""
        model, request = self._model, self._request
        client = yield Work(lambda: model._sync_client, model._async_client)
        create = partial(attrgetter(model._endpoint)(model._client_for(request, client)), **self._body())
        self._stream = stream = model._stream_class(self._sent) if request.stream else None
        response = yield Work(create, create)
        if stream is None:
            yield from self._check_template(client, response)
            return as_json(response)
        try:
            yield from self._check_template(client, response)
            events = yield Work(partial(iter, response), partial(aiter, response))
            pull = Work(partial(next, events, _END), partial(anext, events, _END))
            while (event := (yield pull)) is not _END:
                yield from stream.pieces(as_json(event))
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # then no driver is left to do it
                yield Work(response.close, response.close)
            raise
        if (whole := stream.response()) is None:
            raise EOFError("the stream ended with no finish reason")
        return whole

    def _check_template(self, client: Any, response: Any) -> Steps[None]:
        """Raises if llama.cpp has dropped the tools, which only its properties tell."""
        model = self._model
        if not (model.tries_native and self._request.tools):
            return
        if model._has_template_calls is None and is_from_llama_cpp(response):
            url = str(client.base_url).rstrip("/").removesuffix("/v1") + "/props"
            get = partial(client.get, url, cast_to=object, options={"max_retries": 0, "timeout": 10})
            try:
                abilities = (yield Work(get, get))["chat_template_caps"]
                model._has_template_calls = bool(abilities["supports_tools"] and abilities["supports_tool_calls"])
            except (model._sdk.APIError, LookupError, TypeError) as error:
                is_lasting = not isinstance(error, model._sdk.APIError) or 400 <= getattr(error, "status_code", 0) < 429
                if is_lasting:  # an older version, or a proxy before it
                    model._has_template_calls = True
        if model._has_template_calls is False:
            raise ErrorInReply("the chat template does not support tools")

    def _take(self, response: Json) -> Reply | None:
        """The reply, unless the server has only paused it."""
        self._responses.append(response)
        if self._model._paused_turn(self._responses) and len(self._responses) <= _MOST_PAUSES:
            return None
        return self._model._read(self._responses, self._request, self._sent)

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


async def _close_with_loop(client: Any) -> AsyncGenerator[None, None]:
    # asyncio has no shutdown hook, but it does close the async generators that are still suspended.
    try:
        yield
    finally:
        await client.close()


def _without_none(options: Json) -> Json:
    return {name: value for name, value in options.items() if value is not None}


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

"""Where services differ from the API that they speak, and what their errors mean."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from ..messages import ModelError

Remedy = Literal["no system role", "no reasoning", "stand-in reasoning", "stand-in signature"]


class Cause(NamedTuple):
    advice: str
    rejected: bool = False
    retryable: bool = False
    is_unclear: bool = False  # the request may be at fault all the same


_CONTENT = Cause("Check the model's name and options, and that the conversation fits its context.", rejected=True)
_OPTIONS = Cause("Check the model's options.")
_KEY = Cause("{key_advice}")
_FORBIDDEN = Cause("{key_advice}", is_unclear=True)  # guardrails answer so too
_CREDIT = Cause("The account has no credit left, or has reached its spending limit: check its billing.")
_NOT_FOUND = Cause("Check the model's name, that the server has that model, and the path of base_url.", is_unclear=True)
_NEEDS_RESPONSES = Cause("This model needs the Responses API for that: use ResponsesModel.")
_NO_TOOLS = Cause("The server is not set up for native calls: turn them on there, or pass native=False.")
_NO_REPLY = Cause("Check the model's options, and that base_url points at this kind of API.", is_unclear=True)
_RATE = Cause("This is a rate limit or a spent quota: wait and try again, or check the account.", retryable=True)
_BUSY = Cause("The fault is the server's: try again later, or read its log.", retryable=True)
_SERVER = _BUSY._replace(is_unclear=True)
_SLOW = Cause("Check that the server is running, or allow it more seconds with timeout=.", retryable=True)
_LOST = Cause("Check that the server is running and that base_url is right, then try again.", retryable=True)
_BY_STATUS = {
    **dict.fromkeys((401, 407), _KEY),
    402: _CREDIT,
    403: _FORBIDDEN,
    **dict.fromkeys((404, 405, 410), _NOT_FOUND),
    **dict.fromkeys((408, 409, 499, 503, 504, 529), _BUSY),
    424: _SERVER,
    **dict.fromkeys((429, 498), _RATE),
}


class Oddity(NamedTuple):
    """An error that has better advice than its status gives, or that another form of the request avoids.

    A server's words may quote the user's, so they never decide whether an error is rejected or retryable.
    """

    source: str
    words: str  # a pattern for the server's reason or code
    cause: Cause | None = None  # only its advice is used
    remedy: Remedy | None = None
    models: str = "(?!)"  # a pattern for the names of the models that get the remedy before they refuse


_ODDITIES = (
    Oddity("OpenAI's error in a stream", r"context.(length|window|size).exceeded|(prompt|input) is too long", _CONTENT),
    Oddity("llama.cpp's 500, its issues 13566 and 12947", r"image input is not supported|content part type", _CONTENT),
    Oddity("OpenRouter's 403, in its page on errors", r"requires moderation|was flagged|request blocked", _CONTENT),
    Oddity("OpenRouter's 404 for a file", r"no endpoints found that support (image|file)", _CONTENT),
    Oddity("Anthropic's 400 for an empty account", r"credit balance|api usage limits", _CREDIT),
    Oddity("OpenAI's 429 and DeepSeek's 402 for an empty account", r"insufficient.(quota|balance|funds)", _CREDIT),
    Oddity("Gemini's and xAI's 400 for a wrong key", r"api.?key (is )?(not valid|expired)|incorrect api key", _KEY),
    Oddity("OpenAI's 400 for tools, litellm issue 34569", r"/v1/responses|responses api", _NEEDS_RESPONSES),
    Oddity("llama.cpp's 500 and vLLM's 400 for tools", r"--jinja|--enable-auto-tool-choice", _NO_TOOLS),
    Oddity("Ollama's 400 for tools, in its openai.go", r"not support (tools|tool use|function calling)", _NO_TOOLS),
    Oddity(
        "OpenAI's 400 for an option",
        r"(unsupported|unknown) (parameter|value): '(?!messages|input)|unrecognized request arg|max_tokens is too",
        _OPTIONS,
    ),
    Oddity("Gemma at Google", r"developer instruction is not enabled", remedy="no system role"),
    Oddity(
        "The chat templates of Gemma and of Mistral's older models",
        r"roles must alternate|only user and assistant roles|\bsystem\b.{0,40}(not supported|unsupported|not allowed)"
        r"|(not support|unsupported|invalid role).{0,40}\bsystem\b",
        remedy="no system role",
    ),
    Oddity(
        "Groq, Cerebras and Mistral: req_llm issue 772, crush issue 1590",
        r"\breasoning(_content|_details)?\b.{0,20}(is unsupported|not permitted)",
        remedy="no reasoning",
    ),
    Oddity(
        "DeepSeek and Kimi, opencode issue 24722", r"reasoning_content", remedy="stand-in reasoning", models="deepseek"
    ),
    Oddity("Gemini 3, for another model's calls", r"thought.?signature", remedy="stand-in signature", models="gemini"),
)

# The fields of a Chat Completions message that must go back. Each group has its readable ones first.
REASONING_TEXTS = (
    "reasoning_content",  # DeepSeek, Kimi, llama.cpp
    "reasoning",  # Ollama, vLLM, Groq, OpenRouter
    "reasoning_text",  # GitHub Copilot
)
REASONING_BLOCKS = (
    "reasoning_details",  # OpenRouter
    "thinking_blocks",  # LiteLLM
)
SIGNATURES = (  # also on a call
    "extra_content",  # Gemini
    "reasoning_opaque",  # GitHub Copilot
    "thought_signature",  # gateways to Gemini
)
CACHED_COUNTS = (
    "num_cached_tokens",  # Mistral
    "prompt_cache_hit_tokens",  # DeepSeek
    "cached_tokens",  # Kimi
)
# Options that servers take, though an SDK may have no parameter for them. Any other needs `extra_body`.
SERVER_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "typical_p", "repetition_penalty", "min_tokens"),  # vLLM
    *("chat_template_kwargs", "structured_outputs", "stop_token_ids", "continue_final_message"),  # vLLM
    *("repeat_penalty", "repeat_last_n", "mirostat", "grammar", "cache_prompt", "n_predict"),  # llama.cpp
    *("reasoning", "provider", "models", "transforms", "plugins", "top_a"),  # OpenRouter
    *("reasoning_format", "include_reasoning"),  # Groq
    *("random_seed", "safe_prompt", "prompt_mode"),  # Mistral
    *("thinking", "enable_thinking"),  # DeepSeek, Qwen
)

# An error inside a response of status 200 often has only a code, such as "invalid_prompt" or "image_too_large".
_BY_CODE = {
    "authentication|permission|api_key": _KEY,
    "rate_limit": _RATE,
    "overloaded": _BUSY,
    "(?i)invalid|bad.?request|too_(large|long)|context_|content_|image|policy|validation": _CONTENT,
}
_NAMES_ANSWER_FORMAT = re.compile(r"response_format|output_config|text\.format|json_schema|structured output", re.I)
_HOLD_REASONS = ("message", "msg", "error", "errors", "detail", "metadata", "raw", "title", "error_description")


class ErrorInReply(Exception):
    """An error that came in a response of status 200, and that the SDK let through."""

    def __init__(self, body: Any) -> None:
        super().__init__(body)
        self.body = body


class Failure:
    """What the server said, whichever form it chose, or what else went wrong."""

    def __init__(self, error: Exception, sdk: Any) -> None:
        self._error, self._sdk = error, sdk
        self.status: int = getattr(error, "status_code", 0)
        body = getattr(error, "body", None)
        if self.status >= 400:
            with suppress(Exception):  # OpenAI's SDK keeps only a part of the body
                body = error.response.json()  # type: ignore[attr-defined]
        self.fields = _innermost(body)
        self.reason = ": ".join(dict.fromkeys(_reasons(body))) or str(body or error)
        self._codes = " ".join(str(self.fields.get(key) or "") for key in ("code", "type", "status", "status_code"))
        said = f"{self._codes} {self.reason[:2000]}" if body else ""
        oddities = [oddity for oddity in _ODDITIES if re.search(oddity.words, said, re.IGNORECASE)]
        self.remedy = next((oddity.remedy for oddity in oddities if oddity.remedy), None)
        self._verdict = self._judge()
        self._likeliest = next((oddity.cause for oddity in oddities if oddity.cause), self._verdict)
        self.refuses_tools = self._likeliest is _NO_TOOLS
        self.names_answer_format = bool(_NAMES_ANSWER_FORMAT.search(self.reason))

    def _judge(self) -> Cause:
        """The cause by the error's status, code or class."""
        error, sdk = self._error, self._sdk
        if "insufficient_quota" in self._codes:  # OpenAI's 429 for an empty account
            return _CREDIT
        # OpenAI's and Groq's 429 for a request above a whole minute's limit has the code of any rate limit.
        if self.status == 429 and self.reason.startswith("Request too large"):
            return _CONTENT
        if self.status >= 400:
            return _by_status(self.status)
        if isinstance(error, sdk.APITimeoutError):
            return _SLOW
        # Older SDKs let the HTTP client's own error through when a stream breaks.
        is_transports = any(each.__name__ == "TransportError" for each in type(error).__mro__)
        if is_transports or isinstance(error, sdk.APIConnectionError | EOFError):
            return _LOST
        if isinstance(error, sdk.APIError | ErrorInReply):
            return _by_codes(self._codes)
        # With no key at all, the SDKs raise before they send anything, and with no error class of its own.
        if "api_key" in str(error) or isinstance(error, getattr(sdk, "CredentialsError", ())):
            return _KEY
        return _NO_REPLY

    def explained(self, model: str, key_advice: str) -> ModelError:
        where = status = ""
        if isinstance(self._error, self._sdk.APIError):  # credentials in a URL must not reach logs
            where = f" at {self._error.request.url.copy_with(userinfo=b'', query=None)}"
        if self.status >= 400:
            status = f" with status {self.status}"
        advice, verdict = self._likeliest.advice.format(key_advice=key_advice), self._verdict
        message = f"Model {model!r}{where} failed{status}: {self.reason[:500].rstrip('.')}. {advice}"
        error = ModelError(message, rejected=verdict.rejected, retryable=verdict.retryable)
        error.is_unclear = verdict.is_unclear
        return error


def is_from_llama_cpp(response: Any) -> bool:
    """Whether an SDK's stream or whole response is from llama.cpp, which drops tools that a template can't show."""
    headers = getattr(getattr(response, "response", None), "headers", {})
    return headers.get("server") == "llama.cpp" or hasattr(response, "timings")


def remedies_for(model: str) -> set[Remedy]:
    return {each.remedy for each in _ODDITIES if each.remedy and re.search(each.models, model, re.IGNORECASE)}


def _by_status(status: int) -> Cause:
    return _BY_STATUS.get(status, _CONTENT if status < 500 else _SERVER)


def _by_codes(codes: str) -> Cause:
    if status := re.search(r"\b[45]\d\d\b", codes):
        return _by_status(int(status[0]))
    return next((cause for words, cause in _BY_CODE.items() if re.search(words, codes)), _SERVER)


def _innermost(body: Any) -> dict[str, Any]:
    """The object that describes the error. Gemini wraps it in a list."""
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if not isinstance(body, dict):
        return {}
    return _innermost(body.get("error")) or body


def _reasons(body: Any) -> Iterator[str]:
    """The messages in an error's body, without the copy of the request that some servers add."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):  # a gateway passes on the provider's body as text
            if inner := list(_reasons(json.loads(body))):
                yield from inner
                return
        yield from filter(None, [body.strip()])
    elif isinstance(body, list):
        for each in body:
            yield from _reasons(each)
    elif isinstance(body, dict):
        if isinstance(body.get("loc"), list):
            yield ".".join(map(str, body["loc"]))
        for key in _HOLD_REASONS:
            yield from _reasons(body.get(key))

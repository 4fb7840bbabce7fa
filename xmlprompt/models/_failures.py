"""Turning an SDK's error into a message that says what to do."""

import re
from typing import Any

from ..messages import ModelError

_REJECTS_ROLES = re.compile(
    r"roles must alternate|developer instruction is not enabled"
    r"|\bsystem\b.{0,40}(not supported|unsupported|not allowed)|(not support|unsupported|invalid role).{0,40}\bsystem\b"
    r"|only user and assistant roles",
    re.IGNORECASE,
)
_BLAMES_THE_CONTENT = re.compile(
    r"context.(length|window|size|limit)|(?<!max_tokens is )too (long|large|big)|exceeds? .{0,40}(context|tokens|size)"
    r"|(?<![a-z])(image|pdf|file|document|media)s?(?![a-z])|content.(policy|filter|management)|flagged",
    re.IGNORECASE,
)
_NAMES_ANSWER_FORMAT = re.compile(r"response_format|output_config|text\.format|json_schema|structured output", re.I)
_CHECK_THE_KEY = "Set {key_variable} or pass api_key=, with an API key that may use this model."
_CHECK_THE_REQUEST = "Check the model's name and options, and that the conversation fits its context."
# Servers send these causes under a status that says something else.
_ADVICE_BY_WORDS = {
    r"credit|billing|insufficient.(quota|balance|funds)": "The account has no credit left: check its billing.",
    r"api.?key": _CHECK_THE_KEY,
    r"/responses|responses api": "This model needs the Responses API for that: use ResponsesModel.",
    r"--jinja|--enable-auto-tool-choice|not support (tools|tool use|function calling)": (
        "The server is not set up for native calls: turn them on there, or pass native=False."
    ),
}


class BrokenOff(Exception):
    """The server says that it gave up on a reply."""


def rejects_roles(error: Exception) -> bool:
    """Whether the server says that the model takes no system message, or needs alternating turns."""
    return _REJECTS_ROLES.search(str(error)) is not None


def rejects_answer_format(error: Exception) -> bool:
    """Whether the server names the option that constrains the answer as the cause."""
    return _NAMES_ANSWER_FORMAT.search(str(error)) is not None


def explained(error: Exception, *, sdk: Any, model: str, key_variable: str) -> ModelError:
    request = getattr(error, "request", None) if isinstance(error, sdk.APIError) else None
    # Credentials in a URL must not reach logs.
    where = f" at {request.url.copy_with(userinfo=b'', query=None)}" if request else ""
    detail, advice = str(error)[:500].rstrip("."), _advice(error, sdk)
    message = f"Model {model!r}{where} failed: {detail}. {advice.format(key_variable=key_variable)}"
    status = getattr(error, "status_code", 0)
    is_about_content = status == 413 or (status in (400, 422) and _BLAMES_THE_CONTENT.search(str(error)) is not None)
    return ModelError(message, rejected=is_about_content and advice == _CHECK_THE_REQUEST)


def _advice(error: Exception, sdk: Any) -> str:
    status = getattr(error, "status_code", 0)
    # With no key at all, the SDKs raise before they send anything, and with no error class of its own.
    no_key = not status and ("api_key" in str(error) or isinstance(error, getattr(sdk, "CredentialsError", ())))
    if no_key or status in (401, 403):
        return _CHECK_THE_KEY
    for words, advice in _ADVICE_BY_WORDS.items():
        if status not in (0, 429) and re.search(words, str(error), re.IGNORECASE):
            return advice
    if isinstance(error, sdk.APITimeoutError):
        return "Check that the server is running, or allow it more seconds with timeout=."
    if isinstance(error, sdk.APIConnectionError | EOFError):
        return "Check that the server is running and that base_url is right, then try again."
    if status == 404:
        return "Check the model's name, that the server has that model, and the path of base_url."
    if status in (402, 429):
        return "This is a rate limit or a spent quota: wait and try again, or check the account's limits."
    if 400 <= status < 500:
        return _CHECK_THE_REQUEST
    if isinstance(error, sdk.APIError | BrokenOff):
        return "The fault is the server's: try again later, or read its log."
    return "Check the model's options, and that base_url points at this kind of API."

"""`xmlprompt chat`: a conversation in the terminal."""

import logging
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress

from ..bridge import Bridge
from ..chat import Chat, Turn
from ..frontends import result_text
from ..messages import ToolCall, ToolError, ToolResult
from ..models import AnthropicModel, LocalModel, Model, ModelError, OpenAIModel, ResponsesModel
from ..registry import Registry
from ..schema import clipped, dumps, one_line
from ..tools import Context
from ._inputs import Mistake, is_offered, load_context, load_registry, require_context


class ChatFailed(Exception):
    """The last message got no answer, and the user has been told why."""


def chat(options: Namespace) -> None:
    registry = load_registry(options.target) if options.target else Registry()
    context = load_context(options.context)
    for tool in registry.tools.values():  # before a model is loaded, which is slow
        if is_offered(tool, context):
            require_context(tool, context)
    provider = options.provider or ("openai" if options.model or options.base_url else "local")
    max_rounds = (1 if provider == "local" else 8) if options.max_rounds is None else options.max_rounds
    for flag, number in (("--max-rounds", max_rounds), ("--max-tools", options.max_tools)):
        if number is not None and number < 1:
            raise Mistake(f"{flag} must be at least 1.")
    if not options.debug:  # a tool's exception is shown in its result's line
        logging.getLogger("xmlprompt").addHandler(logging.NullHandler())
    bridge = Bridge(registry, grounded=options.grounded, max_tools=options.max_tools)
    talk = Chat(_model(provider, options), bridge, system=options.system, max_rounds=max_rounds)
    has_failed = False
    with suppress(EOFError):
        while True:
            if not (message := input("you: " if sys.stdin.isatty() else "").strip()):
                continue
            try:
                _converse(talk, message, context)
            except ModelError as error:
                if options.debug:
                    raise
                print(f"xmlprompt: {_printable(one_line(error))}", file=sys.stderr)
                has_failed = True
            else:
                has_failed = False
    if has_failed:  # a script that pipes messages in must be able to tell
        raise ChatFailed


def _converse(talk: Chat, message: str, context: Context) -> None:
    turn = _show(talk.stream(message, context))
    while turn.pending:
        turn = _show(talk.stream_resume({call.id: _is_approved(call) for call in turn.pending}, context))
    if turn.status != "done":
        print(f"(the reply ended as: {turn.status})")


def _model(provider: str, options: Namespace) -> Model:
    given = {"temperature": options.temperature, "native": options.native, "cache": options.cache or None}
    settings = {name: value for name, value in given.items() if value is not None}
    if options.cache and provider != "anthropic":
        raise Mistake("--cache is for --provider anthropic. Other providers cache without being asked.")
    if provider == "local":
        if options.base_url or settings.pop("native", False):
            raise Mistake("--base-url is for a server, and so is --native; not for --provider local.")
        return LocalModel(options.model, **settings) if options.model else LocalModel(**settings)
    if not options.model:
        raise Mistake("Name the server's model with --model.")
    if options.base_url and "://" not in options.base_url:
        raise Mistake("--base-url starts with http:// or https://.")
    served = {"openai": OpenAIModel, "responses": ResponsesModel, "anthropic": AnthropicModel}
    model: Model = served[provider](options.model, base_url=options.base_url, **settings)
    return model


def _printable(text: str) -> str:
    """Control codes from a model could hide or rewrite what the user is asked to approve."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def _is_approved(call: ToolCall) -> bool:
    return input(_printable(f"Run {call.name} {dumps(call.arguments)}? [y/N] ")).strip().lower() in ("y", "yes")


def _show(events: Iterable[object]) -> Turn:
    line_end = ""
    for event in events:
        print(_printable(event) if isinstance(event, str) else line_end, end="", flush=True)
        line_end = "\n" if isinstance(event, str) else ""
        if isinstance(event, ToolCall):
            print(_printable(f"-> {event.name} {dumps(event.arguments)}"), flush=True)
        elif isinstance(event, ToolResult):
            cause = f" {event.error!r}" if event.error and not isinstance(event.error, ToolError) else ""
            print(_printable(f"<- {clipped(one_line(result_text(event) + cause), 500) or 'done'}"), flush=True)
    assert isinstance(event, Turn)
    return event

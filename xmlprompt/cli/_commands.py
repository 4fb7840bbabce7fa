"""What each command does."""

import json
import logging
import os
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import TypeVar

from ..bridge import Bridge
from ..calls import returned_result, with_report
from ..chat import Chat, Turn
from ..frontends import renderer, result_text
from ..messages import Defer, ToolCall, ToolError, ToolResult
from ..models import AnthropicModel, LocalModel, Model, ModelError, OpenAIModel, ResponsesModel
from ..registry import Registry
from ..schema import clipped, dumps, one_line, suggestion
from ..tools import Context, Tool, needs_conversation
from ._inputs import (
    Mistake,
    is_offered,
    load_arguments,
    load_context,
    load_registry,
    open_file,
    prints_diverted,
    require_context,
)

T = TypeVar("T")


_CAME_FROM = {
    "untrusted": "came from untrusted text, not from you.",
    "tool": "came from a tool's result.",
    "model": "was written by the model.",
}


def tools(options: Namespace) -> None:
    registry, context = load_registry(options.target), load_context(options.context)
    if options.instructions:
        for tool in registry.tools.values():
            is_offered(tool, context)  # for its clear error
        print(Bridge(registry).instructions(context=context))
    elif options.schemas:
        listed = [{"name": t.name, "description": t.description, "schema": t.schema} for t in registry.tools.values()]
        print(json.dumps(listed, indent=2, ensure_ascii=False))
    else:
        renderers = {name: renderer(cls) for name, cls in registry.prompts.items()}
        for kind, entries in (("tool", registry.tools), ("prompt", renderers)):
            for name, tool in entries.items():
                shape = tool.binding.shape
                fields = ", ".join(field if field in shape.required else f"{field}?" for field in shape.fields)
                options_set = {"approval": tool.approval, "conditional": tool.when, "untrusted": tool.untrusted}
                marks = "".join(f" [{word}]" for word, is_set in options_set.items() if is_set)
                summary = tool.description.partition("\n")[0]
                print(f"{kind} {name}({fields}){marks}  {summary}".rstrip())


def render(options: Namespace) -> None:
    cls = _look_up("prompt", options.name, load_registry(options.target).prompts)
    tool = renderer(cls, open_file=open_file, budget=options.budget)
    with prints_diverted():
        values = load_arguments(tool, options.json, options.set).values
        try:
            text = tool.function(**values)
        except ValueError as error:  # as when the budget is too small
            raise Mistake(str(error)) from error
    print(text)


def call(options: Namespace) -> None:
    tool, context = _look_up("tool", options.name, load_registry(options.target).tools), load_context(options.context)
    with prints_diverted():
        if not is_offered(tool, context):
            raise Mistake(f"The `when` condition of {tool.name} does not hold. Give a --context in which it does.")
        require_context(tool, context)
        checked = load_arguments(tool, options.json, options.set)
        if tool.approval and not options.approve:
            raise Mistake(f"The tool {tool.name} needs approval. To run it, add --approve.")
        try:
            value = tool.work(tool.binding.bound(checked.values, context, ToolCall(tool.name, checked.arguments))).run()
        except Defer:
            raise Mistake(
                f"The tool {tool.name} has run, and its result comes later. Only a chat can wait for it."
            ) from None
        result = with_report(*returned_result(value, tool))
    if result.ok and result.error:
        raise Mistake(f"The tool ran, but its result can't be shown. {result.error}")
    text = result_text(result)
    if not result.ok:
        raise Mistake(text or "The tool failed.")
    if text:
        print(text)


def mcp(options: Namespace) -> None:
    import asyncio

    from ..mcp import Server

    registry, context = load_registry(options.target), load_context(options.context)

    def may_serve(tool: Tool) -> bool:
        try:
            if tool.approval and not options.approve:
                raise Mistake("It needs approval; --approve serves it.")
            if needs_conversation(tool.binding.shape.schema):
                raise Mistake("It has a Grounded value, and a server never sees the conversation to check it against.")
            is_offered(tool, context)  # only to see that it can be judged: it is asked again for each request
            require_context(tool, context)
        except Mistake as reason:
            print(f"xmlprompt: Not serving {tool.name}. {reason}", file=sys.stderr)
            return False
        return True

    with prints_diverted():
        server = Server(registry, context, may_serve)
    # The SDK reads stdin in a thread that can't be interrupted, so KeyboardInterrupt would wait for the next line.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    asyncio.run(server.run(PurePath(options.target).name))


def _look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    try:
        return known[name]
    except KeyError:
        raise Mistake(f"There is no {kind} called {name!r}{suggestion(name, known)}.") from None
    except LookupError as error:  # several prompts share the name
        raise Mistake(str(error)) from None


class ChatFailed(Exception):
    """The last message got no answer, and the user has been told why."""


def chat(options: Namespace) -> None:
    registry = load_registry(options.target) if options.target else Registry()
    context = load_context(options.context)
    for tool in registry.tools.values():  # before a model is loaded, which is slow
        if is_offered(tool, context):
            require_context(tool, context)
    provider = options.provider or ("openai" if options.model or options.base_url else "local")
    max_rounds = 1 if provider == "local" and options.max_rounds is None else options.max_rounds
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
            has_failed = True  # also if the input ends before a decision
            try:
                has_failed = _converse(talk, message, context).status != "done"
            except ModelError as error:
                if options.debug:
                    raise
                print(f"xmlprompt: {_printable(one_line(error))}", file=sys.stderr)
    if has_failed:  # a script that pipes messages in must be able to tell
        raise ChatFailed


def _converse(talk: Chat, message: str, context: Context) -> Turn:
    turn = _show(talk.stream(message, context))
    while turn.pending:  # one at a time, since a denial stops the later calls
        call = turn.pending[0]
        turn = _show(talk.stream_resume({call.id: _is_approved(call, turn)}, context))
    if turn.status != "done":
        print(f"(the reply ended as: {turn.status})")
    return turn


def _model(provider: str, options: Namespace) -> Model:
    given = {"temperature": options.temperature, "native": options.native, "cache": options.cache or None}
    given["small"] = options.small or None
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


def _is_approved(call: ToolCall, turn: Turn) -> bool:
    for name, origin in turn.origins(call).items():
        if origin != "user":
            print(_printable(f"   {dumps(name)} {_CAME_FROM[origin]}"))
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

"""The `xmlprompt` command: its grammar, and what each command does. It has no Python API."""

import io
import json
import logging
import os
import re
import signal
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import PurePath
from typing import NoReturn, TypeVar

from ..bridge import Bridge
from ..calls import returned_result, with_report
from ..chat import Chat, Turn
from ..imports import import_extra
from ..messages import Defer, ToolCall, ToolError, ToolResult
from ..models import AnthropicModel, LocalModel, Model, ModelError, OpenAIModel, ResponsesModel
from ..registry import Registry
from ..schema import ArgumentError, clipped, dumps, one_line, suggestion
from ..steps import settled
from ..tools import Context, Tool
from ._inputs import (
    Mistake,
    is_offered,
    load_arguments,
    load_context,
    load_registry,
    open_file,
    prints_diverted,
    renderer,
    require_context,
    result_text,
)

T = TypeVar("T")

_CAME_FROM = {
    "untrusted": "came from untrusted text, not from you.",
    "tool": "came from a tool's result.",
    "model": "was written by the model.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe would get a code page that lacks most letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        if output := options.run(options):
            print(output)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except _ChatFailed:
        return 1
    except Exception as error:
        if options.debug:
            raise
        if isinstance(error, BrokenPipeError) and options.run is not call:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 1
        is_explained = isinstance(error, Mistake | ArgumentError | ToolError | ModelError | ImportError)
        text = str(error) if is_explained else f"{type(error).__name__}: {error} (--debug shows where)"
        print(f"xmlprompt: {one_line(text)}", file=sys.stderr)
        return 1
    return 0


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parser() -> ArgumentParser:
    parser = _Parser(prog="xmlprompt", description="Inspect, try and serve a registry's tools and prompts.")
    parser.add_argument("--version", action="version", version=f"xmlprompt {version('xmlprompt')}")
    commands = parser.add_subparsers(required=True)

    def command(run: Callable[[Namespace], str | None], summary: str) -> ArgumentParser:
        sub = commands.add_parser(run.__name__, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        target_help = "module:registry or file.py:registry; without :registry, the default registry"
        sub.add_argument("target", nargs="?" if run is chat else None, help=target_help)
        sub.add_argument("--debug", action="store_true", help="show tracebacks")
        if run is not render:
            context_help = "for Injected parameters and `when`: module:name, a .json file or JSON text"
            sub.add_argument("--context", metavar="SOURCE", help=context_help)
        return sub

    view = command(tools, "list what a registry holds").add_mutually_exclusive_group()
    view.add_argument("--schemas", action="store_true", help="print the tools with their schemas, as JSON")
    view.add_argument("--instructions", action="store_true", help="print exactly what a model is told")

    show, run_one = command(render, "print a prompt as XML"), command(call, "run one tool")
    json_help = "an object of values: a file, - for stdin, or JSON text"
    for sub, what in ((show, "prompt"), (run_one, "tool")):
        sub.add_argument("name", help=f"the {what}'s name")
        sub.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="one value; beats --json")
        sub.add_argument("--json", action="append", default=[], metavar="SOURCE", help=json_help)
    show.add_argument("--budget", type=int, metavar="TOKENS", help="cut the fields that have a priority to fit")
    run_one.add_argument("--approve", action="store_true", help="run the tool even if it needs approval")

    talk = command(chat, "talk to a model that can use the tools")
    talk.add_argument("--model", help="a served model's name; by default the embedded model is downloaded and run")
    talk.add_argument("--base-url", help="the server, such as http://localhost:11434/v1")
    providers = ["openai", "responses", "anthropic", "local"]
    talk.add_argument("--provider", choices=providers, help="openai if --model is given")
    native_help = "use the server's own tool calling; by default, wherever it has one"
    talk.add_argument("--native", action=BooleanOptionalAction, help=native_help)
    talk.add_argument("--cache", action="store_true", help="ask Anthropic to cache the prompt")
    talk.add_argument("--small", action="store_true", help="check and guide a small model; a local one always is")
    talk.add_argument("--grounded", action="store_true", help="run no call with a value that nobody gave")
    talk.add_argument("--max-tools", type=int, metavar="N", help="list only the N best matches of many tools")
    talk.add_argument("--system", metavar="TEXT", help="the system prompt")
    talk.add_argument("--temperature", type=float, help="by default, the model's own")
    talk.add_argument("--max-rounds", type=int, metavar="N", help="rounds of calls before it must answer; 1 if local")

    serve = command(mcp, "serve tools and prompts over MCP, on stdin and stdout")
    serve.add_argument("--approve", action="store_true", help="also serve tools that need approval; they run unasked")
    return parser


@prints_diverted()
def tools(options: Namespace) -> str:
    registry, context = load_registry(options.target), load_context(options.context)
    if options.instructions:
        for tool in registry.tools.values():
            is_offered(tool, context)  # for its clear error
        return Bridge(registry).instructions(context=context)
    if options.schemas:
        listed = [{"name": t.name, "description": t.description, "schema": t.schema} for t in registry.tools.values()]
        return json.dumps(listed, indent=2, ensure_ascii=False)
    lines = [_summary(f"tool {name}", tool) for name, tool in registry.tools.items()]
    lines += [_summary(f"prompt {name}", renderer(cls)) for name, cls in registry.prompts.items()]
    return "\n".join(lines)


def _summary(title: str, tool: Tool) -> str:
    shape = tool.binding.shape
    fields = ", ".join(field if field in shape.required else f"{field}?" for field in shape.fields)
    options = {"approval": tool.approval, "conditional": tool.when, "untrusted": tool.untrusted}
    marks = "".join(f" [{word}]" for word, is_set in options.items() if is_set)
    first_line = tool.description.partition("\n")[0]
    return f"{title}({fields}){marks}  {first_line}".rstrip()


@prints_diverted()
def render(options: Namespace) -> str:
    cls = _look_up("prompt", options.name, load_registry(options.target).prompts)
    tool = renderer(cls, open_file=open_file, budget=options.budget)
    values = load_arguments(tool, options.json, options.set).values
    try:
        return str(tool.function(**values))
    except ValueError as error:  # as when the budget is too small
        raise Mistake(str(error)) from error


@prints_diverted()
def call(options: Namespace) -> str:
    tool, context = _look_up("tool", options.name, load_registry(options.target).tools), load_context(options.context)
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
    if not result.ok:
        raise Mistake(result_text(result) or "The tool failed.")
    if result.error:
        raise Mistake(f"The tool ran, but its result can't be shown. {result.error}")
    return result_text(result)


def _look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    try:
        return known[name]
    except KeyError:
        raise Mistake(f"There is no {kind} called {name!r}{suggestion(name, known)}.") from None
    except LookupError as error:  # several prompts share the name
        raise Mistake(str(error)) from None


def mcp(options: Namespace) -> None:
    with prints_diverted():
        registry, context = load_registry(options.target), load_context(options.context)
        import_extra("mcp", extra="mcp")
        from ._server import Server

        server = Server(registry, context, approve=options.approve)
    # The SDK reads stdin in a thread that can't be interrupted, so KeyboardInterrupt would wait for the next line.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    settled(server.run(PurePath(options.target).name))


class _ChatFailed(Exception):
    """The last message got no answer, and the user has been told why."""


def chat(options: Namespace) -> None:
    with prints_diverted():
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
        raise _ChatFailed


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

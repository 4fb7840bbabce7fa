"""The `xmlprompt` command: its grammar, and how it ends. It has no Python API."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import NoReturn

from ..messages import ToolError
from ..models import ModelError
from ..schema import ArgumentError, one_line
from . import _commands
from ._inputs import Mistake


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe would get a code page that lacks most letters
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except _commands.ChatFailed:
        return 1
    except Exception as error:
        if options.debug:
            raise
        if isinstance(error, BrokenPipeError) and options.run is not _commands.call:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 1
        is_explained = isinstance(error, Mistake | ArgumentError | ToolError | ModelError | ImportError)
        text = str(error) if is_explained else f"{type(error).__name__}: {error} (--debug shows where)"
        print(f"xmlprompt: {one_line(text)}", file=sys.stderr)
        return 1
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="xmlprompt", description="Inspect, try and serve a registry's tools and prompts.")
    parser.add_argument("--version", action="version", version=f"xmlprompt {version('xmlprompt')}")
    commands = parser.add_subparsers(required=True)

    def command(run: Callable[[argparse.Namespace], None], summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        target_help = "module:registry or file.py:registry; without :registry, the default registry"
        sub.add_argument("target", nargs="?" if run is _commands.chat else None, help=target_help)
        sub.add_argument("--debug", action="store_true", help="show tracebacks")
        if run is not _commands.render:
            context_help = "for Injected parameters and `when`: module:name, a .json file or JSON text"
            sub.add_argument("--context", metavar="SOURCE", help=context_help)
        return sub

    view = command(_commands.tools, "list what a registry holds").add_mutually_exclusive_group()
    view.add_argument("--schemas", action="store_true", help="print the tools with their schemas, as JSON")
    view.add_argument("--instructions", action="store_true", help="print exactly what a model is told")

    render, call = command(_commands.render, "print a prompt as XML"), command(_commands.call, "run one tool")
    for sub, what in ((render, "prompt"), (call, "tool")):
        sub.add_argument("name", help=f"the {what}'s name")
        sub.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="one value; beats --json")
        sub.add_argument(
            "--json",
            action="append",
            default=[],
            metavar="SOURCE",
            help="an object of values: a file, - for stdin, or JSON text",
        )
    render.add_argument("--budget", type=int, metavar="TOKENS", help="cut the fields that have a priority to fit")
    call.add_argument("--approve", action="store_true", help="run the tool even if it needs approval")

    talk = command(_commands.chat, "talk to a model that can use the tools")
    talk.add_argument("--model", help="a served model's name; by default the embedded model is downloaded and run")
    talk.add_argument("--base-url", help="the server, such as http://localhost:11434/v1")
    providers = ["openai", "responses", "anthropic", "local"]
    talk.add_argument("--provider", choices=providers, help="openai if --model is given")
    native_help = "use the server's own tool calling; by default, wherever it has one"
    talk.add_argument("--native", action=argparse.BooleanOptionalAction, help=native_help)
    talk.add_argument("--cache", action="store_true", help="ask Anthropic to cache the prompt")
    talk.add_argument("--small", action="store_true", help="check and guide a small model; a local one always is")
    talk.add_argument("--grounded", action="store_true", help="run no call with a value that nobody gave")
    talk.add_argument("--max-tools", type=int, metavar="N", help="list only the N best matches of many tools")
    talk.add_argument("--system", metavar="TEXT", help="the system prompt")
    talk.add_argument("--temperature", type=float, help="by default, the model's own")
    talk.add_argument("--max-rounds", type=int, metavar="N", help="rounds of calls before it must answer; 1 if local")

    serve = command(_commands.mcp, "serve tools and prompts over MCP, on stdin and stdout")
    serve.add_argument("--approve", action="store_true", help="also serve tools that need approval; they run unasked")
    return parser

"""The commands other than `chat`."""

import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import PurePath
from typing import TypeVar

from .. import prompts
from ..bridge import Bridge
from ..frontends import renderer, result_text
from ..messages import ToolResult
from ..schema import suggestion
from ..tools import Tool, needs_conversation
from ._files import file_fields, with_files
from ._inputs import Mistake, is_offered, load_arguments, load_context, load_registry, prints_diverted, require_context

T = TypeVar("T")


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
                shape = tool._shape
                fields = ", ".join(field if field in shape.required else f"{field}?" for field in shape.fields)
                marks = " [approval]" * bool(tool.approval) + " [conditional]" * bool(tool.when)
                summary = tool.description.partition("\n")[0]
                print(f"{kind} {name}({fields}){marks}  {summary}".rstrip())


def render(options: Namespace) -> None:
    cls = _look_up("prompt", options.name, load_registry(options.target).prompts)
    tool, files = renderer(cls), file_fields(cls)
    with prints_diverted():
        values = tool._decode(load_arguments(tool, options.json, options.set, repeatable=files))
        filled = cls(**with_files(values, files))
        try:
            text = prompts.render(filled, budget=options.budget)
        except ValueError as error:  # as when the budget is too small
            raise Mistake(str(error)) from error
    print(text)


def call(options: Namespace) -> None:
    tool, context = _look_up("tool", options.name, load_registry(options.target).tools), load_context(options.context)
    with prints_diverted():
        if not is_offered(tool, context):
            raise Mistake(f"The `when` condition of {tool.name} does not hold. Give a --context in which it does.")
        require_context(tool, context)
        arguments = load_arguments(tool, options.json, options.set)
        if tool.approval and not options.approve:
            raise Mistake(f"The tool {tool.name} needs approval. To run it, add --approve.")
        value = tool.call(arguments, context)
        result = value if isinstance(value, ToolResult) else ToolResult(data=value)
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
            if needs_conversation(tool._shape.schema):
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

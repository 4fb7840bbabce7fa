"""What the commands and the MCP server share: from text to a registry, a context or values, and a result to text."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from inspect import Parameter, Signature
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from ..calls import Checked, coerce, report_of, validate
from ..fields import is_shown
from ..files import File
from ..hints import Scope, declarations, substitute
from ..limits import Limits
from ..messages import ToolResult
from ..prompts import render
from ..reader import Names, Repeated, Text
from ..registry import Registry, default_registry
from ..schema import ArgumentError, as_text, read_float
from ..steps import settled
from ..tools import Audience, Compiler, Context, Tool, class_summary, signature_of


class Mistake(Exception):
    """Its message says all that the user needs."""


def load_registry(target: str) -> Registry:
    module, name = _imported(target)
    registry = getattr(module, name, None) if name else default_registry
    if isinstance(registry, Registry) and (name or registry.tools or registry.prompts):
        return registry
    source = target.removesuffix(f":{name}")
    known = [f"{source}:{key}" for key, value in vars(module).items() if isinstance(value, Registry)]
    problem = f"{source} adds nothing to the default registry."
    if name:
        problem = f"{source} has no Registry called {name!r}."
    if known:
        problem += f" Try {' or '.join(known)}."
    raise Mistake(problem)


def load_context(source: str | None) -> Context:
    if source is None:
        return {}
    if source.lower().endswith(".json") or source.lstrip().startswith("{"):
        return _json_object(source)
    module, name = _imported(source)
    found = getattr(module, name, None)
    context = settled(found()) if callable(found) else found
    if not isinstance(context, Mapping):
        raise Mistake(f"--context {source} is no dict, nor a function that returns one. Write it as module:name.")
    return context


def load_arguments(tool: Tool, sources: list[str], settings: list[str]) -> Checked:
    given: dict[str, Repeated] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise Mistake(f"--set takes NAME=VALUE, not {setting!r}.")
        given.setdefault(name, Repeated()).append(Text(value))
    values = {key: value for source in sources for key, value in _json_object(source).items()}
    for name, texts in given.items():
        field = tool.binding.shape.fields.get(name)
        is_list = field and {option.type for option in field.options} - {"null"} == {"array"}
        is_item = is_list and not re.fullmatch(r"(?s)\s*\[.*\]\s*|null", texts[0])
        values[name] = texts if is_item or len(texts) > 1 else texts[0]
    checked = fitted(tool, values)
    names = Names(checked.arguments)
    if dropped := [name for name in given if not names.find(name)]:  # as when a shell variable is not set
        raise Mistake(f"--set gives {dropped[0]} no value. Leave the flag out to get the default.")
    return checked


def fitted(tool: Tool, values: dict[str, Any]) -> Checked:
    """The values decoded as the tool's arguments, with text converted where the type says so. Raises ArgumentError."""
    checked = validate(tool, coerce(values, tool.binding.shape.options, Limits()))
    if checked.faults:
        raise ArgumentError(checked.faults)
    return checked


def renderer(cls: type, *, open_file: Callable[[str], File] | None = None, budget: int | None = None) -> Tool:
    """A tool that takes a prompt's fields and returns its XML. With `open_file`, a File is given as its path."""
    summary, notes = class_summary(cls)
    audience = Audience(from_text={File: open_file} if open_file else {})

    def typed(field: Parameter) -> Parameter:
        annotation, scope, variables = [*declarations(cls, field.name), (field.annotation, Scope(cls), {})][0]
        hint = Any  # a prompt may hold types that a tool can't take; those get the value as it comes
        with suppress(NameError, TypeError):
            resolved = substitute(scope.resolve(annotation), variables)
            Compiler(audience).compile(resolved, scope)
            hint = resolved
        return field.replace(annotation=Annotated[hint, audience, notes.get(field.name)], kind=field.KEYWORD_ONLY)

    def fill(**values: Any) -> str:
        return render(cls(**values), budget=budget)

    named = [f for f in signature_of(cls).parameters.values() if f.kind not in (f.VAR_POSITIONAL, f.VAR_KEYWORD)]
    offered = [f for f in named if f.default is f.empty or is_shown(cls, f.name)]
    vars(fill)["__signature__"] = Signature([typed(field) for field in offered])
    return Tool(fill, description=summary)


def result_text(result: ToolResult) -> str:
    """The message, then the data: text as it is, and anything else as JSON."""
    data = report_of(result).data  # the bridge may have used up a generator in the data
    return "\n".join(filter(None, [result.message, "" if data is None else as_text(data)]))


def is_offered(tool: Tool, context: Context) -> bool:
    try:
        return tool.is_offered(context)
    except KeyError as error:
        raise Mistake(f"The `when` condition of {tool.name} needs {error}: give it with --context.") from error


def require_context(tool: Tool, context: Context) -> None:
    if absent := tool.binding.missing_from(context):
        raise Mistake(f"The tool {tool.name} needs {' and '.join(absent)} from --context.")


@contextmanager
def prints_diverted() -> Iterator[None]:
    """Keeps stdout for the command's own output, also from the user's subprocesses and C libraries."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _imported(target: str) -> tuple[ModuleType, str]:
    """The module of a target, and the name after its colon."""
    found = re.fullmatch(r"(.+):(\w+)", target)
    source, name = found.groups() if found else (target, "")
    path, module_name = Path(f"{source}.py").absolute(), source
    if source.endswith(".py"):
        path = Path(source).absolute()
        if not path.is_file():
            raise Mistake(f"There is no file {source}.")
        module_name = path.stem
    sys.path.insert(0, str(path.parent))
    try:
        module = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise Mistake(f"Could not import {source}: {type(error).__name__}: {error}") from error
    names_file = path.is_file() and not Path(source).is_dir()
    if names_file and Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise Mistake(f"Another module is already called {path.stem}. Rename {path.name}.")
    return module, name


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is given twice")
    return dict(pairs)


def _json_object(source: str) -> dict[str, Any]:
    try:
        data: str | bytes = source
        if not source.lstrip().startswith("{"):  # from bytes, json itself reads a BOM and UTF-16
            data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        value = json.loads(data, object_pairs_hook=_without_repeats, parse_float=read_float)
    except (OSError, ValueError) as error:
        raise Mistake(f"Could not read JSON from {source}: {getattr(error, 'strerror', error)}") from error
    if not isinstance(value, dict):
        raise Mistake(f"{source} must hold a JSON object, with a key for each value.")
    return value


def open_file(path: str) -> File:
    """Only the command line opens paths: a remote client must not name our files."""
    try:
        return File(path)
    except (OSError, ValueError) as error:
        raise ValueError(f"could not use {path}: {getattr(error, 'strerror', error)}") from error

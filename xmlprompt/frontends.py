"""What the command line and the MCP server share: values that come as text, and results that leave as text."""

from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Annotated, Any

from .calls import Checked, coerce, report_of, validate
from .fields import is_shown
from .files import File
from .hints import Scope, declarations, substitute
from .limits import Limits
from .messages import ToolResult
from .prompts import render
from .schema import ArgumentError, as_text
from .tools import Audience, Compiler, Tool, class_summary, signature_of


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

"""What the command line and the MCP server share: values that come as text, and results that leave as text."""

from contextlib import suppress
from inspect import Parameter, Signature
from typing import Annotated, Any

from .calls import Checked, coerce, report_of, validate
from .hints import Scope, own_annotations
from .limits import Limits
from .messages import ToolResult
from .prompts import render
from .schema import ArgumentError, as_text
from .tools import Compiler, Tool, class_summary, signature_of


def fitted(tool: Tool, values: dict[str, Any]) -> Checked:
    """The values decoded as the tool's arguments, with text converted where the type says so. Raises ArgumentError."""
    checked = validate(tool, coerce(values, tool.binding.shape.options, Limits()))
    if checked.faults:
        raise ArgumentError(checked.faults)
    return checked


def renderer(cls: type) -> Tool:
    """A tool that takes a prompt's fields and returns its XML."""
    summary, notes = class_summary(cls)

    def typed(field: Parameter) -> Parameter:
        scope = Scope(next((base for base in cls.__mro__ if field.name in own_annotations(base)), cls))
        hint = Any  # a prompt may hold types that a tool can't take; those get the value as it comes
        with suppress(NameError, TypeError):
            Compiler().compile(resolved := scope.resolve(field.annotation), scope)
            hint = resolved
        annotation = Annotated[hint, notes[field.name]] if field.name in notes else hint
        return field.replace(annotation=annotation, kind=field.KEYWORD_ONLY)

    def fill(**values: Any) -> str:
        return render(cls(**values))

    named = [f for f in signature_of(cls).parameters.values() if f.kind not in (f.VAR_POSITIONAL, f.VAR_KEYWORD)]
    vars(fill)["__signature__"] = Signature([typed(field) for field in named])
    return Tool(fill, description=summary)


def result_text(result: ToolResult) -> str:
    """The message, then the data: text as it is, and anything else as JSON."""
    data = report_of(result).data  # the bridge may have used up a generator in the data
    return "\n".join(filter(None, [result.message, "" if data is None else as_text(data)]))

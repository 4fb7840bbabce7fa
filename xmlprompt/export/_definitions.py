"""Tools as each API's `tools` parameter takes them."""

import re
from copy import deepcopy
from typing import Any, Literal

from ..registry import Registry
from ..schema import ANTHROPIC, OPENAI, Provider, Strict, object_root, portable
from ..tools import Context


def to_openai(
    registry: Registry,
    *,
    api: Literal["chat", "responses"] = "chat",
    strict: bool = False,
    context: Context | None = None,
) -> list[Any]:
    """The `tools` of an OpenAI request. Raises ValueError for a name or schema that OpenAI can't take.

    Args:
        registry: The tools.
        api: "chat" for Chat Completions, or "responses".
        strict: Whether OpenAI holds the model to the schemas. They are rewritten in the subset that this allows.
        context: For `when` conditions.
    """
    if api not in ("chat", "responses"):
        raise ValueError(f'api is "chat" or "responses", not {api!r}.')
    functions = _definitions(registry, OPENAI, "parameters", strict, context)
    if api == "responses":
        return [{"type": "function", **function, "strict": strict} for function in functions]
    return [{"type": "function", "function": function} for function in functions]


def to_anthropic(registry: Registry, *, strict: bool = False, context: Context | None = None) -> list[Any]:
    """The `tools` of an Anthropic request. Raises ValueError for a name or schema that Anthropic can't take.

    Args:
        registry: The tools.
        strict: Whether Anthropic holds the model to the schemas. They are rewritten in the subset that this allows.
        context: For `when` conditions.
    """
    return _definitions(registry, ANTHROPIC, "input_schema", strict, context)


def _definitions(
    registry: Registry, provider: Provider, schema_key: str, strict: bool, context: Context | None
) -> list[dict[str, Any]]:
    definitions = []
    for name, tool in registry._offered(context).items():
        try:
            if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{provider.name_length}}}", name):
                allowed = f"at most {provider.name_length} ASCII letters, digits, _ and -"
                raise ValueError(f"a name is {allowed}. Rename it with name=..., or change its prefix")
            schema = Strict(provider).document(tool.schema) if strict else object_root(portable(tool.schema))
        except ValueError as error:
            raise ValueError(f"{provider.name} can't take the tool {name!r}: {error}.") from None
        definition = {"name": name, "description": tool.description, schema_key: deepcopy(schema)}
        definitions.append({**definition, "strict": True} if strict else definition)
    return definitions

"""What our server says of a tool's results, and a result as the content of an answer."""

import logging
from typing import Any
from urllib.parse import quote

from ..bridge import for_model
from ..files import File
from ..frontends import result_text
from ..hints import Scope
from ..messages import ToolResult
from ..schema import Schema
from ..tools import Compiler, Tool, definition_of, signature_of
from ..values import is_pydantic_model
from ._content import UNFIT_RESULT


def output_schema(tool: Tool) -> Schema | None:
    """The fields of the record that the tool is annotated to return, if it is."""
    scope, compiler = Scope(definition_of(tool._function)[0]), Compiler()
    try:
        hint = scope.resolve(signature_of(tool._function).return_annotation)
        if isinstance(hint, type) and is_pydantic_model(hint):
            schema = hint.model_json_schema(mode="serialization")  # type: ignore[attr-defined]
        else:
            schema = {**compiler.compile(hint, scope).schema, "$defs": compiler.definitions}
    except Exception:  # nothing else reads a return annotation, so it may be anything
        return None
    if "$ref" in schema:
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    is_record = hint is not ToolResult and schema.get("type") == "object" and schema.get("properties")
    return _names_and_types(schema) if is_record else None


def _names_and_types(schema: Any) -> Any:
    """Leaves out the rules, which nothing enforces on a result, though a client would refuse one that broke them."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: schema[key] for key in ("type", "description", "enum", "$ref") if key in schema}
    for key in ("properties", "$defs"):
        if schema.get(key):
            kept[key] = {name: _names_and_types(part) for name, part in schema[key].items()}
    if "items" in schema and "prefixItems" not in schema:
        kept["items"] = _names_and_types(schema["items"])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = [_names_and_types(option) for option in options]
    return kept


def write_result(result: ToolResult, schema: Schema | None) -> dict[str, Any]:
    """The fields of the SDK's `CallToolResult`."""
    _, (data, files) = for_model(result)
    text = result_text(result)
    items: Any = result.data if isinstance(result.data, list | tuple) else [result.data]
    is_sequence = files and all(isinstance(item, str | File) for item in items)
    parts: list[str | File] = [result.message, *items] if is_sequence else [text, *files]
    fields = {"content": [content_block(part) for part in parts if part], "is_error": not result.ok}
    # Clients may read only the structured form, so it is sent only where it says all that the text does.
    is_whole = isinstance(data, dict) and not result.message and _encodable(text) == text
    if result.ok and is_whole and _fits(data, schema):
        fields["structured_content"] = data
    elif result.ok and schema:  # a tool with an output schema must send something that fits it
        logging.getLogger("xmlprompt").warning("The result of %s does not fit its return type.", result.call.name)
        fields["structured_content"] = {UNFIT_RESULT: data if is_whole else _encodable(text)}
    return fields


def content_block(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": _encodable(part)}
    if part.media_type.startswith("image/"):
        return {"type": "image", "data": part.base64(), "mime_type": part.media_type}
    uri = f"attachment:///{quote(_encodable(part.name))}"
    return {"type": "resource", "resource": {"uri": uri, "blob": part.base64(), "mime_type": part.media_type}}


def _fits(data: Any, schema: Schema | None) -> bool:
    if schema is None:
        return True
    from jsonschema import Draft202012Validator

    return Draft202012Validator(schema).is_valid(data)


def _encodable(text: str) -> str:
    """A lone surrogate, as in an undecodable file name, can't be sent."""
    return text.encode(errors="backslashreplace").decode()

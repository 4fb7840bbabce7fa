"""The `Grounded` marker, and the keyword that carries it in a tool's schema. The bridge does the checking."""

from collections.abc import Iterable
from typing import Any

GROUNDED_KEYWORD = "x-grounded"


class Grounded:
    """Marks a value that must come from the user, the system prompt or a tool's result: `Annotated[str, Grounded]`.

    Args:
        checked: False exempts a value that the model has to write or work out, such as a message's body, from
            `Bridge(grounded=True)` and from a mark on the object that holds it.
    """

    def __init__(self, checked: bool = True) -> None:
        if not isinstance(checked, bool):
            raise TypeError(f"Grounded() takes True or False, not {checked!r}. Write Annotated[str, Grounded].")
        self.checked = checked

    def __repr__(self) -> str:
        return f"Grounded({self.checked})"


def grounded_keyword(metadata: Iterable[Any]) -> dict[str, bool]:
    """The schema keyword for the last marker in an `Annotated`, if it has one."""
    items = (Grounded() if item is Grounded else item for item in metadata)
    marks = [item.checked for item in items if isinstance(item, Grounded)]
    return {GROUNDED_KEYWORD: marks[-1]} if marks else {}


def without_marks(schema: Any) -> Any:
    """A copy of the schema to publish. The keyword is ours, and some providers refuse one that they don't know."""
    if isinstance(schema, dict):
        kept = (key for key in schema if key != GROUNDED_KEYWORD or not isinstance(schema[key], bool))
        return {key: without_marks(schema[key]) for key in kept}
    return [without_marks(item) for item in schema] if isinstance(schema, list) else schema


def has_marks(schema: Any) -> bool:
    return bool(without_marks(schema) != schema)


def needs_conversation(schema: Any) -> bool:
    """Whether any mark asks for a check. One that only exempts a value does not."""
    if isinstance(schema, dict):
        return schema.get(GROUNDED_KEYWORD) is True or any(map(needs_conversation, schema.values()))
    return isinstance(schema, list) and any(map(needs_conversation, schema))

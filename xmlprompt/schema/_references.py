"""What a `$ref` points to inside its own document."""

from typing import Any

from ._drafts import Schema, subschemas


class References:
    def __init__(self, root: Schema) -> None:
        self._targets: dict[str, Schema] = {"": root}
        self._bases: dict[int, str] = {}
        self._is_old_draft = "/draft-0" in str(root.get("$schema"))  # which ignores an id beside a $ref
        self._index(root, "")

    def follow(self, holder: Schema, reference: str) -> Schema | bool | None:
        """The target of a reference that stands in `holder`; None if it is not in the document."""
        from urllib.parse import unquote

        address = _joined(self._bases.get(id(holder), ""), reference)
        resource, _, pointer = address.partition("#")
        if pointer and not pointer.startswith("/"):
            return self._targets.get(address)
        target: Any = self._targets.get(resource)
        try:
            for step in unquote(pointer).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return target if isinstance(target, dict | bool) else None

    def _index(self, schema: Schema, base: str) -> None:
        if isinstance(name := schema.get("$id", schema.get("id")), str) and not (
            self._is_old_draft and "$ref" in schema
        ):
            address = _joined(base, name).removesuffix("#")
            self._targets.setdefault(address, schema)
            base = address.partition("#")[0]
        if anchor := schema.get("$anchor") or schema.get("$dynamicAnchor"):
            self._targets.setdefault(f"{base}#{anchor}", schema)
        self._bases[id(schema)] = base
        for part in subschemas(schema):
            self._index(part, base)


def _joined(base: str, reference: str) -> str:
    from urllib.parse import urljoin

    return base + reference if reference.startswith("#") else urljoin(base, reference)

"""Values to XML."""

from collections.abc import Callable
from typing import Any

from ..files import File
from ._options import Cut, Escape, check_options, class_options
from ._walk import Fault, PlacedFile, Walk
from ._writers import RootTag, writer_for

_DEFAULT_ROOT = RootTag("prompt")


def render(
    value: object,
    *,
    root: str | None = None,
    indent: int | str | None = None,
    omit_empty: bool | None = None,
    escape: Escape | None = None,
    strict: bool | None = None,
    budget: int | None = None,
    count: Callable[[str], float] | None = None,
    on_cut: Callable[[Cut], object] | None = None,
) -> str:
    """Render a prompt, or any other value, as XML. An option given here overrides the prompt class's.

    Args:
        value: What to render.
        root: The outermost tag; `prompt` by default.
        indent: Spaces a level, or the whitespace itself; 2 by default.
        omit_empty: Leave out elements that hold nothing.
        escape: `"full"`, the default, escapes `< & > " '`; `"minimal"` only what XML needs; `"cdata"` puts text
            that has `<` or `&` in a CDATA section.
        strict: Refuse a value that has no rendering, instead of writing an empty element or a note.
        budget: The most tokens that the XML may have. Fields that have an `Xml(priority=...)` are cut to fit.
        count: Gives the number of tokens in a text. By default, a cautious estimate.
        on_cut: Is called with a `Cut` for each value that the budget shortened.

    Raises:
        TypeError: For a table whose rows are no records and, with `strict`, for a value that has no rendering.
        ValueError: For a bad option, values nested more than 100 levels deep, or a prompt that is over its budget
            even with everything cut that may be.
    """
    given = {
        "root": root, "indent": indent, "omit_empty": omit_empty, "escape": escape, "strict": strict,
        "budget": budget, "count": count, "on_cut": on_cut,
    }  # fmt: skip
    call = {option: setting for option, setting in given.items() if setting is not None}
    if call:
        check_options(call)
    xml, walk = _write(value, call, {})
    return walk.expand(xml)


def render_parts(value: object, *, count: Callable[[str], float] | None = None) -> tuple[str | File, ...]:
    """The XML that `render` gives, split around its files. `count` serves a class that has none of its own."""
    xml, walk = _write(value, {}, {} if count is None else {"count": count})
    parts = walk.split(walk.expand(xml, keep_files=True))
    return tuple(part.file if isinstance(part, PlacedFile) else str(part) for part in parts)


def _write(value: object, call: dict[str, Any], defaults: dict[str, Any]) -> tuple[str, Walk]:
    """The XML, cut to its budget, and the walk that holds its pieces."""
    own = class_options(type(value)) or {}
    for option in ("root", "budget"):
        if option in own:
            call.setdefault(option, own[option])
    tag, walk = RootTag(call["root"]) if "root" in call else _DEFAULT_ROOT, Walk(call, defaults)
    try:
        xml = writer_for(type(value))(value, tag, "\n", walk)[1:] or tag.start + tag.end
        if walk.pieces or walk.budgeted:
            _finish(xml, walk.styled(own))
    except Fault as fault:
        raise fault.at(value) from None
    return xml, walk


def _finish(xml: str, walk: Walk) -> None:
    if walk.budgeted or not all(isinstance(piece, PlacedFile) for piece in walk.pieces):
        from ._budget import fit, report_cuts

        if walk.budgeted:
            fit(xml, walk.options["budget"], walk)
        report_cuts(xml, walk)

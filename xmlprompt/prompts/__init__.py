"""Prompts: classes whose fields render as XML."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ._make import make_prompt
from ._options import Cut, PromptOptions, Xml, class_options
from ._render import render, render_parts
from ._replay import replay
from ._tokens import estimate_tokens

if TYPE_CHECKING:
    from ._general import GeneralPrompt
else:
    __getattr__ = on_first_use(__name__, GeneralPrompt="._general")

__all__ = [
    "Cut",
    "GeneralPrompt",
    "PromptOptions",
    "Xml",
    "class_options",
    "estimate_tokens",
    "make_prompt",
    "render",
    "render_parts",
    "replay",
]

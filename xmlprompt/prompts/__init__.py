"""Prompts: classes whose fields render as XML."""

from typing import TYPE_CHECKING

from ..imports import on_first_use
from ._define import make_prompt
from ._style import Cut, PromptOptions, class_options
from ._write import render, render_parts

if TYPE_CHECKING:
    from ._budget import estimate_tokens
    from ._general import GeneralPrompt
else:
    __getattr__ = on_first_use(__name__, GeneralPrompt="._general", estimate_tokens="._budget")

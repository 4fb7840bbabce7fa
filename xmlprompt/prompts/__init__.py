"""Prompts: classes whose fields render as XML."""

from ._make import make_prompt
from ._options import PromptOptions, Xml, is_prompt
from ._render import render

__all__ = ["PromptOptions", "Xml", "is_prompt", "make_prompt", "render"]

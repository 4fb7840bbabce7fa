"""Prompts: classes whose fields render as XML."""

from ._make import make_prompt
from ._options import PromptOptions, Xml
from ._render import render

__all__ = ["PromptOptions", "Xml", "make_prompt", "render"]

"""Prompts: classes whose fields render as XML."""

from ._general import GeneralPrompt
from ._make import make_prompt
from ._options import PromptOptions, Xml, is_prompt
from ._render import render

__all__ = ["GeneralPrompt", "PromptOptions", "Xml", "is_prompt", "make_prompt", "render"]

"""Prompts: classes whose fields render as XML."""

from ._options import Xml
from ._render import render

__all__ = ["Xml", "render"]

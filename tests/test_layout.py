"""The package's imports point one way, and no package reaches into another's private modules."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import xmlprompt

ROOT = Path(xmlprompt.__file__).parent


def imports():
    """Each import within the library, also inside functions, as two lists of names below `xmlprompt`."""
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = resolve_name("." * node.level + (node.module or ""), ".".join(["xmlprompt", *parts[:-1]]))
                for alias in node.names:
                    yield parts, tuple(f"{module}.{alias.name}".split(".")[1:])


def test_packages_import_each_other_in_no_circle():
    graph = TopologicalSorter()
    for source, target in imports():
        if source[0] != target[0]:
            graph.add(source[0], target[0])
    order = list(graph.static_order())
    assert order.index("reader") < order.index("bridge") < order.index("chat")


def test_a_package_uses_another_only_through_its_init():
    crossing = [(source, target) for source, target in imports() if source[0] != target[0]]
    assert crossing
    assert [pair for pair in crossing if any(name.startswith("_") for name in pair[1][1:])] == []

"""The package's imports point one way, and no package reaches into another's private modules."""

import ast
import re
from collections import defaultdict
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
    assert order.index("reader") < order.index("calls") < order.index("chat")


def test_a_package_uses_another_only_through_its_init():
    crossing = [(source, target) for source, target in imports() if source[0] != target[0]]
    assert crossing
    assert [pair for pair in crossing if any(name.startswith("_") for name in pair[1][1:])] == []


def test_no_modules_import_each_other_in_a_circle():
    modules = {path.relative_to(ROOT).with_suffix("").parts for path in ROOT.rglob("*.py")}
    graph = TopologicalSorter()
    for source, target in imports():
        graph.add(source, next(each for each in (target, target[:-1], (*target[:-1], "__init__")) if each in modules))
    assert len(list(graph.static_order())) > 50


def test_no_package_reads_the_private_members_of_another():
    defined, used = defaultdict(set), []
    for path in ROOT.rglob("*.py"):
        package = path.relative_to(ROOT).parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined[node.name].add(package)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                defined[node.target.id].add(package)
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                if ast.unparse(node.value) == "self":
                    defined[node.attr].add(package)
                else:
                    used.append((package, node.attr))
    foreign = {(package, name) for package, name in used if defined[name] and package not in defined[name]}
    assert {pair for pair in foreign if pair[1] != "_fields"} == set()  # that one is NamedTuple's

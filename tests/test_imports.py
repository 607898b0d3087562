"""No import circles. Imports inside functions or under TYPE_CHECKING count too."""

import ast
import re
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"otdist": "otdist", "otdist_pipelines": "pipelines"}


@pytest.fixture(scope="module")
def imports():
    """For each module, the modules of this project that it imports. A package is its `__init__`."""
    trees = defaultdict(list)
    for package, folder in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py*"):
            if path.suffix in (".py", ".pyi"):
                module = ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts])
                trees[module] += ast.walk(ast.parse(path.read_bytes()))

    def named(node, importer):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package_of(importer))
            for alias in node.names:
                inner = f"{source}.{alias.name}"
                yield inner if inner in trees or f"{inner}.__init__" in trees else source

    return {
        module: {
            found
            for node in nodes
            for name in named(node, module)
            for found in (name, f"{name}.__init__")
            if found in trees
        }
        for module, nodes in trees.items()
    }


def package_of(module):
    return module.rpartition(".")[0]


def subpackage(module, package):
    first, inside, _ = module.removeprefix(f"{package}.").partition(".")
    return first if inside and module.startswith(f"{package}.") else None


def test_no_circle_between_packages(imports):
    assert "otdist_pipelines.planning.plan" in imports["otdist_pipelines.jobs.ingest.__init__"]
    for package in set(map(package_of, imports)):
        graph = defaultdict(set)
        for module, imported in imports.items():
            if part := subpackage(module, package):
                graph[part] |= {subpackage(each, package) for each in imported} - {part, None}
        TopologicalSorter(graph).prepare()


def test_no_circle_between_modules(imports):
    assert "otdist.files.s3" in imports["otdist.files.location"]
    TopologicalSorter({module: imported - {module} for module, imported in imports.items()}).prepare()


def test_the_pipelines_import_only_what_the_packages_export():
    sources = (
        path.read_text(encoding="utf-8") for path in (Path(__file__).parents[1] / "pipelines").rglob("*.py")
    )
    assert not [
        found
        for source in sources
        for found in re.findall(r"(?:from|import) otdist\.(?:fairness\.)?+\w+\.\w+", source)
    ]

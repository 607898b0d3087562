"""What MkDocs adds to the pages here: the root's three pages, the docstrings and each command's help."""

import ast
import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import typer.rich_utils
from mkdocs.structure.files import File, Files

from otdist_pipelines.cli import app
from otdist_pipelines.cli.help_pages import PURPOSES

ROOT = Path(__file__).parents[1]
SUBJECTS = {
    "drift": "Drift",
    "slicing": "Sliced distances",
    "transport": "Transport",
    "table_transport": "Transport between tables",
    "fairness": "Fairness",
    "clustering": "Clustering",
    "estimators": "scikit-learn estimators",
    "text": "Documents",
    "colours": "Colours",
    "jobs": "Jobs' results",
    "tables": "Tables",
    "rows": "Rows",
    "errors": "Errors",
    "torch": "otdist.torch",
}


def exports(file: str) -> Iterator[tuple[str, str]]:
    """Each name with its module, read from the source so that PyTorch need not be installed."""
    for node in ast.parse((ROOT / "otdist" / file).read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from ((each.name, str(node.module)) for each in node.names)


def directive(name: str, module: str) -> str:
    """A class's many fields take a line each."""
    return f"::: otdist.{module}.{name}\n    options: {{separate_signature: {name[0].islower()}}}"


def docstrings() -> str:
    entries: dict[str, list[tuple[str, str]]] = {subject: [] for subject in SUBJECTS}
    for name, module in exports("__init__.pyi"):
        entries[module.partition(".")[0]].append((name, module))
    entries["torch"] += [(name, f"torch.{module}") for name, module in exports("torch/__init__.py")]
    blocks = []
    for subject, title in SUBJECTS.items():
        functions_first = sorted(entries[subject], key=lambda each: (each[0][0].isupper(), each[0]))
        blocks += [f"## {title}", *(directive(name, module) for name, module in functions_first)]
    return "\n\n".join(blocks)


def options() -> str:
    typer.rich_utils.MAX_WIDTH = 90
    typer.rich_utils.FORCE_TERMINAL = False
    blocks = []
    for purpose, names in PURPOSES.items():
        blocks.append(f"## {purpose}")
        for name in names:
            with redirect_stdout(io.StringIO()) as page:
                app([name, "--help"], prog_name="otdist", standalone_mode=False)
            blocks.append(f"### otdist {name}\n\n```text\n{page.getvalue().strip()}\n```")
    return "\n\n".join(blocks)


def on_files(files: Files, config: Any) -> Files:
    for page, source in (
        ("index.md", "README.md"),
        *((name, name) for name in ("CHANGELOG.md", "CONTRIBUTING.md")),
    ):
        text = (ROOT / source).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    for mark, fill in ("<!-- docstrings -->", docstrings), ("<!-- options -->", options):
        if mark in markdown:
            markdown = markdown.replace(mark, fill())
    return markdown.replace("](../../CONTRIBUTING.md", "](../CONTRIBUTING.md")

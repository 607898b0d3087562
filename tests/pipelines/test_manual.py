"""The README's, the tutorials' and the contributors' examples, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from otdist_pipelines.jobs.demo import write_examples

ROOT = Path(__file__).parents[2]
TUTORIALS = [f"docs/tutorials/{name}.md" for name in ("watch", "match", "audit")]
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")


def numbers(line):
    return [float(each.replace(",", "")) for each in NUMBER.findall(line)]


def says_the_same(shown, printed):
    """Solvers' last digits depend on the processor."""
    words = [NUMBER.sub("0", line).split() for line in (shown, printed)]
    return words[0] == words[1] and numbers(printed) == pytest.approx(numbers(shown), rel=0.03)


@pytest.fixture
def follow(otdist, capsys):
    """Run a page's commands and Python, and hold each to the text that is shown after it."""

    def run(page):
        names, printed = {"__name__": "__main__"}, None
        for kind, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
            if kind == "python":
                exec(block, names)
                printed = capsys.readouterr().out
            elif kind == "sh":
                for line in re.findall(r"^otdist (.*)", block.replace("\\\n", ""), re.MULTILINE):
                    expected = 3 if "# exits with 3" in line else 0
                    printed = otdist(*shlex.split(line, comments=True), expect=expected).out
            elif kind == "text" and printed is not None:
                for shown in block.splitlines():
                    assert any(says_the_same(shown, line) for line in printed.splitlines()), (shown, printed)
        return names

    return run


@pytest.mark.parametrize("page", ["README.md", *TUTORIALS])
def test_a_page_runs_on_the_demos_tables(follow, page):
    write_examples("demo-run/invented", seed=0)
    follow(page)
    assert list(Path("runs").glob("*/report.html"))


def test_the_contributors_kernel_and_fold_run(follow):
    assert follow("CONTRIBUTING.md")["count_positive"].signatures


def test_the_example_of_streams_finds_its_shift(capsys):
    (block,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/sources.md").read_text("utf-8"), re.DOTALL
    )
    exec(block, {})
    assert "'fare'" in capsys.readouterr().out


def test_the_clusters_example_measures_its_shift(follow):
    # A shift by v moves a projection on a random direction by |v| / sqrt(d), in root mean square.
    assert follow("docs/guides/cluster.md")["distance"].value == pytest.approx(0.5, rel=0.01)

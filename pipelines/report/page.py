"""Fill a template, and format the figures in it."""

from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PackageLoader, StrictUndefined


def figure(value: float) -> str:
    """Three significant digits, or a whole number with separators from a hundred up."""
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def render(template: str, **context: Any) -> bytes:
    """A job's template is named from `jobs/`, as "match/report.html". The parts that they share lie in `templates/`."""
    environment = Environment(
        loader=ChoiceLoader(
            [PackageLoader(__package__), FileSystemLoader(Path(__file__).parents[1] / "jobs")]
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": figure,
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "columns": lambda names: names if isinstance(names, str) else ", ".join(names),
    }
    return environment.get_template(template).render(**context).encode(errors="backslashreplace")

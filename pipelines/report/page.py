"""Fill a template, and format the figures in it."""

from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PackageLoader, StrictUndefined

from otdist.jobs import figure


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

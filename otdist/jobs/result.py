"""What every job's result can do: sum itself up, show itself in a notebook, and turn into result.json."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, ClassVar

RESULT_FORMAT = 1
NOT_CONVERGED = "NOT CONVERGED: the solver stopped short of its tolerance, so do not rely on these results"
_SHOWN_ROWS = 12

Listing = tuple[Sequence[str], Sequence[Sequence[Any]]]
"""A header and some rows."""


@dataclass(frozen=True)
class Summary:
    """What a finished job has to say, in a terminal, a notebook or a Prefect artifact."""

    title: str
    facts: dict[str, str]
    warnings: tuple[str, ...] = ()
    finding: str | None = None
    """Why the command exits with 3, such as an alarm or a solver that did not converge."""


@dataclass(frozen=True, eq=False)
class JobResult:
    """The answer of a job's function, from which the command of that name writes its files."""

    job: ClassVar[str]
    """The command's name."""
    warnings: tuple[str, ...] = field(default=(), kw_only=True, repr=False)
    """Whatever may have been misread, or left out."""

    def _figures(self) -> dict[str, Any]:
        """The job's own keys of result.json, as plain values. If `converged` is false, the result is labelled so."""
        raise NotImplementedError

    def _summarise(self) -> Summary:
        """Without the warnings."""
        raise NotImplementedError

    def _listings(self) -> Sequence[Listing]:
        """Tables for a notebook to show under the summary."""
        return ()

    def to_dict(self) -> dict[str, Any]:
        """What the command writes as result.json, less its settings, files and timings."""
        return {
            "format_version": RESULT_FORMAT,
            "job": self.job,
            **self._figures(),
            "warnings": list(self.warnings),
        }

    def to_json(self) -> str:
        """`to_dict` as text."""
        return as_json(self.to_dict())

    def summary(self) -> Summary:
        """The `title` and `facts` that the command prints, and the `finding` for which it would exit with 3."""
        own = self._summarise()
        title, finding = own.title, own.finding
        if self._figures().get("converged") is False:
            title, finding = f"NOT CONVERGED. {title}", "\n".join(filter(None, [NOT_CONVERGED, finding]))
        return Summary(title, own.facts, self.warnings, finding)

    def _repr_html_(self) -> str:
        summary = self.summary()
        notes = [*filter(None, [summary.finding]), *(f"Warning: {each}" for each in summary.warnings)]
        return "".join(
            [
                f"<div><p><b>{escape(summary.title)}</b></p>",
                _html_table((), list(summary.facts.items())),
                *(f"<p>{escape(note)}</p>" for note in notes),
                *(_html_table(header, rows) for header, rows in self._listings()),
                "</div>",
            ]
        )


def as_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False)


def _html_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    if not rows:
        return ""
    lines = [[f"<th>{escape(each)}</th>" for each in header]] if header else []
    lines += [
        [f'<td style="text-align: left">{escape(str(each))}</td>' for each in row]
        for row in rows[:_SHOWN_ROWS]
    ]
    more = f"<p>and {len(rows) - _SHOWN_ROWS:,} more</p>" * (len(rows) > _SHOWN_ROWS)
    return f"<table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines)}</table>{more}"

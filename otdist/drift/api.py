"""Compare two tables, as users call it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..arguments import as_names, number, whole
from ..errors import InputError
from ..execution.executor import Executor
from ..tables.opening import beside, open_table
from ..tables.readers.read_options import Purpose
from ..tables.schema import distinct_names
from ..tables.selection.rows import ROW, Selection
from . import comparison
from .columns import ColumnShift
from .comparison import SegmentShift
from .examples import find_examples, has_rows
from .findings import Finding
from .scheme import Choices, Scheme
from .summary import comparable, reader_for, summarise_current, summarise_reference

if TYPE_CHECKING:
    from distributed import Client

_SHOWN = 12


@dataclass(frozen=True, eq=False)
class Comparison:
    distance: float
    """The sliced Wasserstein distance, with numbers in the reference's standard deviations and categories one-hot."""
    p_value: float
    findings: list[Finding]
    """The strongest first."""
    columns: list[ColumnShift] = field(repr=False)
    """The farthest first."""
    segments: list[SegmentShift] = field(repr=False)
    noise_floor: float | None
    """About the distance that no drift gives at these sizes."""
    standard_error: float = field(repr=False)
    error_estimate: float = field(repr=False)
    error_bound: float = field(repr=False)
    _source: tuple[Scheme, Selection, Executor] = field(repr=False)

    def rows(self, k: int = 10, finding: Finding | int | None = None) -> pa.Table:
        """The `k` rows of the current table that contribute most to a finding, by default the first that has any.

        The last column, `row`, has their numbers. What has vanished, or concerns the whole table, has no rows.
        """
        scheme, selection, executor = self._source
        if isinstance(finding, int):
            if not 0 <= finding < len(self.findings):
                raise InputError(f"there are {len(self.findings)} findings, so none has the number {finding}")
            finding = self.findings[finding]
        chosen = [each for each in ([finding] if finding else self.findings) if has_rows(each.clue)][:1]
        names = selection.table.names
        found = rows_behind(chosen, whole("k", k), names, scheme, selection, executor.or_local())
        rows = found[0] if found else pa.table({name: [] for name in (*names, ROW)})
        return rows.rename_columns(distinct_names([*rows.schema.names[:-1], "row"]))

    def _repr_html_(self) -> str:
        def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
            lines = [[f"<th>{each}</th>" for each in header]]
            lines += [
                [f'<td style="text-align: left">{escape(str(each))}</td>' for each in row]
                for row in rows[:_SHOWN]
            ]
            more = f"<p>and {len(rows) - _SHOWN:,} more</p>" * (len(rows) > _SHOWN)
            return f"<table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines)}</table>{more}"

        floor = "" if self.noise_floor is None else f", where chance alone gives about {self.noise_floor:.3g}"
        findings = table(("Kind", "Finding"), [(each.kind, each.sentence) for each in self.findings])
        columns = [
            (each.name, f"{each.distance:.3g}", each.measure, f"{each.p_value:.3g}") for each in self.columns
        ]
        return (
            f"<div><p><b>Distance {self.distance:.3g}</b>{floor}; p = {self.p_value:.3g}.</p>"
            f"{findings if self.findings else '<p>No findings.</p>'}"
            f"{table(('Column', 'Distance', 'Measure', 'p-value'), columns)}</div>"
        )


def rows_behind(
    findings: Sequence[Finding],
    count: int,
    names: Sequence[str],
    scheme: Scheme,
    current: Selection,
    executor: Executor,
) -> list[pa.Table]:
    """For each finding, which must have rows: those columns of them, and lastly `ROW`."""
    clues = [each.clue for each in findings if each.clue]
    found = (
        find_examples(current, reader_for(scheme, current.table), clues, count, names, executor)
        if clues
        else []
    )
    return [rows.append_column(ROW, pa.array(numbers)) for rows, numbers in found]


def compare(
    reference: Any,
    current: Any,
    *,
    features: Sequence[str] | str | None = None,
    exclude: Sequence[str] | str = (),
    by: Sequence[str] | str | None = None,
    where: Sequence[str] | str = (),
    p: float = 1,
    slices: int = 128,
    seed: int = 0,
    client: "Client | None" = None,
    device: str = "cpu",
) -> Comparison:
    """How far `current` has moved from `reference`, what has changed, and in which rows.

    The distance is `sliced_wasserstein` (Rabin et al., SSVM 2011), with the root. Numbers are measured in the
    reference's standard deviations, and categories are one-hot.

    Args:
        reference, current: Paths, URLs, globs or stores, or pandas, Polars or Arrow frames. Parquet is read in place.
            A column that `current` lacks, or has with another type, is a finding, and counts as missing.
        features: The columns to compare; by default all.
        exclude: Columns to leave out.
        by: Columns within whose combined values the distance is measured too. Findings do not need them.
        where: Conditions on the rows of both tables, such as "age >= 25".
        p: The order of the distance.
        slices: How many random directions.
        seed: Decides the directions, subsamples and permutations.
        client: A Dask client. Without one, the work runs on threads, with the same result.
        device: "cpu", "cuda" or "auto".

    Returns:
        The `distance` and its `p_value`, the ranked `findings` and `columns`, and each finding's `rows`.

    Examples:
        >>> price, weight = np.random.default_rng(0).normal(size=(2, 2000))
        >>> found = compare({"price": price, "weight": weight}, {"price": price + 1, "weight": weight})
        >>> found.findings[0].kind, found.findings[0].columns
        ('shift', ('price',))
    """
    p = number("p", p, 1)
    named, excluded, conditions, segments = map(as_names, (features, exclude, where, by))
    choices = Choices(
        named, excluded, conditions, segments, whole("slices", slices, 2, 1024), whole("seed", seed, 0)
    )
    executor = Executor(client, device)
    purpose = Purpose(where=choices.where)
    first = open_table(reference, executor, beside(current, purpose))
    second = open_table(current, executor, beside(first, purpose))
    _, scheme, before = summarise_reference(first, choices, executor)
    second, changes = comparable(scheme, second)
    selection, now = summarise_current(second, scheme, executor)
    drift = comparison.compare(scheme, before, now, p, changes)
    return Comparison(
        drift.distance.value,
        drift.p_value,
        drift.findings,
        drift.columns,
        drift.segments,
        drift.noise_floor.scaled if drift.noise_floor else None,
        drift.distance.standard_error,
        drift.error_estimate,
        drift.distance.error_bound,
        (scheme, selection, executor),
    )

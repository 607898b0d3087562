"""The result of `compare`."""

import io
import posixpath
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from ...arguments import whole
from ...errors import InputError
from ...files.access import PRIVATE
from ...files.location import Location, PathOrUrl
from ...jobs.result import JobResult, Listing, Summary
from ...jobs.run import Run
from ...tables.encoding.points import Encoding
from ...tables.names import resolve
from ...tables.readers.inputs import find_inputs
from ...tables.schema import distinct_names
from ...tables.selection.rows import ROW, Selection
from ...tables.sketch.table import TableSketch
from ..findings.example_rows import ExampleRows, as_one_table
from ..findings.examples import Clue, clue_for, find_examples
from ..findings.finding import Finding
from .columns import ColumnShift
from .comparison import SegmentShift
from .direction import Direction
from .scheme import Scheme
from .stored import SUFFIX, Reference, is_stored_reference, write_reference
from .summary import sketcher_for
from .wording import facts_of, headline

_ILLUSTRATED_FINDINGS = 10
_ROWS_A_FINDING = 100


class Source(NamedTuple):
    """What a comparison was made from."""

    scheme: Scheme
    current: Selection
    sketch: TableSketch
    """Of the current table."""
    run: Run
    """Keeps any temporary copy of the current table alive."""
    reference: Reference
    reference_paths: list[str]
    """Empty if the reference was a frame."""
    ids: list[str]
    direction: Direction
    limit: float | None
    schema_breach: str | None


@dataclass(frozen=True, eq=False)
class Comparison(JobResult):
    """How a table differs from its reference."""

    job: ClassVar[str] = "distance"
    distance: float
    """The sliced Wasserstein distance, with numbers in the reference's standard deviations and categories one-hot."""
    p_value: float
    findings: list[Finding]
    """The most telling first."""
    columns: list[ColumnShift] = field(repr=False)
    """The farthest first."""
    segments: list[SegmentShift] = field(repr=False)
    noise_floor: float | None
    """About the distance that no drift gives at these sizes."""
    standard_error: float = field(repr=False)
    error_estimate: float = field(repr=False)
    error_bound: float = field(repr=False)
    above_limit: bool = field(repr=False)
    """Whether the distance is above `fail_above`."""
    schema_changed: bool = field(repr=False)
    """Whether the current table lacks one of the reference's columns, or has it with another type."""
    _source: Source = field(repr=False)
    _record: dict[str, Any] = field(repr=False)

    def rows(self, k: int = 10, finding: Finding | int | None = None) -> pa.Table:
        """The `k` rows of the current table that contribute most to a finding, by default the first that has any.

        The last column, `row`, has their numbers. What has vanished, or concerns the whole table, has no rows.
        """
        if isinstance(finding, int):
            if not 0 <= finding < len(self.findings):
                raise InputError(f"there are {len(self.findings)} findings, so none has the number {finding}")
            finding = self.findings[finding]
        chosen = [each for each in ([finding] if finding else self.findings) if self._clue(each)][:1]
        names = self._source.current.table.names
        found = self._rows_behind(chosen, whole("k", k), names)
        rows = found[0] if found else pa.table({name: [] for name in (*names, ROW)})
        return rows.rename_columns(distinct_names([*rows.schema.names[:-1], "row"]))

    @property
    def examples(self) -> pa.Table:
        """What the command writes as rows.parquet: 100 rows for each of ten findings, with their `id` columns."""
        return as_one_table(self._examples, pa.schema({"finding": pa.int64()}))

    def save_reference(self, path: PathOrUrl, *, overwrite: bool = False) -> None:
        """Store the reference's summary in a file whose name ends in .otdist, for `compare` to take in its place.

        The file holds some thousands of encoded rows, so it is made no more readable than the reference's own files.
        """
        if not is_stored_reference(path):
            raise InputError(f"The name of a stored reference must end in {SUFFIX}, as in reference{SUFFIX}")
        target = Location.of(path)
        if target.fs.isdir(target.path):
            raise InputError(f"{target} is a folder: choose another path")
        if not overwrite and target.fs.exists(target.path):
            raise InputError(f"{target} exists: choose another path, or pass `overwrite=True`")
        parent, name = posixpath.split(target.path)
        write_reference(self._source.reference, content := io.BytesIO())
        _as_private_as(self._source.reference_paths, target.at(parent)).write_whole(name, content.getvalue())

    @cached_property
    def _examples(self) -> list[ExampleRows]:
        ranked = [(at, each) for at, each in enumerate(self.findings) if self._clue(each)]
        chosen = dict(ranked[:_ILLUSTRATED_FINDINGS])
        names = self._source.current.table.names
        shown = [
            [*self._source.ids, *(resolve(name, names, "The table") for name in each.columns)] or names[:4]
            for each in chosen.values()
        ]
        found = self._rows_behind(list(chosen.values()), _ROWS_A_FINDING, list(dict.fromkeys(chain(*shown))))
        return [
            ExampleRows(
                {"finding": at},
                finding,
                rows.select([name for name in rows.schema.names if name in (*own, ROW)]),
            )
            for (at, finding), own, rows in zip(chosen.items(), shown, found, strict=True)
        ]

    def _clue(self, finding: Finding) -> Clue | None:
        return clue_for(finding, self._source.sketch)

    def _rows_behind(self, findings: Sequence[Finding], count: int, names: Sequence[str]) -> list[pa.Table]:
        """One table for each finding, which must have rows. It holds the named columns, and lastly `ROW`."""
        if not (clues := list(filter(None, map(self._clue, findings)))):
            return []
        source = self._source
        sketcher = sketcher_for(source.scheme, source.current.table)
        return [
            each.rows
            for each in find_examples(
                source.current, sketcher, clues, count, names, source.run.executor.or_local()
            )
        ]

    def _figures(self) -> dict[str, Any]:
        return deepcopy(self._record) | {
            "above_limit": self.above_limit,
            "schema_changed": self.schema_changed,
        }

    def _summarise(self) -> Summary:
        reasons = []
        if self.schema_changed:
            reasons.append(f"The schema has changed: {self._source.schema_breach}")
        if self.above_limit:
            reasons.append(f"The distance {self.distance:.6g} is above {self._source.limit:g}")
        return Summary(headline(self._record), facts_of(self._record), finding="\n".join(reasons) or None)

    def _listings(self) -> Sequence[Listing]:
        columns = [
            (each.name, f"{each.distance:.3g}", each.measure, f"{each.p_value:.3g}") for each in self.columns
        ]
        return [
            (("Kind", "Finding"), [(each.kind, each.sentence) for each in self.findings]),
            (("Column", "Distance", "Measure", "p-value"), columns),
        ]


def comparison_details(result: Comparison) -> tuple[Encoding, Direction, list[ExampleRows]]:
    """What the report draws, beyond the result's public fields."""
    return result._source.scheme.encoding, result._source.direction, result._examples


def _as_private_as(paths: Sequence[str], folder: Location) -> Location:
    """The folder, such that files made in it are no more readable than the reference at these paths."""
    with suppress(InputError):
        if not paths:
            return folder.for_rows_of([])
        if not is_stored_reference(paths[0]):
            return folder.for_rows_of(each.location for each in find_inputs(paths))
        if (stored := Location.of(paths[0])).fs.exists(stored.path):
            return folder.for_rows_of([stored])
    # The files have gone since they were read, so nothing tells who could read them.
    return replace(folder, access=PRIVATE)

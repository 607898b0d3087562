"""The match job's stages, and their order."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otdist import Matching, progress
from otdist.errors import InputError
from otdist.table_transport import Group, count_segments, groups_of, matched_rows
from otdist.tables import listed

from ...output.folder import REPORT
from ...runtime.run import Run
from ...runtime.tables import in_segments
from ...summary import Summary
from ..sides import by_columns, column_cautions, read_sides
from .report import match_report
from .result import MATCHES, describe, shares_of, summary_of
from .settings import MatchSettings

_FARTHEST = 10


def match(settings: MatchSettings, run: Run) -> Summary:
    output = run.output([REPORT, MATCHES])
    sides = read_sides(settings, run)
    groups = [Group(None, sides, 1.0)]
    alone: dict[str, list[int]] = {}
    if settings.by:
        groups, alone = groups_of(run.stage(count_segments, sides, settings.by, run.executor))
        if not groups:
            raise InputError(f"--by: no row of A agrees with a row of B in {listed(settings.by)}")
    if alone:
        run.warn(
            f"Only one table has rows {in_segments(by_columns(sides[0], settings), list(alone))}. They stay unmatched."
        )
    matchings = run.stage(match_rows, groups, settings, run)
    shares = shares_of(groups, matchings, settings)
    pairs, farthest = run.stage(write_matches, groups, matchings, shares, settings, run)
    result = describe(settings, sides, groups, matchings, alone) | {"pairs": pairs, "farthest": farthest}
    run.warn(*column_cautions(sides))
    run.stage(write_report, run.record(result), run)
    run.stage(output.publish, run.record(result))
    return summary_of(run.record(result), output)


def match_rows(groups: list[Group], settings: MatchSettings, run: Run) -> list[Matching]:
    """Each group has a share of the time that is left, by its size."""
    sizes = np.array([sum(each.selection.rows for each in group.tables) for group in groups])
    started = time.monotonic()
    matchings = []
    for at, group in enumerate(groups):
        limit = settings.time_limit
        limit = limit and max(1e-6, limit + started - time.monotonic()) * sizes[at] / sizes[at:].sum()
        options = settings.model_dump(include={"one_to_one", "rounds", "seed", "device"})
        scratch = run.folder.scratch(f"pairs-{at}")
        matchings.append(group.match(**options, time_limit=limit, scratch=scratch, client=run.client))
    return matchings


def write_matches(
    groups: list[Group], matchings: list[Matching], shares: np.ndarray, settings: MatchSettings, run: Run
) -> tuple[int, list[dict[str, Any]]]:
    """Returns how many pairs there are, and the farthest of them."""
    tables = (
        table
        for group, matching, share in zip(groups, matchings, shares, strict=True)
        for table in matched_rows(matching, group, share, settings.ids, run.executor)
    )
    table: pa.Table | None = next(tables)
    assert table is not None
    farthest = table[:0]
    pairs = 0
    with (
        run.folder.open(MATCHES) as file,
        pq.ParquetWriter(file, table.schema) as writer,
        progress.listening(progress.silent),
    ):
        while table is not None:
            writer.write_table(table)
            pairs += len(table)
            both = pa.concat_tables([farthest, table])
            farthest = both.take(
                pc.select_k_unstable(both, _FARTHEST, [("distance", "descending"), ("a_row", "ascending")])
            )
            table = next(tables, None)
    figures = "a_row", "b_row", "mass", "distance"
    rows = farthest.to_pylist()
    return pairs, [
        {key: value if key in figures else str(value) for key, value in row.items()} for row in rows
    ]


def write_report(result: dict[str, Any], run: Run) -> None:
    with run.folder.open(REPORT) as file:
        file.write(match_report(result))

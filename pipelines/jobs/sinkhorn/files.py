"""The potentials, the matches and the unmatched mass, as Zarr groups with one entry for each row of a table."""

from typing import Any

import numpy as np

from otdist.execution import Executor, deliver, within, write_group
from otdist.rows import DerivedSource, ZarrSource
from otdist.table_transport import Sides
from otdist.tables import InTableRows
from otdist.transport import TransportResult

from ...output.folder import OutputFolder

POTENTIALS = "potentials.zarr"
MATCHES = "matches.zarr"
UNMATCHED = "unmatched.zarr"


def write_potentials(result: TransportResult, sides: Sides, output: OutputFolder, executor: Executor) -> None:
    url = _new_group(POTENTIALS, result, sides, output)
    for name, potential, side in zip("fg", (result.f, result.g), sides, strict=True):
        deliver(
            "write potentials", InTableRows(potential.source, side.selection), executor, within(url, name)
        )


def write_matches(
    result: TransportResult, sides: Sides, count: int, output: OutputFolder, executor: Executor
) -> None:
    url = _new_group(MATCHES, result, sides, output)
    matches = result.best_matches(count)
    target = sides[1].selection
    rows = DerivedSource(
        lambda positions: target.table_rows(positions.ravel()).reshape(positions.shape),
        [matches.rows.source],
        count,
        dtype=np.int64,
    )
    for name, values in (("rows", rows), ("shares", matches.shares.source)):
        deliver("write matches", InTableRows(values, sides[0].selection), executor, within(url, name))


def write_unmatched(result: TransportResult, sides: Sides, output: OutputFolder, executor: Executor) -> None:
    url = _new_group(UNMATCHED, result, sides, output)
    for label, own, side in zip("ab", (result, result.transposed()), sides, strict=True):
        for name, values in ((label, own.unmatched()), (f"{label}_moved_share", own.moved_share())):
            deliver(
                "write unmatched", InTableRows(values.source, side.selection), executor, within(url, name)
            )


def read_rows(output: OutputFolder, group: str, name: str, rows: np.ndarray) -> np.ndarray:
    return ZarrSource(f"{output.url(group)}/{name}").take(rows)


def _new_group(name: str, result: TransportResult, sides: Sides, output: OutputFolder) -> str:
    label: dict[str, Any] = {
        "format_version": 1,
        "epsilon": result.epsilon,
        "converged": bool(result.converged),
        "fingerprints": [side.selection.table.fingerprint for side in sides],
    }
    write_group(output.url(name), otdist=label)
    return output.url(name)

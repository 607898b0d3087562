"""A reference's scheme and summary as one file: a zip of NumPy arrays and JSON, with a checksum."""

import os
from dataclasses import asdict, dataclass, replace
from typing import IO, Any

import numpy as np

from ...errors import StoreError
from ...execution.packing import pack_arrays, unpack_arrays
from ...files.location import Location, reading
from ...slicing.fine import FineCells, SparseHistogram
from ...slicing.projections import Frame
from ...tables.earlier_readings import StoredReading
from ...tables.encoding.hashing import hashed_columns, with_hashed
from ...tables.encoding.points import Encoding
from ...tables.opening import beside_columns
from ...tables.readers.read_options import Purpose
from ...tables.selection.segmentation import Segmentation
from ...tables.sketch import storage
from ...tables.sketch.numbers import NumberSketch
from ...tables.sketch.relations import Pairs, in_order
from ...tables.sketch.table import FOR_ONE_TABLE, TableSketch
from ..earlier_sums import sketch_from_sums
from .columns import own_units
from .scheme import Choices, Scheme, Watched
from .summary import TableSummary, Tally

SUFFIX = ".otdist"
FORMAT_VERSION = 4
_SEALED_AS = "reference"
_DAMAGE = LookupError, TypeError, ValueError


@dataclass(frozen=True, eq=False)
class Reference:
    scheme: Scheme
    summary: TableSummary
    origin: dict[str, Any]
    """What the summary was made from, as JSON."""
    reading: StoredReading = StoredReading()  # noqa: RUF009  # it is a tuple

    @property
    def purpose(self) -> Purpose:
        """How to read a table that is compared with this reference, so that an unchanged file shows no drift."""
        purpose = Purpose(reads_unused=False, where=self.scheme.choices.where)
        return beside_columns(self.scheme.needed, self.reading, purpose)


def is_stored_reference(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) and str(Location(os.fspath(given))).endswith(SUFFIX)


def write_reference(reference: Reference, file: IO[bytes]) -> None:
    scheme = reference.scheme
    summary = reference.summary
    cells = reference.scheme.cells
    header: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "origin": reference.origin,
        **reference.reading.to_json(),
        "choices": asdict(scheme.choices),
        "encoding": scheme.encoding.to_json(),
        "hashed": hashed_columns(scheme.encoding),
        "columns": [asdict(column) for column in scheme.columns],
        "by": asdict(scheme.by) if scheme.by else None,
        "unit": cells.frame.unit,
        "resolution": cells.resolution,
        "tallies": {name: asdict(tally) for name, tally in summary.tallies.items()},
    }
    sketched = {"sketch": np.frombuffer(storage.to_bytes(summary.sketch), np.uint8)} if summary.sketch else {}
    sparse = SparseHistogram.of(summary.histogram)
    arrays = dict(
        centre=cells.frame.centre,
        directions=cells.directions,
        middles=cells.middles,
        reaches=cells.reaches,
        steps=np.diff(sparse.places, prepend=np.uint32(0)),
        mass=sparse.mass,
        kept=summary.kept,
        kept_segments=summary.kept_segments,
        kept_evenly=summary.kept_evenly,
        **sketched,
    )
    file.write(pack_arrays(_SEALED_AS, header, arrays, compress=True))


def read_reference(url: str) -> Reference:
    location = Location.of(url)
    with reading(location, IsADirectoryError):
        content = location.fs.cat_file(location.path)
    try:
        header, arrays = unpack_arrays(_SEALED_AS, content, may_lack_seal=True)
        if (version := header["format_version"]) in range(1, FORMAT_VERSION + 1):
            return _reference(header, arrays)
    except _DAMAGE as error:
        raise StoreError(f"{location} is damaged, or is not a stored reference ({error})") from None
    raise StoreError(
        f"{location} has format version {version}, and this release reads up to {FORMAT_VERSION}"
    )


def _reference(header: dict[str, Any], arrays: Any) -> Reference:
    frame = Frame(arrays["centre"], header["unit"])
    by = _segmentation(header["by"]) if header["by"] else None
    scheme = Scheme(
        replace(Choices(**_with_tuples(header["choices"])), by=by.columns if by else ()),
        with_hashed(Encoding.from_json(header["encoding"]), header["hashed"]),
        FineCells(frame, arrays["directions"], arrays["middles"], arrays["reaches"], header["resolution"]),
        tuple(Watched(**_with_tuples(column)) for column in header["columns"]),
        by,
    )
    histogram = SparseHistogram(arrays["steps"].cumsum(), arrays["mass"]).dense(scheme.shape)
    tallies = {name: Tally(**tally) for name, tally in header["tallies"].items()}
    sketch = storage.from_bytes(arrays["sketch"].tobytes(), FOR_ONE_TABLE) if "sketch" in arrays else None
    summary = TableSummary(
        histogram, tallies, arrays["kept"], arrays["kept_segments"], arrays["kept_evenly"], sketch
    )
    _check_agreement(scheme, summary)
    if "gauges" in header:
        summary = replace(summary, sketch=_earlier_sketch(header, arrays, scheme, summary))
    return Reference(scheme, summary, header["origin"], StoredReading.of_reference(header))


def _earlier_sketch(
    header: dict[str, Any], arrays: Any, scheme: Scheme, summary: TableSummary
) -> TableSketch:
    """Formats 2 and 3 have correlations of ranks only, so those of the values come from the subsample."""
    sketch = sketch_from_sums(header["gauges"], header["sums"], arrays, "sums.", FOR_ONE_TABLE)
    rows = summary.segment().subsample
    names = in_order(scheme.axes)
    lines = np.empty((len(names), len(rows)))
    for name, line in zip(names, lines, strict=True):
        feature, at = scheme.axes[name][1], scheme.encoding.origins.index(name)
        line[:] = own_units(rows[:, at].astype(np.float64), feature)
        line[rows[:, at + feature.marks_missing] * feature.marks_missing > 0] = np.nan
    return replace(sketch, pairs=Pairs.of(names, lines, list(map(NumberSketch.of, lines))))


def _segmentation(fields: dict[str, Any]) -> Segmentation:
    # Formats 1 and 2 hold one column, with its values.
    if "name" in fields:
        return Segmentation((fields["name"],), (fields["kind"],), tuple(zip(fields["values"])))
    combinations = tuple(map(tuple, fields["combinations"]))
    return Segmentation(tuple(fields["columns"]), tuple(fields["kinds"]), combinations)


def _check_agreement(scheme: Scheme, summary: TableSummary) -> None:
    """A member that was replaced has a sound checksum of its own."""
    cells = scheme.cells
    width = len(scheme.encoding.names)
    kept = len(summary.kept)
    directions = scheme.direction_count
    if not (
        cells.directions.shape == (directions, width)
        and len(cells.middles) == len(cells.reaches) == directions + 1
        and summary.kept.shape == (kept, width)
        and summary.kept_segments.shape == summary.kept_evenly.shape == (kept,)
        and set(summary.tallies) == {column.name for column in scheme.columns}
        and np.all(summary.histogram.sum(axis=(1, 2, 3)) == summary.rows)
    ):
        raise ValueError("its parts do not agree")


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

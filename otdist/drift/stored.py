"""A reference's scheme and summary as one file: a zip of NumPy arrays and JSON, with a checksum."""

import os
from dataclasses import asdict, dataclass, replace
from typing import IO, Any

import numpy as np

from ..errors import StoreError
from ..execution.packing import pack_arrays, unpack_arrays
from ..files.location import Location, reading
from ..slicing.fine import FineCells, SparseHistogram
from ..slicing.projections import Frame
from ..tables.earlier_readings import StoredReading
from ..tables.encoding.hashing import hashed_columns, with_hashed
from ..tables.encoding.points import Encoding
from ..tables.opening import beside_columns
from ..tables.readers.read_options import Purpose
from ..tables.selection.segmentation import Segmentation
from .gauges import Gauges
from .scheme import Choices, Scheme, Watched
from .summary import TableSummary, Tally
from .sums import Sums

SUFFIX = ".otdist"
FORMAT_VERSION = 3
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
    gauged: Any = {}
    if scheme.gauges and summary.sums:
        header["sums"], gauged = summary.sums.apart("sums.")
        header["gauges"] = scheme.gauges.to_json()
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
        **gauged,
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
        Gauges.from_json(header["gauges"]) if "gauges" in header else None,
    )
    histogram = SparseHistogram(arrays["steps"].cumsum(), arrays["mass"]).dense(scheme.shape)
    tallies = {name: Tally(**tally) for name, tally in header["tallies"].items()}
    sums = Sums.joined(header["sums"], arrays, "sums.") if scheme.gauges else None
    summary = TableSummary(
        histogram, tallies, arrays["kept"], arrays["kept_segments"], arrays["kept_evenly"], sums
    )
    _check_agreement(scheme, summary)
    return Reference(scheme, summary, header["origin"], StoredReading.of_reference(header))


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

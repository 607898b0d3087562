"""Everything that is frozen on the reference, so that any later table is measured in the same way."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pyarrow as pa

from ...errors import InputError
from ...kernels.cpu.fine import LEVELS
from ...randomness import stream
from ...slicing.directions import choose_directions
from ...slicing.fine import RESOLUTION, FineCells
from ...tables.correspondence import are_numerals
from ...tables.encoding.features import Feature, Scaled, Vector
from ...tables.encoding.points import INDEX, Encoding
from ...tables.encoding.relevance import IDENTIFIER
from ...tables.names import resolve
from ...tables.profile import ColumnProfile, Profile
from ...tables.schema import Column, Kind
from ...tables.selection.segmentation import Segmentation
from ...tables.values import as_vectors

DIRECTIONS = "orthogonal"
MAX_SEGMENTS = 30
_SLICES_A_VECTOR = 16
_MOST_CELLS = 2**23
_LEAST_RESOLUTION = 16
_STAND_IN_ROWS = 2048


@dataclass(frozen=True)
class Choices:
    """The settings that shape a summary."""

    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    slices: int = 128
    seed: int = 0


@dataclass(frozen=True)
class Watched:
    """A column that is compared, whether or not it is a feature."""

    name: str
    kind: Kind
    values: tuple | None
    """The reference's values, if rows are counted by value."""

    @property
    def column(self) -> Column:
        levels = tuple(self.values or ()) if self.kind == "category" else ()
        return Column(self.name, self.kind, levels, is_coded=bool(levels) and are_numerals(levels))


@dataclass(frozen=True, eq=False)
class Scheme:
    choices: Choices
    encoding: Encoding
    cells: FineCells
    """On the random directions, then on an axis for each feature that is a number, and then within each vector."""
    columns: tuple[Watched, ...]
    by: Segmentation | None

    @property
    def segment_names(self) -> list[str]:
        return self.by.names if self.by else ["(all)"]

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of a table's histogram: by direction, segment, half and cell."""
        return len(self.cells.middles), len(self.segment_names), 2, self.cells.size

    @property
    def axes(self) -> dict[str, tuple[int, Scaled]]:
        """For each feature that is a number, its place among the directions."""
        numeric = (each for each in self.encoding.features if isinstance(each, Scaled))
        return {each.name: (place, each) for place, each in enumerate(numeric, self.choices.slices)}

    @property
    def vector_slices(self) -> dict[str, tuple[slice, Vector]]:
        """For each feature that is a vector, the places of the directions within it."""
        features = [each for each in self.encoding.features if isinstance(each, Vector)]
        starts = count(self.choices.slices + len(self.axes), _SLICES_A_VECTOR)
        return {
            each.name: (slice(at, at + _SLICES_A_VECTOR), each)
            for each, at in zip(features, starts, strict=False)
        }

    @property
    def direction_count(self) -> int:
        return self.choices.slices + len(self.axes) + _SLICES_A_VECTOR * len(self.vector_slices)

    @property
    def moving(self) -> set[str]:
        """The columns whose values move by design, unless they were asked for: times and identifiers."""
        identifiers = {name for name, why in self.encoding.left_out.items() if why == IDENTIFIER}
        return (
            set()
            if self.choices.features
            else identifiers | {each.name for each in self.columns if each.kind == "time"}
        )

    @property
    def needed(self) -> list[Column]:
        widths = {each.name: each.width for each in self.encoding.features if isinstance(each, Vector)}
        by = map(Watched, self.by.columns, self.by.kinds, self.by.values) if self.by else ()
        watched = (*self.columns, *by)
        return [replace(each.column, width=widths.get(each.name, 0)) for each in watched]


def choose_scheme(profile: Profile, encoding: Encoding, choices: Choices, by: Segmentation | None) -> Scheme:
    excluded = {resolve(name, profile, "`exclude`") for name in choices.exclude}
    excluded |= {
        name for name, why in encoding.left_out.items() if why == INDEX or profile[name].column.unread
    }
    names = encoding.columns if choices.features else [name for name in profile if name not in excluded]
    directions = _directions(encoding, choices)
    resolution = _resolution(len(directions), len(by) if by else 1)
    cells = FineCells.around(_stand_in_rows(encoding, profile), directions, resolution)
    return Scheme(choices, encoding, cells, tuple(_watched(profile[name], encoding) for name in names), by)


def _watched(column: ColumnProfile, encoding: Encoding) -> Watched:
    counts = column.counts
    is_feature = column.name in encoding.columns
    by_value = column.kind == "category" if is_feature else counts is not None and len(counts) == 1
    return Watched(column.name, column.kind, tuple(counts or ()) if by_value or not column.count else None)


def _directions(encoding: Encoding, choices: Choices) -> np.ndarray:
    width = len(encoding.names)
    random = choose_directions(DIRECTIONS, choices.slices, width, stream(choices.seed, "drift directions"))
    places = [encoding.origins.index(each.name) for each in encoding.features if isinstance(each, Scaled)]
    directions = [random, np.arange(width) == np.array(places)[:, None]]
    rng = stream(choices.seed, "drift vectors")
    for feature, span in zip(encoding.features, encoding.spans, strict=True):
        if isinstance(feature, Vector):
            within = choose_directions(DIRECTIONS, _SLICES_A_VECTOR, feature.width, rng)
            directions.append(np.pad(within, [(0, 0), (span.start, width - span.start - feature.width)]))
    return np.concatenate(directions)


def _resolution(directions: int, segments: int) -> int:
    """As fine as a small worker has room for."""
    resolution = min(RESOLUTION, _MOST_CELLS // ((directions + 1) * segments * 2 * 2 * LEVELS))
    if resolution < _LEAST_RESOLUTION:
        raise InputError(
            f"{directions:,} slices and numeric columns in {segments} segments are too many to count. "
            "Lower `slices`, choose columns with `features`, or use `by` columns with fewer values"
        )
    return 1 << (resolution.bit_length() - 1)


def _stand_in_rows(encoding: Encoding, profile: Profile) -> np.ndarray:
    """Rows with each column's own distribution over the whole table, which is enough to lay out cells."""
    rng = stream(0, "drift cells")
    parts = []
    for feature in encoding.features:
        parts.append(np.empty((len(feature.dimensions), _STAND_IN_ROWS), np.float32))
        feature.write(feature.prepare(_stand_in_values(feature, profile[feature.name], rng)), parts[-1])
    return np.concatenate(parts).T


def _stand_in_values(feature: Feature, column: ColumnProfile, rng: np.random.Generator) -> pa.Array:
    missing = rng.random(_STAND_IN_ROWS) * (column.count + column.missing) < column.missing
    if isinstance(feature, Scaled):
        values = rng.choice(column.sample if len(column.sample) else [column.mean], _STAND_IN_ROWS)
        return pa.array(values, mask=missing)
    if column.moments is not None:
        counts, means, squares = column.moments
        return as_vectors(
            rng.normal(means, np.sqrt(squares / np.maximum(1, counts)), (len(missing), len(means))), missing
        )
    if column.level_counts is None:
        assert column.words
        return column.words.entries["word"].take(
            pa.array(rng.integers(len(column.words.entries), size=_STAND_IN_ROWS), mask=missing)
        )
    codes = rng.choice(len(column.level_counts), _STAND_IN_ROWS, p=column.level_counts / column.count)
    return pa.array(column.column.levels).take(pa.array(codes, mask=missing))

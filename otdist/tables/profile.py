"""Statistics of columns: a step for each chunk, and a merge."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ..execution.fold import Fold
from ..execution.subsample import offsets_within
from ..randomness import stream
from .schema import Column, Kind
from .selection.rows import ROW, Selection
from .values import codes_of, level_codes, numbers, same_but_for_rounding, vectors
from .vocabulary import Vocabulary

FEW_VALUES = 256
SAMPLE_ROWS = 8192
_VERSION = 1


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """One column over the kept rows. Times are in microseconds since 1970; statistics skip infinities."""

    column: Column
    count: int
    """Rows with a value."""
    missing: int
    digest: bytes = b""
    """Equal for two columns of one profile if they hold the same values."""
    minimum: float = math.inf
    maximum: float = -math.inf
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared differences from the mean."""
    level_counts: np.ndarray | None = None
    """For a category, the rows at each of the column's levels."""
    value_counts: Mapping[float, int] | None = None
    """For numbers and times with at most `FEW_VALUES` distinct values, the rows at each."""
    sample: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The values in up to `SAMPLE_ROWS` random rows, in the table's order."""
    infinite: int = 0
    first_infinite: int | None = None
    """The table's first row with an infinity."""
    moments: np.ndarray | None = None
    """For a vector, three rows: each element's count, mean and sum of squared differences from it."""
    words: Vocabulary | None = None
    """For values that may be levels, though they are not stored as a category. A survey counts them."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def kind(self) -> Kind:
        return self.column.kind

    @property
    def finite(self) -> int:
        return self.count - self.infinite

    @property
    def can_be_binned(self) -> bool:
        return self.kind not in ("text", "vector") and self.finite > 0

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.finite) if self.finite else 0.0

    @property
    def counts(self) -> dict | None:
        """The rows at each level or value that occurs, in sorted order; None if there are too many."""
        if self.level_counts is not None:
            pairs = zip(self.column.levels, self.level_counts.tolist(), strict=True)
            return {level: count for level, count in pairs if count}
        if not self.value_counts:
            return None if self.value_counts is None else {}
        values, counts = map(np.array, zip(*sorted(self.value_counts.items()), strict=True))
        starts = np.flatnonzero([True, *~same_but_for_rounding(values[:-1], values[1:])])
        return dict(zip(values[starts].tolist(), np.add.reduceat(counts, starts).tolist(), strict=True))

    def commonest(self, limit: int) -> tuple[str, ...]:
        """The most frequent levels, most frequent first."""
        return tuple(level for level, _ in Counter(self.counts).most_common(limit))


Profile = Mapping[str, ColumnProfile]


def sample_positions(rows: int) -> np.ndarray:
    """The rows that quantiles are taken from. No job's seed moves them, so one table has one encoding."""
    return np.sort(stream(0, "profile").choice(rows, min(rows, SAMPLE_ROWS), replace=False))


def profiling(selection: Selection, names: Iterable[str]) -> Fold:
    """The fold that gives the named columns' profiles, by name."""
    wanted = set(names)
    columns = [column for column in selection.table.columns if column.name in wanted]
    step = partial(_profile_batch, columns, sample_positions(selection.rows))
    reads = [selection.columns([ROW, *(column.name for column in columns)])]
    return Fold("profiling columns", step, _merge_each, _by_name, reads)


def _profile_batch(
    columns: list[Column], positions: np.ndarray, start: int, batch: pa.RecordBatch
) -> list[ColumnProfile]:
    sampled = offsets_within(positions, start, start + len(batch))
    rows = batch[ROW].to_numpy()
    return [_profile_array(column, batch[column.name], sampled, rows) for column in columns]


def _merge_each(first: list[ColumnProfile], second: list[ColumnProfile]) -> list[ColumnProfile]:
    return list(map(merge, first, second))


def _by_name(profiles: list[ColumnProfile]) -> Profile:
    return {column.name: column for column in profiles}


def _profile_array(column: Column, array: pa.Array, sampled: np.ndarray, rows: np.ndarray) -> ColumnProfile:
    """Profile the values in the table's `rows`, keeping those at the places `sampled`."""
    if column.kind in ("number", "time"):
        return _profile_numbers(column, numbers(array).astype(np.float64, copy=False), sampled, rows)
    if column.is_coded:
        profile = _profile_numbers(column, numbers(array).astype(np.float64, copy=False), sampled, rows)
        counts = np.bincount(codes_of(array, column.levels), minlength=len(column.levels) + 2)
        return replace(profile, level_counts=counts[:-2], value_counts=None)
    profile = ColumnProfile(column, len(array) - array.null_count, array.null_count)
    if column.kind == "vector":
        return _profile_vectors(profile, vectors(array, column.width), rows)
    if column.kind != "category":
        return profile
    codes = level_codes(array).astype(np.int16)
    counts = np.bincount(codes, minlength=len(column.levels) + 1)[:-1]
    return replace(profile, digest=xxhash.xxh3_128_digest(codes.data), level_counts=counts)


@np.errstate(over="ignore", invalid="ignore")
def _profile_vectors(profile: ColumnProfile, values: np.ndarray, rows: np.ndarray) -> ColumnProfile:
    finite = np.isfinite(values)
    counts = finite.sum(axis=0)
    infinite = rows[np.isinf(values).any(axis=1)] if counts.min() < len(values) else rows[:0]
    means = values.sum(axis=0, dtype=np.float64, where=finite) / np.maximum(1, counts)
    offsets = np.where(finite, values - means.astype(values.dtype), 0)
    return replace(
        profile,
        digest=xxhash.xxh3_128_digest(np.ascontiguousarray(values).data),
        moments=np.array([counts, means, np.einsum("ij,ij->j", offsets, offsets, dtype=np.float64)]),
        infinite=len(infinite),
        first_infinite=int(infinite[0]) if len(infinite) else None,
    )


@np.errstate(over="ignore", invalid="ignore")
def _profile_numbers(
    column: Column, values: np.ndarray, sampled: np.ndarray, rows: np.ndarray
) -> ColumnProfile:
    sample = values[sampled]
    digest = xxhash.xxh3_128()
    size = len(values)
    total = values.sum()
    infinite = rows[:0]
    if not np.isfinite(total):
        finite = np.isfinite(values)
        infinite = rows[np.isinf(values)]
        values = values[finite]
        total = values.sum()
        digest.update(finite.data)
    digest.update(values.data)
    mean = total / max(1, len(values))
    offsets = values - mean
    count = len(values) + len(infinite)
    return ColumnProfile(
        column,
        count,
        missing=size - count,
        digest=digest.digest(),
        minimum=float(values.min(initial=math.inf)),
        maximum=float(values.max(initial=-math.inf)),
        mean=float(mean),
        squares=float(np.einsum("i,i", offsets, offsets)),
        value_counts=_few_values(values),
        sample=sample[np.isfinite(sample)],
        infinite=len(infinite),
        first_infinite=int(infinite[0]) if len(infinite) else None,
    )


def _few_values(values: np.ndarray) -> dict[float, int] | None:
    # The first rows settle it for a continuous column, which saves sorting the chunk.
    for part in (values[: 2 * FEW_VALUES], values):
        distinct, counts = np.unique(part, return_counts=True)
        if len(distinct) > FEW_VALUES:
            return None
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def merge(first: ColumnProfile, second: ColumnProfile) -> ColumnProfile:
    """The profile of two runs of rows, one after the other."""
    _, mean, squares = _pooled(*((each.finite, each.mean, each.squares) for each in (first, second)))
    return ColumnProfile(
        first.column,
        first.count + second.count,
        first.missing + second.missing,
        digest=xxhash.xxh3_128_digest(first.digest + second.digest),
        minimum=min(first.minimum, second.minimum),
        maximum=max(first.maximum, second.maximum),
        mean=float(mean),
        squares=float(squares),
        moments=None if first.moments is None else np.array(_pooled(first.moments, second.moments)),
        level_counts=None if first.level_counts is None else first.level_counts + second.level_counts,
        value_counts=_merge_values(first.value_counts, second.value_counts),
        sample=np.concatenate([first.sample, second.sample]),
        infinite=first.infinite + second.infinite,
        first_infinite=first.first_infinite if first.infinite else second.first_infinite,
    )


@np.errstate(over="ignore", invalid="ignore")
def _pooled(first: Any, second: Any) -> tuple:
    """Of two counts, means and sums of squares, following Chan, Golub and LeVeque."""
    share = second[0] / np.maximum(1, first[0] + second[0])
    step = second[1] - first[1]
    return (
        first[0] + second[0],
        first[1] + step * share,
        first[2] + second[2] + (step * first[0]) * (step * share),
    )


def _merge_values(first: Mapping[float, int] | None, second: Mapping[float, int] | None) -> Counter | None:
    if first is None or second is None:
        return None
    merged = Counter(first) + Counter(second)
    return merged if len(merged) <= FEW_VALUES else None


def profile_to_bytes(profile: Profile) -> bytes:
    """As JSON, whose floats come back exactly."""

    def plain(column: ColumnProfile) -> dict[str, Any]:
        return {name: value for name, value in vars(column).items() if name not in ("column", "words")} | {
            "digest": column.digest.hex(),
            "level_counts": None if column.level_counts is None else column.level_counts.tolist(),
            "moments": None if column.moments is None else column.moments.tolist(),
            "value_counts": None if column.value_counts is None else list(column.value_counts.items()),
            "sample": base64.b64encode(column.sample.astype("<f8").tobytes()).decode(),
        }

    return json.dumps({"version": _VERSION, "columns": list(map(plain, profile.values()))}).encode()


def profile_from_bytes(data: bytes, columns: Sequence[Column]) -> Profile | None:
    """None for one of another version, which a pass then replaces."""

    def built(column: Column, entry: dict[str, Any]) -> ColumnProfile:
        entry["digest"] = bytes.fromhex(entry["digest"])
        entry["sample"] = np.frombuffer(base64.b64decode(entry["sample"]), "<f8")
        for name, kind in ("level_counts", np.array), ("value_counts", dict), ("moments", np.array):
            entry[name] = None if entry.get(name) is None else kind(entry[name])
        return ColumnProfile(column, **entry)

    stored = json.loads(data)
    return _by_name(list(map(built, columns, stored["columns"]))) if stored["version"] == _VERSION else None

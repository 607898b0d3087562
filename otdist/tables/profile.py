"""What an encoding is chosen from: each column's sketch, with a sample of its values and a digest of them all."""

import base64
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ..execution.fold import Fold
from ..execution.subsample import offsets_within
from ..randomness import stream
from .schema import Column, Kind
from .selection.rows import ROW, Selection
from .sketch.numbers import NumberSketch, keys_of, pooled
from .values import codes_of, level_codes, numbers, same_but_for_rounding, vectors
from .vocabulary import Vocabulary

FEW_VALUES = 256
SAMPLE_ROWS = 8192
_VERSION = 1
_STORED_MOMENTS = "minimum", "maximum", "mean", "squares"


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """One column over the kept rows. Times are in microseconds since 1970; statistics skip infinities."""

    column: Column
    count: int
    """Rows with a value."""
    missing: int
    digest: bytes = b""
    """Equal for two columns of one profile if they hold the same values."""
    numbers: NumberSketch = field(default_factory=NumberSketch)
    """A store does not keep its bins, unless they are exact."""
    level_counts: np.ndarray | None = None
    """For a category, the rows at each of the column's levels."""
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
    def minimum(self) -> float:
        return self.numbers.minimum

    @property
    def maximum(self) -> float:
        return self.numbers.maximum

    @property
    def mean(self) -> float:
        return self.numbers.mean

    @property
    def std(self) -> float:
        return self.numbers.std

    @cached_property
    def value_counts(self) -> Mapping[float, int] | None:
        """For numbers and times with at most `FEW_VALUES` distinct values, the rows at each."""
        has_values = self.kind in ("number", "time") and self.count + self.missing
        return self.numbers.value_counts(FEW_VALUES) if has_values else None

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
    """The fold that gives the named columns' profiles, by name.

    Its step also takes the sketches of any numbers that the caller has made from the batch already.
    """
    wanted = set(names)
    columns = [column for column in selection.table.columns if column.name in wanted]
    step = partial(_profile_batch, columns, sample_positions(selection.rows))
    reads = [selection.columns([ROW, *(column.name for column in columns)])]
    return Fold("profiling columns", step, _merge_each, _by_name, reads, splits_chunks=True)


def _profile_batch(
    columns: list[Column],
    positions: np.ndarray,
    start: int,
    batch: pa.RecordBatch,
    sketches: Mapping[str, NumberSketch] | None = None,
) -> list[ColumnProfile]:
    sampled = offsets_within(positions, start, start + len(batch))
    rows = batch[ROW].to_numpy()
    return [
        _profile_array(column, batch[column.name], sampled, rows, (sketches or {}).get(column.name))
        for column in columns
    ]


def _merge_each(first: list[ColumnProfile], second: list[ColumnProfile]) -> list[ColumnProfile]:
    return list(map(merge, first, second))


def _by_name(profiles: list[ColumnProfile]) -> Profile:
    return {column.name: column for column in profiles}


def _profile_array(
    column: Column, array: pa.Array, sampled: np.ndarray, rows: np.ndarray, sketch: NumberSketch | None
) -> ColumnProfile:
    """Profile the values in the table's `rows`, keeping those at the places `sampled`."""
    if column.kind in ("number", "time") or column.is_coded:
        values = numbers(array).astype(np.float64, copy=False)
        profile = _profile_numbers(column, values, sketch or NumberSketch.of(values), sampled, rows)
        if not column.is_coded:
            return profile
        counts = np.bincount(codes_of(array, column.levels), minlength=len(column.levels) + 2)
        return replace(profile, level_counts=counts[:-2])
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


def _profile_numbers(
    column: Column, values: np.ndarray, sketch: NumberSketch, sampled: np.ndarray, rows: np.ndarray
) -> ColumnProfile:
    sample = values[sampled]
    count = sketch.finite + sketch.infinite
    # NaNs differ in their bits.
    plain = values if count == len(values) else np.where(np.isnan(values), np.nan, values)
    return ColumnProfile(
        column,
        count,
        missing=len(values) - count,
        digest=xxhash.xxh3_128_digest(plain.data),
        numbers=sketch,
        sample=sample[np.isfinite(sample)],
        infinite=sketch.infinite,
        first_infinite=int(rows[np.isinf(values)][0]) if sketch.infinite else None,
    )


def merge(first: ColumnProfile, second: ColumnProfile) -> ColumnProfile:
    """The profile of two runs of rows, one after the other."""
    return ColumnProfile(
        first.column,
        first.count + second.count,
        first.missing + second.missing,
        digest=xxhash.xxh3_128_digest(first.digest + second.digest),
        numbers=first.numbers + second.numbers,
        moments=None if first.moments is None else np.array(pooled(first.moments, second.moments)),
        level_counts=None if first.level_counts is None else first.level_counts + second.level_counts,
        sample=np.concatenate([first.sample, second.sample]),
        infinite=first.infinite + second.infinite,
        first_infinite=first.first_infinite if first.infinite else second.first_infinite,
    )


def profile_to_bytes(profile: Profile) -> bytes:
    """As JSON, whose floats come back exactly."""

    def plain(column: ColumnProfile) -> dict[str, Any]:
        return {
            **{name: getattr(column, name) for name in ("count", "missing", "infinite", "first_infinite")},
            **{name: getattr(column.numbers, name) for name in _STORED_MOMENTS},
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
        for name in "level_counts", "moments":
            entry[name] = None if entry.get(name) is None else np.array(entry[name])
        listed = entry.pop("value_counts")
        values, counts = np.array(sorted(listed or ()), np.float64).reshape(-1, 2).T.copy()
        sketch = NumberSketch(
            (entry["count"] - entry["infinite"]) * (entry["minimum"] <= entry["maximum"]),
            **{name: entry.pop(name) for name in _STORED_MOMENTS},
            shift=63 if listed is None else 0,
            bins=keys_of(values),
            counts=counts.astype(np.int64),
        )
        return ColumnProfile(column, numbers=sketch, **entry)

    stored = json.loads(data)
    return _by_name(list(map(built, columns, stored["columns"]))) if stored["version"] == _VERSION else None

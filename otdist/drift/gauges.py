"""What is measured in every period of a table. It is chosen once, on a sample of the first rows."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtr, ndtri

from ..execution.executor import Executor
from ..kernels.cpu.projection import project
from ..kernels.cpu.simd import COMPARED, aligned
from ..points.conversion import as_floats
from ..randomness import stream
from ..slicing.directions import choose_directions
from ..tables.encoding.relevance import why_unhelpful
from ..tables.names import simplified
from ..tables.readers.frames import ArrowTable
from ..tables.schema import Column, index_columns
from ..tables.selection.rows import Selection
from ..tables.surveys import profile_columns
from ..tables.table import Table
from ..tables.values import codes_of, holds, numbers, spelt, vectors

BINS = COMPARED**2
SAMPLE_ROWS = 2**15
FEW_VALUES = 12
_SAMPLE_BYTES = 2**24
_INNER = np.linspace(-3, 3, 31)
_OUTER = 0.05 * 1.6 ** np.arange(16)
"""How far the edges beyond the sample lie, in its range."""
_FAR = 5
_SCORE_STEP = 0.2
_DIRECTIONS_A_VECTOR = 8
_INDICATORS = 3
_LEVELS = 48
_LEAST_SEGMENT = 0.002
_MOST_SEGMENTERS = 12
_MOST_SEGMENTS = 160
_MOST_SEGMENT_MEANS = 8192
_ALL_PAIRS = 512
_PAIRS_A_GAUGE = 4
_MOST_KEYS = 3
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid))$|[a-z](Id|ID)$")


def sample_rows(table: Table) -> int:
    """How many to choose gauges on."""
    return max(1024, min(SAMPLE_ROWS, _SAMPLE_BYTES // sum(each.row_bytes for each in table.fields)))


def content_of(column: Column) -> str:
    """What a column holds, in words. Two columns can be compared if this is the same."""
    if column.unread or column.kind == "vector":
        return column.unread or f"vectors of {column.width}"
    return "numbers" if column.is_coded else holds(column.kind)


@dataclass(frozen=True)
class Gauge:
    """A number read off each row: a column's value, a direction within its vector, or whether it has one level."""

    column: str
    content: str
    edges: tuple[float, ...]
    scores: tuple[float, ...]
    """For each bin, about the normal quantile of its place in the sample."""
    centre: float
    variance: float
    """Of the scores in the sample."""
    far: tuple[int, int]
    """The first and the last bin that hold no outliers."""
    is_discrete: bool
    direction: tuple[float, ...] = ()
    level: str | None = None


class Segmenter(NamedTuple):
    """A column whose common values each make a segment."""

    column: str
    content: str
    values: tuple


@dataclass(frozen=True, eq=False)
class Gauges:
    gauges: tuple[Gauge, ...]
    counted: tuple[str, ...]
    """The columns whose levels are counted."""
    segmenters: tuple[Segmenter, ...]
    related: tuple[int, ...]
    """The gauges that are followed within segments."""
    pairs: tuple[tuple[int, int], ...]
    keys: tuple[str, ...]
    """The columns whose values never repeat."""
    left_out: dict[str, str]
    """Why only a column's type and gaps are followed."""
    seen: tuple[tuple[str, str], ...]
    """Each column that was considered, with its content."""
    joint: int
    """How many of the first gauges make the joint distance."""
    seed: int

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges and scores, as the kernel takes them."""
        edges = aligned(len(self.gauges), BINS, np.float64)
        edges.fill(np.inf)
        scores = np.zeros(edges.shape, np.float32)
        for gauge, own_edges, own_scores in zip(self.gauges, edges, scores, strict=True):
            own_edges[: len(gauge.edges)] = gauge.edges
            own_scores[: len(gauge.scores)] = gauge.scores
        return edges, scores

    @cached_property
    def segments(self) -> list[tuple[Segmenter, Any]]:
        return [(each, value) for each in self.segmenters for value in each.values]

    def axes(self, slices: int) -> np.ndarray:
        """Random directions among the scores, on which each column weighs the same."""
        columns = [each.column for each in self.gauges[: self.joint]]
        _, places, counts = np.unique(columns, return_inverse=True, return_counts=True)
        axes = choose_directions("orthogonal", slices, self.joint, stream(self.seed, "watch directions"))
        return (axes / np.sqrt(counts[places])).astype(np.float32)

    def lacks(self, name: str, content: str) -> bool:
        return content != holds("empty") and (simplified(name), content) not in self._seen

    @cached_property
    def _seen(self) -> set[tuple[str, str]]:
        return {(simplified(name), content) for name, content in self.seen}

    def extended(self, later: "Gauges") -> "Gauges":
        """With columns that came later, which are followed on their own. Earlier sums stay valid."""
        return replace(
            self,
            gauges=(*self.gauges, *(each for each in later.gauges if each.level is None)),
            counted=tuple(dict.fromkeys([*self.counted, *later.counted])),
            left_out=self.left_out | later.left_out,
            seen=self.seen + later.seen,
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Gauges":
        fields = {name: _with_tuples(value) for name, value in json.loads(text).items()}
        gauges = (
            Gauge(**{name: _with_tuples(value) for name, value in each.items()}) for each in fields["gauges"]
        )
        segmenters = (Segmenter(*each) for each in fields["segmenters"])
        fields.update(gauges=tuple(gauges), segmenters=tuple(segmenters))
        return cls(**fields)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def choose_gauges(
    sample: pa.Table, columns: Sequence[Column], left_out: dict[str, str], named: Collection[str], seed: int
) -> Gauges:
    """For these columns of the sample. Those that are `named` are followed even if they look like identifiers."""
    rng = stream(seed, "watch gauges")
    readable = [each for each in columns if content_of(each) != holds("empty")]
    arrays = {each.name: sample[each.name].combine_chunks() for each in readable if not each.unread}
    reasons = _reasons(readable, arrays, named) | left_out
    gauges: list[Gauge] = []
    lines: list[np.ndarray] = []
    related = []
    counted = []
    segmenters = []
    for column in (each for each in readable if each.name not in reasons):
        array = arrays[column.name]
        common = _common_values(column, array)
        found = _read_off(column, array, list(common), rng)
        related += [len(gauges)] * (bool(found) and column.kind != "vector")
        for details, values in found:
            gauges.append(_gauge(column, values, **details))
            lines.append(scores_of(gauges[-1], values))
        counted += [column.name] * (column.kind in ("category", "text"))
        large = tuple(value for value, count in common.items() if count >= _LEAST_SEGMENT * len(array))
        if len(common) > 1 and large:
            segmenters.append(Segmenter(column.name, content_of(column), large))
    keys = [name for name, why in reasons.items() if why == _IDENTIFIER and _is_unique(arrays[name])]
    return Gauges(
        tuple(gauges),
        tuple(counted),
        _affordable(segmenters, len(related)),
        tuple(related),
        _pairs(related, lines),
        tuple(keys[:_MOST_KEYS]),
        reasons,
        tuple((each.name, content_of(each)) for each in readable),
        len(gauges),
        seed,
    )


_IDENTIFIER = "an identifier, or free text"


def _reasons(
    columns: Sequence[Column], arrays: dict[str, pa.Array], named: Collection[str]
) -> dict[str, str]:
    reasons = {each.name: f"unread, since it holds {each.unread}" for each in columns if each.unread}
    plain = {each.name: arrays[each.name] for each in columns if each.kind == "number"}
    profile = profile_columns(Selection.whole(ArrowTable(plain)), list(plain), Executor()) if plain else {}
    indexes = index_columns(columns)
    for column in (each for each in columns if not each.unread):
        name = column.name
        array = arrays[name]
        if array.null_count == len(array):
            reasons[name] = "empty in the first rows"
        elif name in named:
            continue
        elif column.kind == "time":
            reasons[name] = "a time"
        elif name in indexes:
            reasons[name] = "a frame's index"
        elif name in profile and why_unhelpful(profile[name]) == "an identifier":
            reasons[name] = _IDENTIFIER
        elif content_of(column) == "text":
            counts = np.array(list(_common_values(column, array).values()))
            is_scattered = counts[counts > 1].sum() < 0.2 * (len(array) - array.null_count)
            if is_scattered or (len(counts) == _LEVELS and _KEY_NAME.search(name)):
                reasons[name] = _IDENTIFIER
    return reasons


def _is_unique(array: pa.Array) -> bool:
    return not array.null_count and pc.count_distinct(array).as_py() >= 0.999 * len(array)


def _common_values(column: Column, array: pa.Array) -> dict:
    """The commonest levels with their rows; for numbers, all the values if they are few."""
    if column.kind in ("vector", "time"):
        return {}
    is_words = content_of(column) == "text"
    values, counts = pc.value_counts(
        array if is_words else pa.array(numbers(array), from_pandas=True)
    ).flatten()
    order = np.argsort(-counts.to_numpy(), kind="stable")
    if column.kind == "number" and len(order) > FEW_VALUES:
        return {}
    pairs = zip(
        values.take(order[: _LEVELS + 1]).to_pylist(), counts.to_numpy()[order].tolist(), strict=False
    )
    return dict(
        [pair for pair in pairs if pair[0] is not None and pair[0] not in (np.inf, -np.inf)][:_LEVELS]
    )


def _read_off(
    column: Column, array: pa.Array, common: list, rng: np.random.Generator
) -> list[tuple[dict[str, Any], np.ndarray]]:
    """Each gauge's particulars, and its values in the sample."""
    found: list[tuple[dict[str, Any], np.ndarray]]
    if column.kind == "vector":
        directions = choose_directions(
            "orthogonal", min(_DIRECTIONS_A_VECTOR, column.width), column.width, rng
        )
        found = [({"direction": tuple(each.tolist())}, along(array, each[None])[0]) for each in directions]
    elif column.kind in ("category", "text"):
        levels = [spelt(each, "number") for each in common[: min(_INDICATORS, len(common) - 1)]]
        found = [({"level": level}, indicators(array, [level])[0]) for level in levels]
    else:
        found = [({}, numbers(array).astype(np.float64))]
    return [(details, values) for details, values in found if np.isfinite(values).any()]


def along(array: pa.Array, directions: np.ndarray) -> np.ndarray:
    rows = vectors(array, directions.shape[1])
    out = np.empty((len(directions), len(rows)), rows.dtype if rows.itemsize > 2 else np.float32)
    project(as_floats(rows), np.zeros(rows.shape[1]), 1.0, directions.astype(out.dtype), out)
    return out


def indicators(array: pa.Array, levels: Sequence[str]) -> np.ndarray:
    table = np.eye(len(levels), len(levels) + 2)
    table[:, -1] = np.nan
    return table.take(codes_of(array, levels), axis=1)


def scores_of(gauge: Gauge, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, np.array(gauge.scores)[np.searchsorted(gauge.edges, values)])


@np.errstate(over="ignore", invalid="ignore")
def _gauge(column: Column, values: np.ndarray, **details: Any) -> Gauge:
    ordered = np.sort(values[np.isfinite(values)]).astype(np.float64)
    distinct = np.unique(ordered)
    # Edges lie between values, so that a copy in float32 falls in the same bins.
    between = distinct[:-1] / 2 + distinct[1:] / 2
    cuts = np.searchsorted(distinct, ordered[(ndtr(_INNER) * len(ordered)).astype(int)])
    inner = between if len(between) <= len(_INNER) else between[np.unique(cuts.clip(0, len(between) - 1))]
    shares = np.bincount(np.searchsorted(inner, ordered), minlength=len(inner) + 1) / len(ordered)
    scores = ndtri((shares.cumsum() - shares / 2).clip(1e-6, 1 - 1e-6))
    scores -= shares @ scores
    variance = float(shares @ scores**2)
    outer = np.empty(0)
    low, high = ordered[[0, -1]]
    if "level" not in details:
        reach = np.ptp(ordered[[len(ordered) // 1000, -1 - len(ordered) // 1000]]) or high - low
        outer = min(reach or 1e-3 * abs(low) or 1e-3, 1e300) * _OUTER
    # What lies beyond a few tied values, such as a constant, is far out at once.
    steps = _SCORE_STEP * np.arange(1, len(outer) + 1)
    lower = min(scores[0], -2.0) - steps[::-1]
    upper = max(scores[-1], 2.0) + steps
    beyond = int(np.sum(_OUTER[: len(outer)] > _FAR))
    return Gauge(
        column.name,
        content_of(column),
        tuple(np.nan_to_num(np.r_[low - outer[::-1], inner, high + outer]).tolist()),
        tuple(np.r_[lower, scores, upper].tolist()),
        float(ordered[len(ordered) // 2]),
        variance,
        (beyond, len(inner) + 2 * len(outer) - beyond),
        len(distinct) <= 4,
        **details,
    )


def _affordable(segmenters: list[Segmenter], gauges: int) -> tuple[Segmenter, ...]:
    """Categories first, and the smaller first, as far as the work stays linear in the columns."""
    room = min(_MOST_SEGMENTS, _MOST_SEGMENT_MEANS // max(1, gauges))
    kept = []
    for each in sorted(segmenters, key=lambda each: (each.content != "text", len(each.values)))[
        :_MOST_SEGMENTERS
    ]:
        if room > 0:
            kept.append(each._replace(values=each.values[:room]))
        room -= len(each.values)
    return tuple(kept)


def _pairs(related: list[int], lines: list[np.ndarray]) -> tuple[tuple[int, int], ...]:
    """All of a few gauges; of many, the most correlated, since only a correlation that exists can break."""
    most = max(_ALL_PAIRS, _PAIRS_A_GAUGE * len(related))
    if len(related) * (len(related) - 1) // 2 <= most:
        return tuple(combinations(related, 2))
    z = np.nan_to_num([lines[each][:: 1 + len(lines[each]) // 4096] for each in related]).astype(np.float32)
    z /= np.linalg.norm(z, axis=1, keepdims=True) + 1e-30
    strengths = np.triu(np.abs(z @ z.T), 1).ravel()
    best = np.sort(np.argpartition(-strengths, most)[:most])
    return tuple((related[at // len(z)], related[at % len(z)]) for at in best[strengths[best] > 0].tolist())

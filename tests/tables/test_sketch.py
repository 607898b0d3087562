from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otdist.kernels.cpu.sketching import SHAPES
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.sketch import storage
from otdist.tables.sketch.columns import NUMBERS, TIMES, WORDS
from otdist.tables.sketch.digests import LeastDigests
from otdist.tables.sketch.numbers import MOST_BINS, NumberSketch, keys_of
from otdist.tables.sketch.relations import pairs_among
from otdist.tables.sketch.table import FOR_EVERY_PERIOD, Key, Sketcher

DRAWS = {
    "centred": lambda rng, n: rng.normal(size=n),
    "narrow": lambda rng, n: rng.normal(48.85, 1e-4, n),
    "heavy": lambda rng, n: rng.standard_cauchy(n) ** 5,
    "prices": lambda rng, n: rng.lognormal(3, 1, n).round(2),
    "few": lambda rng, n: rng.integers(-3, 900, n).astype(float),
    "sorted": lambda rng, n: np.arange(n, dtype=float),
    "mostly 0": lambda rng, n: rng.normal(size=n) * (np.arange(n) % 50 == 1),
}


@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("rows", [1, 1500, 300_000])
def test_numbers_have_numpys_moments_and_the_finest_bins_that_fit(kind, rows):
    values = DRAWS[kind](np.random.default_rng(rows), rows)
    found = NumberSketch.of(np.r_[values, np.nan, np.inf, -np.inf])
    assert (found.finite, found.infinite, found.minimum, found.maximum) == (
        rows,
        2,
        values.min(),
        values.max(),
    )
    logs = np.log(np.abs(values[values != 0])).sum()
    assert [found.mean, found.std, found.logs] == pytest.approx([values.mean(), values.std(), logs], rel=1e-6)
    assert found.whole == np.sum(values % 1 == 0) and len(found.bins) <= MOST_BINS
    assert not found.shift or len(np.unique(keys_of(values) >> found.shift - 1)) > MOST_BINS
    low, high = found.edges
    ordered = np.sort(values)
    assert np.array_equal(found.counts, ordered.searchsorted(high, "right") - ordered.searchsorted(low))


def test_digests_count_distinct_values_and_those_that_two_samples_share():
    digests = np.random.default_rng(0).integers(1, 2**64, 30_000, np.uint64)
    first, second = LeastDigests.of(512, np.tile(digests[:20_000], 2)), LeastDigests.of(512, digests[10_000:])
    assert first.distinct == pytest.approx(20_000, rel=0.12) and set(first.counts) == {2}
    assert np.mean(first.shared_with(second)[1]) == pytest.approx(0.5, abs=0.07)
    assert LeastDigests.of(512, np.r_[digests[:300], np.uint64(0)]).distinct == 300


def orders(rows, seed=0):
    rng = np.random.default_rng(seed)
    price = rng.lognormal(3, 1, rows)
    return pd.DataFrame(
        {
            "key": 2**60 + rng.permutation(rows),
            "price": np.where(rng.random(rows) < 0.1, np.nan, price),
            "paid": price + rng.normal(0, 5, rows),
            "stars": pd.Series(rng.integers(1, 6, rows), dtype="Int64").mask(rng.random(rows) < 0.2),
            "city": pd.Series(rng.choice(["Oslo", "são paulo", " X-1", ""], rows)).mask(
                rng.random(rows) < 0.1
            ),
            "item": rng.zipf(1.2, rows).astype(str),
            "at": pd.to_datetime(rng.integers(10**9, 2 * 10**9, rows), unit="s", utc=True).tz_convert(
                "Asia/Tokyo"
            ),
            "route": list(rng.normal(size=(rows, 5)).astype("f4")),
        }
    )


def sketch_of(frame):
    table = ArrowTable(pa.Table.from_pandas(frame, preserve_index=False))
    return Sketcher(table.columns, limit=FOR_EVERY_PERIOD)(table.read(0, table.names))


@pytest.mark.parametrize("columns", [20, 24])
def test_segments_have_the_sums_of_pandas_when_their_codes_together_outgrow_a_byte(columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{at:02}": rng.integers(0, 12, 2000) for at in range(columns)})
    frame["x"] = rng.normal(size=len(frame))
    segments = sketch_of(frame).segments
    assert len(segments) == columns
    for name, own in segments.items():
        expected = frame.x.groupby(frame[name].astype(str)).sum()[list(own.levels)]
        assert own.sums[:, own.columns.index("x")] == pytest.approx(expected)


def test_a_sketch_has_the_figures_of_pandas():
    frame = orders(5000)
    sketch = sketch_of(frame)
    city = sketch.columns[Key("city", WORDS)]
    words = frame.city.dropna()
    assert city.levels == words.value_counts().to_dict()
    assert city.numbers.mean == pytest.approx(words.str.len().mean())
    patterns = ["^$", "[A-Z]", "[a-z]", r"\d", " ", "-", "ã", "^ "]
    assert list(city.tallies[: len(SHAPES)]) == [words.str.contains(each).sum() for each in patterns]
    assert sketch.columns[Key("item", WORDS)].levels is None
    assert list(sketch.columns[Key("at", TIMES)].tallies) == [*np.bincount(frame["at"].dt.hour), 540 * 5000]
    assert set(sketch.columns[Key("key", NUMBERS)].digests.counts) == {1}

    assert set(sketch.segments) == {"city", "stars"}
    for name, own in sketch.segments.items():
        groups = frame.groupby(frame[name].astype("string"))
        for column in "price", "paid", "stars", "city":
            at = own.columns.index(column)
            assert list(own.present[:, at]) == list(groups[column].count()[list(own.levels)])
        assert own.sums[:, own.columns.index("price")] == pytest.approx(groups.price.sum()[list(own.levels)])
    names = [
        tuple(sketch.pairs.columns[at] for at in pair) for pair in pairs_among(len(sketch.pairs.columns))
    ]
    for a, b in ("paid", "price"), ("paid", "stars"), ("key", "paid"):
        n, _, _, aa, bb, ab, greater, less = sketch.pairs.moments[:, names.index((a, b))]
        both = frame[[a, b]].dropna().astype(float)
        assert (n, greater, less) == (len(both), sum(both[a] > both[b]), sum(both[a] < both[b]))
        assert a == "key" or ab / np.sqrt(aa * bb) == pytest.approx(both[a].corr(both[b]))


def facts(sketch):
    """What must be equal, and what may differ by rounding."""
    exact, rounded = [sketch.rows, sketch.digests.digests.tolist(), sketch.digests.counts.tolist()], []
    for key, own in sorted(sketch.columns.items()):
        if own.present:
            numbers = own.numbers
            exact += [
                key,
                own.present,
                own.levels,
                own.tallies.tolist(),
                own.digests and own.digests.digests.tolist(),
            ]
            exact += [
                numbers.shift,
                numbers.bins.tolist(),
                numbers.counts.tolist(),
                numbers.minimum,
                numbers.whole,
            ]
            rounded += [numbers.mean, numbers.logs, numbers.std * (key.name != "key")]
    for name, own in sorted(sketch.segments.items()):
        cells = np.ix_(np.argsort(own.levels), np.argsort(own.columns))
        exact += [name, sorted(own.levels), own.present[cells].tolist()]
        rounded += own.sums[cells].ravel().tolist()
    pairs = sketch.pairs.among(("at", "paid", "price", "stars"))
    return exact, [*rounded, *pairs.ravel()]


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from([40, 700, 6000]),
    st.lists(st.floats(0, 1), max_size=5),
    st.sampled_from(["city", "price", "at"]),
)
def test_any_order_and_any_split_give_one_sketch_which_a_file_keeps(rows, cuts, order):
    frame = orders(rows, len(cuts))
    ordered = frame.sort_values(order)[frame.columns[::-1]]
    starts = np.unique([0, *(int(each * rows) for each in cuts), rows])
    total = reduce(add, (sketch_of(ordered[start:stop]) for start, stop in pairwise(starts)))
    exact, rounded = facts(sketch_of(frame))
    for found in total, storage.from_bytes(storage.to_bytes(total), FOR_EVERY_PERIOD):
        assert facts(found) == (exact, pytest.approx(rounded, rel=1e-9, abs=1e-6))

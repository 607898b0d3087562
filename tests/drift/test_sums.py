import numpy as np
import pyarrow as pa
import pytest

from otdist.drift.gauges import BINS, choose_gauges, scores_of
from otdist.drift.sums import Reader
from otdist.tables.readers.frames import ArrowTable


@pytest.mark.parametrize("rows", [1, 33, 70_001])
def test_bins_totals_and_segments_are_those_of_numpy(rows):
    rng = np.random.default_rng(rows)

    def columns(count):
        return {
            "price": rng.lognormal(size=count),
            "items": rng.integers(5, size=count).astype(float),
            "weight": rng.normal(1e6, 1, count),
            "shop": rng.choice(["a", "b", "c"], count),
        }

    sample = pa.table(columns(2000))
    schema = ArrowTable(sample).columns
    gauges = choose_gauges(sample, schema, {}, [], 0)
    later = columns(rows)
    awkward = [np.nan, np.inf, -np.inf, *gauges.gauges[0].edges]
    later["price"][::3] = rng.choice(awkward, len(later["price"][::3]))
    sums = Reader(gauges, schema).sums(pa.record_batch(later))

    assert len(gauges.related) == 4 and len(gauges.segments) == 8
    for line, gauge in enumerate(gauges.gauges):
        values = later[gauge.column] if gauge.level is None else 1.0 * (later[gauge.column] == gauge.level)
        present, finite = ~np.isnan(values), np.isfinite(values)
        offsets = np.where(finite, values - gauge.centre, 0)
        bins = np.bincount(np.searchsorted(gauge.edges, values[present]), minlength=BINS)
        assert np.array_equal(sums.bins[line], bins)
        assert sums.totals[line] == pytest.approx([finite.sum(), offsets.sum()], rel=1e-10)
        if line in gauges.related:
            z = np.nan_to_num(scores_of(gauge, values))
            terms = np.array([present, z, z**2, offsets])
            wanted = [terms[:, later[by.column] == value].sum(axis=1) for by, value in gauges.segments]
            found = sums.segments.reshape(len(wanted), -1, 4)[:, gauges.related.index(line)]
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-3)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wasserstein_distance

from otdist.drift.compare import summary
from otdist.drift.compare.columns import UNLISTED
from otdist.drift.compare.comparison import compare
from otdist.slicing.fine import FineCells
from otdist.tables.encoding.hashing import hashed_columns


def normal(seed, rows, columns=4):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    return pd.DataFrame(values, columns=[f"x{k}" for k in range(columns)])


def by_name(drift):
    return {column.name: column for column in drift.columns}


def test_distances_are_scipys_on_columns_scaled_by_the_reference(summaries):
    first, second = normal(0, 9000) * [1, 1e4, 1, 1e-3], normal(1, 5000) * [1, 2e4, 1, 1e-3] + [0.2, 0, 0, 0]
    scheme, *tables = summaries(first, second)
    drift = compare(scheme, *tables, 1)
    x, y = (((frame - first.mean()) / first.std(ddof=0)).to_numpy() for frame in (first, second))
    exact = [wasserstein_distance(x @ v, y @ v) for v in scheme.cells.directions]
    assert abs(drift.distance.value - np.mean(exact[:16])) <= min(drift.distance.error_bound, 1e-4)
    assert [column.name for column in drift.columns[:2]] == ["x1", "x0"]
    assert [by_name(drift)[name].distance for name in first] == pytest.approx(exact[16:], abs=5e-4)


def test_a_small_column_is_not_drowned_by_a_large_one(summaries):
    first = pd.DataFrame({"income": [30000, 50000, 90000], "share": [0.1, 0.2, 0.3]})

    def with_directions(scheme):
        cells = FineCells.around(
            np.array([[-1.0, -1], [1, 1]]), np.array([[1, 0], [0, 1], [0.6, 0.8], [1, 0], [0, 1]])
        )
        return replace(scheme, cells=cells)

    found = compare(
        *summaries(first, first.assign(share=[0.7, 0.8, 0.9]), with_directions, slices=3), 2
    ).distance
    assert abs(found.value - 5.43323108288245) <= found.error_bound < 0.03


def test_categories_move_by_their_total_variation(summaries):
    first, second = (
        pd.DataFrame({"c": text.split()}) for text in ("red red green blue", "red green green green")
    )
    (column,) = compare(*summaries(first, second), 1).columns
    assert (column.distance, column.vanished, column.unseen) == (0.5, {"blue": 1}, {})


def test_a_shuffled_copy_is_at_distance_zero(summaries):
    frame = normal(0, 9000).assign(c=list("abc") * 3000)
    drift = compare(*summaries(frame, frame.sample(frac=1, random_state=0)), 1)
    assert (drift.distance.value, drift.p_value) == (0, 1)
    assert all(column.distance == 0 and column.p_value == 1 for column in drift.columns)


def test_the_noise_floor_predicts_the_distance_without_drift_though_rows_are_sorted(summaries):
    drift = compare(*summaries(normal(0, 20_000, 12).sort_values("x0"), normal(1, 500, 12), slices=64), 1)
    assert drift.noise_floor.scaled == pytest.approx(drift.distance.value, rel=0.25)
    assert drift.noise_floor.halves < drift.distance.value / 2


def test_a_change_of_correlation_alone_is_found_and_named(summaries):
    first, second = normal(0, 6000, 10), normal(1, 6000, 10)
    first["x7"] = 0.8 * first.x2 + 0.6 * first.x7
    drift = compare(*summaries(first, second, slices=64), 1)
    assert drift.p_value == 0.001 and min(column.p_value for column in drift.columns) > 0.05
    assert np.flatnonzero(drift.direction.weights).tolist() == [2, 7]
    # Along x2 - x7 the standard deviation goes from sqrt(0.2) to 1.
    assert drift.direction.distance == pytest.approx((1 - 0.2**0.5) * (2 / np.pi) ** 0.5, rel=0.12)


def test_missing_numbers_count_by_their_rate_and_not_as_values(summaries):
    first = normal(0, 4000)
    second = pd.concat([first, first.assign(x3=np.nan)])
    column = compare(*summaries(first, second), 1).columns[0]
    assert (column.name, column.distance, column.missing, column.p_value) == ("x3", 0.5, (0, 0.5), 0.001)


def test_columns_that_were_constant_or_copies_are_watched(summaries):
    first = normal(0, 3000).assign(flag=0.0, twin=lambda frame: frame.x0)
    second = first.assign(flag=np.where(np.arange(3000) < 600, first.x1, 0), twin=first.x0 + 1)
    columns = by_name(compare(*summaries(first, second), 1))
    assert columns["flag"].distance == pytest.approx(0.2) and columns["flag"].unseen == {UNLISTED: 600}
    assert columns["twin"].distance == pytest.approx(1, abs=0.01)


def test_drift_among_many_levels_is_seen(summaries):
    rng = np.random.default_rng(0)
    first, second = (pd.DataFrame({"c": rng.integers(low, 200, 5000).astype(str)}) for low in (0, 100))
    scheme, *tables = summaries(first, second)
    assert hashed_columns(scheme.encoding) == ["c"]
    assert compare(scheme, *tables, 1).p_value == 0.001


def test_a_small_segment_that_moved_comes_first(summaries, monkeypatch):
    monkeypatch.setattr(summary, "SUBSAMPLE_ROWS", 512)
    shops = ["big"] * 15_000 + ["mid"] * 4900 + ["small"] * 100
    first, second = normal(0, 20_000).assign(shop=shops), normal(1, 20_000).assign(shop=shops)
    second.loc[second.shop == "small", "x0"] += 1.5
    second.loc[:9, "shop"] = "new"
    small, *still, new = compare(*summaries(first, second, by=("shop",)), 1).segments
    assert (small.name, small.reference_rows, small.p_value) == ("small", 100, 0.001)
    assert small.distance > 3 * small.noise_floor
    assert len(still) == 2 and all(segment.p_value > 0.05 for segment in still)
    assert (new.name, new.current_rows, new.distance) == ("(other)", 10, None)

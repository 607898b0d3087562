"""Each kernel against the CPU's, at sizes that leave ragged edges."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import wasserstein_distance

from otdist.fairness.sampling.primal_dual import Iterate
from otdist.kernels.cpu import dense as cpu_dense
from otdist.kernels.cpu.inclusion import FIXED, tally
from otdist.kernels.cpu.softmin import Tilt
from otdist.kernels.gpu import auction, dense, line, tables
from otdist.kernels.gpu.block import DeviceBlock
from otdist.kernels.gpu.runtime import kernels, upload
from otdist.slicing.directions import choose_directions
from otdist.slicing.fine import FineCells
from otdist.slicing.line import Line, line_distance
from otdist.slicing.projections import Frame, Grid
from otdist.slicing.trees import Forest, TreeShape
from otdist.transport.geometry import KINDS, MATRIX, Geometry


def points(n, d, dtype=np.float32):
    return (100 + np.random.default_rng(n).standard_t(3, (n, d))).astype(dtype)


def on_device(cp, x, layout="rows"):
    if layout == "strided":
        return DeviceBlock(cp.asarray(np.repeat(x, 2, axis=0))[::2])
    return DeviceBlock(cp.asarray(x) if layout == "rows" else cp.asarray(x.T.copy()).T)


@pytest.mark.parametrize(
    ("n", "d", "slices", "dtype", "layout"),
    [
        (1, 1, 1, np.float32, "rows"),
        (257, 5, 17, np.float64, "columns"),
        (1000, 19, 35, np.float32, "strided"),
    ],
)
def test_rows_fall_in_the_cpus_cells(cp, rng, n, d, slices, dtype, layout):
    x, sample = points(n, d, dtype), points(200, d)
    block, axes = on_device(cp, x, layout), choose_directions("independent", slices, d, rng)
    forests = (Forest(sample, shape, rng) for shape in (TreeShape(3, 3, 4), TreeShape(3, 3, kind="quadtree")))
    for each in Grid(sample, axes), *forests:
        found, expected = each.place(block), each.place(x)
        np.testing.assert_array_equal(found.cells.get(), expected.cells[:, :n])
        np.testing.assert_allclose(found.leaf.get(), expected.leaf, rtol=1e-6)
    cells, labels = FineCells.around(sample, axes), rng.integers(3, size=n)
    np.testing.assert_array_equal(cells.cells(block, labels).get(), cells.cells(x, labels)[:, :n])


def test_the_first_value_that_is_not_finite_is_found(cp):
    x = points(700, 3)
    assert on_device(cp, x).first_not_finite() is None
    x[[699, 300], [0, 2]] = np.nan, -np.inf
    assert on_device(cp, x, "columns").first_not_finite() == 300


@pytest.mark.parametrize(
    ("n", "slices", "width"), [(1, 1, 1), (16_000, 7, 1024), (9000, 2, 5121), (300, 3, 30000)]
)
def test_histograms_keep_faint_and_signed_masses(cp, rng, n, slices, width):
    cells = rng.integers(width, size=(slices, n)).astype(np.uint32)
    for mass in None, rng.normal(size=n), np.exp(rng.uniform(-200, 200, n)):
        table = np.zeros((slices, width))
        tables.scatter(cp.asarray(cells), mass, table)
        for found, own in zip(table, cells, strict=True):
            sizes = np.bincount(own, None if mass is None else np.abs(mass), width)
            assert np.all(np.abs(found - np.bincount(own, mass, width)) <= (mass is not None) * 1e-7 * sizes)


def test_sums_do_not_drift_over_many_rows(cp):
    """All in one cell, where float32 would be off by percents. Blocks add in float64, so more rows change nothing."""
    mass, table = np.full(200_001, 0.1), np.zeros((1, 4))
    tables.scatter(cp.zeros((1, len(mass)), np.uint16), mass, table)
    assert table[0, 0] == pytest.approx(math.fsum(mass), rel=2e-10)


@pytest.mark.parametrize("trees", [False, True])
def test_the_fused_pass_matches_its_parts(cp, rng, trees):
    x, groups = points(8200, 4), rng.integers(4, size=8200).astype(np.uint16)
    slices = Forest(x, TreeShape(2, 7, 8), rng) if trees else Grid(x, choose_directions("spread", 13, 4, rng))
    potentials = 0.3 * rng.normal(size=slices.edges.lengths.shape)
    iterate = Iterate(potentials, np.array([-FIXED, -2, -1, FIXED]), math.log(0.2 / 0.8), 3.0)
    placed, expected, weights = slices.place(on_device(cp, x)), slices.place(x), np.array([1, 2, 3, 4.0])
    histogram, on_gpu = slices.edges.zeros(), upload(groups, np.uint16)
    mu, surplus = tables.include(placed.cells, placed.leaf, on_gpu, iterate, (20, 100), weights, histogram)
    wanted = iterate.probabilities(expected, groups)
    mass = (wanted / 20 - 1 / 100) * weights[groups]
    np.testing.assert_allclose(mu.get(), wanted, rtol=1e-6, atol=1e-200)
    np.testing.assert_allclose(histogram, expected.histogram(mass), atol=1e-7)
    np.testing.assert_allclose(
        tables.tally(mu, on_gpu, 0.2, 4), tally(wanted, groups, 0.2, 4), rtol=1e-8, atol=1e-200
    )
    assert placed.leaf_cost(surplus) == pytest.approx(expected.leaf_cost(mass), rel=1e-6)


def gpu_line_distance(x, a, y, b, p):
    first, second = (
        line.Points([upload(z[None], float)], None if w is None else upload(w, float))
        for z, w in ((x, a), (y, b))
    )
    return line.distances(first, second, np.ones((1, 1)), p)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_positions_are_the_cpus_to_the_last_bit(cp, rng, dtype, monkeypatch):
    monkeypatch.setattr(line, "_PROJECTED_VALUES", 33 * 300)
    x, axes = points(300, 7), choose_directions("independent", 35, 7, rng).astype(dtype)
    frame = Frame.around(x)
    lines = [on_device(cp, part).framed(frame.centre, 1 / frame.unit, dtype) for part in (x[:257], x[257:])]
    found = [each.get() for each in line.Points(lines).projections(axes)]
    np.testing.assert_array_equal(found, frame.project(x, axes))


@pytest.mark.parametrize("n", [1, 4097, 257 * 4096 + 5])
def test_running_sums_are_rounded_only_once(cp, rng, n):
    counts = rng.integers(2**41, size=n) * rng.integers(2, size=n)
    values = cp.asarray(counts.astype(float))
    np.testing.assert_array_equal(line._accumulated(values, values).get(), counts.cumsum().astype(float))


def test_rows_without_weight_carry_nothing_across_a_gap(cp, rng):
    x, a = np.r_[np.zeros(5000), np.full(5000, 1e9)], rng.random(10_000)
    padded = np.r_[x, np.linspace(1, 1e8, 3000)], np.r_[a, np.zeros(3000)]
    assert gpu_line_distance(*padded, x[::-1], a[::-1], 8) == 0


@pytest.mark.parametrize(
    ("n", "m", "weighted"),
    [
        (1, 1, (False, False)),
        (300, 300, (False, False)),
        (600, 400, (False, False)),
        (1, 257, (False, False)),
        (1, 1, (True, True)),
        (300, 300, (True, False)),
        (257, 1, (True, False)),
        (4100, 400, (True, True)),
    ],
)
def test_lines_match_scipy_and_the_cpu(cp, rng, n, m, weighted):
    x, y = rng.integers(50, size=n).astype(float), rng.normal(20, 9, m)
    a, b = (
        rng.integers(3, size=k) + (np.arange(k) == 0) * 0.1 if w else None
        for k, w in zip((n, m), weighted, strict=True)
    )

    distance = partial(gpu_line_distance, x, a, y, b)
    assert distance(1) == pytest.approx(wasserstein_distance(x, y, a, b), rel=1e-11)
    for p in 2, 3.5, 300:
        assert distance(p) == pytest.approx(
            line_distance(Line.sorting(x.copy(), a), Line.sorting(y.copy(), b), p)
        )


def test_a_faint_weight_at_the_top_and_rounding_between_equal_shares(cp):
    x, z = np.array([0, 1e12]), np.arange(10.0) ** 9
    assert gpu_line_distance(x, np.array([1, 1e-20]), np.zeros(1), None, 2) == pytest.approx(100)
    assert gpu_line_distance(z, np.full(10, 0.1), z, None, 8) == 0


@pytest.mark.parametrize(
    ("cost", "n", "m", "d", "dtype"),
    [
        *((cost, 131, 67, 17, np.float64) for cost in (*KINDS, MATRIX)),
        *((cost, 4100, 5, 3, np.float32) for cost in ("sqeuclidean", "euclidean", MATRIX)),
        *((cost, 3, 4099, 2, np.float32) for cost in ("cosine", "l1", MATRIX)),
        ("cosine", 129, 130, 33, np.float32),
        ("sqeuclidean", 1, 1, 1, np.float64),
    ],
)
def test_a_sweep_matches_the_cpu_and_a_dense_log_sum_exp(cp, rng, cost, n, m, d, dtype):
    x, y = rng.normal(size=(n, d)), rng.normal(size=(m, d))
    if cost == MATRIX:
        x, y, dtype = (
            np.where(rng.random((n, m)) < 0.2, np.inf, rng.random((n, m))),
            np.empty((m, 0)),
            np.float64,
        )
        x[:, 0] = 1
    geometry = Geometry(cost, np.full(x.shape[1], 0.0 if cost == MATRIX else 0.1), 0.5, dtype)
    target, weights = geometry.target(y).shifted(rng.normal(size=m), dtype), rng.integers(3, size=n) / (2 * n)
    found, expected, close = np.zeros(m), np.zeros(m), 1e-11 if dtype == np.float64 else 3e-5
    rows = geometry.sweep(on_device(cp, x), weights, target, found)
    np.testing.assert_allclose(rows, geometry.sweep(x, weights, target, expected), atol=close)
    np.testing.assert_allclose(found, expected, rtol=close, atol=1e-25)
    logits = geometry.logits(x, target) * math.log(2)
    np.testing.assert_allclose(
        found, weights @ np.exp(logits - logsumexp(logits, 1, keepdims=True)), close, 1e-25
    )


@pytest.mark.parametrize("tilt", [Tilt(0.3, -2.0, False), Tilt(1.0, 1.0, True)])
def test_a_tilted_sweep_matches_the_cpu_and_the_formula(cp, rng, tilt):
    x, y, weights = rng.normal(size=(131, 17)), rng.normal(size=(67, 17)), rng.random(131) / 131
    geometry = Geometry("sqeuclidean", np.zeros(17), 5.0)
    target = geometry.target(y).shifted(rng.normal(size=67), np.float64)
    found, on_cpu = np.zeros((2, 67))
    geometry.sweep(on_device(cp, x), weights, target, found, tilt=tilt)
    geometry.sweep(x, weights, target, on_cpu, tilt=tilt)
    powers = np.exp2(geometry.logits(x, target))
    factors = (powers.sum(axis=1) / 2**tilt.level) ** tilt.slope
    sent = weights * factors / (1 + tilt.capped * factors)
    np.testing.assert_allclose([found, on_cpu], [sent / powers.sum(axis=1) @ powers] * 2, 1e-10)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1"])
def test_batched_problems_take_the_cpus_steps(cp, rng, cost, monkeypatch):
    monkeypatch.setattr(dense, "_SCRATCH_VALUES", 2000)
    sides = []
    for sizes in [1, 130, 7, 40, 5], [3, 9, 131, 60, 5]:
        weights = rng.integers(3, size=sum(sizes)).astype(float)
        weights[(starts := np.cumsum([0, *sizes]))[:-1]] = 1
        sides += [rng.normal(size=(sum(sizes), 3)), weights, starts]
    arguments = *sides, KINDS[cost], np.array([0, 0.02, 0.5, 1, 1e9]), (0.05, 1e-6, 3000, 2000)
    found, expected = dense.solve_each(*arguments), cpu_dense.solve_each(*arguments, np.empty(0))
    assert np.isinf(found[3:]).all() and (found[:3, 2] <= 1e-6).all()
    np.testing.assert_allclose(found[:, [0, 1, 4]], expected[:, [0, 1, 4]], rtol=1e-5)
    np.testing.assert_allclose(found[:, 3], expected[:, 3], rtol=0.2)


def test_an_argument_of_the_wrong_type_is_refused(cp):
    with pytest.raises(TypeError, match="float64"):
        kernels("tables", CELL=np.dtype(np.uint16)).each(
            "mark_resting", 1, cp.zeros(1, np.float32), 1, 0.5, None
        )


def test_an_auction_comes_near_each_blocks_optimum_and_never_loses(cp, rng):
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    x, given = rng.normal(size=(2, 300, 3)) + 1e6
    x[:64] = given[:64] = 7
    given[70] += 1e4
    y, partners, order = given.copy(), np.arange(300), np.r_[np.arange(64), 64 + rng.permutation(236)]
    auction.improve_blocks(x, y, partners, order, 64)
    np.testing.assert_array_equal(y, given[partners])
    for block in np.split(order, range(64, 300, 64)):
        costs = cdist(x[block], given[block], "sqeuclidean")
        least, found = costs[linear_sum_assignment(costs)].sum(), np.sum((x[block] - y[block]) ** 2)
        assert sorted(partners[block]) == sorted(block)
        # Beside so far a pair, a block this small need only not lose.
        assert found - least <= (1 + 1e-9 if 70 in block else 0.03) * (np.trace(costs) - least)

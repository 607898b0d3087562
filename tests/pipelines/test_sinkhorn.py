import json
import tempfile
from pathlib import Path

import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from otdist import ConvergenceWarning, InputError, ingest, sinkhorn_tables
from otdist import sinkhorn as in_the_library
from otdist.execution import budget
from otdist.table_transport import movement, segments

METRICS = {"sqeuclidean": "sqeuclidean", "euclidean": "euclidean", "l1": "cityblock", "cosine": "cosine"}
LEVELS = ["east", "north", "south"]
EXACT = ("--features", "x,y,region", "--epsilon", 0.5, "--tolerance", 1e-7)


def table(rows, shift, seed):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": generator.normal(100 + shift, 10, rows),
            "y": generator.normal(1, 2, rows),
            "region": generator.choice(LEVELS, rows, p=[0.6, 0.3, 0.1] if shift else None),
            "mass": generator.integers(0, 5, rows),
        }
    )


A, B = table(150, 0, 0), table(220, 8, 1)


def encoded(frame, reference=A):
    numbers = (frame[["x", "y"]] - reference[["x", "y"]].mean()) / reference[["x", "y"]].std(ddof=0)
    return np.column_stack([numbers, frame.region.to_numpy(str)[:, None] == LEVELS])


def by_pot(x, y, a=None, b=None, epsilon=0.5, metric="sqeuclidean"):
    """The plan, its cost and its objective."""
    a, b = (np.ones(len(z)) if c is None else np.array(c, float) for z, c in ((x, a), (y, b)))
    a, b, costs = a / a.sum(), b / b.sum(), cdist(x, y, metric)
    with np.errstate(divide="ignore"):
        plan = ot.sinkhorn(a, b, costs, epsilon, "sinkhorn_log", numItermax=3000, stopThr=1e-8, warn=False)
    cost = np.sum(plan * costs)
    return plan, cost, cost + epsilon * rel_entr(plan, np.outer(a, b)).sum()


def divergence_by_pot(x, y, a=None, b=None):
    return by_pot(x, y, a, b)[2] - (by_pot(x, x, a, a)[2] + by_pot(y, y, b, b)[2]) / 2


def stored(name):
    return zarr.open_array(f"run/{name}", mode="r")[:]


def report():
    return Path("run/report.html").read_text(encoding="utf-8")


@pytest.fixture
def sinkhorn(otdist):
    def run(*extra, a=A, b=B, expect=0):
        a.to_csv("a.csv", index=False)
        b.to_csv("b.csv", index=False)
        return otdist("sinkhorn", "a.csv", "b.csv", *extra, expect=expect, defaults={"--out": "run"})

    return run


@pytest.mark.parametrize("cost", METRICS)
def test_figures_agree_with_pot_however_b_spells_its_columns(sinkhorn, result, cost):
    sinkhorn(*EXACT, "--cost", cost, b=B[B.columns[::-1]].rename(columns=str.upper))
    _, *expected = by_pot(encoded(A), encoded(B), metric=METRICS[cost])
    assert [result()["cost"], result()["objective"]] == pytest.approx(expected, rel=1e-5)
    assert result()["converged"] and not result()["warnings"]


def test_own_units_leave_far_coordinates_as_they_are(sinkhorn, result):
    a = A[["x", "y"]] + 5e6
    sinkhorn("--own-units", "--epsilon", 20, "--tolerance", 1e-7, a=a, b=a.assign(x=a.x + 300, y=a.y - 400))
    assert result()["cost"] == pytest.approx(500**2 + by_pot(a, a, epsilon=20)[1], abs=0.05)
    moves = {each["name"]: each["mean"] for each in result()["movement"]["numbers"]}
    assert moves == pytest.approx({"x": 300, "y": -400}, abs=1e-3)


def test_potentials_and_matches_keep_the_tables_row_numbers(otdist, result):
    for name, frame in (("a", A), ("b", B)):
        frame.to_csv(f"{name}.csv", index=False)
        ingest(f"{name}.csv", f"{name}.zarr")
    options = ["--where", "y > 0", "--weight", "mass", "--matches", 2]
    otdist("sinkhorn", "a.zarr", "b.zarr", "--out", "run", *EXACT, *options)
    a, b = A[A.y > 0], B[B.y > 0]
    x, y = encoded(a, a), encoded(b, a)
    plan = by_pot(x, y, a.mass, b.mass)[0]
    f, g = stored("potentials.zarr/f"), stored("potentials.zarr/g")
    assert np.array_equal(np.isnan(f), A.y <= 0) and np.array_equal(np.isnan(g), B.y <= 0)
    density = np.exp((f[a.index, None] + g[b.index] - cdist(x, y, "sqeuclidean")) / 0.5)
    assert density * np.outer(a.mass / a.mass.sum(), b.mass / b.mass.sum()) == pytest.approx(plan, abs=1e-6)
    rows, heavy = stored("matches.zarr/rows"), (a.mass > 0).to_numpy()
    assert np.all(rows[A.y <= 0] == -1)
    assert np.array_equal(rows[a.index[heavy]], b.index.to_numpy()[np.argsort(-plan[heavy])[:, :2]])
    best = plan[heavy].max(axis=1) / plan[heavy].sum(axis=1)
    assert stored("matches.zarr/shares")[a.index[heavy], 0] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(("followed", "error"), [(2048, 1e-4), (140, 0.06)])
def test_movement_is_that_of_pots_plan(sinkhorn, result, monkeypatch, followed, error):
    monkeypatch.setattr(movement, "FOLLOWED_ROWS", followed)
    a = A.assign(mass=A.mass * (A.x > 100))
    sinkhorn(*EXACT, "--weight", "mass", a=a)
    plan, found = by_pot(encoded(A), encoded(B), a.mass, B.mass)[0], result()["movement"]
    steps = plan @ B.x - plan.sum(axis=1) * A.x
    x = next(each for each in found["numbers"] if each["name"] == "x")
    assert [x["mean"], x["typical"]] == pytest.approx([steps.sum(), steps.abs().sum()], abs=10 * error)
    flow = found["categories"][0]["flows"][0]
    assert flow["share"] == pytest.approx(
        plan[A.region == flow["from"]][:, B.region == flow["to"]].sum(), abs=error
    )


@pytest.mark.parametrize("small", [2048, 70])
def test_segments_agree_with_pot_through_either_solver(sinkhorn, result, monkeypatch, small):
    monkeypatch.setattr(segments, "SMALL_ROWS", small)
    b = pd.concat([B, B[:3].assign(region="<west>")])
    sinkhorn(*EXACT, "--by", "region", "--weight", "mass", "--divergence", b=b)
    *solved, lonely = result()["segments"]
    assert (lonely["name"], lonely["reference_rows"], lonely["current_rows"], lonely["cost"]) == (
        "<west>",
        0,
        3,
        None,
    )
    assert "<west>" not in report() and "were not solved" in report()
    assert sorted(each["name"] for each in solved) == LEVELS
    assert np.all(np.diff([each["divergence"] for each in solved]) < 0)
    for each in solved:
        first, second = (frame[frame.region == each["name"]] for frame in (A, B))
        problem = encoded(first), encoded(second), first.mass, second.mass
        assert each["cost"] == pytest.approx(by_pot(*problem)[1], rel=1e-4)
        assert each["divergence"] == pytest.approx(divergence_by_pot(*problem), rel=1e-4)


def test_segments_share_the_default_epsilon(sinkhorn, result):
    sinkhorn("--exclude", "mass", "--by", "region")
    for each in result()["segments"]:
        x, y = (encoded(frame[frame.region == each["name"]]) for frame in (A, B))
        assert each["cost"] == pytest.approx(by_pot(x, y, epsilon=result()["epsilon"])[1], rel=1e-3)


def test_minibatches_state_their_bias_everywhere(sinkhorn, result):
    outcome = sinkhorn(*EXACT, "--minibatch", 16, "--batches", 40)
    found = result()["minibatch"]
    assert result()["cost"] > by_pot(encoded(A), encoded(B))[1] + 2 * found["standard_error"]
    assert found["batches"] == 40 and found["bias"] in report() and "biased upward" in outcome.out


@pytest.mark.parametrize(
    "mode", [[], ["--divergence"], ["--minibatch", 64, "--batches", 2], ["--by", "region"]]
)
def test_a_run_that_stops_short_says_so_first_and_fails(sinkhorn, result, mode):
    outcome = sinkhorn("--epsilon", 0.01, "--max-iterations", 2, *mode, expect=3)
    assert outcome.out.startswith("NOT CONVERGED") and not result()["converged"]
    assert "<h1>NOT CONVERGED" in report()


def test_one_segment_that_stops_short_fails_the_run(sinkhorn, result, monkeypatch):
    def hurried(*clouds, solve=segments.sinkhorn_batch, **options):
        return solve(*clouds, **options | {"max_iterations": 1})

    monkeypatch.setattr(segments, "sinkhorn_batch", hurried)
    assert "segments did not converge" in sinkhorn(*EXACT, "--by", "region", expect=3).err
    assert result()["marginal_error"] <= 1e-7 and not result()["converged"]


def test_segments_of_several_columns_are_those_of_pot(sinkhorn, result):
    a, b = (each.assign(heavy=each.mass > 1) for each in (A, B))
    sinkhorn(*EXACT, "--by", "region,heavy", a=a, b=b)
    expected = {
        f"region={region}, heavy={heavy:d}": by_pot(
            encoded(rows), encoded(b[(b.region == region) & (b.heavy == heavy)])
        )[1]
        for (region, heavy), rows in a.groupby(["region", "heavy"])
    }
    assert {each["name"]: each["cost"] for each in result()["segments"]} == pytest.approx(expected, rel=1e-4)
    assert result()["by"] == ["region", "heavy"] and "By region, heavy" in report()


def test_the_estimate_of_time_is_shown(sinkhorn, monkeypatch):
    monkeypatch.setattr("otdist.transport.sinkhorn.api._WORTH_AN_ESTIMATE", 1)
    assert sinkhorn().err.count("pairs will take about") == 1


def test_what_only_the_second_table_has_counts_in_the_cost(sinkhorn, result):
    b = B.assign(z=5.5, y=B.y.mask(B.y > 3), region=B.region.replace("south", "South."))
    warned = sinkhorn(a=A.assign(z=0.5), b=b).err
    assert all(each in warned for each in ("'y' is missing in", "'South.'"))
    used = {each["name"]: each for each in result()["encoding"]["used"]}
    assert used["z"]["scale"] == 5 and used["y"]["marks_missing"] and "South." in used["region"]["levels"]


@pytest.mark.parametrize(
    ("a", "b", "columns"), [(A, B, "x"), (A[:1], B[:1], "x,y,region"), (A[:1], B, "x,y,region")]
)
def test_one_column_or_one_row_still_gets_a_report(sinkhorn, result, a, b, columns):
    sinkhorn("--features", columns, a=a, b=b)
    assert result()["converged"] and "Where the mass moves" in report()


def test_workers_give_the_same_results(sinkhorn, result):
    found = []
    for cluster in ([], ["--workers", 1, "--overwrite"]):
        sinkhorn("--where", "y > 0", "--weight", "mass", "--own-units", "--by", "region", *cluster)
        found.append([result()[key] for key in ("cost", "segments", "movement")])
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--weight", "y"], "none negative"),
        (["--weight", "region"], "finite numbers"),
        (["--weight", "mass", "--features", "x,mass"], "is the weight"),
        (["--by", "regoin"], "'region'"),
        (["--by", "x"], "too many values"),
        (["--matches", 221], "220 rows of B"),
        (["--matches", 1, "--by", "region"], "cross the segments"),
        (["--batches", 4], "needs --minibatch"),
        (["--minibatch", 8, "--divergence"], "no plan"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(sinkhorn, options, message):
    assert message in sinkhorn(*options, a=table(300, 0, 0), expect=2).err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (("--relax", 2), {"relax": 2}),
        (("--relax", 2, "--hold", "b"), {"relax": (2, None)}),
        (("--mass", 0.9), {"mass": 0.9}),
    ],
)
def test_rows_without_a_partner_are_listed(otdist, result, flags, setting):
    a = A.assign(name=[f"<row {k}>" for k in range(len(A))])
    a.loc[[7, 30], "y"] = [-25, -20]
    a.to_parquet("a.parquet")
    B.assign(name="b").to_parquet("b.parquet")
    otdist(
        "sinkhorn", "a.parquet", "b.parquet", *EXACT, *flags, "--id", "name", "--by", "region", "--out", "run"
    )
    expected = in_the_library(encoded(a, a), encoded(B, a), epsilon=0.5, tolerance=1e-7, **setting)
    found, stored = result(), zarr.open_group("run/unmatched.zarr")
    assert (found["cost"], found["mass"]) == pytest.approx((expected.cost, expected.mass), 1e-4)
    np.testing.assert_allclose(stored["a"][:], expected.unmatched(), atol=1e-6)
    np.testing.assert_allclose(stored["b_moved_share"][:], expected.transposed().moved_share(), atol=1e-4)
    listed = found["unmatched"]["reference"]
    assert listed["rows"] == np.sum(expected.moved_share() < 0.1)
    assert [(each["row"], each["values"]["name"]) for each in listed["least_moved"][:2]] == [
        (7, "<row 7>"),
        (30, "<row 30>"),
    ]
    assert "&lt;row 7&gt;" in Path("run/report.html").read_text()


@pytest.mark.parametrize("values_in_memory", [2**24, 400])
def test_the_function_gives_the_commands_answer(sinkhorn, result, monkeypatch, values_in_memory):
    # With so little memory, the per-row results are computed whenever they are read.
    monkeypatch.setattr(budget, "_MOST_VALUES", values_in_memory)
    sinkhorn(*EXACT, "--where", "y > 0", "--matches", 2, "--relax", 2, "--hold", "b")
    exact = {"features": ["x", "y", "region"], "epsilon": 0.5, "tolerance": 1e-7}
    found = sinkhorn_tables(A, B, **exact, where="y > 0", matches=2, relax=2, hold="b")
    own = json.loads(found.to_json())
    same = own.keys() - {"reference", "current", "encoding"}
    assert {key: own[key] for key in same} == {key: result()[key] for key in same}
    groups = {
        "potentials": {"f": found.f, "g": found.g},
        "matches": found.matches._asdict(),
        "unmatched": found.unmatched._asdict(),
    }
    for group, arrays in groups.items():
        for name, values in arrays.items():
            np.testing.assert_array_equal(values, stored(f"{group}.zarr/{name}"))
    assert found.converged is True and "Moving a mass" in found._repr_html_()


def test_a_per_row_result_keeps_the_temporary_store_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_MOST_VALUES", 400)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    B.to_csv(tmp_path / "b.csv", index=False)
    g = sinkhorn_tables(A, tmp_path / "b.csv", where="y > 0").g
    assert np.array_equal(np.isnan(g), B.y <= 0) and list(temporary.iterdir())
    del g
    assert not list(temporary.iterdir())


def test_the_function_writes_to_a_new_place_that_is_as_private_as_its_tables(tmp_path):
    A.to_parquet(path := tmp_path / "a.parquet")
    path.chmod(0o600)
    found = sinkhorn_tables(path, B, out=tmp_path / "out")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/potentials.zarr/g")[:], found.g)
    assert not (tmp_path / "out/potentials.zarr/g").stat().st_mode & 0o077
    with pytest.raises(InputError, match="exists already"):
        sinkhorn_tables(path, B, out=tmp_path / "out")


def test_the_function_warns_when_it_stops_short():
    with pytest.warns(ConvergenceWarning):
        found = sinkhorn_tables(A, B, epsilon=0.01, max_iterations=2)
    assert found.to_dict()["converged"] is False and found.summary().title.startswith("NOT CONVERGED")


@pytest.mark.parametrize(
    "arguments",
    [
        {"hold": "a"},
        {"hold": "c", "relax": 1},
        {"mass": 2},
        {"mass": 0},
        {"relax": 0},
        {"matches": 0},
        {"cost": "l3"},
    ],
)
def test_the_function_checks_its_arguments_before_it_reads(arguments):
    with pytest.raises(InputError, match=f"`{next(iter(arguments))}`"):
        sinkhorn_tables("absent.csv", "absent.csv", **arguments)

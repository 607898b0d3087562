import re

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest

import otdist
from otdist_pipelines.benchmarks import lakes

KINDS = {"dropped": "schema", "retyped": "schema", "unit": "shift"}


def day(seed, rows=12_000):
    return lakes.rides(0, rows, seed)


def halves(seed, rows=24_000):
    both = day(seed, rows)
    return both[::2].reset_index(drop=True), both[1::2].reset_index(drop=True)


@pytest.mark.parametrize("fault", lakes.FAULTS)
def test_each_fault_is_the_first_finding_and_has_its_rows(fault):
    reference, clean = halves(1)
    current, columns = lakes._with_fault(clean, fault, lakes.RIDES, np.random.default_rng(0))
    found = otdist.compare(reference, current, slices=8)
    first = found.findings[0]
    assert first.kind == KINDS.get(fault, fault) and set(first.columns) >= set(columns)
    rows = found.rows(6, 0).to_pandas()
    assert list(current.ride_id.iloc[rows.row]) == list(rows.ride_id)
    if fault == "segment":
        assert first.columns == ("fare", "city") and set(rows.city) == {"Siwa"}
        means = [each.fare[each.city == "Siwa"].mean() for each in (current, reference)]
        assert [first.observed, first.expected] == pytest.approx(means)
    if fault == "missing":
        assert first.size == pytest.approx(current.fare.isna().mean()) and rows.fare.isna().sum() == 6
    if fault == "duplicates":
        assert first.observed == pytest.approx(current.ride_id.duplicated().mean(), abs=0.025)
        assert rows.ride_id.nunique() == 3
    if fault == "levels":
        assert list(rows.city) == ["unheard of"] * 6
    if fault == "unit":
        assert list(rows.fare) == list(current.fare.nlargest(6))
    if fault in ("dropped", "retyped", "volume"):
        assert rows.empty and len(found.findings) == 1


def test_two_halves_of_one_table_seldom_have_a_finding():
    assert sum(bool(otdist.compare(*halves(seed, 4000), slices=2).findings) for seed in range(12)) <= 1


def test_a_path_and_any_frame_give_the_commands_figures(tmp_path):
    reference, current = (pa.table(day(seed, 1500).drop(columns="route")) for seed in (0, 1))
    polars.from_arrow(reference).write_parquet(tmp_path / "a.parquet")
    results = [
        otdist.compare(first, second, exclude="started", by="city", slices=4)
        for first, second in [
            (tmp_path / "a.parquet", current),
            (reference.to_pandas(), polars.from_arrow(current)),
        ]
    ]
    assert (
        len({(each.distance, each.p_value, each.columns[0].name, len(each.segments)) for each in results})
        == 1
    )


def test_a_vanished_level_and_a_new_column_are_findings_and_stay_text_in_a_notebook():
    reference = pd.DataFrame({"<b>": ["<i>", "x", "y"] * 300, "n": np.arange(900) % 7})
    found = otdist.compare(reference, reference.replace("<i>", "x").assign(extra=1.5), slices=2)
    assert [(each.kind, each.columns) for each in found.findings[:2]] == [
        ("schema", ("extra",)),
        ("levels", ("<b>",)),
    ]
    assert "&lt;i&gt;" in found._repr_html_() and "<i>" not in found._repr_html_()
    with pytest.raises(otdist.InputError, match="none has the number 9"):
        found.rows(1, 9)
    with pytest.raises(otdist.InputError, match="lacks"):
        otdist.compare(reference, pd.DataFrame({"other": [1, 2]}))


def test_the_error_estimate_of_a_wide_table_is_small_and_covers_the_error():
    x, y = np.random.default_rng(0).normal(size=(2, 300, 400))
    frames = [pd.DataFrame(each).add_prefix("c") for each in (x, y)]
    found = otdist.compare(*frames, slices=16)
    directions = found._source[0].cells.directions[:16]
    exact = otdist.sliced_wasserstein(
        *((each - x.mean(0)) / x.std(0) for each in (x, y)), p=1, directions=directions
    )
    assert abs(found.distance - exact.value) < 3 * found.error_estimate + 1e-4 < 0.02 * found.distance
    assert found.error_bound < 0.2 * found.distance


@pytest.mark.parametrize(
    "values",
    [
        [1.0],
        [0, 0, 0],
        [np.nan, 1, 2],
        [1e300, -1e300, 0],
        [True, False, None],
        ["a", None, "a"],
        [2**62, 1, 2],
    ],
    ids=str,
)
def test_a_copy_has_no_findings_whatever_it_holds(values):
    frame = pd.DataFrame({"a": values * 20, "b": np.arange(20 * len(values)) % 3})
    frame["a"] = frame.a.clip(-1e100, 1e100) if frame.a.dtype == float else frame.a
    assert otdist.compare(frame, frame, slices=2).findings == []


def test_by_takes_several_columns():
    frame = {"x": np.arange(40.0) % 7, "u": list("ab") * 20, "v": [1, 1, 2, None] * 10}
    found = otdist.compare(frame, frame, by=["u", "v"], slices=4)
    assert {each.name for each in found.segments} == {"u=a, v=1", "u=b, v=1", "u=a, v=2", "u=b, v=(missing)"}
    assert all((each.current_rows, each.distance) == (10, 0) for each in found.segments)


def test_a_saved_reference_gives_the_tables_numbers_and_is_as_private_as_the_table(tmp_path):
    reference, current = halves(2, 1200)
    reference.drop(columns="route").to_csv(table := tmp_path / "a.csv", index=False)
    table.chmod(0o600)
    found = otdist.compare(tmp_path / "a*.csv", current, features=["fare", "city"], slices=4, seed=3)
    found.save_reference(path := tmp_path / "new/a.otdist")
    table.unlink()
    found.save_reference(late := tmp_path / "late.otdist")
    assert not (path.stat().st_mode | late.stat().st_mode) & 0o077
    assert otdist.compare(path, current).to_dict() == found.to_dict()
    for call, message in [
        (lambda: found.save_reference(path), "exists"),
        (lambda: found.save_reference(tmp_path / "a.parquet"), "must end in .otdist"),
        (lambda: otdist.compare(path, current, seed=0), "with `seed` 3"),
        (lambda: otdist.compare(current, path), "only be the first"),
    ]:
        with pytest.raises(otdist.InputError, match=message):
            call()


def test_a_dropped_id_is_a_finding_and_rows_have_the_excluded_columns(tmp_path):
    frame = pd.DataFrame({"key": np.arange(400), "x": np.arange(400.0) % 9, "name": list("abcd") * 100})
    frame.drop(columns="key").assign(x=frame.x + 5).to_parquet(path := tmp_path / "b.parquet")
    found = otdist.compare(frame, path, id="key", exclude="name", slices=2)
    assert [(each.kind, *each.columns) for each in found.findings] == [("schema", "key"), ("shift", "x")]
    assert "lacks the reference's 'key'" in found.summary().finding and len(found.examples) == 100
    rows = found.rows(5).to_pandas()
    assert list(rows.name) == list(frame.name[rows.row])


def test_random_splits_of_skewed_and_sorted_rows_have_no_findings():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "agent": rng.zipf(1.8, 6000).astype(str),
            "gain": rng.lognormal(0, 2, 6000) * (rng.random(6000) < 0.1),
            "city": np.sort(rng.integers(40, size=6000)).astype(str),
        }
    )
    for seed in range(6):
        mixed = rows.sample(frac=1, random_state=seed)
        assert otdist.compare(mixed[:3000], mixed[3000:].sort_index(), slices=2).findings == []


def test_every_city_of_a_sorted_table_is_a_segment_and_its_rows_come_from_anywhere():
    rng = np.random.default_rng(0)
    city = pd.Categorical.from_codes(np.arange(40).repeat(15_000), [f"c{at:02}" for at in range(40)])
    before, after = (
        pd.DataFrame({"city": city, "fare": each}) for each in rng.lognormal(3, 0.3, (2, len(city)))
    )
    after.loc[after.city == "c23", "fare"] *= 2
    found = otdist.compare(before, after, slices=2)
    assert "'c23'" in found.findings[0].sentence and found.rows(5)["fare"].to_pylist() == list(
        after.fare.nlargest(5)
    )


def test_the_least_p_value_always_has_a_finding():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 4000))
    vectors = rng.normal(size=(2, 300, 200)).astype("f4")
    pairs = {
        ("e",): [{"e": list(vectors[0])}, {"e": list(vectors[1] + rng.normal(0, 0.2, 200).astype("f4"))}],
        # The marginals and the correlation stay as they are.
        ("a", "b"): [{"a": x, "b": y}, {"a": x, "b": x * rng.choice([-1, 1], 4000)}],
    }
    for columns, tables in pairs.items():
        found = otdist.compare(*map(pd.DataFrame, tables))
        assert found.p_value == 0.001 and set(found.findings[0].columns) == set(columns)


@pytest.mark.parametrize("levels", [30, 120])
def test_levels_that_a_small_reference_lacks_by_chance_are_no_difference(levels):
    def table(rng, shift=0.0):
        return pd.DataFrame({"town": rng.integers(levels, size=25), "x": rng.normal(shift, size=25)}).assign(
            town=lambda rows: "t" + rows.town.astype(str)
        )

    rngs = [np.random.default_rng(seed) for seed in range(20)]
    p_values = [otdist.compare(table(rng), table(rng), slices=16).p_value for rng in rngs]
    assert min(p_values) > 0.002 and np.median(p_values) > 0.25
    assert otdist.compare(table(rngs[0]), table(rngs[0], 2), slices=16).p_value == 0.001


def test_the_rows_of_a_stuck_value_all_have_it():
    rng = np.random.default_rng(0)
    reference, current = (pd.DataFrame({"x": rng.normal(size=120)}) for _ in range(2))
    current.loc[:59, "x"] = 0.25
    found = otdist.compare(reference, current, slices=8)
    assert found.findings[0].kind == "stuck" and found.rows(100, 0)["x"].to_pylist() == [0.25] * 60


@pytest.mark.parametrize("shares", [(0.5, 0), (0, 0.5)])
def test_no_mean_is_given_of_times_with_stand_ins(shares):
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + rng.integers(300, size=400)
    tables = [
        pa.table({"until": np.where(rng.random(400) < share, np.datetime64("9999-12-31"), days)})
        for share in shares
    ]
    findings = otdist.compare(*tables, features="until", slices=8).findings
    assert findings and not any(re.search(r"its mean|deviation", each.sentence) for each in findings)


def test_a_share_is_said_to_be_of_values_if_only_the_reference_has_gaps():
    before = pd.DataFrame({"delay": np.r_[np.full(20, np.nan), np.linspace(-9, 9, 2000)]})
    sentences = [each.sentence for each in otdist.compare(before, before.dropna().abs()).findings]
    assert "'delay' is negative in 0% of its values, against 50% in the reference." in sentences


def flights(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "carrier": rng.choice(list("abcde"), 4000, p=[0.35, 0.35, 0.1, 0.1, 0.1]),
            "minutes": rng.lognormal(5, 0.3, 4000),
        }
    )


def told_of(current):
    return {
        (each.statistic.measure, each.statistic.column)
        for each in otdist.compare(flights(0), current).findings
    }


def test_gaps_hide_no_change_in_the_values_that_are_left():
    rows = flights(1)
    told = told_of(rows.assign(minutes=1.6 * rows.minutes.mask(rows.index % 2 == 0)))
    assert ("missing", "minutes") in told and told & {("mean", "minutes"), ("size", "minutes")}


def test_a_renamed_level_hides_no_change_in_another_segment():
    rows = flights(1)
    rows.loc[rows.carrier == "c", "minutes"] *= 2
    assert told_of(rows.replace("e", "x")) == {("new levels", "carrier"), ("segment ratio", "minutes")}


def test_a_small_new_level_hides_no_large_one_that_has_vanished():
    rows = flights(1).query("carrier != 'a'")
    rows.iloc[:300, 0] = "x"
    assert {("new levels", "carrier"), ("level", "carrier")} <= told_of(rows)


def test_the_same_huge_keys_in_another_order_have_no_findings():
    rows = pd.concat([flights(0)] * 5, ignore_index=True)
    rows["key"] = 2**60 + np.random.default_rng(0).integers(3000, size=len(rows))
    assert not otdist.compare(rows, rows.sample(frac=1, random_state=0)).findings

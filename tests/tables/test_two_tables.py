"""Rows that differ are never at distance 0."""

import numpy as np
import ot
import pandas as pd
import pyarrow as pa
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist

import otdist
from otdist.clustering.traits import average_clusters, cluster_traits
from otdist.errors import InputError
from otdist.execution.executor import Executor
from otdist.execution.packing import Packed, unpack
from otdist.fairness.audit.binning import Binning
from otdist.rows.source import MemorySource
from otdist.table_transport.movement import follow_rows
from otdist.table_transport.weighted_tables import WeightedTable
from otdist.tables import vocabulary
from otdist.tables.encoding.codes import OVERLAPS, listed_codes
from otdist.tables.encoding.features import Coded
from otdist.tables.encoding.hashing import hashed_columns, with_hashed
from otdist.tables.encoding.points import Encoding
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.selection.rows import Selection
from otdist.tables.surveys import FeatureChoice, survey_table, survey_together

THREADS = Executor()


def whole(data, chunk_rows=1024):
    return Selection.whole(ArrowTable(data, chunk_rows))


def together(a, b, **choice):
    return survey_together(whole(a), whole(b), THREADS, FeatureChoice(**choice))


def costs(a, b, metric="sqeuclidean", **choice):
    return cdist(*(each.points.read() for each in together(a, b, **choice)), metric)


def words(numbers):
    return np.char.add("w", np.asarray(numbers).astype(str))


def patients(rows, levels, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.normal(50, 10, rows), "site": words(rng.integers(0, levels, rows))})


def one_hot_costs(a, b):
    ages = np.subtract.outer(a.age.to_numpy(), b.age.to_numpy()) / a.age.std(ddof=0)
    return ages**2 + 2 * np.not_equal.outer(a.site.to_numpy(str), b.site.to_numpy(str))


@pytest.mark.parametrize(("count", "bits"), [(2048, 64), (8192, 128), (32768, 256)])
def test_codes_are_nearly_orthogonal(count, bits):
    codes = 2.0 * np.unpackbits(listed_codes(count).view(np.uint8), axis=1).astype(np.float32) - 1
    assert codes.shape == (count, bits)
    some = np.random.default_rng(0).choice(count, 200, replace=False)
    products = codes[some] @ codes.T
    products[np.arange(200), some] = 0
    assert np.abs(products).max() == bits * OVERLAPS[bits]
    np.testing.assert_array_equal(codes[:bits] @ codes[:bits].T, bits * np.eye(bits))


@pytest.mark.parametrize(
    ("levels", "error"), [(33, 1e-5), (100, 1e-5), (1000, 4 / 7), (4096, 4 / 7), (6000, 4 / 7)]
)
def test_costs_and_pairs_are_those_of_the_full_one_hot_encoding(levels, error):
    a, b = patients(100, levels, 0), patients(3 * levels, levels, 1)
    assert len(together(a, b)[0].encoding.names) <= 130
    found, expected = costs(a, b), one_hot_costs(a, b)
    assert (found - expected).min() > -1e-4 and (found - expected).max() < error + 1e-4
    least = expected[linear_sum_assignment(expected)].sum()
    pairs = linear_sum_assignment(found)
    assert [found[pairs].sum(), expected[pairs].sum()] == pytest.approx([least, least], rel=0.01)


def test_levels_are_2_apart_under_the_l1_cost():
    a = {"site": words(np.arange(900) % 300)}
    apart = costs(a, a, "cityblock", cost="l1")[:300, :300][~np.eye(300, dtype=bool)]
    assert [apart.min(), apart.max()] == pytest.approx([2, 18 / 7])


def test_words_too_many_to_list_are_kept_apart_by_their_hashes():
    codes = np.arange(100_000) % 50_000
    survey = survey_table(
        whole({"postcode": words(codes), "key": words(range(100_000))}, 2**15).table, THREADS, FeatureChoice()
    )
    assert list(survey.encoding.left_out) == ["key"] and hashed_columns(survey.encoding) == ["postcode"]
    assert survey.profile["postcode"].words.distinct == pytest.approx(50_000, rel=0.02)
    points = survey.encoding.encode(pa.table({"postcode": [*words(range(500)), "", None]}))
    assert np.abs(pdist(points, "sqeuclidean") - 16 / 7).max() < 0.8
    np.testing.assert_array_equal(survey.points.read(50_000, 50_500), points[:500])


def test_a_large_table_is_read_whole_only_for_words_that_repeat(monkeypatch):
    monkeypatch.setattr(vocabulary, "_GLIMPSED_ROWS", 256)
    monkeypatch.setattr(vocabulary, "MOST_WORDS", 100)
    selection = whole({"key": words(range(4000)), "visitor": words(np.arange(4000) // 2)}, 128)
    found = vocabulary.count_words(selection, ["key", "visitor"], THREADS)
    assert found["key"].rows < 4000 == found["visitor"].rows
    assert set(unpack("key", Packed(found["visitor"]).to_bytes("key")).counts.values()) == {2}


@pytest.mark.parametrize("levels", [5, 300, 5000])
def test_levels_have_one_encoding_whatever_the_order_of_rows_and_tables(levels):
    a, b = (patients(rows, levels, rows)[["site"]] for rows in (40, 4 * levels + 40))
    encoding = together(a, b)[0].encoding
    shuffled = whole(b.sample(frac=1, random_state=0), 4096)
    assert encoding.columns == ("site",)
    assert survey_together(shuffled, whole(a[::-1]), THREADS, FeatureChoice())[0].encoding == encoding
    assert Encoding.from_json(encoding.to_json()) == encoding


DIFFERENCES = {
    "levels of one table": (["a", "b"], ["a", "c", "d", None]),
    "a gap among many levels": (words(range(200)).tolist(), ["w0", "new", None]),
    "a gap in numbers": ([-1.0, 0.0, 1.0], [0.0, None]),
    "a gap in dates": (
        pd.to_datetime(["2020-01-01", "2020-01-03"]).tolist(),
        [pd.Timestamp("2020-01-02"), None],
    ),
    "a gap in vectors": ([[0.0, 1.0], [0.0, -1.0]], [[0.0, 0.0], None]),
    "a constant that varies": ([3.0], [3.0, 3.001]),
    "two constants": ([3.0], [4.0]),
    "two constant words": (["a"], ["b"]),
    "two constant vectors": ([[0.0, 1.0]], [[1.0, 0.0]]),
    "a constant and gaps": ([3.0], [3.0, None]),
    "an empty column": ([None], [1.0, 2.0, None]),
    "integers past float32": ([0, 2**24, 2**30], [2**24 + 1, 2**30 + 1, 2**30]),
    "many integers past float32": ([k * 3_000_017 for k in range(400)], [399 * 3_000_017 + 1]),
    "integers past float64": ([2**60, 2**60 + 1], [2**60 + 2, 2**60, None]),
    "close fractions": ([10.1, 48.856614], [48.856615, 48.8566141]),
    "close sentinels": ([*range(200), 999_999_998], [999_999_999]),
}


@pytest.mark.parametrize("own_units", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", DIFFERENCES)
def test_only_equal_rows_are_at_distance_0(case, order, own_units):
    a, b = DIFFERENCES[case][::order]
    tables = ({"value": pa.array(each * 3), "other": np.repeat([0, 1, 2], len(each))} for each in (a, b))
    first, second = (each.points.read() for each in together(*tables, own_units=own_units))
    points = np.concatenate([first[: len(a)], second[: len(b)]])
    assert (cdist(points, points) == 0).tolist() == [[x == y for y in a + b] for x in a + b]


def test_long_integers_that_are_a_measure_keep_their_last_digits():
    stamps = 2**60 + np.random.default_rng(0).integers(0, 10**9, 300)
    found = np.sqrt(costs({"at": stamps}, {"at": stamps + 1}, own_units=True).diagonal())
    assert found.min() > 0 and np.median(found) == pytest.approx(1, abs=1e-3)


def test_a_float32_copy_is_at_distance_0():
    a = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "y"])
    assert not costs(a, a.astype(np.float32)).diagonal().any()


def test_a_category_of_numbers_meets_plain_numbers():
    a, b = np.arange(600) % 200, np.arange(1200) % 400
    found = costs(pd.DataFrame({"branch": pd.Categorical(a)}), {"branch": b.astype(float)})
    np.testing.assert_allclose(found, 16 / 7 * np.not_equal.outer(a, b), rtol=0.1251)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("cases", [1, 12, 32, 60])
def test_both_tables_decide_what_is_left_out(cases, order):
    rng = np.random.default_rng(cases)
    numbers = rng.permutation(2000 + cases)

    def table(ages, serials):
        rows = len(ages)
        columns = {
            "age": ages,
            "diagnosis": words(np.arange(rows) % 45),
            "bmi": (bmi := rng.normal(26, 4, rows)),
            "bmi again": bmi,
            "bmi later": bmi + (rows > cases),
            "dose": rng.random(rows) * (rows > cases),
            "country": ["uk"] * rows,
            "serial": serials,
            "row": np.arange(rows),
            "patient_id": serials * 1009,
            "name": words(serials),
        }
        return pd.DataFrame(columns)

    small = table(20 + np.sort(rng.choice(62, cases, replace=False)), numbers[:cases])
    large = table(rng.integers(20, 85, 2000), numbers[cases:])
    encoding = together(*[small, large][::order])[0].encoding
    assert encoding.columns == ("age", "diagnosis", "bmi", "bmi later", "dose")


@pytest.mark.parametrize("order", [1, -1])
def test_numbered_hospitals_are_a_category_and_numbered_patients_are_not(order):
    a, b = [np.arange(40), np.arange(1500)][::order]
    tables = ({"hospital_id": each % 100, "patient_id": each // 2} for each in (a, b))
    np.testing.assert_array_equal(costs(*tables), 2 * np.not_equal.outer(a % 100, b % 100))


@pytest.mark.parametrize("levels", [60, 300])
def test_the_audit_counts_the_commonest_of_many_levels_apart(levels):
    sites = np.append(np.arange(3 * levels) % levels, np.repeat(np.arange(33), np.arange(1, 34)))
    survey = survey_table(ArrowTable({"site": words(sites)}), THREADS, FeatureChoice())
    x = survey.points.read()
    layout = Binning(x, survey.encoding, np.array([len(x)]), np.random.default_rng(0))
    layout.count(x, np.zeros(len(x), int), histogram := np.zeros(layout.size))
    assert layout.split(histogram)[-1][0, 0].tolist() == [3 * (levels - 33), *range(36, 3, -1)]


def test_workers_choose_the_same_encoding_as_threads(client):
    a, b = (patients(rows, 5000, rows) for rows in (50, 12_000))
    found = survey_together(whole(a), whole(b), Executor(client), FeatureChoice())[0].encoding
    assert found == together(a, b)[0].encoding and "site" in found.columns


def test_numbered_names_that_both_tables_share_are_left_out():
    a = patients(500, 3, 0).assign(name=words(range(500)))
    assert list(together(a, a[::-1])[0].encoding.left_out) == ["name"]


def test_sorting_by_a_measure_does_not_make_it_an_identifier():
    rng = np.random.default_rng(0)
    columns = {
        "income": np.unique(rng.lognormal(15, 0.5, 310).round())[:300],
        "filtered": np.sort(rng.choice(10**5, 300, replace=False)),
        "in blocks": np.arange(300) + 10**6 * (np.arange(300) > 100),
    }
    assert survey_table(ArrowTable(columns), THREADS, FeatureChoice()).encoding.columns == ("income",)


def test_the_second_table_needs_only_the_features():
    a = patients(50, 3, 0).assign(row=range(50), version=1)
    assert together(a, a[["age", "site"]])[0].encoding.columns == ("age", "site")
    with pytest.raises(InputError, match="lacks the reference's 'site'"):
        together(a, a[["age"]])
    with pytest.raises(InputError, match="'version' holds numbers in the reference, but text"):
        together(a, a.assign(version="v2"))


@pytest.mark.parametrize("levels", [40, 400])
def test_flows_between_levels_are_those_of_the_plan(levels):
    a, b = patients(800, levels, 0), patients(900, levels, 1)
    a.loc[:99, "site"], b.loc[:119, "site"], b.loc[120:150, "site"] = "closed", "opened", None
    sides = [WeightedTable(**vars(each), weight=None) for each in together(a, b)]
    x, y = (each.points.read().astype(float) for each in sides)
    result = otdist.sinkhorn(x, y, epsilon=0.5, tolerance=1e-6)
    (flows,) = follow_rows(result, *sides, "sqeuclidean", np.asarray(result.f).take, THREADS).flows()
    plan = ot.sinkhorn(ot.unif(800), ot.unif(900), ot.dist(x, y), 0.5)
    starts, ends = (each.site.fillna("(missing)").to_numpy(str) for each in (a, b))
    assert flows.shares.sum() == pytest.approx(plan[np.not_equal.outer(starts, ends)].sum(), abs=1e-4)
    for end in "opened", "(missing)":
        share = flows.shares[flows.levels.index("closed"), flows.levels.index(end)]
        assert share == pytest.approx(plan[:100, ends == end].sum(), abs=1e-4)


def test_clusters_give_the_shares_of_their_own_levels():
    frame = patients(3000, 500, 0)
    labels = np.arange(3000) % 3
    frame.loc[(labels == 2) & (frame.age > 50), "site"] = "harbour"
    frame.loc[:29, "site"] = None
    survey = survey_table(ArrowTable(frame, 1024), THREADS, FeatureChoice())
    means = average_clusters(MemorySource(labels), 3, survey.selection, survey.encoding, THREADS)
    found = means.table().to_pandas()
    expected = pd.get_dummies(frame.site.fillna("(missing)"), "site", "=").groupby(labels).mean()
    named = [name for name in found.filter(like="site=") if name != "site=(other)"]
    np.testing.assert_allclose(found[named], expected[named])
    np.testing.assert_allclose(found.filter(like="site=").sum(axis=1), 1)
    assert cluster_traits(means, survey.profile)[2][0].name == "site=harbour"


def test_drift_between_any_two_of_many_levels_is_seen():
    sites = pa.table({"site": words(np.arange(900) % 300)})
    encoding = survey_table(ArrowTable(sites), THREADS, FeatureChoice(for_comparing=True)).encoding
    assert with_hashed(Encoding.from_json(encoding.to_json()), hashed_columns(encoding)) == encoding
    assert pdist(encoding.encode(pa.table({"site": [*words(range(400)), None]})), "sqeuclidean").min() > 0.5


def test_repeated_words_that_are_stored_as_text_count_in_a_comparison():
    before, now = ({"postcode": words(np.arange(12_000) % 5000 // step)} for step in (1, 500))
    assert otdist.compare(before, before).distance == 0
    assert otdist.compare(before, now).p_value == 0.001


def test_hashed_codes_follow_their_definition_since_stored_references_depend_on_it():
    mask = 2**64 - 1
    value = 0xCBF29CE484222325
    for byte in "Zürich".encode():
        value = (value ^ byte) * 0x100000001B3 & mask
    value = value + 0x9E3779B97F4A7C15 & mask
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        value = (value ^ value >> shift) * factor & mask
    (point,) = Encoding((Coded("town", "category", (), 64, 0.125),)).encode(pa.table({"town": ["Zürich"]}))
    assert point.tolist() == [0.125 if value >> bit & 1 else -0.125 for bit in range(64)]

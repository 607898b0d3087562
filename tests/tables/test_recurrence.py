"""Values that recur within or across two tables are levels, unless they only number the rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.optimize import linear_sum_assignment

import otdist
from otdist.execution.executor import Executor
from otdist.tables import vocabulary
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.selection.rows import Selection
from otdist.tables.surveys import FeatureChoice, survey_table, survey_together

pytestmark = pytest.mark.filterwarnings("ignore::otdist.errors.InputWarning")
LETTERS = str.maketrans("0123456789", "abcdefghij")


def names(numbers):
    return [str(each).translate(LETTERS) for each in numbers]


def spelt(pattern, numbers):
    return [pattern.format(each) for each in numbers]


def tables(name, first, second):
    rng = np.random.default_rng(0)
    return [pd.DataFrame({name: each, "x": rng.normal(size=len(each))}) for each in (first, second)]


def chosen(a, b, chunk_rows=1024):
    selections = (Selection.whole(ArrowTable(each, chunk_rows)) for each in (a, b))
    return survey_together(*selections, Executor(), FeatureChoice())[0].encoding


def levels_that_recur():
    rng = np.random.default_rng(1)
    sparse = np.sort(rng.choice(10**5, 120, replace=False))
    long = sparse + 10**11
    fleet = rng.choice(10**4, 1200, replace=False)
    return {
        "a large fleet": ("plane", *(spelt("N{}X", rng.choice(fleet, 300)) for _ in "ab")),
        "few shared": ("plane", *(names(rng.integers(0, 1000, 150)) for _ in "ab")),
        "once in each": ("country", names(range(120)), names(rng.permutation(120))),
        "a few among many": ("country", names(range(10)), names(range(2000))),
        "spelt codes": ("sku", spelt("SKU-{}", sparse), spelt("SKU-{}", sparse[::-1])),
        "ids once in each": ("product_id", sparse, sparse[::-1]),
        "sorted codes": ("zip", sparse, sparse),
        "ids with gaps in one": ("account_id", long, np.append(long[1:], np.nan)),
        "the same patients": ("patient_id", sparse, sparse[::-1]),
        "two rows each": ("hospital_id", np.arange(120) // 2, np.arange(120) % 60),
        "four rows each": ("hospitalID", np.arange(400) // 4, np.arange(400) % 100),
        "few ids": ("hospital_id", np.arange(400) // 20, np.arange(400) % 20),
        "ambiguous dates": ("on", *[spelt("0{}/02/2024", np.arange(60) % 9 + 1)] * 2),
    }


@pytest.mark.parametrize("case", levels_that_recur())
def test_values_that_recur_are_paired_as_one_hot_levels_are(case):
    name, *values = levels_that_recur()[case]
    a, b = tables(name, *values)
    assert chosen(b, a).columns == (name, "x")
    found = otdist.match_tables(a, b, one_to_one=True)
    differ = np.not_equal.outer(a[name].to_numpy(object), b[name].to_numpy(object))
    costs = np.subtract.outer(a.x.to_numpy(), b.x.to_numpy()) ** 2 / a.x.var(ddof=0) + 2 * differ
    rows = found.pairs["a_row"].to_numpy(), found.pairs["b_row"].to_numpy()
    assert costs[rows].mean() == pytest.approx(costs[linear_sum_assignment(costs)].mean(), rel=0.02)
    assert np.all(found.pairs["distance"].to_numpy()[differ[rows]] > 1.41)


def numberings(rng):
    return {
        "from 1": (np.arange(1, 301), rng.permutation(300) + 1),
        "unequal": (np.arange(40), np.arange(3000)),
        "in tens": (np.arange(300) * 10, np.arange(200) * 10),
        "in blocks": [np.arange(300) + 1000 * (np.arange(300) // 50)] * 2,
        "filtered": [np.sort(rng.choice(1500, 300, replace=False)) for _ in "ab"],
        "with some rows twice": (np.append(np.arange(300), np.arange(8)), np.arange(300)),
    }


@pytest.mark.parametrize("case", numberings(np.random.default_rng(0)))
@pytest.mark.parametrize("seed", range(2))
def test_row_numbers_that_happen_to_overlap_stay_identifiers(case, seed):
    patterns = {"label": "row{}", "file": "P-{:05}-2024", "hex": "r{:04x}"}
    a, b = (
        pd.DataFrame({name: spelt(pattern, each) for name, pattern in patterns.items()}).assign(
            id=each, patient_id=each + 1000, orderId=each + 7, x=np.sqrt(each + 0.5)
        )
        for each in numberings(np.random.default_rng(seed))[case]
    )
    assert chosen(a, b).columns == chosen(b, a).columns == ("x",)


@pytest.mark.parametrize("ids", [np.arange(8), spelt("p{}", range(8)), np.arange(400) // 20])
def test_patients_whom_each_table_numbers_stay_identifiers_however_few(ids):
    assert list(chosen(*tables("patient_id", ids, ids)).left_out) == ["patient_id"]


def test_numbered_patients_are_no_feature_of_one_table():
    table = ArrowTable(tables("patient_id", np.arange(400) // 4, [])[0])
    assert survey_table(table, Executor(), FeatureChoice()).encoding.columns == ("x",)


def test_words_that_hardly_ever_recur_are_left_out_and_the_summary_names_them():
    a, b = tables("surname", names(range(200)), names(range(197, 400)))
    found = otdist.match_tables(*(each.assign(w=1, z=2) for each in (a, b)), weight="w", exclude="z")
    assert list(found.left_out) == ["surname"] and "'surname'" in found.summary().facts["Left out"]
    assert "Left out" not in otdist.match_tables(a, b, features="x").summary().facts


def test_a_year_to_each_row_is_a_measure():
    (year, _) = chosen(*tables("year", np.arange(1960, 2020), np.arange(1960, 2020))).features
    assert (year.name, year.kind) == ("year", "number")


def test_long_integers_with_some_ties_stay_a_measure():
    stamps = 2**60 + np.random.default_rng(0).integers(0, 10**9, 300)
    tied = np.append(stamps, stamps[:30])
    assert chosen(*tables("at", tied, tied + 1)).features[0].kind == "number"


def test_large_tables_are_judged_on_all_their_rows(monkeypatch):
    monkeypatch.setattr(vocabulary, "_GLIMPSED_ROWS", 512)
    monkeypatch.setattr(vocabulary, "MOST_WORDS", 400)
    orders = np.arange(20_000), np.random.default_rng(0).permutation(20_000)
    a, b = (pa.table({"name": names(each), "label": spelt("row{}", each)}) for each in orders)
    assert chosen(a, b, 256).columns == ("name",)


def test_one_table_keeps_words_that_recur_but_a_reference_needs_most_to():
    table = ArrowTable(
        tables("plane", names(np.arange(500) % 420), [])[0].assign(shop_id=np.arange(500) // 4)
    )
    assert survey_table(table, Executor(), FeatureChoice()).encoding.columns == ("plane", "x", "shop_id")
    assert survey_table(table, Executor(), FeatureChoice(for_comparing=True)).encoding.columns == ("x",)


@pytest.mark.parametrize("pattern", ["row{}", "a long note " * 30 + "{}"], ids=["short", "long"])
@pytest.mark.parametrize("role", ["features", "by"])
def test_naming_a_column_of_words_keeps_it(role, pattern):
    a, b = tables("label", spelt(pattern, range(34)), spelt(pattern, range(34))[::-1])
    pairs = otdist.match_tables(a, b, **{role: "label"}).pairs
    assert (pairs["a_row"].to_numpy() + pairs["b_row"].to_numpy()).tolist() == [33] * 34


def test_segments_may_be_any_number_of_ids():
    a, b = tables("shop_id", np.arange(300), np.arange(297, 600))
    assert otdist.match_tables(a, b, by="shop_id").pairs["group"].to_pylist() == ["297", "298", "299"]

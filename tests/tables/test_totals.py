"""Rows of totals are left out, and real rows never are."""

import warnings

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError, InputWarning
from otdist.execution import Executor
from otdist.tables import Purpose, ReadOptions, find_inputs, load_rows, open_files, warn_about
from otdist.tables.readers.csv import spans as csv_spans
from otdist.tables.readers.csv.total_signs import LargeGroups, RowGroup, names_a_total

RNG = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "region": np.repeat(["east", "north", "south", "west"], 6),
        "product": list("abcdef") * 4,
        "units": RNG.integers(10, 99, 24),
        "revenue": RNG.uniform(100, 900, 24).round(2),
    }
)
AMOUNTS = ["units", "revenue"]


def read(path, purpose=Purpose(), **options):  # noqa: B008
    table = open_files(find_inputs([path]), ReadOptions(**options), purpose, Executor())
    warn_about(table)
    return load_rows(table).to_pydict()


def saved(frame, folder, suffix="csv"):
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path := folder / f"t.{suffix}", index=False)
    return path


def total(rows, **labels):
    return pd.DataFrame([labels | {name: rows[name].sum() for name in rows.select_dtypes("number")}])


def below(rows, **labels):
    return pd.concat([rows, total(rows, **labels)])


def with_subtotals(label, rows=SALES):
    return pd.concat(below(own, **label(name)) for name, own in rows.groupby("region"))


def statistics(*names, rows=SALES):
    return pd.DataFrame(rows[AMOUNTS].agg(name.lower()).to_dict() | {"region": name} for name in names)


def grouped(how):
    query = f"select region, product, sum(units) units, sum(revenue) revenue from SALES group by {how}"
    return duckdb.sql(f"{query}(region, product) order by region, product").df()


REPORTS = {
    "total": lambda: below(SALES, region="Total"),
    "in capitals": lambda: below(SALES, product="GRAND TOTAL:"),
    "unlabelled": lambda: below(SALES),
    "another language": lambda: below(SALES, region="Yhteensä", product="-"),
    "on top": lambda: pd.concat([total(SALES, region="Total"), SALES])[SALES.columns],
    "pandas' sum": lambda: pd.concat([SALES, SALES.sum().to_frame().T]),
    "and a mean": lambda: pd.concat(
        [below(SALES, region="Sum"), SALES[AMOUNTS].mean().to_frame().T.assign(region="Average")]
    ),
    "subtotals": lambda: with_subtotals(lambda name: {"region": name, "product": "Subtotal"}),
    "Excel's subtotals": lambda: pd.concat(
        [with_subtotals(lambda name: {"region": f"{name} Total"}), total(SALES, region="Grand Total")]
    ),
    "one label for both": lambda: pd.concat(
        [with_subtotals(lambda name: {"region": "Total"}), total(SALES, region="Total")]
    ),
    "subtotals and an unlabelled total": lambda: pd.concat(
        [with_subtotals(lambda name: {"region": f"Total {name}"}), total(SALES)]
    ),
    "and statistics": lambda: pd.concat([below(SALES, region="Total"), statistics("Mean", "Median", "Max")]),
    "between statistics": lambda: pd.concat(
        [SALES, statistics("Count"), total(SALES, region="Total"), statistics("Min", "Max")]
    ),
    "statistics on top": lambda: pd.concat([statistics("Mean", "Max"), SALES])[SALES.columns],
    "a name in the middle": lambda: pd.concat(
        [SALES[:12], total(SALES, region="Norge", product="-"), SALES[12:]]
    ),
    "a name for each product": lambda: pd.concat(
        [SALES[:12], SALES.groupby("product")[AMOUNTS].sum().reset_index().assign(region="Norge"), SALES[12:]]
    ),
    "subtotals that repeat their key": lambda: pd.concat(
        [with_subtotals(lambda name: {"region": name, "product": name}), total(SALES, region="Norge")]
    ),
    "subtotals with a gap": lambda: with_subtotals(lambda name: {"region": name}),
    "rollup": lambda: grouped("rollup"),
    "cube": lambda: grouped("cube"),
    "labelled rollup": lambda: grouped("rollup").fillna("Total"),
    "labelled cube": lambda: grouped("cube").fillna("All"),
}


@pytest.mark.parametrize("report", REPORTS)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_totals_are_left_out_and_named(tmp_path, report, suffix):
    with pytest.warns(InputWarning, match="Left out .* of totals"):
        assert read(saved(REPORTS[report](), tmp_path, suffix)) == SALES.to_dict("list")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("k,v\na,1\nb,2\nTotal,3\n", [1, 2]),
        ("id,v\n1,5\n2,7\n3,9\nTotal,21\n", [5, 7, 9]),
        ("day,v\n2024-01-01,5\n2024-01-02,7\nTotal,12\n", [5, 7]),
        ('k,v\na,"$1,200.50"\nb,$30\nc,($5)\nTotal,"$1,225.50"\n', [1200.5, 30, -5]),
        ("k;v\na;600,5\nb;700,25\nSumme;1.300,75\n", [600.5, 700.25]),
        ("k,v\na,33.3\nb,33.3\nc,33.3\nTotal,100.0\n", [33.3] * 3),
        ("k,v,rate\na,120,0.5\nb,345,0.25\nc,77,0.1\nTotal,542,0.31\n", [120, 345, 77]),
        ("k,v\na,120\nb,345\nc,77\nTotal,542\nSource: ours,\n", [120, 345, 77, None]),
        ("k,v\na,120\nb,345\nc,77\n,542\nSource: ours,\n", [120, 345, 77, None]),
        ("k,v\na,-5\nb,10\nc,3\nTotal,8\n", [-5, 10, 3]),
        (
            "year,sex,v\n2020,Total,31\n2021,Total,45\n2020,F,14\n2021,F,20\n2020,M,17\n2021,M,25\n",
            [14, 20, 17, 25],
        ),
        ("k,u,v,share,rate\nEU,542,159,100,3\na,120,52,22,4\nb,345,17,63,1\nc,77,90,14,5\n", [52, 17, 90]),
        ("k,v\na,120\nb,345\nMax,77\nTotal,542\nMax,345\n", [120, 345, 77]),
        ("u,v\n11,52\n23,17\n35,90\n69,159\n", [52, 17, 90]),
        ("id,v\n1,52\n2,17\n3,90\n,159\n", [52, 17, 90]),
    ],
)
def test_totals_as_people_type_them(tmp_path, text, kept):
    (tmp_path / "t.csv").write_text(text)
    with pytest.warns(InputWarning, match="of totals"):
        assert read(tmp_path / "t.csv")["v"] == kept


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "company,v\nBP,280\nShell,380\nTotal,260\n",
        "company,v\nBP,280\nTotal,990\nShell,380\n",
        "company,land,v\nBP,UK,28\nShell,UK,38\nEni,IT,9\nTotal,FR,260\n",
        "company,v,w\nBP,100,7\nShell,200,8\nEni,300,5\n",
        "v\n1\n2\n3\n",
        "u,v\n1000,500\n2000,250\n3000,750\n",
        "u,v\n1250,500\n2500,250\n3750,750\n",
        "audience,v\nMen,310\nKids,845\nMen,97\nWomen,512\nAll,463\n",
        "rating,v\nGood,80\nPoor,40\nGood,85\nPoor,30\nGood,90\nAverage,62\n",
        "procedure,v\nKnee,1200\nHip,5000\nThyroidectomy subtotal,6100\nGastrectomy total,9000\n",
        "extent,v\nTotal,52\nSubtotal,61\nPartial,48\nPartial,57\n",
        "side,v\ndebit,12345\ncredit,44444\ndebit,23456\ndebit,8643\n",
        "side,v\ndeposit,12345\ndeposit,23456\ndeposit,8643\nwithdrawal,44444\n",
        "name,v\nAnn,12\nBob,31\nMin,17\nMax,31\n",
        "u,v\n1,2\n2,4\n3,6\n",
        "k,v\na,0\nb,0\nTotal,0\n",
        "ages,year,v\nAll,2020,5\nkids,2020,3\nAll,2021,6\nkids,2021,9\n",
        "product,v\nColgate Total,4\nTotal Wine,6\nCrest,5\nSum 41,2\n",
    ],
)
def test_real_rows_stay(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read(tmp_path / "t.csv") == pd.read_csv(tmp_path / "t.csv").to_dict("list")


@pytest.mark.parametrize("subtotals", [False, True])
def test_a_company_called_total_stays_beside_the_totals(tmp_path, subtotals):
    rows = SALES.assign(product=SALES["product"].replace("c", "Total"))
    body = with_subtotals(lambda name: {"region": f"{name} total"}, rows) if subtotals else rows
    with pytest.warns(InputWarning, match="totals"):
        assert read(saved(pd.concat([body, total(rows, product="Total")]), tmp_path)) == rows.to_dict("list")


def test_no_row_of_a_random_table_is_lost(tmp_path):
    refused = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        rows = int(rng.choice([5, 8, 30, 200]))
        columns = {
            "name": rng.choice(["Total", "All", "BP", "Eni", "Total Wine", "Shell"], rows),
            "note": rng.choice(["x", "y", "z", None], rows),
            "flag": rng.random(rows) < 2 / rows,
            "small": rng.integers(-2, 3, rows),
            "count": rng.poisson(1, rows),
            "heavy": rng.pareto(1, rows).round(1),
        }
        names = [name for name in columns if rng.random() < 0.5] + ["count"]
        frame = pd.DataFrame(columns).astype({"flag": int})[list(dict.fromkeys(names))]
        try:
            assert read(saved(frame, tmp_path))["count"] == list(columns["count"]), seed
        except InputError:
            refused += 1
    assert refused <= 5


def test_a_sum_that_skips_real_rows_proves_nothing(tmp_path):
    (tmp_path / "t.csv").write_text("k,v\nEni,1\nShell,2\nTotal,8\nShell,4\nAll,7\n")
    with pytest.raises(InputError, match="looks like a row of totals"):
        read(tmp_path / "t.csv")


def test_rows_that_a_total_leaves_out_are_refused_until_the_user_decides(tmp_path):
    target = pd.DataFrame([{"region": "Target", "units": 1500, "revenue": 9000}])
    path = saved(pd.concat([below(SALES, region="Total"), target]), tmp_path)
    with pytest.raises(InputError, match="'Total' in data row 25"):
        read(path)
    with pytest.warns(InputWarning, match="2 rows of totals"):
        assert read(path, totals="drop") == SALES.to_dict("list")


@pytest.mark.parametrize("totals", [None, "drop"])
def test_subtotals_that_cannot_be_told_from_data_are_refused(tmp_path, totals):
    body = with_subtotals(lambda name: {"region": name, "product": f"{name}ern"})
    with pytest.raises(InputError, match="subtotals, which have no label"):
        read(saved(pd.concat([body, total(SALES, region="Total")]), tmp_path), totals=totals)


@pytest.mark.parametrize("order", [["day", "land"], ["land", "day"]])
def test_a_named_total_for_each_day_is_found_across_spans(tmp_path, monkeypatch, order):
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 2000)
    rng = np.random.default_rng(1)
    rows = pd.MultiIndex.from_product([range(60), list("abcdvwxyz")], names=["day", "land"]).to_frame(
        index=False
    )
    rows[["u", "v"]] = rng.integers(1, 999, (len(rows), 2))
    totals = rows.groupby("day")[["u", "v"]].sum().reset_index().assign(land="nation")
    with pytest.warns(InputWarning, match="60 rows of totals"):
        found = read(saved(pd.concat([rows, totals]).sort_values(order), tmp_path))
    assert found == rows.sort_values(order).to_dict("list")


def test_pandas_margins(tmp_path):
    for function in "sum", "mean":
        pivot = SALES.pivot_table("units", "region", "product", function, margins=True)
        with pytest.warns(InputWarning, match="'All' in data row 5"):
            assert read(saved(pivot.reset_index(), tmp_path))["a"] == list(pivot["a"][:4])


@pytest.mark.parametrize(
    "frame",
    [
        below(SALES, region="Total")[5:],
        pd.concat([SALES, total(SALES[:1], region="Grand total")]),
        SALES[3:].pivot_table("revenue", "region", margins=True).reset_index(),
        pd.concat([SALES, total(SALES).assign(units=lambda x: x.units + 3, revenue=lambda x: x.revenue + 9)]),
    ],
)
def test_a_doubtful_row_is_refused_until_the_user_decides(tmp_path, frame):
    path = saved(frame, tmp_path)
    with pytest.raises(InputError, match=f"data row {len(frame)} .* looks like a row of totals.*`totals="):
        read(path)
    assert len(read(path, totals="keep")["revenue"]) == len(frame)
    assert len(read(path, Purpose(earlier_rules=True))["revenue"]) == len(frame)
    with pytest.warns(InputWarning):
        assert read(path, totals="drop")["revenue"] == pytest.approx(list(frame["revenue"][:-1]))


@pytest.mark.parametrize("labels", [{}, {"k": "Total"}])
def test_totals_of_many_spans_and_files(tmp_path, monkeypatch, labels):
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 2000)
    parts = [pd.DataFrame({"k": "a", "v": RNG.normal(size=900).round(6) + shift}) for shift in (0, 5, 9)]
    for number, part in enumerate(parts):
        (part if number == 1 else below(part, **labels)).to_csv(tmp_path / f"{number}.csv", index=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert read(tmp_path)["v"] == list(pd.concat(parts)["v"])
    assert "2 rows of totals" in str(said[0].message)


def test_the_labels_that_name_a_total_in_a_table_of_counts():
    assert all(map(names_a_total, ["Total", "GRAND TOTAL:", "Insgesamt", "Female subtotal", "(all)", "合計"]))
    assert not any(map(names_a_total, ["Average", "All others", "Totally blind", "male", ""]))


@pytest.mark.parametrize(("share", "is_suspect"), [(0.5, True), (0.501, False)])
def test_a_share_of_a_sum_that_cancels_is_a_sign_only_if_it_is_exact(share, is_suspect):
    """A false sign costs a whole pass over the file."""
    gains = np.array([100.0, -99.5] * 200 + [500.0, -500.0])
    gains[-1] += gains[:-2].sum() * share / (1 - share)
    names = pa.array(["shop"] * 400 + ["chain"] * 2)
    suspects = LargeGroups.of({"name": names}, {"gain": gains}).suspects()
    assert (RowGroup("name", "chain") in suspects) == is_suspect


@pytest.mark.parametrize("seed", range(3))
def test_chance_agreements_among_many_sparse_columns_prove_nothing(tmp_path, seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.uniform(0.005, 0.1, 600), (400, 600))
    frame = pd.DataFrame(counts).add_prefix("n").assign(band=rng.choice(list("ABC"), 400))
    assert read(saved(frame, tmp_path))["band"] == list(frame.band)

import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError, InputWarning
from otdist.tables.ingesting import ingest
from otdist.tables.opening import open_table
from otdist.tables.readers.csv import file as csv_file
from otdist.tables.readers.csv import spans as csv_spans
from otdist.tables.readers.read_options import ReadOptions
from otdist.tables.schema import MAX_COLUMNS, MAX_LEVELS
from otdist.tables.selection.rows import load_rows

CLEAN = 'age,city,income\n34,Zürich,1.5\n45,"Paris,\nTX",-2.25\n,Oslo,3\n'
VALUES = {"age": [34, 45, None], "city": ["Zürich", "Paris,\nTX", "Oslo"], "income": [1.5, -2.25, 3.0]}
ADULT = tuple(f"c{index}" for index in range(15))


def whole(store):
    return load_rows(store)


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ingest(tmp_path / name, tmp_path / "store", ReadOptions(**options), overwrite=True)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(csv_spans, "SPAN_BYTES", 700)


def zipped(*members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for index, member in enumerate(members):
            archive.writestr(f"{index}.csv", member)
    return data.getvalue()


SAVED_AS = {
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "bom": ("\ufeff" + CLEAN, {}),
    "no final newline": (CLEAN[:-1], {}),
    "blank rows": ("\n,,\n" + CLEAN.replace("1.5\n", "1.5\n\n,,\n  \n,,,,\n") + " , ,\n", {}),
    "title": ("Incomes\n\n" + CLEAN, {}),
    "padded title": ('"Incomes, 2024",,\n,,\n' + CLEAN, {}),
    "wide title": ("a,b,c,d\n" + CLEAN, {"skip_rows": 1}),
    "spaces": (' age , city,income \n34, Zürich , 1.5\n45, "Paris,\nTX" , -2.25\n ,Oslo,3\n', {}),
    "empty columns": (
        'age,city,income,,,,,\n34,Zürich,1.5,,,,,\n45,"Paris,\nTX",-2.25,,,,,\n,Oslo,3,,,,,',
        {},
    ),
    "tabs": ('age\tcity\tincome\n34\tZürich\t1.5\n45\t"Paris,\nTX"\t-2.25\nNA\tOslo\t3\n', {}),
    "german": ('sep=;\nage;city;income\n34;Zürich;1,5\n45;"Paris,\nTX";-2,25\n;Oslo;3\n', {"decimal": ","}),
    "marker": (CLEAN.replace("\n,Oslo", "\n?,Oslo"), {"na": ("?",)}),
    "no header": ("|junk\n" + CLEAN.split("\n", 1)[1], {"names": tuple(VALUES)}),
    "names and header": (CLEAN, {"names": tuple(VALUES)}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (gzip.compress(CLEAN.encode(), mtime=0), {"name": "t.csv.gz"}),
    "bzip2": (bz2.compress(CLEAN.encode()), {"name": "t.data.bz2"}),
    "xz": (lzma.compress(CLEAN.encode()), {"name": "t.xz"}),
    "zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True), {"name": "t.csv.zst"}),
    "zip": (zipped(CLEAN), {"name": "t.zip"}),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    clean = read(CLEAN).fingerprint
    content, options = SAVED_AS[form]
    store = read(content, **options)
    assert whole(store).to_pydict() == VALUES
    assert store.fingerprint == clean


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["1", "+2", "-9223372036854775807"], "number", [1, 2, -(2**63) + 1]),
        (["1", "1e3", "inf", "nan"], "number", [1.0, 1000.0, float("inf"), None]),
        (["0.5", "100000000000000000000"], "number", [0.5, 1e20]),
        (["True", "FALSE", ""], "number", [True, False, None]),
        (["01234", "98765"], "category", ["01234", "98765"]),
        (["9223372036854775808", "1"], "category", ["9223372036854775808", "1"]),
        (["0x1F", "0x20"], "category", ["0x1F", "0x20"]),
        (["None", "Some", "0"], "category", ["None", "Some", "0"]),
        (["5'10\"", "6'1\""], "category", ["5'10\"", "6'1\""]),
        (["2024-02-29", ""], "time", [dt.date(2024, 2, 29), None]),
        (
            ["2024-01-02", "2024-01-02 03:04"],
            "time",
            [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4)],
        ),
        (["2024-01-02T03:00:00+02:00"], "time", [dt.datetime(2024, 1, 2, 1, tzinfo=dt.UTC)]),
        (["", "NA"], "empty", [None, None]),
    ],
)
def test_types(read, cells, kind, expected):
    store = read("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    values = whole(store)["x"].to_pylist()
    assert (store.columns[0].kind, values) == (kind, expected)
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n\n,\n", {}, "no rows"),
        ("a,b\n1,2\n\n3\n4,5\n", {}, "Line 4 .* 1 cells"),
        ('T\na,b\n1,"x\ny"\n3,4,5\n6,z\n', {}, "Line 5 .* 3 cells"),
        ("a,b,c\n1,x|y,2\n3,x|y\n4,x|y,5\n", {}, "Line 3 .* 2 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n', {}, "Line 3 .* quote"),
        ('a,b\n1,"x\n2,y\n3,"z\n', {}, "Line 2 .* quote"),
        ("1.5,2\n3,4\n", {}, "no header.*`names"),
        ("m,yes\nm,no\nf,yes\n", {}, "no header.*`names"),
        ("junk\n1,m\n2,m\n", {"skip_rows": 1}, "no header.*`names"),
        ("1,2\n3,4\n", {"names": ("a",)}, "`names` gives 1 names"),
        ("a b\n1 2\n3 4\n", {}, "`delimiter"),
        ("a,b\n1,1\n2,1\nten,1\n", {}, "'ten' in data row 3.*`na.*`text"),
        ("a,b\n" + "?,1\n" * 9 + "1,1\n2,1\n3,1\n", {}, r"`na='\?'`"),
        ("a;b\n1,500;1\n2;1\n", {}, "two ways: '1,500'.*`decimal=','`"),
        ("a;b\n1.500;0,5\n2;1\n", {}, "two ways: '1.500'.*`decimal=','`"),
        ("a;b\n1,5;1\n2.5;1\n", {}, "'1,5' in data row 1.*not written like the rest"),
        ("a;b\n1,5;1\n1.23;1\n", {"decimal": ","}, "'1.23' in data row 2"),
        ("a,b\n$5,1\n€7,1\n", {}, "currency"),
        ("a,b\n5%,1\n7,1\n", {}, "no sign and '%'"),
        ("a,b\n$5,1\n$7,1\nfree,1\n", {}, "'free' in data row 3"),
        ("a,b\n0.5,1\n9007199254740993,1\n", {}, "lose digits"),
        ("a,b\n2023-02-28,1\n2023-02-30,1\n", {}, "'2023-02-30' in data row 2"),
        ("a,b\n2023-02-28 10:00Z,1\n2023-02-28 10:00,1\n", {}, "time zone"),
        (CLEAN.encode("cp1252"), {}, "`encoding"),
        (CLEAN.encode("utf-16-le"), {}, "`encoding"),
        (CLEAN, {"text": ("incom",)}, "`text.*'income'"),
        (CLEAN, {"encoding": "hex"}, "`encoding"),
        (CLEAN, {"delimiter": ";;"}, "`delimiter"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {"name": "t.gz"}, "Cannot read"),
        (zipped(CLEAN, CLEAN), {"name": "t.zip"}, "2 files"),
        (zipped(CLEAN), {"name": "t.xlsx"}, "Cannot read"),
        pytest.param(("a," * MAX_COLUMNS + "a\n") * 2, {}, "limit is 4,096", id="too wide"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(read, tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["7", "1,5", "-1.234,5"], {}, [7.0, 1.5, -1234.5]),
        (["7", "1,234", "1,234,567"], {}, [7, 1234, 1234567]),
        (["1.234", "1.234.567"], {}, [1234, 1234567]),
        (["1.234", "0.5", "12,34,567.5"], {}, [1.234, 0.5, 1234567.5]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1,234", "1.234"], {"decimal": ","}, [1.234, 1234.0]),
        (["1\u202f234,5", "1'000", "\u22123"], {}, [1234.5, 1000.0, -3.0]),
        (["$12", "$1,234", "-$3", "$-4", "($5)", "$ (6)", "7"], {}, [12, 1234, -3, -4, -5, -6, 7]),
        (["12,50 €", "3 €", "4,25-"], {}, [12.5, 3.0, -4.25]),
        (["15%", "7.3 %", "-0.1%", ""], {}, [0.15, 0.073, -0.001, None]),
        (["01/02/2024", "31/01/2024"], {}, [dt.date(2024, 2, 1), dt.date(2024, 1, 31)]),
        (
            ["1/2/2024", "1/31/2024", "2024-03-04"],
            {},
            [dt.date(2024, *day) for day in [(1, 2), (1, 31), (3, 4)]],
        ),
        (["01.02.2024"], {"date_order": "mdy"}, [dt.date(2024, 1, 2)]),
        (
            ["02/02/2024", "2024/02/02", "2 Feb 2024", "Friday, February 2nd, 2024"],
            {},
            [dt.date(2024, 2, 2)] * 4,
        ),
        (["1/31/2024", "2/1/2024 12:05 AM"], {}, [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1, 0, 5)]),
        (
            ["1:02:03", "23:59:59.5", "2:30 PM"],
            {},
            [dt.time(1, 2, 3), dt.time(23, 59, 59, 500000), dt.time(14, 30)],
        ),
        (["01:00:00", "25:00:00", "-1 days +23:00:00.5", "2 days"], {}, [3600.0, 90000.0, -3599.5, 172800.0]),
        (["PT1M2.5S", "-P1DT1H"], {}, [62.5, -90000.0]),
        (["INTERVAL '-1 00:00:01' DAY TO SECOND"], {}, [-86401.0]),
        (["10:30", "1.2.3"], {}, ["10:30", "1.2.3"]),
        (["2024-01-02 03:04:05 UTC"], {}, [dt.datetime(2024, 1, 2, 3, 4, 5, tzinfo=dt.UTC)]),
        (
            ["2024-01-01 00:00:00.000001999", "9999-12-31 00:00:00"],
            {},
            [dt.datetime(2024, 1, 1, 0, 0, 0, 1), dt.datetime(9999, 12, 31)],
        ),
    ],
)
@pytest.mark.parametrize("repeats", [1, 40])
def test_a_spreadsheets_notations(read, small_blocks, cells, options, expected, repeats):
    """Repeated, each cell fills blocks of its own, which must agree on one notation."""
    store = read("x\ty\n" + "".join(f"{cell}\t1\n" * repeats for cell in cells), **options)
    values = whole(store)["x"].to_pylist()[::repeats]
    assert values == expected
    assert list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("cells", "expected", "caution"),
    [
        (["01/02/2024"], ["01/02/2024"], "ambiguous.*`date_order=dmy` or `date_order=mdy`"),
        (["1-Feb-24", "1-Feb-58"], [dt.date(2024, 2, 1), dt.date(1958, 2, 1)], "1930 to 2029"),
        (["1.234", "5"], [1.234, 5.0], "two ways.*point is assumed"),
        (
            ["New York", "newyork", "Oslo"],
            ["New York", "newyork", "Oslo"],
            "only in case.*'New York', 'newyork'",
        ),
    ],
)
def test_a_doubtful_reading_is_named_whenever_the_store_is_opened(read, cells, expected, caution):
    with pytest.warns(InputWarning, match=caution):
        store = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    with pytest.warns(InputWarning, match=caution):
        assert whole(open_table(store.url))["x"].to_pylist() == expected


def test_types_come_from_the_whole_column(read, small_blocks):
    rows = "a,b,c\n" + "1,,12\n" * 500
    assert whole(read(rows + "0.75,x,012\n")).to_pylist()[-2:] == [
        {"a": 1.0, "b": None, "c": "12"},
        {"a": 0.75, "b": "x", "c": "012"},
    ]
    with pytest.raises(InputError, match="'oops' in data row 501"):
        read(rows + "oops,,1\n")
    with pytest.raises(InputError, match="Line 502"):
        read(rows + "1,2\n")


def test_text_keeps_a_column_as_it_is(read):
    store = read("Post Code,n\n12,1\nNA,2\n1.50,3\n,4\n", text=("post_code",))
    assert whole(store)["Post Code"].to_pylist() == ["12", "NA", "1.50", None]


def test_headers(read):
    assert whole(read(",a,a,a.1\n1,2,3,4\n")).column_names == ["column_1", "a", "a.2", "a.1"]
    assert whole(read("name,2023\nx,1\n", skip_rows=0)).to_pydict() == {"name": ["x"], "2023": [1]}
    assert whole(read("x\n1,5\n2,5\n", decimal=",")).to_pydict() == {"x": [1.5, 2.5]}


def test_too_many_levels_make_text(read):
    def column(levels):
        return read("a\n" + "".join(f"w{index}\n" for index in range(levels)) * 2).columns[0]

    assert column(MAX_LEVELS).levels == tuple(sorted(f"w{index}" for index in range(MAX_LEVELS)))
    assert column(MAX_LEVELS + 1).kind == "text"


@pytest.mark.parametrize("seed", range(6))
def test_any_quoting_survives_any_cut_between_blocks(read, small_blocks, seed):
    random = np.random.default_rng(seed)
    pieces = ["a", ",", '"', "\n", " ", "é", ";", "\t", "|"]
    rows = [[f"<{''.join(random.choice(pieces, random.integers(90)))}>" for _ in "abc"] for _ in range(60)]
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=",;\t"[seed % 3], quoting=quoting).writerows([list("abc"), *rows])
    assert [list(row.values()) for row in whole(read(text.getvalue())).to_pylist()] == rows


def test_files_are_matched_by_column_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,x\n")
    (tmp_path / "2.csv").write_text("B;a\nw;0.5\n")
    assert whole(ingest(tmp_path / "*.csv", tmp_path / "s")).to_pydict() == {"a": [1, 0.5], "b": ["x", "w"]}
    (tmp_path / "3.csv").write_text("c,d\n1,x\n")
    with pytest.raises(InputError, match=r"3\.csv has none of the columns"):
        ingest(tmp_path / "*.csv", tmp_path / "t")


@pytest.mark.parametrize(
    ("name", "options", "for_pandas"),
    [
        ("compas-scores-two-years.csv", {}, {}),
        ("winequality-red.csv", {}, {"sep": ";"}),
        ("bbcsport.csv", {}, {}),
        ("adult.data", {"names": ADULT, "na": ("?",)}, {"names": ADULT, "na_values": "?"}),
        ("adult.test", {"names": ADULT, "na": ("?",)}, {"names": ADULT, "na_values": "?", "skiprows": 1}),
    ],
)
def test_public_files_read_as_in_pandas(public_data, tmp_path, name, options, for_pandas):
    store = ingest(public_data / name, tmp_path / "store", ReadOptions(**options))
    expected = pd.read_csv(public_data / name, skipinitialspace=True, **for_pandas)
    found = whole(store)
    assert found.column_names == list(expected)
    for column in store.columns:
        values = expected[column.name]
        if column.kind in ("category", "text", "time"):
            values = values.str.strip(" \n")
        ours = [str(v) if column.kind == "time" and v else v for v in found[column.name].to_pylist()]
        assert ours == [None if pd.isna(value) else value for value in values], column.name


def test_a_category_that_starts_with_numbers_keeps_all_its_levels(read, small_blocks):
    cells = ["7"] * 150 + list("abcd") * 50
    store = read("\n".join(["x", *cells]))
    assert store.columns[0].levels == tuple("7abcd")
    assert whole(store)["x"].to_pylist() == cells

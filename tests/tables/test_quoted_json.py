"""JSON Lines whose numbers, booleans and dates are strings."""

import json

import pandas as pd
import pytest

from otdist.errors import InputError, InputWarning
from otdist.tables import Purpose, ReadOptions, beside, ingest, load_rows
from otdist.tables.opening import open_table
from otdist.tables.readers.json import file as json_file


def lines(path, values):
    path.write_text("".join(f"{json.dumps({'a': {'v': value}, 'n': 1})}\n" for value in values))
    return path


def column(table):
    return load_rows(table)["a.v"]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["12", " -3", "", "NA"], {}),
        (["0.35", "1e3", "NaN", "7"], {}),
        (["9007199254740993", "1"], {}),
        (["$1,200", "(5)"], {}),
        (["1,234", "5,678"], {"decimal": ","}),
        (["true", "FALSE", ""], {}),
        (["2024-01-31", ""], {}),
        (["2024-01-31 10:00:00 UTC", "null"], {}),
        (["31/01/2024", "1/2/2024"], {}),
        (["01/02/2024"], {"date_order": "mdy"}),
        (["14:30:00", "01:00:00"], {}),
        (["00123", "456"], {}),
        (["1" * 30, "456"], {}),
        (["12", "?", "13"], {"na": ("?",)}),
        (["1.50", "2"], {"text": ("a.v",)}),
        (["2024-01-31T10:00:00Z"], {"text": ("a.v",)}),
        (["", ""], {}),
    ],
)
def test_strings_read_as_the_same_cells_do_in_csv(tmp_path, cells, options):
    pd.DataFrame({"a.v": cells, "n": 1}).to_csv(tmp_path / "t.csv", index=False)
    paths = lines(tmp_path / "t.jsonl", cells), tmp_path / "t.csv"
    found, expected = (ingest(each, f"{each}.zarr", ReadOptions(**options)) for each in paths)
    assert found.fields == expected.fields
    assert load_rows(found).equals(load_rows(expected))


@pytest.mark.parametrize("split", ["rows", "blocks", "files"])
@pytest.mark.parametrize(
    ("values", "meant"),
    [
        ([1, "2", None, 2.5, ""], [1, 2, None, 2.5, None]),
        ([1.5, float("nan"), float("inf")], [1.5, None, float("inf")]),
        (["true", False], [True, False]),
        ([12345, "01234"], ["12345", "01234"]),
        (["12345", "01234"], ["12345", "01234"]),
        ([7, "7b", "8c"], ["7", "7b", "8c"]),
    ],
)
def test_quoted_and_bare_values_may_mix(tmp_path, monkeypatch, split, values, meant):
    if split == "blocks":
        monkeypatch.setattr(json_file, "BLOCK_BYTES", 1)
    for number, part in enumerate([[each] for each in values] if split == "files" else [values]):
        lines(tmp_path / f"{number}.jsonl", part)
    assert column(open_table(tmp_path)).to_pylist() == meant


def test_words_stay_as_they_are_written(tmp_path):
    words = ["NA", " x", "", "7", "a", "b", "c"]
    assert column(open_table(lines(tmp_path / "t.jsonl", words))).to_pylist() == words


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "words", [["8", "10", "12", "XL"], ["+447900000023", "+15550100123"], ["2024-01-31", "soon"]]
)
def test_strings_that_are_not_all_values_stay_words(tmp_path, words):
    assert column(open_table(lines(tmp_path / "t.jsonl", words))).to_pylist() == words


@pytest.mark.parametrize("block_bytes", [1, 2**22])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([*map(str, range(536365, 536385)), "C536379"], "'C536379' in data row 21"),
        ([*map(str, range(20)), *"?" * 20], r"`na='\?'`"),
        (["1.1", "1.2", "1.10"], "'1.1' and '1.10' would be one number"),
        (["1,234", "5,678"], "two ways"),
    ],
)
def test_strings_that_are_nearly_numbers_stay_words_with_a_warning(
    tmp_path, monkeypatch, block_bytes, words, cause
):
    monkeypatch.setattr(json_file, "BLOCK_BYTES", block_bytes)
    with pytest.warns(InputWarning, match=cause):
        assert column(open_table(lines(tmp_path / "t.jsonl", words))).to_pylist() == words


def test_a_word_among_bare_numbers_is_named(tmp_path):
    path = lines(tmp_path / "t.jsonl", ["1", 2, "unknown"])
    with pytest.raises(InputError, match=r"'unknown' in data row 3 of .*t\.jsonl"):
        open_table(path)
    assert open_table(path, purpose=Purpose(unused=("a.v",))).rows == 3


def test_they_stay_words_beside_a_table_that_has_words(tmp_path):
    path = lines(tmp_path / "t.jsonl", ["1", "2"])
    earlier = open_table(path, purpose=Purpose(earlier_rules=True))
    assert (
        column(earlier).to_pylist()
        == column(open_table(path, purpose=beside(earlier))).to_pylist()
        == ["1", "2"]
    )

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import otdist as library
from otdist.errors import InputWarning

NOTES = {
    "Body": ["The cat.", "kitten,\nkitten", "<b>bus</b> 42", "A tram", "", "cat zebra", "van"],
    "kind": ["pet", "pet", "=road", "=road", "pet", None, "pet"],
}


@pytest.fixture
def neighbours(otdist, tmp_path):
    (tmp_path / "v.txt").write_text("cat 0 0\nkitten 0 1\nbus 10 0\ntram 10 2\nvan 14 0\nthe 50 50\n")
    pd.DataFrame(NOTES).to_csv(tmp_path / "notes.csv", index=False)

    def run(*extra, table="notes.csv", expect=0):
        defaults = {"--vectors": "v.txt", "--k": 2, "--out": "run"}
        return otdist("neighbours", table, "--text", "body", *extra, expect=expect, defaults=defaults)

    return run


def test_each_document_is_classified_by_the_others(neighbours, result):
    shown = neighbours("--label", "kind").out
    found = pd.read_parquet("run/neighbours.parquet")
    assert found["query"].unique().tolist() == [0, 1, 2, 3, 5, 6]
    assert found[["document", "distance"]].values[:6].tolist() == [
        [5, 0],
        [1, 1],
        [0, 1],
        [5, 1],
        [3, 2],
        [6, 4],
    ]
    votes = pd.read_parquet("run/predictions.parquet").predicted.fillna("").tolist()
    assert votes == ["pet", "pet", "=road", "=road", "", "pet", "=road"]
    assert result()["classification"]["error"] == 2 / 6 and "33.3%" in shown
    assert result()["words"]["commonest_unknown"] == ["b", "zebra"] and len(result()["warnings"]) == 4
    assert pd.read_csv("run/neighbours.csv").document_label[4] == "'=road"
    assert "&lt;b&gt;bus" in Path("run/report.html").read_text()


def test_queries_need_no_label_and_documents_may_be_a_store(otdist, neighbours, result):
    otdist("ingest", "notes.csv", "--out", "notes.zarr")
    Path("new.csv").write_text("id,body\n1,the kitten\n2,van van\n")
    neighbours("--queries", "new.csv", "--label", "kind", "--k", 1, "--keep-stop-words", table="notes.zarr")
    assert pd.read_parquet("run/neighbours.parquet").document.tolist() == [0, 6]
    assert pd.read_csv("run/predictions.csv").to_dict("list") == {
        "query": [0, 1],
        "predicted": ["pet", "pet"],
    }
    assert result()["classification"] is None


def test_without_a_label_nothing_is_predicted(neighbours, result):
    assert "x 2 columns" in neighbours("--dry-run").out and not Path("run").exists()
    neighbours()
    assert result()["files"] == ["neighbours.csv", "neighbours.parquet", "report.html"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--label", "knid"], "'kind'"),
        (["--label", "body"], "its own answer"),
        (["--k", 6], "only 5 documents"),
        (["--vectors", "absent.txt"], "absent.txt"),
    ],
)
def test_bad_input_leaves_no_result(neighbours, extra, message):
    assert message in " ".join(neighbours(*extra, expect=2).err.split())
    assert not Path("run/result.json").exists()


@pytest.mark.parametrize("form", ["csv", "pandas"])
def test_the_function_gives_the_commands_answer(neighbours, result, form):
    neighbours("--label", "kind", "--queries", "notes.csv")
    table = "notes.csv" if form == "csv" else pd.DataFrame(NOTES)
    vectors = "v.txt" if form == "csv" else library.load_vectors("v.txt")
    with pytest.warns(InputWarning):
        found = library.neighbours(table, text="body", vectors=vectors, queries=table, k=2, label="kind")
    assert found.neighbours.equals(pq.read_table("run/neighbours.parquet"))
    assert found.predictions.equals(pq.read_table("run/predictions.parquet"))
    own = found.to_dict()
    assert {key: own[key] for key in own.keys() - {"input"}}.items() <= result().items()
    assert found.error == result()["classification"]["error"] and "<b>bus" not in found._repr_html_()

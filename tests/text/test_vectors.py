import gzip
import json

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import otdist
from otdist.text.vectors import is_hub_name

WORDS = ["cat", "naïve", "7", "dog"]


@pytest.fixture(scope="module")
def keyed():
    models = pytest.importorskip("gensim.models", reason="needs gensim, which `make install` adds")
    vectors = models.KeyedVectors(5)
    vectors.add_vectors(WORDS, np.random.default_rng(0).normal(size=(4, 5)))
    return vectors


@pytest.mark.parametrize("name", ["w.txt", "w.vec.gz", "w.bin", "w.bin.gz", "glove.txt"])
def test_what_gensim_writes_is_read(keyed, tmp_path, monkeypatch, name):
    monkeypatch.setattr("otdist.text.vectors._BLOCK", 13)
    keyed.save_word2vec_format(str(tmp_path / name), binary=".bin" in name, write_header="glove" not in name)
    vectors = otdist.load_vectors(tmp_path / name)
    assert list(vectors) == WORDS
    np.testing.assert_allclose(list(vectors.values()), keyed.vectors, rtol=1e-7)
    assert list(otdist.load_vectors(tmp_path / name, ["dog", "naïve", "emu"])) == ["naïve", "dog"]
    theirs = keyed.wmdistance(WORDS[:3], WORDS[2:], norm=False)
    for each in (keyed, vectors):
        assert otdist.word_movers_distance(WORDS[:3], WORDS[2:], each) == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.txt", "\ufeff2 2\r\nat 1 2 \r\n\r\nb\t3\t4\r\n".encode()),
        ("v.txt", "at 1 2\nat x@y.z 8 8\n. . . 9 9\n\x85 0 0\nb  3 4\nat 5 6".encode()),
        (
            "v.bin",
            b"2 2\nat " + np.float32([1, 2]).tobytes() + b"\nb " + np.float32([3, 4]).tobytes() + b"\n",
        ),
    ],
)
def test_files_as_others_write_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    vectors = otdist.load_vectors(tmp_path / name, ["at", "b"])
    assert {word: list(vector) for word, vector in vectors.items()} == {"at": [1, 2], "b": [3, 4]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"", "does not start with a word"),
        ("v.txt", b"a,1,2\n", "separated by spaces"),
        ("v.txt", b"3 2\na 1 2\nb 3 4\n", "promises 3 words, but it has 2"),
        ("v.txt", b"a 1 2\nz 3", "line 2 has 1 values"),
        ("v.txt", b"z 1 2\na 1 2 3\nb 1 2", "line 2 has 3 values"),
        ("v.txt", b"a 1,5 2\n", "line 1 is not a word and 2 numbers"),
        ("v.txt", b"a nan 2\n", "not finite"),
        ("v.txt", b"1 1\na \x00\x00\x80\x3f", "name it .bin"),
        ("v.bin", b"1 2\na 0.25 0.125\n", "it is text"),
        ("v.bin", b"2 1\na \x00\x00\x80\x3fb \x00", "after 1 of its 2 words"),
        ("v.bin", b"\x80\x04\x95", "starts with the numbers"),
        ("v.txt.gz", gzip.compress(b"a 1 2\n", mtime=0)[:-6], "Cannot read"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(otdist.InputError, match=message):
        otdist.load_vectors(tmp_path / name, ["a"])


def test_a_mistyped_path_is_not_a_name_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    assert is_hub_name("owner/model-v1.5")
    assert not any(map(is_hub_name, ["glove", "data/glove.txt", "models/mine", "./a/b", "a/b/c"]))
    with pytest.raises(otdist.InputError, match="Cannot read"):
        otdist.load_vectors("glove.txt")


@pytest.fixture
def model(tmp_path):
    """A folder with a tokenizer that pads and truncates, and no weights yet."""
    vocabulary = {token: n for n, token in enumerate(["[PAD]", "[UNK]", "cat", "##s", "##fish"])}
    padding = {
        "strategy": {"Fixed": 8},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }
    splitter = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "padding": padding,
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordPiece", "vocab": vocabulary, **splitter},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tmp_path


@pytest.mark.parametrize("sharded", [False, True])
def test_a_word_is_the_mean_of_its_tokens(model, sharded):
    table = np.arange(10).reshape(5, 2).astype(ml_dtypes.bfloat16 if sharded else np.float32)
    name, file = (
        "bert.embeddings.word_embeddings.weight",
        "part.safetensors" if sharded else "model.safetensors",
    )
    save_file({name: table, "bert.embeddings.position_embeddings.weight": -table}, model / file)
    if sharded:
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {name: file}}))
    vectors = otdist.load_vectors(model)
    assert vectors["cat"].tolist() == [4, 5] and vectors["catfishs"].tolist() == [6, 7]
    assert "dog" not in vectors and "" not in vectors
    assert otdist.word_movers_distance(["cat", "dog"], ["cats"], vectors) == pytest.approx(2**0.5)
    assert list(otdist.load_vectors(model, ["dog", "cats"])) == ["cats"]


def test_a_model_without_a_safe_table_is_refused(model):
    (model / "pytorch_model.bin").write_bytes(b"\x80\x04")
    with pytest.raises(otdist.InputError, match="pickled weights are never read"):
        otdist.load_vectors(model)
    save_file({"head.weight": np.zeros((5, 2))}, model / "model.safetensors")
    with pytest.raises(otdist.InputError, match="name of an embedding table"):
        otdist.load_vectors(model)

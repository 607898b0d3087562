from collections import Counter

import numpy as np
import ot
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import otdist
from otdist.text.bags import Vocabulary
from otdist.text.pruning import Corpus, Search

LINE = {"a": [0.0], "b": [1.0], "c": [3.0], "d": [-1.0]}


def invent(seed, count=40, width=12, shape=lambda points: points):
    rng = np.random.default_rng(seed)
    vectors = {f"w{n}": point for n, point in enumerate(shape(rng.normal(size=(80, width))))}
    odds = 1 / np.arange(3, 83)
    documents = [
        rng.choice(list(vectors), rng.integers(1, 40), p=odds / odds.sum()).tolist() for _ in range(count)
    ]
    return documents, vectors


def problem(words, others, vectors):
    sides = Counter(words), Counter(others)
    a, b = (np.array(list(side.values())) / side.total() for side in sides)
    return a, b, cdist(*([vectors[word] for word in side] for side in sides))


@pytest.mark.parametrize("seed", range(8))
def test_the_distance_is_the_linear_programs(seed):
    (words, others), vectors = invent(seed, 2)
    a, b, cost = problem(words, others, vectors)
    sums = np.vstack([np.kron(np.eye(len(a)), np.ones(len(b))), np.kron(np.ones(len(a)), np.eye(len(b)))])
    distance = otdist.word_movers_distance(words, others, vectors)
    assert type(distance) is float
    assert distance == pytest.approx(linprog(cost.ravel(), A_eq=sums, b_eq=np.r_[a, b]).fun, rel=1e-9)
    assert distance == pytest.approx(ot.emd2(a, b, cost), rel=1e-12)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_vectors_are_not_rescaled(scale):
    vectors = {word: np.array(point) * scale for word, point in LINE.items()}
    assert otdist.word_movers_distance(["a", "a", "b", "c"], ["b"], vectors) / scale == pytest.approx(1)


def test_only_the_proportions_of_known_words_count():
    assert otdist.word_movers_distance(["a", "b", "?"], iter(["b", "a"] * 3), LINE) == 0


@pytest.mark.parametrize(
    ("words", "vectors", "message"),
    [
        ([], LINE, "words is empty"),
        (["x"], LINE, "no word with a vector, not even 'x'"),
        ("a b", LINE, "list of words, not a str"),
        ({"a": 2}, LINE, "list of words, not a dict"),
        (["a", None], LINE, "only strings"),
        (["a"], "glove.txt", "load_vectors"),
        (["a"], {}, "no word has a vector"),
        (["a"], LINE | {"a": [np.nan]}, "'a' must be a row of finite"),
        (["a"], LINE | {"a": [1, 2]}, "'b' has 1 numbers"),
        ([str(n) for n in range(5001)], {str(n): [n] for n in range(5001)}, "limit is 5,000"),
    ],
)
def test_bad_input_is_named(words, vectors, message):
    with pytest.raises(otdist.InputError, match=message):
        otdist.word_movers_distance(words, ["b"], vectors)


SHAPES = {
    "gaussian": (12, lambda points: points),
    "line": (1, lambda points: points),
    "ties": (2, np.round),
    "all alike": (3, np.ones_like),
    "far from the origin": (12, lambda points: points + 1e9),
    "tight clusters": (12, lambda points: points * 1e-5 + 100 * np.sign(points[:, :1])),
    "lengths of every size": (12, lambda points: points * np.logspace(-12, 12, 80)[:, None]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_pruning_changes_no_neighbour(shape):
    documents, vectors = invent(1, 24, *SHAPES[shape])
    documents += [documents[3], documents[3][::-1] * 2, documents[5]]
    every = np.array([[otdist.word_movers_distance(q, d, vectors) for d in documents] for q in documents])
    np.fill_diagonal(every, np.inf)
    for k in (1, 4, len(documents) - 1):
        found = otdist.nearest_documents(documents, vectors, k=k)
        np.testing.assert_array_equal(found.rows, np.argsort(every, kind="stable")[:, :k])
        np.testing.assert_array_equal(found.distances, np.sort(every)[:, :k])


@pytest.mark.parametrize("shape", SHAPES)
def test_no_bound_exceeds_the_distance(shape):
    documents, vectors = invent(2, 30, *SHAPES[shape])
    counted = list(map(Counter, documents))
    vocabulary = Vocabulary(counted, vectors)
    corpus = Corpus.of(vocabulary.bags(counted, ""), vocabulary.points)
    for query in range(6):
        search = Search(corpus, corpus.bags.bag(query), 1)
        exact = np.array([ot.emd2(*problem(documents[query], each, vectors)) for each in documents])
        for bounds in (search.quick_bounds(), search.tight_bounds(np.arange(30))):
            assert (bounds <= exact / vocabulary.unit + 1e-12).all()


def test_few_pairs_are_solved_and_a_cluster_finds_the_same(client):
    documents, vectors = invent(3, 240)
    found, spread = (
        otdist.nearest_documents(documents[40:], vectors, queries=documents[:40], k=3, client=where)
        for where in (None, client)
    )
    assert found.pairs == 8000 and 120 <= found.solved < 240
    np.testing.assert_array_equal(found.rows, spread.rows)
    np.testing.assert_array_equal(found.distances, spread.distances)


def test_empty_documents_keep_the_rows_of_the_others():
    documents = [[], ["a"], ["x"], ["c"], ["b"], []]
    found = otdist.nearest_documents(documents, LINE, k=2)
    assert found.rows.tolist() == [[-1, -1], [4, 3], [-1, -1], [4, 1], [1, 3], [-1, -1]]
    assert np.isnan(found.distances[0]).all() and found.distances[1].tolist() == [1, 3]
    assert found.empty_documents.tolist() == [0, 2, 5] and found.unknown_words == ("x",)
    assert otdist.nearest_documents(documents, LINE, queries=[["y"], ["c"]], k=1).rows.tolist() == [[-1], [3]]
    with pytest.raises(otdist.InputError, match="only 2 documents"):
        otdist.nearest_documents(documents, LINE, k=3)
    with pytest.raises(otdist.InputError, match=r"documents\[0\] must be a list of words"):
        otdist.nearest_documents(["a b", "c"], LINE)
    with pytest.raises(otdist.InputError, match="no query has"):
        otdist.nearest_documents(documents, LINE, queries=[], k=1)


def test_a_tied_vote_goes_to_the_nearest():
    found = otdist.nearest_documents([["c"], ["b"], ["a"]], LINE, queries=[["d"], []], k=3)
    assert found.vote(["far", "far", "near"]) == ["far", None]
    assert found.vote(["far", "far", "near"], k=2) == ["near", None]
    assert found.vote(["far", np.nan, None]) == ["far", None]
    with pytest.raises(otdist.InputError, match="3 documents, but 2 labels"):
        found.vote(["far", "near"])


def test_text_splits_into_words():
    assert otdist.split_words("The CAFE\u0301\u2019s 2 \ufb01sh-pies, हिन्दी!") == [
        "café",
        "fish",
        "pies",
        "हिन्दी",
    ]
    assert otdist.split_words("the end", stop_words=()) == ["the", "end"]

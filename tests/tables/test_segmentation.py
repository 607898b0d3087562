import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from otdist.errors import InputError
from otdist.execution.executor import Executor
from otdist.tables.readers.frames import ArrowTable
from otdist.tables.selection import segmentation
from otdist.tables.selection.segmentation import choose_segments
from otdist.tables.surveys import FeatureChoice, survey_table

# Joined plainly, some of these would spell one another's combinations.
WORDS = ["a", "a, second=b", "b", 'a"', "(missing)", '"(missing)"', "(other)", None]


def segments_of(tables, by, commonest=None):
    """The segmentation, and the name of the segment of each table's rows."""
    executor = Executor()
    surveys = []
    for table in map(pa.table, tables):
        table = table.append_column("x", pa.array(np.arange(len(table)) % 7 / 2))
        surveys.append(survey_table(ArrowTable(table, 64), executor, FeatureChoice(["x"]), also=by))
    chosen = choose_segments(surveys, by, executor, commonest)
    assert len(set(chosen.names)) == len(chosen)
    named = []
    for survey in surveys:
        own = chosen.spelt_as(survey.selection.table.names)
        codes = survey.selection.derived(own.of, own.columns, np.int32).read()
        for profile in survey.profile, None:
            sizes = own.sizes(survey.selection, profile, executor)
            assert sizes.tolist() == np.bincount(codes, minlength=len(own)).tolist()
        named.append(np.array(chosen.names)[codes].tolist())
    return chosen, named


@pytest.mark.parametrize("seed", range(8))
def test_rows_share_a_segment_exactly_if_pandas_groups_them(seed):
    rng = np.random.default_rng(seed)
    choices = {
        "first": WORDS,
        "second": WORDS,
        "dose": [0.1, -2.0, 1e9, np.nan],
        "day": pd.to_datetime(["2024-01-01", "2024-06-01", None]).to_numpy(),
    }
    frames = [pd.DataFrame({name: rng.choice(own, 300) for name, own in choices.items()}) for _ in "ab"]
    frames[1] = frames[1].sort_values("first", ignore_index=True)
    by = rng.permutation(list(choices))[: 1 + seed % 4].tolist()
    _, (first, second) = segments_of(frames, by)
    groups = pd.concat(frames).groupby(by, dropna=False).ngroup().tolist()
    assert len(set(zip(first + second, groups, strict=True))) == len(set(groups)) == len({*first, *second})


def test_names_show_the_values_and_the_gaps():
    table = {"site": ["A", "A", None, "B, C"] * 3, "age": [30, None, None, 41] * 3}
    _, (named,) = segments_of([table], ["Site", "age", "site"])
    assert named[:4] == ["site=A, age=30", "site=A, age=(missing)", "(missing)", 'site="B, C", age=41']
    assert segments_of([table], ["site"])[1][0][:4] == ["A", "A", "(missing)", "B, C"]


@pytest.mark.parametrize("by", [["dose"], ["ward"], ["dose", "ward"]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_value_is_one_segment_however_each_table_stores_it(by, order):
    first = pd.DataFrame({"dose": [0.1, 0.2, 0.3] * 4, "ward": pd.Categorical([1, 2, 3] * 4)})
    second = pd.DataFrame({"Dose": np.float32([0.1, 0.2, 0.7] * 4), "Ward": [1, 2, 7] * 4})
    chosen, (a, b) = segments_of([first, second][::order], by)
    assert a[:2] == b[:2] and len({*a, *b}) == len(chosen.combinations) == 4


def test_only_the_commonest_combinations_are_kept_apart():
    table = {"u": list("aaabbbab") * 3, "v": list("xxxyyyyx") * 3}
    _, (named,) = segments_of([table], ["u", "v"], commonest=2)
    assert named[:8] == ["u=a, v=x"] * 3 + ["u=b, v=y"] * 3 + ["(other)"] * 2


def test_the_limit_is_on_combinations_that_occur(monkeypatch):
    k = np.arange(2500)
    assert len(segments_of([{"county": k % 200, "state": k % 50}], ["county", "state"])[0]) == 202
    crossed = {"u": k % 50, "v": k // 50}
    with pytest.raises(InputError, match=r"too many combinations.*2,000"):
        segments_of([crossed], ["u", "v"])
    monkeypatch.setattr(segmentation, "_MOST_COUNTED", 100)
    with pytest.raises(InputError, match=r"too many combinations.*100"):
        segments_of([crossed], ["u", "v"], commonest=30)


@pytest.mark.parametrize(
    ("values", "message"), [([2**60, 2**60 + 1], "15 digits"), ([np.inf, -np.inf, 0], "infinite")]
)
def test_values_that_would_be_confused_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        segments_of([{"code": values * 3}], ["code"])

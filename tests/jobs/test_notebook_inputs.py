"""What notebooks hand to the jobs' functions, rightly or wrongly."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import otdist
from otdist.errors import InputWarning


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"x": rng.normal(size=400), "sex": rng.choice(["f", "m"], 400), "ok": rng.random(400) < 0.5}
    )


@pytest.mark.parametrize("form", [pd.DataFrame, lambda frame: dd.from_pandas(frame, npartitions=2)])
def test_a_frame_with_pandas_own_categories_is_ingested_as_it_is_read(frame, form, tmp_path):
    months = pd.Categorical(pd.period_range("2024-01", periods=4, freq="M").repeat(100))
    frame = frame.assign(band=pd.cut(frame.x, 3), month=months)
    store = otdist.ingest(form(frame), tmp_path / "t.zarr")
    assert store.rows == 400
    assert otdist.fingerprint(store).fingerprint == otdist.fingerprint(frame).fingerprint


def test_a_sample_of_a_biased_sample_still_says_so(frame):
    biased = otdist.sample(pl.from_pandas(frame), sensitive="sex", outcome="ok", size=100)
    with pytest.warns(InputWarning, match="deliberately biased"):
        drawn = otdist.sample(biased.rows, honest=True, seed="a" * 20, size=20)
    assert json.loads(drawn.rows.schema.metadata[b"otdist"])["input_notices"] == [
        "deliberately biased sample"
    ]
    with pytest.raises(otdist.InputError, match=r"`\.rows`"):
        otdist.fingerprint(biased)


def test_a_wrong_client_or_output_is_named(frame, tmp_path):
    with pytest.raises(otdist.InputError, match="must be a Dask client"):
        otdist.fingerprint(frame, client="tcp://127.0.0.1:8786")
    (tmp_path / "file").touch()
    with pytest.raises(otdist.InputError, match="a file is in the way"):
        otdist.cluster_table(frame, clusters=2, out=tmp_path / "file")

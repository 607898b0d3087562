"""The plan's map for new rows, and the scikit-learn transformer made of it."""

import numpy as np
import ot
import pandas as pd
import pytest
import zarr
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

import otdist
from otdist.execution import memory_limit

METRICS = {"sqeuclidean": "sqeuclidean", "euclidean": "euclidean", "l1": "cityblock", "cosine": "cosine"}


@pytest.mark.parametrize("cost", METRICS)
@pytest.mark.parametrize(("n", "m"), [(50, 30), (30, 5000)])
@pytest.mark.parametrize("setting", [{}, {"relax": 2.0}])
def test_a_new_row_goes_to_the_mean_of_its_own_softmax(cost, n, m, setting):
    rng = np.random.default_rng(0)
    x, y, new, b = (
        rng.normal(size=(n, 3)),
        rng.normal(size=(m, 3)) + 1,
        rng.normal(size=(7, 3)),
        rng.random(m),
    )
    b[:3] = 0
    result = otdist.sinkhorn(x, y, None, b, cost=cost, epsilon=0.3, **setting)
    shares = b * softmax((result.g[:] - ot.dist(new, y, METRICS[cost])) / 0.3, axis=1)
    np.testing.assert_allclose(result.transform(new), shares @ y / shares.sum(axis=1)[:, None], atol=1e-9)
    np.testing.assert_allclose(result.transform(x), result.barycentric_map(), atol=1e-9)


def test_the_map_between_gaussians_is_the_closed_form_even_far_from_the_origin():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(4000, 1)), 2 * rng.normal(size=(4000, 1)) + 5
    new = np.array([[-1.0], [0.0], [1.0]])
    found = otdist.sinkhorn(x + 1e9, y + 1e9, epsilon=0.5).transform(new + 1e9)[:] - 1e9
    # Janati et al. (NeurIPS 2020) give the plan's covariance.
    slope = (np.sqrt(4 * x.var() * y.var() + 0.25**2) - 0.25) / 2 / x.var()
    np.testing.assert_allclose(found, y.mean() + slope * (new - x.mean()), atol=0.08)


def test_new_rows_may_be_a_store_or_a_frame_in_another_order(client, tmp_path):
    rng = np.random.default_rng(2)
    x, y = (pd.DataFrame(rng.normal(size=(20, 2)), columns=["x0", "x1"]) for _ in range(2))
    new = rng.normal(size=(30_000, 2))
    result = otdist.sinkhorn(x, y, client=client)
    expected = result.transform(new)[:]
    zarr.create_array(tmp_path / "new", data=new, chunks=(7000, 2))
    with memory_limit(2**18):
        np.testing.assert_allclose(result.transform(tmp_path / "new", out=tmp_path / "out"), expected)
    np.testing.assert_allclose(result.transform(pd.DataFrame(new[:, ::-1], columns=["x1", "x0"])), expected)
    for bad, message in ([[0, np.nan]], "new_x has NaN"), ([[0, 1, 2]], "but new_x has 3"):
        with pytest.raises(otdist.InputError, match=message):
            result.transform(bad)
    with pytest.raises(otdist.InputError, match="needs points"):
        otdist.solve([[1.0]]).transform([[0.0]])


@parametrize_with_checks([otdist.SinkhornTransport()])
def test_the_transformer_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_a_classifier_works_again_on_rows_that_are_carried_to_its_domain():
    rng = np.random.default_rng(3)
    labels = np.arange(900) % 2
    rows = rng.normal(size=(900, 2)) + 4 * labels[:, None]
    known, fitted, unseen = rows[:300], 1.5 * rows[300:600] + 6, 1.5 * rows[600:] + 6
    model = LogisticRegression().fit(known, labels[:300])
    carrier = otdist.SinkhornTransport(known).fit(fitted)
    assert model.score(unseen, labels[600:]) < 0.6
    assert model.score(carrier.transform(unseen), labels[600:]) > 0.97
    pot = ot.da.SinkhornTransport(reg_e=carrier.result_.epsilon, max_iter=10_000).fit(Xs=fitted, Xt=known)
    np.testing.assert_allclose(carrier.transform(fitted), pot.transform(Xs=fitted), atol=5e-3)

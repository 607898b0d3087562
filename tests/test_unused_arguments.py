import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage

import otdist

X = np.random.default_rng(0).normal(size=(12, 2))
AXES = np.eye(2)
QUOTAS = X, np.arange(12) % 2, [2, 2]
WEIGHTS = X, np.arange(12.0)


@pytest.mark.parametrize(
    ("function", "arguments", "mode", "unused"),
    [
        (otdist.sliced_wasserstein, (X, X), {"directions": AXES}, {"slices": 50}),
        (otdist.sliced_wasserstein, (X, X), {}, {"max_slices": 50}),
        (otdist.projected_wasserstein, (X, X), {"directions": AXES}, {"slices": 50}),
        (otdist.pairwise, ([X, X],), {"directions": AXES}, {"slices": 50}),
        (otdist.sliced_subgradient, WEIGHTS, {"directions": AXES}, {"slices": 50}),
        (otdist.tree_sliced_wasserstein, (X, X), {"kind": "quadtree"}, {"children": 3}),
        (otdist.tree_sliced_wasserstein, (X[:6], X[6:]), {"trees": linkage(X)}, {"depth": 3}),
        (otdist.tree_sliced_subgradient, WEIGHTS, {"trees": linkage(X)}, {"kind": "quadtree"}),
        (otdist.fast_sbs, QUOTAS, {}, {"depth": 3}),
        (otdist.fast_sbs, QUOTAS, {}, {"children": 3}),
        (otdist.fast_sbs, QUOTAS, {"slicing": "quadtrees"}, {"children": 3}),
        (otdist.fast_sbs, QUOTAS, {"directions": AXES}, {"slices": 128}),
        (otdist.exact_sbs, QUOTAS, {}, {"bootstrap_rows": 6}),
        (otdist.audit, ({"s": [0, 1], "y": [0, 1]},), {"sensitive": "s", "outcome": "y"}, {"features": "s"}),
        (otdist.solve, (AXES,), {"method": "exact"}, {"epsilon": 0.1}),
        (otdist.recolour, (AXES, AXES), {}, {"epsilon": 0.1}),
    ],
)
def test_an_argument_that_would_have_no_effect_is_refused(function, arguments, mode, unused):
    (name,) = unused
    with pytest.raises(otdist.InputError, match=f"(leave out|takes no) `?{name}"):
        function(*arguments, **mode, **unused)


def test_slices_may_agree_with_the_directions():
    assert otdist.sliced_wasserstein(X, X + 1, directions=AXES, slices=2).value == pytest.approx(1)

import numpy as np
import pytest

import otdist
from otdist.execution import devices


@pytest.mark.parametrize("on_device", [False, True])
def test_clusters_match_the_cpus(cp, on_device):
    x = np.random.default_rng(0).normal(size=(300, 3))
    with devices.recording_gpus() as used:
        found = otdist.sinkhorn_kmeans(cp.asarray(x) if on_device else x, 3, epsilon=0.5, device="cuda")
    assert used and list(found.sizes) == [100] * 3
    assert found.inertia == pytest.approx(otdist.sinkhorn_kmeans(x, 3, epsilon=0.5).inertia, rel=1e-3)

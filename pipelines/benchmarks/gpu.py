"""Time the GPU kernels beside PyTorch, with the data on the device: python -m pipelines.benchmarks.gpu

It needs only NumPy, SciPy, numba, CuPy and PyTorch, and runs from a clone that is not installed.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import otdist
from otdist.execution import Executor, takes_gpu
from otdist.fairness.sampling import Iterate
from otdist.kernels import DeviceBlock, cupy, include, upload
from otdist.points import Cloud
from otdist.slicing import Grid, choose_directions
from otdist.transport import Geometry, Sweeper

_TORCH_BLOCK = 4096


class Stage:
    """PyTorch's side of the device, and the clock. Both libraries queue their work on the default stream."""

    def __init__(self, torch: Any, device: str, shrink: int = 1) -> None:
        self.torch = torch
        self.device = device
        self.shrink = shrink
        self.rng = np.random.default_rng(0)

    def normal(self, rows: int, columns: int) -> Any:
        return self.torch.randn(rows // self.shrink, columns, device=self.device)

    def shared(self, tensor: Any) -> Any:
        return cupy().asarray(tensor if self.device == "cuda" else tensor.numpy())

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """The median seconds of three calls after a first, and the last result."""
        seconds = []
        for _ in range(4):
            result = None  # Two of them may not fit.
            cupy().cuda.get_current_stream().synchronize()
            start = time.perf_counter()
            result = work()
            cupy().cuda.get_current_stream().synchronize()
            seconds.append(time.perf_counter() - start)
        return median(seconds[1:]), result


def fast_sbs_pass(stage: Stage) -> Iterator[str]:
    x = stage.normal(100_000_000, 16)
    copy = stage.torch.empty_like(x)
    bandwidth = 2 * x.nbytes / stage.timed(lambda: copy.copy_(x))[0]
    block = DeviceBlock(stage.shared(x))
    grid = Grid(block[np.arange(min(len(x), 4096))], choose_directions("spread", 64, 16, stage.rng))
    placing, placed = stage.timed(lambda: grid.place(block))
    groups = upload(stage.rng.integers(4, size=len(x), dtype=np.uint16), np.uint16)
    iterate = Iterate(0.05 * stage.rng.normal(size=grid.edges.lengths.shape), np.full(4, -9.0), -9.0, 1.0)
    given = placed.cells, placed.leaf, groups
    seconds, _ = stage.timed(lambda: include(*given, iterate, (2000, len(x)), None, grid.edges.zeros()))
    reading = sum(each.nbytes for each in given) / bandwidth
    yield f"Copy bandwidth: {bandwidth / 1e9:,.0f} GB/s"
    yield f"FastSBS pass: {seconds:.4f} s, {seconds / reading:.1f} times reading its cells once (target: at most 3)"
    whole = placing + seconds
    yield f"With placing the points: {whole:.4f} s, {whole * bandwidth / x.nbytes:.1f} times reading them"


def sliced_distance(stage: Stage) -> Iterator[str]:
    torch = stage.torch
    x = stage.normal(10_000_000, 16)
    y = stage.normal(10_000_000, 16) + 0.1
    directions = choose_directions("orthogonal", 128, 16, stage.rng)
    axes = torch.as_tensor(directions, dtype=x.dtype, device=stage.device)

    def plain() -> float:
        gaps = ((part @ x.T).sort().values - (part @ y.T).sort().values for part in axes.split(16))
        return math.sqrt(sum(float(gap.square().mean(dim=1).sum()) for gap in gaps) / len(axes))

    clouds = stage.shared(x), stage.shared(y)
    ours = stage.timed(lambda: otdist.sliced_wasserstein(*clouds, directions=directions, device="cuda").value)
    yield _compared("Sliced distance", ours, stage.timed(plain), 3)


def sinkhorn_sweep(stage: Stage) -> Iterator[str]:
    torch = stage.torch
    x = stage.normal(50_000, 64)
    y = stage.normal(50_000, 64)
    epsilon = 6.4
    geometry = Geometry("sqeuclidean", np.zeros(64), epsilon, np.float32)
    block = DeviceBlock(stage.shared(x))
    target = geometry.target(y.cpu().numpy()).shifted(np.zeros(len(y)), np.float32)

    def log_sums(own: Any, other: Any, bias: Any) -> Any:
        parts = own.split(_TORCH_BLOCK)
        return torch.cat([torch.addmm(bias, part, other.T, alpha=2 / epsilon).logsumexp(1) for part in parts])

    def plain() -> np.ndarray:
        bias = y.square().sum(1) / -epsilon
        return (bias + log_sums(y, x, -log_sums(x, y, bias))).exp().cpu().numpy() / len(x)

    def sweep() -> np.ndarray:
        geometry.sweep(block, np.full(len(x), 1 / len(x)), target, mass := np.zeros(len(y)))
        return mass

    yield _compared("Sinkhorn sweep", stage.timed(sweep), stage.timed(plain), 5)


def sinkhorn_solves(stage: Stage) -> Iterator[str]:
    """From arrays on the host, so that the time is all that a caller waits for."""
    for n, m, d in (10_000_000, 256, 16), (200_000, 200_000, 16):
        x = stage.normal(n, d).cpu().numpy()
        y = stage.normal(max(m, 8 * stage.shrink), d).cpu().numpy()
        seconds, found = stage.timed(
            partial(otdist.sinkhorn, x, y, epsilon=0.1 * d, tolerance=1e-3, device="cuda")
        )
        assert found.converged
        geometry = Geometry("sqeuclidean", np.zeros(d), 0.1 * d, np.float32)
        sweeper = Sweeper(Executor(device="cuda"), Cloud.of(x), Cloud.of(y))
        sweep = stage.timed(partial(sweeper, geometry, np.zeros(len(y))))[0]
        yield (
            f"Sinkhorn, {len(x):,} x {len(y):,}: {seconds:.2f} s for a whole solve of {found.iterations} sweeps, "
            f"{found.passes} of them over all rows; one of those takes {sweep:.4f} s"
        )


def matching(stage: Stage) -> Iterator[str]:
    x, y = (stage.normal(1_000_000, 8).cpu().numpy() for _ in range(2))
    (ours, there), (theirs, here) = (
        stage.timed(partial(otdist.match, x, y, rounds=2, device=device)) for device in ("cuda", "cpu")
    )
    yield (
        f"Matching, two rounds: {ours:.2f} s, {theirs / ours:.1f} times as fast as the CPU (target: at least 1), "
        f"at {there.cost / here.cost:.3f} times its cost"
    )


def _compared(name: str, ours: tuple[float, Any], theirs: tuple[float, Any], target: int) -> str:
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-3)
    return f"{name}: {ours[0]:.4f} s, {theirs[0] / ours[0]:.1f} times as fast as PyTorch (target: at least {target})"


SUITES = fast_sbs_pass, sliced_distance, sinkhorn_sweep, sinkhorn_solves, matching


def main() -> None:
    try:
        takes_gpu("cuda")
    except otdist.InputError as error:
        raise SystemExit(str(error)) from None
    import torch

    print(torch.cuda.get_device_name())
    for suite in SUITES:
        print(*suite(Stage(torch, "cuda")), sep="\n", flush=True)
        torch.cuda.empty_cache()
        cupy().get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main()

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs PyTorch, which `make install` adds")

import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, vmap

import otdist
from otdist import torch as bridge
from otdist.torch import divergence as torch_divergence
from otdist.torch import sweeps as torch_sweeps

torch.set_num_threads(1)

LOSSES = [partial(bridge.sliced_wasserstein, seed=0), partial(bridge.sinkhorn_divergence, epsilon=1.0)]


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape), requires_grad=True)


def clouds(n=5, m=7, width=3):
    rng = np.random.default_rng(0)
    arrays = (
        rng.normal(size=(n, width)),
        rng.normal(0.5, size=(m, width)),
        rng.uniform(0.5, 2, n),
        rng.uniform(0.5, 2, m),
    )
    return [torch.tensor(each, requires_grad=True) for each in arrays]


def arrays(tensors):
    return [each.detach().numpy() for each in tensors]


def test_pytorch_is_optional():
    program = (
        "import sys, otdist; otdist.matching([[0]]); assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None; import otdist.torch"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ModuleNotFoundError: otdist.torch needs PyTorch" in ended.stderr


@pytest.mark.parametrize("directions", ["independent", "orthogonal", "hadamard", np.eye(20)[:3] + 1])
@pytest.mark.parametrize("p", [1, 2, 3.5, 400])
@pytest.mark.parametrize(("m", "given"), [(30, 2), (45, 2), (1, 2), (45, 3), (45, 4)])
def test_sliced_loss_equals_the_library(directions, p, m, given):
    slices = 40 if isinstance(directions, str) else len(directions)
    inputs = clouds(30, m, 20)[:given]
    settings = {"p": p, "directions": directions, "slices": slices, "seed": 3}
    expected = otdist.sliced_wasserstein(*arrays(inputs), **settings).value
    assert bridge.sliced_wasserstein(*inputs, **settings).item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("p", [1, 2, 3.5])
@pytest.mark.parametrize(("m", "given"), [(5, 2), (7, 2), (7, 4)])
def test_sliced_loss_passes_gradcheck(p, m, given):
    assert gradcheck(partial(bridge.sliced_wasserstein, p=p, slices=6, seed=0), clouds(m=m)[:given])


@pytest.mark.parametrize("p", [1, 2, 10])
def test_sliced_loss_is_flat_at_distance_zero(p):
    x, _, a, _ = clouds(50)
    for weights in ((), (a, a.detach() / 3)):
        loss = bridge.sliced_wasserstein(x, x.detach(), *weights, p=p)
        loss.backward()
        assert loss == 0
    assert not x.grad.any()
    assert not a.grad.any()


def test_gradient_in_tied_weights_is_a_subgradient():
    x, y, *_ = clouds(6, 6, 1)
    a = torch.ones(6, dtype=torch.float64, requires_grad=True)
    squared = bridge.sliced_wasserstein(x, y, a) ** 2
    squared.backward()
    for other in 6 * np.random.default_rng(0).dirichlet(np.full(6, 50), 50):
        reached = otdist.wasserstein_1d(*arrays([x, y]), other, p=2) ** 2
        assert reached >= squared.item() + a.grad.numpy() @ (other - 1) - 1e-12


def test_a_far_point_without_weight_changes_nothing():
    x, y = torch.tensor([[0.0], [1], [1e6]], requires_grad=True), torch.tensor([[2.0], [3]])
    loss = bridge.sliced_wasserstein(x, y, [1, 1, 0], p=20)
    loss.backward()
    assert loss.item() == pytest.approx(2)
    np.testing.assert_allclose(x.grad[:, 0], [-0.5, -0.5, 0], atol=1e-6)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
def test_divergence_equals_the_library_and_passes_gradcheck(cost):
    inputs, settings = clouds(3, 4, 2), {"epsilon": 0.8, "cost": cost, "tolerance": 1e-11}
    loss = partial(bridge.sinkhorn_divergence, **settings)
    expected = otdist.sinkhorn_divergence(*arrays(inputs), **settings).value
    assert loss(*inputs).item() == pytest.approx(expected, rel=1e-9)
    assert gradcheck(loss, inputs, atol=1e-7, rtol=1e-5, fast_mode=cost != "sqeuclidean")


def test_divergence_of_a_shift_is_its_squared_length():
    x, shift = clouds(20)[0].detach(), normal(3)
    bridge.sinkhorn_divergence(x, x + shift, epsilon=1.0, tolerance=1e-9).backward()
    torch.testing.assert_close(shift.grad, 2 * shift.detach())


@pytest.mark.parametrize("temperature", [2, 0.3, 0.05])
def test_operator_equals_the_library_and_passes_gradcheck(temperature):
    scores, settings = normal(2, 4, 4), {"temperature": temperature, "tolerance": 1e-13}
    mask = torch.zeros(2, 4, 4)
    mask[1, :2, 2:] = mask[1, 2:, :2] = -torch.inf
    plans = bridge.sinkhorn_operator(scores + mask, **settings)
    np.testing.assert_array_equal(
        plans.detach(), otdist.sinkhorn_operator(*arrays([scores + mask]), **settings)
    )
    assert gradcheck(lambda each: bridge.sinkhorn_operator(each + mask, **settings), [scores])


def test_gumbel_sinkhorn_equals_the_library_and_is_straight_through():
    scores, settings = normal(2, 3, 3), {"samples": 2, "noise": 0.5, "seed": 4, "tolerance": 1e-13}
    assert gradcheck(partial(bridge.gumbel_sinkhorn, **settings), [scores])
    gradients = []
    for hard in (False, True):
        drawn = bridge.gumbel_sinkhorn(scores, hard=hard, **settings)
        expected = otdist.gumbel_sinkhorn(*arrays([scores]), hard=hard, **settings)
        np.testing.assert_array_equal(drawn.detach(), expected)
        gradients += torch.autograd.grad(drawn, scores, normal(2, 2, 3, 3))
    torch.testing.assert_close(*gradients)


def test_without_a_seed_pytorchs_generator_decides():
    for draw in (
        partial(bridge.gumbel_sinkhorn, normal(3, 3)),
        partial(bridge.sliced_wasserstein, *clouds()),
    ):
        torch.manual_seed(0)
        first, second = draw(), draw()
        torch.manual_seed(0)
        assert torch.equal(first, draw())
        assert not torch.equal(first, second)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    "function", [*LOSSES, lambda x, y, a, b: bridge.gumbel_sinkhorn(x[:3] + y[:3], seed=0)[0, 0]]
)
def test_precision_is_kept(function, dtype):
    exact = clouds()
    rounded = [each.detach().to(dtype).requires_grad_() for each in exact]
    value, expected = function(*rounded), function(*exact)
    (value + expected).backward()
    assert value.dtype == rounded[0].grad.dtype == dtype
    assert value.item() == pytest.approx(expected.item(), rel=0.03)
    np.testing.assert_allclose(rounded[0].grad.double(), exact[0].grad, atol=0.02)


@pytest.mark.parametrize("loss", LOSSES)
def test_bad_clouds_are_refused(loss):
    x, y, a, _ = clouds()
    for inputs, message in [
        ((x.detach().numpy(), y), "x must be a tensor"),
        ((x, y.long()), "floating-point numbers, not torch.int64"),
        ((x, y.to("meta")), "device"),
        ((x, y[:, :2]), "3 columns"),
        ((x * torch.nan, y), "x"),
        ((x[:0], y), "x"),
        ((x[0], y), "x must have shape"),
        ((x.expand(2, 5, 3), y.expand(3, 7, 3)), "batches must be of one size"),
        ((torch.stack([x, x / 0]), y), "problem 1: x has an infinite value"),
        ((x, y, -a), "negative"),
        ((x, y, 0 * a), "positive"),
        ((x, y, a, a), "b"),
    ]:
        with pytest.raises(otdist.InputError, match=message):
            loss(*inputs)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_batch_is_each_problem_alone_by_autograd_and_by_torch_func(loss, weighted):
    xs, (_, y, a, _) = normal(4, 5, 3), clouds()
    weights = (normal(4, 7).detach().exp(),) * weighted

    def one(x, *b):
        return loss(x, y, a if weighted else None, *b)

    alone = torch.stack([one(*each) for each in zip(xs, *weights, strict=True)])
    (expected,) = torch.autograd.grad(alone.sum(), xs)
    for values in one(xs, *weights), vmap(one)(xs, *weights):
        torch.testing.assert_close(values, alone)
        torch.testing.assert_close(torch.autograd.grad(values.sum(), xs)[0], expected)
    torch.testing.assert_close(vmap(grad(one))(xs, *weights), expected)
    torch.testing.assert_close(grad(lambda x: vmap(one)(x, *weights).sum())(xs), expected)
    with pytest.raises(otdist.InputError, match="NaN"):
        vmap(one)(xs * torch.nan, *weights)


def test_vmap_needs_no_seed_and_takes_the_operator():
    xs, y = normal(1, 5, 3).expand(2, 5, 3), normal(7, 3)
    first, second = vmap(grad(bridge.sliced_wasserstein), (0, None))(xs, y)
    assert first.any()
    # On some processors, a matrix product rounds a row by its place in the batch.
    torch.testing.assert_close(first, second, rtol=0, atol=1e-14)
    scores = normal(2, 3, 3)
    corner = lambda each: bridge.sinkhorn_operator(each)[..., 0, 0].sum()  # noqa: E731
    torch.testing.assert_close(vmap(grad(corner))(scores), grad(corner)(scores))


def test_trainable_directions_get_their_gradient():
    x, y, *_ = clouds()
    assert gradcheck(lambda axes: bridge.sliced_wasserstein(x, y, directions=axes), [normal(4, 3)])
    with pytest.raises(otdist.InputError, match="not zero"):
        bridge.sliced_wasserstein(x, y, directions=torch.zeros(2, 3))


def test_a_second_derivative_is_right_or_refused():
    assert gradgradcheck(partial(bridge.sliced_wasserstein, slices=4, seed=0), clouds())
    assert gradgradcheck(partial(bridge.sinkhorn_operator, tolerance=1e-13), [normal(3, 3)])
    x, y, a, _ = clouds()
    for wanted in x, a:
        (slope,) = torch.autograd.grad(
            bridge.sinkhorn_divergence(x, y, a, epsilon=1.0), wanted, create_graph=True
        )
        with pytest.raises(NotImplementedError, match="no second derivative"):
            (slope.square().sum() + wanted.sum()).backward()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad(lambda x: grad(LOSSES[1])(x, y).square().sum())(x)


@pytest.mark.parametrize("cost", ["sqeuclidean", "euclidean", "l1", "cosine"])
@pytest.mark.parametrize("block", [30, 2**24])
def test_the_sweeps_for_other_devices_agree_and_copy_nothing_to_numpy(cost, block, monkeypatch):
    _, y, a, b = clouds()
    inputs = [normal(2, 5, 3), y, a, b]
    loss = partial(bridge.sinkhorn_divergence, epsilon=0.3, cost=cost, tolerance=1e-9)

    def figures():
        values = loss(*inputs)
        return values, *torch.autograd.grad(values.square().sum(), inputs)

    expected = figures()
    monkeypatch.setattr(torch_divergence, "_is_compiled", lambda x: False)
    monkeypatch.setattr(torch_sweeps, "_PAIRS_A_BLOCK", block)
    monkeypatch.setattr(torch.Tensor, "numpy", None)
    torch.testing.assert_close(figures(), expected, atol=1e-6, rtol=1e-6)
    assert bridge.sliced_wasserstein(*inputs).shape == (2,)
    with pytest.warns(otdist.ConvergenceWarning):
        loss(*inputs, max_iterations=2)

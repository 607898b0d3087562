"""A sliced-Wasserstein auto-encoder on digits, with each kind of directions (Rowland et al., AISTATS 2019).

The loss is the error of reconstruction plus the squared sliced distance of the codes from a standard normal.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import otdist
from otdist.torch import sliced_wasserstein

KINDS = ["independent", "orthogonal", "hadamard"]
# Below 16 dimensions, Hadamard directions are drawn as orthogonal ones.
LATENT = 16
SLICES = 16


def perceptron(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, outputs))


def train(encoder, decoder, images, directions, steps):
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.003)
    for _ in range(steps):
        batch = images[torch.randint(len(images), (128,))]
        codes = encoder(batch)
        distance = sliced_wasserstein(codes, torch.randn_like(codes), slices=SLICES, directions=directions)
        optimiser.zero_grad()
        (nn.functional.mse_loss(decoder(codes), batch) + 0.1 * distance**2).backward()
        optimiser.step()


@torch.no_grad()
def judge(encoder, decoder, images, directions):
    """The error of reconstruction, the codes' distance from the prior, and the noise in one step's estimate of it."""
    codes = encoder(images)
    prior = np.random.default_rng(0).normal(size=(2000, LATENT))
    sample = torch.from_numpy(prior[: len(codes)])
    estimates = [sliced_wasserstein(codes, sample, slices=SLICES, directions=directions) for _ in range(100)]
    return (
        nn.functional.mse_loss(decoder(codes), images).item(),
        otdist.sliced_wasserstein(codes.numpy(), prior, slices=1024).value,
        torch.stack(estimates).std().item(),
    )


def run(directions, steps=1000, seed=0):
    """The figures on unseen digits. One seed gives every kind the same first weights, batches and priors."""
    torch.manual_seed(seed)
    training, test = torch.tensor(load_digits().data / 16, dtype=torch.float32).split(1400)
    encoder = perceptron(64, LATENT)
    decoder = perceptron(LATENT, 64)
    train(encoder, decoder, training, directions, steps)
    return judge(encoder, decoder, test, directions)


def report(name, directions, **settings):
    figures = np.array([run(directions, seed=seed, **settings) for seed in range(5)])
    means = figures.mean(axis=0)
    errors = figures.std(axis=0, ddof=1) / len(figures) ** 0.5
    print(
        f"{name:12}"
        + "".join(f"{mean:12.4f} +- {error:.4f}" for mean, error in zip(means, errors, strict=True))
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("Means over five seeds, with standard errors")
    print(f"{'':12}{'squared error':>22}{'distance from prior':>22}{'noise of estimate':>22}")
    report("untrained", "independent", steps=0)
    for kind in KINDS:
        report(kind, kind)

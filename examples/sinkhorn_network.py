"""A Sinkhorn network (Mena et al., ICLR 2018) learns to sort numbers and to unscramble the tiles of digits.

It scores each piece for each place, and is trained only on the squared error of the soft rearrangement.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import otdist
from otdist.torch import gumbel_sinkhorn


def sorted_numbers(length):
    """Training and test puzzles, each (puzzles, pieces, values), with the pieces in their right places."""
    return torch.rand(5000, length, 1).sort(dim=1).values.split(4000)


def digit_tiles(grid):
    images = torch.tensor(load_digits().images / 16, dtype=torch.float32)
    side = 8 // grid
    tiles = images.unfold(1, side, side).unfold(2, side, side)
    return tiles.reshape(len(images), grid**2, side**2).split(1400)


def scrambled(puzzles):
    return puzzles.take_along_dim(torch.rand(*puzzles.shape[:2], 1).argsort(dim=1), dim=1)


def train(network, puzzles, steps):
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(steps):
        solved = puzzles[torch.randint(len(puzzles), (32,))]
        pieces = scrambled(solved)
        places = gumbel_sinkhorn(network(pieces), noise=0.1, tolerance=1e-3)
        optimiser.zero_grad()
        nn.functional.mse_loss(places.mT @ pieces, solved).backward()
        optimiser.step()


@torch.no_grad()
def accuracy(network, solved):
    """The share of places that get the right piece, or an identical one."""
    pieces = scrambled(solved)
    places = torch.from_numpy(otdist.matching(network(pieces).numpy()))
    return (places.mT @ pieces == solved).all(dim=2).float().mean().item()


def run(make_puzzles, size, steps=2000, seed=0):
    """The accuracy on unseen puzzles, before training and after."""
    torch.manual_seed(seed)
    training, test = make_puzzles(size)
    _, pieces, values = test.shape
    network = nn.Sequential(nn.Linear(values, 64), nn.ReLU(), nn.Linear(64, pieces))
    before = accuracy(network, test)
    train(network, training, steps)
    return before, accuracy(network, test)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(f"{'Pieces in the right place':28}{'untrained':>10}{'trained':>10}")
    for name, task in {
        "Sorting 20 numbers": (sorted_numbers, 20),
        "Digits in 2 x 2 tiles": (digit_tiles, 2),
        "Digits in 4 x 4 tiles": (digit_tiles, 4),
    }.items():
        print(f"{name:28}" + "".join(f"{share:10.1%}" for share in run(*task)))

"""A centroid network (Huang et al., 2019) learns an embedding on the digits 0-4, then clusters the unseen 5-9.

Each digit lies at a random place on a larger canvas, so that its pixels alone say little about its class.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import otdist
from otdist.torch import sinkhorn_operator

SLACK = 3
WAYS = 10
SHOTS = 6


def by_class(digits):
    """(classes, 170, 8, 8)"""
    data = load_digits()
    return torch.stack([torch.tensor(data.images[data.target == each][:170] / 16).float() for each in digits])


def with_turns_and_mirrors(classes):
    """Five classes are too few to learn from, so each turned or mirrored digit counts as a new one."""
    return torch.cat([each.rot90(turns, (2, 3)) for each in (classes, classes.mT) for turns in range(4)])


def episode(classes, ways, shots):
    """(ways * shots, 1, side, side): some images of some classes, class by class, each placed at random."""
    chosen = torch.randperm(len(classes))[:ways, None]
    images = classes[chosen, torch.rand(ways, classes.shape[1]).argsort()[:, :shots]].flatten(0, 1)
    canvases = nn.functional.pad(images, [SLACK] * 4).unfold(1, 8 + SLACK, 1).unfold(2, 8 + SLACK, 1)
    return canvases[torch.arange(len(images)), *torch.randint(SLACK + 1, (2, len(images)))][:, None]


def make_network():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 96, 5), nn.AdaptiveMaxPool2d(1), nn.Flatten()),
    )


def loss(embedded):
    """The cross-entropy of the Sinkhorn conditional, and a pull of each class towards its centroid."""
    classes = embedded.unflatten(0, (WAYS, SHOTS))
    centroids = classes.mean(dim=1)
    distances = (embedded[:, None] - centroids).square().mean(dim=2)
    # A column for each seat in a cluster makes the balanced plan square.
    seats = sinkhorn_operator(-distances.repeat_interleave(SHOTS, dim=1), temperature=0.1, tolerance=1e-3)
    right = seats.reshape(WAYS, SHOTS, WAYS, SHOTS).sum(dim=3).diagonal(dim1=0, dim2=2)
    return -(right + 1e-9).log().mean() + (classes - centroids[:, None]).square().mean()


def train(network, classes, steps):
    optimiser = torch.optim.Adam(network.parameters(), lr=0.003)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(network(episode(classes, WAYS, SHOTS))).backward()
        optimiser.step()


@torch.no_grad()
def accuracy(embed, episodes):
    """The share of images in their class's cluster, once clusters and classes are paired as well as they can be."""
    shares = []
    for images in episodes:
        labels = otdist.sinkhorn_kmeans(embed(images).numpy(), 5, starts=3).labels
        counts = nn.functional.one_hot(torch.tensor(labels[:]).long(), 5).reshape(5, -1, 5).sum(dim=1).numpy()
        shares.append((otdist.matching(counts) * counts).sum() / len(images))
    return sum(shares) / len(shares)


def run(steps=1000, episodes=50, seed=0):
    torch.manual_seed(seed)
    # It stays in training mode, so that each episode is normalised by its own statistics.
    network = make_network()
    unseen = by_class(range(5, 10))
    tests = [episode(unseen, 5, 20) for _ in range(episodes)]
    figures = {"pixels": accuracy(nn.Flatten(), tests), "untrained": accuracy(network, tests)}
    train(network, with_turns_and_mirrors(by_class(range(5))), steps)
    return figures | {"trained": accuracy(network, tests)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("Accuracy of clustering 100 images of the unseen digits 5-9")
    for name, share in run().items():
        print(f"{name:12}{share:8.1%}")

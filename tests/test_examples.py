"""Each example learns, in a small part of its full training."""

import pytest

pytest.importorskip("torch", reason="needs PyTorch, which `make install` adds")

import torch

from examples import centroid_network, sinkhorn_network, sliced_autoencoder

torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("puzzles", "size", "least"),
    [(sinkhorn_network.sorted_numbers, 10, 0.95), (sinkhorn_network.digit_tiles, 2, 0.7)],
)
def test_sinkhorn_network_puts_pieces_in_place(puzzles, size, least):
    before, after = sinkhorn_network.run(puzzles, size, steps=150)
    assert before < 0.5
    assert after > least


def test_centroid_network_clusters_unseen_classes():
    figures = centroid_network.run(steps=80, episodes=4)
    assert figures["trained"] > max(figures["untrained"], figures["pixels"]) + 0.1


def test_autoencoder_reconstructs_and_fills_its_prior():
    error, distance, _ = sliced_autoencoder.run("independent", steps=0)
    for directions in sliced_autoencoder.KINDS:
        after = sliced_autoencoder.run(directions, steps=100)
        assert after[0] < error / 4
        assert after[1] < 0.6 * distance

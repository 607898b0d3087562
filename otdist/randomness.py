"""Random streams, each derived from the user's seed and one purpose."""

import numpy as np

from .errors import InputError


def stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator that no other purpose shares, so that a check never sees a solver's directions."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number from 0, not {seed!r}")
    return np.random.default_rng(np.random.SeedSequence(int(seed), spawn_key=tuple(purpose.encode())))


def row_key(seed: int, purpose: str) -> np.uint64:
    """A key for hashing row numbers, which gives each row a random value whatever the chunking."""
    return stream(seed, purpose).integers(2**64, dtype=np.uint64)

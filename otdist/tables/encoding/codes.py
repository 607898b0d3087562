"""Strings of bits that stand for the levels of a category. Any two differ in about half of their places."""

from functools import cache

import numpy as np

from ...kernels.cpu.counting import scramble

MOST_CODES = 2**15
OVERLAPS = {64: 1 / 8, 128: 1 / 8, 256: 1 / 16}
"""By their bits, the largest inner product of two listed codes, as unit vectors of signs."""
# For each degree m, the t for which x^m + x^t + 1 is primitive over GF(2).
_TAPS = {5: 2, 6: 1, 7: 1}


def listed_codes(count: int) -> np.ndarray:
    """At least `count` codes of 64, 128 or 256 bits, as rows of 64-bit words.

    Each run of as many codes as a code has bits is an orthogonal basis.
    """
    return _kerdock(min(degree for degree in _TAPS if count <= 2 * 4**degree))


def sign_size(bits: int, overlap: float) -> float:
    """Puts codes with that inner product as far apart as one-hot levels are.

    A solver that must cross levels seeks out the nearest, so their distance decides its cost, and not the mean.
    """
    return (bits * (1 - overlap)) ** -0.5


@cache
def _kerdock(degree: int) -> np.ndarray:
    """The Gray images of x.Px + 2 b.x + c over Z4, for every b and for c in 0 and 1.

    P runs through the Hankel matrices of one shift register's sequences. Any two of them differ by a matrix of full
    rank, which bounds the inner products (Hammons et al., IEEE Transactions on Information Theory, 1994).
    """
    places = np.arange(degree)
    x = np.arange(2**degree)[:, None] >> places & 1
    terms = list(x.T)
    for at in range(degree - 1):
        terms.append(terms[at] ^ terms[at + _TAPS[degree]])
    matrices = np.array(terms)[places[:, None] + places]
    quadratic = (np.einsum("xj,jkp,xk->px", x, matrices, x) % 4).astype(np.uint8)
    affine = np.concatenate([2 * (x @ x.T) + c for c in (0, 1)]).astype(np.uint8)
    symbols = ((quadratic[:, None] + affine) % 4).reshape(-1, len(x))
    bits = np.hstack([symbols >> 1, (symbols >> 1) ^ (symbols & 1)])
    return np.packbits(bits, axis=1, bitorder="little").view("<u8")


def hashed_codes(hashes: np.ndarray, bits: int) -> np.ndarray:
    """A random code for each 64-bit hash, in the same form. Different hashes have different codes."""
    return np.column_stack([scramble(hashes, word) for word in range(bits // 64)])

"""Give one picture the colours of another."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arguments import whole
from ..errors import InputError
from ..execution.subsample import thinned
from ..points.conversion import as_array
from ..transport.matrix.api import solve
from ..transport.plan.result import TransportResult
from .pixels import srgb_pixels

MAX_PIXELS = 2**26
MAX_COLOURS = 256
_PIXELS_QUANTISED = 2**16
_NEIGHBOURS = 8
_COLOURS_AT_ONCE = 2**18


class Palette(NamedTuple):
    colours: np.ndarray
    """Red, green and blue, from 0 to 1."""
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Recoloured:
    image: np.ndarray = field(repr=False)
    """In bytes, with the source's height, width and transparency."""
    transport: TransportResult
    """Between the two pictures' quantised colours."""
    sparsity: float
    """The share of the plan that is exactly 0."""


def recolour(source: Any, palette: Any, *, colours: int = MAX_COLOURS, **solver: Any) -> Recoloured:
    """Quantise both pictures, transport one's colours to the other's, and move each to its mean under the plan.

    This is the colour transfer of Blondel, Seguy and Rolet (AISTATS 2018).

    Args:
        source, palette: Pillow images, or sRGB arrays (height, width, 3 or 4) or (height, width) of whole numbers
            from 0 to 255 or fractions from 0 to 1. Pixels that are wholly transparent have no say.
        colours: How many each picture is reduced to for the solver. The result keeps the source's detail.
        solver: Passed to `solve`, such as `method` and `epsilon`. The cost is the squared distance in RGB from 0
            to 1. The method is "exact" unless one is given.

    Returns:
        The `image`, in bytes, and the `transport` between the two sets of colours.

    Examples:
        >>> recolour([[[255, 0, 0]]], palette=[[[0, 0, 255]]]).image.tolist()
        [[[0, 0, 255]]]
    """
    colours = whole("colours", colours, most=MAX_COLOURS)
    source = _as_picture(source, "source")
    palette = _as_picture(palette, "palette")
    own = _quantised(source, colours, "source")
    wanted = _quantised(palette, colours, "palette")
    costs = cdist(own.colours, wanted.colours, "sqeuclidean")
    solver.setdefault("method", "exact")
    transport = solve(costs, own.shares, wanted.shares, **solver)
    plan = transport.plan()
    # A solver that relaxes a marginal may give a colour no mass. It then goes to the nearest.
    mass = plan.sum(axis=1, keepdims=True)
    nearest = wanted.colours[costs.argmin(axis=1)]
    targets = np.divide(plan @ wanted.colours, mass, out=nearest, where=mass > 0)
    image = source.copy()
    image[..., :3] = _moved(source[..., :3], own.colours, targets - own.colours)
    return Recoloured(image, transport, float(np.mean(plan == 0)))


def check_pixels(height: int, width: int, role: str) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"{role} has {height * width:,} pixels, and must have from 1 to {MAX_PIXELS:,}")


def _as_picture(given: Any, role: str) -> np.ndarray:
    if isinstance(given, Image.Image):
        check_pixels(given.height, given.width, role)
        return srgb_pixels(given, role)
    array = as_array(given, role)
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{role} must have shape (height, width) or (height, width, 3 or 4), not {array.shape}"
        )
    check_pixels(array.shape[0], array.shape[1], role)
    brightest = 1 if array.dtype.kind in "fb" else 255
    if not 0 <= array.min() <= array.max() <= brightest:
        raise InputError(f"{role} holds {array.dtype}, so its values must lie from 0 to {brightest}")
    picture = (np.rint(array * 255.0) if brightest == 1 else array).astype(np.uint8)
    return picture if picture.ndim == 3 else np.dstack([picture] * 3)


def _quantised(picture: np.ndarray, count: int, role: str) -> Palette:
    pixels = picture.reshape(-1, picture.shape[2])
    pixels = thinned(pixels[pixels[:, 3] > 0] if pixels.shape[1] == 4 else pixels, _PIXELS_QUANTISED)[:, :3]
    if not len(pixels):
        raise InputError(f"{role} is wholly transparent")
    classes = np.asarray(Image.fromarray(pixels[None].copy()).quantize(count), np.intp)[0]
    sizes = np.bincount(classes)
    sums = np.column_stack([np.bincount(classes, channel) for channel in pixels.T])
    return Palette(sums[sizes > 0] / sizes[sizes > 0, None] / 255, sizes[sizes > 0] / len(pixels))


def _moved(pixels: np.ndarray, anchors: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each pixel blends the moves of the anchors near it, since the nearest's alone would leave bands."""
    codes = pixels[..., 0].astype(np.int32) << 16 | pixels[..., 1].astype(np.int32) << 8 | pixels[..., 2]
    present = np.zeros(2**24, bool)
    table = np.zeros((2**24, 3), np.uint8)
    present[codes] = True
    distinct = np.flatnonzero(present)
    tree = KDTree(anchors)
    for some in np.split(distinct, range(_COLOURS_AT_ONCE, len(distinct), _COLOURS_AT_ONCE)):
        colours = (some[:, None] >> np.array([16, 8, 0]) & 255) / 255
        distances, near = tree.query(colours, range(1, min(_NEIGHBOURS, len(anchors)) + 1))
        weights = np.maximum(distances, 1e-9) ** -4
        blend = np.einsum("ik,ikc->ic", weights / weights.sum(axis=1, keepdims=True), moves[near])
        table[some] = np.rint(255 * (colours + blend).clip(0, 1))
    return table[codes]

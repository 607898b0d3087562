"""Give one picture the colours of another."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..arguments import whole
from ..errors import InputError
from ..execution.subsample import thinned
from ..jobs.result import JobResult, Summary
from ..jobs.run import running
from ..transport.matrix.api import solve
from ..transport.plan.result import TransportResult
from .pictures import Picture, read_picture

MAX_COLOURS = 256
_PIXELS_QUANTISED = 2**16
_NEIGHBOURS = 8
_COLOURS_AT_ONCE = 2**18


class Palette(NamedTuple):
    colours: np.ndarray
    """Red, green and blue, from 0 to 1."""
    shares: np.ndarray


@dataclass(frozen=True, eq=False)
class Recoloured(JobResult):
    """A picture in the colours of another."""

    job: ClassVar[str] = "recolour"
    image: np.ndarray = field(repr=False)
    """In bytes, with the source's height, width and transparency."""
    transport: TransportResult
    """Between the two pictures' quantised colours."""
    sparsity: float
    """The share of the plan that is exactly 0."""
    inputs: dict[str, Picture] = field(repr=False)
    """The "source" and the "palette", as they were read."""

    def _figures(self) -> dict[str, Any]:
        return {
            "cost": self.transport.cost,
            "epsilon": self.transport.epsilon,
            "converged": bool(self.transport.converged),
            "marginal_error": self.transport.marginal_error,
            "sparsity": self.sparsity,
            "input": {
                role: {"picture": each.file, "fingerprint": each.fingerprint}
                for role, each in self.inputs.items()
            },
        }

    def _summarise(self) -> Summary:
        height, width = self.image.shape[:2]
        facts = {"Cost": f"{self.transport.cost:.3g}", "Plan": f"{self.sparsity:.1%} zeros"}
        return Summary(f"Recoloured a picture of {width:,} x {height:,} pixels", facts)


def recolour(
    source: Any,
    palette: Any,
    *,
    colours: int = MAX_COLOURS,
    method: str = "exact",
    regulariser: str | None = None,
    epsilon: float | None = None,
    **solver: Any,
) -> Recoloured:
    """Quantise both pictures, transport one's colours to the other's, and move each to its mean under the plan.

    This is the colour transfer of Blondel, Seguy and Rolet (AISTATS 2018).

    Args:
        source, palette: Paths or URLs of pictures; Pillow images; or sRGB arrays (height, width, 3 or 4) or
            (height, width) of whole numbers from 0 to 255 or fractions from 0 to 1. Pixels that are wholly
            transparent have no say.
        colours: How many each picture is reduced to for the solver. The result keeps the source's detail.
        method, regulariser, epsilon: As for `solve`. The cost is the squared distance in RGB from 0 to 1.
        solver: Any other arguments of `solve`, such as `tolerance`.

    Returns:
        The `image`, in bytes, and the `transport` between the two sets of colours.

    Examples:
        >>> recolour([[[255, 0, 0]]], palette=[[[0, 0, 255]]]).image.tolist()
        [[[0, 0, 255]]]
    """
    colours = whole("colours", colours, most=MAX_COLOURS)
    given = {"method": method, "regulariser": regulariser, "epsilon": epsilon}
    solver |= {name: value for name, value in given.items() if value is not None}
    with running(None) as run:
        roles = {"source": source, "palette": palette}
        inputs = {role: run.stage(read_picture, each, role) for role, each in roles.items()}
        found = run.stage(
            transfer_colours, inputs["source"].pixels, inputs["palette"].pixels, colours, solver
        )
        return Recoloured(*found, inputs, warnings=run.warnings)


def transfer_colours(
    source: np.ndarray, palette: np.ndarray, colours: int, solver: dict[str, Any]
) -> tuple[np.ndarray, TransportResult, float]:
    """The recoloured picture, the plan between the colours, and the share of that plan that is 0."""
    own = _quantised(source, colours, "source")
    wanted = _quantised(palette, colours, "palette")
    costs = cdist(own.colours, wanted.colours, "sqeuclidean")
    transport = solve(costs, own.shares, wanted.shares, **solver)
    plan = transport.plan()
    # A solver that relaxes a marginal may give a colour no mass. It then goes to the nearest.
    mass = plan.sum(axis=1, keepdims=True)
    nearest = wanted.colours[costs.argmin(axis=1)]
    targets = np.divide(plan @ wanted.colours, mass, out=nearest, where=mass > 0)
    image = source.copy()
    image[..., :3] = _moved(source[..., :3], own.colours, targets - own.colours)
    return image, transport, float(np.mean(plan == 0))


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

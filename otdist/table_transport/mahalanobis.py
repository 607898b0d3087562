"""The Mahalanobis metric, as a change of the encoded points after which distances are Euclidean."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..execution.executor import Executor
from ..rows.source import DerivedSource, Source
from ..slicing.projections import Frame
from ..tables.encoding.features import Scaled
from ..transport.matching.bounds import mean_and_covariance
from .weighted_tables import WeightedTable

_WIDEST = 2048
_COLLINEAR = 1e-10


class Whitening(NamedTuple):
    """Each new dimension is as like its old one as can be, so that it still belongs to that column."""

    forward: np.ndarray
    back: np.ndarray

    def __call__(self, points: Source) -> Source:
        return DerivedSource(partial(_whitened, self.forward), [points], points.width)


def _whitened(forward: np.ndarray, x: np.ndarray) -> np.ndarray:
    # BLAS would round a row by its place in the block, and equal rows would no longer merge.
    return np.einsum("ij,jk->ik", x.astype(np.float64, order="C"), forward)


def fit_whitening(sides: Sequence[WeightedTable], executor: Executor) -> Whitening:
    """By the pooled covariance within the two tables. What varies in neither counts for nothing."""
    encoding = sides[0].encoding
    if (width := len(encoding.names)) > _WIDEST:
        raise InputError(f"`metric`: mahalanobis takes up to {_WIDEST:,} encoded dimensions, not {width:,}")
    joining = np.eye(width)
    for feature, span in zip(encoding.features, encoding.spans, strict=True):
        if isinstance(feature, Scaled) and feature.keeps_remainder:
            joining[span.stop - 1] = joining[span.start]
    rows = [each.selection.rows for each in sides]
    frames = (Frame(each.cloud.glimpse(64).mean(axis=0, dtype=np.float64), 1.0) for each in sides)
    scatter = sum(
        count * mean_and_covariance(each.cloud, frame, executor)[1]
        for count, each, frame in zip(rows, sides, frames, strict=True)
    )
    covariance = joining.T @ scatter @ joining / max(1, sum(rows) - 2)
    spreads = np.sqrt(np.diag(covariance).clip(0))
    inverses = np.divide(1, spreads, out=np.zeros(width), where=spreads > _COLLINEAR)
    values, axes = np.linalg.eigh(covariance * np.outer(inverses, inverses))
    axes, roots = axes[:, values > _COLLINEAR], np.sqrt(values[values > _COLLINEAR])
    return Whitening(joining * inverses @ (axes / roots) @ axes.T, (axes * roots) @ axes.T * spreads)

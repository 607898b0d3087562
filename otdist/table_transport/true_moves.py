"""The numbers whose moves cannot be read off their encoded points, so that their own values must be followed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..tables.encoding.features import Scaled
from ..tables.values import numbers
from .weighted_tables import WeightedTable

_MOST_SCALES = 1e150
"""Its square is finite."""


def distorted_numbers(sides: Sequence[WeightedTable]) -> list[Scaled]:
    """The encoding puts a gap at the centre, and draws far values in."""

    def is_distorted(feature: Scaled) -> bool:
        reach = feature.reach * feature.scale
        return any(
            each.missing or each.minimum < feature.centre - reach or each.maximum > feature.centre + reach
            for each in (side.column(feature.name) for side in sides)
        )

    return [each for each in sides[0].encoding.features if isinstance(each, Scaled) and is_distorted(each)]


@np.errstate(over="ignore")
def plain_scores(
    features: Sequence[Scaled], names: Sequence[str], rows: pa.RecordBatch | pa.Table
) -> np.ndarray:
    """(rows, features): the named columns in their features' scales, however far out, with NaN for a gap."""
    scores = [
        np.subtract(numbers(rows[name]), each.centre, dtype=np.float64) / each.scale
        for each, name in zip(features, names, strict=True)
    ]
    return np.column_stack(scores).clip(-_MOST_SCALES, _MOST_SCALES)

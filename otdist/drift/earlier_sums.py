"""Sketches from the sums that earlier releases stored: in a monitor's summaries 1, and in references 2 and 3."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..tables.sketch.columns import NUMBERS, TIMES, WORDS, ColumnSketch, LevelLimit
from ..tables.sketch.digests import LeastDigests, sampled_form
from ..tables.sketch.numbers import NumberSketch
from ..tables.sketch.relations import Segments
from ..tables.sketch.table import Key, TableSketch
from ..tables.values import spelt

_DIGESTS = 4096


def sketch_from_sums(
    gauges_json: str, plain: Mapping[str, Any], arrays: Any, prefix: str, limit: LevelLimit
) -> TableSketch:
    """Its counts and means are exact. Its histograms have the old bins, which were chosen on a first week."""
    chosen = json.loads(gauges_json)
    bins, totals = (arrays[f"{prefix}{name}"] for name in ("bins", "totals"))
    digests = {key: _digests(arrays[f"{prefix}digests{at}"]) for at, key in enumerate(plain["keys"])}
    columns: dict[Key, ColumnSketch] = {}
    for name, contents in plain["contents"].items():
        present = plain["present"].get(name, 0)
        levels = plain["levels"].get(name) if WORDS in contents else None
        own = ColumnSketch(
            present,
            digests=digests.get(name),
            levels=levels if levels and sum(levels.values()) == present else None,
        )
        filled = max(contents, key=lambda content: content != "nothing")
        columns |= {Key(name, content): own if content == filled else ColumnSketch() for content in contents}
    measured = {}
    for at, gauge in enumerate(chosen["gauges"][: len(bins)]):
        key = Key(gauge["column"], gauge["content"])
        if key in columns and key.content in (NUMBERS, TIMES) and totals[at, 0]:
            columns[key] = replace(columns[key], numbers=_numbers(gauge, bins[at], *totals[at]))
            measured[at] = gauge
    return TableSketch(
        plain["rows"],
        columns,
        digests.get(""),
        _segments(chosen, measured, arrays, prefix),
        limit=limit,
        is_rough=True,
    )


def _digests(stored: np.ndarray) -> LeastDigests:
    """They were made in another way, so they tell only how often values repeat within their own rows."""
    return LeastDigests(_DIGESTS, sampled_form(stored[0]), stored[1].astype(np.int64))


@np.errstate(over="ignore", invalid="ignore")
def _numbers(gauge: dict[str, Any], bins: np.ndarray, count: float, total: float) -> NumberSketch:
    edges = np.array([gauge["edges"][0], *gauge["edges"], gauge["edges"][-1]])
    counts = bins[: len(edges) - 1].round().astype(np.int64)
    rough = NumberSketch.of_counts((edges[1:] / 2 + edges[:-1] / 2)[counts > 0], counts[counts > 0])
    return replace(rough, finite=int(count), mean=float(gauge["centre"] + total / count))


def _segments(
    chosen: dict[str, Any], measured: dict[int, dict], arrays: Any, prefix: str
) -> dict[str, Segments]:
    places = [
        k for k, at in enumerate(chosen["related"]) if at in measured and measured[at]["content"] == NUMBERS
    ]
    gauges = [measured[chosen["related"][k]] for k in places]
    rows = arrays[f"{prefix}segment_rows"].round().astype(np.int64)
    sums = (
        arrays[f"{prefix}segments"]
        .astype(np.float64)
        .reshape(len(rows), len(chosen["related"]), 4)[:, places]
    )
    found = {}
    first = 0
    for name, _, values in chosen["segmenters"]:
        if len(own := first + np.flatnonzero(rows[first : first + len(values)])):
            present = sums[own, :, 0].round().astype(np.int64)
            totals = sums[own, :, 3] + present * np.array([each["centre"] for each in gauges])
            levels = tuple(spelt(values[at - first], "number") for at in own)
            found[name] = Segments(
                levels, rows[own], tuple(each["column"] for each in gauges), present, totals
            )
        first += len(values)
    return found

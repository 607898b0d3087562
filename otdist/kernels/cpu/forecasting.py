"""Summaries of the recent past of many series at once. Series are columns, and NaN is a period that cannot tell."""

import numpy as np

from .compiled import kernel

_AT_ONCE = 256


@kernel
def medians(history: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Of each column, over the lines `periods`. The sort has no branches, so it runs across columns in vectors."""
    found = np.empty(history.shape[1])
    ordered = np.empty((len(periods), _AT_ONCE))
    counts = np.empty(_AT_ONCE, np.int64)
    for start in range(0, len(found), _AT_ONCE):
        width = min(_AT_ONCE, len(found) - start)
        counts[:] = 0
        for j in range(len(periods)):
            new, given = ordered[j], history[periods[j], start:]
            for k in range(width):
                counts[k] += given[k] == given[k]
                new[k] = given[k] if given[k] == given[k] else np.inf
            for i in range(j):
                old = ordered[i]
                for k in range(width):
                    a, b = old[k], new[k]
                    old[k] = a if a < b else b
                    new[k] = b if a < b else a
        for k in range(width):
            count = counts[k]
            found[start + k] = (
                (ordered[(count - 1) // 2, k] + ordered[count // 2, k]) / 2 if count else np.nan
            )
    return found


@kernel
def miss_sizes(misses: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Six lines: how many misses each column has; their usual size; and the two farthest above, and below.

    The usual size is the mean after cutting each miss to three times the plain mean.
    """
    found = np.zeros((6, misses.shape[1]), np.float32)
    known, usual = found[0], found[1]
    plain = np.zeros(misses.shape[1], np.float32)
    zero = np.float32(0)
    for period in periods:
        line = misses[period]
        for k in range(len(line)):
            known[k] += line[k] == line[k]
            plain[k] += abs(line[k]) if line[k] == line[k] else zero
        for side in range(2):
            sign, first, second = np.float32(1 - 2 * side), found[2 + 2 * side], found[3 + 2 * side]
            for k in range(len(line)):
                miss = sign * line[k]
                lesser = first[k] if miss > first[k] else miss
                first[k] = miss if miss > first[k] else first[k]
                second[k] = lesser if lesser > second[k] else second[k]
    plain *= np.float32(3) / known
    for period in periods:
        line = misses[period]
        for k in range(len(line)):
            size = abs(line[k]) if line[k] == line[k] else zero
            usual[k] += size if size < plain[k] else plain[k]
    usual /= known
    return found


@kernel
def choose_forecasts(
    forecasts: np.ndarray, losses: np.ndarray, handicaps: np.ndarray, nearly: float, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: the line with the least handicapped loss, its forecast, and the score's miss.

    A miss is measured from the range of the forecasts whose loss is within `nearly` times that line's.
    """
    best, expected, misses = np.zeros(len(scores), np.int64), np.empty(len(scores)), np.empty(len(scores))
    for k in range(len(scores)):
        chosen, least = 0, np.inf
        for j in range(len(forecasts)):
            loss = losses[j, k] * handicaps[j] if forecasts[j, k] == forecasts[j, k] else np.inf
            chosen, least = (j, loss) if loss < least else (chosen, least)
        low = high = expected[k] = forecasts[chosen, k]
        for j in range(len(forecasts)):
            forecast = forecasts[j, k] if losses[j, k] <= nearly * losses[chosen, k] else low
            low, high = forecast if forecast < low else low, forecast if forecast > high else high
        best[k] = chosen
        misses[k] = scores[k] - (scores[k] if low <= scores[k] <= high else high if scores[k] > high else low)
    return best, expected, misses


@kernel
def update_losses(losses: np.ndarray, forecasts: np.ndarray, scores: np.ndarray, rate: float) -> None:
    """Move each forecast's mean miss toward its latest. A line without a forecast takes the first line's."""
    for j in range(len(losses)):
        for k in range(len(scores)):
            loss = abs(
                scores[k] - (forecasts[j, k] if forecasts[j, k] == forecasts[j, k] else forecasts[0, k])
            )
            losses[j, k] += rate * (loss - losses[j, k]) if loss == loss else 0.0

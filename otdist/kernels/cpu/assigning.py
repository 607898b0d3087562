"""Give rows to clusters: in shares, or whole and with a fixed number for each cluster."""

import numpy as np

from .compiled import inline, kernel

# In base 2. A share this far below a row's largest moves no mean.
_NEGLIGIBLE = -40.0


@kernel
def add_shares(logits: np.ndarray, x: np.ndarray, mass: np.ndarray, sums: np.ndarray) -> None:
    """Share each row among the clusters in proportion to 2**logit, adding to their `mass` and `sums`."""
    clusters, powers = np.empty(len(mass), np.int64), np.empty(len(mass))
    for i in range(len(x)):
        top, count, total = -np.inf, 0, 0.0
        for j in range(len(mass)):
            top = max(top, logits[i, j])
        for j in range(len(mass)):
            if logits[i, j] - top > _NEGLIGIBLE:
                clusters[count], powers[count] = j, np.exp2(logits[i, j] - top)
                count, total = count + 1, total + powers[count]
        for place in range(count):
            share, line, row = powers[place] / total, sums[clusters[place]], x[i]
            mass[clusters[place]] += share
            for k in range(len(line)):
                line[k] += share * row[k]


@inline
def _offer(scores: np.ndarray, slot: int, cluster: int, losses: np.ndarray, movers: np.ndarray) -> None:
    """Let the row with these `scores` be the one to leave `cluster` for any other where it would lose least."""
    for other in range(len(scores)):
        loss = scores[cluster] - scores[other]
        if loss < losses[other]:
            losses[other], movers[other] = loss, slot


@inline
def _withdraw(
    scores: np.ndarray, seats: np.ndarray, slot: int, cluster: int, losses: np.ndarray, movers: np.ndarray
) -> None:
    """The row that was in `slot` of a full cluster has been replaced, so find others for the moves it offered."""
    for other in range(len(losses)):
        if movers[other] == slot and other != cluster:
            before, losses[other], place = losses[other], np.inf, slot
            for _ in range(len(seats)):
                place = place + 1 if place + 1 < len(seats) else 0
                loss = scores[seats[place], cluster] - scores[seats[place], other]
                if loss < losses[other]:
                    losses[other], movers[other] = loss, place
                    # No row that stayed can do better, which spares the search among duplicates.
                    if loss <= before:
                        break


@inline
def _cheapest_chain(
    scores: np.ndarray, losses: np.ndarray, prices: np.ndarray, room: np.ndarray, came_from: np.ndarray
) -> int:
    """Dijkstra's search from a new row to a cluster with room, which it returns. Full clusters get dearer."""
    count = len(prices)
    distances, settled = np.empty(count), np.zeros(count, np.bool_)
    for j in range(count):
        distances[j], came_from[j] = prices[j] - scores[j], -1
    while True:
        nearest, least = -1, np.inf
        for j in range(count):
            if not settled[j] and (
                nearest < 0 or distances[j] < least or (distances[j] == least and room[j] > 0)
            ):
                nearest, least = j, distances[j]
        if room[nearest] > 0:
            break
        settled[nearest] = True
        for j in range(count):
            through = least + losses[nearest, j] + prices[j] - prices[nearest]
            if through < distances[j] and not settled[j]:
                distances[j], came_from[j] = through, nearest
    for j in range(count):
        if settled[j]:
            prices[j] += least - distances[j]
    return nearest


@kernel
def assign(scores: np.ndarray, quotas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels of greatest total score that give each cluster its quota. The quotas add up to the rows.

    Also returns prices, less which each row's label has its best score. The method, successive shortest paths
    between clusters, is quickest if most rows can have their best cluster.
    """
    rows, count = scores.shape
    labels, seats = np.full(rows, -1, np.int32), np.empty(rows, np.int64)
    ends, room = np.cumsum(quotas), quotas.copy()
    losses, movers = np.full((count, count), np.inf), np.full((count, count), -1)
    prices, came_from = np.zeros(count), np.empty(count, np.int64)
    for i in range(rows):
        best = 0
        for j in range(count):
            if scores[i, j] > scores[i, best]:
                best = j
        if room[best] > 0:
            labels[i], seats[ends[best] - room[best]] = best, i
            _offer(scores[i], quotas[best] - room[best], best, losses[best], movers[best])
            room[best] -= 1
    for i in range(rows):
        if labels[i] >= 0:
            continue
        cluster = _cheapest_chain(scores[i], losses, prices, room, came_from)
        slot, was_full = quotas[cluster] - room[cluster], False
        room[cluster] -= 1
        # From the chain's end, each cluster takes a row from the one before it, and the first takes the new row.
        while cluster >= 0:
            giver, own = came_from[cluster], seats[ends[cluster] - quotas[cluster] : ends[cluster]]
            vacated = movers[giver, cluster] if giver >= 0 else -1
            row = seats[ends[giver] - quotas[giver] + vacated] if giver >= 0 else i
            labels[row], own[slot] = cluster, row
            if was_full:
                _withdraw(scores, own, slot, cluster, losses[cluster], movers[cluster])
            _offer(scores[row], slot, cluster, losses[cluster], movers[cluster])
            cluster, slot, was_full = giver, vacated, True
    return labels, prices

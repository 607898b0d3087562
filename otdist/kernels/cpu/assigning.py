"""Give whole rows to clusters, with a fixed number for each cluster."""

import numpy as np

from .compiled import inline, kernel


@inline
def _offer(scores: np.ndarray, slot: int, cluster: int, losses: np.ndarray, movers: np.ndarray) -> None:
    """Let the row with these `scores` be the one to leave `cluster` for any other where it would lose least."""
    for other in range(len(scores)):
        loss = scores[cluster] - scores[other]
        if loss < losses[other]:
            losses[other] = loss
            movers[other] = slot


@inline
def _withdraw(
    scores: np.ndarray, seats: np.ndarray, slot: int, cluster: int, losses: np.ndarray, movers: np.ndarray
) -> None:
    """The row that was in `slot` of a full cluster has been replaced, so find others for the moves it offered."""
    for other in range(len(losses)):
        if movers[other] == slot and other != cluster:
            before = losses[other]
            losses[other] = np.inf
            place = slot
            for _ in range(len(seats)):
                place = place + 1 if place + 1 < len(seats) else 0
                loss = scores[seats[place], cluster] - scores[seats[place], other]
                if loss < losses[other]:
                    losses[other] = loss
                    movers[other] = place
                    # No row that stayed can do better, which spares the search among duplicates.
                    if loss <= before:
                        break


@inline
def _cheapest_chain(
    scores: np.ndarray, losses: np.ndarray, prices: np.ndarray, room: np.ndarray, came_from: np.ndarray
) -> int:
    """Dijkstra's search from a new row to a cluster with room, which it returns. Full clusters get dearer."""
    count = len(prices)
    distances = np.empty(count)
    settled = np.zeros(count, np.bool_)
    for j in range(count):
        distances[j] = prices[j] - scores[j]
        came_from[j] = -1
    while True:
        nearest = -1
        least = np.inf
        for j in range(count):
            if not settled[j] and (
                nearest < 0 or distances[j] < least or (distances[j] == least and room[j] > 0)
            ):
                nearest = j
                least = distances[j]
        if room[nearest] > 0:
            break
        settled[nearest] = True
        for j in range(count):
            through = least + losses[nearest, j] + prices[j] - prices[nearest]
            if through < distances[j] and not settled[j]:
                distances[j] = through
                came_from[j] = nearest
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
    labels = np.full(rows, -1, np.int32)
    seats = np.empty(rows, np.int64)
    ends = np.cumsum(quotas)
    room = quotas.copy()
    losses = np.full((count, count), np.inf)
    movers = np.full((count, count), -1)
    prices = np.zeros(count)
    came_from = np.empty(count, np.int64)
    for i in range(rows):
        best = 0
        for j in range(count):
            if scores[i, j] > scores[i, best]:
                best = j
        if room[best] > 0:
            labels[i] = best
            seats[ends[best] - room[best]] = i
            _offer(scores[i], quotas[best] - room[best], best, losses[best], movers[best])
            room[best] -= 1
    for i in range(rows):
        if labels[i] >= 0:
            continue
        cluster = _cheapest_chain(scores[i], losses, prices, room, came_from)
        slot = quotas[cluster] - room[cluster]
        was_full = False
        room[cluster] -= 1
        # From the chain's end, each cluster takes a row from the one before it, and the first takes the new row.
        while cluster >= 0:
            giver = came_from[cluster]
            own = seats[ends[cluster] - quotas[cluster] : ends[cluster]]
            vacated = movers[giver, cluster] if giver >= 0 else -1
            row = seats[ends[giver] - quotas[giver] + vacated] if giver >= 0 else i
            labels[row] = cluster
            own[slot] = row
            if was_full:
                _withdraw(scores, own, slot, cluster, losses[cluster], movers[cluster])
            _offer(scores[row], slot, cluster, losses[cluster], movers[cluster])
            cluster = giver
            slot = vacated
            was_full = True
    return labels, prices

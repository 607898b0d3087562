"""A binary heap of numbered items, the one with the least key first, in which a key can be lowered."""

from typing import NamedTuple

import numpy as np

from .compiled import inline


class Heap(NamedTuple):
    keys: np.ndarray
    """In the heap's order."""
    items: np.ndarray
    places: np.ndarray
    """Each item's place, or -1."""


@inline
def _put(heap: Heap, place: int, key: float, item: int) -> None:
    heap.keys[place], heap.items[place], heap.places[item] = key, item, place


@inline
def lower(heap: Heap, size: int, item: int, key: float) -> int:
    """Add the item, or lower its key. Returns the heap's new size."""
    place = heap.places[item]
    if place < 0:
        place, size = size, size + 1
    while place and heap.keys[(place - 1) // 2] > key:
        _put(heap, place, heap.keys[(place - 1) // 2], heap.items[(place - 1) // 2])
        place = (place - 1) // 2
    _put(heap, place, key, item)
    return size


@inline
def replace_first(heap: Heap, size: int, item: int, key: float) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap.keys[child + 1] < heap.keys[child]
        if heap.keys[child] >= key:
            break
        _put(heap, place, heap.keys[child], heap.items[child])
        place = child
    _put(heap, place, key, item)


@inline
def remove_first(heap: Heap, size: int) -> int:
    """Returns the heap's new size."""
    first = heap.items[0]
    replace_first(heap, size - 1, heap.items[size - 1], heap.keys[size - 1])
    heap.places[first] = -1
    return size - 1

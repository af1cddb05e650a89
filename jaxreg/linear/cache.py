"""The working set's columns, kept from one block of λ to the next."""

from collections.abc import Callable

import numpy as np


class ColumnCache:
    """`values[slot_of[j]]` is column j. New columns take the slots of those no longer asked for."""

    def __init__(
        self,
        fetch: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        capacity: int,
        dtype: type,
    ) -> None:
        """`capacity` is the expected size of the largest working set."""
        self._fetch, self._capacity = fetch, capacity
        self.slot_of, self.held = np.full(shape[1], -1), np.empty(0, int)
        self._buffer: np.ndarray = np.empty((0, shape[0]), dtype)

    @property
    def capacity(self) -> int:
        return len(self._buffer)

    @property
    def values(self) -> np.ndarray:
        return self._buffer[: len(self.held)]

    def load(self, columns: np.ndarray) -> None:
        """Make sure that these columns are held."""
        if len(columns) > self.capacity:
            # Growing by a copy would hold both buffers at once. Unused slots cost no memory.
            capacity = max(self._capacity, len(columns) * 4 // 3)
            self._buffer = np.empty((capacity, self._buffer.shape[1]), self._buffer.dtype)
            self.slot_of[self.held], self.held = -1, self.held[:0]
        slots = self.slot_of[columns]
        new, used = np.sort(columns[slots < 0]), len(self.held)
        size = max(used, len(columns))
        is_taken = np.zeros(size, bool)
        is_taken[slots[slots >= 0]] = True
        places = np.flatnonzero(~is_taken)[: len(new)]
        self.slot_of[self.held[places[places < used]]] = -1
        self.held = np.concatenate([self.held, np.empty(size - used, int)])
        self.held[places], self.slot_of[new] = new, places
        step = max(2**21 // self._buffer.shape[1], 64)
        for start in range(0, len(new), step):
            self._buffer[places[start : start + step]] = self._fetch(new[start : start + step])


class WholeCache(ColumnCache):
    """All columns, with the working set moved to the front.

    Picking columns out of tall data in row order reads nearly all of it, so this does it once.
    """

    def __init__(self, columns: np.ndarray) -> None:
        self._buffer = columns
        self._order, self.slot_of = np.arange(len(columns)), np.arange(len(columns))
        self.held = self._order[:0]

    def load(self, columns: np.ndarray) -> None:
        slots, used = self.slot_of[columns], len(self.held)
        behind = np.sort(slots[slots >= used])
        for place, slot in enumerate(behind.tolist(), used):
            if place != slot:
                pair, swapped = [place, slot], [slot, place]
                self._buffer[pair], self._order[pair] = self._buffer[swapped], self._order[swapped]
        self.slot_of, self.held = np.argsort(self._order), self._order[: used + len(behind)]

    def correlate(self, residuals: np.ndarray) -> np.ndarray:
        """With all columns, in their own order."""
        return (residuals @ self._buffer.T).take(self.slot_of, 1)


class GramCache:
    """The weighted products of a cache's columns, by slot."""

    def __init__(self, cache: ColumnCache, weights: np.ndarray | None = None) -> None:
        self.cache, self._weights = cache, weights
        self.matrix: np.ndarray = np.empty((0, 0), cache.values.dtype)
        self._held = np.empty(0, int)

    def update(self) -> np.ndarray:
        values, held = self.cache.values, self.cache.held
        if len(held) > len(self.matrix):
            # Unused rows cost no memory, and growing by a copy would hold both matrices at once.
            size = min(self.cache.capacity, max(2 * len(held), 4096))
            self.matrix, self._held = np.empty((size, size), values.dtype), self._held[:0]
        known = min(len(held), len(self._held))
        places = np.append(
            np.flatnonzero(held[:known] != self._held[:known]), np.arange(known, len(held))
        )
        if len(places):
            block = values[places]
            if self._weights is not None:
                block *= self._weights
            products = block @ values.T
            self.matrix[places, : len(held)] = products
            self.matrix[: len(held), places] = products.T
        self._held = held.copy()
        return self.matrix

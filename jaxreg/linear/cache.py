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

    def load(self, columns: np.ndarray) -> np.ndarray:
        """Make sure that these columns are held, and return the slots that were written."""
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
        return places

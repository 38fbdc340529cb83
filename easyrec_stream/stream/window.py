"""Shuffles rows and cuts them into batches.

Rows are shuffled a window at a time, and a window is used up before the next is begun. That takes
one gather a window, and keeps a position's bitmap no longer than the window.
"""

import math
import time
from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.stream.arrays import from_numpy
from easyrec_stream.stream.chunk import Int64s

_LARGE_BYTES = 16 << 20


class Window:
    def __init__(self, batch_size: int, rng: np.random.Generator | None) -> None:
        #: The rows that wait for a window, their size, and when the oldest of them arrived.
        self.rows = 0
        self.nbytes = 0.0
        self.since = math.inf
        #: Batches of the window being used up, with their tags.
        self.ready: deque[tuple[pa.Table, Int64s]] = deque()
        self._batch_size = batch_size
        self._rng = rng
        self._tables: list[pa.Table] = []
        self._tags: list[Int64s] = []
        self._last_arrival = math.inf

    def add(self, table: pa.Table, tags: Int64s, nbytes: float) -> None:
        self._tables.append(table)
        self._tags.append(tags)
        self.rows += table.num_rows
        self.nbytes += nbytes
        self._last_arrival = time.monotonic()
        self.since = min(self.since, self._last_arrival)

    def cut(self, size: int) -> None:
        """Turns the oldest `size` rows into batches."""
        table = pa.concat_tables(self._tables) if len(self._tables) > 1 else self._tables[0]
        tags = np.concatenate(self._tags, axis=1) if len(self._tags) > 1 else self._tags[0]
        left, large = self.rows - size, self.nbytes > _LARGE_BYTES
        self._tables, self._tags = ([table.slice(size)], [tags[:, size:]]) if left else ([], [])
        self.nbytes *= left / self.rows
        self.rows = left
        self.since = self._last_arrival if left else math.inf
        table = table.slice(0, size).combine_chunks()
        if self._rng:
            order = self._rng.permutation(size)
            table, tags = (
                pc.take(table, from_numpy(order), boundscheck=False),
                tags.take(order, axis=1),
            )
        if large:
            # The allocator would keep each of the window's copies for a while.
            pa.default_memory_pool().release_unused()
        for start in range(0, size, self._batch_size):
            stop = min(start + self._batch_size, size)
            self.ready.append((table.slice(start, stop - start), tags[:, start:stop]))

"""Shuffles rows and cuts them into batches.

Rows are shuffled a window at a time, and a window is used up before the next is begun. That keeps a
position's bitmap no longer than the window.
"""

import math
import time
from bisect import bisect_right
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.rows.checked import CheckedRows, joined
from easyrec_stream.stream.batch import ROW_ID, SHARD
from easyrec_stream.stream.shuffled import ShuffledRows

#: Each time that this many columns have been added, their parts are joined if they are small.
_MAX_ARRAYS = 4000


class ReadyBatch(NamedTuple):
    #: The whole window, and the batch's first row in it.
    window: ShuffledRows
    start: int
    tags: Int64s
    #: The rows' ids in their shard's `PositionTracker`, by the shard's slot.
    row_ids: dict[int, Int64s]


class Window:
    """Holds rows until `cut` shuffles the oldest of them and queues them in `ready` as batches."""

    def __init__(self, batch_size: int, rng: np.random.Generator | None) -> None:
        #: The rows that wait for a window, their size, and when the oldest of them arrived.
        self.rows = 0
        self.nbytes = 0.0
        self.since = math.inf
        #: Batches of the window being used up.
        self.ready: deque[ReadyBatch] = deque()
        self._batch_size = batch_size
        self._rng = rng
        self._parts: list[CheckedRows] = []
        #: How many of the last parts have not been looked at for joining.
        self._recent = 0
        self._tags: list[Int64s] = []
        self._last_arrival = math.inf

    def add(self, rows: CheckedRows, tags: Int64s, nbytes: float) -> None:
        self._parts.append(rows)
        self._tags.append(tags)
        self.rows += len(rows)
        self.nbytes += nbytes + tags.nbytes + rows.overhead_bytes
        self._recent += 1
        if self._recent > max(_MAX_ARRAYS // rows.column_count, 1):
            self._join_recent()
        self._last_arrival = time.monotonic()
        self.since = min(self.since, self._last_arrival)

    def cut(self, size: int) -> None:
        """Turns the oldest `size` rows into batches."""
        tags = np.concatenate(self._tags, axis=1) if len(self._tags) > 1 else self._tags[0]
        left = self.rows - size
        parts, self._parts = _split(self._parts, size)
        self._tags = [tags[:, size:]] if left else []
        self.nbytes *= left / self.rows
        self.rows, self._recent = left, 0
        self.since = self._last_arrival if left else math.inf
        order = self._rng.permutation(size) if self._rng else None
        tags = tags[:, :size] if order is None else tags.take(order, axis=1)
        window = ShuffledRows(parts, order)
        for number, row_ids in enumerate(_row_ids(tags, self._batch_size)):
            start = number * self._batch_size
            own_tags = tags[:, start : start + self._batch_size]
            self.ready.append(ReadyBatch(window, start, own_tags, row_ids))

    def _join_recent(self) -> None:
        """Joins small parts, since each of their columns costs memory even with few rows."""
        count, self._recent = self._recent, 0
        recent = self._parts[-count:]
        saved = sum(part.overhead_bytes for part in recent[1:])
        if sum(part.data_bytes for part in recent) < 2 * saved:
            self._parts[-count:] = [joined(recent)]
            self.nbytes -= saved


def _split(parts: list[CheckedRows], size: int) -> tuple[list[CheckedRows], list[CheckedRows]]:
    """The first `size` rows, and the others."""
    for place, part in enumerate(parts):
        if size < len(part):
            head = [part.slice(0, size)] if size else []
            return parts[:place] + head, [part.slice(size, len(part)), *parts[place + 1 :]]
        size -= len(part)
    return parts, []


def _row_ids(tags: Int64s, batch_size: int) -> list[dict[int, Int64s]]:
    """For each batch, its rows' ids by shard. One sort serves the whole window."""
    size, slots = tags.shape[1], tags[SHARD]
    # NumPy sorts the narrowest types in linear time. Within a shard, the rows stay in order.
    order = slots.astype(np.min_scalar_type(int(slots.max()))).argsort(kind="stable")
    slots, row_ids = slots[order], tags[ROW_ID][order]
    borders = np.arange(0, size + batch_size, batch_size)
    found: list[dict[int, Int64s]] = [{} for _ in borders[1:]]
    start = 0
    while start < size:
        slot = int(slots[start])
        stop = bisect_right(slots, slot, start)
        cuts = (order[start:stop].searchsorted(borders) + start).tolist()
        for of_batch, (first, last) in zip(found, pairwise(cuts), strict=True):
            if first < last:
                of_batch[slot] = row_ids[first:last]
        start = stop
    return found

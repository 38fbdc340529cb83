"""Gives each id of a dynamic table a row of its own: admission, eviction and growth.

All state is in arrays with one entry for each row, and every decision depends only on those, the
keys and the step. So workers that see the same keys stay equal, and resuming is exact.
"""

import array
from typing import Any, NamedTuple, Protocol

import numpy as np

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core
from easyrec_stream.protos.feature_pb2 import EVParams

#: The rows of an empty map.
FIRST_HEIGHT = 256
#: A full map grows fourfold up to this many rows, and then by half. Small maps take little memory,
#: while growing takes milliseconds and puts the whole table in the next delta and checkpoint.
_SMALL_HEIGHT = 1 << 15
#: A full map evicts this share of its capacity at once, since finding the stalest reads all rows.
_EVICTED_SHARE = 1 / 64
#: For the same reason, expired ids are looked for only this often in `steps_to_live` steps.
_CHECKS_PER_LIFETIME = 8
#: Finished counts are looked for so rarely that this many rows are read for each step.
_SCANNED_PER_STEP = 1024
#: Sightings are counted for `max_capacity` ids, and for at least this many.
_MIN_COUNTED = 1 << 16


class ArraySpec(NamedTuple):
    dtype: str
    width: int
    #: The value of a row that was never used.
    fill: int


ARRAYS = {
    # The key that owns the row, or -1 if the row is free.
    "keys": ArraySpec("int64", 1, -1),
    # Hash chains, which end in -1. Row `key % height` has the first row of a key's chain in
    # column 0. Each row has the next row of its own key's chain in column 1.
    "links": ArraySpec("int32", 2, -1),
    # The last step in which the key was seen. A free row's lies in the future, so that looking for
    # expired keys reads little else.
    "last_steps": ArraySpec("int64", 1, 2**63 - 1),
    # How often a key that is not admitted yet has been seen.
    "sightings": ArraySpec("int64", 1, 0),
}


class RowArrays(Protocol):
    """Holds a map's arrays, and any others that have the same rows."""

    def __getitem__(self, name: str) -> np.ndarray:
        """One of `ARRAYS`, writable. It is valid until `grow`."""

    def grow(self, height: int) -> None:
        """Adds unused rows to every array."""

    def for_core(self, usage: Any) -> object:
        """The result of `core.open_map`, which may be kept until `grow`.

        Its arrays are `usage`, the marks, and then the map's own in the order of `ARRAYS`. The
        marks have a byte for each row, which is set to 0xFF when the row changes. Each fill is a
        pair of another array and its initial rows, whose number is a power of two. A row that gets
        a new key is set to the initial row `key % that number`.
        """


def links_of(keys: np.ndarray) -> np.ndarray:
    """The `links` of a map that has these `keys`."""
    links = np.empty((len(keys), 2), np.int32)
    core.link_rows(keys, links)
    return links


class KeyRows:
    """A map from at most `capacity` keys to rows. A new key takes the lowest free row."""

    def __init__(self, arrays: RowArrays, capacity: int) -> None:
        self.arrays, self._capacity = arrays, capacity
        self._measure()

    def __len__(self) -> int:
        return min(self.height, self._capacity) - self._usage[0]

    def for_core(self) -> object:
        return self.arrays.for_core(self._usage)

    def find(self, keys: Int64s) -> Int64s:
        """The row of each key, or -1."""
        rows = np.empty(len(keys), np.int64)
        core.find_keys(self.arrays["keys"], self.arrays["links"], keys, rows)
        return rows

    @property
    def room(self) -> int:
        """How many more keys fit without `make_room`."""
        return max(self._usage[0], 0)

    def remove(self, rows: Int64s) -> int:
        """Frees these distinct rows, and returns their count."""
        core.remove_rows(self.for_core(), rows)
        return len(rows)

    def make_room(self, count: int, step: int) -> int:
        """Grows for `count` new keys, as far as it may. Returns how many keys it has evicted."""
        evicted = self._evict_stalest(len(self) + count - self._capacity, step)
        needed = min(len(self) + count, self._capacity)
        if needed > self.height:
            height = max(needed, min(self.height * 4, _SMALL_HEIGHT), self.height * 3 // 2)
            self.arrays.grow(min(height, self._capacity))
            core.link_rows(self.arrays["keys"], self.arrays["links"])
            self._measure()
        return evicted

    def _evict_stalest(self, excess: int, step: int) -> int:
        """It evicts no key that this step uses."""
        if excess <= 0:
            return 0
        rows = np.flatnonzero((self.arrays["last_steps"] < step) & (self.arrays["keys"] >= 0))
        wanted = max(excess, int(self._capacity * _EVICTED_SHARE))
        if wanted < len(rows):
            last_steps = self.arrays["last_steps"][:, 0][rows]
            newest = np.partition(last_steps, wanted - 1)[wanted - 1]
            rows = np.concatenate([rows[last_steps < newest], rows[last_steps == newest]])[:wanted]
        return self.remove(rows)

    def _measure(self) -> None:
        keys = self.arrays["keys"]
        self.height = len(keys)
        room = min(self.height, self._capacity) - int(np.count_nonzero(keys >= 0))
        #: The core keeps both up to date: the room, and a row below which none is free. The room
        #: is negative if `max_capacity` has been lowered.
        self._usage = array.array("q", [room, 0])


class Observed(NamedTuple):
    #: The row of each key after admission, or -1.
    rows: Int64s
    #: How many ids were admitted, how many expired, and how many were evicted for room.
    counts: tuple[int, int, int]


class Admission:
    """Applies a table's `ev_params`. Create a new one whenever the arrays have been restored."""

    def __init__(self, params: EVParams, admitted: RowArrays, counted: RowArrays) -> None:
        self._enough, self._lifetime = params.filter_freq, params.steps_to_live
        self._check_steps = max(self._lifetime // _CHECKS_PER_LIFETIME, 1)
        self.admitted = KeyRows(admitted, params.max_capacity)
        self.counted = KeyRows(counted, max(params.max_capacity, _MIN_COUNTED))

    def observe(self, keys: Int64s, step: int) -> Observed:
        """Call it before each step, with all the keys that the step trains on, repeats included."""
        admitted, counted, rows = self.admitted, self.counted, np.empty(len(keys), np.int64)
        if self._enough > 1 and step % max(counted.height // _SCANNED_PER_STEP, 16) == 0:
            # These are the counts of the keys that have been admitted.
            arrays = counted.arrays
            counted.remove(np.flatnonzero((arrays["sightings"] == 0) & (arrays["keys"] >= 0)))
        is_due = 0 < self._lifetime <= step and step % self._check_steps == 0
        expired_step = step - self._lifetime if is_due else -1
        expired, new, to_count, all_fit = self._call(step, expired_step, False, keys, rows)
        if all_fit:
            return Observed(rows, (new, expired, 0))
        # That call has noted which keys this step uses, so that none of them is evicted.
        counted.make_room(to_count, step)
        displaced = admitted.make_room(new, step)
        added = min(new, admitted.room)
        self._call(step, -1, True, keys, rows)
        return Observed(rows, (added, expired, displaced))

    def _call(
        self, step: int, expired_step: int, adds_some: bool, keys: Int64s, rows: Int64s
    ) -> tuple[int, int, int, bool]:
        admitted = self.admitted.for_core()
        counted = self.counted.for_core() if self._enough > 1 else None
        return core.observe_keys(
            admitted, counted, self._enough, step, expired_step, adds_some, keys, rows
        )

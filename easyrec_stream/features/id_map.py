"""Gives each id of a dynamic table a row of its own: admission, eviction and growth.

All state is in arrays with one entry for each row, and every decision depends only on those, the
keys and the step. So workers that see the same keys stay equal, and resuming is exact.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core
from easyrec_stream.protos.feature_pb2 import EVParams

#: The rows of an empty map.
FIRST_HEIGHT = 256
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
    # The last step in which the key was seen.
    "last_steps": ArraySpec("int64", 1, 0),
    # How often a key that is not admitted yet has been seen.
    "sightings": ArraySpec("int64", 1, 0),
}


class RowArrays(Protocol):
    """Holds a map's arrays, and any others that have the same rows."""

    def __getitem__(self, name: str) -> np.ndarray:
        """One of `ARRAYS`, writable. It is valid until `grow`."""

    def grow(self, height: int) -> None:
        """Adds unused rows to every array."""

    def mark(self, rows: Int64s) -> None:
        """These rows of the map have changed. They may include -1, which can be ignored."""

    def reset(self, rows: Int64s, keys: Int64s) -> None:
        """These rows have new owners, so the other arrays must be reinitialized there."""


def links_of(keys: np.ndarray) -> np.ndarray:
    """The `links` of a map that has these `keys`."""
    links, rows = np.full((len(keys), 2), -1, np.int32), np.flatnonzero(keys >= 0)
    core.link_rows(keys, links, rows, np.empty_like(rows))
    return links


class KeyRows:
    """A map from at most `capacity` keys to rows. A new key takes the lowest free row."""

    def __init__(self, arrays: RowArrays, capacity: int) -> None:
        self.arrays, self._capacity = arrays, capacity
        self._free = np.flatnonzero(arrays["keys"] < 0)

    def __len__(self) -> int:
        return len(self.arrays["keys"]) - len(self._free)

    def find(self, keys: Int64s) -> Int64s:
        """The row of each key, or -1."""
        return self._call(core.find_keys, keys)

    def touch(self, keys: Int64s, step: int) -> tuple[Int64s, Int64s, Int64s]:
        """Notes that this step has seen the keys, and returns the row of each, or -1.

        It also returns the distinct keys without a row, and how often each of them occurs.
        """
        arrays, (rows, missing, repeats) = self.arrays, np.empty((3, len(keys)), np.int64)
        state = arrays["keys"], arrays["links"], arrays["last_steps"]
        count = core.touch_keys(*state, step, keys, rows, missing, repeats)
        arrays.mark(rows)
        return rows, missing[:count], repeats[:count]

    def add(self, keys: Int64s, step: int) -> Int64s:
        """The rows of as many of these new, distinct keys as fit, from the first on."""
        keys = keys[: max(self._capacity - len(self), 0)]
        if len(keys) > len(self._free):
            height = len(self.arrays["keys"]) * 3 // 2
            self.arrays.grow(min(max(height, len(self) + len(keys)), self._capacity))
            self.arrays["links"][...] = links_of(self.arrays["keys"])
            self._free = np.flatnonzero(self.arrays["keys"] < 0)
        rows, self._free = self._free[: len(keys)], self._free[len(keys) :]
        self.arrays["keys"][:, 0][rows] = keys
        self.arrays.mark(self._call(core.link_rows, rows))
        self.arrays.reset(rows, keys)
        self.arrays["last_steps"][:, 0][rows] = step
        self.arrays.mark(rows)
        return rows

    def remove(self, rows: Int64s) -> int:
        """Frees these distinct rows, and returns their count."""
        self.arrays.mark(self._call(core.unlink_rows, rows))
        self.arrays.mark(rows)
        self.arrays["keys"][:, 0][rows] = -1
        self._free = np.sort(np.concatenate([self._free, rows]), kind="stable")
        return len(rows)

    def unused_since(self, step: int) -> Int64s:
        """The rows whose keys have not been seen after this step."""
        return np.flatnonzero((self.arrays["last_steps"] <= step) & (self.arrays["keys"] >= 0))

    def make_room(self, count: int, step: int) -> int:
        """Evicts the stalest keys, but none that this step uses. Returns their count."""
        excess = len(self) + count - self._capacity
        if excess <= 0:
            return 0
        rows = self.unused_since(step - 1)
        wanted = max(excess, int(self._capacity * _EVICTED_SHARE))
        if wanted < len(rows):
            last_steps = self.arrays["last_steps"][:, 0][rows]
            newest = np.partition(last_steps, wanted - 1)[wanted - 1]
            rows = np.concatenate([rows[last_steps < newest], rows[last_steps == newest]])[:wanted]
        return self.remove(rows)

    def _call(self, function: Any, given: Int64s) -> Int64s:
        results = np.empty(len(given), np.int64)
        function(self.arrays["keys"], self.arrays["links"], given, results)
        return results


class Observed(NamedTuple):
    #: The row of each key after admission, or -1.
    rows: Int64s
    #: How many ids were admitted, how many expired, and how many were evicted for room.
    counts: tuple[int, int, int]


class Admission:
    """Applies a table's `ev_params`. Create a new one whenever the arrays have been restored."""

    def __init__(self, params: EVParams, admitted: RowArrays, counted: RowArrays) -> None:
        self._params = params
        self.admitted = KeyRows(admitted, params.max_capacity)
        self.counted = KeyRows(counted, max(params.max_capacity, _MIN_COUNTED))

    def observe(self, keys: Int64s, step: int) -> Observed:
        """Call it before each step, with all the keys that the step trains on, repeats included."""
        rows, new, repeats = self.admitted.touch(keys, step)
        if len(new) and self._params.filter_freq > 1:
            new = self._count(new, repeats, step)
        lifetime, expired = self._params.steps_to_live, 0
        if 0 < lifetime <= step and step % max(lifetime // _CHECKS_PER_LIFETIME, 1) == 0:
            expired = self.admitted.remove(self.admitted.unused_since(step - lifetime))
            self.counted.remove(self.counted.unused_since(step - lifetime))
        displaced = self.admitted.make_room(len(new), step)
        if added := len(new) and len(self.admitted.add(new, step)):
            rows = self.admitted.find(keys)
        return Observed(rows, (added, expired, displaced))

    def _count(self, keys: Int64s, sightings: Int64s, step: int) -> Int64s:
        """Adds to the sightings of distinct keys, and returns those that have now had enough."""
        counted, arrays = self.counted, self.counted.arrays
        if step % max(len(arrays["keys"]) // _SCANNED_PER_STEP, 16) == 0:
            counted.remove(np.flatnonzero((arrays["sightings"] == 0) & (arrays["keys"] >= 0)))
        rows = counted.touch(keys, step)[0]
        (known,) = (rows >= 0).nonzero()
        known_rows, so_far = rows[known], arrays["sightings"][:, 0]
        sightings[known] += so_far[known_rows]
        is_ready = sightings >= self._params.filter_freq
        # An admitted key's count goes back to 0, and the scan above frees its row.
        so_far[known_rows] = (sightings * ~is_ready)[known]
        (first,) = ((rows < 0) & ~is_ready).nonzero()
        if len(first):
            counted.make_room(len(first), step)
            rows = counted.add(keys[first], step)
            arrays["sightings"][:, 0][rows] = sightings[first[: len(rows)]]
        return keys.compress(is_ready)

"""Which rows of the embedding tables have changed, for whoever writes only those."""

import functools
from collections.abc import Iterable

import numpy as np

# Each row has a byte, with a bit for each follower.
_MAX_FOLLOWERS = 8


class ChangedRows:
    """Tables go by their names in a checkpoint. Only the training thread may use it."""

    def __init__(self) -> None:
        #: Setting a row's byte to 0xFF marks it. `track` replaces the table's array.
        self.marks: dict[str, np.ndarray] = {}
        self._companions: dict[str, set[str]] = {}
        #: For each follower, the tables whose marks hold all changes since its last `take`.
        self._known: list[set[str]] = []

    @property
    def has_tables(self) -> bool:
        return bool(self.marks)

    def track(self, table: str, height: int, also: Iterable[str] = ()) -> None:
        """Promises that every change to the table is marked. Call it again after a resize.

        `also` adds arrays whose rows change with the table's, such as an optimizer's slots.
        """
        self.marks[table] = np.zeros(height, np.uint8)
        self._companions.setdefault(table, set()).update(also)
        for known in self._known:
            known.discard(table)

    def mark(self, table: str, rows: np.ndarray) -> None:
        """`rows` may have repeats."""
        if self._known:
            self.marks[table][rows] = 0xFF

    def mark_all(self) -> None:
        """Any row may have changed, as when a checkpoint is loaded."""
        for known in self._known:
            known.clear()

    def follow(self) -> "RowChanges":
        if len(self._known) == _MAX_FOLLOWERS:
            raise ValueError(f"Changed rows can have at most {_MAX_FOLLOWERS} followers.")
        self._known.append(set())
        return RowChanges(self, len(self._known) - 1)

    def _take(self, follower: int) -> dict[str, np.ndarray]:
        bit = np.uint8(1 << follower)
        changed: dict[str, np.ndarray] = {}
        for table, marks in self.marks.items():
            # NumPy searches booleans many times faster than bytes.
            rows = np.flatnonzero((marks & bit).astype(bool))
            marks[rows] &= ~bit
            if table in self._known[follower]:
                changed |= dict.fromkeys([table, *sorted(self._companions[table])], rows)
        self._known[follower] = set(self.marks)
        return changed


class RowChanges:
    """One follower's view, which other followers do not affect."""

    def __init__(self, source: ChangedRows, follower: int) -> None:
        self._source, self._follower = source, follower
        #: What `since` has taken, each with the step at which it did, and the step before those.
        self._taken: list[tuple[int, dict[str, np.ndarray]]] = []
        self._start = 0

    def take(self) -> dict[str, np.ndarray]:
        """The sorted rows of each table that have changed since the last call.

        Any variable that is left out may have changed anywhere. The first call leaves out all.
        """
        return self._source._take(self._follower)

    def since(self, step: int, now: int) -> dict[str, np.ndarray]:
        """In place of `take`: at least the rows that the steps after `step` have changed."""
        while self._taken and self._taken[0][0] <= step:
            self._start = self._taken.pop(0)[0]
        self._taken.append((now, self.take()))
        parts = [rows for _, rows in self._taken]
        known = set(parts[0]).intersection(*parts) if step >= self._start else ()
        return {name: functools.reduce(np.union1d, [p[name] for p in parts]) for name in known}

"""Keeps track of which rows of a shard have been handed over."""

from bisect import bisect_left
from collections import Counter, deque
from typing import Any

import numpy as np

from easyrec_stream.columns.arrays import Bools, Int64s, concatenated, none, row_numbers
from easyrec_stream.columns.compiled import core
from easyrec_stream.positions.position import EPOCH_STRIDE, Counts, Position, bitmap_text
from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.rows.verdicts import Verdict


class PositionTracker:
    """Computes one shard's position. Only the consumer's thread changes it.

    Rows are added as they are read, and get consecutive row ids. Shuffling hands them over in
    another order, so each is marked done by its id. Rows before the oldest pending one are dropped.
    """

    def __init__(self, shard: str, position: Position, repeatable: bool) -> None:
        self.shard = shard
        #: As of the last call of `update`. Other threads may read it.
        self.position = position
        self._repeatable = repeatable
        self._next_sequence = position.epoch * EPOCH_STRIDE + position.sequence
        # What a restored position says of rows that have not been read again yet. It stays in
        # every new position until they are, or a second crash would repeat them.
        distances = position.distances
        if distances is None:
            distances = np.arange(len(position.done))
        self._restored = self._next_sequence + distances
        self._restored_done = position.done
        self._sequences = self._times = np.zeros(0, np.int64)
        self._done = np.zeros(0, np.bool_)
        self._added: list[tuple[Int64s, Int64s, Bools]] = []
        self._first_id = self._next_id = 0
        #: As of `trim`, the place in `_done` of the oldest row that is not done.
        self._oldest = 0
        self._many_rows = not none(distances[1:] == distances[:-1])
        self._last_time = position.time_ms or 0
        self._newest_trained = position.newest_trained_ms or 0
        self._closed = position.closed
        self._token = position.token
        self._spellings = dict(position.spellings)
        #: Whether rows of a second epoch have been read, in this run or an earlier one.
        self._is_in_later_epoch = repeatable and position.reach > EPOCH_STRIDE
        self._trained = position.counts.trained
        #: The counts of expired, skipped and out-of-range data. Its other counts are stale.
        self._lost = position.counts
        #: Losses that the position has not passed yet, each with the id of the row after it.
        self._losses: deque[tuple[int, Counts]] = deque()
        #: Likewise for ids that are out of range: their feature, rows' ids and count in each row.
        self._out_of_range: list[tuple[str, Int64s, np.ndarray]] = []
        self._filtered = Counter(position.counts.filtered)
        self._rejected = Counter(position.counts.rejected)

    def __len__(self) -> int:
        return self._next_id - self._first_id

    def handed_over_before(self, sequences: Int64s, numbers: Int64s) -> Bools:
        """Which of the rows just read were handed over in an earlier run."""
        if not len(self._restored):
            return np.zeros(len(sequences), np.bool_)
        places = np.searchsorted(self._restored, sequences) + numbers
        known = places < len(self._restored)
        places[~known] = 0
        return known & (self._restored[places] == sequences) & self._restored_done[places]

    def add(self, sequences: Int64s, numbers: Int64s, times: Int64s, done: Bools) -> int:
        """Returns the first row's id."""
        self._added.append((sequences, times, done))
        self._many_rows = self._many_rows or bool(numbers.any())
        self._last_time = int(times[-1])
        self._is_in_later_epoch |= self._repeatable and int(sequences[-1]) >= EPOCH_STRIDE
        self._next_id += len(sequences)
        return self._next_id - len(sequences)

    @property
    def may_repeat(self) -> bool:
        return self._is_in_later_epoch or self.position.sequence < self.position.repeats_before

    def are_repeats(self, sequences: Int64s) -> Bools:
        """Which of these rows, about to be marked done, were handed over in some earlier pass."""
        if not self._is_in_later_epoch:
            return sequences < self.position.repeats_before
        self._gather()
        records = sequences % EPOCH_STRIDE
        repeats = records < max(int(self._sequences[0]), self.position.repeats_before)
        if not repeats.all():
            # Where a shuffle window spans epochs, a record's later copy may come out first.
            done = np.concatenate(
                [self._sequences[self._done], self._restored[self._restored_done]]
            )
            repeats |= np.isin(records, done % EPOCH_STRIDE)
        return repeats

    def count(self, verdict: Verdict, rows: int) -> None:
        (self._rejected if verdict.rejected else self._filtered)[verdict.reason] += rows

    def note_out_of_range(self, feature: str, first_id: int, counts: np.ndarray) -> None:
        """For each row from `first_id` on, how many of the feature's ids are out of range."""
        if len(rows := np.flatnonzero(counts)):
            self._out_of_range.append((feature, rows + first_id, counts[rows]))

    def advance(self, chunk: DecodedChunk) -> None:
        """Everything before the chunk's `next_sequence` has been added, or cannot be read."""
        passed = bisect_left(self._restored, chunk.next_sequence)
        if chunk.damage and chunk.closed:
            passed = len(self._restored)
        if chunk.expired or chunk.damage:
            self._note_loss(chunk, self._restored[:passed], self._restored_done[:passed])
        self._restored = _rest(self._restored, passed)
        self._restored_done = _rest(self._restored_done, passed)
        # Until the restored rows have been read again, the saved token is the furthest.
        if chunk.token and not (self._token and len(self._restored)):
            self._token = chunk.token
        for name, new in chunk.spellings.items():
            self._spellings[name] = f"{self._spellings.get(name, '')} {new}".lstrip()
        self._next_sequence = chunk.next_sequence
        self._closed = self._closed or chunk.closed

    def mark_done(self, row_ids: Int64s) -> None:
        self._gather()
        self._trained += len(row_ids)
        self._newest_trained = core.mark_rows(
            self._done, self._times, row_ids, self._first_id, self._newest_trained
        )

    def mark_inside(self, row_ids: Int64s) -> tuple[str, int, int] | None:
        """A faster `mark_done`, valid if only marking methods were called since `update`.

        In a long shuffle window, most batches change only bits inside the bitmap and the count of
        trained rows. For those, it returns the bitmap's text and the count before and after.
        Otherwise it returns None, and the caller must call `update`.
        """
        before, done, size = self._trained, self._done, len(self.position.done)
        self.mark_done(row_ids)
        if self._newest_trained != (self.position.newest_trained_ms or 0):
            return None
        if not before or len(self._restored) or done[self._oldest] or not none(done[size:]):
            return None
        return bitmap_text(done[:size]), before, self._trained

    def update(self) -> Position:
        self.position = self._position()
        return self.position

    def trim(self) -> None:
        """Forgets the records before the oldest row that is not done."""
        self._gather()
        start = oldest = self._done.tobytes().find(0)
        if start < 0:
            start = len(self._done)
        elif self._many_rows:
            start = bisect_left(self._sequences, self._sequences[start])
        self._first_id += start
        self._oldest = max(oldest - start, 0)
        self._sequences, self._times = _rest(self._sequences, start), _rest(self._times, start)
        self._done = _rest(self._done, start)

    def _note_loss(self, chunk: DecodedChunk, restored: Int64s, done: Bools) -> None:
        """A loss is counted once the position is past it. Until then, a restart meets it again."""
        # Records that an earlier run handed over are not lost, and the next restart must know too.
        kept = restored[~np.isin(restored, restored[~done])]
        if len(kept):
            times = np.full(len(kept), self._last_time)
            self.add(kept, row_numbers(kept), times, np.ones(len(kept), np.bool_))
        if chunk.damage is None:
            loss = Counts(expired=chunk.next_sequence - self._next_sequence - len(np.unique(kept)))
        elif chunk.damage.rows is None:
            loss = Counts(damaged_stretches=1, damaged_bytes=int(chunk.damage.nbytes))
        else:
            loss = Counts(skipped=max(int(chunk.damage.rows) - int(done.sum()), 0))
        self._losses.append((self._next_id, loss))

    def _count_out_of_range(self) -> None:
        """Counts only the rows that the position has passed, since a restart rereads the others."""
        waiting = []
        for feature, row_ids, counts in self._out_of_range:
            passed = int(row_ids.searchsorted(self._first_id))
            if passed:
                self._lost += Counts(ids_out_of_range={feature: int(counts[:passed].sum())})
            if passed < len(row_ids):
                waiting.append((feature, row_ids[passed:], counts[passed:]))
        self._out_of_range = waiting

    def _gather(self) -> None:
        if self._added:
            parts = zip((self._sequences, self._times, self._done), *self._added, strict=True)
            joined = map(concatenated, parts, (np.int64, np.int64, np.bool_))
            self._sequences, self._times, self._done = joined
            self._added = []

    def _position(self) -> Position:
        self.trim()
        self._count_out_of_range()
        while self._losses and self._losses[0][0] <= self._first_id:
            self._lost += self._losses.popleft()[1]
        sequences, done = self._sequences, self._done
        is_open = len(done) > 0
        first = int(sequences[0]) if is_open else self._next_sequence
        if len(self._restored):
            sequences = np.concatenate([sequences, self._restored])
            done = np.concatenate([done, self._restored_done])
        flags = done.tobytes()
        size = flags.rfind(1) + 1
        plain = size == 0 or (not self._many_rows and sequences[size - 1] - first == size - 1)
        epoch, sequence = divmod(first, EPOCH_STRIDE) if self._repeatable else (0, first)
        counts: dict[str, Any] = vars(self._lost) | {
            "trained": self._trained,
            "filtered": dict(self._filtered),
            "rejected": dict(self._rejected),
        }
        changed: dict[str, Any] = {
            "sequence": sequence,
            "epoch": epoch,
            "distances": None if plain else sequences[:size] - first,
            "done": np.frombuffer(flags, np.bool_, size),
            "time_ms": (int(self._times[0]) if is_open else self._last_time) or None,
            "closed": self._closed and not is_open,
            "counts": Counts(**counts),
            "token": self._token,
            "spellings": dict(self._spellings),
            "newest_trained_ms": self._newest_trained or None,
        }
        # This runs for most batches, and `dataclasses.replace` would take twice as long.
        return Position(**vars(self.position) | changed)


def _rest(array: np.ndarray, start: int) -> np.ndarray:
    """The array from `start` on. An empty view would keep a finished shard's array in memory."""
    return array[start:] if start < len(array) else np.zeros(0, array.dtype)

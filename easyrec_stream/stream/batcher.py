"""Takes decoded chunks, and hands over batches together with the position that they reach."""

import logging
import math
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s, concatenated, none, row_numbers
from easyrec_stream.positions.compression import OffsetWriter
from easyrec_stream.positions.position import EPOCH_STRIDE
from easyrec_stream.rows.checked import CheckedRows
from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.rows.spellings import Spellings
from easyrec_stream.stream.batch import SEQUENCE, SHARD, TAGS, Batch
from easyrec_stream.stream.fetch import Fetcher
from easyrec_stream.stream.id_ranges import IdRangeLimit
from easyrec_stream.stream.progress import ShardProgress, shard_progress
from easyrec_stream.stream.rejects import Reject, RejectPolicy
from easyrec_stream.stream.shard_fetch import ShardFetch
from easyrec_stream.stream.shuffled import ShuffledRows
from easyrec_stream.stream.tracker import PositionTracker
from easyrec_stream.stream.window import ReadyBatch, Window

log = logging.getLogger(__name__)

#: With a filter that keeps very little, a waiting row holds back its shard's position. After this
#: many rows have been read past it, it is handed over even if its batch is not full.
_MAX_SPAN = 1 << 20


@dataclass(frozen=True)
class BatchSettings:
    schema: pa.Schema
    batch_size: int
    #: The size of the shuffle window. With 0, rows stay in order.
    shuffle_rows: int
    seed: list[int] | None
    drop_remainder: bool
    flush_secs: float
    #: How long whole batches wait for the window to fill, when nothing more is ready.
    fill_secs: float
    #: The config sets `shuffle_rows`, so a smaller window gets a warning.
    is_window_configured: bool
    max_window_bytes: float
    #: The read ends after this many rows. With `drop_remainder`, they make whole batches.
    max_rows: float
    repeatable: bool


class Batcher:
    """Runs in the consumer's thread, so that a position cannot run ahead of its batch."""

    def __init__(
        self,
        fetcher: Fetcher,
        reject_policy: RejectPolicy,
        id_ranges: IdRangeLimit,
        spellings: Spellings,
        settings: BatchSettings,
    ) -> None:
        self._fetcher = fetcher
        self._reject_policy = reject_policy
        self._id_ranges = id_ranges
        self._spellings = spellings
        self._settings = settings
        rng = np.random.default_rng(settings.seed) if settings.shuffle_rows else None
        self._window = Window(settings.batch_size, rng)
        batches = max(math.ceil(settings.shuffle_rows / settings.batch_size), 1)
        self._window_rows = batches * settings.batch_size
        self._slots: dict[str, int] = {}
        self._shards: list[str] = []
        self._trackers: list[PositionTracker] = []
        #: The slots whose position may have moved since the last offset.
        self._moved: set[int] = set()
        self._writer = OffsetWriter()
        self._rows_left = settings.max_rows
        self._kept_any = False
        self._span_too_long = self._ended = self._warned_of_size = self._warned_of_span = False
        for fetch in fetcher.plan():
            self._register(fetch)
        self.offset = self._offset()

    def next(self, idle_secs: float | None) -> Batch | None:
        """Returns None at the end, and an empty batch if `idle_secs` pass without rows."""
        idle_at = math.inf if idle_secs is None else time.monotonic() + idle_secs
        window = self._window
        while not window.ready:
            if self._ended:
                moved = self._offset() != self.offset
                return self._hand_over_nothing() if moved else None
            self._fill(idle_at)
            if not window.ready and time.monotonic() >= idle_at:
                return self._hand_over_nothing()
        return self._hand_over(window.ready.popleft())

    def progress(self) -> dict[str, ShardProgress]:
        # Another thread may be adding a shard. It gets its fetch first, so copy the trackers first.
        trackers = self._trackers[:]
        fetches = {fetch.plan.shard.id: fetch for fetch in self._fetcher.fetches}
        return {
            tracker.shard: shard_progress(fetches[tracker.shard], tracker.position)
            for tracker in trackers
        }

    def _fill(self, idle_at: float) -> None:
        """One step towards the next batches: cuts the window, or takes a chunk, or waits."""
        window, settings = self._window, self._settings
        wanted = int(min(self._window_rows, self._rows_left))
        whole = window.rows - window.rows % settings.batch_size
        available = whole if settings.drop_remainder else window.rows
        if window.rows >= wanted:
            self._cut(wanted)
        elif whole and window.nbytes > settings.max_window_bytes:
            self._warn_of_size(whole)
            self._cut(whole)
        elif available and self._span_too_long:
            self._cut(whole or available)
        else:
            if self._span_too_long:
                self._warn_of_span()
            flush_at = window.since + settings.flush_secs if available else math.inf
            filled_at = window.since + settings.fill_secs if whole else math.inf
            if taken := self._fetcher.take(min(idle_at, flush_at, filled_at)):
                self._admit(*taken)
            elif self._fetcher.exhausted:
                self._reject_policy.finish(self._kept_any)
                self._id_ranges.finish()
                self._cut(available)
                self._ended = True
            elif time.monotonic() >= flush_at:
                self._cut(available)
            elif time.monotonic() >= filled_at:
                self._cut(whole)

    def _cut(self, size: int) -> None:
        if size:
            self._window.cut(size)
        self._span_too_long = False
        self._rows_left -= size
        self._ended = not size or not self._rows_left

    def _register(self, fetch: ShardFetch) -> None:
        shard, position = fetch.plan.shard.id, fetch.plan.position
        self._slots[shard] = len(self._shards)
        self._moved.add(len(self._shards))
        self._shards.append(shard)
        self._trackers.append(PositionTracker(shard, position, self._settings.repeatable))
        self._kept_any = self._kept_any or position.counts.trained > 0
        self._reject_policy.add_shard(shard, position, self._settings.repeatable)

    def _admit(self, fetch: ShardFetch, decoded: DecodedChunk | None) -> None:
        if decoded is None:
            self._register(fetch)
            return
        slot = self._slots[fetch.plan.shard.id]
        tracker = self._trackers[slot]
        self._moved.add(slot)
        if len(decoded):
            decoded = self._spellings.judge(decoded)
            self._add_rows(slot, decoded)
        tracker.advance(decoded)
        if len(tracker) > _MAX_SPAN + self._window_rows:
            tracker.trim()
            self._span_too_long = (
                self._span_too_long or len(tracker) > _MAX_SPAN + self._window_rows
            )

    def _add_rows(self, slot: int, decoded: DecodedChunk) -> None:
        tracker, size = self._trackers[slot], len(decoded)
        numbers = row_numbers(decoded.sequences)
        before = tracker.handed_over_before(decoded.sequences, numbers)
        self._count_drops(tracker, decoded, numbers, before)
        self._id_ranges.see(size, decoded.id_counts)
        if self._reject_policy.has_earlier_letters(tracker.shard):
            is_rejected = np.array([False, *(verdict.rejected for verdict in decoded.verdicts)])
            accepted = ~(before | is_rejected[decoded.codes])
            sequences = decoded.sequences[accepted]
            sequences = sequences % EPOCH_STRIDE if self._settings.repeatable else sequences
            self._reject_policy.accept(tracker.shard, sequences, numbers[accepted])
        done = before | (decoded.codes != 0)
        times = np.zeros(size, np.int64) if decoded.times is None else decoded.times
        first = tracker.add(decoded.sequences, numbers, times, done)
        for limit, counts in decoded.id_counts.items():
            tracker.note_out_of_range(limit.name, first, counts.beyond)
        row_ids = np.arange(first, first + size)
        columns = np.full(size, slot), row_ids, decoded.sequences, numbers, times
        tags = concatenated(columns, np.int64).reshape(TAGS, size)
        rows = decoded.rows
        assert rows is not None
        if not none(done):
            kept = np.flatnonzero(~done)
            rows, tags = rows.without_others(kept), tags.take(kept, axis=1)
        if tags.shape[1]:
            self._kept_any = True
            held = size if rows.places is not None else len(rows)
            self._window.add(rows, tags, decoded.bytes_per_row * held)

    def _count_drops(
        self, tracker: PositionTracker, decoded: DecodedChunk, numbers: Int64s, before: Bools
    ) -> None:
        if not decoded.verdicts:
            self._reject_policy.see(len(decoded), [], {}, decoded.classes)
            return
        codes = decoded.codes if none(before) else decoded.codes[~before]
        counts = np.bincount(codes, minlength=len(decoded.verdicts) + 1)[1:]
        dropped = {v: int(n) for v, n in zip(decoded.verdicts, counts, strict=True) if n}
        rejects = []
        rejected = [code for code, verdict in enumerate(decoded.verdicts, 1) if verdict.rejected]
        for row in np.flatnonzero(np.isin(decoded.codes, rejected)).tolist() if rejected else ():
            if not before[row]:
                sequence = int(decoded.sequences[row])
                sequence = sequence % EPOCH_STRIDE if self._settings.repeatable else sequence
                verdict = decoded.verdicts[decoded.codes[row] - 1]
                content = partial(decoded.content, row)
                rejects.append(
                    Reject(tracker.shard, sequence, int(numbers[row]), verdict, content, row)
                )
        filtered = {verdict.reason: n for verdict, n in dropped.items() if not verdict.rejected}
        self._reject_policy.see(len(decoded), rejects, filtered, decoded.classes)
        for verdict, count in dropped.items():
            tracker.count(verdict, count)

    def _hand_over(self, ready: ReadyBatch) -> Batch:
        window, start, tags, row_ids = ready
        repeated = np.frombuffer(bytearray(tags.shape[1]), np.bool_)  # This keeps the GIL.
        for slot, own in row_ids.items():
            tracker = self._trackers[slot]
            if tracker.may_repeat:
                in_shard = tags[SHARD] == slot
                repeated[in_shard] = tracker.are_repeats(tags[SEQUENCE, in_shard])
            if slot in self._moved:
                tracker.mark_done(own)
            elif change := tracker.mark_inside(own):
                self._writer.patch(tracker.shard, *change)
            else:
                self._moved.add(slot)
        self.offset = self._offset()
        batch = Batch(window, start, self.offset, tags, self._shards, self._settings.repeatable)
        batch.repeated = None if none(repeated) else repeated
        return batch

    def _hand_over_nothing(self) -> Batch:
        no_rows = ShuffledRows([CheckedRows(self._settings.schema.empty_table())])
        return self._hand_over(ReadyBatch(no_rows, 0, np.zeros((TAGS, 0), np.int64), {}))

    def _offset(self) -> str:
        for slot in sorted(self._moved):
            self._writer.update(self._shards[slot], self._trackers[slot].update().to_entry())
        self._moved = set()
        return self._writer.text()

    def _warn_of_span(self) -> None:
        if not self._warned_of_span:
            self._warned_of_span = True
            log.warning(
                "drop_remainder keeps %d rows waiting for a whole batch while over %d rows after "
                "them were dropped. Memory grows and reading slows until the batch is full. Turn "
                "drop_remainder off, or lower batch_size.",
                self._window.rows,
                _MAX_SPAN,
            )

    def _warn_of_size(self, rows: int) -> None:
        if (
            self._settings.is_window_configured
            and not self._warned_of_size
            and self._window_rows > rows
        ):
            self._warned_of_size = True
            log.warning(
                "buffer_size_mb leaves room to shuffle %d rows at a time, not shuffle_buffer_size "
                "(%d). Raise it to shuffle more widely.",
                rows,
                self._settings.shuffle_rows,
            )

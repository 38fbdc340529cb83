"""How `buffer_size_mb` is divided among the stages, in decoded bytes."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

_T = TypeVar("_T")

#: A reply, its decompressed form and its columns exist side by side while it is decoded.
DECODING_FACTOR = 3
#: With more shards than this, fetches take turns, since smaller ones would cost more for each row.
_FETCHES_AT_ONCE = 8
_MAX_DECODERS = 4
_MIN_FETCH_BYTES = 1 << 16
#: The memory that the docs allow in addition to `buffer_size_mb`.
_OVERHEAD_BYTES = 100 << 20
_TRACKED_ROW_BYTES = 24
_READER_SHARE = 0.15


class Budget:
    """Readers use `fetch_bytes`, and `reader_bytes` or `shard_bytes`; the stages use the rest."""

    def __init__(self, buffer_size_mb: float) -> None:
        total = buffer_size_mb * 2**20
        #: All that the reader and its client library hold between fetches, over all shards.
        self.reader_bytes = int(total * _READER_SHARE)
        #: Chunks that are being fetched, or wait for the consumer.
        self.queue_bytes = int(total * 0.25)
        #: The shuffle window, of which there are three copies while it is shuffled.
        self.window_bytes = int(total * 0.2)
        #: Threads for each decoding stage. Allocators hold on to each thread's peak memory, so a
        #: few decoding threads use less than decoding in every fetching thread would.
        self.decoders = min(os.cpu_count() or 1, max(int(buffer_size_mb // 128), 1), _MAX_DECODERS)
        #: How many shards this worker reads at once. It is set before the first `read`.
        self.shards = 1
        #: The most threads that are worth having fetch. A reader that never waits may lower it.
        self.fetch_threads = 32
        #: How many rows the shuffle window is meant to hold.
        self.shuffle_rows = 0
        #: A chunk of each shard is in memory at once, as `max_skew_secs` needs.
        self.holds_every_shard = False
        #: The most rows that the bitmaps of a worker's restored positions may describe.
        self.position_rows = int((total + _OVERHEAD_BYTES) / _TRACKED_ROW_BYTES)

    @property
    def fetch_bytes(self) -> int:
        """The most that one chunk should hold, unless it is a single record."""
        at_once = self.shards if self.holds_every_shard else min(self.shards, _FETCHES_AT_ONCE)
        return max(self.queue_bytes // (DECODING_FACTOR * at_once), _MIN_FETCH_BYTES)

    def decode(self, decoders: Executor, work: Callable[..., _T], *args: Any) -> _T:
        """Does the work in one of the `decoders`, unless few threads fetch.

        Those then do it themselves, which saves two thread switches.
        """
        if self.shards <= min(3 * self.decoders, _FETCHES_AT_ONCE):
            return work(*args)
        return decoders.submit(work, *args).result()

    @property
    def shard_bytes(self) -> int:
        """One shard's part of `reader_bytes`."""
        return self.reader_bytes // self.shards

    def open_file_bytes(self, row_bytes: float) -> float:
        """How many bytes all open files may hold, if their rows are about this large once decoded.

        They get the room that the shuffle window leaves, less a copy of it for the tables that
        are being decoded from them.
        """
        return self.reader_bytes + 2 * max(self.window_bytes - self.shuffle_rows * row_bytes, 0)

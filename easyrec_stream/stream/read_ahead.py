"""The read-ahead of each shard, and the choice of which shard to fetch and which to take next.

Nothing here blocks or locks: `Fetcher` calls it under its own lock.
"""

import math
from collections import deque
from itertools import islice

import numpy as np

from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.stream.budget import DECODING_FACTOR
from easyrec_stream.stream.shard_fetch import ShardFetch

_FIRST_PAUSE_SECS = 0.05
#: Idle shards together cause at most about this many requests a second.
_IDLE_REQUESTS_PER_SEC = 50


class ShardQueue:
    """One shard's decoded chunks that the consumer has not taken yet, and its polling state."""

    def __init__(self, fetch: ShardFetch) -> None:
        self.fetch = fetch
        self.chunks: deque[DecodedChunk] = deque()
        #: A thread is fetching it.
        self.busy = False
        #: The last fetch found no new records.
        self.idle = False
        #: Its last chunk of this pass is in the queue.
        self.pass_ended = False
        #: The epoch of the chunks being taken. Fetching may be an epoch ahead.
        self.epoch = 0
        self.pause = 0.0
        self.wake_at = 0.0
        #: The time of the last record taken.
        self.time = -math.inf

    def head_time(self) -> float:
        times = self.chunks[0].times if self.chunks else None
        return self.time if times is None else int(times[0])


class ReadAhead:
    """The queues of all unfinished shards, bounded together by bytes and by rows.

    A fetching thread calls `choose`, `claim` and then `deliver`; the consumer calls `take`. Shards
    take turns, or with `max_skew_ms` are taken in the order of their record times.
    """

    def __init__(
        self,
        *,
        max_bytes: float,
        max_rows: int,
        max_pause_secs: float,
        max_skew_ms: float | None,
    ) -> None:
        self._max_bytes = max_bytes
        self._max_rows = max_rows
        self._max_pause_secs = max_pause_secs
        #: See `Input.interleave`. It is set before the first shard is added.
        self.interleave: int | None = None
        self._max_skew_ms = max_skew_ms
        #: The shards being read, in the order of their turns. With `interleave`, the others wait.
        self._open: deque[ShardQueue] = deque()
        self._waiting: deque[ShardQueue] = deque()
        self._bytes = self._rows = self._busy = 0
        self._chunk_bytes = 1 << 20

    def __len__(self) -> int:
        return len(self._open) + len(self._waiting)

    def width(self) -> int:
        """How many shards can be fetched at once."""
        return min(len(self), self.interleave + 1) if self.interleave else len(self)

    def add(self, queue: ShardQueue) -> None:
        queue.epoch = queue.fetch.epoch
        self._waiting.append(queue)
        self._refill()

    def choose(self, now: float) -> tuple[ShardQueue | None, float]:
        """The queue to fetch for next, and the time when the next paused one is due."""
        in_flight = self._busy * self._chunk_bytes * DECODING_FACTOR
        has_room = self._bytes + in_flight < self._max_bytes
        wanted = has_room and self._rows < self._max_rows
        blocking = self._blocking()
        # In a fixed order, chunks that wait for their turn can keep the buffer full forever.
        # So idle shards are polled even then, one at a time.
        polling = not self._busy and (bool(self.interleave) or self._max_skew_ms is not None)
        chosen, wake_at = None, math.inf
        for queue in (*self._open, *islice(self._waiting, 1 if self.interleave else 0)):
            if queue.busy or queue.pass_ended:
                continue
            if not wanted and (
                queue.chunks or not (has_room or queue is blocking or (polling and queue.idle))
            ):
                continue
            if queue.wake_at > now:
                wake_at = min(wake_at, queue.wake_at)
            elif not chosen or (len(queue.chunks), queue.wake_at) < (
                len(chosen.chunks),
                chosen.wake_at,
            ):
                chosen = queue
        return chosen, wake_at

    def claim(self, queue: ShardQueue) -> None:
        queue.busy = True
        self._busy += 1

    def deliver(self, queue: ShardQueue, decoded: DecodedChunk | None, now: float) -> None:
        queue.busy, queue.idle = False, decoded is None
        self._busy -= 1
        if decoded is None:
            longest = max(self._max_pause_secs, len(self._open) / _IDLE_REQUESTS_PER_SEC)
            queue.pause = min(max(2 * queue.pause, _FIRST_PAUSE_SECS), longest)
        else:
            # At the head of a busy shard, a short pause turns many tiny reads into one.
            queue.pause = _FIRST_PAUSE_SECS if queue.fetch.caught_up else 0.0
            queue.pass_ended = decoded.last
            queue.chunks.append(decoded)
            self._bytes += decoded.nbytes
            self._rows += len(decoded)
            self._chunk_bytes = max(
                decoded.nbytes, queue.fetch.raw_bytes, self._chunk_bytes * 3 // 4
            )
        queue.wake_at = now + queue.pause

    def take(self) -> tuple[ShardFetch, DecodedChunk] | None:
        queue = self._in_turn() if self._max_skew_ms is None else self._in_time(self._max_skew_ms)
        if queue is None:
            return None
        decoded = queue.chunks.popleft()
        self._bytes -= decoded.nbytes
        self._rows -= len(decoded)
        if decoded.times is not None:
            queue.time = int(decoded.times[-1])
        self._open.remove(queue)
        if not decoded.last:
            self._open.append(queue)
        elif queue.fetch.finished:
            self._refill()
        else:
            queue.pass_ended = False
            self.add(queue)
        return queue.fetch, decoded

    def _refill(self) -> None:
        while self._waiting and len(self._open) < (self.interleave or math.inf):
            # Epochs do not overlap, or a small shard would be repeated more often than a large one.
            if self._open and self._waiting[0].epoch > self._open[0].epoch:
                break
            self._open.append(self._waiting.popleft())

    def _blocking(self) -> ShardQueue | None:
        """The queue that the others wait for. It is fetched even if they have filled the buffer."""
        active = (queue for queue in self._open if queue.chunks or not queue.idle)
        if self._max_skew_ms is not None:
            return min(active, key=ShardQueue.head_time, default=None)
        return next(active, None) if self.interleave else None

    def _in_turn(self) -> ShardQueue | None:
        for queue in self._open:
            if queue.chunks:
                return queue
            if self.interleave and not queue.idle:
                break
        return None

    def _in_time(self, max_skew_ms: float) -> ShardQueue | None:
        active = [queue for queue in self._open if queue.chunks or not queue.idle]
        ready = [queue for queue in active if queue.chunks]
        if not ready:
            return None
        queue = min(ready, key=ShardQueue.head_time)
        head = queue.chunks[0]
        if head.times is None:
            return queue
        limit = min(map(ShardQueue.head_time, active)) + max_skew_ms
        late = np.flatnonzero(head.times > limit)
        if not len(late):
            return queue
        if late[0] == 0:
            return None
        row = int(np.searchsorted(head.sequences, head.sequences[late[0] - 1], "right"))
        if row < len(head):
            queue.chunks.popleft()
            queue.chunks.extendleft(reversed(head.split(row)))
        return queue

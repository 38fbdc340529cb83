"""Reads batches ahead of the training step, and keeps them until they are trained on."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from easyrec_stream.positions.offsets import Offset
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.batch_source import SeekableSource

#: How long anything waits for rows before it looks at clocks and signals again.
IDLE_SECS = 0.2
#: How many batches are made ready beyond the last one asked for.
_DEPTH = 2
#: With this much time to spare, a caller of an `AdaptivePrefetcher` starts to draw for itself.
#: It is well above the brief stalls of an input that otherwise keeps up.
_ENOUGH_SPARE_SECS = 0.06
#: Then no more than this is remembered, so that the thread is soon back after a quiet spell.
_KEPT_SPARE_SECS = 0.03

#: Turns a batch into what a framework's step takes.
Prepare = Callable[[Batch], Sequence[Any]]


class Prefetched(NamedTuple):
    number: int
    batch: Batch
    prepared: Sequence[Any]


class Prefetcher:
    """Numbers an input's batches, and keeps each until it is known to be trained on.

    Frameworks draw batches before they train on them, and some drop what they drew. So `get`
    removes nothing, and only `advance` moves `offset`. Any thread may call any method.
    """

    def __init__(
        self, source: SeekableSource, prepare: Prepare | None = None, first: int = 0
    ) -> None:
        self.source = source
        #: The number of the first batch that is not trained on.
        self.next = first
        #: Covers the trained batches and the rows dropped right after them. It is empty until the
        #: input has found its start.
        self.offset = Offset()
        #: The first value of `offset`, before any row was dropped or found to have expired.
        self.start_offset = Offset()
        #: The input has found its start.
        self.has_started = False
        #: No batch will be added.
        self.ended = False
        #: Why the input has ended, if it failed. The batches before that are valid.
        self.failure: BaseException | None = None
        self._prepare = prepare
        self._wanted = 0
        self._closed = False
        #: Each with the offset that holds once it is trained on.
        self._waiting: deque[tuple[Prefetched, Offset]] = deque()
        # Entering the lock itself costs less than entering its condition.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._batches: Iterator[Batch] | None = None
        self._start()

    @property
    def ready(self) -> int:
        """How many batches are waiting and not trained on."""
        return len(self._waiting)

    @property
    def exhausted(self) -> bool:
        """The input has ended, and all of it is trained on."""
        return self.ended and not self._waiting

    @property
    def error(self) -> BaseException | None:
        """Why the input failed. It shows only once the batches before it are trained on."""
        return self.failure if self.exhausted else None

    def await_start(self, timeout: float) -> bool:
        with self._lock:
            self._changed.wait_for(lambda: self.has_started or self.ended, timeout)
            return self.has_started

    def get(self, number: int, timeout: float = 0) -> Prefetched | None:
        """That batch, or None if it does not come in time."""
        with self._lock:
            if number > self._wanted:
                self._wanted = number
                self._changed.notify_all()
            self._changed.wait_for(lambda: number < self.next + self.ready or self.ended, timeout)
            place = number - self.next
            return self._waiting[place][0] if 0 <= place < self.ready else None

    def advance(self) -> Prefetched:
        """Notes that the next batch is trained on, and returns it."""
        with self._lock:
            trained, self.offset = self._waiting.popleft()
            self.next += 1
            return trained

    def close(self) -> None:
        """Ends the input. The waiting batches stay."""
        with self._lock:
            self._closed = True
            self._changed.notify_all()
        self.source.close()
        self._thread.join()

    def _start(self) -> None:
        self._thread = threading.Thread(
            target=self._fill, name="easyrec-stream-prefetch", daemon=True
        )
        self._thread.start()

    def _fill(self) -> None:
        while not self.ended:
            self._draw()
            with self._lock:
                self._changed.wait_for(self._has_room)
                self.ended |= self._closed
                if self.ended:
                    self._changed.notify_all()

    def _draw(self) -> None:
        """Takes one batch from the input, or returns after `IDLE_SECS` without rows."""
        try:
            if self._batches is None:
                self.start_offset = Offset.lazy(self.source.offset)
                self._add(self.start_offset)
                self._batches = self.source.batches(idle_secs=IDLE_SECS)
            if (batch := next(self._batches, None)) is None:
                self.ended = True
                return
            prepared = self._prepare(batch) if self._prepare and len(batch) else ()
            self._add(Offset.lazy(batch.offset), batch if len(batch) else None, prepared)
        except BaseException as error:  # noqa: BLE001 - the consumer raises it, after saving
            self.failure = None if self._closed else error
            self.ended = True

    def _has_room(self) -> bool:
        return self._closed or self.ended or self.next + self.ready <= self._wanted + _DEPTH

    def _add(
        self, offset: Offset, batch: Batch | None = None, prepared: Sequence[Any] = ()
    ) -> None:
        with self._lock:
            if batch is not None:
                self._waiting.append((Prefetched(self.next + self.ready, batch, prepared), offset))
            elif self._waiting:
                # Only dropped rows lie between the two offsets.
                self._waiting[-1] = self._waiting[-1][0], offset
            else:
                self.offset, self.has_started = offset, True
            self._changed.notify_all()


class AdaptivePrefetcher(Prefetcher):
    """Its thread rests while the input is slower than the caller, who then draws each batch.

    The caller would only wait, and handing batches from thread to thread would slow the input
    further. It is for one caller at a time. A draw may outlast the timeout, so that caller must
    have no checkpoint to save, signal to answer or other worker to keep up with.
    """

    def __init__(self, source: SeekableSource, prepare: Prepare | None = None) -> None:
        #: The caller's time in `get`, less twice the CPU time of the draws. While it grows, the
        #: caller could make the draws and would still wait for longer than they take.
        self._spare_secs = 0.0
        #: The CPU time of all draws, and how much of it `_spare_secs` covers.
        self._draw_secs = self._covered_secs = 0.0
        self._needs_thread, self._drawing = threading.Event(), threading.Lock()
        self._needs_thread.set()
        super().__init__(source, prepare)

    def get(self, number: int, timeout: float = 0) -> Prefetched | None:
        began, is_resting = time.perf_counter(), not self._needs_thread.is_set()
        if is_resting and number >= self.next + self.ready:
            with self._drawing:
                # The thread's last draw may have ended only now.
                if number >= self.next + self.ready:
                    self._timed_draw()
        found = super().get(number, 0 if is_resting else timeout)
        covered, self._covered_secs = self._covered_secs, self._draw_secs
        spare = self._spare_secs + time.perf_counter() - began - 2 * (self._covered_secs - covered)
        if spare > (0 if is_resting else _ENOUGH_SPARE_SECS):
            self._spare_secs = min(spare, _KEPT_SPARE_SECS)
            if not is_resting:
                self._needs_thread.clear()
        else:
            self._spare_secs = max(spare, 0)
            if is_resting:
                self._needs_thread.set()
        return found

    def close(self) -> None:
        self._closed = True
        self._needs_thread.set()
        super().close()

    def _draw(self) -> None:
        self._needs_thread.wait()
        with self._drawing:
            self._timed_draw()

    def _timed_draw(self) -> None:
        if not (self.ended or self._closed):
            began = time.thread_time()
            super()._draw()
            self._draw_secs += time.thread_time() - began


class OnDemandPrefetcher(Prefetcher):
    """Has no thread: `get` reads in that of its caller, which must be one at a time.

    It is for an input that stays with its user, who may seek or close it at any time.
    """

    def get(self, number: int, timeout: float = 0) -> Prefetched | None:
        if number >= self.next + self.ready and not self.ended:
            self._draw()
        return super().get(number)

    def restart(self) -> None:
        """Iterates over the input again. After a seek, the waiting batches are dropped."""
        with self._lock:
            if self._waiting and self._waiting[-1][1].text != self.source.offset:
                self.next += self.ready
                self._waiting.clear()
            self._batches, self.ended, self.failure = None, False, None

    def close(self) -> None:
        self.source.close()

    def _start(self) -> None:
        pass

"""The threads that fetch and check chunks ahead of the consumer, and that look for new shards."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.rows.chunk import Shard
from easyrec_stream.storage.retry import StoppedError
from easyrec_stream.stream.read_ahead import ReadAhead, ShardQueue
from easyrec_stream.stream.shard_fetch import FetchContext, ShardFetch
from easyrec_stream.stream.starts import Planner, ShardPlan
from easyrec_stream.stream.topics import TopicsPlanner

LIST_EVERY_SECS = 3.0
#: A folder of very many files is listed less often, so that listing takes this share of a core.
_LISTING_SHARE = 0.03


class Fetcher:
    """Owns the read path's threads, and the one lock that guards the `ReadAhead`.

    Call `plan` once, then `take` from the consumer's thread; the first `take` starts the threads.
    An error in any thread stops them all, and is raised by `take`.
    """

    def __init__(
        self,
        planner: Planner | TopicsPlanner,
        context: FetchContext,
        read_ahead: ReadAhead,
        stopped: threading.Event,
    ) -> None:
        #: Every shard that this worker owns.
        self.fetches: list[ShardFetch] = []
        self._planner = planner
        self._context = context
        self._read_ahead = read_ahead
        self._stopped = stopped
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_chunks = threading.Condition(self._lock)
        self._list_now = threading.Event()
        self._threads: list[threading.Thread] = []
        self._fetching_threads = 0
        self._found: deque[ShardFetch] = deque()
        self._error: BaseException | None = None
        #: Every shard that this run will read has been listed.
        self._all_listed = False
        self._started = False
        #: Workers start at different times, and this worker may own a file that appeared since.
        self._list_at_end = context.reader.repeatable and context.reader.task_num > 1

    def plan(self) -> list[ShardFetch]:
        began = time.monotonic()
        plans, shards = self._planner.first()
        self._all_listed = self._context.settings.end_now or self._is_final(shards, set(), began)
        return self._add(sorted(plans, key=lambda plan: plan.position.epoch))

    @property
    def exhausted(self) -> bool:
        with self._lock:
            return self._exhausted() and not self._list_at_end

    def check(self) -> None:
        """Raises the error of any thread, or StoppedError after `stop`."""
        # In this order: a failing thread sets the error and then stops the rest.
        if self._stopped.is_set() or self._error:
            raise self._error or StoppedError()

    def take(self, deadline: float) -> tuple[ShardFetch, DecodedChunk | None] | None:
        """A chunk, or a new shard (with no chunk). None at the deadline and at the end."""
        with self._lock:
            if not self._started:
                self._start()
            while True:
                self.check()
                if self._found:
                    return self._found.popleft(), None
                taken = self._read_ahead.take()
                self._wake_a_thread()
                if taken:
                    return taken
                if self._list_at_end and self._exhausted():
                    self._list_at_end = False
                    self._found.extend(self._add(self._planner.later(self._planner.list_shards())))
                    self._add_threads()
                elif self._exhausted() or not _wait(self._has_chunks, deadline):
                    return None

    def stop(self) -> None:
        self._stopped.set()
        self._list_now.set()
        self._context.decoders.shutdown(wait=False)
        with self._lock:
            self._has_work.notify_all()
            self._has_chunks.notify_all()

    def join(self, timeout: float | None = None) -> None:
        """Call after `stop`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self._threads:
            thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))
        with self._lock:
            if not any(thread.is_alive() for thread in self._threads):
                self._context.decoders.shutdown()
                for fetch in self.fetches:
                    fetch.close()

    def _exhausted(self) -> bool:
        return self._all_listed and not self._found and not len(self._read_ahead)

    def _add(self, plans: list[ShardPlan]) -> list[ShardFetch]:
        fetches = [ShardFetch(plan, self._context) for plan in plans]
        self.fetches = [*self.fetches, *fetches]
        # This is read only now, since a reader may choose it from its listing.
        self._read_ahead.interleave = self._context.reader.interleave
        for fetch in fetches:
            if not fetch.finished:
                self._read_ahead.add(ShardQueue(fetch))
        self._context.reader.budget.shards = max(self._read_ahead.width(), 1)
        return fetches

    def _start(self) -> None:
        self._started = True
        if not self._all_listed:
            self._spawn(self._discover, "list")
        self._add_threads()

    def _add_threads(self) -> None:
        wanted = min(self._read_ahead.width(), self._context.reader.budget.fetch_threads)
        while self._fetching_threads < wanted:
            self._fetching_threads += 1
            self._spawn(self._fetch_loop, "fetch")

    def _spawn(self, work: Callable[[], None], name: str) -> None:
        def run() -> None:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - `take` raises it in the caller's thread
                with self._lock:
                    # After a stop, errors come from the requests that it cancelled.
                    if not self._stopped.is_set():
                        self._error = error
                self.stop()

        if not self._stopped.is_set():
            thread = threading.Thread(target=run, name=f"easyrec-stream-{name}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _wake_a_thread(self) -> None:
        queue, wake_at = self._read_ahead.choose(time.monotonic())
        if queue or wake_at < math.inf:
            self._has_work.notify()

    def _fetch_loop(self) -> None:
        while queue := self._claim():
            decoded = queue.fetch.step()
            with self._lock:
                was_idle = queue.idle
                self._read_ahead.deliver(queue, decoded, time.monotonic())
                if decoded is not None or not was_idle:
                    self._has_chunks.notify()
            # A shard that has just closed may have been split.
            if decoded is not None and decoded.closed and not queue.fetch.plan.shard.closed:
                self._list_now.set()

    def _claim(self) -> ShardQueue | None:
        with self._lock:
            while not self._stopped.is_set():
                queue, wake_at = self._read_ahead.choose(time.monotonic())
                if queue:
                    self._read_ahead.claim(queue)
                    # This fetch may take long, so another thread must wait on the paused shards.
                    self._wake_a_thread()
                    return queue
                _wait(self._has_work, wake_at)
        return None

    def _discover(self) -> None:
        pause = LIST_EVERY_SECS
        while not self._all_listed:
            self._list_now.wait(min(pause, self._context.clock.secs_to_end() + 0.01))
            self._list_now.clear()
            if self._stopped.is_set():
                return
            began, cpu_secs = time.monotonic(), time.thread_time()
            ended = {fetch.plan.shard.id for fetch in self.fetches if fetch.finished}
            shards = self._planner.list_shards()
            plans = self._planner.later(shards)
            pause = max(LIST_EVERY_SECS, (time.thread_time() - cpu_secs) / _LISTING_SHARE)
            with self._lock:
                self._found.extend(self._add(plans))
                self._all_listed = self._is_final(shards, ended, began)
                if plans or self._all_listed:
                    self._add_threads()
                    self._has_work.notify_all()
                    self._has_chunks.notify()

    def _is_final(self, shards: Sequence[Shard], ended: set[str], began: float) -> bool:
        """Whether this listing, which started at `began`, has all shards that will be read."""
        if time.monotonic() + self._context.clock.secs_to_end() < began:
            return True
        return not self._context.reader.endless and all(s.closed or s.id in ended for s in shards)


def _wait(condition: threading.Condition, deadline: float) -> bool:
    """Waits, and returns False if the deadline had already passed."""
    remaining = deadline - time.monotonic()
    if remaining > 0:
        condition.wait(None if remaining > threading.TIMEOUT_MAX else remaining)
    return remaining > 0

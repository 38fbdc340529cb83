"""The consumers that fetch messages, and the bound on what they hold.

A consumer is assigned one partition directly. No group is joined, so the trainer may pause for any
length of time. A consumer holds at least one whole batch of its producer's, so a worker has only as
many as its budget allows, and any further partitions take turns with them.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.inputs.kafka.settings import FIXED, ErrorListener, Settings
from easyrec_stream.storage.retry import StoppedError
from easyrec_stream.stream.budget import Budget

T = TypeVar("T")

#: Too few objects to trigger Python's garbage collector. More would outlive its young generations
#: and cause full collections, which are slow once TensorFlow is loaded.
_MESSAGES_AT_ONCE = 500
_POLL_SECS = 0.05
#: What librdkafka keeps for a message besides its value.
_MESSAGE_BYTES = 400
#: Brokers take batches of up to a megabyte by default, and a consumer holds two fetches.
_CONSUMER_BYTES = 2 << 20
_MIN_CONSUMERS, _MAX_CONSUMERS = 4, 32
#: The smallest fetch gets one batch, since a broker always sends at least one whole batch.
_MIN_FETCH, _MAX_FETCH = 1 << 7, 1 << 20
_MAX_GROWTH = 64
_REGROW_SECS = 30.0
#: How long a broker may delay a fetch. A fetch that waits for new records also delays the next
#: partition's, so a shared consumer waits very little.
_WAIT_MS, _SHARED_WAIT_MS, _LONGEST_WAIT_MS = 500, 10, 8000
_STALL_SECS = 1.0


def _no_numbers() -> Int64s:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Messages:
    #: None is a tombstone.
    values: list[bytes | None] = field(default_factory=list)
    sequences: Int64s = field(default_factory=_no_numbers)
    #: Negative for a message without a timestamp.
    times: Int64s = field(default_factory=_no_numbers)
    #: The leader epoch in which each was written, or -1 if the broker does not tell.
    epochs: Int64s = field(default_factory=_no_numbers)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, part: slice) -> "Messages":
        return Messages(*(column[part] for column in vars(self).values()))


class FetchError(Exception):
    """The client's error, and the offset that it names, if any."""

    def __init__(self, error: KafkaError, offset: int | None = None) -> None:
        self.error, self.offset = error, offset


class _Tuning(NamedTuple):
    """The settings that cannot be changed in a running consumer."""

    fetch_bytes: int
    #: There are more partitions than consumers.
    shared: bool


class _FetchSize:
    """How many bytes to request from a broker, so that they decompress to about the wanted size.

    The client decompresses a whole fetch at once, with no limit on the result, which can be
    thousands of times larger. So the first fetch is a single batch, and later ones adapt.
    """

    def __init__(self) -> None:
        self.bytes = _MIN_FETCH
        self._shrunk_at = -math.inf

    def adapt(self, asked: int, share: float, was_full: bool) -> None:
        """`share` is the size that a fetch of `asked` bytes gave, divided by the wanted size."""
        fitting = 1 << int(math.log2(max(asked * min(1 / share, _MAX_GROWTH), _MIN_FETCH)))
        if share > 2 and fitting < self.bytes:
            self.bytes, self._shrunk_at = fitting, time.monotonic()
        elif was_full and time.monotonic() > self._shrunk_at + _REGROW_SECS:
            self.bytes = max(self.bytes, min(fitting, _MAX_FETCH))


class PartitionConsumer:
    """Reads one partition at a time. One thread fetches; any may close."""

    def __init__(self, settings: Settings, tuning: _Tuning) -> None:
        self.tuning = tuning
        self.listener = ErrorListener(settings)
        self.partition: int | None = None
        #: Fetched, and not yet used. The offsets from `start` to `after` hold no other messages.
        self.held = Messages()
        self.start = self.after = 0
        #: Where the partition ends, as last reported, and whether `after` is there.
        self.end, self.at_end = 0, False
        #: The memory that the last fetch took in the client.
        self.fetched_bytes = 0
        self._settings = settings
        self._lock = threading.Lock()
        self._closed = False
        self._failure: FetchError | None = None
        self._usual_wait_ms = _SHARED_WAIT_MS if tuning.shared else _WAIT_MS
        self._connect(self._usual_wait_ms)

    def _connect(self, wait_ms: int) -> None:
        settings, tuning, self._wait_ms = self._settings, self.tuning, wait_ms
        defaults = {
            **FIXED,
            # The client insists on a name, although no group is joined.
            "group.id": settings.group or "easyrec-stream",
            "enable.auto.offset.store": False,
            "check.crcs": True,
            "max.partition.fetch.bytes": tuning.fetch_bytes,
            # The next fetch goes out only when the last has been taken, and then soon.
            "queued.min.messages": 1,
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": wait_ms,
        }
        self._consumer = settings.connect(Consumer, self.listener, defaults)

    def seek(self, partition: int, sequence: int) -> None:
        if (partition, sequence) != (self.partition, self.start):
            with self._open():
                self._consumer.assign([TopicPartition(self._settings.topic, partition, sequence)])
            self.partition, self.start, self.after = partition, sequence, sequence
            self.held, self.at_end, self._failure = Messages(), False, None

    def unassign(self) -> None:
        with self._open():
            self._consumer.unassign()
        self.partition, self.held = None, Messages()

    def fetch(self) -> Messages:
        """The held messages, or else the next ones. Empty only at the end; a slow broker raises."""
        asked_at = time.monotonic()
        deadline = asked_at + self._settings.timeout_secs
        while not self.held:
            if self._failure:
                raise self._failure
            self._drain()
            self.listener.check()
            if self.at_end and not self._failure:
                break
            if not self.held and time.monotonic() > deadline:
                raise self._failure or FetchError(KafkaError(KafkaError._TIMED_OUT))
            if self._is_stalled(time.monotonic() - asked_at):
                self._reconnect(min(max(4 * self._wait_ms, _WAIT_MS), _LONGEST_WAIT_MS))
                asked_at = time.monotonic()
        return self.held

    def _is_stalled(self, waited_secs: float) -> bool:
        """Whether the broker answers that it has more, yet sends none of it.

        Before Kafka 3.8, it gives up a read from tiered storage after `fetch.wait.max.ms`
        (KAFKA-15776), so only a longer wait gets an old record.
        """
        is_behind = not (self.held or self._failure) and self.after < self.end
        is_late = waited_secs > _STALL_SECS + 2 * self._wait_ms / 1000
        return is_behind and is_late and self._wait_ms < _LONGEST_WAIT_MS

    def _reconnect(self, wait_ms: int) -> None:
        assert self.partition is not None
        with self._open():
            outdated = self._consumer
            self._connect(wait_ms)
            outdated.close()
            place = TopicPartition(self._settings.topic, self.partition, self.after)
            self._consumer.assign([place])

    @property
    def is_outdated(self) -> bool:
        """Whether its wait was raised for a backlog that it has now finished."""
        return self._wait_ms > self._usual_wait_ms and self.at_end and not self.held

    def use(self, count: int) -> None:
        """Moves past `count` of the held messages, and past the gap after the last."""
        self.held = self.held[count:]
        self.start = int(self.held.sequences[0]) if self.held else self.after

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._consumer.close()

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise StoppedError
            try:
                yield
            except KafkaException as error:
                raise FetchError(error.args[0]) from None

    def _drain(self) -> None:
        """Takes all that the client has queued, which is one fetch."""
        values: list[bytes | None] = []
        stamps: list[int] = []
        sequences, epochs = [], []
        wait, more = not self.at_end, True
        while more and not self._failure:
            events = self._consume(wait)
            wait, more = False, len(events) >= _MESSAGES_AT_ONCE
            if messages := self._messages_of(events):
                values += map(Message.value, messages)
                stamps += map(itemgetter(1), map(Message.timestamp, messages))
                sequences.append(_sequences(messages))
                epochs.append(_epochs(messages))
                messages.clear()
        if values:
            times = np.array(stamps, np.int64)
            self.held = Messages(values, np.concatenate(sequences), times, np.concatenate(epochs))
            self.fetched_bytes = sum(map(len, filter(None, values))) + _MESSAGE_BYTES * len(values)

    def _consume(self, wait: bool) -> list[Message]:
        assert self.partition is not None
        with self._open():
            # With a timeout, `consume` would wait until it has the full count.
            events = self._consumer.consume(_MESSAGES_AT_ONCE, 0)
            if not events and wait:
                events = self._consumer.consume(1, _POLL_SECS)
                events += self._consumer.consume(_MESSAGES_AT_ONCE, 0)
            place = TopicPartition(self._settings.topic, self.partition)
            self.end = self._consumer.get_watermark_offsets(place, cached=True)[1]
        return events

    def _messages_of(self, events: list[Message]) -> list[Message]:
        """Returns the messages before the first error, and notes that error or the end."""
        messages = events
        if any(map(Message.error, events)):
            messages = []
            for event in events:
                problem = event.error()
                if problem is None:
                    messages.append(event)
                    self.at_end = False
                elif problem.code() == KafkaError._PARTITION_EOF:
                    self.after, self.at_end = max(self.after, event.offset() or 0), True
                # The client looks up the group's coordinator, which reading does not need.
                elif problem.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    # It also skips what it cannot decode, so nothing after this is trusted.
                    self._failure = FetchError(problem, event.offset())
                    break
        elif events:
            self.at_end = False
        if messages:
            self.after = max(self.after, (messages[-1].offset() or 0) + 1)
        return messages


class Consumers:
    """Lends consumers to the fetching threads. Any thread may close it."""

    def __init__(self, settings: Settings, budget: Budget) -> None:
        self._settings, self._budget = settings, budget
        affordable = budget.reader_bytes // _CONSUMER_BYTES
        self._limit = min(max(affordable, _MIN_CONSUMERS), _MAX_CONSUMERS)
        self._size = _FetchSize()
        self._changed = threading.Condition()
        self._free: list[PartitionConsumer] = []
        self._lent: set[PartitionConsumer] = set()
        self._closed = False
        self._threads = ThreadPoolExecutor(self._limit, "easyrec-stream-kafka")

    def run(self, fetch: Callable[[], T]) -> T:
        """Runs `fetch` in one of a few threads, since allocators keep freed memory per thread."""
        with self._changed:
            if self._closed:
                raise StoppedError
            future = self._threads.submit(fetch)
        return future.result()

    def is_assigned(self, partition: int) -> bool:
        with self._changed:
            return any(consumer.partition == partition for consumer in self._free)

    @contextmanager
    def lend(self, partition: int) -> Iterator[PartitionConsumer]:
        """Lends the consumer that last read this partition, or else another one."""
        consumer = self._take(partition)
        try:
            yield consumer
            self._adapt_fetch_size(consumer)
            if consumer.tuning.shared and consumer.at_end and not consumer.held:
                consumer.unassign()
        except BaseException:
            consumer.close()
            self._give_back(consumer, reusable=False)
            raise
        self._give_back(consumer, reusable=True)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            consumers = [*self._free, *self._lent]
            self._changed.notify_all()
        for consumer in consumers:
            consumer.close()
        self._threads.shutdown()

    def _take(self, partition: int) -> PartitionConsumer:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or len(self._lent) < self._limit)
            if self._closed:
                raise StoppedError
            tuning = _Tuning(self._size.bytes, self._budget.shards > self._limit)
            consumer = outdated = self._choose(partition)
            if consumer:
                self._free.remove(consumer)
            if consumer is None or (
                (consumer.tuning != tuning or consumer.is_outdated)
                and not (consumer.held and consumer.partition == partition)
            ):
                consumer = PartitionConsumer(self._settings, tuning)
            self._lent.add(consumer)
        if outdated and outdated is not consumer:
            outdated.close()
        return consumer

    def _choose(self, partition: int) -> PartitionConsumer | None:
        """None if there is room for a new one."""
        for wanted in (partition, None):
            for consumer in self._free:
                if consumer.partition == wanted:
                    return consumer
        if len(self._free) + len(self._lent) < self._limit:
            return None
        # Partitions take turns, so the one that was read last will be needed latest.
        return min(reversed(self._free), key=lambda consumer: len(consumer.held))

    def _adapt_fetch_size(self, consumer: PartitionConsumer) -> None:
        fetched, consumer.fetched_bytes = consumer.fetched_bytes, 0
        if fetched:
            budget = self._budget
            if fetched > budget.fetch_bytes:
                # After an oversized fetch, the budget has no room for what Arrow would cache.
                pa.default_memory_pool().release_unused()
            share = budget.reader_bytes // (2 * min(budget.shards, self._limit))
            wanted = max(min(share, budget.fetch_bytes), 1)
            was_full = not consumer.at_end and consumer.after < consumer.end
            with self._changed:
                self._size.adapt(consumer.tuning.fetch_bytes, fetched / wanted, was_full)

    def _give_back(self, consumer: PartitionConsumer, reusable: bool) -> None:
        with self._changed:
            self._lent.remove(consumer)
            if reusable:
                self._free.append(consumer)
            self._changed.notify()


def _sequences(messages: list[Message]) -> Int64s:
    first, last = messages[0].offset() or 0, messages[-1].offset() or 0
    if last - first + 1 == len(messages):
        return np.arange(first, last + 1)
    return np.fromiter(map(Message.offset, messages), np.int64, len(messages))


def _epochs(messages: list[Message]) -> Int64s:
    same = messages[0].leader_epoch() == messages[-1].leader_epoch()
    epochs = map(Message.leader_epoch, messages[:1] if same else messages)
    return np.full(len(messages), [-1 if epoch is None else epoch for epoch in epochs], np.int64)

"""Reads one partition: its messages, its damaged batches, and whether its log is still the same."""

import re
import time
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaError

from easyrec_stream.errors import ExpiredError, PositionError, SourceError
from easyrec_stream.inputs.kafka.cluster import Cluster
from easyrec_stream.inputs.kafka.consumers import Consumers, FetchError, Messages, PartitionConsumer
from easyrec_stream.inputs.kafka.formats import Format
from easyrec_stream.inputs.kafka.registry import MessageError
from easyrec_stream.inputs.kafka.settings import Settings
from easyrec_stream.rows.chunk import Chunk, Damage

#: A consumer does not report a partition that has lost its leader, so idle ones are probed.
_PROBE_SECS = 10.0
#: How far back to look for a message, past transaction markers and other gaps.
_LOOK_BACK = (1, 8, 128, 4096)
#: The client reports these at a batch's first offset.
_UNREADABLE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION)
#: The broker's CORRUPT_MESSAGE, which it returns for any offset that it cannot find in its log.
_UNSERVED = KafkaError.INVALID_MSG
_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE)
_RECOVERY = (
    "Go back to a checkpoint from before the loss, or train into another model_dir with "
    "--fine_tune_checkpoint and an offset_time."
)


class Landmark(NamedTuple):
    """A message that was read. If the log no longer has it as it was, the log was truncated."""

    offset: int
    epoch: int
    checksum: int

    @classmethod
    def last_of(cls, messages: Messages) -> "Landmark":
        checksum = zlib.crc32(messages.values[-1] or b"", zlib.crc32(b"%d" % messages.times[-1]))
        return cls(int(messages.sequences[-1]), int(messages.epochs[-1]), checksum)

    @classmethod
    def parse(cls, token: str) -> "Landmark":
        if not re.fullmatch(r"\d{1,18}:-?\d{1,10}:\d{1,10}", token):
            raise PositionError(f"A saved Kafka position has a damaged token, {token!r:.60}.")
        return cls(*map(int, token.split(":")))

    def __str__(self) -> str:
        return ":".join(map(str, self))


class Partition:
    """Reads one partition. Only one thread may use it at a time."""

    def __init__(
        self, settings: Settings, cluster: Cluster, consumers: Consumers, number: int
    ) -> None:
        self._settings, self._cluster, self._consumers = settings, cluster, consumers
        self._number = number
        self._name = f"{number} of Kafka topic {settings.topic}"
        #: Where to read next, and where the partition ends.
        self._sequence = self._end = 0
        #: The furthest message read, in this run or an earlier one.
        self._landmark: Landmark | None = None
        #: The leader epoch of the messages being read.
        self._epoch: int | None = None
        self._interruptions = cluster.interruptions
        self._answered_at = 0.0

    def read(self, sequence: int, token: str | None, values: Format) -> Iterator[Chunk]:
        self._sequence = self._end = sequence
        if token:
            self._landmark = Landmark.parse(token)
            self.verify(self._landmark, sequence)
        elif before := self.last_before(sequence):
            self._landmark = Landmark.last_of(before)
        self._epoch = self._landmark.epoch if self._landmark else None
        fetch = partial(self._consumers.run, partial(self._next, values))
        while True:
            # The chunk gets no variable, or this generator would keep it in memory while paused.
            yield self._stamped(Chunk() if self._is_idle() else fetch())

    def verify(self, landmark: Landmark, sequence: int = 0) -> None:
        """Raises if the messages up to the landmark and `sequence` are not those that were read."""
        if self._cluster.latest(self._number) > landmark.offset:
            before = self.last_before(max(landmark.offset + 1, sequence))
            if not before or self._agrees(Landmark.last_of(before), landmark):
                return
        self._cluster.describe()  # Raises if the topic has been replaced.
        raise SourceError(
            f"The log of partition {self._name} was truncated: the broker has lost the record at "
            f"offset {landmark.offset}, which this job had read, and gives its offsets to new "
            f"records, which would be skipped. {_RECOVERY}"
        )

    def last_before(self, end: int) -> Messages:
        """The last valid message before `end`, or none if there is none within `_LOOK_BACK`."""
        found = Messages()
        if end <= 0:
            return found
        earliest = self._cluster.earliest(self._number)
        end = min(end, self._cluster.latest(self._number))
        starts = dict.fromkeys(max(end - back, earliest) for back in _LOOK_BACK if earliest < end)
        with self._consumer() as consumer:
            for start in starts:
                # What the consumer holds may be from before a truncation.
                consumer.unassign()
                consumer.seek(self._number, start)
                try:
                    while consumer.start < end and (messages := consumer.fetch()):
                        if count := int(np.searchsorted(messages.sequences, end)):
                            found = messages[count - 1 : count]
                        consumer.use(len(messages))
                except FetchError as failure:
                    if not _is_damage(failure):
                        raise
                    break
                if found:
                    break
            consumer.unassign()
        return found

    def _agrees(self, found: Landmark, landmark: Landmark) -> bool:
        if found.offset == landmark.offset:
            return found == landmark
        # Compaction may have removed the landmark, but puts nothing newer in its place.
        is_gone = found.offset < landmark.offset
        return found.epoch <= landmark.epoch and (not is_gone or self._cluster.may_be_compacted())

    def _stamped(self, chunk: Chunk) -> Chunk:
        token = str(self._landmark) if self._landmark else None
        return replace(chunk, next_sequence=self._sequence, end_sequence=self._end, token=token)

    def _is_idle(self) -> bool:
        """Whether a look-up shows that there is nothing to fetch, so that no consumer is needed."""
        if self._sequence < self._end:
            return False
        if self._consumers.is_assigned(self._number):
            if time.monotonic() - self._answered_at > min(_PROBE_SECS, self._settings.timeout_secs):
                self._look_up_end()
            return False
        self._look_up_end()
        return self._sequence >= self._end

    def _look_up_end(self) -> None:
        self._end, self._answered_at = self._cluster.latest(self._number), time.monotonic()
        if self._end < self._sequence:
            self._check_range()

    def _next(self, values: Format) -> Chunk:
        while True:
            with self._consumer() as consumer:
                consumer.seek(self._number, self._sequence)
                consumer.at_end &= self._sequence >= self._end
                try:
                    messages = consumer.fetch()[: values.max_messages()]
                except FetchError as failure:
                    if _is_damage(failure):
                        return self._pass_damage(consumer, failure, values)
                    # A truncation comes as one of these too; the retry finds it with `verify`.
                    if failure.error.code() in _OUT_OF_RANGE:
                        self._check_range()
                    raise
                if messages:
                    self._cluster.confirm_topic()
                epoch = int(messages.epochs[-1]) if messages else self._epoch
                now = (epoch, self._cluster.interruptions)
                if now == (self._epoch, self._interruptions) or not self._landmark:
                    self._epoch, self._interruptions = now
                    return self._decode(consumer, messages, values)
            # Records are lost with a change of leader, which begins a new epoch, or when a whole
            # cluster restarts, which need not.
            self.verify(self._landmark, self._sequence)
            self._epoch, self._interruptions = now

    def _decode(self, consumer: PartitionConsumer, messages: Messages, values: Format) -> Chunk:
        chunk, count = Chunk(), 0
        if messages:
            self._answered_at = time.monotonic()
            try:
                chunk = values(messages.values)
            except MessageError as error:
                raise SourceError(f"{self._where(messages, error.place)} {error}") from None
            places = np.asarray(chunk.sequences, np.int64)
            count = 1 if chunk.damage else int(places[-1]) + 1
            times = messages.times[places]
            chunk = replace(
                chunk,
                sequences=messages.sequences[places],
                times=times if len(times) and times.min() >= 0 else None,
            )
            if chunk.damage:
                chunk = replace(chunk, damage=replace(chunk.damage, where=self._where(messages, 0)))
            if not self._landmark or messages.sequences[count - 1] > self._landmark.offset:
                self._landmark = Landmark.last_of(messages[count - 1 : count])
        consumer.use(count)
        self._sequence = consumer.start
        self._end = consumer.after if consumer.at_end else max(consumer.end, consumer.after)
        return chunk

    def _where(self, messages: Messages, place: int) -> str:
        return f"The message at offset {messages.sequences[place]} of partition {self._name}"

    def _pass_damage(
        self, consumer: PartitionConsumer, failure: FetchError, values: Format
    ) -> Chunk:
        """Skips a damaged batch. The client reports its start, and a search finds its end."""
        first = max(failure.offset or 0, self._sequence)

        def is_past(offset: int) -> bool:
            consumer.unassign()
            consumer.seek(self._number, offset)
            try:
                consumer.fetch()
            except FetchError as again:
                if not _is_damage(again):
                    raise
                return again.error.code() != _UNSERVED and (again.offset or 0) > first
            return True

        if is_past(first):  # The batch was only damaged in transit.
            raise FetchError(KafkaError(KafkaError._TRANSPORT, failure.error.str()))
        end, step = self._cluster.latest(self._number), 1
        while first + step < end and not is_past(first + step):
            step *= 2
        unsure = range(first + step // 2 + 1, min(first + step, end))
        after = unsure.start + bisect_left(unsure, True, key=is_past)
        consumer.unassign()
        self._sequence, self._end = after, max(end, after)
        size = re.search(r"(\d+) bytes", failure.error.str())
        damage = Damage(
            f"The batch at offsets {first} to {after - 1} of partition {self._name}",
            self._settings.describe(failure.error),
            rows=after - first if values.one_row_each else None,
            nbytes=int(size[1]) if size else 0,
        )
        return Chunk(damage=damage)

    @contextmanager
    def _consumer(self) -> Iterator[PartitionConsumer]:
        try:
            with self._consumers.lend(self._number) as consumer:
                yield consumer
        except FetchError as failure:
            raise consumer.listener.error(failure.error, f"read partition {self._number}") from None

    def _check_range(self) -> None:
        self._cluster.describe()  # Raises if the topic has been replaced.
        if self._sequence < self._cluster.earliest(self._number):
            raise ExpiredError(f"Offset {self._sequence} is no longer kept.")
        end = self._cluster.latest(self._number, committed=False)
        if self._sequence > end:
            raise SourceError(
                f"The position {self._sequence} is beyond the end ({end}) of partition "
                f"{self._name}. Either offset_info is wrong, or the broker has lost records and "
                f"the log was truncated. {_RECOVERY}"
            )


def _is_damage(failure: FetchError) -> bool:
    return failure.error.code() in (*_UNREADABLE, _UNSERVED) and failure.offset is not None

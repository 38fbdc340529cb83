"""The requests that carry no records: partitions, offsets, commits."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from easyrec_stream.errors import SourceError, TransientError
from easyrec_stream.inputs.kafka.settings import ErrorListener, Settings
from easyrec_stream.storage.retry import StoppedError

_POLL_SECS = 0.05
#: How long a check of the topic's id stays valid. A consumer needs longer than this to reach a
#: topic that was created again: it waits half a second after the error from the deletion.
_CONFIRMED_SECS = 0.25
#: The answer to a look-up by time if no record is that late.
_NO_RECORD = -1


class NoTopicError(SourceError):
    """The topic does not exist."""


class TopicMetadata(NamedTuple):
    partitions: list[int]
    #: Differs if the topic is deleted and created again. Brokers before 2.8 have none.
    id: str | None


class Cluster:
    """Connects on first use. Any thread may use it or close it."""

    def __init__(self, settings: Settings, timeout_secs: float | None = None) -> None:
        self._settings = settings
        self._topic = settings.topic
        self._timeout = timeout_secs or settings.timeout_secs
        self._listener = ErrorListener(settings)
        self._lock = threading.Lock()
        self._admin: AdminClient | None = None
        self._closed = False
        self._seen: TopicMetadata | None = None
        self._confirming = threading.Lock()
        self._confirmed_at = -math.inf

    def describe(self) -> TopicMetadata:
        topics = TopicCollection([self._topic])
        try:
            found = self._request("list the partitions", AdminClient.describe_topics, topics)
        except NoTopicError as error:
            if self._seen:  # A broker that has just started may not know it yet.
                raise TransientError(str(error)) from None
            raise
        except TransientError as error:
            if self._seen:
                raise
            # A listener that expects TLS or a login just closes the connection.
            raise TransientError(f"{error} (are `server` and security.protocol right?)") from None
        has_id = found.topic_id and found.topic_id.get_most_significant_bits()
        partitions = sorted(partition.id for partition in found.partitions)
        seen, now = self._seen, TopicMetadata(partitions, str(found.topic_id) if has_id else None)
        if seen and seen.id and now.id and seen.id != now.id:
            raise SourceError(
                f"Kafka topic {self._topic} was deleted and created again, so the saved positions "
                "do not apply to it. Train into another model_dir, with --fine_tune_checkpoint."
            )
        self._seen = now
        return now

    def confirm_topic(self) -> None:
        """Raises if what has just been fetched may be from a new topic of the same name."""
        fetched_at = time.monotonic()
        with self._confirming:
            if fetched_at > self._confirmed_at + _CONFIRMED_SECS:
                asked_at = time.monotonic()
                self.describe()
                self._confirmed_at = asked_at

    @property
    def interruptions(self) -> int:
        """A count that grows when a connection fails, as it does when the cluster restarts."""
        return self._listener.count

    def may_be_compacted(self) -> bool:
        try:
            return "compact" in (self._topic_settings().get("cleanup.policy") or "compact")
        except TransientError:
            raise
        except SourceError:  # A consumer may lack the right to ask.
            return True

    def retention_secs(self) -> float | None:
        """None if records are not deleted by age."""
        values = self._topic_settings()
        time_ms = int(values.get("retention.ms") or -1)
        deletes = "delete" in (values.get("cleanup.policy") or "delete")
        return time_ms / 1000 if deletes and time_ms >= 0 else None

    def earliest(self, partition: int) -> int:
        return self._offset(partition, OffsetSpec.earliest())

    def latest(self, partition: int, *, committed: bool = True) -> int:
        """The end of the partition; if `committed`, where its first open transaction begins."""
        return self._offset(partition, OffsetSpec.latest(), committed)

    def at_time(self, partition: int, time_ms: int) -> int:
        # Get the end first. Asked for afterwards, it could skip a record that arrived in between.
        end = self.latest(partition)
        found = self._offset(partition, OffsetSpec.for_timestamp(max(time_ms, 0)), least=_NO_RECORD)
        return end if found == _NO_RECORD else found

    def commit(self, sequences: Mapping[int, int]) -> None:
        places = [TopicPartition(self._topic, *each) for each in sequences.items()]
        request = [ConsumerGroupTopicPartitions(self._settings.group, places)]
        done = self._request("commit", AdminClient.alter_consumer_group_offsets, request)
        for place in done.topic_partitions:
            if place.error:
                raise self._listener.error(place.error, "commit")

    def create_topic(self, partitions: int) -> None:
        self._request(
            "create the topic", AdminClient.create_topics, [NewTopic(self._topic, partitions)]
        )

    def close(self) -> None:
        with self._lock:
            # The client has no close method: it ends its threads with its last reference, so
            # none is ever kept in a local variable.
            self._closed, self._admin = True, None

    def _topic_settings(self) -> dict[str, str | None]:
        request = [ConfigResource(ConfigResource.Type.TOPIC, self._topic)]
        found = self._request("read the topic's settings", AdminClient.describe_configs, request)
        return {name: entry.value for name, entry in found.items()}

    def _offset(self, partition: int, spec: Any, committed: bool = True, least: int = 0) -> int:
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        doing = f"look up an offset in partition {partition}"
        request = {TopicPartition(self._topic, partition): spec}
        try:
            found = self._request(doing, AdminClient.list_offsets, request, isolation_level=level)
        except NoTopicError as error:  # The topic was listed, so its leader is just not ready.
            raise TransientError(str(error)) from None
        if found.offset < least:
            # Some clients answer -1001, with no error, while the broker is down.
            no_answer = KafkaError(KafkaError._NO_OFFSET, f"The answer was {found.offset}")
            raise self._listener.error(no_answer, doing)
        return int(found.offset)

    def _request(self, doing: str, method: Callable[..., Any], request: Any, **options: Any) -> Any:
        with self._lock:
            if self._closed:
                raise StoppedError
            if self._admin is None:
                self._admin = self._settings.connect(AdminClient, self._listener, {})
            futures = method(self._admin, request, request_timeout=self._timeout, **options)
        (future,) = futures.values()
        error = self._wait(future)
        if error is None:
            return future.result()
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise NoTopicError(f"Kafka has no topic {self._topic!r}. Check `topic` and `server`.")
        raise self._listener.error(error, doing)

    def _wait(self, future: Future[Any]) -> KafkaError | None:
        deadline = time.monotonic() + self._timeout + 1
        while True:
            done = wait([future], _POLL_SECS).done
            with self._lock:
                if self._admin is None:
                    raise StoppedError
                self._admin.poll(0)
            if done and future.exception() is None:
                return None
            self._listener.check()
            if done:
                error = future.exception()
                return error.args[0] if isinstance(error, KafkaException) else future.result()
            if time.monotonic() > deadline:
                return KafkaError(KafkaError._TIMED_OUT)

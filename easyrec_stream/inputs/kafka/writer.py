"""Writes tables to a Kafka topic, in the form that `KafkaInput` reads."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException, Producer

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.inputs.kafka.cluster import Cluster, NoTopicError
from easyrec_stream.inputs.kafka.settings import ErrorListener, Settings
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.source_pb2 import KafkaServer
from easyrec_stream.rows.dialects import MessageQuoting
from easyrec_stream.storage.retry import Retrier

#: Brokers take a megabyte in a message by default.
_ARROW_BYTES = 512 << 10
_NO_QUOTING = MessageQuoting(DatasetConfig())
_POLL_SECS = 0.1
_REPORT_SECS = 1.0
#: Reported for the messages that were waiting behind the one that failed.
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)
#: The client's exception is wrapped in a SystemError if a report follows it in the same poll.
_FATAL = (KafkaException, SystemError)


class KafkaWriter:
    def __init__(self, source: KafkaServer) -> None:
        if source.value_format in (KafkaServer.CONFLUENT_JSON, KafkaServer.CONFLUENT_AVRO):
            raise ConfigError(
                "produce registers no schemas, so it cannot write Confluent's framing. Use "
                "value_format DELIMITED, JSON or ARROW."
            )
        self._source = source
        self._settings = Settings(source)
        self._cluster = Cluster(self._settings)
        self._listener = ErrorListener(self._settings)
        self._producer: Producer | None = None
        self._failure: KafkaError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cluster.close()
        self._producer = None

    def ensure_topic(self, shards: int = 1) -> list[str]:
        """Creates the topic if it is absent, and gives the ids of its partitions."""
        retrier = Retrier(self._source.max_outage_secs)
        return [str(number) for number in retrier.call(lambda: self._partitions(shards))]

    def write(self, table: pa.Table, shard: str, quoting: MessageQuoting = _NO_QUOTING) -> None:
        """Returns once the broker has all the rows, in order and each once."""
        if self._producer is None:
            timeout_secs = max(self._source.max_outage_secs, self._settings.timeout_secs)
            defaults = {
                "enable.idempotence": True,
                "enable.gapless.guarantee": True,
                "compression.type": "lz4",
                "delivery.report.only.error": True,
                "message.timeout.ms": int(min(timeout_secs, 86_400) * 1000),
            }
            self._producer = self._settings.connect(Producer, self._listener, defaults)
        try:
            for value in encode(table, self._source.value_format, quoting):
                self._send(self._producer, value, int(shard))
            while self._producer.flush(_POLL_SECS):
                self._check()
        except _FATAL as error:
            # A batch that the broker refuses is fatal to the producer. Its reports name the cause.
            with suppress(*_FATAL):
                self._producer.flush(_REPORT_SECS)
            self._failure = self._failure or (error.__cause__ or error).args[0]
        self._check()

    def _partitions(self, shards: int) -> list[int]:
        try:
            return self._cluster.describe().partitions
        except NoTopicError:
            self._cluster.create_topic(shards)
        deadline = time.monotonic() + self._settings.timeout_secs
        while time.monotonic() < deadline:
            try:
                return self._cluster.describe().partitions
            except NoTopicError:  # A broker learns of a new topic a moment after the controller.
                time.sleep(_POLL_SECS)
        raise TransientError(f"Kafka topic {self._source.topic} was created but is not listed")

    def _send(self, producer: Producer, value: bytes, partition: int) -> None:
        while True:
            try:
                producer.produce(self._source.topic, value, None, partition, self._delivered)
                return
            except BufferError:
                producer.poll(_POLL_SECS)
            self._check()

    def _delivered(self, error: KafkaError | None, message: Any) -> None:
        if self._failure is None or self._failure.code() in _PURGED:
            self._failure = error

    def _check(self) -> None:
        self._listener.check()
        if self._failure:
            problem = str(self._listener.error(self._failure, "write")).rstrip(".")
            raise SourceError(f"{problem}. Earlier rows may have been written.")


def encode(table: pa.Table, value_format: int, quoting: MessageQuoting) -> Iterator[bytes]:
    if not len(table):
        return iter([])
    if value_format == KafkaServer.ARROW:
        return _arrow(table)
    if value_format == KafkaServer.JSON:
        rows = table.to_pylist()
        return (json.dumps(row, ensure_ascii=False, default=_as_text).encode() for row in rows)
    texts = [column.cast(pa.string()).fill_null("") for column in table.columns]
    separator = quoting.separator
    for name, text in () if quoting.is_on else zip(table.column_names, texts, strict=True):
        clashing = text.filter(pc.match_substring(text, separator))
        if len(clashing):
            raise SourceError(
                f"Column {name!r} holds {clashing[0].as_py()!r:.60}, which has the separator "
                f"{separator!r} in it. Set another data_config.separator, or value_format: JSON."
            )
    return iter(quoting.joined(texts).cast(pa.binary()).to_pylist())


def _as_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _arrow(table: pa.Table) -> Iterator[bytes]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    if sink.tell() <= _ARROW_BYTES or len(table) == 1:
        yield sink.getvalue().to_pybytes()
    else:
        step = max(len(table) * _ARROW_BYTES // sink.tell() * 9 // 10, 1)
        for start in range(0, len(table), step):
            yield from _arrow(table.slice(start, step))

"""What a careful engineer would write without this package."""

import os
import queue
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import easyrec_stream as es
from benchmarks.measure import Clock, Sample, drain
from benchmarks.workloads import BATCH, BUCKETS, PROJECT, SEPARATOR, Workload


def sdk_baseline(endpoint: str, topic: str, workload: Workload, rows: int) -> Sample:
    """pydatahub with protobuf and lz4, a thread a shard, whole batches into `decode_csv`.

    It keeps no positions, does not shuffle and checks no rows.
    """
    import tensorflow as tf

    from easyrec_stream.tf.features.parser import FeatureParser

    parser = FeatureParser(es.parse_config(workload.datahub_config(endpoint, topic)), "train")
    names = [name for name in parser.fields if name != "label"]
    defaults = [[0.0] if parser.fields[name] == tf.float32 else [""] for name in names]

    def parse(labels: tf.Tensor, lines: tf.Tensor) -> Any:
        columns = tf.io.decode_csv(lines, defaults, SEPARATOR, use_quote_delim=False)
        fields = dict(zip(names, columns, strict=True))
        if workload.tags or workload.sequences:
            return parser.parse(fields | {"label": labels})
        return fields, {"label": labels}

    signature = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.string)
    dataset = tf.data.Dataset.from_generator(
        lambda: _sdk_batches(endpoint, topic, rows), output_signature=signature
    )
    return drain(dataset.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))


def _sdk_batches(endpoint: str, topic: str, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    from datahub import DataHub, DatahubProtocolType
    from datahub.models import CursorType

    def connect() -> DataHub:
        protocol = DatahubProtocolType.PB
        return DataHub("local", "local", endpoint, protocol_type=protocol, user_agent="benchmark")

    def fetch(shard: str) -> None:
        client, left = connect(), rows // len(shards)
        cursor = client.get_cursor(PROJECT, topic, shard, CursorType.OLDEST).cursor
        while left > 0:
            reply = client.get_tuple_records(PROJECT, topic, shard, schema, cursor, 1000)
            cursor, left = reply.next_cursor, left - reply.record_count
            replies.put([record.values for record in reply.records])
        replies.put(None)

    schema = connect().get_topic(PROJECT, topic).record_schema
    shards = [shard.shard_id for shard in connect().list_shard(PROJECT, topic).shards]
    replies: queue.Queue[list[Any] | None] = queue.Queue(16)
    for shard in shards:
        threading.Thread(target=fetch, args=(shard,), daemon=True).start()
    waiting, running = [], len(shards)
    while running:
        reply = replies.get()
        running -= reply is None
        waiting += reply or []
        while len(waiting) >= BATCH or (waiting and not running):
            labels, lines = zip(*waiting[:BATCH], strict=True)
            del waiting[:BATCH]
            yield np.array(labels, np.int32), np.array(lines, object)


def bare_kafka(server: str, topic: str, partitions: int, rows: int) -> Sample:
    """A `consume` loop that does not even look at the messages."""
    clock, consumer, left = Clock(), _consumer(server, topic, partitions), rows
    while left:
        left -= len(consumer.consume(min(left, 1000), 1.0))
    sample = clock.sample(rows)
    consumer.close()
    return sample


def kafka_decode_csv(
    server: str, topic: str, partitions: int, rows: int, workload: Workload
) -> Sample:
    """The same loop, with whole batches into `decode_csv`. It shows what tensors alone cost."""
    import tensorflow as tf

    def batches() -> Iterator[np.ndarray]:
        consumer, left = _consumer(server, topic, partitions), rows
        while left:
            values = [message.value() for message in consumer.consume(min(left, BATCH), 1.0)]
            left -= len(values)
            yield np.array(values, object)
        consumer.close()

    lines = tf.data.Dataset.from_generator(
        batches, output_signature=tf.TensorSpec([None], tf.string)
    )
    return _drain_lines(lines.prefetch(2), workload, SEPARATOR)


def _consumer(server: str, topic: str, partitions: int) -> Any:
    from confluent_kafka import Consumer, TopicPartition

    # With the default of a second, a full local queue stalls the loop.
    settings = {"group.id": "benchmark", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": server, **settings})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
    return consumer


def polars_hashed(path: Path, workload: Workload) -> Sample:
    """polars on one thread, from a CSV or Parquet file to hashed ids and float32 numbers.

    It uses its own hash. It keeps no positions, does not shuffle and checks no rows.
    """
    os.environ["POLARS_MAX_THREADS"] = "1"
    import polars as pl

    numbers = [f"n{number + 1}" for number in range(workload.numbers)]
    ids = [f"c{number + 1}" for number in range(workload.ids)]
    clock, is_parquet = Clock(), path.suffix == ".parquet"
    if is_parquet:
        frame = pl.scan_parquet(path)
    else:
        types = dict.fromkeys(numbers, pl.Float32) | dict.fromkeys(ids, pl.String)
        frame = pl.scan_csv(path, has_header=False, schema={"label": pl.Int32} | types)
    encoded = frame.select("label", pl.col(numbers).cast(pl.Float32), pl.col(ids).hash() % BUCKETS)
    # Each format is collected in the way that costs polars the least.
    parts = [encoded.collect(engine="streaming")] if is_parquet else encoded.collect_batches()
    return clock.sample(sum(map(len, parts)))


def text_lines(path: str, workload: Workload) -> Sample:
    import tensorflow as tf

    lines = tf.data.TextLineDataset(path, buffer_size=1 << 22).batch(BATCH)
    return _drain_lines(lines, workload, ",")


def _drain_lines(lines: Any, workload: Workload, separator: str) -> Sample:
    import tensorflow as tf

    defaults = [[0]] + [[0.0]] * workload.numbers + [[""]] * workload.ids

    def parse(lines: tf.Tensor) -> Any:
        label, *fields = tf.io.decode_csv(lines, defaults, separator)
        return {f"f{number}": field for number, field in enumerate(fields)}, {"label": label}

    return drain(lines.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))

"""Converts records for a read with another protocol than they were written with."""

import logging
import struct
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from easyrec_stream.inputs.datahub import avro_rows, binary_rows, wire
from easyrec_stream.inputs.datahub.batches import StoredBatch, open_batch
from easyrec_stream.inputs.datahub.binary_rows import SLOT_TYPES
from easyrec_stream.inputs.datahub.schema import BLOB_SCHEMA, TopicColumn, TopicSchema
from easyrec_stream.localhub.errors import invalid
from easyrec_stream.localhub.records import Values, values_of
from easyrec_stream.localhub.schema import as_text
from easyrec_stream.localhub.topic import HubTopic, TopicInfo
from easyrec_stream.protos import datahub_pb2 as pb

log = logging.getLogger(__name__)

_DAMAGE = (ValueError, LookupError, OverflowError, struct.error)


def across_protocols(topic: HubTopic, entries: bytes, batches: bool) -> tuple[bytes, int]:
    """Stored entries as the other protocol's, and how many that makes. Attributes are left out."""
    answer = topic.quirks.cross_protocol
    if answer == "refuse":
        written, use = ("as batches", "the batch protocol") if batches else ("singly", "protobuf")
        raise invalid(f"These records were written {written}. Read them with {use}.")
    reply: pb.ReadReply | pb.BatchReadReply
    if batches:
        reply = pb.ReadReply()
        for batch in pb.BatchReadReply.FromString(entries).records:
            for row in _rows(batch.data, topic.info) if answer == "convert" else [[batch.data]]:
                data = pb.Data(fields=[pb.Field(value=value) for value in row])
                reply.records.add(data=data, **_stamp_of(batch))
    else:
        reply = pb.BatchReadReply()
        for record in pb.ReadReply.FromString(entries).records:
            converted = _batch(values_of(record), topic.info) if answer == "convert" else None
            reply.records.add(
                data=converted or record.data.SerializeToString(), **_stamp_of(record)
            )
    return reply.SerializeToString(), len(reply.records)


def _stamp_of(record: pb.Record | pb.BatchRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in ("cursor", "next_cursor", "sequence", "time")}


def _schema(info: TopicInfo, version: int) -> TopicSchema:
    if info.columns is None:
        return BLOB_SCHEMA
    if (columns := info.schemas[version]) is None:
        raise LookupError(f"schema version {version} was deleted")
    return tuple(TopicColumn(each["name"], each["type"], not each["notnull"]) for each in columns)


def _rows(data: bytes, info: TopicInfo) -> list[Values]:
    try:
        groups = _decode(open_batch(data).decompressed(wire.MAX_REPLY_BYTES), info)
        return [row for columns in groups for row in zip(*map(_texts, columns), strict=True)]
    except _DAMAGE as error:
        log.warning("A batch is served as stored, since it cannot be converted: %r", error)
        return [[data]]


def _decode(batch: StoredBatch, info: TopicInfo) -> Iterator[list[pa.Array]]:
    """Yields the columns of each run of rows that share a schema."""
    if batch.avro:
        schema = _schema(info, batch.schema_version)
        count, rows = avro_rows.split_rows(batch, schema)
        yield avro_rows.read_columns(rows, schema, range(count))
        return
    for (version, count), run in groupby(binary_rows.split_rows(batch), lambda row: row[:2]):
        stored, schema = [row for _, _, row in run], _schema(info, version)
        count = count or binary_rows.count_fields(stored[0], schema) or len(schema)
        columns, damaged = binary_rows.read_columns(stored, count, schema, range(count))
        if damaged.any():
            raise ValueError("a row's text lies outside the row")
        yield columns


def _texts(column: pa.Array) -> list[bytes | None]:
    # As a Python float, a FLOAT of 0.1 would be written with further digits.
    is_float = column.type == pa.float32()
    return [as_text(np.float32(v) if is_float and v is not None else v) for v in column.to_pylist()]


def _batch(values: Values, info: TopicInfo) -> bytes | None:
    """A batch of one binary row; None if the values do not fit the topic's schema."""
    kinds = [each["type"] for each in info.columns] if info.columns else ["STRING"]
    values = [*values, *[None] * (len(kinds) - len(values))]
    present = sum(1 << place for place, value in enumerate(values) if value is not None)
    head = struct.pack("<I", len(values)) + present.to_bytes((len(values) + 63) // 64 * 8, "little")
    slots, strings = b"", b""
    try:
        version = info.schemas.index(info.columns) if info.columns else -1
        for value, kind in zip(values, kinds, strict=True):
            if value is None or kind in SLOT_TYPES:
                slots += _fixed_slot(value, kind).ljust(8, b"\0")
            elif len(value) < 8:
                slots += value.ljust(7, b"\0") + bytes([len(value) | 0x80])
            else:
                slots += struct.pack("<II", len(value), len(head) + 8 * len(values) + len(strings))
                strings += value + bytes(-len(value) % 8)
    except _DAMAGE as error:
        log.warning("A record is served as stored, since it cannot be converted: %r", error)
        return None
    end = 16 + len(head) + len(slots) + len(strings)
    row = struct.pack("<iiII", 0, version, end + 4, end) + head + slots + strings + bytes(4)
    crc = google_crc32c.value(row)
    return struct.pack("<4s4IHI", wire.MAGIC, 0, 26 + len(row), len(row), crc, 8, 1) + row


def _fixed_slot(value: bytes | None, kind: str) -> bytes:
    if value is None:
        return b""
    if kind == "BOOLEAN":
        return bytes([{b"true": 1, b"1": 1, b"false": 0, b"0": 0}[value.lower()]])
    if kind in ("FLOAT", "DOUBLE"):
        return struct.pack("<f" if kind == "FLOAT" else "<d", float(value))
    return struct.pack("<q", int(value))

"""Cuts the reply to a read into records, in any protocol, and protobuf records into columns."""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core
from easyrec_stream.inputs.datahub.records import Records
from easyrec_stream.protos.datahub_pb2 import BatchRecord, Data, ReadReply, Record


@dataclass(slots=True)
class Page:
    #: PROTOBUF, BATCH or JSON; it says what `records` holds.
    protocol: str
    records: Records | list[Any]
    sequences: Int64s
    times: Int64s
    next_cursor: str
    #: The sequence and time of the shard's newest record, if the reply has them.
    latest_sequence: int | None = None
    latest_time: int | None = None
    #: About how many bytes it takes in memory, where known.
    size: int = 0
    #: It holds as many records as were asked for.
    full: bool = False

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, part: slice) -> "Page":
        return self.with_records(self.records[part], self.sequences[part], self.times[part])

    def with_records(
        self, records: Records | list[Any], sequences: Int64s, times: Int64s
    ) -> "Page":
        reply = self.next_cursor, self.latest_sequence, self.latest_time, self.size, self.full
        return Page(self.protocol, records, sequences, times, *reply)

    def index(self, sequence: int) -> int:
        """How many of its records come before `sequence`."""
        return bisect_left(self.sequences, sequence)


def concat(pages: Sequence[Page]) -> Page:
    """The records of all the pages, with the last one's cursor and other details."""
    records = reduce(operator.add, (page.records for page in pages))
    # Joining bytes keeps the GIL, which np.concatenate would release.
    sequences = np.frombuffer(b"".join(page.sequences.data for page in pages), np.int64)
    times = np.frombuffer(b"".join(page.times.data for page in pages), np.int64)
    return pages[-1].with_records(records, sequences, times)


def json_page(reply: dict[str, Any], size: int = 0) -> Page:
    records = reply.get("Records") or []
    sequences = [
        record["Sequence"] if "Sequence" in record else reply["StartSeq"] + place
        for place, record in enumerate(records)
    ]
    latest, latest_time = reply.get("LatestSeq"), reply.get("LatestTime")
    return Page(
        "JSON",
        [record.get("Data") for record in records],
        np.array(sequences, np.int64),
        np.array([record["SystemTime"] for record in records], np.int64),
        str(reply["NextCursor"] or ""),
        None if latest is None else int(latest),
        None if latest_time is None else int(latest_time),
        size,
    )


def binary_page(protocol: str, payload: bytes | memoryview) -> Page:
    record = BatchRecord if protocol == "BATCH" else Record
    numbers = record.SEQUENCE_FIELD_NUMBER, record.TIME_FIELD_NUMBER, record.DATA_FIELD_NUMBER
    data = np.frombuffer(payload, np.uint8)
    head, spans, sequences, times = core.read_reply(data, *numbers)
    # Apart from their records, the replies of the two protocols have the same fields.
    reply = ReadReply.FromString(bytes(head))
    return Page(
        protocol,
        Records([(data, np.frombuffer(spans, np.int64).reshape(-1, 2))]),
        np.frombuffer(sequences, np.int64),
        np.frombuffer(times, np.int64),
        reply.next_cursor,
        reply.latest_sequence if reply.HasField("latest_sequence") else None,
        reply.latest_time if reply.HasField("latest_time") else None,
        len(payload),
    )


def read_columns(
    records: Records | list[bytes], places: Sequence[int], malformed: list[int]
) -> list[pa.Array]:
    """The fields at `places`, as binary arrays. Null is NULL, or a record too short to have it.

    The numbers of records that cannot be parsed are appended to `malformed`.
    """
    distinct = tuple(set(places))
    batch, broken = core.read_fields(
        Records.of(records).pieces, distinct, _binary_schema(len(distinct))
    )
    malformed += np.frombuffer(broken, np.int64).tolist()
    by_place = dict(zip(distinct, batch.columns, strict=True))
    return [by_place[place] for place in places]


@cache
def _binary_schema(width: int) -> pa.Schema:
    return pa.schema([("", pa.binary())] * width)


def is_record(data: bytes) -> bool:
    """Whether it is a `Data` message and nothing else."""
    try:
        message = Data.FromString(data)
    except DecodeError:
        return False
    message.DiscardUnknownFields()
    return bool(data) and message.SerializeToString() == data

"""Writes rows to a DataHub topic.

DataHub cannot recognise a repeated write. So a request is sent again only when the service
certainly did not store it; otherwise `UncertainWriteError` leaves the choice to the caller.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.names import find_columns
from easyrec_stream.errors import ConfigError, SourceError, TransientError, suggest
from easyrec_stream.inputs.datahub.client import BUSY, BusyError, RefusedError
from easyrec_stream.inputs.datahub.schema import TYPES, TopicDescription
from easyrec_stream.inputs.datahub.service import Service
from easyrec_stream.inputs.datahub.transport import UnreachableError
from easyrec_stream.inputs.datahub.wire import PROTOBUF, varint
from easyrec_stream.protos.datahub_pb2 import WriteReply
from easyrec_stream.protos.source_pb2 import DatahubServer
from easyrec_stream.storage.retry import Retrier

T = TypeVar("T")

# The service takes 10,000 records and 4 MB a request, and 5 MB a second for each shard.
_MAX_RECORDS = 10_000
_MAX_BYTES = 3_900_000
_RECORD_OVERHEAD = 24
_NOT_STORED_YET = BUSY | {"InvalidShardOperation", "NoSuchShard"}


class UncertainWriteError(SourceError):
    """A request failed in a way that leaves open whether its records were stored."""


@dataclass(frozen=True)
class WriteFailure:
    """A row that the service did not take, by its place in what was given to `write`."""

    row: int
    code: str
    message: str


class TopicWriter:
    """For one thread."""

    def __init__(self, source: DatahubServer) -> None:
        self._service = Service(source)
        self._retrier = Retrier(source.max_outage_secs)
        self._description: TopicDescription | None = None
        self._shards: list[str] = []
        self._turn = 0
        #: Records that the service has confirmed.
        self.written = 0

    def __enter__(self) -> "TopicWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._service.close()

    def describe(self) -> TopicDescription:
        if self._description is None:
            self._description = self._retrying(self._service.describe)
        return self._description

    def create(
        self, schema: Mapping[str, str] | None, shards: int = 1, lifecycle_days: int = 7
    ) -> bool:
        """Creates the project and topic (BLOB if `schema` is None); False if the topic exists."""
        request = {"ShardCount": shards, "Lifecycle": lifecycle_days, "RecordType": "BLOB"}
        if schema is not None:
            for name, kind in schema.items():
                if kind.upper() not in TYPES:
                    raise ConfigError(
                        f"The type {kind!r} of column {name!r} is not one of {', '.join(TYPES)}."
                    )
            fields = [{"name": name, "type": kind.upper()} for name, kind in schema.items()]
            request |= {"RecordType": "TUPLE", "RecordSchema": json.dumps({"fields": fields})}
        try:
            self.describe()
            return False
        except RefusedError as error:
            if error.code == "NoSuchProject":
                self._create(self._service.project_path, {})
            elif error.code not in ("NoSuchTopic", "ResourceNotFound"):
                raise
        return self._create(self._service.topic_path, request)

    def shards(self) -> list[str]:
        """The ids of the active shards."""
        return self._retrying(self._active_shards)

    def write(
        self, rows: pa.Table | pa.Array | pa.ChunkedArray, shard: str | None = None
    ) -> list[WriteFailure]:
        """Writes a table to a TUPLE topic, or an array of blobs; returns the rows refused.

        Columns are matched by name, and those that the table lacks are NULL. Rows go to `shard`
        while it is active, and else to the active shards in turn.
        """
        records = _encode(self._columns(rows))
        sizes = pc.binary_length(records).to_numpy().astype(np.int64) + _RECORD_OVERHEAD
        totals = sizes.cumsum()
        failures: list[WriteFailure] = []
        first = 0
        while first < len(records):
            fitting = int(totals.searchsorted(totals[first] - sizes[first] + _MAX_BYTES, "right"))
            if fitting == first:
                message = f"The record has {sizes[first]:,} bytes; a request holds {_MAX_BYTES:,}."
                failures.append(WriteFailure(first, "RecordTooLarge", message))
                first += 1
                continue
            end = min(fitting, first + _MAX_RECORDS)
            failures += self._write_request(records, np.arange(first, end), shard)
            first = end
        return sorted(failures, key=lambda failure: failure.row)

    def _create(self, path: str, request: Mapping[str, object]) -> bool:
        try:
            self._retrying(
                lambda: self._service.call(path, {**request, "Comment": "easyrec-stream"})
            )
        except RefusedError as error:
            if not error.code.endswith("AlreadyExist"):
                raise
            return False
        return True

    def _columns(self, rows: pa.Table | pa.Array | pa.ChunkedArray) -> list[pa.Array]:
        description, topic = self.describe(), self._service.name
        if description.blob == isinstance(rows, pa.Table):
            takes = "blobs, not columns" if description.blob else "columns, not blobs"
            raise ConfigError(f"The topic {topic} takes {takes}. Write to another topic.")
        if description.blob:
            return [_as_bytes(rows)]
        names = [column.name for column in description.schema]
        given: dict[str, pa.Array] = {}
        found = find_columns(topic, names, rows.column_names, share=True)
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            if name not in found:
                raise ConfigError(
                    f"The topic {topic} has no column {name!r}.{suggest(name, names)}"
                )
            if names[found[name]] in given:
                raise ConfigError(f"The column {name!r} is given twice; DataHub ignores case.")
            given[names[found[name]]] = _as_bytes(values)
        return [given.get(name, pa.nulls(len(rows), pa.large_binary())) for name in names]

    def _write_request(
        self, records: pa.Array, rows: Int64s, shard: str | None
    ) -> list[WriteFailure]:
        failures: list[WriteFailure] = []

        def attempt() -> None:
            nonlocal rows
            unstored = self._send(records, rows, shard)
            self.written += len(rows) - len(unstored)
            again = [failure for failure in unstored if failure.code in _NOT_STORED_YET]
            failures.extend(f for f in unstored if f.code not in _NOT_STORED_YET)
            rows = np.array(sorted(failure.row for failure in again), np.int64)
            if again:
                self._shards = []
                raise BusyError(f"DataHub answered {again[0].code}: {again[0].message}")

        self._retrying(attempt)
        return failures

    def _active_shards(self) -> list[str]:
        if not self._shards:
            states = self._service.shard_states()
            self._shards = [shard for shard, state in states.items() if state == "ACTIVE"]
            if not self._shards:
                raise BusyError(f"The topic {self._service.name} has no active shard.")
        return self._shards

    def _send(self, records: pa.Array, rows: Int64s, shard: str | None) -> list[WriteFailure]:
        service, active = self._service, self._active_shards()
        targets = [shard] if shard in active else active
        turns = (np.arange(len(rows)) + self._turn) % len(targets)
        shards = _delimited(1, pa.array(targets, pa.large_binary())).take(turns)
        payload = b"".join(_delimited(1, _join(shards, records.take(rows))).to_pylist())
        try:
            content = service.call_binary(f"{service.topic_path}/shards", "pub", PROTOBUF, payload)
            with service.parsing():
                reply = WriteReply.FromString(bytes(content))
                failed = {int(rows[failure.index]): failure for failure in reply.failures}
                if len(failed) != reply.failed_count:
                    raise ValueError("it does not list each failed record")
        except (BusyError, UnreachableError):
            raise
        except TransientError as error:
            raise UncertainWriteError(
                f"{error} The {len(rows):,} records of that request may or may not be in the "
                f"topic, after {self.written:,} that are. They were not sent again, since that "
                "could store them twice."
            ) from None
        self._turn += len(rows)
        return [
            WriteFailure(row, service.quote(f.error_code), service.quote(f.error_message))
            for row, f in failed.items()
        ]

    def _retrying(self, action: Callable[[], T]) -> T:
        try:
            return self._retrier.call(action)
        except SourceError as error:
            if not isinstance(error.__cause__, TransientError):
                raise
            raise SourceError(f"{error} {self.written:,} records were written.") from None


def _as_bytes(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if values.type not in (pa.binary(), pa.large_binary()):
        values = values.cast(pa.large_string())
    values = values.cast(pa.large_binary())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _encode(columns: list[pa.Array]) -> pa.Array:
    """Each row as the `data` field of a protobuf record."""
    fields = [_delimited(1, _delimited(1, column).fill_null(b"")) for column in columns]
    return _delimited(9, _join(*fields))


def _delimited(number: int, values: pa.Array) -> pa.Array:
    """Each value behind the tag and length of protobuf field `number`; null stays null."""
    lengths = pc.binary_length(values).dictionary_encode()
    heads = [bytes([number << 3 | 2]) + varint(size) for size in lengths.dictionary.to_pylist()]
    return _join(pa.array(heads, pa.large_binary()).take(lengths.indices), values)


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))

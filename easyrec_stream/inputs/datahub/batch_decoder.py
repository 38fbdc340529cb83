"""Gathers the rows of several batches into one chunk."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream.errors import suggest
from easyrec_stream.inputs.datahub import avro_rows, binary_rows, sizes
from easyrec_stream.inputs.datahub.batches import (
    MiscountError,
    SchemaMismatchError,
    StoredBatch,
    open_batch,
)
from easyrec_stream.inputs.datahub.layout import TopicLayout
from easyrec_stream.inputs.datahub.schema import TopicSchema, places
from easyrec_stream.inputs.datahub.spelling import as_text, for_field, lost_digit_faults
from easyrec_stream.inputs.datahub.wire import TooLargeError, WireError
from easyrec_stream.rows.absent import ABSENT
from easyrec_stream.rows.chunk import Damage, Fault, add_fault
from easyrec_stream.stream.budget import Budget

_DAMAGED = "damaged batch"
_MISMATCH = "batch does not fit the schema"
_CHUNK_ROWS = 2048
#: The memory of a row's own Python objects during decoding, as a number of values.
_ROW_VALUES = 10


@dataclass
class _RowGroup:
    """Rows with the same encoding and schema, and their indexes in the chunk."""

    rows: list[Any] = field(default_factory=list)
    places: list[int] = field(default_factory=list)


class BatchDecoder:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.row_counts: list[int] = []
        self.faults: dict[int, Fault] = {}
        self._groups: dict[tuple[bool, TopicSchema, int], _RowGroup] = defaultdict(_RowGroup)
        self._rows = 0
        self._bytes = 0

    @property
    def full(self) -> bool:
        most_bytes = sizes.page_bytes(self._budget, "PROTOBUF")
        return self._rows >= _CHUNK_ROWS or self._bytes >= most_bytes

    def add(self, data: bytes, layout: TopicLayout, fresh: bool) -> Damage | None:
        """Adds the batch's rows, or returns the damage, whose `where` the caller fills in.

        If the rows do not fit a `layout` that is not `fresh`, it raises `SchemaMismatchError`.
        """
        count = None
        try:
            batch = open_batch(data)
            count = batch.row_count
            batch = batch.decompressed(sizes.record_bytes(self._budget))
            # Avro rows are parsed whole. Of binary rows, only the wanted columns are parsed.
            parsed = layout.schema(batch.schema_version) if batch.avro else None
            values = count * (max(len(parsed or ()), len(layout.wanted)) + _ROW_VALUES)
            if values > (most := sizes.batch_values(self._budget)):
                raise TooLargeError(values, most, "values")
            self._bytes += max(len(batch.body), values * sizes.VALUE_BYTES)
            if batch.avro:
                self._add_avro(batch, data, layout, fresh)
            else:
                self._add_binary(batch, layout, fresh)
        except WireError as error:
            if (is_mismatch := isinstance(error, SchemaMismatchError)) and not fresh:
                raise
            if isinstance(error, TooLargeError):
                return Damage("", f"{error} {sizes.ADVICE}", count, len(data))
            if isinstance(error, MiscountError) or not count:
                return Damage("", str(error), None, len(data))
            if count > 1:
                return Damage("", str(error), count, len(data))
            self.faults[self._rows] = Fault(_MISMATCH if is_mismatch else _DAMAGED, data)
            self._bytes += len(data)
        self.row_counts.append(count)
        self._rows += count
        return None

    def columns(self, layout: TopicLayout) -> list[pa.Array]:
        """The wanted columns. A row that cannot be decoded has nulls, and an entry in `faults`."""
        parts = [self._decode(*key, group, layout) for key, group in self._groups.items()]
        if not parts:
            return [pa.nulls(self._rows, pa.binary()) for _ in layout.wanted]
        if len(parts) == 1 and not self.faults:
            return parts[0]
        order = np.full(self._rows, -1)
        taken = np.concatenate([group.places for group in self._groups.values()])
        order[taken] = np.arange(len(taken))
        picks = pa.array(order, mask=order < 0)
        return [_concatenated(pieces).take(picks) for pieces in zip(*parts, strict=True)]

    def _add_avro(self, batch: StoredBatch, data: bytes, layout: TopicLayout, fresh: bool) -> None:
        schema = _schema(layout, batch.schema_version, batch.column_count or 0, fresh)
        count = 0
        rows: list[Any] = [data] + [b""] * (batch.row_count - 1)
        if schema:
            count, rows = avro_rows.split_rows(batch, schema)
        group = self._groups[True, schema, count]
        group.rows += rows
        group.places += range(self._rows, self._rows + len(rows))

    def _add_binary(self, batch: StoredBatch, layout: TopicLayout, fresh: bool) -> None:
        by_shape: dict[tuple[int, int], _RowGroup] = defaultdict(_RowGroup)
        for place, (version, count, row) in enumerate(binary_rows.split_rows(batch), self._rows):
            group = by_shape[version, count]
            group.rows.append(row)
            group.places.append(place)
        shapes = [_shape(layout, *key, new.rows, fresh) for key, new in by_shape.items()]
        for (schema, count), new in zip(shapes, by_shape.values(), strict=True):
            group = self._groups[False, schema, count]
            group.rows += new.rows
            group.places += new.places

    def _decode(
        self, avro: bool, schema: TopicSchema, count: int, group: _RowGroup, layout: TopicLayout
    ) -> list[pa.Array]:
        wanted = places(schema, layout.wanted)
        stored = sorted({place for place in wanted if place is not None and place < count})
        typed: list[pa.Array] = []
        if all(place is None for place in wanted):
            reason = "unrelated schema version" if schema else "unknown schema version"
            for place, row in zip(group.places, group.rows, strict=True):
                self.faults[place] = Fault(reason, _content(row, schema))
        elif avro:
            typed = avro_rows.read_columns(group.rows, schema, stored)
        else:
            typed, damaged = binary_rows.read_columns(group.rows, count, schema, stored)
            for row in np.flatnonzero(damaged):
                self.faults[group.places[row]] = Fault(_DAMAGED, group.rows[row])
        by_place = dict(zip(stored, typed, strict=True))
        columns: list[pa.Array] = []
        lacking: list[str] = []
        for at, column in zip(wanted, layout.wanted, strict=True):
            if at is None and not column.may_be_absent:
                lacking.append(column.name)
            if at is None or at >= count:
                columns.append(pa.nulls(len(group.rows), pa.binary()))
                continue
            columns.append(for_field(by_place[at], schema[at].type, column.input_type))
            for index, fault in lost_digit_faults(columns[-1], schema[at].type, column).items():
                add_fault(self.faults, group.places[index], fault)
        if lacking:
            unread = [column.name for at, column in enumerate(schema) if at not in wanted]
            advice = suggest(lacking[0], unread).strip()
            fault = Fault(ABSENT, field=lacking[0], advice=advice, only_in=tuple(lacking))
            for place in group.places:
                add_fault(self.faults, place, fault)
        return columns


def _concatenated(pieces: Sequence[pa.Array]) -> pa.Array:
    """A column that has different types in different schema versions becomes text."""
    if len({piece.type for piece in pieces}) > 1:
        pieces = [as_text(piece) for piece in pieces]
    return pa.concat_arrays(pieces)


def _schema(layout: TopicLayout, version: int, column_count: int, fresh: bool) -> TopicSchema:
    """The schema of this version, which is empty if the version is unknown."""
    schema = layout.schema(version) or ()
    needs_registry = version > 0 and not layout.asked_registry
    if not fresh and (needs_registry or not schema or column_count > len(schema)):
        raise SchemaMismatchError
    return schema


def _shape(
    layout: TopicLayout, version: int, count: int, rows: list[bytes], fresh: bool
) -> tuple[TopicSchema, int]:
    """The schema and the field count of binary rows that declare this version and count."""
    schema = _schema(layout, version, count, fresh)
    if schema and not count:
        count = binary_rows.count_fields(rows[0], schema) or 0
        if not 0 < count <= len(schema) or not binary_rows.holds(min(rows, key=len), count):
            raise SchemaMismatchError
    return schema, count


def _content(row: bytes | dict[str, Any], schema: TopicSchema) -> bytes:
    if isinstance(row, bytes):
        return row
    return repr({column.name: row.get(f"c{i}") for i, column in enumerate(schema)}).encode()

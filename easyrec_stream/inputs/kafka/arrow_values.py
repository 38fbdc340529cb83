"""Values that are Arrow IPC streams or files, each with any number of rows."""

import logging
import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import contiguous
from easyrec_stream.columns.names import column_routes, loose
from easyrec_stream.columns.values import convert, member
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.kafka.arrow_sizes import (
    FILE_MAGIC,
    decoded_size,
    ipc_messages,
    may_repeat,
    repeated_bytes,
)
from easyrec_stream.inputs.kafka.formats import TOMBSTONE, Format
from easyrec_stream.inputs.kafka.registry import UNDECLARED, schema_id
from easyrec_stream.rows.chunk import Chunk, Damage, Fault
from easyrec_stream.rows.once import WarnOnce
from easyrec_stream.rows.schema import Field, Schema
from easyrec_stream.rows.typed_columns import ShapeError, flattened
from easyrec_stream.stream.budget import DECODING_FACTOR, Budget

log = logging.getLogger(__name__)

_BYTES = {pa.string().id: pa.binary(), pa.large_string().id: pa.large_binary()}
#: The smallest limit for a decompressed message, however small the buffer is.
_MIN_LIMIT = 8 << 20
#: For a rejected message with more rows than this, the dead letters keep it whole, not by row.
_MAX_CONTENTS = 4096


class _Layout(NamedTuple):
    """What is worked out once for all the messages that have one schema."""

    schema: pa.Schema
    #: The columns whose rows may share values.
    repeating: list[int]
    #: Where each wanted column is, or None until a message has been matched to the config.
    places: dict[str, int] | None = None
    #: The schema as the streams encode it, if their batches can be read without the rest.
    header: bytes | None = None
    #: The schema for reading those batches. Its text is bytes, since each row is checked later.
    batch_schema: pa.Schema | None = None


class _MessageRows(NamedTuple):
    """The rows of one message."""

    table: pa.Table
    nbytes: int = 0
    #: If it is rejected, one for each row.
    faults: Sequence[Fault] = ()
    #: The rule that filters it.
    rule: str | None = None
    #: Where each wanted column is in `table`. None if the rows are blank.
    places: dict[str, int] | None = None

    def can_join(self, other: "_MessageRows") -> bool:
        return self.places is other.places and self.table.schema == other.table.schema


class _ColumnMismatchError(Exception):
    """A message's columns do not fit the config. Its arguments are the reason and the advice."""


class ArrowValues(Format):
    one_row_each = False

    def __init__(self, schema: Schema, topic: str, budget: Budget) -> None:
        super().__init__(schema, topic, budget)
        self._limit = max(budget.queue_bytes // DECODING_FACTOR, _MIN_LIMIT)
        self._layout: _Layout | None = None
        self._warn_once = WarnOnce(log)

    def __call__(self, values: list[bytes | None]) -> Chunk:
        parts: list[_MessageRows] = []
        nbytes = 0
        for part in map(self._part, values):
            if isinstance(part, Damage):
                return self._chunk(parts) if parts else Chunk(damage=part)
            if parts and not part.can_join(parts[0]):
                break
            parts.append(part)
            if (nbytes := nbytes + part.nbytes) >= self._budget.fetch_bytes:
                break
        return self._chunk(parts)

    def _part(self, value: bytes | None) -> _MessageRows | Damage:
        if value is None:
            return _MessageRows(self._blank(1), rule=TOMBSTONE)
        try:
            messages = ipc_messages(value)
            rows, nbytes = decoded_size(messages)
            nbytes += rows * self._row_bytes
            if nbytes <= self._limit:
                table = _validated(self._parse(value, messages))
                layout = self._layout_of(table.schema)
                for place in layout.repeating:
                    nbytes += sum(map(repeated_bytes, table.column(place).chunks))
        except (pa.ArrowException, OSError, EOFError, ValueError, OverflowError, struct.error):
            hint = "" if schema_id(value) is None else f" ({UNDECLARED})"
            return Damage("", f"it is not valid Arrow IPC{hint}", nbytes=len(value))
        if nbytes > self._limit:
            why = (
                f"it decodes to {nbytes >> 20:,} MB, and the limit for one message is "
                f"{self._limit >> 20:,} MB (a larger buffer_size_mb raises the limit)"
            )
            return Damage("", why, rows, len(value))
        if not len(table):
            return _MessageRows(self._blank(1), rule="empty message")
        try:
            if layout.places is None:
                places = self._match(self._with_paths(table))
                layout = self._layout = _with_header(layout._replace(places=places), messages)
        except _ColumnMismatchError as error:
            # Stopping would leave the job stuck at this message, after every restart too. Its
            # rows count one by one, so that max_bad_record_ratio still stops a lasting change.
            reason, advice = error.args
            self._warn_once(reason, f"Rejecting the rows of some messages: {advice}")
            return _MessageRows(self._blank(len(table)), nbytes, _faults(reason, table, value))
        return _MessageRows(table, nbytes, places=layout.places)

    def _parse(self, value: bytes, messages: list[pa.ipc.Message]) -> pa.Table:
        if value.startswith(FILE_MAGIC):
            return pa.ipc.open_file(value).read_all()
        known = self._layout
        if known and messages and messages[0].metadata.to_pybytes() == known.header:
            # Parsing the schema again would cost more than reading a few hundred rows.
            batches = [pa.ipc.read_record_batch(each, known.batch_schema) for each in messages[1:]]
            return pa.Table.from_batches(batches, known.batch_schema)
        return pa.ipc.open_stream(value).read_all()

    def _layout_of(self, schema: pa.Schema) -> _Layout:
        if (known := self._layout) and schema in (known.batch_schema, known.schema):
            return known
        _ = schema.names  # Raises if a name is not UTF-8.
        return _Layout(
            schema, [place for place, kind in enumerate(schema.types) if may_repeat(kind)]
        )

    def _chunk(self, parts: list[_MessageRows]) -> Chunk:
        """Joins messages of one layout first, since each call for a column has a fixed cost."""
        sizes = [len(part.table) for part in parts]
        faults: dict[int, Fault] = {}
        filtered = {}
        for part, end in zip(parts, accumulate(sizes), strict=True):
            faults.update(enumerate(part.faults, end - len(part.table)))
            if part.rule:
                filtered[end - 1] = part.rule
        table = pa.concat_tables(part.table for part in parts)
        if places := parts[0].places:
            table = self._with_paths(table).select(places.values()).rename_columns(list(places))
            if any(map(pa.types.is_dictionary, table.schema.types)):
                table = pa.table(list(map(_plain, table.columns)), table.column_names)
            table = table.combine_chunks()
        messages = np.repeat(np.arange(len(parts)), sizes)
        return Chunk(table, messages, faults=faults, filtered=filtered)

    def _with_paths(self, table: pa.Table) -> pa.Table:
        """Gives the members of structs that may be wanted a column of their own."""
        if any(map(pa.types.is_struct, table.schema.types)):
            for name, *inner in column_routes(table.schema, self._schema.columns):
                # Two columns or members of one name give no path, so their rows are rejected.
                with suppress(KeyError, pa.ArrowInvalid):
                    if inner:
                        path = ".".join([name, *inner])
                        table = table.append_column(path, member(table[name], inner))
        return table

    def _match(self, table: pa.Table) -> dict[str, int]:
        try:
            places = self._schema.match(table.column_names, self._topic)
        except ConfigError as error:
            raise _ColumnMismatchError(
                self._mismatch_reason(table.column_names), str(error)
            ) from None
        plain = {field.name: field for field in self._schema.plain}
        for name, at in places.items():
            if why := _type_problem(table.column(at), plain.get(name)):
                raise _ColumnMismatchError(
                    f"wrong type of column {name}",
                    f"Column {name!r} of {self._topic} holds {table.column(at).type}, which its "
                    f"input field cannot take. {why}",
                )
        return places

    def _mismatch_reason(self, names: list[str]) -> str:
        present = {loose(name) for name in names}
        needed = (
            name for name in self._schema.columns if name not in self._schema.optional_columns
        )
        missing = next((name for name in needed if loose(name) not in present), None)
        return f"no column {missing}" if missing else "two columns with one name"

    def _blank(self, rows: int) -> pa.Table:
        return pa.table(dict.fromkeys(self._schema.columns, pa.nulls(rows)))


def _with_header(layout: _Layout, messages: list[pa.ipc.Message]) -> _Layout:
    """Leaves the layout as it is for a file, or for a stream that has dictionaries."""
    kinds = [message.type for message in messages]
    if kinds[:1] != ["schema"] or "dictionary" in kinds:
        return layout
    if pa.ipc.read_schema(messages[0]) != layout.schema:
        return layout  # The table's byte order or its text has been converted.
    fields = [field.with_type(_BYTES.get(field.type.id, field.type)) for field in layout.schema]
    return layout._replace(header=messages[0].metadata.to_pybytes(), batch_schema=pa.schema(fields))


def _validated(table: pa.Table) -> pa.Table:
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:
        table.validate()
        table = pa.table([_text_as_bytes(column) for column in table.columns], table.column_names)
        table.validate(full=True)
    return table


def _type_problem(column: pa.ChunkedArray, field: Field | None) -> str | None:
    """Why the column's type cannot be decoded, or None. `field` is None for feature_fields."""
    try:
        values = contiguous(_plain(column[:1]))
        if field:
            convert(flattened(field, values)[0], field.type)
        else:
            convert(values, pa.string())
    except (ShapeError, pa.ArrowException) as error:
        return str(error)
    return None


def _faults(reason: str, table: pa.Table, value: bytes) -> list[Fault]:
    if len(table) <= _MAX_CONTENTS:
        # Python has no form for some values, such as a date in year 10000.
        with suppress(ValueError, OverflowError, KeyError, pa.ArrowException):
            return [Fault(reason, repr(row).encode()) for row in table.to_pylist()]
    further = Fault(reason, b"(in the message of this record's first row)")
    return [Fault(reason, value), *[further] * (len(table) - 1)]


def _text_as_bytes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Views text as bytes, so that invalid UTF-8 rejects one row and not the whole message."""
    kind = _BYTES.get(column.type.id)
    return column if kind is None else pa.chunked_array([c.view(kind) for c in column.chunks], kind)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # The dictionaries of many messages together might not fit their index type.
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column

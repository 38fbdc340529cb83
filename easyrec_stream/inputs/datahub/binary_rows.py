"""The rows of a version 0 batch: a presence bitmap, an 8-byte slot a field, then long strings."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s, every, take
from easyrec_stream.inputs.datahub.batches import MiscountError, StoredBatch
from easyrec_stream.inputs.datahub.schema import TopicSchema
from easyrec_stream.inputs.datahub.wire import WireError

# Encoding, schema version, size, attribute offset; then the field count.
_HEADER = struct.Struct("<iiIII")
_HEADER_SIZE = 16
SLOT_TYPES = {
    "TINYINT": "<i1",
    "SMALLINT": "<i2",
    "INTEGER": "<i4",
    "BIGINT": "<i8",
    "TIMESTAMP": "<i8",
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
    "BOOLEAN": "<u1",
}


def split_rows(batch: StoredBatch) -> Iterator[tuple[int, int, bytes]]:
    """Each row's schema version, field count and bytes."""
    body, at = batch.body, 0
    for _ in range(batch.row_count):
        if at + _HEADER.size > len(body):
            raise MiscountError("it has fewer rows than it declares")
        encoding, version, size, _, count = _HEADER.unpack_from(body, at)
        if encoding != 0:
            raise WireError(f"a row has the unknown encoding {encoding}")
        if not _first_slot(count) + 8 * count <= size <= len(body) - at:
            raise WireError("a row does not have the size that it declares")
        yield version, count, body[at : at + size]
        at += size
    if at != len(body):
        raise MiscountError("it has more rows than it declares")


def count_fields(row: bytes, schema: TopicSchema) -> int | None:
    """Infers the field count of a row that declares 0, as the Java SDK's do. None if none fits.

    The schema's length may be too large, since fields may have been appended to it. The slots end
    where the first long string begins, or else where the attributes begin.
    """
    attributes = min(_HEADER.unpack_from(row)[3], len(row))
    for most in range(64, len(schema) + 64, 64):
        first_slot, end = _first_slot(most), attributes
        present = int.from_bytes(row[_HEADER.size : first_slot], "little")
        for place, column in enumerate(schema[:most]):
            slot = first_slot + 8 * place
            if column.type not in SLOT_TYPES and present >> place & 1 and slot + 8 <= end:
                length, offset = struct.unpack_from("<II", row, slot)
                if length and slot + 8 <= offset + _HEADER_SIZE <= end - length:
                    end = offset + _HEADER_SIZE
        count, rest = divmod(end - first_slot, 8)
        if not rest and most - 64 < count <= most and not present >> count:
            return count
    return None


def holds(row: bytes, field_count: int) -> bool:
    return _first_slot(field_count) + 8 * field_count <= len(row)


def read_columns(
    rows: list[bytes], field_count: int, schema: TopicSchema, places: Sequence[int]
) -> tuple[list[pa.Array], Bools]:
    """Typed columns, and which rows are damaged. Each place must be below `field_count`."""
    joined = b"".join(rows)
    data = np.frombuffer(joined, np.uint8)
    sizes = np.fromiter(map(len, rows), np.int64, len(rows))
    row_starts = sizes.cumsum() - sizes
    first_slot = _first_slot(field_count)
    fixed_size = first_slot + 8 * field_count
    fixed = np.lib.stride_tricks.sliding_window_view(data, fixed_size)[row_starts]
    bits = np.unpackbits(fixed[:, _HEADER.size : first_slot], axis=1, bitorder="little")
    damaged = np.zeros(len(rows), np.bool_)
    columns = []
    for place in places:
        present = bits[:, place] != 0
        offset = first_slot + 8 * place
        slots = np.ascontiguousarray(fixed[:, offset : offset + 8])
        kind = schema[place].type
        if kind in SLOT_TYPES:
            values = slots.view(SLOT_TYPES[kind])[:, 0]
            columns.append(pa.array(values != 0 if kind == "BOOLEAN" else values, mask=~present))
            continue
        # Up to 7 bytes lie in the slot itself; a longer text has its length and offset there.
        inline = slots[:, 7] >= 0x80
        words = slots.view("<u4").astype(np.int64)
        lengths = np.where(inline, slots[:, 7] & 7, words[:, 0])
        starts = np.where(inline, offset, words[:, 1] + _HEADER_SIZE)
        outside = (starts + lengths > sizes) | (~inline & (starts < fixed_size) & (lengths > 0))
        damaged |= present & outside
        present &= ~outside
        starts = row_starts + starts * present
        columns.append(_cut(joined, starts, starts + lengths * present, present))
    return columns, damaged


def _cut(buffer: bytes, starts: Int64s, ends: Int64s, present: Bools) -> pa.Array:
    """A binary array of spans, which must all lie inside `buffer` and be in order."""
    # Through these offsets, the buffer is an array of the values and the gaps between them.
    offsets = np.stack([starts, ends], axis=1).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(buffer)]
    pieces = pa.Array.from_buffers(pa.binary(), offsets.size - 1, buffers)
    return take(pieces, np.arange(0, offsets.size, 2), None if every(present) else present)


def _first_slot(field_count: int) -> int:
    return _HEADER.size + (field_count + 63) // 64 * 8

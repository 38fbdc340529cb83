"""The rows of a version 1 batch: bare Avro records, one after another."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import fastavro
import pyarrow as pa

from easyrec_stream.inputs.datahub.batches import SchemaMismatchError, StoredBatch
from easyrec_stream.inputs.datahub.schema import INTEGERS, TopicSchema

# Avro writes int as it does long, and string as it does bytes, which needs no UTF-8 check here.
_TYPES = {
    **dict.fromkeys(INTEGERS, ("long", pa.int64())),
    "FLOAT": ("float", pa.float32()),
    "DOUBLE": ("double", pa.float64()),
    "BOOLEAN": ("boolean", pa.bool_()),
}
_TEXT = ("bytes", pa.binary())
# Read as a list of pairs, which has a map's encoding.
_PAIR = [{"name": "key", "type": "bytes"}, {"name": "value", "type": "bytes"}]
_ATTRIBUTES = [
    "null",
    {"type": "array", "items": {"type": "record", "name": "Pair", "fields": _PAIR}},
]
_DAMAGE = (EOFError, LookupError, OverflowError, ValueError)


def split_rows(batch: StoredBatch, schema: TopicSchema) -> tuple[int, list[dict[str, Any]]]:
    """Returns how many of the schema's columns the rows have, and the rows."""
    if batch.column_count is not None:
        counts = [batch.column_count] if batch.column_count <= len(schema) else []
    else:
        # The batch may be older than some appended fields, and those are always nullable.
        least = max((i + 1 for i, column in enumerate(schema) if not column.nullable), default=1)
        counts = list(range(len(schema), least - 1, -1))
    # With a count before and a zero after, the rows are one Avro array, read in one call.
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, "long", batch.row_count)
    size = stream.tell() + stream.write(batch.body) + stream.write(b"\0")
    for count in counts:
        stream.seek(0)
        try:
            rows: Any = fastavro.schemaless_reader(stream, _array_schema(schema[:count]), None)
        except _DAMAGE:
            continue
        if stream.tell() == size and len(rows) == batch.row_count:
            return count, rows
    raise SchemaMismatchError


def read_columns(
    rows: list[dict[str, Any]], schema: TopicSchema, places: Sequence[int]
) -> list[pa.Array]:
    fields = [(f"c{place}", _TYPES.get(schema[place].type, _TEXT)[1]) for place in places]
    return pa.array(rows, pa.struct(fields)).flatten()


@functools.lru_cache(maxsize=256)
def _array_schema(schema: TopicSchema) -> Any:
    fields: list[dict[str, Any]] = []
    for place, column in enumerate(schema):
        kind = _TYPES.get(column.type, _TEXT)[0]
        fields.append({"name": f"c{place}", "type": ["null", kind] if column.nullable else kind})
    fields.append({"name": "attributes", "type": _ATTRIBUTES})
    row = {"type": "record", "name": "Row", "fields": fields}
    return fastavro.parse_schema({"type": "array", "items": row})

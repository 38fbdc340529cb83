"""Checked rows on their way to a batch: as columns, or encoded with their columns put off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import COLUMN_BYTES, Int64s, gather, one_batch, take
from easyrec_stream.columns.typed import Converter
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.settings import SAMPLE_WEIGHT


class RawRows(NamedTuple):
    """Rows as they were read, with the converter that makes all their fields' columns."""

    converter: Converter
    batch: pa.RecordBatch
    #: About how large a row of those columns is.
    decoded_row_bytes: float


@dataclass(frozen=True)
class CheckedRows:
    #: The columns that have been made. Without `raw`, they are all those of a batch.
    columns: pa.Table
    raw: RawRows | None = None
    #: The rows as `encoding.encode_rows` gives them, if they were encoded ahead.
    encoded: pa.Array | None = None
    encoding: Encoding | None = None
    #: If set, only these of the rows above are meant. Encoded rows are not copied to drop a few.
    places: Int64s | None = None

    def __len__(self) -> int:
        return self.held_rows if self.places is None else len(self.places)

    @property
    def held_rows(self) -> int:
        return len(self.columns if self.encoded is None else self.encoded)

    @property
    def column_count(self) -> int:
        return self.columns.num_columns + (self.raw.batch.num_columns + 1 if self.raw else 0)

    @property
    def overhead_bytes(self) -> int:
        """The memory of the objects that describe the rows, however few they are."""
        return COLUMN_BYTES * self.column_count

    @cached_property
    def data_bytes(self) -> int:
        """The memory that the rows hold. A slice holds all that it was cut from."""
        held = [self.columns, self.encoded, self.raw and self.raw.batch]
        return sum(each.get_total_buffer_size() for each in held if each is not None)

    def window_bytes(self) -> float:
        """A third of the most that they take in a shuffle window, as `Budget` counts it."""
        # Columns are copied as they are shuffled. Other rows are not, but two windows may be alive.
        if not self.raw:
            return self.data_bytes
        return max(self.raw.decoded_row_bytes * len(self), self.data_bytes * 2 / 3)

    def select(self, names: Sequence[str]) -> pa.Table:
        """These of `columns`."""
        columns = self.columns.select(names)
        return columns if self.places is None else gather(columns, self.places)

    def table(self) -> pa.Table:
        """All the columns of a batch. This decodes the raw rows, if there are any."""
        if self.places is not None:
            return self.copy().table()
        if not self.raw:
            return self.columns
        table = pa.Table.from_batches([self.raw.converter(self.raw.batch).columns])
        if SAMPLE_WEIGHT in set(self.columns.column_names) - set(table.column_names):
            return table.append_column(SAMPLE_WEIGHT, self.columns[SAMPLE_WEIGHT])
        return table

    def slice(self, start: int, stop: int) -> "CheckedRows":
        if self.encoded is None:
            return CheckedRows(self.columns.slice(start, stop - start))
        return self.at(np.arange(start, stop))

    def at(self, rows: Int64s) -> "CheckedRows":
        """These rows, without copying them."""
        return replace(self, places=rows if self.places is None else self.places[rows])

    def without_others(self, rows: Int64s) -> "CheckedRows":
        """These rows, which are copied unless they are encoded and most of those that are held."""
        kept = self.at(rows)
        return kept.copy() if self.encoded is None or 2 * len(rows) < self.held_rows else kept

    def copy(self) -> "CheckedRows":
        """The same rows, without `places`."""
        raw, encoded, rows = self.raw, self.encoded, self.places
        if rows is None:
            return self
        return CheckedRows(
            gather(self.columns, rows) if self.columns.num_columns else self.columns,
            raw and raw._replace(batch=take(raw.batch, rows)),
            None if encoded is None else take(encoded, rows),
            self.encoding,
        )


def joined(parts: Sequence[CheckedRows]) -> CheckedRows:
    """A copy of all the rows, one after another. Parts that were read differently are decoded."""
    parts = [part.copy() for part in parts]
    first, encoded, raw = parts[0], None, None
    if first.encoding and all(part.encoding is first.encoding for part in parts):
        encoded = pa.concat_arrays([part.encoded for part in parts])
    raws = [part.raw for part in parts if part.raw and _are_alike(part, first)]
    if encoded is not None and len(raws) == len(parts):
        raw = raws[0]._replace(batch=pa.concat_batches([each.batch for each in raws]))
    columns = pa.concat_tables([part.columns if raw else part.table() for part in parts])
    if columns.num_columns:
        columns = pa.Table.from_batches([one_batch(columns)])
    return CheckedRows(columns, raw, encoded, None if encoded is None else first.encoding)


def _are_alike(one: CheckedRows, other: CheckedRows) -> bool:
    return (
        one.raw is not None
        and other.raw is not None
        and one.raw.converter is other.raw.converter
        and one.raw.batch.schema.equals(other.raw.batch.schema)
        and one.columns.schema.equals(other.columns.schema)
    )

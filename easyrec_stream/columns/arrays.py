"""Cheap conversions between Arrow and NumPy.

Most calls into either library release the GIL, however little they do, and getting it back from
a busy thread costs more than the call. So the stages make few calls, each on many columns.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.compiled import core

Int64s: TypeAlias = npt.NDArray[np.int64]
Bools: TypeAlias = npt.NDArray[np.bool_]

#: The memory of the objects that describe one column of a table, not counting its data.
COLUMN_BYTES = 1000

_UNCHECKED = pc.TakeOptions(boundscheck=False)
_DTYPES = {
    pa.from_numpy_dtype(kind).id: np.dtype(kind)
    for kind in (np.int32, np.int64, np.float32, np.float64)
}


def contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def one_batch(table: pa.Table | pa.RecordBatch) -> pa.RecordBatch:
    if isinstance(table, pa.RecordBatch):
        return table
    batches = table.to_batches()
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], table.schema)


def gather(table: pa.Table, rows: Int64s) -> pa.Table:
    """Like `take`, without first joining the chunks. For the types of fields, with no nulls."""
    return pa.Table.from_batches([core.gather(tuple(table.to_batches()), rows, table.schema)])


def to_bools(mask: pa.Array) -> Bools:
    """Null counts as false."""
    return (mask.fill_null(False) if mask.null_count else mask).to_numpy(zero_copy_only=False)


def null_where(mask: pa.Array | Bools, values: pa.Array) -> pa.Array:
    """Sets the marked values to null. A null scalar would garble sliced text in pyarrow 21."""
    return pc.if_else(mask, pa.nulls(len(values), values.type), values)


def where(mask: pa.Array | pa.ChunkedArray) -> Int64s:
    """The indexes at which the mask is true."""
    return np.flatnonzero(np.asarray(mask.fill_null(False)))


def none(flags: Bools) -> bool:
    """Like `not flags.any()`, without releasing the GIL."""
    return 1 not in flags.tobytes()


def every(flags: Bools) -> bool:
    return 0 not in flags.tobytes()


def concatenated(arrays: Iterable[npt.NDArray[Any]], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Like `np.concatenate` for flat arrays of this type, without releasing the GIL."""
    return np.frombuffer(bytearray().join([np.ascontiguousarray(a).data for a in arrays]), dtype)


def rises(numbers: Int64s) -> bool:
    """Whether the numbers never decrease."""
    return none(numbers[1:] < numbers[:-1])


def nulls(array: pa.Array) -> Bools | None:
    return to_bools(array.is_null()) if array.null_count else None


def from_numpy(values: npt.NDArray[Any], valid: Bools | None = None) -> pa.Array:
    """Shares the memory of a flat array of numbers, without the cost of `pa.array`'s checks."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def take(values: Any, places: npt.NDArray[Any], valid: Bools | None = None) -> Any:
    """Takes rows from an array or a table, without checking that the indexes are in range."""
    return pc.call_function("take", [values, from_numpy(places, valid)], _UNCHECKED)


def to_numpy(numbers: pa.Array) -> npt.NDArray[Any]:
    """Like Arrow's `to_numpy`, which releases the GIL three times."""
    dtype = _DTYPES.get(numbers.type.id)
    if dtype is None or numbers.null_count or not len(numbers):
        return numbers.to_numpy(zero_copy_only=False)
    return np.frombuffer(numbers.buffers()[1], dtype, len(numbers), numbers.offset * dtype.itemsize)


def text_buffers(text: pa.Array) -> tuple[npt.NDArray[np.int32], npt.NDArray[np.uint8]]:
    """A string or binary array's bytes, and where each value starts in them (and the last ends)."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    values = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
    return starts - starts[0] if starts[0] else starts, values


def row_numbers(sequences: Int64s) -> Int64s:
    """Each row's number within its record."""
    if none(sequences[1:] == sequences[:-1]):
        return np.zeros(len(sequences), np.int64)
    return np.arange(len(sequences)) - np.searchsorted(sequences, sequences)

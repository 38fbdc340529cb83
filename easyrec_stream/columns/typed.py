"""Splits, checks and converts many columns in one call to the compiled core, without the GIL."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools
from easyrec_stream.columns.compiled import core
from easyrec_stream.columns.delimited import CellFormat

#: The types that the core reads and writes, by their letters in Arrow's C data interface.
TYPES = {
    pa.string(): "u",
    pa.binary(): "z",
    pa.int32(): "i",
    pa.int64(): "l",
    pa.float32(): "f",
    pa.float64(): "g",
    pa.bool_(): "b",
}
_STRUCT_LETTERS = {"i": "i", "l": "q", "f": "f", "g": "d", "b": "?"}


class NullMarks(IntEnum):
    """Which texts mean a missing value in a text column. In a column of numbers, all of them do."""

    NONE = 0
    #: \N
    HIVE = 1
    #: Also such words as NULL and NA.
    ALL = 2


class Output(NamedTuple):
    """A column to make."""

    name: str
    type: pa.DataType
    #: The place of the column that it is made from, or of the cell in each delimited row.
    source: int
    is_cell: bool = False
    #: Stands in for missing and invalid values, and for empty text. None leaves them null.
    default: Any = None
    null_marks: NullMarks = NullMarks.NONE


class Typed(NamedTuple):
    columns: pa.RecordBatch
    #: How many cells each delimited row has, or NOT_UTF8 or BAD_QUOTES; such a row has none.
    counts: npt.NDArray[np.int32]
    #: Row masks by output index, for the outputs that have any. `missing` includes `unfit`.
    missing: dict[int, Bools]
    unfit: dict[int, Bools]
    #: Each output's largest magnitude: infinity if it has NaN, or holds no numbers.
    largest: Sequence[float]


class Converter:
    """Makes the outputs from a batch. With `cells`, its first column holds delimited rows.

    Text for a string or a number must be UTF-8, and a number may have spaces around it.
    """

    def __init__(self, outputs: Sequence[Output], cells: CellFormat | None = None) -> None:
        self._schema = pa.schema([(output.name, output.type) for output in outputs])
        self._fields = tuple(
            (TYPES[o.type], o.source, o.is_cell, _bytes(o), o.null_marks) for o in outputs
        )
        self._cells = cells

    def __call__(self, raw: pa.RecordBatch | pa.Array) -> Typed:
        """Every column must have one of `TYPES`, and text must be made from text."""
        found = core.decode(raw, self._fields, self._cells, self._schema)
        columns, counts, *flags, largest = found
        missing, unfit = (
            {place: np.frombuffer(rows, np.bool_) for place, rows in each.items()} for each in flags
        )
        sizes: Any = memoryview(largest).cast("d")
        return Typed(columns, np.frombuffer(counts, np.int32), missing, unfit, sizes)


def split(rows: pa.Array, cells: CellFormat, places: Iterable[int]) -> Typed:
    """The cells at `places`, as text or bytes like the rows. Missing ones are null."""
    return Converter([Output("", rows.type, place, True) for place in places], cells)(rows)


def _bytes(output: Output) -> bytes | None:
    if output.default is None:
        return None
    if output.type == pa.string():
        return str(output.default).encode()
    letter = TYPES[output.type]
    return struct.pack(_STRUCT_LETTERS[letter], output.default).ljust(8, b"\0")

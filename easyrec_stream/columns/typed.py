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


class IdFormat(NamedTuple):
    """How a text field's ids are looked at, to tell their `ambiguous_ids.Form`."""

    #: The characters at which features split the text. Empty for a single id.
    separators: bytes | None
    checks_spaces: bool = False
    checks_quotes: bool = False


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
    #: If False, the text is checked and can be encoded, but no column is made of it.
    is_kept: bool = True
    ids: IdFormat | None = None


class Typed(NamedTuple):
    #: Those of the outputs that are kept.
    columns: pa.RecordBatch
    #: How many cells each delimited row has, or NOT_UTF8 or BAD_QUOTES; such a row has none.
    counts: npt.NDArray[np.int32]
    #: Row masks by output index, for the outputs that have any. `missing` includes `unfit`.
    missing: dict[int, Bools]
    unfit: dict[int, Bools]
    #: Each output's largest magnitude: infinity if it has NaN, or holds no numbers.
    largest: Sequence[float]
    #: Likewise, for outputs with `ids`: each row's form, which may be 0 for a plain id; and a bit
    #: for each whole number from 0 to 63 that some row holds.
    forms: dict[int, npt.NDArray[np.uint8]]
    small_numbers: dict[int, int]
    #: The size of all the outputs' text, whether it is kept or not.
    text_bytes: int
    #: With parts, what `core.encode_rows` would give for all the outputs.
    encoded: Any


class Converter:
    """Makes the outputs from a batch. With `cells`, its first column holds delimited rows.

    Text for a string or a number must be UTF-8, and a number may have spaces around it.
    """

    def __init__(self, outputs: Sequence[Output], cells: CellFormat | None = None) -> None:
        self._schema = pa.schema([(o.name, o.type) for o in outputs if o.is_kept])
        self._fields = tuple(map(_for_core, outputs))
        self._cells = cells

    def __call__(
        self, raw: pa.RecordBatch | pa.Array, parts: tuple[Any, ...] | None = None
    ) -> Typed:
        """Every column must be readable, and text must be made from text.

        `parts` name outputs by their index. With them, the rows are encoded in the same pass.
        """
        found = core.decode(raw, self._fields, self._cells, self._schema, parts)
        columns, counts, largest, (missing, unfit, forms, numbers, text_bytes), encoded = found
        sizes: Any = memoryview(largest).cast("d")
        return Typed(
            columns,
            np.frombuffer(counts, np.int32),
            _arrays(missing, np.bool_),
            _arrays(unfit, np.bool_),
            sizes,
            _arrays(forms, np.uint8),
            {place: int.from_bytes(bits, "little") for place, bits in numbers.items()},
            text_bytes,
            encoded,
        )


def split(rows: pa.Array, cells: CellFormat, places: Iterable[int]) -> Typed:
    """The cells at `places`, as text or bytes like the rows. Missing ones are null."""
    return Converter([Output("", rows.type, place, True) for place in places], cells)(rows)


def _arrays(buffers: dict[int, Any], dtype: type[np.generic]) -> dict[int, Any]:
    return {place: np.frombuffer(rows, dtype) for place, rows in buffers.items()}


def _for_core(output: Output) -> tuple[Any, ...]:
    place = TYPES[output.type], output.source, output.is_cell
    reading = _bytes(output), output.null_marks, output.is_kept
    return place + reading + (output.ids or IdFormat(None))


def _bytes(output: Output) -> bytes | None:
    if output.default is None:
        return None
    if output.type == pa.string():
        return str(output.default).encode()
    letter = TYPES[output.type]
    return struct.pack(_STRUCT_LETTERS[letter], output.default).ljust(8, b"\0")

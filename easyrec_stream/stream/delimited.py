"""Splits delimited rows into columns. Quotes and newlines in them are data."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.stream.arrays import from_numpy, text_buffers
from easyrec_stream.stream.chunk import Int64s


class Pieces:
    """The pieces of each row of a string array that has no nulls."""

    def __init__(self, rows: pa.Array, separator: str) -> None:
        split = _split_on_byte if len(separator.encode()) == 1 else _split_on_text
        self._values, self._stride, self._filled, starts = split(rows, separator)
        self._first = starts[:-1]
        #: How many pieces each row has.
        self.counts = np.diff(starts)

    def columns(self, numbers: Sequence[int], *, empty_as_null: bool = True) -> pa.Array:
        """These pieces of every row, one column after another; null where a row is too short."""
        column = np.asarray(numbers, np.int32)[:, None]
        places = (self._first + column).ravel()
        valid = None
        if self.counts.min() <= max(numbers):
            valid = (column < self.counts).ravel()
            places[~valid] = 0
        if empty_as_null:
            filled = self._filled.take(places)
            if not filled.all():
                valid = filled if valid is None else valid & filled
        places *= self._stride
        return pc.take(self._values, from_numpy(places, valid), boundscheck=False)


def _split_on_text(rows: pa.Array, separator: str) -> tuple[pa.Array, int, np.ndarray, Int64s]:
    lists = pc.split_pattern(rows, separator)
    values = lists.flatten()
    return values, 1, pc.binary_length(values).to_numpy() > 0, lists.offsets.to_numpy()


def _split_on_byte(rows: pa.Array, separator: str) -> tuple[pa.Array, int, np.ndarray, np.ndarray]:
    """Copies no text: the array returned lies over the rows' own bytes, and holds each piece
    followed by the separator after it (nothing, at the end of a row)."""
    bounds, data = text_buffers(rows)
    cuts = np.flatnonzero(data == ord(separator))
    starts = (np.searchsorted(cuts, bounds) + np.arange(len(bounds))).astype(np.int32)
    last = starts[1:] - 1
    inner = np.ones(starts[-1], np.bool_)
    inner[last] = False
    ends = np.empty(starts[-1], np.int32)
    ends[inner] = cuts
    ends[last] = bounds[1:]
    offsets = np.empty(2 * len(ends) + 1, np.int32)
    offsets[0] = 0
    offsets[1::2] = ends
    offsets[2::2] = ends + inner
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    values = pa.Array.from_buffers(pa.string(), 2 * len(ends), buffers)
    return values, 2, ends > offsets[:-1:2], starts

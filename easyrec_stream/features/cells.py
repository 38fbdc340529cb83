"""Splits and converts text cells in Arrow, exactly as `tf.features.text` does in TensorFlow."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import contiguous, to_numpy
from easyrec_stream.features.settings import character_class

# The number formats that every supported TensorFlow parses. 2.15 reads at most 31 characters.
_LONGEST_NUMBER = 31
_SPACE = " \t\r\n"
_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Pieces:
    """Strings, each with the index of the string that it was split from."""

    values: pa.Array
    parents: np.ndarray
    parent_count: int

    def counts(self) -> np.ndarray:
        return np.bincount(self.parents, minlength=self.parent_count)

    def places(self) -> np.ndarray:
        """Each piece's index within its parent."""
        counts = self.counts()
        return np.arange(len(self.parents)) - np.repeat(np.cumsum(counts) - counts, counts)

    def any(self, flags: np.ndarray) -> np.ndarray:
        """For each parent, whether one of its pieces is flagged."""
        flagged = np.zeros(self.parent_count, bool)
        flagged[self.parents[flags]] = True
        return flagged

    def keep(self, flags: np.ndarray) -> "Pieces":
        if flags.all():
            return self
        return Pieces(self.values.filter(flags), self.parents[flags], self.parent_count)


def column(table: pa.Table, name: str) -> pa.Array:
    return contiguous(table.column(name))


def as_text(values: pa.Array) -> pa.Array:
    return values if values.type == pa.string() else values.cast(pa.string())


def lengths(text: pa.Array) -> np.ndarray:
    return pc.binary_length(text).to_numpy()


def split_exact(text: pa.Array, separator: str) -> Pieces:
    """Splits at the whole separator and keeps empty pieces."""
    lists = pc.split_pattern(as_text(text), separator)
    counts = np.diff(lists.offsets.to_numpy())
    return Pieces(lists.flatten(), np.repeat(np.arange(len(text)), counts), len(text))


def split_pairs(text: pa.Array, separators: str) -> Pieces:
    """Splits at any of the characters and keeps empty pieces."""
    if len(separators) > 1:
        pattern = character_class(separators) + "+"
        text = pc.replace_substring_regex(
            as_text(text), pattern, separators[0].replace("\\", r"\\")
        )
    return split_exact(text, separators[0])


def split(text: pa.Array, separators: str) -> Pieces:
    """Splits at any of the characters and drops empty pieces."""
    pieces = split_pairs(text, separators)
    return pieces.keep(lengths(pieces.values) > 0)


def floats(values: pa.Array, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """The numbers: 0 for empty text, and NaN for text that is not a number."""
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return to_numpy(values).astype(dtype, copy=False)
    sizes = lengths(values)
    if not sizes.all():
        values = pc.if_else(sizes == 0, "0", values)
    target = pa.from_numpy_dtype(dtype)
    try:
        numbers = values.cast(target).to_numpy()
    except pa.ArrowInvalid:
        values = pc.ascii_trim(values, _SPACE)
        values = pc.if_else(pc.match_substring_regex(values, _DECIMAL), values, "nan")
        numbers = values.cast(target).to_numpy()
    if sizes.max(initial=0) > _LONGEST_NUMBER:
        return np.where(sizes > _LONGEST_NUMBER, dtype("nan"), numbers)
    return numbers

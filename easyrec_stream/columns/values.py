"""Turns a column of text, bytes or other values into an input field's type."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, from_numpy, null_where, to_bools
from easyrec_stream.columns.canonical import as_count, canonical_text, exact_below
from easyrec_stream.columns.typed import TYPES, Converter, Output

LOST_DIGITS = "floating-point id has lost digits (write it as an integer or text)"
_NO_TEXT = pa.scalar(None, pa.string())
_CONVERTERS = {kind: Converter([Output("", kind, 0)]) for kind in TYPES}


def is_text(kind: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_string(kind)
        or types.is_binary(kind)
        or types.is_large_string(kind)
        or types.is_large_binary(kind)
        or types.is_fixed_size_binary(kind)
        or types.is_string_view(kind)
        or types.is_binary_view(kind)
    )


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def member(column: pa.Array | pa.ChunkedArray, route: Sequence[str]) -> pa.Array | pa.ChunkedArray:
    """The values that these names lead to inside structs. A null struct gives null."""
    return pc.struct_field(column, pc.field(*route)) if route else column


def list_depth(kind: pa.DataType, separators: list[str]) -> int | None:
    """How many levels of lists it has; None if they cannot be joined with these separators."""
    depth = 0
    while is_list(kind):
        kind, depth = kind.value_type, depth + 1
    return None if pa.types.is_nested(kind) or depth > len(separators) else depth


def is_text_dictionary(kind: pa.DataType) -> bool:
    """Whether it is a dictionary that the core reads without its being decoded first."""
    return (
        pa.types.is_dictionary(kind)
        and kind.index_type == pa.int32()
        and kind.value_type in (pa.string(), pa.binary())
    )


def is_readable(given: pa.DataType, kind: pa.DataType) -> bool:
    """Whether the core can convert a column of type `given` to `kind` directly."""
    return given in TYPES and (is_text(given) or not is_text(kind))


def readable(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values, in a type from which the core makes `kind`."""
    given, types = column.type, pa.types
    if is_readable(given, kind):
        return column
    if types.is_dictionary(given):
        return readable(column.dictionary_decode(), kind)
    if is_text(given):
        return column.cast(pa.binary())
    if not is_text(kind):
        if types.is_temporal(given):
            return as_count(column)
        if types.is_floating(given):
            return column.cast(pa.float32())
        if types.is_integer(given) and given.bit_width < 64:
            return column.cast(pa.int64())
    return canonical_text(column)


def convert(column: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Bools | None]:
    """Returns the values as `kind`, and a mask of invalid ones. Those, and blanks, become null.

    Text is checked even if it claims to be UTF-8: Arrow does not check what it reads from a file.
    """
    if column.type == kind != pa.string():
        return column, None
    typed = _CONVERTERS[kind](readable(column, kind))
    return typed.columns.column(0), typed.unfit.get(0)


def lost_digits(values: pa.Array) -> Bools:
    """Marks the rows with a floating-point number too large to be an exact whole number."""
    if pa.types.is_floating(values.type):
        sizes = np.abs(values.to_numpy(zero_copy_only=False))
        return (sizes >= exact_below(values.type)) & (sizes < np.inf)
    rows = np.zeros(len(values), bool)
    if is_list(values.type) and (items := lost_digits(values.flatten())).any():
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        rows[np.repeat(np.arange(len(values)), lengths)[items]] = True
    return rows


def join_lists(
    column: pa.Array, separators: list[str], null_item: str = ""
) -> tuple[pa.Array, Bools | None]:
    """Lists as the delimited text that features parse, and which rows that would misread.

    `separators` has one entry for each level of nesting, outermost first. `null_item` stands
    for each value that is null or empty.
    """
    items = column.flatten()
    if is_list(items.type):
        text, bad = join_lists(items, separators[1:], null_item)
    else:
        text, bad = convert(items, pa.string())
        if null_item:
            text = null_where(to_bools(pc.equal(text, "")), text).fill_null(null_item)
    clash = to_bools(pc.match_substring(text, separators[0]))
    bad = clash if bad is None else bad | clash
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    lists = pa.ListArray.from_arrays(from_numpy(starts), text.fill_null(""))
    # An empty list is missing, as an empty cell is.
    joined = pc.if_else(pa.array(lengths > 0), pc.binary_join(lists, separators[0]), _NO_TEXT)
    if not bad.any():
        return joined, None
    return joined, np.diff(np.concatenate([[0], np.cumsum(bad)])[starts]) > 0

"""Splits and converts text tensors. `features.cells` mirrors this in Arrow: change both."""

import tensorflow as tf

from easyrec_stream.features.settings import character_class


def as_text(values: tf.Tensor, precision: int = -1) -> tf.Tensor:
    if values.dtype == tf.string:
        return values
    return tf.strings.as_string(values, precision=precision if values.dtype.is_floating else -1)


def as_number(values: tf.Tensor, dtype: tf.DType, may_be_empty: bool = True) -> tf.Tensor:
    """Converts to numbers. Empty text becomes 0."""
    if values.dtype != tf.string:
        return tf.cast(values, dtype)
    if may_be_empty:
        values = tf.where(tf.equal(values, ""), "0", values)
    return tf.strings.to_number(values, dtype)


def as_integer_ids(values: tf.Tensor, num_buckets: int, may_be_empty: bool = True) -> tf.Tensor:
    """int32, as in EasyRec. Larger values are clamped, so they cannot wrap into a bucket."""
    ids = as_number(values, tf.int64, may_be_empty)
    if num_buckets > tf.int32.max:
        return ids
    return tf.cast(tf.clip_by_value(ids, tf.int32.min, tf.int32.max), tf.int32)


def split_exact(text: tf.Tensor, separator: str) -> tf.SparseTensor:
    """Splits at the whole separator and keeps empty pieces."""
    return _sparse(*tf.raw_ops.StringSplitV2(input=as_text(text), sep=separator))


def split_pairs(text: tf.Tensor, separators: str) -> tf.SparseTensor:
    """Splits at any of the characters and keeps empty pieces."""
    if len(separators) > 1:
        pattern = character_class(separators) + "+"
        text = tf.strings.regex_replace(as_text(text), pattern, separators[0].replace("\\", r"\\"))
    return split_exact(text, separators[0])


def split(text: tf.Tensor, separators: str) -> tf.SparseTensor:
    """Splits at any of the characters and drops empty pieces."""
    if separators.isascii():
        return _sparse(*tf.raw_ops.StringSplit(input=as_text(text), delimiter=separators))
    # StringSplit splits at single bytes, which would break multi-byte characters apart.
    pieces = split_pairs(text, separators)
    kept = tf.not_equal(pieces.values, "")
    rows = tf.boolean_mask(pieces.indices[:, 0], kept)
    return from_rows(rows, tf.boolean_mask(pieces.values, kept), pieces.dense_shape[0])


def split_keys(text: tf.Tensor, separators: str) -> tuple[tf.Tensor, tf.Tensor]:
    """The key and value of each `key:value`; the value is empty where there is none."""
    parts = split_pairs(text, separators)
    size = tf.stack([parts.dense_shape[0], 2])
    table = tf.raw_ops.SparseToDense(
        sparse_indices=parts.indices,
        output_shape=size,
        sparse_values=parts.values,
        default_value="",
        validate_indices=False,
    )
    keys, values = tf.unstack(tf.ensure_shape(table, [None, 2]), axis=1)
    return keys, values


def vectors(text: tf.Tensor, separators: str, width: int) -> tf.Tensor:
    """float32 [N, width], zero padded."""
    pieces = split(text, separators)
    numbers = as_number(pieces.values, tf.float32, may_be_empty=False)
    padded = tf.scatter_nd(pieces.indices, numbers, tf.stack([pieces.dense_shape[0], width]))
    return tf.ensure_shape(padded, [None, width])


def from_rows(rows: tf.Tensor, values: tf.Tensor, row_count: tf.Tensor) -> tf.SparseTensor:
    """Left-aligns values, given the row number of each in ascending order."""
    places = places_in_rows(rows)
    width = tf.maximum(tf.reduce_max(places), -1) + 1
    return _sparse(tf.stack([rows, places], axis=1), values, tf.stack([row_count, width]))


def places_in_rows(rows: tf.Tensor) -> tf.Tensor:
    starts = tf.searchsorted(rows, rows, out_type=tf.int64)
    return tf.range(tf.size(rows, out_type=tf.int64)) - starts


def all_cells(dense: tf.Tensor) -> tf.SparseTensor:
    """A sparse tensor that holds every cell, zeros included."""
    shape = tf.shape(dense, out_type=tf.int64)
    return tf.SparseTensor(tf.where(tf.ones(shape, tf.bool)), tf.reshape(dense, [-1]), shape)


def _sparse(indices: tf.Tensor, values: tf.Tensor, shape: tf.Tensor) -> tf.SparseTensor:
    return tf.SparseTensor(
        tf.ensure_shape(indices, [None, 2]),
        tf.ensure_shape(values, [None]),
        tf.ensure_shape(shape, [2]),
    )

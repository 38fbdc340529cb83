"""The TensorFlow ops of each kind of feature. A parser maps input fields to parsed features."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.features import kinds
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.formula import evaluate
from easyrec_stream.tf.features import calls, text

Fields: TypeAlias = Mapping[str, tf.Tensor]
Features: TypeAlias = dict[str, tf.Tensor | tf.SparseTensor]
Parse: TypeAlias = Callable[[Fields], Features]


def _id_parser(feature: Feature) -> Parse:
    def parse(fields: Fields) -> Features:
        values = fields[feature.input_names[0]]
        if feature.has_integer_ids:
            if not values.dtype.is_integer:
                values = text.as_integer_ids(values, feature.config.num_buckets)
        elif feature.id_source:
            values = text.as_text(values, feature.config.precision)
        return {feature.name: values}

    return parse


def _raw_parser(feature: Feature) -> Parse:
    config = feature.config
    name, width = feature.name, config.raw_input_dim
    normalize = _normalizer(feature)

    def numbers(cells: tf.Tensor) -> tf.Tensor:
        if width == 1:
            return text.as_number(cells, tf.float32)
        return text.vectors(cells, config.separator, width)

    def parse(fields: Fields) -> Features:
        cells = fields[feature.input_names[0]]
        if config.seq_multi_sep:
            steps = text.split(cells, config.seq_multi_sep)
            rows, row_count = steps.indices[:, 0], steps.dense_shape[0]
            values = pool(numbers(steps.values), rows, row_count, config.combiner)
        else:
            values = numbers(cells)
        values = normalize(values)
        if config.embedding_dim and not feature.boundaries:
            return {name: values, **_projection(name, tf.reshape(values, [-1, width]))}
        return {name: values}

    return parse


def _normalizer(feature: Feature) -> Callable[[tf.Tensor], tf.Tensor]:
    """Scales by min_val and max_val, then applies normalizer_fn."""
    path = feature.config.normalizer_fn
    what = f"feature {feature.name!r}: normalizer_fn"
    function = calls.load_function(path, what) if path else None

    def normalize(values: tf.Tensor) -> tf.Tensor:
        if scale := feature.scale:
            # The graph optimizer multiplies by the reciprocal instead, which in float32 puts 20 of
            # 100 in the bucket below. In float64 the product rounds to the true quotient.
            shifted = tf.cast(values - scale.low, tf.float64)
            values = tf.cast(shifted / scale.span, tf.float32)
        if function is None:
            return values
        result = tf.cast(calls.call(function, values, f"{what} {path!r}"), tf.float32)
        if not result.shape.is_compatible_with(values.shape):
            raise ConfigError(f"{what} {path!r} must keep the shape of its argument.")
        result = tf.ensure_shape(result, values.shape)
        if feature.boundaries:
            return result
        return calls.require_finite(result, f"{what} {path!r}")

    return normalize


def pool(values: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor, combiner: str) -> tf.Tensor:
    """Reduces the values of each row; a row without any is 0."""
    if combiner == "sum":
        return tf.math.unsorted_segment_sum(values, rows, row_count)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, row_count)
    counts = counts[:, None] if values.shape.rank == 2 else counts
    if combiner == "mean":
        return tf.math.unsorted_segment_sum(values, rows, row_count) / tf.maximum(counts, 1.0)
    reduce = tf.math.unsorted_segment_max if combiner == "max" else tf.math.unsorted_segment_min
    return tf.where(counts > 0, reduce(values, rows, row_count), 0.0)


def _projection(name: str, values: tf.Tensor) -> Features:
    """The keys from which EasyRec's models embed unbucketed values."""
    cells = text.all_cells(values)
    return {
        f"{name}_raw_proj_id": cells.with_values(cells.indices[:, 1]),
        f"{name}_raw_proj_val": cells,
    }


def _tag_parser(feature: Feature) -> Parse:
    config = feature.config
    name = feature.name

    def parse(fields: Fields) -> Features:
        tags = text.split(fields[feature.input_names[0]], config.separator)
        keys, weights = tags.values, None
        if config.kv_separator:
            keys, weights = text.split_keys(keys, config.kv_separator)
            weights = tf.where(tf.equal(weights, ""), "1", weights)
        elif len(feature.input_names) > 1:
            given = text.split(fields[feature.input_names[1]], config.separator)
            # The row checks catch this in training, but a served model does not have them.
            message = f"feature {name!r}: each tag needs exactly one weight"
            aligned = tf.debugging.assert_equal(
                _counts(tags), _counts(given), message=message, summarize=0
            )
            with tf.control_dependencies([] if aligned is None else [aligned]):
                weights = tf.identity(given.values)
        if feature.has_integer_ids:
            keys = text.as_integer_ids(keys, config.num_buckets, bool(config.kv_separator))
        features = {name: tags.with_values(keys)}
        if weights is not None:
            numbers = text.as_number(weights, tf.float32, may_be_empty=False)
            features[feature.weight_key] = tags.with_values(numbers)
        return features

    return parse


def _counts(pieces: tf.SparseTensor) -> tf.Tensor:
    rows = pieces.indices[:, 0]
    return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, pieces.dense_shape[0])


def _sequence_parser(feature: Feature) -> Parse:
    config = feature.config
    name = feature.name
    normalize = _normalizer(feature) if feature.is_raw else None

    def parse(fields: Fields) -> Features:
        steps = text.split_exact(fields[feature.input_names[0]], config.separator)
        if config.seq_multi_sep:
            steps = _split_steps(steps, config.seq_multi_sep)
        if normalize is None:
            if feature.has_integer_ids:
                steps = steps.with_values(text.as_number(steps.values, tf.int64))
            return {name: steps}
        steps = steps.with_values(normalize(text.as_number(steps.values, tf.float32)))
        if feature.boundaries:
            return {name: steps}
        padded = _pad(steps, config.sequence_length, config.raw_input_dim)
        return {name: padded, **_projection(name, padded)}

    return parse


def _split_steps(steps: tf.SparseTensor, separators: str) -> tf.SparseTensor:
    pieces = text.split(steps.values, separators)
    indices = tf.concat([tf.gather(steps.indices, pieces.indices[:, 0]), pieces.indices[:, 1:]], 1)
    shape = tf.concat([steps.dense_shape, pieces.dense_shape[1:]], 0)
    return tf.SparseTensor(indices, pieces.values, shape)


def _pad(steps: tf.SparseTensor, length: int, width: int) -> tf.Tensor:
    """The first `length` steps, as [B, length] or [B, length, width]."""
    steps = tf.sparse.retain(steps, steps.indices[:, 1] < length)
    inner = [length, width][: steps.shape.rank - 1]
    padded = tf.scatter_nd(steps.indices, steps.values, tf.stack([steps.dense_shape[0], *inner]))
    return tf.reshape(padded, [-1, length, width] if width > 1 else [-1, length])


def _combo_parser(feature: kinds.ComboFeature) -> Parse:
    config = feature.config
    separators = feature.separators

    def parse(fields: Fields) -> Features:
        cells = [text.as_text(fields[name], config.precision) for name in feature.input_names]
        parts = [
            text.split(cell, separator) if separator else cell
            for cell, separator in zip(cells, separators, strict=True)
        ]
        if not config.combo_join_sep:
            return dict(zip(feature.keys, parts, strict=True))
        if not any(separators):
            return {feature.name: tf.strings.join(parts, config.combo_join_sep)}
        # The op puts sparse inputs first, so all are made sparse to keep the config's order.
        sparse = [
            part if separator else text.all_cells(part[:, None])
            for part, separator in zip(parts, separators, strict=True)
        ]
        return {feature.name: tf.sparse.cross(sparse, separator=config.combo_join_sep)}

    return parse


def _lookup_parser(feature: Feature) -> Parse:
    config = feature.config

    def parse(fields: Fields) -> Features:
        wanted, maps = (fields[name] for name in feature.input_names)
        entries = text.split(maps, config.separator)
        keys, values = text.split_keys(entries.values, config.kv_separator)
        rows = entries.indices[:, 0]
        hits = tf.equal(keys, tf.gather(text.as_text(wanted), rows)) & tf.not_equal(values, "")
        rows, values = tf.boolean_mask(rows, hits), tf.boolean_mask(values, hits)
        kept = text.places_in_rows(rows) < config.lookup_max_sel_elem_num
        rows, values = tf.boolean_mask(rows, kept), tf.boolean_mask(values, kept)
        return {feature.name: text.from_rows(rows, values, entries.dense_shape[0])}

    return parse


def _expr_parser(feature: kinds.ExprFeature) -> Parse:
    def parse(fields: Fields) -> Features:
        inputs = {name: text.as_number(fields[name], tf.float64) for name in feature.input_names}
        result = evaluate(feature.formula, inputs, tf.math, _to_float64)
        if result.shape.rank == 0:
            result = tf.fill(tf.shape(inputs[feature.input_names[0]]), result)
        features = {f"expr_{name}": values for name, values in inputs.items()}
        return {**features, feature.name: result}

    return parse


def _to_float64(value: tf.Tensor | float) -> tf.Tensor:
    # tf.cast would round a Python float to float32 first.
    if isinstance(value, float):
        return tf.constant(value, tf.float64)
    return tf.cast(value, tf.float64)


def _pass_through_parser(feature: Feature) -> Parse:
    inputs = dict(zip(feature.keys, feature.input_names, strict=True))

    def parse(fields: Fields) -> Features:
        return {key: fields[name] for key, name in inputs.items()}

    return parse


PARSERS: dict[type[Feature], Callable[[Any], Parse]] = {
    kinds.IdFeature: _id_parser,
    kinds.RawFeature: _raw_parser,
    kinds.TagFeature: _tag_parser,
    kinds.IdSequence: _sequence_parser,
    kinds.NumberSequence: _sequence_parser,
    kinds.ComboFeature: _combo_parser,
    kinds.LookupFeature: _lookup_parser,
    kinds.ExprFeature: _expr_parser,
    kinds.PassThroughFeature: _pass_through_parser,
}

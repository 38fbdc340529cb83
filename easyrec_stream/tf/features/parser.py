"""Turns rows into EasyRec's `features` and `labels`."""

from collections.abc import Container

import tensorflow as tf

from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.features import settings
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.features.kinds import PARSERS, Features, Fields
from easyrec_stream.tf.features.labels import as_numeric, label_parser
from easyrec_stream.tf.features.packing import DTYPES, Packer
from easyrec_stream.validation.validate import require_valid_features


class FeatureParser(Packer):
    """`pack` runs in Python; `unpack` and `parse` are stateless ops that fit in any graph.

    `fields` holds the type of each input field in use. In "predict" mode there are no labels and
    no sample weight. If `only` is given, only the features that it names are parsed.
    """

    def __init__(
        self, config: EasyRecConfig, mode: str, only: Container[str] | None = None
    ) -> None:
        require_valid_features(config)
        data, features = config.data_config, resolve_features(config)
        features = [each for each in features if only is None or each.name in only]
        self._parsers = [PARSERS[type(feature)](feature) for feature in features]
        self._inputs = [feature.input_names for feature in features]
        self._labels = label_parser(data) if mode != "predict" else None
        self._weight = settings.weight_column(data, mode)
        self.has_weight = bool(self._weight)
        used = {name for feature in features for name in feature.input_names}
        if mode != "predict":
            used.update(data.label_fields, [self._weight] if self._weight else [])
        declared = settings.column_types(data)
        if unknown := min(used - declared.keys(), default=None):
            raise ConfigError(
                f"The label or weight {unknown!r} is not in input_fields."
                + suggest(unknown, declared)
            )
        self.fields: dict[str, tf.DType] = {
            name: DTYPES[kind] for name, kind in declared.items() if name in used
        }
        super().__init__(self.fields)

    @tf.autograph.experimental.do_not_convert
    def parse(self, fields: Fields) -> tuple[Features, dict[str, tf.Tensor]]:
        features: Features = {}
        for parse in self._parsers:
            features.update(parse(fields))
        if self._weight:
            features[settings.SAMPLE_WEIGHT] = as_numeric(fields[self._weight])
        return features, self._labels(fields) if self._labels else {}

    @tf.autograph.experimental.do_not_convert
    def parse_request(self, fields: Fields, rows: tf.Tensor, repeat: bool) -> Features:
        """Each field has `rows` values, or one for all rows, which is then parsed only once.

        Without `repeat`, a feature of only such fields keeps its single row.
        """
        features: Features = {}
        for parse, names in zip(self._parsers, self._inputs, strict=True):
            own = {name: fields[name] for name in names}
            is_shared = tf.reduce_all([tf.equal(tf.size(each), 1) for each in own.values()])
            if len(own) > 1:
                length = tf.where(is_shared, 1, rows)
                own = {name: tf.broadcast_to(each, [length]) for name, each in own.items()}
            for key, value in parse(own).items():
                features[key] = _repeated(value, tf.where(is_shared, rows, 1)) if repeat else value
        return features


def _repeated(value: tf.Tensor | tf.SparseTensor, copies: tf.Tensor) -> tf.Tensor | tf.SparseTensor:
    """`copies` of a feature's single row, or all of its rows if `copies` is 1."""
    if not isinstance(value, tf.SparseTensor):
        multiples = tf.concat([[copies], tf.ones_like(tf.shape(value)[1:])], 0)
        return tf.ensure_shape(tf.tile(value, multiples), [None, *value.shape[1:]])
    rank, count = value.shape.rank, tf.cast(copies, tf.int64)
    row_axis = tf.constant([1] + [0] * (rank - 1), tf.int64)
    indices = value.indices + tf.range(count)[:, None, None] * row_axis
    shape = tf.stack([value.dense_shape[0] * count, *tf.unstack(value.dense_shape[1:], rank - 1)])
    return tf.SparseTensor(tf.reshape(indices, [-1, rank]), tf.tile(value.values, [copies]), shape)

"""The model's side of a dynamic table: finding the rows of keys, with stock ops.

`features.id_map` describes the arrays, and `tf.trainer.dynamic_tables` fills them.
"""

from collections.abc import Sequence
from contextvars import ContextVar

import keras
import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.id_map import ARRAYS, FIRST_HEIGHT
from easyrec_stream.tf.keras_compat import tf_variable
from easyrec_stream.tf.models.block import Block
from easyrec_stream.tf.variables import growing

#: Set for a call with `training=True` whose graph is inspected, and never run.
is_only_traced = ContextVar("is_only_traced", default=False)


class IdMap(Block):
    """Shared by the wide and the deep table of one name."""

    def __init__(self, scope: Sequence[str], feature: Feature) -> None:
        super().__init__(scope)
        self.feature = feature
        self.keys, self.links = self._array("keys"), self._array("links")

    def find(self, keys: tf.Tensor, training: bool) -> tf.Tensor:
        """The row of each key, or -1."""
        if training and not is_only_traced.get():
            raise unsupported(self.feature, "this training loop would never admit an id")
        known, links = tf_variable(self.keys), tf_variable(self.links)

        def column(variable: tf.Variable, rows: tf.Tensor, index: int) -> tf.Tensor:
            return tf.cast(variable.sparse_read(rows)[:, index], tf.int64)

        def is_other_key(rows: tf.Tensor) -> tf.Tensor:
            return (rows >= 0) & tf.not_equal(column(known, tf.maximum(rows, 0), 0), keys)

        def follow_chain(rows: tf.Tensor, goes_on: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = tf.where(goes_on, column(links, tf.maximum(rows, 0), 1), rows)
            return rows, is_other_key(rows)

        # tf.shape would read the variable, which may copy it.
        height = tf.raw_ops.VariableShape(input=links.handle, out_type=tf.int64)[0]
        first = column(links, keys % height, 0)
        rows, _ = tf.while_loop(
            lambda rows, goes_on: tf.reduce_any(goes_on), follow_chain, (first, is_other_key(first))
        )
        return rows

    def _array(self, name: str) -> tf.Variable:
        dtype, width, fill = ARRAYS[name]
        with growing(width):
            filled = keras.initializers.Constant(fill)
            return self.weight(name, [FIRST_HEIGHT, width], filled, dtype=dtype, trainable=False)


def unsupported(feature: Feature, reason: str) -> ConfigError:
    return ConfigError(
        f"feature {feature.name!r} has ev_params, but {reason}. Only the fused step of "
        "'easyrec-stream train' trains dynamic tables. Use that, or remove ev_params from the "
        "feature and model_config, and give the feature a hash_bucket_size."
    )

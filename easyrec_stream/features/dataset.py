"""An input's batches as a tf.data.Dataset."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import tensorflow as tf

from easyrec_stream.features.parser import FeatureParser
from easyrec_stream.features.settings import DATA_OFFSET

_PREFETCH = 2
# TensorFlow cannot interrupt Python, so on an idle stream its thread is let go this often.
_IDLE_SECS = 0.25


def make_dataset(source: Any) -> tf.data.Dataset:
    """(features, labels) for each batch; features alone in "predict" mode."""
    parser = FeatureParser(source.config, source.mode)

    def packed_batches() -> Iterator[tuple[Any, ...]]:
        with closing(source.batches(idle_secs=_IDLE_SECS)) as batches:
            for batch in batches:
                yield (len(batch) > 0, batch.offset, *parser.pack(batch.table))

    @tf.autograph.experimental.do_not_convert
    def parse(has_rows: tf.Tensor, offset: tf.Tensor, *packed: tf.Tensor) -> Any:
        features, labels = parser.parse(parser.unpack(*packed))
        features[DATA_OFFSET] = offset
        return has_rows, features if source.mode == "predict" else (features, labels)

    keep = tf.autograph.experimental.do_not_convert(lambda has_rows, _: has_rows)
    strip = tf.autograph.experimental.do_not_convert(lambda _, element: element)
    signature = (tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.string), *parser.signature)
    dataset = tf.data.Dataset.from_generator(packed_batches, output_signature=signature)
    # Empty batches are dropped after the prefetch, whose thread must come back to be stopped.
    dataset = dataset.map(parse).prefetch(_PREFETCH).filter(keep).map(strip)
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    # Each worker already reads its own shards; sharding its batches again would lose rows.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)

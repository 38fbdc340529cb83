"""The demo's plug-in model: DeepFM, plus a count of each record that it has trained on."""

from typing import Any

import tensorflow as tf

from easyrec_stream.config.fields import feature_configs, feature_name
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.training.models import build_model


class CountingDeepFM(tf.keras.Model):
    def __init__(self, config: EasyRecConfig) -> None:
        super().__init__()
        inner = EasyRecConfig()
        inner.CopyFrom(config)
        inner.model_config.model_class = "DeepFM"
        self.deepfm = build_model(inner)
        (ids,) = [each for each in feature_configs(config) if feature_name(each) == "record_id"]
        self.counts = tf.Variable(tf.zeros([ids.num_buckets], tf.int64), trainable=False)

    def call(self, features: dict[str, Any], training: bool = False) -> tf.Tensor:
        if training:
            ids = features["record_id"]
            self.counts.scatter_add(tf.IndexedSlices(tf.ones_like(ids), ids))
        return self.deepfm(features, training=training)


def build(config: EasyRecConfig) -> tf.keras.Model:
    return CountingDeepFM(config)

"""A plug-in model that counts each record id in its own weights, beside a small real model."""

import tensorflow as tf

from easyrec_stream.config.fields import feature_configs, feature_name
from easyrec_stream.training.models import FeatureGroups


class Counting(tf.keras.Model):
    def __init__(self, size):
        super().__init__()
        self.counts = tf.Variable(
            tf.zeros([size], tf.int64), trainable=False, aggregation=tf.VariableAggregation.SUM
        )
        self.table = tf.keras.layers.Embedding(16, 4)
        self.head = tf.keras.layers.Dense(1)

    def call(self, features, training=False):
        ids = tf.cast(features["record_id"], tf.int64)
        if training:
            self.counts.scatter_add(tf.IndexedSlices(tf.ones_like(ids), ids))
        return self.head(self.table(ids % 16))


class CountingTwice(Counting):
    """Counts in an embedding table too: at a learning rate of 1, each use adds 1 to its row."""

    def __init__(self, config):
        super().__init__(config.feature_configs[0].num_buckets)
        self.groups = FeatureGroups(config)

    def call(self, features, training=False):
        self.add_loss(-tf.reduce_sum(self.groups(features)["ids"]))
        return super().call(features, training)


class CountingInTable(tf.keras.Model):
    """Counts only in the table, and so has no op that keeps XLA from compiling its step."""

    def __init__(self, config):
        super().__init__()
        self.groups, self.head = FeatureGroups(config), tf.keras.layers.Dense(1)

    def call(self, features, training=False):
        vectors = self.groups(features)["ids"]
        self.add_loss(-tf.reduce_sum(vectors))
        return self.head(tf.stop_gradient(vectors))


def build(config):
    (feature,) = [each for each in feature_configs(config) if feature_name(each) == "record_id"]
    return Counting(feature.num_buckets)

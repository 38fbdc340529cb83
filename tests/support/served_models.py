"""Plug-in models with parts that an export has to carry, or to refuse."""

import tensorflow as tf


class TwoTasks(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.lookup = tf.keras.layers.StringLookup(vocabulary=["a", "b"])
        self.table = tf.keras.layers.Embedding(3, 2)
        self.dropout = tf.keras.layers.Dropout(0.5)
        self.head = tf.keras.layers.Dense(2)

    def call(self, features, training=False):
        numbers = tf.stack([features["c1"], features["价格"]], 1)
        vectors = tf.concat([self.table(self.lookup(features["C1"])), numbers], 1)
        tags = tf.sparse.reduce_sum(tf.sparse.map_values(tf.strings.length, features["1-tags"]), 1)
        logits = self.head(self.dropout(vectors, training=training))
        return {"stars": logits[:, 0], "time": logits[:, 1] + tf.cast(tags, tf.float32)}


def two_tasks(config):
    return TwoTasks()


class CallingPython(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.head = tf.keras.layers.Dense(1)

    def call(self, features):
        values = tf.numpy_function(abs, [tf.cast(features["record_id"], tf.float32)], tf.float32)
        return self.head(tf.reshape(values, [-1, 1]))


def calling_python(config):
    return CallingPython()

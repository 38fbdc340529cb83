"""A user's own script around an Estimator, started as `counting.Trainer` starts the command.

It is a canned classifier whose model function also counts each record id.
"""

import os
import signal
import sys

import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.estimator import feature_columns, with_positions


def train(config):
    run_config = tf.estimator.RunConfig(
        config.model_dir, save_checkpoints_steps=7, keep_checkpoint_max=2
    )
    size = config.feature_configs[0].num_buckets
    canned = tf.estimator.LinearClassifier(feature_columns(config, linear=True), config=run_config)

    def model_fn(features, labels, mode, config):
        spec = canned.model_fn(features, labels["label"], mode, config)
        if mode != tf.estimator.ModeKeys.TRAIN:
            return spec
        counts = tf.compat.v1.get_variable("model/counts", initializer=tf.zeros([size], tf.int64))
        ids = tf.cast(features["record_id"], tf.int64)
        counted = tf.compat.v1.scatter_add(counts, ids, tf.ones_like(ids))
        return spec._replace(train_op=tf.group(spec.train_op, counted))

    estimator = with_positions(tf.estimator.Estimator(model_fn, config=run_config))
    estimator.train(es.Input.from_config(config).create_input())


def _die_after_offset(saves_left):
    """SIGKILL once the n-th position is on disk, before its weights are."""

    def watch(event, arguments):
        nonlocal saves_left
        if event == "os.rename" and arguments[1].endswith(".offset"):
            saves_left -= 1
            if saves_left == 0:
                saves_left = -1
                os.replace(arguments[0], arguments[1])
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


if __name__ == "__main__":
    # Started as a background job, a process inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if int(sys.argv[1]):
        _die_after_offset(int(sys.argv[1]))
    train(es.load_config(sys.argv[3]))

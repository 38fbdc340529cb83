"""The step that XLA compiles, against the same graph without it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from easyrec_stream.tf.models import dense
from easyrec_stream.tf.tracing import setting
from easyrec_stream.tf.trainer import xla
from easyrec_stream.tf.trainer.step import Learner, Step
from tests.support.features import make_config, make_table
from tests.tf.trainer.test_fused import assert_same_weights, optimizer, saved, train

pytestmark = pytest.mark.skipif(not xla.IS_FASTER, reason="This TensorFlow's XLA is not used.")
COMPILED = "XLA has compiled the step"
ROWS = 32


@pytest.fixture(autouse=True)
def compile_after_one_batch(monkeypatch):
    monkeypatch.setattr(xla, "ROWS_BEFORE_COMPILING", ROWS)


def deepfm(train_config):
    config = make_config(
        "y:FLOAT id:INT64 tags price:FLOAT",
        "input_names: 'id' num_buckets: 12 embedding_dim: 4",
        "input_names: 'tags' feature_type: TagFeature num_buckets: 12 embedding_dim: 4",
        "input_names: 'price' feature_type: RawFeature embedding_dim: 4",
        data=f"label_fields: 'y' batch_size: {ROWS}",
        model="model_class: 'DeepFM' deepfm { dnn { hidden_units: 16 dropout_ratio: 0.5 } }"
        " feature_groups { group_name: 'wide' feature_names: ['id', 'price'] }"
        " feature_groups { group_name: 'deep' feature_names: ['id', 'tags', 'price'] }",
    )
    text_format.Merge(train_config, config.train_config)
    rng = np.random.default_rng(0)
    rows = make_table(
        config,
        y=rng.integers(2, size=2 * ROWS).tolist(),
        id=rng.integers(12, size=2 * ROWS).tolist(),
        tags=rng.choice(["", "3", "4|7|9"], 2 * ROWS).tolist(),
        price=rng.random(2 * ROWS).tolist(),
    )
    return config, rows.slice(0, ROWS), rows.slice(ROWS)


def seeded_learner(config):
    keras.utils.set_random_seed(1)
    return Learner(config, may_fuse=True)


@pytest.mark.parametrize("clipping", ["", "gradient_clipping_by_norm: 0.5"])
def test_it_trains_as_the_graph_does_with_dropout_and_short_batches(log, clipping):
    config, first, second = deepfm(optimizer("momentum") + clipping)
    batches = [first, second, first.slice(3), second, first, second.slice(9), first]
    compiled = seeded_learner(config)
    logits = train(compiled, batches)
    config.train_config.use_xla = False
    uncompiled = seeded_learner(config)
    np.testing.assert_allclose(logits, train(uncompiled, batches), atol=1e-4)
    assert_same_weights(saved(compiled), saved(uncompiled))
    assert log.text.count(COMPILED) == 1


def test_dropout_follows_the_count_of_updates_that_a_checkpoint_holds():
    config, rows, _ = deepfm(optimizer("adagrad").replace("0.05", "1e-30"))
    learner = seeded_learner(config)
    step, prepared = Step(learner), learner.feed.prepare(rows)
    logits = [step(number, prepared).logits for number in range(4)]
    assert len({each.tobytes() for each in logits}) == 4
    learner.optimizers.state["optimizer/updates"].assign(2)
    np.testing.assert_array_equal(step(2, prepared).logits, logits[2])


def test_dropout_drops_its_share_and_keeps_the_mean():
    with setting(dense.update_count, tf.Variable(3, dtype=tf.int64)):
        values = dense._dropout(tf.ones([400, 100]), 0.2).numpy()
    assert set(np.unique(values)) == {0, 1.25}
    assert values.mean() == pytest.approx(1, abs=0.02)


def asserting(values):
    tf.debugging.Assert(tf.reduce_all(values < 5), ["too large"])
    return values


@pytest.mark.parametrize(
    "layer, obstacle",
    [
        (asserting, "Assert"),
        (lambda values: tf.gather(tf.range(5.0), tf.cast(values, tf.int32)), "GatherV2"),
        (lambda values: values + 0 * tf.random.uniform([]), "RandomUniform"),
        (lambda values: tf.strings.to_number(tf.strings.as_string(values)), "cannot compile"),
        # XLA would compile this again for each value.
        (lambda values: values + tf.reduce_sum(tf.zeros([tf.cast(values[0], tf.int32)])), "cannot"),
    ],
    ids=["assert", "index", "random", "text", "shape"],
)
def test_a_graph_that_xla_would_change_or_cannot_compile_runs_without_it(log, layer, obstacle):
    calls = tf.Variable(0)

    def step(values):
        calls.assign_add(1)
        return layer(values)

    traced = tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([None]))
    graph = xla.CompilingGraph(traced, 1, ROWS)
    for value in range(4):
        np.testing.assert_array_equal(graph(tf.fill([ROWS], float(value))), [value] * ROWS)
    assert calls.numpy() == 4
    assert log.text.count("runs without XLA") == 1 and obstacle in log.text
    assert COMPILED not in log.text

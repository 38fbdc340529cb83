"""The counting model shows what was trained on. These also run under Keras 2."""

import os
import signal
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import SourceError, TrainingError
from easyrec_stream.keras import Training
from easyrec_stream.run.status import read_status
from easyrec_stream.tf.models import build_model
from tests.support.counting import counting_settings, read_counts
from tests.support.counting_model import Counting
from tests.support.memory import Topic, column
from tests.support.scoring import load_network

ROWS = 150
FIELDS = """
    input_fields { input_name: "record_id" input_type: INT64 }
    input_fields { input_name: "label" input_type: INT32 } label_fields: "label"
"""
LOSS = keras.losses.BinaryCrossentropy(from_logits=True)


@pytest.fixture
def topic():
    topic = Topic(shards=2)
    for number in range(ROWS):
        topic.put(number % 2, {"record_id": number, "label": number % 2})
    return topic


@pytest.fixture
def job(topic, tmp_path):
    def config(train="", data="", flush_secs=600):
        # Steps are counted, so a slow fetch must not cut a batch short.
        data += f" batch_size: 4 shuffle_buffer_size: 24 flush_secs: {flush_secs}"
        rest = f'model_dir: "{tmp_path}" train_config {{ {train} }} {counting_settings(ROWS)}'
        return topic.config(data, fields=FIELDS, rest=rest)

    return config


def compiled(**options):
    model = Counting(ROWS)
    model.compile("adam", LOSS, **options)
    return model


def assert_position_fits_weights(config, checkpoint):
    """The rows in the weights and the rows after the position are each row once."""
    with es.Input.from_config(config) as source:
        source.restore(checkpoint)
        unread = np.bincount(np.array(column(source.batches(), "record_id"), int), minlength=ROWS)
    assert (read_counts(checkpoint) + unread).tolist() == [1] * ROWS


def step(model, optimizer, features, labels):
    with tf.GradientTape() as tape:
        loss = LOSS(labels["label"][:, None], model(features, training=True))
    weights = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


@pytest.mark.parametrize("execution", [1, 3])
def test_fit_again_and_again_and_stopping_early(topic, job, tmp_path, execution):
    topic.close()
    config = job("save_checkpoints_steps: 5 keep_checkpoint_max: 0")
    model = compiled(steps_per_execution=execution)
    at_once = keras.callbacks.EarlyStopping("loss", min_delta=9)
    with Training(config, model) as training:
        training.fit(epochs=2, steps_per_epoch=4, verbose=0)
        assert 8 <= training.step <= 12
        history = training.fit(epochs=50, steps_per_epoch=3, callbacks=[at_once], verbose=0)
        assert len(history.history["loss"]) == 2
        assert not training.finished
        training.fit(epochs=1000, steps_per_epoch=30, verbose=0)
        assert (training.finished, training.step) == (True, 38)
        assert training.fit(verbose=0).history == {}
    assert int(model.steps_per_execution) == execution
    assert "train_step" not in vars(model)
    assert read_counts(tmp_path).tolist() == [1] * ROWS
    checkpoints = [str(path.with_suffix("")) for path in tmp_path.glob("*.index")]
    assert len(checkpoints) >= 8
    for checkpoint in checkpoints:
        assert_position_fits_weights(config, checkpoint)


def test_resuming_restores_the_optimizer_and_the_trainer_reads_it(topic, job, tmp_path):
    topic.close()
    first, second = compiled(steps_per_execution=4), compiled()
    with Training(job("num_steps: 3"), first) as training:
        training.fit(epochs=9, steps_per_epoch=8, verbose=0)
    assert (read_status(str(tmp_path))["step"], read_status(str(tmp_path))["trained"]) == (3, 12)
    loaded = load_network(job(), Checkpoint.find(str(tmp_path))).model
    assert np.array_equal(loaded.head.kernel.numpy(), first.head.kernel.numpy())
    with Training(job(), second) as training:
        for old, new in zip(first.optimizer.variables, second.optimizer.variables, strict=True):
            assert np.array_equal(old.numpy(), new.numpy())
        assert (int(second.optimizer.iterations), int(second.steps_per_execution)) == (3, 1)
        training.fit(verbose=0)
    assert read_counts(tmp_path).tolist() == [1] * ROWS


def test_changed_features_need_migrate(topic, job, tmp_path):
    topic.close()
    with Training(job("num_steps: 3"), compiled()) as training:
        training.fit(verbose=0)
    config, model = job(), compiled()
    config.feature_configs[0].num_buckets += 1
    with pytest.raises(TrainingError, match="migrate=True"), Training(config, model):
        pass
    with Training(config, model, migrate=True) as training:
        assert training.step == int(model.optimizer.iterations) == 3
    with Training(config, compiled()) as training:
        training.fit(verbose=0)
    assert read_counts(tmp_path).tolist() == [1] * ROWS


def test_a_loop_may_break_before_or_after_its_step(topic, job, tmp_path):
    topic.close()
    model, optimizer = Counting(ROWS), keras.optimizers.SGD()
    with Training(job(), model, optimizer) as training:
        for _ in training.batches():
            break
        assert training.step == 0
        for batch, _ in zip(training.batches(), range(2), strict=False):
            step(model, optimizer, *batch)
        assert training.step == 2
        assert_position_fits_weights(job(), training.save())
        for batch in training.batches():
            step(model, optimizer, *batch)
            break
    assert read_status(str(tmp_path))["step"] == 3
    assert_position_fits_weights(job(), str(tmp_path))


def test_reading_ahead_in_a_loop_is_an_error_and_saves_nothing(job, tmp_path):
    training = Training(job(), Counting(ROWS), keras.optimizers.SGD())
    with pytest.raises(TrainingError, match="has taken no step"), training:
        list(training.batches())
    assert read_status(str(tmp_path))["trained"] == 0
    with pytest.raises(TrainingError, match="closed"):
        training.fit()


@pytest.mark.skipif(keras.__version__ < "3", reason="Keras 2 does not accumulate gradients")
def test_accumulated_gradients_count_as_steps(job):
    model, optimizer = Counting(ROWS), keras.optimizers.SGD(gradient_accumulation_steps=2)
    with Training(job("num_steps: 3"), model, optimizer) as training:
        for batch in training.batches():
            step(model, optimizer, *batch)
        assert (training.step, int(optimizer.iterations)) == (3, 1)


def test_an_input_error_is_raised_as_itself_after_a_checkpoint(topic, job, tmp_path):
    def fail(kind, shard):
        if training_began.is_set():
            raise SourceError("the topic was deleted")

    training_began, topic.before = threading.Event(), fail
    begin = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: training_began.set())
    with pytest.raises(SourceError, match="deleted"), Training(job(), compiled()) as training:
        training.fit(callbacks=[begin], verbose=0)
    topic.close().before = lambda kind, shard: None
    assert read_status(str(tmp_path))["trained"] > 0
    assert_position_fits_weights(job(), str(tmp_path))


def test_a_silent_stream_is_saved_by_time_and_sigterm_ends_fit(topic, job, tmp_path, monkeypatch):
    def stop_once_all_is_saved(source, offset):
        if read_status(str(tmp_path))["trained"] == 100:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(es.Input, "on_checkpoint", stop_once_all_is_saved)
    config = job("save_checkpoints_secs: 1", 'filter: "record_id < 100"', flush_secs=0.1)
    with pytest.raises(SystemExit, match="143"), Training(config, compiled()) as training:
        training.fit(epochs=5, verbose=0)
        assert training.finished
        monkeypatch.undo()
    assert read_counts(tmp_path).tolist() == [1] * 100 + [0] * 50


@pytest.mark.parametrize("ruined", ["moving_variance", "optimizer/"])
def test_infinite_averages_and_optimizer_state_are_not_saved(job, tmp_path, ruined):
    norm = keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input([1]), norm])
    model.compile("adam", "mse")

    def prepare(features, labels):
        return tf.cast(features["record_id"], tf.float32)[:, None], labels["label"]

    with (
        pytest.raises(TrainingError, match=f"{ruined}.* is no longer finite"),
        Training(job(), model, prepare=prepare) as training,
    ):
        training.fit(steps_per_epoch=1, verbose=0)
        slots = model.optimizer.variables
        variable = norm.moving_variance if ruined == "moving_variance" else slots[-1]
        for _ in training.batches():
            model.optimizer.apply_gradients([(tf.ones([1]), norm.gamma), (tf.ones([1]), norm.beta)])
            variable.assign([np.inf])
            break
    assert read_status(str(tmp_path))["step"] == 1


def test_after_a_failed_fit_nothing_is_saved(job, tmp_path):
    crash = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: 1 / 0)
    with Training(job(), compiled(run_eagerly=True)) as training:
        with pytest.raises(ZeroDivisionError):
            training.fit(steps_per_epoch=1, callbacks=[crash], verbose=0)
        with pytest.raises(TrainingError, match="fit was interrupted"):
            training.save()
    assert read_status(str(tmp_path))["step"] == 0


def test_what_would_break_the_promise_is_refused(job, tmp_path):
    with pytest.raises(TrainingError, match="Compile the model"):
        Training(job(), Counting(ROWS))
    best = keras.callbacks.EarlyStopping(restore_best_weights=True)
    with Training(job(), compiled()) as training:
        for arguments, message in (
            ({"callbacks": [best]}, "restore_best_weights"),
            ({"callbacks": [keras.callbacks.BackupAndRestore(str(tmp_path))]}, "their position"),
            ({"class_weight": {0: 1, 1: 2}}, "prepare="),
        ):
            with pytest.raises(TrainingError, match=message):
                training.fit(**arguments)
        with pytest.raises(TrainingError, match="Another trainer"), Training(job(), compiled()):
            pass


def test_prepare_feeds_a_functional_model_and_fine_tuning_inherits(topic, job, tmp_path):
    def build():
        ids = keras.Input([1])
        model = keras.Model(ids, keras.layers.Dense(1)(ids))
        model.compile("sgd", LOSS)
        return model

    def prepare(features, labels):
        return tf.cast(features["record_id"][:, None], tf.float32) / ROWS, labels["label"]

    first, second, tuning = build(), build(), job(f'fine_tune_checkpoint: "{tmp_path}"')
    with Training(job(), first, prepare=prepare) as training:
        training.fit(steps_per_epoch=2, verbose=0)
    tuning.model_dir = str(tmp_path / "tuned")
    with Training(tuning, second, prepare=prepare):
        assert np.array_equal(first.get_weights()[0], second.get_weights()[0])
    assert read_status(tuning.model_dir)["trained"] == 8


def test_sample_weights_reach_the_loss(job):
    config, model = job(), compiled()
    config.data_config.input_fields.add(input_name="zero", input_type="FLOAT")
    config.data_config.sample_weight = "zero"
    weighted = Topic()
    weighted.put(0, *({"record_id": n, "label": 1, "zero": 0.0} for n in range(4)))
    config.custom_train_input.topic = weighted.close().name
    with Training(config, model) as training:
        assert training.fit(verbose=0).history["loss"] == [0]
    assert int(tf.reduce_sum(model.counts)) == 4


def test_a_built_in_model_with_validation_and_a_copy_of_the_best_weights(job, topic, tmp_path):
    topic.close()
    config = job()
    config.feature_configs[0].embedding_dim = 2
    text_format.Merge(
        """model_class: "MultiTower" feature_groups { group_name: "a" feature_names: "record_id" }
        multi_tower { towers { input: "a" dnn { hidden_units: 2 } } final_dnn { hidden_units: 2 } }
        """,
        config.model_config,
    )
    model, best = build_model(config), tmp_path / "best.weights.h5"
    model.compile("adagrad", LOSS)
    copying = keras.callbacks.ModelCheckpoint(
        str(best), save_best_only=True, save_weights_only=True
    )
    held_out = tf.data.Dataset.from_tensors(({"record_id": np.arange(4)}, np.arange(4) % 2))
    with Training(config, model) as training:
        history = training.fit(
            epochs=9, steps_per_epoch=20, validation_data=held_out, callbacks=[copying], verbose=0
        )
    assert len(history.history["val_loss"]) == 2
    assert best.exists()
    assert read_status(str(tmp_path))["trained"] == ROWS
    ids = {"record_id": tf.range(4, dtype=tf.int64)}
    assert np.allclose(
        load_network(config, Checkpoint.find(str(tmp_path))).logits(ids)["label"], model(ids)
    )

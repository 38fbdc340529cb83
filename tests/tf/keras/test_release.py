"""Health, the sanity check, the gate and timed exports for a user's own Keras model."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import read_gate
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.keras import Training
from easyrec_stream.run.export_folders import records, served
from easyrec_stream.serving import Follower
from tests.support.memory import Topic

FIELDS = """
    input_fields { input_name: "x" input_type: FLOAT }
    input_fields { input_name: "label" input_type: INT32 } label_fields: "label"
"""
FROM_LOGITS = keras.losses.BinaryCrossentropy(from_logits=True)
LABELS = {
    "good": lambda x, random: x > 0,
    "inverted": lambda x, random: x < 0,
    "random": lambda x, random: random.random(len(x)) < 0.5,
    "zero": lambda x, random: x > np.inf,
}


class Own(keras.Model):
    def __init__(self, activation=None, normalises=False):
        super().__init__()
        self.norm = keras.layers.BatchNormalization() if normalises else None
        self.head = keras.layers.Dense(1, activation, kernel_initializer="ones")

    def call(self, features, training=False):
        x = tf.reshape(features["x"], [-1, 1])
        return self.head(self.norm(x, training=training) if self.norm else x)


def compiled(loss=FROM_LOGITS, **options):
    model = Own(**options)
    model.compile("sgd", loss)
    return model


class Job:
    def __init__(self, folder):
        self.folder, self.topic = folder, Topic(chunk_records=500)
        self._random = np.random.default_rng(0)

    def put(self, rows, labels="good", scale=1):
        x = self._random.normal(size=rows)
        pairs = zip(x * scale, LABELS[labels](x, self._random), strict=True)
        self.topic.put(0, *({"x": float(x), "label": int(label)} for x, label in pairs))

    def config(self, export="", train=""):
        rest = f"""model_dir: "{self.folder}" train_config {{ {train} }} {export}
            feature_configs {{ input_names: "x" feature_type: RawFeature }}"""
        data = "batch_size: 500 shuffle: false flush_secs: 600"
        return self.topic.config(data, 'end_time: "now"', FIELDS, rest)

    def fit(self, model, export="", train=""):
        with Training(self.config(export, train), model) as training:
            training.fit(verbose=0)

    def steps(self, name):
        return [each["step"] for each in records(str(self.folder / "export" / name)).values()]

    def serve(self, name, x):
        exported = tf.saved_model.load(served(str(self.folder / "export" / name))[0])
        return exported.signatures["serving_default"](x=tf.constant(x))


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize(
    ("loss", "activation", "output"),
    [
        (FROM_LOGITS, None, "logits"),
        ("binary_crossentropy", "sigmoid", "probs"),
        ("mse", None, "y"),
    ],
)
def test_timed_exports_score_as_the_model_does(job, loss, activation, output):
    job.put(1000)
    model = compiled(loss, activation=activation)
    job.fit(model, "export_config { export_interval_secs: 0 }", "save_checkpoints_steps: 1")
    assert job.steps("latest") == [1, 2]
    x = [-1.0, 0.5]
    own = np.ravel(model({"x": tf.constant(x)}))
    assert job.serve("latest", x)[output].numpy() == pytest.approx(own, abs=1e-5)


def test_a_loop_of_ones_own_exports_a_sigmoid_as_the_probability(job):
    job.put(500)
    model, optimizer = Own("sigmoid"), keras.optimizers.SGD()
    with Training(job.config("export_config {}"), model, optimizer) as training:
        for features, _ in training.batches():
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(model(features, training=True))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
    own = np.ravel(model({"x": tf.constant([2.0])}))
    assert job.serve("final", [2.0])["probs"].numpy() == pytest.approx(own, abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        ("good", None),
        ("inverted", "labels look inverted"),
        ("random", "no better than chance"),
        ("zero", "all have the same label"),
    ],
)
def test_the_sanity_check_holds_back_a_model_of_bad_labels(job, labels, problem):
    job.put(3000)
    job.fit(compiled(), "export_config {}")
    job.put(10_000, labels)
    with pytest.raises(TrainingError, match=problem) if problem else contextlib.nullcontext():
        job.fit(compiled(), "export_config {}")
    assert job.steps("final") == ([6] if problem else [6, 26])
    if problem:
        assert problem in read_gate(str(job.folder))["problem"]


def test_the_gate_exports_an_earlier_checkpoint_and_leaves_training_its_weights(job):
    job.put(2000)
    gated = "export_config { gate { min_auc: 0.9 min_rows: 500 } }"
    model = compiled()
    job.fit(model, gated, "save_checkpoints_steps: 1")
    # No rows follow step 4, so the checkpoint before it is judged.
    assert job.steps("final") == [3]
    exported = job.serve("final", [1.0])["logits"].numpy()[0]
    saved = tf.train.load_checkpoint(Checkpoint.latest(str(job.folder)).prefix)
    (kernel,) = [name for name in saved.get_variable_to_shape_map() if name.endswith("kernel")]
    assert np.array_equal(model.head.kernel.numpy(), saved.get_tensor(kernel))
    assert exported < np.ravel(model({"x": tf.constant([1.0])}))[0]

    job.put(2000, "random")
    with pytest.raises(TrainingError, match="held back"):
        job.fit(compiled(), gated, "save_checkpoints_steps: 1")
    assert job.steps("final") == [3]
    assert "below min_auc" in read_gate(str(job.folder))["problem"]


def test_a_gate_in_the_middle_of_fit_does_not_change_what_is_trained(tmp_path):
    gated = "export_config { export_interval_secs: 0 gate { min_auc: 0.9 max_rows: 1000 } }"
    weights = []
    for name, export in (("plain", ""), ("gated", gated)):
        job, model = Job(tmp_path / name), Own(normalises=True)
        job.put(4000)
        model.compile("adam", FROM_LOGITS, steps_per_execution=2)
        job.fit(model, export, "save_checkpoints_steps: 2")
        weights.append(model.get_weights())
    assert len(job.steps("latest")) >= 2
    assert all(map(np.array_equal, *weights))


def test_an_export_holds_the_checkpoint_even_if_the_weights_were_changed_since(job):
    job.put(500)
    model = compiled()
    with Training(job.config("export_config {}"), model) as training:
        training.fit(verbose=0)
        trained = np.ravel(model({"x": tf.constant([1.0])}))
        model.head.kernel.assign([[-5.0]])
    assert job.serve("final", [1.0])["logits"].numpy() == pytest.approx(trained)


def test_ruined_moving_averages_are_unhealthy_and_not_exported(job):
    job.put(500, scale=1e9)
    job.put(3000)
    with pytest.raises(TrainingError, match="held back"):
        job.fit(compiled(normalises=True), "export_config {}")
    verdict = Checkpoint.latest(str(job.folder)).verdict("health")
    assert verdict["problem"]
    assert job.steps("final") == []


def test_health_is_checked_without_export_config(job):
    job.put(1000)
    job.fit(compiled(normalises=True))
    assert Checkpoint.latest(str(job.folder)).verdict("health")["problem"] is None
    assert not (job.folder / "export").exists()


def test_a_model_that_cannot_be_exported_is_refused_at_the_start(job):
    job.put(500)
    config, wide = job.config("export_config {}"), compiled()
    wide.head = keras.layers.Dense(3)
    with pytest.raises(ConfigError, match="one logit a row"), Training(config, wide):
        pass
    with (
        pytest.raises(ConfigError, match="prepare"),
        Training(config, compiled(), prepare=lambda features, labels: (features, labels["label"])),
    ):
        pass


def test_deltas_bring_a_server_to_the_trained_model(job):
    job.put(3000)
    job.fit(model := compiled(normalises=True), train="incr_save_config { sparse_save_steps: 2 }")
    follower, x = Follower(job.folder / "export/latest"), np.float32([-1, 0.3, 2])
    assert (job.steps("latest"), follower.step) == ([2], 6)
    expected = np.ravel(model({"x": tf.constant(x)}))
    assert follower.score(x=x)["logits"] == pytest.approx(expected, abs=1e-5)

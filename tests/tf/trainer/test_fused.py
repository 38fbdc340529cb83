"""The fused step against the plain one, which is TensorFlow's ops alone."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.run.loop import Vote
from easyrec_stream.tf.trainer.distributed import WorkerGroup
from easyrec_stream.tf.trainer.exchange import Contribution, JointStep
from easyrec_stream.tf.trainer.step import Learner, Step
from easyrec_stream.training.models import FeatureGroups
from tests.support.features import every_kind, make_config, make_table, parse_table

RATE = "learning_rate { constant_learning_rate { learning_rate: 0.05 } }"


def optimizer(kind, more="", beside=""):
    return f"optimizer_config {{ {kind}_optimizer {{ {RATE} {more} }} {beside} }}"


def small(train, model_class="WideAndDeep", width=16, more=""):
    """Ids, weighted tags that share their table, and a number."""
    table = f"num_buckets: 12 embedding_dim: {width} embedding_name: 'both'"
    config = make_config(
        "y:FLOAT w:FLOAT id:INT64 tags price:FLOAT",
        f"input_names: 'id' {table}",
        f"input_names: 'tags' feature_type: TagFeature kv_separator: ':' {table}",
        f"input_names: 'price' feature_type: RawFeature embedding_dim: 3 {more}",
        data="label_fields: 'y' sample_weight: 'w' batch_size: 4",
        model=f"model_class: '{model_class}' embedding_regularization: 0.01"
        " wide_and_deep { dnn { hidden_units: 4 use_bn: false activation: 'tanh' } }"
        " feature_groups { group_name: 'wide' feature_names: ['id', 'price'] }"
        " feature_groups { group_name: 'deep' feature_names: ['id', 'tags', 'price'] }",
    )
    text_format.Merge(train, config.train_config)
    rows = make_table(
        config,
        y=[1, 0, 1, 0, 0, 1],
        w=[1, 2, 0.5, 1, 3, 1],
        id=[0, 3, 3, -1, -1, 7],
        tags=["0:2|4", "3|3:-1", "", "9", "4:0.5|7", ""],
        price=[0.5, 2, 0, -1, 1, 3],
    )
    return config, [rows.slice(0, 3), rows.slice(3), rows, rows.slice(4, 1)]


def twins(config):
    plain, fused = Learner(config), Learner(config, may_fuse=True)
    for name, variable in plain.network.variables.items():
        fused.network.variables[name].assign(variable)
    return plain, fused


def train(learner, batches):
    group = WorkerGroup()
    group.prepare(learner)
    prepared = map(learner.feed.prepare, batches)
    logits = [group.turn(n, each, Vote(0))[0].logits for n, each in enumerate(prepared)]
    learner.settle()
    return np.concatenate(logits)


def saved(learner):
    variables = learner.network.variables | learner.optimizers.state
    return {name: variable.numpy() for name, variable in variables.items()}


def assert_same_weights(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def assert_same_training(config, batches):
    plain, fused = twins(config)
    before = saved(fused)
    np.testing.assert_allclose(train(fused, batches), train(plain, batches), atol=1e-4)
    assert_same_weights(saved(fused), saved(plain))
    assert any((saved(fused)[name] != before[name]).any() for name in before if "/tables/" in name)
    return fused


@pytest.mark.parametrize(
    "train_config, width",
    [
        (optimizer("adamw", "weight_decay: 0.1") + optimizer("adagrad"), 16),
        (optimizer("adagrad") + optimizer("adam", "beta1: 0.5 beta2: 0.8"), 8),
        (optimizer("ftrl", "l1_reg: 0.01 l2_reg: 0.2 l2_shrinkage_reg: 0.3"), 5),
        (
            optimizer("ftrl", "learning_rate_power: -0.3", "embedding_learning_rate_multiplier: 3")
            + optimizer("rms_prop", "decay: 0.7")
            + optimizer("momentum"),
            20,
        ),
        (
            optimizer("momentumw", "weight_decay: 0.1", "embedding_learning_rate_multiplier: 5")
            + "gradient_clipping_by_norm: 0.1 freeze_gradient: 'wide/tables'",
            16,
        ),
    ],
    ids=["adamw", "adam", "ftrl", "three", "clipped"],
)
def test_every_optimizer(train_config, width):
    fused = assert_same_training(*small(train_config, width=width))
    assert len(fused.feed.tables.widths) == 4 - ("freeze" in train_config)


def test_every_kind_of_feature():
    config, rows = every_kind("DeepFM")
    text_format.Merge(optimizer("momentum").replace("0.05", "1e-4"), config.train_config)
    fused = assert_same_training(config, [rows, rows.slice(2, 1), rows.slice(1, 1), rows])
    assert not any(spec.dtype == tf.string for spec in fused.feed.signature)


def halve(values):
    return values / 2


def test_a_feature_with_a_users_function_stays_in_the_graph():
    function = f"normalizer_fn: '{__name__}.halve' boundaries: [0.3, 1.2]"
    fused = assert_same_training(*small(optimizer("adam"), more=function))
    assert fused.feed.tables.widths == [1, 16]


def test_two_workers_and_an_idle_one_train_as_one_does():
    config, (first, second, both, _) = small(optimizer("adam") + "gradient_clipping_by_norm: 0.5")
    plain, fused = twins(config)
    joint = JointStep(fused)
    for step in range(3):
        parts = [
            joint.contribute(rows and fused.feed.prepare(rows)) for rows in (first, None, second)
        ]
        gathered = map(np.concatenate, zip(*(part.gathered for part in parts), strict=True))
        joint.apply(step, Contribution(sum(part.added for part in parts), list(gathered)))
    train(plain, [both] * 3)
    assert_same_weights(saved(fused), saved(plain))


def test_a_table_that_missed_updates_is_not_saved():
    config, batches = small(optimizer("adagrad"))
    learner, group = Learner(config, may_fuse=True), WorkerGroup()
    group.prepare(learner)
    for settles in (True, False):
        group.turn(0, learner.feed.prepare(batches[0]), Vote(0))
        if settles:
            learner.settle()
        learner.network.logits(parse_table(config, batches[0])[0])
    with pytest.raises(TrainingError, match="used outside the training step"):
        learner.settle()


class Sum(tf.keras.Model):
    """A plug-in that reads its wide group alone."""

    def __init__(self, config):
        super().__init__()
        self.groups = FeatureGroups(config, wide_dim=2)
        assert self.groups.widths == {"wide": 4, "deep": 35}

    def call(self, features, training=False):
        return tf.reduce_sum(self.groups(features)["wide"], 1)


class Priced(Sum):
    def call(self, features, training=False):
        return super().call(features) * features["price"]

    def row_losses(self, labels, logits):
        return tf.square(logits["y"] - 3 * labels["y"])


class Shifted(Sum):
    def call(self, features, training=False):
        return super().call(features | {"id": features["id"] + 1})


class Decayed(Sum):
    def call(self, features, training=False):
        self.add_loss(tf.nn.l2_loss(self.groups.weights[0]))
        return super().call(features)


class Averaged(Sum):
    def row_losses(self, labels, logits):
        return tf.reduce_mean(logits["y"])


def plug_in(name, train=""):
    config, batches = small(optimizer("adagrad") + train, f"{__name__}:{name}")
    config.model_config.embedding_regularization = 0
    return config, batches


@pytest.mark.parametrize("name, parses", [("Sum", False), ("Priced", True)])
def test_a_plug_in_is_fused_and_parses_only_if_it_reads_features(name, parses):
    feed = assert_same_training(*plug_in(name)).feed
    assert feed.tables.widths == [2, 2]
    assert any(spec.dtype == tf.string for spec in feed.signature) == parses


@pytest.mark.parametrize(
    "name, why", [("Shifted", "changes features"), ("Decayed", "tables itself")]
)
def test_a_plug_in_that_fusing_would_change_is_not_fused(name, why, log):
    assert Learner(plug_in(name)[0], may_fuse=True).feed.tables is None
    assert why in log.text


def test_fusing_can_be_switched_off():
    assert Learner(small("fused_step: false")[0], may_fuse=True).feed.tables is None


def test_a_plug_ins_own_loss_is_weighted_by_row():
    config, (rows, *_) = plug_in("Priced")
    learner = Learner(config, may_fuse=True)
    scores = Step(learner)(0, learner.feed.prepare(rows))
    errors = scores.logits[:, 0] - [3, 0, 3]
    assert scores.loss == pytest.approx(np.mean(errors**2 * [1, 2, 0.5]))


@pytest.mark.parametrize(
    "name, train, words",
    [("Averaged", "", "one loss a row"), ("Priced", "late_positives: true", "Remove one of")],
)
def test_a_faulty_own_loss_is_refused(name, train, words):
    with pytest.raises(ConfigError, match=words):
        Learner(plug_in(name, train)[0], may_fuse=True)


def test_feature_groups_refuse_what_they_cannot_build():
    config, _ = plug_in("Sum")
    config.feature_configs[2].ClearField("embedding_dim")
    config.feature_configs[0].ClearField("embedding_dim")
    config.model_config.feature_groups[0].feature_names.append("prize")
    config.model_config.feature_groups[1].sequence_features.add()
    with pytest.raises(ConfigError) as refusal:
        FeatureGroups(config)
    for words in ("needs its embedding_dim", "Did you mean 'price'", "cannot act on sequence_feat"):
        assert words in str(refusal.value)

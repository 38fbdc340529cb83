"""Losses, plug-in models and the traced step."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from easyrec_stream.config import load_config, parse_config
from easyrec_stream.errors import StreamError
from easyrec_stream.tf.trainer.exchange import JointStep
from easyrec_stream.tf.trainer.step import Learner, Step
from tests.support.shared import ROOT

TABLE = pa.table(
    {
        "label": pa.array([1, 0, 1, 1], pa.float32()),
        "other": pa.array([0, 0, 0, 1], pa.float32()),
        "weight": pa.array([1, 2, 0, 3], pa.float32()),
        "record_id": [1, 2, 3, 4],
    }
)


def learner_of(plug_in, model="", data=""):
    return Learner(
        parse_config(f"""
            data_config {{
              label_fields: ["label", "other"] {data}
              input_fields {{ input_name: "label" input_type: FLOAT }}
              input_fields {{ input_name: "other" input_type: FLOAT }}
              input_fields {{ input_name: "weight" input_type: FLOAT }}
              input_fields {{ input_name: "record_id" input_type: INT64 }}
            }}
            feature_configs {{ input_names: "record_id" feature_type: IdFeature num_buckets: 99 }}
            model_config {{ model_class: "tests.support.plug_ins:{plug_in}" {model} }}
            train_config {{ optimizer_config {{ momentum_optimizer {{
              learning_rate {{ constant_learning_rate {{ learning_rate: 1 }} }}
            }} }} }}
        """)
    )


def take_step(learner):
    scores = Step(learner)(0, [tf.constant(part) for part in learner.network.parser.pack(TABLE)])
    return scores, {name: each.numpy() for name, each in learner.network.variables.items()}


@pytest.mark.parametrize(
    "model, data, loss, bias",
    [
        ("", "", np.log(2), 0.25),
        ('label_name: "other"', "", np.log(2), -0.25),
        ("", 'sample_weight: "weight"', np.log(2) * 6 / 4, (0.5 - 1 + 1.5) / 4),
        ("loss_type: L2_LOSS", "", 3 / 4, 2 * 3 / 4),
        ("loss_type: L2_LOSS", 'sample_weight: "weight"', 4 / 4, 2 * 4 / 4),
        ("loss_type: SIGMOID_L2_LOSS", "", 0.25, 2 * 0.25 * 0.25),
    ],
)
def test_the_loss_and_its_gradient(model, data, loss, bias):
    scores, weights = take_step(learner_of("bias", model, data))
    assert scores.loss == pytest.approx(loss)
    assert weights == {"model/bias": pytest.approx(bias)}
    assert not scores.logits.any(), "rows are scored before they are trained on"


def test_a_dict_of_logits_trains_each_label():
    scores, weights = take_step(learner_of("two_heads"))
    assert scores.loss == pytest.approx(2 * np.log(2))
    assert weights == {"model/heads/label": 0.25, "model/heads/other": -0.25}
    np.testing.assert_array_equal(scores.labels.T, [TABLE["label"], TABLE["other"]])


def test_a_further_label_that_log_loss_cannot_take_stops_the_step():
    learner = learner_of("two_heads")
    table = TABLE.set_column(1, "other", pa.array([0, -1, 0, 1], pa.float32()))
    with pytest.raises(tf.errors.OpError, match="label other is not from 0 to 1"):
        Step(learner)(0, [tf.constant(part) for part in learner.network.parser.pack(table)])


def test_a_weights_constraint_is_kept():
    _, weights = take_step(learner_of("constrained"))
    assert sorted(each.item() for each in weights.values()) == [-0.75, 0]


def test_a_flag_that_one_worker_changes_reaches_the_others():
    busy, idle = learner_of("flags"), learner_of("flags")
    own = JointStep(busy).contribute(
        [tf.constant(part) for part in busy.network.parser.pack(TABLE)]
    )
    JointStep(idle).apply(0, own)
    flags = idle.network.variables["model/seen"].numpy()
    assert flags.tolist() == [True, True, False, True, False, False]


def test_variable_names_do_not_depend_on_what_was_built_before():
    first, second = learner_of("layers"), learner_of("layers")
    assert list(first.network.variables) == list(second.network.variables)
    assert len(first.network.variables) == 7
    assert [name.rpartition("/")[2] for name in first.network.state] == [
        "moving_mean",
        "moving_variance",
    ]


@pytest.mark.parametrize("model", ["keras layers", "DeepFM"])
def test_no_op_of_the_step_handles_a_whole_table(model):
    if model == "DeepFM":
        learner = Learner(load_config(ROOT / "configs/movielens.config"))
    else:
        learner = learner_of("layers")
    graph = Step(learner)._step.graph
    sizes = {each.shape[0] for each in learner.network.variables.values() if each.shape.rank}
    tables = {size for size in sizes if size >= 1000}
    assert tables
    whole = [
        output
        for op in graph.get_operations()
        for output in op.outputs
        if output.shape.rank and output.shape[0] in tables
    ]
    assert not whole


@pytest.mark.parametrize(
    "plug_in, words",
    [
        ("two_logits", r"^The model .* one logit a row.* not \(None, 2\)"),
        ("misspelt_label", "'lable', which is not in label_fields. Did you mean 'label'"),
        ("stray_variable", "'stray:0', which checkpoints would not save"),
    ],
)
def test_a_faulty_model_is_refused_before_any_row(plug_in, words):
    with pytest.raises(StreamError, match=words):
        learner_of(plug_in)

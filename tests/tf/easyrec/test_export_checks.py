"""The checks on what EasyRec and Estimators save and export, on every route."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import TrainingError
from easyrec_stream.estimator import feature_columns, forced_exports, with_positions
from easyrec_stream.run.status import read_status
from tests.support.easyrec import easyrec, their_main

v1 = tf.compat.v1
CONFIG = "--pipeline_config_path=job.config"
INPUT = """
    train_input_path: "rows/*.csv" model_dir: "model"
    data_config {
      input_type: CSVInput label_fields: "label" batch_size: 100 num_epochs: 1
      input_fields { input_name: "label" input_type: INT32 }
      input_fields { input_name: "item" input_type: INT64 }
    }
    feature_configs { input_names: "item" feature_type: IdFeature num_buckets: 10 embedding_dim: 4 }
"""
EASYREC = f"""{INPUT}
    eval_input_path: "rows/*.csv" eval_config {{ num_examples: 100 }}
    export_config {{ exporter_type: "latest" }}
    train_config {{ optimizer_config {{ adam_optimizer {{
      learning_rate {{ constant_learning_rate {{ learning_rate: 0.05 }} }}
    }} }} }}
    model_config {{
      model_class: "SimpleMultiTask"
      feature_groups {{ group_name: "all" feature_names: "item" }}
      simple_multi_task {{
        # The weights are unseeded, and a narrow tower can lose all its units on inverted labels.
        task_towers {{
          tower_name: "ctr" label_name: "label" dnn {{ hidden_units: 32 use_bn: false }}
        }}
      }}
    }}
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows").mkdir()


def add_day(day, rates=(0.1, 0.9), rows=4000):
    """`rates` are the shares of clicks on even and on odd items."""
    rng = np.random.default_rng(day)
    items = rng.integers(10, size=rows)
    labels = rng.random(rows) < np.take(rates, items % 2)
    np.savetxt(f"rows/day{day}.csv", np.c_[labels, items], "%d", ",")


def exports(folder):
    return sorted(path.name for path in Path(folder).glob("[0-9]*"))


def test_the_command_holds_back_inverted_labels_until_it_is_forced(capfd):
    Path("job.config").write_text(EASYREC)
    add_day(1)
    assert easyrec("train_eval", CONFIG) == 0
    good = exports("model/export/latest")
    add_day(2, (0.9, 0.1))
    assert easyrec("train_eval", CONFIG, "--continue_train") == 1
    export = "export", CONFIG, "--export_dir=model/export/latest"
    assert easyrec(*export) == 1
    assert capfd.readouterr().err.count("the labels look inverted") == 3
    assert exports("model/export/latest") == good and len(good) == 1
    status = read_status("model")
    assert (status["step"], status["gate"]["misses"]) == (80, 1)

    assert easyrec(*export, "--force") == 0
    assert len(exports("model/export/latest")) == 2


def test_the_one_import_compares_with_an_export_that_easyrec_alone_wrote(monkeypatch):
    monkeypatch.setattr(their_main, "Input", es.Input)
    Path("job.config").write_text(EASYREC)
    add_day(1)
    their_main.train_and_evaluate("job.config")
    (verdict,) = Path("model/export/latest").glob("*/assets.extra/sanity.verdict")
    verdict.unlink()
    add_day(2, (0.9, 0.1))
    with pytest.raises(TrainingError, match="inverted"):
        their_main.train_and_evaluate("job.config", continue_train=True)
    assert len(exports("model/export/latest")) == 1


def test_an_estimator_is_exported_while_it_is_better_than_chance():
    config = es.parse_config(INPUT)
    columns = feature_columns(config, linear=True)
    estimator = with_positions(tf.estimator.LinearClassifier(columns, "model"))

    def own_serving():
        return es.Input.from_config(config).create_input()()

    def train_and_export(day, *arguments, serving=None):
        add_day(day, *arguments)
        estimator.train(input_fn := es.Input.from_config(config).create_input())
        return estimator.export_saved_model("export", serving or input_fn)

    # As version 0.3.0 writes it.
    Path(train_and_export(1).decode(), "assets.extra/sanity.verdict").write_text(
        '{"format_version": 1, "problem": null, "offset": "{}", "spread": 2.0, "skill": {"label": '
        '{"auc": 0.8, "best_auc": 0.85, "has_learned": true, "rarer_share": 0.5}}}'
    )
    verdict = Path(train_and_export(2).decode(), "assets.extra/sanity.verdict")
    assert json.loads(verdict.read_text())["skill"]["label"]["best_auc"] >= 0.85
    with pytest.raises(TrainingError, match=r"no better than chance.*forced_exports"):
        train_and_export(3, (0.5, 0.5), serving=own_serving)
    with pytest.raises(TrainingError, match="step 0"):
        estimator.export_saved_model("export", own_serving, checkpoint_path="model/model.ckpt-0")
    Path("rows").rename("gone")
    with pytest.raises(TrainingError, match="none of the rows"):
        estimator.export_saved_model("export", own_serving)
    assert len(exports("export")) == 2
    with forced_exports():
        estimator.export_saved_model("export", own_serving)
    assert len(exports("export")) == 3


def test_memorised_labels_are_at_chance_on_held_out_rows():
    config = es.parse_config(INPUT.replace("num_buckets: 10", "num_buckets: 4000"))
    config.eval_input_path = "held_out.csv"
    items, rng = np.arange(4000), np.random.default_rng(0)
    np.savetxt("held_out.csv", np.c_[items % 2, items][::-1], "%d", ",")
    columns = feature_columns(config, linear=True)

    def train_and_export(name, labels):
        np.savetxt("rows/day.csv", np.c_[labels, items], "%d", ",")
        estimator = with_positions(tf.estimator.LinearClassifier(columns, name))
        estimator.train(input_fn := es.Input.from_config(config).create_input())
        estimator.export_saved_model("export", input_fn)

    train_and_export("good", items % 2)
    with pytest.raises(TrainingError, match="no better than chance"):
        train_and_export("random", rng.integers(2, size=4000))


def overflowing_model(features, labels, mode):
    """Its loss stays finite, and `state` is infinite from the third step on."""
    v1.get_variable("mask", initializer=[0.0, -np.inf], trainable=False)
    state = v1.get_variable("state", initializer=1.0, trainable=False)
    step = tf.group(state.assign(state * 1e15), v1.train.get_global_step().assign_add(1))
    return tf.estimator.EstimatorSpec(mode, {"state": state + 0}, tf.constant(0.0), step)


@pytest.mark.parametrize("wrap", [with_positions, lambda estimator: estimator])
def test_state_that_is_not_finite_is_never_saved(wrap):
    add_day(1, rows=500)
    settings = tf.estimator.RunConfig("model", save_checkpoints_steps=1)
    estimator = wrap(tf.estimator.Estimator(overflowing_model, config=settings))
    with pytest.raises(TrainingError, match="state is no longer finite"):
        estimator.train(es.Input.from_config(es.parse_config(INPUT)).create_input())
    assert Checkpoint.latest("model").step == 2


def test_weights_that_another_input_has_ruined_are_not_exported():
    estimator = tf.estimator.Estimator(overflowing_model, "model")
    estimator.train(lambda: ({}, None), steps=3)
    serving = es.Input.from_config(es.parse_config(INPUT)).create_input()
    with pytest.raises(TrainingError, match="not exported: state is no longer finite"):
        estimator.export_saved_model("export", serving)

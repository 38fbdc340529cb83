"""Ruined models, made as they are made in production, and the way back."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import TrainingError
from easyrec_stream.jobs.train import train
from easyrec_stream.localhub import LocalHub
from easyrec_stream.run import export_folders
from easyrec_stream.run.history import list_checkpoints
from easyrec_stream.run.session import Observer
from easyrec_stream.run.status import read_status

CONFIG = """
    model_dir: "model"
    datahub_train_input {{
      endpoint: "{hub.endpoint}" akId: "{hub.access_id}" akSecret: "{hub.access_key}"
      project: "shop" topic: "clicks" end_time: "now"
    }}
    train_config {{
      save_checkpoints_steps: 20 keep_checkpoint_max: 1
      optimizer_config {{ adam_optimizer {{
        learning_rate {{ constant_learning_rate {{ learning_rate: 0.03 }} }} }} }}
    }}
    export_config {{ {export} }}
    data_config {{
      input_type: DataHubInput batch_size: 100 label_fields: "label" shuffle: false
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "item" input_type: INT64 }}
      input_fields {{ input_name: "age" input_type: FLOAT }}
      input_fields {{ input_name: "price" input_type: FLOAT }}
    }}
    feature_configs {{ input_names: "item" num_buckets: 10 embedding_dim: 4 }}
    feature_configs {{ input_names: "age" feature_type: RawFeature }}
    feature_configs {{ input_names: "price" feature_type: RawFeature }}
    model_config {{
      model_class: "DeepFM"
      feature_groups {{ group_name: "wide" feature_names: "item" wide_deep: WIDE }}
      feature_groups {{ group_name: "deep" feature_names: ["item", "age", "price"] }}
      deepfm {{ dnn {{ hidden_units: 8 }} {final} }}
    }}
"""


class Shop:
    def __init__(self, hub):
        self.hub, self.rng = hub, np.random.default_rng(0)
        schema = {"label": "BIGINT", "item": "BIGINT", "age": "DOUBLE", "price": "DOUBLE"}
        for topic in ("clicks", "later"):
            hub.create_topic("shop", topic, schema, shards=1)

    def configure(self, export, final=""):
        Path("job.config").write_text(CONFIG.format(hub=self.hub, export=export, final=final))
        return es.load_config("job.config")

    def put(self, count, inverted=False, first_price=None, ages=None, coin=False, topic="clicks"):
        items, prices = self.rng.integers(0, 10, count), self.rng.random(count)
        labels = self.rng.random(count) < 1 / (1 + np.exp(4 * prices - 0.3 * items - 0.6))
        labels = self.rng.permutation(labels) if coin else labels
        prices[0] = first_price or prices[0]
        ages = self.rng.random(count) if ages is None else ages
        columns = (labels ^ inverted).astype(int), items, ages, prices
        rows = zip(*(column.tolist() for column in columns), strict=True)
        self.hub.put("shop", topic, [list(row) for row in rows])


@pytest.fixture
def shop(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("easyrec_stream"), "propagate", True)
    tf.keras.utils.set_random_seed(1)
    with LocalHub() as hub:
        yield Shop(hub)


def exported(kind="latest"):
    return list(export_folders.steps(f"model/export/{kind}").values())


def held_back(config):
    """The session of a run that ends without its export."""
    sessions, observer = [], Observer()
    observer.on_start = sessions.append
    with pytest.raises(TrainingError, match="Training is saved, but its export was held back"):
        train(config, observers=[observer])
    return sessions[0]


def kept():
    return {each["step"]: each for each in list_checkpoints("model")}


def test_inverted_labels_are_held_back_and_then_undone(shop, caplog, capsys):
    config = shop.configure(
        "export_interval_secs: 0 exports_to_keep: 1 gate { max_auc_drop: 0.03 max_rows: 1000 }"
    )
    shop.put(5000)
    run = train(config)
    # Nothing follows the last checkpoint yet.
    assert (exported(), run.gate_misses) == ([40], 0)
    assert "model.ckpt-50 is not exported" in caplog.text
    assert main(["export", "job.config"]) == 1
    assert "cannot be judged" in capsys.readouterr().err

    shop.put(8000, inverted=True)
    run = held_back(config)
    assert exported() == [40]
    assert run.gate_misses == read_status("model")["gate"]["misses"] >= 3
    # By then the ruined model fits the rows that follow it well.
    last = read_status("model")["gate"]
    assert last["metrics"]["auc"] > 0.7 and "inverted" in last["problem"]
    assert list(kept()) == [40, 130]

    assert main(["rollback", "model", "--to", "40"]) == 0
    assert main(["seek", "job.config", "--to", "latest"]) == 0
    shop.put(3000)
    train(config)
    status = read_status("model")
    assert (exported(), status["trained"], status["skipped"]) == ([60], 7000, 9000)
    assert export_folders.served("model/export/latest")[1]["gate"]["metrics"]["auc"] > 0.75


@pytest.mark.parametrize("final", ["final_dnn { hidden_units: 4 }", ""], ids=["flat", "worse"])
def test_one_huge_value_is_named_and_never_exported(shop, caplog, capsys, final):
    config = shop.configure("export_interval_secs: 0", final)
    shop.put(4500)
    shop.put(3500, first_price=1e12)
    run = held_back(config)
    assert run.metrics.summary()["recent_auc"] > 0.7
    assert (exported(), list(kept()), run.unhealthy_checkpoints) == ([20, 40], [40, 80], 2)
    assert "the feature 'price': price reached 1e+12" in caplog.text
    if not final:
        return
    assert main(["export", "job.config"]) == 1
    assert "is unhealthy" in capsys.readouterr().err

    assert main(["export", "job.config", "--force"]) == 0
    ruined = Path(capsys.readouterr().out.strip())
    for good in map(Path, export_folders.versions("model/export/latest")[:-1]):
        good.rename(good.with_name(f"pruned-{good.name}"))
    assert main(["rollback", "model", "--to", "40"]) == 0
    assert exported() == [40]
    assert export_folders.served("model/export/latest")[0] > str(ruined)


@pytest.mark.parametrize("bad, sign", [("inverted", "look inverted"), ("coin", "than chance")])
def test_without_a_gate_a_ruined_model_is_held_back(shop, caplog, capsys, bad, sign):
    config = shop.configure("export_interval_secs: 0")
    shop.put(6000)
    assert train(config).gate_misses == 0
    shop.put(4000, **{bad: True})
    assert held_back(config).gate_misses == 2
    # Nor does a restart that sees too few rows to tell let it through.
    shop.put(100, **{bad: True})
    assert main(["train", "job.config"]) == 1
    assert (exported(), list(kept())) == ([20, 40, 60], [60, 101])
    assert sign in read_status("model")["gate"]["problem"]
    assert main(["export", "job.config"]) == 1
    assert "--force" in capsys.readouterr().err
    if bad == "coin":
        # On more such rows the last export is at chance too, which excuses nothing at a gate.
        shop.configure("export_interval_secs: 0 gate { max_auc_drop: 0.1 }")
        shop.put(2000, coin=True)
        assert main(["export", "job.config"]) == 1
        assert "more than max_auc_drop below the last export's" in capsys.readouterr().err
    else:
        assert main(["export", "job.config", "--force"]) == 0
        shop.put(2000, inverted=True)
        train(config)
        assert exported()[-2:] == [120, 121]
        assert read_status("model")["gate"]["problem"] is None


def test_the_command_checks_what_train_does_not_export(shop, capsys):
    config = shop.configure('exporter_type: "none"')
    for inverted, status in ((False, 0), (False, 0), (True, 1)):
        shop.put(5000, inverted=inverted)
        train(config)
        assert main(["export", "job.config", "--export_dir=serving"]) == status
    assert "look inverted" in capsys.readouterr().err
    assert list(export_folders.steps("serving").values()) == [50, 100]


def test_a_migration_is_exported_and_a_rollback_across_it_withdraws_that(shop):
    config = shop.configure("export_interval_secs: 0")
    shop.put(2000)
    train(config)
    config.feature_configs[0].num_buckets = 20
    train(config, migrate=True)
    assert export_folders.served("model/export/latest")[1]["checkpoint"] == "model.ckpt-m1-20"
    assert main(["rollback", "model", "--to", "20"]) == 0
    assert exported() == [20]
    assert export_folders.served("model/export/latest")[1]["checkpoint"] == "model.ckpt-20"


def test_young_models_and_heavy_tails_are_healthy(shop):
    config = shop.configure('exporter_type: "none"', "final_dnn { hidden_units: 4 }")
    config.train_config.save_checkpoints_steps, config.train_config.keep_checkpoint_max = 1, 0
    shop.put(4000, ages=shop.rng.lognormal(3, 2, 4000))
    train(config)
    assert [each["health"]["problem"] for each in list(kept().values())[1:]] == [None] * 40


def test_best_keeps_the_better_model_by_the_eval_source(shop):
    config = shop.configure('exporter_type: "best" export_interval_secs: 0')
    shop.put(2000)
    config.datahub_eval_input.CopyFrom(config.datahub_train_input)
    config.datahub_train_input.topic = "later"
    shop.put(2000, topic="later")
    shop.put(3000, inverted=True, topic="later")
    held_back(config)
    assert exported("best") == [20]
    assert "does not beat" in json.loads(Path("model/model.ckpt-50.gate").read_text())["not_best"]

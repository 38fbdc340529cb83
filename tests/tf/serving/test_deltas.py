"""A `Follower` beside a real trainer, through all that can happen to a job."""

import json
import logging
import random

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import read_gate
from easyrec_stream.cli import main
from easyrec_stream.errors import TrainingError
from easyrec_stream.jobs.predict import predict
from easyrec_stream.jobs.train import train
from easyrec_stream.run import deltas, export_folders
from easyrec_stream.run.status import read_status
from easyrec_stream.serving import Follower, ServingError
from easyrec_stream.tf.serving import loaded
from tests.support.counting import Trainer
from tests.support.object_store import bucket, minio  # noqa: F401
from tests.support.shared import ROOT

CONFIG = """
    model_dir: "{folder}/model"
    datahub_train_input {{
      endpoint: "{hub.endpoint}" akId: "{hub.access_id}" akSecret: "{hub.access_key}"
      project: "shop" topic: "clicks"
    }}
    train_config {{
      incr_save_config {{ sparse_save_steps: 5 }} keep_checkpoint_max: 100
      optimizer_config {{ adagrad_optimizer {{
        learning_rate {{ constant_learning_rate {{ learning_rate: 0.3 }} }} }} }}
    }}
    data_config {{
      input_type: DataHubInput batch_size: 100 label_fields: "label" shuffle: false
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "item" input_type: STRING }}
      input_fields {{ input_name: "price" input_type: FLOAT }}
    }}
    feature_configs {{
      input_names: "item" embedding_dim: 4 ev_params {{ filter_freq: 2 steps_to_live: 30 }}
    }}
    feature_configs {{ input_names: "price" feature_type: RawFeature }}
    model_config {{
      model_class: "DeepFM"
      feature_groups {{ group_name: "wide" feature_names: "item" wide_deep: WIDE }}
      feature_groups {{ group_name: "deep" feature_names: ["item", "price"] }}
      deepfm {{ dnn {{ hidden_units: 8 }} final_dnn {{ hidden_units: 4 }} }}
    }}
"""


class Shop:
    """Every 50 records bring a new item, and each item sells for 1,000 records."""

    def __init__(self, hub, folder):
        self.hub, self.random, self.written = hub, np.random.default_rng(0), 0
        self.path, self.model = folder / "job.config", folder / "model"
        self.exports = str(self.model / "export/latest")
        self.path.write_text(CONFIG.format(hub=hub, folder=folder))

    def open(self, shards):
        schema = {"label": "BIGINT", "item": "STRING", "price": "DOUBLE"}
        self.hub.create_topic("shop", "clicks", schema, shards)

    def put(self, count, inverted=False, first_price=None):
        items = (self.written + np.arange(count)) // 50 + self.random.integers(0, 20, count)
        prices = self.random.random(count)
        labels = self.random.random(count) < 1 / (1 + np.exp(6 * prices - 2 * (items % 2) - 2))
        prices[0] = first_price or prices[0]
        rows = zip((labels ^ inverted).tolist(), items.tolist(), prices.tolist(), strict=True)
        self.hub.put("shop", "clicks", [[int(y), f"i{item}", price] for y, item, price in rows])
        self.written += count

    def train(self, **options):
        config = es.load_config(self.path)
        config.datahub_train_input.end_time = "now"
        return train(config, **options)

    def served_step(self):
        return export_folders.served(self.exports)[1]["step"]

    def check(self, follower):
        """Returns the follower's step, once its scores are found equal to those of `predict`."""
        assert (follower.refresh(), follower.problem) == (self.served_step(), None)
        assert follower.step <= read_status(str(self.model))["step"]
        config, output = es.load_config(self.path), str(self.path.with_name("scores.parquet"))
        config.data_config.filter.append("price <= 1")
        predict(config, output, f"{self.model}/{follower.record['checkpoint']}")
        expected = pq.read_table(output).to_pydict()
        assert follower.score(**expected)["probs"] == pytest.approx(expected["probs"], abs=1e-5)
        return follower.step


@pytest.fixture
def shop(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("easyrec_stream"), "propagate", True)
    tf.keras.utils.set_random_seed(1)
    return Shop(hub, tmp_path)


@pytest.fixture
def tracked(monkeypatch):
    """Checks that tracked rows give what a whole comparison would, and lists their counts."""
    counts = []

    def find_change(old, new, among):
        found = deltas.find_change(old, new, among)
        np.testing.assert_equal(found, deltas.find_change(old, new))
        if among is not None:
            counts.append(len(among))
        return found

    monkeypatch.setattr(loaded, "find_change", find_change)
    return counts


def test_a_follower_ends_on_the_published_model_whatever_happens(shop):
    chance = random.Random(26)
    shop.open(shards=2)
    shop.put(6000)
    # Killed with a checkpoint written but not yet published. No server may get that one.
    saves = chance.randint(5, 8)
    with Trainer(shop.path, die_in_save=saves) as trainer:
        assert trainer.wait() == -9
    follower = Follower(shop.exports)
    assert shop.check(follower) == 5 * (saves - 2)
    (version,) = export_folders.versions(shop.exports)
    assert len(deltas.listed(version)) == saves - 3

    # Two workers, killed at whatever point they have reached, while the follower keeps up.
    shop.put(6000)
    until = follower.step + chance.randint(15, 25)
    with Trainer(shop.path, "--workers=2") as trainer:
        trainer.wait_until(lambda: follower.refresh() >= until)
        workers = psutil.Process(trainer.process.pid).children()
        for worker in workers:
            worker.kill()
        assert trainer.wait() == 1
    shop.check(follower)
    good = shop.train().step
    assert shop.check(follower) == good

    # One huge price ruins the moving averages, which the health check notices.
    shop.put(2000, first_price=1e12)
    with pytest.raises(TrainingError, match=r"held back.*because it is unhealthy"):
        shop.train()
    ruined = [each.step for each in Checkpoint.listed(str(shop.model)) if each.health_problem()]
    assert good <= shop.check(follower) < min(ruined)

    earlier = good - good % 5 - 5
    assert main(["rollback", str(shop.model), "--to", str(earlier)]) == 0
    assert shop.check(follower) == earlier
    assert main(["seek", str(shop.path), "--to", "latest"]) == 0
    shop.put(2000)
    assert shop.train().step == shop.check(follower) > earlier

    # The weights keep their shapes, so only a whole export can tell servers of this change.
    text = shop.path.read_text()
    shop.path.write_text(text.replace("RawFeature", "RawFeature min_val: 0 max_val: 2"))
    shop.put(1000)
    assert shop.train(migrate=True).step == shop.check(follower) == Follower(shop.exports).step


def test_a_job_in_object_storage_is_followed_and_repaired(shop, bucket, tracked):  # noqa: F811
    text = shop.path.read_text().replace(str(shop.model), f"{bucket}/model")
    text = text.replace("keep_checkpoint_max: 100", "incremental_checkpoints: true")
    shop.path.write_text(text)
    shop.model, shop.exports = f"{bucket}/model", f"{bucket}/model/export/latest"
    shop.open(shards=1)
    shop.put(4000)
    shop.train()
    assert shop.check(Follower(shop.exports)) == 40 and 0 < max(tracked) < 128
    assert any(each.bases() for each in Checkpoint.listed(shop.model))

    # No row follows, so nothing but the damage calls for another export.
    (version,) = export_folders.versions(shop.exports)
    storage.write_bytes(deltas.listed(version)[2], b"damaged")
    follower = Follower(shop.exports)
    assert follower.step == 15 and "damaged" in follower.problem
    shop.train()
    assert shop.check(follower) == 40


def test_the_gate_judges_each_delta(shop, tracked):
    gate = "export_config { gate { max_auc_drop: 0.05 min_rows: 500 max_rows: 500 } }"
    shop.path.write_text(shop.path.read_text() + gate)
    shop.open(shards=1)
    shop.put(4000)
    shop.put(2000, inverted=True)
    with pytest.raises(TrainingError, match="held back"):
        shop.train()
    assert read_gate(str(shop.model))["misses"] >= 2 and tracked
    follower = Follower(shop.exports)
    assert 20 < shop.check(follower) <= 40
    assert follower.record["follows"] and follower.record["gate"]["metrics"]["auc"] > 0.7

    # No signature changes a weight, and neither does a delta that fits only in part.
    (version,) = export_folders.versions(shop.exports)
    assert set(tf.saved_model.load(version).signatures) == {
        "serving_default",
        "fields",
        "packed",
        "position",
    }
    before = follower.score(item="i1", price=0.5)["probs"]
    _, changes = deltas.read(deltas.listed(version)[0])
    with pytest.raises(ServingError, match="do not fit"):
        follower.model.apply(changes | {"other": deltas.WeightChange(None, np.zeros(1))})
    assert follower.score(item="i1", price=0.5)["probs"] == before


def test_the_frozen_sample_gives_the_scores_that_it_gave():
    folder = ROOT / "tests/samples/delta-v1"
    expected = json.loads((folder / "expected.json").read_text())
    follower = Follower(folder)
    assert (follower.step, follower.problem) == (expected["step"], None)
    assert follower.score(**expected["request"])["probs"] == pytest.approx(expected["probs"], 1e-5)

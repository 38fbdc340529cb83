"""Dynamic tables, against vocabularies and across saves, exports and migrations."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf import text_format

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.config import load_config
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.features.parts import hashed_words
from easyrec_stream.jobs.check import check
from easyrec_stream.jobs.compare_weights import compare_checkpoints
from easyrec_stream.jobs.launch import local_cluster
from easyrec_stream.jobs.train import train
from easyrec_stream.monitor.report import write_report
from easyrec_stream.run.status import read_status
from easyrec_stream.serving import Follower
from easyrec_stream.tf.network import Network
from easyrec_stream.tf.trainer.distributed import WorkerGroup
from easyrec_stream.tf.trainer.state import TrainerState
from easyrec_stream.tf.trainer.step import Learner
from easyrec_stream.tf.weights import SavedWeights
from easyrec_stream.training.models import FeatureGroups
from tests.support.changing import NAMES, changed, write_data
from tests.support.counting import saved
from tests.support.features import make_config, make_table
from tests.support.scoring import load_network
from tests.support.shared import ROOT
from tests.tf.trainer import test_fused
from tests.tf.trainer.test_distributed import cluster, kill_one
from tests.tf.trainer.test_migration import scores

WORDS = [f"w{number}" for number in range(700)]
MAP = "model/deep/id_maps/both"


def small(source, training=None, model_class="DeepFM"):
    """An id, weighted tags and a sequence in one table, whose rows all start alike."""
    first = "initializer { constant_initializer { consts: 0.1 } }"
    table = f"{source} embedding_dim: 4 embedding_name: 'both' {first}"
    config = make_config(
        "y:FLOAT id tags seen",
        f"input_names: 'id' {table}",
        f"input_names: 'tags' feature_type: TagFeature kv_separator: ':' combiner: 'mean' {table}",
        f"input_names: 'seen' feature_type: SequenceFeature {table}"
        " sequence_combiner { attention {} }",
        data="label_fields: 'y'",
        model=f"model_class: '{model_class}' deepfm {{ dnn {{ hidden_units: 4 use_bn: false }} }}"
        " feature_groups { group_name: 'wide' feature_names: ['id', 'tags'] }"
        " feature_groups { group_name: 'deep' feature_names: ['id', 'tags', 'seen'] }",
    )
    text_format.Merge(training or test_fused.optimizer("adagrad"), config.train_config)
    return config


def rows(config, ids, tags="", seen="s"):
    count = len(ids)
    labels = np.arange(count) % 2
    return make_table(config, y=labels, id=ids, tags=[tags] * count, seen=[seen] * count)


def logits(learner, table):
    network = learner.network
    packed = map(tf.constant, network.parser.pack(table))
    return network.logits(network.parse(*packed)[0])["y"].numpy()


def plug_in(config):
    class Model(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.groups, self.head = FeatureGroups(config), tf.keras.layers.Dense(1)

        def call(self, features, training=False):
            vectors = self.groups(features, training=training)
            return self.head(tf.concat([vectors["wide"], vectors["deep"]], 1))

    return Model()


@pytest.mark.parametrize(
    ("training", "model_class"),
    [
        (test_fused.optimizer("adagrad"), "DeepFM"),
        (test_fused.optimizer("adam") + " gradient_clipping_by_norm: 0.1", f"{__name__}:plug_in"),
    ],
)
def test_it_trains_as_a_full_vocabulary_does_while_it_grows(training, model_class):
    config = small("ev_params {}", training, model_class)
    dynamic = Learner(config, may_fuse=True)
    full = Learner(small(f"vocab_list: {WORDS}", training, model_class), may_fuse=True)
    for name, variable in full.network.variables.items():
        if "/tables/" not in name:
            dynamic.network.variables[name].assign(variable)
    batches = [
        rows(config, [*WORDS[at : at + 300], ""], "w1:2|w650", "w3|w9") for at in (0, 200, 400)
    ]
    trained = test_fused.train(dynamic, batches * 2)
    np.testing.assert_allclose(trained, test_fused.train(full, batches * 2), atol=1e-5)
    np.testing.assert_allclose(logits(dynamic, batches[1]), logits(full, batches[1]), atol=1e-5)
    assert dynamic.feed.dynamic.counts()["both"]["live"] == len(WORDS)


def test_an_id_reads_as_zeros_until_it_is_admitted_and_a_reused_row_starts_afresh():
    config = small("ev_params { filter_freq: 3 steps_to_live: 1 }")
    learner = Learner(config, may_fuse=True)
    test_fused.train(learner, [rows(config, ["a", "a", "b"])])
    # An id of a wide and a deep group is counted once. Only the sequence's has been seen thrice.
    assert learner.feed.dynamic.counts()["both"]["live"] == 1
    assert len(set(logits(learner, rows(config, ["a", "never seen", ""])).round(6))) == 1

    test_fused.train(learner, [rows(config, ["a", "a", "b"]), rows(config, ["a"])])
    table = "model/deep/tables/both/embedding_weights"
    before = test_fused.saved(learner)
    assert not np.allclose(before[table][1], 0.1)
    assert not np.allclose(before[f"optimizer/{table}/adagrad"][1], 0.1, atol=1e-9, rtol=0)
    learner.feed.admit(learner.feed.prepare(rows(config, ["c"] * 3)))
    learner.settle()
    after = test_fused.saved(learner)
    assert after[f"{MAP}/keys"][1] not in (before[f"{MAP}/keys"][1], -1)
    assert (after[table][1] == np.float32(0.1)).all()
    assert (after[f"optimizer/{table}/adagrad"][1] == np.float32(0.1)).all()
    counts = {"live": 2, "admitted": 3, "evicted": 1, "evicted_at_capacity": 0}
    assert learner.feed.dynamic.counts() == {"both": counts}


def test_steps_that_would_never_admit_an_id_refuse_it_by_name():
    config = small("ev_params {}")
    with pytest.raises(ConfigError, match=r"'id' has ev_params, but the job has parameter servers"):
        Learner(config)
    network = Network(config)
    features, _ = network.parse(*map(tf.constant, network.parser.pack(rows(config, ["a"]))))
    with pytest.raises(ConfigError, match="has ev_params, but this training loop"):
        network.model(features, training=True)
    config.train_config.fused_step = False
    with pytest.raises(ConfigError, match=r"has ev_params, but train_config\.fused_step"):
        Learner(config, may_fuse=True)
    config.feature_configs[1].ev_params.filter_freq = 2
    with pytest.raises(ConfigError, match="both need the same ev_params"):
        Network(config)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data()


def until(step):
    saving = "save_checkpoints_steps: 3 incremental_checkpoints: true"
    return "train_config {", f"train_config {{ num_steps: {step} {saving}"


def values(step):
    weights = SavedWeights(Checkpoint(f"model/model.ckpt-{step}"))
    return {name: weights.read(name) for name in weights.shapes}


def test_a_run_goes_on_exactly_and_its_export_and_displays_have_the_map(folder, capsys):
    params = "ev_params { filter_freq: 2 steps_to_live: 3 max_capacity: 20 }"
    dynamic = ("model_config {", f"export_config {{ }} model_config {{ {params}")
    network = train(changed(dynamic, until(10))).weights.network
    uninterrupted, tables = values(10), read_status("model")["tables"]
    assert 0 < tables["e"]["evicted_at_capacity"] <= tables["e"]["evicted"]
    assert tables["user"]["evicted"] > tables["user"]["evicted_at_capacity"]
    assert tables["e"]["live"] == (uninterrupted["model/deep/id_maps/e/keys"] >= 0).sum() <= 20

    cells = [line.split(",") for line in Path("rows.csv").read_text().splitlines()]
    names = ["y", "user", "item", "city", "price", "age", "tags", "seen", "spare"]
    request = dict(zip(names, zip(*cells, strict=True), strict=True))
    request = {name: list(request[name]) for name in names[1:]}
    request |= {name: list(map(int, request[name])) for name in ("price", "age", "spare")}
    expected = scores(changed(dynamic), network)
    served = Follower("model/export/final").score(**request)["logits"]
    np.testing.assert_allclose(served[: len(expected)], expected, atol=1e-5)
    loaded = load_network(changed(dynamic), "model")
    np.testing.assert_allclose(scores(changed(dynamic), loaded), expected)

    assert main(["status", "model"]) == 0
    assert "evicted at capacity" in capsys.readouterr().out
    write_report("model", "report.html")
    assert "Dynamic tables" in Path("report.html").read_text()

    assert Checkpoint("model/model.ckpt-3").bases()
    assert main(["rollback", "model", "--to", "3"]) == 0
    train(changed(dynamic, until(10)))
    resumed = SavedWeights(Checkpoint.find("model"))
    for name, value in uninterrupted.items():
        np.testing.assert_allclose(resumed.read(name), value, atol=1e-6, rtol=0, err_msg=name)


def test_diff_compares_a_table_that_has_grown(tmp_path):
    config = small("ev_params { filter_freq: 2 }")
    learner, paths = Learner(config, may_fuse=True), []
    for ids in WORDS[:9] * 2, WORDS + WORDS[:300]:
        test_fused.train(learner, [rows(config, ids)])
        values = test_fused.saved(learner)
        paths.append(f"{tmp_path}/model.ckpt-{len(paths)}")
        names = list(values)
        tf.raw_ops.SaveV2(
            prefix=paths[-1],
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            tensors=list(map(tf.constant, values.values())),
        )
    changes = compare_checkpoints(*map(Checkpoint, paths), 1e-6)
    grown = [change for change in changes if change.shapes[0] != change.shapes[1]]
    # The map has three arrays and its counts four, and each of the two tables has a slot.
    assert [change.verdict for change in grown] == ["changed"] * 11


def test_check_builds_the_step_that_training_would(folder):
    config = changed(("hash_bucket_size: 7", "ev_params {}"))
    config.train_config.freeze_gradient.append("tables/user")
    assert not check(config, "train", 30).problems
    config.train_config.fused_step = False
    assert "has ev_params" in str(check(config, "train", 30).problems)


def test_a_frozen_table_admits_nothing():
    config = small("ev_params {}", test_fused.optimizer("adagrad") + " freeze_gradient: 'tables/'")
    learner = Learner(config, may_fuse=True)
    test_fused.train(learner, [rows(config, ["a", "b"])])
    assert learner.feed.dynamic.counts()["both"]["admitted"] == 0


def test_migration_keeps_the_scores_of_vocabularies_and_of_dynamic_tables(folder):
    # Unknown words have the first row in a vocabulary, and none in a dynamic table.
    text = Path("rows.csv").read_text().replace("bern", "rome").replace("|c", "|a")
    Path("rows.csv").write_text(text)
    spare = (NAMES, NAMES.replace('"user"', '"user", "spare"'))
    before = scores(changed(spare), train(changed(spare, until(5))).weights.network)
    edits = [
        spare,
        ('vocab_file: "cities"', "ev_params { steps_to_live: 2 }"),
        ('vocab_list: ["?", "a", "b"]', 'vocab_list: ["?", "a", "b"] ev_params {}'),
        ("num_buckets: 5", "ev_params {}"),
    ]
    with pytest.raises(TrainingError, match=r"'city': ev_params .* keeps the rows and scores"):
        train(changed(*edits, until(5)))
    migrated = train(changed(*edits, until(5)), migrate=True).weights.network
    np.testing.assert_allclose(scores(changed(*edits), migrated), before, atol=1e-5)
    assert read_status("model")["tables"]["city"]["live"] == 4

    edits.append(('input_names: "city"', 'input_names: "city" embedding_name: "places"'))
    renamed = train(changed(*edits, until(5)), migrate=True).weights.network
    np.testing.assert_allclose(scores(changed(*edits), renamed), before, atol=1e-5)

    edits.append(("hash_bucket_size: 7", "ev_params {}"))
    with pytest.raises(TrainingError, match="a hashed table does not record its ids"):
        train(changed(*edits, until(8)))
    train(changed(*edits, until(8)), migrate=True)
    tables = read_status("model")["tables"]
    assert tables["places"]["live"] == tables["places"]["admitted"] == 4
    assert tables["user"]["live"] > 10


def test_each_sighting_counts_once_through_a_kill_and_a_change_of_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Each pair's sightings are in different files, and so reach different workers.
    pairs = [f"pair{number}" for number in range(1500)]
    for part, ids in enumerate([pairs, pairs[700:] + pairs[:700]]):
        lines = (f"1,{each}\n0,single{part}{each}\n" for each in ids)
        Path(f"part{part}.csv").write_text("".join(lines))
    path = tmp_path / "job.config"
    path.write_text(f"""
        model_dir: "{tmp_path}/model" train_input_path: "{tmp_path}/part*.csv"
        data_config {{ batch_size: 8 num_epochs: 1 shuffle_buffer_size: 50 label_fields: "y"
          input_fields {{ input_name: "y" input_type: INT32 }}
          input_fields {{ input_name: "id" }} }}
        feature_configs {{ input_names: "id" embedding_dim: 2 ev_params {{ filter_freq: 2 }} }}
        model_config {{ model_class: "WideAndDeep" wide_and_deep {{ dnn {{ hidden_units: 2 }} }}
          feature_groups {{ group_name: "wide" feature_names: "id" }}
          feature_groups {{ group_name: "deep" feature_names: "id" }} }}
        train_config {{ save_checkpoints_steps: 20 incremental_checkpoints: true }}
        export_config {{ exporter_type: "none" }}""")
    with cluster(path, local_cluster(2)) as workers:
        workers[0].wait_until(lambda: saved(tmp_path / "model", "step") >= 200)
        kill_one(workers, 0)
    assert "differed" not in workers[0].log
    assert 0 < read_status("model")["tables"]["id"]["live"] < len(pairs)

    train(load_config(path))
    keys = SavedWeights(Checkpoint.find("model")).read("model/deep/id_maps/id/keys")
    assert sorted(keys[keys >= 0]) == list(hashed_words([each.encode() for each in pairs])[0])
    assert read_status("model")["tables"]["id"]["admitted"] == len(pairs)


def test_a_checkpoint_of_version_1_opens_with_its_map_and_its_counts(tmp_path):
    sample = ROOT / "tests/samples/dynamic-table-v1"
    shutil.unpack_archive(sample / "files.zip", tmp_path)
    state = TrainerState(load_config(sample / "pipeline.config"), may_fuse=True)
    WorkerGroup().prepare(state.learner)
    state.resume(Checkpoint(f"{tmp_path}/model.ckpt-1"))
    expected = json.loads((sample / "logits.json").read_text())
    table = pa.table({"y": [0] * len(expected), "id": list(expected)})
    np.testing.assert_allclose(logits(state.learner, table), list(expected.values()), atol=1e-5)
    # The last id has been seen once, so one more sighting admits it.
    feed = state.learner.feed
    feed.admit(feed.prepare(table))
    assert feed.dynamic.counts()["id"]["admitted"] == len(expected)

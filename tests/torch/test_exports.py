"""The health check, the gate, exports and migration of a user's PyTorch model."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.run import export_folders
from easyrec_stream.serving import Follower
from easyrec_stream.stream.shuffled import ShuffledRows
from easyrec_stream.torch import Batch, StreamDataset, Training, feature_sizes
from tests.support.devices import DEVICE, WITHOUT_GPU, needs_gpu
from tests.support.shared import ROOT

SECRET = "not-for-servers"
FIELDS = ["user", "tags", "city", "price"]


class Shop(nn.Module):
    def __init__(self, config):
        super().__init__()
        sizes = feature_sizes(config)
        self.tables = nn.ModuleDict(
            {
                name: nn.EmbeddingBag(rows, width, mode="sum", include_last_offset=True)
                for name, (rows, width) in sizes.items()
                if rows
            }
        )
        self.norm, self.dropout, self.out = nn.BatchNorm1d(1), nn.Dropout(0.1), nn.Linear(7, 1)
        self.to(DEVICE)

    def forward(self, batch):
        ids = batch.ids
        parts = [table(*ids[name][:3]) for name, table in self.tables.items()]
        parts.append(self.norm(batch.dense["price"]))
        return self.out(self.dropout(torch.cat(parts, 1)))[:, 0]


def write_rows(name, count=1600, inverted=False):
    """Even users click."""
    lines = []
    for i in range(count):
        tags = "|".join(f"t{(i + k) % 9}:{k + 1}" for k in range(i % 3))
        city = ["oslo", "lima", ""][i % 3]
        lines.append(f"{int(i % 2 == inverted)},u{i % 10},{tags},{city},{i % 7}\n")
    Path("data", name).write_text("".join(lines))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    write_rows("a.csv")
    Path("cities.txt").write_text("other\noslo\nlima\n")

    def make(more="", buckets=1000):
        return es.parse_config(f"""
            model_dir: "model" train_input_path: "data" {more}
            data_config {{
              input_type: CSVInput num_epochs: 1 batch_size: 50 label_fields: "label"
              shuffle: false object_storage {{ akId: "id" akSecret: "{SECRET}" }}
              input_fields {{ input_name: "label" input_type: INT32 }}
              input_fields {{ input_name: "user" }}
              input_fields {{ input_name: "tags" }}
              input_fields {{ input_name: "city" default_val: "lima" }}
              input_fields {{ input_name: "price" input_type: FLOAT }}
            }}
            feature_configs {{ input_names: "user" feature_type: IdFeature
                               hash_bucket_size: {buckets} embedding_dim: 2 }}
            feature_configs {{ input_names: "tags" feature_type: TagFeature kv_separator: ":"
                               hash_bucket_size: 20 embedding_dim: 2 }}
            feature_configs {{ input_names: "city" feature_type: IdFeature
                               vocab_file: "cities.txt" embedding_dim: 2 }}
            feature_configs {{ input_names: "price" feature_type: RawFeature }}
        """)

    return make


def train(config, kind=Shop, **options):
    torch.manual_seed(0)
    model = kind(config)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    with Training(config, model, optimizer, **options) as training:
        for batch in training.batches():
            logits = model(batch.to(next(model.parameters()).device))
            training.record_scores(logits)
            optimizer.zero_grad()
            training.loss(logits).backward()
            optimizer.step()
    return model, optimizer


def first_rows(config, model):
    """Raw fields, and the model's logits for them."""
    with es.Input.from_config(config) as source, torch.no_grad():
        rows = next(source.encoded())
        logits = model.eval()(Batch(rows).to(next(model.parameters()).device))
        return rows.table.select(FIELDS).to_pydict(), logits.numpy(force=True)


def exported_steps(name):
    return list(export_folders.steps(f"model/export/{name}").values())


def test_columns_are_kept_only_for_a_health_check(shop, monkeypatch):
    kept, make = set(), ShuffledRows.__init__

    def noting(rows, parts, order=None):
        kept.update(tuple(part.columns.column_names) for part in parts if len(part))
        make(rows, parts, order)

    monkeypatch.setattr(ShuffledRows, "__init__", noting)
    assert sum(map(len, StreamDataset(shop()))) == 1600
    assert kept == {()}
    kept.clear()
    train(shop())
    assert kept == {("price",)}


class UsingLen(Shop):
    def forward(self, batch):
        return super().forward(batch.to(DEVICE)) + torch.ones(len(batch), device=DEVICE)


class TablesOnTheCpu(Shop):
    def __init__(self, config):
        super().__init__(config)
        self.tables.cpu()

    def forward(self, batch):
        parts = [table(*batch.ids[name][:3]).to(DEVICE) for name, table in self.tables.items()]
        parts.append(self.norm(batch.to(DEVICE).dense["price"]))
        return self.out(torch.cat(parts, 1))[:, 0]


@pytest.mark.parametrize("kind", [Shop, UsingLen, pytest.param(TablesOnTheCpu, marks=needs_gpu)])
def test_a_follower_scores_raw_fields_as_the_model_does(shop, kind):
    config = shop("export_config {}")
    fields, expected = first_rows(config, train(config, kind)[0])
    Path("cities.txt").unlink()
    follower = Follower("model/export/final")

    assert follower.step == 32
    scores = follower.score(**fields)
    np.testing.assert_allclose(scores["logits"], expected, atol=1e-5)
    np.testing.assert_allclose(scores["probs"], 1 / (1 + np.exp(-expected)), atol=1e-5)
    # The first row has no tags, and in the third the city takes its default.
    one = follower.score(**{name: values[:1] for name, values in fields.items()})
    np.testing.assert_allclose(one["logits"], expected[:1], atol=1e-5)
    ranked = follower.score(user=["u2"], tags=[fields["tags"][2]], city=["", "lima"], price=[2.0])
    np.testing.assert_allclose(ranked["logits"], [expected[2]] * 2, atol=1e-5)
    files = [path for path in Path("model/export").rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in path.read_bytes() for path in files)


@needs_gpu
@pytest.mark.parametrize("kind", [Shop, UsingLen, TablesOnTheCpu])
def test_an_export_of_a_gpu_scores_equally_without_one(shop, kind):
    config = shop("export_config {}")
    fields, expected = first_rows(config, train(config, kind)[0])
    program = f"""if True:
        from easyrec_stream.serving import Follower
        served = Follower({os.path.abspath("model/export/final")!r})
        print(served.score(**{fields})["logits"].tolist())
    """
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=ROOT, env=os.environ | WITHOUT_GPU)
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)


def test_checks_and_exports_leave_training_as_it_is(shop):
    class Unchecked(Shop):
        def forward(self, batch):
            assert batch.labels
            return super().forward(batch)

    often = "train_config { save_checkpoints_steps: 16 }"
    plain, _ = train(shop(often), Unchecked)
    assert Checkpoint.latest("model").verdict("health") is None
    shutil.rmtree("model")
    checked, _ = train(shop(often + 'export_config { exporter_type: "latest" }'))

    assert exported_steps("latest") == [16, 32]
    torch.testing.assert_close(checked.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_the_gate_holds_back_a_model_that_has_got_worse(shop):
    write_rows("../held_out.csv", 1200)
    config = shop('eval_input_path: "held_out.csv" export_config { gate { max_auc_drop: 0.05 } }')
    train(config)
    write_rows("b.csv", inverted=True)
    with pytest.raises(TrainingError, match="held back"):
        train(config)

    assert exported_steps("final") == [32]
    verdict = Checkpoint.latest("model").verdict("gate")
    assert "max_auc_drop" in verdict["problem"] and verdict["published"]["metrics"]["auc"] > 0.9


def test_ruined_moving_averages_are_not_exported(shop):
    def write_prices(name, prices):
        Path("data", name).write_text("".join(f"{int(p > 3)},u,,oslo,{p}\n" for p in prices))

    config, usual = shop("export_config {}"), [i % 8 for i in range(1600)]
    write_prices("a.csv", usual)
    train(config)
    write_prices("b.csv", [*usual, 1e15, *usual[1:]])
    with pytest.raises(TrainingError, match="held back"):
        train(config)

    assert "the same score" in Checkpoint.latest("model").health_problem()
    assert exported_steps("final") == [32]


def test_the_advice_on_a_held_back_checkpoint_publishes_it(shop, caplog):
    with pytest.raises(TrainingError, match="held back"):
        train(shop("export_config { gate { min_auc: 0.6 } }"))
    assert exported_steps("final") == []
    assert "train_config.num_steps: 32 and no gate" in caplog.text and "--force" not in caplog.text
    write_rows("b.csv")
    train(shop("export_config {} train_config { num_steps: 32 }"))
    assert exported_steps("final") == [32]


def test_a_rollback_past_every_export_needs_no_framework(shop, capsys):
    train(shop("export_config {} train_config { save_checkpoints_steps: 16 }"))
    assert main(["rollback", "model", "--to", "16"]) == 0
    assert exported_steps("final") == []
    assert "train_config.num_steps: 16" in capsys.readouterr().out
    train(shop("export_config {} train_config { num_steps: 16 }"))
    assert exported_steps("final") == [16]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda logits, batch: logits.sigmoid(), "returns probabilities"),
        (lambda logits, batch: (logits, logits), "returns a tuple"),
        (lambda logits, batch: logits + batch.labels["label"], "without labels"),
        (lambda logits, batch: logits if logits.sum() > 0 else -logits, "cannot be exported"),
    ],
)
def test_a_model_that_cannot_be_exported_fails_at_the_start(shop, change, reason):
    class Changed(Shop):
        def forward(self, batch):
            return change(super().forward(batch), batch)

    with pytest.raises(ConfigError, match=reason):
        train(shop("export_config {}"), Changed)
    assert Checkpoint.latest("model") is None


def test_a_model_that_calls_other_ranks_is_refused_before_it_can_hang(shop):
    class Gathering(Shop):
        def forward(self, batch):
            torch.distributed.all_reduce(torch.ones(1))
            return super().forward(batch)

    store = torch.distributed.HashStore()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        with pytest.raises(ConfigError, match="needs every rank"):
            train(shop("export_config {}"), Gathering)
    finally:
        torch.distributed.destroy_process_group()


def test_growing_a_hash_table_keeps_the_scores_and_the_optimizer(shop):
    small, old_optimizer = train(shop())
    grown, optimizer = train(shop(buckets=3000), migrate=True)

    expected = first_rows(shop(), small)[1]
    np.testing.assert_array_equal(first_rows(shop(buckets=3000), grown)[1], expected)
    old_average = old_optimizer.state[small.tables["user"].weight]["exp_avg"]
    average = optimizer.state[grown.tables["user"].weight]["exp_avg"]
    assert old_average.any() and torch.equal(average, old_average.repeat(3, 1))


def test_a_table_grows_from_a_checkpoint_whose_optimizer_has_no_groups(shop, monkeypatch, caplog):
    """0.2.0 saved TorchRec's own state_dict, which is like that."""
    with monkeypatch.context() as patch:
        patch.setattr(torch.optim.Adam, "state_dict", lambda self: {"state": {}})
        small, _ = train(shop())
    grown, _ = train(shop(buckets=3000), migrate=True)
    assert torch.equal(grown.tables["user"].weight, small.tables["user"].weight.repeat(3, 1))
    assert "The state of Adam is reinitialized" in caplog.text


def test_a_table_that_is_no_multiple_starts_anew(shop):
    train(shop())
    grown, optimizer = train(shop(buckets=1500), migrate=True)
    assert grown.tables["user"].weight not in optimizer.state


def test_the_frozen_export_still_scores(tmp_path):
    sample = ROOT / "tests/samples/torch-export-v1"
    with zipfile.ZipFile(sample / "files.zip") as files:
        files.extractall(tmp_path)
    expected = json.loads((sample / "expected.json").read_text())
    scores = Follower(str(tmp_path)).score(**expected["fields"])
    np.testing.assert_allclose(scores["logits"], expected["logits"], atol=1e-5)

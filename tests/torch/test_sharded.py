"""Sharded models on one rank, in this process. test_sharded_ranks.py has several ranks."""

import json
import os
import runpy
import shutil

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.torch import Training
from easyrec_stream.torch.sharding import require_weighable
from tests.support.counting import counting_config, put_ids, saved
from tests.support.devices import DEVICE, ON_LOOPBACK, backend
from tests.support.object_store import bucket, minio  # noqa: F401
from tests.support.sharded_jobs import Dense, WithTables, features, read_tables, shard
from tests.support.shared import ROOT
from tests.torch.conftest import SIZE
from tests.torch.test_training import EVERY_FIVE


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    for name, value in ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group(backend(1), store=dist.HashStore(), rank=0, world_size=1)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def configure(configure, hub, tmp_path):
    def make(train="", managed=False, folder="model"):
        text = counting_config(hub, tmp_path / folder, SIZE, 'end_time: "now"', train=train)
        config = es.parse_config(text + features(SIZE, managed))
        config.ClearField("model_config")
        return config

    return make


def train(config, model=None, optimizer=None, **options):
    if model is None:
        model, optimizer = shard(WithTables(config))
    with Training(config, model, optimizer, **options) as training:
        for batch in training.batches():
            optimizer.zero_grad()
            model(batch.to(DEVICE))[0].backward()
            optimizer.step()
    return training


def assert_each_once(model_dir, size=SIZE):
    tables = read_tables(model_dir)
    assert [table.tolist() for table in tables.values()] == [[1] * size] * 3


@pytest.mark.parametrize("kind", ["torchrec", "fsdp", "fsdp with fused Adam"])
def test_optimizers_and_their_rates_go_on_as_if_they_had_never_stopped(configure, kind):
    def run(config):
        if kind == "torchrec":
            model, optimizer = shard(WithTables(config), torch.optim.Adagrad, torch.optim.Adam)
        else:
            model = fully_shard(Dense(SIZE))
            optimizer = torch.optim.Adam(model.parameters(), fused="fused" in kind)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        with Training(config, model, optimizer, scheduler) as training:
            for batch in training.batches():
                # The same few rows in every step, so that the optimizers' state matters.
                for ids in batch.ids.values():
                    ids.values[:] = training.step % 3
                model(batch.to(DEVICE))[0].backward()
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        return {key: table.tolist() for key, table in read_tables(config.model_dir).items()}

    halfway = run(configure("num_steps: 4"))
    resumed = run(configure("num_steps: 8"))
    assert resumed == run(configure("num_steps: 8", folder="unbroken")) != halfway


@pytest.mark.parametrize("fault", [None, "clears", "steps before the sync"])
def test_fsdp_accumulates_without_syncing_and_may_not_lose_gradients(configure, fault):
    def run(fault):
        model = fully_shard(Dense(SIZE))
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        with Training(config, model, optimizer) as training:
            for number, batch in enumerate(training.batches(), 1):
                model.set_requires_gradient_sync(syncs := number % 5 == 0)
                (-model(batch.to(DEVICE)).sum()).backward()
                if (fault, number) == ("clears", 10):
                    model.zero_grad(set_to_none=False)
                if syncs or (fault, number) == ("steps before the sync", 7):
                    optimizer.step()
                    model.zero_grad()

    config = configure(EVERY_FIVE)
    if fault:
        with pytest.raises(TrainingError, match="were cleared"):
            run(fault)
    run(None)
    assert read_tables(config.model_dir)["model/table.weight"].tolist() == [1] * SIZE


def test_fused_tables_do_not_hide_cleared_gradients_of_the_other_weights(configure):
    model, optimizer = shard(WithTables(config := configure()))
    with (
        pytest.raises(TrainingError, match="were cleared"),
        Training(config, model, optimizer) as training,
    ):
        model(next(training.batches()).to(DEVICE))[0].backward()
        model.module.dense.zero_grad()
        optimizer.step()
    assert saved(config.model_dir, "trained") == 0


def test_pruning_rollback_seek_and_status_work(configure, hub, tmp_path, capsys):
    config, path = configure("save_checkpoints_steps: 5 keep_checkpoint_max: 3"), tmp_path / "job"
    path.write_text(str(config))
    train(config)
    assert_each_once(config.model_dir)
    folders = sorted(name for name in os.listdir(config.model_dir) if name.endswith(".dcp"))
    assert folders == [f"model.ckpt-{step}.dcp" for step in (15, 20, 25)]
    assert main(["rollback", config.model_dir, "--to", "15"]) == 0
    assert not os.path.exists(f"{config.model_dir}/model.ckpt-25.dcp")
    assert main(["seek", str(path), "--to", "latest"]) == 0
    put_ids(hub, [0] * 3)
    assert train(config).step == 16
    capsys.readouterr()
    assert main(["status", config.model_dir, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["trained"] == 243
    assert [table.sum() for table in read_tables(config.model_dir).values()] == [243] * 3


def test_a_model_dir_in_object_storage_resumes_and_rolls_back(configure, minio, bucket):  # noqa: F811
    def run(train_config):
        config = configure(train_config)
        config.model_dir = f"{bucket}/model"
        model, optimizer = shard(WithTables(config))
        train(config, model, optimizer)
        return model.module.dense.table.weight[:, 0].round(decimals=4), config.model_dir

    _, url = run(f"{EVERY_FIVE} num_steps: 10")
    assert main(["rollback", url, "--to", "5"]) == 0
    assert run("")[0].tolist() == [1] * SIZE
    assert saved(url, "trained") == SIZE


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "should have"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "is damaged"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_a_damaged_shard_is_refused_with_the_way_back(configure, tmp_path, damage, message):
    train(configure(f"{EVERY_FIVE} num_steps: 10"))
    damage(tmp_path / "model/model.ckpt-10.dcp/__0_0.distcp")
    with pytest.raises(TrainingError, match=f"{message}.*rollback.*--to 5"):
        train(configure())


def test_a_shard_that_cannot_be_written_publishes_nothing(configure, monkeypatch):
    train(configure("num_steps: 5"))

    def fail(*arguments, **options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"rank 0.*No space"):
        patch.setattr(torch, "save", fail)
        patch.setattr("easyrec_stream.torch.state.TorchState._serialized", None)
        train(configure())
    train(config := configure())
    assert_each_once(config.model_dir)


def test_a_changed_model_is_refused_until_it_is_migrated(configure):
    train(config := configure("num_steps: 10"))
    with pytest.raises(TrainingError, match=r"others/extra/weight is new.*migrate=True"):
        train(configure(), extra=torch.nn.Linear(1, 1, bias=False))
    train(configure(), extra=torch.nn.Linear(1, 1, bias=False), migrate=True)
    assert_each_once(config.model_dir)
    config.feature_configs[1].num_buckets *= 2
    with pytest.raises(TrainingError, match="cannot resize a sharded model"):
        train(config, migrate=True)


def test_a_model_that_outgrows_one_machine_goes_on_by_fine_tuning(configure):
    model = WithTables(first := configure("num_steps: 10")).to_empty(device=DEVICE)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    train(first, model, torch.optim.SGD(model.parameters(), lr=1))
    with pytest.raises(TrainingError, match=r"was not sharded.*fine_tune_checkpoint"):
        train(configure())
    train(config := configure(f'fine_tune_checkpoint: "{first.model_dir}"', folder="sharded"))
    assert_each_once(config.model_dir)
    with pytest.raises(TrainingError, match="holds a sharded model"):
        train(config, model, torch.optim.SGD(model.parameters(), lr=1))


def test_what_cannot_be_exact_is_refused(configure):
    config = configure(managed=True)
    with pytest.raises(TrainingError, match="managed-collision table that is not sharded"):
        require_weighable(WithTables(config))
    model, optimizer = shard(WithTables(config))
    outer = torch.nn.ModuleDict({"sharded": model, "head": torch.nn.Linear(1, 1)})
    with pytest.raises(TrainingError, match="DistributedModelParallel inside another module"):
        train(config, outer, optimizer)
    with pytest.raises(TrainingError, match=r"head\.weight is outside the sharded part"):
        require_weighable(outer)
    config.export_config.exporter_type = "latest"
    with pytest.raises(ConfigError, match="It is sharded"):
        train(config, model, optimizer)


def test_the_sample_of_the_format_resumes(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/samples/torch-sharded-v1/files.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert [table.sum() for table in read_tables("model").values()] == [8] * 3
    train(es.load_config("job.config"))
    assert_each_once("model", 20)


def test_the_dlrm_example_learns(configure, hub, tmp_path):
    put_ids(hub, list(range(SIZE)) * 10)
    config = configure()
    config.data_config.batch_size = 128
    config.feature_configs[0].embedding_dim = 4
    (tmp_path / "job.config").write_text(str(config))
    example = runpy.run_path(str(ROOT / "examples/dlrm_torchrec.py"))["main"]
    example.__globals__["join_ranks"] = lambda: DEVICE
    example(str(tmp_path / "job.config"))
    assert saved(config.model_dir, "trained") == 11 * SIZE
    assert saved(config.model_dir, "progressive")["auc"] > 0.8

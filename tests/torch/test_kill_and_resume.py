"""Real processes, really killed: the suite of all adapters, and then under torchrun."""

import importlib.util
import json
import signal

import numpy as np
import psutil
import pytest
import torch

from easyrec_stream.monitor import load_runs
from tests.support.adapters import Adapter
from tests.support.counting import counting_config, create_topic, put_ids, read_counts, saved
from tests.support.devices import WITHOUT_GPU, needs_gpu
from tests.support.object_store import bucket, minio  # noqa: F401
from tests.support.torch_jobs import Ranks
from tests.tf.test_kill_and_resume import (  # noqa: F401
    test_each_record_is_trained_on_once,
    test_sigterm_saves_and_the_exit_status_is_not_success,
)
from tests.tf.test_kill_in_object_storage import survive_in_object_storage

SIZE = 1500
DATA = "batch_size: 16 shuffle_buffer_size: 100 filter: 'record_id % 10 != 3'"
EXPECTED = [int(id % 10 != 3) for id in range(SIZE)]


@pytest.fixture(params=["torch-training"])
def start(request, tmp_path):
    return lambda **options: Adapter(tmp_path / "job.config", request.param, **options)


@pytest.fixture
def configure(hub, tmp_path):
    def write(source=""):
        path = tmp_path / "job.config"
        saving = "save_checkpoints_steps: 10 save_checkpoints_secs: 1"
        path.write_text(counting_config(hub, tmp_path / "model", SIZE, source, DATA, saving))
        return path

    return write


def test_tensorflow_is_not_installed():
    assert not importlib.util.find_spec("tensorflow")


def test_each_record_is_trained_on_once_in_object_storage(hub, tmp_path, minio, bucket):  # noqa: F811
    survive_in_object_storage("torch-training", hub, tmp_path, minio, f"{bucket}/model")


def test_two_ranks_resume_as_three_and_as_one_across_a_split(hub, tmp_path, configure):
    folder, path = tmp_path / "model", configure()

    def trained():
        counts = read_counts(folder)
        assert set(counts.tolist()) <= {0, 1}
        assert counts.sum() == saved(folder, "trained") == saved(folder, "progressive")["rows"]
        return counts.sum()

    # Uneven shards, so that one rank is soon idle.
    create_topic(hub, shards=2)
    put_ids(hub, range(75), shard="0")
    put_ids(hub, range(75, 700), shard="1")
    with Ranks(2, path, "torch-training", die_in_save=4) as job:
        assert job.wait() != 0 and "SIGKILL" in job.log, job.log
    assert 0 < trained() < 630

    # The third rank has no shard until the split.
    with Ranks(3, path, "torch-training") as job:
        job.wait_until(lambda: saved(folder, "trained") == 630)
        hub.split("shop", "clicks", "0")
        put_ids(hub, range(700, 1100))
        job.wait_until(lambda: saved(folder, "trained") > 700)
    assert trained() > 700

    put_ids(hub, range(1100, SIZE))
    with Adapter(configure('end_time: "now"'), "torch-training") as job:
        job.finish()
    assert read_counts(folder).tolist() == EXPECTED
    assert trained() + sum(saved(folder, "filtered").values()) == SIZE


@needs_gpu
def test_a_job_moves_from_the_gpu_to_the_cpu_and_back(hub, tmp_path, configure):
    create_topic(hub, shards=2)
    put_ids(hub, range(SIZE))
    folder, path, trained = tmp_path / "model", configure('end_time: "now"'), 0
    for env in ({}, WITHOUT_GPU):
        with Ranks(1, path, "torch-training", env=env, die_in_save=4) as job:
            assert job.wait() != 0 and "SIGKILL" in job.log, job.log
        assert trained < (trained := saved(folder, "trained")) == read_counts(folder).sum()
    with Ranks(1, path, "torch-training") as job:
        job.finish()
    assert read_counts(folder).tolist() == EXPECTED


@pytest.mark.parametrize("receiver", ["torchrun", "a rank"])
def test_a_signal_saves_all_that_was_trained_and_fails_torchrun(receiver, hub, tmp_path, configure):
    create_topic(hub, shards=1)
    put_ids(hub, range(SIZE))
    with Ranks(2, configure(), "torch-training") as job:
        job.wait_until(lambda: saved(tmp_path / "model", "step") > 0)
        launcher = psutil.Process(job.process.pid)
        (launcher if receiver == "torchrun" else launcher.children()[-1]).terminate()
        assert job.wait() != 0
    assert read_counts(tmp_path / "model").sum() == saved(tmp_path / "model", "trained")
    endings = [run.metadata["ending"] for run in load_runs(tmp_path / "model")]
    assert all("received SIGTERM" in ending for ending in endings), job.log


@pytest.mark.parametrize(("ranks", "number"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_signal_makes_lightning_save_and_fail(ranks, number, hub, tmp_path, configure):
    create_topic(hub, shards=1)
    put_ids(hub, range(500))
    arguments = configure(), "torch-lightning"
    latest = tmp_path / "checkpoints/latest.ckpt"
    # Lightning's ranks cannot share a GPU.
    with Adapter(*arguments) if ranks == 1 else Ranks(ranks, *arguments, env=WITHOUT_GPU) as job:
        # The example saves at step 20, and the stream falls idle before step 30.
        job.wait_until(lambda: "in step 26" in job.log)
        if ranks == 1:
            job.stop(number)
        else:
            psutil.Process(job.process.pid).children()[-1].send_signal(number)
            assert job.wait() != 0 and "exitcode: 143" in job.log, job.log
    assert torch.load(latest, weights_only=False)["global_step"] >= 26

    put_ids(hub, range(500, SIZE))
    with Adapter(configure('end_time: "now"'), "torch-lightning") as job:
        job.finish()
    counts = json.loads((tmp_path / "counts.json").read_text())
    np.testing.assert_allclose(counts, EXPECTED, atol=1e-6)


@pytest.mark.parametrize("adapter", ["torch-training", "torch-bypassing"])
def test_ranks_end_together_unless_their_weights_differ(adapter, hub, tmp_path, configure):
    create_topic(hub, shards=2)
    put_ids(hub, range(50), shard="0")
    put_ids(hub, range(50, SIZE), shard="1")
    with Ranks(2, configure('end_time: "now"'), adapter) as job:
        if adapter == "torch-training":
            job.finish()
            assert read_counts(tmp_path / "model").tolist() == EXPECTED
        else:
            assert job.wait() != 0 and "counts differs between rank" in job.log, job.log
            assert saved(tmp_path / "model", "trained") == 0


@pytest.mark.parametrize("adapter", ["torch-dataset", "torch-lightning"])
def test_own_checkpoints_of_two_ranks_resume_as_one(adapter, hub, tmp_path, configure):
    create_topic(hub, shards=2)
    put_ids(hub, range(150), shard="0")
    put_ids(hub, range(150, SIZE), shard="1")
    path = configure('end_time: "now"')
    env = {"KILL_AT": "30"} | (WITHOUT_GPU if "lightning" in adapter else {})
    with Ranks(2, path, adapter, env=env) as job:
        assert job.wait() != 0 and "SIGKILL" in job.log, job.log

    # 85 steps would be needed from the start, so this one must have resumed.
    with Adapter(path, adapter, env={"KILL_AT": "80" if "dataset" in adapter else ""}) as job:
        log = job.finish()
    assert "dataset" in adapter or "Restored all states" in log
    counts = json.loads((tmp_path / "counts.json").read_text())
    np.testing.assert_allclose(counts, EXPECTED, atol=1e-6)

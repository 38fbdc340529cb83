"""Real TorchRec and FSDP2 models under torchrun, really killed, at changing numbers of ranks."""

import pytest

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from tests.support.counting import counting_config, create_topic, put_ids, saved
from tests.support.devices import WITHOUT_GPU, needs_gpu
from tests.support.object_store import bucket, minio  # noqa: F401
from tests.support.sharded_jobs import features, read_tables
from tests.support.torch_jobs import Ranks

SIZE = 700
DATA = "batch_size: 16 shuffle_buffer_size: 100 filter: 'record_id % 10 != 3'"
EXPECTED = [int(id % 10 != 3) for id in range(SIZE)]
SAVING = "save_checkpoints_steps: 5 keep_checkpoint_max: 2"


@pytest.fixture
def configure(hub):
    # Each shard ends in a short batch, and the first ends early, which leaves its rank idle.
    create_topic(hub, shards=2)
    put_ids(hub, range(45), shard="0")
    put_ids(hub, range(45, SIZE), shard="1")

    def make(folder, managed=False, data=""):
        text = counting_config(hub, folder, SIZE, 'end_time: "now"', f"{DATA} {data}", SAVING)
        return text + features(SIZE, managed)

    return make


def assert_trained_further(job, folder, before, table_count, is_last):
    """Waits for a job that is killed unless it is the last. Gives the rows trained on so far."""
    if is_last:
        job.finish()
    else:
        assert job.wait() != 0 and "SIGKILL" in job.log, job.log
    trained, tables = saved(folder, "trained"), read_tables(folder)
    assert before < trained and (trained == sum(EXPECTED)) == is_last
    assert len(tables) == table_count
    for name, table in tables.items():
        assert set(table.tolist()) == {0, 1} and table.sum() == trained, name
        assert not is_last or "managed" in name or table.tolist() == EXPECTED, name
    return trained


def test_table_wise_and_row_wise_shards_survive_in_object_storage(
    configure,
    tmp_path,
    minio,  # noqa: F811
    bucket,  # noqa: F811
):
    """First rank 1 dies in the upload of its shards, and then the chief once all are uploaded."""
    folder, trained = f"{bucket}/model", 0
    runs = [(2, "pipeline", "__1_0.distcp"), (3, "", ".shards"), (1, "pipeline", "")]
    for ranks, pipeline, fatal in runs:
        (disk := tmp_path / f"disk-{ranks}").mkdir()
        (disk / "job.config").write_text(configure(folder, data=minio.settings()))
        env = {
            "TMPDIR": str(disk),
            "PIPELINE": pipeline,
            "SIGNAL_IN_UPLOAD": fatal and f"SIGKILL {fatal} 4",
            "AWS_SECRET_ACCESS_KEY": "every rank must use that of the config",
        }
        with Ranks(ranks, disk / "job.config", "sharded-torchrec", env=env) as job:
            trained = assert_trained_further(job, folder, trained, 3, is_last=not fatal)
    # Nothing is left of the halves of checkpoints, or of those that were pruned.
    stored = {name.rpartition(".")[0] for name in storage.list_folder(folder) if ".ckpt" in name}
    assert stored == {each.name for each in Checkpoint.listed(folder)} and len(stored) == 2


@pytest.mark.parametrize(
    ("adapter", "managed", "runs"),
    [
        pytest.param("torchrec", True, [(2, "pipeline"), (1, "")], id="managed collision"),
        pytest.param("fsdp", False, [(2, ""), (3, "")], id="fsdp"),
        # These have NCCL, which only a single rank gets, and move between the GPU and the CPU.
        *(
            pytest.param(adapter, managed, runs, marks=needs_gpu, id=f"{adapter}-{managed}-{runs}")
            for adapter, managed, runs in [
                ("torchrec", False, [(1, "pipeline"), (1, "cpu"), (1, "")]),
                ("torchrec", False, [(2, ""), (3, "pipeline")]),
                ("torchrec", True, [(1, ""), (1, "cpu"), (1, "pipeline")]),
                ("fsdp", False, [(1, ""), (1, "cpu"), (1, "")]),
            ]
        ),
    ],
)
def test_each_record_is_trained_on_once(configure, tmp_path, adapter, managed, runs):
    folder, path = tmp_path / "model", tmp_path / "job.config"
    path.write_text(configure(folder, managed))
    trained, table_count = 0, 3 if adapter == "torchrec" else 2
    for number, (ranks, how) in enumerate(runs, 1):
        is_last = number == len(runs)
        env = WITHOUT_GPU if how == "cpu" else {"PIPELINE": how}
        options = {"env": env, "die_in_save": 0 if is_last else 4}
        with Ranks(ranks, path, f"sharded-{adapter}", **options) as job:
            trained = assert_trained_further(job, folder, trained, table_count, is_last)

    if managed:
        with Ranks(2, path, "sharded-torchrec") as job:
            assert job.wait() != 0 and "Use a number that divides 1" in job.log, job.log

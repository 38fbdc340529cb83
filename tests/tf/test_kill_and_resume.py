"""Every adapter as a real process, really killed. Each TensorFlow runs the adapters that it has."""

import contextlib
import importlib.util
import json
import signal
from pathlib import Path

import pytest

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.monitor import load_runs
from easyrec_stream.monitor.live_files import read_live
from tests.support.adapters import HEARD, Adapter
from tests.support.counting import (
    SCHEMA,
    counting_config,
    create_topic,
    on_chains,
    on_the_fused_step,
    put_ids,
    read_counts,
    saved,
)
from tests.support.servers import addresses

SIZE, KEEP = 4000, 3
DATA = "batch_size: 16 shuffle_buffer_size: 200 filter: 'record_id % 10 != 3'"
SAVING = f"save_checkpoints_steps: 25 keep_checkpoint_max: {KEEP}"
ADAPTERS = (
    ["estimator", "easyrec", "parameter-servers"]
    if importlib.util.find_spec("tensorflow_estimator")
    else ["trainer", "keras-fit", "keras-loop"]
)


@pytest.fixture(params=ADAPTERS)
def start(request, tmp_path):
    """Starts the task that trains. A parameter server outlives all of those."""
    cluster, path = addresses(chief=1, ps=1), tmp_path / "job.config"

    def task(kind, **options):
        described = {"cluster": cluster, "task": {"type": kind}} if servers else {}
        return Adapter(path, request.param, env={"TF_CONFIG": json.dumps(described)}, **options)

    def chief(**options):
        if request.param == "parameter-servers" and not servers:
            servers.append("ps")
            stack.enter_context(task("ps"))
        return task("chief", **options)

    servers = []
    with contextlib.ExitStack() as stack:
        yield chief


def test_sigterm_saves_and_the_exit_status_is_not_success(start, hub, tmp_path):
    folder = tmp_path / "model"
    # Only the stop saves, apart from the checkpoint before the first step.
    saving = "save_checkpoints_steps: 100000"
    text = counting_config(hub, folder, 192, data="batch_size: 16 shuffle: false", train=saving)
    (tmp_path / "job.config").write_text(text)
    create_topic(hub)
    # Twelve batches, since the Keras example takes four at a time.
    put_ids(hub, range(192))
    with start() as job:
        job.wait_until(lambda: any(live["trained"] == 192 for live in read_live(str(folder))))
        assert saved(folder, "trained") == 0
        job.stop()
    assert read_counts(folder).tolist() == [1] * 192
    assert saved(folder, "trained") == 192
    assert not list(folder.glob("*TRAIN_DONE"))


def test_each_record_is_trained_on_once(start, hub, tmp_path, capsys, request):
    folder, path = tmp_path / "model", tmp_path / "job.config"
    is_our_trainer = request.node.callspec.params["start"] == "trainer"

    def configure(source=""):
        text = counting_config(hub, folder, SIZE, source, DATA, SAVING)
        path.write_text(on_chains(text) if is_our_trainer else text)

    def trained():
        counts = read_counts(folder)
        assert counts.max() <= 1
        assert counts.sum() == saved(folder, "trained")
        return counts.sum()

    create_topic(hub, shards=3)
    put_ids(hub, range(2000))
    configure()
    with start(die_in_save=2) as job:
        assert job.wait() == -signal.SIGKILL, job.log
    assert (saved(folder, "step"), trained()) == (0, 0)

    # An empty position stands for the config's start.
    (folder / "model.ckpt-0.offset").write_text("{}")
    with start() as job:
        job.wait_until(lambda: saved(folder, "step") >= 25)
        assert main(["train", str(path)]) == 1
        assert f"Another trainer is using {folder}" in capsys.readouterr().err
    before = trained()
    assert before > 0

    hub.split("shop", "clicks", "0")
    put_ids(hub, range(2000, SIZE))
    with start(die_in_save=2) as job:
        assert job.wait() == -signal.SIGKILL, job.log
    assert before < trained() < SIZE * 0.9
    # Our trainer's chain has grown over two runs.
    assert (len(Checkpoint.latest(str(folder)).bases()) >= 2) == is_our_trainer

    configure('end_time: "now"')
    with start() as job:
        assert "plain step" not in job.finish()
    assert read_counts(folder).tolist() == [int(id % 10 != 3) for id in range(SIZE)]
    assert trained() + sum(saved(folder, "filtered").values()) == SIZE

    listed = (folder / "checkpoint").read_text().split('"')[3::2]
    newest = [Checkpoint(str(folder / name)) for name in listed[-KEEP:]]
    assert len(newest) == KEEP and not newest[-1].bases()
    assert set(listed) == {each.name for kept in newest for each in (kept, *kept.bases())}
    assert {file.stem for file in folder.glob("model.ckpt-*")} == set(listed)
    offset = Path(f"{saved(folder, 'checkpoint')}.offset").read_text()
    assert (tmp_path / HEARD).read_text().splitlines()[-1] == offset
    last_run = load_runs(folder)[-1]
    assert last_run.metadata["ending"] == "the input has ended"
    assert last_run.aggregates["trained"]["sum"] == SIZE * 0.9


def test_each_record_is_trained_on_once_after_xla_takes_over(hub, tmp_path):
    # PyTorch's tests import this module, without TensorFlow.
    from easyrec_stream.tf.trainer import xla

    if not xla.IS_FASTER:
        pytest.skip("This TensorFlow's XLA is not used.")
    folder, path, size = tmp_path / "model", tmp_path / "job.config", 150_000
    data, saving = "batch_size: 512 shuffle_buffer_size: 5000", "save_checkpoints_steps: 42"
    text = on_the_fused_step(counting_config(hub, folder, size, 'end_time: "now"', data, saving))
    path.write_text(text.replace("CountingTwice", "CountingInTable"))
    create_topic(hub, shards=3)
    put_ids(hub, range(size))
    with Adapter(path, "trainer", die_in_save=5) as job:
        assert job.wait() == -signal.SIGKILL, job.log
    assert "XLA has compiled the step" in job.log
    counts = read_counts(folder)
    assert counts.max() == 1
    assert xla.ROWS_BEFORE_COMPILING < counts.sum() == saved(folder, "trained") < size
    with Adapter(path, "trainer") as job:
        assert "XLA has compiled the step" in job.finish()
    assert read_counts(folder).tolist() == [1] * size


@pytest.mark.parametrize("start", ADAPTERS[:1], indirect=True)
def test_a_second_topic_joins_and_reshards_between_kills(start, hub, tmp_path):
    folder, path = tmp_path / "model", tmp_path / "job.config"

    def configure(topics, source=""):
        text = counting_config(hub, folder, SIZE, source, DATA, SAVING)
        path.write_text(text.replace('"clicks"', f'"{topics}"'))

    create_topic(hub, shards=2)
    put_ids(hub, range(2000))
    configure("clicks")
    with start(die_in_save=3) as job:
        assert job.wait() == -signal.SIGKILL, job.log

    hub.create_topic("shop", "search", SCHEMA, 2)
    hub.put("shop", "search", [[0, id] for id in range(2000, 3000)])
    configure("search,clicks")
    with start(die_in_save=3) as job:
        assert job.wait() == -signal.SIGKILL, job.log
    assert 400 < read_counts(folder).sum() == saved(folder, "trained") < 2700

    hub.split("shop", "search", "1")
    hub.put("shop", "search", [[0, id] for id in range(3000, SIZE)])
    configure("search,clicks", 'end_time: "now"')
    with start() as job:
        job.finish()
    assert read_counts(folder).tolist() == [int(id % 10 != 3) for id in range(SIZE)]
    assert saved(folder, "trained") + sum(saved(folder, "filtered").values()) == SIZE

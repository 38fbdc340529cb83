"""Publishing, with text files in place of weights."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import TrainingError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.publisher import Publisher

PARTS = (".data-00000-of-00001", ".index")


def publish(folder, step, offset=None, keep=2):
    def write(prefix):
        for part in PARTS:
            Path(f"{prefix}{part}").write_text(f"weights {step}")

    return Publisher(str(folder), keep).publish(
        step, Offset.lazy(offset or f"offset {step}"), write
    )


def names(folder):
    return sorted(os.listdir(folder))


def files_of(*steps):
    ends = (*PARTS, ".json", ".offset", ".seal")
    return sorted(["checkpoint", *(f"model.ckpt-{step}{end}" for step in steps for end in ends)])


# Forks a writer that gets SIGKILL just before its n-th operation on a file.
KILLER = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.positions.offsets import Offset

start, step = sys.argv[1], int(sys.argv[2])

def write(prefix):
    for part in (".data-00000-of-00001", ".index"):
        Path(f"{prefix}{part}.tempstate1").write_text(f"weights {step}")
        os.rename(f"{prefix}{part}.tempstate1", f"{prefix}{part}")

for point in itertools.count(1):
    folder = shutil.copytree(start, f"{start}-{point}")
    if child := os.fork():
        if os.waitpid(child, 0)[1] == 0:
            break
        continue
    left = itertools.count(point - 1, -1)
    def watch(event, arguments):
        if event in ("open", "os.rename", "os.remove") and next(left) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
    Publisher(folder, 2).publish(step, Offset.lazy("moved"), write)
    os._exit(0)
"""


@pytest.mark.parametrize(
    "before, step",
    [((), 0), ((10, 20), 30), ((10, 20), 20), ((20, 10), 20)],
    ids=["first", "pruning", "same step", "after a rollback"],
)
def test_a_kill_at_any_point_leaves_the_old_checkpoint_or_the_new(tmp_path, before, step):
    start = tmp_path / "model"
    start.mkdir()
    for earlier in before:
        publish(start, earlier)
    subprocess.run([sys.executable, "-c", KILLER, start, str(step)], check=True)

    old = (before[-1], f"offset {before[-1]}") if before else None
    found = set()
    for folder in tmp_path.glob("model-*"):
        prefix = Checkpoint.latest(str(folder))
        if prefix is None:
            found.add(None)
        else:
            at = prefix.step
            assert [Path(f"{prefix}{part}").read_text() for part in PARTS] == [f"weights {at}"] * 2
            found.add((at, Path(f"{prefix}.offset").read_text()))
        publish(folder, 40)
        publish(folder, 50)
        assert names(folder) == files_of(40, 50)
    assert found == {old, (step, "moved")}


def test_a_moved_position_keeps_the_weights_of_its_step(tmp_path):
    prefix = publish(tmp_path, 5)
    assert Publisher(str(tmp_path), 2).publish(5, Offset.lazy("moved"), pytest.fail) == prefix
    assert Path(f"{prefix}.offset").read_text() == "moved"


def test_everything_is_synced_before_it_is_published(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def spy(descriptor):
        synced.append((os.fstat(descriptor).st_ino, (tmp_path / "checkpoint").exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    publish(tmp_path, 1)
    for path in [tmp_path, *tmp_path.iterdir()]:
        assert (path.stat().st_ino, False) in synced, path
    assert synced[-1] == (tmp_path.stat().st_ino, True)


def test_pruning_takes_a_checkpoints_own_files_only(tmp_path):
    publish(tmp_path, 1)
    endings = ["000.index", ".tar.gz", ".index.bak", ".pt.old", ".json.gz", "_temporary", ""]
    mine = [f"model.ckpt-1{ending}" for ending in endings]
    drafts = [".offset.tmp", ".index.tempstate123", ".meta.tmp" + "0f" * 16]
    for name in [*mine, *(f"model.ckpt-1{ending}" for ending in drafts)]:
        (tmp_path / name).touch()
    for folder in ("model.ckpt-1.backup", "model.ckpt-1_temp"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "part").touch()
    mine.append("model.ckpt-1.backup")
    for step in (10, 100):
        publish(tmp_path, step)
    assert names(tmp_path) == sorted([*files_of(10, 100), *mine])


def test_keep_0_keeps_all(tmp_path):
    for step in range(4):
        publish(tmp_path, step, keep=0)
    assert names(tmp_path) == files_of(0, 1, 2, 3)


def test_a_full_disk_at_any_write_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    for point in itertools.count():
        folder = tmp_path / str(point)
        previous = publish(folder, 1, keep=1)
        left = itertools.count(point, -1)

        def fill(descriptor, left=left):
            if next(left) <= 0:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(TrainingError) as caught:
            patch.setattr(os, "fsync", fill)
            publish(folder, 2, keep=1)
        assert "No space left on device" in str(caught.value)
        if Checkpoint.latest(str(folder)) != previous:
            break
        assert f"resume from {previous}" in str(caught.value)
        Publisher(str(folder), 1)
        assert names(folder) == files_of(1)
    assert point > 5
    # The list that names the new one may not survive a power cut, so the old one must.
    assert set(files_of(1, 2)) <= set(names(folder))


def test_checkpoints_without_their_list_are_not_trained_over(tmp_path):
    publish(tmp_path, 9)
    publish(tmp_path, 10)
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(TrainingError, match=r'model_checkpoint_path: "model\.ckpt-10"'):
        Publisher(str(tmp_path), 2)
    (tmp_path / "checkpoint").write_text("")
    with pytest.raises(TrainingError, match="is damaged"):
        Publisher(str(tmp_path), 2)


@pytest.mark.parametrize("name", ["model.ckpt-whole-7", "model.ckpt-w2-whole-7"])
def test_whole_checkpoints_without_their_list_are_not_trained_over(tmp_path, name):
    def write_weights(checkpoint):
        for part in PARTS:
            Path(f"{checkpoint}{part}").write_text("weights")

    Publisher(str(tmp_path), 1).publish(7, Offset.lazy("{}"), write_weights, name=name)
    (tmp_path / "checkpoint").unlink()
    before = names(tmp_path)
    with pytest.raises(TrainingError, match=f'model_checkpoint_path: "{name}"'):
        Publisher(str(tmp_path), 1)
    assert names(tmp_path) == before


def test_another_writer_is_noticed_without_a_lock(tmp_path):
    first = Publisher(str(tmp_path), 2)
    publish(tmp_path, 7)
    with pytest.raises(TrainingError, match="Something else has changed"):
        first.publish(3, Offset.lazy("offset"), pytest.fail)


def test_a_checkpoint_is_found_by_folder_prefix_or_file(tmp_path):
    prefix = publish(tmp_path, 3)
    for path in (str(tmp_path), prefix, *(f"{prefix}{end}" for end in (*PARTS, ".offset"))):
        assert Checkpoint.find(path) == prefix
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/moved/away/model.ckpt-3"\r\n')
    assert Checkpoint.find(str(tmp_path)) == prefix
    with pytest.raises(TrainingError, match=r"model\.ckpt-4\.index is missing"):
        Checkpoint.find(str(tmp_path / "model.ckpt-4"))


def test_weights_and_position_come_from_the_same_line_of_the_list(tmp_path):
    publish(tmp_path, 1)
    prefix = publish(tmp_path, 2, '{"0": 2}')
    listed = tmp_path / "checkpoint"
    listed.write_text('model_checkpoint_path: "model.ckpt-1"\n' + listed.read_text())
    assert Checkpoint.find(str(tmp_path)) == prefix
    offset = Checkpoint.at(tmp_path).offset()
    assert (offset.text, offset.where) == ('{"0": 2}', f"{prefix}.offset")


def test_a_newer_format_is_refused(tmp_path):
    prefix = publish(tmp_path, 3)
    Path(f"{prefix}.json").write_text('{"format_version": 2}')
    with pytest.raises(TrainingError, match="Upgrade easyrec-stream"):
        prefix.summary()


def test_the_lock_dies_with_its_process(tmp_path):
    holder = (
        "import sys; from easyrec_stream.run.lock import lock_model_dir\n"
        "with lock_model_dir(sys.argv[1]): print(flush=True); input()"
    )
    command = [sys.executable, "-c", holder, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        refusal = pytest.raises(TrainingError, match=f"Another trainer .*process {process.pid} ")
        with refusal, lock_model_dir(f"file://{tmp_path}"):
            pass
        process.send_signal(signal.SIGKILL)
    with lock_model_dir(str(tmp_path)):
        assert str(os.getpid()) in (tmp_path / ".lock").read_text()


@pytest.mark.parametrize("name", ["rate[0.1]", "a\\b"])
def test_a_folder_that_tensorflow_could_not_read_back_is_refused(tmp_path, name):
    with pytest.raises(TrainingError, match="as a pattern"):
        publish(tmp_path / name, 1)

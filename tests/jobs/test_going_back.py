"""`checkpoints`, `rollback` and `seek`, with text files in place of weights."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.listing import read_list
from easyrec_stream.checkpoints.verdicts import read_gate
from easyrec_stream.cli import main
from easyrec_stream.errors import PositionError, TrainingError
from easyrec_stream.jobs.rollback import rollback
from easyrec_stream.jobs.seek import seek
from easyrec_stream.jobs.snapshot import write_snapshot
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, newest_trained_ms
from easyrec_stream.run import export_folders
from easyrec_stream.run.history import list_checkpoints
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.resume import restore_position
from tests.support.memory import Topic, column
from tests.support.offsets import parse_offset

T0 = 1_700_000_000_000


def save(folder, step, offset=None, problem=None, keep=0):
    def write(prefix):
        for part in (".index", ".pt"):
            Path(f"{prefix}{part}").write_text(f"weights {step}")
        prefix.write_verdict("health", {"problem": problem})

    position = {"v": 1, "topic": "t", "sequence": step, "trained": step, "time": T0 + step * 1000}
    return Publisher(str(folder), keep).publish(
        step, Offset.lazy(offset or json.dumps({"0": position})), write
    )


def export(folder, step):
    def write(draft):
        record = Path(draft, export_folders.RECORD)
        record.parent.mkdir(parents=True)
        record.write_text(json.dumps({"format_version": 1, "step": step, "time_ms": 0}))

    return export_folders.publish(f"{folder}/export/latest", write, 0)


def steps(folder):
    return [each["step"] for each in list_checkpoints(str(folder))]


def exported(folder):
    return list(export_folders.steps(f"{folder}/export/latest").values())


@pytest.fixture
def model(tmp_path):
    for step in (10, 20, 30, 40):
        save(tmp_path / "model", step, problem="ruined" if step == 40 else None)
    for step in (10, 30):
        export(tmp_path / "model", step)
    return tmp_path / "model"


def test_the_last_healthy_and_the_served_checkpoint_outlive_pruning(tmp_path):
    save(tmp_path, 1, keep=1)
    export(tmp_path, 1)
    for step, problem in ((2, None), (3, None), (4, "ruined"), (5, "ruined")):
        save(tmp_path, step, problem=problem, keep=1)
    assert steps(tmp_path) == [1, 3, 5]
    export(tmp_path, 3)
    save(tmp_path, 6, keep=1)
    assert steps(tmp_path) == [3, 6]
    assert {path.stem for path in tmp_path.glob("model.*")} == {"model.ckpt-3", "model.ckpt-6"}


def test_checkpoints_lists_health_gate_and_exports_even_beside_damage(model, capsys):
    for _ in range(2):
        Checkpoint(f"{model}/model.ckpt-20").record_gate({"step": 20, "problem": "too low"})
    assert read_gate(str(model))["misses"] == 1
    (model / "model.ckpt-30.offset").write_text("[")
    assert main(["checkpoints", str(model)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[2:] == ["2023-11-14T22:13:30Z", "10", "-", "-", "healthy", "-", "yes"]
    assert [line.split()[-3:-1] for line in lines[2:5]] == [
        ["healthy", "missed"],
        ["damaged", "-"],
        ["unhealthy", "-"],
    ]
    assert {"step 20: too low", "step 40: ruined"} <= set(lines)
    with pytest.raises(TrainingError, match="Cannot roll back to step 30"):
        list(rollback(str(model), "30"))


@pytest.mark.parametrize("to", ["20", "2023-11-14T22:13:45Z", "1700000025"])
def test_rollback_takes_checkpoints_and_exports_back(model, to, capsys):
    served = export_folders.served(f"{model}/export/latest")[0]
    assert main(["rollback", str(model), "--to", to, "--dry_run"]) == 0
    assert "trained: 40 -> 20" in capsys.readouterr().out
    assert (steps(model), exported(model)) == ([10, 20, 30, 40], [10, 30])
    assert main(["rollback", str(model), "--to", to]) == 0
    assert (steps(model), exported(model)) == ([10, 20], [10])
    assert export_folders.served(f"{model}/export/latest")[0] > served
    (aside,) = (model / "set-aside").iterdir()
    assert steps(aside) == [30, 40]
    assert (aside / "model.ckpt-40.pt").read_text() == "weights 40"


@pytest.mark.parametrize(
    "to, message", [("25", "no checkpoint of step 25"), ("1600000000", "No checkpoint is from")]
)
def test_rollback_does_not_guess(model, to, message):
    with pytest.raises(TrainingError, match=message):
        list(rollback(str(model), to))


def test_both_respect_the_lock(model):
    config = Topic().config(rest=f'model_dir: "{model}"')
    for lines in (rollback(str(model), "20"), seek(config, "latest")):
        with lock_model_dir(str(model)), pytest.raises(TrainingError, match="Another trainer"):
            list(lines)


# Forks a command that gets SIGKILL just before its n-th change to a file.
KILLER = """
import itertools, os, shutil, signal, sys
from easyrec_stream.jobs.rollback import rollback
from easyrec_stream.jobs.seek import seek
from tests.support.memory import Topic

start, command, topic = sys.argv[1], sys.argv[2], Topic()
topic.fill(0, 3)
for point in itertools.count(1):
    folder = shutil.copytree(start, f"{start}-{point}")
    config = topic.config(rest=f'model_dir: "{folder}"')
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        if status != signal.SIGKILL:
            sys.exit(status > 0)
        continue
    left = itertools.count(point - 1, -1)
    def watch(event, arguments):
        writes = event == "open" and "w" in str(arguments[1])
        if (writes or event in ("os.rename", "os.remove", "os.mkdir")) and next(left) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)
    list(rollback(folder, "20") if command == "rollback" else seek(config, "latest"))
    os._exit(0)
"""


def killed(model, command):
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", KILLER, model, command], check=True, cwd=root)
    return list(model.parent.glob("model-*"))


def test_a_killed_rollback_loses_nothing_and_can_be_run_again(model):
    found = set()
    for folder in killed(model, "rollback"):
        found.add(tuple(steps(folder)))
        assert exported(folder)[-1] in (10, 30) and exported(folder)[-1] <= steps(folder)[-1]
        list(rollback(str(folder), "20"))
        assert (steps(folder), exported(folder)) == ([10, 20], [10])
        assert not list(folder.glob("model.ckpt-[34]0*"))
        (index,) = folder.glob("set-aside/*/model.ckpt-40.index")
        assert not any(each["damage"] for each in list_checkpoints(str(index.parent)))
    assert found == {(10, 20, 30, 40), (10, 20)}


def test_a_killed_seek_leaves_the_old_position_or_the_new(model):
    positions = [Checkpoint.at(folder).offset().positions["0"] for folder in killed(model, "seek")]
    assert {(at.sequence, at.counts.trained) for at in positions} == {(40, 40), (3, 40)}


class Job:
    """Two shards of 60 records, a second apart and of three rows each, shuffled and part read."""

    def __init__(self, folder):
        self.folder, self.topic, self.ids = folder, Topic(2), {}
        for second in range(60):
            for shard in (0, 1):
                rows = self.topic.fill(shard, 1, rows=3, time_ms=T0 + second * 1000)
                self.ids |= dict.fromkeys(rows, second)
        data = "batch_size: 10 shuffle_buffer_size: 400 shuffle_seed: 1"
        self.config = self.topic.config(data, 'end_time: "now"', rest=f'model_dir: "{folder}"')
        with es.Input.from_config(self.config) as source:
            batches = source.batches()
            first = [next(batches) for _ in range(4)]
        self.trained = column(first)
        save(folder, 4, first[-1].offset)

    def seek(self, to, **options):
        return "\n".join(seek(self.config, str(to), **options))

    def finish(self):
        with es.Input.from_config(self.config) as source:
            source.restore(self.folder)
            return column(source.batches()), Counts.total(parse_offset(source.offset).values())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_seek_counts_rows_and_repeats_none_that_shuffle_took_early(job):
    cut = sorted(job.ids[row] for row in job.trained)[-8]
    before = Checkpoint.at(job.folder).offset()
    passed = {row for row, second in job.ids.items() if second < cut} - set(job.trained)
    assert f"skipped: 0 -> {len(passed)} rows" in job.seek(T0 + cut * 1000, dry_run=True)
    assert Checkpoint.at(job.folder).offset() == before
    job.seek(T0 + cut * 1000)
    rest, counts = job.finish()
    assert sorted(job.trained + rest) == sorted(job.ids.keys() - passed)
    assert (counts.trained, counts.skipped) == (360 - len(passed), len(passed))
    assert read_list(str(job.folder)) == ["model.ckpt-4"]


def test_seek_counts_expired_records_and_new_shards(tmp_path):
    topic = Topic(endless=True)
    topic.fill(0, 30)
    config = topic.config(rest=f'model_dir: "{tmp_path}"')
    with es.Input.from_config(config) as source:
        save(tmp_path, 0, source.offset)
    topic.logs["0"].oldest = 10
    topic.fill(1, 5)
    for estimate in (True, False):
        lines = list(seek(config, "latest", estimate=estimate, dry_run=estimate))
        assert {"skipped: 0 -> 25 rows", "expired: 0 -> 10 records"} <= set(lines)


def test_going_backwards_needs_the_flag(job):
    job.seek("latest")
    with pytest.raises(PositionError, match="--allow_repeats"):
        job.seek("earliest")
    assert "counted again" in job.seek("earliest", allow_repeats=True)
    rest, counts = job.finish()
    assert (sorted(rest), counts.trained, counts.skipped) == (sorted(job.ids), 400, 320)


def test_seek_to_another_topic_keeps_the_totals(job):
    other = Topic(3)
    ids = [row for shard in range(3) for row in other.fill(shard, 5)]
    job.config.custom_train_input.topic = other.name
    with pytest.raises(PositionError, match="seek"):
        job.finish()
    assert "left behind" in job.seek("earliest")
    rest, counts = job.finish()
    assert (sorted(rest), counts.trained) == (ids, 55)


def test_files_are_read_again_only_with_the_flag(tmp_path):
    (tmp_path / "a.csv").write_text("1,0\n2,1\n")
    config = Topic().config(rest=f'model_dir: "{tmp_path}/model"')
    config.train_input_path = str(tmp_path / "a.csv")
    config.data_config.MergeFrom(type(config.data_config)(input_type="CSVInput", num_epochs=1))
    config.data_config.ClearField("input_class")
    for again in (False, True):
        with es.Input.from_config(config) as source:
            source.restore(config.model_dir if again else None)
            assert sorted(column(source.batches())) == [1, 2]
            save(config.model_dir, 1, source.offset)
        with pytest.raises(PositionError, match="--allow_repeats"):
            list(seek(config, "earliest"))
        list(seek(config, "earliest", allow_repeats=True))
    assert list_checkpoints(config.model_dir)[0]["trained"] == 4


def test_seek_waits_for_followed_files_to_settle(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("1,0\n2,1\n")
    config = Topic().config(rest=f'model_dir: "{tmp_path}/model"')
    config.train_input_path = str(tmp_path / "in")
    data = config.data_config
    data.MergeFrom(type(data)(input_type="CSVInput", follow_files=True, follow_settle_secs=0.2))
    data.ClearField("input_class")
    save(config.model_dir, 1, "{}")
    assert "shard a.csv: starts at sequence 0" in list(seek(config, "earliest"))


def test_a_changed_offset_time_is_pointed_out_until_a_seek(job, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("easyrec_stream"), "propagate", True)

    def warns(offset_time):
        caplog.clear()
        job.config.custom_train_input.offset_time = offset_time
        with es.Input.from_config(job.config) as source:
            restore_position(source, Checkpoint.find(os.fspath(job.folder)))
        return "easyrec-stream seek" in caplog.text

    later = str(T0 + 59_000)
    assert [warns(each) for each in ("", "earliest", "latest", later)] == [False, False, True, True]
    job.seek(later)
    assert not warns(later)


def test_a_restart_that_trains_nothing_keeps_the_record_time(tmp_path):
    topic = Topic(endless=True)
    topic.fill(0, 10, time_ms=T0)
    config = topic.config("batch_size: 10 shuffle: false flush_secs: 60")
    with es.Input.from_config(config) as source:
        save(tmp_path, 1, next(source.batches()).offset)
    topic.fill(0, 3, time_ms=T0 + 60_000)
    with es.Input.from_config(config) as source:
        source.restore(tmp_path)
        for batch in source.batches(idle_secs=0.01):
            if parse_offset(batch.offset)["0"].time_ms > T0:
                break
    save(tmp_path, 1, batch.offset)
    save(tmp_path, 70)
    assert list_checkpoints(str(tmp_path))[0]["record_time_ms"] == T0
    list(rollback(str(tmp_path), str(T0 + 30_000)))
    assert steps(tmp_path) == [1]


def test_the_record_time_covers_rows_that_shuffle_took_early(job):
    with es.Input.from_config(job.config) as source:
        newest = 0
        for batch in source.batches():
            newest = max(newest, *(T0 + job.ids[row] * 1000 for row in column([batch])))
            assert newest_trained_ms(parse_offset(batch.offset).values()) == newest
    before = T0 + max(job.ids[row] for row in job.trained) * 1000
    for to in ("latest", "earliest"):
        job.seek(to, allow_repeats=True)
        assert list_checkpoints(str(job.folder))[0]["record_time_ms"] == before


def test_seek_to_earliest_moves_only_the_shards_that_have_expired(job):
    job.topic.logs["0"].oldest = 50
    with pytest.raises(es.ExpiredError):
        job.finish()
    job.seek("earliest")
    rest, counts = job.finish()
    expired = {row for row, second in job.ids.items() if second < 50 and row // 3 % 2 == 0}
    assert sorted(job.trained + rest) == sorted(job.ids.keys() - expired | set(job.trained))
    assert counts.expired > 0 and counts.skipped == 0


def test_going_back_to_a_topic_that_was_left_needs_the_flag(job):
    other = Topic()
    other.fill(0, 5)
    job.config.custom_train_input.topic = other.name
    job.seek("earliest")
    job.config.custom_train_input.topic = job.topic.name
    for to in ("earliest", T0):
        with pytest.raises(PositionError, match=r"trained on twice.*--allow_repeats"):
            job.seek(to)
    assert "starts at sequence 0" in job.seek("earliest", allow_repeats=True, dry_run=True)
    assert "starts at sequence 60" in job.seek(T0 + 60_000)


def test_a_record_from_the_far_future_does_not_date_a_checkpoint(tmp_path):
    position = {"v": 1, "topic": "t", "sequence": 1, "trained": 1, "time": T0, "newest": 2 * T0}
    Publisher(str(tmp_path), 0).publish(
        1, Offset.lazy(json.dumps({"0": position})), str, {"time_ms": T0 + 5}
    )
    assert list_checkpoints(str(tmp_path))[0]["record_time_ms"] == T0 + 5


def test_an_unfinished_snapshot_counts_as_its_topic(job, tmp_path):
    folder = tmp_path / "snapshot"
    write_snapshot(job.config, folder, "train", 0, 1, lambda rows: None)
    replay = job.topic.config("batch_size: 10 num_epochs: 1")
    replay.train_input_path = str(folder)
    replay.data_config.ClearField("input_class")
    replay.data_config.input_type = "SnapshotInput"
    with es.Input.from_config(replay) as source:
        save(job.folder, 5, next(source.batches()).offset)
    for to in ("earliest", T0):
        with pytest.raises(PositionError, match="trained on twice"):
            job.seek(to)
    assert "left behind" in job.seek("latest")

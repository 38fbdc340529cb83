"""Saves that are written beside training, without a framework."""

import concurrent.futures
import contextlib
import json
import logging
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import TrainingError
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.session import Observer, Session

ROWS, BATCH = 80, 4


class Ids:
    """A model that is the list of the ids that it has trained on. Its writes can be held up."""

    def __init__(self):
        self.ids, self.copied = [], []
        self.may_write, self.has_written = threading.Event(), threading.Event()
        self.may_write.set()
        self.failure = None

    def snapshot(self, step):
        self.copied.append(step)
        text = json.dumps([step, self.ids])

        def write(checkpoint):
            Path(f"{checkpoint}.index").write_text(text)
            if step:
                self.has_written.set()
            assert self.may_write.wait(60)
            if self.failure:
                raise self.failure

        return write

    def resume(self, checkpoint):
        step, self.ids = json.loads(Path(f"{checkpoint}.index").read_text())
        return step


class Job(TrainingLoop, Observer):
    def __init__(self, session):
        super().__init__(session)
        self.model, self.announced, self.committed = Ids(), [], []
        self.needs_weights = False

    def take_turn(self, own, vote):
        has_rows, votes = zip(*self.session.all_gather([bool(own), vote.value]), strict=True)
        if own:
            self.model.ids += own.batch.table["id"].to_pylist()
        if any(has_rows):
            self.session.record_step(had_batch=bool(own))
        return any(has_rows) or None, Vote(votes[0]) | Vote(votes[-1])

    def needs_saved_weights(self, session):
        return self.needs_weights

    def on_checkpoint(self, session, checkpoint, offset):
        assert Checkpoint.latest(checkpoint.folder) == checkpoint
        self.announced.append((checkpoint.step, session.step))

    def train_to(self, step):
        while self.session.step < step and self.next_turn():
            pass


@pytest.fixture
def folder(tmp_path):
    for part in range(2):
        ids = range(part, ROWS, 2)
        (tmp_path / f"{part}.csv").write_text("".join(f"1,{each}\n" for each in ids))
    return tmp_path


@contextlib.contextmanager
def started(folder, train="save_checkpoints_steps: 5", index=0, all_gather=None):
    config = es.parse_config(f"""
        model_dir: "{folder}/model" train_input_path: "{folder}/*.csv" train_config {{ {train} }}
        data_config {{
          input_type: CSVInput batch_size: {BATCH} num_epochs: 1 label_fields: "label"
          input_fields {{ input_name: "label" input_type: INT32 }}
          input_fields {{ input_name: "id" input_type: INT64 }}
        }}""")
    count = 2 if all_gather else 1
    source = es.Input.from_config(config, task_index=index, task_num=count)
    with Session(config, source, index, count) as session:
        job = Job(session)
        source.on_checkpoint = job.committed.append
        session.all_gather = all_gather or session.all_gather
        session.observers.append(job)
        session.locate()
        session.restore(job.model)
        session.prefetch()
        job.start()
        yield job


def latest_step(folder):
    return Checkpoint.latest(f"{folder}/model").step


def test_steps_go_on_during_a_write_which_is_announced_only_once_durable(folder, caplog):
    caplog.set_level(logging.INFO, "easyrec_stream")
    with started(folder) as job:
        job.model.may_write.clear()
        job.train_to(9)
        assert (job.announced, len(job.committed), latest_step(folder)) == ([(0, 0)], 1, 0)
        assert "ckpt-5" not in caplog.text
        job.model.may_write.set()
        checkpoint = job.session.saver.save()
        assert (job.announced[1:], latest_step(folder)) == ([(5, 9), (9, 9)], 9)
        assert job.committed[-1] == checkpoint.offset().text
    model, earlier = Ids(), Checkpoint(f"{folder}/model/model.ckpt-5")
    assert model.resume(earlier) == 5
    assert len(model.ids) == earlier.offset().counts.trained == 5 * BATCH


def test_a_slow_store_puts_off_the_next_save_and_no_copies_pile_up(folder):
    with started(folder, "save_checkpoints_secs: 1000") as job:
        job.model.may_write.clear()
        job.session.timer.due_by_time = lambda: True
        job.train_to(10)
        assert (job.session.step, job.model.copied) == (10, [0, 1])
        job.model.may_write.set()


def test_an_observer_that_needs_the_saved_weights_is_told_before_the_next_step(folder):
    with started(folder) as job:
        job.needs_weights = True
        job.train_to(12)
    assert job.announced == [(0, 0), (5, 5), (10, 10)]


def test_a_run_that_fails_completes_its_write_first(folder):
    with pytest.raises(ZeroDivisionError), started(folder) as job:
        job.model.may_write.clear()
        job.train_to(7)
        assert job.session.saver.resume_point.step == 5
        threading.Timer(0.05, job.model.may_write.set).start()
        raise ZeroDivisionError
    assert (latest_step(folder), len(job.committed)) == (5, 2)


def test_workers_announce_in_the_same_step_and_all_fail_with_a_write(folder):
    values, barrier = [None, None], threading.Barrier(2, timeout=60)

    def work(index):
        def all_gather(value):
            values[index] = value
            barrier.wait()
            gathered = list(values)
            barrier.wait()
            return gathered

        failure = r"Could not save .*ckpt-6: the disk is full.*resume from .*ckpt-3"
        with (
            pytest.raises(TrainingError, match=failure),
            started(folder, "save_checkpoints_steps: 3", index, all_gather) as job,
        ):
            job.train_to(5)
            job.session.saver.finish()
            job.model.failure = OSError("the disk is full")
            job.train_to(ROWS)
        return job.announced

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        chiefs, others = pool.map(work, range(2))
    assert chiefs == others
    assert ([step for step, _ in chiefs], latest_step(folder)) == ([0, 3], 3)


def die_inside_a_write(folder):
    with started(folder) as job:
        job.train_to(7)
        job.session.saver.finish()
        job.model.may_write.clear()
        job.model.has_written.clear()
        job.train_to(13)
        assert job.model.has_written.wait(60)
        signal.raise_signal(signal.SIGKILL)


def test_a_kill_inside_the_write_loses_and_repeats_nothing(folder):
    program = f"import {__name__} as test; test.die_inside_a_write({str(folder)!r})"
    killed = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    assert (folder / "model/model.ckpt-10.index").exists()
    with started(folder) as job:
        assert job.session.step == 5
        assert not (folder / "model/model.ckpt-10.index").exists()
        job.train_to(ROWS)
        checkpoint = job.session.saver.save()
    model = Ids()
    model.resume(checkpoint)
    assert sorted(model.ids) == list(range(ROWS))

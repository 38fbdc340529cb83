"""What `status` says of a job. tests/tf/trainer/test_signals.py kills a real one."""

import json
import shutil
import time
from concurrent.futures import Future

import pytest

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import TrainingError
from easyrec_stream.monitor import job_state
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.session import Session
from tests.support.memory import Topic
from tests.support.monitoring import Job
from tests.support.shared import ROOT


@pytest.fixture
def topic():
    topic = Topic()
    topic.fill(0, 100)
    return topic


@pytest.fixture
def config(topic, model_dir):
    shutil.copytree(ROOT / "tests/samples/checkpoint-v1/model", model_dir)
    data = "batch_size: 10 shuffle: false"
    return topic.config(data, rest=f'model_dir: "{model_dir}"')


@pytest.fixture
def status(model_dir, capsys):
    return lambda *flags: (main(["status", str(model_dir), *flags]), *capsys.readouterr())


@pytest.fixture
def state(status):
    def read():
        job = json.loads(status("--json")[1])["job"]
        assert job["since_ms"] / 1000 == pytest.approx(time.time(), abs=120)
        return f"{job['state']}: {job['reason']}"

    return read


def test_a_run_from_its_start_to_its_end(config, model_dir, status, state):
    with lock_model_dir(str(model_dir)):
        assert state().startswith("running: it is starting")
        with Job(config) as job:
            job.train(4).checkpoint()
            assert state() == "running: "
            assert status("--check")[0] == 0
            job.end()
    assert state() == "stopped: the input has ended"
    assert status("--check")[0] == 3


def test_a_killed_job_has_failed_and_shows_no_rate(config, model_dir, status, state):
    with lock_model_dir(str(model_dir)), Job(config) as job:
        job.train(4).checkpoint()
        assert " 0 rows/s" not in status()[1]
    assert state() == "failed: its process was killed, or crashed"
    assert " 0 rows/s" in status()[1]


def test_a_failure_before_the_first_step_is_shown(config, model_dir, state):
    with Job(config) as job:
        job.train(1).end()
    with pytest.raises(TrainingError), Session(config, es.Input.from_config(config)):
        raise TrainingError("It quotes a record.")
    assert state() == "failed: failed with TrainingError"
    with lock_model_dir(str(model_dir)):
        assert state().startswith("running")


def test_a_silent_job_is_stalled(config, model_dir, state, monkeypatch):
    with lock_model_dir(str(model_dir)), Job(config) as job:
        job.train(4).checkpoint()
        monkeypatch.setattr(job_state, "STALLED_SECS", -1)
        assert state().startswith("stalled: it has stopped reporting")


@pytest.mark.parametrize(("secs", "exit_status"), [(500, 0), (700, 3)])
def test_a_write_that_hangs_is_a_stall_though_steps_go_on(
    config, model_dir, status, secs, exit_status
):
    with lock_model_dir(str(model_dir)), Job(config) as job:
        job.session.saver._writing, job.session.saver.writing_since_ms = (
            Future(),
            (time.time() - secs) * 1000,
        )
        job.train(4).checkpoint()
        found, out, _ = status("--check")
    assert (found, "still writing a checkpoint" in out) == (exit_status, bool(exit_status))


@pytest.mark.parametrize("cause", ["lag", "outage", None])
def test_a_position_that_stands_still_is_a_stall_unless_all_is_read(
    topic, config, model_dir, state, monkeypatch, cause
):
    def fail(kind, shard):
        raise es.TransientError("down")

    with lock_model_dir(str(model_dir)), Job(config) as job:
        job.train(4 if cause == "lag" else 10).checkpoint()
        if cause == "outage":
            topic.before = fail
            while not job.session.source.progress()["0"].retries:
                time.sleep(0.01)
        job.checkpoint()
        later = time.time() + 20
        monkeypatch.setattr(time, "time", lambda: later)
        monkeypatch.setattr(job_state, "STALLED_SECS", 15)
        job.checkpoint()
        assert state().startswith("stalled: its position is not advancing" if cause else "running")


@pytest.mark.parametrize(
    ("flag", "alarm"),
    [
        ("--max_lag_records=60", None),
        ("--max_lag_records=59", "in records is 60, and --max_lag_records is 59"),
        ("--max_step_age_secs=600", None),
        ("--max_step_age_secs=0", "the age of the last step is"),
        ("--max_checkpoint_age_secs=1e12", None),
        ("--max_checkpoint_age_secs=1", "the age of the last checkpoint is"),
        ("--max_export_age_secs=1e12", "the age of the last export is unknown"),
    ],
)
def test_check_holds_a_running_job_to_limits(config, model_dir, status, flag, alarm):
    with lock_model_dir(str(model_dir)), Job(config) as job:
        job.train(4).checkpoint()
        code, out, _ = status("--check", flag)
        assert (code, (alarm or "ok: running since") in out) == (3 if alarm else 0, True), out
        assert len(json.loads(status("--check", "--json", flag)[1])["alarms"]) == bool(alarm)
        assert "Add that flag" in status(flag)[2]

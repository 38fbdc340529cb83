"""The examples of docs/keras.md as written, on a DataHub topic, killed twice with SIGKILL."""

import os
import signal
import subprocess
import sys
import time

from easyrec_stream.localhub import LocalHub
from tests.support import counting, keras_example
from tests.support.shared import ROOT

ROWS = 4000
FIT, LOOP = range(2)


def start(example, saves):
    command = [sys.executable, "-m", keras_example.__name__, str(example), str(ROWS), str(saves)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)})


def test_each_record_is_trained_once_through_two_kills(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, train = "batch_size: 16 shuffle_buffer_size: 200", "save_checkpoints_steps: 25"
    with LocalHub() as hub:

        def configure(source=""):
            text = counting.counting_config(hub, "model", ROWS, source, data, train)
            (tmp_path / "job.config").write_text(text)

        counting.create_topic(hub, shards=3)
        counting.put_ids(hub, range(2000))
        configure()
        deadline = time.monotonic() + counting.DEADLINE_SECS
        process = start(FIT, saves=0)
        try:
            while counting.saved("model", "step") < 25:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            process.kill()
            process.wait()
            after_fit = counting.saved("model", "trained")
            assert counting.read_counts("model").sum() == after_fit > 0

            hub.split(counting.PROJECT, counting.TOPIC, "0")
            counting.put_ids(hub, range(2000, 3500))
            process = start(LOOP, saves=2)
            assert process.wait(counting.DEADLINE_SECS) == -signal.SIGKILL
        finally:
            process.kill()
            process.wait()
        assert after_fit < counting.saved("model", "trained") < 3500

        configure('end_time: "now"')
        keras_example.run(FIT, ROWS)
        assert counting.read_counts("model").tolist() == [1] * 3500 + [0] * 500
        counting.put_ids(hub, range(3500, ROWS))
        keras_example.run(LOOP, ROWS)
    assert counting.read_counts("model").tolist() == [1] * ROWS

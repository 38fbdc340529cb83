"""The demo's steps."""

import contextlib
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config import load_config
from easyrec_stream.demo.clicks import LATE_ROWS, NEW_ITEMS, SCHEMA, Clicks, make_clicks
from easyrec_stream.errors import TrainingError
from easyrec_stream.jobs.outputs import check_out
from easyrec_stream.jobs.predict import predict
from easyrec_stream.localhub import LocalHub
from easyrec_stream.logs import quiet
from easyrec_stream.monitor.report import write_report
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.export_folders import versions
from easyrec_stream.run.status import read_status
from easyrec_stream.run.stopping import STOP_FILE
from easyrec_stream.serving import Follower

# The number of records and the step of the kill must fit the settings in this file.
_CONFIG = Path(__file__).with_name("demo.config")
_RECORDS = 100_000
_KILL_STEP = 150
_SHARDS = 3
_RECORDS_PER_WRITE = 1000


class Result(NamedTuple):
    written: int
    once: int
    lost: int
    repeated: int
    auc: float
    best_auc: float


class Serving(NamedTuple):
    #: From the write of the new items' last record to a served model that has trained on it.
    delay_secs: float
    #: The mean score of the new items' rows before and after that, and their share of clicks.
    score_before: float
    score_after: float
    click_rate: float
    #: The largest difference between the served scores and those of `predict` at the same step.
    difference: float


def run_demo(say: Callable[[str], None], report: str) -> tuple[Result, Serving]:
    check_out(report, EasyRecConfig())
    clicks = make_clicks(_RECORDS)
    with tempfile.TemporaryDirectory(prefix="easyrec-stream-") as model_dir, LocalHub() as hub:
        hub.create_topic("demo", "clicks", SCHEMA, _SHARDS)
        say(f"1. A local DataHub is up at {hub.endpoint}.")
        say(f"2. Streaming made-up clicks into {_SHARDS} shards, and training on them.")
        with ThreadPoolExecutor(1) as pool, _trainer(hub, model_dir) as trainer:
            stream = pool.submit(_stream, hub, clicks.rows[:-LATE_ROWS])
            _relay(trainer, say, until_step=_KILL_STEP)
            trainer.kill()
            stream.result()
        step = read_status(model_dir)["step"]
        say(f"3. Killed the trainer with SIGKILL. Its last checkpoint is at step {step}.")
        say("4. Resuming, while a Follower serves the exports and deltas.")
        with ThreadPoolExecutor(1) as pool, _trainer(hub, model_dir) as trainer:
            training = pool.submit(_relay, trainer, say)
            serving = _serve(hub, model_dir, clicks, training, say)
            Path(model_dir, STOP_FILE).touch()
            training.result()
        say("6. The model counts each record in its own weights. Reading the last checkpoint.")
        result = _measure(model_dir, clicks)
        write_report(model_dir, report)
        say(f"7. Wrote {report}. It shows the restart, and a feature that went missing midway.")
        return result, serving


def _stream(hub: LocalHub, rows: list[list[int | str]]) -> None:
    for first in range(0, len(rows), _RECORDS_PER_WRITE):
        time.sleep(0.05)
        hub.put("demo", "clicks", rows[first : first + _RECORDS_PER_WRITE])


def _serve(
    hub: LocalHub,
    model_dir: str,
    clicks: Clicks,
    training: Future[None],
    say: Callable[[str], None],
) -> Serving:
    def wait_until(condition: Callable[[], object]) -> None:
        while not condition():
            if training.done():
                training.result()
                raise TrainingError("The trainer ended early; see above.")
            time.sleep(0.1)

    def rows_served() -> int:
        follower.refresh()
        return Offset.parse(follower.record["offset"], "The export").counts.trained

    export_dir = os.path.join(model_dir, "export", "latest")
    wait_until(lambda: versions(export_dir))
    follower = Follower(export_dir)
    wait_until(lambda: rows_served() == _RECORDS - LATE_ROWS)

    new_rows = [row for row in clicks.rows if row[list(SCHEMA).index("item")] in NEW_ITEMS]
    request = dict(zip(SCHEMA, zip(*new_rows, strict=True), strict=True))
    before = follower.score(**request)["probs"]
    say(f"5. {len(NEW_ITEMS)} new items appear in the stream.")
    _stream(hub, clicks.rows[-LATE_ROWS:])
    written = time.monotonic()
    wait_until(lambda: rows_served() == _RECORDS)
    after = follower.score(**request)["probs"]
    delay_secs = time.monotonic() - written

    predicted = _predict(hub, os.path.join(model_dir, follower.record["checkpoint"]))
    difference = np.abs(after - predicted[list(request["record_id"])]).max()
    click_rate = np.mean(request["clicked"])
    return Serving(*map(float, (delay_secs, before.mean(), after.mean(), click_rate, difference)))


def _predict(hub: LocalHub, checkpoint: str) -> np.ndarray:
    """The scores of the `predict` command, by record id."""
    config = load_config(_CONFIG)
    config.datahub_train_input.endpoint = hub.endpoint
    with tempfile.TemporaryDirectory(prefix="easyrec-stream-") as folder, quiet(logging.WARNING):
        predict(config, path := os.path.join(folder, "scores.parquet"), checkpoint, ["record_id"])
        return np.asarray(pq.read_table(path).sort_by("record_id")["probs"])


@contextlib.contextmanager
def _trainer(hub: LocalHub, model_dir: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "easyrec_stream", "train", str(_CONFIG)]
    command += [f"--model_dir={model_dir}", f"--datahub_train_input.endpoint={hub.endpoint}"]
    environment = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def _relay(
    trainer: subprocess.Popen[str], say: Callable[[str], None], until_step: int | None = None
) -> None:
    """Relays the trainer's log, until it reaches a step or ends."""
    for line in trainer.stderr or ():
        say(f"     {line.rstrip()}")
        progress = re.match(r"step (\d+) ", line)
        if until_step and progress and int(progress[1]) >= until_step:
            return
    if trainer.wait() or until_step:
        raise TrainingError(f"The trainer ended with status {trainer.returncode}; see above.")


def _measure(model_dir: str, clicks: Clicks) -> Result:
    from easyrec_stream.tf.weights import SavedWeights

    status = read_status(model_dir)
    counts = SavedWeights(Checkpoint(status["checkpoint"])).read("model/counts")
    return Result(
        written=len(clicks.rows),
        once=int((counts == 1).sum()),
        lost=int((counts == 0).sum()),
        repeated=int((counts > 1).sum()),
        auc=status["progressive"]["auc"],
        best_auc=clicks.best_auc,
    )

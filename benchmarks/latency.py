"""From a record's write to the step that trains on it, and from a restart to the first step."""

import argparse
import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import easyrec_stream as es
from benchmarks.contenders import DEEPFM
from benchmarks.workloads import NARROW, PROJECT, SEPARATOR, joined
from easyrec_stream.jobs.train import train
from easyrec_stream.localhub import LocalHub
from easyrec_stream.run.session import Observer


def write(rate: int, pipe: Any) -> None:
    """Serves a topic, and writes to it once told. The last id of a row is its time of writing."""
    rows = joined(NARROW.table(10_000).drop_columns(["label", f"c{NARROW.ids}"]))
    source = itertools.cycle(rows)
    with LocalHub() as hub:
        hub.create_topic(PROJECT, "rows", {"label": "BIGINT", "features": "STRING"}, 4)
        pipe.send(hub.endpoint)
        pipe.recv()
        began, written = time.time(), 0
        while not pipe.poll(0.01):
            due = int((time.time() - began) * rate) - written
            stamp = f"{SEPARATOR}{time.time():.3f}".encode()
            due_rows = [[random.getrandbits(1), next(source) + stamp] for _ in range(due)]
            hub.put(PROJECT, "rows", due_rows, check=False)
            written += due


class Stopwatch(Observer):
    def __init__(self, pipe: Any, secs: float) -> None:
        self.delays: list[np.ndarray] = []
        self._pipe, self._secs = pipe, secs

    def on_checkpoint(self, run: Any, checkpoint: Any, offset: Any) -> None:
        if run.step == 0 and not hasattr(self, "_until"):
            self._until = time.time() + self._secs
            self._pipe.send("begin")

    def on_step(self, run: Any, batch: Any, scores: Any) -> None:
        now = time.time()
        self.delays.append(now - batch.table[f"c{NARROW.ids}"].cast("double").to_numpy())
        if time.time() > self._until:
            Path(run.config.model_dir, "OSS_STOP_SIGNAL").touch()


def restart(config: str, folder: str) -> None:
    path = Path(folder, "job.config")
    path.write_text(f'model_dir: "{folder}" {config}')
    command = [sys.executable, "-m", "easyrec_stream", "train", str(path)]
    steps, batches = [], []
    for _ in range(3):
        began = time.perf_counter()
        with es.Input.from_config(es.parse_config(config)) as source:
            source.restore(folder)
            next(source.batches())
            batches.append(time.perf_counter() - began)
        began = time.perf_counter()
        with subprocess.Popen(
            [*command, "--train_config.log_step_count_steps=1"], stderr=subprocess.PIPE, text=True
        ) as trainer:
            next(line for line in trainer.stderr if "rows/s" in line)
            steps.append(time.perf_counter() - began)
            trainer.kill()
    print(f"restore to first batch: {statistics.median(batches):.2f} s")
    print(f"process start to first step: {statistics.median(steps):.1f} s")


def measure(rate: int, flush_secs: int, secs: float, then_restart: bool) -> None:
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    writer = spawn.Process(target=write, args=(rate, theirs), daemon=True)
    writer.start()
    data = f"flush_secs: {flush_secs}"
    text = NARROW.datahub_config(ours.recv(), "rows", data, end="", rest=DEEPFM)
    config, stopwatch = es.parse_config(text), Stopwatch(ours, secs)
    config.train_config.enable_oss_stop_signal = True
    with tempfile.TemporaryDirectory() as config.model_dir:
        train(config, observers=[stopwatch])
        median, worst = np.percentile(np.concatenate(stopwatch.delays), [50, 99])
        print(
            f"{rate:,} records/s, flush_secs {flush_secs}: write to step takes {median:.2f} s "
            f"(median), {worst:.2f} s (99th percentile)",
            flush=True,
        )
        if then_restart:
            restart(text, config.model_dir)
    ours.send("end")
    writer.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secs", type=float, default=25)
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    measure(10, 10, args.secs, then_restart=False)
    measure(10, 1, args.secs, then_restart=False)
    measure(10_000, 10, args.secs, then_restart=True)


if __name__ == "__main__":
    main()

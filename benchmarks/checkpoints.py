"""What the checkpoints of a large model cost: bytes, training's wait, and peak memory.

    python -m benchmarks.checkpoints [--rows N] [--steps N]

The model is a DeepFM with Adagrad and one table of `--rows` rows of 16. It is saved every `--steps`
steps of 2,048 random ids. Each run is a process of its own, and all take the same number of steps.
"""

import argparse
import itertools
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import easyrec_stream as es
from benchmarks.measure import peak_mb
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.jobs.rollback import rollback
from easyrec_stream.jobs.train import train
from easyrec_stream.run.export_folders import steps as exported_steps
from easyrec_stream.run.session import Observer, Session

BATCH, LINKS = 2048, 3
SANITY_CHECK = 'export_config { exporter_type: "latest" export_interval_secs: 0 }'
GATE = 'export_config { exporter_type: "latest" export_interval_secs: 0 gate { min_auc: 0 } }'


class Run(NamedTuple):
    peak_mb: float
    #: The median wait for a checkpoint of changed rows, and the time of the last, whole save.
    link_secs: float
    whole_secs: float


class StepTimes(Observer):
    def __init__(self, interval: int) -> None:
        self._interval = interval
        self.ends: dict[int, float] = {}
        self.last_saved = 0.0

    def on_step(self, session: Session, *_: Any) -> None:
        if session.step % self._interval == 0:
            # A real job's saves are minutes apart, so none waits for the one before.
            while session.saver.is_writing:
                time.sleep(0.01)
        self.ends[session.step] = time.perf_counter()

    def on_checkpoint(self, session: Session, *_: Any) -> None:
        self.last_saved = time.perf_counter()


def write_rows(path: Path, count: int, table_rows: int) -> None:
    rng = np.random.default_rng(0)
    kind = rng.integers(10, size=count)
    label = (rng.random(count) < (kind + 0.5) / 10).astype(np.int32)
    columns = {"label": label, "user": rng.integers(table_rows, size=count), "kind": kind}
    pq.write_table(pa.table(columns), path)


def run(model_dir: Path, rows: int, interval: int, last_step: int, exports: str = "") -> Run:
    logging.disable(logging.WARNING)
    config = es.parse_config(f"""
        train_input_path: "{model_dir.parent / "rows.parquet"}" model_dir: "{model_dir}"
        data_config {{
          input_type: ParquetInput label_fields: "label" batch_size: {BATCH} num_epochs: 1
          input_fields {{ input_name: "label" input_type: INT32 }}
          input_fields {{ input_name: "user" input_type: INT64 }}
          input_fields {{ input_name: "kind" input_type: INT64 }}
        }}
        feature_configs {{ input_names: "user" num_buckets: {rows} embedding_dim: 16 }}
        feature_configs {{ input_names: "kind" num_buckets: 10 embedding_dim: 16 }}
        model_config {{
          model_class: "DeepFM" deepfm {{ dnn {{ hidden_units: [128, 64] }} }}
          feature_groups {{ group_name: "wide" feature_names: ["user", "kind"] wide_deep: WIDE }}
          feature_groups {{ group_name: "deep" feature_names: ["user", "kind"] }}
        }}
        train_config {{
          num_steps: {last_step} save_checkpoints_steps: {interval} incremental_checkpoints: true
          optimizer_config {{ adagrad_optimizer {{
            learning_rate {{ constant_learning_rate {{ learning_rate: 0.05 }} }}
          }} }}
        }}
        {exports}
    """)
    times = StepTimes(interval)
    train(config, observers=[times])
    gaps = {
        step: times.ends[after] - times.ends[step] for step, after in itertools.pairwise(times.ends)
    }
    waits = [gap for step, gap in gaps.items() if step % interval == 0]
    link_secs = statistics.median(waits) - statistics.median(gaps.values())
    return Run(peak_mb(), link_secs, times.last_saved - times.ends[last_step])


def size(checkpoint: Checkpoint) -> int:
    return sum(map(os.path.getsize, checkpoint.files()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    steps = LINKS * args.steps + args.steps // 2
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):

        def measure(folder: str, last_step: int = steps, exports: str = "") -> Run:
            options = args.rows, args.steps, last_step, exports
            return pool.submit(run, Path(name, folder), *options).result()

        def report(what: str, value: float, base: float, unit: str) -> None:
            print(
                f"{what:44}{value:10,.1f} of{base:10,.1f} {unit:3}{value / base:8.3f}x", flush=True
            )

        write_rows(Path(name, "rows.parquet"), 2 * steps * BATCH + 20_000, args.rows)
        changed = 1 - np.exp(-args.steps * BATCH / args.rows)
        print(f"{args.rows:,} rows, of which {changed:.2%} change between checkpoints")
        first = measure("plain")
        *_, link, whole = Checkpoint.listed(f"{name}/plain")
        assert link.bases() and not whole.bases()
        report("Bytes, against a whole checkpoint", size(link) / 1e6, size(whole) / 1e6, "MB")
        report("Wait, against a whole save", first.link_secs * 1e3, first.whole_secs * 1e3, "ms")

        # The run resumes from a chain, as it would after a kill.
        list(rollback(f"{name}/plain", str(link.step)))
        resumed = measure("plain", link.step + steps)
        report("Peak memory on resuming, against a first run", resumed.peak_mb, first.peak_mb, "MB")
        for what, exports in (("sanity check", SANITY_CHECK), ("gate", GATE)):
            peak = measure(what, exports=exports).peak_mb
            assert len(exported_steps(f"{name}/{what}/export/latest")) > 1, "nothing was compared"
            report(f"Peak memory with the {what}", peak, first.peak_mb, "MB")


if __name__ == "__main__":
    main()

"""A delta's bytes and time to apply against an export's, and from a record's write to its score."""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import easyrec_stream as es
from easyrec_stream.jobs.train import train
from easyrec_stream.localhub import LocalHub
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run import deltas, export_folders
from easyrec_stream.run.session import Observer
from easyrec_stream.serving import Follower

BATCH = 1024
MOST_BYTES, MOST_TIME = 0.05, 0.1
CONFIG = """
    model_dir: "{folder}"
    datahub_train_input {{
      endpoint: "{hub.endpoint}" akId: "local" akSecret: "local" project: "bench" topic: "clicks"
      {source}
    }}
    train_config {{
      incr_save_config {{ {interval} }}
      optimizer_config {{ adagrad_optimizer {{
        learning_rate {{ constant_learning_rate {{ learning_rate: 0.05 }} }} }} }}
    }}
    data_config {{
      input_type: DataHubInput batch_size: {batch} label_fields: "label"
      shuffle: false flush_secs: 1
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "user" input_type: INT64 }}
      input_fields {{ input_name: "item" input_type: INT64 }}
      input_fields {{ input_name: "history" input_type: STRING }}
    }}
    feature_configs {{ input_names: "user" num_buckets: {rows} embedding_dim: 16 }}
    feature_configs {{ input_names: "item" num_buckets: 100 embedding_dim: 16 }}
    feature_configs {{ input_names: "history" feature_type: TagFeature separator: "|"
      hash_bucket_size: 100 embedding_dim: 16 }}
    model_config {{
      model_class: "DeepFM"
      feature_groups {{ group_name: "wide" feature_names: ["user", "item"] wide_deep: WIDE }}
      feature_groups {{ group_name: "deep" feature_names: ["user", "item", "history"] }}
      deepfm {{ dnn {{ hidden_units: [64, 32] }} }}
    }}
"""
SCHEMA = {"label": "BIGINT", "user": "BIGINT", "item": "BIGINT", "history": "STRING"}
RANDOM = np.random.default_rng(0)


def put(hub: LocalHub, count: int, rows: int) -> None:
    users, items = RANDOM.integers(rows, size=count), RANDOM.integers(100, size=count)
    labels = (RANDOM.random(count) < items / 100).astype(int)
    columns = zip(labels.tolist(), users.tolist(), items.tolist(), strict=True)
    hub.put("bench", "clicks", [[*row, "a|b"] for row in columns], check=False)


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


class Server(Observer):
    """Follows each version as soon as it is published, while training waits."""

    def __init__(self, exports: str) -> None:
        self.exports, self.follower = exports, None
        self.apply_secs: list[float] = []

    def on_checkpoint(self, session: Any, checkpoint: Any, offset: Any) -> None:
        if self.follower:
            self.apply_secs.append(timed(self.follower.refresh)[0])
            assert self.follower.step == checkpoint.step
        elif checkpoint.step:
            self.follower = Follower(self.exports)
            self.follower.score(user=0, item=0, history="")


def compare_with_export(rows: int) -> bool:
    """Just under 1% of the large table's rows change between two versions."""
    steps = max(1, int(0.0095 * rows / BATCH))
    with tempfile.TemporaryDirectory() as folder, LocalHub() as hub:
        hub.create_topic("bench", "clicks", SCHEMA, 1)
        for _ in range(6 * steps):
            put(hub, BATCH, rows)
        settings = {"source": 'end_time: "now"', "interval": f"sparse_save_steps: {steps}"}
        text = CONFIG.format(folder=folder, hub=hub, rows=rows, batch=BATCH, **settings)
        server = Server(f"{folder}/export/latest")
        train(es.parse_config(text), observers=[server])

        (version,) = export_folders.versions(server.exports)
        paths = deltas.listed(version)
        changes = deltas.read(paths[-1])[1].values()
        changed = max(len(each.rows) for each in changes if each.rows is not None)
        delta_bytes = statistics.median(map(os.path.getsize, paths))
        for path in paths:
            os.remove(path)
        export_bytes = sum(
            each.stat().st_size for each in Path(version).rglob("*") if each.is_file()
        )
        load_secs = statistics.median(timed(lambda: Follower(server.exports))[0] for _ in range(3))
    apply_secs = statistics.median(server.apply_secs)
    print(f"{rows:,} rows, of which {changed / rows:.2%} changed")
    print(
        f"  bytes: delta {delta_bytes / 1e6:.2f} MB, export {export_bytes / 1e6:.1f} MB, "
        f"ratio {delta_bytes / export_bytes:.4f}; the limit is {MOST_BYTES}\n"
        f"  time: to apply {apply_secs:.3f} s, to load {load_secs:.2f} s, "
        f"ratio {apply_secs / load_secs:.4f}; the limit is {MOST_TIME}"
    )
    compare_requests(server.follower)
    return delta_bytes <= MOST_BYTES * export_bytes and apply_secs <= MOST_TIME * load_secs


def compare_requests(follower: Any) -> None:
    """One user with a history of 100 items, against 500 items."""
    once = {"user": [7], "history": ["|".join(f"item-{each}" for each in range(100))]}
    repeated = {name: values * 500 for name, values in once.items()}
    items, secs = np.arange(500) % 100, [0.0, 0.0]
    for _ in range(200):
        for place, user in enumerate((once, repeated)):
            began = time.process_time()
            follower.score(item=items, **user)
            secs[place] += (time.process_time() - began) / 200
    print(
        f"  CPU to rank 500 items: user sent once {secs[0] * 1e3:.2f} ms, repeated "
        f"{secs[1] * 1e3:.2f} ms, ratio {secs[0] / secs[1]:.2f}",
        flush=True,
    )


def measure_freshness(rows: int, rate: int, interval_secs: int, secs: float) -> None:
    """A record is reflected once the served version's position covers it. There is one shard."""
    with tempfile.TemporaryDirectory() as folder, LocalHub() as hub:
        hub.create_topic("bench", "clicks", SCHEMA, 1)
        put(hub, BATCH, rows)
        settings = {"source": "", "interval": f"sparse_save_secs: {interval_secs}"}
        path = Path(folder, "job.config")
        path.write_text(CONFIG.format(folder=folder, hub=hub, rows=rows, batch=BATCH, **settings))
        with subprocess.Popen([sys.executable, "-m", "easyrec_stream", "train", path]) as job:
            try:
                delays = _delays(hub, job, f"{folder}/export/latest", rows, rate, secs)
            finally:
                job.kill()
    median, worst = np.percentile(delays, [50, 99])
    print(
        f"  write to score at {rate:,} records/s and a delta every {interval_secs} s: "
        f"{median:.1f} s (median), {worst:.1f} s (99th percentile)"
    )


def _delays(
    hub: LocalHub, job: Any, exports: str, rows: int, rate: int, secs: float
) -> list[float]:
    def pause(secs: float) -> None:
        assert job.poll() is None, "the trainer has ended"
        time.sleep(secs)

    def write() -> None:
        """Ten times a second. It goes on after the measured writes, as a real stream would."""
        while not is_done.wait(0.1):
            written.append(time.monotonic())
            put(hub, rate // 10, rows)

    while not export_folders.versions(exports):
        pause(0.2)
    follower, is_done = Follower(exports), threading.Event()
    written: list[float] = []
    delays: list[float] = []
    writer = threading.Thread(target=write)
    writer.start()
    try:
        while len(delays) < secs * 10:
            # As often as examples/serve.py refreshes.
            pause(1)
            follower.refresh()
            follower.score(user=0, item=0, history="")
            trained = Offset.parse(follower.record["offset"], "The export").counts.trained
            covered = max(0, (trained - BATCH) // (rate // 10))
            delays += [time.monotonic() - each for each in written[len(delays) : covered]]
    finally:
        is_done.set()
        writer.join()
    return delays


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the large table")
    parser.add_argument("--secs", type=float, default=30, help="how long delays are measured")
    parser.add_argument("--rate", type=int, default=5000, help="records a second")
    parser.add_argument("--interval", type=int, default=3, help="sparse_save_secs")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("easyrec_stream").setLevel(logging.WARNING)
    is_within_limits = compare_with_export(args.rows)
    measure_freshness(args.rows, args.rate, args.interval, args.secs)
    return int(not is_within_limits)


if __name__ == "__main__":
    sys.exit(main())

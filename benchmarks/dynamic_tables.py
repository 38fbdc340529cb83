"""Dynamic tables against vocabularies and hashing: python -m benchmarks.dynamic_tables"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import easyrec_stream as es
from benchmarks import contenders
from benchmarks.measure import Clock, Sample, in_turns, spread
from benchmarks.workloads import BATCH, NARROW

MOST_AUC_LOST, MOST_CPU = 0.005, 1.15
DAYS, DAILY_TURNOVER = 10, 0.2

SHOP = """
    data_config {{
      input_type: ParquetInput batch_size: {batch} label_fields: "label" num_epochs: 1
      shuffle: false
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "user" input_type: INT64 }}
      input_fields {{ input_name: "item" input_type: INT64 }}
    }}
    feature_configs {{ input_names: "user" num_buckets: 2000 embedding_dim: 16 }}
    feature_configs {{ input_names: "item" {table} embedding_dim: 16 }}
    train_config {{ optimizer_config {{ adagrad_optimizer {{
      initial_accumulator_value: 1e-6
      learning_rate {{ constant_learning_rate {{ learning_rate: 0.03 }} }} }} }} }}
    model_config {{
      model_class: "DeepFM" deepfm {{ dnn {{ hidden_units: [128, 64] }} }}
      feature_groups {{ group_name: "wide" feature_names: ["user", "item"] }}
      feature_groups {{ group_name: "deep" feature_names: ["user", "item"] }}
    }}
"""


def catalogue(rng: np.random.Generator, rows: int, live: int) -> np.ndarray:
    """Each row's item, of `live` with Zipf popularity. A fifth are replaced in each of the days."""
    popularity = 1 / np.arange(10, live + 10)
    places = rng.choice(live, rows, p=popularity / popularity.sum())
    age = np.linspace(0, DAYS * DAILY_TURNOVER, rows) + rng.random(live)[places]
    return places + live * age.astype(np.int64)


def quality(folder: Path, rows: int, live: int) -> bool:
    from easyrec_stream.jobs.train import train

    rng = np.random.default_rng(0)
    items, users = catalogue(rng, rows, live), rng.integers(2000, size=rows)
    every = int(items.max()) + 1
    logits = rng.normal(size=every)[items] + rng.normal(scale=0.5, size=2000)[users] - 1
    labels = (rng.logistic(size=rows) < logits).astype(np.int32)
    pq.write_table(pa.table({"label": labels, "user": users, "item": items}), folder / "a.parquet")
    lifetime = f"steps_to_live: {2 * rows // DAYS // BATCH}"
    tables = {
        "full vocabulary": f"num_buckets: {every}",
        "dynamic": f"ev_params {{ {lifetime} }}",
        "dynamic, filter_freq 3": f"ev_params {{ {lifetime} filter_freq: 3 }}",
        "hashed, 2 rows a live id": f"hash_bucket_size: {2 * live}",
    }
    auc = {}
    print(f"Progressive AUC of {rows:,} rows, with {live:,} of {every:,} items on sale at a time")
    for number, (name, table) in enumerate(tables.items()):
        paths = f'train_input_path: "{folder}/a.parquet" model_dir: "{folder}/{number}"'
        config = es.parse_config(paths + SHOP.format(batch=BATCH, table=table))
        config.export_config.exporter_type = "none"
        session = train(config)
        auc[name] = session.metrics.summary()["auc"]
        print(f"  {name:34}{auc[name]:.4f}", *session.count_ids().values())
    lost = auc["full vocabulary"] - auc["dynamic"]
    print(f"  => AUC lost: {lost:.4f}; the limit is {MOST_AUC_LOST}")
    return lost <= MOST_AUC_LOST


def cpu(folder: Path, rows: int, live: int, rounds: int) -> bool:
    rng, table = np.random.default_rng(0), NARROW.table(rows + 100 * BATCH)
    words = pa.array([f"{word:08x}" for word in range(4 * live)])
    for name in (f"c{number + 1}" for number in range(NARROW.ids)):
        ids = words.take(catalogue(rng, len(table), live))
        table = table.set_column(table.column_names.index(name), name, ids)
    pq.write_table(table, folder / "b.parquet", row_group_size=50_000)
    source, rest = f'train_input_path: "{folder}/b.parquet"', contenders.DEEPFM
    hashed = NARROW.config(source, "input_type: ParquetInput", rest=rest)
    hashed += ' export_config { exporter_type: "none" }'
    lifetime = f"steps_to_live: {2 * rows // DAYS // BATCH}"
    configs = {"hashed": hashed}
    for name, params in {"dynamic": "", "dynamic, filter_freq 3": "filter_freq: 3"}.items():
        configs[name] = hashed.replace(
            "hash_bucket_size: 100000", f"ev_params {{ {lifetime} {params} }}"
        )
    print(f"Training DeepFM from Parquet, with 26 catalogues of {live:,} items at a time")
    runs = {k: partial(contenders.train_from_source, v, rows // BATCH) for k, v in configs.items()}
    return _compare(in_turns(runs, rounds, warm_up=False)) <= MOST_CPU


def large_table(table: str, ids: int) -> Sample:
    """Trains on each id once, and then times steps on ids that are drawn uniformly."""
    from easyrec_stream.tf.trainer.step import Learner, Step
    from easyrec_stream.tf.variables import size_in_bytes

    learner = Learner(es.parse_config(SHOP.format(batch=BATCH, table=table)), may_fuse=True)
    step, rng = Step(learner), np.random.default_rng(0)

    def train_on(items: np.ndarray) -> None:
        rows = pa.table({"label": items % 2, "user": items % 2000, "item": items})
        step(0, learner.feed.prepare(rows))

    for first in range(0, ids, 16_384):
        train_on(np.arange(first, min(first + 16_384, ids)))
    clock = Clock()
    for _ in range(1000):
        train_on(rng.integers(ids, size=BATCH))
    sample = clock.sample(1000 * BATCH)
    if counts := learner.feed.dynamic.counts():
        live = counts["item"]["live"]
        variables = learner.network.variables | learner.optimizers.state
        in_map, in_tables = (
            sum(size_in_bytes(value) for name, value in variables.items() if part in name) / live
            for part in ("/id_maps/item/", "/tables/item/")
        )
        print(f"  {live:,} live ids; bytes an id: {in_map:.0f} in the map, {in_tables:.0f} in rows")
    return sample


def size(ids: int) -> None:
    print(f"One table of {ids:,} ids of width 16 and 1, with Adagrad")
    tables = {"hashed": f"hash_bucket_size: {ids}", "dynamic": "ev_params {}"}
    _compare(in_turns({k: partial(large_table, v, ids) for k, v in tables.items()}, 1, False))


def _compare(samples: dict[str, list[Sample]]) -> float:
    """Prints each contender's CPU time against hashing, and returns the highest median."""
    hashed, medians = samples.pop("hashed"), []
    for name, taken in samples.items():
        pairs = zip(taken, hashed, strict=True)
        ratios = spread(own.cpu_us_per_row / other.cpu_us_per_row for own, other in pairs)
        print("  => {}: {:.2f} times the CPU a row ({:.2f} to {:.2f})".format(name, *ratios))
        medians.append(ratios[0])
    return max(medians)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of auc, cpu and size (default: all)")
    parser.add_argument("--rows", type=int, default=500_000, help="for auc and cpu")
    parser.add_argument("--live", type=int, default=50_000, help="items at a time")
    parser.add_argument("--ids", type=int, default=10_000_000, help="for size")
    parser.add_argument("--rounds", type=int, default=3, help="for cpu")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "auc": partial(quality, Path(folder), args.rows, args.live),
            "cpu": partial(cpu, Path(folder), args.rows, args.live, args.rounds),
            "size": partial(size, args.ids),
        }
        if unknown := set(args.parts) - parts.keys():
            parser.error(f"there is no part {min(unknown)!r}")
        results = [parts[name]() for name in args.parts or parts]
    return int(False in results)


if __name__ == "__main__":
    sys.exit(main())

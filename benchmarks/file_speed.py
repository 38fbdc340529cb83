"""Times the file readers to tensors, beside a tuned tf.data pipeline on the same CSV file.

    python benchmarks/file_speed.py [--rows N] [--rounds N]

A row has a label, 13 numbers and 26 eight-character ids; batches hold 1,024.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from pyarrow import csv

import easyrec_stream as es

BATCH = 1024
CONFIG = """
train_input_path: "{path}"
data_config {{
  input_type: {kind} batch_size: {batch} num_epochs: 1 shuffle: false
  label_fields: "label" auto_expand_input_fields: true
  input_fields {{ input_name: "label" input_type: INT32 }}
  input_fields {{ input_name: "n[1-13]" input_type: FLOAT }}
  input_fields {{ input_name: "c[1-26]" input_type: STRING }}
}}
feature_configs {{ shared_names: "n[1-13]" feature_type: RawFeature }}
feature_configs {{ shared_names: "c[1-26]" hash_bucket_size: 1000 embedding_dim: 4 }}
"""


def write_files(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    ids = pa.array([f"{id:08x}" for id in rng.integers(2**32, size=50_000)])
    columns = {"label": rng.integers(2, size=rows)}
    columns |= {f"n{n}": rng.integers(10_000, size=rows) / 10 for n in range(1, 14)}
    columns |= {f"c{n}": ids.take(rng.integers(len(ids), size=rows)) for n in range(1, 27)}
    table = pa.table(columns)
    pq.write_table(table, folder / "rows.parquet", row_group_size=100_000)
    csv.write_csv(
        table, folder / "rows.csv", csv.WriteOptions(include_header=False, quoting_style="none")
    )
    csv.write_csv(table, folder / "quoted.csv", csv.WriteOptions(include_header=False))
    with tf.io.TFRecordWriter(str(folder / "rows.tfrecord")) as writer:
        for row in table[: rows // 10].to_pylist():
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                held = {"l": "int64_list", "n": "float_list", "c": "bytes_list"}[name[0]]
                getattr(feature, held).value.append(value.encode() if name[0] == "c" else value)
            writer.write(example.SerializeToString())


def baseline(path: Path) -> tuple[float, float]:
    defaults = [[0]] + [[0.0]] * 13 + [[""]] * 26
    names = [f"f{number}" for number in range(39)]

    def parse(lines: tf.Tensor) -> tuple[dict, dict]:
        label, *fields = tf.io.decode_csv(lines, defaults)
        return dict(zip(names, fields, strict=True)), {"label": label}

    lines = tf.data.TextLineDataset(str(path), buffer_size=1 << 22).batch(BATCH)
    return drain(lines.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))


def ours(kind: str, path: Path) -> tuple[float, float]:
    config = es.parse_config(CONFIG.format(path=path, kind=kind, batch=BATCH))
    with es.Input.from_config(config) as source:
        return drain(source.dataset())


def drain(dataset: tf.data.Dataset) -> tuple[float, float]:
    """Rows a second, and CPU microseconds a row."""
    began, cpu, rows = time.perf_counter(), time.process_time(), 0
    for _, labels in dataset:
        rows += labels["label"].shape[0]
    return rows / (time.perf_counter() - began), (time.process_time() - cpu) / rows * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, args.rows)
        readers: dict[str, Callable[[], tuple[float, float]]] = {
            "TextLineDataset + decode_csv": lambda: baseline(folder / "rows.csv"),
            "CSVInput": lambda: ours("CSVInput", folder / "rows.csv"),
            "CSVInput, quoted ids": lambda: ours("CSVInput", folder / "quoted.csv"),
            "ParquetInput": lambda: ours("ParquetInput", folder / "rows.parquet"),
            "TFRecordInput": lambda: ours("TFRecordInput", folder / "rows.tfrecord"),
        }
        rounds = [[run() for run in readers.values()] for _ in range(args.rounds)]
    print(f"{'':30}{'rows/s':>10}{'ratio':>8}{'CPU us/row':>12}")
    for place, reader in enumerate(readers):
        speed, cpu = (statistics.median(run[place][at] for run in rounds) for at in (0, 1))
        ratio = statistics.median(run[place][0] / run[0][0] for run in rounds)
        print(f"{reader:30}{speed:10,.0f}{ratio:8.2f}{cpu:12.1f}")


if __name__ == "__main__":
    main()

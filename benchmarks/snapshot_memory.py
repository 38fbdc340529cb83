"""Shows that memory does not follow a snapshot's size, for writing and for each order.

    python benchmarks/snapshot_memory.py [--rows N] [--buffer-mb N]

Each figure is the peak resident memory of a process of its own, at N rows and at ten times as many.
A row has a label, 8 numbers and 8 eight-character ids. The source makes rows up as it is read.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

import easyrec_stream as es
from easyrec_stream.jobs.snapshot import write_snapshot
from easyrec_stream.rows.chunk import Chunk, Shard, Start

SHARDS, CHUNK_ROWS = 4, 5000
FIELDS = """
    label_fields: "label" auto_expand_input_fields: true batch_size: 1024 num_epochs: 1
    input_fields { input_name: "label" input_type: INT32 }
    input_fields { input_name: "n[1-8]" input_type: FLOAT }
    input_fields { input_name: "c[1-8]" input_type: STRING }
"""
STEPS = {
    "write": "",
    "RECORDED": "snapshot { order: RECORDED }",
    "BUFFER_SHUFFLE": "snapshot { order: BUFFER_SHUFFLE } shuffle_buffer_size: 16384",
    "GLOBAL_SHUFFLE": "snapshot { order: GLOBAL_SHUFFLE }",
    "SORTED": 'snapshot { order: SORTED sort_field: "c1" }',
}


class MadeUpInput(es.Input):
    def list_shards(self) -> list[Shard]:
        return [Shard(str(number), closed=True) for number in range(SHARDS)]

    def locate(self, shard: Shard, start: Start) -> int:
        return 0

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        rng = np.random.default_rng(int(shard.id))
        ids = pa.array([f"{id:08x}" for id in rng.integers(2**32, size=10_000)])
        end = int(self.source.options["rows"]) // SHARDS
        for first in range(sequence, end, CHUNK_ROWS):
            sequences = np.arange(first, min(first + CHUNK_ROWS, end))
            size = len(sequences)
            columns = {"label": rng.integers(2, size=size)}
            columns |= {f"n{n}": rng.random(size, np.float32) for n in range(1, 9)}
            columns |= {f"c{n}": ids.take(rng.integers(len(ids), size=size)) for n in range(1, 9)}
            yield Chunk(pa.table(columns), sequences, 1_700_000_000_000 + sequences)


def measure(step: str, folder: Path, rows: int, buffer_mb: float) -> tuple[float, float]:
    """Peak megabytes, and rows a second."""
    data, began = f"{FIELDS} buffer_size_mb: {buffer_mb} {STEPS[step]}", time.perf_counter()
    if step == "write":
        text = f"""custom_train_input {{ options {{ key: "rows" value: "{rows}" }} }}
            data_config {{ input_class: "MadeUpInput" {data}
                           snapshot {{ writer_buffer_mb: {buffer_mb} }} }}"""
        found = write_snapshot(es.parse_config(text), folder).rows
    else:
        text = f'train_input_path: "{folder}" data_config {{ input_type: SnapshotInput {data} }}'
        with es.Input.from_config(es.parse_config(text)) as source:
            found = sum(map(len, source.batches()))
    assert found == rows, (found, rows)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return peak_mb, rows / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--buffer-mb", type=float, default=32)
    args = parser.parse_args()
    print(f"{'':16}{'MB at 1x':>10}{'MB at 10x':>11}{'ratio':>7}{'rows/s at 10x':>15}")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for step in STEPS:
            (small, _), (large, speed) = (
                pool.submit(measure, step, Path(name, str(rows)), rows, args.buffer_mb).result()
                for rows in (args.rows, 10 * args.rows)
            )
            print(
                f"{step:16}{small:10.0f}{large:11.0f}{large / small:7.2f}{speed:15,.0f}", flush=True
            )


if __name__ == "__main__":
    main()

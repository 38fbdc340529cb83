"""How `encoded()` scales with cores, in one process and in several: python -m benchmarks.cores"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import easyrec_stream as es
from benchmarks.workloads import NARROW, skewed_table, write_file

FILES, ROWS_EACH = 16, 250_000


def read(config: str, cores: list[int], worker: int, workers: int) -> tuple[int, float, float]:
    """The rows that this worker has read, and when it began and ended."""
    # The input's threads inherit this.
    os.sched_setaffinity(0, cores)
    with es.Input.from_config(es.parse_config(config), "train", worker, workers) as source:
        began, rows = time.monotonic(), 0
        for batch in source.encoded():
            _ = batch.ids, batch.dense, batch.offset
            rows += len(batch.labels["label"])
        return rows, began, time.monotonic()


def rate(pool: Executor, config: str, cores: list[int], workers: int) -> float:
    jobs = [pool.submit(read, config, cores, worker, workers) for worker in range(workers)]
    rows, starts, ends = zip(*(job.result() for job in jobs), strict=True)
    assert sum(rows) == FILES * ROWS_EACH
    return sum(rows) / (max(ends) - min(starts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, available = parser.parse_args().rounds, sorted(os.sched_getaffinity(0))
    counts = [2**power for power in range(len(available).bit_length())]
    layouts = [(count, 1) for count in counts] + [(counts[-1], n) for n in counts[1:] if n <= FILES]
    table, spawn = skewed_table(ROWS_EACH), multiprocessing.get_context("spawn")
    for suffix in "csv", "parquet":
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(FILES, spawn) as pool:
            content = write_file(table, Path(folder, f"0.{suffix}")).read_bytes()
            for number in range(1, FILES):
                Path(folder, f"{number}.{suffix}").write_bytes(content)
            config = NARROW.file_config(Path(folder, f"*.{suffix}"))
            # This starts the processes, and pays for their imports.
            rate(pool, config, available, layouts[-1][1])
            rates = [
                [rate(pool, config, available[:cores], workers) for cores, workers in layouts]
                for _ in range(rounds)
            ]
        medians = list(map(statistics.median, zip(*rates, strict=True)))
        for (cores, workers), median in zip(layouts, medians, strict=True):
            figures = f"{median:12,.0f} rows/s{median / medians[0]:6.1f}x"
            print(f"{suffix:8}{cores:3} cores{workers:3} workers{figures}", flush=True)


if __name__ == "__main__":
    main()

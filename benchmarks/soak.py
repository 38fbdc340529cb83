"""Memory with a slow consumer, on a long read and on awkward data: python -m benchmarks.soak"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import easyrec_stream as es
from benchmarks.measure import peak_mb
from benchmarks.workloads import NARROW, PROJECT, SEPARATOR, Workload, fill_topic, joined, served
from easyrec_stream.localhub import LocalHub
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

#: What docs/performance.md allows above buffer_size_mb, and for growth after the first fifth.
OVERHEAD_MB = 100
GROWTH = 1.1
STEP_SECS = 0.01
ONE_TEXT = Workload(numbers=0, ids=1)


class Case(NamedTuple):
    #: Writes that many rows under a folder, and gives their config while they can be read.
    source: Callable[[Path, int], AbstractContextManager[EasyRecConfig]]
    rows: int
    buffer_mb: int
    batch_size: int


@contextmanager
def topic(
    fill: Callable[[LocalHub, int], None], workload: Workload, folder: Path, rows: int
) -> Iterator[EasyRecConfig]:
    with LocalHub(folder) as hub:
        fill(hub, rows)
    with served(folder) as endpoint:
        yield es.parse_config(workload.datahub_config(endpoint, "rows"))


def narrow_rows(shards: int, hub: LocalHub, rows: int) -> None:
    fill_topic(hub, "rows", NARROW, shards, rows)


def large_records(hub: LocalHub, rows: int) -> None:
    hub.create_topic(PROJECT, "rows", {"label": "BIGINT", "features": "STRING"}, 16)
    for _ in range(rows // 16):
        hub.put(PROJECT, "rows", [[1, "x" * 1_000_000]] * 16)


@contextmanager
def wide_topic(folder: Path, rows: int) -> Iterator[EasyRecConfig]:
    def fill(hub: LocalHub, rows: int) -> None:
        table = workload.table(1000)
        hub.create_topic(PROJECT, "rows", dict.fromkeys(table.column_names, "STRING"), 16)
        thousand = [row.split(SEPARATOR.encode()) for row in joined(table)]
        for _ in range(rows // 1000):
            hub.put(PROJECT, "rows", thousand, check=False)

    workload = Workload(numbers=999, ids=1000)
    with topic(fill, workload, folder, rows) as config:
        config.data_config.ClearField("feature_fields")
        yield config


@contextmanager
def repetitive_parquet(folder: Path, rows: int) -> Iterator[EasyRecConfig]:
    text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * 100_000])
    table, path = pa.table({"label": [1] * rows, "c1": text}), folder / "rows.parquet"
    pq.write_table(table, path, store_schema=False, compression="none")
    settings = "input_type: ParquetInput num_epochs: 1"
    yield es.parse_config(ONE_TEXT.config(f'train_input_path: "{path}"', settings))


CASES = {
    "long": Case(partial(topic, partial(narrow_rows, 16), NARROW), 5_000_000, 256, 1024),
    "shards": Case(partial(topic, partial(narrow_rows, 256), NARROW), 4_000_000, 64, 1024),
    "large": Case(partial(topic, large_records, ONE_TEXT), 1600, 64, 4),
    "wide": Case(wide_topic, 40_000, 64, 64),
    "dictionary": Case(repetitive_parquet, 20_000, 64, 32),
}


def memory_while_reading(text: str, method: str) -> tuple[int, list[float], float]:
    """Rows, and megabytes above those before the first read: after each batch, and at the peak."""
    process, rows, sizes = psutil.Process(), 0, []
    with es.Input.from_config(es.parse_config(text)) as source:
        assert source.offset
        before = process.memory_info().rss / 2**20
        for batch in getattr(source, method)():
            rows += len(batch)
            sizes.append(process.memory_info().rss / 2**20 - before)
            time.sleep(STEP_SECS)
    return rows, sizes, peak_mb() - before


def holds(name: str, case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder, case.source(Path(folder), case.rows) as config:
        data = config.data_config
        data.buffer_size_mb, data.batch_size = case.buffer_mb, case.batch_size
        # Only buffer_size_mb limits how far this reader runs ahead.
        data.prefetch_size, data.shuffle_buffer_size = 1_000_000, 100_000
        results = [holds_for(method, name, case, config) for method in ("batches", "encoded")]
    return all(results)


def holds_for(method: str, name: str, case: Case, config: EasyRecConfig) -> bool:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        rows, sizes, peak = fresh.submit(memory_while_reading, str(config), method).result()
    fifths = [max(part) for part in np.array_split(sizes, 5)]
    bounded, flat = peak <= case.buffer_mb + OVERHEAD_MB, fifths[-1] <= GROWTH * fifths[1]
    print(
        f"{name}, {method}(): {rows:,} rows; "
        f"MB in each fifth: {', '.join(f'{mb:.0f}' for mb in fifths)}; "
        f"peak {peak:.0f}; within {case.buffer_mb} + {OVERHEAD_MB}: {bounded}; flat: {flat}",
        flush=True,
    )
    return rows == case.rows and bounded and flat


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default: all")
    parser.add_argument("--records", type=int, dest="rows")
    parser.add_argument("--buffer-mb", type=int)
    given = vars(parser.parse_args())
    names = given.pop("cases") or CASES
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no case {min(unknown)!r}")
    changes = {name: value for name, value in given.items() if value}
    failed = [name for name in names if not holds(name, CASES[name]._replace(**changes))]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

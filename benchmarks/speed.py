"""Runs each case beside its yardstick, in turns: python -m benchmarks.speed [CASE ...]"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders, many_files, yardsticks
from benchmarks.measure import Sample, in_turns, spread
from benchmarks.workloads import (
    FILTERS,
    NARROW,
    SHUFFLE,
    WIDE,
    arrow_messages,
    fill_topic,
    joined,
    served,
    skewed_table,
    write_file,
)
from easyrec_stream.localhub import LocalHub

ROWS = 1_000_000


class Target(NamedTuple):
    """Our speed over the yardstick's: `must` is the ratio required, `goal` the one aimed at."""

    name: str
    ours: list[Sample]
    yardstick: list[Sample]
    must: float
    goal: float

    def report(self) -> bool:
        """Whether `must` is met. If `goal` is below it, the ratio is of CPU time instead."""
        of_cost = self.goal < self.must
        pairs = zip(self.ours, self.yardstick, strict=True)
        ratio, least, most = spread(a[of_cost] / b[of_cost] for a, b in pairs)
        met, aimed = (ratio <= x if of_cost else ratio >= x for x in (self.must, self.goal))
        verdict = "goal reached" if aimed else "must reached" if met else "MISSED"
        print(
            f"  => {self.name}: {ratio:.2f}x ({least:.2f} to {most:.2f}); "
            f"must {self.must:g}x, goal {self.goal:g}x: {verdict}",
            flush=True,
        )
        return met


def datahub(folder: Path, rounds: int) -> Iterator[Target]:
    with LocalHub(folder) as hub:
        fill_topic(hub, "rows", NARROW, 4, ROWS)
    with served(folder) as endpoint:
        config = NARROW.datahub_config(endpoint, "rows")
        runs = {
            "SDK baseline": partial(yardsticks.sdk_baseline, endpoint, "rows", NARROW, ROWS // 10),
            "DataHubInput to tensors": partial(contenders.to_tensors, config),
            "DataHubInput, encoded": partial(contenders.to_encoded, config),
        }
        baseline, tensors, encoded = in_turns(runs, rounds).values()
    yield Target("DataHub, encoded", encoded, baseline, 16, 50)
    yield Target("DataHub to tensors", tensors, baseline, 10, 15)


def delay(folder: Path, rounds: int) -> Iterator[Target]:
    for name in ("near", "far"):
        with LocalHub(folder / name) as hub:
            fill_topic(hub, "rows", NARROW, 16, 2 * ROWS)
    with served(folder / "near") as near, served(folder / "far", delay_ms=20) as far:
        runs = {
            name: partial(contenders.to_tensors, NARROW.datahub_config(endpoint, "rows"))
            for name, endpoint in (("16 shards, no delay", near), ("16 shards, 20 ms", far))
        }
        undelayed, delayed = in_turns(runs, rounds, warm_up=False).values()
    yield Target("20 ms a request", delayed, undelayed, 0.8, 0.95)


def wide(folder: Path, rounds: int) -> Iterator[Target]:
    rows = ROWS // 10
    with LocalHub(folder) as hub:
        fill_topic(hub, "rows", WIDE, 4, rows)
    with served(folder) as endpoint:
        # The default buffer has no room to shuffle 8,192 rows of this size.
        config = WIDE.datahub_config(endpoint, "rows", "buffer_size_mb: 320")
        runs = {
            "SDK baseline and feature ops": partial(
                yardsticks.sdk_baseline, endpoint, "rows", WIDE, rows // 2
            ),
            "DataHubInput to tensors": partial(contenders.to_tensors, config),
            "DataHubInput, encoded": partial(contenders.to_encoded, config),
        }
        baseline, tensors, encoded = in_turns(runs, rounds).values()
    yield Target("200 columns, encoded", encoded, baseline, 8, 20)
    yield Target("200 columns to tensors", tensors, baseline, 2, 10)


def kafka(folder: Path, rounds: int) -> Iterator[Target]:
    from tests.support.kafka import Broker

    table, partitions = NARROW.table(ROWS // 20), 4
    with Broker(folder) as broker:
        topic, arrow_topic = broker.create_topic(partitions), broker.create_topic(partitions)
        for name, values in (topic, joined(table)), (arrow_topic, arrow_messages(table)):
            for turn in range(ROWS // len(table)):
                broker.put(name, values, turn % partitions)
        config = NARROW.kafka_config(broker.server, topic)
        runs = {
            "bare consume loop": partial(
                yardsticks.bare_kafka, broker.server, topic, partitions, ROWS
            ),
            "consume loop and decode_csv": partial(
                yardsticks.kafka_decode_csv, broker.server, topic, partitions, ROWS, NARROW
            ),
            "KafkaInput to tensors": partial(contenders.to_tensors, config),
            "KafkaInput, encoded": partial(contenders.to_encoded, config),
            "Arrow messages, encoded": partial(
                contenders.to_encoded, NARROW.kafka_config(broker.server, arrow_topic, "ARROW")
            ),
        }
        bare, _, _, encoded, arrow = in_turns(runs, rounds).values()
    yield Target("Kafka, encoded", encoded, bare, 0.17, 0.5)
    yield Target("Arrow messages of 256 rows against delimited ones", arrow, encoded, 1, 2)


def files(folder: Path, rounds: int) -> Iterator[Target]:
    table = NARROW.table(ROWS)
    text, columns = (write_file(table, folder / name) for name in ("rows.csv", "rows.parquet"))
    runs = {"TextLineDataset and decode_csv": partial(yardsticks.text_lines, str(text), NARROW)}
    for kind, path in (("CSVInput", text), ("ParquetInput", columns)):
        runs[f"{kind} to tensors"] = partial(contenders.to_tensors, NARROW.file_config(path))
        runs[f"{kind}, encoded"] = partial(contenders.to_encoded, NARROW.file_config(path))
    lines, from_text, encoded_text, from_columns, encoded_columns = in_turns(runs, rounds).values()
    yield Target("CSV, encoded", encoded_text, lines, 2.5, 6)
    yield Target("Parquet, encoded", encoded_columns, lines, 2, 6)
    yield Target("CSV to tensors", from_text, lines, 0.8, 2)
    yield Target("Parquet to tensors", from_columns, lines, 0.8, 2)


def polars(folder: Path, rounds: int) -> Iterator[Target]:
    uniform = NARROW.table(ROWS)
    text = write_file(uniform, folder / "rows.csv")
    # The name, the file, the settings, and the most CPU time that we may take against polars.
    cases = [
        ("CSV", text, "", 1.2),
        ("CSV with filters", text, FILTERS, 1.5),
        ("Parquet, skewed ids", write_file(skewed_table(ROWS), folder / "skewed.parquet"), "", 3.4),
        ("Parquet, uniform ids", write_file(uniform, folder / "uniform.parquet"), "", 4.3),
    ]
    for name, path, settings, must in cases:
        runs = {
            "polars, one thread": partial(yardsticks.polars_hashed, path, NARROW),
            f"{name}, encoded": partial(
                contenders.to_encoded, NARROW.file_config(path, settings), ROWS
            ),
        }
        yardstick, encoded = in_turns(runs, rounds).values()
        yield Target(f"{name}, CPU a row against polars", encoded, yardstick, must, 1)


def training(folder: Path, rounds: int) -> Iterator[Target]:
    with LocalHub(folder) as hub:
        fill_topic(hub, "rows", NARROW, 4, ROWS // 2)
    with served(folder) as endpoint:
        large, small = (
            NARROW.datahub_config(endpoint, "rows", buckets=buckets, rest=contenders.DEEPFM)
            for buckets in (100_000, 1000)
        )
        runs = {
            "2.6 million rows, from memory": partial(contenders.train_from_memory, large, 300),
            "2.6 million rows, from DataHub": partial(contenders.train_from_source, large, 300),
            "26,000 rows, from DataHub": partial(contenders.train_from_source, small, 300),
        }
        in_memory, streamed, small_table = in_turns(runs, rounds, warm_up=False).values()
    yield Target("DeepFM from DataHub", streamed, in_memory, 0.7, 0.95)
    yield Target("Table 100 times larger", streamed, small_table, 0.5, 0.9)


def scaling(folder: Path, rounds: int) -> Iterator[Target]:
    usual = ROWS // 2
    cases = {
        "usual": (4, usual, SHUFFLE),
        "records": (4, 10 * usual, SHUFFLE),
        "shards": (40, usual, SHUFFLE),
        "shuffle": (4, usual, 10 * SHUFFLE),
    }
    with LocalHub(folder) as hub:
        for topic, (shards, records, _) in cases.items():
            fill_topic(hub, topic, NARROW, shards, records)
    with served(folder) as endpoint:
        runs = {
            f"{shards} shards, {records:,}, {shuffle:,}": partial(
                contenders.to_tensors,
                NARROW.datahub_config(endpoint, topic, f"shuffle_buffer_size: {shuffle}"),
            )
            for topic, (shards, records, shuffle) in cases.items()
        }
        base, *larger = in_turns(runs, rounds, warm_up=False).values()
    for name, samples in zip(("records", "shards", "shuffle buffer"), larger, strict=True):
        yield Target(f"CPU a row at ten times the {name}", samples, base, 1.3, 1.05)


def months(folder: Path, rounds: int) -> Iterator[Target]:
    runs = {}
    for count in 1_000, 10_000:
        offset = many_files.fill(folder / str(count), count)
        runs[f"{count:,} finished files"] = partial(many_files.resume, folder / str(count), offset)
    few, many = in_turns(runs, rounds, warm_up=False).values()
    yield Target("CPU a row at ten times the finished files", many, few, 1.3, 1.05)


def shuffle(folder: Path, rounds: int) -> Iterator[Target]:
    with LocalHub(folder) as hub:
        fill_topic(hub, "rows", NARROW, 64, 3 * ROWS)
    with served(folder) as endpoint:
        runs = {
            f"64 shards, shuffling {rows:,}": partial(
                contenders.to_encoded,
                NARROW.datahub_config(
                    endpoint, "rows", f"shuffle_buffer_size: {rows} buffer_size_mb: 2560"
                ),
            )
            for rows in (ROWS // 10, ROWS)
        }
        smaller, larger = in_turns(runs, rounds, warm_up=False).values()
    yield Target("CPU a row at a shuffle buffer of 1,000,000", larger, smaller, 1.3, 1.05)


CASES: dict[str, Callable[[Path, int], Iterator[Target]]] = {
    case.__name__: case
    for case in (datahub, delay, wide, kafka, files, polars, training, scaling, shuffle, months)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    met = []
    for name in args.cases or CASES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            met += [target.report() for target in CASES[name](Path(folder), args.rounds)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""The rows that the benchmarks read, and the configs that describe them."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from easyrec_stream.localhub import LocalHub

BATCH = 1024
SHUFFLE = 8192
SEPARATOR = "\x02"
PROJECT = "bench"
BUCKETS = 100_000
#: Drops 5% of the rows, and then half of the negatives, which are half of the rest.
FILTERS = """filter: "n1 >= 50" filter: "c1 != 'unknown'" keep_negatives: 0.5"""
_DISTINCT_IDS = 200_000
#: The number of distinct values in each id column of Criteo's display advertising data set.
_CRITEO_CARDINALITIES = (
    1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194,
    27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572,
)  # fmt: skip


@dataclass(frozen=True)
class Workload:
    """A label, and this many features of each kind. Ids have eight characters."""

    numbers: int
    ids: int
    tags: int = 0
    sequences: int = 0

    def table(self, rows: int) -> pa.Table:
        rng = np.random.default_rng(0)
        words = pa.array([f"{word:08x}" for word in rng.integers(2**32, size=_DISTINCT_IDS)])

        def lists(length: int) -> pa.Array:
            items = words.take(rng.integers(len(words), size=rows * length))
            starts = np.arange(rows + 1, dtype=np.int32) * length
            return pc.binary_join(pa.ListArray.from_arrays(starts, items), "|")

        columns = {"label": rng.integers(2, size=rows)}
        columns |= {f"n{i + 1}": rng.integers(10_000, size=rows) / 10 for i in range(self.numbers)}
        columns |= {f"c{i + 1}": lists(1) for i in range(self.ids)}
        columns |= {f"t{i + 1}": lists(5) for i in range(self.tags)}
        columns |= {f"s{i + 1}": lists(50) for i in range(self.sequences)}
        return pa.table(columns)

    def config(self, source: str, data: str, *, buckets: int = BUCKETS, rest: str = "") -> str:
        embedded = f"hash_bucket_size: {buckets} embedding_dim: 16"
        kinds = [
            ("n", self.numbers, "FLOAT", "RawFeature min_val: 0 max_val: 1000 embedding_dim: 16"),
            ("c", self.ids, "STRING", f"IdFeature {embedded}"),
            ("t", self.tags, "STRING", f"TagFeature {embedded}"),
            ("s", self.sequences, "STRING", f"SequenceFeature {embedded}"),
        ]
        fields = features = ""
        for prefix, count, field_type, feature in kinds:
            if prefix == "n" and not rest:
                # Only a model needs its numbers scaled and embedded.
                feature = "RawFeature"
            if count:
                names = f"{prefix}[1-{count}]"
                fields += f'input_fields {{ input_name: "{names}" input_type: {field_type} }}\n'
                features += (
                    f'feature_configs {{ shared_names: "{names}" feature_type: {feature} }}\n'
                )
        shuffle = "" if "shuffle_buffer_size" in data else f"shuffle_buffer_size: {SHUFFLE}"
        return f"""
            {source}
            data_config {{
              batch_size: {BATCH} label_fields: "label" auto_expand_input_fields: true
              input_fields {{ input_name: "label" input_type: INT32 }}
              {fields} {shuffle} {data}
            }}
            {features} {rest}
        """

    def file_config(self, path: Path, data: str = "") -> str:
        kind = "ParquetInput" if path.suffix == ".parquet" else "CSVInput"
        return self.config(
            f'train_input_path: "{path}"', f"input_type: {kind} num_epochs: 1 {data}"
        )

    def kafka_config(self, server: str, topic: str, value_format: str = "DELIMITED") -> str:
        source = f"""kafka_train_input {{
            server: "{server}" topic: "{topic}" group: "bench" end_time: "now"
            value_format: {value_format}
        }}"""
        separator = r'separator: "\002"' if value_format == "DELIMITED" else ""
        return self.config(source, f"input_type: KafkaInput {separator}")

    def datahub_config(
        self, endpoint: str, topic: str, data: str = "", end: str = "now", **options: object
    ) -> str:
        source = f"""datahub_train_input {{
            endpoint: "{endpoint}" akId: "local" akSecret: "local"
            project: "{PROJECT}" topic: "{topic}" {f'end_time: "{end}"' if end else ""}
        }}"""
        packed = r'input_type: DataHubInput feature_fields: "features" separator: "\002"'
        return self.config(source, f"{packed} {data}", **options)


NARROW = Workload(numbers=13, ids=26)
WIDE = Workload(numbers=60, ids=110, tags=20, sequences=10)


def skewed_table(rows: int) -> pa.Table:
    """Rows of `NARROW` whose ids have Criteo's cardinalities and follow Zipf's law."""
    table, rng = NARROW.table(rows), np.random.default_rng(1)
    for number, distinct in enumerate(_CRITEO_CARDINALITIES, 1):
        ranks = ((distinct + 1) ** rng.random(rows)).astype(np.uint32)
        # Multiplying by an odd number scatters the ranks and keeps them distinct.
        words = (ranks + np.uint32(number << 24)) * np.uint32(2_654_435_761)
        ids = pa.array(np.frombuffer(words.tobytes().hex().encode(), "S8")).cast(pa.string())
        table = table.set_column(NARROW.numbers + number, f"c{number}", ids)
    return table


def write_file(table: pa.Table, path: Path) -> Path:
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=100_000)
    else:
        csv.write_csv(table, path, csv.WriteOptions(include_header=False, quoting_style="none"))
    return path


def arrow_messages(table: pa.Table, rows_each: int = 256) -> list[bytes]:
    """Arrow IPC streams, each with its own schema, as a Kafka producer sends them."""
    messages = []
    for batch in table.to_batches(rows_each):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        messages.append(sink.getvalue().to_pybytes())
    return messages


def joined(table: pa.Table) -> list[bytes]:
    columns = [column.cast(pa.string()) for column in table.columns]
    return pc.binary_join_element_wise(*columns, SEPARATOR).cast(pa.binary()).to_pylist()


def fill_topic(hub: LocalHub, topic: str, workload: Workload, shards: int, records: int) -> None:
    table = workload.table(min(records, 10_000 if workload.sequences else 100_000))
    labels = [b"%d" % label for label in table["label"].to_pylist()]
    rows = list(zip(labels, joined(table.drop_columns("label")), strict=True))
    hub.create_topic(PROJECT, topic, {"label": "BIGINT", "features": "STRING"}, shards)
    for start in range(0, records, len(rows)):
        hub.put(PROJECT, topic, rows[: records - start], check=False)


@contextmanager
def served(folder: Path, delay_ms: int = 0) -> Iterator[str]:
    """The endpoint of a local server in a process of its own."""
    command = [sys.executable, "-m", "easyrec_stream", "serve", "--port", "0"]
    command += ["--data-dir", str(folder), "--delay-ms", str(delay_ms)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            endpoint = server.stdout.readline().strip()
            if not endpoint:
                raise RuntimeError(f"The server did not start. Try: {' '.join(command)}")
            yield endpoint
        finally:
            server.terminate()

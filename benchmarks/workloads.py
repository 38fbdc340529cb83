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

from easyrec_stream.localhub import LocalHub

BATCH = 1024
SHUFFLE = 8192
SEPARATOR = "\x02"
PROJECT = "bench"
_DISTINCT_IDS = 200_000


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

    def config(self, source: str, data: str, *, buckets: int = 100_000, rest: str = "") -> str:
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

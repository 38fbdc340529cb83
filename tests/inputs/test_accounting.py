"""Every reader, with damage, expiry, restarts and rescaling: each row written is accounted for.

A job begins with the defaults, and must stop at a loss. It is then allowed to skip, as its user
would do, and goes on from its last checkpoint.
"""

import gzip
import itertools
import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow.parquet as pq
import pytest

import easyrec_stream as es
from easyrec_stream.errors import DamageError, ExpiredError
from easyrec_stream.jobs.snapshot import write_snapshot
from easyrec_stream.localhub import LocalHub
from tests.inputs.kafka.test_damage import put_batch, spoil
from tests.support import datahub_jobs
from tests.support.datahub_batches import avro_batch
from tests.support.files import config_for, example, framed, totals, write
from tests.support.kafka import broker  # noqa: F401
from tests.support.memory import column, read_json_lines
from tests.support.sdk import TOPIC

SEEDS = range(int(os.environ.get("ACCOUNTING_SEEDS", "3")))
FIELDS = {"label": "INT32", "id": "INT64", "age": "INT32"}
NOW = 'end_time: "now"'


def is_filtered(id):
    return id % 5 == 0


def is_bad(id):
    return id % 23 == 1 and not is_filtered(id)


def rows_of(ids):
    return [(id % 2, id, "old" if is_bad(id) else "30") for id in ids]


@dataclass
class Source:
    config: object = None
    written: int = 0
    #: Rows that damage or expiry may cost, and those of them that the format cannot count.
    at_risk: set = field(default_factory=set)
    uncountable: set = field(default_factory=set)
    #: Harm that is done between two runs.
    later: Callable = lambda: None

    def ids(self, count):
        self.written += count
        return range(self.written - count, self.written)

    def lose(self, ids, counted=True):
        self.at_risk |= set(ids)
        self.uncountable |= set() if counted else set(ids)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0xFF
    path.write_bytes(data)


def files(kind, write_one, settings=""):
    def make(request, rng, folder):
        source = Source(config_for(folder, settings, kind, FIELDS))
        harmed = rng.sample(range(5), 2)
        for number in range(5):
            harm = harmed.index(number) + 1 if number in harmed else 0
            write_one(
                source, folder / f"part-{number}", source.ids(rng.randint(90, 200)), harm, rng
            )
        return source

    return make


def write_csv(source, path, ids, harm, rng):
    lines = write("CSVInput", path, rows_of(ids), FIELDS).read_bytes().splitlines(keepends=True)
    at = rng.randint(10, len(ids) - 10)
    if harm == 1:
        # A whole member and half of another, so that rows come before the cut.
        tail = gzip.compress(b"".join(lines[at + 1 :]))
        path.write_bytes(gzip.compress(b"".join(lines[: at + 1])) + tail[: len(tail) // 2])
        source.lose(ids[at:], counted=False)
    elif harm == 2:
        lines[at + 1 : at + 4] = [line.replace(b"\n", b"\r") for line in lines[at + 1 : at + 4]]
        path.write_bytes(b"".join(lines))
        source.lose(ids[at : at + 4])


def lines_of(form):
    def write_lines(source, path, ids, harm, rng):
        lines = [form.format(*row).encode() for row in rows_of(ids)]
        if harm == 1:
            at = rng.randint(10, len(ids) - 10)
            lines[at : at + 3] = [bytes(100)]
            source.lose(ids[at : at + 4], counted=False)
        path.write_bytes(b"".join(lines))

    return write_lines


def write_parquet(source, path, ids, harm, rng):
    write("ParquetInput", path, rows_of(ids), FIELDS, group_rows=30)
    if harm == 1:
        os.truncate(path, path.stat().st_size - 20)
        source.lose(ids, counted=False)
    elif harm == 2:
        group = rng.randrange(3)
        flip(path, pq.read_metadata(path).row_group(group).column(1).data_page_offset - 5)
        source.lose(ids[30 * group :][:30])


def write_tfrecord(source, path, ids, harm, rng):
    records = [framed(example(dict(zip(FIELDS, row, strict=True)))) for row in rows_of(ids)]
    path.write_bytes(b"".join(records))
    if harm:
        at = rng.randint(1, len(ids) - 2)
        flip(path, sum(map(len, records[:at])) + (1 if harm == 1 else 20))  # A length, or a value.
        source.lose([ids[at]], counted=harm == 2)


def snapshot(request, rng, folder):
    source = Source(config_for(folder / "snap", "", "SnapshotInput", FIELDS))
    path = write("ParquetInput", folder / "rows", rows_of(source.ids(700)), FIELDS)
    small = "snapshot { shard_size_mb: 0.01 }"
    write_snapshot(
        config_for(path, small, "ParquetInput", FIELDS | {"age": "STRING"}), folder / "snap"
    )
    flipped, removed = rng.sample(sorted(folder.glob("snap/*.parquet")), 2)
    source.lose(pq.read_table([flipped, removed])["id"].to_pylist())
    flip(flipped, 100)
    source.later = removed.unlink
    return source


def datahub(request, rng, folder):
    hub, schema = LocalHub().start(), {"label": "BIGINT", "id": "BIGINT", "age": "STRING"}
    request.addfinalizer(hub.stop)
    hub.create_topic(*TOPIC, schema, shards=3)
    hub.quirks.cross_protocol = rng.choice([hub.quirks.cross_protocol, "raw"])
    source, types = Source(datahub_jobs.config(hub, fields=FIELDS)), list(schema.values())
    # Expiry is counted in records, so in this shard a record is a row.
    plain, expired = source.ids(200), rng.randint(50, 199)
    for row in rows_of(plain):
        hub.put_batch(*TOPIC, 0, avro_batch(types, [row]))
    source.lose(plain[:expired])
    source.later = lambda: hub.expire(*TOPIC, 0, expired)
    flipped, cut = rng.sample(range(40), 2)
    for number in range(40):
        if number == 20:
            hub.split(*TOPIC, 1)
        ids = source.ids(rng.randint(2, 20))
        data = avro_batch(types, rows_of(ids))
        if number in (flipped, cut):
            data = data[:-9] if number == cut else data[:-1] + bytes([data[-1] ^ 1])
            source.lose(ids, counted=number == flipped)
        hub.put_batch(*TOPIC, rng.choice([s for s in hub.shards(*TOPIC) if s != "0"]), data)
    return source


def kafka(request, rng, folder):
    server = request.getfixturevalue("broker")
    topic = server.create_topic(3)
    block = f'kafka_train_input {{ server: "{server.server}" topic: "{topic}" {NOW} }}'
    source = Source(config_for(None, "", "KafkaInput", FIELDS, block))

    def lines(ids):
        return [",".join(map(str, row)) for row in rows_of(ids)]

    stretches = [source.ids(rng.randint(10, 60)) for _ in range(5)]
    batches = [put_batch(server, topic, lines(ids)) for ids in stretches]
    spoilt, plain, expired = rng.randrange(5), source.ids(200), rng.randint(50, 199)
    server.put(topic, lines(plain), partition=1)
    server.put(topic, lines(source.ids(150)), partition=2)
    source.lose([*stretches[spoilt], *plain[:expired]])
    spoil(server, topic, batches[spoilt], "value")
    source.later = lambda: server.expire(topic, expired, partition=1)
    return source


SOURCES = {
    "csv": files("CSVInput", write_csv, "file_part_mb: 0.001"),
    "parquet": files("ParquetInput", write_parquet, "file_part_mb: 0.001"),
    "tfrecord": files("TFRecordInput", write_tfrecord),
    "rtp": files("RTPInput", lines_of("{};x;{},{}\n"), 'file_part_mb: 0.001 selected_cols: "0,2"'),
    "rtp_v2": files("RTPInputV2", lines_of("label\x03{}\x02id\x03{}\x02age\x03{}\n")),
    "snapshot": snapshot,
    "datahub": datahub,
    "kafka": kafka,
}


def run(config, offset, workers, batches):
    """Each worker takes that many batches. Gives their ids and the checkpoint's offset."""
    ids, offsets = [], []
    for index in range(workers):
        with es.Input.from_config(config, "train", index, workers) as source:
            source.seek(offset)
            ids += column(itertools.islice(source.batches(), batches))
            offsets.append(source.offset)
    return ids, es.merge_offsets(offsets)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.broker] * (k == "kafka")) for k in SOURCES]
)
def test_rows_written_are_trained_filtered_rejected_skipped_or_expired(
    request, tmp_path, kind, seed
):
    rng = random.Random(seed)
    (tmp_path / "data").mkdir()
    source = SOURCES[kind](request, rng, tmp_path / "data")
    config, data = source.config, source.config.data_config
    data.filter.append("id % 5 != 0")
    data.max_bad_record_ratio, data.dead_letter_dir = 0.1, str(tmp_path / "letters")
    harm_before = rng.randint(1, 3)
    trained, offset, has_stopped = [], "{}", False
    for number in range(6):
        if number == harm_before:
            source.later()
        data.batch_size, data.shuffle_buffer_size = rng.randint(1, 16), rng.randint(0, 120)
        data.shuffle, data.shuffle_seed = rng.random() < 0.8, number
        workers, batches = rng.randint(1, 4), rng.randint(0, 6) if number < 5 else None
        try:
            ids, reached = run(config, offset, workers, batches)
        except (DamageError, ExpiredError):
            assert not has_stopped
            has_stopped, data.on_damaged = True, data.SKIP
            if kind in ("datahub", "kafka"):
                stream = getattr(config, f"{kind}_train_input")
                stream.on_expired = "SKIP_TO_OLDEST"
            ids, reached = run(config, offset, workers, batches)
        # Some runs are killed before their checkpoint, and nothing of them counts.
        if not 0 < number < 5 or rng.random() < 0.7:
            trained, offset = trained + ids, reached

    counts, written = totals(offset), set(range(source.written))
    good = {id for id in written if not (is_filtered(id) or is_bad(id))}
    assert has_stopped
    assert len(set(trained)) == len(trained) == counts.trained
    assert good - source.at_risk <= set(trained) <= good
    rejected, filtered = sum(counts.rejected.values()), sum(counts.filtered.values())
    missing = len(written) - counts.trained - filtered - rejected - counts.skipped - counts.expired
    if source.uncountable:
        assert 0 < missing <= len(source.uncountable - set(trained))
        assert counts.damaged_stretches == 1 and counts.damaged_bytes > 0
    else:
        assert missing == counts.damaged_stretches == 0
    letters = [
        (letter["shard"], letter["sequence"], letter["row"])
        for path in tmp_path.glob("letters/*")
        for letter in read_json_lines(path)
    ]
    assert len(set(letters)) == len(letters) >= rejected > 0

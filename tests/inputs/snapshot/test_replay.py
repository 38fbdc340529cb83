import itertools
import json
import os

import pyarrow.parquet as pq
import pytest

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.jobs.snapshot import write_snapshot
from easyrec_stream.testing import check_contract
from tests.support.files import config_for, read, tuples, write
from tests.support.snapshots import FIRST_MS, replay, replay_config

BUFFER = "snapshot { order: BUFFER_SHUFFLE } shuffle_buffer_size: 128"
GLOBAL = "snapshot { order: GLOBAL_SHUFFLE }"
SORTED = 'snapshot { order: SORTED sort_field: "price" }'


@pytest.mark.parametrize("order", [BUFFER, GLOBAL, SORTED])
@pytest.mark.parametrize("command", ["peek", "check", "stats"])
def test_the_commands_that_sample_take_any_order(snapshot, tmp_path, command, order):
    feature = 'feature_configs { input_names: "price" feature_type: RawFeature }'
    (tmp_path / "replay.config").write_text(str(replay_config(snapshot, order, rest=feature)))
    assert main([command, str(tmp_path / "replay.config")]) == 0


def ids(rows):
    return [row[1] for row in rows]


@pytest.mark.parametrize("order", ["snapshot { order: RECORDED }", BUFFER, GLOBAL, SORTED])
def test_the_contract(snapshot, order):
    check_contract(replay_config(snapshot, f"{order} num_epochs: 2"), "id", [*range(600)] * 2)


@pytest.mark.parametrize("order", ["", GLOBAL])
def test_the_contract_on_some_folds(snapshot, order):
    assert main(["split", str(snapshot), "--at", str(FIRST_MS + 250)]) == 0
    config = replay_config(snapshot, f"{order} snapshot {{ train_folds: 1 }}")
    check_contract(config, "id", range(250, 600))


@pytest.mark.parametrize("field", ["price", "user"])
def test_sorted_by_a_field_and_then_as_recorded(topic, snapshot, field):
    settings = f"{SORTED.replace('price', field)} buffer_size_mb: 0.02"
    place = {"user": 2, "price": 3}[field]
    assert replay(snapshot, settings) == sorted(topic.rows, key=lambda row: row[place])


def test_a_buffer_shuffles_nearby_rows_and_a_global_shuffle_all(snapshot):
    near, far = (ids(replay(snapshot, f"{order} shuffle_seed: 1")) for order in (BUFFER, GLOBAL))
    assert sorted(near[:128]) == list(range(128)) != near[:128]
    assert {id // 100 for id in far[:64]} == set(range(6))


@pytest.mark.parametrize("order", [BUFFER, GLOBAL])
def test_the_same_seed_and_worker_count_give_the_same_batches(snapshot, order):
    def batches(seed):
        config = replay_config(snapshot, f"{order} shuffle_seed: {seed}")
        with es.Input.from_config(config, "train", 1, 2) as source:
            return [(tuples(batch.table), batch.offset) for batch in source.batches()]

    assert batches(7) == batches(7)
    assert batches(7)[0][0] != batches(8)[0][0]


def test_the_global_order_does_not_depend_on_memory(snapshot):
    plain = f"{GLOBAL} shuffle_buffer_size: 0"
    assert replay(snapshot, plain) == replay(snapshot, f"{plain} buffer_size_mb: 0.02")


def test_filter_max_records_and_epochs_apply(snapshot):
    rows = replay(snapshot, 'filter: "id < 40" num_epochs: 3 max_records: 100')
    assert ids(rows) == ([*range(40)] * 3)[:100]


def test_some_columns_and_the_origins_can_be_read(snapshot):
    config = replay_config(snapshot, fields={"label": "FLOAT", "ID": "STRING", "_time": "INT64"})
    assert read(config)[0][5] == (0.0, "5", FIRST_MS + 5)


def test_a_null_test_is_refused_unless_it_was_applied_when_writing(topic, hub):
    hub.put("shop", topic.name, [[1, 600, "u", None]], shard="0")
    folder = topic.snapshot(settings='filter: "price is null"')
    assert ids(replay(folder, 'filter: "price is null"')) == [600]
    with pytest.raises(es.StreamError, match="tests for null"):
        replay(folder, 'filter: "id > 0 and user is not null"')


def test_a_position_in_another_order_is_refused(snapshot):
    _, offset = read(replay_config(snapshot, f"{GLOBAL} max_records: 64"))
    source = es.Input.from_config(replay_config(snapshot, f"{GLOBAL} shuffle_seed: 5"))
    with pytest.raises(es.StreamError, match=r"seed 0.*seed 5"):
        source.seek(offset)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def miscount(path):
    """Unlike a flipped bit, this always leaves valid JSON."""
    path.write_text(path.read_text().replace('"rows": ', '"rows": 1', 1))


@pytest.mark.parametrize("order", ["", GLOBAL])
@pytest.mark.parametrize("harm", [flip, os.remove, lambda path: os.truncate(path, 100)])
def test_a_damaged_shard_is_named(snapshot, order, harm):
    harm(snapshot / "part-00001.parquet")
    with pytest.raises(es.StreamError, match=r"part-00001.parquet' is damaged"):
        replay(snapshot, order)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (miscount, r"_manifest\.json' is damaged: its checksum is wrong\."),
        (lambda path: os.truncate(path, 100), r"_manifest\.json is damaged\."),
    ],
)
def test_a_damaged_manifest_is_named(snapshot, harm, message):
    harm(snapshot / "_manifest.json")
    with pytest.raises(es.StreamError, match=message):
        replay(snapshot)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("snapshot { order: SORTED }", "cannot be SORTED without one"),
        (SORTED.replace("price", "prize"), "no column 'prize'. Did you mean 'price'"),
        (f"{SORTED} shuffle: true", "contradicts shuffle: true"),
        ('snapshot { path: "x" }', "SnapshotInput only reads one"),
        ("snapshot { eval_folds: 0 }", "has no split 'default'"),
        ("snapshot { eval_folds: 0 train_folds: 0 }", "which is also in train_folds"),
        (f"{GLOBAL} input_type: ParquetInput", "needs input_type: SnapshotInput"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(snapshot, settings, message):
    with pytest.raises(es.StreamError, match=message):
        replay(snapshot, settings)


def resumed(config, offset):
    with es.Input.from_config(config) as source:
        source.seek(offset)
        return [id for batch in source.batches() for id in batch.table["id"].to_pylist()]


@pytest.mark.parametrize("order", ["", GLOBAL])
def test_a_finished_snapshot_leads_into_its_topic_without_gap_or_overlap(topic, hub, order):
    folder = topic.snapshot(source=f'end_time: "{FIRST_MS + 400}"')
    children = hub.split("shop", topic.name, "2")
    hub.put("shop", topic.name, [[1, 600, "u", 1.0]], shard=children[0])
    rows, offset = read(replay_config(folder, order))
    assert sorted(ids(rows) + resumed(topic.config(), offset)) == list(range(601))


def test_going_live_is_refused_where_it_would_leave_a_gap(topic, snapshot, hub, tmp_path):
    with pytest.raises(es.StreamError, match="has not reached the end of the snapshot"):
        resumed(topic.config(), read(replay_config(snapshot, "max_records: 599"))[1])
    _, offset = read(replay_config(snapshot))
    other = topic.config()
    other.datahub_train_input.topic = "other"
    with pytest.raises(es.StreamError, match="holds positions in snapshot:"):
        resumed(other, offset)
    snapshot.rename(tmp_path / "moved")
    with pytest.raises(es.StreamError, match="Put it back, or set offset_time"):
        resumed(topic.config(), offset)
    topic.put([600])
    topic.snapshot()
    with pytest.raises(es.StreamError, match="an earlier snapshot"):
        resumed(topic.config(), offset)


def test_a_snapshot_that_is_written_anew_between_epochs_stops_the_read(topic):
    folder = topic.snapshot()
    with es.Input.from_config(replay_config(folder, "num_epochs: 0")) as source:
        batches = source.batches()
        next(batches)
        other = topic.snapshot(name="other", settings='filter: "id > 5"')
        (other / "part-00000.parquet").replace(folder / "part-00000.parquet")
        with pytest.raises(es.StreamError, match=r"part-00000\.parquet' is damaged"):
            list(itertools.islice(batches, 1000))


def test_a_default_that_cannot_apply_is_refused(snapshot):
    config = replay_config(snapshot)
    config.data_config.input_fields[3].default_val = "0.0"
    read(config)
    config.data_config.input_fields[3].default_val = "-1"
    with pytest.raises(es.StreamError, match="default_val of 'price' cannot apply"):
        read(config)


def test_lists_that_were_joined_with_another_separator_are_refused(tmp_path):
    tags = """feature_configs { input_names: "user_id" feature_type: TagFeature separator: ";"
        hash_bucket_size: 9 embedding_dim: 2 }"""

    def replay(name, cell, features):
        path = write("ParquetInput", tmp_path / "a", [(1, cell, 2.0)])
        write_snapshot(config_for(path, kind="ParquetInput", rest=features), tmp_path / name)
        return read(config_for(tmp_path / name, kind="SnapshotInput", rest=tags))

    assert replay("same", ["a", "b"], tags)[0] == replay("text", "a;b", "")[0]
    with pytest.raises(es.StreamError, match=r"lists in 'user_id' were joined with '\|'"):
        replay("other", ["a", "b"], "")


def test_columns_match_whatever_their_punctuation_but_not_the_snapshots_own(topic):
    config = replay_config(topic.snapshot())
    [field] = [field for field in config.data_config.input_fields if field.input_name == "id"]
    field.input_name = "I D"
    assert read(config)[0] == topic.rows
    field.input_name = "sequence"
    with pytest.raises(es.StreamError, match="has no column 'sequence'"):
        read(config)


@pytest.mark.parametrize("harm", [flip, os.remove])
@pytest.mark.parametrize("folds", ["", "snapshot { eval_folds: 0 }"])
def test_a_damaged_file_can_be_skipped_and_its_rows_are_counted(snapshot, harm, folds):
    assert main(["split", str(snapshot)]) == 0
    whole, path = ids(replay(snapshot, folds)), snapshot / "part-00001.parquet"
    lost = set(pq.read_table(path)["id"].to_pylist()) & set(whole)
    harm(path)
    with pytest.raises(es.StreamError, match="on_damaged: SKIP"):
        replay(snapshot, folds)
    rows, offset = read(replay_config(snapshot, f"on_damaged: SKIP {folds}"))
    assert ids(rows) == [id for id in whole if id not in lost]
    assert sum(at.get("skipped", 0) for at in json.loads(offset).values()) == len(lost) > 0
    with pytest.raises(es.StreamError, match=r"leave snapshot\.order unset"):
        replay(snapshot, f"on_damaged: SKIP {GLOBAL}")

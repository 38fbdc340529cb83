import json
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.inputs.snapshot.row_settings import fingerprint_of, row_settings_of
from easyrec_stream.inputs.snapshot.sorting import Sorter, merged
from easyrec_stream.jobs.snapshot import write_snapshot
from tests.support.files import config_for, numbered, read, write
from tests.support.shared import ROOT
from tests.support.snapshots import FIRST_MS, age_leases, killed_at, replay, replay_config, row


def manifest(folder):
    return json.loads((folder / "_manifest.json").read_text())


@pytest.mark.parametrize(
    ("compression", "codec"), [("zstd", "ZSTD"), ("gzip", "GZIP"), ("none", "UNCOMPRESSED")]
)
def test_the_files_hold_the_rows_by_time_with_their_origins(topic, compression, codec):
    flags = "--compression", compression, "--shard-size-mb", 0.008, "--writer-buffer-mb", 0.02
    folder = topic.snapshot(*flags, "--writer-threads", 3)
    table = pq.read_table(folder)
    assert table["id"].to_pylist() == list(range(600))
    assert table["_time"].cast(pa.int64()).to_pylist() == list(range(FIRST_MS, FIRST_MS + 600))
    assert table["_shard"][:8].to_pylist() == list("01222220")
    assert table["_sequence"][:8].to_pylist() == [0, 0, 0, 1, 2, 3, 4, 1]
    shards = [shard["file"] for shard in manifest(folder)["shards"]]
    assert len(shards) > 2
    assert sorted(path.name for path in folder.iterdir()) == ["_manifest.json", *shards]
    assert pq.read_metadata(folder / shards[0]).row_group(0).column(0).compression == codec


def test_the_manifest_accounts_for_every_record_and_holds_no_secret(topic, hub, capsys):
    hub.put("shop", topic.name, [[None, 600, "u", 1.0]], shard="0")
    folder = topic.snapshot(settings='filter: "id >= 100"')
    saved = manifest(folder)
    filtered, rejected = {"id >= 100": 100}, {"missing label": 1}
    assert saved["counts"] == {
        "rows": 500,
        "filtered": filtered,
        "rejected": rejected,
        "expired": 0,
        "skipped": 0,
        "damaged_stretches": 0,
        "damaged_bytes": 0,
    }
    assert [saved["start"][shard]["sequence"] for shard in "012"] == [0, 0, 0]
    assert [saved["end"][shard]["sequence"] for shard in "012"] == [87, 86, 428]
    assert "of-ours" not in json.dumps(saved)
    assert "holds 500 rows" in capsys.readouterr().out


def test_several_workers_write_one_snapshot_and_it_counts_only_when_all_have(topic):
    folder = topic.snapshot("--task-index", 1, "--task-num", 4)
    with pytest.raises(es.StreamError, match="is not complete"):
        replay(folder)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda i: write_snapshot(topic.config(), folder, "train", i, 4), [0, 2, 3]))
    assert replay(folder) == topic.rows


@pytest.mark.parametrize(
    ("event", "name"),
    [("open", ".json.tmp"), ("os.rename", "part-00001.parquet"), ("os.rename", "_manifest.json")],
)
def test_kill_9_leaves_nothing_valid_and_the_next_writer_recovers(topic, capsys, event, name):
    command, folder = topic.command("--shard-size-mb", 0.008), topic.folder / "snap"
    assert killed_at(command, event, name) == -signal.SIGKILL
    with pytest.raises(es.StreamError, match="is not complete"):
        replay(folder)
    assert main([*command, "--pending-expiry-secs", "3600"]) == 1
    assert "Another writer is active" in capsys.readouterr().err
    assert age_leases(folder, 61)
    topic.snapshot()
    assert replay(folder) == topic.rows
    assert sorted(path.name for path in folder.iterdir()) == [
        "_manifest.json",
        "part-00000.parquet",
    ]


def test_writing_again_keeps_the_snapshot_and_other_rows_are_refused(topic, snapshot, capsys):
    before = manifest(snapshot)
    topic.put([600])
    topic.snapshot()
    assert "already holds 600 rows" in capsys.readouterr().out
    assert main(topic.command(settings='filter: "id > 5"')) == 1
    assert "it differs in filter" in capsys.readouterr().err
    assert manifest(snapshot) == before


def test_it_needs_an_end_and_a_folder_of_its_own(topic, capsys):
    assert main(topic.command(source="")) == 1
    assert "Give the source an end_time" in capsys.readouterr().err
    assert main(topic.command(name=".")) == 1
    assert "holds other files" in capsys.readouterr().err
    assert len(replay(topic.snapshot(source="", settings="max_records: 10"))) == 10


def test_a_read_of_no_rows_is_a_snapshot_too(topic):
    assert replay(topic.snapshot(settings='filter: "id < 0"'), "num_epochs: 0") == []


def test_files_are_kept_once_and_in_their_order(tmp_path):
    path = write("CSVInput", tmp_path / "a.csv", numbered(0, 900))
    config = config_for(path, "num_epochs: 0 shuffle: true file_part_mb: 0.001")
    write_snapshot(config, tmp_path / "snap")
    assert read(config_for(tmp_path / "snap", kind="SnapshotInput"))[0] == numbered(0, 900)


def test_the_fingerprint_follows_the_rows_and_nothing_else(topic, tmp_path):
    def fingerprint(*arguments):
        return fingerprint_of(row_settings_of(es.Input.from_config(topic.config(*arguments))))

    plain = fingerprint()
    assert fingerprint('prefetch_size: 3 batch_size: 5 shuffle: true separator: ","') == plain
    assert fingerprint("", 'end_time: "now" offset_time: "earliest" security_token: "x"') == plain
    assert fingerprint('filter: "id > 1"') != plain
    assert fingerprint("", 'end_time: "1700000000"') != plain
    assert fingerprint("", 'end_time: "1700000000"') == fingerprint(
        "", 'end_time: "2023-11-14T22:13:20Z"'
    )
    subprocess.run([sys.executable, "-m", "easyrec_stream", *topic.command()], check=True)
    assert manifest(tmp_path / "snap")["fingerprint"] == plain


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.text("abé", max_size=2), max_size=40), max_size=24), st.integers(1, 4000)
)
def test_sorting_is_stable_in_any_amount_of_memory(pieces, memory_bytes):
    def keys(table):
        return [table["key"]]

    rows = []
    with tempfile.TemporaryFile() as file:
        sorter = Sorter(file, keys, memory_bytes)
        for piece in filter(None, pieces):
            rows += [{"key": key, "number": len(rows) + at} for at, key in enumerate(piece)]
            sorter.add(pa.Table.from_pylist(rows[-len(piece) :]))
        run = merged(sorter.runs(), keys, memory_bytes, None, lambda: None)
    with run.file:
        found = [each for table in run.tables() for each in table.to_pylist()]
    assert found == sorted(rows, key=lambda each: each["key"])


def test_the_sample_of_version_1_is_read_and_a_newer_version_is_refused(tmp_path):
    folder = shutil.copytree(ROOT / "tests/samples/snapshot-v1", tmp_path / "snap")
    assert replay(folder) == [row(id) for id in range(12)]
    held_out = read(replay_config(folder, "snapshot { eval_folds: 1 }"), mode="eval")[0]
    assert [each[1] for each in held_out] == [1, 2, 4, 6, 7, 9]
    shuffled = replay(folder, "snapshot { order: GLOBAL_SHUFFLE } shuffle_buffer_size: 0")
    assert [each[1] for each in shuffled] == [5, 0, 1, 7, 6, 10, 4, 2, 11, 3, 9, 8]
    assert fingerprint_of(manifest(folder)["recipe"]) == manifest(folder)["fingerprint"]
    (folder / "_manifest.json").write_text(json.dumps(manifest(folder) | {"version": 2}))
    with pytest.raises(es.StreamError, match=r"version 2.*Upgrade"):
        replay(folder)


def test_the_fingerprint_follows_list_separators_only_where_there_are_lists(tmp_path):
    def fingerprints(path, kind, source=""):
        found = set()
        for separator in ",;":
            tags = f"""feature_configs {{ input_names: "user_id" feature_type: TagFeature
                separator: "{separator}" hash_bucket_size: 9 embedding_dim: 2 }}"""
            with es.Input.from_config(config_for(path, kind=kind, rest=source + tags)) as reader:
                found.add(fingerprint_of(row_settings_of(reader)))
        return len(found)

    for kind, count in ("CSVInput", 1), ("ParquetInput", 2):
        assert fingerprints(write(kind, tmp_path / kind, numbered(0, 1)), kind) == count
    for values, count in ("DELIMITED", 1), ("JSON", 2), ("ARROW", 2):
        source = f'kafka_train_input {{ server: "127.0.0.1:1" topic: "t" value_format: {values} }}'
        assert fingerprints(None, "KafkaInput", source) == count


def test_a_random_sample_of_a_snapshot_can_be_kept(topic, snapshot, tmp_path):
    config = replay_config(snapshot, "snapshot { order: GLOBAL_SHUFFLE } max_records: 50")
    write_snapshot(config, tmp_path / "sample")
    rows = replay(tmp_path / "sample")
    assert len(set(rows) & set(topic.rows)) == 50
    assert rows != topic.rows[:50]


def test_what_a_writer_killed_after_the_manifest_left_is_removed(topic):
    assert killed_at(topic.command(), "shutil.rmtree", "_pending") == -signal.SIGKILL
    assert not (topic.snapshot() / "_pending").exists()


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_finished_workers_lost_rows_are_read_again(topic, capsys, harm):
    folder = topic.snapshot("--task-num", 2)
    harm(next(folder.glob("_pending/*.runs")))
    assert main(topic.command("--task-num", 2, "--task-index", 1)) == 1
    assert f"Delete {str(folder / '_pending')!r}" in capsys.readouterr().err
    shutil.rmtree(folder / "_pending")
    for index in range(2):
        topic.snapshot("--task-num", 2, "--task-index", index)
    assert replay(folder) == topic.rows

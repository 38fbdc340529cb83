import re
import subprocess
import sys
import threading

import pytest

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.localhub import LocalHub
from tests.support import memory
from tests.support.files import config_for, numbered, read, tuples, write
from tests.support.snapshots import FIRST_MS, Topic, age_leases, replay


def through(topic, settings="", **options):
    return topic.config(f'snapshot {{ path: "{topic.folder}/kept" }} {settings}', **options)


def complete(topic):
    return [path.parent for path in topic.folder.glob("kept/*/_manifest.json")]


def rest(source):
    return [row for batch in source.batches() for row in tuples(batch.table)]


def test_the_first_run_saves_and_later_ones_need_no_service(tmp_path):
    with LocalHub() as hub:
        topic = Topic(hub, tmp_path)
        first = through(topic, "shuffle: true shuffle_buffer_size: 200")
        later = through(topic, "batch_size: 7 num_epochs: 0")
        assert sorted(read(first)[0]) == sorted(topic.rows)
    assert read(later)[0] == read(later, mode="eval")[0] == replay(tmp_path / "kept") == topic.rows


def test_other_rows_get_a_snapshot_of_their_own(topic):
    read(through(topic))
    assert len(read(through(topic, 'filter: "id < 10"'))[0]) == 10
    assert sorted(len(replay(folder)) for folder in complete(topic)) == [10, 600]
    with pytest.raises(es.StreamError, match="holds several snapshots"):
        replay(topic.folder / "kept")


def test_a_snapshot_made_by_the_command_is_used(topic):
    topic.snapshot(name="kept")
    topic.put([600])
    assert read(through(topic))[0] == topic.rows
    with pytest.raises(es.StreamError, match="differs in filter"):
        read(through(topic, 'filter: "id < 10"'))


def test_a_snapshot_holds_real_traffic_and_training_samples_its_replay(topic, caplog):
    settings = 'keep_negatives: 0.25 train_filter: "id >= 100" weight_expression: "3"'
    live = read(through(topic, settings))[0]
    assert not complete(topic) and "no snapshot is saved. `easyrec-stream snapshot" in caplog.text
    assert replay(topic.snapshot(name="kept", settings=settings)) == topic.rows
    positives = {(*row, 3) for row in topic.rows[100:] if row[0]}
    for rows in (live, read(through(topic, settings))[0]):
        assert {row for row in rows if row[0]} == positives
        assert 60 < len([row for row in rows if row[-1] == 12]) == len(rows) - len(positives) < 120
    assert read(through(topic, settings), mode="eval")[0] == [(*row, 3) for row in topic.rows]


def test_workers_save_together(topic):
    for index in range(4):
        assert not complete(topic)
        read(through(topic), task_index=index, task_num=4)
    assert replay(topic.folder / "kept") == topic.rows


@pytest.mark.parametrize("workers", [1, 2])
def test_a_second_writer_reads_through_without_writing(topic, caplog, workers):
    with es.Input.from_config(through(topic)) as first:
        rows = tuples(next(first.batches()).table)
        shares = [read(through(topic), task_index=i, task_num=workers)[0] for i in range(workers)]
        assert sorted(row for share in shares for row in share) == sorted(topic.rows)
        assert "reads the source without saving" in caplog.text
        assert not complete(topic)
        assert sorted(rows + rest(first)) == sorted(topic.rows)
    assert replay(topic.folder / "kept") == topic.rows


def test_a_writer_that_stood_still_is_replaced_and_spoils_nothing(topic, caplog):
    with es.Input.from_config(through(topic)) as first:
        rows = tuples(next(first.batches()).table)
        read(through(topic, "snapshot { pending_expiry_secs: 0.000001 }"))
        assert len(rows + rest(first)) == 600
    assert "took over" in caplog.text
    assert replay(topic.folder / "kept") == topic.rows


def test_a_living_writer_renews_its_lease(topic):
    with es.Input.from_config(through(topic, "snapshot { pending_expiry_secs: 0.04 }")) as source:
        next(source.batches())
        [lease] = age_leases(topic.folder, 3600)
        oldest = lease.stat().st_mtime
        for _ in range(6000):
            if lease.stat().st_mtime > oldest or threading.Event().wait(0.01):
                break
        assert lease.stat().st_mtime > oldest


def test_a_stopped_run_saves_nothing_and_resumes_exactly_whatever_is_saved_meanwhile(topic):
    with es.Input.from_config(through(topic, "shuffle: true")) as source:
        batch = next(source.batches())
    assert not [path for path in topic.folder.rglob("*") if path.is_file()]
    for snapshots in 0, 1:
        with es.Input.from_config(through(topic)) as source:
            source.seek(batch.offset)
            assert sorted(tuples(batch.table) + rest(source)) == sorted(topic.rows)
        assert len(complete(topic)) == snapshots
        read(through(topic))


def test_a_position_that_is_still_the_start_saves_and_a_later_one_does_not(topic):
    later = f'offset_time: "{FIRST_MS + 100}" end_time: "now"'
    for pinned, snapshots in (topic.config(source=later), 0), (topic.config(), 1):
        with es.Input.from_config(pinned) as other, es.Input.from_config(through(topic)) as source:
            source.seek(other.offset)
            rest(source)
        assert len(complete(topic)) == snapshots
    assert replay(topic.folder / "kept") == topic.rows


def test_closing_in_mid_iteration_does_not_complete_it(topic):
    source = es.Input.from_config(through(topic))
    for _ in source.batches():
        source.close()
    assert not complete(topic)


def test_a_replay_resumes_in_the_snapshot(topic, hub):
    read(through(topic))
    rows, offset = read(through(topic, "max_records: 100"))
    requests = hub.requests.total()
    with es.Input.from_config(through(topic)) as source:
        source.seek(offset)
        assert rows + rest(source) == topic.rows
    assert hub.requests.total() == requests


def test_a_dropped_remainder_is_saved_but_a_run_cut_short_is_not(topic, caplog):
    assert len(read(through(topic, "max_records: 100"))[0]) == 100
    assert "With max_records no snapshot is saved" in caplog.text
    assert len(read(through(topic, "drop_remainder: true"))[0]) == 576
    assert replay(topic.folder / "kept") == topic.rows


def test_an_input_without_an_end_is_refused(topic):
    with pytest.raises(es.StreamError, match="needs an input that ends"):
        read(through(topic, source=""))


def test_a_changed_file_is_not_served_from_its_old_snapshot(tmp_path):
    config = config_for(tmp_path / "a.csv", f'snapshot {{ path: "{tmp_path}/kept" }}')
    for size in 5, 6:
        write("CSVInput", tmp_path / "a.csv", numbered(0, size))
        assert read(config)[0] == read(config)[0] == numbered(0, size)
    assert len(list(tmp_path.glob("kept/*/_manifest.json"))) == 2


def test_an_iteration_that_a_seek_ended_does_not_complete_it(topic):
    with es.Input.from_config(through(topic)) as source:
        start, ended = source.offset, source.batches()
        next(ended)
        source.seek(start)
        rows = tuples(next(source.batches()).table)
        assert not list(ended)
        assert not complete(topic)
        assert sorted(rows + rest(source)) == sorted(topic.rows)
    assert replay(topic.folder / "kept") == topic.rows


def test_an_iteration_that_the_interpreters_exit_ended_does_not_complete_it(topic):
    # The handler stands for a thread that is still drawing batches, as tf.data's do.
    code = """import atexit, sys
atexit.register(lambda: list(batches))
import easyrec_stream as es
batches = es.Input.from_config(es.parse_config(sys.argv[1])).batches()
next(batches)"""
    subprocess.run([sys.executable, "-c", code, str(through(topic))], check=True, timeout=240)
    assert not [path for path in topic.folder.rglob("*") if path.is_file()]


def test_the_command_that_the_warning_names_makes_the_snapshot(topic, hub, caplog):
    config = through(topic, "max_records: 100")
    read(config)
    (topic.folder / "job.config").write_text(str(config))
    command = re.search("`easyrec-stream (.*)`", caplog.text)[1]
    assert main(command.replace("CONFIG", str(topic.folder / "job.config")).split()) == 0
    requests = hub.requests.total()
    assert read(config)[0] == topic.rows[:100]
    assert hub.requests.total() == requests


def test_an_adapter_can_open_the_input_again_where_it_stands(topic):
    for _ in "while it saves", "while it replays":
        with es.Input.from_config(through(topic)) as source:
            assert source.known_offset() is None
            rows = tuples(next(source.batches()).table)
            with source.reader_class.from_config(source.config) as again:
                again.seek(source.known_offset())
                assert again.known_offset() is not None
                assert sorted(rows + rest(again)) == sorted(topic.rows)
            rest(source)
        assert len(complete(topic)) == 1


def test_a_snapshot_that_was_written_past_damage_does_not_pass_for_its_source(tmp_path, caplog):
    topic = memory.Topic()
    topic.fill(0, 20)
    topic.close().logs["0"].damaged = range(5, 10)
    saving = f'snapshot {{ path: "{tmp_path}" }}'
    for _ in range(2):
        with topic.open(f"{saving} on_damaged: SKIP") as source:
            assert len(memory.column(source.batches())) == 15
    assert "The snapshot lacks rows of its source: 5 skipped." in caplog.text
    with pytest.raises(es.StreamError, match="lacks rows that were damaged"):
        topic.open(saving)

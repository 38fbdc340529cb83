"""Files that move, vanish or are never committed, on a disk and in object storage alike."""

import json
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

import easyrec_stream as es
from easyrec_stream.positions.offsets import Offset
from tests.support.files import FIELDS, KINDS, config_for, numbered, read, totals, tuples, write
from tests.support.object_store import minio  # noqa: F401
from tests.support.offsets import parse_offset

FOLLOWING = "follow_files: true follow_settle_secs: 0 flush_secs: 0.01"


class Disk:
    settings = ""

    def __init__(self, tmp_path):
        self.root, self._scratch = f"{tmp_path}/in", tmp_path / "scratch"
        os.mkdir(self.root)

    def put(self, name, rows, kind="CSVInput"):
        self.put_bytes(name, write(kind, self._scratch, rows).read_bytes())

    def put_bytes(self, name, content):
        self._scratch.write_bytes(content)
        os.replace(self._scratch, self._place(name))

    def move(self, old, new):
        os.rename(f"{self.root}/{old}", self._place(new))

    def delete(self, name):
        os.remove(f"{self.root}/{name}")

    def config(self, settings="", kind="CSVInput", below="", fields=FIELDS):
        return config_for(self.root + below, f"{settings} {self.settings}", kind, fields)

    def _place(self, name):
        os.makedirs(os.path.dirname(path := f"{self.root}/{name}"), exist_ok=True)
        return path


class Bucket(Disk):
    def __init__(self, tmp_path, server):
        super().__init__(tmp_path)
        self._server, self._key = server, f"{server.create_bucket()}/in"
        self.root, self.settings = f"s3://{self._key}", server.settings()

    def put_bytes(self, name, content):
        self._server.put(f"{self._key}/{name}", content)

    def move(self, old, new):
        self._server.client.move(f"{self._key}/{old}", f"{self._key}/{new}")

    def delete(self, name):
        self._server.client.delete_file(f"{self._key}/{name}")


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr("easyrec_stream.stream.fetch.LIST_EVERY_SECS", 0.02)
    if request.param == "disk":
        return Disk(tmp_path)
    return Bucket(tmp_path, request.getfixturevalue("minio"))


class Job:
    """Workers that go on from `offset`."""

    def __init__(self, config, offset="{}", workers=1):
        self._stack = ExitStack()
        self.sources = [es.Input.from_config(config, "train", i, workers) for i in range(workers)]
        for source in self.sources:
            self._stack.enter_context(source).seek(offset)
            assert source.offset

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def offset(self):
        return es.merge_offsets(source.offset for source in self.sources)

    def take(self, count, until=lambda offset: True):
        """At least `count` rows, sorted. The workers take turns, a batch at a time."""
        rows, deadline = [], time.monotonic() + 60
        streams = [source.batches(idle_secs=0.02) for source in self.sources]
        while len(rows) < count or not until(self.offset):
            assert time.monotonic() < deadline
            batches = [next(stream, None) for stream in streams]
            rows += [row for batch in batches if batch for row in tuples(batch.table)]
        return sorted(rows)

    def rest(self):
        """All that the files hold by now and that has not been handed over."""
        ids = {shard.id for shard in self.sources[0].list_shards()}

        def is_done(offset):
            return ids <= {id for id, at in parse_offset(offset).items() if at.closed or at.epoch}

        return self.take(0, is_done)


def rows(start, stop):
    return sorted(numbered(start, stop))


@pytest.mark.parametrize("workers", [2, 3])
def test_a_folder_that_is_empty_at_a_restart_repeats_nothing(folder, workers):
    for file in range(8):
        folder.put(f"{file}.json", numbered(10 * file, 10 * file + 10), "JSONLinesInput")
    config = folder.config(FOLLOWING, "JSONLinesInput")
    with Job(config) as job:
        seen, offset = job.take(1), job.offset
    for file in range(8):
        folder.move(f"{file}.json", f".away/{file}.json")
    config.data_config.follow_settle_secs = 600
    with Job(config, offset, workers) as job:
        for file in range(8):
            folder.move(f".away/{file}.json", f"{file}.json")
        assert sorted(seen + job.rest()) == rows(0, 80)
        assert totals(job.offset).trained == 80


@pytest.mark.parametrize("settings", [FOLLOWING, ""])
@pytest.mark.parametrize(
    ("kind", "new"), list(zip(KINDS, ["done/a", "a.done", "z/a-read", "0/a"], strict=True))
)
def test_a_file_that_is_moved_between_runs_keeps_its_position(folder, settings, kind, new):
    folder.put("a", numbered(0, 400), kind)
    config = folder.config(f"{settings} file_part_mb: 0.002", kind)
    with Job(config) as job:
        seen, offset = job.take(100), job.offset
    folder.move("a", new)
    with Job(config, offset, 2) as job:
        assert sorted(seen + job.rest()) == rows(0, 400)
        offset = job.offset
    folder.move(new, "archive/a")
    folder.put("c", numbered(400, 410), kind)
    with Job(config, offset, 3) as job:
        assert job.rest() == rows(400, 410)
        assert totals(job.offset).trained == 410


def test_files_that_are_moved_while_workers_follow_them_are_read_once(folder):
    for file in range(6):
        folder.put(f"{file}.csv", numbered(10 * file, 10 * file + 10))
    with Job(folder.config(f"{FOLLOWING} follow_settle_secs: 0.5"), workers=2) as job:
        seen = job.take(60)
        for file in range(6):
            folder.move(f"{file}.csv", f"done/{file}.csv")
        folder.put("6.csv", numbered(60, 70))
        assert sorted(seen + job.take(10) + job.rest()) == rows(0, 70)


def test_a_file_that_is_moved_between_epochs_is_read_in_each(folder):
    folder.put("a", numbered(0, 100))
    with Job(folder.config("num_epochs: 2")) as job:
        folder.move("a", "done/a")
        assert job.take(200) == sorted(numbered(0, 100) * 2)


def test_a_move_is_recognised_from_a_position_of_an_earlier_release(folder):
    folder.put("a", numbered(0, 10))
    positions = parse_offset(read(folder.config())[1])
    folder.move("a", "done/b")
    with Job(folder.config(), Offset({"a": replace(positions["a"], token=None)}).text) as job:
        assert job.rest() == []


def test_a_move_by_copying_is_recognised(tmp_path):
    (disk := Disk(tmp_path)).put("a", numbered(0, 10))
    os.utime(f"{disk.root}/a", (0, 0))
    offset = read(disk.config())[1]
    os.mkdir(f"{disk.root}/done")
    shutil.move(shutil.copyfile(f"{disk.root}/a", tmp_path / "a"), f"{disk.root}/done")
    disk.delete("a")
    with Job(disk.config(), offset) as job:
        assert job.rest() == []


@pytest.mark.parametrize("settings", [FOLLOWING, ""])
def test_files_with_equal_content_are_each_read(folder, settings):
    folder.put("b", numbered(0, 10))
    folder.put("c", numbered(0, 10))
    with Job(folder.config(settings)) as job:
        assert job.rest() == sorted(numbered(0, 10) * 2)
        offset = job.offset
    folder.move("b", "done/b")
    folder.put("a", numbered(0, 10))
    with Job(folder.config(settings), offset, 2) as job:
        assert job.rest() == rows(0, 10)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("country=de/a", "country=fr/a"),
        ("2026-03-01/part-0", "2026-03-02/part-0"),
        ("part-3fa85f64-beef-4562.csv", "part-c9bf9e57-1685-4c89.csv"),
    ],
)
def test_the_equal_of_a_deleted_file_is_read_if_it_is_the_next_of_a_series(folder, old, new):
    folder.put(old, numbered(0, 10))
    offset = read(folder.config())[1]
    folder.delete(old)
    time.sleep(0.02)  # The new file must not get the old one's time.
    folder.put(new, numbered(0, 10))
    with Job(folder.config(), offset) as job:
        assert job.rest() == rows(0, 10)


def test_a_file_may_get_any_name_but_an_object_must_say_whether_it_is_new(folder):
    folder.put("monday", numbered(0, 10))
    offset = read(folder.config())[1]
    folder.move("monday", "tuesday")
    if isinstance(folder, Bucket):
        with pytest.raises(es.StreamError, match="same content as 'monday', which is gone"):
            Job(folder.config(), offset)
        folder.put("monday", numbered(0, 10))
    with Job(folder.config(), offset) as job:
        assert job.rest() == (rows(0, 10) if isinstance(folder, Bucket) else [])


def large_file(edited=False):
    """The edit lies between the samples of the file's fingerprint."""
    lines = [f"0,{number:0200},1\n" for number in range(3000)]
    lines[130] = lines[130].replace("0,", "1,", 1) if edited else lines[130]
    return "".join(lines).encode()


@pytest.mark.parametrize("settings", ["", "file_part_mb: 0.1"])
def test_an_edit_that_keeps_a_large_files_size_is_seen_and_a_copy_is_accepted(folder, settings):
    folder.put_bytes("a", large_file())
    config = folder.config(f"{settings} batch_size: 1000")
    with Job(config) as job:
        seen, offset = job.take(1), job.offset
    folder.put_bytes("a", large_file(edited=True))
    with pytest.raises(es.StreamError, match="has changed since its position was saved"):
        Job(config, offset)
    folder.put_bytes("a", large_file())
    with Job(config, offset) as job:
        assert len(set(seen + job.rest())) == totals(job.offset).trained == 3000


def test_such_an_edit_is_seen_while_the_folder_is_followed(folder):
    folder.put_bytes("a", large_file())
    with Job(folder.config(f"{FOLLOWING} batch_size: 1000")) as job:
        job.take(3000)
        time.sleep(1)  # An object's time is in seconds.
        folder.put_bytes("a", large_file(edited=True))
        with pytest.raises(es.StreamError, match="changed while it was in use"):
            job.take(1)


def test_the_equal_of_a_deleted_file_is_read_if_it_was_written_later(tmp_path):
    (disk := Disk(tmp_path)).put("a", numbered(0, 10))
    os.utime(f"{disk.root}/a", (0, 0))
    offset = read(disk.config())[1]
    disk.delete("a")
    disk.put("b", numbered(0, 10))
    with Job(disk.config(), offset) as job:
        assert job.rest() == rows(0, 10)


def test_a_folder_that_was_read_once_and_is_then_followed_repeats_nothing(folder):
    folder.put("a", numbered(0, 10))
    offset = read(folder.config())[1]
    folder.put("b", numbered(10, 20))
    with Job(folder.config(FOLLOWING), offset) as job:
        assert job.take(10) + job.rest() == rows(10, 20)


@pytest.mark.parametrize("kind", ["CSVInput", "ParquetInput"])
@pytest.mark.parametrize("settings", [FOLLOWING, ""])
def test_a_file_deleted_before_its_end_stops_the_job_or_is_counted(folder, kind, settings):
    folder.put("a", numbered(0, 200), kind)
    folder.put("b", numbered(200, 210), kind)
    with Job(folder.config(settings, kind)) as job:
        trained = len(job.take(1)) + 10
        offset = job.offset
    folder.delete("a")
    with (
        Job(folder.config(settings, kind), offset) as job,
        pytest.raises(es.StreamError, match=r"file a is gone.*on_damaged: SKIP"),
    ):
        job.rest()
    with Job(folder.config(f"{settings} on_damaged: SKIP", kind), offset, 2) as job:
        assert job.rest() == rows(200, 210)
        offset = job.offset
    with Job(folder.config(settings, kind), offset) as job:
        assert job.rest() == []
        counts = totals(job.offset)
    size = int(parse_offset(offset)["a"].fingerprint.partition("-")[0])
    assert (counts.trained, counts.damaged_stretches, counts.damaged_bytes) == (trained, 1, size)


def test_a_followed_file_deleted_while_the_job_runs_is_counted(folder):
    folder.put("a", numbered(0, 10))
    folder.put("b", numbered(10, 20))
    with Job(folder.config(f"{FOLLOWING} on_damaged: SKIP")) as job:
        folder.delete("a")
        assert job.take(10, lambda offset: totals(offset).damaged_stretches) == rows(10, 20)


def test_a_file_deleted_with_an_epoch_left_stops_the_job(folder):
    folder.put("a", numbered(0, 10))
    folder.put("b", numbered(10, 20))
    offset = read(folder.config())[1]
    folder.delete("a")
    config = folder.config("num_epochs: 2")
    with Job(config, offset) as job, pytest.raises(es.StreamError, match="file a is gone"):
        job.take(20)


@pytest.mark.parametrize("below", ["", "/*/*", "/**"])
def test_a_partition_column_may_begin_with_an_underscore(folder, below):
    folder.put("_hour=08/a", numbered(0, 1))
    for name in "_temporary/_hour=09/a", "_hour=08/_SUCCESS", "_tmp.hour=09/a", "._hour=08/a":
        folder.put(name, numbered(1, 2))
    config = folder.config(below=below, fields=FIELDS | {"_hour": "INT32"})
    assert read(config)[0] == [(*numbered(0, 1)[0], 8)]


def commit(folder, batch, *names):
    entries = [{"path": f"hdfs://elsewhere/{name}", "action": "add"} for name in names]
    text = "\n".join(["v1", *map(json.dumps, entries)])
    folder.put_bytes(f"out/_spark_metadata/{batch}", text.encode())


@pytest.mark.parametrize("below", ["", "/out", "/out/dt=1", "/out/*/*.csv"])
def test_a_spark_stream_is_read_by_its_log(folder, below):
    for number, name in enumerate(["a.csv", "b c.csv", "d.csv", "orphan.csv"]):
        folder.put(f"out/dt=1/{name}", numbered(number, number + 1))
    commit(folder, "8", "dt=1/a.csv")
    commit(folder, "9.compact", "dt=1/a.csv", "dt=1/b%20c.csv")
    commit(folder, "10", "dt=1/d.csv")
    commit(folder, ".11.uuid.tmp", "dt=1/orphan.csv")
    assert read(folder.config(below=below))[0] == numbered(0, 3)


def test_a_followed_spark_stream_gives_a_file_once_it_is_committed(folder):
    commit(folder, "0")
    folder.put("out/failed", numbered(0, 10))
    folder.put("plain", numbered(10, 20))
    with Job(folder.config(FOLLOWING)) as job:
        assert job.rest() == rows(10, 20)
        folder.put("out/again", numbered(0, 10))
        commit(folder, "1", "again")
        assert job.rest() == rows(0, 10)


@pytest.mark.parametrize(
    ("batch", "text", "message"),
    [("2", b"v1", "lacks batch 1"), ("1", b"v2", "begin with v1"), ("1", b'v1\n{"pa', "Restore")],
)
def test_a_damaged_spark_log_is_refused(folder, batch, text, message):
    folder.put("out/a", numbered(0, 1))
    commit(folder, "0", "a")
    folder.put_bytes(f"out/_spark_metadata/{batch}", text)
    with pytest.raises(es.StreamError, match=message):
        read(folder.config())

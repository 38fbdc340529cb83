"""What is kept on disk, and the `serve` command."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
import requests
from datahub.models import TupleRecord

from easyrec_stream.errors import StreamError
from easyrec_stream.localhub import LocalHub
from tests.support.sdk import TOPIC, fetch, oldest_ids, oldest_records, sdk, seek
from tests.support.shared import ROOT

SHARD = "projects/shop/clicks/0"


@contextmanager
def serve(folder, *flags):
    command = [sys.executable, "-m", "easyrec_stream", "serve", "--data-dir", folder, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags], **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def folder(tmp_path):
    """Holds the ids 0 to 9 in one shard."""
    with LocalHub(tmp_path) as hub:
        hub.create_topic(*TOPIC, {"id": "BIGINT"})
        hub.put(*TOPIC, [[n] for n in range(10)])
    return tmp_path


def test_a_version_1_folder_opens(tmp_path):
    shutil.copytree(ROOT / "tests/samples/localhub-v1", tmp_path / "hub")
    with LocalHub(tmp_path / "hub", clock=lambda: 1_700_000_100) as hub:
        client = sdk(hub)
        assert hub.shards(*TOPIC) == ["1", "2"]
        found = [(each.sequence, each.system_time, each.values) for each in oldest_records(client)]
        assert found == [(2, 1_700_000_000_000, (2, "点击")), (3, 1_700_000_000_000, (None, "d"))]
        assert [each.values for each in oldest_records(sdk(hub, "BATCH"), "1")] == [(4, "e")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("hub.json", json.dumps({"version": 2}), "format version 2.*Upgrade"),
        ("hub.json", "{", "hub.json is damaged"),
        ("projects/shop/clicks/topic.json", "{}", "topic.json is damaged"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(StreamError, match=message):
        LocalHub(folder).start()


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StreamError, match="holds other files"):
        LocalHub(tmp_path).start()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("torn", ["0.log", "0.index"])
def test_a_half_written_record_is_dropped(folder, torn):
    path = folder / SHARD / torn
    path.write_bytes(path.read_bytes()[:-5])
    with LocalHub(folder) as hub:
        hub.put(*TOPIC, [[99]])
        found = [(each.sequence, each.values[0]) for each in oldest_records(sdk(hub))]
    assert found == [*zip(range(9), range(9), strict=True), (9, 99)]


def test_expiry_frees_the_disk_and_keeps_the_sequences(folder):
    size = (folder / SHARD / "0.log").stat().st_size
    with LocalHub(folder) as hub:
        client = sdk(hub)
        hub.expire(*TOPIC, before=8)
        hub.stop()
        hub.start().put(*TOPIC, [[10]])
        assert [(each.sequence, *each.values) for each in oldest_records(client)] == [
            (n, n) for n in (8, 9, 10)
        ]
    assert sum(path.stat().st_size for path in (folder / SHARD).glob("*.log")) < size / 2


def test_many_shards_hold_no_files_open(hub):
    before = psutil.Process().num_fds()
    hub.create_topic("shop", "wide", {"id": "BIGINT"}, shards=256)
    hub.put("shop", "wide", [[n] for n in range(512)])
    assert psutil.Process().num_fds() <= before
    assert oldest_ids(sdk(hub), "255", ("shop", "wide")) == [255, 511]


def test_acknowledged_records_outlive_kill_9(folder):
    with serve(folder) as (process, endpoint):
        client, acknowledged = sdk(endpoint), 10
        schema = client.get_topic(*TOPIC).record_schema
        with pytest.raises(requests.RequestException):
            while True:
                record = TupleRecord(schema=schema, values=[acknowledged])
                client.put_records_by_shard(*TOPIC, "0", [record])
                acknowledged += 1
                if acknowledged == 50:
                    threading.Timer(0.01, process.kill).start()
    with serve(folder, "--delay-ms", "1") as (process, endpoint):
        client = sdk(endpoint)
        ids, reply = [], fetch(client, seek(client, "OLDEST").cursor)
        while reply.records:
            ids += [record.values[0] for record in reply.records]
            reply = fetch(client, reply.next_cursor)
        assert ids in (list(range(acknowledged)), list(range(acknowledged + 1)))

        with serve(folder) as (second, _):
            assert second.wait() == 1
            assert second.stderr.read().startswith("error: Another server is using")
        process.terminate()
        assert process.wait() == 0

"""Cursors, the ends of shards, expiry, and each switchable answer."""

import io
import struct

import fastavro
import pytest
import requests
import zstandard
from datahub import exceptions
from datahub.models import BlobRecord, FieldType, RecordSchema, TupleRecord

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.datahub import wire
from easyrec_stream.localhub import HubError, LocalHub
from easyrec_stream.protos import datahub_pb2 as pb
from tests.support.sdk import TOPIC, fetch, oldest_ids, oldest_records, sdk, seek, signed

SHARD = "/projects/shop/topics/clicks/shards/0"
DAY = 86_400


@pytest.fixture
def client(hub):
    """Shard 0 has the ids 0 to 4, at 1,000, 2,000, ... milliseconds. Shard 1 is empty."""
    hub.put(*TOPIC, [[n, "x"] for n in range(5)], shard=0, time_ms=range(1000, 6000, 1000))
    return sdk(hub)


def ids(reply):
    return [record.values[0] for record in reply.records]


def listed(client):
    return [shard.shard_id for shard in client.list_shard(*TOPIC).shards]


def raw_read(hub, encoding="identity"):
    body = wire.frame(pb.ReadRequest(cursor="3" + "0" * 31, limit=1000).SerializeToString())
    headers = {
        "Content-Type": "application/x-protobuf",
        "x-datahub-request-action": "sub",
        "Accept-Encoding": encoding,
    }
    return requests.Session().send(signed(hub, "POST", SHARD, body, headers), stream=True)


def read_reply(hub):
    return pb.ReadReply.FromString(wire.unframe(raw_read(hub).content))


@pytest.mark.parametrize(
    ("kind", "value", "sequence"),
    [
        ("OLDEST", -1, 0),
        ("LATEST", -1, 4),
        ("SEQUENCE", 2, 2),
        ("SEQUENCE", 5, 5),
        ("SYSTEM_TIME", 1, 0),
        ("SYSTEM_TIME", 3000, 2),
        ("SYSTEM_TIME", 3001, 3),
        ("SYSTEM_TIME", 9000, 5),
    ],
)
def test_a_cursor_reads_from_its_record(client, kind, value, sequence):
    found = seek(client, kind, value)
    assert (found.sequence, found.record_time) == (sequence, min(sequence + 1, 5) * 1000)
    assert ids(fetch(client, found.cursor)) == list(range(sequence, 5))


@pytest.mark.parametrize(("kind", "value"), [("SEQUENCE", 6), ("SYSTEM_TIME", 4 * 10**12)])
def test_a_cursor_beyond_the_end_is_refused(client, kind, value):
    with pytest.raises(exceptions.SeekOutOfRangeException):
        seek(client, kind, value)


def test_the_cursor_of_an_empty_shard_reads_what_comes_later(hub, client):
    cursor = seek(client, "OLDEST", shard="1").cursor
    idle = fetch(client, cursor, shard="1")
    assert (cursor, idle.next_cursor, idle.records) == ("3" + "0" * 31, cursor, [])
    hub.put(*TOPIC, [[7, "x"]], shard=1)
    assert ids(fetch(client, cursor, shard="1")) == [7]


def test_a_closed_shard_is_served_to_its_end_marker(hub, client):
    hub.split(*TOPIC, 0)
    first = fetch(client, seek(client, "OLDEST").cursor, limit=3)
    rest = fetch(client, first.next_cursor)
    assert (ids(first), ids(rest), rest.start_seq) == ([0, 1, 2], [3, 4], 3)
    with pytest.raises(exceptions.ShardSealedException):
        fetch(client, rest.next_cursor)


def test_expired_records_are_out_of_reach(hub, client):
    old = seek(client, "OLDEST").cursor
    hub.expire(*TOPIC, 0, before=3)
    assert oldest_ids(client) == [3, 4]
    assert seek(client, "SYSTEM_TIME", 1).sequence == 3
    with pytest.raises(exceptions.SeekOutOfRangeException):
        seek(client, "SEQUENCE", 2)
    for cursor in (old, "nonsense"):
        with pytest.raises(exceptions.InvalidCursorException):
            fetch(client, cursor)


def test_the_lifecycle_drops_records_and_closed_shards():
    now = [1.7e9]
    with LocalHub(clock=lambda: now[0]) as hub:
        client = sdk(hub)
        hub.create_topic(*TOPIC, {"id": "BIGINT"}, shards=2, lifecycle_days=1)
        hub.put(*TOPIC, [[0], [1]])
        hub.split(*TOPIC, 1)
        now[0] += DAY - 60
        hub.put(*TOPIC, [[2]], shard=0)
        assert (oldest_ids(client), listed(client)) == ([0, 2], ["0", "1", "2", "3"])
        now[0] += 120
        assert (oldest_ids(client), listed(client)) == ([2], ["0", "2", "3"])

        hub.quirks.cursor_life_secs = 30
        cursor = seek(client, "OLDEST").cursor
        assert ids(fetch(client, cursor)) == [2]
        now[0] += 31
        with pytest.raises(exceptions.InvalidCursorException):
            fetch(client, cursor)


@pytest.mark.parametrize("code", ["NoSuchShard", "InvalidShardOperation"])
def test_a_closed_shard_can_vanish(hub, client, code):
    hub.quirks.vanished_error = code
    hub.split(*TOPIC, 0)
    hub.expire(*TOPIC, vanish=True)
    assert listed(client) == ["1", "2", "3"]
    with pytest.raises(exceptions.DatahubException, match=code):
        seek(client, "OLDEST")


@pytest.mark.parametrize(
    ("quirk", "request_", "answers"),
    [
        ("latest_when_empty", ("LATEST",), {"next": 5, "last": 4, "error": "SeekOutOfRange"}),
        ("oldest_when_expired", ("OLDEST",), {"next": 5, "last": 4, "error": "SeekOutOfRange"}),
        ("time_after_end", ("SYSTEM_TIME", 9000), {"last": 4, "zero": 0, "minus_one": -1}),
        ("sequence_at_end", ("SEQUENCE", 5), {"cursor": 5, "error": "SeekOutOfRange"}),
        (
            "closed_end",
            ("SEQUENCE", 5),
            {"cursor": 5, "sealed": "InvalidShardOperation", "error": "SeekOutOfRange"},
        ),
    ],
)
def test_each_answer_at_the_end_of_a_shard(hub, client, quirk, request_, answers):
    hub.expire(*TOPIC)
    if quirk == "closed_end":
        hub.split(*TOPIC, 0)
    found = {}
    for answer in answers:
        setattr(hub.quirks, quirk, answer)
        try:
            found[answer] = seek(client, *request_).sequence
        except exceptions.DatahubException as error:
            found[answer] = error.error_code
    assert found == answers


def test_reads_can_be_short(hub, client):
    cursor = seek(client, "OLDEST").cursor
    with pytest.raises(exceptions.InvalidParameterException):
        fetch(client, cursor, limit=1001)
    hub.quirks.over_limit, hub.quirks.max_read_records = "clamp", 2
    assert ids(fetch(client, cursor, limit=1001)) == [0, 1]
    hub.quirks.max_read_bytes = 1
    assert ids(fetch(client, cursor)) == [0]


def test_the_latest_sequence_can_be_left_out(hub, client):
    reply = read_reply(hub)
    assert (reply.latest_sequence, reply.latest_time) == (4, 5000)
    hub.quirks.report_latest = False
    assert not read_reply(hub).HasField("latest_sequence")


def test_replies_come_in_zstd_too(hub, client):
    reply = raw_read(hub, "zstd")
    assert reply.headers["Content-Encoding"] == "zstd"
    body = zstandard.decompress(reply.raw.read(decode_content=False))
    assert pb.ReadReply.FromString(wire.unframe(body)).count == 5


def test_a_wrong_quirk_is_refused(hub):
    with pytest.raises(ConfigError, match="Did you mean 'closed_end'"):
        hub.quirks.close_end = "sealed"
    with pytest.raises(ConfigError, match="one of"):
        hub.quirks.closed_end = "seal"


def test_malformed_records_are_stored_only_on_request(hub):
    rows = [["one", b"\xff"], [None, ""], [1], [1, "x" * 200, 3]]
    with pytest.raises(HubError, match="MalformedRecord"):
        hub.put(*TOPIC, rows, shard=0)
    hub.put(*TOPIC, rows, shard=0, check=False)
    assert [
        [field.value if field.HasField("value") else None for field in record.data.fields]
        for record in read_reply(hub).records
    ] == [[b"one", b"\xff"], [None, b""], [b"1"], [b"1", b"x" * 200, b"3"]]


def test_rows_go_to_the_active_shards_in_turn(hub):
    hub.put(*TOPIC, [[n, "x"] for n in range(3)])
    hub.put(*TOPIC, [[n, "x"] for n in range(3, 6)])
    assert [oldest_ids(sdk(hub), shard) for shard in "01"] == [[0, 2, 4], [1, 3, 5]]


def test_reading_across_protocols(hub):
    topic, batch_client = ("shop", "mixed"), sdk(hub, "BATCH")
    types = {"id": "INTEGER", "text": "STRING", "price": "FLOAT", "seen": "BOOLEAN"}
    hub.create_topic(*topic, types)
    schema = RecordSchema.from_lists(list(types), [FieldType[kind] for kind in types.values()])
    rows = [(-1, "a long text " * 9, 0.5, True), (2, "short", 1.5, False)]
    hub.put(*topic, [*rows, (None, "x", None, None)])
    batch_client.put_records_by_shard(
        *topic, "0", [TupleRecord(schema=schema, values=r) for r in rows]
    )
    with pytest.raises(exceptions.InvalidParameterException, match="Read them with protobuf"):
        oldest_records(batch_client, topic=topic)

    hub.quirks.cross_protocol = "convert"
    plain = oldest_records(batch_client, topic=topic)
    assert [record.values for record in plain] == [*rows, (None, "x", None, None)]
    client = sdk(hub)
    batched = fetch(client, seek(client, "SEQUENCE", 3, topic=topic).cursor, topic=topic).records
    assert [(record.sequence, record.values) for record in batched] == [(3, row) for row in rows]


def test_an_avro_batch_is_converted(hub):
    kinds = [["null", "long"], ["null", "string"], ["null", {"type": "map", "values": "string"}]]
    fields = [{"name": name, "type": kind} for name, kind in zip("abc", kinds, strict=True)]
    raw = io.BytesIO()
    for row in ({"a": 1, "b": "点"}, {"a": None, "b": "y"}):
        fastavro.schemaless_writer(raw, {"type": "record", "name": "r", "fields": fields}, row)
    body = zstandard.compress(raw.getvalue())
    head = struct.pack("<4s4IHHiII", b"DHUB", 1, 36 + len(body), raw.tell(), 0, 3, 2, 0, 36, 2)
    hub.put_batch(*TOPIC, 0, head + body)
    hub.quirks.cross_protocol = "convert"
    assert [each.values for each in oldest_records(sdk(hub, "JSON"))] == [(1, "点"), (None, "y")]


def test_a_batch_can_be_served_unconverted(hub):
    topic = ("shop", "blobs")
    hub.create_topic(*topic)
    sdk(hub, "BATCH").put_records_by_shard(*topic, "0", [BlobRecord(blob_data=b"payload")])
    hub.quirks.cross_protocol = "raw"
    assert oldest_records(sdk(hub), topic=topic)[0].blob_data.startswith(b"DHUB")
    hub.quirks.cross_protocol = "convert"
    assert oldest_records(sdk(hub), topic=topic)[0].blob_data == b"payload"

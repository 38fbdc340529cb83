"""Service faults, limits, idleness and closing."""

import contextlib
import socket
import threading
import time

import psutil
import pyarrow as pa
import pytest

from easyrec_stream.errors import ConfigError, SourceError, TransientError
from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.service import Service
from easyrec_stream.inputs.datahub.writer import TopicWriter
from tests.support.datahub_jobs import SCHEMA, put_ids, read_ids, reader, server, take_ids
from tests.support.sdk import TOPIC


@contextlib.contextmanager
def answering(*parts, pause=0.0):
    """A server that answers one request with these bytes."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                connection.recv(65536)
                for part in parts:
                    connection.sendall(part)
                    time.sleep(pause)

        thread = threading.Thread(target=serve)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.join()


def http(status, body=b"", *headers):
    head = [f"HTTP/1.1 {status} Status", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


def describe(endpoint, **settings):
    with contextlib.closing(Service(server(endpoint, **settings))) as service:
        return service.describe()


def sockets_to(endpoint):
    port = int(endpoint.rpartition(":")[2])
    return [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("protocol", ["PROTOBUF", "JSON"])
@pytest.mark.parametrize("fault", ["throttle", "error", "drop", "truncate", "corrupt"])
def test_a_fault_in_any_request_is_retried(hub, fault, protocol):
    if (fault, protocol) == ("corrupt", "JSON"):
        hub.quirks.compress_replies = False
    hub.quirks.max_read_records = 20
    put_ids(hub, range(100))
    faults = [hub.inject(fault, on, count=2) for on in ("topic", "shards", "cursor", "read")]
    faults.append(hub.inject(fault, "read", after=5))
    assert read_ids(hub, protocol=protocol) == list(range(100))
    assert [each.hits for each in faults] == [2, 2, 2, 2, 1]


def test_resharded_shards_are_read_through_heavy_throttling(hub):
    hub.quirks.max_read_records = 10
    put_ids(hub, range(30))
    hub.merge(*TOPIC, *hub.split(*TOPIC, 0))
    put_ids(hub, range(30, 60))
    hub.inject("throttle", rate=0.3)
    with reader(hub, 'offset_time: "1700000000"') as source:
        assert take_ids(source.batches(), 60) == list(range(60))


def test_a_service_that_knows_no_registry(hub):
    hub.quirks.report_topic_extras = False
    put_ids(hub, range(3))
    fault = hub.inject("error", "schema", rate=1)
    assert read_ids(hub) == [0, 1, 2]
    assert fault.hits


def test_lag_is_known_on_an_idle_topic(hub):
    put_ids(hub, range(5))
    with reader(hub, 'offset_time: "latest"') as source:
        next(source.batches(0.01))
        wait_until(lambda: source.progress()["0"].lag_records == 0)
        assert source.progress()["0"].rows_read == 0


def test_a_timeout_is_retried(hub):
    put_ids(hub, range(5))
    fault = hub.inject("delay", "read", secs=30)
    assert read_ids(hub, request_timeout_secs=0.3) == list(range(5))
    assert fault.hits == 1


@pytest.mark.parametrize("status", [400, 403, 429, 503])
def test_throttling_is_known_by_its_code_whatever_the_status(hub, status):
    hub.inject("throttle", status=status)
    with pytest.raises(TransientError, match="LimitExceeded"):
        describe(hub)


def test_the_server_restarts(hub):
    put_ids(hub, range(5))
    with reader(hub, "") as source:
        batches = source.batches()
        take_ids(batches, 5)
        hub.stop()
        wait_until(lambda: source.progress()["0"].retries)
        hub.start()
        put_ids(hub, range(5, 10))
        assert take_ids(batches, 5) == list(range(5, 10))


@pytest.mark.parametrize("on", ["topic", "read"])
def test_the_outage_limit(hub, on):
    put_ids(hub, range(5))
    hub.inject("error", on, rate=1)
    with pytest.raises(SourceError, match=r"InternalServerError.*max_outage_secs"):
        read_ids(hub, max_outage_secs=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"akSecret": "wrong"}, r"Unauthorized.*Check akId and akSecret"),
        ({"project": "absent"}, r"NoSuchProject.*Check the setting `project`"),
        ({"topic": "absent"}, r"NoSuchTopic.*Check the settings `topic`"),
    ],
)
def test_lasting_errors_fail_at_once(hub, settings, message):
    with pytest.raises(SourceError, match=message):
        read_ids(hub, **settings)
    assert hub.requests.total() <= 1


@pytest.mark.parametrize("code", ["NoPermission", "NoSuchTopic"])
def test_a_lasting_error_in_mid_stream_reaches_the_caller(hub, code):
    put_ids(hub, range(5))
    with reader(hub, "") as source:
        batches = source.batches()
        take_ids(batches, 5)
        hub.inject("error", rate=1, code=code, status=500)
        with pytest.raises(SourceError, match=code) as caught:
            next(batches)
    assert "Gave up" not in str(caught.value)


def test_an_idle_topic_backs_off_and_is_not_the_end(hub):
    put_ids(hub, range(5))
    with reader(hub, "") as source:
        batches = source.batches()
        take_ids(batches, 5)
        began, before = time.monotonic(), hub.requests["read"]
        time.sleep(1)
        assert hub.requests["read"] - before <= 8 + 5 * (time.monotonic() - began)
        put_ids(hub, range(5, 10))
        assert take_ids(batches, 5) == list(range(5, 10))


def test_connections_are_kept_alive(hub):
    with contextlib.closing(Service(server(hub))) as service:
        service.describe()
        first = sockets_to(hub.endpoint)
        service.shard_states()
        assert len(first) == 1
        assert sockets_to(hub.endpoint) == first


def test_closing_aborts_blocked_requests_and_leaves_nothing(empty_hub):
    empty_hub.create_topic(*TOPIC, SCHEMA, shards=3)
    put_ids(empty_hub, range(9))
    with reader(empty_hub, "", request_timeout_secs=3600) as source:
        take_ids(source.batches(), 9)
        stall = empty_hub.inject("delay", "read", rate=1, secs=3600)
        wait_until(lambda: stall.hits == 3)
    assert not sockets_to(empty_hub.endpoint)
    assert not [each for each in threading.enumerate() if each.name.startswith("easyrec-stream")]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_closing_aborts_a_start_up_that_gets_no_answer(scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        source = reader(endpoint, request_timeout_secs=3600)

        def run():
            with contextlib.suppress(SourceError):
                list(source.batches())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        with listener.accept()[0] as silent:
            silent.recv(1)
            source.close()
            thread.join()
            assert not sockets_to(endpoint)


def test_a_redirect_is_not_followed(hub):
    redirect = http(307, b"", f"Location: {hub.endpoint}/projects/shop/topics/clicks")
    with answering(redirect) as endpoint, pytest.raises(SourceError, match="not followed"):
        describe(endpoint)
    assert not hub.requests


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    ("reply", "transient", "message"),
    [
        (http(502, b"<html>Bad gateway</html>"), True, "HTTP 502"),
        (http(404, b"<html>Not found</html>"), False, "is a DataHub service"),
        (http(400, b'{"Error\xff', "x-datahub-request-id: 1"), True, "HTTP 400"),
        (http(400, b'{"ErrorCode": "SeekOutOfRangd"}', "x-datahub-request-id: 1"), True, "Seek"),
        (http(403, b'{"ErrorCode": "BadKey"}', "x-datahub-request-id: 1"), False, "Check akId"),
        (http(200, b"[" * 5000), True, "not a JSON object"),
        (http(200, b'{"RecordType": 5}'), True, "damaged"),
        (http(200, b"x", "Content-Encoding: lz4"), True, "does not give its size"),
        (b"SSH-2.0\r\n", True, "broke"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}", True, "broke"),
        (CHUNKED + b"2\r\n{}\r\n", True, "broke"),
        (CHUNKED + b'7\r\n{"Recor\r\na\r\ndType": 5}\r\n0\r\n\r\n', True, "damaged: Attr"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n", False, "over the limit"),
        (
            http(200, b"x", "Content-Encoding: zstd", "x-datahub-content-raw-size: 9999999999"),
            False,
            "over the limit",
        ),
        (
            http(403, b'{"ErrorCode": "Unauthorized"}', "Date: Mon, 01 Jan 2001 00:00:00 GMT"),
            False,
            "clock",
        ),
    ],
    ids=range(15),
)
def test_odd_replies(reply, transient, message):
    with answering(reply) as endpoint, pytest.raises(SourceError, match=message) as caught:
        describe(endpoint)
    assert isinstance(caught.value, TransientError) == transient


def test_a_reply_without_end_is_cut_off(monkeypatch):
    monkeypatch.setattr(wire, "MAX_REPLY_BYTES", 100_000)
    parts = [b"HTTP/1.1 200 OK\r\n\r\n", *[bytes(50_000)] * 10]
    with answering(*parts) as endpoint, pytest.raises(SourceError, match="over the limit"):
        describe(endpoint)


def test_a_trickle_times_out():
    parts = [b"HTTP/1.1 200 OK\r\n\r\n", *[b" "] * 10_000]
    with answering(*parts, pause=0.01) as endpoint, pytest.raises(TransientError, match="within"):
        describe(endpoint, request_timeout_secs=0.2)


def test_large_records_are_asked_for_fewer_at_a_time(hub):
    hub.put(*TOPIC, [[i, 1, "x" * 30_000] for i in range(20)])
    assert read_ids(hub, data="buffer_size_mb: 1") == list(range(20))


def test_region_stands_for_endpoint(hub):
    put_ids(hub, [1])
    assert read_ids(hub, endpoint=None, region=hub.endpoint + "/") == [1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoint": "ftp://127.0.0.1"}, "endpoint must be"),
        ({"endpoint": "http://127.0.0.1:99999"}, "endpoint must be"),
        ({"endpoint": "http://127.0.0.1/path"}, "endpoint must be"),
        ({"endpoint": None, "region": "cn-hangzhou"}, "takes an address"),
        ({"region": "http://127.0.0.1:2"}, "they differ"),
        ({"topic": "../other"}, "Set topic"),
        ({"ca_file": "ca.pem"}, "does not start with https"),
        ({"request_timeout_secs": 0}, "request_timeout_secs"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        Service(server("http://127.0.0.1:1", **settings))


@pytest.mark.parametrize("status", [400, 403, 500])
@pytest.mark.parametrize("code", ["ExpiredAccessToken", "TopicOffline", "ShardNotReady"])
def test_what_the_sdks_retry_is_retried_in_reads_and_writes(hub, code, status):
    faults = [hub.inject("error", on, code=code, status=status) for on in ("write", "read")]
    with TopicWriter(server(hub)) as writer:
        assert not writer.write(pa.table({"id": [1, 2], "label": [0, 1]}))
    assert read_ids(hub) == [1, 2]
    assert [each.hits for each in faults] == [1, 1]

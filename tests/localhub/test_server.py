"""Signatures, TLS, bad requests and injected faults."""

import json
import threading
import time
from email.utils import formatdate

import pytest
import requests
import trustme
from datahub import exceptions
from hypothesis import given, settings
from hypothesis import strategies as st

from easyrec_stream.errors import ConfigError, StreamError
from easyrec_stream.localhub import HubError, LocalHub
from tests.support.sdk import TOPIC, fetch, oldest_ids, sdk, seek, signed

PATH = "/projects/shop/topics/clicks"


def send(hub, *request, **options):
    with requests.Session() as session:
        return session.send(signed(hub, *request), **options)


@pytest.mark.parametrize("wrong", ["access_id", "access_key", "security_token"])
def test_wrong_keys_are_refused(hub, wrong):
    hub.access_key, hub.security_token = "s3cret", "t0ken"
    assert sdk(hub, security_token="t0ken").list_project().project_names == ["shop"]
    with pytest.raises(exceptions.AuthorizationFailedException) as caught:
        sdk(hub, **{"security_token": "t0ken", wrong: "other"}).list_project()
    assert caught.value.status_code == 403
    assert "s3cret" not in str(caught.value) and "t0ken" not in str(caught.value)


def test_the_signature_covers_query_and_date(hub):
    assert send(hub, "GET", PATH + "?b=1&a").ok
    late = send(hub, "GET", PATH, b"", {"Date": formatdate(time.time() - 3600, usegmt=True)})
    assert "Date" in late.json()["ErrorMessage"]
    assert requests.get(hub.endpoint + PATH).status_code == 403


def test_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with LocalHub(tls_cert=tmp_path / "pem") as hub:
        with pytest.raises(requests.exceptions.SSLError):
            send(hub, "GET", "/projects")
        reply = send(hub, "GET", "/projects", verify=str(tmp_path / "ca.pem"))
        assert reply.json() == {"ProjectNames": []}
    with pytest.raises(ConfigError, match="TLS certificate"):
        LocalHub(tls_cert=tmp_path / "ca.pem")


def test_the_default_key_is_for_loopback_only():
    with pytest.raises(ConfigError, match="key of your own"):
        LocalHub(host="0.0.0.0")


def test_a_port_in_use_is_named_and_the_folder_is_let_go(hub, tmp_path):
    with pytest.raises(StreamError, match="Choose another port"):
        LocalHub(tmp_path, port=int(hub.endpoint.rpartition(":")[2])).start()
    with LocalHub(tmp_path) as second:
        assert sdk(second).list_project().project_names == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("..", "a"), "not a project name"),
        (("shop", "../a"), "not a topic name"),
        (("shop", "a", {"id": "BIGNT"}), "Did you mean 'BIGINT'"),
        (("shop", "a", {"id": "BIGINT", "ID": "STRING"}), "twice"),
        (("shop", "a", None, 257), "1 to 256 shards"),
    ],
)
def test_a_wrong_topic_is_refused(hub, arguments, message):
    with pytest.raises(HubError, match=message):
        hub.create_topic(*arguments)


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        (b"{", {}, "not JSON"),
        (b"[]", {}, "JSON object"),
        (bytes(5 << 20), {}, "at most 4,194,304 bytes"),
        (b"x", {"Content-Encoding": "lz4", "x-datahub-content-raw-size": "9" * 12}, "at most"),
        (b"x", {"Content-Encoding": "lz4", "x-datahub-content-raw-size": "9"}, "damaged"),
        (b"x", {"Content-Type": "application/x-binary", "x-datahub-request-action": "pub"}, "DHUB"),
        (json.dumps({"Action": "pub", "Records": [{}] * 10_001}), {}, "at most 10,000 records"),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused(hub, body, headers, message):
    reply = send(hub, "POST", PATH + "/shards/0", body, headers)
    assert reply.status_code == 400
    assert message in reply.json()["ErrorMessage"]


NAMES = "Type Sequence SystemTime Cursor Limit Records Data ShardId SplitKey HashKey Attributes"
NAMES += " ShardNumber VersionId RecordSchema FieldName FieldType PageNumber PageSize"
ANY_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(["0", "SEQUENCE", "\ud800"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(NAMES.split()), inner),
    max_leaves=6,
)
ACTIONS = [("", name) for name in ("appendfield", "ListSchema", "GetSchema", "DeleteSchema")]
ACTIONS += [("/shards", name) for name in ("pub", "split", "extend")]
ACTIONS += [("/shards/0", name) for name in ("pub", "sub", "cursor")]


@settings(max_examples=150)
@given(st.sampled_from(ACTIONS), st.dictionaries(st.sampled_from(NAMES.split()), ANY_JSON))
def test_no_body_makes_the_server_fail(hub, action, content):
    reply = send(hub, "POST", PATH + action[0], json.dumps({"Action": action[1], **content}))
    assert reply.status_code < 500, reply.text


@pytest.mark.parametrize("protocol", ["JSON", "PB"])
@pytest.mark.parametrize(
    ("fault", "errors"),
    [
        ("throttle", exceptions.LimitExceededException),
        ("error", exceptions.InternalServerException),
        ("drop", requests.ConnectionError),
        ("truncate", requests.exceptions.ChunkedEncodingError),
        ("corrupt", (exceptions.DatahubException, json.JSONDecodeError)),
    ],
)
def test_a_fault_strikes_as_often_as_asked(hub, protocol, fault, errors):
    client = sdk(hub, protocol)
    hub.put(*TOPIC, [[1, "x"], [2, "x"]])
    injection = hub.inject(fault, "read", count=2, shard=0, after=1)
    assert (oldest_ids(client), oldest_ids(client, "1")) == ([1], [2])
    for _ in range(2):
        with pytest.raises(errors):
            oldest_ids(client)
    assert oldest_ids(client) == [1]
    assert (injection.hits, hub.requests["read"], hub.requests["cursor"]) == (2, 5, 5)


@pytest.mark.parametrize(("fault", "stored"), [("drop", []), ("drop_reply", [1])])
def test_a_write_is_lost_or_only_its_reply(hub, fault, stored):
    hub.inject(fault, "write")
    body = json.dumps({"Action": "pub", "Records": [{"Data": ["1", "x"]}]})
    with pytest.raises(requests.ConnectionError):
        send(hub, "POST", PATH + "/shards/0", body)
    assert oldest_ids(sdk(hub)) == stored


def test_a_seeded_rate_repeats(hub):
    def statuses():
        hub.clear_faults()
        hub.inject("error", rate=0.5, seed=3, code="Busy", status=503)
        return [send(hub, "GET", PATH).status_code for _ in range(20)]

    first = statuses()
    assert set(first) == {200, 503}
    assert statuses() == first


def test_stopping_ends_delayed_and_idle_connections():
    before = set(threading.enumerate())
    with LocalHub() as hub:
        hub.create_topic(*TOPIC, {"id": "BIGINT"})
        idle = sdk(hub)
        assert fetch(idle, seek(idle, "OLDEST").cursor).records == []
        assert hub.connections == 1
        hub.inject("delay", secs=3600)
        with pytest.raises(requests.Timeout):
            send(hub, "GET", PATH, timeout=(30, 0.2))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    "arguments",
    [
        {"fault": "slow"},
        {"fault": "drop", "on": "get"},
        {"fault": "delay"},
        {"fault": "drop", "rate": 5},
    ],
)
def test_a_wrong_fault_is_refused(hub, arguments):
    with pytest.raises(ConfigError):
        hub.inject(**arguments)

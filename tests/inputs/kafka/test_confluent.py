"""Values in Confluent's framing, as its own serializers write them."""

import base64
import io
import json
import struct
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen

import fastavro
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

import easyrec_stream as es
from easyrec_stream.config.secrets import redacted_text
from easyrec_stream.errors import BadRecordError, ConfigError, DamageError, SourceError
from easyrec_stream.inputs.kafka.writer import KafkaWriter
from easyrec_stream.rows.absent import ABSENT, NOT_AN_OBJECT
from tests.support.kafka_jobs import (
    BOUNDED,
    arrow_value,
    config_text,
    open_input,
    read_all,
    read_rows,
    take,
    tally,
    text_fields,
)
from tests.support.schema_registry import registry_url  # noqa: F401

LENIENT = "shuffle: false max_bad_record_ratio: 1"
AVRO = f"{BOUNDED} value_format: CONFLUENT_AVRO"


def record(name="Click", **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


CLICK = record(label="int", id="long", text="string")


def framed(number, schema, row):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, row)
    return struct.pack(">xI", number) + body.getvalue()


def click(number, id):
    return framed(number, CLICK, {"label": 1, "id": id, "text": "x"})


def from_files(folder, schemas):
    for number, schema in schemas.items():
        (folder / f"{number}.avsc").write_text(json.dumps(schema), "utf-8-sig")
    return AVRO + "".join(f' schema_files: "{n}={folder}/{n}.avsc"' for n in schemas)


class Registry:
    def __init__(self, url, topic):
        self.url, self.client = url, SchemaRegistryClient({"url": url})
        self.avro = f'{AVRO} schema_registry: "{url}"'
        self._topic = topic

    def serializer(self, schema):
        naming = {"subject.name.strategy.type": "TOPIC"}
        serialize = AvroSerializer(self.client, json.dumps(schema), conf=naming)
        return lambda **row: serialize(row, SerializationContext(self._topic, "value"))

    def register(self, schema, kind="AVRO", references=(), subject="value"):
        schema = Schema(json.dumps(schema), kind, list(references))
        return self.client.register_schema(f"{self._topic}-{subject}", schema)


@pytest.fixture
def registry(registry_url, topic):  # noqa: F811
    return Registry(registry_url, topic)


def test_the_schema_changes_under_a_running_job(broker, topic, registry):
    fields = text_fields("id", optional=["text"]).replace("STRING", "INT64", 1)
    first = registry.serializer(record(label="int", id="int"))
    broker.put(topic, [first(label=1, id=0), None])
    source = registry.avro.replace(BOUNDED, "")
    with open_input(broker, topic, source, fields=fields) as running:
        assert take(running, 1) == [0]
        wider = registry.serializer(record(text=["null", "string"], id="long", label="boolean"))
        as_text = registry.serializer(record(label="int", extra="double", ID="string", text="long"))
        later = [
            wider(label=True, id=1, text="a"),
            first(label=1, id=2),
            wider(label=False, id=2**53 + 1, text=None),
            as_text(label=1, ID="4", text=17, extra=0.5),
            first(label=1, id=5),
        ]
        broker.put(topic, later)
        assert take(running, 5) == [1, 2, 2**53 + 1, 4, 5]
    rows, offset = read_rows(broker, topic, registry.avro, fields=fields)
    assert [row["text"] for row in rows] == ["", "a", "", "", "17", ""]
    assert [row["label"] for row in rows] == [1, 1, 1, 0, 1, 1]
    assert tally(offset, "filtered") == {"tombstone": 1}


def test_a_version_that_renames_a_field_stops_the_job(broker, topic, tmp_path):
    renamed = record(label="int", id="long", texts="string")
    later = framed(4, renamed, {"label": 1, "id": 1, "texts": "a"})
    broker.put(topic, [click(3, 0)] * 50 + [later] * 50)
    with pytest.raises(BadRecordError, match=f"{ABSENT} in 'text'.*Did you mean 'texts'"):
        read_all(broker, topic, from_files(tmp_path, {3: CLICK, 4: renamed}))


def test_a_union_of_records_has_the_members_of_each(broker, topic, tmp_path):
    branches = ["null", record("View", id="long"), record("Buy", sum="double", id="int"), "string"]
    schema = record(label="int", event=branches, more={"type": "map", "values": "long"})
    events = [("View", {"id": 1}), ("Buy", {"id": 2, "sum": 0.5}), None, "3"]
    rows = [{"label": 1, "event": event, "more": {"age": 9}} for event in events]
    rows.append(rows[1] | {"more": {}})
    broker.put(topic, [framed(3, schema, row) for row in rows])
    source = from_files(tmp_path, {3: schema})
    fields = text_fields("event.id", "more.age", optional=["event.sum"])
    found, offset = read_rows(broker, topic, source, LENIENT, fields=fields)
    expected = [["1", "9", ""], ["2", "9", "0.5"], ["", "9", ""]]
    assert [list(row.values())[1:] for row in found] == expected
    assert tally(offset, "rejected") == {NOT_AN_OBJECT: 1, ABSENT: 1}


def test_a_whole_schema_may_be_a_union_of_records(broker, topic, tmp_path):
    schema = ["null", CLICK, record("Login", id="long")]
    rows = [{"label": 1, "id": 1, "text": "a"}, ("Login", {"id": 2}), None]
    broker.put(topic, [framed(3, schema, row) for row in rows])
    data = f'{LENIENT} filter: "id != 2"'
    found, offset = read_rows(broker, topic, from_files(tmp_path, {3: schema}), data)
    assert (found, tally(offset, "filtered")) == (rows[:1], {"id != 2": 1})
    assert sum(tally(offset, "rejected").values()) == 1


@pytest.mark.parametrize("kind", ["CEL", "ENCRYPT"])
def test_a_rule_set_may_say_where_it_is_enabled(broker, topic, monkeypatch, kind):
    rules = {"enableAt": "CLIENT", "domainRules": [{"name": "rule", "type": kind}]}
    schema = Schema.from_dict({"schema": json.dumps(CLICK), "ruleSet": rules})
    monkeypatch.setattr(SchemaRegistryClient, "get_schema", lambda *_: schema)
    broker.put(topic, [click(3, 7)])
    source = f'{AVRO} schema_registry: "http://127.0.0.1:1"'
    if kind == "ENCRYPT":
        with pytest.raises(SourceError, match="has encryption rules"):
            read_all(broker, topic, source)
    else:
        assert read_all(broker, topic, source)[0] == [7]


def test_a_schema_may_refer_to_another(broker, topic, registry):
    user = record("User", id="long")
    registry.register(user, subject="user")
    reference = SchemaReference("User", f"{topic}-user", 1)
    number = registry.register(record(label="int", user="User"), references=[reference])
    row = {"label": 1, "user": {"id": 7}}
    broker.put(topic, [framed(number, record(label="int", user=user), row)])
    rows, _ = read_rows(broker, topic, registry.avro, fields=text_fields("user.id"))
    assert rows == [{"label": 1, "user.id": "7"}]


def test_avro_values_are_read_like_the_same_ones_in_arrow(broker, topic, tmp_path):
    moment = datetime(2026, 3, 1, 8, 0, 0, 123000, UTC)
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
    cells = {
        "single": ("float", 0.1, pa.float32()),
        "real": (["null", "long", "double"], 17.0, pa.float64()),
        "money": (decimal, Decimal("-17.50"), pa.decimal128(30, 2)),
        "at": ({"type": "long", "logicalType": "timestamp-millis"}, moment, pa.timestamp("ms")),
        "day": ({"type": "int", "logicalType": "date"}, date(2026, 3, 1), pa.date32()),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["A", "B"]}, "B", pa.string()),
        "raw": ("bytes", "点".encode(), pa.binary()),
        "tags": ({"type": "array", "items": "long"}, [1, 2], pa.list_(pa.int64())),
    }
    chain = record("Link", next=["null", "Link"])
    schema = record(label="int", chain=chain, **{name: cell[0] for name, cell in cells.items()})
    row = {"label": 1, "chain": {"next": None}} | {name: cell[1] for name, cell in cells.items()}
    broker.put(topic, [framed(3, schema, row)])
    other = broker.create_topic()
    columns = {name: pa.array([value], kind) for name, (_, value, kind) in cells.items()}
    broker.put(other, [arrow_value({"label": [1], **columns})])
    fields = text_fields(*cells)
    (read,), _ = read_rows(broker, topic, from_files(tmp_path, {3: schema}), fields=fields)
    assert [read] == read_rows(broker, other, f"{BOUNDED} value_format: ARROW", fields=fields)[0]
    assert (read["single"], read["kind"], read["raw"], read["tags"]) == ("0.1", "B", "点", "1|2")
    with pytest.raises(ConfigError, match=r"'chain' .* is a record.*'chain\.next'"):
        read_rows(broker, topic, from_files(tmp_path, {3: schema}), fields=text_fields("chain"))


def test_a_message_that_its_schema_does_not_fit_costs_one_row(broker, topic, tmp_path):
    sound = click(3, 1)
    broker.put(topic, [click(3, 0), sound[:-1], sound + b"x", sound[5:], b"", click(3, 2)])
    ids, offset = read_all(broker, topic, from_files(tmp_path, {3: CLICK}), LENIENT)
    assert ids == [0, 2]
    reasons = {"not valid Avro for its schema": 2, "no Confluent framing": 2}
    assert tally(offset, "rejected") == reasons


def test_an_unknown_schema_id_is_never_read_by_another_schema(broker, topic, registry, tmp_path):
    number = registry.register(CLICK)
    broker.put(topic, [click(number, 0), click(9999, 1), click(number, 2)])
    files = from_files(tmp_path, {number: CLICK})
    for source, place in [(registry.avro, "the registry"), (files, "schema_files")]:
        with pytest.raises(SourceError, match=f"offset 1 of partition 0 .* id 9999, .* in {place}"):
            read_all(broker, topic, source)
        ids, offset = read_all(broker, topic, source, f"{LENIENT} on_damaged: SKIP")
        assert (ids, tally(offset, "rejected")) == ([0, 2], {"no usable schema": 1})
    both = f'{from_files(tmp_path, {9999: CLICK})} schema_registry: "{registry.url}"'
    assert read_all(broker, topic, both)[0] == [0, 1, 2]


def test_framed_json(broker, topic, registry):
    number = registry.register({"$schema": "http://json-schema.org/draft-07/schema#"}, "JSON")
    rows = [b'{"label": 1, "id": %d, "text": "a"}' % id for id in range(3)]
    frame = struct.pack(">xI", number)
    broker.put(topic, [rows[0], frame + rows[1], None, frame + rows[2]])
    source = f"{BOUNDED} value_format: CONFLUENT_JSON"
    assert read_all(broker, topic, source)[0] == [0, 1, 2]
    source += f' schema_registry: "{registry.url}"'
    assert read_all(broker, topic, source)[0] == [0, 1, 2]
    with pytest.raises(SourceError, match=r"for JSON\. Set value_format: CONFLUENT_JSON"):
        read_all(broker, topic, registry.avro, LENIENT)
    broker.put(topic, [click(registry.register(CLICK, subject="other"), 3)])
    with pytest.raises(SourceError, match=r"offset 4 .* Set value_format: CONFLUENT_AVRO"):
        read_all(broker, topic, source)


@pytest.mark.parametrize("value_format", ["DELIMITED", "JSON", "ARROW"])
def test_undeclared_framing_is_named(broker, topic, value_format):
    broker.put(topic, [click(100_001, 0), b'\0\0\0\0\7{"label":1,"id":2,"text":"a"}'])
    with pytest.raises((BadRecordError, DamageError), match="Confluent framing needs value_format"):
        read_all(broker, topic, f"{BOUNDED} value_format: {value_format}")


@pytest.mark.parametrize(
    "schema", ["string", record(id="lng"), CLICK | {"fields": [{"name": None, "type": "int"}]}]
)
def test_a_schema_that_gives_no_rows_is_refused(broker, topic, tmp_path, schema):
    broker.put(topic, [click(3, 0)])
    with pytest.raises(ConfigError, match=r"schema 3 of .* is not (a valid Avro|a record)"):
        read_all(broker, topic, from_files(tmp_path, {3: schema}))


def test_a_change_log_in_avro_is_refused(broker, topic, tmp_path):
    schema = record("Envelope", before=["null", CLICK], after=["null", "Click"], op="string")
    row = {"before": None, "after": {"label": 1, "id": 1, "text": ""}, "op": "c"}
    broker.put(topic, [framed(3, schema, row)])
    with pytest.raises(SourceError, match="change log in Debezium's format"):
        read_all(broker, topic, from_files(tmp_path, {3: schema}))


class Gateway(BaseHTTPRequestHandler):
    """Asks for a password, and fails its first requests, in front of the real registry."""

    def do_GET(self):
        status, body = 401, b"Unauthorized"
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:s3same').decode()}":
            if not (status := next(self.server.statuses)):
                return
            with urlopen(self.server.registry + self.path) as reply:
                body = reply.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_registry_that_is_down_is_waited_for_and_a_refusal_is_not(
    broker, topic, registry, caplog
):
    caplog.set_level("DEBUG")
    broker.put(topic, [click(registry.register(CLICK), 5)])
    with HTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        gateway.registry, gateway.statuses = registry.url, iter([503, None, 200])
        threading.Thread(target=gateway.serve_forever, daemon=True).start()
        source = f'{AVRO} schema_registry: "http://127.0.0.1:{gateway.server_port}"'
        login = f'{source} schema_registry_config: "basic.auth.user.info=me:s3same"'
        try:
            assert read_all(broker, topic, login)[0] == [5]
            with pytest.raises(SourceError, match=r"^The schema registry answered 401.*basic\.au"):
                read_all(broker, topic, source)
        finally:
            gateway.shutdown()
    saved = redacted_text(es.parse_config(config_text(broker.server, topic, login)))
    assert "Retrying" in caplog.text and "s3same" not in caplog.text + saved


def test_a_wrong_address_is_not_taken_for_an_unknown_id(broker, topic, registry):
    broker.put(topic, [click(registry.register(CLICK), 5)])
    source = registry.avro.replace("/apis/ccompat/v6", "")
    with pytest.raises(SourceError, match=r"answered 404.*Check schema_registry"):
        read_all(broker, topic, source, f"{LENIENT} on_damaged: SKIP")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (AVRO, "needs kafka_train_input.schema_registry or schema_files"),
        ('schema_registry: "http://127.0.0.1:1"', "needs value_format: CONFLUENT_AVRO or"),
        (f'{AVRO} schema_registry: "127.0.0.1:1"', "must begin with http"),
        (f'{AVRO} schema_registry: "http://me:s3same@127.0.0.1:1"', "a user name or password"),
        (f'{AVRO} schema_files: "a.avsc"', "must begin with the schema's id"),
        (f'{AVRO} schema_files: ["1=a", "01=b"]', "repeats the id"),
        (f'{AVRO} schema_files: "1=absent.avsc"', "absent.avsc.* No such file"),
        (f'{AVRO} schema_registry: "http://127.0.0.1:1" schema_registry_config: "a=s3same"', ": a"),
    ],
)
def test_mistakes_in_the_settings(source, message):
    with pytest.raises(ConfigError, match=message) as caught:
        open_input("127.0.0.1:1", "any", source)
    assert "s3same" not in str(caught.value)


def test_produce_does_not_write_without_the_framing():
    config = es.parse_config(config_text("127.0.0.1:1", "any", "value_format: CONFLUENT_JSON"))
    with pytest.raises(ConfigError, match="cannot write Confluent's framing"):
        KafkaWriter(config.kafka_train_input)

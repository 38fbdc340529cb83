"""Types, schemas and protocols, end to end."""

import json
from decimal import Decimal

import pytest
from datahub.models import BlobRecord, FieldType, RecordSchema, TupleRecord

from easyrec_stream.errors import ConfigError, SourceError
from easyrec_stream.inputs.datahub.schema import TYPES
from tests.support.datahub_batches import avro_batch, binary_batch, binary_row
from tests.support.datahub_jobs import (
    FIELDS,
    SCHEMA,
    put_ids,
    read_ids,
    read_rows,
    reader,
    rejected,
    take_ids,
)
from tests.support.sdk import TOPIC, sdk

KINDS = list(SCHEMA.values())
WAYS = ["PROTOBUF", "JSON", "binary", "avro"]


def write(hub, way, types, rows, version=0):
    """Returns the settings to read them with."""
    if way == "binary":
        hub.put_batch(*TOPIC, 0, binary_batch([binary_row(types, r, version) for r in rows], "lz4"))
    elif way == "avro":
        hub.put_batch(*TOPIC, 0, avro_batch(types, rows, version))
    else:
        hub.put(*TOPIC, rows, check=False)
    return {"protocol": way if way.isupper() else "BATCH"}


# A column's type, its value, and the input types with what each must give.
CASES = [
    ("TINYINT", -128, {"INT32": -128, "STRING": "-128"}),
    ("SMALLINT", 32767, {"INT32": 32767}),
    ("INTEGER", -(2**31), {"INT32": -(2**31), "DOUBLE": -(2.0**31)}),
    ("BIGINT", 2**63 - 1, {"INT64": 2**63 - 1, "STRING": "9223372036854775807"}),
    (
        "TIMESTAMP",
        1455869335000011,
        {"INT64": 1455869335000011, "STRING": "2016-02-19 08:08:55.000011"},
    ),
    ("FLOAT", 0.1, {"FLOAT": 0.10000000149011612, "DOUBLE": 0.1, "STRING": "0.1"}),
    ("FLOAT", 0.123456789012, {"DOUBLE": 0.12345679, "STRING": "0.12345679"}),
    ("DOUBLE", 1e-07, {"DOUBLE": 1e-07, "STRING": "0.0000001"}),
    ("DOUBLE", 3.0, {"FLOAT": 3.0, "INT64": 3, "STRING": "3"}),
    ("BOOLEAN", True, {"BOOL": True, "INT32": 1, "FLOAT": 1.0, "STRING": "true"}),
    ("BOOLEAN", False, {"BOOL": False, "INT64": 0, "STRING": "false"}),
    ("DECIMAL", Decimal("12.50"), {"DOUBLE": 12.5, "STRING": "12.5"}),
    ("STRING", 'a "b",\r\n商品\U0001f600', {"STRING": 'a "b",\r\n商品\U0001f600'}),
    ("JSON", '{"a": [1]}', {"STRING": '{"a": [1]}'}),
]


@pytest.mark.parametrize("way", ["binary", "avro"])
def test_a_dead_letter_keeps_the_numbers_of_a_typed_batch(empty_hub, tmp_path, way):
    types = {"id": "BIGINT", "label": "BIGINT", "price": "DOUBLE", "item": "STRING"}
    empty_hub.create_topic(*TOPIC, types)
    rows = [[1, 1, 0.5, "a"], [2**63 - 1, None, 0.1, "007"]]
    settings = write(empty_hub, way, list(types.values()), rows)
    data = f'dead_letter_dir: "{tmp_path}"'
    read_rows(empty_hub, fields=FIELDS | {"price": "DOUBLE"}, data=data, **settings)
    letter = json.loads((tmp_path / "train-0.jsonl").read_text())
    assert letter["content"] == dict(zip(types, rows[1], strict=True))


@pytest.mark.parametrize("way", WAYS)
def test_every_type_gives_the_same_value_by_every_protocol(empty_hub, way):
    assert {case[0] for case in CASES} == set(TYPES)
    columns = [(kind, value, *pair) for kind, value, reads in CASES for pair in reads.items()]
    types, values, inputs, expected = zip(("BIGINT", 1, "INT32", 1), *columns, strict=True)
    names = ["label", *(f"c{i}" for i in range(len(columns)))]
    empty_hub.create_topic(*TOPIC, dict(zip(names, types, strict=True)))
    settings = write(empty_hub, way, types, [values, [0] + [None] * len(columns)])
    defaults = {"STRING": ("?", "?"), "BOOL": ("true", True)}
    fields = {n: (t, defaults.get(t, ("7", 7))[0]) for n, t in zip(names, inputs, strict=True)}
    (full, nulls), _ = read_rows(empty_hub, fields=fields, **settings)
    assert tuple(full.values()) == expected
    assert list(nulls.values()) == [0, *(defaults.get(t, ("7", 7))[1] for t in inputs[1:])]


def test_the_writers_spelling_does_not_change_an_id(empty_hub):
    empty_hub.create_topic(*TOPIC, {"label": "BOOLEAN", "flag": "BOOLEAN", "price": "DOUBLE"})
    empty_hub.put(*TOPIC, [["True", "1", "10"], ["1", "True", "1.0E1"], ["true", "true", "10.0"]])
    rows, _ = read_rows(empty_hub, fields={"label": "INT32", "flag": "STRING", "price": "STRING"})
    assert rows == [{"label": 1, "flag": "true", "price": "10"}] * 3


@pytest.mark.parametrize("way", WAYS)
def test_null_and_an_empty_string_take_the_default(hub, way):
    settings = write(hub, way, KINDS, [[0, 1, None], [1, 1, ""], [2, None, "a"], [3, 1, b"\xff"]])
    rows, offset = read_rows(hub, fields=FIELDS | {"item": ("STRING", "none")}, **settings)
    assert [row["item"] for row in rows] == ["none", "none"]
    assert sum(rejected(offset).values()) == 2
    assert rejected(offset)["invalid UTF-8"] == 1


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLIB"])
@pytest.mark.parametrize("protocol", ["PB", "JSON", "BATCH"])
def test_what_the_sdk_writes_is_read_with_no_setting(hub, protocol, compression):
    client = sdk(hub, protocol, compression)
    schema = client.get_topic(*TOPIC).record_schema
    rows = [{"id": i, "label": i % 2, "item": "item" * i} for i in range(30)]
    records = [TupleRecord(schema=schema, values=list(row.values())) for row in rows]
    if protocol == "JSON":
        client.put_records(*TOPIC, records)
    else:
        client.put_records_by_shard(*TOPIC, "0", records)
    assert read_rows(hub)[0] == rows


@pytest.mark.parametrize("way", WAYS)
def test_old_records_are_short_and_new_ones_long(hub, way):
    settings = write(hub, way, KINDS, [[0, 1, "a"]])
    with reader(hub, "", **settings) as running:
        batches = running.batches()
        assert take_ids(batches, 1) == [0]
        hub.append_field(*TOPIC, "city", "STRING")
        write(hub, way, [*KINDS, "STRING"], [[1, 1, "b", "Hangzhou"]])
        assert next(batches).table.to_pylist() == [{"id": 1, "label": 1, "item": "b"}]
    rows, _ = read_rows(hub, fields={"CITY": ("STRING", "?"), "label": "INT32"}, **settings)
    assert [row["CITY"] for row in rows] == ["?", "Hangzhou"]


def test_avro_batches_without_a_column_count_across_an_appended_field(hub):
    hub.put_batch(*TOPIC, 0, avro_batch(KINDS, [[0, 1, "a"], [1, 1, "b"]], counted=False))
    with reader(hub, "") as running:
        batches = running.batches()
        assert take_ids(batches, 2) == [0, 1]
        hub.append_field(*TOPIC, "city", "STRING")
        hub.put_batch(*TOPIC, 0, avro_batch([*KINDS, "STRING"], [[2, 1, "c", "x"]], counted=False))
        assert take_ids(batches, 1) == [2]
    assert read_ids(hub) == [0, 1, 2]


def test_avro_columns_that_cannot_be_null(empty_hub):
    client = sdk(empty_hub)
    client.create_project(TOPIC[0], "")
    types = [FieldType[kind] for kind in KINDS]
    schema = RecordSchema.from_lists(list(SCHEMA), types, allow_nulls=[False, False, True])
    client.create_tuple_topic(*TOPIC, 1, 1, schema, "")
    empty_hub.put_batch(*TOPIC, 0, avro_batch(KINDS, [[5, 1, None]], required=(0, 1)))
    assert read_rows(empty_hub)[0] == [{"id": 5, "label": 1, "item": ""}]


def test_all_missing_columns_are_named_before_anything_is_read(hub):
    with pytest.raises(
        ConfigError, match=r"(?s)'idd'. Did you mean 'id'.*'itme'. Did you mean 'item'"
    ):
        read_rows(hub, fields={"idd": "INT64", "label": "INT32", "itme": "STRING"})
    assert not hub.requests["read"]


def test_prediction_needs_no_label_column(empty_hub):
    empty_hub.create_topic(*TOPIC, {"item": "STRING", "id": "BIGINT"})
    empty_hub.put(*TOPIC, [["a", 4]])
    assert read_ids(empty_hub, mode="predict") == [4]


@pytest.mark.parametrize("way", ["binary", "avro"])
@pytest.mark.parametrize("announced", [True, False])
def test_schema_versions_are_matched_by_name(empty_hub, way, announced):
    hub = empty_hub
    hub.quirks.report_topic_extras = announced
    hub.create_topic(*TOPIC, SCHEMA, schema_registry=True)
    write(hub, way, KINDS, [[0, 1, "a"]])
    fields = {"id": "INT64", "label": "INT32", "item": ("STRING", "")}
    with reader(hub, "", batch_size=3, fields=fields) as running:
        batches = running.batches()
        assert take_ids(batches, 1) == [0]
        moved = hub.register_schema(*TOPIC, {"label": "BOOLEAN", "x": "DOUBLE", "id": "STRING"})
        other = hub.register_schema(*TOPIC, {"temperature": "DOUBLE"})
        write(hub, way, ["DOUBLE"], [[1.5], [2.5]], other)
        write(hub, way, KINDS, [[9, 1, "z"]], 77)
        write(hub, way, ["BOOLEAN", "DOUBLE", "STRING"], [[True, 0.5, "1"]], moved)
        batch = next(batches)
    assert batch.table.to_pylist() == [{"id": 1, "label": 1, "item": ""}]
    assert rejected(batch.offset) == {"unrelated schema version": 2, "unknown schema version": 1}


@pytest.mark.parametrize("way", ["binary", "avro"])
def test_a_version_that_renames_a_column_is_rejected(empty_hub, way, caplog):
    empty_hub.create_topic(*TOPIC, SCHEMA, schema_registry=True)
    renamed = empty_hub.register_schema(
        *TOPIC, dict(zip(["id", "label", "items"], KINDS, strict=True))
    )
    write(empty_hub, way, KINDS, [[0, 1, "a"]])
    write(empty_hub, way, KINDS, [[1, 1, "b"]], renamed)
    rows, offset = read_rows(empty_hub)
    assert [row["id"] for row in rows] == [0]
    assert rejected(offset) == {"absent field without a default_val": 1}
    assert "Did you mean 'items'?" in caplog.text


def test_one_batch_may_hold_a_column_as_a_number_and_as_text(empty_hub):
    empty_hub.create_topic(*TOPIC, SCHEMA, schema_registry=True)
    as_text = SCHEMA | {"id": "STRING"}
    empty_hub.register_schema(*TOPIC, as_text)
    stored = [
        binary_row(KINDS, [2**63 - 1, 1, "a"]),
        binary_row(list(as_text.values()), ["-7", 0, "b"], 1),
    ]
    empty_hub.put_batch(*TOPIC, 0, binary_batch(stored))
    rows, _ = read_rows(empty_hub)
    assert [list(row.values()) for row in rows] == [[2**63 - 1, 1, "a"], [-7, 0, "b"]]


@pytest.mark.parametrize("announced", [True, False])
def test_one_batch_may_mix_versions(empty_hub, announced):
    empty_hub.quirks.report_topic_extras, empty_hub.quirks.cross_protocol = announced, "convert"
    empty_hub.create_topic(*TOPIC, SCHEMA, schema_registry=True)
    empty_hub.register_schema(*TOPIC, dict(reversed(SCHEMA.items())))
    rows = [[i, 1, f"item number {i}"] for i in range(5)]
    stored = [
        binary_row(KINDS[::-1], row[::-1], 1) if row[0] % 2 else binary_row(KINDS, row)
        for row in rows
    ]
    empty_hub.put_batch(*TOPIC, 0, binary_batch(stored))
    assert [list(row.values()) for row in read_rows(empty_hub)[0]] == rows
    with pytest.raises(ConfigError, match="Set protocol to BATCH"):
        read_rows(empty_hub, protocol="PROTOBUF")


@pytest.mark.parametrize("way", WAYS)
def test_blobs_are_delimited_rows(empty_hub, way):
    empty_hub.create_topic(*TOPIC)
    blobs = [b"0,1,two\nlines", b"1,1", b"", '2,0,"商品'.encode(), b"3,1,\xff"]
    if way == "avro":
        batch = avro_batch(["STRING"], [[blob] for blob in blobs], version=-1, required=[0])
        empty_hub.put_batch(*TOPIC, 0, batch)
        settings = {}
    else:
        settings = write(empty_hub, way, ["STRING"], [[blob] for blob in blobs], -1)
    rows, offset = read_rows(empty_hub, **settings)
    assert [(row["id"], row["item"]) for row in rows] == [(0, "two\nlines"), (2, '"商品')]
    assert rejected(offset) == {"too few fields": 2, "invalid UTF-8": 1}


@pytest.mark.parametrize("protocol", ["PB", "BATCH"])
def test_blobs_from_the_sdk(empty_hub, protocol):
    empty_hub.create_topic(*TOPIC)
    records = [BlobRecord(blob_data=f"{i},1,some item".encode()) for i in range(3)]
    sdk(empty_hub, protocol).put_records_by_shard(*TOPIC, "0", records)
    assert read_ids(empty_hub) == [0, 1, 2]


def put_both_kinds(hub):
    put_ids(hub, range(3))
    write(hub, "avro", KINDS, [[i, 1, "a"] for i in range(3, 8)])
    put_ids(hub, range(8, 10))
    write(hub, "binary", KINDS, [[i, 1, "a"] for i in range(10, 14)])


@pytest.mark.parametrize(
    ("answer", "protocol"),
    [("refuse", "AUTO")]
    + [(answer, p) for answer in ("convert", "raw") for p in ("PROTOBUF", "JSON", "BATCH")],
)
def test_records_written_by_another_protocol(hub, answer, protocol):
    hub.quirks.cross_protocol = answer
    put_both_kinds(hub)
    assert read_ids(hub, protocol=protocol) == list(range(14))


def test_a_refused_protocol_names_the_setting(hub):
    put_both_kinds(hub)
    with pytest.raises(SourceError, match=r"InvalidParameter.*set protocol to AUTO"):
        read_ids(hub, protocol="PROTOBUF")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "PROTOBUF"),
        ({"schema_registry": True}, "BATCH"),
        ({"extra_config": {"DataProtocolType": "Batch"}}, "BATCH"),
    ],
)
def test_the_automatic_choice(empty_hub, options, expected):
    empty_hub.create_topic(*TOPIC, SCHEMA, **options)
    with reader(empty_hub) as source:
        assert source._datahub.protocol("0") == expected


@pytest.mark.parametrize("answer", ["refuse", "convert"])
def test_a_checkpoint_in_the_middle_of_a_batch_is_exact(hub, answer):
    hub.quirks.cross_protocol = answer
    put_both_kinds(hub)
    seen, offset = [], None
    while len(seen) < 14:
        with reader(
            hub, offset=offset, batch_size=2, data="shuffle: true shuffle_seed: 1"
        ) as source:
            batch = next(source.batches())
        seen, offset = seen + batch.table["id"].to_pylist(), batch.offset
    assert sorted(seen) == list(range(14))
    assert read_ids(hub, offset=offset) == []


def test_packed_features_and_their_bad_records(empty_hub):
    empty_hub.create_topic(*TOPIC, {"label": "BIGINT", "features": "STRING"})
    packed = ["0\x02a", "1", "2\x02b\x02extra", "", "4\x02-1024", "5\x02c\nd"]
    empty_hub.put(*TOPIC, [*([1, each] for each in packed), [None, "6\x02e"]])
    rows, offset = read_rows(empty_hub, data=r'feature_fields: "features" separator: "\002"')
    assert [(row["id"], row["item"]) for row in rows] == [(0, "a"), (5, "c\nd")]
    assert rejected(offset) == {"too few fields": 1, "too many fields": 1, "missing label": 1}


def test_columns_match_whatever_their_punctuation(empty_hub):
    empty_hub.create_topic(*TOPIC, {"it_em": "STRING", "i_d": "BIGINT", "label": "BIGINT"})
    empty_hub.put(*TOPIC, [["a", 4, 1]])
    assert read_ids(empty_hub) == [4]

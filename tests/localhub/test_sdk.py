"""The unmodified official client against the local server."""

from decimal import Decimal

import pytest
from datahub import exceptions
from datahub.models import BlobRecord, FieldType, RecordSchema, TupleRecord

from tests.support.sdk import TOPIC, oldest_ids, oldest_records, sdk

VALUES = {
    "TINYINT": -128,
    "SMALLINT": 32767,
    "INTEGER": 7,
    "BIGINT": 2**63 - 1,
    "FLOAT": 0.5,
    "DOUBLE": 1e-300,
    "BOOLEAN": True,
    "TIMESTAMP": 1455869335000000,
    "DECIMAL": Decimal("12.50"),
    "STRING": '点击\n"x"' * 50,
}


def write(client, protocol, topic, records):
    if protocol == "JSON":
        for record in records:
            record.shard_id = "0"
        assert client.put_records(*topic, records).failed_record_count == 0
    else:
        client.put_records_by_shard(*topic, "0", records)


def click(client, id, **routing):
    record = TupleRecord(schema=client.get_topic(*TOPIC).record_schema, values=[id, "x"])
    for name, value in routing.items():
        setattr(record, name, value)
    return record


@pytest.mark.parametrize("compression", ["NONE", "LZ4", "ZLIB", "DEFLATE"])
@pytest.mark.parametrize("protocol", ["JSON", "PB", "BATCH"])
def test_every_type_makes_the_round_trip(hub, protocol, compression):
    client, topic = sdk(hub, protocol, compression), ("shop", "types")
    schema = RecordSchema.from_lists(
        [f"a_{k.lower()}" for k in VALUES], [FieldType[k] for k in VALUES]
    )
    client.create_tuple_topic(*topic, 1, 3, schema, "all types")
    # The client's own batch writer cannot encode a NULL.
    rows = [
        list(VALUES.values()),
        list(VALUES.values()) if protocol == "BATCH" else [None] * 9 + ["x"],
    ]
    records = [TupleRecord(schema=schema, values=row) for row in rows]
    records[0].put_attribute("source", "app")
    write(client, protocol, topic, records)

    found = oldest_records(client, topic=topic)
    assert [list(record.values) for record in found] == rows
    assert found[0].attributes == {"source": "app"}
    assert [record.sequence for record in found] == ([0, 0] if protocol == "BATCH" else [0, 1])


@pytest.mark.parametrize("protocol", ["JSON", "PB", "BATCH"])
def test_blobs_make_the_round_trip(hub, protocol):
    client, topic = sdk(hub, protocol), ("shop", "blobs")
    client.create_blob_topic(*topic, 1, 3, "blobs")
    write(client, protocol, topic, [BlobRecord(blob_data=bytes(range(256)))])
    assert [each.blob_data for each in oldest_records(client, topic=topic)] == [bytes(range(256))]


def test_projects_and_topics_are_made_changed_and_deleted(hub):
    client = sdk(hub)
    client.create_project("Other", "one")
    client.update_project("other", "two")
    assert client.list_project().project_names == ["other", "shop"]
    assert client.get_project("OTHER").comment == "two"
    client.create_blob_topic("other", "Logs", 3, 1, "one")
    client.wait_shards_ready("other", "logs")
    client.update_topic("other", "logs", 5, "two")
    topic = client.get_topic("other", "logs")
    assert (topic.shard_count, topic.life_cycle, topic.comment) == (3, 5, "two")
    assert client.list_topic("other").topic_names == ["logs"]
    with pytest.raises(exceptions.ResourceExistException):
        client.create_project("other", "again")
    with pytest.raises(exceptions.ResourceExistException):
        client.create_blob_topic("other", "LOGS", 1, 1, "again")
    with pytest.raises(exceptions.InvalidOperationException):
        client.delete_project("other")
    client.delete_topic("other", "logs")
    with pytest.raises(exceptions.ResourceNotFoundException, match="NoSuchTopic"):
        client.get_topic("other", "logs")
    client.delete_project("other")
    with pytest.raises(exceptions.ResourceNotFoundException, match="NoSuchProject"):
        client.list_topic("other")


@pytest.mark.parametrize("protocol", ["JSON", "PB"])
def test_records_are_routed_and_fail_one_by_one(hub, protocol):
    client = sdk(hub, protocol)
    short = TupleRecord(schema=RecordSchema.from_lists(["id"], [FieldType.BIGINT]), values=[9])
    records = [
        click(client, 1, hash_key="0" * 32),
        short,
        click(client, 2, hash_key="F" * 32),
        click(client, 3, shard_id="7"),
        click(client, 4, partition_key="a"),  # Its MD5 starts with 0c.
    ]
    failed = client.put_records(*TOPIC, records).failed_records
    assert [(f.index, f.error_code) for f in failed] == [(1, "MalformedRecord"), (3, "NoSuchShard")]
    assert (oldest_ids(client, "0"), oldest_ids(client, "1")) == ([1, 4], [2])


def test_a_write_to_one_shard_is_all_or_nothing(hub):
    client = sdk(hub)
    text = RecordSchema.from_lists(["id", "text"], [FieldType.STRING] * 2)
    records = [click(client, 1), TupleRecord(schema=text, values=["one", "x"])]
    with pytest.raises(exceptions.InvalidParameterException, match=r"id \(BIGINT\).*'one'"):
        client.put_records_by_shard(*TOPIC, "0", records)
    assert oldest_ids(client) == []


def test_split_and_merge_close_the_parents(hub):
    client = sdk(hub)
    assert [shard.shard_id for shard in client.split_shard(*TOPIC, "0").new_shards] == ["2", "3"]
    with pytest.raises(exceptions.InvalidParameterException, match="not neighbours"):
        client.merge_shard(*TOPIC, "2", "1")
    assert hub.merge(*TOPIC, 2, 3) == "4"
    listed = [
        (shard.shard_id, shard.state.value, shard.parent_shard_ids)
        for shard in client.list_shard(*TOPIC).shards
    ]
    assert listed == [
        ("0", "CLOSED", []),
        ("1", "ACTIVE", []),
        ("2", "CLOSED", ["0"]),
        ("3", "CLOSED", ["0"]),
        ("4", "ACTIVE", ["2", "3"]),
    ]
    assert hub.shards(*TOPIC) == ["4", "1"]
    with pytest.raises(exceptions.ShardSealedException):
        client.put_records_by_shard(*TOPIC, "0", [click(client, 1)])


def test_an_extended_topic_only_gains_shards(hub):
    client = sdk(hub)
    client.extend_shard(*TOPIC, 4)
    assert [shard.shard_id for shard in client.list_shard(*TOPIC).shards] == ["0", "1", "2", "3"]
    with pytest.raises(exceptions.InvalidOperationException, match="extend mode"):
        client.split_shard(*TOPIC, "0")
    with pytest.raises(exceptions.InvalidParameterException):
        client.extend_shard(*TOPIC, 3)


def test_older_records_stay_short_after_a_field_is_appended(hub):
    client = sdk(hub)
    hub.put(*TOPIC, [[1, "a"]], shard=0)
    client.append_field(*TOPIC, "Price", FieldType.DOUBLE)
    hub.put(*TOPIC, [[2, "b", 0.5]], shard=0)
    assert client.get_topic(*TOPIC).record_schema.field_list[2].name == "price"
    assert [each.values for each in oldest_records(client)] == [(1, "a", None), (2, "b", 0.5)]


def test_one_shard_mixes_schema_versions(hub):
    client = sdk(hub, "BATCH")
    other = RecordSchema.from_lists(["price"], [FieldType.DOUBLE])
    assert client.register_topic_schema(*TOPIC, other).version_id == 1
    assert client.get_topic_schema(*TOPIC, schema=other).version_id == 1
    client.put_records_by_shard(*TOPIC, "0", [click(client, 1)])
    client.put_records_by_shard(*TOPIC, "0", [TupleRecord(schema=other, values=[0.5])])
    assert [each.values for each in oldest_records(client)] == [(1, "x"), (0.5,)]

    page = client.list_topic_schema(*TOPIC, 2, 1)
    assert (page.page_count, [each["VersionId"] for each in page.record_schema_list]) == (2, [1])
    client.delete_topic_schema(*TOPIC, 1)
    with pytest.raises(exceptions.InvalidParameterException):
        client.get_topic_schema(*TOPIC, version_id=1)


def test_what_is_not_supported_says_so(hub):
    with pytest.raises(exceptions.InvalidParameterException, match="Subscriptions"):
        sdk(hub).create_subscription(*TOPIC, "comment")

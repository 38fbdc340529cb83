"""The official DataHub client, pointed at a local server."""

from email.utils import formatdate

import requests
from datahub import DataHub, DatahubProtocolType
from datahub.auth import AliyunAccount
from datahub.models import CompressFormat, CursorType

TOPIC = ("shop", "clicks")


def sdk(hub, protocol="PB", compression="LZ4", **overrides):
    """`hub` is a LocalHub or the endpoint of one with the default keys."""
    settings = {
        "access_id": getattr(hub, "access_id", "local"),
        "access_key": getattr(hub, "access_key", "local"),
        "endpoint": getattr(hub, "endpoint", hub),
        "protocol_type": DatahubProtocolType[protocol],
        "compress_format": CompressFormat[compression],
        "user_agent": "tests",
    }
    return DataHub(**settings | overrides)


def seek(client, kind, value=-1, shard="0", topic=TOPIC):
    return client.get_cursor(*topic, shard, CursorType[kind], value)


def fetch(client, cursor, limit=1000, shard="0", topic=TOPIC):
    schema = client.get_topic(*topic).record_schema
    if schema is None:
        return client.get_blob_records(*topic, shard, cursor, limit)
    return client.get_tuple_records(*topic, shard, schema, cursor, limit)


def oldest_records(client, shard="0", topic=TOPIC):
    """What one read from the start of a shard gives."""
    cursor = seek(client, "OLDEST", shard=shard, topic=topic).cursor
    return fetch(client, cursor, shard=shard, topic=topic).records


def oldest_ids(client, shard="0", topic=TOPIC):
    return [record.values[0] for record in oldest_records(client, shard, topic)]


def signed(hub, method, path, body=b"", headers=()):
    """A request that the client would not make, signed by the client."""
    headers = {"Content-Type": "application/json", "Date": formatdate(usegmt=True), **dict(headers)}
    request = requests.Request(method, hub.endpoint + path, headers, data=body).prepare()
    AliyunAccount(access_id=hub.access_id, access_key=hub.access_key).sign_request(request)
    return request

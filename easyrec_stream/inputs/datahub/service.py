"""The DataHub calls that reading and writing need, with their replies checked."""

import contextlib
import itertools
import random
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import DecodeError

from easyrec_stream.columns.arrays import rises
from easyrec_stream.errors import TransientError
from easyrec_stream.inputs.datahub import pages
from easyrec_stream.inputs.datahub.client import Client
from easyrec_stream.inputs.datahub.schema import (
    TopicDescription,
    TopicSchema,
    creation_time,
    parse_description,
    parse_schema,
)
from easyrec_stream.inputs.datahub.wire import BATCH, PROTOBUF
from easyrec_stream.protos.datahub_pb2 import ReadRequest

T = TypeVar("T")

#: The most records that one read may ask for.
READ_LIMIT = 1000

_MALFORMED = (
    AttributeError,
    DecodeError,
    LookupError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)


def retry_briefly(request: Callable[[], T]) -> T:
    """Retries a request a few times within a second, before it leaves retrying to `ShardFetch`.

    Finding a position takes up to a dozen requests, and `ShardFetch` would repeat them all. On a
    service that throttles one request in three, it would hardly ever succeed.
    """
    deadline = time.monotonic() + 1
    for _ in range(3):
        try:
            return request()
        except TransientError:
            if time.monotonic() > deadline:
                raise
        time.sleep(random.uniform(0.005, 0.05))
    return request()


@dataclass(frozen=True)
class Cursor:
    text: str
    #: The sequence that the service reports for it. At a shard's end this is undocumented.
    sequence: int | None


class Service(Client):
    def describe(self) -> TopicDescription:
        reply = self.call(self.topic_path)
        with self.parsing():
            return parse_description(reply)

    def created(self) -> int | None:
        """Quicker than `describe`, which parses the schema."""
        reply = self.call(self.topic_path)
        with self.parsing():
            return creation_time(reply)

    def shard_states(self) -> dict[str, str]:
        reply = self.call(f"{self.topic_path}/shards")
        with self.parsing():
            states = {str(s["ShardId"]): s["State"].upper() for s in reply["Shards"]}
            if not all(re.fullmatch(r"[\w-]+", shard, re.ASCII) for shard in states):
                raise ValueError("a shard id is not a plain name")
            return states

    def schema_versions(self) -> dict[int, TopicSchema]:
        versions: dict[int, TopicSchema] = {}
        for number in itertools.count(1):
            request = {"Action": "ListSchema", "PageNumber": number, "PageSize": 100}
            reply = self.call(self.topic_path, request)
            known = len(versions)
            with self.parsing():
                for entry in reply.get("RecordSchemaList") or ():
                    versions[int(entry["VersionId"])] = parse_schema(entry["RecordSchema"])
                if number >= int(reply.get("PageCount", 0)) or len(versions) == known:
                    break
        return versions

    def cursor(self, shard: str, kind: str, **where: int) -> Cursor:
        request = {"Action": "cursor", "Type": kind, **where}
        reply = self.call(f"{self.topic_path}/shards/{shard}", request)
        with self.parsing():
            sequence = reply.get("Sequence")
            return Cursor(str(reply["Cursor"]), None if sequence is None else int(sequence))

    def read(
        self, shard: str, cursor: str, limit: int, protocol: str, max_bytes: int | None = None
    ) -> pages.Page:
        path = f"{self.topic_path}/shards/{shard}"
        if protocol == "JSON":
            asked = {"Action": "sub", "Cursor": cursor, "Limit": limit}
            reply, size = self.call_sized(path, asked, max_bytes)
            with self.parsing(size):
                page = pages.json_page(reply, size)
        else:
            content_type = BATCH if protocol == "BATCH" else PROTOBUF
            request = ReadRequest(cursor=cursor, limit=limit).SerializeToString()
            payload = self.call_binary(path, "sub", content_type, request, max_bytes)
            with self.parsing(len(payload)):
                page = pages.binary_page(protocol, payload)
        if len(page) and not page.next_cursor:
            raise self.damaged("it has records but no next cursor", page.size)
        if len(page) and (page.sequences[0] < 0 or not rises(page.sequences)):
            raise self.damaged("its sequences are out of order", page.size)
        return page

    @contextlib.contextmanager
    def parsing(self, size: int = 0) -> Iterator[None]:
        """Turns the errors from parsing a malformed reply into `DamagedReplyError`."""
        try:
            yield
        except _MALFORMED as error:
            raise self.damaged(f"{type(error).__name__}: {error}", size) from None

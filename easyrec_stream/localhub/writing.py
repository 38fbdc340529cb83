"""Write requests."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.batches import open_batch
from easyrec_stream.localhub import records
from easyrec_stream.localhub.errors import HubError, invalid
from easyrec_stream.localhub.request import Reply, Request, member
from easyrec_stream.localhub.schema import as_text, check_record
from easyrec_stream.localhub.topic import HubTopic
from easyrec_stream.protos import datahub_pb2 as pb

MAX_RECORDS = 10_000


def write_to_shard(topic: HubTopic, request: Request) -> Reply:
    """All of the records are stored, or none."""
    batches = request.content_type == wire.BATCH
    if batches:
        sent = request.message(pb.BatchWriteRequest).records
        bodies = [records.batch_body(_checked_batch(record.data)) for record in sent]
    else:
        bodies = [_checked_body(topic, _as_record(sent)) for sent in _sent_records(request)]
    topic.append(request.shard, bodies, batches=batches)
    return Reply()


def write(topic: HubTopic, request: Request) -> Reply:
    """Each record is routed, and fails, on its own."""
    if request.content_type == wire.BATCH:
        raise invalid("Batches are written to one shard: add its id to the path.")
    bodies: dict[str, list[bytes]] = defaultdict(list)
    reply = pb.WriteReply()
    for index, sent in enumerate(_sent_records(request)):
        try:
            record = _as_record(sent)
            body = _checked_body(topic, record)
            bodies[topic.route(record.shard_id, record.hash_key, record.partition_key)].append(body)
        except HubError as error:
            reply.failures.add(index=index, error_code=error.code, error_message=error.message)
    for shard, some in bodies.items():
        topic.append(shard, some)
    reply.failed_count = len(reply.failures)
    if request.is_binary:
        return Reply(wire.frame(reply.SerializeToString()), request.content_type)
    failures = [
        {"Index": each.index, "ErrorCode": each.error_code, "ErrorMessage": each.error_message}
        for each in reply.failures
    ]
    return Reply.of({"FailedRecordCount": len(failures), "FailedRecords": failures})


def _sent_records(request: Request) -> Sequence[Any]:
    sent: Sequence[Any] = (
        request.message(pb.WriteRequest).records
        if request.is_binary
        else request.get("Records", list)
    )
    if len(sent) > MAX_RECORDS:
        raise invalid(f"A request holds at most {MAX_RECORDS:,} records, not {len(sent):,}.")
    return sent


def _as_record(sent: Any) -> pb.Record:
    if isinstance(sent, pb.Record):
        return sent
    try:
        record = pb.Record(
            shard_id=member(sent, "ShardId", str, ""),
            hash_key=member(sent, "HashKey", str, ""),
            partition_key=member(sent, "PartitionKey", str, ""),
        )
        for key, value in member(sent, "Attributes", dict, {}).items():
            record.attributes.pairs.add(key=key.encode(), value=as_text(value))
        if isinstance(sent.get("Data"), str):
            record.data.fields.add(value=base64.b64decode(sent["Data"], validate=True))
        else:
            for value in member(sent, "Data", list):
                record.data.fields.add(value=as_text(value))
    except ValueError as error:
        raise HubError("MalformedRecord", f"The record cannot be read: {error}.") from None
    return record


def _checked_body(topic: HubTopic, record: pb.Record) -> bytes:
    values = records.values_of(record)
    check_record(values, topic.info.columns)
    return records.plain_body(values, record.attributes if record.attributes.pairs else None)


def _checked_batch(data: bytes) -> bytes:
    """As on the service, only the header and the CRC are looked at."""
    try:
        open_batch(data).check_crc()
    except wire.WireError as error:
        raise HubError("MalformedRecord", f"The batch is invalid: {error}.") from None
    return data

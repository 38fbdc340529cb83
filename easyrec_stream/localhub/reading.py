"""Cursor and read requests."""

import base64
from typing import Any

from easyrec_stream.inputs.datahub import wire
from easyrec_stream.localhub import convert, records
from easyrec_stream.localhub.errors import HubError, invalid
from easyrec_stream.localhub.request import Reply, Request
from easyrec_stream.localhub.topic import HubTopic
from easyrec_stream.protos import datahub_pb2 as pb

MAX_LIMIT = 1000
# Clocks of two machines differ a little; the service is known to refuse ten seconds ahead.
_FUTURE_MS = 5000


def get_cursor(topic: HubTopic, request: Request) -> Reply:
    shard, quirks = topic.shard(request.shard), topic.quirks
    log = topic.logs[shard.id]
    sequence, at_end = _seek(topic, request)
    reported = sequence
    if sequence == log.end:
        if shard.closed_ms is not None and quirks.closed_end == "sealed":
            raise _sealed(shard.id)
        if at_end == "error" or (shard.closed_ms is not None and quirks.closed_end == "error"):
            raise HubError("SeekOutOfRange", f"Shard {shard.id} has no record there.")
        reported = {"last": log.end - 1, "zero": 0, "minus_one": -1}.get(at_end, log.end)
    issued_ms = topic.now_ms() if log.end else 0
    time_ms = log.entry(min(sequence, log.end - 1)).time_ms
    cursor = records.cursor(sequence, issued_ms)
    return Reply.of({"Cursor": cursor, "RecordTime": time_ms, "Sequence": reported})


def _seek(topic: HubTopic, request: Request) -> tuple[int, str]:
    """The sequence asked for, and the quirk's answer should that be the end of the shard."""
    first, log, quirks = topic.shard(request.shard).first, topic.logs[request.shard], topic.quirks
    kind = request.get("Type", str).upper()
    if kind == "OLDEST":
        return first, quirks.oldest_when_expired if log.end else "next"
    if kind == "LATEST":
        return max(first, log.end - 1), quirks.latest_when_empty
    if kind == "SEQUENCE":
        sequence = request.get("Sequence", int)
        if sequence < 0:
            raise invalid("Sequence cannot be negative.")
        if not first <= sequence <= log.end:
            raise HubError("SeekOutOfRange", f"Sequence {sequence} is out of range.")
        return sequence, quirks.sequence_at_end if log.end else "next"
    if kind == "SYSTEM_TIME":
        time_ms = request.get("SystemTime", int)
        if time_ms < 0:
            raise invalid("SystemTime cannot be negative.")
        if time_ms > max(topic.now_ms() + _FUTURE_MS, log.last.time_ms):
            raise HubError("SeekOutOfRange", f"Time {time_ms} is in the future.")
        return log.search("time_ms", time_ms, first), quirks.time_after_end if log.end else "next"
    raise invalid(f"Type is OLDEST, LATEST, SEQUENCE or SYSTEM_TIME, not {kind!r}.")


def read(topic: HubTopic, request: Request) -> Reply:
    shard, quirks = topic.shard(request.shard), topic.quirks
    log = topic.logs[shard.id]
    if request.is_binary:
        asked = request.message(pb.ReadRequest)
        cursor, limit = asked.cursor, asked.limit
    else:
        cursor, limit = request.get("Cursor", str), request.get("Limit", int, 1)
    if limit < 1 or (limit > MAX_LIMIT and quirks.over_limit == "refuse"):
        raise invalid(f"Limit is 1 to {MAX_LIMIT}, not {limit}.")
    start, issued_ms = records.parse_cursor(cursor)
    has_expired = issued_ms and 0 < quirks.cursor_life_secs * 1000 < topic.now_ms() - issued_ms
    if has_expired or not shard.first <= start <= log.end:
        raise HubError("InvalidCursor", "The cursor has expired, or is from another shard.")

    entries, count = b"", 0
    if start < log.end:
        limit = min(limit, MAX_LIMIT, quirks.max_read_records)
        entries, count, batches = log.read(start, limit, quirks.max_read_bytes)
        cursor = records.cursor(start + count - 1, topic.now_ms(), after=True)
        if batches != (request.content_type == wire.BATCH):
            entries, count = convert.across_protocols(topic, entries, batches)
    elif shard.closed_ms is not None:
        raise _sealed(shard.id)

    head = pb.ReadReply(next_cursor=cursor, count=count, start_sequence=start)
    tail = pb.ReadReply()
    if quirks.report_latest:
        tail = pb.ReadReply(latest_sequence=log.end - 1, latest_time=log.last.time_ms)
    # Protobuf messages merge when joined, and both binary replies number these fields alike.
    payload = b"".join((head.SerializeToString(), entries, tail.SerializeToString()))
    if request.is_binary:
        return Reply(wire.frame(payload), request.content_type)
    return Reply.of(_as_json(pb.ReadReply.FromString(payload), topic.info.columns is None))


def _sealed(shard: str) -> HubError:
    return HubError("InvalidShardOperation", f"Shard {shard} is closed and has no more records.")


def _as_json(reply: pb.ReadReply, blob: bool) -> dict[str, Any]:
    content = {
        "NextCursor": reply.next_cursor,
        "RecordCount": reply.count,
        "StartSeq": reply.start_sequence,
        "Records": [_record_as_json(record, blob) for record in reply.records],
    }
    if reply.HasField("latest_sequence"):
        content |= {"LatestSeq": reply.latest_sequence, "LatestTime": reply.latest_time}
    return content


def _record_as_json(record: pb.Record, blob: bool) -> dict[str, Any]:
    values = records.values_of(record)
    content: dict[str, Any] = {
        "Cursor": record.cursor,
        "NextCursor": record.next_cursor,
        "Sequence": record.sequence,
        "SystemTime": record.time,
    }
    if blob:
        content["Data"] = base64.b64encode(b"".join(filter(None, values[:1]))).decode()
    else:
        content["Data"] = [None if value is None else _text(value) for value in values]
    if record.attributes.pairs:
        content["Attributes"] = {_text(p.key): _text(p.value) for p in record.attributes.pairs}
    return content


def _text(value: bytes) -> str:
    # Invalid UTF-8 becomes lone surrogates: still invalid, so the reader gets to see the fault.
    return value.decode(errors="surrogateescape")

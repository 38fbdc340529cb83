"""How far behind each shard is."""

from dataclasses import dataclass

from easyrec_stream.stream.feed import Feed
from easyrec_stream.stream.position import Position
from easyrec_stream.stream.reader import now_ms


@dataclass(frozen=True)
class ShardProgress:
    #: From the position handed over to the shard's end; None where the source does not tell.
    lag_records: int | None
    lag_secs: float | None
    #: In this run.
    rows_read: int
    retries: int
    #: The shard's end as last heard, for measuring lag from a position of your own.
    end_sequence: int | None = None
    end_time_ms: int | None = None


def shard_progress(feed: Feed, position: Position) -> ShardProgress:
    end = feed.end_sequence
    records = 0 if position.closed else None if end is None else max(end - position.sequence, 0)
    secs = 0.0 if records == 0 else None
    if records != 0 and position.time_ms:
        secs = max((feed.end_time or now_ms()) - position.time_ms, 0) / 1000
    return ShardProgress(records, secs, feed.rows_read, feed.retries, end, feed.end_time)

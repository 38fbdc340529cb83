"""How positions name a snapshot, and how a job continues from its end into the source topic."""

import json
import logging
import re

from easyrec_stream.errors import PositionError, StreamError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Position
from easyrec_stream.rows.chunk import Shard

log = logging.getLogger(__name__)

_TOPIC = re.compile(r"snapshot:(.*) \((.*)\)", re.DOTALL)


def topic_of(folder: str, view: str) -> str:
    """`view` describes the order and the folds, since positions count rows in that view."""
    return f"snapshot:{folder} ({view})"


def shards_of(identity: str, rows: int, count: int, split_id: str) -> list[Shard]:
    """Equal ranges of a view of `rows` rows. `split_id` is empty without folds."""
    bounds = [rows * number // count for number in range(count + 1)]
    fingerprint = f"{identity}/{rows}/{split_id}"
    return [Shard(f"{bounds[n]}-{bounds[n + 1]}", n, True, fingerprint) for n in range(count)]


def rows_of(shard_id: str) -> range:
    return range(*map(int, shard_id.split("-")))


def topics_behind(topic: str) -> list[str]:
    """If `topic` is a snapshot that still exists, the topics that its rows came from."""
    if not (match := _TOPIC.fullmatch(topic)):
        return []
    from easyrec_stream.inputs.snapshot.store import Snapshot, is_complete

    if not is_complete(match[1]):
        return []
    ends = Offset.parse(json.dumps(Snapshot(match[1]).manifest["end"]), match[1])
    return sorted(ends.topics)


def continue_after_snapshot(topic: str, saved: Offset) -> Offset:
    """The end positions of the snapshot that `saved` is in, if it is one of `topic`."""
    positions = {shard: at for shard, at in saved.items() if isinstance(at, Position)}
    topics, where = saved.topics, saved.where
    match = _TOPIC.fullmatch(min(topics)) if len(topics) == 1 else None
    if not match or topic.startswith(("snapshot:", "files:")):
        return saved
    from easyrec_stream.inputs.snapshot.store import Snapshot  # Streams need no Parquet otherwise.

    try:
        snapshot = Snapshot(match[1])
    except StreamError as error:
        raise PositionError(
            f"{where} is in a snapshot, whose manifest says where to continue in {topic}. {error} "
            "Put it back, or set offset_time."
        ) from error
    if snapshot.manifest["recipe"]["topic"] != topic:
        return saved
    identity, rows, split_id = str(next(iter(positions.values())).fingerprint).split("/")
    if identity != snapshot.id:
        raise PositionError(
            f"{where} is in an earlier snapshot than the one now at {match[1]!r}. "
            "Put that one back, or set offset_time."
        )
    passed = sum(
        len(rows_of(shard)) if at.epoch else at.sequence for shard, at in positions.items()
    )
    if passed < int(rows):
        raise PositionError(
            f"{where} has not reached the end of the snapshot {match[1]!r}, so continuing in "
            f"{topic} would leave a gap. Finish the snapshot first, without drop_remainder."
        )
    if split_id:
        log.warning("Only some folds of the snapshot were trained on; the rest will not be read.")
    return Offset.parse(json.dumps(snapshot.manifest["end"]), where)

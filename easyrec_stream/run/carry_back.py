"""What a rollback adds to the earlier position, so that no row is lost without being counted.

An offset knows only the shards that existed when it was saved. Without these additions, a topic
that was added later would start at `latest` again, and a later file that has since been deleted
would be forgotten.
"""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import PositionError, first_few
from easyrec_stream.inputs.files.paths import Paths, fingerprint
from easyrec_stream.positions.position import Counts, Position
from easyrec_stream.rows.shard_ids import split_id
from easyrec_stream.stream.assignment import shard_number

Positions = dict[str, Position]

_FILES = re.compile(r"files:(.*?)( \(file_part_mb: [^)]*\))?", re.DOTALL)
_MAX_NAMED = 20


def carry_back(
    checkpoint: Checkpoint, later: Sequence[Checkpoint], skip_missing: bool
) -> Generator[str, None, Positions | None]:
    """Yields lines for the user, and returns the new positions, or None if they do not change.

    `later` has the checkpoints that are set aside, oldest first.
    """
    before = _positions(checkpoint)
    # After a seek to another source, train itself asks where to start.
    offsets = [each for each in map(_positions, later) if _topics(each) & _topics(before)]
    if not offsets:
        return None
    positions, newest = dict(before), offsets[-1]
    missing: dict[str, list[str]] = {}
    for topic in sorted(_topics(newest) - _topics(before)):
        first = next(filter(None, (_of_topic(offset, topic) for offset in offsets)))
        positions |= first
        if Counts.total(first.values()).trained:
            missing[f"the first position in {topic}, which was added later"] = list(first)
            newest = newest | first
            positions |= {shard: _unread(at) for shard, at in first.items()}
        else:
            yield f"{topic} was added later. It is read again from where it began."
    fingerprints = cache(_fingerprints)
    known = {_identity(shard, at) for shard, at in positions.items()}
    for shard, at in newest.items():
        if _identity(shard, at) not in known and _starts_at_zero(shard, at):
            # With this entry, train notices if the shard is gone before it has read it again.
            positions[shard] = _unread(at)
        is_ahead = shard in positions and at.counts.trained > positions[shard].counts.trained
        if is_ahead and (path := _deleted_file(shard, at, fingerprints)):
            missing.setdefault(path, []).append(shard)
    if missing:
        skipped = {
            shard: _skipped(positions[shard], newest[shard])
            for shards in missing.values()
            for shard in shards
        }
        rows = sum(newest[s].counts.trained - at.counts.trained for s, at in skipped.items())
        yield from _report(list(missing), rows, skip_missing)
        positions |= skipped
    return None if positions == before else positions


def _report(missing: list[str], rows: int, skip_missing: bool) -> Iterator[str]:
    named = first_few(missing, _MAX_NAMED)
    problem = (
        f"{rows:,} rows that later checkpoints trained on cannot be read again. Missing: {named}."
    )
    if not skip_missing:
        raise PositionError(
            f"{problem} Restore what you can, choose a later checkpoint, or pass --skip_missing "
            "to continue without those rows."
        )
    yield f"{problem} Those rows are counted as skipped."


def _positions(checkpoint: Checkpoint) -> Positions:
    """Empty for an offset of EasyRec's, or a damaged one, which `checkpoints` reports."""
    with suppress(PositionError):
        return checkpoint.offset().positions
    return {}


def _topics(positions: Positions) -> set[str]:
    return {at.topic for at in positions.values()}


def _of_topic(positions: Positions, topic: str) -> Positions:
    return {shard: at for shard, at in positions.items() if at.topic == topic}


def _identity(shard: str, at: Position) -> tuple[str, str]:
    """A shard's id gains its topic's name when a second topic is added."""
    return at.topic, shard if _FILES.fullmatch(at.topic) else split_id(shard)[1]


def _starts_at_zero(shard: str, at: Position) -> bool:
    """Whether it is a followed file, or a shard that appeared after the job had begun."""
    if _FILES.fullmatch(at.topic):
        return not at.epoch
    return at.origin is not None and (shard_number(split_id(shard)[1]) or 0) >= at.origin.shards


def _unread(at: Position) -> Position:
    # A file's token identifies it after a move. A stream's describes a record that was read.
    token = at.token if _FILES.fullmatch(at.topic) else None
    return Position(
        at.topic, 0, fingerprint=at.fingerprint, origin=at.origin, listed=at.listed, token=token
    )


def _deleted_file(shard: str, at: Position, fingerprints: Callable[[str], set[str]]) -> str | None:
    """The path of the shard's file, if it was deleted. In object storage, only train checks."""
    match = _FILES.fullmatch(at.topic)
    if not match or at.epoch or not os.path.isdir(folder := os.path.expanduser(match[1])):
        return None
    whole = os.path.abspath(os.path.join(folder, shard))
    path = re.sub(r"@[0-9]+$", "", whole)
    if os.path.exists(whole) or os.path.exists(path):
        return None
    # A file that was moved within the folder keeps the position under its first name.
    return None if at.fingerprint in fingerprints(folder) else path


def _fingerprints(folder: str) -> set[str]:
    found = set()
    for _, path in Paths([folder]).find(may_be_empty=True):
        with suppress(FileNotFoundError):
            found.add(fingerprint(path))
    return found


def _skipped(old: Position, new: Position) -> Position:
    """The later position, with the rows trained on since the earlier one counted as skipped."""
    lost = new.counts.trained - old.counts.trained
    counts = replace(new.counts, trained=old.counts.trained, skipped=new.counts.skipped + lost)
    return replace(new, counts=counts, newest_trained_ms=old.newest_trained_ms)

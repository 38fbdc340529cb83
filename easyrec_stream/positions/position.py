"""One shard's position, and its saved form. docs/positions.md describes the format."""

import base64
import operator
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from easyrec_stream.columns.arrays import Bools, Int64s
from easyrec_stream.columns.compiled import core

VERSION = 1
#: In memory, the epochs of a shard follow one another as sequences this far apart. A saved
#: run of records that crosses into the next epoch depends on it.
EPOCH_STRIDE = 1 << 36
_MAX_ROWS = 1 << 28
_MAX_SEQUENCE = 1 << 62
#: Shuffled bits hardly compress, so a bitmap of up to this many is left as it is.
_STORED_ROWS = 1 << 18
MAX_EPOCHS = _MAX_SEQUENCE // EPOCH_STRIDE - 1


@dataclass(frozen=True)
class Counts:
    """What became of rows: by rule if filtered, by reason if rejected. `expired` is in records.

    A position's counts cover its shard over all runs. Counts can be added and subtracted.
    """

    trained: int = 0
    filtered: Mapping[str, int] = field(default_factory=dict)
    rejected: Mapping[str, int] = field(default_factory=dict)
    expired: int = 0
    #: Rows passed over on purpose: lost to damage under `on_damaged: SKIP`, or left out by a seek.
    skipped: int = 0
    #: Skipped stretches of damage whose number of rows is unknown, and their size in bytes.
    damaged_stretches: int = 0
    damaged_bytes: int = 0
    #: By feature, the ids of kept rows that became id 0 or were dropped. See `IdLimit`.
    ids_out_of_range: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def total(cls, positions: Iterable["Position"]) -> "Counts":
        return sum((position.counts for position in positions), cls())

    def __add__(self, other: "Counts") -> "Counts":
        return self._combine(other, operator.add)

    def __sub__(self, earlier: "Counts") -> "Counts":
        return self._combine(earlier, operator.sub)

    def as_dict(self) -> dict[str, Any]:
        """The form that positions, manifests and `--json` output share."""
        counts = vars(self) | {"filtered": dict(self.filtered), "rejected": dict(self.rejected)}
        if not self.ids_out_of_range:
            del counts["ids_out_of_range"]
        return counts

    def _combine(self, other: "Counts", operation: Callable[[Any, Any], Any]) -> "Counts":
        def combined(ours: Any, theirs: Any) -> Any:
            if isinstance(ours, Mapping):
                return dict(operation(Counter(ours), Counter(theirs)))
            return operation(ours, theirs)

        return Counts(*map(combined, vars(self).values(), vars(other).values()))


def describe_losses(counts: Mapping[str, Any]) -> list[str]:
    """Describes the unread rows in a `Counts.as_dict`. Older files lack some of the keys."""
    lines = [f"{counts[fate]:,} {fate}" for fate in ("expired", "skipped") if counts.get(fate)]
    if stretches := counts.get("damaged_stretches"):
        size = f"{stretches:,} damaged stretch(es) of {counts['damaged_bytes']:,} bytes"
        lines.append(f"an unknown number of rows skipped, in {size}")
    return lines


def describe_dropped(counts: Mapping[str, Any], max_reasons: int | None = None) -> list[str]:
    """Describes all rows that were not handed over, the most frequent reasons first."""
    return [
        f"{count:,} {outcome}: {reason}"
        for outcome in ("rejected", "filtered")
        for reason, count in Counter(counts[outcome]).most_common(max_reasons)
    ] + describe_losses(counts)


class JobStart(NamedTuple):
    """How the job first started. It tells where to start a shard that has no position."""

    #: Shards numbered from here on were created later.
    shards: int
    #: The shards that existed then began at this time. None stands for their earliest record.
    time_ms: int | None = None


@dataclass(frozen=True, eq=False)
class Position:
    topic: str
    #: The oldest record that was not wholly handed over.
    sequence: int
    epoch: int = 0
    #: For some rows from there on: how far each one's record is past `sequence`, or None if they
    #: are one row a record without gaps; and whether the row was handed over.
    distances: Int64s | None = None
    done: Bools = field(default_factory=lambda: np.zeros(0, np.bool_))
    #: The time of that record, or of the one before if it has not been read.
    time_ms: int | None = None
    #: The shard was closed and all of it was handed over.
    closed: bool = False
    counts: Counts = field(default_factory=Counts)
    fingerprint: str | None = None
    origin: JobStart | None = None
    #: The reader's `Chunk.token` of the furthest chunk that the position depends on.
    token: str | None = None
    #: For a shard that appeared after the job began: one more than the highest shard number then.
    listed: int = 0
    #: After a seek backwards: records before this sequence may have been trained on already.
    repeats_before: int = 0
    #: The time of the newest record that was trained on. Reading ahead does not move it.
    newest_trained_ms: int | None = None
    #: For each topic that a seek has left, the time of its newest trained record, or 0 if unknown.
    left_topics: Mapping[str, int] = field(default_factory=dict)
    #: By id field, the spellings of small numbers that the job first saw in this shard.
    spellings: Mapping[str, str] = field(default_factory=dict)

    @property
    def reach(self) -> int:
        """No record from this sequence on has ever been handed over."""
        span = len(self.done) if self.distances is None else int(self.distances[-1]) + 1
        return max(self.epoch * EPOCH_STRIDE + self.sequence + span, self.repeats_before)

    def to_entry(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"v": VERSION, "topic": self.topic, "sequence": self.sequence}
        if len(self.done):
            entry["rows"] = len(self.done)
            entry["done"] = bitmap_text(np.ascontiguousarray(self.done, np.bool_))
            if self.distances is not None:
                entry["records"] = _to_runs(self.distances)
        optional = {
            "epoch": self.epoch,
            "time": self.time_ms,
            "closed": self.closed,
            "fingerprint": self.fingerprint,
            "origin": list(self.origin or ()),
            "token": self.token,
            "listed": self.listed,
            "repeats_before": self.repeats_before,
            **vars(self.counts),
            "left_topics": dict(self.left_topics),
            "spellings": dict(self.spellings),
        }
        if self.newest_trained_ms != (self.time_ms if self.counts.trained else None):
            optional["newest"] = self.newest_trained_ms
        return entry | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> "Position":
        """Raises ValueError if the entry is damaged."""
        rows = _number(entry.get("rows", 0), _MAX_ROWS)
        origin = _typed(entry.get("origin", []), list)
        if len(origin) not in (0, 2):
            raise ValueError("the origin is not a pair")
        counts: dict[str, Any] = {
            name: (_tally if isinstance(zero, dict) else _number)(entry.get(name, zero))
            for name, zero in vars(Counts()).items()
        }
        return cls(
            topic=_typed(entry.get("topic"), str),
            sequence=_number(entry.get("sequence")),
            epoch=_number(entry.get("epoch", 0), MAX_EPOCHS + 1),
            distances=_from_runs(entry["records"], rows) if "records" in entry else None,
            done=_bitmap(_typed(entry.get("done", ""), str), rows),
            time_ms=_time(entry.get("time")),
            closed=_typed(entry.get("closed", False), bool),
            counts=Counts(**counts),
            fingerprint=_typed(entry.get("fingerprint", ""), str) or None,
            origin=JobStart(_number(origin[0]), _time(origin[1])) if origin else None,
            token=_typed(entry.get("token", ""), str) or None,
            listed=_number(entry.get("listed", 0)),
            repeats_before=_number(entry.get("repeats_before", 0)),
            newest_trained_ms=_time(
                entry.get("newest", entry.get("time") if entry.get("trained") else None)
            ),
            left_topics=_tally(entry.get("left_topics", {})),
            spellings={
                name: _typed(text, str)
                for name, text in _typed(entry.get("spellings", {}), dict).items()
            },
        )


def newest_trained_ms(positions: Iterable[Position]) -> int:
    """The time of the newest record that any of them has trained on, or 0."""
    return max((at.newest_trained_ms or 0 for at in positions), default=0)


def bitmap_text(done: Bools) -> str:
    if len(done) <= _STORED_ROWS:
        return core.bitmap_text(done)
    # Use zlib's smallest tables, since the default ones are slow to set up.
    deflater = zlib.compressobj(1, wbits=9, memLevel=1, strategy=zlib.Z_RLE)
    stream = deflater.compress(np.packbits(done).tobytes()) + deflater.flush()
    return base64.b64encode(stream).decode()


def _to_runs(distances: Int64s) -> list[list[int]]:
    """Runs of similar records, as [step from the record before, rows in each, how many records]."""
    firsts = np.flatnonzero(np.diff(distances, prepend=-1))
    steps = np.diff(distances[firsts], prepend=-1)
    sizes = np.diff(firsts, append=len(distances))
    runs = np.flatnonzero(np.diff(steps, prepend=0) | np.diff(sizes, prepend=0))
    return np.stack([steps[runs], sizes[runs], np.diff(runs, append=len(firsts))], 1).tolist()


def _from_runs(runs: Any, rows: int) -> Int64s:
    triples = [[_number(number) for number in _typed(run, list)] for run in _typed(runs, list)]
    if not triples or any(len(run) != 3 or 0 in run for run in triples):
        raise ValueError("a run of records is not three positive numbers")
    if sum(size * count for _, size, count in triples) != rows:
        raise ValueError("the records do not match the bitmap")
    _number(sum(step * count for step, _, count in triples))
    steps, sizes, counts = np.array(triples, np.int64).T
    return np.repeat(np.cumsum(np.repeat(steps, counts)) - 1, np.repeat(sizes, counts))


def _bitmap(text: str, rows: int) -> Bools:
    size = (rows + 7) // 8
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(base64.b64decode(text, validate=True), size + 1)
    except zlib.error as error:
        raise ValueError(f"the bitmap is damaged ({error})") from error
    if len(data) != size or (text and not inflater.eof):
        raise ValueError("the bitmap has the wrong length")
    return np.unpackbits(np.frombuffer(data, np.uint8))[:rows].view(np.bool_)


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is not of type {kind.__name__}")
    return value


def _number(value: Any, limit: int = _MAX_SEQUENCE) -> int:
    if not 0 <= _typed(value, int) < limit:
        raise ValueError(f"{value} is out of range")
    return value


def _time(value: Any) -> int | None:
    return None if value is None else _typed(value, int)


def _tally(value: Any) -> dict[str, int]:
    return {reason: _number(count) for reason, count in _typed(value, dict).items()}

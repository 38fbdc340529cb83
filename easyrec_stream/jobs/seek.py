"""Moves the latest checkpoint's position, and keeps its weights, step and counts."""

import contextlib
import copy
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

import numpy as np

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.times import format_time, parse_time
from easyrec_stream.errors import ConfigError, DamageError, PositionError, first_few
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.snapshot.positions import continue_after_snapshot, topics_behind
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, JobStart, Position, newest_trained_ms
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.rows.chunk import Shard, Start
from easyrec_stream.run.lock import lock_model_dir
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.resume import refuse_repeats
from easyrec_stream.storage.retry import Retrier
from easyrec_stream.stream.reader import SourceSettings, now_ms
from easyrec_stream.stream.topics import make_planner
from easyrec_stream.stream.tracker import PositionTracker, row_numbers

Positions = dict[str, Position]

_IDLE_SECS = 0.05


def seek(
    config: EasyRecConfig,
    to: str | None,
    allow_repeats: bool = False,
    estimate: bool = False,
    dry_run: bool = False,
) -> Iterator[str]:
    """Yields lines that say what it will do, and then does it in one atomic step.

    Without `to`, it only drops the topics that the config no longer lists.
    """
    start = _start("earliest" if to is None else to)
    if not config.model_dir:
        raise ConfigError("Set model_dir to the model whose position you want to move.")
    storage.use_settings(config)
    # Check the path first, because taking the lock would create a misspelled folder.
    Checkpoint.find(config.model_dir)
    config = copy.deepcopy(config)
    config.data_config.ClearField("snapshot")
    with lock_model_dir(config.model_dir, dry_run), Input.from_config(config) as source:
        if source.reads_files and start.kind != "earliest":
            raise ConfigError("Files have no record times, so only --to earliest works for them.")
        checkpoint = Checkpoint.find(config.model_dir)
        mover = _Mover(source, start, estimate)
        old = mover.saved(checkpoint)
        new = yield from (mover.drop_topics(old) if to is None else mover.move(old, allow_repeats))
        before, after = Counts.total(old.values()), Counts.total(new.values())
        yield f"skipped: {before.skipped:,} -> {after.skipped:,} rows"
        if after.expired != before.expired:
            yield f"expired: {before.expired:,} -> {after.expired:,} records"
        if dry_run:
            yield "Nothing was changed."
            return
        Publisher(config.model_dir, 0).replace_offset(checkpoint, Offset(new))
        yield f"{checkpoint} now resumes from {to or 'its position'} in {source.topic}."


def _start(to: str) -> Start:
    if to.strip().lower() in ("earliest", "latest"):
        return Start("earliest" if to.strip().lower() == "earliest" else "latest")
    if (time_ms := parse_time(to, "--to")) > now_ms():
        raise ConfigError(
            f"--to is {format_time(time_ms)}, which is in the future. Check its time zone, or use "
            "latest."
        )
    return Start("time", time_ms)


class _Mover:
    def __init__(self, source: Input, start: Start, estimate: bool) -> None:
        self._source, self._start, self._estimate = source, start, estimate
        self._settings = SourceSettings.of(source.stream_settings)
        self._retrier = Retrier(self._settings.max_outage_secs, threading.Event())

    def saved(self, checkpoint: Checkpoint) -> Positions:
        saved = checkpoint.offset()
        # A snapshot of another topic is left behind, like any other topic.
        with contextlib.suppress(PositionError):
            saved = continue_after_snapshot(self._source.topic, saved)
        saved = self._source.adopt_positions(saved)
        positions = {name: at for name, at in saved.items() if isinstance(at, Position)}
        if len(positions) == len(saved):
            return positions
        # EasyRec saves cursors and sequences, which the planner turns into positions.
        plans, _ = make_planner(self._source, self._settings, self._retrier, saved).first()
        return {plan.shard.id: plan.position for plan in plans}

    def move(self, old: Positions, allow_repeats: bool) -> Generator[str, None, Positions]:
        settings = replace(self._settings, start=self._start, offset_info="", end_now=False)
        if self._source.reads_files and self._source.endless:
            # A followed file is listed only once it has been seen unchanged for this long.
            self._source.list_shards_at_start(Offset())
            time.sleep(self._source.config.data_config.follow_settle_secs)
        plans, _ = make_planner(self._source, settings, self._retrier, Offset()).first()
        if not plans:
            raise PositionError(f"{self._source.topic} has no shards to read.")
        shards = {plan.shard.id: plan.shard for plan in plans}
        new = {plan.shard.id: self._fresh(plan.position) for plan in plans}
        same = {name: old[name] for name in old if name in new and _is_same(old[name], new[name])}
        back = [name for name, at in same.items() if new[name].sequence < at.sequence]
        if self._source.reads_files:
            # All files are read again, and a file may have several positions.
            same, back = {}, [name for name, at in old.items() if at.topic == self._source.topic]
        # A shard that has appeared in a known topic since the checkpoint is read from its start.
        topics = {at.topic for at in same.values()}
        for name, at in new.items():
            if name not in old and at.topic in topics:
                same[name] = replace(at, sequence=0 if self._source.endless else at.sequence)
        if not allow_repeats:
            advice = "Choose a later time, or pass --allow_repeats."
            recorded = _recording_topics(list(old.values()))
            refuse_repeats(recorded, self._source.position_topics, self._start, advice)
            if self._skips_expired_records(old, same, new):
                new |= {name: replace(new[name], sequence=old[name].sequence) for name in back}
                back = []
        if back and not allow_repeats:
            raise PositionError(
                f"That is before the position in shard {first_few(back, 20, ', ')}, so rows would "
                "be trained on twice. Choose a later time, use 'easyrec-stream rollback' to "
                "restore earlier weights too, or pass --allow_repeats."
            )

        def moved(name: str) -> Position:
            if name in back:
                return _with_history(replace(new[name], counts=Counts()), [same[name]])
            return self._forward(shards[name], same[name], new[name])

        with ThreadPoolExecutor(8, "easyrec-stream-seek") as pool:
            try:
                new |= dict(zip(same, pool.map(moved, same), strict=True))
            finally:
                self._retrier.give_up()
        for name in back:
            if name in new and _is_same(old[name], new[name]):
                new[name] = replace(new[name], repeats_before=old[name].reach)
        for name, at in new.items():
            if name not in same:
                yield f"shard {name}: starts at sequence {at.sequence}"
                continue
            skipped = at.counts.skipped - same[name].counts.skipped
            effect = (
                "its rows are trained on and counted again"
                if name in back
                else f"{skipped:,} rows skipped"
            )
            yield f"shard {name}: sequence {same[name].sequence} -> {at.sequence}, {effect}"
        yield from _leave_behind([at for name, at in old.items() if name not in same], new)
        return new

    def drop_topics(self, old: Positions) -> Generator[str, None, Positions]:
        new = {name: at for name, at in old.items() if at.topic in self._source.position_topics}
        if not new:
            raise PositionError(
                f"The checkpoint has no position in {self._source.topic}. Use --to to say where "
                "reading starts there."
            )
        if len(new) == len(old):
            yield "The config lists every topic that the checkpoint has a position in."
        yield from _leave_behind([at for name, at in old.items() if name not in new], new)
        return new

    def _skips_expired_records(self, old: Positions, same: Positions, new: Positions) -> bool:
        """Whether `earliest` skips expired records. The other shards then keep their positions."""
        if self._start.kind != "earliest" or self._source.reads_files:
            return False
        has_expired = any(new[name].sequence > at.sequence for name, at in same.items())
        return has_expired or any(name not in same and not at.closed for name, at in old.items())

    def _fresh(self, position: Position) -> Position:
        """Gives it the config's start as its origin, so that train does not warn of a change."""
        own = self._settings.start
        began = {"latest": now_ms(), "time": own.time_ms}.get(own.kind)
        origin = JobStart(position.origin.shards if position.origin else 0, began)
        time_ms = {"latest": now_ms(), "time": self._start.time_ms}.get(self._start.kind)
        return replace(position, origin=origin, time_ms=time_ms)

    def _forward(self, shard: Shard, old: Position, new: Position) -> Position:
        if old.closed or new.sequence == old.sequence:
            return replace(old, origin=new.origin)
        # With shuffle, some rows beyond the position are trained on. The tracker keeps them so.
        tracker = PositionTracker(shard.id, old, repeatable=False)
        oldest = self._retrier.call(lambda: self._source.locate(shard, Start("earliest")))
        sequence = max(old.sequence, min(int(oldest), new.sequence))
        tracker.advance(DecodedChunk(sequence, expired=True))
        rows = self._count(shard, tracker, sequence, new.sequence)
        tracker.advance(DecodedChunk(new.sequence))
        at = tracker.update()
        counts = at.counts + Counts(skipped=rows)
        return replace(at, counts=counts, time_ms=new.time_ms, origin=new.origin, token=None)

    def _count(self, shard: Shard, tracker: PositionTracker, sequence: int, end: int) -> int:
        """The rows from `sequence` up to `end` that were not handed over before."""
        if self._estimate:
            old = tracker.position
            done = np.flatnonzero(old.done) if old.distances is None else old.distances[old.done]
            done = np.unique(done) + old.sequence
            return end - sequence - int(((done >= sequence) & (done < end)).sum())
        rows = 0

        def read_to_end() -> None:
            nonlocal rows, sequence
            for chunk in self._source.read(shard, sequence):
                if chunk.damage:
                    raise DamageError(
                        f"{chunk.damage.where} is damaged, so the rows to skip cannot be counted. "
                        "Pass --estimate."
                    )
                every = np.asarray(chunk.sequences, np.int64)
                passed = every[every < end]
                rows += int((~tracker.handed_over_before(passed, row_numbers(passed))).sum())
                after = int(every[-1]) + 1 if len(every) else sequence
                if (sequence := max(after, int(chunk.next_sequence or 0))) >= end:
                    return
                # The retrier raises here once another shard has failed, or on Ctrl-C.
                self._retrier.call(partial(time.sleep, 0 if len(every) else _IDLE_SECS))

        if sequence < end:
            self._retrier.call(read_to_end)
        return rows


def _leave_behind(left: list[Position], new: Positions) -> Iterator[str]:
    """The counts belong to the model, so they move to a shard that it still reads."""
    if left:
        first = next(iter(new))
        new[first] = _with_history(new[first], _recording_topics(left))
        yield (
            f"{len(left)} shard(s) of {', '.join(sorted({at.topic for at in left}))} are left "
            f"behind. Their counts move to shard {first}; their unread rows are not counted."
        )


def _recording_topics(positions: list[Position]) -> list[Position]:
    """Adds each position's topic to its `left_topics`, which are kept when it is dropped."""
    behind = cache(topics_behind)

    def recorded(at: Position) -> Position:
        own = dict.fromkeys([at.topic, *behind(at.topic)], at.newest_trained_ms or 0)
        return replace(at, left_topics={**at.left_topics, **own})

    return [recorded(at) if at.counts.trained else at for at in positions]


def _with_history(position: Position, others: list[Position]) -> Position:
    """Adds the counts, the newest record time and the `left_topics` of `others`."""
    every = [position, *others]
    left_topics: dict[str, int] = {}
    for at in every:
        for topic, time_ms in at.left_topics.items():
            left_topics[topic] = max(time_ms, left_topics.get(topic, 0))
    return replace(
        position,
        counts=Counts.total(every),
        newest_trained_ms=newest_trained_ms(every) or None,
        left_topics=left_topics,
    )


def _is_same(old: Position, new: Position) -> bool:
    """Whether both are in one topic, which was not deleted and created again in between."""
    fingerprints = {old.fingerprint, new.fingerprint} - {None}
    return old.topic == new.topic and len(fingerprints) < 2

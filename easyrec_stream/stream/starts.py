"""Decides where each of a worker's shards starts and ends."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace

from easyrec_stream.config.times import format_time
from easyrec_stream.errors import ConfigError, ExpiredError, PositionError, SourceError, first_few
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, JobStart, Position
from easyrec_stream.rows.chunk import Shard, Start
from easyrec_stream.storage.retry import Retrier
from easyrec_stream.stream.assignment import owner, shard_number
from easyrec_stream.stream.reader import Reader, SourceSettings, now_ms

log = logging.getLogger(__name__)

_CLOCK_SLACK_MS = 60_000
_EARLIEST = Start("earliest")


@dataclass(frozen=True)
class ShardPlan:
    """Where the read of one shard starts and stops."""

    shard: Shard
    position: Position
    #: Stop before this sequence.
    end: int | None = None
    #: No particular record was asked for, so it is no loss if the first one has just expired.
    any_start: bool = False
    #: There is nothing to read, but the position stays in the offset.
    finished: bool = False
    #: A repeatable reader no longer lists it, which is an error if it has an epoch left.
    gone: bool = False


def check_topics(offset: Offset, topics: set[str]) -> None:
    """Refuses an offset that has a position in any other topic."""
    if not (others := offset.topics - topics):
        return
    problem = f"{offset.where} holds positions in {min(others)}, but the config reads"
    problem += f" {', '.join(sorted(topics))}."
    if offset.topics & topics:
        raise PositionError(
            f"{problem} Add that topic to the config again, or give up its unread records with "
            "'easyrec-stream seek CONFIG --drop_topics'. If you store the offset yourself, delete "
            "that topic's entries from it."
        )
    raise PositionError(
        f"{problem} To keep the weights and read that source, run 'easyrec-stream seek'. Or use "
        "another model_dir, pass the checkpoint as --fine_tune_checkpoint, and set offset_time."
    )


def warn_if_uneven(reader: Reader, owners: Sequence[int]) -> None:
    """`owners` has the worker of each shard that is still written to."""
    task_index, task_num, loads = reader.task_index, reader.task_num, Counter(owners)
    most, least = max(loads.values(), default=0), min(loads[i] for i in range(task_num))
    if not loads[task_index]:
        log.warning(
            "Worker %d of %d has none of the %d shards of %s to read%s.",
            task_index,
            task_num,
            len(owners),
            reader.topic,
            "; it waits for new ones" if reader.endless else "",
        )
    elif task_index == 0 and most > least and not reader.repeatable:
        log.warning(
            "%d shards divide unevenly among %d workers, %d to %d each; the busiest will lag.",
            len(owners),
            task_num,
            least,
            most,
        )


def _shard_count(shard_ids: Iterable[str]) -> int:
    """One more than the highest shard number; 0 unless all ids are numbers."""
    numbers = [shard_number(name) for name in shard_ids]
    return 0 if None in numbers else max((n + 1 for n in numbers if n is not None), default=0)


def _warn_of_no_position(shard: Shard, time_ms: int | None) -> None:
    log.warning(
        "Shard %s has no saved position although it is not new, so it is read from %s. "
        "A saved offset should merge those of all workers.",
        shard.id,
        "its earliest record" if time_ms is None else format_time(time_ms),
    )


class Planner:
    """Plans each of this worker's shards once: from its saved position, or else by the config."""

    def __init__(
        self,
        reader: Reader,
        settings: SourceSettings,
        retrier: Retrier,
        restored: Offset,
        alone: bool = True,
    ) -> None:
        """`alone` is false for one of several topics."""
        self._reader, self._alone = reader, alone
        self._settings = settings
        self._retrier = retrier
        self._configured = not restored and bool(settings.offset_info)
        self._saved = restored
        if self._configured:
            self._saved = Offset.parse(settings.offset_info, "offset_info")
            self._saved.require_rows_within(reader.budget.position_rows * reader.task_num)
            check_topics(self._saved, {reader.topic})
        self._origin = JobStart(0)
        self._restored_origin = False
        self._known: set[str] = set()
        #: One more than the highest shard number in the latest listing, and in the saved offset.
        self._listed = 0
        noted = [at.listed for at in self._saved.values() if isinstance(at, Position)]
        self._listed_when_saved = max([_shard_count(self._saved), *noted])

    def list_shards(self) -> Sequence[Shard]:
        return self._note_listed(self._retrier.call(lambda: list(self._reader.list_shards())))

    def _note_listed(self, shards: Sequence[Shard]) -> Sequence[Shard]:
        for name, count in Counter(shard.id for shard in shards).items():
            if not isinstance(name, str):
                raise SourceError(
                    f"{self._reader.topic} lists a shard id that is not text: {name}."
                )
            if count > 1:
                raise SourceError(f"{self._reader.topic} lists two shards with the id {name!r}.")
        self._listed = _shard_count(shard.id for shard in shards)
        return shards

    def first(self) -> tuple[list[ShardPlan], Sequence[Shard]]:
        """Plans for the shards there are at start-up, and all the shards listed."""
        started_ms = now_ms()
        shards, self._saved = self._retrier.call(
            lambda: self._reader.list_shards_at_start(self._saved)
        )
        self._note_listed(shards)
        self._find_origin(shards, started_ms)
        listed = {shard.id for shard in shards}
        if self._alone:
            live = [shard for shard in shards if not shard.closed] or shards
            warn_if_uneven(self._reader, [owner(shard, self._reader.task_num) for shard in live])
        gone = [Shard(name) for name in self._saved if name not in listed]
        plans = [self._vanished(shard, listed) for shard in self._claim(gone)]
        # A shard that comes back may belong to another worker than the one that keeps its position
        # meanwhile. That worker must not treat it as new.
        self._known.update(shard.id for shard in gone)
        with ThreadPoolExecutor(16, "easyrec-stream-start") as pool:
            try:
                futures = [pool.submit(self._at_start, shard) for shard in self._claim(shards)]
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                # Other shards' retries must not hold up an error, or Ctrl-C.
                self._retrier.give_up()
                pool.shutdown(cancel_futures=True)
                raise
        return [*(future.result() for future in futures), *plans], shards

    def later(self, shards: Sequence[Shard]) -> list[ShardPlan]:
        """Plans for those of `shards` that have appeared since."""
        return [ShardPlan(shard, self._first_record(shard)) for shard in self._claim(shards)]

    def _claim(self, shards: Sequence[Shard]) -> list[Shard]:
        task_index, task_num = self._reader.task_index, self._reader.task_num
        new = [s for s in shards if s.id not in self._known and owner(s, task_num) == task_index]
        self._known.update(shard.id for shard in new)
        return new

    def _find_origin(self, shards: Sequence[Shard], started_ms: int) -> None:
        origins = [p.origin for p in self._saved.values() if isinstance(p, Position) and p.origin]
        if origins:
            # Workers started a moment apart, so their origins may differ. The earliest is safe.
            self._origin = min(origins, key=lambda origin: (origin.shards, origin.time_ms or 0))
            self._restored_origin = True
            return
        start = self._settings.start
        if start.time_ms > started_ms + _CLOCK_SLACK_MS and not self._saved:
            raise ConfigError(
                f"offset_time is {format_time(start.time_ms)}, which is in the future. Check its "
                "time zone, or use 'latest'."
            )
        if start.kind == "time" and not self._saved:
            log.info("Reading starts at %s, as offset_time says.", format_time(start.time_ms))
        count = _shard_count(self._saved or [shard.id for shard in shards])
        latest_ms = started_ms + (self._reader.clock_offset_ms() or 0)
        time_ms = {"latest": latest_ms, "time": start.time_ms}.get(start.kind)
        self._origin = JobStart(count, time_ms)

    def _at_start(self, shard: Shard) -> ShardPlan:
        saved = self._saved.get(shard.id)
        any_start = False
        if isinstance(saved, Position):
            position = self._resumed(shard, saved)
        elif saved is not None:
            position = self._from_easyrec(shard, saved)
        elif self._restored_origin and (shard_number(shard.id) or 0) >= self._origin.shards:
            if (shard_number(shard.id) or 0) < self._listed_when_saved:
                _warn_of_no_position(shard, None)
            position = self._first_record(shard)
        else:
            start = self._default_start(shard)
            position = self._position(shard, self._locate(shard, start))
            any_start = start.kind == "earliest"
            if start.kind == "time" and self._may_have_expired(shard, position, start.time_ms):
                position = self._expired_at_start(shard, position, start.time_ms)
        if position.closed:
            return ShardPlan(shard, position, finished=True)
        # With nothing left to read, `locate` is the reader's only chance to check its token.
        shard = replace(shard, token=position.token) if position.token else shard
        end = self._locate(shard, Start("latest")) if self._settings.end_now else None
        # The end of a shard without records may be a guess, and there is nothing to miss in it.
        if end is not None and end < position.sequence and self._locate(shard, _EARLIEST) < end:
            raise PositionError(
                f"The position in shard {shard.id} of {self._reader.topic}, sequence "
                f"{position.sequence}, is beyond its end at {end}. Correct offset_info. If the "
                "topic was created again, train into another model_dir, or keep the weights and "
                "set a position with 'easyrec-stream seek'."
            )
        return ShardPlan(shard, position, end, any_start)

    def _may_have_expired(self, shard: Shard, position: Position, time_ms: int) -> bool:
        """Whether records from `time_ms` on may be gone. Expired records have no known time."""
        if not position.sequence or position.sequence > self._locate(shard, _EARLIEST):
            return False
        # A shard that has been quiet for longer than the retention is empty, and has lost nothing.
        retention_secs = self._reader.retention_secs
        is_recent = retention_secs is not None and now_ms() - time_ms < retention_secs * 1000
        return not (is_recent and position.sequence >= self._locate(shard, Start("latest")))

    def _expired_at_start(self, shard: Shard, position: Position, time_ms: int) -> Position:
        self._settings.on_expired(
            f"The start, {format_time(time_ms)}, is before the oldest record that shard "
            f"{shard.id} of {self._reader.topic} keeps, so up to {position.sequence:,} records "
            "from that time on have expired. To read what is kept, start at 'earliest' or at a "
            "later time."
        )
        return replace(position, counts=Counts(expired=position.sequence))

    def _default_start(self, shard: Shard) -> Start:
        if not self._saved:
            return self._settings.start
        if (shard_number(shard.id) or 0) >= self._origin.shards:
            return _EARLIEST
        time_ms = self._origin.time_ms
        _warn_of_no_position(shard, time_ms)
        return _EARLIEST if time_ms is None else Start("time", time_ms)

    def _resumed(self, shard: Shard, saved: Position) -> Position:
        if not saved.fingerprint or shard.fingerprint in (None, saved.fingerprint):
            # A file that was read for an epoch before its folder was followed is finished.
            was_read = saved.epoch and not self._reader.repeatable
            return replace(saved, closed=True) if was_read else saved
        if self._reader.repeatable:
            raise PositionError(
                f"{shard.id} has changed since its position was saved, so it is unknown which of "
                "its rows were trained on. Put the earlier content back and add new data under "
                "a new name, or train into another model_dir."
            )
        raise PositionError(
            f"Shard {shard.id} of {self._reader.topic} is not the one whose position was saved: "
            "the topic was deleted and created again, or its content has changed. Train into "
            "another model_dir, or keep the weights and set a position with 'easyrec-stream seek'."
        )

    def _from_easyrec(self, shard: Shard, saved: Start | int) -> Position:
        if isinstance(saved, int):
            return self._position(shard, saved)
        try:
            return self._position(shard, self._locate(shard, saved))
        except ExpiredError as error:
            problem = f"The saved cursor of shard {shard.id} has expired ({error})."
            self._settings.on_expired(
                problem + " A cursor does not tell how many records are gone."
            )
            return self._position(shard, self._locate(shard, _EARLIEST))

    def _vanished(self, shard: Shard, listed: set[str]) -> ShardPlan:
        saved = self._saved[shard.id]
        if self._configured and not isinstance(saved, Position):
            raise ConfigError(
                f"offset_info names shard {shard.id!r}, but {self._reader.topic} has only "
                f"{first_few(sorted(listed), 20, ', ')}. Remove that entry."
            )
        position = saved if isinstance(saved, Position) else self._position(shard, 0)
        if self._reader.repeatable and not position.closed:
            return ShardPlan(shard, position, gone=True)
        if not position.closed:
            self._settings.on_expired(
                f"Shard {shard.id} is gone from {self._reader.topic}, but had not been read to "
                f"its end. Its records from sequence {position.sequence} on are lost."
            )
            position = replace(position, closed=True)
        return ShardPlan(shard, position, finished=True)

    def _first_record(self, shard: Shard) -> Position:
        # A stream's new shard counts from 0, so starting there notices if its head has expired.
        sequence = 0 if self._reader.endless else self._locate(shard, _EARLIEST)
        return replace(self._position(shard, sequence), listed=self._listed)

    def _position(self, shard: Shard, sequence: int) -> Position:
        return Position(
            self._reader.topic, sequence, fingerprint=shard.fingerprint, origin=self._origin
        )

    def _locate(self, shard: Shard, start: Start) -> int:
        return int(self._retrier.call(lambda: self._reader.locate(shard, start)))

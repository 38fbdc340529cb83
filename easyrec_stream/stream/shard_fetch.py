"""Reads one shard through the reader: retries, expiry, epochs and the end of a bounded read."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from easyrec_stream.columns.arrays import Int64s, rises
from easyrec_stream.errors import DamageError, ExpiredError, PositionError, SourceError
from easyrec_stream.positions.position import EPOCH_STRIDE, MAX_EPOCHS
from easyrec_stream.rows.checks import Checker, DecodedChunk, raw_bytes
from easyrec_stream.rows.chunk import Chunk, Damage, Start
from easyrec_stream.storage.retry import Retrier
from easyrec_stream.stream.clock import SourceClock
from easyrec_stream.stream.reader import Reader, SourceSettings, now_ms
from easyrec_stream.stream.starts import ShardPlan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FetchContext:
    """What the fetches of all of a worker's shards share."""

    reader: Reader
    settings: SourceSettings
    retrier: Retrier
    checker: Checker
    #: How often to read each shard. With 0, there is no limit.
    epochs: int
    skip_damaged: bool
    #: Runs the checker where there are many shards.
    decoders: Executor

    @cached_property
    def clock(self) -> SourceClock:
        return SourceClock(self.reader, self.settings.end_ms)


class ShardFetch:
    """Fetches one shard, ahead of its position. Only one thread may use it at a time."""

    def __init__(self, plan: ShardPlan, context: FetchContext) -> None:
        self.plan = plan
        self.epoch = plan.position.epoch
        #: Nothing more will be read in this run.
        self.finished = plan.finished or 0 < context.epochs <= self.epoch
        if plan.gone and not self.finished:
            raise PositionError(
                f"Shard {plan.shard.id} is gone from {context.reader.topic}, but had not been read "
                "to its end in every epoch. Put it back, or train into another model_dir."
            )
        self.rows_read = 0
        #: The size of the last chunk as the reader gave it, with any columns that are not used.
        self.raw_bytes = 0
        self.retries = 0
        self.fetch_secs = self.decode_secs = 0.0
        #: Where the shard ends and when its newest record was written, as the reader last reported.
        self.end_sequence: int | None = None
        self.end_time: int | None = None
        self._context = context
        self._sequence = plan.position.sequence
        self._token = plan.position.token
        self._stop = plan.end
        self._any_start = plan.any_start
        self._chunks: Iterator[Chunk] | None = None
        # An epoch that begins at 0 and has no rows shows that the shard is empty.
        self._had_rows = self._sequence > 0
        #: When the last fetch began, if it left nothing unread.
        self._drained_ms: int | None = None

    @property
    def caught_up(self) -> bool:
        reached = self.end_sequence is not None and self._sequence >= self.end_sequence
        return reached and self._context.reader.endless and self._stop is None

    def step(self) -> DecodedChunk | None:
        """The next chunk, or None if the shard is idle."""
        retrier, end_ms = self._context.retrier, self._context.settings.end_ms
        if self._stop is None and end_ms is not None and self._context.clock.secs_to_end() < 0:
            self._stop = self._locate(Start("time", end_ms))
        if self._stop is not None and self._sequence >= self._stop:
            closed = self.plan.shard.closed and self._sequence >= self._locate(Start("latest"))
            self._finish()
            return DecodedChunk(self._next_sequence(), closed=closed, last=True)
        began, began_ms = time.perf_counter(), now_ms()
        try:
            chunk = retrier.call(self._next_chunk, self._count_retry)
        except ExpiredError as error:
            return self._skip_expired(error)
        fetched = time.perf_counter()
        decoded = self._end_of_shard() if chunk is None else self._check(chunk)
        if chunk and chunk.last and decoded is not None and not decoded.last and self._stop is None:
            end = self._end_of_shard()
            decoded = replace(
                decoded, next_sequence=end.next_sequence, closed=end.closed, last=True
            )
        if chunk is not None and chunk.token not in (None, self._token):
            self._token = chunk.token
            decoded = DecodedChunk(self._next_sequence()) if decoded is None else decoded
        if self._drained_ms and decoded and decoded.times is not None:
            self._context.clock.note_arrival(int(decoded.times[0]), self._drained_ms)
        self._drained_ms = began_ms if decoded is None or self.caught_up else None
        # Waiting on an idle shard is not work.
        if decoded is not None:
            self.fetch_secs += fetched - began
            self.decode_secs += time.perf_counter() - fetched
            decoded = replace(decoded, token=self._token) if self._token else decoded
        return decoded

    def close(self) -> None:
        chunks, self._chunks = self._chunks, None
        if close := getattr(chunks, "close", None):
            close()

    def _next_chunk(self) -> Chunk | None:
        try:
            if self._chunks is None:
                shard = self.plan.shard
                shard = replace(shard, token=self._token) if self._token else shard
                self._chunks = iter(self._context.reader.read(shard, self._sequence))
            return next(self._chunks, None)
        except BaseException:
            self.close()
            raise

    def _check(self, chunk: Chunk) -> DecodedChunk | None:
        if chunk.end_sequence is not None:
            self.end_sequence = int(chunk.end_sequence)
            self.end_time = None if chunk.end_time is None else int(chunk.end_time)
        sequences, times = self._validated(chunk)
        if chunk.damage:
            return self._skip_damaged(chunk.damage, chunk.next_sequence)
        after = int(sequences[-1]) + 1 if len(sequences) else self._sequence
        after = max(after, int(chunk.next_sequence or 0))
        if after == self._sequence:
            return None
        size = len(sequences)
        end_ms = self._context.settings.end_ms
        if self._stop is None and end_ms is not None and times is not None:
            late = np.flatnonzero(times >= end_ms)
            self._stop = int(sequences[late[0]]) if len(late) else None
        if self._stop is not None and after > self._stop:
            after, size = self._stop, int(np.searchsorted(sequences, self._stop))
        self._sequence, self._any_start = after, False
        if not size:
            return DecodedChunk(self._next_sequence())
        self._had_rows = True
        self.rows_read += size
        self.raw_bytes = raw_bytes(chunk)
        places = sequences + self.epoch * EPOCH_STRIDE
        context = self._context
        check = partial(context.checker.check, shard=self.plan.shard.id)
        decoded = context.reader.budget.decode(
            context.decoders, check, chunk, places, times, self._next_sequence()
        )
        if size < len(sequences):
            decoded = replace(decoded.split(size)[0], next_sequence=self._next_sequence())
        return decoded

    def _validated(self, chunk: Chunk) -> tuple[Int64s, Int64s | None]:
        sequences = np.asarray(chunk.sequences, np.int64)
        times = None if chunk.times is None else np.asarray(chunk.times, np.int64)
        size = 0 if chunk.rows is None else len(chunk.rows)
        after = chunk.next_sequence
        if len(sequences) != size or (times is not None and len(times) != size):
            problem = "does not have one sequence (and time) for each row"
        elif size and (sequences[0] < self._sequence or not rises(sequences)):
            problem = f"has sequences that decrease, or lie before {self._sequence}"
        elif size and self._context.reader.repeatable and sequences[-1] >= EPOCH_STRIDE - 1:
            problem = f"has sequences above {EPOCH_STRIDE - 2:,}, too many for a repeatable reader"
        elif chunk.damage and (size or (after is not None and after <= self._sequence)):
            problem = f"has damage, and also rows or a next_sequence up to {self._sequence}"
        else:
            return sequences, times
        raise SourceError(
            f"{type(self._context.reader).__name__}.read gave a chunk of shard "
            f"{self.plan.shard.id} that {problem}. Chunks hold whole records, in order."
        )

    def _end_of_shard(self) -> DecodedChunk:
        self.close()
        if not self._context.reader.repeatable:
            self._finish()
            return DecodedChunk(self._next_sequence(), closed=True, last=True)
        self.epoch += 1
        self._sequence = 0
        if not self._had_rows or 0 < self._context.epochs <= self.epoch:
            self._finish()
        elif self.epoch >= MAX_EPOCHS:
            raise SourceError(
                f"{self.plan.shard.id} has been read for {MAX_EPOCHS:,} epochs, the most that a "
                "position can count. Set num_epochs, or train into another model_dir."
            )
        self._had_rows = False
        return DecodedChunk(self._next_sequence(), last=True)

    def _skip_expired(self, error: ExpiredError) -> DecodedChunk:
        oldest, wanted = self._locate(Start("earliest")), self._sequence
        shard = f"shard {self.plan.shard.id} of {self._context.reader.topic}"
        if oldest <= wanted:
            raise SourceError(
                f"Sequence {wanted} of {shard} cannot be read, although its records begin at "
                f"{oldest}: {error}"
            ) from error
        self._sequence = oldest
        if self._any_start:
            return DecodedChunk(self._next_sequence())
        self._context.settings.on_expired(
            f"{oldest - wanted:,} records of {shard} expired before they were read "
            f"(sequences {wanted} to {oldest - 1})."
        )
        return DecodedChunk(self._next_sequence(), expired=True)

    def _skip_damaged(self, damage: Damage, after: int | None) -> DecodedChunk:
        if not self._context.skip_damaged:
            raise DamageError(
                f"{damage} Replace it with an undamaged copy, or set data_config.on_damaged: "
                "SKIP to continue without them."
            )
        log.warning("%s Skipping them, because on_damaged is SKIP.", damage)
        self._any_start = False
        if after is None:
            # One chunk carries the damage and the end, so a restart cannot count it twice.
            return replace(self._end_of_shard(), damage=damage)
        self._sequence = int(after)
        return DecodedChunk(self._next_sequence(), damage=damage)

    def _finish(self) -> None:
        self.finished = True
        self.close()

    def _next_sequence(self) -> int:
        """The sequence to read next, counted across epochs."""
        return self.epoch * EPOCH_STRIDE + self._sequence

    def _locate(self, start: Start) -> int:
        context = self._context
        return int(
            context.retrier.call(
                lambda: context.reader.locate(self.plan.shard, start), self._count_retry
            )
        )

    def _count_retry(self) -> None:
        self.retries += 1

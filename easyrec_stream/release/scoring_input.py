"""The bounded read that `evaluate` and `predict` share, and the account of what it covered."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.read_options import ReadOptions, is_in_future
from easyrec_stream.config.scope import Scope
from easyrec_stream.config.times import format_time, parse_time
from easyrec_stream.errors import ConfigError, PositionError, StreamError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.snapshot.positions import continue_after_snapshot
from easyrec_stream.positions.offsets import Offset, Saved
from easyrec_stream.positions.position import EPOCH_STRIDE, Counts, Position, describe_losses
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.resume import leave_out_backfills, trained_topics
from easyrec_stream.run.trained_files import positions_in
from easyrec_stream.stream.batch import Batch

log = logging.getLogger(__name__)

_LISTED_SHARDS = 20


class NothingToScoreError(StreamError):
    """The read ended without a row."""


def bounds(
    config: EasyRecConfig,
    mode: str,
    start: str | None = None,
    end: str | None = None,
    max_rows: int | None = None,
) -> ReadOptions:
    """The options for a command's --start and --end. Only --end makes it wait for new records."""
    scope = Scope(config, "read", mode)
    start_word = "earliest" if start is None else start.strip().lower()
    if not scope.reads_stream:
        if end is not None or start_word not in ("earliest", ""):
            raise ConfigError("Files have no record times: they take only --start earliest.")
        return ReadOptions(start=start, max_rows=max_rows)
    if start is not None and start_word not in ("earliest", "latest"):
        parse_time(start.strip(), "--start")
    waits = False
    if end is not None and (waits := is_in_future(end, "--end")):
        log.info("The read goes on until %s.", format_time(parse_time(end.strip(), "--end")))
    elif end is None and is_in_future(scope.source.end_time):
        log.info("end_time is in the future, so the read stops at now. --end waits for a time.")
    return ReadOptions(
        start=start, offset_info=start is None, end=end, stop_at_now=not waits, max_rows=max_rows
    )


class ScoringInput:
    """The rows to score. It decides where they start, and counts what became of them."""

    def __init__(self, config: EasyRecConfig, mode: str, options: ReadOptions) -> None:
        config = options.apply(config, mode)
        self._scope = scope = Scope(config, "read", mode)
        snapshot = config.data_config.snapshot
        self._has_snapshot = bool(snapshot.path)
        self._reads_train_source = not config.WhichOneof("eval_path")
        has_start = not scope.reads_stream or scope.source.offset_time or scope.source.offset_info
        self._has_start_option = options.start is not None
        self._has_own_start = bool(
            self._has_start_option
            or (has_start and not self._reads_train_source)
            or snapshot.train_folds
            or snapshot.eval_folds
        )
        # A snapshot may hold just the rows that were trained on, so `follow` decides on it.
        self.source = self._open(with_snapshot=self._has_own_start and not self._reads_train_source)
        self._follows: Checkpoint | None = None
        self._before = Counts()
        self._shards: dict[str, dict[str, Any]] = {}
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.source.close()

    def follow(self, checkpoint: Checkpoint) -> None:
        """Starts after all that the checkpoint has trained on, unless another start was given."""
        if not self._has_start_option:
            leave_out_backfills(self.source, checkpoint)
        if self._has_own_start:
            return
        offset = checkpoint.offset()
        if self._can_match_files(offset):
            self._follows = checkpoint if self.start_after(offset) else None
            return
        try:
            found = _has_trained_on(checkpoint, self.source)
        except PositionError:
            if not (found := self._switch_to_snapshot(checkpoint)):
                raise
        if found or self._switch_to_snapshot(checkpoint):
            self.start_after(offset)
            self._follows = checkpoint
        elif self._reads_train_source:
            if topics := trained_topics(checkpoint, self.source):
                raise PositionError(
                    f"{checkpoint} was trained on {min(topics)}, so it is unknown which rows of "
                    f"{self.source.topic} are new to it. Give an eval source, or say which rows "
                    "to score with --start, such as --start earliest for all."
                )
            log.warning(
                "%s has no position in %s, so the rows scored may include some that it trained on.",
                checkpoint,
                self.source.topic,
            )
        elif self._has_snapshot:
            self._switch_to(self._open(with_snapshot=True))

    def start_after(self, offset: Offset) -> bool:
        """Leaves out the rows that `offset` covers. False if it has no position in the source."""
        source = self.source
        if isinstance(source, FileInput) and self._can_match_files(offset):
            offset = Offset(positions_in(source, offset))
        else:
            offset = continue_after_snapshot(source.topic, offset)
        if not offset.topics & source.position_topics:
            return False
        source.seek(Offset({shard: self._unseen_from(at) for shard, at in offset.items()}))
        return True

    def _can_match_files(self, offset: Offset) -> bool:
        was_files = any(topic.startswith("files:") for topic in offset.topics)
        return was_files and isinstance(self.source, FileInput)

    def _unseen_from(self, at: Saved) -> Saved:
        if not isinstance(at, Position):
            return at
        if at.reach == at.repeats_before > 0:
            # A seek has moved the position back over rows that the model knows.
            is_file = self.source.repeatable
            epoch, sequence = divmod(at.reach, EPOCH_STRIDE) if is_file else (0, at.reach)
            return replace(
                at, epoch=epoch, sequence=sequence, distances=None, done=at.done[:0], token=None
            )
        data = self._scope.config.data_config
        if data.train_filter or data.keep_negatives < 1:
            # In the stretch that training had read ahead, the position covers the rows that only
            # training drops. What is left of that stretch is no longer like the traffic.
            return replace(at, done=np.ones_like(at.done))
        return at

    def _switch_to_snapshot(self, checkpoint: Checkpoint) -> bool:
        """Reads the config's snapshot in place of the source, if the checkpoint is within it."""
        if not self._has_snapshot:
            return False
        source = self._open(with_snapshot=True)
        if found := _has_trained_on(checkpoint, source):
            self._switch_to(source)
        else:
            source.close()
        return found

    def _switch_to(self, source: Input) -> None:
        self.source.close()
        self.source = source

    def _open(self, with_snapshot: bool) -> Input:
        mode = str(self._scope.mode)
        config = ReadOptions(snapshot=with_snapshot).apply(self._scope.config, mode)
        return Input.from_config(config, mode)

    def begin(self) -> None:
        """Connects to the source, which also sets the time that `now` stands for."""
        self._before = Offset.lazy(self.source.offset).counts

    def batches(self) -> Iterator[Batch]:
        for batch in self.source.batches():
            self._count_batch(batch)
            yield batch
        if not self.rows:
            raise NothingToScoreError(self._explain_no_rows())

    def account(self) -> dict[str, Any]:
        """Which records were read, and what became of their rows."""
        counts = (Offset.lazy(self.source.offset).counts - self._before).as_dict()
        del counts["trained"]
        settings = self._scope.source if self._scope.reads_stream else None
        start = settings and ("offset_info" if settings.offset_info else settings.offset_time)
        return {
            "topic": self.source.topic if settings else self.source.source,
            "follows": self._follows.prefix if self._follows else None,
            "start": None if self._follows else start or "earliest",
            "end": settings.end_time if settings else None,
            "row_limit": self._scope.config.data_config.max_records or None,
            "rows": self.rows,
            **counts,
            "shards": {name: self._shards[name] for name in sorted(self._shards, key=_in_order)},
        }

    def _count_batch(self, batch: Batch) -> None:
        self.rows += len(batch)
        origins = batch.origins()
        for name in pc.unique(origins["shard"]).to_pylist():
            own = origins.filter(pc.equal(origins["shard"], name))
            shard = self._shards.setdefault(name, {"rows": 0})
            shard["rows"] += own.num_rows
            for key, column in (("sequence", "sequence"), ("time_ms", "time")):
                known = [shard.get(f"first_{key}"), shard.get(f"last_{key}")]
                known += pc.min_max(own[column]).as_py().values()
                known = [value for value in known if value is not None]
                shard[f"first_{key}"] = min(known, default=None)  # type: ignore[type-var]
                shard[f"last_{key}"] = max(known, default=None)  # type: ignore[type-var]

    def _explain_no_rows(self) -> str:
        account = self.account()
        if dropped := _dropped(account):
            advice = f"All were dropped: {'; '.join(dropped)}."
        elif not self._scope.reads_stream:
            advice = "Name other files with --eval_input_path."
            advice += " --start earliest scores the trained rows." if self._follows else ""
        elif account["end"] != "now":
            advice = "The config's end_time applies here too: try --end now, or an earlier --start."
        else:
            advice = "Wait for more records, or give an earlier --start."
        return f"There are no rows to score in {_span(account)}. {advice}"


def _has_trained_on(checkpoint: Checkpoint, source: Input) -> bool:
    return bool(trained_topics(checkpoint, source) & source.position_topics)


def describe_account(account: dict[str, Any]) -> list[str]:
    is_cut = account["rows"] == account["row_limit"]
    lines = [f"{account['rows']:,} rows{' (the limit)' if is_cut else ''} of {_span(account)}"]
    shards = list(account["shards"].items())
    for name, shard in shards[:_LISTED_SHARDS]:
        line = f"  shard {name}: {shard['rows']:,} rows"
        line += f", sequences {shard['first_sequence']} to {shard['last_sequence']}"
        if shard["first_time_ms"] is not None:
            line += (
                f", {format_time(shard['first_time_ms'])} to {format_time(shard['last_time_ms'])}"
            )
        lines.append(line)
    if len(shards) > _LISTED_SHARDS:
        lines.append(f"  and {len(shards) - _LISTED_SHARDS:,} more shards")
    return lines + [f"  not scored: {line}" for line in _dropped(account)]


def _span(account: dict[str, Any]) -> str:
    follows, end = account["follows"], account["end"]
    start = f"after the position of {follows}" if follows else f"from {account['start']}"
    if not (follows or end):
        return account["topic"]
    return f"{account['topic']}, {start}" + (f", up to {end}" if end else "")


def _dropped(account: dict[str, Any]) -> list[str]:
    lines = [
        f"{count:,} {fate} ({reason})"
        for fate in ("filtered", "rejected")
        for reason, count in account[fate].items()
    ]
    return lines + describe_losses(account)


def _in_order(shard: str) -> tuple[int, str]:
    return len(shard), shard

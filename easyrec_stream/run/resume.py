"""Which checkpoint a run takes its weights from, and whether reading resumes from its offset."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.backfills import Backfills
from easyrec_stream.config.read_options import ReadOptions
from easyrec_stream.config.times import format_time, parse_time
from easyrec_stream.errors import ConfigError, PositionError, SourceError, TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.snapshot.positions import continue_after_snapshot
from easyrec_stream.positions.offsets import (
    Offset,
    Saved,
)
from easyrec_stream.positions.position import Position
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.chunk import Start
from easyrec_stream.run.changes import Comparison
from easyrec_stream.run.model_spec import ModelSpec
from easyrec_stream.run.trained_files import positions_in
from easyrec_stream.stream.batch_source import SeekableSource
from easyrec_stream.stream.reader import SourceSettings

log = logging.getLogger(__name__)


class ResumePlan(NamedTuple):
    """With no checkpoint at all, the weights are new and reading starts where the config says."""

    resume: Checkpoint | None = None
    fine_tune: Checkpoint | None = None
    #: The one whose offset reading resumes from.
    position: Checkpoint | None = None


def plan_resume(
    config: EasyRecConfig,
    source: SeekableSource,
    latest: Checkpoint | None,
    level: int = logging.INFO,
) -> ResumePlan:
    """Resumes from `latest`, the newest checkpoint in model_dir, if any. Logs at `level`."""
    warm = config.train_config.fine_tune_checkpoint
    if latest:
        note = " fine_tune_checkpoint applies only to an empty model_dir." if warm else ""
        log.log(level, "Resuming from %s.%s", latest, note)
        return ResumePlan(resume=Checkpoint.find(latest), position=latest)
    if not warm:
        log.log(level, "Training a new model in %s.", config.model_dir)
        return ResumePlan()
    return plan_fine_tuning(Checkpoint.find(warm), source, level)


def plan_fine_tuning(
    checkpoint: Checkpoint, source: SeekableSource, level: int = logging.INFO
) -> ResumePlan:
    if reason := _reason_to_ignore_offset(checkpoint, source):
        log.log(
            level,
            "Fine-tuning from the weights of %s, but not its position: %s.",
            checkpoint,
            reason,
        )
        return ResumePlan(fine_tune=checkpoint)
    log.log(level, "Fine-tuning from the weights and the position of %s.", checkpoint)
    return ResumePlan(fine_tune=checkpoint, position=checkpoint)


def compare(plan: ResumePlan, spec: ModelSpec, migrate: bool) -> Comparison | None:
    """Compares the config with the planned checkpoint. Resuming after a change needs `migrate`."""
    if not (checkpoint := plan.resume or plan.fine_tune):
        return None
    comparison = Comparison(checkpoint, spec)
    if plan.resume and not migrate:
        comparison.require_same()
    elif plan.resume and not (comparison.old or spec.own_model):
        raise TrainingError(
            f"--migrate must know the features that {checkpoint} was trained with. Run 'train' "
            "once with the config as it was, which records them, and then migrate."
        )
    for change in comparison.changes:
        verb = "--migrate" if plan.resume else "fine-tuning"
        log.warning("%s: %s %s.", change.what, verb, change.action)
    return comparison


def restore_position(source: SeekableSource, checkpoint: Checkpoint) -> Offset:
    """Moves `source` to the checkpoint's offset and returns that, which may be empty."""
    leave_out_backfills(source, checkpoint)
    if saved := checkpoint.offset():
        source.seek(saved)
    # A user's own loop may keep its weights in a format of its own.
    if checkpoint.exists():
        checkpoint.require_intact()
    if not saved:
        # That is as expected after a warm-up.
        level = logging.INFO if Backfills.of(checkpoint).offset else logging.WARNING
        log.log(
            level, "%s holds no position, so reading starts where the config says.", saved.where
        )
        return saved
    settings = SourceSettings.of(source.stream_settings)
    if source.mode == "train" and not settings.offset_info:
        advice = "Set offset_time to a later time or to latest, or give its start in offset_info."
        refuse_repeats(saved.values(), source.position_topics, settings.start, advice)
    _warn_of_changed_start(source, saved, checkpoint)
    # Workers merge their offsets into this one, so it must use the same shard ids as they do.
    adopted = source.adopt_positions(saved)
    return saved if adopted.keys() == saved.keys() else adopted


def start_over_known_rows(source: SeekableSource, earlier: Checkpoint) -> Offset:
    """All workers' start by the config, in which the rows that `earlier` has read are repeats.

    It is empty if that checkpoint has read none of this source.
    """
    if not (isinstance(source, Input) and earlier.has_offset()):
        return Offset()
    known = continue_after_snapshot(source.topic, earlier.offset())
    if isinstance(source, FileInput):
        known = Offset(positions_in(source, Offset({**Backfills.of(earlier).offset, **known})))
    if not known.topics & source.position_topics:
        return Offset()
    with source.reader_class.from_config(source.config) as whole:
        start = Offset.lazy(whole.offset).positions
    for shard, at in start.items():
        if not isinstance(old := known.get(shard), Position) or old.topic != at.topic:
            continue
        # A topic that was created again under the same name has another fingerprint.
        if (source.reads_files or at.fingerprint == old.fingerprint) and old.reach > at.reach:
            start[shard] = replace(at, repeats_before=old.reach)
    return Offset(start) if any(at.repeats_before for at in start.values()) else Offset()


def leave_out_backfills(source: SeekableSource, checkpoint: Checkpoint | None) -> None:
    """A snapshot must hold all rows of its source, so one with backfilled files is refused."""
    backfilled, config = Backfills.of(checkpoint).offset.positions, source.config
    if not config.data_config.snapshot.path:
        if isinstance(source, FileInput):
            source.leave_out(backfilled)
    elif trained := {at.fingerprint for at in backfilled.values() if at.counts.trained}:
        config = ReadOptions(snapshot=False).apply(config, source.mode)
        # The files may have been deleted since the snapshot was saved.
        with contextlib.suppress(SourceError), Input.from_config(config, source.mode) as live:
            for shard in live.list_shards() if isinstance(live, FileInput) else ():
                if shard.fingerprint in trained:
                    raise ConfigError(
                        f"{shard.id} was backfilled, and a snapshot cannot leave it out. Remove "
                        "data_config.snapshot, or take that file out of the source."
                    )


def refuse_repeats(saved: Iterable[Saved], topics: set[str], start: Start, advice: str) -> None:
    """Raises if one of `topics` was left behind, and `start` is before rows trained on in it."""
    positions = [at for at in saved if isinstance(at, Position)]
    for topic in sorted(topics - {at.topic for at in positions}):
        times = [at.left_topics[topic] for at in positions if topic in at.left_topics]
        if times and start.kind != "latest" and start.time_ms <= max(times):
            until = f" up to {format_time(max(times))}" if max(times) else ""
            raise PositionError(
                f"The model was trained on {topic}{until} before it left that source, so rows "
                f"would be trained on twice. {advice}"
            )


def trained_topics(checkpoint: Checkpoint, source: SeekableSource) -> set[str]:
    """The topics that a checkpoint has positions in. EasyRec's offsets name none.

    A snapshot of `source`'s topic that was read to its end counts as that topic.
    """
    return continue_after_snapshot(source.topic, checkpoint.offset()).topics


def _warn_of_changed_start(source: SeekableSource, saved: Offset, checkpoint: Checkpoint) -> None:
    text = source.stream_settings.offset_time.strip()
    positions = [at for at in saved.values() if isinstance(at, Position)]
    began = {
        at.origin.time_ms for at in positions if at.origin and at.topic in source.position_topics
    }
    # The setting does apply to a topic that was added since.
    if not (text and began) or source.position_topics - saved.topics:
        return
    if text.lower() == "latest":
        # A position keeps only the time that `latest` stood for.
        is_same = began != {None}
    else:
        is_same = (None if text.lower() == "earliest" else parse_time(text, "offset_time")) in began
    if not is_same:
        log.warning(
            "offset_time is %r, which is not where this job began. It has no effect, since "
            "reading goes on from the position of %s. 'easyrec-stream seek' moves that.",
            text,
            checkpoint,
        )


def _reason_to_ignore_offset(checkpoint: Checkpoint, source: SeekableSource) -> str | None:
    settings = source.stream_settings
    if source.reads_files and not source.endless:
        return "files are read from their beginning"
    if settings.offset_time or settings.offset_info:
        return "the config gives a start"
    if not checkpoint.has_offset():
        return "it has no .offset file, so reading begins at the earliest record"
    others = trained_topics(checkpoint, source) - source.position_topics
    if others and source.reads_files:
        return "it read another input, so these files are read from their beginning"
    if others:
        raise PositionError(
            f"{checkpoint} was trained on {min(others)!r}, so its position does not apply to "
            f"{source.topic!r}. Say where to start with offset_time."
        )
    return None

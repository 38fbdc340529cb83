"""A run that trains once on some files, and leaves the position in the config's source as it is."""

import contextlib
import copy
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.backfills import Backfills
from easyrec_stream.errors import ConfigError, SourceError, TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.file_readers.csv import CSVInput
from easyrec_stream.inputs.file_readers.formats import reader_for
from easyrec_stream.inputs.files.moves import in_other_partition
from easyrec_stream.inputs.files.paths import full_path, paths_of
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, Position, describe_dropped
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.chunk import Shard
from easyrec_stream.run.session import Session, WriteWeights

log = logging.getLogger(__name__)

#: Each of these would read other rows than all of the files once. With the default `file_part_mb`,
#: a file's parts are the same in every backfill.
_NOT_FOR_BACKFILLS = ("max_records", "drop_remainder", "snapshot", "file_part_mb", "input_class")
_PART = re.compile(r"(@[0-9]+)?$")


def files_config(config: EasyRecConfig, path: str) -> EasyRecConfig:
    """A copy of the config that reads `path` once, in the format that the files have."""
    own = copy.deepcopy(config)
    for name in _NOT_FOR_BACKFILLS:
        own.data_config.ClearField(name)
    own.data_config.num_epochs = 1
    with reader_for(own, path) as reader:
        own, given = reader.config, config.data_config
        if isinstance(reader, CSVInput):
            own.data_config.separator = reader.wanted.separator
            # RTP files look like any other delimited text.
            if given.input_type in (DatasetConfig.RTPInput, DatasetConfig.RTPInputV2):
                own.data_config.input_type = given.input_type
                own.data_config.separator = given.separator
    return own


class BackfillSession(Session):
    """Reads the files in place of the source, and saves their positions as the `backfills`."""

    def __init__(self, path: str, config: EasyRecConfig, source: Input, *args: Any, **kwargs: Any):
        """`source` is the config's own. It is never read, but decides what a fine-tuning takes."""
        super().__init__(config, source, *args, **kwargs)
        self._path = path
        self._files = Input.from_config(
            files_config(config, path),
            "train",
            source.task_index,
            source.task_num,
            check_mode=source.check_mode,
        )
        self._root = paths_of(path, config.data_config.object_storage).root
        self._source_offset = Offset()
        #: The backfills where this run resumes, and the name that each known shard has in them.
        self._earlier: dict[str, Position] = {}
        self._names: dict[str, str] = {}
        self._pinned: Checkpoint | None = None

    @property
    def reached_num_steps(self) -> bool:
        """`num_steps` bounds the training on the source. A backfill ends with its files."""
        return False

    def conclude(self) -> None:
        """After the run: says what it has done, or raises if that is not the whole backfill."""
        if not (self.saver.saved and self.prefetcher and self.prefetcher.exhausted):
            raise TrainingError(
                f"The backfill is not finished: {self.stop_reason}. Run it again to continue."
            )
        counts = self.saver.saved[1].counts
        dropped = "; ".join(describe_dropped(counts.as_dict())) or "none was dropped"
        if not counts.trained:
            advice = " The config's filters also apply to a backfill; override them with flags."
            raise TrainingError(
                f"No row of {self._path} was trained on ({dropped}), so the backfill is not "
                f"recorded.{advice if counts.filtered else ''}"
            )
        new = counts.trained - self._located.counts.trained
        message = "%s is backfilled: %s rows are trained on, %s of them in this run; %s."
        log.info(message, self._path, f"{counts.trained:,}", f"{new:,}", dropped)

    def _restore_position(self, checkpoint: Checkpoint | None) -> Offset:
        self.read_from(self._files)
        if checkpoint:
            self._source_offset = checkpoint.offset()
            checkpoint.require_intact()
        in_source = [at for at in self._source_offset.values() if isinstance(at, Position)]
        shards = list(self._files.list_shards())
        self._earlier = self.backfills.offset.positions
        self._names = self._match(shards)
        self._refuse_files_of_the_source(shards, in_source)
        topic = self._files.topic
        start = Offset(
            {
                shard: replace(self._earlier[name], topic=topic)
                for shard, name in self._names.items()
            }
        )
        self._rows_elsewhere += Counts.total(in_source).trained - start.counts.trained
        if start:
            self._files.seek(start)
        if self.is_chief:
            self._pinned = self._last_checkpoint_without(shards)
        return start

    def snapshot(
        self,
        offset: Offset,
        name: str | None,
        copy_weights: Callable[[], WriteWeights] | None = None,
    ) -> tuple[Checkpoint, Callable[[], None]]:
        self.publisher.pinned = self._pinned
        # A backfill that has trained on nothing leaves no record, so a wrong filter costs nothing.
        if offset.counts.trained:
            before, latest = self.backfills.describe(), self.publisher.latest
            self.backfills = self._with_positions(offset)
            if latest and latest.step == self.step and self.backfills.describe() != before:
                # Only dropped rows have followed that checkpoint, whose files must not change.
                name = name or self.publisher.migrated_name(self.step)
        return super().snapshot(self._source_offset, name, copy_weights)

    def _with_positions(self, offset: Offset) -> Backfills:
        positions = dict(self._earlier)
        for shard, at in offset.positions.items():
            name = self._names.get(shard) or self._full_name(shard)
            positions[name] = replace(
                at, topic=positions[name].topic if name in positions else self._path
            )
        return Backfills(Offset(positions))

    def _match(self, shards: list[Shard]) -> dict[str, str]:
        """Finds the earlier backfills' shards by their path or, after a move, by their content."""
        full_names = {shard.id: self._full_name(shard.id) for shard in shards}
        names = {shard: name for shard, name in full_names.items() if name in self._earlier}
        elsewhere = defaultdict(list)
        for name in sorted(self._earlier.keys() - set(names.values())):
            elsewhere[self._earlier[name].fingerprint, _part_of(name)].append(name)
        for shard in shards:
            same = [] if shard.id in names else elsewhere[shard.fingerprint, _part_of(shard.id)]
            own = full_names[shard.id]
            if old := next((each for each in same if not in_other_partition(each, own)), None):
                log.info("%s has the content of %s, and keeps its position.", own, old)
                names[shard.id] = old
                same.remove(old)
        return names

    def _refuse_files_of_the_source(self, shards: list[Shard], in_source: list[Position]) -> None:
        trained = {at.fingerprint for at in in_source if at.counts.trained}
        listed = set()
        # The source's folder need not exist yet.
        with contextlib.suppress(SourceError):
            if setting := self.config.train_input_path:
                paths = paths_of(setting, self.config.data_config.object_storage)
                listed = {full_path(path) for _, path in paths.find(may_be_empty=True)}
        begun = {at.fingerprint for at in self._earlier.values() if at.counts.trained}
        for shard in shards:
            if shard.id in self._names and shard.fingerprint in begun:
                continue  # The source leaves it out.
            if shard.fingerprint in trained or self._full_name(shard.id) in listed:
                raise ConfigError(
                    f"{self._full_name(shard.id)} is among the files of the config's source, so "
                    "its rows would be trained on twice. Leave it out of the backfill."
                )

    def _last_checkpoint_without(self, shards: list[Shard]) -> Checkpoint | None:
        """The one to which a rollback would undo this backfill."""
        own = {self._names.get(shard.id) or self._full_name(shard.id) for shard in shards}
        for checkpoint in reversed(Checkpoint.listed(self.config.model_dir)):
            begun = Backfills.of(checkpoint).offset.positions
            unfinished = [at for name, at in begun.items() if name in own and not at.epoch]
            if not unfinished:
                return checkpoint
        return None

    def _full_name(self, shard: str) -> str:
        return full_path(os.path.join(self._root, shard))


def _part_of(shard: str) -> str:
    return _PART.findall(shard)[0]

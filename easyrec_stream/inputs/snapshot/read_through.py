"""`data_config.snapshot.path`: saves an input's rows as they pass through to a trainer."""

import contextlib
import copy
import logging
import os
import shlex
import threading
from collections.abc import Callable

from easyrec_stream.config.read_options import ReadOptions
from easyrec_stream.errors import DamageError
from easyrec_stream.inputs.snapshot import store
from easyrec_stream.inputs.snapshot.lease import PendingError
from easyrec_stream.inputs.snapshot.row_settings import (
    fingerprint_of,
    require_bound,
    row_settings_of,
)
from easyrec_stream.inputs.snapshot.url_writer import writer_for
from easyrec_stream.inputs.snapshot.writer import Writer
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.batch_source import SeekableSource
from easyrec_stream.stream.pipeline import Pipeline
from easyrec_stream.stream.reader import Reader

log = logging.getLogger(__name__)

_BATCH_ROWS = 4096
#: Reads each row once, in order and unweighted, from the source itself.
PLAIN_READ = ReadOptions(
    batch_size=_BATCH_ROWS, one_pass=True, snapshot=False, training_rules=False
)


class SnapshotTarget:
    """Where the snapshot of an input belongs."""

    def __init__(
        self, source: Reader, open_input: Callable[[EasyRecConfig], SeekableSource]
    ) -> None:
        """`open_input` opens the same worker's share of the source under another config."""
        require_bound(source)
        self.source, self._open_input = source, open_input
        # max_records cuts a run short, not the snapshot that it reads.
        self.row_settings = {k: v for k, v in row_settings_of(source).items() if k != "max_records"}
        self.folder = os.path.expanduser(source.config.data_config.snapshot.path)
        if not store.is_complete(self.folder):
            self.folder = os.path.join(self.folder, fingerprint_of(self.row_settings))

    def replay_config(self) -> EasyRecConfig | None:
        """A config that reads the snapshot in place of the source, or None if it is incomplete."""
        if not store.is_complete(self.folder):
            return None
        live, snapshot = self.source, store.matching(self.folder, self.row_settings)
        counts = snapshot.manifest["counts"]
        has_skipped = counts.get("skipped") or counts.get("damaged_stretches")
        if has_skipped and live.config.data_config.on_damaged != DatasetConfig.SKIP:
            raise DamageError(
                f"The snapshot {snapshot.folder!r} lacks rows that were damaged in {live.topic}. "
                "Delete it to read the source again, or set data_config.on_damaged: SKIP."
            )
        log.info("Reading the snapshot %s in place of %s.", snapshot.folder, live.topic)
        config = copy.deepcopy(live.config)
        config.train_input_path = config.eval_input_path = snapshot.folder
        config.data_config.ClearField("snapshot")
        if not live.repeatable:
            config.data_config.num_epochs = 1
        return config

    def open_plain(self) -> contextlib.closing[SeekableSource]:
        return contextlib.closing(self._open_input(PLAIN_READ.apply(self.source.config)))

    def recorder(self, pipeline: Pipeline, restored: bool) -> "SnapshotRecorder":
        return SnapshotRecorder(self, pipeline, restored)


class SnapshotRecorder:
    """Writes the batches of one pipeline to the snapshot.

    The snapshot is completed only if the read comes to its end by itself. After `cancel`, as on a
    seek or a close, what was written is discarded.
    """

    def __init__(self, target: SnapshotTarget, pipeline: Pipeline, restored: bool) -> None:
        self._target, self._pipeline, self._restored = target, pipeline, restored
        self._writer: Writer | None = None
        self._start = ""
        self._saving = threading.RLock()
        self._begun = self._cancelled = False

    def record_next(self, idle_secs: float | None) -> Batch | None:
        """The pipeline's next batch, once it is written."""
        with self._saving:
            if not (self._begun or self._cancelled):
                self._begun = True
                self._begin()
            batch = self._pipeline.next(idle_secs)
            if self._writer and not self._cancelled:
                try:
                    if batch is None:
                        self._finish(self._writer)
                    else:
                        self._writer.add(batch)
                except BaseException:
                    self.close()  # It lacks these rows, so it must never finish.
                    raise
            return batch

    def cancel(self) -> None:
        self._cancelled = True

    def close(self) -> None:
        with self._saving:
            if self._writer:
                self._writer.close()
            self._writer = None

    def _begin(self) -> None:
        source = self._target.source
        data = source.config.data_config
        if self._restored and not self._is_at_start():
            log.info("This run resumes in the middle of %s, so it saves no snapshot.", source.topic)
            return
        repeats = source.repeatable and source.mode == "train" and data.num_epochs != 1
        obstacles = ["max_records"] * bool(data.max_records)
        obstacles += ["num_epochs other than 1"] * repeats
        # A snapshot holds real traffic. These settings apply when it is replayed.
        obstacles += ["weight_expression"] * bool(data.weight_expression)
        if source.mode == "train":
            obstacles += ["train_filter"] * bool(data.train_filter)
            obstacles += ["keep_negatives"] * (data.keep_negatives < 1)
        if obstacles:
            command = ["easyrec-stream", "snapshot", "CONFIG", self._target.folder]
            command += ["--mode", source.mode] * (source.mode != "train")
            command += ["--data_config.max_records=0"] * bool(data.max_records)
            log.warning(
                "With %s no snapshot is saved. `%s` makes one.", obstacles[0], shlex.join(command)
            )
            return
        writer = writer_for(source, self._target.row_settings, self._target.folder)
        try:
            if writer.begin():
                log.info("Saving the rows of %s in %s.", source.topic, self._target.folder)
                self._start = self._pipeline.offset
            self._writer = writer
        except PendingError as error:
            log.warning("%s This run reads the source without saving a snapshot.", error)
        finally:
            if not self._writer:
                writer.close()

    def _is_at_start(self) -> bool:
        """A restored position may still be the configured start, which trainers save at step 0."""
        restored = Offset.lazy(self._pipeline.offset).positions
        if any(position.counts != Counts() for position in restored.values()):
            return False
        with self._target.open_plain() as fresh:
            starts = Offset.lazy(fresh.offset).positions
        return all(at.sequence == starts.get(shard, at).sequence for shard, at in restored.items())

    def _finish(self, writer: Writer) -> None:
        try:
            end = self._pipeline.offset
            if self._target.source.config.data_config.drop_remainder and self._start:
                # The rows that filled no batch belong in the snapshot all the same.
                with self._target.open_plain() as rest:
                    rest.seek(end)
                    for batch in rest.batches():
                        writer.add(batch)
                    end = rest.offset
            if writer.finish(self._start, end):
                log.info("The snapshot %s is complete.", self._target.folder)
        except PendingError as error:
            log.warning("%s", error)
        self.close()

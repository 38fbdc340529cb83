"""Runs an input's read: its start, its pipeline, its sampler and its snapshot."""

import atexit
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from easyrec_stream.errors import StreamError
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.sampler import sampler_settings
from easyrec_stream.inputs.snapshot.positions import continue_after_snapshot
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.pipeline import Pipeline
from easyrec_stream.stream.progress import ShardProgress
from easyrec_stream.stream.reader import Reader, topics_read_by
from easyrec_stream.stream.starts import check_topics
from easyrec_stream.stream.topics import adopt_positions
from easyrec_stream.validation.validate import require_valid_features, require_valid_sampler

# These load Parquet, which a stream does not need otherwise, so they are imported on first use.
if TYPE_CHECKING:
    from easyrec_stream.inputs.sampling.sampler import Sampler
    from easyrec_stream.inputs.snapshot.read_through import SnapshotRecorder, SnapshotTarget

_running: "weakref.WeakSet[ReadRunner]" = weakref.WeakSet()


class ReadRunner:
    """Makes a `Pipeline` on first use and after each seek. `Input` documents its methods."""

    def __init__(self, live: Reader, snapshot: Reader | None = None) -> None:
        """`snapshot` holds the same rows as `live`, and is read in its place."""
        #: The reader in use.
        self.reader = snapshot or live
        #: If set, the rows are also saved there as a snapshot while they are handed over.
        self.snapshot_target: SnapshotTarget | None = None
        self._live = live
        self._start = Offset()
        self._pipeline: Pipeline | None = None
        self._recorder: SnapshotRecorder | None = None
        self._sampler: Sampler | None = None
        self._ahead: tuple[Encoding, set[str] | None] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def seek(self, offset: Offset) -> None:
        if self.reader is not self._live and not offset.is_within(self.reader.topic):
            # A job that began on the source resumes on it, even if a snapshot was saved meanwhile.
            with self._lock:
                self._end_pipeline(release=True)
                self.reader, self._pipeline, self._start = self._live, None, Offset()
        reader = self.reader
        offset.require_rows_within(reader.budget.position_rows * reader.task_num)
        offset = adopt_positions(reader, continue_after_snapshot(reader.topic, offset))
        check_topics(offset, topics_read_by(reader))
        with self._lock:
            self._end_pipeline()
            self._pipeline, self._start = None, offset

    @property
    def offset(self) -> str:
        return (self._pipeline or self._open()[0]).offset

    def known_offset(self) -> str | None:
        if pipeline := self._pipeline:
            return pipeline.offset
        return self._start.text if self._start else None

    def progress(self) -> dict[str, ShardProgress]:
        pipeline = self._pipeline
        return pipeline.progress() if pipeline else {}

    def encode_ahead(self, encoding: Encoding, fields: Iterable[str] | None) -> None:
        # A snapshot holds every column, and a sampler reads some of each batch.
        wanted = None if fields is None or self.snapshot_target else set(fields)
        sampler = sampler_settings(self.reader.config, self.reader.mode)
        if sampler and wanted is not None:
            wanted |= {*sampler.attr_fields, sampler.item_id_field, sampler.user_id_field}
        with self._lock:
            self._ahead = encoding, wanted
            if self._pipeline:
                self._pipeline.checker.encode_ahead(*self._ahead)

    def batches(self, idle_secs: float | None) -> Iterator[Batch]:
        pipeline, recorder = self._open()
        sampler = self._sampler
        if sampler:
            sampler.tables.current()  # A bad table must fail before a batch moves the position.
        next_batch = recorder.record_next if recorder else pipeline.next
        before = pipeline.offset if sampler else ""
        while (batch := next_batch(idle_secs)) is not None:
            if len(batch) or idle_secs is not None:
                if sampler:
                    try:
                        sampler.add_negatives(batch)
                    except StreamError:
                        self.seek(Offset.parse(before))  # The batch is not handed over.
                        raise
                    before = batch.offset
                yield batch

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._end_pipeline(release=True)
        sampler, self._sampler = self._sampler, None
        if sampler:
            sampler.close()
        # A thread may have opened a connection while the others were being closed.
        self._live.release()
        _running.discard(self)

    def _end_pipeline(self, release: bool = False) -> None:
        """With `release`, it cuts the reader's blocked requests short instead of waiting."""
        pipeline, recorder = self._pipeline, self._recorder
        if recorder:
            recorder.cancel()
        if pipeline:
            pipeline.stop()
        if release:
            self.reader.release()
        if pipeline:
            pipeline.join()
        if recorder:
            recorder.close()

    def _open(self) -> "tuple[Pipeline, SnapshotRecorder | None]":
        with self._lock:
            if self._closed:
                raise StreamError("This input is closed. Create a new one with Input.from_config.")
            if self._pipeline is None:
                # A reader may have been made without `from_config`, which validates.
                require_valid_features(self.reader.config)
                self._sampler = self._sampler or _make_sampler(self.reader)
                pipeline = Pipeline(self.reader, self._start)
                if self._ahead:
                    pipeline.checker.encode_ahead(*self._ahead)
                if self.snapshot_target:
                    self._recorder = self.snapshot_target.recorder(pipeline, bool(self._start))
                self._pipeline = pipeline
                _running.add(self)
            return self._pipeline, self._recorder


def _make_sampler(reader: Reader) -> "Sampler | None":
    if not (settings := sampler_settings(reader.config, reader.mode)):
        return None
    from easyrec_stream.inputs.sampling.sampler import Sampler

    require_valid_sampler(reader.config, reader.mode)
    return Sampler(reader.config, settings, reader.task_index)


@atexit.register
def _close_all() -> None:
    # A thread that is still in native code when the interpreter ends can abort the process.
    for runner in list(_running):
        runner.close()

"""Feeds a writer from an input: on its own, or while the rows pass through to a trainer."""

import copy
import logging
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from easyrec_stream.config.fields import stop_shuffling
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.snapshot import store
from easyrec_stream.inputs.snapshot.input import SnapshotInput
from easyrec_stream.inputs.snapshot.marks import PendingError
from easyrec_stream.inputs.snapshot.recipe import fingerprint_of, recipe_of, require_bound
from easyrec_stream.inputs.snapshot.writer import Writer, remove_pending
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.chunk import Chunk, Shard, Start
from easyrec_stream.stream.offsets import parse_offset, parse_saved
from easyrec_stream.stream.position import Counts
from easyrec_stream.stream.progress import ShardProgress

log = logging.getLogger(__name__)

_BATCH_ROWS = 4096


def write_snapshot(
    config: EasyRecConfig,
    folder: Path,
    mode: str = "train",
    task_index: int = 0,
    task_num: int = 1,
    on_rows: Callable[[int], None] = lambda rows: None,
) -> store.Snapshot | None:
    """The snapshot, or None while other workers' rows are still to come."""
    with Input.from_config(_plain(config), mode, task_index, task_num) as source:
        require_bound(source)
        recipe = recipe_of(source)
        if not store.is_complete(folder):
            writer, start, end, rows = Writer(source, recipe, folder), "", "", 0
            try:
                if writer.begin():
                    start = source.offset
                    for batch in source.batches():
                        writer.add(batch)
                        on_rows(rows := rows + len(batch))
                    end = source.offset
                if not writer.finish(start, end):
                    return None
            finally:
                writer.close()
        snapshot = _matching(folder, recipe)
        remove_pending(folder)  # A writer may have been killed just after the manifest.
        return snapshot


class ReadThrough(Input):
    """Replays the snapshot of `live` if there is one; else reads `live`, and saves its rows."""

    def __init__(self, live: Input, check_mode: bool) -> None:
        super().__init__(live.config, live.mode, live.task_index, live.task_num, check_mode)
        data = live.config.data_config
        require_bound(live)
        # max_records cuts a run short, not the snapshot that it reads.
        self._recipe = {k: v for k, v in recipe_of(live).items() if k != "max_records"}
        folder = Path(data.snapshot.path).expanduser()
        self._folder = (
            folder if store.is_complete(folder) else folder / fingerprint_of(self._recipe)
        )
        self._live = self._active = live
        self._writer: Writer | None = None
        self._start = ""
        self._saving = threading.RLock()
        self._decided = False
        if store.is_complete(self._folder):
            self._active = self._replay(_matching(self._folder, self._recipe))

    def list_shards(self) -> Sequence[Shard]:
        return self._active.list_shards()

    def locate(self, shard: Shard, start: Start) -> int:
        return self._active.locate(shard, start)

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        return self._active.read(shard, sequence)

    def on_checkpoint(self, offset: str) -> None:
        self._active.on_checkpoint(offset)

    @property
    def topic(self) -> str:
        return self._active.topic

    @property
    def offset(self) -> str:
        self._pipeline = self._active._pipeline or self._active._open()
        return self._active.offset

    def progress(self) -> dict[str, ShardProgress]:
        self.retention_secs = self._active.retention_secs
        return self._active.progress()

    def batches(self, idle_secs: float | None = None) -> Iterator[Batch]:
        self._begin()
        active = self._active
        self._pipeline = pipeline = active._open()

        def is_current() -> bool:
            """A seek or a close, as at the interpreter's exit, ends an iteration early."""
            return active._pipeline is pipeline and not (active._closed or self._closed)

        for batch in active.batches(idle_secs):
            with self._saving:
                if self._writer and is_current():
                    writer, self._writer = self._writer, None
                    try:
                        writer.add(batch)
                    except BaseException:
                        writer.close()  # It lacks these rows, so it must never finish.
                        raise
                    self._writer = writer
            yield batch
        with self._saving:
            if self._writer and is_current():
                self._finish(self._writer)
            elif self._live._closed:
                self._give_up()

    def close(self) -> None:
        self._closed = True
        self._active.close()
        self._live.close()
        self._give_up()

    def _seek(self, offset: str | bytes, where: str) -> None:
        topics = {getattr(saved, "topic", None) for saved in parse_saved(offset, where).values()}
        # Under the lock, so that another thread's iteration does not take this for the end.
        with self._saving:
            if self._active is not self._live and topics - {self._active.topic}:
                self._active.close()
                self._active = self._live
            self._active._seek(offset, where)
            self._give_up()
            self._restored, self._pipeline, self._decided = self._active._restored, None, False

    def _is_at_start(self) -> bool:
        """A restored position may still be the configured start: trainers pin it at step 0."""
        if self._restored is None:
            return True
        restored = parse_offset(self._live.offset)
        if any(position.counts != Counts() for position in restored.values()):
            return False
        with self._plain_reader() as fresh:
            starts = parse_offset(fresh.offset)
        return all(at.sequence == starts.get(shard, at).sequence for shard, at in restored.items())

    def _plain_reader(self) -> Input:
        return type(self._live)(_plain(self.config), self.mode, self.task_index, self.task_num)

    def _give_up(self) -> None:
        with self._saving:
            if self._writer:
                self._writer.close()
            self._writer, self._decided = None, True

    def _replay(self, snapshot: store.Snapshot) -> Input:
        log.info("Reading the snapshot %s in place of %s.", snapshot.folder, self._live.topic)
        config = copy.deepcopy(self.config)
        config.train_input_path = config.eval_input_path = str(snapshot.folder)
        config.data_config.ClearField("snapshot")
        if not self._live.repeatable:
            config.data_config.num_epochs = 1
        return SnapshotInput(config, self.mode, self.task_index, self.task_num, self._check_mode)

    def _begin(self) -> None:
        data = self.config.data_config
        with self._saving:
            decided, self._decided = self._decided, True
            if decided or self._active is not self._live:
                return
            if not self._is_at_start():
                log.info("This run resumes within %s, so it saves no snapshot.", self._live.topic)
                return
            repeats = self._live.repeatable and self.mode == "train" and data.num_epochs != 1
            if data.max_records or repeats:
                command = ["easyrec-stream", "snapshot", "CONFIG", str(self._folder)]
                command += ["--mode", self.mode] * (self.mode != "train")
                command += ["--data_config.max_records=0"] * bool(data.max_records)
                log.warning(
                    "With %s no snapshot is saved. `%s` makes one.",
                    "max_records" if data.max_records else "num_epochs other than 1",
                    shlex.join(command),
                )
                return
            writer = Writer(self._live, self._recipe, self._folder)
            try:
                if writer.begin():
                    log.info("Saving the rows of %s in %s.", self._live.topic, self._folder)
                    self._start = self._live.offset
                self._writer = writer
            except PendingError as error:
                log.warning("%s This run reads through without saving.", error)
            finally:
                if not self._writer:
                    writer.close()

    def _finish(self, writer: Writer) -> None:
        try:
            end = self._live.offset
            if self.config.data_config.drop_remainder and self._start:
                end = self._save_remainder(writer, end)
            if writer.finish(self._start, end):
                log.info("The snapshot %s is complete.", self._folder)
        except PendingError as error:
            log.warning("%s", error)
        finally:
            self._give_up()

    def _save_remainder(self, writer: Writer, offset: str) -> str:
        """The rows that filled no batch belong in the snapshot all the same."""
        with self._plain_reader() as rest:
            rest.seek(offset)
            for batch in rest.batches():
                writer.add(batch)
            return rest.offset


def _plain(config: EasyRecConfig) -> EasyRecConfig:
    """Each row once, from the source itself."""
    plain = copy.deepcopy(config)
    plain.data_config.MergeFrom(
        DatasetConfig(num_epochs=1, drop_remainder=False, batch_size=_BATCH_ROWS)
    )
    plain.data_config.ClearField("eval_batch_size")
    plain.data_config.snapshot.ClearField("path")
    stop_shuffling(plain.data_config)
    return plain


def _matching(folder: Path, recipe: dict[str, object]) -> store.Snapshot:
    snapshot = store.Snapshot(folder)
    saved = snapshot.manifest["recipe"]
    if differing := [
        name for name in sorted({*saved, *recipe}) if saved.get(name) != recipe.get(name)
    ]:
        raise ConfigError(
            f"{str(folder)!r} is a snapshot of other rows: it differs in {', '.join(differing)}. "
            "Choose another folder, or delete that one."
        )
    return snapshot

"""Saves a run's checkpoints, one at a time, and announces each once it is durable."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.stopping import SaveTimer
from easyrec_stream.stream.batch_source import SeekableSource
from easyrec_stream.stream.reader import now_ms

log = logging.getLogger(__name__)


class SavedRun(Protocol):
    """What a `Saver` needs of its `Session`, where each member is described."""

    step: int
    timer: SaveTimer
    source: SeekableSource
    is_chief: bool

    def resumes_unchanged(self) -> bool: ...
    def gather_offset(self) -> Offset: ...
    def on_chief(self, action: Callable[[], Any]) -> Any: ...
    def snapshot(
        self, offset: Offset, name: str | None, copy_weights: Callable[[], Any] | None = None
    ) -> tuple[Checkpoint, Callable[[], None]]: ...
    def needs_saved_weights(self) -> bool: ...
    def share_first_weights(self, checkpoint: Checkpoint) -> None: ...
    def on_save(self, offset: Offset) -> None: ...
    def on_checkpoint(self, checkpoint: Checkpoint, offset: Offset) -> None: ...


class _Save(NamedTuple):
    """A save that has started."""

    checkpoint: Checkpoint
    step: int
    offset: Offset


class Saver:
    """The chief writes in a thread of its own. Synchronous workers make the same calls together."""

    def __init__(self, run: SavedRun) -> None:
        self._run = run
        #: The latest checkpoint that is known to be durable. At first, the one that is resumed.
        self.checkpoint: Checkpoint | None = None
        #: The step and offset of this run's last durable save.
        self.saved: tuple[int, Offset] | None = None
        self._announced: tuple[int, Offset] | None = None
        #: False for weights that can be written only by the training thread.
        self.in_background = True
        self._unfinished: _Save | None = None
        self._writer = ThreadPoolExecutor(1, "easyrec-stream-checkpoint")
        #: The chief's writing of the unfinished save.
        self._writing: Future[None] | None = None
        self.writing_since_ms = 0
        #: Seconds that training has waited for saves so far.
        self.wait_secs = 0.0

    @property
    def is_saving(self) -> bool:
        """Whether a save has started and not finished. Older checkpoints may vanish meanwhile."""
        return self._unfinished is not None

    @property
    def is_writing(self) -> bool:
        """Whether `finish` would have to wait for this worker."""
        return self._writing is not None and not self._writing.done()

    @property
    def resume_point(self) -> Checkpoint | None:
        """Where the next run resumes if this one fails, as a save that has started is completed."""
        return self._unfinished.checkpoint if self._unfinished else self.checkpoint

    def save(self) -> Checkpoint:
        """Saves the weights with every worker's position, and returns once that is durable."""
        checkpoint = self.start()
        self.finish()
        return checkpoint

    def start(self, name: str | None = None) -> Checkpoint:
        """Copies the weights, and has them written in the background with every worker's position.

        It first waits for the save before, so that there is never more than one copy. The first
        call comes before any step, to pin a start such as `latest`, and waits for its own write.
        With a new `name`, the weights are written even if their step is saved already.
        """
        self.finish()
        run, is_first = self._run, self.saved is None
        offset = run.gather_offset()

        def start_writing() -> tuple[str, bool]:
            checkpoint, write = run.snapshot(offset, name)
            if not self.in_background:
                write()
                return checkpoint.prefix, True
            self._writing, self.writing_since_ms = self._writer.submit(write), now_ms()
            return checkpoint.prefix, run.needs_saved_weights()

        run.timer.reset(run.step)
        if self.checkpoint and self.saved == (run.step, offset) and not name:
            return self.checkpoint
        with self._timing():
            prefix, must_wait = run.on_chief(start_writing)
        self._unfinished = _Save(checkpoint := Checkpoint(prefix), run.step, offset)
        run.on_save(offset)
        if is_first:
            self._await_write()
            run.share_first_weights(checkpoint)
            self.announce()
        elif must_wait:
            self.finish()
        return checkpoint

    def finish(self) -> None:
        """Waits for a save that has started, and announces it. Raises on all if it has failed."""
        if self._unfinished:
            self._await_write()
            self.announce()

    def publish(
        self, offset: Offset, copy_weights: Callable[[], Any], name: str | None = None
    ) -> None:
        """Saves in the calling thread, for an asynchronous chief. Call `announce` afterwards."""
        run = self._run
        if self.saved != (run.step, offset) or name or not self.checkpoint:
            with self._timing():
                checkpoint, write = run.snapshot(offset, name, copy_weights)
                write()
            run.on_save(offset)
            self._record_durable(_Save(checkpoint, run.step, offset))
        run.timer.reset(run.step)

    def announce(self) -> None:
        """Tells the log, the reader and the observers of a new checkpoint, which is durable."""
        if not (self.saved and self.checkpoint) or self.saved == self._announced:
            return
        self._announced, offset = self.saved, self.saved[1]
        if self._run.is_chief:
            log.info("Saved %s", self.checkpoint)
        self._run.source.on_checkpoint(offset.text)
        self._run.on_checkpoint(self.checkpoint, offset)

    def close(self) -> None:
        """A run that has failed lets its last write end, before it gives up `model_dir`."""
        self._writer.shutdown()
        save, writing = self._unfinished, self._writing
        self._unfinished = self._writing = None
        if not (save and writing):
            return
        if failure := writing.exception():
            log.error("The checkpoint in progress could not be saved either. %s", failure)
        else:
            self.checkpoint = save.checkpoint
            log.info("Saved %s", save.checkpoint)
            self._run.source.on_checkpoint(save.offset.text)

    def _await_write(self) -> None:
        assert self._unfinished is not None
        save, writing = self._unfinished, self._writing
        self._unfinished = self._writing = None
        with self._timing():
            self._run.on_chief(lambda: writing and writing.result())
        self._record_durable(save)

    def _record_durable(self, save: _Save) -> None:
        is_first = self.saved is None
        self.checkpoint, self.saved = save.checkpoint, (save.step, save.offset)
        if is_first and self._run.resumes_unchanged():
            # That was saved before this run, so the observers are not told of it.
            self._run.source.on_checkpoint(save.offset.text)
            self._announced = self.saved

    @contextlib.contextmanager
    def _timing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.wait_secs += time.perf_counter() - began

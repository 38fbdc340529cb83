"""One worker's part in a training run: it resumes, counts steps and says what a save holds."""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import time
from collections.abc import Callable, Collection
from types import TracebackType
from typing import Any, Protocol, Self

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.backfills import Backfills
from easyrec_stream.errors import StreamError, TrainingError, restart_can_help
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.metrics.progressive import ProgressiveMetrics, Scores
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import describe_losses
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.changes import ChangedModelError, Comparison
from easyrec_stream.run.lock import lock_model_dir, noting_failure
from easyrec_stream.run.model_spec import ModelSpec
from easyrec_stream.run.prefetch import Prefetched, Prefetcher, Prepare
from easyrec_stream.run.publisher import Publisher, check_model_dir, record_config
from easyrec_stream.run.resume import (
    ResumePlan,
    compare,
    plan_resume,
    restore_position,
    start_over_known_rows,
)
from easyrec_stream.run.saver import Saver
from easyrec_stream.run.stopping import SaveTimer, Stopper, end_by_signal
from easyrec_stream.storage.fence import take_over
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.batch_source import SeekableSource
from easyrec_stream.stream.reader import now_ms

log = logging.getLogger(__name__)

#: Writes files of a checkpoint. It runs beside training, so it must not read what steps change.
WriteWeights = Callable[[Checkpoint], object]


class Weights(Protocol):
    """What each framework implements."""

    def snapshot(self, step: int) -> WriteWeights:
        """Copies the model and its optimizer. Steps wait for this, but not for the writing."""

    def resume(self, checkpoint: Checkpoint) -> int:
        """Loads the model and its optimizer, and returns the step. Or raises ChangedModelError."""

    def migrate(self, comparison: Comparison) -> int:
        """Like `resume`, for a changed model: loads what fits of `comparison.checkpoint`."""

    def fine_tune(self, comparison: Comparison) -> None:
        """Loads what fits from another model's checkpoint, `comparison.checkpoint`."""


class Observer:
    """Watches a run. Called on every worker, between steps. An exception ends the run."""

    #: The fields that it selects from every batch. They are kept when rows are encoded.
    fields: Collection[str] = ()

    def on_start(self, session: "Session") -> None:
        """The weights and the position are restored."""

    def on_step(self, session: "Session", batch: Batch | None, scores: Scores | None) -> None:
        """`batch` holds this worker's rows, if any; `scores` is for all workers' rows, if known.

        `batch.table` may decode the rows a second time, so read only what is needed. A batch that
        is kept holds its whole shuffle window in memory.
        """

    def on_idle(self, session: "Session") -> None:
        """No worker has rows. Called a few times a second while that lasts."""

    def on_save(self, session: "Session") -> None:
        """This step is being saved. `on_checkpoint` follows, perhaps some steps later."""

    def on_snapshot(self, session: "Session", offset: Offset) -> WriteWeights | None:
        """On the chief alone: the model holds exactly the weights of the checkpoint being saved.

        The result, if any, is called once the weights are written and before they are published.
        """

    def needs_saved_weights(self, session: "Session") -> bool:
        """On the chief alone: whether steps must wait for this save's `on_checkpoint`."""
        return False

    def on_checkpoint(self, session: "Session", checkpoint: Checkpoint, offset: Offset) -> None:
        """`checkpoint` is durable, with all workers' `offset`. Its step may be the last one's.

        The model may have trained on since, unless `needs_saved_weights` has prevented that.
        """

    def on_end(self, session: "Session", error: BaseException | None) -> None:
        """Follows every `on_start`, after the last checkpoint."""


class Session:
    """Holds `model_dir` and the input for the length of a `with`.

    An adapter calls `locate`, `restore`, `prefetch`, `begin` and `saver.save`. Then a
    `TrainingLoop` hands out batches, saves and stops, and the adapter calls `record_step` for each
    trained batch. If a signal has stopped the run with work left, leaving the `with` ends the
    program as the signal would have.

    Worker 0 is the chief, which alone writes checkpoints. Synchronous workers set `all_gather`, and
    all call `locate`, `begin` and the saver together. Of `asynchronous` ones only the chief
    locates, restores and publishes, with an offset that it collects by its own means.
    """

    def __init__(
        self,
        config: EasyRecConfig,
        source: SeekableSource,
        task_index: int = 0,
        task_num: int = 1,
        asynchronous: bool = False,
        *,
        migrate: bool = False,
        own_model: bool = False,
    ) -> None:
        """`migrate` accepts a changed model. `own_model` is one that the config does not build."""
        self.config, self.source = config, source
        self.task_index, self.task_num, self.asynchronous = task_index, task_num, asynchronous
        self.is_chief = task_index == 0
        #: Gives every worker's value, which must be JSON, in order.
        self.all_gather: Callable[[Any], list[Any]] = lambda value: [value]
        self.observers: list[Observer] = []
        #: Undone in reverse order when the session ends.
        self.cleanup = contextlib.ExitStack()
        self.stopper, self.timer = Stopper(config), SaveTimer(config.train_config, 0)
        self.plan = ResumePlan()
        self._may_migrate, self._own_model = migrate, own_model
        self._comparison: Comparison | None = None
        #: Whether the restored weights differ from their checkpoint's, though the step does not.
        self._migrated = False
        self.prefetcher: Prefetcher | None = None
        #: None if the session is not given the scores, as with a user's own model.
        self.metrics: ProgressiveMetrics | None = None
        #: Gives each dynamic table's counts of ids.
        self.count_ids: Callable[[], dict[str, dict[str, int]]] = dict
        self.step = 0
        self.saver = Saver(self)
        #: Seconds spent so far in waiting for input, and in steps.
        self.wait_secs = self.step_secs = 0.0
        #: Checkpoints of this run that were found unhealthy, or that missed the export gate.
        self.unhealthy_checkpoints = self.gate_misses = 0
        #: Why the run's last export was held back, unless a later one has been published.
        self.held_back: str | None = None
        self.stop_reason: str | None = None
        #: Whether a signal to another task has ended this one's run.
        self.cut_short = False
        self._started: list[Observer] = []
        self._rows = 0
        #: What each checkpoint passes on to the next, and the rows trained on outside the input.
        self.backfills, self._rows_elsewhere = Backfills(), 0
        #: All workers' offset where the run resumes, if it does.
        self._located = Offset()
        self._step_began = time.perf_counter()

    def __enter__(self) -> Self:
        storage.use_settings(self.config)
        with self.cleanup:
            self.cleanup.callback(self._close_input)
            if self.is_chief:
                self.cleanup.enter_context(lock_model_dir(self.config.model_dir))
                self.cleanup.enter_context(noting_failure(self.config.model_dir))
            self.cleanup = self.cleanup.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(error)
        if error is None and self.interrupted:
            end_by_signal(self.stopper.signal or signal.SIGTERM)
        if error is None and self.held_back:
            raise TrainingError(
                f"Training is saved, but its export was held back. {self.held_back}"
            )

    def close(self, error: BaseException | None = None) -> None:
        """Ends the observers and releases `model_dir`. Further calls do nothing."""
        if error is None:
            try:
                self.saver.finish()
            except BaseException as failure:
                self.close(failure)
                raise
        self.saver.close()
        started, self._started = self._started, []
        if error is None:
            self.cleanup.close()
        else:
            self.cleanup.__exit__(type(error), error, error.__traceback__)
        if started and error is None and self.stop_reason:
            offset = self.saver.saved[1] if self.saver.saved else self.offset
            losses = "; ".join(describe_losses(offset.counts.as_dict()))
            losses = losses and f" Not trained on, over all runs: {losses}."
            log.info("Stopped at step %d: %s.%s", self.step, self.stop_reason, losses)

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest checkpoint that is known to be durable."""
        return self.saver.checkpoint

    @property
    def offset(self) -> Offset:
        """This worker's positions, covering just what the weights have trained on."""
        return self.prefetcher.offset if self.prefetcher else Offset()

    @property
    def rows(self) -> int:
        """The rows that all workers have trained on in all runs; an estimate if asynchronous."""
        if self.asynchronous:
            return self.step * self.config.data_config.batch_size
        return self._rows + self._rows_elsewhere

    @property
    def interrupted(self) -> bool:
        """Whether a signal, to this task or another, has stopped the run with work left."""
        return bool(self.stopper.signal or self.cut_short) and not self.reached_num_steps

    @property
    def reached_num_steps(self) -> bool:
        return 0 < self.config.train_config.num_steps <= self.step

    @functools.cached_property
    def publisher(self) -> Publisher:
        return Publisher(self.config.model_dir, self.config.train_config.keep_checkpoint_max)

    @functools.cached_property
    def model_spec(self) -> ModelSpec:
        return ModelSpec.of(self.config, self._own_model)

    def catch_signals(self) -> None:
        """From now on, SIGTERM and SIGINT are reasons to stop."""
        self.cleanup.enter_context(self.stopper)

    def locate(self, plan: ResumePlan | None = None) -> Offset:
        """Decides where to resume, and moves the input there. Returns all workers' offset, if any.

        A framework that restores its weights by itself says with `plan` which ones it took.
        """
        if plan is None:

            def choose() -> list[str | None]:
                check_model_dir(folder := self.config.model_dir)
                chosen = plan_resume(self.config, self.source, Checkpoint.latest(folder))
                return [each.prefix if each else None for each in chosen]

            plan = ResumePlan(*(each and Checkpoint(each) for each in self.on_chief(choose)))
        self.plan = plan
        self.saver.checkpoint, self.saver.saved = plan.resume, None
        for checkpoint in filter(None, plan):
            self._check_shared(checkpoint)
        self._comparison = compare(plan, self.model_spec, self._may_migrate)
        self.backfills = Backfills.of(plan.position)
        self._rows_elsewhere = self.backfills.offset.counts.trained
        self._located = self._restore_position(plan.position)
        return self._located

    def restore(self, weights: Weights) -> None:
        """Loads the weights that `locate` chose. The saver then saves these."""
        self.weights = weights
        self.step, self._migrated = 0, False
        if not (comparison := self._comparison):
            return
        if self.plan.fine_tune:
            weights.fine_tune(comparison)
            return
        try:
            comparison.require_same()
            self.step = weights.resume(comparison.checkpoint)
        except ChangedModelError:
            if not self._may_migrate:
                raise
            self.step, self._migrated = weights.migrate(comparison), True

    def read_from(self, source: SeekableSource) -> None:
        """Replaces the input, for a framework that starts again within one run."""
        self._close_input()
        self.source, self.prefetcher = source, None

    def prefetch(
        self,
        prepare: Prepare | None = None,
        encoding: Encoding | None = None,
        kind: type[Prefetcher] = Prefetcher,
    ) -> Prefetcher:
        """Give an `encoding` if `prepare` needs only what it makes of a batch, and no columns.

        The observers must then be added first.
        """
        if encoding:
            fields = {name for observer in self.observers for name in observer.fields}
            self.source.encode_ahead(encoding, fields)
        self.prefetcher = kind(self.source, prepare)
        return self.prefetcher

    def begin(self) -> None:
        """Starts the observers, once the position is known. Further calls do nothing."""

        def ending(observer: Observer) -> Callable[..., None]:
            return lambda kind, error, traceback: observer.on_end(self, error)

        if self.is_chief:
            # Only now, so that a run which is refused does not stop one that is running.
            take_over(self.config.model_dir)
        if not self.saver.saved:
            self._rows = (self._located or self.offset).counts.trained
        for observer in self.observers[len(self._started) :]:
            observer.on_start(self)
            self.cleanup.push(ending(observer))
            self._started.append(observer)

    def next_batch(self, timeout: float, skip: int = 0) -> Prefetched | None:
        """The first batch that is not trained on, or the one `skip` after it, if it is in time."""
        began, found = time.perf_counter(), None
        if self.prefetcher:
            found = self.prefetcher.get(self.prefetcher.next + skip, timeout)
        self._step_began = time.perf_counter()
        self.wait_secs += self._step_began - began
        return found

    def record_step(
        self,
        scores: Scores | None = None,
        had_batch: bool = True,
        step: int | None = None,
        other_rows: int = 0,
    ) -> None:
        """The weights now hold the next batch, and `other_rows` of other workers.

        `step` is for a count that others move too.
        """
        self.step_secs += time.perf_counter() - self._step_began
        self.step = self.step + 1 if step is None else step
        batch = self.prefetcher.advance().batch if had_batch and self.prefetcher else None
        # Scores that hold other workers' rows were marked when they were gathered.
        if scores and batch and batch.repeated is not None and not other_rows:
            scores = dataclasses.replace(scores, repeated=batch.repeated)
        self._rows += other_rows + (0 if batch is None else len(batch))
        if scores and self.metrics:
            self.metrics.add(scores)
        for observer in self._started:
            observer.on_step(self, batch, scores)
        self._step_began = time.perf_counter()

    def record_idle(self) -> None:
        for observer in self._started:
            observer.on_idle(self)

    def reason_to_stop(self) -> str | None:
        """A signal, `dead_line`, the stop file or `num_steps`. Cheap enough for every step."""
        return self.stopper.reason() or ("num_steps is reached" if self.reached_num_steps else None)

    def resumes_unchanged(self) -> bool:
        """Whether the run began with exactly the weights of the latest checkpoint."""
        return bool(self.plan.resume) and not self._migrated

    def gather_offset(self) -> Offset:
        """Every worker's positions. All workers call this together."""
        return Offset.merge(map(Offset.lazy, self.all_gather(self.offset.text)))

    def snapshot(
        self,
        offset: Offset,
        name: str | None,
        copy_weights: Callable[[], WriteWeights] | None = None,
    ) -> tuple[Checkpoint, Callable[[], None]]:
        """On the chief: copies what the next checkpoint holds. The function publishes the copy."""
        step, latest = self.step, self.publisher.latest
        if not self.saver.saved:
            self._record_specs()
            record_config(self.config)
            name = self.publisher.migrated_name(step) if self._migrated else name
        if not name:
            stem = self.publisher.stem
            name = latest.name if latest and latest.step == step else f"{stem}-{step}"
        checkpoint = Checkpoint(os.path.join(self.config.model_dir, name))
        summary: dict[str, Any] = {"time_ms": now_ms(), "workers": self.task_num}
        # Of asynchronous workers, none sees all rows.
        if self.metrics and not self.asynchronous:
            summary["progressive"] = self.metrics.summary()
        if tables := self.count_ids():
            summary["tables"] = tables
        parts: list[WriteWeights | None] = []
        # Otherwise the weights are saved already, and only the position has moved.
        if checkpoint != latest:
            write_weights = copy_weights() if copy_weights else self.weights.snapshot(step)
            parts += [self.model_spec.save, self.backfills.save, write_weights]
            parts += [observer.on_snapshot(self, offset) for observer in self._started]

        def write_parts(target: Checkpoint) -> None:
            # Each is dropped once it is written, which frees the copy of the weights.
            while parts:
                if write_part := parts.pop(0):
                    write_part(target)

        def write() -> None:
            self.publisher.publish(step, offset, write_parts, summary, name)

        return checkpoint, write

    def needs_saved_weights(self) -> bool:
        """On the chief: whether steps must wait until the save that has started is durable."""
        return any(observer.needs_saved_weights(self) for observer in self._started)

    def share_first_weights(self, checkpoint: Checkpoint) -> None:
        """New weights are random, so the other workers take the chief's from its first save."""
        if not (self.is_chief or self.resumes_unchanged()):
            self._check_shared(checkpoint)
            self.weights.resume(checkpoint)

    def on_save(self, offset: Offset) -> None:
        """A save of this step has started."""
        for observer in self._started:
            observer.on_save(self)
        if not self.saver.saved:
            self._rows = offset.counts.trained

    def on_checkpoint(self, checkpoint: Checkpoint, offset: Offset) -> None:
        """A new checkpoint is durable."""
        for observer in self._started:
            observer.on_checkpoint(self, checkpoint, offset)

    def on_chief(self, action: Callable[[], Any]) -> Any:
        """The chief acts, and every worker gets its result or its error."""
        if not self.is_chief:
            result, problem = self.all_gather(None)[0]
            if problem:
                raise TrainingError(f"The chief failed: {problem[0]}", retryable=problem[1])
            return result
        try:
            result = action()
        except (StreamError, OSError) as error:
            self.all_gather([None, [str(error), restart_can_help(error)]])
            raise
        self.all_gather([result, None])
        return result

    def _restore_position(self, checkpoint: Checkpoint | None) -> Offset:
        if checkpoint:
            return restore_position(self.source, checkpoint)
        if not (earlier := self.plan.fine_tune):
            return Offset()
        start = Offset.lazy(self.on_chief(lambda: start_over_known_rows(self.source, earlier).text))
        if start:
            self.source.seek(start)
        return start

    def _record_specs(self) -> None:
        """Writes the model spec beside the existing checkpoints that need it."""
        if not (self.plan.resume and (comparison := self._comparison)):
            return
        (comparison.old or self.model_spec).save_where_missing(self.config.model_dir)
        if comparison.changes and not self._migrated:
            # The framework has restored by itself, and the user has accepted the change.
            self.model_spec.save(comparison.checkpoint)

    def _close_input(self) -> None:
        (self.prefetcher or self.source).close()

    def _check_shared(self, checkpoint: Checkpoint) -> None:
        if not (self.is_chief or checkpoint.exists()):
            raise TrainingError(
                f"The chief has the checkpoint {checkpoint}, but worker {self.task_index} cannot "
                "see it. Put it on storage that all tasks share, under the same path."
            )

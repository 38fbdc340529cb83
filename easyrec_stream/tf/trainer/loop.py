"""Our trainer's steps, which are the same for one worker and for many."""

import logging
import math

import numpy as np
import tensorflow as tf

from easyrec_stream.errors import TrainingError, first_few
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.protos.train_pb2 import TrainConfig
from easyrec_stream.run.cluster import Task
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.loopback import await_local_workers
from easyrec_stream.run.prefetch import Prefetched
from easyrec_stream.run.session import Session
from easyrec_stream.tf.trainer.distributed import WorkerGroup, Workers
from easyrec_stream.tf.trainer.state import TrainerState
from easyrec_stream.tf.weights import diverged, op_message

log = logging.getLogger(__name__)


class TrainerLoop(TrainingLoop[Scores]):
    """Make it before TensorFlow has run any op. It waits until all workers are up."""

    def __init__(self, session: Session, task: Task) -> None:
        super().__init__(session)
        _set_threads(session.config.train_config)
        has_gpu = _share_gpus()
        self._group = WorkerGroup()
        if task.worker_count > 1:
            await_local_workers(task, session.stopper)
            with session.stopper.suspended():
                self._group = Workers(task)
        # Workers exchange gradients in the form of their step, so all must use the same kind.
        self._state = TrainerState(session.config, not any(self._group.all_gather(has_gpu)))
        self._compared_step: int | None = None
        session.all_gather, session.metrics = self._group.all_gather, self._state.metrics
        if dynamic := self._state.learner.feed.dynamic:
            session.count_ids = dynamic.counts

    def run(self) -> None:
        session = self.session
        session.locate()
        # Started first, so that the input fills up while the step is traced.
        feed = self._state.learner.feed
        session.prefetch(feed.prepare, feed.encoding)
        self._group.prepare(self._state.learner)
        session.restore(self._state)
        if self.await_start():
            session.begin()
            self.save_checkpoint()
            while self.next_turn():
                pass
            self._save_last()
        self.conclude()

    def _save_last(self) -> None:
        """Unless a signal has interrupted the work, it ends on a plain TensorFlow checkpoint."""
        session = self.session
        self._state.saves_whole = not any(session.all_gather(session.interrupted))
        self.save_checkpoint()
        session.saver.finish()
        # If no step has followed the last checkpoint, that one may hold only changed rows.
        name = None
        if session.is_chief and self._state.saves_whole and session.checkpoint:
            name = session.checkpoint.bases() and f"{session.publisher.stem}-whole-{session.step}"
        if name := session.all_gather(name)[0]:
            session.saver.start(name)
            session.saver.finish()
            if session.is_chief:
                log.info("Saved %s, which holds all weights of that step.", session.checkpoint)

    def save_checkpoint(self) -> None:
        """Also compares the workers' models, as a GPU adds sparse gradients in no fixed order."""
        session = self.session
        self._state.learner.settle()
        self._state.saves_whole |= session.reached_num_steps
        checkpoint = session.saver.start()
        if session.task_num == 1 or session.step == self._compared_step:
            return
        self._compared_step = session.step
        chiefs, *others = self._group.all_gather(own := self._state.fingerprints())
        differing = [name for name in chiefs if any(each[name] != chiefs[name] for each in others)]
        if not differing:
            return
        session.saver.finish()
        if session.is_chief:
            log.warning(
                "The workers' copies of the model differed at step %d, in %s. All continue from "
                "the chief's copy, which was saved. On GPUs, rounding can cause this. Otherwise "
                "look for a variable that changes outside the training step.",
                session.step,
                first_few(differing),
            )
        if own != chiefs:
            self._state.resume(checkpoint)

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[Scores | None, Vote]:
        session = self.session
        prepared, repeated = (own.prepared, own.batch.repeated) if own else (None, None)
        try:
            scores, votes = self._group.turn(session.step, prepared, vote, repeated)
        except tf.errors.OpError as error:
            raise TrainingError(
                f"The model failed in step {session.step + 1}: {op_message(error)}. Fix it, then "
                f"run the same command to resume from {session.saver.resume_point}."
            ) from error
        if scores:
            self._check_finite(scores)
            others = len(scores.weights) - (len(own.batch) if own else 0)
            session.record_step(scores, had_batch=own is not None, other_rows=others)
        return scores, votes

    def _check_finite(self, scores: Scores) -> None:
        if not (math.isfinite(scores.loss) and np.isfinite(scores.logits).all()):
            sign = f"the loss is {scores.loss} in step {self.session.step + 1}"
            raise diverged(
                f"{sign}, so these weights were not saved", self.session.saver.resume_point
            )


def _share_gpus() -> bool:
    """Lets local workers share a GPU, whose memory the first would take whole. True if any is."""
    gpus = tf.config.get_visible_devices("GPU")
    try:
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError) as error:
        log.warning("The GPU's memory stays as it was set up: %s", error)
    return bool(gpus)


def _set_threads(train: TrainConfig) -> None:
    try:
        if train.inter_op_parallelism_threads:
            tf.config.threading.set_inter_op_parallelism_threads(train.inter_op_parallelism_threads)
        if train.intra_op_parallelism_threads:
            tf.config.threading.set_intra_op_parallelism_threads(train.intra_op_parallelism_threads)
    except RuntimeError:
        log.warning("TensorFlow is running already, so *_op_parallelism_threads have no effect.")

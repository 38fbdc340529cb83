"""The hook that keeps a task's position in step with the weights, alone or on parameter servers."""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.prefetch import Prefetched
from easyrec_stream.run.session import Session
from easyrec_stream.tf.estimator.cluster_state import ChiefState, ClusterState, Phase, Status

log = logging.getLogger(__name__)

_POLL_SECS = 0.1
_CHECK_TASKS_SECS = 0.5
_REMINDER_SECS = 60
#: How long the chief waits for workers to finish their last step, before it goes on without.
_LAST_STEP_SECS = 10


class PositionHook(tf.compat.v1.train.SessionRunHook, TrainingLoop[Prefetched]):
    """Drives a `Session` from an Estimator's loop, and collects the workers' offsets for it.

    It lets a step begin only when there is a batch, so that an idle task can save and stop. A
    subclass says how weights are loaded and written. `sess` is always TensorFlow's session.
    """

    #: False where another hook saves after steps, and this one only while there are none.
    saves_when_busy = True

    def __init__(self, session: Session) -> None:
        TrainingLoop.__init__(self, session)
        self._global_step = tf.compat.v1.train.get_global_step()
        self._cluster = ClusterState(self._global_step.device, session.task_index, session.task_num)
        self._generation = ""
        self._phase = Phase.PAUSED
        self._chief_is_interrupted = False
        self._next_check = self._next_reminder = 0.0

    def load(self, sess: Any) -> str:
        """On the chief: gets the weights ready, and gives all workers' positions in them."""
        raise NotImplementedError

    def write(self, sess: Any, offset: str) -> None:
        """On the chief: has the session publish a checkpoint."""
        raise NotImplementedError

    def open(self, offset: str) -> None:
        """Has the session prefetch this task's input from `offset`, if it reads any."""
        raise NotImplementedError

    def has_weights(self, sess: Any) -> bool:
        """False if a server has restarted. An Estimator's own session checks that as it starts."""
        return True

    def feed(self) -> dict[Any, Any]:
        """What the coming step needs to be fed."""
        return {}

    def scores(self, results: list[Any]) -> Scores | None:
        """From the values of `guard`'s `results`."""
        return None

    def call(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Runs whatever reaches the session's weights or observers."""
        return action(*arguments)

    def reason_to_stop(self) -> str | None:
        return self.session.stopper.reason()

    def guard(self, train_op: Any, offset: tf.Tensor, *results: tf.Tensor) -> tf.Operation:
        """The train op that also posts the batch's `offset`."""
        chief, self._stamp = self._cluster.after_step(train_op, offset)
        with tf.control_dependencies([train_op]):
            self._fetches = chief, self._global_step.read_value(), offset, *results
        return chief.op

    def halt_workers(self, sess: Any) -> None:
        """The chief must do this before it replaces the weights."""
        self._cluster.set_chief(sess, None)
        # A step that landed in the loaded weights would be trained on again.
        if not _await(lambda: not self._cluster.others_are_reading(sess)):
            log.warning("A worker does not answer. The weights are loaded without waiting for it.")
        self._cluster.clear_entries(sess)

    def join(self, sess: Any) -> None:
        """Starts this task's part in a new TensorFlow session."""
        self._generation = ""
        if self.session.is_chief:
            self.halt_workers(sess)
            self._cluster.set_base(sess, self.load(sess))
            self._generation = uuid.uuid4().hex
            self.save(sess)
        elif not self._await_chief(sess):
            return
        self._posted = Status.ABSENT, self._cluster.own_offset(sess, self._generation)
        self._post(sess, Status.READING)
        start = self._cluster.offset(sess, self._generation)
        self._poll_chief(sess)
        self.open(start)
        self.call(self.session.begin)

    def before_run(self, run_context: Any) -> Any:
        self._sess, self._has_waited = run_context.session, False
        if not self.next_turn():
            # This ends the Estimator's loop like the end of its input, without another step.
            raise tf.errors.OutOfRangeError(None, None, self.session.stop_reason)
        stamp = ClusterState.stamp(self._generation, Status.READING)
        return tf.compat.v1.train.SessionRunArgs(self._fetches, {self._stamp: stamp, **self.feed()})

    def may_save(self) -> bool:
        return self.session.is_chief and (self._has_waited or self.saves_when_busy)

    def save_checkpoint(self) -> None:
        self.save(self._sess)

    def wait_for_batch(self) -> Prefetched | None:
        own = self.session.next_batch(_POLL_SECS if self._has_waited else 0)
        # The last step has fetched the chief's state, so only a task that waits must ask for it.
        if self._has_waited:
            self._poll_chief(self._sess)
        return own

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[Prefetched | None, Vote]:
        self._has_batch = own is not None
        return own if self._phase == Phase.OPEN else None, vote

    def after_run(self, run_context: Any, run_values: Any) -> None:
        chief, step, offset, *results = run_values.results
        session, self._posted = self.session, (Status.READING, offset.decode())
        if not session.is_chief:
            self._next_reminder = 0
        self._follow(run_context.session, ChiefState.parse(chief))
        expected = session.prefetcher and session.prefetcher.get(session.prefetcher.next)
        if not expected or expected.batch.offset != self._posted[1]:
            raise TrainingError(
                f"Step {step} did not train on the input's next batch, so rows would be lost. An "
                "input_fn must not shuffle, filter or skip batches (data_config does that), and a "
                "hook must not run the model's input by itself."
            )
        self.call(session.record_step, self.scores(results), True, int(step))

    def end(self, sess: Any) -> None:
        if not self._generation:
            return
        self._post(sess, Status.INTERRUPTED if self.session.interrupted else Status.LEFT)
        if self.session.is_chief:
            self._enter(sess, Phase.STOPPING)
            self._await_workers_leaving(sess)
            self.save(sess, then=Phase.OVER)

    def save(self, sess: Any, then: Phase = Phase.OPEN) -> None:
        with self.paused(sess, then) as offset:
            self.write(sess, offset)

    @contextlib.contextmanager
    def paused(self, sess: Any, then: Phase = Phase.OPEN) -> Iterator[str]:
        """The offset to save, while no step begins.

        A worker reads the chief's state after it has posted, so the weights hold all that the
        offset covers, and besides at most the one batch that each worker had begun.
        """
        if self._phase == Phase.OVER:
            then = Phase.OVER
        self._enter(sess, Phase.STOPPING if then == Phase.OVER else Phase.PAUSED)
        offset = self._cluster.offset(sess, self._generation)
        self.session.step = int(sess.run(self._global_step))
        yield offset
        self._enter(sess, then)
        self.call(self.session.saver.announce)

    def idle(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            return
        sess, has_batch = self._sess, self._has_batch
        self.call(self.session.record_idle)
        prefetcher = self.session.prefetcher
        if has_batch and self._phase == Phase.PAUSED:
            self._remind("Waiting for the chief to save a checkpoint, or to be restarted.")
        exhausted = prefetcher is None or prefetcher.exhausted
        if has_batch or exhausted:
            time.sleep(_POLL_SECS / 5 if has_batch else _POLL_SECS)
        error = prefetcher.error if prefetcher and exhausted else None
        status = Status.ENDED if exhausted and not error else Status.READING
        offset = self.session.offset
        self._post(sess, status, offset.text if offset else "")
        if error:
            if self.session.is_chief:
                self.save(sess, then=Phase.PAUSED)
            raise error

    def _post(self, sess: Any, status: Status, offset: str = "") -> None:
        entry = status, offset or self._posted[1]
        if entry != self._posted:
            self._cluster.post(sess, self._generation, *entry)
            self._posted = entry
            self._next_check = 0

    def vote(self) -> Vote:
        reason = self.reason_to_stop()
        if not reason and self._phase in (Phase.STOPPING, Phase.OVER):
            reason = "the chief has ended the job"
            self.session.cut_short = self._chief_is_interrupted
        if not reason and self.session.is_chief and time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_TASKS_SECS
            reason = self._check_tasks(self._sess)
        self.session.stop_reason = reason
        return Vote.STOP if reason else Vote.GO_ON

    def _check_tasks(self, sess: Any) -> str | None:
        """On the chief: why the job is over, if the other tasks say that it is."""
        # An idle chief would not notice otherwise, and the workers wait for it.
        if not self.has_weights(sess):
            raise tf.errors.AbortedError(None, None, "A parameter server has restarted.")
        statuses = self._cluster.statuses(sess, self._generation)
        for leaving in (Status.INTERRUPTED, Status.LEFT):
            if leaving in statuses:
                self.session.cut_short = leaving == Status.INTERRUPTED
                return f"task {statuses.index(leaving)} has stopped"
        if absent := [str(i) for i, status in enumerate(statuses) if status == Status.ABSENT]:
            self._remind(f"Nobody reads the shards of task {', '.join(absent)} until it joins.")
        return "the input has ended" if set(statuses) == {Status.ENDED} else None

    def _poll_chief(self, sess: Any) -> None:
        chief, step = self._cluster.chief(sess), sess.run(self._global_step)
        self._follow(sess, chief)
        self.session.step = int(step)

    def _follow(self, sess: Any, chief: ChiefState | None) -> None:
        if chief is None or chief.generation != self._generation:
            self._cluster.clear_own_entry(sess)
            log.warning("The chief has loaded a checkpoint, so this worker goes back to it too.")
            # A monitored session recovers from this error by starting again.
            raise tf.errors.AbortedError(None, None, "The chief has restarted.")
        self._phase, self._chief_is_interrupted = chief.phase, chief.interrupted

    def _enter(self, sess: Any, phase: Phase) -> None:
        self._phase = phase
        state = ChiefState(self._generation, self.session.task_num, phase, self.session.interrupted)
        self._cluster.set_chief(sess, state)

    def _await_chief(self, sess: Any) -> bool:
        task_num = self.session.task_num
        while not self.reason_to_stop():
            chief = self._cluster.chief(sess)
            # Servers outlive a job, so any other state is what an earlier job left.
            is_open = chief and chief.task_num == task_num and chief.phase == Phase.OPEN
            # That state is on the first server, and outlives the weights on any other.
            if chief and is_open and self.has_weights(sess):
                self._generation = chief.generation
                return True
            if chief is None:
                self._cluster.clear_own_entry(sess)
            self._remind(f"Waiting for the chief to start a job of {task_num} tasks.")
            time.sleep(_POLL_SECS)
        return False

    def _await_workers_leaving(self, sess: Any) -> None:
        gone = {Status.LEFT, Status.INTERRUPTED, Status.ABSENT}
        if not _await(lambda: gone.issuperset(self._cluster.statuses(sess, self._generation))):
            log.warning("A worker does not answer. The position that it last posted is saved.")

    def _remind(self, text: str) -> None:
        """Logs a wait once it has lasted a minute, and every minute after that."""
        now = time.monotonic()
        if now >= self._next_reminder:
            if now < self._next_reminder + _REMINDER_SECS:
                log.warning("%s", text)
            self._next_reminder = now + _REMINDER_SECS


def _await(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _LAST_STEP_SECS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECS / 5)
    return True

"""The loop that waits for rows, saves checkpoints and stops, for every adapter."""

import enum
import time
from typing import Generic, TypeVar

from easyrec_stream.errors import TrainingError, restart_can_help
from easyrec_stream.run.prefetch import IDLE_SECS, Prefetched, Prefetcher
from easyrec_stream.run.session import Session

#: How long a worker that had rows in the last turn holds up the others for its next batch.
_GRACE_SECS = 0.02

#: What an adapter makes of a turn in which some worker has rows.
Work = TypeVar("Work")


class Vote(enum.Flag):
    """What a worker asks of the group. One worker's vote is enough."""

    GO_ON = enum.auto()
    SAVE = enum.auto()
    STOP = enum.auto()
    #: A checkpoint is not durable yet, so it cannot be announced.
    WRITING = enum.auto()


class TrainingLoop(Generic[Work]):
    """An adapter writes `take_turn`, and calls `start`, `next_turn` and `conclude`.

    Synchronous workers all make the same calls in the same order. The loop only hands batches out:
    one counts as trained when the adapter calls `Session.record_step`, which may be turns later.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        #: How many of this worker's batches the next turn passes over, as they are not counted yet.
        self.uncounted = 0
        #: False while gradients accumulate. Saves and stops then wait, unless no rows come.
        self.between_steps = True
        self._wait_secs = IDLE_SECS

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[Work | None, Vote]:
        """Trains on this worker's batch or hands it out, and combines all workers' votes.

        The work is None if no worker has rows.
        """
        raise NotImplementedError

    def wait_for_batch(self) -> Prefetched | None:
        return self.session.next_batch(self._wait_secs, skip=self.uncounted)

    def may_save(self) -> bool:
        """Whether a checkpoint that is due is for this loop to save."""
        return True

    def save_checkpoint(self) -> None:
        """Starts a save that is due. A later turn announces it."""
        self.session.saver.start()

    def idle(self) -> None:
        self.session.record_idle()

    def vote(self) -> Vote:
        # In this order: the input may fail between the two checks, but it cannot recover.
        has_ended = self._input_has_ended()
        if self._input_has_failed() or self.session.reason_to_stop():
            return Vote.STOP
        return Vote(0) if has_ended else Vote.GO_ON

    def await_start(self, may_stop: bool = True) -> bool:
        """Waits until every worker knows its position.

        False if an input fails before that or, with `may_stop`, if the job is asked to stop.
        """
        session = self.session
        while True:
            is_located = self.prefetcher.await_start(IDLE_SECS)
            must_stop = self._input_has_failed() or bool(may_stop and session.stopper.reason())
            states = session.all_gather([is_located, must_stop])
            if all(located for located, _ in states):
                return True
            if any(stop for _, stop in states):
                return False
            if is_located:
                time.sleep(IDLE_SECS)

    def start(self) -> None:
        """Saves the first checkpoint for a user's own loop, or raises if an input has failed."""
        if not self.await_start(may_stop=False):
            self.conclude()
            raise TrainingError(f"Stopped before the first step: {self.session.stop_reason}.")
        self.session.catch_signals()
        self.session.begin()
        self.session.saver.save()

    def next_turn(self) -> Work | None:
        """Takes turns until some worker has rows, and saves when due. None if the run must end."""
        session, timer = self.session, self.session.timer
        while True:
            # Workers' steps are the same, but their clocks differ, so a save by time is voted on.
            is_due = timer.due_by_step(session.step)
            # While a slow store holds up a save, training continues and the next save waits,
            # unless the config names the steps at which to save.
            may_start = timer.has_fixed_steps or not session.saver.is_saving
            if is_due and may_start and self.between_steps and self.may_save():
                self.save_checkpoint()
            vote = self.vote()
            if session.saver.is_writing:
                vote |= Vote.WRITING
            if self.may_save() and timer.due_by_time():
                vote |= Vote.SAVE
            is_stopping = self.between_steps and Vote.STOP in vote
            own = None if is_stopping else self.wait_for_batch()
            work, votes = self.take_turn(own, vote)
            # While others have rows, a worker that had none must not keep them waiting.
            holds_up_others = work is not None and session.task_num > 1
            self._wait_secs = (_GRACE_SECS if own else 0) if holds_up_others else IDLE_SECS
            if self.between_steps or work is None:
                if Vote.STOP in votes or Vote.GO_ON not in votes:
                    return None
                if Vote.WRITING not in votes:
                    session.saver.finish()
                    if Vote.SAVE in votes:
                        self.save_checkpoint()
            if work is not None:
                return work
            self.idle()

    def conclude(self) -> int:
        """Tells every worker why the run has ended, and raises on all if one's input has failed.

        Returns the signal that some worker has received, or 0.
        """
        session, prefetcher = self.session, self.prefetcher
        # A failure in the rows after `num_steps` is no part of this run.
        is_past_end = session.reached_num_steps and prefetcher.has_started
        error = prefetcher.failure if self._input_has_failed() and not is_past_end else None
        problem = error and [str(error) or type(error).__name__, restart_can_help(error)]
        endings = session.all_gather([problem, session.stopper.reason(), session.stopper.signal])
        problems, reasons, signals = zip(*endings, strict=True)
        session.cut_short = any(signals)
        if error:
            raise error
        for index, problem in enumerate(problems):
            if problem:
                text, retryable = problem
                raise TrainingError(
                    f"The input of worker {index} failed: {text}", retryable=retryable
                )
        given = (
            reason if index == session.task_index else f"worker {index} says: {reason}"
            for index, reason in enumerate(reasons)
            if reason
        )
        session.stop_reason = next(given, session.reason_to_stop() or "the input has ended")
        return int(max(signals))

    @property
    def prefetcher(self) -> Prefetcher:
        assert self.session.prefetcher is not None
        return self.session.prefetcher

    def _input_has_ended(self) -> bool:
        return self.prefetcher.ended and self.prefetcher.ready <= self.uncounted

    def _input_has_failed(self) -> bool:
        """True only once the batches before the failure are handed out."""
        return self._input_has_ended() and self.prefetcher.failure is not None

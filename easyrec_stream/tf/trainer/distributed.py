"""The workers that take each step together: one alone, or several synchronous ones."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream.columns.arrays import Bools, Int64s
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.run.cluster import Task
from easyrec_stream.run.loop import Vote
from easyrec_stream.run.loopback import keep_on_loopback
from easyrec_stream.tf.trainer.exchange import Contribution, JointStep
from easyrec_stream.tf.trainer.step import Learner, Step
from easyrec_stream.tf.weights import op_message

log = logging.getLogger(__name__)

# Large enough not to collide with the keys that the strategy assigns.
_GROUP_KEY = 1 << 20


class WorkerGroup:
    """A group of one. In a larger group, every worker makes the same calls in the same order."""

    def prepare(self, learner: Learner) -> None:
        """Traces the step."""
        # Clipping needs the tables' gradients before any update, which the joint step waits for.
        needs_joint_step = learner.feed.tables and learner.optimizers.clips
        self._step = JointStep(learner).alone if needs_joint_step else Step(learner)

    def all_gather(self, value: Any) -> list[Any]:
        """Every worker's value, which must be JSON, in order."""
        return [value]

    def turn(
        self, step: int, prepared: Sequence[Any] | None, vote: Vote, repeated: Bools | None = None
    ) -> tuple[Scores | None, Vote]:
        """Takes a step if any worker has rows, and joins the votes.

        `repeated` is that of this worker's batch, for scores that hold other workers' rows too.
        """
        return None if prepared is None else self._step(step, prepared), vote


class Workers(WorkerGroup):
    """Create it before TensorFlow has run any op. It waits until all workers are up."""

    def __init__(self, task: Task) -> None:
        self.index, self.count = task.index, task.worker_count
        self._keys: dict[tuple[str, int], int] = {}
        log.info("Worker %d of %d is waiting for the others.", self.index, self.count)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(task.workers)}),
            task_type="worker",
            task_id=task.index,
            rpc_layer="grpc",
        )
        try:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        except tf.errors.OpError as error:
            raise TrainingError(
                f"Cannot join the cluster as {task.workers[task.index]}: {op_message(error)}. "
                "Check TF_CONFIG, and that the port is free.",
                retryable=True,
            ) from None
        keep_on_loopback(task.workers[task.index], task.workers)

    def prepare(self, learner: Learner) -> None:
        self._joint = JointStep(learner)
        self._no_keys = [np.zeros(0, np.int64)] * len(learner.feed.dynamic or ())

    def all_gather(self, value: Any) -> list[Any]:
        # The collectives take no strings: each line travels as numbers, four bytes in each.
        line = json.dumps(value).encode() + b"\n"
        words = np.frombuffer(b" " * (-len(line) % 4) + line, "<i4")[:, None]
        _, (lines,) = self._total(
            Contribution(words[:0, 0], [words]), self._gather_numbers([len(words)])
        )
        return [json.loads(each) for each in lines.tobytes().splitlines()]

    def turn(
        self, step: int, prepared: Sequence[Any] | None, vote: Vote, repeated: Bools | None = None
    ) -> tuple[Scores | None, Vote]:
        own = self._joint.contribute(prepared, self._gather_keys)
        votes = self._gather_numbers([vote.value, *map(len, own.gathered)])
        joined, lengths = Vote(int(np.bitwise_or.reduce(votes[:, 0]))), votes[:, 1:]
        if not lengths.any():
            return None, joined
        # One more matrix says which rows are repeats. It has as many rows as the scores.
        flags = np.zeros((len(own.gathered[0]), 1), np.float32)
        flags[:, 0] = 0 if repeated is None else repeated
        total = self._total(
            Contribution(own.added, [*own.gathered, flags]), np.hstack([lengths, lengths[:, :1]])
        )
        all_repeated = total.gathered.pop()[:, 0] > 0
        scores = self._joint.apply(step, total)
        return replace(scores, repeated=all_repeated) if all_repeated.any() else scores, joined

    def _gather_keys(self, own: Sequence[Int64s] | None) -> list[Int64s] | None:
        keys = [each[:, None] for each in own or self._no_keys]
        counts = self._gather_numbers([own is not None, *map(len, keys)])
        if not counts[:, 0].any():
            return None
        # One number is added, so that the all-reduce is never empty.
        total = self._total(Contribution(np.zeros(1, np.int64), keys), counts[:, 1:])
        return [each[:, 0] for each in total.gathered]

    def _gather_numbers(self, numbers: list[int]) -> np.ndarray:
        """A row of numbers from each worker."""
        votes = np.zeros((self.count, len(numbers)), np.int32)
        votes[self.index] = numbers
        return self._add(votes.ravel()).reshape(votes.shape)

    def _total(self, own: Contribution, lengths: np.ndarray) -> Contribution:
        """Takes one all-reduce: to gather, each worker fills its own rows and leaves the rest 0.

        `lengths` has the rows of each worker's gathered matrices.
        """
        starts, totals = lengths[: self.index].sum(axis=0), lengths.sum(axis=0)
        padded = [
            np.pad(matrix, [(start, total - start - len(matrix)), (0, 0)])
            for matrix, start, total in zip(own.gathered, starts, totals, strict=True)
        ]
        parts = [own.added, *padded]
        vector = self._add(np.concatenate(parts, axis=None))
        sums = np.split(vector, np.cumsum([part.size for part in parts[:-1]]))
        added, *gathered = map(np.reshape, sums, map(np.shape, parts))
        return Contribution(added, gathered)

    def _add(self, vector: np.ndarray) -> np.ndarray:
        # The strategy's own all-reduce takes a new instance key at each call, and TensorFlow keeps
        # about 1 kB for each key forever. A key can be used again only with the same shape, so
        # vectors are padded to one of eight sizes in each power of two.
        padding = -len(vector) % (1 << max(len(vector).bit_length() - 4, 0))
        kind = vector.dtype.name, len(vector) + padding
        key = self._keys.setdefault(kind, len(self._keys) + 1)
        try:
            # All members must be on one kind of device, and not every worker may have a GPU.
            with tf.device("CPU:0"):
                total = tf.raw_ops.CollectiveReduceV2(
                    input=tf.constant(np.pad(vector, (0, padding))),
                    group_size=self.count,
                    group_key=_GROUP_KEY,
                    instance_key=key,
                    ordering_token=[],
                    merge_op="Add",
                    final_op="Id",
                )
        except tf.errors.OpError as error:
            raise TrainingError(
                f"Lost the connection to another worker ({type(error).__name__}); its own log "
                "should say why. Restart all workers to resume from the last checkpoint.",
                retryable=True,
            ) from error
        return np.asarray(total)[: len(vector)]

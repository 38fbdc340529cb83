"""A team of synchronous workers, joined by TensorFlow's MultiWorkerMirroredStrategy."""

import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream.errors import TrainingError
from easyrec_stream.training.cluster import Task
from easyrec_stream.training.exchange import JointStep, all_add, all_gather
from easyrec_stream.training.progressive import Scores
from easyrec_stream.training.step import Learner, trace
from easyrec_stream.training.team import IDLE_SECS, Team, Wish
from easyrec_stream.training.weights import op_message

log = logging.getLogger(__name__)

# Lets a worker whose batch is a moment late keep the global batch full.
_GRACE_SECS = 0.02


class Workers(Team):
    """Make it before TensorFlow has run any op. It waits until all workers are up."""

    def __init__(self, task: Task) -> None:
        self.index, self.count = task.index, task.worker_count
        log.info("Worker %d of %d is waiting for the others.", self.index, self.count)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(task.workers)}),
            task_type="worker",
            task_id=task.index,
            rpc_layer="grpc",
        )
        try:
            self._strategy = strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        except tf.errors.OpError as error:
            raise TrainingError(
                f"Cannot join the cluster as {task.workers[task.index]}: {op_message(error)}. "
                "Check TF_CONFIG, and that the port is free."
            ) from None
        self._add = trace(partial(all_add, strategy), tf.TensorSpec([self.count, None], tf.int32))
        self._gather = trace(partial(all_gather, strategy), tf.TensorSpec([None], tf.int32))

    def prepare(self, learner: Learner) -> None:
        self._joint = JointStep(learner, self._strategy)

    def share(self, value: Any) -> list[Any]:
        # The collectives take no strings: each line travels as numbers, four bytes in each.
        line = json.dumps(value).encode() + b"\n"
        with _together():
            lines = self._gather(tf.constant(np.frombuffer(b" " * (-len(line) % 4) + line, "<i4")))
        return [json.loads(each) for each in lines.numpy().tobytes().splitlines()]

    def turn(
        self, step: int, packed: Sequence[Any] | None, wishes: Wish
    ) -> tuple[Scores | None, Wish]:
        share = self._joint.share(packed)
        mine = [wishes.value, *share.lengths()]
        votes = np.zeros((self.count, len(mine)), np.int32)
        votes[self.index] = mine
        with _together():
            votes = self._add(tf.constant(votes)).numpy()
        wishes, lengths = Wish(int(np.bitwise_or.reduce(votes[:, 0]))), votes[:, 1:]
        if not lengths.any():
            self.patience = IDLE_SECS
            return None, wishes
        # While others have rows, a worker that had none must not keep them waiting.
        self.patience = 0 if packed is None else _GRACE_SECS
        with _together():
            return self._joint.combine(step, share, lengths, self.index), wishes


@contextlib.contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise TrainingError(
            f"Lost touch with another worker ({type(error).__name__}); its own log should say "
            "why. Restart all workers to resume from the last checkpoint."
        ) from error

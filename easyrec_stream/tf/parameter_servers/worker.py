"""The chief's or a worker's part in training on parameter servers, as an Estimator."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from easyrec_stream.errors import TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.metrics.progressive import ProgressiveMetrics, Scores
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.session import Session, WriteWeights
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.position_hook import PositionHook
from easyrec_stream.tf.parameter_servers.remote import TracedStep, place_variables
from easyrec_stream.tf.trainer.state import TrainerState
from easyrec_stream.tf.trainer.step import to_scores
from easyrec_stream.tf.weights import diverged, op_message

log = logging.getLogger(__name__)


class Worker:
    """Holds a local copy of the model, through which the chief loads and saves the servers'."""

    def __init__(self, session: Session) -> None:
        assert isinstance(session.source, Input)  # Each recovery opens it again.
        self.session, self.inputs = session, InputFactory.of(session.source)
        self.state = TrainerState(session.config)
        self.traced = TracedStep(self.state.learner)
        # No task sees all rows, so the metrics in a checkpoint are only passed on.
        network = self.state.network
        session.metrics = ProgressiveMetrics(network.labels, network.classification, session.config)
        #: When this task began to look for the servers; infinite while it has them.
        self.unconnected_since = math.inf
        if not session.is_chief:
            self.traced.drop_local_values()

    def train(self, run_config: Any) -> None:
        estimator = tf.estimator.Estimator(self._model_fn, config=run_config)
        # The Estimator keeps its own thread in graph mode, and the local copy is eager.
        with ThreadPoolExecutor(1, "eager") as self.eager_thread:
            try:
                estimator.train(lambda: ({}, None))
            except tf.estimator.NanLossDuringTrainingError:
                raise _diverged(self.session) from None
            except tf.errors.OpError as error:
                raise TrainingError(
                    f"Training failed after step {self.session.step}: {op_message(error)}. Fix "
                    "it, then run the same command to resume."
                ) from error

    def _model_fn(self, features: Any, labels: Any, mode: str, config: Any) -> Any:
        hook = _WorkerHook(self, config.num_ps_replicas)
        # The hook loads the weights, and tells workers when they are ready.
        nothing = tf.constant([], tf.string)
        scaffold = tf.compat.v1.train.Scaffold(
            init_op=tf.no_op(),
            ready_op=nothing,
            ready_for_local_init_op=nothing,
            saver=_NoSaver(self),
        )
        return tf.estimator.EstimatorSpec(
            mode, loss=hook.loss, train_op=hook.train_op, training_hooks=[hook], scaffold=scaffold
        )


class _NoSaver:
    """A saver that does nothing. The Estimator requires one, and would restore with it."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def build(self) -> None:
        """Called before each attempt at a TensorFlow session."""
        if self._worker.unconnected_since == math.inf:
            log.info("Connecting to the parameter servers.")
            self._worker.unconnected_since = time.monotonic()

    def restore(self, sess: Any, prefix: str) -> None:
        pass

    def recover_last_checkpoints(self, prefixes: Any) -> None:
        pass


class _WorkerHook(PositionHook):
    def __init__(self, worker: Worker, servers: int) -> None:
        super().__init__(worker.session)
        self._worker, self._local = worker, worker.traced.variables
        self._remote = place_variables(self._local, servers)
        by_server = {each.handle.device: each.exists for each in self._remote.values()}
        self._on_each_server = list(by_server.values())
        step = worker.traced.place(self._remote)
        self._inputs, self._offset = step.inputs, tf.compat.v1.placeholder(tf.string, [])
        self.loss = tf.reduce_mean(step.scores[:, 0])
        with tf.control_dependencies([step.updates]):
            counted = self._global_step.assign_add(1, read_value=False)
        self.train_op = self.guard(counted, tf.identity(self._offset), step.scores)

    def after_create_session(self, sess: Any, coord: Any) -> None:
        self._worker.unconnected_since = math.inf
        self.session.read_from(self._worker.inputs.open())
        self.join(sess)

    def call(self, action: Callable[..., Any], *arguments: Any) -> Any:
        return self._worker.eager_thread.submit(action, *arguments).result()

    def has_weights(self, sess: Any) -> bool:
        return all(sess.run(self._on_each_server))

    def load(self, sess: Any) -> str:
        located = self.session.locate()
        start = located.text if located else None
        self.call(self.session.restore, self._worker.state)
        for name, variable in self._local.items():
            self._remote[name].write(sess, self.call(variable.numpy))
        setter = self._global_step.initializer
        sess.run(setter, {setter.inputs[1]: self.session.step})
        return self._worker.inputs.pinned(start)

    def write(self, sess: Any, offset: str) -> None:
        def snapshot() -> WriteWeights:
            for name, variable in self._local.items():
                variable.assign(self._remote[name].read(sess))
            return self._worker.state.snapshot(self.session.step)

        self.call(self.session.saver.publish, Offset.lazy(offset), snapshot)

    def open(self, offset: str) -> None:
        session, inputs = self.session, self._worker.inputs
        # With chief_redundant, there is one reader fewer than there are tasks.
        if not session.is_chief or inputs.task_num == session.task_num:
            session.read_from(inputs.open(offset))
            session.prefetch(lambda batch: self._worker.state.network.parser.pack(batch.table))

    def feed(self) -> dict[Any, Any]:
        own = self.session.next_batch(0)
        assert own is not None
        values = self._worker.state.learner.optimizers.rates(self.session.step), *own.prepared
        return {self._offset: own.batch.offset, **dict(zip(self._inputs, values, strict=True))}

    def scores(self, results: list[Any]) -> Scores:
        scores: Scores = self.call(lambda: to_scores(tf.constant(results[0])))
        if not math.isfinite(scores.loss):
            raise _diverged(self.session)
        return scores

    def reason_to_stop(self) -> str | None:
        return self.session.reason_to_stop()


def _diverged(session: Session) -> TrainingError:
    return diverged(
        f"the loss is not finite after step {session.step}, so all tasks must be stopped"
    )

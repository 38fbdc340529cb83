"""Guards the servers, saves and exports of any Estimator that uses our input.

TensorFlow and EasyRec make these themselves, and call no hook of an input_fn's. So a few of
TensorFlow's methods are wrapped, once for the process.
"""

import contextlib
import functools
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import write_verdict
from easyrec_stream.errors import TrainingError
from easyrec_stream.release.sanity import record_verdict
from easyrec_stream.run.loopback import keep_on_loopback
from easyrec_stream.tf.estimator.dataset import SessionDataset
from easyrec_stream.tf.estimator.export_check import VERDICT_FILE, judge_export
from easyrec_stream.tf.estimator.finite import FiniteCheck
from easyrec_stream.tf.estimator.offset_variable import Generation
from easyrec_stream.tf.weights import diverged

log = logging.getLogger(__name__)

_ADVICE = (
    "If the rows are bad, go back with 'easyrec-stream rollback'. To publish it regardless, run "
    "'easyrec-stream easyrec export --force', or export inside "
    "easyrec_stream.estimator.forced_exports()."
)
_is_forced = ContextVar("is_forced", default=False)


class HeldBackError(TrainingError):
    """A checkpoint has failed a check, and was not exported."""

    def __init__(self, checkpoint: Checkpoint, problem: str) -> None:
        super().__init__(f"{checkpoint} is not exported: {problem}. {_ADVICE}")
        self.problem = problem


@contextlib.contextmanager
def forced_exports() -> Iterator[None]:
    token = _is_forced.set(True)
    try:
        yield
    finally:
        _is_forced.reset(token)


def wrap_method(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` takes the original method, and then the arguments of the call."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, name, method)


@functools.cache
def install_guards() -> None:
    wrap_method(tf.distribute.Server, "__init__", _start_server)
    if not hasattr(tf, "estimator"):
        return
    from tensorflow_estimator.python.estimator import estimator, training

    wrap_method(tf.compat.v1.train.Scaffold, "finalize", _finalize_graph)
    wrap_method(tf.compat.v1.train.SessionManager, "prepare_session", _load_weights)
    wrap_method(tf.compat.v1.train.Saver, "save", _save)
    wrap_method(estimator.Estimator, "_export_all_saved_models", _export)
    wrap_method(training._TrainingExecutor, "run", _train_and_evaluate)


def _start_server(original: Any, server: Any, *arguments: Any, **options: Any) -> None:
    original(server, *arguments, **options)
    cluster = [address for job in server.server_def.cluster.job for address in job.tasks.values()]
    keep_on_loopback(server.target.removeprefix("grpc://"), cluster)


def _finalize_graph(original: Any, scaffold: Any) -> Any:
    graph = tf.compat.v1.get_default_graph()
    training = [each for each in SessionDataset.in_graph() if each.inputs.mode == "train"]
    if training and not graph.finalized:
        graph.finite_check = FiniteCheck()
        graph.generation = Generation.for_dataset(training[0])
    return original(scaffold)


def _load_weights(original: Any, manager: Any, master: str, *arguments: Any, **options: Any) -> Any:
    if generation := getattr(manager._graph, "generation", None):
        with tf.compat.v1.Session(master, manager._graph, options.get("config")) as sess:
            generation.end(sess)
    return original(manager, master, *arguments, **options)


def _save(original: Any, saver: Any, sess: Any, *arguments: Any, **options: Any) -> Any:
    check = getattr(getattr(sess, "graph", None), "finite_check", None)
    if check and (problem := check.problem(sess)):
        raise diverged(f"{problem}, so nothing was saved")
    return original(saver, sess, *arguments, **options)


def _export(original: Any, estimator: Any, export_dir: Any, inputs: Any, **options: Any) -> Any:
    serving_input = inputs.get("infer")
    path = options.get("checkpoint_path") or estimator.latest_checkpoint()
    is_ours = hasattr(estimator, "trained_on") or hasattr(
        getattr(serving_input, "input_creator", None), "heads"
    )
    if not (is_ours and serving_input and path):
        return original(estimator, export_dir, inputs, **options)
    checkpoint, forced = Checkpoint(os.fsdecode(path)), _is_forced.get()
    verdict = judge_export(estimator, serving_input, checkpoint, os.fsdecode(export_dir), forced)
    if verdict["problem"] and not forced:
        raise HeldBackError(checkpoint, verdict["problem"])
    with tempfile.TemporaryDirectory() as folder:
        write_verdict(verdict_path := os.path.join(folder, VERDICT_FILE), verdict)
        extra = {**(options.get("assets_extra") or {}), VERDICT_FILE: verdict_path}
        options |= {"checkpoint_path": path, "assets_extra": extra}
        return original(estimator, export_dir, inputs, **options)


def _train_and_evaluate(original: Any, executor: Any) -> Any:
    """Training goes on after an export is held back. The job fails if that was its last one."""
    exporters = [_HoldingExporter(each) for each in executor._eval_spec.exporters]
    executor._eval_spec = executor._eval_spec._replace(exporters=exporters)
    result = original(executor)
    for exporter in exporters:
        if exporter.held_back:
            raise exporter.held_back
    return result


class _HoldingExporter:
    def __init__(self, exporter: Any) -> None:
        self._exporter, self.name = exporter, exporter.name
        self.held_back: HeldBackError | None = None

    def export(self, checkpoint_path: str, **options: Any) -> Any:
        try:
            version = self._exporter.export(checkpoint_path=checkpoint_path, **options)
        except HeldBackError as error:
            log.warning("%s", error)
            record_verdict(Checkpoint(checkpoint_path), error.problem)
            self.held_back = error
            return None
        if version:
            record_verdict(Checkpoint(checkpoint_path), None)
            self.held_back = None
        return version

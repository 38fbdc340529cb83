"""Sets up one task of a job with parameter servers, and runs it until the job ends."""

import contextlib
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.cluster import Task
from easyrec_stream.run.session import Session
from easyrec_stream.run.stopping import end_by_signal, handling_signals
from easyrec_stream.tf.estimator import require_estimator

log = logging.getLogger(__name__)
T = TypeVar("T")

_WHAT = "Training on parameter servers"
_POLL_SECS = 0.2
#: How long a task waits for the servers; the second applies once it has been told to stop.
_ABSENT_SECS, _ABSENT_SECS_WHEN_STOPPING = 600, 5
#: How long a server that is told to stop stays, for the chief to begin its last save.
_LINGER_SECS = 15
#: The other servers learn from the first that the job is over, and sessions are still closing.
_SHUTDOWN_SECS = 2


def train_on_servers(session: Session, task: Task) -> None:
    config, train = session.config, session.config.train_config
    require_estimator(_WHAT)
    if session.is_chief and train.HasField("sync_replicas") and train.sync_replicas:
        log.warning("sync_replicas has no effect: with ps tasks, steps are asynchronous.")
    from easyrec_stream.tf.parameter_servers.worker import Worker

    _start_server(config, task)
    worker, run_config = Worker(session), _run_config(config, task)
    # TensorFlow waits for an absent server without end, and no signal is handled meanwhile.
    outcome = _in_background(lambda: worker.train(run_config))
    while not futures.wait([outcome], _POLL_SECS).done:
        limit = _ABSENT_SECS_WHEN_STOPPING if session.stopper.reason() else _ABSENT_SECS
        if time.monotonic() - worker.unconnected_since > limit:
            raise TrainingError(
                f"The parameter servers at {', '.join(_cluster(task)['ps'])} have not answered "
                f"for {limit} s. Start every task of TF_CONFIG to resume from the last checkpoint.",
                retryable=True,
            )
    outcome.result()


def serve(config: EasyRecConfig, task: Task) -> None:
    """Holds variables until the chief has ended the job."""
    received: list[tuple[float, int]] = []
    with handling_signals(lambda number, _: received.append((time.monotonic(), number))):
        require_estimator(_WHAT)
        target = _start_server(config, task).target
        log.info("Parameter server %d is at %s.", task.index, _cluster(task)["ps"][task.index])
        last_save = threading.Event()
        over = _in_background(lambda: _await_end(target, last_save))
        while not futures.wait([over], _POLL_SECS).done:
            has_lingered = received and time.monotonic() - received[0][0] > _LINGER_SECS
            if has_lingered and not last_save.is_set():
                log.warning(
                    "This parameter server was stopped before the job. Once it is started again, "
                    "the other tasks go back to the last checkpoint."
                )
                is_unfinished = True
                break
        else:
            is_unfinished = over.result()
            time.sleep(_SHUTDOWN_SECS)
            log.info("The chief has ended the job.")
    if is_unfinished:
        end_by_signal(received[0][1] if received else signal.SIGTERM)


def _await_end(target: str, last_save: threading.Event) -> bool:
    """Returns whether a signal has interrupted the job."""
    import tensorflow as tf

    from easyrec_stream.tf.estimator.cluster_state import ClusterState, Phase

    with tf.Graph().as_default() as graph:
        cluster = ClusterState("/job:ps/task:0", 0, 1)
    settings = tf.compat.v1.ConfigProto(device_filters=["/job:ps/task:0"])
    while True:
        # The first server may restart, and then this session is gone.
        with (
            contextlib.suppress(tf.errors.UnavailableError, tf.errors.AbortedError),
            tf.compat.v1.Session(target, graph, settings) as sess,
        ):
            while not (chief := cluster.chief(sess)) or chief.phase != Phase.OVER:
                (last_save.set if chief and chief.phase == Phase.STOPPING else last_save.clear)()
                time.sleep(_POLL_SECS)
            return chief.interrupted
        last_save.clear()
        time.sleep(_POLL_SECS)


def _cluster(task: Task) -> dict[str, list[str]]:
    """An Estimator needs a chief, so the first task that trains is one, whatever it was called."""
    if not task.workers:
        raise ConfigError("TF_CONFIG lists parameter servers, but no chief or worker to train.")
    servers = json.loads(os.environ["TF_CONFIG"])["cluster"]["ps"]
    jobs = {"chief": task.workers[:1], "worker": task.workers[1:], "ps": servers}
    return {job: list(addresses) for job, addresses in jobs.items() if addresses}


def _job_and_index(task: Task) -> tuple[str, int]:
    if task.kind == "ps":
        return "ps", task.index
    return ("worker", task.index - 1) if task.index else ("chief", 0)


def _start_server(config: EasyRecConfig, task: Task) -> Any:
    import tensorflow as tf

    from easyrec_stream.tf.estimator.guards import install_guards

    install_guards()
    # Each part of an Estimator warns that it is deprecated, which a user here cannot fix.
    tf.get_logger().setLevel(logging.ERROR)
    cluster, (job, number) = _cluster(task), _job_and_index(task)
    try:
        return tf.distribute.Server(cluster, job, number, "grpc", _session_config(config, task))
    except tf.errors.OpError as error:
        raise TrainingError(
            f"Cannot listen at {cluster[job][number]}: {error.message}. Free that "
            "port, or give this task another in TF_CONFIG."
        ) from None


def _session_config(config: EasyRecConfig, task: Task) -> Any:
    import tensorflow as tf

    job, number = _job_and_index(task)
    settings = tf.compat.v1.ConfigProto(
        allow_soft_placement=True,
        # A task that knew of other workers would fail when one of them does.
        device_filters=["/job:ps", f"/job:{job}/task:{number}"],
        inter_op_parallelism_threads=config.train_config.inter_op_parallelism_threads,
        intra_op_parallelism_threads=config.train_config.intra_op_parallelism_threads,
    )
    # A function cannot take variables from several servers, but its inlined ops can.
    settings.graph_options.optimizer_options.do_function_inlining = True
    return settings


def _run_config(config: EasyRecConfig, task: Task) -> Any:
    import tensorflow as tf

    job, number = _job_and_index(task)
    described = {"cluster": _cluster(task), "task": {"type": job, "index": number}}
    given, os.environ["TF_CONFIG"] = os.environ["TF_CONFIG"], json.dumps(described)
    try:
        return tf.estimator.RunConfig(
            model_dir=config.model_dir,
            session_config=_session_config(config, task),
            save_summary_steps=0,
            save_checkpoints_steps=None,
            save_checkpoints_secs=None,
            log_step_count_steps=None,
        )
    finally:
        os.environ["TF_CONFIG"] = given


def _in_background(action: Callable[[], T]) -> futures.Future[T]:
    """Unlike an executor's thread, this one does not keep the process from ending."""
    outcome: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:  # noqa: BLE001 - `result` raises it
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome

"""Whether the job of a model_dir is running, stalled, stopped or failed, and since when."""

import os
import socket
import time
from typing import NamedTuple

from easyrec_stream import storage
from easyrec_stream.monitor.live import LiveMetrics
from easyrec_stream.run.lock import LOCK_FILE

#: A worker writes its metrics every 5 s, also while no rows come.
STALLED_SECS = 60
#: Steps continue while a checkpoint is written, so only its duration shows that the storage hangs.
STALLED_WRITE_SECS = 600


class JobState(NamedTuple):
    state: str
    since_ms: int | None
    reason: str


def job_state(model_dir: str, workers: list[LiveMetrics]) -> JobState:
    """`workers` are the last metrics of the latest run, the chief's first."""
    lock = storage.probe_lock(os.path.join(model_dir, LOCK_FILE))
    if lock and lock.note:
        return JobState("failed", lock.time_ms, lock.note)
    if lock and lock.held and all(lock.time_ms > worker["time_ms"] for worker in workers[:1]):
        return JobState("running", lock.time_ms, "it is starting, or monitoring is off")
    if not workers:
        return JobState("stopped", None, "no run has recorded metrics")
    chief = workers[0]
    for worker in workers:
        if (worker["ending"] or "").startswith("failed"):
            return JobState("failed", worker["time_ms"], _of(worker, workers, worker["ending"]))
    if chief["ending"]:
        return JobState("stopped", chief["time_ms"], chief["ending"])
    # Some shared storage keeps locks to one machine, so from another a free lock proves little.
    is_here = chief.get("host") == socket.gethostname()
    if lock and not lock.held and (is_here or _is_long_ago(chief["time_ms"])):
        return JobState("failed", chief["time_ms"], "its process was killed, or crashed")
    for worker in workers:
        if not worker["ending"] and _is_long_ago(worker["time_ms"]):
            reason = "it has stopped reporting: it is hung, is in a long save, or was killed"
            return JobState("stalled", worker["time_ms"], _of(worker, workers, reason))
        if not worker["ending"] and _is_long_ago(since := worker.get("stuck_since_ms")):
            reason = "its position is not advancing, though records wait or the source is failing"
            return JobState("stalled", since, _of(worker, workers, reason))
    since = chief.get("writing_since_ms")
    if since and chief["time_ms"] - since > STALLED_WRITE_SECS * 1000:
        return JobState("stalled", since, "it is still writing a checkpoint; check the storage")
    return JobState("running", chief.get("started_ms"), "")


def _is_long_ago(time_ms: int | None) -> bool:
    return time_ms is not None and time.time() - time_ms / 1000 > STALLED_SECS


def _of(worker: LiveMetrics, workers: list[LiveMetrics], text: str) -> str:
    return f"worker {worker['worker']}: {text}" if len(workers) > 1 else text

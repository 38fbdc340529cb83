"""Live metrics as TensorBoard event files, of which a bounded number are kept."""

import time

from easyrec_stream import storage
from easyrec_stream.logs import printable
from easyrec_stream.monitor.folders import monitor_folder, numbered
from easyrec_stream.monitor.live import SHARD_METRICS, WORKER_METRICS, LiveMetrics, metric_values
from easyrec_stream.protos.event_pb2 import Event
from easyrec_stream.storage.tfrecord import frame

FILE_BYTES = 2 << 20
KEEP_FILES = 64

_PREFIX = "events.out.tfevents."
_MODEL = ("auc", "loss", "calibration", "drift_psi")


class Events:
    """Appends to a worker's newest event file, and holds no file open between writes.

    An event file is a TFRecord file of Event messages, so writing one needs no framework.
    """

    def __init__(self, model_dir: str, worker: int, first_step: int) -> None:
        self._folder = monitor_folder(model_dir, f"tensorboard/worker-{worker}")
        self._restart_step: int | None = first_step
        self._path: str | None = None
        self._size = 0

    def write(self, live: LiveMetrics) -> None:
        events = [Event(wall_time=live["time_ms"] / 1000, step=live["step"])]
        for tag, value in _scalars(live).items():
            if value is not None:
                events[0].summary.value.add(tag=printable(tag), simple_value=value)
        # A failed write may leave half an event, so the path is kept only once this one succeeds.
        path, self._path = self._path, None
        if path is None or self._size >= FILE_BYTES:
            path, self._size, events = self._new_path(), 0, self._first_events() + events
        content = b"".join(frame(event.SerializeToString()) for event in events)
        storage.append_bytes(path, content)
        self._path, self._size, self._restart_step = path, self._size + len(content), None

    def _new_path(self) -> str:
        storage.make_folder(self._folder)
        files = numbered(self._folder, _PREFIX)
        for old in list(files.values())[: 1 - KEEP_FILES]:
            storage.remove(old)
        return f"{self._folder}/{_PREFIX}{max(int(time.time()), max(files, default=0) + 1)}"

    def _first_events(self) -> list[Event]:
        now = time.time()
        events = [Event(wall_time=now, file_version="brain.Event:2")]
        if self._restart_step is not None:
            # TensorBoard then drops what a killed run wrote after its last checkpoint.
            start = Event.SessionLog(status=Event.SessionLog.START)
            events.append(Event(wall_time=now, step=self._restart_step + 1, session_log=start))
        return events


def _scalars(live: LiveMetrics) -> dict[str, float | None]:
    scalars = {
        f"{'model' if name in _MODEL else 'worker'}/{name}": value
        for name, value in metric_values(live, WORKER_METRICS).items()
    }
    for outcome in ("filtered", "rejected"):
        scalars |= {f"{outcome}/{reason}": count for reason, count in live[outcome].items()}
    for shard, source in live["shards"].items():
        values = metric_values(source, SHARD_METRICS)
        scalars |= {f"shard_{name}/{shard}": value for name, value in values.items()}
    return scalars

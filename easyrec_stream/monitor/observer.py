"""Watches a training run, and feeds every display and file of monitoring."""

import contextlib
import importlib.metadata
import logging
import math
import socket
import time
from collections.abc import Iterator

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.logs import Lines
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.monitor.live import EVENTS, LiveMetrics, Meter
from easyrec_stream.monitor.live_files import write_live
from easyrec_stream.monitor.prometheus import Endpoint
from easyrec_stream.monitor.runs import Recorder
from easyrec_stream.monitor.tensorboard import Events
from easyrec_stream.monitor.terminal import Panel, live_lines
from easyrec_stream.monitor.text import duration
from easyrec_stream.monitor.windows import Windows
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.lock import failure
from easyrec_stream.run.session import Observer, Session
from easyrec_stream.run.status import last_export_ms
from easyrec_stream.stream.batch import Batch
from easyrec_stream.stream.reader import now_ms

log = logging.getLogger(__name__)

# The least number of seconds between two writes, or two log messages, of each kind.
_PERIODS = {"live": 5, "files": 60, "lines": 60, "expiry": 600}
_FAULT_PERIOD = 60
# Seconds between refreshes of the metrics: short at first, so that a brief run has points to chart.
_LEAST_PAUSE, _USUAL_PAUSE = 0.25, 1.0
# With many shards a refresh is slow, so the pause grows to keep it within this share of a core.
_CPU_SHARE = 0.005
# Warn when this share of the retention is left.
_EXPIRY_SHARE = 0.1


def add_monitor(session: Session, panel: bool = False) -> None:
    """A wrong setting is raised here, before any training.

    `panel` allows a live display on a terminal, which a framework's progress bar would garble.
    """
    settings = session.config.monitor_config
    if not settings.enabled:
        return
    endpoint = None
    if settings.HasField("prometheus_port"):
        port = settings.prometheus_port and settings.prometheus_port + session.task_index
        endpoint = Endpoint(settings.prometheus_host, port)
        session.cleanup.callback(endpoint.close)
    # Several workers may share a terminal.
    session.observers.append(Monitor(session.config, endpoint, panel and session.task_num == 1))


class Monitor(Observer):
    """One worker's monitoring. The training thread calls it, so its work adds to a step's time.

    Never raises once training has begun: a fault is logged and counted, and the work is tried
    again when it is next due.
    """

    def __init__(self, config: EasyRecConfig, endpoint: Endpoint | None, panel: bool) -> None:
        self._wants_panel = panel
        self._endpoint = endpoint
        self._windows = Windows(config, self._guard)
        self._faults = 0
        self._spent = 0.0
        self._last: dict[str, float] = {}

    def on_start(self, session: Session) -> None:
        self._began = self._next_refresh = time.monotonic()
        self._last |= dict.fromkeys(("files", "lines"), self._began)
        model_dir, worker = session.config.model_dir, session.task_index
        about = {
            "version": importlib.metadata.version("easyrec-stream"),
            "topic": session.source.topic,
            "workers": session.task_num,
            "first_step": session.step,
            "drift_tolerance": session.config.monitor_config.drift_tolerance,
            "drift_ignore": self._windows.ignore,
            "ending": None,
        }
        self._meter, self._recorder = Meter(session), Recorder(model_dir, worker, about)
        self._events = Events(model_dir, worker, session.step)
        self._windows.start(worker, session.task_num, session.step, session.rows)
        self._panel: Panel | None = None
        with self._guard("draw on the terminal"):
            self._panel = Panel.open() if self._wants_panel else None
        #: The chief makes this run's folder, so the others wait until training is under way.
        self._may_write = worker == 0
        self._process = {"host": socket.gethostname(), "started_ms": now_ms()}
        self._times: dict[str, int | None] = dict.fromkeys(EVENTS)
        with self._working():
            self._read_times(model_dir)
            # So that a job which restarts again and again without a step does not look fresh.
            self._times["step"] = self._times["checkpoint"]
            live = self._refresh(session)
            if self._may_write:
                self._save_record()
                self._save_live(live)

    def on_step(self, session: Session, batch: Batch | None, scores: Scores | None) -> None:
        self._may_write = True
        self._times["step"] = now_ms()
        with self._working():
            self._meter.rows += 0 if batch is None else len(batch)
            self._windows.add(batch, session.step, session.rows)
        self.on_idle(session)

    def on_idle(self, session: Session) -> None:
        self._may_write = True
        if time.monotonic() >= self._next_refresh:
            with self._working():
                live = self._refresh(session)
                if self._is_due("live"):
                    self._save_live(live)
                if self._is_due("files"):
                    self._save_files(live)
                    self._read_times(session.config.model_dir)
                if not self._panel and self._is_due("lines"):
                    log.info("%s", Lines(live_lines(live)))

    def on_save(self, session: Session) -> None:
        # Record them now: steps continue during the write, but a restart resumes from this step.
        with self._working():
            self._refresh(session)
            self._windows.take_copy()

    def on_checkpoint(self, session: Session, checkpoint: Checkpoint, offset: Offset) -> None:
        self._may_write = True
        with self._working():
            self._read_times(session.config.model_dir)
            live = self._refresh(session)
            self._save_files(live)
            self._save_live(live)
            self._windows.save()

    def on_end(self, session: Session, error: BaseException | None) -> None:
        ending = failure(error) if error else session.stop_reason
        self._recorder.record.metadata["ending"] = ending or "stopped"
        with self._working():
            if panel := self._panel:
                self._panel = None
                panel.close()
        with self._working():
            live = self._refresh(session)
            if self._may_write:
                self._save_live(live)
                self._save_files(live)
        if self._faults:
            log.error(
                "Monitoring failed %d times in this run, so its files have gaps.", self._faults
            )

    def _refresh(self, session: Session) -> LiveMetrics:
        began, cpu = time.monotonic(), time.thread_time()
        pause = min(max((began - self._began) / 20, _LEAST_PAUSE), _USUAL_PAUSE)
        self._next_refresh = began + pause
        live = self._meter.read() | {
            "ending": self._recorder.record.metadata["ending"],
            "drift_psi": self._windows.psi,
            "drifted": self._windows.drifted,
            "monitor_secs": self._spent,
            "monitor_faults": self._faults,
            **self._process,
            **{f"last_{event}_ms": time_ms for event, time_ms in self._times.items()},
        }
        self._recorder.add(live)
        if self._endpoint:
            self._endpoint.update(
                live, session.prefetcher.start_offset if session.prefetcher else Offset()
            )
        self._warn_of_expiry(live, session.source.retention_secs)
        if self._panel:
            with self._guard("draw on the terminal"):
                self._panel.draw(live_lines(live))
        self._next_refresh = began + max(pause, (time.thread_time() - cpu) / _CPU_SHARE)
        return live

    def _warn_of_expiry(self, live: LiveMetrics, retention: float | None) -> None:
        left = live["retention_left_secs"]
        is_near = retention and left is not None and left < retention * _EXPIRY_SHARE
        if is_near and self._is_due("expiry"):
            log.warning(
                "The oldest untrained records expire in %s. Unless the lag is falling, add workers "
                "or lengthen the topic's retention.",
                duration(left),
            )

    def _read_times(self, model_dir: str) -> None:
        """Reads the last checkpoint and export times, which another process may have written."""
        with self._guard("find the last checkpoint and export"):
            if checkpoint := Checkpoint.latest(model_dir):
                self._times["checkpoint"] = checkpoint.summary().get("time_ms")
            self._times["export"] = last_export_ms(model_dir)

    def _save_files(self, live: LiveMetrics) -> None:
        self._save_record()
        with self._guard("write TensorBoard events"):
            self._events.write(live)

    def _save_record(self) -> None:
        with self._guard("write the run record"):
            self._recorder.save()

    def _save_live(self, live: LiveMetrics) -> None:
        with self._guard("write live metrics"):
            write_live(self._recorder.folder(), live)

    def _is_due(self, what: str) -> bool:
        now = time.monotonic()
        if now - self._last.get(what, -math.inf) < _PERIODS.get(what, _FAULT_PERIOD):
            return False
        self._last[what] = now
        return True

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        began = time.perf_counter()
        with self._guard("collect its metrics"):
            yield
        self._spent += time.perf_counter() - began

    @contextlib.contextmanager
    def _guard(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - a monitoring failure must not stop training
            self._faults += 1
            if self._is_due(action):
                log.error(
                    "Monitoring could not %s (%s: %s). Training and checkpoints continue.",
                    action,
                    type(error).__name__,
                    error,
                )

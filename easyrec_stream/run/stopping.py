"""When to stop and when to save, by signals, clocks and steps, and how a signal ends a job."""

import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple, Self

from easyrec_stream import storage
from easyrec_stream.config.times import parse_time
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.train_pb2 import TrainConfig

log = logging.getLogger(__name__)

STOP_FILE = "OSS_STOP_SIGNAL"
_STOP_FILE_POLL_SECS = 1.0
_DEFAULT_SAVE_SECS = 600
_DEFAULT_DELTA_SECS = 10
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class SignalExit(SystemExit):
    """Exits with the status that a shell gives a process which this signal has killed."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


def end_by_signal(number: int) -> None:
    """Acts on a signal that was deferred, so that an unfinished job cannot exit with 0.

    It raises and does not kill, so that `finally` blocks and exit handlers run. It returns only if
    the program has its own handler for the signal, and that returns.
    """
    handler = signal.getsignal(number)
    if not callable(handler):
        raise SignalExit(number)
    handler(number, None)  # Python's handler for SIGINT raises KeyboardInterrupt.


@contextlib.contextmanager
def handling_signals(
    handler: Callable[[int, FrameType | None], object] | signal.Handlers,
) -> Iterator[None]:
    """Replaces the handlers of SIGTERM and SIGINT, which only the main thread can do."""
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                earlier = signal.signal(number, handler)
                undo.callback(signal.signal, number, signal.SIG_DFL if earlier is None else earlier)
        yield


class Stopper:
    """Watches signals, `dead_line` and the stop file. Signals are caught inside a `with`."""

    def __init__(self, config: EasyRecConfig) -> None:
        train = config.train_config
        self._dead_line = parse_time(train.dead_line, "dead_line") if train.dead_line else None
        self._stop_file = os.path.join(config.model_dir, STOP_FILE)
        self._obey_file = train.enable_oss_stop_signal
        self._next_poll = 0.0 if config.model_dir else math.inf
        self._reason: str | None = None
        #: The signal that is the reason to stop, if any. A restart then has work to do.
        self.signal = 0
        self._handlers = contextlib.ExitStack()
        self._is_catching = False

    def __enter__(self) -> Self:
        self.catch_signals()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_catching = False
        self._handlers.close()

    def catch_signals(self) -> None:
        """Call it again to take the signals back from a framework that has set its own handlers."""
        self._is_catching = threading.current_thread() is threading.main_thread()
        self._handlers.enter_context(handling_signals(self._on_signal))

    def take_signals(self) -> None:
        """Like `catch_signals`, under a framework that restores the earlier handlers by itself."""
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """For joining a cluster, which blocks Python's handlers and takes SIGTERM for itself."""
        if self._is_catching:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            yield
        finally:
            self.catch_signals()

    def reason(self) -> str | None:
        """Why to stop now, if at all. Cheap enough for every step."""
        if self._dead_line is not None and time.time() * 1000 >= self._dead_line:
            self._reason = self._reason or "dead_line has passed"
        if time.monotonic() >= self._next_poll:
            self._poll_stop_file()
        return self._reason

    def _poll_stop_file(self) -> None:
        self._next_poll = time.monotonic() + _STOP_FILE_POLL_SECS
        if not storage.exists(self._stop_file):
            return
        if self._obey_file:
            self._reason = self._reason or f"{self._stop_file} exists; delete it to train again"
        else:
            log.warning("%s is ignored without enable_oss_stop_signal: true.", self._stop_file)
            self._next_poll = math.inf

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._reason:
            self._reason, self.signal = f"received {signal.Signals(number).name}", number
        if number == signal.SIGINT:
            # A second Ctrl-C ends the process at once, which is as safe as kill -9.
            signal.signal(signal.SIGINT, signal.SIG_DFL)


class Intervals(NamedTuple):
    """0 is never."""

    steps: int
    secs: int


def delta_intervals(train: TrainConfig) -> Intervals:
    if not train.HasField("incr_save_config"):
        return Intervals(0, 0)
    steps, secs = train.incr_save_config.sparse_save_steps, train.incr_save_config.sparse_save_secs
    return Intervals(steps, secs if steps or secs else _DEFAULT_DELTA_SECS)


class SaveTimer:
    """`save_checkpoints_steps`, `save_checkpoints_secs` or a delta, whichever comes first."""

    def __init__(self, train: TrainConfig, step: int) -> None:
        has_secs = train.HasField("save_checkpoints_secs")
        only_secs = has_secs and not train.HasField("save_checkpoints_steps")
        steps = 0 if only_secs else train.save_checkpoints_steps
        self._secs = train.save_checkpoints_secs if has_secs else _DEFAULT_SAVE_SECS
        deltas = delta_intervals(train)
        self._steps = [each for each in (steps, deltas.steps) if each]
        self._delta_secs, self._next_delta_time = deltas.secs, 0.0
        #: Whether the user has asked for checkpoints at certain steps.
        self.has_fixed_steps = train.HasField("save_checkpoints_steps") or bool(deltas.steps)
        self.reset(step)

    def reset(self, step: int) -> None:
        self._step = step
        self._time = time.monotonic()

    def due_by_step(self, step: int) -> bool:
        """Whether a multiple has passed since the last save: steps may come several at a time."""
        return any(step // each > self._step // each for each in self._steps)

    def due_by_time(self) -> bool:
        now = time.monotonic()
        if 0 < self._delta_secs <= now - self._time and now >= self._next_delta_time:
            return True
        return bool(self._secs) and now - self._time >= self._secs

    def leave_time_to_train(self) -> None:
        """Call it after publishing, which may take longer than the interval between deltas."""
        self._next_delta_time = time.monotonic() + self._delta_secs / 2

    def leave_deltas_to_chief(self) -> None:
        """For the other workers, who do not know how long publishing took."""
        self._delta_secs = 0

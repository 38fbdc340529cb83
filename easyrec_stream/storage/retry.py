"""Retries after temporary failures, until the outage has lasted too long.

It uses no retry library, since every wait must end as soon as the input is closed, and all of a
worker's shards share one rate-limited warning.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from easyrec_stream.errors import SourceError, TransientError

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_DELAY_SECS = 0.05
_MAX_DELAY_SECS = 10.0
_LOG_EVERY_SECS = 30.0


class StoppedError(SourceError):
    def __init__(self) -> None:
        super().__init__("The input was closed.")


class Retrier:
    def __init__(self, max_outage_secs: float, stopped: threading.Event | None = None) -> None:
        self._max_outage_secs = max_outage_secs
        self._stopped = stopped or threading.Event()
        self._random = random.Random()
        self._logged_at = -math.inf

    def give_up(self) -> None:
        """Makes all current and future calls raise StoppedError."""
        self._stopped.set()

    def call(self, action: Callable[[], T], on_retry: Callable[[], None] | None = None) -> T:
        deadline, delay = math.inf, _FIRST_DELAY_SECS
        while not self._stopped.is_set():
            try:
                return action()
            except TransientError as error:
                now = time.monotonic()
                deadline = min(deadline, now + self._max_outage_secs)
                if self._stopped.is_set():
                    break
                if now >= deadline:
                    raise SourceError(
                        f"Gave up after {self._max_outage_secs:g} s of failures: "
                        f"{str(error).rstrip('.')}. Check the service and the network, or "
                        "raise max_outage_secs."
                    ) from error
                if now - self._logged_at >= _LOG_EVERY_SECS:
                    self._logged_at = now
                    log.warning("Retrying for up to %.0f s more: %s", deadline - now, error)
            if on_retry:
                on_retry()
            self._stopped.wait(min(delay * self._random.uniform(0.5, 1), deadline - now))
            delay = min(2 * delay, _MAX_DELAY_SECS)
        raise StoppedError

"""A file that shows that a writer is active. It expires unless it is renewed."""

import contextlib
import logging
import os
import threading
import time
import uuid
from pathlib import Path

from easyrec_stream.errors import StreamError

log = logging.getLogger(__name__)


class PendingError(StreamError):
    """Another process is writing this snapshot."""


class Lease:
    """Taken on creation, which raises PendingError if it is held, and renewed by a thread.

    It is not a file lock, because a snapshot's writers may share a folder across machines.
    """

    def __init__(self, path: Path, expiry_secs: float) -> None:
        self._path = path
        self.token = uuid.uuid4().hex
        require_expired(path, expiry_secs, remove=True)
        try:
            with path.open("x") as file:
                file.write(self.token)
        except FileExistsError:
            raise _pending(path, expiry_secs) from None
        self._released = threading.Event()
        self._thread = threading.Thread(
            target=self._renew, args=(expiry_secs / 4,), name="easyrec-stream-lease", daemon=True
        )
        self._thread.start()

    def check(self) -> None:
        """Raises PendingError if the lease expired during a pause, and another writer took it."""
        if not self._is_ours():
            raise PendingError(
                f"Another writer took over {str(self._path.parent.parent)!r} while this one was "
                "paused. If that happens again, raise pending_expiry_secs."
            )

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        if self._is_ours():
            self._path.unlink(missing_ok=True)

    def _is_ours(self) -> bool:
        try:
            return self._path.read_text() == self.token
        except FileNotFoundError:
            return False

    def _renew(self, every_secs: float) -> None:
        while not self._released.wait(min(every_secs, 5)):
            try:
                if self._is_ours():
                    os.utime(self._path)
            except OSError as error:
                log.warning("Cannot renew %s: %s.", self._path, error.strerror)


def require_expired(path: Path, expiry_secs: float, remove: bool = False) -> None:
    with contextlib.suppress(FileNotFoundError):
        if (left := path.stat().st_mtime + expiry_secs - time.time()) > 0:
            raise _pending(path, left)
        if remove:
            path.unlink()


def _pending(path: Path, left_secs: float) -> PendingError:
    return PendingError(
        f"Another writer is active in {str(path.parent.parent)!r}. If it has died, its lease "
        f"expires in {left_secs:.0f} s (pending_expiry_secs)."
    )

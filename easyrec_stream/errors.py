"""Errors that a user can cause or fix."""

import difflib
import errno
from collections.abc import Iterable

from easyrec_stream.logs import without_credentials

# A restart cannot fix a wrong path or permission, though it may fix a full disk or a lost mount.
_PERMANENT_ERRNOS = {
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}


class StreamError(Exception):
    """The base class of the package's errors. The message names the cause and the fix."""

    def __init__(self, *args: object, retryable: bool = False) -> None:
        """`retryable` says that the same command may succeed later, with nothing changed."""
        super().__init__(*(without_credentials(a) if isinstance(a, str) else a for a in args))
        self.retryable = retryable


class ConfigError(StreamError):
    """The config is wrong, or does not fit the data."""


class SourceError(StreamError):
    """The source refused a request, or stayed unreachable."""


class TransientError(SourceError):
    """A temporary failure. A reader raises it, and the request is retried."""


class ExpiredError(SourceError):
    """The records at a position are no longer kept."""


class DamageError(SourceError):
    """A part of the data cannot be read, and more than one row may be lost with it."""


class PositionError(StreamError):
    """A saved position is damaged, too new, or belongs to another topic."""


class BadRecordError(StreamError):
    """More records were rejected than the config allows."""


class TrainingError(StreamError):
    """Training cannot start, go on or be saved."""


class MonitorError(StreamError):
    """Statistics or a run record are absent, damaged or too new, or cannot be compared."""


class ServingError(StreamError):
    """An export or a delta is absent, damaged or too new."""


class RequestError(StreamError, ValueError):
    """A request to score does not fit the model's inputs."""


def restart_can_help(error: BaseException | None) -> bool:
    """True for an outage, a lost peer or failing storage, also as the cause of another error."""
    if error is None or isinstance(error, ConfigError):
        return False
    if isinstance(error, OSError):
        return error.errno not in _PERMANENT_ERRNOS
    is_temporary = isinstance(error, TransientError) or getattr(error, "retryable", False)
    return is_temporary or restart_can_help(error.__cause__)


def first_few(items: Iterable[str], limit: int = 3, separator: str = "; ") -> str:
    """Joins the first `limit` items for a message, as in "a; b; c; and 4 more"."""
    texts = list(items)
    if len(texts) > limit:
        texts[limit:] = [f"and {len(texts) - limit:,} more"]
    return separator.join(texts)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest of `known`, to append to a message; empty if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""

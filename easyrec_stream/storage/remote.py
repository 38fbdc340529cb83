"""Reaches files by URL: chooses each bucket's settings, and waits for the end of an outage."""

import contextlib
import errno
import re
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from easyrec_stream.errors import ConfigError, SourceError, restart_can_help
from easyrec_stream.protos.dataset_pb2 import ObjectStorage
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.storage.retry import Retrier
from easyrec_stream.storage.store import Store

T = TypeVar("T")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_OTHER_BUCKETS = ""
#: Serialized `ObjectStorage` messages, by `scheme://bucket`.
_settings: dict[str, bytes] = {_OTHER_BUCKETS: b""}
#: The stores that have answered their last request. Only their outages are waited for, so that a
#: wrong endpoint is reported at once, and a failed job does not wait again as it cleans up.
_reachable: set[Store] = set()
_offline = threading.Event()


class OfflineError(Exception):
    """A URL was needed inside `offline`. Its text is the URL."""


def local_path(path: str) -> str | None:
    """The path on this machine, or None for a URL of other storage."""
    path = path.removeprefix("file://")
    return None if _URL.match(path) else path


def check_scheme(path: str) -> None:
    """Refuses a URL that we cannot write to."""
    if local_path(path) is not None:
        return
    # Only the scheme is quoted, because the rest of an OSS URL may hold keys.
    scheme, _, bucket = _root(path).partition("://")
    if scheme not in ("s3", "oss", "gs"):
        raise ConfigError(
            f"This setting cannot open {scheme}://, only s3://, oss://, gs://, file:// and local "
            "paths. Mount that storage, and give the mount's path."
        )
    if not re.fullmatch(r"[\w.-]+", bucket):
        raise ConfigError(
            f"Write the URL as {scheme}://BUCKET/FOLDER. The endpoint and the keys go in "
            "data_config.object_storage, or in the environment."
        )


def require_local(path: str, setting: str, program: str) -> None:
    """For a program that reads and writes by itself, without our keys and our fence."""
    if local_path(path) is None:
        raise ConfigError(
            f"{program} handles its own files, so {setting} cannot be at "
            f"{path.partition('://')[0]}://. Mount that storage and give the mount's path, or "
            "train with 'easyrec-stream train', Keras or PyTorch."
        )


def use_settings(config: EasyRecConfig, *, only_reads: bool = False) -> None:
    """From now on, this process reaches URLs with the config's endpoint and keys.

    The buckets that the config writes to keep them when another config is used later. A config
    that `only_reads`, as for a sample beside training, does not replace those of such a bucket.
    """
    data = config.data_config
    written = [config.model_dir, data.dead_letter_dir, data.snapshot.path]
    roots = [_root(path) for path in written if local_path(path) is None]
    for root in [*(set(roots) - _settings.keys() if only_reads else roots), _OTHER_BUCKETS]:
        _settings[root] = data.object_storage.SerializeToString()


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Within this block, whatever would use the network raises OfflineError."""
    _offline.set()
    try:
        yield
    finally:
        _offline.clear()


def ask(url: str, request: Callable[[Store], T]) -> T:
    """Calls `request` with the URL's store, and again after a temporary failure.

    A failure raises OSError, as on a disk.
    """
    check_scheme(url)
    if _offline.is_set():
        raise OfflineError(url)
    root = _root(url)
    store = _store_at(root, _settings.get(root, _settings[_OTHER_BUCKETS]))
    try:
        if store in _reachable:
            return Retrier(store.max_outage_secs).call(lambda: request(store))
        result = request(store)
    except SourceError as error:
        if is_outage := restart_can_help(error):
            _reachable.discard(store)
        raise OSError(errno.EIO if is_outage else errno.EPERM, str(error).rstrip(".")) from None
    _reachable.add(store)
    return result


def _root(url: str) -> str:
    return "/".join(url.split("/")[:3])


@cache
def _store_at(root: str, settings: bytes) -> Store:
    return Store(root, ObjectStorage.FromString(settings))

"""Which objects a path setting names, by the same rules as `Paths` has for a disk."""

import itertools
import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from easyrec_stream.errors import ConfigError, SourceError, suggest
from easyrec_stream.inputs.files.listing import WILDCARD, is_data, is_wanted, natural
from easyrec_stream.inputs.files.table_logs import LAKE_LOGS, SPARK_LOG, TableLogs
from easyrec_stream.protos.dataset_pb2 import ObjectStorage
from easyrec_stream.rows.once import WarnOnce
from easyrec_stream.storage.store import DeniedError, Store

log = logging.getLogger(__name__)

_BUCKET = re.compile(r"[\w.-]+")


class ObjectPaths:
    """A comma list of objects, folders and globs, all of one scheme."""

    def __init__(
        self, scheme: str, entries: list[str], settings: ObjectStorage, logs: TableLogs
    ) -> None:
        prefix = f"{scheme}://"
        if not all(entry.startswith(prefix) for entry in entries):
            raise ConfigError(f"If one entry of the input path is at {prefix}, all must be.")
        keys = [posixpath.normpath(entry.removeprefix(prefix)) for entry in entries]
        buckets = [key.partition("/")[0] for key in keys]
        # The message quotes no URL, because an invalid one may hold access keys.
        if not all(map(_BUCKET.fullmatch, buckets)):
            raise ConfigError(
                f"Write the input path as {prefix}BUCKET/FOLDER. The endpoint and the keys "
                "go in data_config.object_storage."
            )
        stores = {bucket: Store(prefix + bucket, settings) for bucket in set(buckets)}
        self._entries = [(stores[key.partition("/")[0]], prefix + key) for key in keys]
        self._warn = WarnOnce(log)
        self._logs = logs
        #: The lake logs of each folder above the entries; None if the access key may not list it.
        self._parents: dict[str, list[str] | None] = {}
        #: What all the entries begin with. A folder may not exist until its first object does.
        self.root = prefix + posixpath.commonpath([_fixed_part(key) for key in keys])

    def find(self, may_be_empty: bool = False) -> list[tuple[str, str]]:
        """Each object's name under the root and its URL: entries in order, then by name."""
        found: list[tuple[str, str]] = []
        for store, entry in self._entries:
            paths = self._matches(store, entry)
            if not paths and not may_be_empty:
                raise SourceError(f"No data file matches {entry!r}.{_similar(store, entry)}")
            if not paths:
                self._warn(entry, f"No data file matches {entry!r} yet. Waiting for one.")
            for path in sorted(paths, key=natural):
                name = path.removeprefix(self.root).lstrip("/")
                found.append((name or posixpath.basename(path), path))
        return found

    def distinct(self, found: list[tuple[str, str]]) -> dict[str, str]:
        return dict(found)

    def _matches(self, store: Store, entry: str) -> list[str]:
        folder = _fixed_part(entry)
        listed = store.objects(folder)
        if not listed:
            single = store.find(entry) if folder == entry else None
            return [single] if single else []
        pattern = entry.removeprefix(folder).split("/")[1:]
        folders = {posixpath.dirname(path) for path in listed}
        paths = [
            path
            for path in listed
            if _is_match([name for name in path.removeprefix(folder).split("/") if name], pattern)
            # The usual marker has objects under it, and is recognized without a request.
            and not (path in folders and not path.listed_stamp[0])
            and not path.is_folder_marker()
        ]
        return self._logs.committed(paths, [*listed, *self._logs_above(store, folder)])

    def _logs_above(self, store: Store, folder: str) -> Iterator[str]:
        while folder != store.root:
            if (folder := posixpath.dirname(folder)) not in self._parents:
                self._parents[folder] = _lake_logs(store, folder)
            if (lake_logs := self._parents[folder]) is not None:
                yield from lake_logs
                yield from store.objects(f"{folder}/{SPARK_LOG}")


def _lake_logs(store: Store, folder: str) -> list[str] | None:
    try:
        logs = [f"{folder}/{name}" for name, _ in LAKE_LOGS.values()]
        return [f"{each}/{name}" for each in logs for name in store.names(each)]
    except DeniedError:
        log.info("The access key may not list %s, to check it for a lake table.", folder)
        return None


def _similar(store: Store, entry: str) -> str:
    """A suggestion for an entry that may be misspelt."""
    if entry == store.root or WILDCARD.search(entry):
        return ""
    folder, name = posixpath.split(entry)
    try:
        return suggest(name, store.names(folder))
    except DeniedError:
        return ""


def _fixed_part(key: str) -> str:
    """Up to the first folder or name with a wildcard."""
    return "/".join(itertools.takewhile(lambda name: not WILDCARD.search(name), key.split("/")))


def _is_match(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches this object, or a folder that holds it as data."""
    if not pattern:
        return all(map(is_data, names))
    if pattern[0] == "**" and _is_match(names, pattern[1:]):
        return True
    if not (names and fnmatchcase(names[0], pattern[0]) and is_wanted(names[:1], pattern[:1])):
        return False
    return _is_match(names[1:], pattern if pattern[0] == "**" else pattern[1:])

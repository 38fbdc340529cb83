"""Which files a path setting names, and the fingerprints of their content.

All listing and opening of input files is here, so the readers need not know where they are.
"""

import errno
import glob
import itertools
import os
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import PurePath

import pyarrow as pa

from easyrec_stream.errors import ConfigError, SourceError, suggest
from easyrec_stream.inputs.files.listing import WILDCARD, is_data, is_wanted, natural
from easyrec_stream.inputs.files.object_paths import ObjectPaths
from easyrec_stream.inputs.files.table_logs import LAKE_LOGS, SPARK_LOG, TableLogs
from easyrec_stream.protos.dataset_pb2 import ObjectStorage
from easyrec_stream.storage.store import ObjectPath

_LAST_DIGIT = re.compile(r"[0-9](?![0-9])")
_URL = re.compile(r"(?!file:)([A-Za-z][A-Za-z0-9+.-]+)://")
_REQUESTS_AT_ONCE = 32
_SAMPLES = 16
_SAMPLE_BYTES = 16 * 1024
#: The fingerprint of a larger file covers only samples of it.
WHOLE_FINGERPRINT_BYTES = _SAMPLES * _SAMPLE_BYTES


def _entries(setting: str) -> list[str]:
    # A path that exists is taken as it is, even with a comma or a bracket in it.
    whole = os.path.exists(os.path.expanduser(setting))
    return [setting] if whole else [e.strip() for e in setting.split(",") if e.strip()]


def is_on_disk(setting: str) -> bool:
    return not any(map(_URL.match, _entries(setting)))


def paths_of(setting: str, storage: ObjectStorage) -> "Paths | ObjectPaths":
    """`setting` is a comma list of files, folders and globs."""
    entries = _entries(setting)
    if not entries:
        raise ConfigError("The input path is empty. Name a file, a folder or a glob.")
    url = next(filter(None, map(_URL.match, entries)), None)
    if url and url[1] not in ("s3", "oss"):
        raise ConfigError(
            f"{url[0]} paths are not supported, only s3:// and oss://. Mount or copy the files, "
            "and give their local path."
        )
    return ObjectPaths(url[1], entries, storage, TableLogs(open_file)) if url else Paths(entries)


class Paths:
    """Files, folders and globs on a disk."""

    def __init__(self, entries: list[str]) -> None:
        self.entries = [os.path.normpath(entry.removeprefix("file://")) for entry in entries]
        folders = [_folder(entry) for entry in self.entries]
        if len({os.path.isabs(folder) for folder in folders}) > 1:
            folders = [_absolute(folder) for folder in folders]
        #: The folder that holds them all, as the setting spells it.
        self.root = os.path.commonpath(folders) or "."
        self._logs = TableLogs(open_file)

    def find(self, may_be_empty: bool = False) -> list[tuple[str, str]]:
        """Each file's name under the root and its path: entries in order, then by name."""
        root = _absolute(self.root)
        # A followed folder is listed again and again, so the work for each file is kept small.
        under_root = cache(lambda folder: os.path.relpath(folder, root))
        found = []
        checked: set[str] = set()
        logs: list[str] = []
        for entry in self.entries:
            paths = sorted(_matches(entry), key=natural)
            if paths != [_absolute(entry)]:
                for folder in {os.path.dirname(path) for path in paths}:
                    logs += _logs_above(folder, checked)
                paths = self._logs.committed(paths, logs)
            if not paths and not (may_be_empty and os.path.isdir(_absolute(_folder(entry)))):
                raise SourceError(_nothing_at(entry))
            for path in map(os.path.normpath, paths):
                folder, _, name = path.rpartition("/")
                found.append((f"{under_root(folder or '/')}/{name}".removeprefix("./"), path))
        return found

    def distinct(self, found: list[tuple[str, str]]) -> dict[str, str]:
        """Each file once. Its real name is preferred to a link's, since links may change."""
        root = os.path.realpath(_absolute(self.root))
        chosen: dict[str, tuple[str, str]] = {}
        real_folder = cache(lambda folder: os.path.join(os.path.realpath(folder or "/"), ""))
        for name, path in found:
            folder, _, own = path.rpartition("/")
            real = os.path.realpath(path) if os.path.islink(path) else real_folder(folder) + own
            if real not in chosen or real == os.path.join(root, name):
                chosen[real] = name, path
        return dict(chosen.values())


def place_in_turn(name: str) -> int:
    """Picks a file's worker by its name alone, since workers may see different listings.

    Names that differ only in a number's last digit, as part-0 to part-9, get places in a row. Whole
    numbers would not do: times that are a minute apart would all fall to one of 2, 3 or 4 workers.
    """
    rest = os.fsencode(_LAST_DIGIT.sub("", name))
    return zlib.crc32(rest) + sum(map(int, _LAST_DIGIT.findall(name)))


def open_file(path: str) -> pa.NativeFile:
    """Opens a file or an object for random access."""
    if isinstance(path, ObjectPath):
        return pa.PythonFile(path.store.open(path), "r")
    return pa.OSFile(os.fsencode(path))


def stamp_of(path: str, as_listed: bool = False) -> tuple[int, int]:
    """The size, and something that changes when the file is written.

    With `as_listed`, it may be as old as the listing that gave `path`, which saves a request.
    """
    if isinstance(path, ObjectPath):
        if not (current := path if as_listed else path.store.find(path)):
            raise FileNotFoundError(errno.ENOENT, "There is no such object", path)
        return current.listed_stamp
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def fingerprint(path: str, size: int | None = None) -> str:
    """The size, and a checksum of a small file's whole or of samples across a large one.

    With `size`, it is that of the file cut there.
    """
    with open_file(path) as file:
        size = file.size() if size is None else size
        if size <= WHOLE_FINGERPRINT_BYTES:
            return f"{size}-{zlib.crc32(file.read(size)):08x}"
        checksum = 0
        for sample in range(_SAMPLES):
            file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            checksum = zlib.crc32(file.read(_SAMPLE_BYTES), checksum)
    return f"{size}-{checksum:08x}"


def fingerprints(objects: list[ObjectPath]) -> dict[str, str | None]:
    """In parallel, since each takes several requests. A deleted object gives None."""

    def of_one(path: ObjectPath) -> str | None:
        try:
            return fingerprint(path, path.listed_stamp[0])
        except FileNotFoundError:
            return None

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "easyrec-stream-fingerprint") as threads:
        return dict(zip(objects, threads.map(of_one, objects), strict=True))


def full_path(path: str) -> str:
    """One name for a file, however its path is written."""
    return str(path) if "://" in path else os.path.realpath(os.path.expanduser(path))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _is_glob(path: str) -> bool:
    return bool(WILDCARD.search(path)) and not os.path.exists(_absolute(path))


def _folder(entry: str) -> str:
    if os.path.isdir(_absolute(entry)):
        return entry
    above = reversed(PurePath(entry).parents)
    return str(list(itertools.takewhile(lambda p: not _is_glob(str(p)), above) or ["."])[-1])


def _matches(entry: str) -> Iterator[str]:
    if _is_glob(entry):
        folder = _folder(entry)
        pattern = os.path.relpath(entry, folder)
        paths = [
            os.path.join(_absolute(folder), name)
            for name in glob.glob(pattern, root_dir=_absolute(folder), recursive=True)
            if is_wanted(PurePath(name).parts, PurePath(pattern).parts)
        ]
    else:
        paths = [_absolute(entry)] if os.path.exists(_absolute(entry)) else []
    return iter({file for path in paths for file in _files_under(path)})


def _files_under(path: str) -> Iterator[str]:
    if os.path.isdir(path):
        try:
            with os.scandir(path) as listing:
                entries = [entry for entry in listing if is_data(entry.name)]
        except FileNotFoundError:
            return  # It was deleted after its parent was listed.
        except OSError as error:
            raise SourceError(f"Cannot list {path!r}: {error.strerror}.") from error
        for entry in entries:
            is_file = entry.is_file(follow_symlinks=False)
            yield from [entry.path] if is_file else _files_under(entry.path)
    elif os.path.isfile(path):
        yield path
    elif os.path.lexists(path):
        raise SourceError(
            f"{path!r} is a pipe, a device or a broken link. Only regular files can be resumed: "
            "save the data to one."
        )


def _logs_above(folder: str, checked: set[str]) -> Iterator[str]:
    """The logs from this folder up. A log's folder comes with a slash, since it may be empty."""
    while folder not in checked:
        checked.add(folder)
        for log, pattern in LAKE_LOGS.values():
            yield from glob.iglob(os.path.join(glob.escape(folder), log, pattern))
        if os.path.isdir(log := os.path.join(folder, SPARK_LOG, "")):
            yield from [log, *_files_under(log)]
        folder = os.path.dirname(folder)


def _nothing_at(entry: str) -> str:
    if any(_matches(entry)):
        return f"Spark has committed none of the files at {entry!r} in its log, {SPARK_LOG}."
    if os.path.isdir(_absolute(entry)):
        return f"The folder {entry!r} holds no data files. Names starting with . or _ are skipped."
    folder, name = os.path.split(_absolute(entry))
    near = suggest(name, os.listdir(folder)) if os.path.isdir(folder) else ""
    where = "" if os.path.isabs(entry) else f" (the current folder is {os.getcwd()!r})"
    return f"No file matches {entry!r}{where}.{near}"

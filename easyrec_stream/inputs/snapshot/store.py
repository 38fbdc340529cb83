"""A complete snapshot: its manifest and its rows. docs/snapshots.md describes the format."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from easyrec_stream import storage
from easyrec_stream.columns.names import find_columns, folded
from easyrec_stream.errors import ConfigError, DamageError, SourceError, first_few, suggest
from easyrec_stream.inputs.files.paths import open_file, stamp_of
from easyrec_stream.inputs.files.row_groups import open_parquet, read_group

VERSION = 1
MANIFEST = "_manifest.json"
PENDING = "_pending"
_DAMAGE_ADVICE = "Replace it with an undamaged copy, or write it again."
TIME = "_time"
#: Where each row came from.
ORIGINS = pa.schema(
    [
        ("_shard", pa.string()),
        ("_sequence", pa.int64()),
        ("_row", pa.int64()),
        (TIME, pa.timestamp("ms", "UTC")),
    ]
)


class DamagedFileError(DamageError):
    def __init__(self, path: str, how: str) -> None:
        super().__init__(*damaged(path, how).args)
        self.path, self.how = path, how


class Snapshot:
    """An open snapshot. Each file's checksum is verified before its rows are read. Thread-safe."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = _complete(absolute(folder))
        self.manifest = read_checksummed(self.path(MANIFEST))
        #: Identifies the whole snapshot, since the manifest holds every file's checksum.
        self.id: str = self.manifest["checksum"][:16]
        self.rows: int = self.manifest["counts"]["rows"]
        self.columns: list[str] = [column["name"] for column in self.manifest["schema"]]
        self._verified: dict[str, tuple[int, ...]] = {}
        self._verifying = threading.Lock()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def column(self, name: str, setting: str) -> str:
        """The snapshot's own spelling of `name`."""
        # A field named `time` must not be taken for the snapshot's own `_time`.
        names = [each for each in self.columns if each not in ORIGINS.names or each == folded(name)]
        if found := find_columns(self.folder, names, [name]):
            return names[found[name]]
        raise ConfigError(
            f"{setting}: the snapshot {self.folder!r} has no column {name!r}."
            f"{suggest(name, self.columns)} It holds the input fields that it was written with."
        )

    def check_sizes(self) -> None:
        """Reports a missing or truncated file at the start, instead of when it is read."""
        for entry in self.manifest["shards"]:
            path = _find(self.path(entry["file"]))
            if (size := stamp_of(path, as_listed=True)[0]) != entry["bytes"]:
                raise DamagedFileError(path, f"it has {size:,} bytes, not {entry['bytes']:,}")

    def verify(self, path: str, checksum: str) -> str:
        """Verifies the checksum once, and again whenever the file has changed.

        Returns the path in the form that `open_file` takes.
        """
        with self._verifying:
            found = _find(path)
            inode = 0 if storage.local_path(path) is None else os.stat(found).st_ino
            stamp = inode, *stamp_of(found, as_listed=True)
            if self._verified.get(path) != stamp and sha256(found) != checksum:
                raise DamagedFileError(path, "its checksum is wrong")
            self._verified[path] = stamp
            return found

    def tables(self, columns: Sequence[str], start: int, stop: int) -> Iterator[pa.Table]:
        """The rows from `start` up to `stop`, as recorded."""
        for entry, rows in self.files(start, stop):
            yield from self._shard_tables(entry, columns, start - rows.start, stop - rows.start)

    def files(self, start: int, stop: int) -> Iterator[tuple[Mapping[str, Any], range]]:
        """The manifest's entries that hold any of those rows, each with all the rows it holds."""
        row = 0
        for entry in self.manifest["shards"]:
            if row < stop and start < row + entry["rows"]:
                yield entry, range(row, row + entry["rows"])
            row += entry["rows"]

    def _shard_tables(
        self, entry: Mapping[str, Any], columns: Sequence[str], start: int, stop: int
    ) -> Iterator[pa.Table]:
        path, row = self.verify(self.path(entry["file"]), entry["sha256"]), 0
        try:
            with open_parquet(path) as file:
                for group in range(file.metadata.num_row_groups):
                    end = row + file.metadata.row_group(group).num_rows
                    for table in read_group(path, file, group, columns) if start < end else ():
                        if start < row + len(table):
                            yield table[max(start - row, 0) : stop - row]
                        if (row := row + len(table)) >= stop:
                            return
                    row = end
        except (OSError, pa.ArrowInvalid) as error:
            raise damaged(path, str(error).strip()) from error


def matching(folder: str, row_settings: dict[str, object]) -> Snapshot:
    """The snapshot in `folder`, which must have been written with these settings."""
    snapshot = Snapshot(folder)
    saved = snapshot.manifest["recipe"]
    if differing := [
        name
        for name in sorted({*saved, *row_settings})
        if saved.get(name) != row_settings.get(name)
    ]:
        raise ConfigError(
            f"{folder!r} is a snapshot of other rows: it differs in {', '.join(differing)}. "
            "Choose another folder, or delete that one."
        )
    return snapshot


def absolute(folder: str | os.PathLike[str]) -> str:
    storage.check_scheme(path := os.fspath(folder))
    if (local := storage.local_path(path)) is None:
        return storage.real_path(path)
    return os.path.abspath(os.path.expanduser(local))


def is_complete(folder: str | Path) -> bool:
    return bool(storage.find_file(os.path.join(folder, MANIFEST)))


def _complete(folder: str) -> str:
    """The snapshot at `folder`, or the only one that data_config.snapshot has put under it."""
    if is_complete(folder):
        return folder
    if not storage.is_folder(folder):
        raise SourceError(f"There is no snapshot at {folder!r}: it is not a folder.")
    children = [os.path.join(folder, name) for name in storage.list_folder(folder)]
    inside = sorted(filter(is_complete, children))
    if len(inside) == 1:
        return inside[0]
    if inside:
        names = first_few(map(os.path.basename, inside), 10, ", ")
        raise ConfigError(f"{folder!r} holds several snapshots ({names}). Name one of them.")
    if any(storage.exists(os.path.join(each, PENDING)) for each in [folder, *children]):
        raise SourceError(
            f"The snapshot {folder!r} is not complete. Wait for its writers, or restart those "
            "that died."
        )
    raise SourceError(
        f"{folder!r} is not a snapshot: it has no {MANIFEST}. "
        "Make one with `easyrec-stream snapshot`."
    )


def _find(path: str) -> str:
    if found := storage.find_file(path):
        return found
    raise DamagedFileError(path, "it is missing")


def damaged(path: str | Path, how: str) -> SourceError:
    return SourceError(f"{str(path)!r} is damaged: {how}. {_DAMAGE_ADVICE}")


def sha256(path: str | Path) -> str:
    with open_file(_find(str(path))) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_checksummed(path: str | Path, content: Mapping[str, Any]) -> None:
    """Atomically writes a JSON document that includes its own checksum."""
    document = {"version": VERSION, **content}
    storage.write_text(str(path), json.dumps({**document, "checksum": digest(document)}, indent=1))


def read_checksummed(path: str | Path) -> dict[str, Any]:
    def verified(fields: dict[str, Any]) -> dict[str, Any]:
        document = {"version": VERSION, **fields}
        if document.pop("checksum", None) != digest(document):
            raise damaged(path, "its checksum is wrong")
        return fields

    document = storage.read_document(
        str(path), VERSION, SourceError, _DAMAGE_ADVICE, verified, version_key="version"
    )
    if document is None:
        raise damaged(path, "it is missing")
    return document

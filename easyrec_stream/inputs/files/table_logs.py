"""The logs that say which of a folder's files count: a lake table's, and Spark's for a stream.

A lake table keeps the files of deleted and rewritten rows, so it is refused.

Spark Structured Streaming writes its files in place, and then names them in
`_spark_metadata/<batch number>`. A batch that fails leaves its files behind and is written again.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

import pyarrow as pa

from easyrec_stream.errors import ConfigError, SourceError

#: For each lake table format, its log's folder within the table's, and a glob for the files in it.
LAKE_LOGS = {
    "Delta Lake": ("_delta_log", ""),
    "Iceberg": ("metadata", "*metadata.json*"),
    "Hudi": (".hoodie", ""),
    "Paimon": ("manifest", "manifest-list-*"),
}
SPARK_LOG = "_spark_metadata"
#: A compact file repeats the entries of all batches before it.
_BATCH = re.compile(r".*/([0-9]+)(\.compact)?", re.DOTALL)


class TableLogs:
    """Remembers what it has read, since a followed folder is listed again and again."""

    def __init__(self, open_file: Callable[[str], pa.NativeFile]) -> None:
        self._open_file = open_file
        #: By output folder: the last batch that was read, and the names of the committed files.
        self._last_batch: dict[str, int] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def committed(self, paths: Sequence[str], others: Iterable[str]) -> list[str]:
        """Those of `paths` that count. `others` must include the files of the logs around them."""
        spark_logs: defaultdict[str, list[str]] = defaultdict(list)
        lakes: dict[str, str] = {}
        for file in others:
            for kind, (log, pattern) in LAKE_LOGS.items():
                table, is_log, name = file.rpartition(f"/{log}/")
                if is_log and fnmatchcase(name, pattern or "*"):
                    lakes[table] = kind
            if f"/{SPARK_LOG}/" in file:
                spark_logs[file.rpartition(f"/{SPARK_LOG}/")[0]].append(file)
        for table, kind in lakes.items():
            if any(path.startswith(f"{table}/") for path in paths):
                raise ConfigError(
                    f"{table!r} holds a table of {kind}. Read as plain files, it would give "
                    "deleted rows, and others twice. Export the table to a folder of Parquet "
                    "files, or list the files of its current version one by one."
                )
        kept = list(paths)
        for folder, files in spark_logs.items():
            self._catch_up(folder, files)
            inside, names = f"{folder}/", self._names[folder]
            kept = [path for path in kept if not path.startswith(inside) or _name(path) in names]
        return kept

    def _catch_up(self, folder: str, files: Iterable[str]) -> None:
        batches = {int(match[1]): file for file in files if (match := _BATCH.fullmatch(file))}
        compact = max((n for n, file in batches.items() if file.endswith(".compact")), default=0)
        first = max(compact, self._last_batch.get(folder, -1) + 1)
        for number in range(first, max(batches, default=-1) + 1):
            if number not in batches:
                raise SourceError(
                    f"Spark's log in {folder!r} lacks batch {number}, so it is unknown which files "
                    f"are committed. Restore {SPARK_LOG}, or copy the right files elsewhere."
                )
            self._names[folder].update(self._read(batches[number]))
            self._last_batch[folder] = number

    def _read(self, path: str) -> list[str]:
        try:
            with self._open_file(path) as file:
                version, *lines = file.read().splitlines()
            if version != b"v1":
                raise ValueError("it does not begin with v1")
            # A name holds a UUID, so it is enough, and still fits if the folder has been moved.
            return [unquote(_name(json.loads(line)["path"])) for line in lines if line]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SourceError(
                f"Cannot read Spark's log {path!r} ({error}), so it is unknown which files are "
                "committed. Restore it, or copy the right files elsewhere."
            ) from error


def _name(path: str) -> str:
    return path.rpartition("/")[2]

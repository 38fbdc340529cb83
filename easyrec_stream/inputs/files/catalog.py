"""Turns an input's files into shards, as files appear, stop growing, move and are deleted.

A shard keeps the id that it first had. If its file is moved, the position stays under the old name,
and each run finds the file again by its content.
"""

import logging
import re
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from easyrec_stream.errors import ConfigError, PositionError, SourceError
from easyrec_stream.inputs.files.moves import Missing, former_shard, keeps_name
from easyrec_stream.inputs.files.object_paths import ObjectPaths
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.paths import (
    Paths,
    fingerprint,
    fingerprints,
    place_in_turn,
    stamp_of,
)
from easyrec_stream.inputs.files.versions import FileVersion, PartVersions
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, Position
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.chunk import Shard
from easyrec_stream.rows.once import WarnOnce
from easyrec_stream.storage.store import ObjectPath

log = logging.getLogger(__name__)

#: Each part takes memory however small it is, so the number of parts below 1 MB is limited.
_MAX_SMALL_PARTS = 10_000

Stamp = tuple[int, int]


@dataclass
class _File:
    stamp: Stamp
    fingerprint: str
    shards: list[Shard]


class Catalog:
    """The files of one read, which begins at `start`. Any thread may use it."""

    def __init__(
        self,
        paths: Paths | ObjectPaths,
        data: DatasetConfig,
        following: bool,
        can_split: Callable[[str], bool],
        start: Offset,
    ) -> None:
        self.start = start
        #: The positions of `start`, with those of repaired files moved to their new content.
        self._restored = dict(start)
        self._paths, self._following, self._can_split = paths, following, can_split
        self._part_mb = data.file_part_mb
        self._part_bytes = max(1, round(data.file_part_mb * 2**20))
        self._settle_secs = data.follow_settle_secs if following else 0
        self._lock = threading.Lock()
        self._warn_once = WarnOnce(log)
        self._scanned_at: float | None = None
        #: By path: the files in use, and those that may still be growing, with when each last did.
        self._files: dict[str, _File] = {}
        self._unsettled: dict[str, tuple[Stamp, float]] = {}
        #: By shard id.
        self._parts: dict[str, FilePart] = {}
        self.versions = PartVersions()
        #: By name, the fingerprint of each file that this run or an earlier one has used.
        self._contents: dict[str, str] = {}
        #: By fingerprint and then by shard id.
        self._missing: defaultdict[str, dict[str, Missing]] = defaultdict(dict)
        #: Restored shards with rows left. They are listed without their file too, to be read if
        #: it turns up and to be reported if it does not.
        self._unfinished: list[Shard] = []

    def scan(self) -> list[Shard]:
        """Lists the path again, and returns the shards of all workers."""
        with self._lock:
            found = self._paths.find(may_be_empty=self._following)
            files = self._paths.distinct(found)
            if len(files) < len(found):
                self._warn_once(
                    "twice", "The input path names some files twice; each is read once an epoch."
                )
            stamps = self._stamps(files)
            now = time.monotonic()
            if self._scanned_at is None:
                self._note_restored(now)
            for path in self._files.keys() - stamps.keys():
                self._note_missing(path, now)
            new = {
                name: path
                for name, path in files.items()
                if path in stamps
                and path not in self._files
                and self._has_settled(name, path, stamps[path], now)
            }
            self._admit_all(new, stamps)
            self._scanned_at = now
            in_use = (self._files[path] for path in files.values() if path in self._files)
            shards = [shard for file in in_use for shard in file.shards]
            return shards + [shard for shard in self._unfinished if shard.id not in self._parts]

    def revised_start(self) -> Offset:
        """`start`, adapted to the files that the first scan found repaired."""
        return Offset(self._restored, self.start.where)

    def find(self, shard: Shard) -> FilePart | Missing:
        if part := self._parts.get(shard.id):
            return part
        with self._lock:  # A scan may be just about to find its file under another name.
            return self._parts.get(shard.id) or self._missing[str(shard.fingerprint)][shard.id]

    def may_return(self, missing: Missing) -> bool:
        """Whether the file could still be settling under a new name."""
        return (self._scanned_at or 0) - missing.since < self._settle_secs

    def check_unchanged(self, path: str, as_listed: bool = False) -> Stamp:
        """Raises FileNotFoundError if the file is gone."""
        file, stamp = self._files.get(path), stamp_of(path, as_listed)
        if file is None:
            raise FileNotFoundError(path)
        if stamp != file.stamp:
            # An object is looked up again for its new ETag.
            current = (path.store.find(path) or path) if isinstance(path, ObjectPath) else path
            parts = {shard.id: self._parts.get(shard.id) for shard in file.shards}
            if fingerprint(path) != file.fingerprint or not all(
                self._adopt_version(id, replace(part, path=current), stamp)
                for id, part in parts.items()
                if part
            ):
                raise SourceError(
                    f"{path!r} changed while it was in use, so its position no longer fits. Put "
                    "the old content back. Write new records to a new file, and rename it into "
                    "place."
                )
        file.stamp = stamp
        return stamp

    def _adopt_version(self, id: str, part: FilePart, stamp: Stamp) -> bool:
        """Notes the file's time for a shard, unless the bytes that it has read are different."""
        if not (current := self.versions.adopt(id, part, stamp)):
            return False
        if isinstance(at := self._restored.get(id), Position) and at.token not in (
            None,
            current.token,
        ):
            self._restored[id] = replace(at, token=current.token)
        return True

    def _stamps(self, files: dict[str, str]) -> dict[str, Stamp]:
        """By path, for the listed files that are still there."""
        stamps = {}
        for path in files.values():
            try:
                if path not in self._files:
                    stamps[path] = stamp_of(path, as_listed=True)
                elif self._following:
                    stamps[path] = self.check_unchanged(path, as_listed=True)
                else:
                    stamps[path] = self._files[path].stamp
            except OSError as error:
                self._raise_unless_removed(path, error)
        return stamps

    def _raise_unless_removed(self, path: str, error: OSError) -> None:
        """A followed file may be renamed or deleted just after the folder was listed."""
        if not (self._following and isinstance(error, FileNotFoundError)):
            raise unreadable(path, error) from error

    def _note_restored(self, now: float) -> None:
        """Every restored shard counts as missing until a file is found for it."""
        restored = self._restored
        for id, at in restored.items():
            if isinstance(at, Position) and at.fingerprint:
                name, start = self._split(id, at.fingerprint)
                is_last = _shard_id(name, start + self._part_bytes) not in restored
                nbytes = _size_of(at.fingerprint) - start if is_last else self._part_bytes
                self._contents[name] = at.fingerprint
                self._missing[at.fingerprint][id] = Missing(name, start, nbytes, now)
                if at.token:
                    self.versions[id] = FileVersion.from_token(at.token)
                if not at.closed:
                    self._unfinished.append(self._shard(name, start, at.fingerprint))

    def _note_missing(self, path: str, now: float) -> None:
        file = self._files.pop(path)
        for shard in file.shards:
            part = self._parts.pop(shard.id)
            name = shard.id.removesuffix(f"@{part.start}") if part.start else shard.id
            missing = Missing(name, part.start, part.stop - part.start, now)
            self._missing[file.fingerprint][shard.id] = missing

    def _has_settled(self, name: str, path: str, stamp: Stamp, now: float) -> bool:
        """Whether it has stopped changing, by our clock: a file's own time may be old or skewed."""
        if name in self._contents or not self._following:
            return True  # A known file stopped changing before it was first read.
        if self._unsettled.get(path, (None, 0))[0] != stamp:
            self._unsettled[path] = stamp, now
        return stamp[0] > 0 and now - self._unsettled[path][1] >= self._settle_secs

    def _admit_all(self, files: dict[str, str], stamps: dict[str, Stamp]) -> None:
        contents = fingerprints([path for path in files.values() if isinstance(path, ObjectPath)])

        def rank(name: str) -> tuple[bool, bool]:
            """Known names come first, then kept ones. Otherwise a copy could pass for a move."""
            missing = self._missing.get(contents.get(files[name]) or "", {}).values()
            return name not in self._contents, not any(keeps_name(m.name, name) for m in missing)

        for name in sorted(files, key=rank):
            path = files[name]
            try:
                content = contents.get(path) or fingerprint(path, stamps[path][0])
                self._admit(name, path, _File(stamps[path], content, []))
            except OSError as error:
                self._raise_unless_removed(path, error)

    def _admit(self, name: str, path: str, file: _File) -> None:
        parts = self._cut(path, file.stamp[0])
        if self._contents.get(name, file.fingerprint) != file.fingerprint:
            self._note_change(name, path, file, parts)
        if not file.stamp[0]:
            log.warning("%r is empty.", path)
        missing = self._missing.get(file.fingerprint, {})
        appeared = self._unsettled.get(path, (None, 0))[1]

        def is_in_doubt(id: str) -> bool:
            saved = self._restored.get(id)
            had_no_rows = isinstance(saved, Position) and saved.closed and not saved.counts.trained
            return missing[id].since >= appeared - self._settle_secs and not had_no_rows

        for part in parts:
            own = _shard_id(name, part.start)
            if own in self._parts:
                continue  # It was moved, and a copy of it has been put back.
            former = None
            if own not in missing:
                former = former_shard(missing, self.versions, name, part, file.stamp, is_in_doubt)
            if former and not part.start:
                log.info("%r was moved to %r, and keeps its position.", former.name, path)
            shard = self._shard(former.name if former else name, part.start, file.fingerprint)
            if former and isinstance(path, ObjectPath):  # A move may change the ETag.
                self.versions[shard.id] = FileVersion.of(path, file.stamp)
            if not self._adopt_version(shard.id, part, file.stamp):
                raise _changed(path)
            if not former:
                self._contents[name] = file.fingerprint
            missing.pop(shard.id, None)
            self._parts[shard.id] = part
            file.shards.append(shard)
        if not missing:
            self._missing.pop(file.fingerprint, None)
        self._unsettled.pop(path, None)
        self._files[path] = file

    def _cut(self, path: str, size: int) -> list[FilePart]:
        step = self._part_bytes
        if size <= step or not self._can_split(path):
            step = max(size, 1)
        cuts = size // step + (0 if self._following else len(self._parts) - len(self._files))
        if step < min(size, 2**20) and cuts > _MAX_SMALL_PARTS:
            raise ConfigError(
                f"data_config.file_part_mb is {self._part_mb:g}, which cuts the input into over "
                f"{_MAX_SMALL_PARTS:,} parts, the limit for parts below 1 MB (reached at "
                f"{path!r}). Raise it."
            )
        starts = range(0, max(size, 1), step)
        return [FilePart(path, start, min(start + step, size), size) for start in starts]

    def _shard(self, name: str, start: int, content: str) -> Shard:
        # Workers list a followed folder at different moments, so they may know a moved file by
        # different names. Going by its content, they still agree on who reads it.
        first = zlib.crc32(content.encode()) if self._following else place_in_turn(name)
        return Shard(_shard_id(name, start), first + start // self._part_bytes, True, content)

    def _split(self, shard_id: str, content: str) -> tuple[str, int]:
        """The file's name and the part's first byte. A name itself may end in `@` and a number."""
        if match := re.fullmatch(r"(?s)(.*)@([1-9][0-9]*)", shard_id):
            start = int(match[2])
            if start % self._part_bytes == 0 and start < _size_of(content):
                return match[1], start
        return shard_id, 0

    def _note_change(self, name: str, path: str, file: _File, parts: list[FilePart]) -> None:
        """Handles a known file whose content has changed. Only a repair of damage is accepted."""
        missing = self._missing.get(self._contents[name], {})
        ids = [id for id, shard in missing.items() if shard.name == name]
        if self._scanned_at is not None or not self._accept_repair(name, ids, file, parts):
            raise _changed(path)
        log.warning("%r has changed, but not in any row that was read, so reading goes on.", path)
        self._unfinished = [shard for shard in self._unfinished if shard.id not in ids]
        for id in ids:
            del missing[id]
            self.versions.pop(id, None)

    def _accept_repair(self, name: str, ids: list[str], file: _File, parts: list[FilePart]) -> bool:
        """Moves a changed file's restored positions over to its new content, where they still fit.

        They do if nothing of it was read, or if it is compressed, was cut short and is now whole.
        """
        restored, path = self._restored, parts[0].path
        saved = {id: at for id in ids if isinstance(at := restored[id], Position)}
        first = saved.get(name)
        if first is None or first.closed or first.epoch:
            return False
        # Check the counts, not `closed`: if Parquet lacks its footer, later parts close unread.
        if any(at.counts != Counts() for at in saved.values()):
            size = _size_of(str(first.fingerprint))
            is_longer = size < file.stamp[0] and fingerprint(path, size) == first.fingerprint
            if not is_longer or len(saved) > 1 or self._can_split(path):
                return False
            restored[name] = replace(first, fingerprint=file.fingerprint)
            return True
        for id in saved:
            del restored[id]
        for part in parts:
            fresh = Position(first.topic, 0, fingerprint=file.fingerprint)
            restored[_shard_id(name, part.start)] = fresh
        return True


def unreadable(path: str, error: OSError) -> SourceError:
    return SourceError(f"Cannot read {path!r}: {error.strerror or error}.")


def _changed(path: str) -> PositionError:
    return PositionError(
        f"{path!r} has changed since its position was saved, so it is unknown which of its rows "
        "were trained on. Give each new file a name of its own; if this one was edited, put the "
        "old content back, or train into another model_dir."
    )


def _shard_id(name: str, start: int) -> str:
    return f"{name}@{start}" if start else name


def _size_of(content: str) -> int:
    """A fingerprint begins with the file's size."""
    return int(content.partition("-")[0])

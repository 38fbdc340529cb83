"""Which version of a file a position was read from. It is stored as the position's token.

A large file's fingerprint covers only samples of it. So a part is also checksummed as it is read,
and checked against that whenever its file has another time.
"""

from dataclasses import dataclass, replace

import google_crc32c

from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.paths import WHOLE_FINGERPRINT_BYTES, open_file
from easyrec_stream.storage.store import ObjectPath

_BLOCK_BYTES = 1 << 20
#: A part's checksum grows by this much with each chunk, which keeps it ahead of the rows.
_CHECKSUM_STEP = 4 << 20


@dataclass(frozen=True)
class FileVersion:
    #: A file's time in milliseconds, which a rename keeps, or an object's ETag.
    mark: str
    #: How many bytes from the start of the part `checksum` covers.
    nbytes: int = 0
    checksum: int = 0

    @classmethod
    def of(cls, path: str, stamp: tuple[int, int]) -> "FileVersion":
        return cls(path.etag if isinstance(path, ObjectPath) else str(stamp[1] // 10**6))

    @classmethod
    def from_token(cls, token: str) -> "FileVersion":
        mark, *numbers = token.split(" ")
        return cls(mark, *map(int, numbers))

    @property
    def token(self) -> str:
        return f"{self.mark} {self.nbytes} {self.checksum}" if self.nbytes else self.mark

    def extended(self, path: str, start: int, nbytes: int) -> "FileVersion":
        """With a checksum of at least `nbytes` bytes from `start`."""
        if nbytes <= self.nbytes or isinstance(path, ObjectPath):
            return self
        checksum = self.checksum
        with open_file(path) as file:
            file.seek(start + self.nbytes)
            for done in range(self.nbytes, nbytes, _BLOCK_BYTES):
                block = file.read(min(_BLOCK_BYTES, nbytes - done))
                checksum = google_crc32c.extend(checksum, block)
        return replace(self, nbytes=nbytes, checksum=checksum)

    def with_block(self, path: str, start: int, block_start: int, block: bytes) -> "FileVersion":
        """Like `extended` to the end of a block that has been read, without reading that again."""
        version = self.extended(path, start, block_start - start)
        new = block[start + version.nbytes - block_start :]
        checksum = google_crc32c.extend(version.checksum, new)
        return replace(version, nbytes=version.nbytes + len(new), checksum=checksum)

    def is_in(self, path: str, start: int, mark: str) -> bool:
        """Whether what was read from `start` is still in the large file that now has `mark`."""
        if mark == self.mark or isinstance(path, ObjectPath):
            return mark == self.mark
        return FileVersion(mark).extended(path, start, self.nbytes).checksum == self.checksum


class PartVersions(dict[str, FileVersion]):
    """By shard id, as far as this worker knows them."""

    def __init__(self) -> None:
        super().__init__()
        #: The shards whose reader passes on the blocks that it reads. Parquet's cannot, since
        #: Arrow reads its columns out of order, and so its checksum needs a read of its own.
        self._noted: set[str] = set()

    def token(self, id: str, part: FilePart, is_last: bool) -> str:
        """For the next chunk of the part."""
        if part.size > WHOLE_FINGERPRINT_BYTES and (is_last or id not in self._noted):
            whole = part.stop - part.start
            nbytes = whole if is_last else min(self[id].nbytes + _CHECKSUM_STEP, whole)
            self[id] = self[id].extended(part.path, part.start, nbytes)
        return self[id].token

    def note_read(self, id: str, part: FilePart, start: int, block: bytes) -> None:
        """Adds a block to the part's checksum, so that `token` need not read it a second time."""
        if part.size > WHOLE_FINGERPRINT_BYTES and not isinstance(part.path, ObjectPath):
            self._noted.add(id)
            if start < part.stop:
                own = block[: part.stop - start]
                self[id] = self[id].with_block(part.path, part.start, start, own)

    def adopt(self, id: str, part: FilePart, stamp: tuple[int, int]) -> FileVersion | None:
        """Notes the file's new time. Returns None if the bytes that were read are different."""
        current, known = FileVersion.of(part.path, stamp), self.get(id)
        if known and part.size > WHOLE_FINGERPRINT_BYTES:
            if not known.is_in(part.path, part.start, current.mark):
                return None
            current = replace(known, mark=current.mark)
        self[id] = current
        return current

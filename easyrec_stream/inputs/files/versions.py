"""Which version of a file a position was read from. It is stored as the position's token.

A large file's fingerprint covers only samples of it. So a part is also checksummed as it is read,
and checked against that whenever its file has another time.
"""

from dataclasses import dataclass, replace

import google_crc32c

from easyrec_stream.inputs.files.paths import open_file
from easyrec_stream.storage.store import ObjectPath

_BLOCK_BYTES = 1 << 20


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

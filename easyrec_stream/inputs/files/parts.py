"""A part of a file, which is read as one shard."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class FilePart:
    """The records of a file that belong to the bytes from `start` up to `stop`."""

    path: str
    start: int
    stop: int
    #: The size of the whole file.
    size: int
    #: A reader that reads the file's own bytes in order passes each block here, with its start.
    on_read: Callable[[int, bytes], None] | None = field(default=None, compare=False, repr=False)

    def place(self, unit: str, sequence: int) -> str:
        """Describes where a record is, for messages."""
        within = f" of its part from byte {self.start:,}" if self.start else ""
        return f"{self.path!r} at {unit} {sequence:,}{within}"

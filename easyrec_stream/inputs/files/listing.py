"""Which of a folder's files are data, and their order, on a disk and in object storage alike."""

import re
from collections.abc import Iterable
from fnmatch import fnmatch

#: The last is Hadoop's marker for a folder in object storage.
_NOT_DATA = (".tmp", ".temp", ".part", ".partial", ".inprogress", "._copying_", "_$folder$")
WILDCARD = re.compile(r"[*?[]")
_PARTITION = re.compile(r"\w+=")


def is_data(name: str) -> bool:
    """False for markers such as _SUCCESS, hidden files, and files still being written."""
    # A partition's column may begin with an underscore, as in _hour=08.
    is_hidden = name.startswith((".", "_")) and not _PARTITION.match(name)
    return not is_hidden and not name.lower().endswith(_NOT_DATA)


def is_wanted(names: Iterable[str], pattern: Iterable[str]) -> bool:
    """Whether each matched name is data, or is a hidden name that the glob asks for."""
    explicit = [part for part in pattern if not is_data(part)]
    return all(is_data(name) or any(fnmatch(name, part) for part in explicit) for name in names)


def natural(path: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path

"""Tells a moved file from a new one that has the content of a deleted one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from easyrec_stream.errors import PositionError
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.versions import FileVersion, PartVersions
from easyrec_stream.storage.store import ObjectPath

#: A number, a date or a UUID in a name.
_SERIAL = re.compile(r"[0-9a-f-]*[0-9][0-9a-f-]*")


@dataclass(frozen=True, slots=True)
class Missing:
    """A shard whose file is not where it was."""

    name: str
    start: int
    nbytes: int
    #: The time of the first scan that lacked it.
    since: float


def former_shard(
    missing: Mapping[str, Missing],
    versions: PartVersions,
    name: str,
    part: FilePart,
    stamp: tuple[int, int],
    is_in_doubt: Callable[[str], bool],
) -> Missing | None:
    """Of the `missing` shards, which have this file's content, the one that `part` was before.

    `is_in_doubt` says whether a shard has rows and was still there when this file appeared.
    """
    candidates = {id: shard for id, shard in missing.items() if shard.start == part.start}
    is_object, mark = isinstance(part.path, ObjectPath), FileVersion.of(part.path, stamp).mark
    for id, shard in candidates.items():
        if not is_object and id in versions and versions[id].mark == mark:
            return shard
    # A move by copying changes the time, as every move of an object does. That leaves the name.
    candidates = {id: s for id, s in candidates.items() if not _are_siblings(s.name, name)}
    for id, shard in candidates.items():
        if keeps_name(shard.name, name) or id not in versions:
            return shard
    # A moved object appears before the old one is deleted.
    for id, shard in candidates.items():
        if is_object and is_in_doubt(id):
            raise PositionError(
                f"{part.path!r} has the same content as {shard.name!r}, which is gone, so it "
                "is unknown whether its rows were trained on. If it was moved, give it its "
                "former file name, in any folder. If it is new, put a copy of it back as "
                f"{shard.name!r} until it has been read."
            )
    return None


def keeps_name(old: str, new: str) -> bool:
    """As `done/a.csv` and `a.csv.done` keep the name of `a.csv`."""
    return new.rpartition("/")[2].startswith(old.rpartition("/")[2])


def _are_siblings(one: str, other: str) -> bool:
    """Whether the names are two of a series, as `day1/part-0` and `day2/part-0` are."""
    return _SERIAL.sub("#", one) == _SERIAL.sub("#", other) or in_other_partition(one, other)


def in_other_partition(one: str, other: str) -> bool:
    """Whether the names' folders give a column different values, as `dt=1/` and `dt=2/` do."""
    ones, others = (dict(re.findall(r"([^/=]+)=([^/]*)/", name)) for name in (one, other))
    return any(others.get(column, value) != value for column, value in ones.items())

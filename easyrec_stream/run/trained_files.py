"""Finds a checkpoint's positions in files by their content, however their path is written."""

import os
import re
from collections import defaultdict
from dataclasses import replace

from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.files.paths import fingerprint, paths_of
from easyrec_stream.positions.offsets import Offset, Saved
from easyrec_stream.positions.position import Position

#: One file's positions, by the part of a shard's id that follows the file's name.
Parts = dict[str, Position]


def positions_in(source: FileInput, saved: Offset) -> dict[str, Saved]:
    """The saved positions in any of `source`'s files, under the ids that they have there."""
    trained: dict[str, Parts] = defaultdict(dict)
    for shard, at in saved.items():
        if isinstance(at, Position) and at.fingerprint:
            name, part = _split(shard)
            trained[name][part] = at
    # Of files with the same content, the one that training had read furthest comes last, and wins.
    in_order = sorted(trained.values(), key=lambda parts: sum(at.reach for at in parts.values()))
    by_content = {_content(parts): parts for parts in in_order}
    by_base_name = {os.path.basename(name): parts for name, parts in trained.items()}

    listed: dict[str, Parts] = defaultdict(dict)
    for listed_shard in source.list_shards():
        name, part = _split(listed_shard.id)
        listed[name][part] = Position(source.topic, 0, fingerprint=listed_shard.fingerprint)
    paths = dict(paths_of(str(source.source), source.config.data_config.object_storage).find())

    found: dict[str, Saved] = {}
    for name, own in listed.items():
        parts = by_content.get(_content(own))
        if name in trained and _topic(trained[name]) == source.topic:
            parts = trained[name]
        elif parts and parts.keys() != own.keys():
            # With another file_part_mb the sequences mean other records, so no position is kept.
            was_begun = any(at.reach for at in parts.values())
            parts = {part: replace(at, epoch=int(was_begun)) for part, at in own.items()}
        elif not parts and (namesake := by_base_name.get(os.path.basename(name))):
            # A file that has grown keeps its old fingerprint, for the reader to refuse.
            size, own_size = (int(_content(each).partition("-")[0]) for each in (namesake, own))
            if 0 < size < own_size and fingerprint(paths[name], size) == _content(namesake):
                parts = namesake
        found |= {
            name + part: replace(at, topic=source.topic) for part, at in (parts or {}).items()
        }
    return found


def _split(shard: str) -> tuple[str, str]:
    name = re.sub(r"@[0-9]+$", "", shard)
    return name, shard[len(name) :]


def _content(parts: Parts) -> str:
    return str(next(iter(parts.values())).fingerprint)


def _topic(parts: Parts) -> str:
    return next(iter(parts.values())).topic

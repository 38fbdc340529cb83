"""The folder of rejected rows, and the record of which of them a later run has accepted.

Each worker appends letters to `<mode>-<task>.jsonl`. A restart may read a row again under a fixed
config, and accept it. Letters are never edited, so that goes into `<mode>-<task>.retried`.
"""

import base64
import contextlib
import json
import logging
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from easyrec_stream import storage
from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.errors import StreamError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.shard_ids import split_id
from easyrec_stream.stream.letter_files import letter_file, read_lines
from easyrec_stream.stream.reader import Reader

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_DEFAULT_FOLDER = "dead_letters"
_TEXT = rb'"(?:[^"\\]|\\.)*"'
_LETTER_PLACE = re.compile(
    rb'("topic": %b, "shard": %b), "sequence": (\d{1,19}), "row": (\d+),' % (_TEXT, _TEXT)
)


class Place(NamedTuple):
    topic: str
    shard: str
    sequence: int
    row: int


class DeadLetters:
    """Writes one worker's rejected rows, except those that an earlier run has written."""

    def __init__(self, folder: str, mode: str, reader: Reader, max_bytes: float) -> None:
        storage.check_scheme(folder)
        stem = os.path.join(folder, f"{mode}-{reader.task_index}")
        #: Where to look for the letters, for messages.
        self.path = folder if storage.local_path(folder) is None else f"{stem}.jsonl"
        self._letters = letter_file(f"{stem}.jsonl", max_bytes)
        self._notes = letter_file(f"{stem}.retried")
        #: The first sequence of each shard that this run may read.
        self.starts: dict[str, int] = {}
        self._folder, self._mode, self._reader = folder, mode, reader
        #: The shards that have letters which were not loaded; None before the first look.
        self._unloaded: set[bytes] | None = None
        #: The hashes, rows and sequences of earlier letters whose rows this run may read again.
        self._written: set[int] = set()
        self._rows: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._sequences: dict[str, Int64s] = {}
        self._accepted: set[Place] = set()

    def write(self, shard: str, letters: Iterable[tuple[int, int, dict[str, Any]]]) -> None:
        """Each letter is a sequence, a row number and the details of the rejection."""
        again: list[Place] = []

        def lines() -> Iterator[bytes]:
            for sequence, row, details in letters:
                place = Place(*self._origin(shard), sequence, row)
                again.extend([place] if place in self._accepted else [])
                if hash(line := _line(place, details)) not in self._written:
                    yield line

        with self._storing():
            self._load(shard)
            self._letters.add(lines())
            self._note(again, rejected=True)

    def has_earlier(self, shard: str) -> bool:
        """Whether an earlier run wrote letters for rows of the shard that this one may read."""
        with self._storing():
            self._load(shard)
        return shard in self._sequences

    def accept(self, shard: str, sequences: Int64s, rows: Int64s) -> None:
        """For a shard that `has_earlier` letters: these rows were not rejected this time."""
        if not len(sequences):
            return
        with self._storing():
            earlier = self._sequences[shard]
            low, high = np.searchsorted(earlier, [sequences[0], sequences[-1] + 1])
            known = np.isin(sequences, earlier[low:high])
            found = self._rows[shard] & set(zip(sequences[known], rows[known], strict=True))
            places = {Place(*self._origin(shard), int(at), int(row)) for at, row in found}
            self._note(sorted(places - self._accepted), rejected=False)

    def _origin(self, shard: str) -> tuple[str, str]:
        """The shard's topic and its id within that topic. Adding topics changes neither."""
        if not (readers := self._reader.topic_readers):
            return self._reader.topic, shard
        name, own = split_id(shard)
        return readers[name].topic, own

    def _text(self, shard: str) -> bytes:
        """How a letter names the shard."""
        topic, own = map(json.dumps, self._origin(shard))
        return f'"topic": {topic}, "shard": {own}'.encode()

    def _note(self, places: list[Place], rejected: bool) -> None:
        if places:
            details = {"rejected": rejected, "time_ms": round(time.time() * 1000)}
            self._notes.add(_line(at, details) for at in places)
            (self._accepted.difference_update if rejected else self._accepted.update)(places)

    def _load(self, shard: str) -> None:
        """Loads earlier runs' letters once, and again for a shard that is assigned later."""
        unloaded = self._unloaded
        if unloaded is not None and not (unloaded and self._text(shard) in unloaded):
            return
        names = {self._text(name): name for name in self.starts}
        others = set()
        for _, _, line in read_lines(self._folder, f"{self._mode}-*.jsonl"):
            if not (place := _LETTER_PLACE.search(line)):
                continue
            if (name := names.get(place[1])) is None:
                others.add(place[1])
            elif int(place[2]) >= self.starts[name]:
                self._written.add(hash(line.rstrip()))
                self._rows[name].add((int(place[2]), int(place[3])))
        self._unloaded = others
        self._sequences = {
            name: np.unique([*rows], axis=0)[:, 0] for name, rows in self._rows.items()
        }
        self._accepted = accepted_later(self._folder, self._mode)

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamError(
                f"Rejected records cannot be kept in {self.path}: {error.strerror}. "
                "Free some space, or change dead_letter_dir."
            ) from error


def letter_folder(config: EasyRecConfig) -> str:
    """Empty if the config keeps no letters."""
    if config.data_config.HasField("dead_letter_dir"):
        return config.data_config.dead_letter_dir
    model_dir = config.model_dir.removeprefix("file://")
    return os.path.join(model_dir, _DEFAULT_FOLDER) if model_dir else ""


def open_letters(config: EasyRecConfig, mode: str, reader: Reader) -> DeadLetters | None:
    data, folder = config.data_config, letter_folder(config)
    max_bytes = data.dead_letter_mb * 2**20
    if data.HasField("dead_letter_dir"):
        max_bytes = max_bytes if data.HasField("dead_letter_mb") else math.inf
    elif folder and mode != "train" and not _may_write(folder):
        return None  # Scoring moves no saved position, and must work with a read-only model.
    return DeadLetters(folder, mode, reader, max_bytes) if folder else None


def _may_write(folder: str) -> bool:
    if (local := storage.local_path(folder)) is None:
        try:
            storage.write_bytes(probe := os.path.join(folder, ".probe"), b"")
            storage.remove(probe)
        except PermissionError:
            return False
        return True
    path = Path(local)
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
    return os.access(nearest, os.W_OK)


def read_letters(folder: str, mode: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    return _entries(folder, f"{mode}-*.jsonl", "reason", "field", "content")


def accepted_later(folder: str, mode: str) -> set[Place]:
    """The rows that have a letter, but that the last run to read them did not reject."""
    notes = _entries(folder, f"{mode}-*.retried", "rejected", "time_ms")
    last = dict(sorted(notes, key=lambda note: note[1]["time_ms"]))
    return {place for place, note in last.items() if not note["rejected"]}


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if value is None or isinstance(value, str | int):
        return value
    return value if isinstance(value, float) and math.isfinite(value) else str(value)


def _line(place: Place, details: dict[str, Any]) -> bytes:
    return json.dumps({"v": FORMAT_VERSION, **place._asdict(), **as_json(details)}).encode()


def _entries(folder: str, pattern: str, *keys: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    for path, number, line in read_lines(folder, pattern):
        try:
            entry = json.loads(line)
            storage.check_version(int(entry["v"]), FORMAT_VERSION, path, StreamError)
            place = Place(*(entry[name] for name in Place._fields))
            details = {key: entry[key] for key in keys}
        except (ValueError, KeyError, TypeError):
            if line.strip():
                log.warning(
                    "Skipping line %d of %s, which is incomplete. If a kill truncated it, the next "
                    "run wrote it again.",
                    number,
                    path,
                )
            continue
        yield place, details

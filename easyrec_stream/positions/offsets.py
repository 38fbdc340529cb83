"""An offset holds the positions of several shards. As text, it is a JSON object by shard id."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from easyrec_stream import storage
from easyrec_stream.errors import PositionError
from easyrec_stream.positions.compression import (
    COMPRESSED_VERSION,
    decompress,
    format_entries,
    is_compressed,
)
from easyrec_stream.positions.position import VERSION, Counts, Position
from easyrec_stream.rows.chunk import Start

#: Where one shard resumes: our position, or one of EasyRec's forms, a cursor or a sequence.
Saved: TypeAlias = Position | Start | int

_MAX_BITMAP_ROWS = 1 << 26
_BITMAP_ROWS_PER_BYTE = 256


class Offset(Mapping[str, Saved]):
    """Where the read of each shard resumes, by shard id. It never changes.

    Its text and its positions are each computed from the other on first use, so passing an offset
    along costs nothing. An empty offset stands for the start that the config gives.
    """

    def __init__(self, shards: Mapping[str, Saved] | None = None, where: str = "The offset"):
        #: Names the offset in error messages: its file, or the setting that gave it.
        self.where = where
        self._shards = dict(shards or {})

    @classmethod
    def parse(cls, text: str | bytes, where: str = "The offset") -> "Offset":
        """Raises PositionError unless the text is valid. EasyRec's forms are valid too."""
        offset = cls(where=where)
        offset._entries = _parse_entries(text, where)
        offset.text = text.decode(json.detect_encoding(text)) if isinstance(text, bytes) else text
        offset._shards = offset._parse_shards()
        return offset

    @classmethod
    def lazy(cls, text: str) -> "Offset":
        """Like `parse`, for text that this package wrote. It is parsed only if it is looked into.

        Empty text, as from a worker that has not started, gives an empty offset.
        """
        offset = cls.__new__(cls)
        offset.where = "The offset"
        offset.text = text or "{}"
        return offset

    @classmethod
    def merge(cls, offsets: Iterable["Offset"]) -> "Offset":
        """Of several positions for one shard, the later wins, whatever their order here."""
        merged: dict[str, Any] = {}
        for offset in offsets:
            for shard, entry in offset._entries.items():
                known = merged.get(shard, entry)
                merged[shard] = entry if known == entry else _later(known, entry, shard)
        return cls.lazy(format_entries(merged))

    @cached_property
    def text(self) -> str:
        """The JSON for a file, a tensor, another worker or the user."""
        return format_entries(self._entries)

    @property
    def positions(self) -> dict[str, Position]:
        """Every shard's position. Raises PositionError if EasyRec wrote the offset."""
        positions = {shard: at for shard, at in self.items() if isinstance(at, Position)}
        if len(positions) < len(self):
            raise PositionError(
                f"{self.where} was written by EasyRec and holds no counts. Training resumes from "
                "it, and its next checkpoint has them."
            )
        return positions

    @property
    def counts(self) -> Counts:
        """The total over all shards."""
        return Counts.total(self.positions.values())

    @property
    def topics(self) -> set[str]:
        """The topics that its positions are in. EasyRec's forms name no topic."""
        return {at.topic for at in self.values() if isinstance(at, Position)}

    def is_within(self, topic: str) -> bool:
        """Whether it holds nothing but positions in that topic."""
        return all(isinstance(at, Position) and at.topic == topic for at in self.values())

    def require_rows_within(self, max_rows: float) -> None:
        """Refuses bitmaps that together cover more rows than the buffer has room for."""
        rows = sum(len(at.done) for at in self.values() if isinstance(at, Position))
        _require_rows_within(rows, max_rows, self.where, "raise buffer_size_mb")

    def __getitem__(self, shard: str) -> Saved:
        return self._shards[shard]

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    def __bool__(self) -> bool:
        return bool(self._shards) if "_shards" in vars(self) else self.text != "{}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Offset) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Offset({self.text})"

    @cached_property
    def _shards(self) -> dict[str, Saved]:
        return self._parse_shards()

    @cached_property
    def _entries(self) -> dict[str, Any]:
        """Each shard's JSON value. Merging works on these, and so decodes no bitmap."""
        if "text" in vars(self):
            return _parse_entries(self.text, self.where)
        return {shard: _to_entry(at) for shard, at in self.items()}

    def _parse_shards(self) -> dict[str, Saved]:
        return {
            shard: _from_entry(entry, f"{self.where}, shard {shard!r}")
            for shard, entry in self._entries.items()
        }


def merge_offsets(offsets: Iterable[str | bytes]) -> str:
    """Joins the workers' last offsets into the one that is saved with a checkpoint.

    Of several positions for one shard, the later wins, whatever their order here.
    """
    return Offset.merge(
        Offset.parse(text) if isinstance(text, bytes) else Offset.lazy(text)
        for text in offsets
        if text
    ).text


def _to_entry(at: Saved) -> object:
    if isinstance(at, Position):
        return at.to_entry()
    return at.cursor if isinstance(at, Start) else at


def _later(one: Any, other: Any, shard: str) -> Any:
    """Of two entries for a shard, the one that a read reaches by continuing from the other."""
    where = f"The offset, shard {shard!r}"
    a, b = _from_entry(one, where), _from_entry(other, where)
    if isinstance(a, Position) != isinstance(b, Position):
        # EasyRec's forms are only ever a start.
        return one if isinstance(a, Position) else other
    if a == b:
        return one
    if isinstance(a, int) and isinstance(b, int):
        return one if a > b else other
    if isinstance(a, Position) and isinstance(b, Position) and a.topic == b.topic:
        (first, _), (last, entry) = sorted([(a, one), (b, other)], key=lambda at: _reach(at[0]))
        is_tie = _reach(first) == _reach(last)
        have_diverged = is_tie and first.done.tobytes() != last.done.tobytes()
        if first.counts.trained <= last.counts.trained and not have_diverged:
            return entry
    raise PositionError(
        f"Two offsets hold positions for shard {shard!r}, and neither follows from the other. "
        "Merge only the last offsets of the workers of one run."
    )


def _reach(at: Position) -> tuple[int, ...]:
    return at.epoch, at.sequence, at.closed, at.counts.trained, int(at.done.sum())


def _require_rows_within(rows: int, max_rows: float, where: str, fix: str) -> None:
    if rows > max_rows:
        raise PositionError(
            f"{where} keeps track of {rows:,} rows, and the limit is {max_rows:,}. "
            f"It may be damaged; {fix}."
        )


def _parse_entries(text: str | bytes, where: str) -> dict[str, Any]:
    advice = (
        'It needs an entry for each shard, as in {"0": 5}. '
        "If it is a checkpoint's, restore an earlier checkpoint."
    )
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PositionError(f"{where} is not JSON ({error}). {advice}") from None
    if not isinstance(entries, dict):
        raise PositionError(f"{where} is not a JSON object. {advice}")
    entries = _decompressed(entries, where)
    # A bitmap is compressed, so a short text can claim more rows than memory holds.
    claims = (entry.get("rows") for entry in entries.values() if isinstance(entry, dict))
    rows = sum(claim for claim in claims if type(claim) is int and claim > 0)
    max_rows = _MAX_BITMAP_ROWS + _BITMAP_ROWS_PER_BYTE * len(text)
    _require_rows_within(rows, max_rows, where, "restore an earlier checkpoint")
    return entries


def _decompressed(entries: dict[str, Any], where: str) -> dict[str, Any]:
    shards: dict[str, Any] = {}
    for key, entry in entries.items():
        held = {key: entry}
        try:
            if is_compressed(entry):
                storage.check_version(entry.get("v"), COMPRESSED_VERSION, where, PositionError)
                held = decompress(entry)
            if twice := [shard for shard in held if shard in shards]:
                raise ValueError(f"{twice[0]!r} is there twice; join offsets with merge_offsets")
        except ValueError as error:
            raise PositionError(
                f"{where}, entry {key!r} is damaged: {error}. Restore an earlier checkpoint."
            ) from None
        shards |= held
    return shards


def _from_entry(entry: Any, where: str) -> Saved:
    if isinstance(entry, dict) and "v" in entry:
        storage.check_version(entry["v"], VERSION, where, PositionError)
        try:
            return Position.from_entry(entry)
        except ValueError as error:
            raise PositionError(
                f"{where} is damaged: {error}. Restore an earlier checkpoint."
            ) from None
    value = entry.get("cursor") if isinstance(entry, dict) else entry
    # A cursor has 32 digits, which may all be decimal; a sequence never has as many.
    if type(value) in (int, str) and re.fullmatch(r"[0-9]{1,18}", str(value)):
        return int(str(value))
    if isinstance(value, str) and value:
        return Start("cursor", cursor=value)
    raise PositionError(
        f'{where} is not a position. Give a sequence from 0 up, a cursor, or {{"cursor": "..."}}.'
    )

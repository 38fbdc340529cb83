"""What the stages need of an input, and the settings that all sources have."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from easyrec_stream.config.times import parse_time
from easyrec_stream.errors import ExpiredError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.source_pb2 import SKIP_TO_OLDEST
from easyrec_stream.rows.chunk import Chunk, Shard, Start
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget

log = logging.getLogger(__name__)


class Reader(Protocol):
    """The part of `Input` that knows a source. `Input` documents these members."""

    config: EasyRecConfig
    mode: str
    check_mode: bool
    task_index: int
    task_num: int
    endless: bool
    interleave: int | None
    repeatable: bool
    retention_secs: float | None
    budget: Budget

    @property
    def topic(self) -> str: ...

    @property
    def topic_readers(self) -> Mapping[str, "Reader"]: ...

    @property
    def row_schema(self) -> Schema: ...

    @property
    def reads_files(self) -> bool: ...

    @property
    def stream_settings(self) -> Any: ...

    def list_shards(self) -> Sequence[Shard]: ...

    def list_shards_at_start(self, start: Offset) -> tuple[Sequence[Shard], Offset]: ...

    def locate(self, shard: Shard, start: Start) -> int: ...

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]: ...

    def clock_offset_ms(self) -> int | None: ...

    def on_checkpoint(self, offset: str) -> None: ...

    def release(self) -> None: ...


def topics_read_by(reader: Reader) -> set[str]:
    return {each.topic for each in reader.topic_readers.values() or [reader]}


@dataclass(frozen=True)
class SourceSettings:
    start: Start
    #: The config's `offset_info`, which wins over `start` for the shards that it names.
    offset_info: str
    #: Stop where each shard ends at start-up.
    end_now: bool
    end_ms: int | None
    skip_expired: bool
    max_skew_ms: float | None
    max_outage_secs: float

    @classmethod
    def of(cls, source: Any) -> "SourceSettings":
        end = source.end_time.strip()
        end_now = end.lower() == "now"
        return cls(
            start=_start(source.offset_time.strip()),
            offset_info=source.offset_info,
            end_now=end_now,
            end_ms=parse_time(end, "end_time") if end and not end_now else None,
            skip_expired=source.on_expired == SKIP_TO_OLDEST,
            max_skew_ms=source.max_skew_secs * 1000 if source.HasField("max_skew_secs") else None,
            max_outage_secs=source.max_outage_secs,
        )

    def on_expired(self, problem: str) -> None:
        """Raises ExpiredError, or only warns if the config allows skipping expired records."""
        if not self.skip_expired:
            raise ExpiredError(
                f"{problem} Set on_expired: SKIP_TO_OLDEST to continue without them."
            )
        log.warning("%s Skipping them, because on_expired is SKIP_TO_OLDEST.", problem)


def now_ms() -> int:
    return math.floor(time.time() * 1000)


def _start(text: str) -> Start:
    if text.lower() in ("", "earliest"):
        return Start("earliest")
    if text.lower() == "latest":
        return Start("latest")
    return Start("time", parse_time(text, "offset_time"))

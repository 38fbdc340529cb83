"""What the readers of one topic's shards share: its schemas, shard states and protocol."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.errors import SourceError
from easyrec_stream.inputs.datahub.client import RefusedError, ServiceError
from easyrec_stream.inputs.datahub.decoder import unversioned_columns
from easyrec_stream.inputs.datahub.layout import TopicLayout
from easyrec_stream.inputs.datahub.pages import Page
from easyrec_stream.inputs.datahub.schema import WantedColumn
from easyrec_stream.inputs.datahub.service import Cursor, Service, retry_briefly
from easyrec_stream.inputs.datahub.sizes import VALUE_BYTES
from easyrec_stream.inputs.datahub.states import ShardStates
from easyrec_stream.inputs.datahub.transport import ReplyTooLargeError
from easyrec_stream.protos.source_pb2 import DatahubServer
from easyrec_stream.rows.chunk import Shard
from easyrec_stream.stream.budget import Budget
from easyrec_stream.stream.reader import now_ms

_LAYOUT_SECS = 60.0
_LARGE_RECORD_BYTES = 256 << 10
#: The assumed largest difference between the clocks of the service's own machines.
_CLOCK_SLACK_MS = 5000
# The codes with which a service might turn down a protocol.
_UNSUPPORTED = ("InvalidParameter", "InvalidOperation", "OperationDenied", "MalformedRecord")


@dataclass(frozen=True)
class ShardEnd:
    """Where a shard ended, according to the last read's reply."""

    end: int = 0
    #: The shard was closed before that read, so this is its real end.
    final: bool = False


class TopicState:
    """Thread-safe: each piece of state is replaced whole, and any recent value will do."""

    def __init__(
        self, source: DatahubServer, wanted: Sequence[WantedColumn], budget: Budget
    ) -> None:
        self.budget = budget
        self.service = Service(source)
        self.states = ShardStates(self.service)
        self._wanted = wanted
        self._setting = DatahubServer.Protocol.Name(source.protocol)
        self._protocols: dict[str, str] = {}
        self._layout: TopicLayout | None = None
        self._layout_time = 0.0
        self._ends: dict[str, ShardEnd] = {}
        #: The last record that was read alone was large.
        self._large = False
        # Threads rather than a semaphore, because allocators keep freed memory for each thread.
        threads = max(budget.queue_bytes // (16 << 20), 1)
        self._large_reads = ThreadPoolExecutor(threads, "easyrec-stream-large")
        self._checking = threading.Lock()
        #: When the last check of its identity began: monotonic, and by the service's clock.
        self._checked = -math.inf
        self._checked_ms = 0

    @property
    def layout(self) -> TopicLayout:
        return self._layout or self.refresh()

    def protocol(self, shard: str) -> str:
        if self._setting != "AUTO":
            return self._setting
        layout = self.layout
        batches = layout.description.prefers_batches or layout.unversioned is None
        return self._protocols.get(shard, "BATCH" if batches else "PROTOBUF")

    def refresh(self, versioned: bool = False) -> TopicLayout:
        known = self._layout
        # The columns handed over stay the same, even if an optional one is appended.
        wanted = known.wanted if known else self._wanted
        layout = TopicLayout.fetch(
            self.service, wanted, versioned or bool(known and known.asked_registry)
        )
        if known:
            self._require_same(layout.description.created)
        if self._setting in ("PROTOBUF", "JSON"):
            unversioned_columns(layout)
        self._layout, self._layout_time = layout, time.monotonic()
        return layout

    def check_identity(self, times: Int64s | None = None) -> None:
        """Raises unless the replies so far came from the topic that this run began with.

        A topic that was created again under the same name may accept the old one's cursors.
        A backlog needs no request if records with these `times` existed at the last check.
        """
        asked, created = time.monotonic(), self.layout.description.created
        if created is None or (
            times is not None and created * 1000 <= times[-1] < self._checked_ms - _CLOCK_SLACK_MS
        ):
            return
        with self._checking:
            # One request serves all the shards that were waiting when it began.
            if self._checked <= asked:
                began, began_ms = time.monotonic(), now_ms()
                self._require_same(retry_briefly(self.service.created))
                self._checked, offset = began, self.service.clock_offset_ms
                self._checked_ms = 0 if offset is None else began_ms + offset

    def shards(self) -> list[Shard]:
        if self._layout is None or time.monotonic() - self._layout_time > _LAYOUT_SECS:
            self.refresh()
        created = self.layout.description.created
        fingerprint = f"created {created}" if created else None
        return [
            Shard(shard, closed=state == "CLOSED", fingerprint=fingerprint)
            for shard, state in self.states.list().items()
        ]

    def last_known_end(self, shard: str) -> ShardEnd:
        return self._ends.get(shard, ShardEnd())

    def cursor(self, shard: str, kind: str, **where: int) -> Cursor:
        with self._checking_missing_shard(shard):
            return self.service.cursor(shard, kind, **where)

    def read(self, shard: str, cursor: str, limit: int, max_bytes: int) -> Page:
        closed = self.states.closed(shard)
        with self._checking_missing_shard(shard):
            read = functools.partial(self._read_by_any_protocol, shard, cursor, limit)
            page = read(max_bytes) if limit > 1 else self._read_one(read, max_bytes)
        if page and page.latest_sequence is not None:
            self._ends[shard] = ShardEnd(page.latest_sequence + 1, closed)
        page.size = max(page.size, len(page) * self.layout.width * VALUE_BYTES)
        page.full = len(page) >= limit
        return page

    def close(self) -> None:
        self.service.close()
        self._large_reads.shutdown()

    def _read_one(self, read: Callable[[int], Page], max_bytes: int) -> Page:
        """Reads one record. Large ones can exceed a shard's budget, so few are read at once."""
        if not self._large:
            with contextlib.suppress(ReplyTooLargeError):
                return read(_LARGE_RECORD_BYTES)
        page = self._large_reads.submit(read, max_bytes).result()
        self._large = page.size > _LARGE_RECORD_BYTES
        return page

    def _require_same(self, created: int | None) -> None:
        if created != self.layout.description.created:
            raise SourceError(
                f"The topic {self.service.name} was deleted and created again, so the saved "
                "positions do not apply to it. Train into a new model_dir (fine_tune_checkpoint "
                "keeps the weights)."
            )

    def _read_by_any_protocol(self, shard: str, cursor: str, limit: int, max_bytes: int) -> Page:
        protocol = self.protocol(shard)
        try:
            return self.service.read(shard, cursor, limit, protocol, max_bytes)
        except RefusedError as error:
            if error.code not in _UNSUPPORTED:
                raise
            if self._setting != "AUTO":
                raise SourceError(
                    f"{error} If the topic cannot be read by {protocol}, set protocol to AUTO."
                ) from None
            # Kept even if this attempt fails, so that a retry does not begin with a refusal.
            self._protocols[shard] = "PROTOBUF" if protocol == "BATCH" else "BATCH"
            try:
                return self.service.read(shard, cursor, limit, self._protocols[shard], max_bytes)
            except RefusedError as second:
                if second.code not in _UNSUPPORTED:
                    raise
                self._protocols[shard] = protocol
                raise error from None

    @contextlib.contextmanager
    def _checking_missing_shard(self, shard: str) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            if error.code == "NoSuchShard":
                self.states.explain(shard, error)
            raise

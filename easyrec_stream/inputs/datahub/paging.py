"""Reads a shard page by page. It never skips a record without an error or a warning."""

import logging
from collections.abc import Generator, Iterable, Iterator
from typing import NoReturn

from easyrec_stream.errors import SourceError, TransientError
from easyrec_stream.inputs.datahub.client import DamagedReplyError, RefusedError
from easyrec_stream.inputs.datahub.cursors import INVALID_POSITION, Cursors, UnreadableError
from easyrec_stream.inputs.datahub.pages import Page, concat
from easyrec_stream.inputs.datahub.service import READ_LIMIT
from easyrec_stream.inputs.datahub.states import GoneError
from easyrec_stream.inputs.datahub.topic import TopicState
from easyrec_stream.inputs.datahub.transport import ReplyTooLargeError

logger = logging.getLogger(__name__)

#: After this many gaps have proved real, the shard's sequences are taken to be sparse.
_GAPS_TO_CHECK = 8


class Pager:
    """Iterates over whole records, with None while idle, until the shard is closed and read."""

    def __init__(self, topic: TopicState, shard: str, sequence: int) -> None:
        #: The first record not yet yielded.
        self.sequence = sequence
        #: The last reply that had no records.
        self.idle_reply: Page | None = None
        self._topic = topic
        self._states = topic.states
        self._shard = shard
        self._cursors = Cursors(topic, shard)
        self._cursor: str | None = None
        #: The cursor was requested by sequence, and has not advanced since.
        self._sought = False
        #: Rows of the record at `sequence`, held back until it is certain that no more follow.
        self._held: Page | None = None
        self._gaps = 0
        self._stalled = False

    def __iter__(self) -> Iterator[Page | None]:
        while True:
            closed = self._states.closed(self._shard)
            try:
                reply = self._read()
            except (DamagedReplyError, ReplyTooLargeError) as error:
                yield from self._give_up(error)
            if reply:
                # A shard may be paused for long at a yield, so nothing here keeps the records.
                pages, reply = list(self._accept(reply)), None
                while pages:
                    yield pages.pop(0)
                continue
            yield from self._release_held()
            if reply is None and not closed and self._states.closed(self._shard):
                continue
            newest = None if reply is None else reply.latest_sequence
            if closed and (reply is None or (newest is not None and newest < self.sequence)):
                self._check_end()
                return
            if reply is None and not self._stalled:
                self._cursors.check_nothing_from(self.sequence)
                logger.warning(
                    "DataHub refuses to read %s from sequence %d on, but does not list it as "
                    "closed. Waiting until it can be read or is closed.",
                    self._cursors.name,
                    self.sequence,
                )
            self._stalled, self._sought = reply is None, False
            self.idle_reply = reply
            yield None

    def _read(self) -> Page | None:
        while True:
            if self._cursor is None:
                self._held, self._sought = None, True
                self._cursor = self._cursors.seek(self.sequence)
                if self._cursor is None:
                    return None
            try:
                reply = self._cursors.read(self._cursor, sequence=self.sequence)
            except RefusedError as error:
                if error.code not in INVALID_POSITION:
                    raise
                if self._sought:
                    self._cursors.check_range(self.sequence)
                    raise TransientError(str(error)) from None
                self._cursor = None
            else:
                if reply is not None:
                    self._cursor = reply.next_cursor or self._cursor
                return reply

    def _give_up(
        self, error: DamagedReplyError | ReplyTooLargeError
    ) -> Generator[Page, None, NoReturn]:
        """Raises `UnreadableError` if the next record is the cause, and else `TransientError`."""
        sequence = self.sequence + bool(self._held)
        try:
            self._cursors.check_readable(sequence)
        except UnreadableError:
            yield from self._release_held()
            raise
        raise TransientError(f"{error} It was for sequence {sequence} of {self._cursors.name}.")

    def _accept(self, reply: Page) -> Iterator[Page]:
        # A cursor may point before the wanted sequence.
        early = reply.index(self.sequence)
        page = reply[early:] if early else reply
        if not page:
            if reply.latest_sequence is not None and reply.latest_sequence + 1 < self.sequence:
                self._cursors.check_range(self.sequence)
            return
        if self._held and self._held.protocol == page.protocol:
            page, self._held = concat([self._held, page]), None
        yield from self._release_held()
        if self._sought and page.sequences[0] > self.sequence:
            self._pass_gap(int(page.sequences[0]))
        self._sought = False
        jump = _first_jump(page, self.sequence)
        if jump is not None and (self._gaps < _GAPS_TO_CHECK or jump == 0):
            # Ask for the missing record by its sequence.
            whole, self._cursor = jump, None
        else:
            whole = page.index(page.sequences[-1]) if _may_continue(page) else len(page)
            held_bytes = reply.size * (len(page) - whole) // len(reply)
            if held_bytes > self._topic.budget.shard_bytes and not self._cursors.continues_record(
                page
            ):
                whole = len(page)  # Too large to hold back, so a request has made sure it is whole.
            self._held = page[whole:]
            self._held.records = list(self._held.records)  # So that the reply can be freed.
        if whole:
            after = int(page.sequences[whole - 1]) + 1
            self.sequence = int(self._held.sequences[0]) if self._held else after
            yield page[:whole]

    def _release_held(self) -> Iterator[Page]:
        held, self._held = self._held, None
        if held:
            self.sequence = int(held.sequences[-1]) + 1
            yield held

    def _pass_gap(self, found: int) -> None:
        self._cursors.check_range(self.sequence)
        self._gaps += 1
        if self._gaps <= _GAPS_TO_CHECK:
            logger.warning(
                "DataHub has no records %d to %d in %s, though it keeps older ones. Continuing.%s",
                self.sequence,
                found - 1,
                self._cursors.name,
                " Further gaps in it are not logged." if self._gaps == _GAPS_TO_CHECK else "",
            )
        self.sequence = found

    def _check_end(self) -> None:
        """Tells a finished shard from a closed one whose unread records have expired."""
        known = self._topic.last_known_end(self._shard)
        if known.final and known.end == self.sequence:
            return
        if self._cursors.check_range(self.sequence):
            self._cursors.check_nothing_from(self.sequence)
        elif self.sequence:
            raise GoneError(f"The records of closed {self._cursors.name} have all expired")
        else:
            logger.warning("DataHub keeps no records of closed %s.", self._cursors.name)


def joined(pages: Iterable[Page | None], size: float) -> Iterator[Page | None]:
    """Joins the pages of a backlog up to about `size` bytes, since each decoding call has a cost.

    The first page is yielded alone, so that training starts quickly.
    """
    held: list[Page] = []
    held_bytes = size

    def release() -> Page:
        page = concat(held) if len(held) > 1 else held[0]
        held.clear()
        return page

    try:
        for page in pages:
            if held and not (page and page.protocol == held[0].protocol):
                yield release()
            if not page:
                held_bytes = 0
                yield page
                continue
            held.append(page)
            held_bytes += page.size
            behind = (page.latest_sequence or 0) - page.sequences[-1] > READ_LIMIT
            if not (page.size and behind and held_bytes < size):
                # A shard may be paused for long at a yield, so no variable keeps the records.
                held_bytes, page = 0, None
                yield release()
    except SourceError:
        # Otherwise a service that fails every few requests would let nothing through.
        if held:
            yield release()
        raise
    if held:
        yield release()


def _first_jump(page: Page, expected: int) -> int | None:
    """The index of the first record that follows a gap in the sequences."""
    sequences = page.sequences
    if sequences[0] > expected:
        return 0
    place = (sequences[1:] - sequences[:-1] > 1).tobytes().find(1)
    return None if place < 0 else place + 1


def _may_continue(page: Page) -> bool:
    """Whether the next reply may hold more rows of this one's last record.

    A service that converts batches for the other protocols may cut a reply in mid-batch.
    """
    if page.protocol == "BATCH":
        return False
    last = page.sequences[-1]
    return bool(page.full or last != page.latest_sequence or page.index(last) < len(page) - 1)

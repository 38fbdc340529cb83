"""Finds positions in one shard.

A cursor is opaque: it is passed back to the service, and never compared or built. The sequence
that the service reports for one is only a hint, so it is taken from a real record where possible.
"""

from easyrec_stream.errors import ExpiredError, SourceError, TransientError
from easyrec_stream.inputs.datahub import sizes
from easyrec_stream.inputs.datahub.client import DamagedReplyError, RefusedError
from easyrec_stream.inputs.datahub.pages import Page
from easyrec_stream.inputs.datahub.service import READ_LIMIT, Cursor, retry_briefly
from easyrec_stream.inputs.datahub.states import SEALED
from easyrec_stream.inputs.datahub.topic import TopicState
from easyrec_stream.inputs.datahub.transport import ReplyTooLargeError
from easyrec_stream.rows.chunk import Start

INVALID_POSITION = ("SeekOutOfRange", "InvalidParameter", "InvalidCursor", SEALED)
#: A record is damaged if this many replies are, both before and after a valid reply for another.
_DAMAGE_TRIES = 8
_MAX_EMPTY_PAGES = 1000
#: Room for a reply's own fields, or for an error's text.
_REPLY_SLACK = 16 << 10


class UnreadableError(SourceError):
    """The service cannot serve one record, although it serves others."""

    def __init__(self, sequence: int, why: str, size: int) -> None:
        super().__init__(why)
        self.sequence = sequence
        self.size = size


class Cursors:
    """Turns starts and sequences of one shard into the service's cursors, and reads with them."""

    def __init__(self, topic: TopicState, shard: str) -> None:
        self.name = f"shard {shard} of {topic.service.name}"
        self._topic = topic
        self._states = topic.states
        self._shard = shard
        # One batch may be megabytes.
        self._limit = 16 if topic.protocol(shard) == "BATCH" else READ_LIMIT

    def locate(self, start: Start) -> int:
        if start.kind == "time":
            return self.at_time(start.time_ms)
        if start.kind == "cursor":
            return self.at_cursor(start.cursor)
        return (self._earliest()[0] or 0) if start.kind == "earliest" else self.latest()

    def latest(self) -> int:
        """The record that will be written next."""
        page = self._peek(self._cursor("LATEST"))
        if page:
            return max(int(page.sequences[-1]), page.latest_sequence or 0) + 1
        cursor = self._cursor("OLDEST")
        page = self._peek(cursor)
        if not page:
            return self._end_of_empty(cursor, page)[0] or 0
        if page.latest_sequence is None:
            raise TransientError(f"DataHub did not report where {self.name} ends.")
        return page.latest_sequence + 1

    def at_time(self, time_ms: int) -> int:
        # Get the end first, so that a record that arrives during the search is not skipped.
        end = self.latest()
        cursor = self._cursor("SYSTEM_TIME", SystemTime=max(time_ms, 0))
        if cursor is None:
            # No cursor should mean a future time. Make sure, or an old time would skip everything.
            last = self._peek(self._cursor("LATEST"))
            if not last or last.times[-1] < time_ms:
                return end
            cursor = self._cursor("OLDEST")
        page = self._peek(cursor)
        while page:
            if (late := page.times >= time_ms).any():
                return int(page.sequences[late.argmax()])
            end = max(end, int(page.sequences[-1]) + 1)
            page = self._peek(Cursor(page.next_cursor, None), READ_LIMIT)
        return end

    def at_cursor(self, cursor: str) -> int:
        end = self.latest()
        try:
            page = self.read(cursor, 1)
        except RefusedError as error:
            if error.code not in INVALID_POSITION:
                raise
            raise ExpiredError(str(error).rstrip(".")) from None
        return int(page.sequences[0]) if page else end

    def seek(self, sequence: int) -> str | None:
        """A cursor at or before `sequence`; None if the service gives none for this shard."""
        cursor = self._cursor("SEQUENCE", Sequence=sequence)
        if cursor is None:
            self.check_range(sequence)
            # The service may give cursors only for records that exist.
            if sequence:
                cursor = self._cursor("SEQUENCE", Sequence=sequence - 1)
            cursor = cursor or self._cursor("OLDEST")
        return cursor.text if cursor else None

    def check_range(self, sequence: int) -> bool:
        """Raises if `sequence` is too old or too new. The service has one error code for both.

        Returns False if the service does not tell where the shard begins.
        """
        earliest, certain = self._earliest()
        if earliest is None:
            return False
        if sequence < earliest:
            raise ExpiredError(
                f"Records {sequence} to {earliest - 1} of {self.name} are no longer kept."
            )
        if certain and sequence > earliest and sequence > (end := self.latest()):
            raise SourceError(
                f"The position in {self.name}, sequence {sequence}, is beyond its end at {end}: "
                "the topic was probably deleted and created again. Train into a new model_dir "
                "(fine_tune_checkpoint keeps the weights), or correct offset_info."
            )
        return True

    def check_nothing_from(self, sequence: int) -> None:
        last = self._peek(self._cursor("LATEST"))
        if last and last.sequences[-1] >= sequence:
            raise TransientError(
                f"DataHub has record {sequence} of {self.name}, but does not return it."
            )

    def check_readable(self, sequence: int) -> None:
        """Raises `UnreadableError` if this record is why a reply was damaged or too large."""
        cursor, newest = self._cursor("SEQUENCE", Sequence=sequence), self._cursor("LATEST")
        if not (cursor and newest and sequence <= (newest.sequence or 0)):
            return
        error = self._damage_at(cursor)
        if isinstance(error, ReplyTooLargeError):
            raise UnreadableError(sequence, f"{error.why} {sizes.ADVICE}", error.why.size)
        others = (newest, self._cursor("OLDEST"))
        if error and any(c and not self._damage_at(c) for c in others) and self._damage_at(cursor):
            why = "every reply that holds it is damaged, while other records can be read"
            raise UnreadableError(sequence, why, error.size)

    def _damage_at(self, cursor: Cursor) -> DamagedReplyError | ReplyTooLargeError | None:
        for _ in range(_DAMAGE_TRIES):
            try:
                self.read(cursor.text, 1)
                return None
            except ReplyTooLargeError as error:
                return error
            except DamagedReplyError as error:
                damage = error
        return damage

    def continues_record(self, page: Page) -> bool:
        """Whether the next reply begins with more rows of this page's last record."""
        ahead = self._peek(Cursor(page.next_cursor, None))
        return bool(ahead and ahead.sequences[0] == page.sequences[-1])

    def read(self, cursor: str, limit: int = READ_LIMIT, sequence: int = 0) -> Page | None:
        """Returns an empty page only at the shard's end, and None past the end of a sealed shard.

        Empty pages are skipped while their cursor moves, unless one says that the shard has
        nothing from `sequence` on.
        """
        for _ in range(_MAX_EMPTY_PAGES):
            page = self._read_once(cursor, limit)
            if page is None or len(page) or page.next_cursor in ("", cursor):
                return page
            if page.latest_sequence is not None and page.latest_sequence < sequence:
                return page
            cursor = page.next_cursor
        raise TransientError(f"DataHub sent {_MAX_EMPTY_PAGES:,} empty pages of {self.name}.")

    def _read_once(self, cursor: str, limit: int) -> Page | None:
        while True:
            closed = self._states.closed(self._shard)
            budget, width = self._topic.budget, self._topic.layout.width
            wanted = sizes.page_bytes(budget, self._topic.protocol(self._shard))
            asked = max(min(limit, self._limit, wanted // (width * sizes.VALUE_BYTES)), 1)
            # A request has no limit in bytes, but a reply's size is known before it is downloaded.
            most = sizes.record_bytes(budget) if asked == 1 else 2 * wanted + _REPLY_SLACK
            try:
                page = self._topic.read(self._shard, cursor, asked, most)
            except ReplyTooLargeError as error:
                if asked == 1:
                    raise
                self._limit = asked * wanted // error.why.size
            except DamagedReplyError:
                # Ask for fewer records, in case a single one is the cause.
                if asked == 1:
                    raise
                self._limit = asked // 8
            except RefusedError as error:
                if error.code != SEALED:
                    raise
                self._states.explain(self._shard, error)
                # Only a read begun after the shard closed proves that nothing is left.
                if closed or not self._states.closed(self._shard):
                    return None
            else:
                if page and page.size:
                    self._limit = wanted * len(page) // page.size
                return page

    def _earliest(self) -> tuple[int | None, bool]:
        """The first sequence, if the service tells it, and whether that is certain."""
        cursor = self._cursor("OLDEST")
        page = self._peek(cursor)
        return (int(page.sequences[0]), True) if page else self._end_of_empty(cursor, page)

    def _end_of_empty(self, oldest: Cursor | None, page: Page | None) -> tuple[int | None, bool]:
        """Replies about an empty shard are undocumented, so use the first hint with a cursor."""
        cursor = oldest or self._cursor("LATEST")
        reported = cursor.sequence if cursor else None
        newest = page.latest_sequence if page is not None else None
        given = [hint for hint in (reported, newest) if hint is not None and hint >= 0]
        for hint in sorted({0, *given, *(hint + 1 for hint in given)}):
            if probe := self._cursor("SEQUENCE", Sequence=hint):
                arrived = self._peek(probe)
                return int(arrived.sequences[0]) if arrived else hint, True
        if newest is not None:
            return newest + 1, False
        # To guess too high would skip a record.
        return None if reported is None else max(reported, 0), False

    def _cursor(self, kind: str, **where: int) -> Cursor | None:
        closed = self._states.closed(self._shard)
        try:
            return retry_briefly(lambda: self._topic.cursor(self._shard, kind, **where))
        except RefusedError as error:
            if error.code not in INVALID_POSITION:
                raise
            if error.code == SEALED:
                self._states.explain(self._shard, error)
                if not closed and self._states.closed(self._shard):
                    return self._cursor(kind, **where)
            return None

    def _peek(self, cursor: Cursor | None, limit: int = 1) -> Page | None:
        try:
            return retry_briefly(lambda: self.read(cursor.text, limit)) if cursor else None
        except RefusedError as error:
            if error.code not in INVALID_POSITION:
                raise
            # The record has expired since the cursor was made.
            raise TransientError(str(error)) from None

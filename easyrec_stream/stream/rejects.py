"""What happens to dropped rows: dead letters, warnings, and stopping when too many are bad."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from easyrec_stream.columns.arrays import Bools, Int64s
from easyrec_stream.errors import BadRecordError
from easyrec_stream.features.negatives import LabelClass
from easyrec_stream.positions.position import Position
from easyrec_stream.rows.verdicts import DOWN_SAMPLED, Verdict
from easyrec_stream.stream.dead_letters import DeadLetters, as_json
from easyrec_stream.stream.reject_limit import RECENT_ROWS, LimitError, RejectedRow, RejectLimit

log = logging.getLogger(__name__)

_LOG_FIRST = 5
_LOG_EVERY_SECS = 30.0
_NEARLY_ALL = 0.99
#: Filters that drop fewer rows than this get no warning.
_MIN_FILTERED = 30


@dataclass(frozen=True)
class Reject:
    shard: str
    sequence: int
    row: int
    verdict: Verdict
    #: Returns the row's content. It is lazy, since wide rows as Python values take much memory.
    content: Callable[[], Any]
    #: Its index in the chunk.
    at: int

    def letter(self) -> tuple[int, int, dict[str, Any]]:
        about = {"field": self.verdict.field, "reason": self.verdict.reason}
        return self.sequence, self.row, about | {"content": self.content()}

    def __str__(self) -> str:
        content = self.content()
        if isinstance(content, dict):
            named = {name.lower(): value for name, value in content.items()}
            content = named.get((self.verdict.field or "").lower(), content)
        shown = repr(as_json(content))
        shown = shown if len(shown) <= 200 else shown[:200] + "..."
        where = f"shard {self.shard}, sequence {self.sequence}"
        advice = f". {self.verdict.advice.removesuffix('.')}" if self.verdict.advice else ""
        return f"{where}: {self.verdict}: {shown}{advice}"


class RejectPolicy:
    """Logs rejects, writes dead letters, and stops the read at `max_bad_record_ratio`."""

    def __init__(
        self,
        max_ratio: float,
        known_bad: Iterable[str],
        check_mode: bool,
        letters: DeadLetters | None,
    ) -> None:
        #: Rows seen in this run.
        self.rows = 0
        self._max_ratio = max_ratio
        self._limit = RejectLimit(max_ratio, known_bad)
        self._check_mode = check_mode
        self._letters = letters
        self._rejected = self._logged = 0
        self._logged_at = -math.inf
        self._filtered: Counter[str] = Counter()
        self._filter_rows = 0
        self._warned_of_filters = False
        self._last: Reject | None = None

    def add_shard(self, shard: str, position: Position, repeatable: bool) -> None:
        self._limit.add_earlier(position.counts)
        if self._letters:
            self._letters.starts[shard] = 0 if repeatable else position.sequence

    def has_earlier_letters(self, shard: str) -> bool:
        return self._letters is not None and self._letters.has_earlier(shard)

    def accept(self, shard: str, sequences: Int64s, rows: Int64s) -> None:
        """Notes rows that this run has not rejected, to clear dead letters of earlier runs."""
        if self._letters:
            self._letters.accept(shard, sequences, rows)

    def see(
        self,
        rows: int,
        rejects: list[Reject],
        filtered: dict[str, int],
        classes: Mapping[LabelClass, Bools],
    ) -> None:
        """Notes a chunk. Raises before a position covers it, so that a restart reads it again."""
        self.rows += rows
        if rejects:
            self._reject(rejects)
        places = [RejectedRow(r.at, r.verdict, r.shard, r.sequence) for r in rejects]
        try:
            self._limit.see(rows, places, classes)
        except LimitError as error:
            raise self._too_many(error) from None
        self._filter_rows += rows
        self._filtered.update(filtered)
        if self._filter_rows >= RECENT_ROWS:
            self._check_filters()

    def finish(self, kept_any: bool) -> None:
        """Makes the last checks at the end of a bounded read."""
        if self._filter_rows == self.rows:  # Otherwise `see` has checked them.
            self._check_filters()
        if self._rejected > self._logged:
            log.warning("%d of %d rows were rejected in this run.", self._rejected, self.rows)
        if self._rejected and not kept_any and self._max_ratio < 1:
            raise BadRecordError(
                f"No row could be used: {self._rejected:,} of {self.rows:,} were rejected. The "
                f"last was {self._last}. Check input_fields and separator against the data."
            )
        try:
            self._limit.finish()
        except LimitError as error:
            raise self._too_many(error) from None

    def _reject(self, rejects: list[Reject]) -> None:
        if self._letters:
            kept = rejects[:1] if self._check_mode else rejects
            self._letters.write(kept[0].shard, (reject.letter() for reject in kept))
        if self._check_mode:
            raise BadRecordError(f"Check mode stops at the first bad record, at {rejects[0]}")
        self._rejected += len(rejects)
        self._last = rejects[-1]
        now = time.monotonic()
        for reject in rejects[:_LOG_FIRST]:
            if self._logged < _LOG_FIRST or now - self._logged_at >= _LOG_EVERY_SECS:
                self._logged += 1
                self._logged_at = now
                log.warning("Rejected %s (%d so far in this run)", reject, self._rejected)

    def _too_many(self, error: LimitError) -> BadRecordError:
        if not error.rows:
            return BadRecordError(
                f"{error}, in earlier runs. Fix the data or the config and start with another "
                "model_dir, or set max_bad_record_ratio: 1 to accept that."
            )
        kept = f" They are in {self._letters.path}." if self._letters else ""
        return BadRecordError(
            f"{error}. The last reject was {self._last}.{kept} Fix the data or the config. Or, to "
            "go on past these records and keep the limit for the rest, add "
            + self._limit.flag_to_pass(error.rows)
        )

    def _check_filters(self) -> None:
        del self._filtered[DOWN_SAMPLED.reason]  # The user chose that share.
        dropped = self._filtered.total()
        nearly_all = dropped >= max(_NEARLY_ALL * self._filter_rows, _MIN_FILTERED)
        if nearly_all and not self._warned_of_filters:
            rule, count = self._filtered.most_common(1)[0]
            log.warning(
                "Filters dropped %d of the last %d rows; %r alone dropped %d. Check that rule.",
                dropped,
                self._filter_rows,
                rule,
                count,
            )
        self._warned_of_filters = self._warned_of_filters or nearly_all
        self._filtered.clear()
        self._filter_rows = 0

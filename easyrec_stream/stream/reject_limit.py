"""Stops a read in which too many rows, or too many of a label's positives, are rejected."""

import json
import re
import shlex
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from easyrec_stream.columns.arrays import Bools
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.negatives import LabelClass
from easyrec_stream.positions.position import Counts
from easyrec_stream.rows.verdicts import Verdict

#: The rejected share is measured over this many recent rows, and over at least MIN_ROWS,
#: so that one bad record among the first few does not stop a job.
RECENT_ROWS = 10_000
MIN_ROWS = 1000
#: A bounded read fails if more than this share was rejected, however few rows it had.
_MAX_SHARE = 0.5
#: Rejected rows whose label cannot be read may be the positives. When they come with no valid
#: positive between them, their share is measured over this many rows.
_ROWS_WITHOUT_POSITIVE = 100_000
#: Bounds the memory for a label whose text is different in every row.
_MAX_CLASSES = 1000
#: Bad records may continue past the one that stopped the job, so the suggested range is longer.
_MARGIN_RECORDS = 1000
_STRETCH = re.compile(r"(.+):(\d{1,19})-(\d{1,19})", re.DOTALL)


class RejectedRow(NamedTuple):
    #: Its index in the chunk.
    at: int
    verdict: Verdict
    shard: str
    sequence: int

    def lacks(self, label: str) -> bool:
        """A verdict without a field rejects the whole row, so its label was not read either."""
        return self.verdict.field in (None, label)


class LimitError(Exception):
    """Says which limit was passed. `RejectPolicy` adds an example and what to do."""

    def __init__(self, finding: str, rows: Iterable[RejectedRow]) -> None:
        self.rows = list(rows)
        common = Counter(row.verdict for row in self.rows).most_common(3)
        reasons = ", ".join(f"{count:,} x {verdict}" for verdict, count in common)
        super().__init__(f"{finding}: {reasons}" if reasons else finding)


class _RecentRejects:
    """The recent rejects among the rows of one kind."""

    def __init__(self, kind: str, max_ratio: float) -> None:
        self.kind, self._max_ratio = kind, max_ratio
        #: Both count this run only.
        self.rows = self.rejected = 0
        #: The rejects among the RECENT_ROWS rows that end with the last, each with its place.
        self._recent: deque[tuple[int, RejectedRow]] = deque()

    def add(self, size: int, rejects: Iterable[tuple[int, RejectedRow]], earlier: int) -> None:
        """Each reject comes with its place among these `size` rows."""
        first, rejected_before = self.rows, self.rejected
        self.rows += size
        rows = min(earlier + self.rows, RECENT_ROWS)
        for place, row in rejects:
            while self._recent and self._recent[0][0] <= first + place - RECENT_ROWS:
                self._check(rows)  # A chunk may have more than RECENT_ROWS rows.
                self._recent.popleft()
            self._recent.append((first + place, row))
            self.rejected += 1
        if self.rejected > rejected_before:
            self._check(rows)

    def error(self, finding: str) -> LimitError:
        return LimitError(finding, (row for _, row in self._recent))

    def _check(self, rows: int) -> None:
        if len(self._recent) > self._max_ratio * max(rows, MIN_ROWS):
            raise self.error(
                f"{len(self._recent):,} of the last {rows:,} {self.kind} were rejected, more "
                f"than max_bad_record_ratio ({self._max_ratio:g}) allows"
            )


class RejectLimit:
    """Enforces `max_bad_record_ratio` on all rows, and separately on each label's positives."""

    def __init__(self, max_ratio: float, known_bad: Iterable[str]) -> None:
        self._max_ratio = max_ratio
        self._known_bad = [parse_stretch(text) for text in known_bad]
        self._all = _RecentRejects("rows", max_ratio)
        self._classes: dict[LabelClass, _RecentRejects] = {}
        #: By label, the rejects since its last valid positive in which it could not be read.
        self._unlabelled: dict[str, list[RejectedRow]] = defaultdict(list)
        self._with_positives: set[str] = set()
        self._earlier_good = self._earlier_rejected = 0

    def add_earlier(self, counts: Counts) -> None:
        """Counts earlier runs too, so that a restart is judged like an uninterrupted run."""
        self._earlier_good += counts.trained + sum(counts.filtered.values())
        if not self._known_bad:  # A position does not say which of its rejects were known.
            self._earlier_rejected += sum(counts.rejected.values())

    def see(
        self, size: int, rejects: list[RejectedRow], classes: Mapping[LabelClass, Bools]
    ) -> None:
        """Counts a chunk of `size` rows. `classes` marks the rows of each."""
        if self._max_ratio >= 1:
            return
        counted = [row for row in rejects if not self._is_known(row)]
        self._all.add(size, ((row.at, row) for row in counted), self._earlier_good)
        with_valid_positive = {
            each.label
            for each, flags in classes.items()
            if self._add_class(each, flags, rejects, counted)
        }
        self._with_positives |= with_valid_positive
        for label in {each.label for each in classes}:
            if label in with_valid_positive:
                self._unlabelled[label].clear()
                continue
            positive = classes.get(LabelClass(label), np.zeros(size, np.bool_))
            self._unlabelled[label] += [r for r in counted if r.lacks(label) and not positive[r.at]]
            self._check_unlabelled(label, _ROWS_WITHOUT_POSITIVE)

    def finish(self) -> None:
        """Checks at the end of a bounded read, which may be too short to reach the usual limit."""
        max_share = max(_MAX_SHARE, self._max_ratio)
        rejected = self._all.rejected + self._earlier_rejected
        rows = self._all.rows + self._earlier_good + self._earlier_rejected
        if rejected > max_share * rows:
            raise self._all.error(f"{rejected:,} of all {rows:,} rows were rejected")
        if self._earlier_good:
            return
        for each, window in self._classes.items():
            # A class of a user's function may hold nothing but one malformed row.
            if window.rejected > max(max_share * window.rows, 1 if each.values else 0):
                raise window.error(
                    f"{window.rejected:,} of all {window.rows:,} {window.kind} were rejected"
                )
        for label in self._unlabelled.keys() - self._with_positives:
            self._check_unlabelled(label, MIN_ROWS)

    def flag_to_pass(self, rows: Iterable[RejectedRow]) -> str:
        """The command-line flag that adds these rows' ranges to `known_bad_records`."""
        found: dict[str, range] = {}
        for _, _, shard, sequence in rows:
            known = found.get(shard, range(sequence, sequence))
            stop = max(known.stop, sequence + _MARGIN_RECORDS + 1)
            found[shard] = range(min(known.start, sequence), stop)
        texts = [f"{shard}:{s[0]}-{s[-1]}" for shard, s in [*self._known_bad, *found.items()]]
        value = json.dumps(texts, ensure_ascii=False)
        return f"--data_config.known_bad_records={shlex.quote(value)}"

    def _is_known(self, row: RejectedRow) -> bool:
        return any(row.shard == shard and row.sequence in s for shard, s in self._known_bad)

    def _add_class(
        self, kind: LabelClass, flags: Bools, rejects: list[RejectedRow], counted: list[RejectedRow]
    ) -> bool:
        """Counts the flagged rows, and says whether there was a valid positive among them."""
        if kind not in self._classes:
            if kind.values and len(self._classes) >= _MAX_CLASSES:
                return True
            self._classes[kind] = _RecentRejects(str(kind), self._max_ratio)
        if kind.values and (unread := [row.at for row in rejects if row.lacks(kind.label)]):
            flags = flags & ~np.isin(np.arange(len(flags)), unread)
        window, own = self._classes[kind], [row for row in counted if flags[row.at]]
        places = np.cumsum(flags)[[row.at for row in own]].tolist() if own else []
        count = int(np.count_nonzero(flags))
        # Positions do not count positives, so earlier runs are taken to have had their share of
        # this run's valid rows.
        valid = window.rows + count - window.rejected - len(own)
        earlier = self._earlier_good * (valid + 1) // (self._all.rows - self._all.rejected + 1)
        window.add(count, zip(places, own, strict=True), earlier)
        # Of a user's classes, the one that has most of the rows is taken for the negatives.
        return count > len(own) and not (kind.values and 2 * window.rows > self._all.rows)

    def _check_unlabelled(self, label: str, rows: int) -> None:
        if len(rejects := self._unlabelled[label]) > self._max_ratio * rows:
            raise LimitError(
                f"{len(rejects):,} rows were rejected before their {label!r} could be read, with "
                "no valid positive between them. They may be the positives, and are more than "
                f"max_bad_record_ratio ({self._max_ratio:g}) allows",
                rejects,
            )


def parse_stretch(text: str) -> tuple[str, range]:
    """An entry of `known_bad_records`, as a shard and its sequences."""
    match = _STRETCH.fullmatch(text)
    if not match or int(match[2]) > int(match[3]):
        raise ConfigError(
            f"known_bad_records has {text!r}. Give a shard with its first and last sequence, "
            'as in "3:20000-21000".'
        )
    return match[1], range(int(match[2]), int(match[3]) + 1)

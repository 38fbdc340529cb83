"""Stops training if a feature loses most of its ids, as when they are beyond `num_buckets`."""

from collections.abc import Mapping
from dataclasses import dataclass

from easyrec_stream.errors import BadRecordError
from easyrec_stream.features.checks import IdCounts, IdLimit
from easyrec_stream.stream.reject_limit import MIN_ROWS, RECENT_ROWS

#: Up to this many lost ids are never an error.
_FEW_IDS = 10


@dataclass
class _RecentIds:
    """Sums in which older rows fade, so that they cover about RECENT_ROWS rows."""

    rows: float = 0
    ids: float = 0
    beyond: float = 0


class IdRangeLimit:
    def __init__(self, max_bad_ratio: float) -> None:
        self._max_bad_ratio = max_bad_ratio
        self._recent: dict[IdLimit, _RecentIds] = {}

    def see(self, rows: int, id_counts: Mapping[IdLimit, IdCounts]) -> None:
        """Counts a chunk's ids. It raises before any position covers the chunk."""
        for limit, counts in id_counts.items():
            recent = self._recent.setdefault(limit, _RecentIds())
            kept = min(max(RECENT_ROWS - rows, 0) / max(recent.rows, 1), 1)
            recent.rows = recent.rows * kept + rows
            recent.ids = recent.ids * kept + int(counts.ids.sum())
            recent.beyond = recent.beyond * kept + int(counts.beyond.sum())
            if recent.rows >= MIN_ROWS:
                self._check(limit, recent)

    def finish(self) -> None:
        """Checks at the end of a bounded read, which may have had too few rows for `see`."""
        for limit, recent in self._recent.items():
            self._check(limit, recent)

    def _check(self, limit: IdLimit, recent: _RecentIds) -> None:
        if recent.beyond > max(max(limit.max_share, self._max_bad_ratio) * recent.ids, _FEW_IDS):
            raise BadRecordError(
                f"In the last {recent.rows:,.0f} rows, {recent.beyond / recent.ids:.0%} of the ids "
                f"of feature {limit.name!r} {limit.problem}"
            )

"""A worker's metrics at one moment: what every display shows, and what each metric means."""

import math
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from easyrec_stream.positions.offsets import Offset
from easyrec_stream.positions.position import Counts, Position
from easyrec_stream.stream.progress import ShardProgress

if TYPE_CHECKING:
    from easyrec_stream.run.session import Session

#: A worker's or a shard's metrics, as JSON. The keys are public: `status --json` prints them.
LiveMetrics = dict[str, Any]

#: Only this many shards are listed, those that lag most. A worker's totals cover them all.
MAX_SHARDS = 128
#: Where time goes. Each has a metric named <region>_secs.
REGIONS = ("fetch", "decode", "wait", "step", "checkpoint", "monitor")
#: Events whose age is shown. A worker reports the time of the last one as last_<event>_ms.
EVENTS = ("step", "checkpoint", "export")
# Retries come at least every 10 s while a source is down.
_OUTAGE_SECS = 30


class MetricSpec(NamedTuple):
    unit: str
    meaning: str
    #: It only rises within a run.
    counter: bool = False


SHARD_METRICS = {
    "lag_records": MetricSpec("records", "Lag from the trained position to the end"),
    "lag_secs": MetricSpec("s", "Lag from the trained position to the newest record"),
    "retention_left_secs": MetricSpec("s", "Time until the oldest untrained record expires"),
    "rows_read": MetricSpec("rows", "Read in this run, read-ahead included", True),
    "trained": MetricSpec("rows", "Trained on, over all runs", True),
    "filtered": MetricSpec("rows", "Filtered, over all runs", True),
    "rejected": MetricSpec("rows", "Rejected, over all runs", True),
    "expired": MetricSpec("records", "Expired unread, over all runs", True),
    "skipped": MetricSpec("rows", "Skipped as damaged or by a seek, over all runs", True),
    "damaged_stretches": MetricSpec("stretches", "Skipped damage with an unknown row count", True),
    "damaged_bytes": MetricSpec("bytes", "The size of those stretches", True),
    "retries": MetricSpec("requests", "Retried in this run", True),
    "fetch_secs": MetricSpec("s", "Spent in the reader, summed over threads", True),
    "decode_secs": MetricSpec("s", "Spent parsing and checking, summed over threads", True),
}
WORKER_METRICS = SHARD_METRICS | {
    "step": MetricSpec("steps", "The training step"),
    "rows": MetricSpec("rows", "Trained on in this run", True),
    "rows_per_sec": MetricSpec("rows/s", "Throughput over about the last ten seconds"),
    "wait_share": MetricSpec("ratio", "The share of recent time that training waited for input"),
    "wait_secs": MetricSpec("s", "Spent waiting for input", True),
    "step_secs": MetricSpec("s", "Spent in training steps", True),
    "checkpoint_secs": MetricSpec(
        "s", "Spent waiting for checkpoints to be copied or written", True
    ),
    "monitor_secs": MetricSpec("s", "Spent on monitoring", True),
    "auc": MetricSpec("ratio", "Progressive AUC of recent rows"),
    "loss": MetricSpec("loss/row", "Progressive loss of recent rows; log loss for classification"),
    "calibration": MetricSpec("ratio", "Predicted over actual positives in recent rows"),
    "drift_psi": MetricSpec("PSI", "The highest PSI of any feature in the last window"),
    "unhealthy_checkpoints": MetricSpec("checkpoints", "Saved unhealthy in this run", True),
    "gate_misses": MetricSpec("checkpoints", "Held back by the export gate in this run", True),
    "monitor_faults": MetricSpec("faults", "Times that monitoring itself has failed", True),
}
TABLE_METRICS = {
    "live": MetricSpec("ids", "Ids that have a row in the dynamic table"),
    "admitted": MetricSpec("ids", "Ids admitted, over all runs"),
    "evicted": MetricSpec("ids", "Ids evicted, over all runs"),
    "evicted_at_capacity": MetricSpec(
        "ids", "Those of the evicted ids that max_capacity forced out"
    ),
}


class Meter:
    """Gathers a worker's `LiveMetrics` from its trainer and its input."""

    def __init__(self, session: "Session") -> None:
        #: Rows that this worker has trained on in this run. The caller adds to it.
        self.rows = 0
        self._session = session
        self._history = [(time.monotonic(), 0, session.wait_secs)]
        self._offset, self._retries, self._retried_at = Offset(), 0.0, -math.inf
        self._stuck_since: float | None = None

    def read(self) -> LiveMetrics:
        session, now = self._session, time.time()
        positions, progress = session.offset.positions, session.source.progress()
        shards = {
            name: _shard(position, progress.get(name), session.source.retention_secs, now)
            for name, position in positions.items()
        }
        shown = list(shards)
        if len(shown) > MAX_SHARDS:
            shown.sort(key=lambda name: (positions[name].closed, *lag_order(shards[name])))
        metrics, saver = session.metrics, session.saver
        recent = metrics.summary() if metrics else {}
        totals = _totals(list(shards.values()))
        return {
            "worker": session.task_index,
            "time_ms": round(now * 1000),
            "step": session.step,
            "rows": self.rows,
            **self._rates(),
            "auc": recent.get("recent_auc"),
            "loss": recent.get("recent_loss"),
            "calibration": metrics.calibration() if metrics else None,
            **totals,
            "stuck_since_ms": self._stuck_since_ms(totals, now),
            "writing_since_ms": saver.writing_since_ms if saver.is_writing else None,
            **Counts.total(positions.values()).as_dict(),
            "wait_secs": session.wait_secs,
            "step_secs": session.step_secs,
            "checkpoint_secs": saver.wait_secs,
            "unhealthy_checkpoints": session.unhealthy_checkpoints,
            "gate_misses": session.gate_misses,
            "tables": session.count_ids(),
            "shards": {name: shards[name] for name in shown[:MAX_SHARDS]},
        }

    def _stuck_since_ms(self, totals: dict[str, Any], now: float) -> int | None:
        """Since when the position stands still, though records wait or the source is failing."""
        if totals["retries"] > self._retries:
            self._retries, self._retried_at = totals["retries"], now
        should_move = totals["lag_records"] or now - self._retried_at < _OUTAGE_SECS
        if self._session.offset != self._offset or not should_move:
            self._offset, self._stuck_since = self._session.offset, None
            return None
        self._stuck_since = self._stuck_since or now
        # Rows may wait this long for a batch to fill.
        is_overdue = now - self._stuck_since > self._session.config.data_config.flush_secs
        return round(self._stuck_since * 1000) if is_overdue else None

    def _rates(self) -> dict[str, float]:
        """Throughput and the share of time spent waiting, over about the last ten seconds."""
        now, waited = time.monotonic(), self._session.wait_secs
        while len(self._history) > 1 and now - self._history[1][0] >= 10:
            del self._history[0]
        then, rows, wait_secs = self._history[0]
        self._history.append((now, self.rows, waited))
        secs = max(now - then, 1e-9)
        share = min((waited - wait_secs) / secs, 1.0)
        return {"rows_per_sec": (self.rows - rows) / secs, "wait_share": share}


def metric_values(source: LiveMetrics, known: dict[str, MetricSpec]) -> dict[str, float | None]:
    """A worker's or shard's metrics as numbers, with counts by reason summed."""
    values = {name: source[name] for name in known}
    return {k: sum(v.values()) if isinstance(v, dict) else v for k, v in values.items()}


def id_count_rows(tables: dict[str, dict[str, int]]) -> list[list[str]]:
    """A heading, and a row of text for each dynamic table."""
    rows = [[name, *(f"{ids[key]:,}" for key in TABLE_METRICS)] for name, ids in tables.items()]
    return [["table", *(key.replace("_", " ") for key in TABLE_METRICS)], *rows]


def lag_order(shard: LiveMetrics) -> tuple[float, float, float]:
    """Sorts the shard that is furthest behind first."""
    return -(shard["lag_secs"] or 0), -(shard["lag_records"] or 0), -shard["rows_read"]


def _shard(
    position: Position, progress: ShardProgress | None, retention: float | None, now: float
) -> LiveMetrics:
    progress = (progress or ShardProgress(None, None, 0, 0)).at(position)
    left = None
    if retention is not None and progress.lag_records == 0:
        left = retention
    elif retention is not None and position.time_ms:
        left = min(max(retention - (now - position.time_ms / 1000), 0.0), retention)
    return {
        "lag_records": progress.lag_records,
        "lag_secs": progress.lag_secs,
        "retention_left_secs": left,
        "rows_read": progress.rows_read,
        **position.counts.as_dict(),
        "retries": progress.retries,
        "fetch_secs": progress.fetch_secs,
        "decode_secs": progress.decode_secs,
    }


def _totals(shards: list[LiveMetrics]) -> dict[str, float | None]:
    joins: dict[str, Any] = {"lag_records": sum, "lag_secs": max, "retention_left_secs": min}
    totals = {}
    for name, join in joins.items():
        known = [shard[name] for shard in shards if shard[name] is not None]
        totals[name] = join(known) if known else None
    summed = ("rows_read", "retries", "fetch_secs", "decode_secs")
    return totals | {name: sum(shard[name] for shard in shards) for name in summed}

"""Logs the progress of our own trainer: its steps, speed, lag, loss and AUC."""

import logging
import time

import numpy as np

from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.run.session import Observer, Session
from easyrec_stream.stream.batch import Batch

log = logging.getLogger(__name__)

_PROGRESS_SECS = 5
_IDLE_SECS = 60


class Console(Observer):
    def on_start(self, session: Session) -> None:
        train = session.config.train_config
        self._every = train.log_step_count_steps if train.HasField("log_step_count_steps") else 0
        self._label_warning_due = bool(session.metrics and session.metrics.classification)
        self._has_noted_repeats = False
        self._last_step_time = time.monotonic()
        self._begin_line()

    def on_step(self, session: Session, batch: Batch | None, scores: Scores | None) -> None:
        assert scores is not None and session.metrics is not None
        self._last_step_time = time.monotonic()
        self._rows += len(scores.weights)
        self._loss_sums += session.metrics.loss_of(scores)
        if scores.repeated is not None and not self._has_noted_repeats:
            self._has_noted_repeats = True
            log.info(
                "Rows are being trained on again, as in a later epoch. The progressive AUC and "
                "loss leave those out; score held-out rows with 'easyrec-stream evaluate'."
            )
        if self._label_warning_due and not 0 <= scores.labels.min() <= scores.labels.max() <= 1:
            self._label_warning_due = False
            log.warning(
                "Labels run from %g to %g, but classification needs them between 0 and 1. Map or "
                "filter them, or set loss_type: L2_LOSS.",
                scores.labels.min(),
                scores.labels.max(),
            )
        if session.step % self._every == 0 if self._every else self._age() >= _PROGRESS_SECS:
            self._progress(session)

    def on_idle(self, session: Session) -> None:
        if self._rows and time.monotonic() - self._last_step_time >= _PROGRESS_SECS:
            self._progress(session)
        elif not self._rows and self._age() >= _IDLE_SECS:
            log.info(
                "step %d  no rows for %.0f s", session.step, time.monotonic() - self._last_step_time
            )
            self._begin_line()

    def on_end(self, session: Session, error: BaseException | None) -> None:
        if self._rows:
            self._progress(session)

    def _progress(self, session: Session) -> None:
        assert session.metrics is not None
        summary = session.metrics.summary()
        secs = max(self._last_step_time - self._line_time, 1e-9)
        parts = [
            f"step {session.step}",
            f"rows {session.rows:,}",
            f"{self._rows / secs:,.0f} rows/s",
            f"lag {_lag(session)}",
        ]
        loss, amount = self._loss_sums
        if amount:
            parts.append(f"loss {loss / amount:.4f}")
        if summary["auc"] is not None:
            parts.append(f"auc {summary['auc']:.4f}")
        if summary["recent_auc"] not in (None, summary["auc"]):
            parts.append(f"(recent {summary['recent_auc']:.4f})")
        log.info("%s", "  ".join(parts))
        self._begin_line()

    def _begin_line(self) -> None:
        self._line_time = time.monotonic()
        self._rows = 0
        self._loss_sums = np.zeros(2)

    def _age(self) -> float:
        return time.monotonic() - self._line_time


def _lag(session: Session) -> str:
    """How far this worker's shards are behind, in total records and in the worst one's seconds."""
    trained = session.offset.positions
    shards = [
        s.at(trained[name]) for name, s in session.source.progress().items() if name in trained
    ]
    records = [shard.lag_records for shard in shards if shard.lag_records is not None]
    secs = [shard.lag_secs for shard in shards if shard.lag_secs is not None]
    parts = [f"{sum(records):,} records"] if records else []
    parts += [f"{max(secs):,.0f} s"] if secs else []
    return ", ".join(parts) or "unknown"

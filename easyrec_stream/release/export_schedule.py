"""Exports and deltas during training.

Only checkpoints are exported, so a restarted job is never behind the model that is being served.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import cast

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import Verdict
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.metrics.recent import MAX_ROWS
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release import gate, sanity
from easyrec_stream.release.export import (
    default_export_dir,
    exporter_type,
    publish_delta,
    publish_model,
    publishes_deltas,
)
from easyrec_stream.release.model import DeltaModel, Model
from easyrec_stream.release.recent_rows import UNREADABLE, RecentBatches
from easyrec_stream.run.deltas import find_damage
from easyrec_stream.run.export_folders import has_weights_of, is_export_of, served
from easyrec_stream.run.session import Observer, Session
from easyrec_stream.run.stopping import delta_intervals
from easyrec_stream.stream.batch import Batch

log = logging.getLogger(__name__)

#: How long a checkpoint waits for the gate's `max_rows`, before `min_rows` are enough.
_PATIENCE_SECS = 30
#: How many checkpoints the end of a run goes back, to find one that can be judged.
_FALLBACKS = 10
#: How many exports are kept of those made at intervals, unless `exports_to_keep` is set.
_DEFAULT_KEEP = 5
#: A run that has trained on fewer rows reads rows from the source for the sanity check.
_ENOUGH_ROWS = 1000


def _advice(checkpoint: Checkpoint, usual: str) -> str:
    """The usual advice names the `export` command, which cannot build a PyTorch model."""
    if not storage.exists(checkpoint.torch_path):
        return usual
    return (
        "If the rows were bad, go back with 'easyrec-stream rollback'. To publish it unchecked, "
        "move any earlier exports out of their folder, and run the script once with "
        f"train_config.num_steps: {checkpoint.step} and no gate."
    )


def _hold_back(session: Session, reason: str) -> None:
    session.held_back = reason
    log.warning("%s", reason)


class Exporter(Observer):
    """Exports the model being trained while it equals the latest checkpoint."""

    def __init__(self, config: EasyRecConfig, get_model: Callable[[], Model]) -> None:
        settings = config.export_config
        self._get_model = get_model
        self._folder = default_export_dir(config, config.model_dir)
        self._at_intervals = exporter_type(config) != "final"
        self._interval_secs = settings.export_interval_secs
        self._keep = _DEFAULT_KEEP if self._at_intervals else 0
        if settings.HasField("exports_to_keep"):
            self._keep = settings.exports_to_keep
        #: The checkpoint that was last exported or refused.
        self._decided: Checkpoint | None = None
        self._exported_time = 0.0
        self._has_deltas = publishes_deltas(config)
        #: This run's last export, and when it was made. An earlier run's takes no deltas, because
        #: its features or its model's code may have been different.
        self._base, self._base_time = "", 0.0
        #: The checkpoint being served with its verdict, and when its deltas were known to be valid.
        self._served: tuple[Checkpoint, Verdict | None] | None = None
        self._verified_time = 0.0
        self._recent = RecentBatches(MAX_ROWS)

    def on_start(self, session: Session) -> None:
        if not session.is_chief:
            session.timer.leave_deltas_to_chief()
            return
        self._get_model().prepare_export()
        if found := served(self._folder):
            self._exported_time = found[1]["time_ms"] / 1000
            if session.checkpoint and is_export_of(found[1], session.checkpoint):
                self._decided = session.checkpoint
                self._served = session.checkpoint, found[1].get("gate")
                self._repair_deltas()

    def on_step(self, session: Session, batch: Batch | None, scores: Scores | None) -> None:
        if session.is_chief and batch is not None:
            self._recent.add(batch)

    def needs_saved_weights(self, session: Session) -> bool:
        # Waiting for the write costs less time and memory than loading the checkpoint again.
        return self._is_due()

    def on_checkpoint(self, session: Session, checkpoint: Checkpoint, offset: Offset) -> None:
        self.on_idle(session)
        session.timer.leave_time_to_train()

    def on_idle(self, session: Session) -> None:
        # This also exports a checkpoint that was saved too early, if no rows have followed it.
        if session.is_chief and not session.saver.is_saving and self._is_due():
            self._export_live(session)
            self._repair_deltas()

    def on_end(self, session: Session, error: BaseException | None) -> None:
        if session.is_chief and error is None:
            self._export_live(session)

    def _is_due(self) -> bool:
        return self._has_deltas or (self._at_intervals and self._has_waited(self._exported_time))

    def _has_waited(self, since: float, intervals: int = 1) -> bool:
        return abs(time.time() - since) >= intervals * self._interval_secs

    def _repair_deltas(self) -> None:
        """No export comes to replace a damaged delta while the stream is idle or held back."""
        if not (self._has_deltas and self._served and self._has_waited(self._verified_time, 2)):
            return
        (checkpoint, verdict), found = self._served, served(self._folder)
        if found and (damage := find_damage(found[0])) and checkpoint.exists():
            log.warning("%s Step %d is exported whole.", damage, checkpoint.step)
            with self._get_model().spare() as model:
                model.load(checkpoint)
                self._export_whole(model, checkpoint, verdict)
        self._verified_time = time.time()

    def _export_live(self, session: Session) -> None:
        checkpoint, model = session.checkpoint, self._get_model()
        if not (
            checkpoint
            and checkpoint.step == session.step
            and self._is_candidate(session, checkpoint)
        ):
            return
        tables = self._recent.tables() if self._recent.rows >= _ENOUGH_ROWS else None
        problem = sanity.find_problem(session.config, model, checkpoint, self._folder, tables)
        session.gate_misses += sanity.record_verdict(checkpoint, problem)
        if problem:
            advice = _advice(checkpoint, sanity.ADVICE)
            _hold_back(session, f"Step {session.step} is not exported: {problem}. {advice}")
            self._decided, self._exported_time = checkpoint, time.time()
        else:
            self._publish(session, model, checkpoint)

    def _is_candidate(self, session: Session, checkpoint: Checkpoint) -> bool:
        if not checkpoint.step or self._is_decided(checkpoint):
            return False
        if checkpoint.health_problem():
            _hold_back(session, f"Step {checkpoint.step} is not exported, because it is unhealthy.")
            self._decided = checkpoint
        return checkpoint != self._decided

    def _is_decided(self, checkpoint: Checkpoint) -> bool:
        return self._decided is not None and has_weights_of(checkpoint, self._decided.name)

    def _publish(
        self, session: Session, model: Model, checkpoint: Checkpoint, verdict: Verdict | None = None
    ) -> None:
        session.held_back = delta = None
        if self._has_deltas and self._base and not self._has_waited(self._base_time):
            delta = publish_delta(cast(DeltaModel, model), checkpoint, self._base, verdict)
        if delta:
            log.info("Published step %d as a delta", checkpoint.step)
        else:
            self._export_whole(model, checkpoint, verdict)
        self._decided, self._exported_time = checkpoint, time.time()
        self._served = checkpoint, verdict

    def _export_whole(self, model: Model, checkpoint: Checkpoint, verdict: Verdict | None) -> None:
        self._base = publish_model(
            model, checkpoint, self._folder, self._keep, verdict, takes_deltas=self._has_deltas
        )
        self._base_time = self._verified_time = time.time()
        log.info("Exported step %d to %s", checkpoint.step, self._base)


class GatedExporter(Exporter):
    """A checkpoint that is due waits until enough rows have followed it, and is not pruned."""

    def __init__(self, config: EasyRecConfig, get_model: Callable[[], Model]) -> None:
        super().__init__(config, get_model)
        self._limits = config.export_config.gate
        delta_secs = delta_intervals(config.train_config).secs
        self._patience_secs = min(_PATIENCE_SECS, delta_secs or _PATIENCE_SECS)
        #: This run's checkpoints since the last verdict. An earlier run may have had another model.
        self._undecided: deque[Checkpoint] = deque(maxlen=_FALLBACKS)
        #: The session's rows when the latest checkpoint was taken.
        self._checkpoint_rows = 0
        #: The same for the checkpoint that waits, and when that was last tried.
        self._awaited_rows, self._tried_time = 0, 0.0
        #: Training has seen enough rows since then, but the gate could not read them.
        self._is_overdue = False

    def needs_saved_weights(self, session: Session) -> bool:
        return False

    def on_save(self, session: Session) -> None:
        self._checkpoint_rows = session.rows

    def on_checkpoint(self, session: Session, checkpoint: Checkpoint, offset: Offset) -> None:
        if not session.is_chief:
            return
        if checkpoint not in self._undecided:
            self._undecided.append(checkpoint)
        self.on_idle(session)

    def on_step(self, session: Session, batch: Batch | None, scores: Scores | None) -> None:
        self.on_idle(session)

    def on_idle(self, session: Session) -> None:
        # A save that is under way may prune the checkpoint that would be judged.
        if not session.is_chief or session.saver.is_saving:
            return
        if awaited := session.publisher.awaited:
            has_all = session.rows - self._awaited_rows >= self._limits.max_rows
            has_some = session.rows - self._awaited_rows >= self._limits.min_rows
            has_waited = time.monotonic() - self._tried_time >= self._patience_secs
            if (has_all and not self._is_overdue) or (has_some and has_waited):
                self._judge_or_wait(session, awaited)
        elif (
            self._is_due()
            and session.checkpoint
            and self._is_candidate(session, session.checkpoint)
        ):
            self._judge_or_wait(session, session.checkpoint)
        self._repair_deltas()

    def on_end(self, session: Session, error: BaseException | None) -> None:
        if not session.is_chief or error is not None or not session.checkpoint:
            return
        if self._is_decided(session.checkpoint):
            return
        waiting = [session.checkpoint, *reversed(self._undecided), session.publisher.awaited]
        for checkpoint in filter(None, dict.fromkeys(waiting)):
            if not (checkpoint.exists() and self._is_candidate(session, checkpoint)):
                continue
            try:
                self._judge(session, checkpoint)
                return
            except gate.TooFewRowsError as reason:
                if checkpoint == session.checkpoint:
                    advice = _advice(checkpoint, gate.TOO_FEW_ROWS_ADVICE)
                    log.warning("%s", text := f"{checkpoint} is not exported: {reason}. {advice}")
                    # With an interval, the next run judges it. A final export has no next chance.
                    if not self._at_intervals:
                        session.held_back = text
                        verdict = {"step": session.step, "problem": str(reason)}
                        session.gate_misses += checkpoint.record_gate(verdict)
                if str(reason).startswith(UNREADABLE):
                    return  # Each earlier checkpoint would wait for the same source.

    def _judge_or_wait(self, session: Session, checkpoint: Checkpoint) -> None:
        try:
            self._judge(session, checkpoint)
        except gate.TooFewRowsError as reason:
            self._is_overdue = session.publisher.awaited == checkpoint
            level = logging.WARNING if self._is_overdue else logging.INFO
            log.log(level, "%s waits for the gate: %s.", checkpoint, reason)
            session.publisher.awaited, self._tried_time = checkpoint, time.monotonic()
            if not self._is_overdue:
                self._awaited_rows = self._checkpoint_rows

    def _judge(self, session: Session, checkpoint: Checkpoint) -> None:
        tables = gate.rows_to_judge(session.config, checkpoint)
        with self._get_model().spare() as model:
            model.load(checkpoint)
            verdict = gate.judge(session.config, model, checkpoint, tables, self._folder)
            session.gate_misses += checkpoint.record_gate(verdict)
            self._decided, step = checkpoint, verdict["step"]
            session.publisher.awaited = None
            later = [each for each in self._undecided if (each.step or 0) > step]
            self._undecided = deque(later, _FALLBACKS)
            if verdict["problem"]:
                text = f"Step {step} fails the gate on {verdict['rows']} rows, and is not exported"
                advice = _advice(checkpoint, sanity.ADVICE)
                _hold_back(session, f"{text}: {verdict['problem']}. {advice}")
            elif verdict["not_best"]:
                log.info("Step %d is not exported: %s.", step, verdict["not_best"])
                self._exported_time, session.held_back = time.time(), None
            else:
                self._publish(session, model, checkpoint, verdict)
        session.timer.leave_time_to_train()

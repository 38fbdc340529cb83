"""Gives each checkpoint a verdict on its health, before any older one is pruned for it.

A model is healthy if it scores in inference mode as it does in training. Training normalises each
batch by itself, so its metrics look fine even after one huge value has ruined the moving averages
of batch normalisation, which only inference uses.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.metrics.recent import MAX_ROWS, AucEstimate, RecentScores
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.model import Floats, Model
from easyrec_stream.release.outliers import Outliers
from easyrec_stream.release.recent_rows import RecentBatches, rows_after
from easyrec_stream.release.sanity import auc_estimates, training_aucs
from easyrec_stream.run.session import Observer, Session, WriteWeights
from easyrec_stream.stream.batch import Batch

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 2048
#: With fewer rows, chance decides too much of the loss and of the scores' spread.
_ENOUGH_ROWS = 200
_NO_SPREAD = 1e-5


def require_trained(checkpoint: Checkpoint, advice: str) -> None:
    """`advice` ends the message."""
    if checkpoint.step == 0:
        raise TrainingError(
            f"{checkpoint} is of step 0, so it has trained on no rows; 'easyrec-stream status' "
            f"shows whether they were filtered or rejected. {advice}"
        )


def require_usable(checkpoint: Checkpoint, advice: str) -> None:
    """Raises if the checkpoint is untrained or unhealthy, so that its scores would be worthless."""
    require_trained(checkpoint, advice)
    if (health := checkpoint.verdict("health")) is None:
        log.info("The health of %s was not checked when it was saved.", checkpoint)
    elif health["problem"]:
        raise TrainingError(f"{checkpoint} is unhealthy: {health['problem']}. {advice}")


class Health(NamedTuple):
    problem: str | None
    #: The widest range of the middle half of a label's logits, or None if the rows do not tell.
    spread: float | None = None


def examine(model: Model, rows: pa.Table, trained: Sequence[Scores], before: Health) -> Health:
    """`trained` has the scores that training gave in the steps of `rows`, if they are known."""
    try:
        logits, targets, deviation, scale = model.inspect(rows)
    except TrainingError as error:
        return Health(f"it fails in inference mode: {error}")
    if not np.isfinite(logits).all():
        return Health("its scores are not finite in inference mode")

    # A young or small model may also give flat scores, or worse ones than in training. So those
    # signs count only if the moving variance is more than today's inputs can explain.
    spread = _spread(logits)
    if len(rows) < _ENOUGH_ROWS:
        is_ruined = deviation > 10 * scale and (before.problem or deviation > 1e6 * scale**2)
        return Health("its moving averages are ruined" if is_ruined else None, before.spread)
    if spread < _NO_SPREAD:
        has_varied = (before.spread or 0) > 0.01 and np.ptp(logits) < _NO_SPREAD < np.ptp(targets)
        if has_varied or deviation > 10 * scale:
            return Health("it gives nearly every row the same score", before.spread)
    if trained and deviation > 10 * scale:
        usual = np.concatenate([scores.logits for scores in trained])
        usual_loss = model.mean_loss(usual, np.concatenate([scores.labels for scores in trained]))
        loss, share = model.mean_loss(logits, targets), spread / max(_spread(usual), _NO_SPREAD)
        # Models multiply features, so a milder sign needs more than the square of their scale.
        if share < 0.1 or (deviation > 10 * scale**2 and (share < 0.7 or loss > 1.05 * usual_loss)):
            problem = (
                f"its moving averages are ruined: in inference mode its scores vary {share:.0%} "
                f"as much as in training, and its loss is {loss:.4g} against {usual_loss:.4g}"
            )
            return Health(problem, before.spread)
    if not trained and deviation > 1e3 * scale**2:
        return Health("its moving averages are ruined", before.spread)
    return Health(None, spread)


def _spread(logits: Floats) -> float:
    low, high = np.percentile(logits, [25, 75], axis=0)
    return float(np.max(high - low))


class HealthCheck(Observer):
    """The verdict also records the AUC of the last steps, for the sanity check of exports.

    Some adapters do not see the scores of training. With `for_exports`, the checkpoint then scores
    its latest rows itself.
    """

    def __init__(
        self, config: EasyRecConfig, get_model: Callable[[], Model], for_exports: bool
    ) -> None:
        self._get_model, self._outliers = get_model, Outliers(config)
        self.fields = self._outliers.fields
        #: Those of the steps that follow a checkpoint which is still being written.
        self._later_outliers = Outliers(config)
        #: This worker's last batches, and the scores of their steps.
        self._sample = RecentBatches(_SAMPLE_ROWS)
        self._sample_scores: deque[Scores] = deque()
        self._unscored = RecentBatches(MAX_ROWS) if for_exports else None
        self._scores = {"new_rows": RecentScores(), "all_rows": RecentScores()}
        #: The AUCs of the checkpoint that this run began with.
        self._earlier_aucs: dict[str, dict[str, AucEstimate]] = {rows: {} for rows in self._scores}

    def on_start(self, session: Session) -> None:
        if not (session.is_chief and (checkpoint := session.checkpoint)):
            return
        self._earlier_aucs = {rows: training_aucs(checkpoint, rows) for rows in self._scores}
        if checkpoint.health_problem():
            log.warning(
                "This run goes on from %s, which is unhealthy. 'easyrec-stream checkpoints' lists "
                "those to roll back to.",
                checkpoint,
            )

    def on_step(self, session: Session, batch: Batch | None, scores: Scores | None) -> None:
        if scores:
            self._scores["all_rows"].add(scores)
            if new := scores.of_new_rows():
                self._scores["new_rows"].add(new)
        if batch is None:
            return
        self._outliers.add(batch)
        if session.saver.is_saving:
            self._later_outliers.add(batch)
        self._sample.add(batch)
        if scores:
            self._sample_scores.append(scores)
            while len(self._sample_scores) > len(self._sample.batches):
                self._sample_scores.popleft()
        elif self._unscored:
            self._unscored.add(batch)

    def on_snapshot(self, session: Session, offset: Offset) -> WriteWeights | None:
        if not session.step:
            return None
        earlier = (session.checkpoint and session.checkpoint.verdict("health")) or {}
        health = Health(earlier.get("problem"), earlier.get("spread"))
        # A chief may have no shard of its own.
        has_eval = bool(session.config.WhichOneof("eval_path"))
        tables = self._sample.tables() or rows_after(session.config, offset, _SAMPLE_ROWS, has_eval)
        if tables:
            rows = pa.concat_tables(tables).combine_chunks()
            health = examine(self._get_model(), rows, self._sample_scores, health)
        elif not health.problem:
            log.warning(
                "The health of step %d is not checked: the chief has no rows for it.", session.step
            )
            return None
        suspect = (self._outliers.suspect() or earlier.get("suspect")) if health.problem else None
        verdict = health._asdict() | {"suspect": suspect, "recent_auc": self._recent_aucs(health)}
        session.unhealthy_checkpoints += bool(health.problem)
        return lambda checkpoint: checkpoint.write_verdict("health", verdict)

    def on_checkpoint(self, session: Session, checkpoint: Checkpoint, offset: Offset) -> None:
        verdict = checkpoint.verdict("health")
        later, self._later_outliers = self._later_outliers, Outliers(session.config)
        if not verdict or not verdict["problem"]:
            self._outliers = later
        elif session.is_chief:
            log.warning(
                "%s is unhealthy: %s. %s It is not exported, and the last healthy checkpoint is "
                "kept. Stop the job, drop such rows with data_config.filter, and go back with "
                "'easyrec-stream rollback'.",
                checkpoint,
                verdict["problem"],
                verdict["suspect"] or self._outliers.usual_causes(),
            )
        elif suspect := self._outliers.suspect():
            log.warning("%s is unhealthy. %s", checkpoint, suspect)

    def _recent_aucs(self, health: Health) -> dict[str, Any]:
        """What `sanity.training_aucs` reads. A short run adds to the AUCs of the run before."""
        model = self._get_model()
        if not model.classification:
            return {}
        estimates = {rows: scores.estimates(model.labels) for rows, scores in self._scores.items()}
        if self._unscored and self._unscored.rows and not health.problem:
            try:
                scored = model.score(pa.concat_tables(self._unscored.tables()).combine_chunks())
                estimates = dict.fromkeys(estimates, auc_estimates([scored]))
            except TrainingError as error:
                log.warning("The AUC of the latest rows is not recorded. %s", error)
        found: dict[str, Any] = {rows: {} for rows in estimates}
        for rows, by_label in estimates.items():
            for label, estimate in by_label.items():
                earlier = self._earlier_aucs[rows].get(label)
                filled = estimate.filled_from(earlier) if earlier else estimate
                found[rows][label] = filled._asdict()
        return found

"""What our trainer puts into a checkpoint, and takes from one to resume, migrate or fine-tune."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import first_few
from easyrec_stream.metrics.progressive import ProgressiveMetrics
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.changes import Comparison
from easyrec_stream.run.session import WriteWeights
from easyrec_stream.tf.models.migration import Move
from easyrec_stream.tf.trainer.chains import ChainWriter
from easyrec_stream.tf.trainer.step import Learner
from easyrec_stream.tf.weights import SavedWeights

log = logging.getLogger(__name__)


class TrainerState:
    """The session's `Weights`: the network, its optimizers and the progressive metrics.

    Trace the step before restoring, since that makes the optimizers' variables.
    """

    def __init__(self, config: EasyRecConfig, may_fuse: bool = False) -> None:
        self._config = config
        if config.train_config.HasField("random_seed"):
            tf.keras.utils.set_random_seed(config.train_config.random_seed)
        self.learner = Learner(config, may_fuse)
        self.network = network = self.learner.network
        self.metrics = ProgressiveMetrics(network.labels, network.classification, config)
        #: Whether snapshots hold all weights even where the changed rows would do.
        self.saves_whole = False
        self._chain = ChainWriter(config, self.learner.changed_rows)

    def snapshot(self, step: int) -> WriteWeights:
        return self._chain.snapshot(step, self._values(), self.saves_whole)

    def fingerprints(self) -> dict[str, str]:
        """A checksum of each variable's value, to compare one worker's copy with another's."""
        return {
            name: tf.fingerprint(tf.expand_dims(variable, 0)).numpy().tobytes().hex()
            for name, variable in (self.network.variables | self.learner.optimizers.state).items()
        }

    def resume(self, checkpoint: Checkpoint) -> int:
        saved = SavedWeights(checkpoint)
        self.network.restore(saved)
        step = self._restore_rest(saved, {name: Move(name) for name in self.network.variables})
        self._chain.resume(saved, self._values())
        return step

    def migrate(self, comparison: Comparison) -> int:
        saved = SavedWeights(comparison.checkpoint)
        return self._restore_rest(saved, self._carry_over(saved, comparison, fine_tuning=False))

    def fine_tune(self, comparison: Comparison) -> None:
        """Takes what the two models share, with its optimizer state."""
        saved = SavedWeights(comparison.checkpoint)
        self._restore_optimizers(saved, self._carry_over(saved, comparison, fine_tuning=True))

    def _carry_over(
        self, saved: SavedWeights, comparison: Comparison, fine_tuning: bool
    ) -> dict[str, Move]:
        moves = saved.carry_over(self.network.weights, comparison, self._config, fine_tuning)
        if dynamic := self.learner.feed.dynamic:
            dynamic.carry_over(saved, moves, comparison.old)
        return moves

    def _restore_rest(self, saved: SavedWeights, moves: dict[str, Move]) -> int:
        """Restores all but the network, and returns the step."""
        self._restore_optimizers(saved, moves)
        arrays = self._arrays()
        if all(saved.fits(name, array) for name, array in arrays.items()):
            for name, array in arrays.items():
                array[...] = saved.read(name)
        else:
            log.warning("The labels or the loss have changed, so the metrics are reinitialized.")
        return saved.step

    def _restore_optimizers(self, saved: SavedWeights, moves: dict[str, Move]) -> None:
        """Each variable's state comes from where the variable did."""
        self.learner.changed_rows.mark_all()
        fresh = []
        for name, variable in self.learner.optimizers.state.items():
            owner, _, slot = name.removeprefix("optimizer/").rpartition("/")
            move = moves[owner] if owner else Move()
            if owner and not move.source:
                continue
            source = f"optimizer/{move.source}/{slot}" if owner else name
            if source in saved.shapes:
                saved.load(variable, Move(source, move.rows))
            else:
                fresh.append(name)
        if dynamic := self.learner.feed.dynamic:
            dynamic.after_restore()
        if fresh:
            log.warning(
                "The optimizer has changed since %s, so this state is reinitialized: %s.",
                saved.checkpoint,
                first_few(fresh),
            )

    def _values(self) -> dict[str, Any]:
        return self.network.variables | self.learner.optimizers.state | self._arrays()

    def _arrays(self) -> dict[str, np.ndarray]:
        metrics = self.metrics
        return {"progressive/histograms": metrics.histograms, "progressive/sums": metrics.sums}

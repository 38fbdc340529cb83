"""A model's logits for a batch, as a loss and as input to the progressive metrics."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from easyrec_stream.columns.arrays import Bools
from easyrec_stream.config.scope import is_classification
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.torch.batch import Batch


class Scorer:
    """Logits are [rows] for the first label, or [rows, n] for the first n of `label_fields`."""

    def __init__(self, config: EasyRecConfig, batch: Batch, logits: torch.Tensor) -> None:
        self.classification = is_classification(config)
        self._late_positives = config.train_config.late_positives
        self._logits = (logits[:, None] if logits.ndim == 1 else logits).float()
        names = [name for name, label in batch.labels.items() if label.ndim == 1]
        counts = [len(names)] if self._late_positives else range(1, len(names) + 1)
        if self._logits.shape not in [(len(batch), count) for count in counts]:
            raise TrainingError(
                f"The logits have the shape {list(logits.shape)}, but the batch has {len(batch)} "
                f"rows, and the labels {', '.join(names)}. Give a column for each label, in order."
            )
        #: The labels that the model predicts.
        self.names = names[: self._logits.shape[1]]
        self._labels = torch.stack([batch.labels[name] for name in self.names], 1).to(self._logits)
        weights = torch.ones(len(batch)) if batch.weight is None else batch.weight
        self._weights = weights.to(self._logits)

    def loss(self) -> torch.Tensor:
        """That of the built-in models: the mean weighted loss of a row, summed over labels."""
        return self._row_losses().mean()

    def _row_losses(self) -> torch.Tensor:
        logits, labels = self._logits, self._labels
        if self._late_positives:
            # For each impression the stream has one negative and p positives, so its odds are p.
            losses = _log_losses(functional.logsigmoid(logits), labels)
            # A row that repeats an impression for one label is not a negative for the others.
            losses = losses.masked_fill((labels > 0).any(1, keepdim=True) & (labels <= 0), 0)
        elif self.classification:
            losses = _log_losses(logits, labels)
        else:
            losses = (logits - labels).square()
        return losses.sum(1) * self._weights

    @torch.no_grad()
    def scores(self, repeated: Bools | None = None) -> Scores:
        row_losses = self._row_losses()
        tensors = self._logits, self._labels, self._weights, row_losses
        # Copies, since the loop may go on to change its tensors in place.
        logits, labels, weights, losses = (each.numpy(force=True).copy() for each in tensors)
        return Scores(float(row_losses.mean()), logits, labels, weights, losses, repeated)


def joined(parts: Sequence[Scores]) -> Scores:
    """Several ranks' scores as one step's."""
    repeated = np.concatenate(
        [np.zeros(len(p.weights), np.bool_) if p.repeated is None else p.repeated for p in parts]
    )
    return Scores(
        float(np.average([part.loss for part in parts], weights=[len(p.weights) for p in parts])),
        np.concatenate([part.logits for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.row_losses for part in parts if part.row_losses is not None]),
        repeated if repeated.any() else None,
    )


def _log_losses(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")

"""An Estimator's prediction graph, which scores labelled rows with any checkpoint's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from easyrec_stream.errors import TrainingError
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.release.model import Inspection, ScoredBatch, input_scale
from easyrec_stream.tf.estimator.finite import FiniteCheck
from easyrec_stream.tf.features.parser import FeatureParser
from easyrec_stream.tf.weights import op_message

v1 = tf.compat.v1
#: What EasyRec and the canned Estimators call their scores, the most exact first.
_SCORE_NAMES = ("logits", "probs", "probabilities", "logistic", "y", "predictions")


class PredictionGraph:
    """Without a `parser`, it is built on the serving input, and can only check its weights.

    `heads` gives the suffix of a label's outputs, where that is not the label's own name.
    """

    def __init__(
        self,
        estimator: Any,
        serving_input: Callable[[], Any],
        parser: FeatureParser | None,
        heads: Mapping[str, str],
    ) -> None:
        self._parser = parser
        with tf.Graph().as_default() as graph:
            v1.train.create_global_step()
            if parser:
                self._inputs = [v1.placeholder(each.dtype, each.shape) for each in parser.signature]
                self._features, self._labels = parser.parse(parser.unpack(*self._inputs))
            else:
                self._features, self._labels = serving_input().features, {}
            features = dict(self._features) if parser else self._features
            spec = estimator.model_fn(features, None, "infer", estimator.config)
            self._scores = _scores_by_label(spec.predictions, list(self._labels), heads)
            self._variances = [
                tf.reduce_max(variable)
                for variable in v1.global_variables()
                if variable.op.name.endswith("moving_variance")
            ]
            self._finite, self._saver = FiniteCheck(), spec.scaffold.saver or v1.train.Saver()
            prepare = spec.scaffold.local_init_op or v1.train.Scaffold.default_local_init_op()
        self.sess, self._prepare = (
            v1.Session(graph=graph, config=estimator._session_config),
            prepare,
        )

    @property
    def labels(self) -> list[str]:
        """Those whose scores were found among the predictions."""
        return list(self._scores)

    def load(self, prefix: str) -> None:
        try:
            self._saver.restore(self.sess, prefix)
        except tf.errors.OpError as error:
            raise TrainingError(f"Cannot load {prefix}: {op_message(error)}.") from error
        # A lookup table can be filled only once.
        self.sess.run(self._prepare)
        self._prepare = []

    def diverged(self) -> str | None:
        return self._finite.problem(self.sess)

    def score(self, table: pa.Table) -> ScoredBatch:
        weight = self._features.get(SAMPLE_WEIGHT, [])
        labels, scores, weights = self._run([self._labels, self._scores, weight], table)
        weights = np.ravel(weights) if len(weights) else np.ones(len(table))
        return {
            label: np.array([np.ravel(labels[label]), score, score, weights], np.float32)
            for label, score in scores.items()
        }

    def inspect(self, table: pa.Table) -> Inspection:
        labels, scores, _, _ = np.stack(list(self.score(table).values()), axis=-1)
        features, variances = self._run([self._features, self._variances], table)
        return Inspection(scores, labels, max(variances, default=0) ** 0.5, input_scale(features))

    def _run(self, fetches: Any, table: pa.Table) -> Any:
        assert self._parser is not None
        feed = dict(zip(self._inputs, self._parser.pack(table), strict=True))
        try:
            return self.sess.run(fetches, feed)
        except tf.errors.OpError as error:
            raise TrainingError(op_message(error)) from error


def _scores_by_label(
    predictions: Any, labels: list[str], heads: Mapping[str, str]
) -> dict[str, tf.Tensor]:
    """One number a row for each label that has it. Outputs without a suffix are the first's."""
    outputs = predictions if isinstance(predictions, Mapping) else {"y": predictions}
    found = {}
    for place, label in enumerate(labels):
        head = heads.get(label, label)
        # A canned Estimator with several heads names its outputs by pairs.
        keys = [key for name in _SCORE_NAMES for key in (f"{name}_{head}", (head, name))]
        if place == 0:
            keys += [*_SCORE_NAMES, *(outputs if len(outputs) == 1 else ())]
        score = next((outputs[key] for key in keys if key in outputs), None)
        if score is None or not score.dtype.is_floating:
            continue
        width = score.shape[1:].num_elements() if score.shape.rank else 1
        if width == 1:
            found[label] = tf.reshape(score, [-1])
        elif width == 2 and score.shape.rank == 2:
            found[label] = score[:, 1] - score[:, 0]
    return found

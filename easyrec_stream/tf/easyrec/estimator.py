"""EasyRec's estimator, with its positions, saves and stops in the hands of a `Session`."""

import logging
import signal
from collections.abc import Callable
from typing import Any

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.convert import convert
from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.cluster import read_task
from easyrec_stream.run.resume import ResumePlan
from easyrec_stream.run.stopping import handling_signals
from easyrec_stream.tf.easyrec.inputs import stop_redundant_chief
from easyrec_stream.tf.easyrec.weights import require_weighted_loss
from easyrec_stream.tf.estimator.dataset import SessionDataset
from easyrec_stream.tf.estimator.wrapper import SaverHook, with_positions

log = logging.getLogger(__name__)

#: EasyRec would look at these only after a step, and so never while the stream is idle.
_STOP_SETTINGS = ("dead_line", "enable_oss_stop_signal")


def for_training(
    create: Callable[[Any], Any], theirs: Any, data: DatasetConfig, migrate: bool
) -> Any:
    """`create` makes EasyRec's estimator from an adjusted copy of `theirs`, its config.

    `data` holds our own settings.
    """
    theirs = convert(theirs, type(theirs))
    train = theirs.train_config
    if train.train_distribute:
        raise ConfigError(
            "train_config.train_distribute is not supported: positions cannot follow the replicas "
            "of a strategy. Pass --train_config.train_distribute=NoStrategy, and for several "
            "workers put ps tasks in TF_CONFIG."
        )
    if train.sync_replicas and read_task().worker_count > 1:
        log.warning(
            "train_config.sync_replicas has no effect: the workers train asynchronously. EasyRec's "
            "synchronous optimizer drops late gradients, and hangs when one worker has no rows."
        )
    train.sync_replicas = False
    stop_redundant_chief(theirs.data_config)
    for name in _STOP_SETTINGS:
        train.ClearField(name)
    estimator = create(theirs)
    build = estimator._train_model_fn

    def build_for_training(features: Any, labels: Any, *others: Any) -> Any:
        # EasyRec would overwrite each resized table with the old model's at every restart.
        if Checkpoint.latest(theirs.model_dir):
            train.ClearField("fine_tune_checkpoint")
        spec = build(features, labels, *others)
        if data.keep_negatives < 1 or data.weight_expression:
            require_weighted_loss(spec.loss, features, labels)
        return spec

    estimator._train_model_fn = build_for_training
    return with_positions(estimator, migrate, _Hook)


def guard_evaluation(estimator: Any, is_training: bool) -> None:
    """Lets a signal end an evaluation, and does not let one without rows pass for a real one."""
    evaluate = estimator.evaluate

    def checked(input_fn: Any, *arguments: Any, **options: Any) -> Any:
        # No handler runs while TensorFlow waits for rows, not even Python's own for Ctrl-C.
        with handling_signals(signal.SIG_DFL):
            metrics = evaluate(input_fn, *arguments, **options)
        if not input_fn.input_creator.last_dataset.drawn:
            problem = (
                "The evaluation read no rows, so its metrics mean nothing. Give it a source of its "
                "own, or set eval_config.num_examples to wait for that many."
            )
            if not is_training:
                raise TrainingError(problem)
            log.warning("%s", problem)
        return metrics

    estimator.evaluate = checked


class _Hook(SaverHook):
    def __init__(self, dataset: SessionDataset, spec: Any, run_config: Any, migrate: bool) -> None:
        super().__init__(dataset, spec, run_config, migrate)
        self.save_options = {"write_meta_graph": dataset.config.train_config.write_graph}
        self._fine_tune = dataset.config.train_config.fine_tune_checkpoint
        # These load the tables that fine-tuning resizes. Left to themselves, they would do it
        # after the first checkpoint is saved, and again whenever a worker joins.
        self._resizers = [
            hook for hook in self.others if type(hook).__name__ == "IncompatibleShapeRestoreHook"
        ]
        self.others = [hook for hook in self.others if hook not in self._resizers]

    @staticmethod
    def session_config(config: EasyRecConfig, run_config: Any) -> EasyRecConfig:
        result = SaverHook.session_config(config, run_config)
        for name in _STOP_SETTINGS:
            setattr(result.train_config, name, getattr(config.train_config, name))
        return result

    def begin(self) -> None:
        super().begin()
        for hook in self._resizers:
            hook.begin()

    def plan_new_run(self, sess: Any) -> ResumePlan:
        for hook in self._resizers:
            hook.after_create_session(sess, None)
        return ResumePlan(fine_tune=Checkpoint.find(self._fine_tune) if self._fine_tune else None)

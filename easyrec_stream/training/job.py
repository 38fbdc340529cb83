"""Sets up one task of a training job, and runs its loop."""

import contextlib
import logging
from collections.abc import Sequence

from easyrec_stream.inputs.base import Input
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.train_pb2 import TrainConfig
from easyrec_stream.training.console import Console
from easyrec_stream.training.lock import lock_model_dir
from easyrec_stream.training.observers import Observer, Run
from easyrec_stream.training.stopping import Stopper

log = logging.getLogger(__name__)


def train(
    config: EasyRecConfig, check_mode: bool = False, observers: Sequence[Observer] = ()
) -> Run:
    """Trains until the input ends or there is a reason to stop, resuming from model_dir."""
    with contextlib.ExitStack() as stack:
        # What can fail or be signalled comes before the slow import of TensorFlow.
        stopper = stack.enter_context(Stopper(config))
        source = stack.enter_context(Input.from_config(config, "train", check_mode=check_mode))
        stack.enter_context(lock_model_dir(config.model_dir))
        _set_threads(config.train_config)
        from easyrec_stream.training.loop import Loop
        from easyrec_stream.training.team import Team

        return Loop(source, Team(), stopper, [Console(), *observers]).run()


def _set_threads(train: TrainConfig) -> None:
    import tensorflow as tf

    try:
        if train.inter_op_parallelism_threads:
            tf.config.threading.set_inter_op_parallelism_threads(train.inter_op_parallelism_threads)
        if train.intra_op_parallelism_threads:
            tf.config.threading.set_intra_op_parallelism_threads(train.intra_op_parallelism_threads)
    except RuntimeError:
        log.warning("TensorFlow is running already, so *_op_parallelism_threads have no effect.")

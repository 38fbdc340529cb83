"""Works with an estimator that keeps positions as EasyRec's does.

Its train op assigns each batch's offset to this worker's entry in a variable named DATA_OFFSET, and
its saver merges the entries into `<checkpoint>.offset`. The variable starts out empty, so a save
before every worker's first step would drop positions, and EasyRec saves as soon as it has started.
The chief therefore fills the entries first.
"""

import logging
import threading
from typing import Any

import tensorflow as tf

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.features.settings import DATA_OFFSET
from easyrec_stream.positions.offsets import Offset, Saved, merge_offsets
from easyrec_stream.rows.chunk import Shard
from easyrec_stream.storage.remote import require_local
from easyrec_stream.storage.retry import Retrier
from easyrec_stream.stream.assignment import owner
from easyrec_stream.stream.reader import SourceSettings
from easyrec_stream.tf.estimator.dataset import SessionDataset
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.starts import start_at

log = logging.getLogger(__name__)


def follow_offset_variable(dataset: SessionDataset, model_dir: str | None) -> None:
    require_local(model_dir or "", "model_dir", "An Estimator")
    inputs = dataset.inputs
    recovering = False

    def on_session(sess: Any) -> None:
        nonlocal recovering
        variable = _find_variable(sess.graph, inputs.task_num)
        if variable is None:
            log.warning(
                "This Estimator has no %s variable, so its checkpoints may not say what they have "
                "trained on. Pass it through easyrec_stream.estimator.with_positions.",
                DATA_OFFSET,
            )
            dataset.open(dataset.start())
            return
        # A later session follows the loss of a server, when the chief restores the newest weights.
        latest = Checkpoint.latest(model_dir) if recovering and model_dir else None
        start = start_at(latest.prefix, inputs, model_dir) if latest else dataset.start()
        recovering = True
        if inputs.task_index == 0:
            _prepare_for_its_saves(model_dir, inputs.task_num)
            shares = _by_owner(inputs, inputs.pinned(start))
            entries = zip(sess.run(variable), shares, strict=True)
            values = [held or share for held, share in entries]
            sess.run(variable.initializer, {variable.initializer.inputs[1]: values})
        # A worker that restarts alone finds its entry ahead of the checkpoint, as the weights are.
        held = list(sess.run(variable))
        dataset.open(merge_offsets([start or "", *held]) if any(held) else start)

    dataset.on_session = on_session


def _prepare_for_its_saves(model_dir: str | None, task_num: int) -> None:
    if task_num > 1:
        log.warning(
            "EasyRec notes a batch's position before its gradients are applied, so a crash can "
            "lose one batch of each worker, with sync_replicas or without. Start it with "
            "'easyrec-stream easyrec train_eval' to lose none."
        )
    # It is about to write this checkpoint's position again, so the seal would not match.
    if latest := model_dir and Checkpoint.latest(model_dir):
        storage.remove(latest.seal_path)


def _find_variable(graph: tf.Graph, task_num: int) -> Any:
    keys = tf.compat.v1.GraphKeys
    for key in (DATA_OFFSET, keys.GLOBAL_VARIABLES, keys.LOCAL_VARIABLES):
        for variable in graph.get_collection(key):
            fits = variable.dtype.base_dtype == tf.string and variable.shape == [task_num]
            if fits and variable.op.name.rpartition("/")[2] == DATA_OFFSET:
                return variable
    return None


def _by_owner(inputs: InputFactory, offset: str) -> list[str]:
    with inputs.open() as source:
        retrier = Retrier(
            SourceSettings.of(source.stream_settings).max_outage_secs, threading.Event()
        )
        shards = {shard.id: shard for shard in retrier.call(lambda: list(source.list_shards()))}
    shares: list[dict[str, Saved]] = [{} for _ in range(inputs.task_num)]
    for name, entry in Offset.lazy(offset).items():
        shares[owner(shards.get(name, Shard(name)), inputs.task_num)][name] = entry
    return [Offset(share).text for share in shares]

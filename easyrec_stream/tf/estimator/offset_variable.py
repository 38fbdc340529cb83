"""Works with an estimator that keeps positions as EasyRec's does.

Its train op assigns each batch's offset to this worker's entry in a variable named DATA_OFFSET, and
its saver merges the entries into `<checkpoint>.offset`. The variable starts out empty, so a save
before every worker's first step would drop positions, and EasyRec saves as soon as it has started.
The chief therefore fills the entries first.
"""

import logging
import threading
import time
import uuid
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
from easyrec_stream.tf.estimator.cluster_state import SharedText
from easyrec_stream.tf.estimator.dataset import SessionDataset
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.starts import start_at

log = logging.getLogger(__name__)

_POLL_SECS = 0.25
_REWOUND = "The chief has loaded the weights again, so this worker goes back to their position."


class Generation:
    """Takes the workers back with the weights, when a chief loads those onto parameter servers.

    The chief ends the generation before it loads them, and begins another once it has filled the
    entries. A worker can write its entry only in the generation that it has joined.
    """

    def __init__(self, dataset: SessionDataset, variable: Any) -> None:
        with tf.device(variable.device):
            self._current = SharedText("generation")
            self._joined = SharedText(f"generation_of_{dataset.inputs.task_index}")
            if dataset.inputs.task_index > 0:
                for op in variable.op.outputs[0].consumers():
                    if op.type.endswith("StridedSliceAssign"):
                        op._update_input(len(op.inputs) - 1, self._checked(op.inputs[-1], dataset))

    @classmethod
    def for_dataset(cls, dataset: SessionDataset) -> "Generation | None":
        """None unless the default graph has the offset variable on a parameter server."""
        variable = _find_variable(tf.compat.v1.get_default_graph(), dataset.inputs.task_num)
        if variable is None or tf.DeviceSpec.from_string(variable.device).job != "ps":
            return None
        return cls(dataset, variable)

    def end(self, sess: Any) -> None:
        self._current.write(sess, "")

    def begin(self, sess: Any) -> None:
        self._current.write(sess, uuid.uuid4().hex)

    def join(self, sess: Any) -> None:
        log.info("Waiting for the chief to set the workers' positions.")
        while not (sess.run(self._current.exists) and (name := sess.run(self._current.value))):
            time.sleep(_POLL_SECS)
        self._joined.write(sess, name.decode())

    def _checked(self, offset: tf.Tensor, dataset: SessionDataset) -> tf.Tensor:
        # The server checks once the offset has arrived, since a step may wait long for its batch.
        with tf.control_dependencies([offset]):
            is_current = tf.equal(self._current.read(), self._joined.read())
        stale, current = tf.raw_ops.Switch(data=offset, pred=is_current)
        with tf.device(None), tf.device(offset.device):
            abort = tf.numpy_function(lambda _: dataset.abort_session(_REWOUND), [stale], tf.string)
        return tf.raw_ops.Merge(inputs=[current, abort]).output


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
        generation = getattr(sess.graph, "generation", None)
        if generation and inputs.task_index > 0:
            generation.join(sess)
            # A worker that restarts alone finds its entry past the checkpoint, as the weights are.
            dataset.open(merge_offsets(sess.run(variable)))
            return
        # A later session follows the loss of a server, when the chief restores the newest weights.
        latest = Checkpoint.latest(model_dir) if recovering and model_dir else None
        start = start_at(latest.prefix, inputs, model_dir) if latest else dataset.start()
        recovering = True
        if inputs.task_index == 0:
            _prepare_for_its_saves(model_dir, inputs.task_num)
            shares = _by_owner(inputs, inputs.pinned(start))
            sess.run(variable.initializer, {variable.initializer.inputs[1]: shares})
        held = list(sess.run(variable))
        if generation:
            generation.begin(sess)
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

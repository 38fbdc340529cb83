"""Makes any Estimator save positions with its checkpoints, and resume from them."""

import contextlib
import copy
import os
import signal
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import TrainingError
from easyrec_stream.features.settings import DATA_OFFSET
from easyrec_stream.monitor.observer import add_monitor
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.resume import ResumePlan
from easyrec_stream.run.session import Session
from easyrec_stream.run.stopping import handling_signals
from easyrec_stream.storage.remote import require_local
from easyrec_stream.tf.estimator.dataset import SessionDataset
from easyrec_stream.tf.estimator.guards import install_guards
from easyrec_stream.tf.estimator.position_hook import PositionHook
from easyrec_stream.tf.weights import op_message
from easyrec_stream.validation.adapters import EASYREC, ESTIMATOR
from easyrec_stream.validation.validate import require_supported

_Saver = tf.compat.v1.train.Saver


def with_positions(estimator: Any, migrate: bool, kind: "type[SaverHook] | None" = None) -> Any:
    # The class of TensorFlow 2 derives from this one, as EasyRec's estimator does.
    if not isinstance(estimator, tf.compat.v1.estimator.Estimator):
        raise TrainingError(f"with_positions takes an Estimator, not {type(estimator).__name__}.")
    if estimator.config.train_distribute:
        raise TrainingError(
            "with_positions cannot follow the replicas of a train_distribute strategy. Use "
            "parameter servers, or 'easyrec-stream train' for synchronous workers."
        )
    if getattr(estimator._model_fn, "keeps_positions", False):
        return estimator
    require_local(estimator.model_dir, "model_dir", "An Estimator")
    install_guards()

    modules = [base.__module__ for base in type(estimator).__mro__]
    # Canned Estimators take a tensor, where the dataset has a dict of labels.
    canned = any(".estimator.canned." in module for module in modules)
    adapter = EASYREC if any(module.startswith("easy_rec.") for module in modules) else ESTIMATOR
    hooks: list[SaverHook] = []

    def model_fn(features: Any, labels: Any, mode: str, config: Any) -> Any:
        offset = None
        if isinstance(features, Mapping):
            features = dict(features)
            offset = features.pop(DATA_OFFSET, None)
        if canned and isinstance(labels, Mapping) and len(labels) == 1:
            (labels,) = labels.values()
        spec = estimator.model_fn(features, labels, mode, config)
        if mode != tf.estimator.ModeKeys.TRAIN:
            return spec
        datasets = SessionDataset.in_graph()
        if len(datasets) != 1 or offset is None or offset.shape.rank != 0:
            raise TrainingError(
                "To save positions, train on the dataset of one function from create_input(). Your "
                f"own input_fn may map its batches, but must pass features[{DATA_OFFSET!r}] on."
            )
        require_supported(datasets[0].config, adapter)
        wrapped.trained_on = datasets[0].inputs
        hooks[:] = [hook := (kind or SaverHook)(datasets[0], spec, config, migrate)]
        train_op = hook.guard(spec.train_op, offset)
        return spec._replace(train_op=train_op, training_hooks=(hook, *hook.others))

    def train(*arguments: Any, **options: Any) -> Any:
        """An Estimator reads its latest checkpoint before any hook runs."""
        if wrapped.config.is_chief and (latest := Checkpoint.latest(wrapped.model_dir)):
            latest.require_intact()
        return type(wrapped).train(wrapped, *arguments, **options)

    def train_model(*arguments: Any, **options: Any) -> Any:
        """No hook hears of an exception, and model_dir must be unlocked after one too."""
        with contextlib.ExitStack() as stack:
            stack.push(
                lambda *exception: hooks.pop().session.__exit__(*exception) if hooks else None
            )
            return type(wrapped)._train_model(wrapped, *arguments, **options)

    def evaluate(*arguments: Any, **options: Any) -> Any:
        """No handler runs while TensorFlow waits for rows. Dying is safe, just after a save."""
        with handling_signals(signal.SIG_DFL) if hooks else contextlib.nullcontext():
            return type(wrapped).evaluate(wrapped, *arguments, **options)

    model_fn.keeps_positions = True  # type: ignore[attr-defined]
    # A copy keeps the class, and with it whatever methods a subclass overrides.
    wrapped = copy.copy(estimator)
    wrapped._model_fn, wrapped.train, wrapped._train_model = model_fn, train, train_model
    # The input with which an export is checked, if its serving input is the user's own.
    wrapped.evaluate, wrapped.trained_on = evaluate, None
    return wrapped


def _savers(spec: Any, config: Any) -> list[Any]:
    """The one that restores, then those that the model's hooks bring."""
    key = tf.compat.v1.GraphKeys.SAVERS
    if not (spec.scaffold.saver or tf.compat.v1.get_collection(key)):
        default = _Saver(
            sharded=True,
            max_to_keep=config.keep_checkpoint_max,
            keep_checkpoint_every_n_hours=config.keep_checkpoint_every_n_hours,
            defer_build=True,
            save_relative_paths=True,
        )
        tf.compat.v1.add_to_collection(key, default)
    savers = [spec.scaffold.saver or tf.compat.v1.get_collection(key)[0]]
    for hook in (*spec.training_hooks, *spec.training_chief_hooks):
        if isinstance(hook, tf.compat.v1.train.CheckpointSaverHook):
            saver = hook._saver or (hook._scaffold and hook._scaffold.saver)
            if saver and saver not in savers:
                savers.append(saver)
    if not all(isinstance(saver, _Saver) for saver in savers):
        raise TrainingError("To save positions, give the Scaffold a tf.compat.v1.train.Saver.")
    return savers


class SaverHook(PositionHook):
    """Sits inside the savers, so it sees every save and what is really restored."""

    saves_when_busy = False

    def __init__(self, dataset: SessionDataset, spec: Any, run_config: Any, migrate: bool) -> None:
        config, savers = self.session_config(dataset.config, run_config), _savers(spec, run_config)
        index, count = run_config.global_id_in_cluster, run_config.num_worker_replicas
        source = dataset.inputs.open()
        super().__init__(
            Session(config, source, index, count, count > 1, migrate=migrate, own_model=True)
        )
        #: The model's own training hooks, which run after this one.
        self.others = list(spec.training_hooks)
        #: For the saver, in the saves that this hook makes by itself.
        self.save_options: dict[str, Any] = {}
        self._dataset = dataset
        self._restored: Checkpoint | None = None
        #: How many batches this task has begun, and how many at each folder's last save.
        self._batches = 0
        self._batches_saved: dict[str, int] = {}
        #: For `keep_checkpoint_every_n_hours`.
        self._saved_at: dict[str, float] = {}
        self._last_spared = time.time()
        self._save_weights = savers[0].save
        savers[0].restore = partial(self._restore, savers[0].restore)
        for saver in savers:
            saver.save = partial(self._save_for_hook, saver.save)
        dataset.on_session = self.join

    @staticmethod
    def session_config(config: EasyRecConfig, run_config: Any) -> EasyRecConfig:
        """The Estimator's settings say where and when to save, and the user's code when to stop."""
        config = copy.deepcopy(config)
        config.model_dir = run_config.model_dir
        config.ClearField("train_config")
        if run_config.save_checkpoints_steps is not None:
            config.train_config.save_checkpoints_steps = run_config.save_checkpoints_steps
        if secs := run_config.save_checkpoints_secs:
            config.train_config.save_checkpoints_secs = max(round(secs), 1)
        return config

    def plan_new_run(self, sess: Any) -> ResumePlan:
        """On the chief, where model_dir has no checkpoint: says where the weights come from."""
        return ResumePlan()

    def begin(self) -> None:
        add_monitor(self.session.__enter__())

    def join(self, sess: Any) -> None:
        # No earlier, since no handler runs while TensorFlow waits for a parameter server.
        self.session.catch_signals()
        super().join(sess)

    def before_run(self, run_context: Any) -> Any:
        arguments = super().before_run(run_context)
        self._batches += 1
        return arguments

    def end(self, sess: Any) -> None:
        super().end(sess)
        self.session.close()

    def load(self, sess: Any) -> str:
        self._batches_saved.clear()
        inputs, restored, self._restored = self._dataset.inputs, self._restored, None
        self.session.read_from(inputs.open())
        plan = (
            ResumePlan(resume=restored, position=restored) if restored else self.plan_new_run(sess)
        )
        located = self.session.locate(plan)
        start = located.text if located else None
        return inputs.pinned(start if restored else self._dataset.start())

    def write(self, sess: Any, offset: str) -> None:
        base_path = os.path.join(self.session.config.model_dir, "model.ckpt")
        self._publish(self._save_weights, sess, base_path, offset, **self.save_options)

    def open(self, offset: str) -> None:
        self.session.read_from(self._dataset.inputs.open(offset))
        self._dataset.draw_from(self.session.prefetch(), advance=False)

    def _restore(self, restore: Any, sess: Any, save_path: str) -> None:
        self.halt_workers(sess)
        checkpoint = Checkpoint(save_path)
        try:
            restore(sess, save_path)
        except tf.errors.DataLossError as error:
            problem = f"Cannot read {save_path}: {op_message(error)}."
            raise TrainingError(f"{problem} {checkpoint.recovery_advice()}") from None
        self._restored = checkpoint

    def _save_for_hook(
        self, save: Any, sess: Any, save_path: str, global_step: Any = None, **options: Any
    ) -> str:
        if not self.session.is_chief or global_step is None:
            raise TrainingError(
                "To save positions, only the chief may save checkpoints, each with global_step."
            )
        # The step is read again while paused, since workers may have moved it.
        with self.paused(sess) as offset:
            return self._publish(save, sess, save_path, offset, **options)

    def _publish(self, save: Any, sess: Any, base_path: str, offset: str, **options: Any) -> str:
        """The saver writes only the weights; listing and pruning follow its settings."""
        session, step, saver = self.session, self.session.step, save.__self__
        folder, base = os.path.split(base_path)
        name = f"{base}-{step:08d}" if saver._pad_step_number else f"{base}-{step}"
        checkpoint = Checkpoint(os.path.join(folder, name))
        # A hook of the user's may keep copies in another folder.
        is_copy = os.path.normpath(folder) != os.path.normpath(session.config.model_dir)
        publisher = Publisher(folder, 0) if is_copy else session.publisher
        publisher.keep = saver.saver_def.max_to_keep
        publisher.spares = partial(self._spares, saver.saver_def.keep_checkpoint_every_n_hours)
        has_trained = self._batches_saved.get(folder, self._batches) != self._batches
        if has_trained and publisher.latest and publisher.latest.name == name:
            # The weights have changed though the global step has not, as when gradients are
            # accumulated. The latest checkpoint must stay whole, so these take another name.
            return self._publish(save, sess, f"{base_path}-later", offset, **options)

        def write_weights(_: Checkpoint) -> None:
            has_own_list = "latest_filename" in options
            save(sess, base_path, global_step=step, **options | {"write_state": has_own_list})
            self._saved_at[name] = time.time()

        if is_copy:
            publisher.publish(step, Offset.lazy(offset), write_weights, name=name)
            session.model_spec.save(checkpoint)
        else:
            session.saver.publish(Offset.lazy(offset), lambda: write_weights, name)
        self._batches_saved[folder] = self._batches
        return checkpoint.prefix

    def _spares(self, hours: float, checkpoint: Checkpoint) -> bool:
        """Keeps one checkpoint for good every so many hours, as TensorFlow's savers do."""
        is_due = self._saved_at.pop(checkpoint.name, 0) > self._last_spared + hours * 3600
        self._last_spared += hours * 3600 if is_due else 0
        return is_due

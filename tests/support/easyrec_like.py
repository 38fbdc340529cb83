"""A small estimator that restores and saves positions in the way that EasyRec's does."""

import json
import os

import tensorflow as tf

from easyrec_stream import Input

v1 = tf.compat.v1


def counting_model_fn(features, labels, mode, params):
    """Counts each `record_id` in the variable model/counts."""
    ids = tf.cast(features["record_id"], tf.int64)
    counts = v1.get_variable("model/counts", [params["size"]], tf.int64, v1.zeros_initializer())
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"id": ids, "count": tf.gather(counts, ids)})
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = {"mean_id": v1.metrics.mean(ids)}
        return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), eval_metric_ops=metrics)
    with tf.control_dependencies([v1.scatter_add(counts, ids, tf.ones_like(ids))]):
        step = v1.assign_add(v1.train.get_global_step(), 1)
    return tf.estimator.EstimatorSpec(mode, loss=tf.constant(0.0), train_op=step)


class EasyRecLike(tf.estimator.Estimator):
    def __init__(self, pipeline, size, task=(0, 1), save_steps=5):
        self._pipeline, self._task, self._save_steps = pipeline, task, save_steps
        super().__init__(self._with_offsets, pipeline.model_dir, params={"size": size})

    @classmethod
    def _assert_members_are_not_overridden(cls, estimator):
        """EasyRec switches this check off too."""

    def train(self, input_fn, **options):
        warm = self._pipeline.train_config.fine_tune_checkpoint
        if checkpoint := tf.train.latest_checkpoint(self.model_dir) or warm:
            input_fn.input_creator.restore(checkpoint)
        return super().train(input_fn, **options)

    def evaluate(self, input_fn, checkpoint_path=None, **options):
        input_fn.input_creator.restore(checkpoint_path)
        return super().evaluate(input_fn, checkpoint_path=checkpoint_path, **options)

    def _with_offsets(self, features, labels, mode, params):
        spec = counting_model_fn(features, labels, mode, params)
        if mode != tf.estimator.ModeKeys.TRAIN:
            return spec
        saved, chief = v1.global_variables(), self._task[0] == 0
        places, update = None, tf.no_op()
        if Input.DATA_OFFSET in features:
            index, count = self._task
            collections = [v1.GraphKeys.GLOBAL_VARIABLES, Input.DATA_OFFSET]
            places = v1.get_variable(
                Input.DATA_OFFSET, [count], tf.string, trainable=False, collections=collections
            )
            update = places[index].assign(features[Input.DATA_OFFSET])
        unsaved = v1.variables_initializer([places] if places is not None and chief else [])
        scaffold = v1.train.Scaffold(
            saver=v1.train.Saver(saved, sharded=True, save_relative_paths=True),
            local_init_op=tf.group(v1.train.Scaffold.default_local_init_op(), unsaved),
            ready_for_local_init_op=v1.report_uninitialized_variables(saved),
        )
        hook = _OffsetSaverHook(self.model_dir, self._save_steps, scaffold, places)
        return spec._replace(
            train_op=tf.group(spec.train_op, update), scaffold=scaffold, training_chief_hooks=[hook]
        )


class _OffsetSaverHook(v1.train.CheckpointSaverHook):
    def __init__(self, folder, steps, scaffold, places):
        super().__init__(folder, save_steps=steps, scaffold=scaffold)
        self._places = places

    def _save(self, session, step):
        if self._places is not None:
            merged = {}
            for text in session.run(self._places):
                merged.update(json.loads(text or "{}"))
            with open(os.path.join(self._checkpoint_dir, f"model.ckpt-{step}.offset"), "w") as file:
                json.dump(merged, file)
        return super()._save(session, step)

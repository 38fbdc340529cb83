"""The Estimator `input_fn`."""

import functools
import os
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from easyrec_stream.config.convert import convert
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.base import Input
from easyrec_stream.protos.export_pb2 import ExportConfig
from easyrec_stream.tf.estimator import require_estimator
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.starts import start_at


class InputCreator:
    """What an input_fn has as `input_creator`. Each call of the function reads afresh."""

    def __init__(
        self, inputs: InputFactory, start: Callable[[], str | None] = lambda: None
    ) -> None:
        self.inputs = inputs
        self._start = start
        self._checkpoint: str | None = None
        #: Fields that a serving input takes although no feature reads them.
        self.served_too: tuple[str, ...] = ()
        #: For each label, the suffix of the model's outputs for it, if that is not its own name.
        self.heads: dict[str, str] = {}
        #: What the latest call of the function has made.
        self.last_dataset: Any = None
        self._datasets: weakref.WeakSet[Any] = weakref.WeakSet()

    def restore(self, checkpoint_path: str | os.PathLike[str] | None) -> None:
        """Later calls of the function go on from this checkpoint, a prefix or a folder."""
        if checkpoint_path:
            self._checkpoint = os.fspath(checkpoint_path)

    def stop(self) -> None:
        """Ends the datasets that were made so far. Any thread may call it."""
        for dataset in list(self._datasets):
            dataset.close()

    def create_input(self, export_config: Any = None) -> Callable[..., Any]:
        from easyrec_stream.tf.estimator.guards import install_guards

        install_guards()
        export = self.inputs.config.export_config
        if export_config is not None:
            export = convert(export_config, ExportConfig)

        def input_fn(mode: str | None = None, params: Any = None, config: Any = None) -> Any:
            if mode is not None:
                return self._dataset("predict" if mode == "infer" else mode, config)
            require_estimator("An input_fn without a mode builds a serving input, which")
            from easyrec_stream.tf.estimator.serving import serving_input

            return serving_input(self.inputs.config, export, self.served_too)

        input_fn.input_creator = self  # type: ignore[attr-defined]
        return input_fn

    def inputs_for(self, mode: str, run_config: Any) -> InputFactory:
        inputs = replace(self.inputs, mode=mode)
        if mode == "train" and getattr(run_config, "num_worker_replicas", 1) > 1:
            return _in_cluster(inputs, run_config)
        return inputs

    def checkpoint_for(self, mode: str, run_config: Any) -> str | None:
        return self._checkpoint

    def _dataset(self, mode: str, run_config: Any) -> Any:
        from easyrec_stream.tf.estimator.dataset import SessionDataset
        from easyrec_stream.tf.estimator.offset_variable import follow_offset_variable

        inputs = self.inputs_for(mode, run_config)
        # Reports a wrong config here, not from inside a session.
        inputs.open().close()
        model_dir = getattr(run_config, "model_dir", None) or inputs.config.model_dir
        if checkpoint := self.checkpoint_for(mode, run_config):
            start = functools.partial(start_at, checkpoint, inputs, model_dir)
            dataset = SessionDataset(inputs, functools.cache(start))
        else:
            same_mode = mode == self.inputs.mode
            dataset = SessionDataset(inputs, self._start if same_mode else lambda: None)
        if mode == "train":
            follow_offset_variable(dataset, model_dir)
        self._datasets.add(dataset)
        self.last_dataset = dataset
        return dataset.build()


def make_input_fn(source: Input, export_config: Any = None) -> Callable[..., Any]:
    return InputCreator(InputFactory.of(source), source.known_offset).create_input(export_config)


def _in_cluster(inputs: InputFactory, run_config: Any) -> InputFactory:
    index, count = run_config.global_id_in_cluster, run_config.num_worker_replicas
    if inputs.task_num > 1 and (inputs.task_index, inputs.task_num) != (index, count):
        raise ConfigError(
            f"The input was made as task {inputs.task_index} of {inputs.task_num}, but TF_CONFIG "
            f"makes this task {index} of {count}, counting the chief as 0. Leave task_index and "
            "task_num out to have them follow TF_CONFIG."
        )
    return inputs.for_task(index, count)

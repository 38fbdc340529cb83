"""Keeps a user's Keras model and its input's position together in `model_dir`."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import tensorflow as tf

from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.inputs.base import Input
from easyrec_stream.monitor.observer import add_monitor
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.prefetch import IDLE_SECS, Prefetched
from easyrec_stream.run.session import Session
from easyrec_stream.tf.features.batches import BatchParser
from easyrec_stream.tf.keras.fitting import StepCallback, StepCounter, check_arguments
from easyrec_stream.tf.keras.model import keras_observers
from easyrec_stream.tf.keras.state import KerasState
from easyrec_stream.tf.models.builtin import BuiltIn
from easyrec_stream.tf.tracing import trace
from easyrec_stream.validation.adapters import KERAS
from easyrec_stream.validation.validate import require_supported


class _KerasLoop(TrainingLoop[bool]):
    """Waits for all the batches of an execution, of which Keras runs several in one call."""

    def wait(self, batches: int, once: bool = False) -> bool:
        """False if no batch is to come. With `once`, it returns even though the input is idle."""
        self._batches, self._once = batches, once
        return bool(self.next_turn())

    def wait_for_batch(self) -> Prefetched | None:
        return self.session.next_batch(IDLE_SECS, skip=self._batches - 1)

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[bool | None, Vote]:
        takes_fewer = (self._once or self.prefetcher.ended) and not self.prefetcher.exhausted
        return True if own or takes_fewer else None, vote


class Training:
    """Trains `model` on each record of the config's input exactly once. Use it in a `with`.

    Entering resumes from the config's `model_dir`. Checkpoints are saved as `train_config` says,
    and on leaving without an exception. `optimizer`, one or a list, defaults to the compiled one.
    `prepare(features, labels)` turns each batch into a tuple that starts with the model's input.
    `migrate` accepts changed features or variables, and keeps the weights that still fit.
    """

    def __init__(
        self,
        config: EasyRecConfig,
        model: Any,
        optimizer: Any = None,
        *,
        prepare: Callable[[dict[str, Any], dict[str, tf.Tensor]], tuple[Any, ...]] | None = None,
        migrate: bool = False,
    ) -> None:
        require_supported(config, KERAS)
        optimizer = optimizer or getattr(model, "optimizer", None)
        if not config.model_dir:
            raise ConfigError("Training needs model_dir in the config.")
        if not optimizer:
            raise TrainingError("Compile the model first, or pass the optimizer to Training.")
        if (
            tf.distribute.has_strategy()
            or model.distribute_strategy != tf.distribute.get_strategy()
        ):
            raise TrainingError(
                "Training runs in one process, without a tf.distribute strategy. For several "
                "workers, name the model in model_class and run 'easyrec-stream train'."
            )
        self._config, self._model, self._prepare = config, model, prepare
        self._optimizers = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
        self._migrate = migrate
        self._stack = contextlib.ExitStack()
        self._unusable: str | None = "Use Training in a with-statement."
        self._counter: StepCounter | None = None
        #: The optimizers' counters when `batches` handed over a batch that is not counted yet.
        self._handed: list[Any] | None = None

    def __enter__(self) -> Self:
        config = self._config
        with contextlib.ExitStack() as stack:
            source = Input.from_config(config, "train")
            is_own = not isinstance(self._model, BuiltIn)
            session = Session(config, source, migrate=self._migrate, own_model=is_own)
            self._session = stack.enter_context(session)
            add_monitor(session)
            session.locate()
            self._parser = BatchParser(config, "train")
            self._parse = trace(self._element, *self._parser.signature)
            if not self._model.built:
                trace(lambda *arrays: self._model(self._input(*arrays)), *self._parser.signature)
            self._state = KerasState(config, self._model, self._optimizers)
            session.restore(self._state)
            weights, has_prepare = self._state.variables(), self._prepare is not None
            session.observers += keras_observers(config, self._model, weights, has_prepare)
            self._prefetcher = session.prefetch(self._parser.pack)
            self._loop = _KerasLoop(session)
            self._loop.start()
            self._stack, self._unusable = stack.pop_all(), None
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            if error is not None:
                self._stack.__exit__(kind, error, traceback)
            with self._stack:
                if error is None and not self._unusable:
                    self.save()
        finally:
            self._unusable = "This Training is closed. Create a new one to resume."
            self._counter = self._handed = None

    @property
    def step(self) -> int:
        """How many batches the model has trained on, over all runs."""
        self._count_batch()
        return self._session.step

    @property
    def finished(self) -> bool:
        """The input has ended, `num_steps` is reached, or the job was asked to stop."""
        self._count_batch()
        return bool(self._session.reason_to_stop()) or self._prefetcher.exhausted

    def fit(self, **arguments: Any) -> Any:
        """Calls `model.fit(batches, **arguments)` from the first batch that is not trained on."""
        check_arguments(arguments)
        self._count_batch()
        history = keras.callbacks.History()
        self._handed = None
        # Keras fails on an empty dataset.
        if self._loop.wait(1):
            if self._counter is None:
                self._counter = StepCounter(self._model, self._session.step)
                self._stack.callback(self._counter.remove)
            self._counter.steps.assign(self._session.step)
            callback = StepCallback(self._before_execution, self._after_execution)
            arguments["callbacks"] = [callback, *(arguments.get("callbacks") or ())]
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Your input ran out of data")
                    history = self._model.fit(self._dataset(), **{"shuffle": False} | arguments)
            except BaseException:
                self._unusable = (
                    "fit was interrupted, so the weights may hold part of a step. Create a new "
                    "Training to resume from the last checkpoint."
                )
                raise
        self._end_pass()
        return history

    def batches(self) -> Iterator[Any]:
        """Yields (features, labels). A batch is trained on once an optimizer has taken a step."""
        self._count_batch()
        self._handed = None
        while self._loop.wait(1):
            step = self._session.step
            element = self._parse(*map(tf.constant, self._arrays(self._prefetcher.next)))
            self._handed = self._state.counters()
            yield element
            if self.step == step:
                raise TrainingError(
                    "The loop asked for another batch, but the optimizer has taken no step on the "
                    "previous one. Pass Training the optimizer that you use, and do not read "
                    "ahead. To skip rows use data_config.filter. To accumulate gradients, use the "
                    "optimizer's gradient_accumulation_steps."
                )
        self._end_pass()

    def save(self) -> str:
        """Saves a checkpoint now, between two steps, and returns its prefix."""
        self._count_batch()
        return self._session.saver.save().prefix

    def _count_batch(self) -> None:
        """Moves the position past the batch of the user's loop, if that is trained on by now."""
        if self._unusable:
            raise TrainingError(self._unusable)
        if self._handed is not None and self._handed != self._state.counters():
            self._handed = None
            self._session.record_step()

    def _before_execution(self, batches: int) -> int:
        self._loop.wait(batches)
        return min(batches, self._ready())

    def _after_execution(self) -> bool:
        assert self._counter is not None
        for _ in range(self._session.step, int(self._counter.steps.numpy())):
            self._session.record_step()
        return not self._loop.wait(1, once=True)

    def _ready(self) -> int:
        """How many batches are ready, up to `num_steps`."""
        ready, limit = self._prefetcher.ready, self._config.train_config.num_steps
        return min(ready, limit - self._session.step) if limit else ready

    def _arrays(self, number: int) -> tuple[Any, ...]:
        prefetched = self._prefetcher.get(number)
        assert prefetched is not None
        return tuple(prefetched.prepared)

    def _end_pass(self) -> None:
        self._session.saver.save()
        # A call of `fit` can also end with its epochs, and leave the run open.
        if self.finished:
            self._loop.conclude()

    def _element(self, *arrays: tf.Tensor) -> tuple[Any, ...]:
        features, labels = self._parser.parse(*arrays)
        return self._prepare(features, labels) if self._prepare else (features, labels)

    def _input(self, *arrays: tf.Tensor) -> Any:
        return self._fit_element(*arrays)[0]

    def _fit_element(self, *arrays: tf.Tensor) -> tuple[Any, ...]:
        element = self._element(*arrays)
        if self._prepare:
            return element
        features, labels = element
        targets = next(iter(labels.values())) if len(labels) == 1 else labels
        if (weights := features.pop(SAMPLE_WEIGHT, None)) is None:
            return features, targets
        return features, targets, tf.cast(weights, tf.float32)

    def _dataset(self) -> tf.data.Dataset:
        """Each iterator starts at the first untrained batch, and ends with those that are ready."""
        prefetcher = self._prefetcher

        def ready_batches() -> Iterator[Any]:
            number = prefetcher.next
            while number < prefetcher.next + self._ready():
                yield self._arrays(number)
                number += 1

        options = tf.data.Options()
        # Nothing may draw ahead of the step, or it would find no batch ready, and end the epoch.
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        dataset = tf.data.Dataset.from_generator(
            ready_batches, output_signature=self._parser.signature
        )
        parse = tf.autograph.experimental.do_not_convert(lambda *p: self._fit_element(*p))
        return dataset.map(parse).with_options(options)

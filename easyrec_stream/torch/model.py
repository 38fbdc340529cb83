"""A user's PyTorch model as the `Model` that release/ checks and exports."""

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.scope import is_classification
from easyrec_stream.errors import ConfigError, StreamError, TrainingError
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.export_scores import outputs_by_label, score_served
from easyrec_stream.release.follower import ExportFollower
from easyrec_stream.release.model import Floats, Inspection, ScoredBatch
from easyrec_stream.release.observers import cannot_export, own_model_observers
from easyrec_stream.run.session import Observer
from easyrec_stream.torch.export import TorchExport, program_inputs, write_export
from easyrec_stream.torch.program import Scoring, Tensors, example_inputs
from easyrec_stream.torch.sharding import is_sharded, outermost
from easyrec_stream.torch.state import load_archive


def torch_observers(
    config: EasyRecConfig, model: torch.nn.Module, optimizers: Sequence[Optimizer]
) -> list[Observer]:
    """The health check and the exports, for a model whose `model(batch)` gives the logits."""
    for name in ("multi_placeholder", "filter_inputs"):
        if config.export_config.HasField(name) and not getattr(config.export_config, name):
            raise ConfigError(
                f"export_config.{name}: false is for a SavedModel. A PyTorch export takes the "
                "fields that its features read, by name. Remove the setting."
            )
    return own_model_observers(config, lambda: TorchModel(config, model, optimizers), StreamError)


def _require_self_contained(model: torch.nn.Module, optimizers: Sequence[Optimizer]) -> None:
    if is_sharded(model):
        raise ConfigError("It is sharded, and only one rank checks and exports a model.")
    if outermost(model, "DistributedDataParallel"):
        raise ConfigError("A part of it is under DistributedDataParallel. Wrap the whole model.")
    own = set(model.parameters())
    if any(map(torch.nn.parameter.is_lazy, own)):
        raise ConfigError("It has lazy parameters. Call it once before you create Training.")
    for optimizer in optimizers:
        if any(each not in own for group in optimizer.param_groups for each in group["params"]):
            raise ConfigError("Another module is trained with it. Put both in one model.")


class _WithoutCollectives(TorchDispatchMode):
    """Raises where a call on one rank would wait for the others forever."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in func.namespace:
            raise ConfigError(f"It calls {func} in eval mode, which needs every rank.")
        return func(*args, **(kwargs or {}))


class TorchModel:
    """Scores with the live weights or, after `load`, with a checkpoint's. It changes neither."""

    def __init__(
        self, config: EasyRecConfig, model: torch.nn.Module, optimizers: Sequence[Optimizer]
    ) -> None:
        """Raises StreamError unless `model(batch)` gives logits for a batch without labels."""
        _require_self_contained(model, optimizers)
        self._config, self._encoding = config, Encoding(config)
        self.classification = is_classification(config)
        names = [name for name, width in self._encoding.label_widths.items() if width == 1]
        self._scoring = Scoring(model, self._encoding, names, self.classification)
        self._example = example_inputs(config, self._encoding)
        self._weights: Mapping[str, Any] = {}
        self._loaded: Checkpoint | None = None
        #: The rows that were last scored. Each export is tried on them.
        self._recent: pa.Table | None = None
        is_one_of_many = torch.distributed.is_initialized()
        with _WithoutCollectives() if is_one_of_many else contextlib.nullcontext():
            outputs = self._run(self._example)
        self.labels = names[: len(outputs) // (2 if self.classification else 1)]

    def load(self, checkpoint: Checkpoint) -> None:
        self._weights, self._loaded = load_archive(checkpoint)["model"], checkpoint

    @contextlib.contextmanager
    def spare(self) -> Iterator["TorchModel"]:
        yield copy.copy(self)

    def score(self, table: pa.Table) -> ScoredBatch:
        rows, self._recent = self._encoding.encode(table), table
        outputs = self._run(program_inputs(rows))
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise TrainingError("The model gives a score that is not finite.")
        weights = np.ones(len(rows), np.float32) if rows.weight is None else rows.weight
        return {
            label: np.stack([rows.labels[label], *results, weights])
            for label, results in outputs_by_label(self, outputs).items()
        }

    def inspect(self, table: pa.Table) -> Inspection:
        rows, self._recent = self._encoding.encode(table), table
        results = outputs_by_label(self, self._run(program_inputs(rows)))
        buffers = self._scoring.model.named_buffers()
        variances = [float(each.max()) for name, each in buffers if name.endswith("running_var")]
        sizes = [np.percentile(np.abs(each), 99.8, method="lower") for each in rows.dense.values()]
        return Inspection(
            np.stack([results[label][0] for label in self.labels], axis=1),
            np.stack([rows.labels[label] for label in self.labels], axis=1),
            max(variances, default=0) ** 0.5,
            float(max([1, *sizes])),
        )

    def mean_loss(self, logits: Floats, labels: Floats) -> float:
        is_binary = self.classification
        loss = functional.binary_cross_entropy_with_logits if is_binary else functional.mse_loss
        return float(loss(torch.tensor(logits).float(), torch.tensor(labels).float()))

    def prepare_export(self) -> None:
        self._trace()

    def export(self, folder: str, checkpoint: Checkpoint) -> dict[str, Any]:
        if self._loaded != checkpoint:
            # The user's loop may have changed the weights since they were saved.
            with self.spare() as saved:
                saved.load(checkpoint)
                return saved.export(folder, checkpoint)
        requests = write_export(folder, self._trace(), self._config)
        if (table := self._recent) is not None:
            self._require_same_scores(TorchExport(folder), table)
        return requests

    def score_export(
        self, folder: str, tables: list[pa.Table], own: list[ScoredBatch], with_deltas: bool = False
    ) -> list[ScoredBatch] | None:
        served = ExportFollower(os.path.dirname(folder), lambda local, _: TorchExport(local))
        return score_served(self, served, tables, own)

    def _run(self, inputs: Tensors) -> dict[str, Floats]:
        try:
            outputs = self._scoring.run(inputs, self._weights)
        except StreamError:
            raise
        except Exception as error:  # A user's model may fail in any way.
            raise TrainingError(
                f"model(batch) fails in eval mode, on a batch without labels: {error!r}."
            ) from error
        return {name: output.numpy(force=True) for name, output in outputs.items()}

    def _trace(self) -> torch.export.ExportedProgram:
        try:
            return self._scoring.trace(self._example, self._weights)
        except Exception as error:  # PyTorch's tracers may fail in any way.
            raise cannot_export(error) from error

    def _require_same_scores(self, exported: TorchExport, table: pa.Table) -> None:
        """Tracing follows one path through the model's code, which real rows may not take."""
        expected = self._run(program_inputs(self._encoding.encode(table)))
        for name, found in exported.score_table(table).items():
            # The margin allows for a GPU's rounding.
            if not np.allclose(found, expected[name], rtol=1e-2, atol=1e-2):
                raise cannot_export(
                    f"The traced program's {name} differ from the model's. Make its forward "
                    "pass depend only on the batch and on the tensors in its state_dict."
                )

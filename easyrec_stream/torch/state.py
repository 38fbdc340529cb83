"""A PyTorch model, its optimizers and whatever else has a `state_dict`, as a checkpoint.

They are saved together in one file, with `torch.save`.
"""

import io
import logging
import os
import pickle
from collections.abc import Container, Mapping, Sequence
from typing import Any

import torch

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.weight_files import ShardedFiles
from easyrec_stream.errors import TrainingError, first_few
from easyrec_stream.metrics.progressive import ProgressiveMetrics
from easyrec_stream.run.changes import ChangedModelError, Comparison
from easyrec_stream.run.session import Session, WriteWeights
from easyrec_stream.torch.divergence import DivergenceCheck, diverged
from easyrec_stream.torch.migration import optimized_parameters, resize_tables
from easyrec_stream.torch.optimizers import NamedOptimizer, in_backward_optimizers
from easyrec_stream.torch.sharding import is_a, parameters_outside

log = logging.getLogger(__name__)

#: Version 1 kept the file's checksum in a JSON index beside it. The content is the same.
FORMAT_VERSION = 2

_MAX_SHOWN = 20
#: Ranks' copies may differ by this fraction, since a GPU adds sparse gradients in any order.
_COPY_TOLERANCE = 1e-4


class TorchState:
    """Implements the session's `Weights` for PyTorch."""

    def __init__(
        self,
        session: Session,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        others: Mapping[str, Any],
    ) -> None:
        self._session, self._model = session, model
        self._optimizers, self._others = optimizers, others
        self.modules = modules_of(model, others)
        names = self._names
        self._in_backward = {
            name: NamedOptimizer(optimizer, names)
            for name, optimizer in in_backward_optimizers(self.modules).items()
        }
        self._divergence = DivergenceCheck(self.modules)

    def snapshot(self, step: int) -> WriteWeights:
        """The copy is the finished file, in the host's memory."""
        archive = self._serialized(
            step,
            format_version=FORMAT_VERSION,
            model=self._model.state_dict(),
            optimizers=[optimizer.state_dict() for optimizer in self._saved_optimizers()],
            in_backward={name: each.state_dict() for name, each in self._in_backward.items()},
            others={name: other.state_dict() for name, other in self._others.items()},
        )
        return lambda checkpoint: storage.write_bytes(checkpoint.torch_path, archive.getvalue())

    def resume(self, checkpoint: Checkpoint) -> int:
        saved = load_archive(checkpoint)
        self._require_unchanged(checkpoint, saved, list(self._mismatches(saved["model"]).values()))
        self._model.load_state_dict(saved["model"])
        for optimizer, state in zip(self._saved_optimizers(), saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        self._restore_in_backward(saved)
        return self._restore_rest(saved)

    def migrate(self, comparison: Comparison) -> int:
        saved = load_archive(comparison.checkpoint)
        resized = resize_tables(saved, self._model.state_dict(), comparison)
        kept = self._carry_over(saved["model"], comparison.checkpoint)
        for optimizer, layout in zip(self._saved_optimizers(), self._layout(), strict=True):
            if not _carry_optimizer(optimizer, layout, saved, kept):
                log.warning("The state of %s is reinitialized.", layout["class"])
        self._restore_in_backward(saved, kept - resized)
        for name in self._others.keys() - saved["others"].keys():
            log.warning("%s is not in %s, so it is reinitialized.", name, comparison.checkpoint)
        return self._restore_rest(saved)

    def fine_tune(self, comparison: Comparison) -> None:
        """Loads only the model, without the optimizers or the other state."""
        saved, checkpoint = load_archive(comparison.checkpoint)["model"], comparison.checkpoint
        own = self._model.state_dict()
        reshaped = [
            why for name, why in self._mismatches(saved).items() if name in own.keys() & saved
        ]
        self._allow_reshaped(checkpoint, reshaped)
        self._carry_over(saved, checkpoint)

    def check(self) -> None:
        """Refuses state that has diverged, and weights that differ between the ranks."""
        # Buffers may differ between the ranks, and all must fail together.
        optimizers = [*self._optimizers, *in_backward_optimizers(self.modules).values()]
        for name in filter(None, self._session.all_gather(self._divergence.first(optimizers))):
            raise diverged(name, self._session.saver.resume_point)
        named = [
            (name, parameter.detach())
            for prefix, module in self.modules.items()
            for name, parameter in _replicated(module, prefix).items()
        ]
        sums = [_sums(tensor) for _, tensor in named]
        for rank, theirs in enumerate(self._session.all_gather(sums)):
            for (name, _), (total, size), (other, _) in zip(named, sums, theirs, strict=True):
                if abs(total - other) > _COPY_TOLERANCE * size:
                    raise TrainingError(
                        f"{name} differs between rank {self._session.task_index} and rank {rank}, "
                        "so a checkpoint would lack what one of them trained on. Nothing was "
                        "saved. Call the whole model or its DDP wrapper, not its submodules, and "
                        "leave no_sync before each optimizer step."
                    )

    def _require_unchanged(
        self, checkpoint: Checkpoint, saved: Mapping[str, Any], changes: list[str]
    ) -> None:
        """`changes` are those of the model. This adds those of the optimizers and the others."""
        if saved["optimizer_layout"] != self._layout():
            changes.append("the optimizers, or the parameters in their groups, have changed")
        changes += [f"{name} is new" for name in self._others.keys() - saved["others"].keys()]
        changes += [f"{name} is gone" for name in saved["others"].keys() - self._others.keys()]
        if changes:
            raise ChangedModelError(
                f"{checkpoint} does not match the objects passed to Training: "
                f"{first_few(changes, _MAX_SHOWN)}. Undo that, or pass migrate=True to keep what "
                "has the same name and shape."
            )

    def _allow_reshaped(self, checkpoint: Checkpoint, reshaped: list[str]) -> None:
        if reshaped and not self._session.config.train_config.force_restore_shape_compatible:
            raise TrainingError(
                f"Cannot fine-tune from {checkpoint}: {first_few(reshaped, _MAX_SHOWN)}. With "
                "force_restore_shape_compatible: true, those are reinitialized."
            )

    def _serialized(self, step: int, **content: Any) -> io.BytesIO:
        archive, metrics = io.BytesIO(), self._session.metrics
        content |= {
            "step": step,
            "optimizer_layout": self._layout(),
            "metrics": metrics and _metrics_state(metrics),
        }
        # The archive's own checksums tie it to the offset, so a user cannot switch them off.
        computed_checksums = torch.serialization.get_crc32_options()
        torch.serialization.set_crc32_options(True)
        try:
            torch.save(content, archive)
        finally:
            torch.serialization.set_crc32_options(computed_checksums)
        archive.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(archive):
            raise TrainingError(
                f"Step {step} was not saved, because it could not be loaded with "
                f"weights_only=True: a state_dict holds {', '.join(sorted(unsafe))}. Keep tensors "
                "and Python's plain types there, or allow those with "
                "torch.serialization.add_safe_globals."
            )
        return archive

    @property
    def _names(self) -> dict[torch.Tensor, str]:
        return {
            parameter: name
            for prefix, module in self.modules.items()
            for name, parameter in module.named_parameters(prefix)
        }

    def _saved_optimizers(self) -> list[Any]:
        return [
            NamedOptimizer(each, {}) if is_a(each, "KeyedOptimizer") else each
            for each in self._optimizers
        ]

    def _layout(self) -> list[dict[str, Any]]:
        """PyTorch matches an optimizer's state by position alone, so this adds the names."""
        names = self._names
        layouts = []
        for optimizer in self._optimizers:
            groups = [group["params"] for group in optimizer.param_groups]
            require_saved(optimizer, names)
            named = [[names[parameter] for parameter in group] for group in groups]
            layouts.append({"class": type(optimizer).__name__, "groups": named})
        return layouts

    def _mismatches(self, saved: Mapping[str, Any]) -> dict[str, str]:
        own = self._model.state_dict()
        mismatches = {name: f"{name} is gone" for name in saved if name not in own}
        for name, value in own.items():
            if name not in saved:
                mismatches[name] = f"{name} is new"
            elif torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value):
                old, new = list(saved[name].shape), list(value.shape)
                if old != new:
                    mismatches[name] = f"{name} was {old} and is {new}"
        return mismatches

    def _carry_over(self, saved: Mapping[str, Any], checkpoint: Checkpoint) -> set[str]:
        """Loads what has the same name and shape, and returns those names."""
        mismatches = self._mismatches(saved)
        fitting = {name: value for name, value in saved.items() if name not in mismatches}
        if not fitting:
            raise TrainingError(f"Nothing in {checkpoint} matches this model by name and shape.")
        for why in mismatches.values():
            log.warning("Not carried over from %s: %s.", checkpoint, why)
        self._model.load_state_dict(fitting, strict=False)
        return set(fitting)

    def _restore_in_backward(self, saved: Mapping[str, Any], kept: set[str] | None = None) -> None:
        """After a migration, only for the `kept` parameters."""
        for name, optimizer in self._in_backward.items():
            state = saved.get("in_backward", {}).get(name)
            if state and (kept is None or kept >= optimizer.parameters.keys()):
                optimizer.load_state_dict(state)
            else:
                log.warning("The state of the optimizer %s is reinitialized.", name)

    def _restore_rest(self, saved: Mapping[str, Any]) -> int:
        for name in self._others.keys() & saved["others"].keys():
            self._others[name].load_state_dict(saved["others"][name])
        if state := saved["metrics"]:
            metrics = ProgressiveMetrics(
                state["labels"], state["classification"], self._session.config
            )
            metrics.histograms[:], metrics.sums[:] = state["histograms"], state["sums"]
            self._session.metrics = metrics
        return int(saved["step"])


def modules_of(model: torch.nn.Module, others: Mapping[str, Any]) -> dict[str, torch.nn.Module]:
    """The model and the other modules, by the prefix of their tensors' names."""
    modules = {"": model, **others}
    return {name: each for name, each in modules.items() if isinstance(each, torch.nn.Module)}


def require_saved(optimizer: torch.optim.Optimizer, saved: Container[torch.Tensor]) -> None:
    if any(each not in saved for group in optimizer.param_groups for each in group["params"]):
        raise TrainingError(
            f"{type(optimizer).__name__} updates a parameter that is not the model's, and so "
            "would not be saved. Put it in the model, or pass its module to Training."
        )


def _replicated(module: torch.nn.Module, prefix: str) -> dict[str, torch.Tensor]:
    """The trainable parameters of which each rank has a copy."""
    found = parameters_outside(module, "ShardedModule", prefix=prefix and f"{prefix}.")
    return {name: each for name, each in found.items() if not is_a(each, "DTensor")}


def _carry_optimizer(
    optimizer: Any, layout: Mapping[str, Any], saved: Mapping[str, Any], kept: set[str]
) -> bool:
    """Takes the state of the `kept` parameters from optimizers of the same class."""
    states, settings = {}, {}
    for each in optimized_parameters(saved):
        if each.optimizer_class == layout["class"]:
            states[each.name], settings[each.name] = each.state, each.group
    own = optimizer.state_dict()
    for names, group in zip(layout["groups"], own["param_groups"], strict=True):
        for name, number in zip(names, group["params"], strict=True):
            if name in kept and states.get(name):
                own["state"][number] = states[name]
        # The group's settings include the learning rate, which a scheduler may have changed.
        earlier: Mapping[str, Any] = next((settings[n] for n in names if n in settings), {})
        group |= {key: earlier[key] for key in earlier.keys() - {"params", "param_names"}}
    optimizer.load_state_dict(own)
    return bool(states)


def load_archive(checkpoint: Checkpoint) -> dict[str, Any]:
    path = checkpoint.torch_path
    if ShardedFiles(checkpoint.prefix).exists():
        raise TrainingError(
            f"{checkpoint} holds a sharded model. Shard this one in the same way, which also works "
            "on one rank, or choose another model_dir."
        )
    if not storage.exists(path):
        raise TrainingError(
            f"{path} is missing, so {checkpoint} is incomplete, or is not a checkpoint of "
            "easyrec_stream.torch.Training. Restore it, or choose another model_dir."
        )
    checkpoint.require_intact(checksums=True)
    try:
        with checkpoint.local_copy() as folder:
            local = os.path.join(folder, os.path.basename(path))
            saved = torch.load(local, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise TrainingError(f"Cannot load {path}: {error}") from None
    if not (isinstance(saved, dict) and "format_version" in saved):
        raise TrainingError(
            f"{path} was not saved by easyrec_stream.torch.Training. To start from its weights, "
            "load them into the model with torch.load before you create Training."
        )
    storage.check_version(saved["format_version"], FORMAT_VERSION, path, TrainingError)
    return saved


def _metrics_state(metrics: ProgressiveMetrics) -> dict[str, Any]:
    return {
        "labels": metrics.labels,
        "classification": metrics.classification,
        "histograms": torch.from_numpy(metrics.histograms),
        "sums": torch.from_numpy(metrics.sums),
    }


def _sums(tensor: torch.Tensor) -> tuple[float, float]:
    """The sum of the values, and the sum of their absolute values."""
    if torch.nn.parameter.is_lazy(tensor) or not tensor.is_floating_point():
        return 0.0, 0.0
    kind = torch.promote_types(tensor.dtype, torch.float32)
    return float(tensor.sum(dtype=kind)), float(torch.linalg.vector_norm(tensor, 1, dtype=kind))

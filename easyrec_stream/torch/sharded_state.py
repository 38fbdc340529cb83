"""A model that TorchRec or FSDP2 has sharded, as a checkpoint.

Every rank writes its own shards to one folder, with `torch.distributed.checkpoint`. The chief adds
what is not a tensor, and then the list of all files, which completes the checkpoint's weights.
"""

import contextlib
import functools
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import FileSystem

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.weight_files import ShardedFiles, describe_file
from easyrec_stream.errors import StreamError, TrainingError, first_few
from easyrec_stream.run.changes import Comparison
from easyrec_stream.run.session import Session, WriteWeights
from easyrec_stream.storage.files import reading
from easyrec_stream.torch.optimizers import NamedOptimizer
from easyrec_stream.torch.ranks import Ranks
from easyrec_stream.torch.sharding import is_a, outermost
from easyrec_stream.torch.state import TorchState, load_archive, modules_of, require_saved

log = logging.getLogger(__name__)

#: The file, beside the shards, with all that is not a tensor of a module or of an optimizer.
_REST = "rest.pt"


class _WriteShards(NamedTuple):
    """The chief's call to the other ranks, which wait for the result of its save."""

    prefix: str


class _Stored(FileSystem):
    """Reads through `storage`, so that a rank fetches only the byte ranges that it needs."""

    def concat_path(self, path: Any, suffix: str) -> str:
        return os.path.join(path, suffix)

    def create_stream(self, path: Any, mode: str) -> Any:
        return reading(path)


class _Saved:
    """The contents of a checkpoint, by key."""

    def __init__(self, folder: str, rest: Mapping[str, Any]) -> None:
        self.rest, self._reader = rest, dcp.FileSystemReader("")
        self._reader.fs, self._reader.path = _Stored(), folder
        self.tensors = self._reader.read_metadata().state_dict_metadata
        self.keys = self.tensors.keys() | rest["values"].keys()

    def reshaped(self, own: Mapping[str, Any]) -> dict[str, str]:
        shapes = {
            key: (list(self.tensors[key].size), list(value.size()))
            for key, value in own.items()
            if key in self.tensors and torch.is_tensor(value)
        }
        return {
            key: f"{key} was {old} and is {new}" for key, (old, new) in shapes.items() if old != new
        }

    def read_into(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Fills the tensors in place, however they are sharded, and adds the other values."""
        tensors = {key: value for key, value in own.items() if key in self.tensors}
        planner = dcp.DefaultLoadPlanner(flatten_state_dict=False)
        with _quietly():
            dcp.load(tensors, storage_reader=self._reader, planner=planner, no_dist=True)
        return {key: tensors[key] if key in tensors else self.rest["values"][key] for key in own}


class ShardedState(TorchState):
    """Training waits for its saves, since a copy of the shards may not fit in memory."""

    def __init__(
        self,
        session: Session,
        ranks: Ranks,
        model: torch.nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
        others: Mapping[str, Any],
    ) -> None:
        for module in modules_of(model, others).values():
            if outermost(module, "DistributedModelParallel") not in ([], [module]):
                raise TrainingError(
                    "A DistributedModelParallel inside another module cannot be loaded. Give "
                    "Training that module itself as the model, and any other by keyword."
                )
        super().__init__(session, model, optimizers, others)
        self._ranks = ranks
        self._others = {name: each for name, each in others.items() if name not in self.modules}
        names = self._names
        updated_in_backward = {
            *(each for each in names if hasattr(each, "_in_backward_optimizers")),
            *(each for it in self._in_backward.values() for each in it.parameters.values()),
        }
        self._named = {}
        for number, optimizer in enumerate(optimizers):
            require_saved(optimizer, names.keys() | updated_in_backward)
            self._named[str(number)] = NamedOptimizer(optimizer, names, updated_in_backward)
        own_names = [list(each.parameters) for each in self._named.values()]
        by_optimizer = zip(*ranks.all_gather(own_names, "starting"), strict=True)
        self._optimizer_layout = [
            {"class": type(optimizer).__name__, "parameters": sorted(set().union(*by_rank))}
            for optimizer, by_rank in zip(optimizers, by_optimizer, strict=True)
        ]
        self._named |= self._in_backward
        self._last_written: Checkpoint | None = None
        session.saver.in_background, session.all_gather = False, self._gather_or_write

    def snapshot(self, step: int) -> WriteWeights:
        return functools.partial(self._write, step)

    def resume(self, checkpoint: Checkpoint) -> int:
        if checkpoint == self._last_written:
            # The shards of a new model are in place, so only the rest is taken from the chief.
            return self._restore_rest(_read_rest(checkpoint))
        saved = self._open(checkpoint)
        own = self._module_values(self.modules)
        old = {key for key in saved.keys if not key.startswith("optimizers/")}
        changes = [f"{key} is new" for key in sorted(own.keys() - old)]
        changes += [f"{key} is gone" for key in sorted(old - own.keys())]
        states = self._optimizer_values()
        changes += [f"{key} is new" for key in sorted(states.keys() - saved.keys)]
        changes += saved.reshaped(own | states).values()
        self._require_unchanged(checkpoint, saved.rest, changes)
        self._load_modules(saved, self.modules)
        self._load_optimizers(saved)
        return self._restore_rest(saved.rest)

    def migrate(self, comparison: Comparison) -> int:
        saved = self._open(comparison.checkpoint)
        if reshaped := saved.reshaped(self._module_values(self.modules)):
            raise TrainingError(
                f"migrate=True cannot resize a sharded model: {first_few(reshaped.values(), 20)}. "
                "Undo that, or rename the tensor to have it reinitialized."
            )
        self._load_modules(saved, self.modules)
        self._load_optimizers(saved)
        return self._restore_rest(saved.rest)

    def fine_tune(self, comparison: Comparison) -> None:
        checkpoint, model = comparison.checkpoint, {"": self._model}
        with tempfile.TemporaryDirectory() as folder:
            if ShardedFiles(checkpoint.prefix).exists():
                saved = self._open(checkpoint)
            else:
                self._require_rank_count(checkpoint, 1)
                state = load_archive(checkpoint)["model"]
                values = _save({_key("", name): each for name, each in state.items()}, folder)
                saved = _Saved(folder, {"values": values})
            self._allow_reshaped(checkpoint, [*saved.reshaped(self._module_values(model)).values()])
            self._load_modules(saved, model)

    def _layout(self) -> list[dict[str, Any]]:
        return self._optimizer_layout

    def _require_unchanged(
        self, checkpoint: Checkpoint, saved: Mapping[str, Any], changes: list[str]
    ) -> None:
        # A rank sees only its own tables' optimizer state, and all must fail together.
        gathered = self._ranks.all_gather(changes, "resuming")
        changes = list(dict.fromkeys(change for theirs in gathered for change in theirs))
        super()._require_unchanged(checkpoint, saved, changes)

    def _module_values(self, modules: Mapping[str, torch.nn.Module]) -> dict[str, Any]:
        return {
            _key(prefix, name): value
            for prefix, module in modules.items()
            for name, value in module.state_dict().items()
        }

    def _optimizer_values(self) -> dict[str, Any]:
        return {
            f"optimizers/{label}/{name}/{key}": value
            for label, optimizer in self._named.items()
            for name, state in optimizer.state_dict()["state"].items()
            for key, value in state.items()
        }

    def _gather_or_write(self, value: Any) -> list[Any]:
        while isinstance(call := (gathered := self._ranks.all_gather(value))[0], _WriteShards):
            self._write_shards(Checkpoint(call.prefix))
        return gathered

    def _write(self, step: int, checkpoint: Checkpoint) -> None:
        """The chief's part of a save."""
        self._ranks.all_gather(_WriteShards(checkpoint.prefix))
        files: dict[str, list[int]] = {}
        values: dict[str, Any] = {}
        groups: dict[str, list[Any]] = {label: [] for label in self._named}
        for rank, written in enumerate(self._write_shards(checkpoint)):
            if "error" in written:
                raise OSError(f"rank {rank} failed to write its shards ({written['error']})")
            files |= written["files"]
            values = written["values"] | values
            for label, theirs in written["groups"].items():
                groups.setdefault(label, []).extend(theirs)
        others = {name: other.state_dict() for name, other in self._others.items()}
        count = self._ranks.count
        rest = self._serialized(step, ranks=count, values=values, groups=groups, others=others)
        layout = ShardedFiles(checkpoint.prefix)
        storage.write_bytes(path := os.path.join(layout.folder, _REST), rest.getvalue())
        layout.complete(files | {_REST: describe_file(path)})

    def _write_shards(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """Every rank's part of a save. Gives what each rank has written, or its error."""
        ranks, self._last_written = self._ranks, checkpoint
        own = self._module_values(self.modules) | self._optimizer_values()
        groups = {label: each.state_dict()["param_groups"] for label, each in self._named.items()}
        prefixes = (f"__{ranks.index}_", *([".metadata"] if ranks.index == 0 else []))
        try:
            with storage.staging(ShardedFiles(checkpoint.prefix).folder) as local:
                values = _save(own, local, ranks.group if ranks.count > 1 else None)
                names = [name for name in os.listdir(local) if name.startswith(prefixes)]
                files = {name: describe_file(os.path.join(local, name)) for name in names}
            written: dict[str, Any] = {"files": files, "values": values, "groups": groups}
        except dcp.CheckpointException as error:
            written = {"error": "; ".join(repr(cause) for cause, _ in error.failures.values())}
        except (OSError, StreamError) as error:
            written = {"error": str(error)}
        return ranks.all_gather(written)

    def _open(self, checkpoint: Checkpoint) -> _Saved:
        layout = ShardedFiles(checkpoint.prefix)
        if not layout.exists() and storage.exists(checkpoint.torch_path):
            raise TrainingError(
                f"{checkpoint} holds a model that was not sharded. To continue from its weights "
                "and its position, name it as train_config.fine_tune_checkpoint, with a new "
                "model_dir."
            )
        damage = checkpoint.damage(checksums=True) if self._ranks.index == 0 else None
        if damage := self._ranks.all_gather(damage, "resuming")[0]:
            raise TrainingError(
                f"Cannot read {checkpoint}: {damage} {checkpoint.recovery_advice()}"
            )
        if not layout.exists():
            raise TrainingError(f"{checkpoint} was not saved by easyrec_stream.torch.Training.")
        saved = _Saved(layout.folder, _read_rest(checkpoint))
        self._require_rank_count(checkpoint, saved.rest["ranks"])
        return saved

    def _require_rank_count(self, checkpoint: Checkpoint, saved_count: int) -> None:
        """Each rank's id map serves a range of ids, so maps can be joined but not split."""
        modules, count = self.modules.values(), self._ranks.count
        if saved_count % count and any(
            outermost(it, "MCHManagedCollisionModule") for it in modules
        ):
            raise TrainingError(
                f"{checkpoint} was saved by {saved_count} rank(s), and TorchRec cannot reshard its "
                f"managed-collision tables for {count}. Use a number that divides {saved_count}."
            )

    def _load_modules(self, saved: _Saved, modules: Mapping[str, torch.nn.Module]) -> None:
        """Loads what has the same name and shape."""
        own = self._module_values(modules)
        fitting = own.keys() & saved.keys - saved.reshaped(own).keys()
        if not fitting:
            raise TrainingError("Nothing in the checkpoint matches this model by name and shape.")
        for key in sorted(own.keys() - fitting):
            log.warning("%s is not carried over, so it is reinitialized.", key)
        own |= saved.read_into({key: own[key] for key in fitting})
        for prefix, module in modules.items():
            # The tensors are filled already, but a module may have more to do, such as sorting.
            module.load_state_dict({name: own[_key(prefix, name)] for name in module.state_dict()})

    def _load_optimizers(self, saved: _Saved) -> None:
        """Loads each parameter's state, unless the optimizer has been replaced by another kind."""
        kinds = zip(saved.rest["optimizer_layout"], self._layout(), strict=False)
        same = {str(n) for n, (old, new) in enumerate(kinds) if old["class"] == new["class"]}
        existing = self._optimizer_values()
        reshaped = saved.reshaped(existing)
        for key in sorted(existing.keys() - saved.keys | reshaped.keys()):
            log.warning("%s is not carried over, so it is reinitialized.", key)
        for label, optimizer in self._named.items():
            if label not in same and label not in self._in_backward:
                log.warning("The state of optimizer %s is reinitialized.", label)
                continue
            prefix, wanted = f"optimizers/{label}/", {}
            for key in saved.keys - reshaped.keys():
                name = key.removeprefix(prefix).rpartition("/")[0]
                if (parameter := optimizer.parameters.get(name)) is None:
                    continue
                if key in existing or key not in saved.tensors:
                    wanted[key] = existing.get(key)
                elif not is_a(parameter, "ShardedTensor"):
                    wanted[key] = _empty_state(saved.tensors[key], parameter)
            states: dict[str, dict[str, Any]] = {}
            for key, value in saved.read_into(wanted).items():
                name, _, last = key.removeprefix(prefix).rpartition("/")
                states.setdefault(name, {})[last] = value
            groups = saved.rest["groups"].get(label, ())
            optimizer.load_state_dict({"state": states, "param_groups": groups})


def _key(prefix: str, name: str) -> str:
    return f"others/{prefix}/{name}" if prefix else f"model/{name}"


def _empty_state(metadata: Any, parameter: torch.Tensor) -> torch.Tensor:
    """A tensor for state that the optimizer would create only in its first step."""
    dtype = metadata.properties.dtype
    if metadata.size == parameter.shape and parameter.ndim:
        return torch.zeros_like(parameter, dtype=dtype)
    return torch.zeros(metadata.size, dtype=dtype)


def _save(values: Mapping[str, Any], folder: str, group: Any = None) -> dict[str, Any]:
    """Writes the tensors, with the group's other ranks if there is one. Returns the rest."""
    tensors = {key: value for key, value in values.items() if torch.is_tensor(value)}
    planner = dcp.DefaultSavePlanner(flatten_state_dict=False, dedup_save_to_lowest_rank=True)
    with _quietly():
        dcp.save(
            tensors,
            storage_writer=dcp.FileSystemWriter(folder),
            planner=planner,
            process_group=group,
            no_dist=group is None,
        )
    return {key: value for key, value in values.items() if key not in tensors}


def _read_rest(checkpoint: Checkpoint) -> dict[str, Any]:
    content = storage.read_bytes(os.path.join(ShardedFiles(checkpoint.prefix).folder, _REST))
    return torch.load(io.BytesIO(content or b""), map_location="cpu", weights_only=True)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of every call that is made without a process group, even on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        yield

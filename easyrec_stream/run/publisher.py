"""Writes a `model_dir`: publishes checkpoints, prunes old ones and rolls back.

A checkpoint is published once the list file, which `tf.train.latest_checkpoint` reads, names it.
Replacing that file is the one atomic step. At a URL that step goes through the folder's fence, and
each writer gives its checkpoints names of its own, so that it cannot touch a later writer's.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.listing import LIST_FILE, write_list
from easyrec_stream.config.secrets import redacted_text
from easyrec_stream.errors import TrainingError
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.export_folders import served_steps
from easyrec_stream.storage.fence import fence_around, take_over
from easyrec_stream.storage.files import reading

# Names the checkpoints that a save is adding or pruning, so that no others are ever cleaned up.
_UNFINISHED = ".unfinished"
# Names the folder that a rollback is moving checkpoints to. That folder's own list names them.
_ROLLBACK = ".rollback"
_OUR_NAME = re.compile(r"model\.ckpt(-w\d+)?(-m\d+|-whole)?-\d+")
_CONFIG_HEADER = "# The config of the latest run, without secrets. Each run writes it anew.\n"


def record_config(config: EasyRecConfig) -> None:
    """Writes model_dir/pipeline.config, as EasyRec does, unless that is the user's own file."""
    path = os.path.join(config.model_dir, "pipeline.config")
    if (storage.read_text(path) or _CONFIG_HEADER).startswith(_CONFIG_HEADER):
        storage.write_text(path, _CONFIG_HEADER + redacted_text(config))


def recorded_config(model_dir: str) -> str | None:
    """What `record_config` wrote. None for a user's own file, which may have been edited since."""
    text = storage.read_text(os.path.join(model_dir, "pipeline.config"))
    return text if text and text.startswith(_CONFIG_HEADER) else None


def check_model_dir(model_dir: str) -> None:
    """Raises unless a run could save its checkpoints there. Changes nothing."""
    if storage.local_path(model_dir) is not None and re.search(r"\[.*\]|\\", model_dir):
        raise TrainingError(
            f"TensorFlow treats the brackets or backslashes in {model_dir} as a pattern, and "
            "could not read a checkpoint back from there. Choose another model_dir."
        )
    if storage.is_folder(model_dir) and not Checkpoint.latest(model_dir):
        # An interrupted first save will be cleaned up, and so does not count.
        stored = set(Checkpoint.stored(model_dir)) - _unfinished(model_dir)
        if ours := [each for each in stored if _OUR_NAME.fullmatch(each.name)]:
            newest = max(ours, key=lambda each: each.step or 0)
            raise TrainingError(
                f"{model_dir} holds checkpoints but not the file {LIST_FILE!r} that names the "
                f"latest. To resume, create it with the line model_checkpoint_path: "
                f'"{newest.name}". To start a new model, choose another model_dir.'
            )


def _unfinished(model_dir: str) -> set[Checkpoint]:
    names = (storage.read_text(os.path.join(model_dir, _UNFINISHED)) or "").splitlines()
    valid = [name for name in names if re.fullmatch(r"[^/]+-\d+", name)]
    return {Checkpoint(os.path.join(model_dir, name)) for name in valid}


class Publisher:
    """The only writer of a `model_dir`. Hold the folder's lock, and make one only to write."""

    def __init__(self, model_dir: str, keep: int) -> None:
        """Keeps the newest `keep` checkpoints, or all for 0, and the others that `_kept` names."""
        check_model_dir(model_dir)
        self._folder = model_dir
        fence = take_over(model_dir)
        #: What the names of new checkpoints begin with.
        self.stem = f"model.ckpt-w{fence.writer}" if fence else "model.ckpt"
        self.keep = keep
        #: Asked before a checkpoint is pruned. If it returns True, the files stay, but unlisted.
        self.spares: Callable[[Checkpoint], bool] = lambda checkpoint: False
        #: A checkpoint that waits to be exported, and so is not pruned.
        self.awaited: Checkpoint | None = None
        #: The checkpoint from before a running backfill, which is not pruned either.
        self.pinned: Checkpoint | None = None
        storage.make_folder(model_dir)
        self._listed = Checkpoint.listed(model_dir)
        self._finish_rollback()
        self._clean_up()

    @property
    def latest(self) -> Checkpoint | None:
        return self._listed[-1] if self._listed else None

    def migrated_name(self, step: int) -> str:
        """A name for migrated weights at the latest step, so that the old ones are not touched."""
        endings = (f"-m{number}-{step}" for number in itertools.count(1))
        taken = [each.name for each in self._listed]
        return self.stem + next(
            ending for ending in endings if not any(name.endswith(ending) for name in taken)
        )

    def publish(
        self,
        step: int,
        offset: Offset,
        write_weights: Callable[[Checkpoint], object],
        summary: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Checkpoint:
        """Makes `step` the latest checkpoint.

        `write_weights` writes the framework's files. It is not called if `step` is the latest
        already: the weights are the same then, and only the position has moved.
        """
        if not name and self.latest and self.latest.step == step:
            name = self.latest.name
        checkpoint = Checkpoint(self._path(name or f"{self.stem}-{step}"))
        with self._saving(checkpoint):
            if checkpoint == self.latest:
                checkpoint.replace_offset(offset)
            else:
                self._add(checkpoint, offset, write_weights, summary or {})
        return checkpoint

    def replace_offset(self, checkpoint: Checkpoint, offset: Offset) -> None:
        with self._saving(checkpoint):
            checkpoint.replace_offset(offset)

    def roll_back(self, checkpoint: Checkpoint, aside: str) -> None:
        """Makes a listed checkpoint the latest, and moves later ones to the subfolder `aside`."""
        count = self._listed.index(checkpoint) + 1
        storage.make_folder(self._path(aside))
        # What is set aside must stay readable after its bases are pruned here.
        bases = {base for each in self._listed[count:] for base in each.bases()}
        for file in (file for base in bases - set(self._listed[count:]) for file in base.files()):
            target = os.path.join(self._path(aside), os.path.basename(file))
            with reading(file) as source, storage.replacing(target) as copy:
                shutil.copyfileobj(source, copy)
        write_list(self._path(aside), [each.name for each in self._listed[count:]])
        storage.write_text(self._path(_ROLLBACK), aside)
        self._write_list(self._listed[:count])
        self._finish_rollback()

    @contextlib.contextmanager
    def _saving(self, checkpoint: Checkpoint) -> Iterator[None]:
        try:
            # On storage without locks, only this check notices a second writer.
            if Checkpoint.latest(self._folder) != self.latest:
                if fence := fence_around(self._folder):
                    fence.check()
                raise TrainingError(
                    f"Something else has changed the checkpoints in {self._folder} during this "
                    "run. Give each job its own model_dir, and stop a job before editing it."
                )
            yield
        except OSError as error:
            intact = self.latest
            with contextlib.suppress(OSError):
                intact = Checkpoint.latest(self._folder)
            raise TrainingError(
                f"Could not save {checkpoint}: {error}. Free some space or fix the storage, then "
                "run the same command" + (f" to resume from {intact}." if intact else " again.")
            ) from error

    def _finish_rollback(self) -> None:
        if aside := storage.read_text(self._path(_ROLLBACK)):
            for target in Checkpoint.listed(self._path(aside)):
                if (source := Checkpoint(self._path(target.name))) not in self._listed:
                    for file in source.files():
                        storage.rename(file, os.path.join(target.folder, os.path.basename(file)))
            storage.remove(self._path(_ROLLBACK))

    def _kept(self, checkpoints: list[Checkpoint]) -> list[Checkpoint]:
        """The newest, the newest healthy one, the served, awaited and pinned, and their bases."""
        healthy = next((each for each in checkpoints[::-1] if not each.health_problem()), None)
        served = served_steps(self._folder)
        kept = {*checkpoints[-self.keep :], *filter(None, (healthy, self.awaited, self.pinned))}
        kept |= {each for each in checkpoints if each.step in served}
        if self.keep:
            bases = {each: each.bases() for each in checkpoints}
            # One damaged file ruins a chain, so an independent whole checkpoint stays too.
            kept.update([each for each in checkpoints if not bases[each]][-min(self.keep, 2) :])
            kept.update([base for each in kept for base in bases.get(each, ())])
        return [each for each in checkpoints if each in kept]

    def _add(
        self,
        checkpoint: Checkpoint,
        offset: Offset,
        write_weights: Callable[[Checkpoint], object],
        summary: Mapping[str, Any],
    ) -> None:
        others = [each for each in self._listed if each != checkpoint]
        candidates = [*others, checkpoint]
        newest = candidates[-self.keep :]
        pruned = [each for each in others if not (each in newest or self.spares(each))]
        try:
            names = [each.name for each in [checkpoint, *pruned]]
            storage.write_text(self._path(_UNFINISHED), "\n".join(names))
            if others != self._listed:
                # After a rollback the same step is saved again, so unlist the old one first.
                self._write_list(others)
            checkpoint.remove()
            # The offset goes first, so that weights are never found without it.
            checkpoint.write_offset(offset)
            checkpoint.write_summary(summary)
            write_weights(checkpoint)
            checkpoint.seal(offset)
            for file in checkpoint.files():
                storage.sync(file)
            storage.sync(self._folder)
            # Only now is the new checkpoint's health known. Cleaning up skips what is listed.
            kept = self._kept(candidates)
        except BaseException:
            self._clean_up()
            raise
        # If this fails, either list may be the one on disk, so both checkpoints must stay.
        self._write_list(kept)
        self._clean_up()

    def _write_list(self, checkpoints: list[Checkpoint]) -> None:
        write_list(self._folder, [each.name for each in checkpoints])
        self._listed = checkpoints

    def _clean_up(self) -> None:
        """Removes the half-written checkpoint of a save that failed, or those that it pruned."""
        for checkpoint in _unfinished(self._folder) - set(Checkpoint.listed(self._folder)):
            checkpoint.remove()
        storage.remove(self._path(_UNFINISHED))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

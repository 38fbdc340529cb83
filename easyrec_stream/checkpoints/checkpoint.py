"""A checkpoint: the weights of one step, the offset that they were trained up to, and metadata."""

import contextlib
import logging
import os
import re
import shlex
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from easyrec_stream import storage
from easyrec_stream.checkpoints import verdicts
from easyrec_stream.checkpoints.chain import index_digest, read_chain
from easyrec_stream.checkpoints.listing import read_list
from easyrec_stream.checkpoints.seal import Seal, read_seal, write_seal
from easyrec_stream.checkpoints.verdicts import Verdict, VerdictKind
from easyrec_stream.checkpoints.weight_files import (
    LAYOUTS,
    WEIGHT_SUFFIXES,
    IndexedFiles,
    TorchArchive,
    UnreadableIndexError,
    WeightFiles,
)
from easyrec_stream.errors import PositionError, TrainingError
from easyrec_stream.positions.offsets import Offset

log = logging.getLogger(__name__)

#: A pattern for what follows the prefix in the name of each of a checkpoint's files.
SUFFIX = rf"\.({WEIGHT_SUFFIXES}|offset|seal|meaning|json|backfills|health|gate)"
# A killed save leaves temporary copies of those files, and the folder of TensorFlow's saver.
_OWN_ENDING = re.compile(
    rf"{SUFFIX}(\.tmp|\.tmp[0-9a-f]{{32}}|\.tempstate\d+)?|_temp(_[0-9a-f]{{32}})?"
)
_SUMMARY_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """The files that share a prefix, such as `model_dir/model.ckpt-1000`.

    This is only their address, so the files need not exist. It prints as the prefix.
    """

    prefix: str

    def __str__(self) -> str:
        return self.prefix

    def __fspath__(self) -> str:
        return self.prefix

    @classmethod
    def listed(cls, folder: str) -> list["Checkpoint"]:
        """The folder's published checkpoints, oldest first."""
        names = read_list(folder) if storage.is_folder(folder or ".") else []
        return [cls(os.path.join(folder, name)) for name in names]

    @classmethod
    def latest(cls, folder: str) -> "Checkpoint | None":
        names = read_list(folder)
        return cls(os.path.join(folder, names[-1])) if names else None

    @classmethod
    def stored(cls, folder: str) -> list["Checkpoint"]:
        """The checkpoints that have weights in the folder, whether they are published or not."""
        # A user's own `.pt` file is no checkpoint.
        pattern = r".+(?=\.index$)|model\.ckpt-.+(?=\.(?:pt|shards)$)"
        found = (re.match(pattern, file) for file in storage.list_folder(folder))
        return [cls(os.path.join(folder, name)) for name in {match[0] for match in found if match}]

    @staticmethod
    def any_had_offset(folder: str) -> bool:
        """Whether an offset was saved with any checkpoint there, even one that is incomplete."""
        return any(file.endswith((".offset", ".seal")) for file in storage.list_folder(folder))

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        """The checkpoint that a user names by its prefix, by one of its files or by a model_dir."""
        given = cls(os.fspath(path).rstrip("/") or os.fspath(path))
        # Not `exists`, because a user's own `model.pt` may lie beside the folder `model`.
        if given.has_offset() or IndexedFiles(given.prefix).exists():
            return given
        if storage.is_folder(given.prefix):
            return cls.latest(given.prefix) or given
        given = cls(re.sub(f"{SUFFIX}$", "", given.prefix))
        if storage.local_path(given.prefix) is None and given.name == f"model.ckpt-{given.step}":
            # At a URL a name also holds its writer's number, which the user need not know.
            same_step = [each for each in cls.listed(given.folder) if each.step == given.step]
            return same_step[-1] if same_step else given
        return given

    @classmethod
    def find(cls, path: str | os.PathLike[str]) -> "Checkpoint":
        """Like `at`, but raises unless the checkpoint has weights."""
        found = cls.at(path)
        if found.exists():
            return found
        if storage.is_folder(found.prefix):
            raise TrainingError(
                f"{path} holds no checkpoint. Give a model_dir that was trained into, or a prefix "
                "such as model_dir/model.ckpt-1000."
            )
        if [found] == cls.listed(found.folder)[-1:]:
            raise TrainingError(f"{found.damage()} {found.recovery_advice()}")
        raise TrainingError(
            f"{found} is neither a folder nor a checkpoint ({found._weights().path} is missing). "
            "Give a model_dir, or the prefix of a checkpoint that is still kept."
        )

    @property
    def folder(self) -> str:
        return os.path.dirname(self.prefix)

    @property
    def name(self) -> str:
        return os.path.basename(self.prefix)

    @property
    def step(self) -> int | None:
        """None if the name does not end in one."""
        match = re.search(r"-(\d+)$", self.prefix)
        return int(match[1]) if match else None

    @property
    def offset_path(self) -> str:
        return f"{self.prefix}.offset"

    @property
    def seal_path(self) -> str:
        return f"{self.prefix}.seal"

    @property
    def model_spec_path(self) -> str:
        return f"{self.prefix}.meaning"

    @property
    def torch_path(self) -> str:
        return TorchArchive(self.prefix).path

    def files(self) -> list[str]:
        """Its own files, without those that a user has only named after it."""
        return [
            os.path.join(self.folder, file)
            for file in storage.list_folder(self.folder or ".")
            if file.startswith(self.name) and _OWN_ENDING.fullmatch(file, len(self.name))
        ]

    def local_copy(self) -> storage.LocalCopy:
        """Its files in a local folder, for a framework to read."""
        if storage.local_path(self.prefix) is not None:
            return storage.LocalCopy(self.folder)
        return storage.LocalCopy(self.folder, map(os.path.basename, self.files()))

    def exists(self) -> bool:
        """Whether it has weights. They may still be damaged."""
        return self._weights().exists()

    def remove(self) -> None:
        # The main file goes first, so that nothing takes the rest for a checkpoint.
        storage.remove(self._weights().path)
        for file in self.files():
            storage.remove(file)

    def bases(self) -> list["Checkpoint"]:
        """The checkpoints that it builds on: a whole one, then those of changed rows after it.

        Empty if it is whole itself, or if its list of them is unreadable, which `damage` reports.
        """
        try:
            return list(self._base_digests())
        except TrainingError:
            return []

    def damage(self, checksums: bool = False, intact: Container["Checkpoint"] = ()) -> str | None:
        """What is wrong with the weights, if anything. Bases in `intact` are not checked again.

        Missing and truncated files are found at once. With `checksums`, all the weights are read.
        """
        try:
            base, damage = self._damaged_base(checksums, intact)
        except TrainingError as error:
            return str(error)
        if base:
            return f"{self.name} holds only changed rows and builds on {base.name}. {damage}"
        return self._own_damage(checksums)

    def _damaged_base(
        self, checksums: bool, intact: Container["Checkpoint"] = ()
    ) -> tuple["Checkpoint | None", str | None]:
        """The first damaged base, and what is wrong with it."""
        for base, digest in self._base_digests().items():
            if base in intact:
                continue
            if damage := base._own_damage(checksums):
                return base, damage
            if index_digest(base.prefix) != digest:
                return base, f"{base}.index is damaged, or has been replaced."
        return None, None

    def _base_digests(self) -> dict["Checkpoint", str]:
        chain = read_chain(self.prefix)
        bases = chain.bases.items() if chain else ()
        return {Checkpoint(os.path.join(self.folder, name)): digest for name, digest in bases}

    def _own_damage(self, checksums: bool) -> str | None:
        seal = None
        # A damaged seal is reported when the offset is read.
        with contextlib.suppress(PositionError):
            seal = self._seal()
        weights = seal.weights if seal else self._weights()
        try:
            return weights.damage(checksums)
        except FileNotFoundError as error:
            return f"{error.filename} is missing."
        except UnreadableIndexError:
            return None if seal and seal.covers_weights() else f"{weights.path} is damaged."

    def require_intact(self, checksums: bool = False) -> None:
        if damage := self.damage(checksums):
            raise TrainingError(f"Cannot read {self}: {damage} {self.recovery_advice()}")

    def recovery_advice(self) -> str:
        """For a damaged checkpoint: the `rollback` to the newest intact one before it."""
        listed = self.listed(self.folder)
        broken = self._damaged_base(checksums=True)[0] if self.bases() else None
        for earlier in reversed(listed[: listed.index(self)] if self in listed else []):
            if broken not in (earlier, *earlier.bases()) and not earlier.damage():
                return (
                    "Restore it from a backup, or go back to an earlier checkpoint with "
                    f"'easyrec-stream rollback {shlex.quote(self.folder or '.')} --to "
                    f"{earlier.step}'."
                )
        return (
            "No earlier checkpoint is intact. Restore it from a backup, or use another model_dir."
        )

    def has_offset(self) -> bool:
        return storage.exists(self.offset_path)

    def offset(self) -> Offset:
        """Raises PositionError if it is missing, is damaged or belongs to other weights."""
        if committed := storage.committed_text(self.offset_path):
            return Offset.parse(committed.encode(), self.offset_path)
        if (text := storage.read_bytes(self.offset_path)) is None:
            raise PositionError(
                f"{self.offset_path} does not exist, so it is unknown what that checkpoint has "
                "trained on. Check the path. To start reading where the config says, create that "
                "file with {} in it."
            )
        offset = Offset.parse(text, self.offset_path)
        # An empty offset asks for the config's start, whatever the weights.
        if self._matches_weights(text) or not offset:
            return offset
        if storage.read_bytes(self.offset_path) != text:
            return self.offset()  # A running job has just replaced it.
        problem = f"{self.offset_path} was not saved with the weights beside it"
        if damage := self.damage():
            raise PositionError(f"{problem}: {damage} {self.recovery_advice()}")
        raise PositionError(
            f"{problem}, so rows would be lost or repeated. {self.recovery_advice()} If you "
            f"changed the position on purpose, delete {self.seal_path}."
        )

    def write_offset(self, offset: Offset) -> None:
        storage.write_text(self.offset_path, offset.text)

    def replace_offset(self, offset: Offset) -> None:
        """Gives the same weights a new offset. The seal keeps the old one, in case of a kill."""
        storage.commit_text(self.offset_path, offset.text)
        old = storage.read_bytes(self.offset_path)
        still_valid = [old] if old and self._matches_weights(old) else []
        write_seal(self.seal_path, self._weights(), [offset.text.encode(), *still_valid])
        self.write_offset(offset)

    def seal(self, offset: Offset) -> None:
        """Records that `offset` belongs to the weights as they are now."""
        write_seal(self.seal_path, self._weights(), [offset.text.encode()])

    def summary(self) -> dict[str, Any]:
        """The time, the number of workers and the metrics at the save. Empty if none was saved."""
        advice = "It holds only metrics for display, so you can delete it."
        path = f"{self.prefix}.json"
        return storage.read_document(path, _SUMMARY_VERSION, TrainingError, advice, dict) or {}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        storage.write_document(f"{self.prefix}.json", _SUMMARY_VERSION, summary)

    def verdict(self, kind: VerdictKind) -> Verdict | None:
        """None if the checkpoint was not checked."""
        return verdicts.read_verdict(f"{self.prefix}.{kind}")

    def write_verdict(self, kind: VerdictKind, verdict: Verdict) -> None:
        verdicts.write_verdict(f"{self.prefix}.{kind}", verdict)

    def health_problem(self) -> str | None:
        return (self.verdict("health") or {}).get("problem")

    def record_gate(self, verdict: Verdict) -> bool:
        """Also counts a miss for the folder, and returns whether it did.

        A restart judges the latest checkpoint again, which must not count twice.
        """
        is_new_miss = bool(verdict["problem"]) and not (self.verdict("gate") or {}).get("problem")
        misses = (verdicts.read_gate(self.folder) or {}).get("misses", 0) + is_new_miss
        verdicts.write_verdict(verdicts.gate_path(self.folder), verdict | {"misses": misses})
        self.write_verdict("gate", verdict)
        return is_new_miss

    def _weights(self) -> WeightFiles:
        candidates = (layout(self.prefix) for layout in LAYOUTS.values())
        return next((each for each in candidates if each.exists()), IndexedFiles(self.prefix))

    def _seal(self) -> Seal | None:
        return read_seal(self.seal_path, self.prefix)

    def _matches_weights(self, offset: bytes) -> bool:
        """True without a seal too, as for the checkpoints of EasyRec and of users' own loops."""
        if (seal := self._seal()) is None:
            return True
        same_offset = seal.covers_offset(offset)
        if not seal.weights.exists():
            return same_offset
        same_weights = seal.covers_weights()
        if not (same_offset or same_weights):
            log.warning("Another program has replaced %s, so its position is not verified.", self)
        return same_offset == same_weights

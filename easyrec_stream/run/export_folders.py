"""A folder of exports, each in a numbered subfolder, as TensorFlow Serving reads it.

On a disk, an export appears and disappears by a rename. At a URL, the file that a server looks for
is uploaded last and deleted first, and a marker beside the subfolder hides it from us meanwhile.
"""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import ServingError, TrainingError
from easyrec_stream.run import deltas
from easyrec_stream.storage.copies import download, files_under
from easyrec_stream.storage.files import upload

FORMAT_VERSION = 1
#: The path of the record within each export. Only folders that have one are ever pruned.
RECORD = "assets.extra/export.json"

# Servers ignore names that are not numbers.
_DRAFT = ".draft"
_UNFINISHED = ".unfinished-"
#: Servers and loaders take a folder with one of these for a whole model.
_MAIN_FILES = ("saved_model.pb", "model.pt2")
#: A server that starts applies all of an export's deltas, so a whole export follows this many.
_MAX_DELTAS = 1000
#: Deltas bring a checkpoint every few seconds, so this many exports keep theirs for rollbacks.
_ROLLBACK_POINTS = 10


def versions(export_dir: str) -> list[str]:
    """The paths of the numbered subfolders, oldest first."""
    numbers = _numbers(export_dir)
    return [os.path.join(export_dir, name) for name in sorted(numbers, key=int)]


def _numbers(export_dir: str, unfinished: bool = False) -> list[str]:
    """The names of the whole versions, or else of those that are being uploaded or deleted."""
    names = storage.list_folder(export_dir) if storage.is_folder(export_dir) else []
    marked = {name.removeprefix(_UNFINISHED) for name in names if name.startswith(_UNFINISHED)}
    # A server may load one that has its main file, so that counts even if a kill left its marker.
    marked -= {name for name in marked if _has_main_file(os.path.join(export_dir, name))}
    chosen = marked if unfinished else set(names) - marked
    return [name for name in chosen if re.fullmatch(r"[0-9]+", name)]


def _has_main_file(version: str) -> bool:
    return any(storage.find_file(os.path.join(version, name)) for name in _MAIN_FILES)


def read_record(version: str) -> dict[str, Any] | None:
    """None for a folder that something else wrote."""
    if not storage.is_folder(version):
        return None
    path, advice = os.path.join(version, RECORD), f"Delete {version}."
    return storage.read_document(
        path, FORMAT_VERSION, TrainingError, advice, dict, otherwise="export to another folder"
    )


def usual_folders(model_dir: str) -> list[str]:
    return [os.path.join(model_dir, "export", name) for name in ("final", "latest", "best")]


def served(export_dir: str) -> tuple[str, dict[str, Any]] | None:
    """The version that a server loads, if it is ours, and its record as of its last delta."""
    for version in versions(export_dir)[-1:]:
        if record := read_record(version):
            return version, with_deltas(version, record)
    return None


def baselines(export_dir: str) -> list[tuple[str, dict[str, Any]]]:
    """What a checkpoint is compared with: the newest export, as of its last delta and without any.

    The first shows a sudden fall, and the second a decline in many small steps.
    """
    if not (found := served(export_dir)):
        return []
    whole = read_record(found[0]) if "follows" in found[1] else None
    return [found, (found[0], whole)] if whole else [found]


def with_deltas(
    version: str, record: dict[str, Any], without: Sequence[str] = ()
) -> dict[str, Any]:
    """An export's record, updated by that of its last readable delta before any gap."""
    paths = enumerate(deltas.listed(version) if record.get("takes_deltas") else [], 1)
    for path in reversed([path for place, path in paths if deltas.number(path) == place]):
        with contextlib.suppress(ServingError):
            if path not in without:
                return record | deltas.read_record(path)
    return record


def served_steps(model_dir: str) -> set[int]:
    """The steps being served, and those of the recent exports that take deltas."""
    found = set()
    for folder in usual_folders(model_dir):
        if newest := served(folder):
            found.add(newest[1]["step"])
        recent = filter(None, map(read_record, versions(folder)[-_ROLLBACK_POINTS:]))
        found.update(record["step"] for record in recent if record.get("takes_deltas"))
    return found


def records(export_dir: str) -> dict[str, dict[str, Any]]:
    """The record of each version of ours, oldest first."""
    found = {version: read_record(version) for version in versions(export_dir)}
    return {version: record for version, record in found.items() if record}


def steps(export_dir: str) -> dict[str, int]:
    """The step of each version of ours, oldest first."""
    return {version: record["step"] or 0 for version, record in records(export_dir).items()}


def is_export_of(record: dict[str, Any], checkpoint: Checkpoint) -> bool:
    """A migration adds a checkpoint at the same step, so only the name tells them apart.

    A record from before 0.3.0 has no name, and may be of any checkpoint of its step.
    """
    if name := record.get("checkpoint"):
        return has_weights_of(checkpoint, name)
    return bool(checkpoint.step == record["step"])


def has_weights_of(checkpoint: Checkpoint, name: str) -> bool:
    """Whether it is the checkpoint of that name, or that link saved again whole."""
    is_copy = "-whole-" in checkpoint.name and _place(name) == _place(checkpoint.name)
    return is_copy or name == checkpoint.name


def later_versions(
    export_dir: str, checkpoint: Checkpoint, set_aside: Sequence[Checkpoint]
) -> list[str]:
    """The exports made after the checkpoint, and the later deltas of the other exports.

    `set_aside` lists the later checkpoints on disk.
    """

    def is_later(record: dict[str, Any]) -> bool:
        place = _place(record.get("checkpoint") or f"-{record['step']}")
        others = (each for each in set_aside if not has_weights_of(each, checkpoint.name))
        return place > _place(checkpoint.name) or any(is_export_of(record, c) for c in others)

    found = []
    for version, record in records(export_dir).items():
        if is_later(record):
            found.append(version)
            continue
        for path in reversed(deltas.listed(version)):
            # A delta that cannot be read may be a later one, and no server can use it.
            with contextlib.suppress(ServingError):
                if not is_later(deltas.read_record(path)):
                    break
            found.append(path)
    return found


def _place(name: str) -> tuple[int, int]:
    """A checkpoint's step, and which migration at that step it is the result of."""
    match = re.search(r"(?:-m(\d+))?-(\d+)$", name)
    return (int(match[2]), int(match[1] or 0)) if match else (0, 0)


def withdraw(export_dir: str, later: Sequence[str]) -> None:
    """Sets the `later` versions aside, and has servers go back to the newest of the rest."""
    with storage.lock(os.path.join(export_dir, ".lock"), wait=True):
        ours = records(export_dir)
        # The newest delta goes first, so that a kill leaves no gap.
        for path in sorted(set(later) - ours.keys(), reverse=True):
            storage.remove(path)
            storage.sync(os.path.dirname(path))
        later = [version for version in later if version in ours]
        good = [version for version in ours if version not in later]
        is_local = storage.local_path(export_dir) is not None
        # Some servers only ever move to a higher number.
        if later and good and good[-1] != versions(export_dir)[-1]:
            if is_local:
                storage.rename(good[-1], _next_version(export_dir))
            else:
                _upload_version(export_dir, lambda folder: download(good[-1], folder))
                _delete_version(good[-1])
        for version in later:
            aside = os.path.join(export_dir, f"set-aside-{os.path.basename(version)}")
            if is_local:
                storage.rename(version, aside)
                continue
            with storage.staging(aside) as folder:
                download(version, folder)
            _delete_version(version)
        storage.sync(export_dir)


def publish(export_dir: str, write: Callable[[str], None], keep: int) -> str:
    """Adds the version that `write(folder)` makes, and prunes to the newest `keep` if above 0.

    `folder` is always local.
    """
    with _publishing(export_dir):
        ours = [each for each in versions(export_dir) if keep > 0 and read_record(each)]
        is_local = storage.local_path(export_dir) is not None
        version = (_rename_version if is_local else _upload_version)(export_dir, write)
        # Each export prunes one export's deltas. A few more make up for those that were killed.
        for old in versions(export_dir)[-_ROLLBACK_POINTS : -deltas.KEEPING_EXPORTS]:
            for path in reversed(deltas.listed(old)):
                storage.remove(path)
        for old in [*ours, version][:-keep]:
            _delete_version(old)
    return version


def add_delta(
    version: str, record: Mapping[str, Any], changes: Mapping[str, deltas.WeightChange]
) -> str | None:
    """Returns its path, or None if it cannot follow the version that is being served."""
    export_dir = os.path.dirname(version)
    with _publishing(export_dir):
        last, paths = served(export_dir), deltas.listed(version)
        if not (last and last[0] == version and last[1]["id"] == record["follows"]):
            return None
        has_gap = bool(paths) and deltas.number(paths[-1]) != len(paths)
        if has_gap or len(paths) >= _MAX_DELTAS:
            return None
        return deltas.write(version, record, changes)


@contextlib.contextmanager
def _publishing(export_dir: str) -> Iterator[None]:
    try:
        storage.make_folder(export_dir)
        # A trainer and the `export` command wait for each other.
        with storage.lock(os.path.join(export_dir, ".lock"), wait=True):
            yield
    except OSError as error:
        raise TrainingError(
            f"Could not export to {export_dir}: {error}. Free some space, or choose a folder "
            "that you may write to."
        ) from error


def _rename_version(export_dir: str, write: Callable[[str], None]) -> str:
    draft = os.path.join(export_dir, _DRAFT).removeprefix("file://")
    storage.remove(draft)
    try:
        write(draft)
        for parent, _, files in os.walk(draft):
            for name in [*files, "."]:
                storage.sync(os.path.join(parent, name))
        storage.rename(draft, version := _next_version(export_dir))
    finally:
        storage.remove(draft)
    storage.sync(export_dir)
    return version


def _upload_version(export_dir: str, write: Callable[[str], None]) -> str:
    with tempfile.TemporaryDirectory(prefix="easyrec-stream-") as draft:
        write(draft)
        abandoned = _numbers(export_dir, unfinished=True)
        # Creating the marker reserves the number.
        while not storage.create(_marker(version := _next_version(export_dir)), b""):
            pass
        if storage.is_folder(version):
            storage.remove(_marker(version))
            raise OSError(f"another program has just written {version}")
        *others, last = sorted(files_under(draft), key=_upload_order)
        for name in others:
            upload(os.path.join(draft, name), os.path.join(version, name))
        if set(others) - set(files_under(version)):
            raise OSError("another export has replaced this one during its upload")
        upload(os.path.join(draft, last), os.path.join(version, last))
    storage.remove(_marker(version))
    for number in set(abandoned).intersection(_numbers(export_dir, unfinished=True)):
        _delete_version(os.path.join(export_dir, number))
    return version


def _delete_version(version: str) -> None:
    if storage.local_path(version) is not None:
        storage.rename(version, draft := os.path.join(os.path.dirname(version), _DRAFT))
        storage.remove(draft)
        return
    storage.write_bytes(_marker(version), b"")
    for name in sorted(files_under(version), key=_upload_order, reverse=True):
        storage.remove(os.path.join(version, name))
    storage.remove(_marker(version))


def _upload_order(name: str) -> tuple[bool, bool]:
    return name in _MAIN_FILES, name == RECORD


def _marker(version: str) -> str:
    return os.path.join(os.path.dirname(version), _UNFINISHED + os.path.basename(version))


def _next_version(export_dir: str) -> str:
    # A server loads the highest number, so it must rise even if the clock does not.
    taken = [*_numbers(export_dir), *_numbers(export_dir, unfinished=True)]
    newest = max(map(int, taken), default=0)
    return os.path.join(export_dir, str(max(int(time.time()), newest + 1)))

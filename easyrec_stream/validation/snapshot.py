"""Mistakes in data_config.snapshot."""

from collections.abc import Iterator

from easyrec_stream import storage
from easyrec_stream.config.problems import Findings, Problem, raised_by
from easyrec_stream.protos.dataset_pb2 import DatasetConfig, SnapshotConfig

COMPRESSIONS = ("zstd", "gzip", "none")
_BLOCK = "data_config.snapshot"
_FOR_REPLAY = {"order", "sort_field", "split", "train_folds", "eval_folds"}


def snapshot_problems(data: DatasetConfig) -> Iterator[Problem]:
    yield from raised_by(f"{_BLOCK}.path", storage.check_scheme, data.snapshot.path)
    for name, fault in _faults(data):
        yield Problem(f"{_BLOCK}.{name} {fault}.", f"{_BLOCK}.{name}")


def _faults(data: DatasetConfig) -> Findings:
    snapshot = data.snapshot
    given = [field.name for field, _ in snapshot.ListFields()]
    if snapshot.compression not in COMPRESSIONS:
        yield "compression", f"must be zstd, gzip or none, not {snapshot.compression!r}"
    if data.input_type != DatasetConfig.SnapshotInput:
        for name in sorted(_FOR_REPLAY.intersection(given)):
            yield name, "needs input_type: SnapshotInput, with the snapshot as train_input_path"
        return
    if snapshot.path:
        yield "path", "is where a snapshot is saved, but SnapshotInput only reads one. Remove it"
    if (snapshot.order == SnapshotConfig.SORTED) != bool(snapshot.sort_field):
        yield "order", "must be SORTED if sort_field is set, and cannot be SORTED without one"
    shuffles = snapshot.order in (SnapshotConfig.BUFFER_SHUFFLE, SnapshotConfig.GLOBAL_SHUFFLE)
    if "order" in given and data.HasField("shuffle") and data.shuffle != shuffles:
        yield "order", f"contradicts shuffle: {str(data.shuffle).lower()}. Remove one of the two"
    if "split" in given and not (snapshot.train_folds or snapshot.eval_folds):
        yield "split", "needs train_folds or eval_folds"
    if shared := set(snapshot.train_folds) & set(snapshot.eval_folds):
        yield "eval_folds", f"has fold {min(shared)}, which is also in train_folds"

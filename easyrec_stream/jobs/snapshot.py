"""Writes a snapshot of a config's source without training on it: the `snapshot` command."""

from collections.abc import Callable
from pathlib import Path

from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.snapshot import store
from easyrec_stream.inputs.snapshot.read_through import PLAIN_READ
from easyrec_stream.inputs.snapshot.row_settings import require_bound, row_settings_of
from easyrec_stream.inputs.snapshot.url_writer import writer_for
from easyrec_stream.inputs.snapshot.writer import remove_pending
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


def write_snapshot(
    config: EasyRecConfig,
    folder: str | Path,
    mode: str = "train",
    task_index: int = 0,
    task_num: int = 1,
    on_rows: Callable[[int], None] = lambda rows: None,
) -> store.Snapshot | None:
    """The snapshot, or None while other workers' rows are still to come."""
    folder = str(folder)
    with Input.from_config(PLAIN_READ.apply(config), mode, task_index, task_num) as source:
        require_bound(source)
        row_settings = row_settings_of(source)
        if not store.is_complete(folder):
            writer, start, end, rows = writer_for(source, row_settings, folder), "", "", 0
            try:
                if writer.begin():
                    start = source.offset
                    for batch in source.batches():
                        writer.add(batch)
                        on_rows(rows := rows + len(batch))
                    end = source.offset
                if not writer.finish(start, end):
                    return None
            finally:
                writer.close()
        snapshot = store.matching(folder, row_settings)
        remove_pending(folder)  # A writer may have been killed just after the manifest.
        return snapshot

"""`easyrec-stream snapshot`: keep a bounded read as Parquet."""

import argparse
import sys
import time
from collections.abc import Callable

from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_count, positive_number
from easyrec_stream.cli.output import show
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.dataset_pb2 import SnapshotConfig
from easyrec_stream.validation.snapshot import COMPRESSIONS

_NUMBERS: dict[str, tuple[Callable[[str], float], str]] = {
    "shard_size_mb": (positive_number, "the size of one file, before compression"),
    "writer_threads": (positive_count, "how many files are written in parallel"),
    "writer_buffer_mb": (positive_number, "the memory for sorting rows by time"),
    "pending_expiry_secs": (positive_number, "how long an unrenewed writer's lease lasts"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A topic needs an end. Example: easyrec-stream snapshot job.config snapshots/monday "
        "--datahub_train_input.end_time=now"
    )
    options.add_config_arguments(parser)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument("--compression", choices=COMPRESSIONS, help="default: zstd")
    for name, (kind, meaning) in _NUMBERS.items():
        default = getattr(SnapshotConfig(), name)
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=kind, metavar="N", help=f"{meaning} (default: {default:g})")
    options.add_mode_argument(parser, ["train", "eval"], "which source to read")
    parser.add_argument(
        "--task-index", type=int, default=0, metavar="I", help="this worker's index, from 0"
    )
    parser.add_argument(
        "--task-num", type=positive_count, default=1, metavar="N", help="how many workers share DIR"
    )


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.jobs.snapshot import write_snapshot
    from easyrec_stream.positions.position import describe_dropped

    if args.config is None and args.pipeline_config_path is None:
        raise ConfigError("Name the config and then the folder: snapshot CONFIG DIR.")
    config = options.config_from(args, "read", args.mode)
    for name in ("compression", *_NUMBERS):
        if getattr(args, name) is not None:
            setattr(config.data_config.snapshot, name, getattr(args, name))
    shown, has_read = time.monotonic(), False

    def show_progress(rows: int) -> None:
        nonlocal shown, has_read
        has_read = True
        if time.monotonic() - shown >= 5:
            shown = time.monotonic()
            print(f"{rows:,} rows read", file=sys.stderr)

    folder, worker, workers = args.folder, args.task_index, args.task_num
    snapshot = write_snapshot(config, folder, args.mode, worker, workers, show_progress)
    if snapshot is None:
        show(f"Worker {worker} is done. The last of {workers} completes the snapshot.")
        return
    counts, shards = snapshot.manifest["counts"], snapshot.manifest["shards"]
    size_mb = sum(shard["bytes"] for shard in shards) / 2**20
    holds = "holds" if has_read or not snapshot.rows else "already holds"
    show(f"{folder} {holds} {snapshot.rows:,} rows in {len(shards)} file(s), {size_mb:.1f} MB.")
    show(*(f"  {line}" for line in describe_dropped(counts)))

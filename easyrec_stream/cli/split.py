"""`easyrec-stream split`: divide a snapshot's rows into folds."""

import argparse

from easyrec_stream.cli.options import positive_count
from easyrec_stream.cli.output import show
from easyrec_stream.config.times import parse_time
from easyrec_stream.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no option: five folds, stratified by the first label. No rows are copied."
    parser.add_argument("folder", metavar="DIR", help="the snapshot")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--stratify", metavar="FIELD", help="give each fold the same mix of values")
    kind.add_argument("--group", metavar="FIELD", help="keep the rows of one value in one fold")
    kind.add_argument("--at", metavar="TIME", help="fold 0 is before this time, fold 1 the rest")
    parser.add_argument("--folds", type=positive_count, metavar="K", help="default: 5")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument(
        "--time-field",
        metavar="FIELD",
        help="with --at: a field of Unix times to use instead of the record time",
    )
    parser.add_argument("--name", default="default", help="the split's name, to keep several")


def run(args: argparse.Namespace) -> None:
    from easyrec_stream.inputs.snapshot import splits, store

    folds, seed = args.folds or 5, args.seed or 0
    if args.at is not None and (args.folds or args.seed is not None):
        raise ConfigError("--at always makes two folds, by time. Leave out --folds and --seed.")
    if args.time_field and args.at is None:
        raise ConfigError("--time-field goes with --at. Add --at, or remove --time-field.")
    if not 2 <= folds <= splits.MAX_FOLDS:
        raise ConfigError(f"--folds must be from 2 to {splits.MAX_FOLDS}.")
    snapshot = store.Snapshot(args.folder)
    labels = snapshot.manifest["recipe"].get("label_fields", ())
    label = next((name for name in labels if name in snapshot.columns), None)
    if args.at is not None:
        time_ms = parse_time(args.at, "--at")
        split = splits.cut(snapshot, args.name, args.time_field or store.TIME, time_ms)
    elif args.group is not None:
        split = splits.grouped(snapshot, args.name, args.group, folds, seed)
    elif field := args.stratify or label:
        split = splits.stratified(snapshot, args.name, field, folds, seed)
    else:
        raise ConfigError("The snapshot has no label. Give --stratify, --group or --at.")
    means = splits.label_means(snapshot, split, label) if label else None
    show(f"fold {'rows':>12}" + (f"  mean {label}" if means else ""))
    for fold, rows in enumerate(split.sizes):
        print(f"{fold:4} {rows:12,}" + (f"  {means[fold]:.4f}" if means else ""))
    named = "" if args.name == "default" else f'split: "{args.name}" '
    last = len(split.sizes) - 1
    print(f"To hold out fold {last}, add to data_config: snapshot {{ {named}eval_folds: {last} }}")

"""`easyrec-stream diff`."""

import argparse
from collections import Counter
from dataclasses import asdict
from typing import Any

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import options
from easyrec_stream.cli.options import positive_number
from easyrec_stream.cli.output import show, show_json
from easyrec_stream.errors import MonitorError
from easyrec_stream.monitor.text import number, table
from easyrec_stream.protos.monitor_pb2 import MonitorConfig

# 1 is any error, and 2 is a wrong command line.
_DIFFERENT = 3
_WEIGHT_TOLERANCE = 1e-6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = "a statistics file or window; or a checkpoint prefix or model_dir"
    parser.add_argument("before", metavar="A", help=kinds)
    parser.add_argument("after", metavar="B", help="another of the same kind")
    parser.add_argument(
        "--tolerance",
        type=lambda text: positive_number(text, or_zero=True),
        metavar="X",
        help=f"a PSI above this counts as drift (default: {MonitorConfig().drift_tolerance}); for "
        f"checkpoints, a fraction of each weight's largest value (default: {_WEIGHT_TOLERANCE})",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="NAME",
        help="leave out this feature or weight; may be repeated",
    )
    options.add_json_argument(parser)
    parser.epilog = f"The exit status is {_DIFFERENT} if they differ by more than the tolerance."


def run(args: argparse.Namespace) -> int:
    from easyrec_stream.jobs.compare_weights import checkpoint_at

    before, after = checkpoint_at(args.before), checkpoint_at(args.after)
    if before and after:
        differs = _checkpoints(before, after, args)
    elif before or after:
        raise MonitorError(
            f"{before or after} is a checkpoint, and {args.after if before else args.before} is "
            "not. Give two checkpoints, or two statistics files or windows."
        )
    else:
        differs = _statistics(args)
    return _DIFFERENT if differs else 0


def _statistics(args: argparse.Namespace) -> bool:
    from easyrec_stream.config.fields import expand_names
    from easyrec_stream.monitor.drift import DRIFTED, UNMATCHED, check_ignored, compare
    from easyrec_stream.monitor.statistics import load_statistics

    before, after = load_statistics(args.before), load_statistics(args.after)
    ignore = expand_names(args.ignore)
    check_ignored(ignore, [*before.summaries, *after.summaries], "--ignore")
    tolerance = MonitorConfig().drift_tolerance if args.tolerance is None else args.tolerance
    drifts = compare(before, after, tolerance, ignore)
    if args.json:
        show_json({"tolerance": tolerance, "features": list(map(asdict, drifts))})
    else:
        rows = [["feature", "PSI", "verdict", "largest change"]]
        rows += [
            [d.name, "-" if d.psi is None else f"{d.psi:.3f}", d.verdict, d.change] for d in drifts
        ]
        show(*table(rows, left=(0, 2, 3)))
        sizes = f"{before.sampled_rows:,} against {after.sampled_rows:,} rows"
        show("", f"{_tally(drifts)}; {sizes}, tolerance {tolerance:g}")
    return any(drift.verdict in (DRIFTED, UNMATCHED) for drift in drifts)


def _checkpoints(before: Checkpoint, after: Checkpoint, args: argparse.Namespace) -> bool:
    from easyrec_stream.jobs.compare_weights import SAME, compare_checkpoints

    tolerance = _WEIGHT_TOLERANCE if args.tolerance is None else args.tolerance
    changes = compare_checkpoints(before, after, tolerance, args.ignore)
    different = [change for change in changes if change.verdict != SAME]
    if args.json:
        show_json({"tolerance": tolerance, "weights": list(map(asdict, changes))})
        return bool(different)
    keys = ("min", "max", "mean", "std", "zero", "nan", "positive_inf", "negative_inf")
    rows = [["", *keys[:-2], "+inf", "-inf"]]
    for change in different:
        sides = ("before", "after", "difference")
        rows += [[f"  {s}", *(number(vars(getattr(change, s))[k]) for k in keys)] for s in sides]
    heading, *lines = table(rows)
    for index, change in enumerate(different):
        old, new = ("absent" if shape is None else str(shape) for shape in change.shapes)
        title = f"{change.name} {old if old == new else f'{old} -> {new}'}: {change.verdict}"
        show(title + (f", worst at {change.where}" if change.where else ""))
        show(heading, *lines[3 * index : 3 * index + 3], "")
    show(f"{_tally(changes)}; {before} against {after}, tolerance {tolerance:g}")
    return bool(different)


def _tally(findings: list[Any]) -> str:
    verdicts = Counter(finding.verdict for finding in findings)
    return ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.items()) or "nothing"

"""Holds back a checkpoint that has plainly gone wrong since the last export. It is always on.

It needs no held-out rows. A checkpoint's health verdict has the AUC of its last steps, and an
export's record has a `Skill` for each label, which later checkpoints are compared with.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import read_gate
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.recent import MAX_ROWS, AucEstimate
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.model import Model, ScoredBatch
from easyrec_stream.release.recent_rows import rows_after, unseen_rows
from easyrec_stream.run.export_folders import baselines

log = logging.getLogger(__name__)

ADVICE = (
    "If the rows are bad, go back with 'easyrec-stream rollback'. If the change is intended, "
    "publish the checkpoint with 'easyrec-stream export --force'."
)
#: An AUC within this of 0.5 is taken for chance.
CHANCE = 0.05
#: A class counts as missing if the last export's share of it predicts this many rows and
#: none came.
_MISSED_ROWS = 50

Record = Mapping[str, Any]
Estimates = Mapping[str, AucEstimate]


class Skill(TypedDict):
    """How well an export ranked rows in training. The AUCs are lower bounds."""

    auc: float
    #: The highest of the folder's exports since the last forced one, so that a decline in many
    #: small steps counts as one.
    best_auc: float
    #: Whether any of those exports ranked its own training rows better than chance.
    has_learned: bool
    #: The share of the rarer class.
    rarer_share: float


def training_aucs(checkpoint: Checkpoint, rows: str) -> dict[str, AucEstimate]:
    """For each label, of the last steps' `new_rows` or `all_rows`. Empty if none were recorded."""
    recorded = (checkpoint.verdict("health") or {}).get("recent_auc", {}).get(rows, {})
    return {label: AucEstimate(**estimate) for label, estimate in recorded.items()}


def skills(checkpoint: Checkpoint, last_export: Record | None) -> dict[str, Skill]:
    """What an export of the checkpoint records. Without `last_export`, the history is empty."""
    new, fitted = (training_aucs(checkpoint, rows) for rows in ("new_rows", "all_rows"))
    return next_skills((last_export or {}).get("skill") or {}, new, fitted)


def next_skills(earlier: Record, on_new_rows: Estimates, fitted: Estimates) -> dict[str, Skill]:
    found: dict[str, Skill] = dict(earlier)
    for label, new in on_new_rows.items():
        before, rows = earlier.get(label, {}), new.positives + new.negatives
        found[label] = Skill(
            auc=new.at_least,
            best_auc=max(new.at_least, before.get("best_auc", 0)),
            has_learned=fitted[label].at_least > 0.5 or before.get("has_learned", False),
            rarer_share=min(new.positives, new.negatives) / rows if rows else 0,
        )
    return found


def find_problem(
    config: EasyRecConfig,
    model: Model,
    checkpoint: Checkpoint,
    export_dir: str,
    tables: list[pa.Table] | None = None,
) -> str | None:
    """Why the checkpoint, whose weights the model holds, must not replace the last export.

    `tables` are the last rows that it trained on. Without them, rows are read from the source.
    """
    trained, scores = training_aucs(checkpoint, "new_rows"), None
    for version, record in baselines(export_dir) if model.classification else []:
        skill = record.get("skill") or {}
        if not _learned_labels(model.labels, skill):
            continue
        try:
            tables = tables or _read_rows(config, checkpoint, record)
            scores = scores or [model.score(table) for table in tables]
        except TrainingError as error:
            return str(error).rstrip(".")
        ours = auc_estimates(scores) if scores else {}
        theirs = _export_aucs(model, version, record, tables, scores) if scores else {}
        if problem := first_problem(model.labels, skill, trained, ours, theirs):
            return problem
    return None


def record_verdict(checkpoint: Checkpoint, problem: str | None) -> bool:
    """Returns whether that is a new miss. A pass is recorded only to end a failure in `status`."""
    if not (problem or read_gate(checkpoint.folder)):
        return False
    verdict = {"step": checkpoint.step, "problem": problem, "is_sanity_check": True}
    return checkpoint.record_gate(verdict)


def first_problem(
    labels: list[str], skill: Record, trained: Estimates, ours: Estimates, theirs: Estimates
) -> str | None:
    """Applies `problems` to each label."""
    for label in _learned_labels(labels, skill):
        aucs = trained.get(label), ours.get(label), theirs.get(label)
        for problem in problems(skill.get(label), *aucs):
            return f"for {label!r}, {problem}" if len(labels) > 1 else problem
    return None


def _learned_labels(labels: list[str], skill: Record) -> list[str]:
    """An export that records no skill is assumed to have learned its rows."""
    return [name for name in labels if skill.get(name, {}).get("has_learned", True)]


def _read_rows(config: EasyRecConfig, checkpoint: Checkpoint, export: Record) -> list[pa.Table]:
    if tables := rows_after(config, Offset.parse(export["offset"], "The export"), MAX_ROWS):
        return tables
    tables, reason = unseen_rows(config, checkpoint, MAX_ROWS)
    if not tables:
        log.info("%s is judged by its training metrics alone: %s.", checkpoint, reason)
    return tables


def _export_aucs(
    model: Model, version: str, record: Record, tables: list[pa.Table], own: list[ScoredBatch]
) -> Estimates:
    """Empty if the export cannot score the rows."""
    try:
        scores = model.score_export(version, tables, own, "follows" in record)
    except TrainingError as error:
        log.warning("%s", error)
        return {}
    return auc_estimates(scores) if scores else {}


def problems(
    skill: Skill | None,
    trained: AucEstimate | None,
    ours: AucEstimate | None,
    theirs: AucEstimate | None,
) -> Iterator[str]:
    """For one label. Each sign must be clear of the margins, so that noise holds nothing back.

    `skill` is the last export's, and `trained` the checkpoint's AUC in training. `ours` and
    `theirs` are the checkpoint's AUC and the last export's on the same rows.
    """
    if theirs and theirs.auc < 0.5 - CHANCE and theirs.at_most < 0.5:
        yield f"the last export has an AUC of {theirs.auc:.4f}, so the labels look inverted"
    if ours and theirs and _has_fallen_to_chance(ours, theirs.at_least):
        yield (
            f"its AUC of {ours.auc:.4f} is no better than chance, where the last export has "
            f"{theirs.auc:.4f}"
        )
    if not (skill and trained):
        return
    if _has_fallen_to_chance(trained, skill["best_auc"]):
        yield (
            f"its training AUC of {trained.auc:.4f} is no better than chance, and earlier "
            f"exports had {skill['best_auc']:.4f} or more"
        )
    rows = trained.positives + trained.negatives
    if not (trained.positives and trained.negatives) and rows * skill["rarer_share"] > _MISSED_ROWS:
        yield f"the last {rows:,.0f} rows that it trained on all have the same label"


def _has_fallen_to_chance(now: AucEstimate, before: float) -> bool:
    return now.at_least <= 0.5 < before and now.at_most < before


def auc_estimates(scores: list[ScoredBatch]) -> dict[str, AucEstimate]:
    found = {}
    for label in scores[0]:
        labels, logits, _, weights = np.concatenate([batch[label] for batch in scores], axis=1)
        found[label] = AucEstimate.of_latest(labels, logits, weights)
    return found

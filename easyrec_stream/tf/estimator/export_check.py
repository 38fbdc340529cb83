"""The health check and the sanity check for an export that an Estimator is about to write.

The export may be made in another process than the training, so its rows are read from the source
again. The last export is scored by loading its variables into the same graph.
"""

import copy
import logging
import os
import zlib
from typing import Any, cast

import pyarrow as pa

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.verdicts import Verdict, read_verdict
from easyrec_stream.config.fields import feature_configs
from easyrec_stream.config.source_formats import SOURCE_FORMATS
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.recent import MAX_ROWS
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release import sanity
from easyrec_stream.release.health import Health, examine
from easyrec_stream.release.model import Model
from easyrec_stream.release.recent_rows import rows_after, unseen_rows
from easyrec_stream.run.export_folders import versions
from easyrec_stream.tf.estimator.input_factory import InputFactory
from easyrec_stream.tf.estimator.scoring import PredictionGraph
from easyrec_stream.tf.features.parser import FeatureParser

log = logging.getLogger(__name__)

#: In each export's assets.extra: the verdict that the next export is compared with.
#: Its name must not end in .json, or EasyRec's predictor would take it for fg.json.
VERDICT_FILE = "sanity.verdict"
_ENOUGH_ROWS = 2000


def judge_export(
    estimator: Any, serving_input: Any, checkpoint: Checkpoint, export_dir: str, forced: bool
) -> Verdict:
    """A `forced` export is compared with nothing, so the history of skills starts again."""
    # A train op that does not advance the global step gives "-later" checkpoints of step 0.
    if checkpoint.step == 0 and "-later-" not in checkpoint.name:
        return {"problem": "it is of step 0, so it has trained on no rows"}
    last = None if forced else next(reversed(versions(export_dir)), None)
    graph, inputs = _build(estimator, serving_input)
    with graph.sess:
        graph.load(checkpoint.prefix)
        if problem := graph.diverged():
            return {"problem": problem}
        if not (inputs and graph.labels):
            log.warning(
                "Only the weights of %s are checked, since its scores for the labels are unknown. "
                "Export it with the function from create_input(), and name an output 'logits'.",
                checkpoint,
            )
            return {"problem": None}
        return _judge_scores(graph, inputs, checkpoint, last)


def _build(estimator: Any, serving_input: Any) -> tuple[PredictionGraph, InputFactory | None]:
    if creator := getattr(serving_input, "input_creator", None):
        parser = FeatureParser(creator.inputs.config, "eval")
        return PredictionGraph(estimator, serving_input, parser, creator.heads), creator.inputs
    if inputs := getattr(estimator, "trained_on", None):
        try:
            parser = FeatureParser(inputs.config, "eval")
            return PredictionGraph(estimator, serving_input, parser, {}), inputs
        except (KeyError, TypeError, ValueError) as error:
            log.info("The model does not take the features as they are read: %r", error)
    return PredictionGraph(estimator, serving_input, None, {}), None


def _judge_scores(
    graph: PredictionGraph, inputs: InputFactory, checkpoint: Checkpoint, last: str | None
) -> Verdict:
    before = (last and read_verdict(os.path.join(last, "assets.extra", VERDICT_FILE))) or {}
    offset = checkpoint.offset() if checkpoint.has_offset() else Offset()
    features = b"".join(each.SerializeToString() for each in feature_configs(inputs.config))
    verdict = before | {"problem": None, "offset": offset.text, "features": zlib.crc32(features)}
    config = _reading_config(inputs)
    if not (tables := _trained_rows(config, checkpoint, offset, before)):
        unread = "none of the rows that it trained on can be read from the config's train source"
        if last and before.get("offset") != offset.text:
            return {"problem": f"{unread}, to compare it with the last export"}
        log.warning("Only the weights of %s are checked, since %s.", checkpoint, unread)
        return verdict

    def aucs(batches: list[pa.Table]) -> sanity.Estimates:
        return sanity.auc_estimates([graph.score(table) for table in batches])

    rows = pa.concat_tables(tables).combine_chunks()
    # Without the scores of training, only the model's `inspect` is used.
    health = examine(cast(Model, graph), rows, (), Health(None, before.get("spread")))
    if health.problem:
        return {"problem": f"it is unhealthy: {health.problem}"}
    ours, skills = aucs(tables), before.get("skill", {})
    # A model can memorise random labels, which shows only on rows that it has not trained on.
    unseen = unseen_rows(config, checkpoint, MAX_ROWS)[0] if offset else []
    on_new_rows = aucs(unseen) if sum(map(len, unseen)) >= _ENOUGH_ROWS else ours
    theirs: sanity.Estimates = {}
    # Under other features, the last export's weights would give meaningless scores.
    if last and before.get("features") in (None, verdict["features"]):
        try:
            graph.load(os.path.join(last, "variables", "variables"))
            theirs = aucs(tables)
        except (TrainingError, ValueError):
            log.info("%s holds another model, so only its recorded figures are compared.", last)
    problem = sanity.first_problem(graph.labels, skills, ours, ours, theirs)
    problem = problem or sanity.first_problem(graph.labels, skills, on_new_rows, {}, {})
    skills = sanity.next_skills(skills, on_new_rows, ours)
    return verdict | {"problem": problem, "spread": health.spread, "skill": skills}


def _reading_config(inputs: InputFactory) -> EasyRecConfig:
    config = copy.deepcopy(inputs.config)
    config.data_config.ClearField("sampler")
    if inputs.reader.__name__ not in SOURCE_FORMATS and not config.data_config.input_class:
        config.data_config.input_class = inputs.reader.__name__
    return config


def _trained_rows(
    config: EasyRecConfig, checkpoint: Checkpoint, offset: Offset, last_export: Verdict
) -> list[pa.Table]:
    """Rows that follow an earlier checkpoint, or else the last export, or else the start."""
    trained = offset.counts.trained
    earlier = (each.offset() for each in Checkpoint.listed(checkpoint.folder) if each.has_offset())
    starts = [each for each in earlier if trained - each.counts.trained >= _ENOUGH_ROWS][-1:]
    if "offset" in last_export:
        starts.append(Offset.parse(last_export["offset"], "The last export"))
    for start in [*starts, Offset()]:
        # The rows after the checkpoint may be bad ones that it has never seen.
        limit = min(trained - start.counts.trained if offset else MAX_ROWS, MAX_ROWS)
        if limit > 0 and (tables := rows_after(config, start, limit)):
            return tables
    return []

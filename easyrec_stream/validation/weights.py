"""Mistakes in down-sampling, weights and late positives, which would bias a model's scores."""

from collections.abc import Iterator

from easyrec_stream.config.fields import expressions
from easyrec_stream.config.problems import Problem
from easyrec_stream.config.scope import Scope
from easyrec_stream.errors import ConfigError
from easyrec_stream.expression import parse
from easyrec_stream.expression.syntax import IsNull, Name, walk
from easyrec_stream.features import settings
from easyrec_stream.features.numpy_equivalents import numpy_equivalent
from easyrec_stream.protos.model_pb2 import LossType


def weight_problems(scope: Scope) -> Iterator[Problem]:
    config, data = scope.config, scope.config.data_config
    if settings.computes_weight(data) and settings.SAMPLE_WEIGHT in settings.fields_by_name(data):
        yield Problem(
            f"keep_negatives and weight_expression add a column {settings.SAMPLE_WEIGHT}. Give the "
            "input field of that name a different name.",
            "data_config.input_fields",
        )
    if data.keep_negatives < 1 and scope.mode == "train":
        path, labels = "data_config.keep_negatives", settings.labels(data)
        if not labels:
            yield Problem("keep_negatives needs data_config.label_fields.", path)
        for field in (label.field for label in labels):
            if field.user_define_fn and not numpy_equivalent(field.user_define_fn):
                yield Problem(
                    "keep_negatives cannot tell which rows the user_define_fn of "
                    f"{field.input_name!r} makes negative. Drop them with train_filter, and "
                    "upweight the others with weight_expression.",
                    path,
                )
    is_regression = config.model_config.loss_type in (LossType.L2_LOSS, LossType.SIGMOID_L2_LOSS)
    for setting in scope.settings():
        if setting.field.name == "late_positives" and setting.value and is_regression:
            yield Problem(f"{setting.path} needs loss_type: CLASSIFICATION.", setting.path)


def bias_cautions(scope: Scope) -> Iterator[Problem]:
    data = scope.config.data_config
    is_weighted = data.sample_weight or data.weight_expression
    for path, text in expressions(data, str(scope.mode)).items():
        if not (label := min(_values_read(text) & set(data.label_fields), default=None)):
            continue
        reads = f"{path} reads the label {label!r}, which can bias the scores"
        if path.startswith("data_config.filter"):
            yield Problem(
                f"{reads}; evaluate and predict see only the rows that it keeps, too. To train on "
                "fewer negatives use keep_negatives, or train_filter with weight_expression.",
                path,
            )
        elif path.startswith("data_config.train_filter") and not is_weighted:
            yield Problem(
                f"{reads}. Use keep_negatives, or correct the bias with weight_expression.", path
            )


def _values_read(text: str) -> set[str]:
    """The fields that an expression reads, other than to test them for null."""
    try:
        nodes = [node for node, _ in walk(parse(text))]
    except ConfigError:
        return set()  # `validation.names` reports it.
    tested = {id(node.operand) for node in nodes if isinstance(node, IsNull)}
    return {node.name for node in nodes if isinstance(node, Name) and id(node) not in tested}

"""The `evaluate` command."""

from typing import TYPE_CHECKING, Any

from easyrec_stream.monitor.text import table
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.evaluate import Evaluator
from easyrec_stream.release.scoring_input import describe_account

if TYPE_CHECKING:
    from easyrec_stream.tf.serving.model import TensorFlowModel


def model_of(config: EasyRecConfig, mode: str = "eval") -> "TensorFlowModel":
    """The config's model. This imports TensorFlow, which is slow, so check all else first."""
    from easyrec_stream.tf.serving.model import TensorFlowModel

    return TensorFlowModel(config, mode)


def evaluate(
    config: EasyRecConfig,
    checkpoint: str | None = None,
    start: str | None = None,
    end: str | None = None,
    by: str | None = None,
) -> dict[str, Any]:
    return Evaluator(config, lambda: model_of(config)).evaluate(checkpoint, start, end, by)


def describe(result: dict[str, Any]) -> str:
    first, *rest = describe_account(result["read"])
    lines = [f"Scored {result['checkpoint']} on {first}", *rest]
    for label, metrics in result["metrics_by_label"].items():
        lines += ["", f"For the label {label!r}:"]
        totals = [[name, _figure(value)] for name, value in metrics.items()]
        lines += [f"  {line}" for line in table(totals, left=(0, 1))]
        if "segments" in result:
            rows = [[result["by"], "rows", *metrics]]
            for segment in result["segments"]:
                figures = map(_figure, segment["metrics_by_label"][label].values())
                rows.append([segment["value"] or "(empty)", f"{segment['rows']:,}", *figures])
            lines += ["", *(f"  {line}" for line in table(rows, max_padding=40))]
    return "\n".join(lines)


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.6g}"

"""Lays out the config that `init` prints."""

import copy
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import Message

from easyrec_stream.config.syntax import quoted
from easyrec_stream.jobs.init.columns import Source
from easyrec_stream.jobs.init.inference import Column
from easyrec_stream.jobs.init.screening import Label
from easyrec_stream.logs import printable

_WIDTH = 100
_EMBEDDING_DIM = 8
_ENUMS = ("input_type", "feature_type")
_TRAIN_CONFIG = """\
train_config {
  # Adagrad takes large steps for rare ids, which suits a single pass.
  optimizer_config {
    adagrad_optimizer {
      learning_rate { constant_learning_rate { learning_rate: 0.05 } }
      initial_accumulator_value: 1e-6
    }
  }
}
"""


def config_text(source: Source, label: Label, columns: list[Column], rows: int) -> str:
    given = copy.deepcopy(source.config)
    given.model_dir = given.model_dir or "model"
    given.ClearField("data_config")
    lines = [
        f"# Inferred by 'easyrec-stream init' from the first {rows:,} rows. Review it: only",
        "# you know which columns are available at serving time.",
        *_lines(given),
        "",
        "data_config {",
        *_indented(_data_config(source, label, columns)),
        "}",
        "",
        "feature_config {",
        *_indented(_features(columns)),
        "}",
        "",
        "model_config {",
        *_indented(_model(label, [column.name for column in columns if column.feature])),
        "}",
    ]
    return "\n".join(lines) + ("\n" if given.HasField("train_config") else f"\n\n{_TRAIN_CONFIG}")


def _data_config(source: Source, label: Label, columns: list[Column]) -> Iterator[str]:
    data = copy.deepcopy(source.config.data_config)
    data.ClearField("label_fields")
    yield from _lines(data)
    reads_files = not source.config.WhichOneof("train_path").startswith(("datahub", "kafka"))
    if reads_files and not (data.HasField("num_epochs") or data.follow_files):
        yield "num_epochs: 1  # Without this line, files are repeated forever."
    if not data.HasField("batch_size"):
        yield "batch_size: 256"
    yield f"label_fields: {quoted(label.name)}  # {label.note}"
    fields = {each.name: each.input_field for each in columns if each.feature or source.by_order}
    fields[label.name] = {"input_type": label.input_type}
    for name in source.columns:
        if name in fields:
            yield from _block("input_fields", {"input_name": name} | fields[name])


def _features(columns: list[Column]) -> Iterator[str]:
    yield "# Ids and list items are hashed to the rows of a table; numbers are cut at quantiles."
    if any(column.keeps_growing for column in columns):
        yield "# Where new ids keep arriving, a hashed table fills up. To give each id its own row,"
        yield "# replace hash_bucket_size with: ev_params { filter_freq: 2 steps_to_live: 1000000 }"
    for column in sorted(columns, key=lambda column: not column.feature):
        note = f"{'' if column.feature else 'Left out '}{column.name}: {column.note}."
        yield from (f"# {line}" for line in textwrap.wrap(printable(note), _WIDTH - 4))
        if column.feature:
            settings = {"input_names": column.name} | column.feature
            yield from _block("features", settings | {"embedding_dim": _EMBEDDING_DIM})


def _model(label: Label, names: list[str]) -> Iterator[str]:
    # With many features, DeepFM's pairwise products start large, and a single pass ends worse.
    yield 'model_class: "WideAndDeep"'
    if label.is_regression:
        yield "loss_type: L2_LOSS  # The label is a number to predict, not a class."
    for group in ("wide", "deep"):
        yield from _block("feature_groups", {"group_name": group, "feature_names": names})
    yield "wide_and_deep { dnn { hidden_units: [32] use_bn: false } }"


def _block(name: str, settings: Mapping[str, Any]) -> Iterator[str]:
    """On one line if it fits."""
    items = {key: _items(key, value) for key, value in settings.items()}
    line = " ".join([name, "{", *(f"{key}: {' '.join(items[key])}" for key in items), "}"])
    if len(line) <= _WIDTH - 2:
        yield line
        return
    yield f"{name} {{"
    for key in items:
        line = f"  {key}:"
        for item in items[key]:
            if len(line) + len(item) > _WIDTH - 3 and not line.endswith(":"):
                yield line
                line = "   "
            line += f" {item}"
        yield line
    yield "}"


def _items(key: str, value: Any) -> list[str]:
    """A setting's value, in the pieces between which a line may break."""
    if isinstance(value, list):
        items = [f"{_items(key, each)[0]}," for each in value]
        items[0] = f"[{items[0]}"
        return [*items[:-1], f"{items[-1][:-1]}]"]
    if isinstance(value, str):
        return [value if key in _ENUMS else quoted(value)]
    return [f"{value:.10g}"]


def _lines(message: Message) -> list[str]:
    return text_format.MessageToString(message, as_utf8=True).split("\n")[:-1]


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)

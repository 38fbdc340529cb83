"""Mistakes in a negative sampler's settings."""

from collections.abc import Iterator
from typing import Any

from easyrec_stream.config.fields import expand_names, features_by_name
from easyrec_stream.config.problems import Findings, Problem
from easyrec_stream.config.scope import Scope
from easyrec_stream.errors import suggest
from easyrec_stream.features.sampler import sampler_settings
from easyrec_stream.features.settings import fields_by_name
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_OPTIONAL = ("num_eval_sample", "field_delimiter")
_ID_TYPES = (DatasetConfig.INT32, DatasetConfig.INT64, DatasetConfig.STRING)
_MAX_SAMPLES = 1_000_000


def sampler_problems(scope: Scope) -> Iterator[Problem]:
    config = scope.config
    if not (settings := sampler_settings(config, scope.mode)):
        return
    path = f"data_config.{settings.kind}"
    if scope.purpose != "read":
        yield Problem(
            f"{path} is not supported by `{scope.purpose}`, whose models score one item a row. "
            "Use `easyrec-stream easyrec` or a loop of your own, or remove it.",
            path,
        )
        return
    block = getattr(config.data_config, settings.kind)
    found = list(_block_problems(block, config.data_config)) or _mixing_problems(block, config)
    for name, text in found:
        yield Problem(f"{path}.{name} {text}", f"{path}.{name}")


def _block_problems(block: Any, data: DatasetConfig) -> Findings:
    fields = fields_by_name(data)
    for name in block.DESCRIPTOR.fields_by_name:
        value = getattr(block, name)
        if not value:
            if name not in _OPTIONAL:
                yield name, "is required, and cannot be empty or 0."
        elif name.startswith("num_") and value > _MAX_SAMPLES:
            yield name, f"must be at most {_MAX_SAMPLES:,}, not {value:,}."
        elif name.endswith("_id_field") and value not in fields:
            yield name, f"is {value!r}, which is not an input field.{suggest(value, fields)}"
        elif name.endswith("_id_field") and fields[value].input_type not in _ID_TYPES:
            yield name, f"is {value!r}, which must be an INT32, INT64 or STRING field."
    for index, name in enumerate(block.attr_fields):
        place = f"attr_fields[{index}]"
        if name not in fields:
            yield place, f"is {name!r}, which is not an input field.{suggest(name, fields)}"
        elif name in block.attr_fields[:index]:
            yield place, f"names {name!r} a second time."
        elif name in (*data.label_fields, data.sample_weight):
            yield place, f"is {name!r}, but sampled items have no label or weight."


def _mixing_problems(block: Any, config: EasyRecConfig) -> Findings:
    """Sampled fields get more rows than the others, so no feature or group can hold both."""
    sampled, features = set(block.attr_fields), features_by_name(config)
    parts = {f"feature {name!r}": list(each.input_names) for name, each in features.items()}
    for group in config.model_config.feature_groups:
        members = [features[n] for n in expand_names(group.feature_names) if n in features]
        # Each member's first input stands for it: a mixed feature is reported on its own.
        parts[f"feature group {group.group_name!r}"] = [
            name for each in members for name in each.input_names[:1]
        ]
    for part, names in parts.items():
        inside = [name for name in names if name in sampled]
        outside = [name for name in names if name not in sampled]
        if inside and outside:
            yield (
                "attr_fields",
                f"has {inside[0]!r} but not {outside[0]!r}, and {part} uses both. Only sampled "
                "fields get rows for the negatives, so list both or keep them apart.",
            )

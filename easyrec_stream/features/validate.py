"""Finds the mistakes in feature and label settings, without TensorFlow."""

import math
import os
from collections import Counter
from collections.abc import Iterator

from easyrec_stream.config.fields import feature_configs, feature_name
from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.features import settings
from easyrec_stream.features.formula import parse_formula
from easyrec_stream.features.functions import is_import_path
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.feature_pb2 import FeatureConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

_Fields = dict[str, DatasetConfig.Field]
_FLOATS = (DatasetConfig.FLOAT, DatasetConfig.DOUBLE)
_COMBINERS = (*settings.POOLERS, "sqrtn")
_MAX_BOUNDARIES = 1_000_000
_INPUT_COUNTS = {
    FeatureConfig.IdFeature: (1, 1, "one input"),
    FeatureConfig.RawFeature: (1, 1, "one input"),
    FeatureConfig.SequenceFeature: (1, 1, "one input"),
    FeatureConfig.TagFeature: (1, 2, "one input, or tags and their weights"),
    FeatureConfig.LookupFeature: (2, 2, "two inputs, a key and a map"),
    FeatureConfig.ComboFeature: (2, math.inf, "two or more inputs"),
}
_IMPORT_PATH = "must be an import path such as 'tf.math.log1p'; config text is never run as code."


def feature_problems(config: EasyRecConfig) -> list[tuple[int | None, str]]:
    """Each mistake, with the index of its feature as declared, or None for a field or label.

    Features that read unknown fields are skipped: validating names is the config's own job.
    """
    try:
        fields = settings.fields_by_name(config.data_config)
    except ConfigError as error:
        return [(None, str(error))]
    problems: list[tuple[int | None, str]] = [
        (None, message) for message in _data_problems(config.data_config, fields)
    ]
    owners: dict[str, FeatureConfig] = {}
    for index, declared in enumerate([*config.feature_configs, *config.feature_config.features]):
        try:
            features = feature_configs(EasyRecConfig(feature_configs=[declared]))
        except ConfigError as error:
            problems.append((index, str(error)))
            continue
        seen = set()
        for feature in features:
            if not all(name in fields for name in feature.input_names):
                continue
            for message in [*_problems(feature, fields)] or _clashes(feature, owners):
                if message not in seen:  # The copies for shared names share their mistakes.
                    seen.add(message)
                    problems.append((index, f"feature {feature_name(feature)!r}: {message}"))
    return problems


def require_valid(config: EasyRecConfig) -> None:
    data = config.data_config
    fields = settings.fields_by_name(data)
    messages = [message for _, message in feature_problems(config)]
    messages += [
        f"feature {feature_name(feature)!r}: {name!r} is not in input_fields."
        + suggest(name, fields)
        for feature in feature_configs(config)
        for name in feature.input_names
        if name not in fields
    ]
    if messages:
        raise ConfigError("\n".join(messages))


def _data_problems(data: DatasetConfig, fields: _Fields) -> Iterator[str]:
    for name, field in fields.items():
        for message in _field_problems(field, name in data.label_fields):
            yield f"input field {name!r}: {message}"
    for setting in ("label_sep", "label_dim"):
        if len(getattr(data, setting)) > len(data.label_fields):
            yield f"{setting} has more entries than label_fields; they go by position."
    for label in settings.labels(data):
        start = f"label {label.field.input_name!r}: label_dim {label.width}"
        if label.width < 1:
            yield f"{start} must be at least 1."
        elif label.width > 1 and not label.field.user_define_fn:
            if label.field.input_type != DatasetConfig.STRING:
                yield f"{start} needs a STRING field."
            if not label.separator:
                yield f"{start} needs a label_sep at the same position."
    for extra in data.extra_label_func:
        if not extra.label_name:
            yield "extra_label_func needs a label_name."
        if not is_import_path(extra.label_func):
            yield f"label_func {extra.label_func!r} {_IMPORT_PATH}"


def _field_problems(field: DatasetConfig.Field, is_label: bool) -> Iterator[str]:
    for setting in ("input_dim", "input_shape"):
        if getattr(field, setting) != 1:
            yield f"{setting} is not supported. Use a STRING field with raw_input_dim or label_dim."
    if field.ignore_val:
        yield "ignore_val is not supported. Use default_val, or a filter to drop such rows."
    if not field.user_define_fn:
        if field.user_define_fn_path or field.HasField("user_define_fn_res_type"):
            yield "user_define_fn_path and user_define_fn_res_type need a user_define_fn."
    elif not is_label:
        yield "user_define_fn applies to labels only. For a Raw feature, use normalizer_fn."
    elif field.user_define_fn_path:
        if not os.path.isfile(field.user_define_fn_path):
            yield f"user_define_fn_path {field.user_define_fn_path!r} is not a local file."
    elif not is_import_path(field.user_define_fn):
        yield f"user_define_fn {field.user_define_fn!r} {_IMPORT_PATH}"


def _problems(feature: FeatureConfig, fields: _Fields) -> Iterator[str]:
    kind = feature.feature_type
    fewest, most, wanted = _INPUT_COUNTS.get(kind, (1, math.inf, "at least one input"))
    if not fewest <= len(feature.input_names) <= most:
        kind_name = FeatureConfig.FeatureType.Name(kind)
        yield f"{kind_name} takes {wanted}, but input_names has {len(feature.input_names)}."
        return
    inputs = [fields[name] for name in feature.input_names]
    if feature.combiner not in _COMBINERS:
        yield f"combiner {feature.combiner!r} is not one of {', '.join(_COMBINERS)}."
    if feature.normalizer_fn and not is_import_path(feature.normalizer_fn):
        yield f"normalizer_fn {feature.normalizer_fn!r} {_IMPORT_PATH}"
    if kind == FeatureConfig.ExprFeature:
        try:
            parse_formula(feature)
        except ConfigError as error:
            yield str(error)
    elif settings.is_raw(feature):
        yield from _raw_problems(feature, inputs[0])
    elif kind != FeatureConfig.PassThroughFeature:
        yield from _id_problems(feature, inputs)
    if kind in (
        FeatureConfig.TagFeature,
        FeatureConfig.LookupFeature,
        FeatureConfig.SequenceFeature,
    ):
        yield from _multi_value_problems(feature, inputs)
    elif kind == FeatureConfig.ComboFeature:
        yield from _combo_problems(feature, inputs)


def _raw_problems(feature: FeatureConfig, field: DatasetConfig.Field) -> Iterator[str]:
    if feature.raw_input_dim < 1:
        yield "raw_input_dim must be at least 1."
    if not math.isfinite(feature.max_val - feature.min_val):
        yield "min_val and max_val must be finite."
    if any(map(math.isnan, feature.boundaries)):
        yield "boundaries must be numbers."
    if feature.num_buckets > _MAX_BOUNDARIES:
        yield f"num_buckets on raw values may be {_MAX_BOUNDARIES:,} at most."
    if feature.feature_type == FeatureConfig.SequenceFeature:
        if feature.raw_input_dim > 1 and not feature.seq_multi_sep:
            yield "raw_input_dim on a sequence needs seq_multi_sep, to split each step."
        if feature.sequence_length < 1:
            yield "sequence_length must be at least 1."
        return
    if (feature.raw_input_dim > 1 or feature.seq_multi_sep) and (
        field.input_type != DatasetConfig.STRING
    ):
        yield f"raw_input_dim and seq_multi_sep need {field.input_name!r} to be a STRING field."
    if feature.raw_input_dim > 1 and not feature.separator:
        yield "separator must not be empty."
    if feature.seq_multi_sep and feature.combiner == "sqrtn":
        yield f"seq_multi_sep pools with a combiner of {', '.join(settings.POOLERS)}."


def _id_problems(feature: FeatureConfig, inputs: list[DatasetConfig.Field]) -> Iterator[str]:
    source = settings.id_source(feature)
    if max(feature.hash_bucket_size, feature.num_buckets) >= 2**63:
        yield "hash_bucket_size and num_buckets must be below 2**63."
    if source == "vocab_list":
        word, count = Counter(feature.vocab_list).most_common(1)[0]
        if count > 1:
            yield f"vocab_list holds {word!r} more than once."
    file = feature.vocab_file
    if source == "vocab_file" and "://" not in file and not os.path.isfile(file):
        yield f"vocab_file {file!r} does not exist."
    if feature.feature_type not in (FeatureConfig.IdFeature, FeatureConfig.ComboFeature):
        return
    for field in inputs:
        if field.input_type not in _FLOATS or not source:
            continue
        if source == "num_buckets":
            yield f"num_buckets needs whole numbers, but {field.input_name!r} is a float field."
        elif not 0 < feature.precision < 100:
            yield (
                f"{field.input_name!r} is a float field, so precision must give the number of "
                "decimals (1 to 99) that make an id."
            )


def _multi_value_problems(
    feature: FeatureConfig, inputs: list[DatasetConfig.Field]
) -> Iterator[str]:
    if not feature.separator:
        yield "separator must not be empty."
    for field in inputs:
        if field.input_type in _FLOATS:
            yield f"{field.input_name!r} must be a STRING or integer field."
    if feature.feature_type == FeatureConfig.SequenceFeature:
        if feature.sub_feature_type not in (FeatureConfig.IdFeature, FeatureConfig.RawFeature):
            yield "sub_feature_type must be IdFeature or RawFeature; seq_multi_sep splits a step."
        return
    if set(feature.separator) & set(feature.kv_separator):
        yield "separator and kv_separator are sets of characters, and must not overlap."
    if feature.feature_type == FeatureConfig.LookupFeature:
        if not feature.kv_separator:
            yield "LookupFeature needs a kv_separator."
        if feature.lookup_max_sel_elem_num < 1:
            yield "lookup_max_sel_elem_num must be at least 1."
    elif feature.kv_separator and len(inputs) > 1:
        yield "weights come from kv_separator or from a second input, not from both."


def _combo_problems(feature: FeatureConfig, inputs: list[DatasetConfig.Field]) -> Iterator[str]:
    if not feature.hash_bucket_size:
        yield "ComboFeature needs a hash_bucket_size."
    if len(settings.combo_separators(feature)) != len(inputs):
        yield "combo_input_seps needs an entry for each input; '' leaves one unsplit."
        return
    for field, separators in zip(inputs, settings.combo_separators(feature), strict=True):
        if separators and field.input_type in _FLOATS:
            yield f"combo_input_seps cannot split the float field {field.input_name!r}."


def _clashes(feature: FeatureConfig, owners: dict[str, FeatureConfig]) -> Iterator[str]:
    """Two features that write one key would silently replace each other."""
    name, kind = feature_name(feature), feature.feature_type
    keys = [name]
    if kind == FeatureConfig.PassThroughFeature or (
        kind == FeatureConfig.ComboFeature and not feature.combo_join_sep
    ):
        keys = settings.input_keys(feature)
    elif settings.has_weights(feature):
        keys.append(f"{name}_w")
    for key in keys:
        if key in (settings.SAMPLE_WEIGHT, settings.DATA_OFFSET):
            yield f"the key {key!r} is reserved. Set another feature_name."
        elif owners.setdefault(key, feature) != feature:
            yield f"an earlier feature has the key {key!r} too. Give one its own feature_name."

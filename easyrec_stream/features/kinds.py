"""What each kind of feature means: its inputs, its values, its settings and their valid ranges.

This is the only module that tests `feature_type`. Three back ends have code for each kind:
`features.parts`, `features.checks` and `tf.features.kinds`. All others read `Feature`'s properties.
"""

import math
import os
from collections import Counter
from functools import cached_property

import numpy as np

from easyrec_stream.config.fields import with_shared_names
from easyrec_stream.config.messages import declared_features
from easyrec_stream.config.problems import Findings
from easyrec_stream.errors import ConfigError
from easyrec_stream.expression.syntax import Node
from easyrec_stream.features.feature import KEY_COUNT, Feature, Fields, Scale, Splitting
from easyrec_stream.features.formula import parse_formula
from easyrec_stream.features.settings import FLOAT_TYPES, POOLERS, fields_by_name
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.feature_pb2 import FeatureConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

#: If a feature sets several of these, EasyRec uses the first.
_ID_SOURCES = ("hash_bucket_size", "vocab_list", "vocab_file", "num_buckets")
_MAX_BOUNDARIES = 1_000_000


class _IdValued(Feature):
    """The base of the kinds whose values are ids."""

    has_ids = True

    def _resolve(self, config: FeatureConfig) -> None:
        self.id_source = next((each for each in _ID_SOURCES if getattr(config, each)), None)
        if config.HasField("ev_params"):
            self.id_source = "ev_params"
            if config.hash_bucket_size == KEY_COUNT:
                self.used_settings |= {"hash_bucket_size"}
        if self.id_source:
            self.is_categorical = True
            self.used_settings |= {self.id_source}

    def problems(self) -> Findings:
        config, file = self.config, self.config.vocab_file
        if max(config.hash_bucket_size, config.num_buckets) >= 2**63:
            yield "hash_bucket_size", "hash_bucket_size and num_buckets must be below 2**63."
        if self.id_source == "vocab_list":
            word, count = Counter(config.vocab_list).most_common(1)[0]
            if count > 1:
                yield "vocab_list", f"vocab_list holds {word!r} more than once."
        if self.id_source == "vocab_file" and "://" not in file and not os.path.isfile(file):
            yield "vocab_file", f"vocab_file {file!r} does not exist."
        if "precision" not in self.used_settings or not self.id_source:
            return
        for name in _float_inputs(self):
            if self.has_integer_ids:
                text = f"num_buckets needs whole numbers, but {name!r} is a float field."
                yield "num_buckets", text
            elif not 0 < config.precision < 100:
                text = "precision must give the number of decimals (1 to 99) that make an id."
                yield "precision", f"{name!r} is a float field, so {text}"


class _NumberValued(Feature):
    """The base of the kinds whose values are numbers to scale, normalize and bucketize."""

    is_raw = True

    def _resolve(self, config: FeatureConfig) -> None:
        self.used_settings |= {"raw_input_dim", "normalizer_fn", "boundaries", "sub_feature_type"}
        # EasyRec compares the steps of a sequence with its boundaries without scaling them.
        stays_unscaled = self.is_sequence and config.boundaries and config.num_buckets <= 1
        if config.max_val > config.min_val and not stays_unscaled:
            with np.errstate(over="ignore"):
                span = float(np.float32(config.max_val - config.min_val))
            self.scale = Scale(config.min_val, span)
            self.used_settings |= {"min_val", "max_val"}
        self.is_categorical = bool(config.boundaries or (self.scale and config.num_buckets > 1))
        self.is_dense = not self.is_categorical
        if not config.boundaries:
            self.used_settings |= {"sequence_length" if self.is_dense else "num_buckets"}
        for each in self.inputs:
            each.is_quantity = True

    @cached_property
    def boundaries(self) -> list[float]:
        count = self.config.num_buckets if self.is_categorical else 0
        return sorted(self.config.boundaries) or [step / count for step in range(count)]

    def number_count(self, each_step: bool = False) -> int:
        return self.config.raw_input_dim * (1 if each_step else self.max_steps or 1)

    def problems(self) -> Findings:
        config = self.config
        if config.raw_input_dim < 1:
            yield "raw_input_dim", "raw_input_dim must be at least 1."
        if not math.isfinite(config.max_val - config.min_val):
            yield "max_val", "min_val and max_val must be finite."
        if any(map(math.isnan, config.boundaries)):
            yield "boundaries", "boundaries must be numbers."
        if config.num_buckets > _MAX_BOUNDARIES:
            yield "num_buckets", f"num_buckets on raw values may be {_MAX_BOUNDARIES:,} at most."


class _Sequence(Feature):
    """The base of the two kinds of SequenceFeature."""

    used_settings = frozenset({"separator", "seq_multi_sep", "max_seq_len"})
    is_sequence = True

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        self.max_steps = max(config.max_seq_len, 0)
        # Only a sequence's separator matches as a whole. All others are sets of characters.
        self.splitting = Splitting(config.separator, True, config.seq_multi_sep)
        for each in self.inputs:
            each.is_list = True
            each.list_separators = [config.separator, *config.seq_multi_sep[:1]]
            if self.has_ids:
                each.id_separators = config.separator + config.seq_multi_sep

    def problems(self) -> Findings:
        yield from super().problems()
        yield from _list_problems(self)
        if self.config.sub_feature_type not in (FeatureConfig.IdFeature, FeatureConfig.RawFeature):
            text = "sub_feature_type must be IdFeature or RawFeature; seq_multi_sep splits a step."
            yield "sub_feature_type", text


class IdFeature(_IdValued):
    """One id in each row."""

    used_settings = frozenset({"precision"})
    is_single_valued = True

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        for each in self.inputs:
            each.is_one_id, each.id_separators, each.list_separators = True, "", []


class RawFeature(_NumberValued):
    """A number or a vector in each row. With `seq_multi_sep`, several are pooled into one."""

    used_settings = frozenset({"separator", "seq_multi_sep"})

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        self.is_single_valued = config.raw_input_dim == 1
        self.splitting = _vector_splitting(config)

    def problems(self) -> Findings:
        yield from super().problems()
        config, field = self.config, self.fields[0]
        is_split = config.raw_input_dim > 1 or config.seq_multi_sep
        if is_split and field.input_type != DatasetConfig.STRING:
            text = f"need {field.input_name!r} to be a STRING field."
            yield "raw_input_dim", f"raw_input_dim and seq_multi_sep {text}"
        if config.raw_input_dim > 1 and not config.separator:
            yield "separator", "separator must not be empty."
        if config.seq_multi_sep and config.combiner == "sqrtn":
            yield "combiner", f"seq_multi_sep pools with a combiner of {', '.join(POOLERS)}."


class TagFeature(_IdValued):
    """Any number of ids in each row, with or without weights."""

    input_count = (1, 2, "one input, or tags and their weights")
    used_settings = frozenset({"separator", "kv_separator"})
    is_id_list = True

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        self.has_weights = bool(config.kv_separator) or len(self.inputs) > 1
        self.splitting = Splitting(config.separator, key_separator=config.kv_separator)
        for each in self.inputs:
            each.is_list, each.kv_separator = True, config.kv_separator[:1]
        for tags in self.inputs[:1]:
            tags.id_separators = config.separator + config.seq_multi_sep
        for weights in self.inputs[1:]:
            weights.is_quantity = True

    def problems(self) -> Findings:
        yield from super().problems()
        yield from _pair_problems(self)
        if self.config.kv_separator and len(self.inputs) > 1:
            text = "weights come from kv_separator or from a second input, not from both."
            yield "kv_separator", text


class IdSequence(_Sequence, _IdValued):
    """Ordered steps in each row, each of one or several ids."""

    is_id_list = True


class NumberSequence(_Sequence, _NumberValued):
    """Ordered steps of numbers. Unless they are bucketized, they are padded to a fixed length."""

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        if self.is_dense:
            self.max_steps = min(config.sequence_length, self.max_steps or config.sequence_length)

    def problems(self) -> Findings:
        yield from super().problems()
        if self.config.raw_input_dim > 1 and not self.config.seq_multi_sep:
            text = "raw_input_dim on a sequence needs seq_multi_sep, to split each step."
            yield "raw_input_dim", text
        if self.config.sequence_length < 1:
            yield "sequence_length", "sequence_length must be at least 1."


class ComboFeature(_IdValued):
    """An id for each combination of the inputs' values, which are joined as text or crossed."""

    input_count = (2, math.inf, "two or more inputs")
    used_settings = frozenset({"precision", "combo_join_sep", "combo_input_seps"})

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        #: The characters that split each input; empty for an input that is not split.
        self.separators = list(config.combo_input_seps) or [""] * len(self.inputs)
        self.value_inputs = [] if any(self.separators) else self.input_names
        self.is_single_valued = bool(config.combo_join_sep) and not any(self.separators)
        if not config.combo_join_sep:
            self.is_hashed_cross, self.keys = True, _key_for_each_input(self)
        for each, separators in zip(self.inputs, self.separators, strict=False):
            each.id_separators = separators
            if config.combo_input_seps:
                each.list_separators = [separators[:1]]

    def problems(self) -> Findings:
        yield from super().problems()
        if not self.is_hashed:
            yield "hash_bucket_size", "ComboFeature needs a hash_bucket_size or ev_params."
        if len(self.separators) != len(self.inputs):
            text = "combo_input_seps needs an entry for each input; '' leaves one unsplit."
            yield "combo_input_seps", text
            return
        for name, separators in zip(self.input_names, self.separators, strict=True):
            if separators and name in _float_inputs(self):
                yield "combo_input_seps", f"combo_input_seps cannot split the float field {name!r}."


class LookupFeature(_IdValued):
    """The values that a key selects from a map in the same row."""

    input_count = (2, 2, "two inputs, a key and a map")
    used_settings = frozenset({"separator", "kv_separator", "lookup_max_sel_elem_num"})

    def _resolve(self, config: FeatureConfig) -> None:
        super()._resolve(config)
        self.value_inputs = []
        for key in self.inputs[:1]:
            key.id_separators = ""
        for entries in self.inputs[1:]:
            entries.is_lookup, entries.kv_separator = True, config.kv_separator[:1]

    def problems(self) -> Findings:
        yield from super().problems()
        yield from _pair_problems(self)
        if not self.config.kv_separator:
            yield "kv_separator", "LookupFeature needs a kv_separator."
        if self.config.lookup_max_sel_elem_num < 1:
            yield "lookup_max_sel_elem_num", "lookup_max_sel_elem_num must be at least 1."


class ExprFeature(Feature):
    """A number or a truth value that is computed from the inputs."""

    input_count = (1, math.inf, "at least one input")
    used_settings = frozenset({"expression"})
    is_dense = True

    def _resolve(self, config: FeatureConfig) -> None:
        self.value_inputs = []
        for each in self.inputs:
            each.is_quantity = True

    @cached_property
    def formula(self) -> Node:
        return parse_formula(self.config)

    def problems(self) -> Findings:
        try:
            parse_formula(self.config)
        except ConfigError as error:
            yield "expression", str(error)


class PassThroughFeature(Feature):
    """Inputs that are handed over unchanged. A model can use them only if none is text."""

    input_count = (1, math.inf, "at least one input")

    def _resolve(self, config: FeatureConfig) -> None:
        self.is_dense = all(field.input_type != DatasetConfig.STRING for field in self.fields)
        self.keys = _key_for_each_input(self)
        self.splitting = _vector_splitting(config)


KINDS: dict[int, type[Feature]] = {
    FeatureConfig.IdFeature: IdFeature,
    FeatureConfig.RawFeature: RawFeature,
    FeatureConfig.TagFeature: TagFeature,
    FeatureConfig.SequenceFeature: IdSequence,
    FeatureConfig.ComboFeature: ComboFeature,
    FeatureConfig.LookupFeature: LookupFeature,
    FeatureConfig.ExprFeature: ExprFeature,
    FeatureConfig.PassThroughFeature: PassThroughFeature,
}


def resolve_feature(config: FeatureConfig, fields: Fields, path: str = "") -> Feature:
    kind = KINDS[config.feature_type]
    has_raw_steps = config.sub_feature_type == FeatureConfig.RawFeature
    if kind is IdSequence and has_raw_steps and not config.hash_bucket_size:
        kind = NumberSequence
    return kind(config, fields, path)


def resolve_features(config: EasyRecConfig) -> list[Feature]:
    """The config's features in order, with one for each of their `shared_names`."""
    fields, model, features = fields_by_name(config.data_config), config.model_config, []
    for path, declared in declared_features(config):
        for each in with_shared_names(declared):
            feature = resolve_feature(each, fields, path)
            if feature.has_ids and model.HasField("ev_params") and not feature.ev_params:
                each.ev_params.CopyFrom(model.ev_params)
                feature = resolve_feature(each, fields, path)
            features.append(feature)
    return features


def resolve_by_name(config: EasyRecConfig) -> dict[str, Feature]:
    return {feature.name: feature for feature in resolve_features(config)}


def number_inputs(config: EasyRecConfig) -> dict[str, Feature]:
    """The fields that reach the model as numbers, each with a feature that reads it."""
    features = [feature for feature in resolve_features(config) if not feature.is_categorical]
    return {name: feature for feature in features for name in feature.input_names}


def _key_for_each_input(feature: Feature) -> list[str]:
    """For a feature named N, these are N, N_1, N_2 and so on."""
    return [feature.name, *(f"{feature.name}_{index}" for index in range(1, len(feature.inputs)))]


def _vector_splitting(config: FeatureConfig) -> Splitting:
    between_numbers = config.separator if config.raw_input_dim > 1 else ""
    if config.seq_multi_sep:
        return Splitting(config.seq_multi_sep, inner_separator=between_numbers)
    return Splitting(between_numbers)


def _float_inputs(feature: Feature) -> list[str]:
    return [field.input_name for field in feature.fields if field.input_type in FLOAT_TYPES]


def _list_problems(feature: Feature) -> Findings:
    if not feature.config.separator:
        yield "separator", "separator must not be empty."
    for name in _float_inputs(feature):
        yield "input_names", f"{name!r} must be a STRING or integer field."


def _pair_problems(feature: Feature) -> Findings:
    yield from _list_problems(feature)
    if set(feature.config.separator) & set(feature.config.kv_separator):
        text = "separator and kv_separator are sets of characters, and must not overlap."
        yield "kv_separator", text

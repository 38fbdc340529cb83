"""Feature columns over the parsed features, with the same ids as the built-in models use."""

import re
from typing import Any

import tensorflow as tf
from tensorflow.python.feature_column import feature_column_v2 as fc

from easyrec_stream.config.fields import (
    expand_names,
)
from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.kinds import resolve_by_name
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.features import text
from easyrec_stream.tf.features.ids import EmbeddingIds
from easyrec_stream.tf.models.embeddings import initializer
from easyrec_stream.tf.models.id_maps import unsupported
from easyrec_stream.validation.validate import require_valid_features

_COMBINERS = ("sum", "mean", "sqrtn")


def feature_columns(config: EasyRecConfig, group: str | None, linear: bool) -> list[Any]:
    require_valid_features(config)
    columns: list[Any] = []
    tables: dict[str, Any] = {}
    for feature in _features(config, group):
        projected = feature.is_raw and feature.config.embedding_dim and not linear
        if not (feature.is_categorical or projected):
            columns += _numbers(feature)
        elif linear:
            columns.append(_IdColumn(feature))
        elif feature.config.embedding_dim:
            columns.append(_embedded(feature, tables))
        else:
            columns.append(fc.IndicatorColumn(_IdColumn(feature)))
    return columns


def _features(config: EasyRecConfig, group: str | None) -> list[Feature]:
    features = resolve_by_name(config)
    if group is None:
        return list(features.values())
    groups = {each.group_name: each for each in config.model_config.feature_groups}
    if group not in groups:
        raise ConfigError(f"model_config has no feature group {group!r}.{suggest(group, groups)}")
    names = expand_names(groups[group].feature_names)
    for name in names:
        if name not in features:
            raise ConfigError(f"Group {group!r} has no feature {name!r}.{suggest(name, features)}")
    return [features[name] for name in names]


def _numbers(feature: Feature) -> list[Any]:
    if not feature.is_dense:
        raise _unfit(feature, "it has neither ids nor numbers")
    return [_NumberColumn.of(key, _width(feature) if feature.is_raw else 1) for key in feature.keys]


def _embedded(feature: Feature, tables: dict[str, Any]) -> Any:
    ids, width = _IdColumn(feature), feature.config.embedding_dim
    combiner = feature.config.combiner if feature.is_categorical else "sum"
    if feature.config.HasField("sequence_combiner"):
        raise _unfit(feature, "a column cannot apply its sequence_combiner")
    if combiner not in _COMBINERS:
        raise _unfit(feature, f"a column's combiner is one of {', '.join(_COMBINERS)}")
    first = initializer(feature, ids.num_buckets, width)

    def first_values(shape: Any, dtype: Any = None, **_: Any) -> tf.Tensor:
        return first(shape, dtype=dtype)

    name, shape = feature.config.embedding_name, (ids.num_buckets, width)
    if not name:
        return tf.feature_column.embedding_column(ids, width, combiner, first_values)
    if name not in tables:
        creator = fc.SharedEmbeddingColumnCreator(
            width, first_values, None, None, ids.num_buckets, True, _scope(name) + "_shared"
        )
        tables[name] = creator, shape
    if tables[name][1] != shape:
        raise _unfit(feature, f"its table is {shape}, but the shared {name!r} is {tables[name][1]}")
    return tables[name][0](ids, combiner, None)


def _width(feature: Feature) -> int:
    return feature.config.raw_input_dim * (
        feature.config.sequence_length if feature.is_sequence else 1
    )


def _unfit(feature: Feature, reason: str) -> ConfigError:
    return ConfigError(
        f"feature {feature.name!r} cannot be a feature column: {reason}. Change it, or "
        "ask for a feature group without it."
    )


def _scope(name: str) -> str:
    """Escapes a column's name, as it also names variables, where few characters are allowed."""
    return re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.-]", lambda found: f"u{ord(found[0]):04x}", name)


class _NumberColumn(fc.NumericColumn):
    @classmethod
    def of(cls, key: str, width: int = 1) -> "_NumberColumn":
        return cls(key, (width,), None, tf.float32, None)

    @property
    def name(self) -> str:
        return _scope(self.key)


class _IdColumn(fc.CategoricalColumn):
    """A row's ids as one bag. Unbucketed numbers are the weights of the ids 0, 1, 2 and so on."""

    def __init__(self, feature: Feature) -> None:
        self._feature, self._key = feature, feature.name
        if feature.ev_params:
            raise unsupported(feature, "feature columns have tables of a fixed size")
        self._ids = EmbeddingIds(feature) if feature.is_categorical else None

    def __repr__(self) -> str:
        return f"Ids({self.name!r})"

    @property
    def name(self) -> str:
        return _scope(self._key)

    @property
    def num_buckets(self) -> int:
        return self._ids.size if self._ids else _width(self._feature)

    @property
    def parents(self) -> list[str]:
        return [self._key]

    @property
    def parse_example_spec(self) -> Any:
        raise ConfigError(
            "These columns take parsed features, not tf.Example. To export, pass the function "
            "from create_input() as the serving input."
        )

    @property
    def _is_v2_column(self) -> bool:
        return True

    def get_sparse_tensors(self, transformation_cache: Any, state_manager: Any) -> Any:
        return transformation_cache.get(self, state_manager)

    def transform_feature(self, transformation_cache: Any, state_manager: Any) -> Any:
        # The cache's own getter would add a dimension to every feature with one value a row.
        features, feature = transformation_cache._features, self._feature
        if self._ids is None:
            cells = text.all_cells(tf.reshape(features[self._key], [-1, self.num_buckets]))
            return self.IdWeightPair(cells.with_values(cells.indices[:, 1]), cells)
        ids = self._ids(features)
        if feature.is_sequence:
            if feature.max_steps:
                ids = tf.sparse.retain(ids, ids.indices[:, 1] < feature.max_steps)
            ids = text.from_rows(ids.indices[:, 0], ids.values, ids.dense_shape[0])
        weights = features[feature.weight_key] if feature.has_weights else None
        return self.IdWeightPair(ids, weights)

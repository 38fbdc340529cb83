import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.errors import ConfigError
from easyrec_stream.estimator import feature_columns
from tests.support.features import every_kind, make_config, make_table, parse_table

UNFIT = ("attended", "heads", "filtered", "times", "cross")


def dense(config, table, columns):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        vectors = tf.keras.layers.DenseFeatures(columns)(parse_table(config, table)[0])
        shapes = [tuple(variable.shape) for variable in tf.compat.v1.global_variables()]
        session.run(tf.compat.v1.global_variables_initializer())
        return session.run(vectors), shapes


def test_every_kind_of_feature_has_a_column():
    config, table = every_kind()
    names = config.model_config.feature_groups[1].feature_names
    names[:] = [name for name in names if name not in UNFIT]
    vectors, shapes = dense(config, table, feature_columns(config, "deep"))
    assert vectors.shape == (4, 9 * 4 + 3 + 4)
    assert np.isfinite(vectors).all()
    assert shapes.count((20, 4)) == 1, "item and history share a table"
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        columns = feature_columns(config, "wide", linear=True)
        logits = tf.compat.v1.estimator.experimental.linear_logit_fn_builder(1, columns)(
            parse_table(config, table)[0]
        )
        session.run(tf.compat.v1.global_variables_initializer())
        assert session.run(logits).shape == (4, 1)


@pytest.mark.parametrize(
    ("feature", "cells", "expected"),
    [
        ("num_buckets: 3", ["2", "-1"], [[0, 0, 1], [0, 0, 0]]),
        ("vocab_list: ['?', 'a']", ["a", "z"], [[0, 1], [1, 0]]),
        ("feature_type: RawFeature boundaries: [1, 5]", ["0", "3"], [[1, 0, 0], [0, 1, 0]]),
        ("feature_type: RawFeature raw_input_dim: 2", ["1|2", "3"], [[1, 2], [3, 0]]),
        (
            "feature_type: TagFeature num_buckets: 2 kv_separator: ':'",
            ["0:2|1:3", "1:4"],
            [[2, 3], [0, 4]],
        ),
        (
            "feature_type: SequenceFeature num_buckets: 3 max_seq_len: 2",
            ["1|1|2", "0"],
            [[0, 2, 0], [1, 0, 0]],
        ),
        (
            "feature_type: RawFeature raw_input_dim: 2 embedding_dim: 1"
            " initializer { constant_initializer { consts: [1, 10] } }",
            ["-1|2", "3"],
            [[19], [3]],
        ),
    ],
)
def test_columns_give_the_right_values(feature, cells, expected):
    config = make_config("x", f"input_names: 'x' {feature}")
    vectors, _ = dense(config, make_table(config, x=cells), feature_columns(config))
    assert vectors.tolist() == expected


def test_what_no_column_can_do_is_named():
    config, _ = every_kind()
    with pytest.raises(ConfigError, match=r"'attended' cannot be a .* sequence_combiner"):
        feature_columns(config)
    with pytest.raises(ConfigError, match="Did you mean 'deep'"):
        feature_columns(config, "depp")


@pytest.mark.parametrize(("on_feature", "on_model"), [("ev_params {}", ""), ("", "ev_params {}")])
def test_a_dynamic_table_is_refused_by_name(on_feature, on_model):
    feature = f"input_names: 'id' hash_bucket_size: 9 embedding_dim: 2 {on_feature}"
    config = make_config("y:FLOAT id", feature, data="label_fields: 'y'", model=on_model)
    with pytest.raises(ConfigError, match="'id' has ev_params, but feature columns"):
        feature_columns(config)

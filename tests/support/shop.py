"""A small job with a real model, for evaluating, exporting and predicting."""

import numpy as np
import pyarrow as pa

SCHEMA = {
    "label": "BIGINT",
    "weight": "DOUBLE",
    "request": "STRING",
    "user_id": "STRING",
    "item_id": "BIGINT",
    "price": "DOUBLE",
}
SETTINGS = """
    train_config { optimizer_config { adam_optimizer {
      learning_rate { constant_learning_rate { learning_rate: 0.05 } } } } }
    eval_config { metrics_set { gauc { uid_field: "user_id" } } }
    data_config {
      input_type: DataHubInput batch_size: 32 label_fields: "label" sample_weight: "weight"
      input_fields { input_name: "label" input_type: INT32 }
      input_fields { input_name: "weight" input_type: FLOAT }
      input_fields { input_name: "request" input_type: STRING }
      input_fields { input_name: "user_id" input_type: STRING default_val: "u1" }
      input_fields { input_name: "item_id" input_type: INT64 default_val: "7" }
      input_fields { input_name: "price" input_type: FLOAT default_val: "9.5" }
    }
    feature_configs { input_names: "user_id" hash_bucket_size: 50 embedding_dim: 2 }
    feature_configs { input_names: "item_id" num_buckets: 10 embedding_dim: 2 }
    feature_configs { input_names: "price" feature_type: RawFeature min_val: 0 max_val: 30 }
    model_config {
      model_class: "DeepFM"
      feature_groups { group_name: "wide" feature_names: ["user_id", "item_id"] wide_deep: WIDE }
      feature_groups { group_name: "deep" feature_names: ["user_id", "item_id", "price"] }
      deepfm { dnn { hidden_units: 4 dropout_ratio: 0.2 } }
    }
"""


def make_rows(first, count):
    rng = np.random.default_rng(first)
    items, prices = rng.integers(0, 10, count), rng.integers(1, 60, count) / 2
    return pa.table(
        {
            "label": (rng.random(count) < 0.1 + 0.08 * items).astype(int),
            "weight": rng.choice([0.5, 1, 3], count),
            "request": [f'r,"{number}\n' for number in range(first, first + count)],
            "user_id": [f"u{user}" for user in rng.integers(0, 5, count)],
            "item_id": items,
            "price": prices,
        }
    )
